"""A robot's soles, and paths for them on which a planted foot lies flat and still."""

import itertools

import numpy as np

from jaxik._core.typing import AnyArray
from jaxik.character.feet.gait import runs
from jaxik.character.skeleton.smoothing import lerp, smoothstep
from jaxik.model import Model, Shape
from jaxik.spatial import Pose, rotations

_PEEL = 0.2  # [s] in which a foot passes between its footprint and its animation: about half a walk's swing
_BELOW = 1e-3  # [m]: points no further under the foot's frame than this do not show its sole
_FORWARD = 0.9  # the cosine, of 26 degrees, within which a hinge counts as the roll
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


def sole(model: Model, rest: Pose, foot: int) -> np.ndarray | None:
    """The corners (4, 3) of a level foot's underside, from its frame but in world axes; None if nothing shows it.

    They come from the primitive collision shapes on the foot and below it, or else from frames below it.
    """
    tree = model.topology
    below = [i for i in range(len(tree.frames)) if foot in tree.lineage([i])]
    shapes = [(i, shape) for i in below for shape in tree.links[i].shapes if shape.role == "collision"]
    points = [_underside(rest[i] @ Pose(shape.pos, shape.quat), shape) for i, shape in shapes if shape.kind != "mesh"]
    cloud = np.concatenate([*points, rest.pos[below]]) - rest.pos[foot]
    depth = cloud[:, 2].min()
    return None if depth > -_BELOW else rectangle(cloud[cloud[:, 2] < depth / 2])


def rectangle(points: np.ndarray) -> np.ndarray:
    """The corners (4, 3) of the level rectangle under points (n, 3)."""
    return np.where(_CORNERS[::2] < 0, points.min(0), points.max(0))


def _underside(pose: Pose, shape: Shape) -> AnyArray:
    """Points (n, 3) that bound a shape from below: a box's corners, or the ends of an axis lowered by the radius."""
    if shape.kind == "box":
        return pose.apply(_CORNERS * np.array(shape.size) / 2)
    axis = rotations.rotate(pose.quat, [0, 0, 1])
    ends = pose.pos + np.outer([-0.5, 0.5], axis) * (shape.kind != "sphere") * shape.size[-1]
    return ends - [0, 0, shape.size[0] * (np.hypot(*axis[:2]) if shape.kind == "cylinder" else 1)]


def roll(model: Model, rest: Pose, ankle: int) -> float:
    """How far [rad] the hinges at an ankle let its foot roll either way; a quarter turn if none of them says."""
    tree = model.topology
    for frame in [frame for frame in tree.lineage([ankle]) if tree.kinds[frame] == "revolute"][-2:]:
        if abs(rotations.rotate(rest.quat[frame], tree.axes[frame, 2])[0]) > _FORWARD:
            index = tree.drives[frame][0].q[0]
            return float(np.clip(min(-model.lower[index], model.upper[index]), 0, np.pi / 2))
    return np.pi / 2


def narrowed(foot: Pose, contact: np.ndarray, plumb: AnyArray, most: float) -> Pose:
    """A foot (keys,) that in `contact` is at most so far to either side of `plumb` (keys, 3), and can thus lie flat."""
    left = rotations.rotate(foot.quat, [0, 1, 0]) * np.array([1, 1, 0])
    aside = ((foot.pos - plumb) * left).sum(-1)
    return Pose(foot.pos - left * (contact * (aside - aside.clip(-most, most)))[:, None], foot.quat)


def path(times: AnyArray, contact: np.ndarray, foot: Pose, corners: np.ndarray) -> Pose:
    """The poses (keys,) of a foot that follows `foot` in the air, and in `contact` rests on z = 0 at its mean place."""
    times = np.asarray(times)
    pos = np.array(foot.pos)
    quat = np.array(foot.quat)
    spans = runs(contact)
    for start, stop in spans:
        x, y, _ = rotations.rotate(foot.quat[start:stop], [1, 0, 0]).mean(0)
        pos[start:stop] = [*foot.pos[start:stop, :2].mean(0), -corners[0, 2]]
        quat[start:stop] = rotations.about([0, 0, 1], np.arctan2(y, x))
    for start, stop in runs(~contact) if len(spans) else ():
        first = start - 1 if start else stop
        last = stop if stop < len(times) else start - 1
        since = abs(times[start:stop] - times[first])
        until = abs(times[last] - times[start:stop])
        share = smoothstep(since / (since + until))
        free = smoothstep(since / _PEEL) * smoothstep(until / _PEEL)
        between = lerp(pos[first], pos[last], share[:, None]), rotations.slerp(quat[first], quat[last], share)
        pos[start:stop] = lerp(between[0], foot.pos[start:stop], free[:, None])
        quat[start:stop] = rotations.slerp(between[1], foot.quat[start:stop], free)
    pos[:, 2] -= np.minimum(Pose(pos, quat)[:, None].apply(corners)[..., 2].min(1), 0)
    return Pose(pos, quat)
