"""The skeleton whose motion is retargeted, and reading its poses as samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxik._core.arguments import concrete, is_traced, library
from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.character.feet import gait
from jaxik.character.feet.clip_analysis import calibrate, checked_times
from jaxik.character.feet.settings import FootSettings
from jaxik.character.retargeting import contacts
from jaxik.character.retargeting.sample import ANKLE, ELBOW, HIP, POINTS, SUPPORTS, TIP, WRIST, Sample
from jaxik.character.skeleton import anatomy
from jaxik.character.skeleton.anatomy import SIDES, Roles
from jaxik.character.skeleton.legs import Leg, find_up
from jaxik.kinematics.keys import poses_of
from jaxik.model.clip import Clip
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_axis

_DOWN = np.array([0.0, 0.0, -1.0])
_TOWARDS = {"hip": "knee", "knee": "ankle", "shoulder": "elbow", "elbow": "wrist"}


class Source(NamedTuple):
    """Where a skeleton has what a `Sample` holds.

    Attributes:
        floor: Its floor: the xy plane of this pose.
        length: Of its legs, in its own units.
        bones, offsets: The bones (2, 9) that carry the points, and where (2, 9, 3) in their frames.
        turned, axes: The bones (2 + turns,) of the feet and the turns, and a sample's axes (2 + turns, 4) in theirs.
    """

    floor: Pose
    length: AnyArray
    bones: AnyArray
    offsets: AnyArray
    turned: AnyArray
    axes: AnyArray
    has_arms: AnyArray
    has_turns: AnyArray

    def sample(self, poses: Pose) -> Sample:
        """The samples (...), without any grip, for the `poses` (..., frames) of its frames; in NumPy or in JAX."""
        xp = library(poses.pos)
        shape = poses.shape[:-1]
        level = self.floor.inverse()
        points = Pose(poses.pos[..., self.bones, :], poses.quat[..., self.bones, :]).apply(self.offsets)
        points = level.apply(points) / self.length
        turns = rotations.multiply(level.quat, rotations.multiply(poses.quat[..., self.turned, :], self.axes))
        has_arms = xp.broadcast_to(self.has_arms, shape)
        has_turns = xp.broadcast_to(self.has_turns, (*shape, len(self.has_turns)))
        grip = xp.zeros((*shape, len(SUPPORTS)), points.dtype)
        return Sample(points, turns[..., :2, :], turns[..., 2:, :], has_arms, has_turns, grip)


class Reading(NamedTuple):
    """A clip, calibrated and read: its skeleton, that skeleton's roles, and a sample for each of its times."""

    clip: Clip
    source: Source
    roles: Roles
    times: np.ndarray
    samples: Sample


def read(
    clip: Clip,
    turned: Sequence[str] = (),
    legs: Sequence[Leg] | None = None,
    up: str | ArrayLike | None = None,
    planted: ArrayLike | None = None,
) -> Reading:
    """Calibrate on a clip, and read it. `turned` are the roles that pass on their rotations, or "bone " and a name.

    Under `grad` the samples have derivatives by the clip's `q`, through its floor and soles too. Contacts have none.
    """
    if not isinstance(clip, Clip) or np.ndim(clip.q) != 2 or len(clip.times) < 2:
        raise JaxikError("retargeting takes clips of at least two keys, each with no batch axes")
    if is_traced(clip.model, clip.times):
        raise JaxikError("retargeting has no derivative by a clip's model or times; stop their gradients")
    model = clip.model
    tree = model.topology
    times = checked_times(clip)
    legs = tuple(legs or anatomy.two_legs(clip.with_motion(concrete(clip.q)), up))
    if len(legs) != 2:
        raise JaxikError(f"retargeting needs a clip of a biped, and this one has {len(legs)} legs")
    poses = poses_of(model, clip.q)
    xp = library(poses)
    rest = poses_of(model, model.home)
    axis = find_up(model, concrete(poses.pos)) if up is None else as_axis(up, "up axis")
    feet = calibrate(model, times, poses, legs, axis, FootSettings(), planted)
    bones = np.array(feet.rig.bones)
    soles = feet.rig.soles * feet.rig.size
    ahead = soles[:, gait.BALL] - soles[:, gait.HEEL]
    toes = rotations.rotate(rest.quat[bones[:, 2]], concrete(ahead)).sum(0)
    roles, upright = anatomy.of_skeleton(model, rest.pos, bones.tolist(), toes)
    order = np.array([0, 1] if roles["left_hip"] == bones[0, 0] else [1, 0])
    roles |= {role: tree.index(role.removeprefix("bone ")) for role in turned if role.startswith("bone ")}

    # A rest pose's feet may hang or splay, so their points and axes are those of the soles in the clip's stances.
    ankles = poses[0, bones[order, 2]]
    balls = ankles.inverse().apply(poses.pos[0, bones[order, 3]])
    carriers, offsets = landmarks(roles, rest)
    carriers = np.column_stack([carriers, bones[order, 2], bones[order, 2]])
    offsets = xp.concatenate([offsets, balls[:, None] + soles[order, :2]], 1)
    standing = Pose(quat=upright) @ rest
    source = Source(
        feet.rig.floor,
        np.array(leg_length(rest.pos[carriers])),
        carriers,
        offsets,
        np.array([*bones[order, 2], *(roles.get(role, 0) for role in turned)]),
        xp.stack(
            [_axes(ahead[i], -soles[i, gait.BALL]) for i in order] + [hanging(roles, standing, role) for role in turned]
        ),
        np.array(float("left_elbow" in roles)),
        np.array([float(role in roles) for role in turned]),
    )
    travel = rotations.scale(feet.rig.from_ground(feet.velocity), times - times[0])
    samples = source.sample(Pose(poses.pos + travel[:, None], poses.quat))
    found = contacts.labels(times, concrete(samples.points), feet.contacts[:, order], given=planted is not None)
    found[:, 2:4] &= bool(source.has_arms)
    return Reading(clip, source, roles, times, samples._replace(grip=contacts.grips(times, found)))


def landmarks(roles: Roles, rest: Pose) -> tuple[np.ndarray, np.ndarray]:
    """The frames (2, 7) that carry the points from hip to tip, and their offsets (2, 7, 3).

    A hand at rest continues its forearm. A point with no frame of its own is the pelvis's, one unit from the last.
    """
    names = [[f"{side}_{name}" for name in (*POINTS[:TIP], "hand")] for side in SIDES]
    frames = np.array([[roles.get(name, roles["pelvis"]) for name in side] for side in names])
    missing = np.array([[name not in roles for name in side] for side in names])
    offsets = missing[..., None] * np.arange(TIP + 1)[:, None] * _DOWN
    forearms = rest.pos[frames[:, WRIST]] - rest.pos[frames[:, ELBOW]]
    tips = rest[frames[:, TIP]].inverse().apply(rest.pos[frames[:, WRIST]] + forearms)
    offsets[:, TIP] = np.where(missing[:, TIP:], offsets[:, TIP], tips)
    return frames, offsets


def hanging(roles: Roles, rest: Pose, role: str) -> AnyArray:
    """The world's axes (4,) in a bone's own, once a standing `rest` pose has swung that bone's limb to hang down."""
    if role not in roles:
        return np.array(rotations.IDENTITY, float)
    side, _, part = role.partition("_")
    start, end = ("elbow", "wrist") if part == "hand" else (part, _TOWARDS.get(part))
    swing: AnyArray = np.array(rotations.IDENTITY, float)
    if end and side in SIDES:
        span = rest.pos[roles[f"{side}_{end}"]] - rest.pos[roles[f"{side}_{start}"]]
        swing = rotations.between(rotations.normalize(span), _DOWN)
    return rotations.inverse(rotations.multiply(swing, rest.quat[roles[role]]))


def _axes(forward: AnyArray, up: AnyArray) -> AnyArray:
    """The rotation that takes x to `forward`, and z as near as it can to `up`."""
    left = rotations.cross(up, forward)
    columns = library(left).stack([forward, left, rotations.cross(forward, left)])
    return rotations.from_matrix(rotations.normalize(columns).T)


def leg_length(points: AnyArray) -> float:
    """The mean of thigh plus shin, for `points` (2, 3 or more, 3) that begin with hip, knee and ankle."""
    return float(np.linalg.norm(np.diff(points[:, HIP : ANKLE + 1], axis=1), axis=-1).sum(1).mean())
