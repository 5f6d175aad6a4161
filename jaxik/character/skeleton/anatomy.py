"""Finding the parts of a biped, in a clip's skeleton or in a robot."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.character.skeleton.legs import NEAR_FLOOR, Leg, find_legs, find_up, joints_to, legs_at
from jaxik.kinematics.keys import poses_of
from jaxik.model import Model
from jaxik.model.clip import Clip
from jaxik.model.topology import Topology
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import AXES

SIDES = ("left", "right")
LIMBS = {"leg": ("hip", "knee", "ankle"), "arm": ("shoulder", "elbow", "wrist")}

_, _Y, _Z = np.eye(3)
_ALONG = 0.9  # the cosine, of 26 degrees, within which a direction counts as an axis
# In lengths of the upper arm: a joint nearer to the elbow is part of it, and one further from the wrist is a finger's.
_PAST_ELBOW = 0.3
_PAST_WRIST = 0.35
_NAMED = {"left": r"(?i:left|(^|_)l_)|^L[A-Z]", "right": r"(?i:right|(^|_)r_)|^R[A-Z]"}

Roles = dict[str, int]  # frames, by names such as "pelvis", "chest" and "left_knee"


class Biped(NamedTuple):
    """The roles of a model's frames, and the rotation (4,) after which its home pose stands along z and faces +x.

    A "hand" is the frame that the wrist's last joint turns. An arm that ends at its elbow has no wrist and no hand.
    """

    roles: Roles
    upright: np.ndarray


def two_legs(clip: Clip, up: str | ArrayLike | None = None) -> tuple[Leg, ...]:
    """The legs of a biped. The rest pose is asked first, since in a cartwheel or a crawl the arms pass for legs."""
    legs = _resting_legs(clip.model)
    return legs if len(legs) == 2 else find_legs(clip, up)


@functools.lru_cache(16)
def _resting_legs(model: Model) -> tuple[Leg, ...]:
    rest = poses_of(model, model.home[None]).pos
    try:
        return legs_at(model, rest, find_up(model, rest))
    except JaxikError:
        return ()


def of_model(model: Model) -> Biped:
    """The parts of a rig with ball joints, in any axes, or of a robot that stands along z."""
    rest = poses_of(model, model.home)
    if (model.topology.kinds == "ball").sum() < 2 * len(LIMBS["leg"]):
        return _of_robot(model, rest)
    legs = _resting_legs(model)
    if len(legs) != 2:
        raise JaxikError(f'found no pair of legs in "{model.name}", but {len(legs)}; it must be a biped')
    bones = [[model.topology.index(name) for name in vars(leg).values() if name] for leg in legs]
    toes = np.sum([rest.pos[leg[-1]] - rest.pos[leg[2]] for leg in bones], 0)
    return of_skeleton(model, rest.pos, bones, toes)


def of_skeleton(model: Model, rest: AnyArray, legs: Sequence[Sequence[int]], toes: AnyArray) -> Biped:
    """The parts of a skeleton that rests at `rest` (frames, 3), given its two legs and the way that its `toes` point.

    Its up axis is that of the rest pose, which need not be the motion's. Where it has no toes, names tell its sides.
    """
    tree = model.topology
    hips, _, ankles = np.asarray(rest)[np.array([leg[:3] for leg in legs]).T]
    up = _snapped((hips - ankles).sum(0))
    left = rotations.normalize(np.cross(up, np.cross(hips[0] - hips[1], up)))
    ahead = np.cross(left, up) @ toes
    if ahead < 0 or (ahead == 0 and _is_named(tree, legs[0], "right")):
        legs = legs[::-1]
        left = -left
    paths = [joints_to(tree, rest[None], i) for i in range(len(tree.frames))]
    paths = [path for path in paths if len(path) >= 4 and not any(leg[0] in path for leg in legs)]
    arms = []
    for path in _outermost(paths, rest - hips.mean(0), left):
        hands = [i for i in tree.lineage(path[-1:]) if i > path[2] and re.search("hand|wrist", tree.frames[i], re.I)]
        arms.append(joints_to(tree, rest[None], (hands or path[-1:])[0])[-3:])
    roles = _roles(tree, [leg[:3] for leg in legs], [[*arm, arm[-1]] for arm in arms])
    lines = [tree.lineage(path[-1:]) for path in paths if arms]
    necks = [line[-1] for line in lines if roles["chest"] in line[:-1] and (rest[line[-1]] - rest[arms[0][0]]) @ up > 0]
    necks = [i for i in necks if not {arm[0] for arm in arms} & {*tree.lineage([i])}]
    if necks:
        named = [i for i in necks if "head" in tree.frames[i].lower()]
        roles["head"] = (named or [max(necks, key=lambda i: rest[i] @ up)])[0]
    return Biped(roles, rotations.from_matrix(np.array([np.cross(left, up), left, up])))


def _snapped(direction: np.ndarray) -> np.ndarray:
    """The axis that is near a direction, if one is; else its unit vector."""
    direction = rotations.normalize(direction)
    return next((axis for axis in AXES.values() if axis @ direction > _ALONG), direction)


def _is_named(tree: Topology, frames: Sequence[int], side: str) -> bool:
    return all(re.search(_NAMED[side], tree.frames[frame]) for frame in frames[:3])


def _of_robot(model: Model, rest: Pose) -> Biped:
    """It faces +x, unless the leg on that side is called the right one."""
    tree = model.topology
    pos = np.asarray(rest.pos) - rest.pos.mean(0)
    moving = [i for i, kind in enumerate(tree.kinds) if kind not in ("fixed", "free")]
    paths = [[i for i in tree.lineage([last]) if i in moving] for last in moving]
    paths = [path for path in paths if len(path) >= 3 and not any(set(path) < set(other) for other in paths)]
    low = [path for path in paths if pos[path[-1], 2] < pos[:, 2].min() + NEAR_FLOOR * np.ptp(pos[:, 2])]
    legs = _outermost(low, pos, _Y)
    if not legs:
        raise JaxikError(f'found no pair of legs in "{model.name}"; it must stand along z and face +x at home')
    arms = _outermost([path for path in paths if path not in low], pos, _Y)
    legs, arms = (_apart(pair, paths) for pair in (legs, arms))
    way = -1 if _is_named(tree, legs[0], "right") and _is_named(tree, legs[1], "left") else 1
    roles = _roles(tree, [_leg(tree, pos, x) for x in legs[::way]], [_arm(tree, rest, x) for x in arms[::way]])
    return Biped(roles, rotations.about(_Z, 0.0 if way > 0 else np.pi))


def _apart(pair: list[list[int]], paths: list[list[int]]) -> list[list[int]]:
    """Two limbs without what they share, each as far as the fork of its fingers or toes."""
    steps = {step for path in paths for step in itertools.pairwise(path)}
    forks = {a for a, b in steps for c, d in steps if a == c and b != d}
    own = [[i for i in path if i not in other] for path, other in zip(pair, pair[::-1], strict=True)]
    return [path[: next((n for n, i in enumerate(path, 1) if n >= 3 and i in forks), None)] for path in own]


def _outermost(paths: list[list[int]], rest: AnyArray, left: np.ndarray) -> list[list[int]]:
    """The paths that lie furthest left and right of the origin, if they are two limbs."""
    pair = [max(paths, key=lambda path: way * (rest[path] @ left).sum()) for way in (1, -1)] if paths else []
    return pair if pair and min(len(set(a) - set(b)) for a, b in (pair, pair[::-1])) >= 3 else []


def _called(tree: Topology, pattern: str, frames: list[int]) -> list[int]:
    return [i for i in frames if re.search(pattern, f"{tree.frames[i]} {tree.drives[i][0].joint.name}", re.I)]


def _bend(tree: Topology, pos: AnyArray, path: list[int], last: int, pattern: str) -> tuple[int, int]:
    """A limb's first and middle joint. The middle is named by `pattern`, or else furthest from both ends."""
    between = path[1 : path.index(last)]
    evenness = {i: min(rotations.norm(pos[i] - pos[other]) for other in (path[0], last)) for i in between}
    middle = (_called(tree, pattern, path[1:]) or [max(between, key=lambda i: evenness[i])])[0]
    # The hinges of a hip or shoulder need not meet; the second of three is nearest to where they would.
    return path[1 if path.index(middle) >= 3 else 0], middle


def _leg(tree: Topology, pos: AnyArray, path: list[int]) -> list[int]:
    ankle = (_called(tree, "ankle|foot", path[2:]) or path)[-1]
    return [*_bend(tree, pos, path[: path.index(ankle) + 1], ankle, "knee|shin"), ankle]


def _arm(tree: Topology, rest: Pose, path: list[int]) -> list[int]:
    """The shoulder and elbow; and if there are any, the wrist and hand. A joint that twists the forearm is no wrist."""
    pos = rest.pos
    shoulder, elbow = _bend(tree, pos, path, (_called(tree, "wrist|hand", path[2:]) or path)[-1], "elbow|forearm")
    length = rotations.norm(pos[elbow] - pos[shoulder])
    beyond = [i for i in path[path.index(elbow) :] if rotations.norm(pos[i] - pos[elbow]) > _PAST_ELBOW * length]
    if not beyond:
        return [shoulder, elbow]
    along = rotations.normalize(pos[beyond] - pos[elbow])
    twisting = abs((rotations.rotate(rest.quat[beyond], tree.axes[beyond, 2]) * along).sum(-1)) > _ALONG
    wrist = beyond[twisting.argmin()]
    hands = [i for i in beyond[:3] if rotations.norm(pos[i] - pos[wrist]) < _PAST_WRIST * length]
    return [shoulder, elbow, wrist, (hands or [wrist])[-1]]


def _roles(tree: Topology, legs: Sequence[Sequence[int]], arms: Sequence[Sequence[int]]) -> Roles:
    roles = {}
    for names, pair, trunk in (LIMBS["leg"], legs, "pelvis"), ((*LIMBS["arm"], "hand"), arms, "chest"):
        if pair:
            roles[trunk] = max(set(tree.lineage([pair[0][0]])) & set(tree.lineage([pair[1][0]])))
        for side, bones in zip(SIDES, pair, strict=False):
            roles |= {f"{side}_{role}": int(bone) for role, bone in zip(names, bones, strict=False)}
    return roles
