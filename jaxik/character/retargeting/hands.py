"""Playing a person's hand, given as 21 landmarks, on a robot's."""

from __future__ import annotations

import itertools

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, expect, library
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.character.retargeting import surfaces
from jaxik.character.skeleton.smoothing import smoothstep
from jaxik.kinematics.keys import poses_of
from jaxik.model import Model
from jaxik.solver import Solution, solve
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Kin, Posture, Residual, Task

_WRIST = 0
_FINGERS = np.arange(1, 21).reshape(5, 4)  # the landmarks of thumb to little finger, each from its base to its tip
# Lengths are in those of the fingers.
_THICKNESS = 0.17  # between the middles of two fingertips that touch: so on a person, a Shadow hand and an Allegro
_CLOSED = 0.22  # a person's tips that are nearer are pinching: 20 mm, which leaves room for a camera's error
_OPEN = 0.55  # and from here on the gap has no weight of its own
_IN_PALM = 0.25  # a joint that is further behind the knuckles bends the palm
# Weights, against 1 for a tip's position.
_PINCH = 10.0
_DISTAL = 0.1  # the direction of the last bone, which settles how a finger curls
_REST = 0.02
_BENT = 0.25  # of each joint's range, where the fingers start and rest: a straight one has no slope towards bending


@pytree
class Hand:
    """A robot's hand that follows a person's. Make it with `Hand.of`.

    Landmarks (..., 21, 3) are in MediaPipe's order: the wrist, then four for each finger from the thumb on, each from
    its base to its tip. They may have any pose and unit. For a hand of the other side, negate one coordinate.

    Each fingertip takes its place from its own knuckle, in proportion to that finger's length. As the thumb nears a
    finger, the gap between them outweighs that, so a pinch closes whatever the proportions, as in DexPilot.

    Attributes:
        palm, fingers: The frames of the palm, and of the last bone of the thumb and of each finger from the index on.
        tips: The middle (fingers, 3) [m] of each fingertip, in that bone's frame.
    """

    model: Model
    palm: str = static()
    fingers: tuple[str, ...] = static()
    tips: ArrayField = data(None, 3)
    _knuckles: ArrayField = data(None, 3)  # in the palm's frame
    _lengths: ArrayField = data(None)
    _axes: ArrayField = data(3, 3)  # along the fingers, towards the thumb, and their cross product, in the palm's frame
    _rest: ArrayField = data(None)

    @staticmethod
    @outside_jit("make it first; its tasks and solve may be traced")
    def of(model: Model) -> Hand:
        """Find the palm, the thumb and two to four fingers from the model's shape, outside `jit`.

        The fingers must be straight with all joints at zero. Coupled joints stay so, and joints above the palm still.
        """
        expect(model, Model, "the hand", "load it with jaxik.load")
        tree = model.topology
        moving = [i for i, kind in enumerate(tree.kinds) if kind != "fixed"]
        paths = [tree.lineage([i]) for i in moving if not set(surfaces.below(model, i)[1:]) & set(moving)]
        shared = set.intersection(*map(set, paths)) if paths else set()
        paths = [[i for i in path if i in moving and i not in shared] for path in paths]
        apart = sum(map(len, paths)) == len({*itertools.chain(*paths)})
        if not (shared and apart and 3 <= len(paths) <= len(_FINGERS) and min(map(len, paths)) >= 2):
            raise JaxikError(f'"{model.name}" must be one hand, with a thumb and 2 to 4 fingers of two or more joints')
        palm = max(shared)
        hinges = np.isfinite(model.upper - model.lower)
        poses = poses_of(model, np.where(hinges, 0, model.home))
        rest = poses[palm].inverse() @ poses

        tips = np.array([_tip(model, rest, path) for path in paths])
        bases = rest.pos[[path[0] for path in paths]]
        along = rotations.normalize(tips - bases)
        thumb = int((along @ np.median(along, axis=0)).argmin())
        others = [i for i in range(len(paths)) if i != thumb]
        forward = rotations.normalize(along[others].sum(0))
        row = np.median(bases[others] @ forward) - _IN_PALM * np.median(np.linalg.norm(tips - bases, axis=-1))
        for i in others:
            paths[i] = [frame for frame in paths[i] if rest.pos[frame] @ forward > row] or paths[i]
        knuckles = rest.pos[[path[0] for path in paths]]
        others.sort(key=lambda i: float(np.linalg.norm(tips[i] - tips[thumb])))
        order = [thumb, *others]
        bones = [np.diff([*rest.pos[paths[i]], tips[i]], axis=0) for i in order]
        last = [paths[i][-1] for i in order]
        span = np.where(hinges, model.upper - model.lower, 0)
        return Hand(
            model,
            model.frames[palm],
            tuple(model.frames[i] for i in last),
            rest[np.array(last)].inverse().apply(tips[order]),
            knuckles[order],
            np.array([np.linalg.norm(x, axis=-1).sum() for x in bones]),
            _axes(forward, knuckles[others[0]] - knuckles[others[-1]]),
            np.where(
                np.isin(range(model.nq), [k for x in paths for i in x for k in tree.drives[i][0].q]),
                np.clip(model.home, model.lower + _BENT * span, model.upper - _BENT * span),
                model.home,
            ),
        )

    def tasks(self, landmarks: ArrayLike) -> list[Task]:
        """The tasks for `jk.solve`, or live for a `Tracker`. They are all preferences, and add to your own."""
        landmarks = as_array(landmarks, (21, 3), "landmarks")
        loose = {"tolerance": np.inf, "ranks": (None, 2)}
        return [
            Residual(_imitation, self, landmarks, **loose),  # type: ignore[arg-type]
            Residual(_crossing, self, inequality=True, weight=_PINCH, tolerance=np.inf),
            Posture(self._rest, weight=_REST, priority=0),
        ]

    def solve(self, landmarks: ArrayLike, q0: ArrayLike | None = None) -> Solution:
        """The best configuration for each set of landmarks, from `q0` or from slightly bent fingers."""
        return solve(self.model, self.tasks(landmarks), self._rest if q0 is None else q0)


def _tip(model: Model, rest: Pose, path: list[int]) -> Array:
    """The middle of a fingertip: a frame beyond the last joint, or within the end of its skin, or one more bone on."""
    joint = rest.pos[path[-1]]
    bone = next((x for i in path[-2::-1] if (x := joint - rest.pos[i]).any()), np.zeros(3))
    carried = surfaces.below(model, path[-1])
    furthest = max(rest.pos[carried], key=lambda point: (point - joint) @ bone)
    if (furthest - joint) @ bone > bone @ bone / 4:
        return furthest
    reach = ((surfaces.skin(model, rest, carried) - joint) @ rotations.normalize(bone)).max(initial=0)
    radius = _THICKNESS / 2 * (np.linalg.norm(joint - rest.pos[path[0]]) + reach)
    return joint + (rotations.normalize(bone) * (reach - radius) if reach > 2 * radius else bone)


def _axes(forward: AnyArray, across: AnyArray) -> AnyArray:
    """Rows (3, 3) of unit vectors: `forward`, the nearest to `across` at right angles, and their cross product."""
    normal = rotations.cross(forward, across)
    return rotations.normalize(library(forward).stack([forward, rotations.cross(normal, forward), normal]))


def _placed(kin: Kin, hand: Hand) -> tuple[Array, Array]:
    """The robot's last joints and fingertips (fingers, 3), in its palm."""
    poses = [kin.pose(frame, hand.palm) for frame in hand.fingers]
    return jnp.stack([x.pos for x in poses]), jnp.stack([x.apply(tip) for x, tip in zip(poses, hand.tips, strict=True)])


def _imitation(kin: Kin, hand: Hand, landmarks: Array) -> list[Array]:
    """The errors of the tips, of their bones' directions, and of the gaps to the thumb, in lengths of the fingers."""
    knuckles = landmarks[_FINGERS[:, 0]]
    axes = _axes(knuckles[1:4].mean(0) - landmarks[_WRIST], knuckles[1] - knuckles[4])
    turn = (hand._axes[:, :, None] * axes[:, None]).sum(0)
    theirs = (landmarks[_FINGERS[: len(hand.fingers)], None] * turn[None, None]).sum(-1)
    their_lengths = rotations.norm(jnp.diff(theirs, axis=1)).sum(1)
    joints, tips = _placed(kin, hand)

    places = (tips - hand._knuckles) / hand._lengths[:, None] - (theirs[:, -1] - theirs[:, 0]) / their_lengths[:, None]
    pointing = rotations.normalize(tips - joints) - rotations.normalize(theirs[:, -1] - theirs[:, -2])
    their_gaps = rotations.norm(theirs[1:, -1] - theirs[:1, -1]) / their_lengths[1:].mean()
    gaps = rotations.norm(tips[1:] - tips[:1]) / hand._lengths[1:].mean()
    nearness = smoothstep((_OPEN - their_gaps) / (_OPEN - _CLOSED))
    wanted = _THICKNESS + jnp.maximum(their_gaps - _CLOSED, 0)
    return [places, _DISTAL * pointing, _PINCH * nearness**4 * (gaps - wanted)]


def _crossing(kin: Kin, hand: Hand) -> Array:
    """`thickness - gap <= 0`, between any two fingertips."""
    _, tips = _placed(kin, hand)
    a, b = np.triu_indices(len(tips), 1)
    return _THICKNESS - rotations.norm(tips[a] - tips[b]) / hand._lengths[1:].mean()
