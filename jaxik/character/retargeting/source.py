"""The skeleton whose motion is retargeted, and reading its poses as samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxik._core.arguments import library
from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.character.feet import gait
from jaxik.character.feet.placement import Feet
from jaxik.character.retargeting import contacts
from jaxik.character.retargeting.sample import ANKLE, ELBOW, HIP, POINTS, SUPPORTS, TIP, WRIST, Sample
from jaxik.character.skeleton import anatomy
from jaxik.character.skeleton.anatomy import SIDES, Roles
from jaxik.character.skeleton.legs import Leg
from jaxik.kinematics.keys import poses_of
from jaxik.model.clip import Clip
from jaxik.spatial import Pose, rotations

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
        poses = self.floor.inverse() @ poses
        points = Pose(poses.pos[..., self.bones, :], poses.quat[..., self.bones, :]).apply(self.offsets) / self.length
        turns = rotations.multiply(poses.quat[..., self.turned, :], self.axes)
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
    """Calibrate on a clip, and read it. `turned` are the roles that pass on their rotations, or "bone " and a name."""
    if not isinstance(clip, Clip) or np.ndim(clip.q) != 2 or len(clip.times) < 2:
        raise JaxikError("retargeting takes clips of at least two keys, each with no batch axes")
    feet = Feet.of(clip, legs or anatomy.two_legs(clip, up), up=up, contacts=planted)
    if len(feet.legs) != 2:
        raise JaxikError(f"retargeting needs a clip of a biped, and this one has {len(feet.legs)} legs")
    model = clip.model
    tree = model.topology
    times = np.asarray(feet.clip.times)
    poses = poses_of(model, np.concatenate([[model.home], clip.q]))
    rest = poses[0]
    bones = np.array(feet._rig.bones)
    soles = np.asarray(feet.soles)
    ahead = soles[:, gait.BALL] - soles[:, gait.HEEL]
    toes = rotations.rotate(rest.quat[bones[:, 2]], ahead).sum(0)
    roles, upright = anatomy.of_skeleton(model, rest.pos, bones.tolist(), toes)
    order = [0, 1] if roles["left_hip"] == bones[0, 0] else [1, 0]
    roles |= {role: tree.index(role.removeprefix("bone ")) for role in turned if role.startswith("bone ")}

    # A rest pose's feet may hang or splay, so their points and axes are those of the soles in the clip's stances.
    ankles = poses[1, bones[order, 2]]
    balls = ankles.inverse().apply(poses.pos[1, bones[order, 3]])
    carriers, offsets = landmarks(roles, rest)
    carriers = np.column_stack([carriers, bones[order, 2], bones[order, 2]])
    offsets = np.concatenate([offsets, balls[:, None] + soles[order, :2]], 1)
    standing = Pose(quat=upright) @ rest
    source = Source(
        feet.floor,
        np.array(leg_length(rest.pos[carriers])),
        carriers,
        offsets,
        np.array([*bones[order, 2], *(roles.get(role, 0) for role in turned)]),
        np.array(
            [_axes(ahead[i], -soles[i, gait.BALL]) for i in order] + [hanging(roles, standing, role) for role in turned]
        ),
        np.array(float("left_elbow" in roles)),
        np.array([float(role in roles) for role in turned]),
    )
    samples = source.sample(Pose(np.outer(times - times[0], feet.velocity))[:, None] @ poses[1:])
    found = contacts.labels(times, samples.points, np.asarray(feet.contacts)[:, order], given=planted is not None)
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
    left = np.cross(up, forward)
    return rotations.from_matrix(rotations.normalize([forward, left, np.cross(forward, left)]).T)


def leg_length(points: AnyArray) -> float:
    """The mean of thigh plus shin, for `points` (2, 3 or more, 3) that begin with hip, knee and ankle."""
    return float(np.linalg.norm(np.diff(points[:, HIP : ANKLE + 1], axis=1), axis=-1).sum(1).mean())
