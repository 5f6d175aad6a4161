"""Descent to a true minimum of the weighted cost, one priority level after another.

Each level takes Gauss-Newton steps. Their damping stands in for the curvature that Gauss-Newton leaves out, measured
along the last step, so that a compromise settles where plain Gauss-Newton would swing about it.

Higher levels are held by an augmented Lagrangian: their rows join the step with a heavy weight, shifted by their
multipliers, and are thus met exactly in the end. A point counts only if it leaves the higher errors as they were.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik.pytrees import Array
from jaxik.solver.damping import damped_step
from jaxik.solver.options import Options
from jaxik.solver.problem import Point, Problem
from jaxik.solver.walls import Walls

_LONGEST_STEP = 0.5  # [rad]
_STALL = 12  # steps without a lower cost, after which only rounding is left
_CLOSING = 12  # steps allowed at the end for restoring the higher levels alone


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
    merit: Array
    lowest: Array
    stalled: Array
    closing: Array
    age: Array
    best: Descent
    running: Array


def descend(problem: Problem, walls: Walls, q: Array, options: Options, reserve: Array = False) -> Descent:
    """Descend from `q`, which is within the limits. With `reserve`, levels that have a tolerance move those joints."""
    rows, terms = jnp.zeros(len(problem.term), q.dtype), jnp.full(len(problem.task), jnp.nan, q.dtype)
    begun = Descent(q, rows + jnp.nan, terms, terms, jnp.bool_(True), jnp.int32(0))
    if problem.levels <= 1:
        return _Level(problem, walls, options, np.int32(0), begun, reserve).run()

    def next_level(state: tuple[Array, Descent]) -> tuple[Array, Descent]:
        return state[0] + 1, _Level(problem, walls, options, *state, reserve).run()

    return jax.lax.while_loop(lambda state: state[0] < problem.levels, next_level, (jnp.int32(0), begun))[1]


class _Level:
    """The descent of one level, from what the levels `above` have reached."""

    def __init__(
        self, problem: Problem, walls: Walls, options: Options, level: Array, above: Descent, reserve: Array
    ) -> None:
        self.problem, self.walls, self.options, self.level, self.above = problem, walls, options, level, above
        self.eps = float(jnp.finfo(problem.dtype).eps)
        self.own, self.held = problem.level == level, problem.level < level
        bounded = ((problem.term_level == level) & (problem.tolerance < jnp.inf)).any()
        self.unit = jnp.where(reserve & bounded, walls.reserve_unit, walls.unit)
        self.weight = jnp.where(self.own, abs(problem.weight), 0)
        # A level that was met is held at zero, and any other at its compromise.
        same = problem.level[:, None] == problem.term_level[None]
        missed = (same & (problem.preferences | ~problem.nearly_within(above.point()))[None]).any(1)
        self.goal = jnp.where(self.held & missed, problem.violation(above.value), 0)
        self.scale = jnp.where(problem.angular, 0.3, 1 / problem.size)[problem.term]

    def run(self) -> Descent:
        q, dtype = self.above.q, self.problem.dtype
        rows, zero, infinity = jnp.zeros_like(self.weight), jnp.int32(0), jnp.asarray(jnp.inf, dtype)
        step, pinned = jnp.zeros_like(self.unit), jnp.zeros(self.walls.count, bool)
        state = _State(
            q, step, rows, rows, pinned, infinity, infinity, infinity, zero, zero, zero, self.above, jnp.bool_(True)
        )
        return jax.lax.while_loop(lambda state: state.running, self._advance, state).best

    def _advance(self, state: _State) -> _State:
        problem, walls, q, first = self.problem, self.walls, state.q, state.age == 0
        point = problem.at(q)
        jacobian = point.jacobian * self.unit[None]
        sliding = walls.along_cones(q, jacobian, state.pinned, self.unit)
        own, drift = self.weight * problem.violation(point.value), jnp.where(self.held, point.value - self.goal, 0)
        cost = (own * own).sum()
        merit = cost + 2 * (state.multipliers * drift).sum()  # to first order, the cost once the drift is undone
        pull = self.weight * own + state.multipliers
        noise = (abs(pull) * point.rounding[problem.term]).sum() / 2

        stiffness = (self.weight[:, None] ** 2 * jacobian**2).sum(0).max(initial=0)
        damping = self._damping(state, cost, merit - state.merit > noise, stiffness, pull, sliding)
        closing = state.closing > 0
        heavy = self.scale * jnp.sqrt((stiffness + damping) * (1e4 if self.eps > 1e-10 else 1e6))
        shifted = jnp.where(self.held, drift + jnp.where(closing, 0, state.multipliers) / heavy**2, point.value)
        weight = jnp.where(self.held, heavy, jnp.where(closing, 0, self.weight))
        weight = jnp.where(problem.inequality & (shifted <= 0), 0, weight)
        residual = weight * problem.violation(shifted)
        step = self._step(weight[:, None] * walls.along_box(sliding, state.pinned), residual, damping)
        longest = jnp.where(self._unbounded_slides, 0, abs(step)).max(initial=0)
        after = residual + weight * lanes.dot(sliding, step)
        step = step * (_LONGEST_STEP / jnp.maximum(longest, _LONGEST_STEP))
        moved = walls.project(problem.moved(q, self.unit * step))

        # A joint that runs into a wall is pinned there, until the rows would rather have it back.
        wish = -lanes.dot(weight * after, jacobian)
        pinned = jnp.where(state.pinned, walls.pressed(moved, wish, self.unit), walls.pressed(moved, step, self.unit))
        still = (abs(step).max(initial=0) <= self.options.least_step(q.dtype)) & (pinned == state.pinned).all()
        if self.options.precision is not None:  # a step that removes most of the cost is no sign of a compromise
            still &= (after * after).sum() >= (residual * residual).sum() / 2
        taken = self._taken(q, moved, step)

        allowed = self.above.errors + point.rounding
        allowed = jnp.where(
            problem.within(self.above.point()), jnp.minimum(allowed, problem.tolerance - point.rounding), allowed
        )
        holds = ((problem.term_level >= self.level) | (point.errors <= jnp.maximum(allowed, self.above.errors))).all()
        met = ((problem.term_level != self.level) | (problem.within(point) & ~problem.preferences)).all() & holds
        better = first | met | (holds & (merit <= state.lowest + noise))
        stalled = jnp.where(holds, jnp.where(merit < state.lowest - noise / 16, 0, state.stalled + 1), state.stalled)
        settled = met | still | (stalled >= _STALL)
        ending = closing | settled | (state.age >= self.options.most_steps) | ~(cost < jnp.inf)
        best = jax.tree.map(
            lambda new, old: jnp.where(better, new, old), (q, point.value, point.errors, point.rounding), state.best[:4]
        )
        return _State(
            q=moved,
            step=taken,
            predicted=lanes.dot(sliding, taken),
            multipliers=jnp.where(self.held & ~closing, self._multipliers(weight * after), state.multipliers),
            pinned=pinned,
            damping=damping,
            merit=merit,
            lowest=jnp.where(better, jnp.minimum(merit, state.lowest), state.lowest),
            stalled=stalled,
            closing=state.closing + ending,
            age=state.age + 1,
            best=Descent(
                *best, jnp.where(closing, state.best.settled, self.above.settled & settled), state.best.steps + ~ending
            ),
            running=~ending | (~holds & (state.closing < _CLOSING)),
        )

    def _multipliers(self, estimate: Array) -> Array:
        return jnp.where(self.problem.inequality, jnp.maximum(estimate, 0), estimate)

    def _damping(
        self, state: _State, cost: Array, rose: Array, stiffness: Array, pull: Array, jacobian: Array
    ) -> Array:
        """The curvature met along the last step, kept from falling quickly, and raised if the cost rose."""
        length = (state.step * state.step).sum()
        curvature = (pull * (lanes.dot(jacobian, state.step) - state.predicted)).sum() / jnp.where(
            length > 0, length, 1
        )
        change = jnp.where(rose, 3, jnp.clip(cost / abs(state.merit), 0.01, 0.4))
        damping = jnp.where(state.age == 0, cost / 4, jnp.maximum(curvature, state.damping * change))
        return jnp.maximum(damping, self.eps * stiffness + 1e-30)

    def _step(self, matrix: Array, residual: Array, damping: Array) -> Array:
        if self.options.damping is not None:
            return self.options.damping.step(self.problem, matrix, residual, damping)
        rows, columns = matrix.shape
        return damped_step(matrix, residual, damping, by_rows=columns > max(16, 3 * rows))

    def _taken(self, q: Array, moved: Array, step: Array) -> Array:
        """The part of `step` that the walls let through."""
        places, plain = self.walls.places, np.isin(self.problem.active, self.problem.tree.plain[1])
        return jnp.where(plain, (moved - q)[places] / jnp.where(self.unit > 0, self.unit, 1), step)

    @property
    def _unbounded_slides(self) -> np.ndarray:
        return self.problem.tree.sliding[self.problem.active]
