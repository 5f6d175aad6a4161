"""The clip that is retargeted, brought into the robot's axes."""

from __future__ import annotations

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, Array
from jaxik.character.feet import gait
from jaxik.character.feet.placement import Feet
from jaxik.character.skeleton import anatomy
from jaxik.character.skeleton.anatomy import Roles
from jaxik.character.skeleton.legs import poses_of
from jaxik.spatial import Pose, rotations

_Z = np.eye(3)[2]


class Source:
    """A calibrated clip, with z up on a floor at z = 0, in its own units.

    Attributes:
        rest, poses: Its frames at rest (frames,), and at each key (keys, frames).
        facing: The rotation from +x to where it faces at rest.
        feet, contacts: The poses (keys,) of the left and the right sole's middle, and when (keys, 2) they are planted.
    """

    def __init__(self, feet: Feet) -> None:
        if len(feet.legs) != 2:
            raise JaxikError(f"retargeting needs a clip of a biped, and this one has {len(feet.legs)} legs")
        model = feet.clip.model
        bones = np.array(feet._rig.bones)
        self.times = feet.clip.times
        poses = poses_of(model, np.concatenate([[model.home], feet.clip.q]))
        self.rest = Pose(quat=feet._rig.upright) @ poses[0]
        self.poses = feet.floor.inverse() @ feet.travel(self.times)[:, None] @ poses[1:]
        soles = np.asarray(feet.soles)
        ahead = soles[:, gait.BALL] - soles[:, gait.HEEL]
        span = np.diff(self.rest.pos[bones[::-1, 0]], axis=0)[0] * [1, 1, 0]
        forward = rotations.rotate(self.rest.quat[bones[:, 2]], ahead).sum(0)
        order = [0, 1] if np.cross(forward, span)[2] > 0 else [1, 0]
        left = rotations.normalize(span) * (1 - 2 * order[0])
        self.facing = _axes(np.cross(left, _Z), _Z)
        self.contacts = np.asarray(feet.contacts)[:, order]
        self.roles: Roles = anatomy.skeleton_roles(model, self.rest.pos, bones[order].tolist(), left)
        # A rest pose's feet may hang or splay, so theirs are the axes of the soles: x ahead, and z up.
        self.feet = []
        for i in order:
            ankle = self.poses[:, bones[i, 2]]
            flat = _axes(ahead[i], -soles[i, gait.BALL])
            middle = self.poses.pos[:, bones[i, 3]] + rotations.rotate(ankle.quat, soles[i, :2].mean(0))
            self.feet.append(Pose(middle, rotations.multiply(ankle.quat, flat)))
        self.leg_length = leg_length(self.rest.pos, bones[:, :3])
        self.ankle_height = np.median(
            self.poses.pos[:, bones[:, 2], 2][np.asarray(feet.contacts)] if self.contacts.any() else 0
        )

    def turn(self, bone: int) -> Array:
        """A bone's rotation (keys, 4) from resting and facing +x."""
        own = rotations.multiply(rotations.inverse(self.rest.quat[bone]), self.facing)
        return rotations.multiply(self.poses.quat[:, bone], own)


def _axes(forward: AnyArray, up: AnyArray) -> AnyArray:
    """The rotation that takes x to `forward`, and z as near as it can to `up`."""
    left = np.cross(up, forward)
    return rotations.from_matrix(rotations.normalize([forward, left, np.cross(forward, left)]).T)


def leg_length(points: AnyArray, legs: np.ndarray) -> float:
    """The mean of thigh plus shin, for the hip, knee and ankle `legs` (2, 3) among `points` (frames, 3)."""
    return np.linalg.norm(np.diff(points[legs], axis=1), axis=-1).sum(1).mean()
