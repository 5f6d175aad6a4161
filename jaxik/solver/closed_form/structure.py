"""Recognising an arm that has a closed form, from its geometry alone, and solving it.

Any three consecutive axes can be brought to where a family has them. Read backwards, an arm is
`G^-1 = e6^-1 ... e1^-1`. And its last joint can come first, since in `G = (G e6 G^-1) e1 ... e5` the bracket is a turn
about that axis as the goal carries it.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.model.topology import Topology
from jaxik.solver.closed_form.families import Elimination, SphericalWrist, ThreeParallel, pair
from jaxik.solver.closed_form.subproblems import Angle, Axis
from jaxik.spatial import Pose, rotations

BRANCHES = 8
# How far axes may be from meeting, as a share of the arm's size, or from parallel [rad]. Calibration moves them by
# less, and the search still converges from the starts.
_SLIGHTLY_OFF = 0.01
_EXACT = 1e-5  # up to which that is only the rounding of a file's numbers, and well within the default tolerance
_ZERO = 1e-7  # an entry below this is made zero, so that a kernel's products with it fold away
_SIGNS = np.array(list(itertools.product((1, -1), repeat=3)))


class Arm(NamedTuple):
    """The way to solve one frame's chain. Lengths are in units of `size` [m], and all is as it lies at `q = 0`.

    Attributes:
        places: The indices in `q` of the six solved joints, in the family's order, and then of the sampled one.
        axes: Those six joints' axes.
        sampled, sampled_first: A seventh joint's axis, and whether it is the chain's first joint, or else its last.
        backwards, cycled: Whether the six are read from the tip, and then whether the last one comes first.
        error: How far the geometry is from the family's.
    """

    size: float
    frame: Pose
    places: np.ndarray
    axes: tuple[Axis, ...]
    sampled: Axis | None
    sampled_first: bool
    backwards: bool
    cycled: bool
    family: SphericalWrist | ThreeParallel
    elimination: Elimination | None = None
    error: float = 0.0

    @property
    def exact(self) -> bool:
        """Whether the branches are solutions as they stand."""
        return self.error < _EXACT

    def branches(self, goal: Pose, sample: Array) -> tuple[Array, Array]:
        """The angles (8, joints, 2) of `places` for the frame's `goal`, and how far (8,) each is from existing.

        `sample` [rad] is the seventh joint's angle. The bits of a branch's number are the signs of its three roots.
        """
        arm = jax.tree.map(lambda x: x.astype(sample.dtype) if _is_float_array(x) else x, self)
        motion = Pose(goal.pos / arm.size, rotations.normalize(goal.quat)) @ arm.frame.inverse()
        given: list[Angle] = []
        if arm.sampled is not None:
            undone = _turn(arm.sampled, -sample)
            motion = undone @ motion if arm.sampled_first else motion @ undone
            given = [jnp.stack([jnp.cos(sample), jnp.sin(sample)])]
        motion = motion.inverse() if arm.backwards else motion
        axes = arm.axes_for(motion)
        left, right = arm.family.equations(axes, motion)

        def branch(signs: Array) -> tuple[Array, Array]:
            a, b, miss = pair(left, right, arm.elimination, signs)
            angles, last_miss = arm.family.rest(axes, motion, a, b, signs[2])
            return jnp.stack(angles + given), miss + last_miss

        return jax.vmap(branch)(jnp.asarray(_SIGNS, sample.dtype))

    def axes_for(self, motion: Pose) -> Sequence[Axis]:
        """The six axes, with the first carried by the arm's whole `motion` if it was the last."""
        first, *rest = self.axes
        carried = Axis(rotations.rotate(motion.quat, first.direction), motion.apply(first.point))
        return [carried if self.cycled else first, *rest]


@functools.lru_cache(64)
def recognised(tree: Topology, frame: int) -> Arm | None:
    """The best way to solve for a frame's pose, if there is one. Those without a quartic come first."""
    lineage = tree.lineage([frame])
    joints = [joint for joint in lineage if tree.kinds[joint] != "fixed"]
    places = np.array([tree.drives[joint][0].q[0] for joint in joints], np.int32)
    plain = all(tree.kinds[j] in ("revolute", "continuous") and tree.drives[j][0].frame == j for j in joints)
    if len(joints) not in (6, 7) or not plain or not tree.circular[places].all():
        return None
    origins = Pose(*tree.origins)
    poses = dict(zip(lineage, itertools.accumulate((origins[i] for i in lineage), Pose.__matmul__), strict=True))
    size = float(rotations.norm(origins.pos[lineage[lineage.index(joints[0]) + 1 :]]).sum()) or 1.0
    axes = [
        Axis(_cleaned(rotations.rotate(poses[j].quat, tree.axes[j, 2])), _cleaned(poses[j].pos / size)) for j in joints
    ]
    tip = Pose(_cleaned(poses[frame].pos / size), _cleaned(poses[frame].quat))
    arms = [arm for way in _ways(size, tip, places, axes) if (arm := _with_elimination(way)).error < _SLIGHTLY_OFF]
    return min(arms, key=lambda arm: (not arm.exact, arm.elimination is None, arm.cycled), default=None)


def _ways(size: float, tip: Pose, places: np.ndarray, axes: list[Axis]) -> Iterator[Arm]:
    """Each order of the joints in which they nearly are of a family, and can move the frame in all six ways."""
    for sampled in (6, 0) if len(axes) == 7 else (None,):
        solved = [i for i in range(len(axes)) if i != sampled]
        if not _mobile([axes[i] for i in solved]):
            continue
        for backwards, cycled in itertools.product((False, True), repeat=2):
            order = np.roll(solved[::-1] if backwards else solved, cycled).tolist()
            six = tuple(axes[i].reversed() if backwards else axes[i] for i in order)
            extra = [] if sampled is None else [sampled]
            seventh = axes[extra[0]] if extra else None
            for family, error in _spherical(six[3:]), _parallel(six):
                if error < _SLIGHTLY_OFF:
                    how = (seventh, sampled == 0, backwards, cycled)
                    yield Arm(size, tip, places[order + extra], six, *how, family, error=error)


def _spherical(axes: Sequence[Axis]) -> tuple[SphericalWrist, float]:
    """The point nearest to three axes, `sum (I - h h^T)(x - p) = 0`, and its greatest distance from them."""
    across = np.array([np.eye(3) - np.outer(axis.direction, axis.direction) for axis in axes])
    feet = np.einsum("kij,kj->ki", across, [axis.point for axis in axes])
    point = np.linalg.lstsq(across.sum(0), feet.sum(0))[0]
    return SphericalWrist(_cleaned(point)), float(rotations.norm(across @ point - feet).max())


def _parallel(axes: Sequence[Axis]) -> tuple[ThreeParallel, float]:
    sines = [rotations.norm(rotations.cross(axes[1].direction, axis.direction)) for axis in axes[2:4]]
    return ThreeParallel(axes[5].point), float(max(sines))


def _with_elimination(arm: Arm) -> Arm:
    """`arm` with the sum of its equations, if there is one, in which one side is constant for arbitrary goals."""
    random = np.random.default_rng(0)
    goals = [Pose(random.normal(size=3) / 2, rotations.normalize(random.normal(size=4))) for _ in range(4)]
    sides = np.array([arm.family.equations(arm.axes_for(goal), goal) for goal in goals])
    _, values, rows = np.linalg.svd(sides[:, :, 1:].swapaxes(0, 1).reshape(2, -1, 2) / len(goals) ** 0.5)
    side = int(values[1, 1] <= max(values[0, 1], _EXACT))
    # What remains must be small beside what is kept, or the two roots of a side would not be told apart.
    if values[side, 1] > _SLIGHTLY_OFF * values[side, 0]:
        return arm
    if arm.exact and values[side, 1] >= _EXACT:  # the quartic has every branch, where a near sum would lose some
        return arm
    weights = _cleaned(rows[side, 1] * np.sign(rows[side, 1, abs(rows[side, 1]).argmax()]))
    return arm._replace(elimination=Elimination(side, weights), error=max(arm.error, float(values[side, 1])))


def _mobile(axes: Sequence[Axis]) -> bool:
    """Whether the Jacobian has full rank at some arbitrary configuration."""
    least = []
    for angles in np.random.default_rng(0).uniform(-np.pi, np.pi, (4, len(axes))):
        turns = itertools.accumulate(map(_turn, axes, angles), Pose.__matmul__)
        lines = [(rotations.rotate(T.quat, x.direction), T.apply(x.point)) for T, x in zip(turns, axes, strict=True)]
        least.append(np.linalg.svd([[*h, *rotations.cross(p - axes[0].point, h)] for h, p in lines]).S[-1])
    return max(least) > _SLIGHTLY_OFF / 10


def _turn(axis: Axis, angle: Array) -> Pose:
    """The rigid motion of a turn about an axis."""
    quat = rotations.about(axis.direction, angle)
    return Pose(axis.point - rotations.rotate(quat, axis.point), quat)


def _cleaned(x: Any) -> Any:
    """`x` with what is within rounding of 0 or of 1 made exactly that."""
    return np.where(abs(x - np.round(x)) < _ZERO, np.round(x), x)


def _is_float_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"
