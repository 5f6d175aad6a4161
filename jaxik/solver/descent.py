"""Descent to a true minimum of the weighted cost, one priority level after another.

Each level takes Gauss-Newton steps. Their damping stands in for the curvature that Gauss-Newton leaves out, measured
along the last step, so that a compromise settles where plain Gauss-Newton would swing about it.

Higher levels are held by an augmented Lagrangian: their rows join the step with a heavy weight, shifted by their
multipliers, and are thus met exactly in the end. A point counts only if it leaves the higher errors as they were.

A higher level that was missed often sits at a singular pose, such as a stretched arm. No finite multiplier holds it
there, and progress is slow. So the level below first settles with that level's joints frozen, and only then tries what
moving them can add.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.solver.damping import damped_step
from jaxik.solver.options import Options
from jaxik.solver.problem import Point, Problem
from jaxik.solver.walls import Walls

_LONGEST_STEP = 0.5  # [rad]
_STALL = 12  # steps without a lower cost, after which only rounding is left
_CLOSING = 30  # steps allowed at the end for restoring the higher levels alone


class Descent(NamedTuple):
    """The best `q`, its rows' `value`, its terms' `errors` and their `rounding`; whether it `settled`; the `steps`."""

    q: Array
    value: Array
    errors: Array
    rounding: Array
    settled: Array
    steps: Array

    def point(self) -> Point:
        """The rows at `q`, without their Jacobian."""
        return Point(self.value, None, self.errors, self.rounding)


class _State(NamedTuple):
    q: Array
    step: Array  # the last one, in units
    predicted: Array  # the change of the rows that it should have made
    multipliers: Array
    pinned: Array
    damping: Array
    penalty: Array  # the square of the held rows' weight
    merit: Array  # at the last point, with the present multipliers
    lowest: Array
    shortest: Array  # of the steps so far
    stalled: Array
    closing: Array
    age: Array
    best: Descent
    running: Array


def descend(problem: Problem, walls: Walls, q: Array, options: Options, reserve: Array = False) -> Descent:
    """Descend from `q`, which is within the limits. With `reserve`, levels that have a tolerance move those joints."""
    rows = jnp.zeros(len(problem.term), q.dtype)
    terms = jnp.full(len(problem.task), jnp.nan, q.dtype)
    begun = Descent(q, rows + jnp.nan, terms, terms, jnp.bool_(True), jnp.int32(0))
    if problem.levels <= 1:
        return _Level(problem, walls, options, np.int32(0), begun, reserve, released=False).run()

    def next_pass(state: tuple[Array, Array, Descent]) -> tuple[Array, Array, Descent]:
        level, released, above = state
        descent = _Level(problem, walls, options, level, above, reserve, released)
        again = descent.frozen.any()
        return level + ~again, again, descent.run()

    state = (jnp.int32(0), jnp.bool_(False), begun)
    return jax.lax.while_loop(lambda state: state[0] < problem.levels, next_pass, state)[2]


class _Level:
    """The descent of one level, from what has been reached `above`. Once `released`, it freezes no joint."""

    def __init__(
        self,
        problem: Problem,
        walls: Walls,
        options: Options,
        level: Array,
        above: Descent,
        reserve: Array,
        released: Array,
    ) -> None:
        self.problem = problem
        self.walls = walls
        self.options = options
        self.level = level
        self.above = above
        self.released = released
        self.eps = float(jnp.finfo(problem.dtype).eps)
        self.weight = jnp.where(problem.level == level, abs(problem.weight), 0)
        self.held = problem.level < level
        self.scale = jnp.where(problem.angular, 0.3, 1 / problem.size)[problem.term]

        # A level that was met is held at zero, and any other at its compromise.
        unmet = jnp.where(problem.preferences, above.errors > 4 * above.rounding, ~problem.nearly_within(above.point()))
        same = problem.term_level[:, None] == problem.term_level[None]
        missed = (same & unmet[None]).any(1) & (problem.term_level < level) & problem.used
        self.goal = jnp.where(missed[problem.term], problem.violation(above.value), 0)
        self.frozen = (problem.depends & missed[:, None]).any(0) & jnp.logical_not(released)

        bounded = ((problem.term_level == level) & (problem.tolerance < jnp.inf)).any()
        self.unit = jnp.where(self.frozen, 0, jnp.where(reserve & bounded, walls.reserve_unit, walls.unit))

    def run(self) -> Descent:
        rows = jnp.zeros_like(self.weight)
        zero = jnp.int32(0)
        big = jnp.asarray(jnp.inf, self.problem.dtype)
        step = jnp.zeros_like(self.unit)
        pinned = jnp.zeros(self.walls.count, bool)
        scalars = big, big, big, big, big, zero, zero, zero
        state = _State(self.above.q, step, rows, rows, pinned, *scalars, self.above, jnp.bool_(True))
        return jax.lax.while_loop(lambda state: state.running, self._advance, state).best

    def _advance(self, state: _State) -> _State:
        problem = self.problem
        walls = self.walls
        q = state.q
        closing = state.closing > 0
        point = problem.at(q)
        jacobian = point.jacobian * self.unit[None]
        sliding = walls.along_cones(q, jacobian, state.pinned, self.unit)
        own = self.weight * problem.violation(point.value)
        drift = jnp.where(self.held, point.value - self.goal, 0)
        cost = (own * own).sum()
        pull = self.weight * own + state.multipliers
        merit = cost + 2 * (state.multipliers * drift).sum()  # to first order, the cost once the drift is undone
        noise = (abs(pull) * point.rounding[problem.term]).sum() / 3

        stiffness = (self.weight[:, None] ** 2 * jacobian**2).sum(0).max(initial=0)
        damping = self._damping(state, cost, merit - state.merit > noise, stiffness, pull, sliding)
        # Near a singular pose the held rows answer weakly, so a descent that drags on weights them more.
        holds = self._holds(point)
        penalty = (stiffness + damping) * (1e4 if self.eps > 1e-10 else 1e6)
        growth = jnp.where(~holds & (state.age >= 20) & (state.age < 40), 1.25, 1)
        penalty = jnp.where(state.age == 0, penalty, state.penalty * growth)
        heavy = self.scale * jnp.sqrt(penalty)
        shifted = jnp.where(self.held, drift + state.multipliers / heavy**2, point.value)
        weight = jnp.where(self.held, heavy, jnp.where(closing, 0, self.weight))
        # A step along a curved boundary leaves it, so an inequality stays in for as long as it pushes.
        slack = problem.inequality & (shifted <= 0) & (state.multipliers == 0)
        weight = jnp.where(slack, 0, weight)
        residual = jnp.where(slack, 0, weight * shifted)
        step = self._step(weight[:, None] * walls.along_box(sliding, state.pinned), residual, damping)
        after = residual + weight * lanes.dot(sliding, step)
        longest = jnp.where(problem.tree.sliding[problem.active], 0, abs(step)).max(initial=0)
        step = step * (_LONGEST_STEP / jnp.maximum(longest, _LONGEST_STEP))
        moved = walls.project(problem.moved(q, self.unit * step))
        taken = self._taken(q, moved, step)

        # A joint that runs into a wall is pinned there, until the rows would rather have it back.
        wish = -lanes.dot(weight * after, jacobian)
        pinned = jnp.where(state.pinned, walls.pressed(moved, wish, self.unit), walls.pressed(moved, step, self.unit))
        stride = abs(step).max(initial=0)
        still = (stride <= self.options.least_step(q.dtype)) & (pinned == state.pinned).all()
        if self.options.precision is not None:  # a step that removes most of the cost is no sign of a compromise
            still &= (after * after).sum() >= (residual * residual).sum() / 2

        met = holds & ((problem.term_level != self.level) | (problem.within(point) & ~problem.preferences)).all()
        met = met & (not self.options.thorough)
        worth = cost + 2 * (state.multipliers * problem.violation(drift)).sum()  # room to spare earns nothing yet
        better = (state.age == 0) | met | (holds & (worth <= state.lowest + noise))
        slight = jnp.maximum(noise, jnp.where(self.released, 1e-4, 1e-11) * cost)
        idle = jnp.where(holds, worth >= state.lowest - noise / 16, abs(state.merit - merit) < slight)
        shrinks = holds & (stride < 0.7 * state.shortest)  # steps keep converging after the cost can no longer tell
        idle &= ~shrinks
        stalled = jnp.where(idle, state.stalled + 1, jnp.where(holds | self.released, 0, state.stalled))
        settled = met | still | (stalled >= _STALL)
        ending = closing | settled | (state.age >= self.options.most_steps) | ~(cost < jnp.inf)
        settled = jnp.where(closing | self.released, state.best.settled, self.above.settled & settled)
        best = choose(better, (q, point.value, *point[2:]), state.best[:4])

        multipliers = jnp.where(problem.inequality, jnp.maximum(weight * after, 0), weight * after)
        multipliers = jnp.where(self.held & ~ending, multipliers, 0)
        # While the multipliers change, a drift may have bought more than `worth` shows; at the start, any amount more.
        doubt = 4 * abs((multipliers - state.multipliers) * problem.violation(drift)).sum()
        adrift = (abs(problem.violation(drift)) > point.rounding[problem.term]).any()
        doubt = jnp.where((state.age == 0) & adrift & jnp.logical_not(self.released), jnp.inf, doubt)
        return _State(
            q=moved,
            step=taken,
            predicted=lanes.dot(sliding, taken),
            multipliers=multipliers,
            pinned=pinned,
            damping=damping,
            penalty=penalty,
            merit=cost + 2 * (multipliers * drift).sum(),
            lowest=jnp.where(better, jnp.minimum(worth + doubt, state.lowest), state.lowest),
            shortest=jnp.where(idle, state.shortest, stride),
            stalled=stalled,
            closing=state.closing + ending,
            age=state.age + 1,
            best=Descent(*best, settled, state.best.steps + ~ending),  # type: ignore[call-arg]
            running=~ending | (~holds & (state.closing < _CLOSING)),
        )

    def _holds(self, point: Point) -> Array:
        """Whether the higher levels' errors are as they were, and those that were within tolerance still are."""
        problem = self.problem
        before = self.above.errors
        allowed = before + jnp.maximum(point.rounding, 1e-12)
        still_within = jnp.maximum(before, jnp.minimum(allowed, problem.tolerance - point.rounding))
        allowed = jnp.where(problem.within(self.above.point()), still_within, allowed)
        return ((problem.term_level >= self.level) | (point.errors <= allowed)).all()

    def _damping(
        self, state: _State, cost: Array, rose: Array, stiffness: Array, pull: Array, jacobian: Array
    ) -> Array:
        """The curvature met along the last step, kept from falling quickly, and raised if the cost rose."""
        length = (state.step * state.step).sum()
        bend = (pull * (lanes.dot(jacobian, state.step) - state.predicted)).sum()
        change = jnp.where(rose & (state.closing == 0), 3, jnp.clip(cost / (abs(state.merit) + 1e-30), 0.01, 0.4))
        damping = jnp.maximum(bend / jnp.where(length > 0, length, 1), state.damping * change)
        return jnp.maximum(jnp.where(state.age == 0, cost / 4, damping), self.eps * stiffness + 1e-30)

    def _step(self, matrix: Array, residual: Array, damping: Array) -> Array:
        if self.options.damping is not None:
            return self.options.damping._step(self.problem, matrix, residual, damping)
        rows, columns = matrix.shape
        return damped_step(matrix, residual, damping, by_rows=columns > max(16, 3 * rows))

    def _taken(self, q: Array, moved: Array, step: Array) -> Array:
        """The part of `step` that the walls let through."""
        plain = np.isin(self.problem.active, self.problem.tree.plain[1])
        return jnp.where(plain, (moved - q)[self.walls.places] / jnp.where(self.unit > 0, self.unit, 1), step)
