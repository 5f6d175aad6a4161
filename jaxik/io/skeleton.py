"""Between the local poses that animation formats store and a model's configurations."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.io import files
from jaxik.model import Clip, Joint, Link, Model, editing
from jaxik.model.model import from_source
from jaxik.model.ranges import polynomial
from jaxik.model.source import Source
from jaxik.spatial import Pose, rotations

# A bone whose offset varies by less than this share of the rig's size is rigid: exporters round every key anew.
RIGID = 1e-5
# [rad] Short of half a turn by far more than float32 rounds, so that no reader can doubt which way is the short one.
_LONGEST_ARC = 0.99 * math.pi


class Bone(NamedTuple):
    """A joint of a rig: its parent's index (-1 for none, else an earlier one), and whether it can turn."""

    name: str
    parent: int
    movable: bool


def build(
    bones: Sequence[Bone], rest: Pose, local: Pose, travel: np.ndarray | float, source: Source
) -> tuple[Model, np.ndarray]:
    """A rig's model, and its configurations (..., nq) at the poses `local` (..., bones).

    A bone gets a free joint if it is the first movable one on its branch or if its offset varies, else a ball joint.

    Args:
        rest: The local poses (bones,) at `home`.
        travel: How far each bone's offset varies in animations besides `local`, so that all share one model.
    """
    # Below 1e100, sums of squares cannot overflow.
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
    columns: list[AnyArray] = [np.zeros((*local.shape[:-1], 0))]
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


def check_size(keys: float, bones: int) -> None:
    """Refuse a clip that would not fit in memory, or could not be read again."""
    files.check_count(bones, files.MAX_LINKS, "bones")
    files.check_count(7 * keys * bones, files.MAX_CLIP_VALUES, "numbers in the clip")


def continuous(quat: np.ndarray) -> np.ndarray:
    """Quaternions (keys, ..., 4) with their signs chosen so that q[k] . q[k + 1] >= 0, and none jumps."""
    flips = np.where((quat[1:] * quat[:-1]).sum(-1, keepdims=True) < 0, -1.0, 1.0)
    return np.concatenate([quat[:1], quat[1:] * np.cumprod(flips, 0)])


def local_poses(model: Model, q: ArrayLike) -> tuple[Pose, Pose]:
    """Each frame's pose in its parent, origin @ motion, in float64: at `home` (frames,), at `q` (keys, frames)."""
    tree = model.topology
    rows = np.concatenate([np.asarray(model.home, float)[None], _keys(q)])
    pos = np.zeros((len(rows), len(tree.frames), 3))
    quat = np.tile(rotations.IDENTITY, (len(rows), len(tree.frames), 1))
    for frame, (slot, law) in tree.drives.items():
        moved = editing.motion(tree.kinds[frame], tree.axes[frame], polynomial(law, rows[:, slot.q]))
        pos[:, frame] = moved.pos
        quat[:, frame] = moved.quat
    poses = origins(model) @ Pose(pos, quat)
    return poses[0], poses[1:]


def origins(model: Model) -> Pose:
    """The model's geometry in NumPy's float64, with unit quaternions."""
    geometry = model.geometry
    return Pose(np.asarray(geometry.pos, float), rotations.normalize(np.asarray(geometry.quat, float)))


def finely_keyed(clip: Clip, *, evenly: bool) -> Clip:
    """The clip with more keys where a hinge turns by half a turn or more, since a file joins keys by the short arc.

    Such a step is cut into equal parts, and if asked for `evenly` spaced keys, so is every other.
    """
    tree = clip.model.topology
    q = _keys(clip.q)
    parts = np.ones(len(q) - 1)
    for frame, (slot, law) in tree.drives.items():
        if tree.kinds[frame] in ("revolute", "continuous", "planar", "swing"):
            angles = polynomial(law, q[:, slot.q[-2:] if tree.kinds[frame] == "swing" else slot.q[-1:]])
            parts = np.maximum(parts, np.ceil(np.linalg.norm(np.diff(angles, axis=0), axis=1) / _LONGEST_ARC))
    if not (parts > 1).any():
        return clip
    parts = np.full_like(parts, parts.max()) if evenly else parts
    check_size(parts.sum(), len(tree.frames))
    places = np.concatenate([[0], np.cumsum(parts)])
    times = np.interp(np.arange(places[-1] + 1), places, np.asarray(clip.times, float))
    return clip.with_motion(clip.sample(times), times)


def _keys(q: ArrayLike) -> np.ndarray:
    values = np.asarray(q, float)
    if values.ndim != 2 or not np.isfinite(values).all():
        raise JaxikError("only a single clip with finite values can be saved")
    return values


def world_poses(local: Pose, parents: Sequence[int]) -> list[Pose]:
    """The world pose of each of the local poses (bones,)."""
    world: list[Pose] = []
    for parent, pose in zip(parents, local, strict=True):
        world.append(pose if parent < 0 else world[parent] @ pose)
    return world
