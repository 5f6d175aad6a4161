"""Between the local poses that animation formats store and a model's configurations."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError, unknown
from jaxik.io import files
from jaxik.kinematics.chain import Chain
from jaxik.model import Joint, Link, Model
from jaxik.model.model import from_source
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import AXES

# A bone whose offset varies by less than this share of the rig's size is rigid: exporters round every key anew.
RIGID = 1e-5


class Bone(NamedTuple):
    """A joint of a rig: its parent's index (-1 for none, else an earlier one), and whether it can turn."""

    name: str
    parent: int
    movable: bool


@dataclasses.dataclass(frozen=True)
class Space:
    """A file's metres per unit, and the axis of it that is turned to point along z."""

    scale: float = 1.0
    up: str | None = None

    def __post_init__(self) -> None:
        up = None if self.up is None else str(self.up).lower().removeprefix("+")
        if up is not None and up not in AXES:
            raise unknown("up axis", self.up, AXES)
        if not 0 < self.scale < math.inf:
            raise JaxikError(f"scale is the file's metres per unit, so it must be positive, not {self.scale}")
        vars(self).update(scale=float(self.scale), up=up)

    @property
    def customary_up(self) -> str:
        """The model's up axis if the file keeps to the custom of animation formats, in which y is up."""
        return "z" if self.up else "y"

    def entered(self, local: Pose, parents: Sequence[int]) -> Pose:
        """The local poses (..., bones) of the file, in the model's units and axes."""
        return _converted(local, parents, self.scale, self._turn)

    def left(self, local: Pose, parents: Sequence[int]) -> Pose:
        """The inverse of `entered`."""
        return _converted(local, parents, 1 / self.scale, rotations.inverse(self._turn))

    @property
    def _turn(self) -> np.ndarray:
        return rotations.between(AXES[self.up or "z"], AXES["z"])


def _converted(local: Pose, parents: Sequence[int], scale: float, turn: np.ndarray) -> Pose:
    pos = local.pos * scale
    quat = np.array(local.quat)
    roots = np.less(parents, 0)
    pos[..., roots, :] = rotations.rotate(turn, pos[..., roots, :])
    quat[..., roots, :] = rotations.multiply(turn, quat[..., roots, :])
    return Pose(pos, quat)


def distinct(names: Sequence[str]) -> list[str]:
    """`names` with a number after each repeat: `hand`, `hand_2`."""
    taken = set(names)
    counts = dict.fromkeys(names, 0)
    result = []
    for name in names:
        unique = name
        counts[name] += 1
        while counts[name] > 1 and (unique := f"{name}_{counts[name]}") in taken:
            counts[name] += 1
        taken.add(unique)
        result.append(unique)
    return result


def build(bones: Sequence[Bone], rest: Pose, local: Pose, travel: Any, source: Any) -> tuple[Model, np.ndarray]:
    """A rig's model, and its configurations (..., nq) at the poses `local` (..., bones).

    A bone gets a free joint if it is the first movable one on its branch or if its offset varies, else a ball joint.

    Args:
        rest: The local poses (bones,) at `home`.
        travel: How far each bone's offset varies in animations besides `local`, so that all share one model.
    """
    if not all(np.isfinite(x).all() and abs(x).max() < 1e100 for x in (rest.pos, rest.quat, local.pos, local.quat)):
        raise JaxikError("some positions or rotations are not finite; look for a zero quaternion or a huge number")
    offsets = local.pos.reshape(-1, len(bones), 3)
    reach = np.zeros(len(bones) + 1)
    carried = np.zeros(len(bones) + 1, bool)
    for i, bone in enumerate(bones):
        reach[i] = reach[bone.parent] + carried[bone.parent] * np.linalg.norm(offsets[0, i])
        carried[i] = carried[bone.parent] or bone.movable
    noise = RIGID * reach.max()
    slides = np.maximum(np.ptp(offsets, axis=0).max(-1), travel) > noise

    links = []
    columns = [np.zeros((*local.shape[:-1], 0))]
    for i, bone in enumerate(bones):
        parent = bones[bone.parent].name if bone.parent >= 0 else None
        pos = rest.pos[i]
        quat = rest.quat[i]
        if not slides[i] and abs(offsets[0, i] - pos).max() > noise and (carried[bone.parent] or not bone.movable):
            pos = offsets[0, i]
        if bone.movable and not carried[bone.parent]:
            links.append(Link(bone.name, parent, Joint(bone.name, "free", home=(*pos, *quat))))
            columns += [local.pos[..., i, :], local.quat[..., i, :]]
        elif bone.movable or slides[i]:
            links.append(Link(bone.name, parent, Joint(bone.name, "free" if slides[i] else "ball"), pos, quat))
            back = rotations.inverse(quat)
            columns += [rotations.rotate(back, local.pos[..., i, :] - pos)] if slides[i] else []
            columns += [rotations.multiply(back, local.quat[..., i, :])]
        else:
            links.append(Link(bone.name, parent, None, pos, quat))
    name = next((bone.name for bone in bones if bone.movable), bones[0].name)
    return from_source(source, links, name), np.concatenate(columns, -1)


def check_size(keys: int, bones: int) -> None:
    """Refuse a clip that would not fit in memory."""
    files.check_count(7 * keys * bones, files.MAX_CLIP_VALUES, "numbers in the clip")


def continuous(quat: np.ndarray) -> np.ndarray:
    """Quaternions (keys, ..., 4) with their signs chosen so that none jumps from one key to the next."""
    flips = np.where((quat[1:] * quat[:-1]).sum(-1, keepdims=True) < 0, -1.0, 1.0)
    return np.concatenate([quat[:1], quat[1:] * np.cumprod(flips, 0)])


def euler_angles(quat: np.ndarray, axes: list[int]) -> np.ndarray:
    """Angles (3, keys) [rad] about three different moving axes, without jumps, and exact at gimbal lock too.

    With w the scalar part and x, y, z those along the axes, (w + y, x + z) and (w - y, x - z) are plane vectors at half
    the sum and half the difference of the outer angles. Their lengths give the middle one.
    """
    handedness = 1 if (axes[1] - axes[0]) % 3 == 1 else -1
    w = quat[:, 0]
    x, y, z = quat[:, 1:].T[axes]
    plus = (w + y) + 1j * (x + handedness * z)
    minus = (w - y) + 1j * (x - handedness * z)
    # At gimbal lock one of the two is only rounding, and any angle will do for it.
    plus, minus = (np.where(abs(a) < 1e-15, 1e-20 * b, a) for a, b in ((plus, minus), (minus, plus)))
    first = np.angle(plus) + np.angle(minus)
    last = handedness * (np.angle(plus) - np.angle(minus))
    angles = np.array([first, 2 * np.arctan2(abs(plus), abs(minus)) - np.pi / 2, last])
    return np.unwrap((angles + np.pi) % (2 * np.pi) - np.pi)


def local_poses(model: Model, q: Any) -> tuple[Pose, Pose]:
    """Each frame's pose in its parent, in float64: at `home` (frames,), and at `q` (keys, frames)."""
    if np.ndim(q) != 2 or not np.isfinite(q).all():
        raise JaxikError("only a single clip with finite values can be saved")
    with jax.enable_x64():
        poses = jax.tree.map(np.asarray, _local_poses(model, np.concatenate([[model.home], q], dtype=float)))
    return poses[0], poses[1:]


@jit
@functools.partial(jax.vmap, in_axes=(None, 0))
def _local_poses(model: Model, q: Any) -> Pose:
    return Chain(model, q, range(len(model.frames))).local_poses()


def world_poses(local: Pose, parents: Sequence[int]) -> list[Pose]:
    """The world pose of each of the local poses (bones,)."""
    world: list[Pose] = []
    for parent, pose in zip(parents, local, strict=True):
        world.append(pose if parent < 0 else world[parent] @ pose)
    return world
