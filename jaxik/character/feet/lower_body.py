"""A character's lower body in the ground frame: reading it from a configuration, and solving its legs back into one."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import AnyArray, Array, ArrayField
from jaxik.character.feet.gait import TIP
from jaxik.character.feet.ground import Patch
from jaxik.character.feet.settings import FootSettings
from jaxik.character.reach import triangle
from jaxik.character.skeleton.bones import own_turn, turned
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot, safe_sqrt, unit

HIP, KNEE, ANKLE, TOE = range(4)


@pytree
class LegRig:
    """What calibration fixes of a character's legs.

    Attributes:
        bones, root: Each leg's four frames, the ankle standing in for a missing ball, and the free bone above them all.
        upright, size: The turn from the clip's axes to the ground frame, and the clip's length of that frame's unit.
        level: The motion that then takes the clip's floor to z = 0.
        soles, hinges: For each leg, as `gait.soles` and `triangle.hinge_axis` give them.
    """

    bones: tuple[tuple[int, ...], ...] = static()
    root: int = static()
    upright: ArrayField = data(4)
    size: ArrayField = data()
    level: Pose
    soles: ArrayField = data(None, 3, 3)
    hinges: ArrayField = data(None, 3)

    @property
    def floor(self) -> Pose:
        """The clip's own floor: the xy plane of this pose."""
        level = Pose(quat=rotations.inverse(self.upright)) @ self.level.inverse()
        return Pose(level.pos * self.size, level.quat)

    def from_ground(self, vector: AnyArray) -> Array:
        """A vector in the ground frame, in the clip's axes and units."""
        return rotations.rotate(rotations.inverse(self.upright), vector) * self.size

    def to_ground(self, pose: Pose, scale: Array | float = 1.0) -> Pose:
        """A pose in the clip's axes and units, in the ground frame's."""
        pos = rotations.rotate(self.upright, pose.pos) / (self.size * scale)
        return Pose(pos, rotations.multiply(self.upright, pose.quat))

    def placement(self, placement: Pose, scale: Array) -> Pose:
        """A placement in the world as one in the ground frame."""
        return self.to_ground(placement, scale) @ Pose(np.zeros(3), rotations.inverse(self.upright))

    def carrier(self, placement: Pose) -> Pose:
        """What takes the upright clip to a placement in the ground frame, with its floor left at z = 0."""
        return Pose(placement.pos.at[..., 2].set(0), placement.quat) @ self.level


class LowerBody(NamedTuple):
    """The animated `joints` (legs, 4) and `root` over a floor at z = 0, and that root as the caller `placed` it."""

    joints: Pose
    root: Pose
    placed: Pose

    @property
    def centre(self) -> Array:
        """The middle (3,) of the hips."""
        return self.joints.pos[..., HIP, :].mean(-2)

    @property
    def feet(self) -> Pose:
        """Each ball joint's position, with its foot's rotation."""
        return Pose(self.joints.pos[..., TOE, :], self.joints.quat[..., ANKLE, :])

    @property
    def toe_turns(self) -> Array:
        """Each toe's rotation in its foot."""
        return rotations.multiply(rotations.inverse(self.joints.quat[..., ANKLE, :]), self.joints.quat[..., TOE, :])

    def extensions(self, settings: FootSettings) -> tuple[Array, Array]:
        """How far each ankle (legs,) should be from its hip at most, and how far the animation has it."""
        hip, knee, ankle = (self.joints.pos[..., joint, :] for joint in (HIP, KNEE, ANKLE))
        length = rotations.norm(knee - hip) + rotations.norm(ankle - knee)
        return settings.max_extension * length, rotations.norm(ankle - hip)

    def motion(self, lean: Array, height: Array | float) -> Pose:
        """The body's motion: a turn about its centre, then a rise: `p -> c + R (p - c) + height z`."""
        return Pose((self.centre - rotations.rotate(lean, self.centre)).at[2].add(height), lean)

    def ankles(self, offset: Array, tilt: Array) -> Array:
        """Where the ankles (legs, 3) are once the feet are tilted about their ball joints, and offset."""
        ball = self.joints.pos[:, TOE]
        return ball + offset + rotations.rotate(tilt, self.joints.pos[:, ANKLE] - ball)


def posed(model: Model, rig: LegRig, q: Array) -> Chain:
    """The bones that feet need."""
    return Chain(model, q, np.ravel(rig.bones))


def read(rig: LegRig, body: Chain, placement: Pose) -> LowerBody:
    """The lower body at a placement in the ground frame."""
    carrier = rig.carrier(placement)
    base = rig.to_ground(body.pose(rig.root))
    return LowerBody(carrier @ rig.to_ground(body.pose(np.array(rig.bones))), carrier @ base, placement @ base)


def solve(
    rig: LegRig,
    settings: FootSettings,
    body: Chain,
    animated: LowerBody,
    motion: Pose,
    ankles: Array,
    tilt: Array,
    under: Patch,
    alpha: Array,
) -> tuple[Array, Array]:
    """The configuration with the body moved and the feet at their goals, by `alpha`; and the joints (legs, 4, 3)."""
    joints = motion @ animated.joints
    aligned = rotations.multiply(tilt, rotations.inverse(motion.quat))
    parts = joints, rig.hinges, rig.soles[:, TIP], ankles, aligned, under
    turns, points = jax.vmap(lambda *leg: _leg(settings, *leg))(*parts)
    change = animated.placed.inverse() @ motion @ animated.root
    turns, turn = (rotations.exp(alpha * rotations.log(x)) for x in (turns, change.quat))
    # In reverse, so that an ankle which stands in for its ball keeps its own turn.
    by_bone = {leg[k]: turns[i, k] for i, leg in enumerate(rig.bones) for k in (TOE, ANKLE, KNEE, HIP)}
    q = turned(body, {rig.root: turn, **by_bone}, {rig.root: alpha * rig.size * change.pos})
    return jnp.where(alpha > 0, q, body.q), points


def _leg(
    settings: FootSettings, joints: Pose, hinge: Array, tip: Array, goal: Array, foot: Array, under: Patch
) -> tuple[Array, Array]:
    """The turns (4, 4) of one leg's bones, each in its own axes, and where its joints (4, 3) then are."""
    hip, knee, ankle, ball = joints.pos
    bend = triangle.bend(joints.pos[:3], rotations.rotate(joints.quat[HIP], hinge), goal, soften=settings.soften)
    knee = hip + rotations.rotate(bend.upper, knee - hip)
    ball = bend.tip + rotations.rotate(foot, ball - ankle)
    toe = rotations.rotate(rotations.multiply(foot, joints.quat[TOE]), tip)
    toe_turn = _toe_bend(ball, toe, Patch(*(x[TIP] for x in under)), settings.max_toe_bend)
    turns = jnp.stack([bend.upper, bend.lower, foot, rotations.multiply(toe_turn, foot)])
    inherited = jnp.concatenate([rotations.IDENTITY[None].astype(turns.dtype), turns[:-1]])
    return own_turn(joints.quat, turns, inherited), jnp.stack([hip, knee, bend.tip, ball])


def _toe_bend(ball: Array, toe: Array, ground: Patch, limit: Array) -> Array:
    """The least turn about the ball joint that lifts the tip, at `toe` from it, out of the ground.

    A tip that rises by `h` along the ground's normal has the elevation `asin(h / |toe|)`. The turn is the elevation
    that would put it on the ground, less the one that it has.
    """
    scale = 1 / jnp.sqrt(1 + dot(ground.slope, ground.slope))
    normal = jnp.append(-ground.slope, 1) * scale
    length = rotations.norm(toe)
    height = (ball[2] - ground.height(ball)) * scale

    def elevation(rise: Array) -> Array:
        return jnp.arctan2(rise, safe_sqrt(length * length - rise * rise))

    angle = jnp.clip(elevation(-height) - elevation(dot(toe, normal)), 0, limit)
    return rotations.exp(unit(rotations.cross(toe, normal), jnp.zeros_like(toe)) * angle * ground.found)
