"""Starts for the search from an arm's closed form, within its joint limits."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import random
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.solver.closed_form.structure import BRANCHES, Arm, recognised
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Reach, Task, protocol
from jaxik.tasks.ranges import range_tasks

SAMPLES = 32  # of a seventh joint: so close that the search bridges the gaps between them
_RADIAN = 0.3  # of the arm's size, that an angle beyond a limit counts as
ROUNDING = 1e-5  # a violation that float32 cannot tell from none
_BRIDGED = 0.03  # the violation of a sample from which the search may still find a solution between two samples
_PENALTY = 100  # [rad^2] for a unit of violation, about what removing it adds to the squared distance
_TIE = 1e-7  # times the distance from the start, which so decides only between branches that have no violation


def goal_among(model: Model, tasks: Sequence[Task], joints: Sequence[str] | None) -> Reach | None:
    """The one task with a tolerance, if it is a whole pose for an arm that has a closed form and may move."""
    bounded = [task for task in tasks if protocol.tolerances(task) != (None, None)]
    goal = bounded[0] if len(bounded) == 1 else None
    if type(goal) is not Reach or model.loops or range_tasks(model):
        return None
    whole = goal.pos is not None and goal.quat is not None and all(goal.pos_mask) and sum(goal.rot_mask) > 1
    if not whole or goal.relative_to is not None or goal.pos_weight is not None or goal.rot_weight is not None:
        return None
    tree = model.topology
    arm = recognised(tree, tree.index(goal.frame))
    moving = [tree.slot(name).q[0] for name in (model.joints if joints is None else joints)]
    return goal if arm is not None and np.isin(arm.places, moving).all() else None


def arm_of(model: Model, goal: Reach) -> Arm:
    """The closed form for a task that `goal_among` gave."""
    arm = recognised(model.topology, model.topology.index(goal.frame))
    assert arm is not None
    return arm


class Branches(NamedTuple):
    """Some branches: their `angles` (..., joints, 2), and their `violation` (...) of the goal and the limits."""

    angles: Array
    violation: Array


class ClosedForm:
    """The branches of one `goal`, for an arm whose other joints stay as in `start` (nq,)."""

    def __init__(self, model: Model, goal: Reach, start: Array) -> None:
        arm = arm_of(model, goal)
        assert goal.pos is not None and goal.quat is not None
        self.arm = arm
        self.start = start
        self.lower, self.upper = (side[arm.places] for side in space.bounds(model, start.dtype))
        self._pose = Pose(goal.pos, goal.quat)
        if goal.point is not None:
            self._pose = Pose(goal.pos, rotations.normalize(goal.quat)) @ Pose(-goal.point)
        free = jnp.asarray(model.mobility)[space.velocity_index(model.topology)[arm.places]] > 0
        self._free = free & (True if goal.weight is None else goal.weight != 0)
        box = space.sampling_box(model, *space.bounds(model, start.dtype), start, 0.0)
        self._low, self._high = (side[arm.places] for side in box)

    def sample(self, number: Array, seed: Array | None) -> Array:
        """The seventh joint's angle: that of the start, and then evenly over its range."""
        fraction = random.low_discrepancy(0 if seed is None else seed, number, 1, self.start.dtype)[0]
        drawn = self._low[-1] + fraction * (self._high - self._low)[-1]
        return jnp.where((number > 0) & self._free[-1], drawn, self.start[self.arm.places[-1]])

    def at(self, sample: Array) -> Branches:
        """All eight, for this angle of the seventh joint.

        An angle is within `middle +- half` if `cos(angle - middle) >= cos(half)`, and near that limit the shortfall is
        `sin(half)` times the excess.
        """
        angles, miss = self.arm.branches(self._pose, sample)
        middle = (self._low + self._high) / 2
        half = jnp.minimum((self._high - self._low) / 2, np.pi)
        scale = _RADIAN / jnp.maximum(jnp.sin(half), 0.1)
        beyond = jnp.maximum((jnp.cos(half) * scale)[None] - _cosines(angles, middle, scale), 0)
        return Branches(angles, miss + beyond[:, :6].sum(1))

    def configuration(self, angles: Array) -> Array:
        """`q` (nq,) for one branch's `angles`, within the limits, and with the whole turns nearest to the start."""
        turn = 2 * np.pi
        middle = jnp.clip(self.start[self.arm.places], self.lower + np.pi, self.upper - np.pi)
        middle = jnp.where(self.upper - self.lower < turn, (self._low + self._high) / 2, middle)
        q = jnp.arctan2(angles[:, 1], angles[:, 0])
        q = jnp.clip(q + turn * jnp.round((middle - q) / turn), self.lower, self.upper)
        return self.start.at[self.arm.places].set(jnp.where(self._free & ~jnp.isnan(q), q, self.start[self.arm.places]))


def first_solution(model: Model, goal: Reach, start: Array, seed: Array | None) -> Array:
    """The branch nearest to `start`, at the first sample that has one; or else the least violation."""
    closed = ClosedForm(model, goal, start)

    def best_at(number: Array) -> Branches:
        branches = closed.at(closed.sample(number, seed))
        distance = -_cosines(branches.angles, start[closed.arm.places], 1).sum(1)
        return _least(jnp.maximum(branches.violation, ROUNDING) + _TIE * distance, branches)

    def unsolved(state: tuple[Array, Branches]) -> Array:
        return (state[0] < SAMPLES) & (state[1].violation > ROUNDING)

    def next_sample(state: tuple[Array, Branches]) -> tuple[Array, Branches]:
        number, best = state
        new = best_at(number)
        return number + 1, choose(new.violation >= best.violation, best, new)

    if closed.arm.sampled is None:
        best = best_at(jnp.int32(0))
    else:
        nothing = Branches(jnp.zeros((7, 2), start.dtype), jnp.asarray(jnp.inf, start.dtype))
        _, best = jax.lax.while_loop(unsolved, next_sample, (jnp.int32(0), nothing))
    return closed.configuration(best.angles)


def nearest_of_each(samples: int, model: Model, goal: Reach, near: Array, seed: Array) -> Array:
    """For seven joints: each branch (8, nq) at the sample that brings it nearest; NaN for one that has no solution."""
    closed = ClosedForm(model, goal, jnp.clip(near, *space.bounds(model, near.dtype)))

    def next_sample(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        branches = closed.at(closed.sample(number, seed))
        q = jax.vmap(closed.configuration)(branches.angles)
        score = ((q - near[None]) ** 2).sum(1) + _PENALTY * branches.violation
        return jax.vmap(choose)((score < best[1]) & (branches.violation < _BRIDGED), (q, score), best)

    nothing = (jnp.full((BRANCHES, len(near)), jnp.nan, near.dtype), jnp.full(BRANCHES, jnp.inf, near.dtype))
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(samples), next_sample, nothing)[0]


def _cosines(angles: Array, of: Array, scale: Array | float) -> Array:
    """`scale cos(angle - of)` (8, joints)."""
    return (angles * jnp.stack([scale * jnp.cos(of), scale * jnp.sin(of)], -1)[None]).sum(-1)


def _least(scores: Array, branches: Branches) -> Branches:
    """The branch with the least score, by a tournament: neighbours share most angles, which then need no choice."""
    entries = (scores, branches)
    while len(entries[0]) > 1:
        first, second = (jax.tree.map(lambda x, side=side: x[side::2], entries) for side in (0, 1))
        entries = jax.vmap(choose)(first[0] <= second[0], first, second)
    return jax.tree.map(lambda x: x[0], entries[1])
