"""Finding the parts of a biped, in a clip's skeleton or in a robot."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray
from jaxik.character.skeleton.legs import NEAR_FLOOR, joints_to
from jaxik.model import Model
from jaxik.model.topology import Topology
from jaxik.spatial import rotations

SIDES = ("left", "right")
LIMBS = {"leg": ("hip", "knee", "ankle"), "arm": ("shoulder", "elbow", "wrist")}

Roles = dict[str, int]  # frames, by names such as "pelvis", "chest" and "left_knee"


def skeleton_roles(model: Model, rest: AnyArray, legs: Sequence[Sequence[int]], left: np.ndarray) -> Roles:
    """The roles in a skeleton whose frames rest at `rest` (frames, 3), given its left and right leg and its left."""
    tree = model.topology
    paths = [joints_to(tree, rest[None], i) for i in range(len(tree.frames))]
    paths = [path for path in paths if len(path) >= 4 and not any(leg[0] in path for leg in legs)]
    arms = []
    for path in _outermost(paths, rest, left):
        hands = [i for i in tree.lineage(path[-1:]) if i > path[2] and re.search("hand|wrist", tree.frames[i], re.I)]
        arms.append(joints_to(tree, rest[None], (hands or path[-1:])[0])[-3:])
    return _roles(tree, [leg[:3] for leg in legs], arms)


def robot_roles(model: Model, rest: AnyArray) -> Roles:
    """The roles in a robot that stands along z and faces +x, with its frames at `rest` (frames, 3)."""
    tree = model.topology
    left = np.eye(3)[1]
    moving = [i for i, kind in enumerate(tree.kinds) if kind not in ("fixed", "free")]
    paths = [[i for i in tree.lineage([last]) if i in moving] for last in moving]
    paths = [path for path in paths if len(path) >= 3 and not any(set(path) < set(other) for other in paths)]
    low = [path for path in paths if rest[path[-1], 2] < rest[:, 2].min() + NEAR_FLOOR * np.ptp(rest[:, 2])]
    legs = _outermost(low, rest, left)
    if not legs:
        raise JaxikError(f'found no pair of legs in "{model.name}"; it must stand along z and face +x at home')
    arms = _outermost([path for path in paths if path not in low], rest, left)
    # Fingers and toes fork from a limb's last joint.
    steps = {step for path in paths for step in itertools.pairwise(path)}
    forks = {a for a, b in steps for c, d in steps if a == c and b != d}
    limbs = []
    for pair, middle, end, which in (legs, "knee|shin", "ankle|foot", -1), (arms, "elbow|forearm", "wrist|hand", 0):
        own = [[i for i in path if i not in other] for path, other in zip(pair, pair[::-1], strict=True)]
        limbs.append([_limb(tree, rest, _up_to_fork(path, forks), middle, end, which) for path in own])
    return _roles(tree, *limbs)


def _up_to_fork(path: list[int], forks: set[int]) -> list[int]:
    """A path as far as its first fork after the three joints that a limb needs."""
    return path[: next((count for count, i in enumerate(path, 1) if count >= 3 and i in forks), None)]


def _outermost(paths: list[list[int]], rest: AnyArray, left: np.ndarray) -> list[list[int]]:
    """The paths that lie furthest left and right, if they are two limbs."""
    pair = [max(paths, key=lambda path: way * (rest[path] @ left).sum()) for way in (1, -1)] if paths else []
    return pair if pair and min(len(set(a) - set(b)) for a, b in (pair, pair[::-1])) >= 3 else []


def _limb(tree: Topology, rest: AnyArray, path: list[int], middle: str, end: str, which: int) -> list[int]:
    """Three of a robot's joints, by their names if those tell, else by their places.

    `middle` and `end` are patterns of names, and `which` picks among the joints that match `end`.
    """

    def named(pattern: str, frames: list[int]) -> list[int]:
        return [i for i in frames if re.search(pattern, f"{tree.frames[i]} {tree.drives[i][0].joint.name}", re.I)]

    last = (named(end, path[2:]) or path[-1:])[which]
    between = path[1 : path.index(last)]
    evenness = {i: min(rotations.norm(rest[i] - rest[other]) for other in (path[0], last)) for i in between}
    centre = (named(middle, between) or [max(between, key=lambda i: evenness[i])])[0]
    # The hinges of a hip or shoulder need not meet; the second of three is nearest to where they would.
    return [path[1 if path.index(centre) >= 3 else 0], centre, last]


def _roles(tree: Topology, legs: Sequence[Sequence[int]], arms: Sequence[Sequence[int]]) -> Roles:
    roles = {}
    for limb, pair, trunk in ("leg", legs, "pelvis"), ("arm", arms, "chest"):
        if pair:
            roles[trunk] = max(set(tree.lineage([pair[0][0]])) & set(tree.lineage([pair[1][0]])))
        for side, bones in zip(SIDES, pair, strict=False):
            roles |= {f"{side}_{role}": int(bone) for role, bone in zip(LIMBS[limb], bones, strict=True)}
    return roles
