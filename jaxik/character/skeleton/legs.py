"""Legs, and finding them and the up axis in a skeleton that does not say."""

import dataclasses
import itertools
import re

import numpy as np

from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.character.skeleton.bones import joints_of
from jaxik.kinematics.keys import poses_of
from jaxik.model import Model
from jaxik.model.clip import Clip
from jaxik.model.topology import Topology
from jaxik.spatial.directions import AXES, as_axis

LEG_LENGTH = 0.85  # [m], of the person whom the defaults suit
SHORTEST_BONE = 1e-4  # of the lengths around it: joints nearer than this share a place, but for an exporter's rounding
# How legs are told from a skeleton's shape. The shares are rules of thumb, which `Leg`s given by name override.
_RESTING = 20  # the percentile of a joint's heights that stands for its stance, since a foot is down for longer
NEAR_FLOOR = 0.15  # of the body's height, under which a joint may end a leg; a hanging hand is at about a half
_HIGH_FORK = 0.6  # of a branch's height, above which it must leave the others to be a leg, and not a toe of one
_EQUALLY_LONG = 0.8  # thigh and shin are the first pair whose shorter bone has this share of the longest such
_FOOT = re.compile("foot|ankle", re.IGNORECASE)
_HELPER = re.compile(r"twist|roll$|mesh|_end$|nub$|(^|[^a-z])ik([^a-z]|$)|pole|target|tail", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Leg:
    """The bones that start at a leg's hip, knee, ankle and, if it has one, the ball of its foot."""

    hip: str
    knee: str
    ankle: str
    ball: str | None = None


def find_up(model: Model, points: AnyArray) -> np.ndarray:
    """The axis from the bones called foot or ankle towards their hips; without any, what the file's format implies."""
    tree = model.topology
    paths = [joints_to(tree, points, i) for i, name in enumerate(tree.frames) if _FOOT.search(name)]
    spans = [(points[:, path[-3]] - points[:, path[-1]]).mean(0) for path in paths if len(path) >= 3]
    if spans:
        return max(AXES.values(), key=lambda axis: axis @ np.sum(spans, 0))
    return AXES[tree.source.skeleton_up or "z"]


@outside_jit("find them first, in a clip of plain numbers")
def find_legs(clip: Clip, up: str | ArrayLike | None = None) -> tuple[Leg, ...]:
    """The legs of a skeleton, from its shape: the branches whose ends keep near the floor. No names are needed."""
    points = poses_of(clip.model, clip.q).pos
    return legs_at(clip.model, points, find_up(clip.model, points) if up is None else as_axis(up, "up axis"))


def legs_at(model: Model, points: AnyArray, up: np.ndarray) -> tuple[Leg, ...]:
    """The legs of a model whose frames pass through `points` (keys, frames, 3)."""
    tree = model.topology
    # A root that lies on the floor carries the legs, and is no foot.
    paths = {i: joints_to(tree, points, i) for i in range(len(tree.frames)) if _is_joint(tree, i)}
    paths = {i: path for i, path in paths.items() if len(path) >= 4}
    if paths:
        heights = points @ up
        heights = np.percentile(heights - heights[:, list(paths)].min(1, keepdims=True), _RESTING, axis=0)
        tallest = max(heights[path].max() for path in paths.values())
        paths = {i: path for i, path in paths.items() if heights[i] < NEAR_FLOOR * tallest}

    def lengths(path: list[int]) -> np.ndarray:
        return np.linalg.norm(np.diff(points[0, path], axis=0), axis=-1)

    limbs: list[list[int]] = []
    for path in sorted(paths.values(), key=lambda path: -lengths(path).sum()):
        forks = [max(set(path) & set(other), default=path[0]) for other in limbs]
        if all(heights[fork] > _HIGH_FORK * heights[path].max() or fork == path[0] for fork in forks):
            limbs.append(path)
    legs = []
    for path in sorted(limbs, key=lambda path: path[-1]):
        own = [i for i in path[1:] if not any(i in other for other in limbs if other is not path)]
        if len(own) >= 3:
            shorter = np.minimum(lengths(own)[1:], lengths(own)[:-1])
            hip = int((shorter >= _EQUALLY_LONG * shorter.max()).argmax())
            legs.append(Leg(*(tree.frames[i] for i in own[hip : hip + 4])))
    if not legs:
        raise JaxikError(
            f'found no legs in "{model.name}"; check the up axis, or name the hip, knee, ankle and ball of each leg'
        )
    return tuple(legs)


def _is_joint(tree: Topology, bone: int) -> bool:
    """Whether a bone turns, and is none of the helpers that rigs and exporters add."""
    return bool(joints_of(tree, bone)) and not _HELPER.search(tree.frames[bone])


def joints_to(tree: Topology, points: AnyArray, bone: int) -> list[int]:
    """The joints from the root to a bone. Of those that share a place, only the last counts."""
    path = [i for i in tree.lineage([bone]) if _is_joint(tree, i)]
    least = SHORTEST_BONE * np.ptp(points[0], axis=0).max()
    apart = [a for a, b in itertools.pairwise(path) if np.linalg.norm(points[0, a] - points[0, b]) > least]
    return apart + path[-1:]
