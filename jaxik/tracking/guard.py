"""`Avoid` as a hard limit.

A step's inequalities see only to its own end. As for a range, what must also hold is that braking in a straight line
would end well. After a travel `t` in one step from `q`, the joints stop at

    stop(t) = q + t (1 + max|t / (a dt^2)| / 2).

The step and the braking lie on one line, and a travel is taken only once all of that line is proven clear. Braking
stays on the line that the last step proved, so among still obstacles there is always such a travel.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes, qp
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.collision import sweeps
from jaxik.collision.avoid import Avoid, clearance_at, parts_of, rows_of
from jaxik.kinematics import space
from jaxik.solver.problem import Problem
from jaxik.tracking import ranges
from jaxik.tracking.bounds import HUGE, StepBounds, stopping_speed
from jaxik.tracking.contacts import avoiding
from jaxik.tracking.loop import repeat

_ROUNDING = 1e-5  # [m] that a new line keeps beyond the margin, so that braking along it can be proven again
_NOISE = 2e-6  # [m] by which two measurements of one distance may differ in float32
_ROOM = 1e-4  # [m] beyond its floor at which a check is aimed, and by which one inside its margin may seem to sink
_OVERSHOOT = 0.25  # of a breach, that is removed beyond what the linear model asks, to leave room for its error
_MOST_OVERSHOOT = 5e-3  # [m], so that a link comes near enough for the step's own rows to see the obstacle
_PROJECTIONS = 4  # of a travel onto the linearised checks, before it is only shortened
_HALVINGS = 4  # of its difference from braking, after which the joints brake
_PASSES = 4  # of `qp` in a projection, each of which can activate many bounds
_LOWER_LEVEL = 0.1  # the weight of a level's rows in a projection, beside those of the level above
_DAMPING = 1e-3  # of the tasks' stiffness: what no task feels moves a thousand times more cheaply
_EFFORT = 0.5  # of the acceleration with which a link could leave an obstacle, that is counted on
_LEAST_LEVER = 0.2  # of the rig's size, so that a link which cannot back away does not stir the joints from afar


def hard_limits(problem: Problem) -> dict[int, Avoid]:
    """The tasks that are guarded, by their numbers."""
    bounded = problem.task[problem.bounded]
    return {i: task for i, task in avoiding(problem).items() if i in bounded}


class Chase(NamedTuple):
    """The obstacles that are coming nearer.

    Attributes:
        reserve: The room (m,) [m] that each row of the problem must have left at the step's end.
        chased, before, escape: For each guarded row (k,): whether it is approached, its value at the last step's end,
            and the acceleration [m/s^2] with which its link can back away.
    """

    reserve: Array
    chased: Array
    before: Array
    escape: Array


class _Attempt(NamedTuple):
    travel: Array  # to be tried next, or the one to take
    nearest: Array  # the last projection
    number: Array
    proven: Array
    running: Array


class Guard:
    """The rows (k,) of all `Avoid` tasks, in a step within `bounds` from where all rows have this `value` (m,).

    A row may stand for the nearest of several checks. A line is proven for each of those, at its own speed.

    Attributes:
        rows: Their rows (k,) in the problem.
    """

    def __init__(self, problem: Problem, bounds: StepBounds, value: Array) -> None:
        owners = problem.task[problem.term]
        guarded = hard_limits(problem)
        self.rows = np.flatnonzero(np.isin(owners, list(guarded)))
        self._problem = problem
        self._bounds = bounds
        self._tasks = list(guarded.values())
        counts = [int((owners == i).sum()) for i in guarded]
        self._firsts = np.cumsum([0, *counts])[:-1]
        self._splits = np.cumsum([len(task.body.checks) for task in self._tasks])[:-1]
        self._checks = np.concatenate([x + rows_of(task) for x, task in zip(self._firsts, self._tasks, strict=True)])
        self._value = value[self.rows]
        tolerance = problem.tolerance[problem.term[self.rows]]
        self._hard = (problem.weight[self.rows] != 0) & (tolerance < jnp.inf)
        self._tolerance = jnp.where(self._hard, tolerance, 0)
        self._margin = jnp.array([task.margin for task in self._tasks], value.dtype)[
            np.repeat(range(len(counts)), counts)
        ]
        self._gaps = self._tolerance - self._value  # above the margin, at the step's start

        self._change = None
        if bounds.acceleration is not None:
            self._change = jnp.where(bounds.free, HUGE, jnp.maximum(bounds.acceleration * bounds.dt**2, 1 / HUGE))
        coasting = bounds.velocity * bounds.dt
        self._braking = qp.clip(coasting * (1 - 1 / jnp.maximum(self._steps(coasting), 1)), *bounds.hard)

    def chase(self, jacobian: Array, approach: Array) -> Chase:
        """What it takes to outrun the obstacles that came nearer by `approach` (m,) [m] in this step.

        A link can back away at the acceleration `sum |J| a`. Its gap may close no faster than that can stop.
        """
        problem = self._problem
        bounds = self._bounds
        assert bounds.acceleration is not None
        available = jnp.where(bounds.limits.full_mobility > 0, bounds.acceleration[problem.active], 0)
        escape = lanes.dot(abs(jacobian[self.rows]), available)
        planned = _EFFORT * jnp.maximum(escape, _LEAST_LEVER * problem.size * available.max())
        before = self._value - approach[self.rows]
        gap = jnp.maximum(-before, 0)
        reserve = gap - stopping_speed(gap, planned, bounds.dt) * bounds.dt
        chased = self._hard & (approach[self.rows] > _ROUNDING) & ~bounds.free
        reserve = jnp.zeros_like(approach).at[self.rows].set(jnp.where(chased, reserve, 0))
        return Chase(reserve, chased, before, escape)

    def judged(self, q: Array, value: Array, chase: Chase | None) -> tuple[Array, Array]:
        """The clearance [m] at `q`, where the rows have this `value` (m,), and whether the margins are safe there.

        They are not if a gap closes at a speed `v` that its link cannot shed in time: `v^2 > 2 escape gap`.
        """
        firsts = self._firsts
        each = zip(self._tasks, jnp.split(value[self.rows], firsts[1:]), strict=True)
        found = jnp.stack([clearance_at(task, self._problem.model, q, rows) for task, rows in each])
        broken = (self._hard[firsts] & (found < self._margin[firsts])).any()
        if chase is not None:
            closing = jnp.maximum(value[self.rows] - chase.before, 0) / self._bounds.dt
            broken |= (chase.chased & (closing**2 > 2 * chase.escape * (self._tolerance - value[self.rows]))).any()
        return jnp.where(self._problem.weight[self.rows[firsts]] != 0, found, jnp.inf).min(), ~broken

    def safe(self, wanted: Array, valid: Array) -> tuple[Array, Array]:
        """A travel (nv,) near the `wanted` one, and whether its line is proven clear.

        One that fails is projected onto the checks, linearised where it failed, a few times. It is then moved towards
        braking. If even that would breach the margin, the projection is the best escape. A reiteration is only judged.
        """
        bounds = self._bounds
        stoppable = self._stops_within(self._braking, 2 * ranges.SLACK)

        def attempt(now: _Attempt) -> _Attempt:
            braking = now.number > _PROJECTIONS + _HALVINGS
            floor = self._floor(jnp.where(braking, 0, _ROUNDING))
            found = self._sweep(now.travel, floor, now.running)
            proven = found.clear & (braking | ~stoppable | self._stops_within(now.travel, ranges.SLACK))
            done = proven | braking | bounds.free

            projecting = ~done & (now.number < _PROJECTIONS)
            nearest = jax.lax.cond(
                projecting, lambda: self._projected(now.travel, found.place, floor), lambda: now.nearest
            )
            share = jnp.where(now.number < _PROJECTIONS + _HALVINGS, 0.5, 0).astype(floor.dtype)
            following = jnp.where(projecting, nearest, self._braking + share * (now.travel - self._braking))
            taken = jnp.where(braking & found.breached, nearest, now.travel)
            return _Attempt(choose(done, taken, following), nearest, now.number + 1, proven, ~done)

        end = repeat(attempt, _Attempt(wanted, wanted, jnp.int32(0), jnp.bool_(False), valid))
        return end.travel, end.proven

    def _steps(self, travel: Array) -> Array:
        """How many steps it takes to stop after `travel` (nv,)."""
        return jnp.zeros((), travel.dtype) if self._change is None else abs(travel / self._change).max(initial=0)

    def _way(self, travel: Array) -> Array:
        """The travel (nv,) to `stop(travel)`."""
        return travel * (1 + self._steps(travel) / 2)

    def _at(self, way: Array) -> Array:
        return space.integrate(self._bounds.tree, self._bounds.start, way)

    def _stops_within(self, travel: Array, slack: float) -> Array:
        """Whether the line ends within the limits of position, which would otherwise bend it."""
        return ranges.holds(self._bounds, self._at(self._way(travel)), slack) | (self._change is None)

    def _floor(self, spare: Array) -> Array:
        """The height (k,) above the margin that a line must keep. A check that starts inside may go no further in."""
        return jnp.where(self._gaps >= 0, qp.clip(self._gaps - _NOISE, 0, spare), self._gaps - _ROOM)

    def _sweep(self, travel: Array, floor: Array, wanted: Array) -> sweeps.Sweep:
        """The worst verdict of any task on the line of a `travel` (nv,). Nothing is measured unless `wanted`."""
        start = jnp.where(self._hard & wanted, self._gaps - floor, HUGE)
        floors, starts = (jnp.split(x[self._checks], self._splits) for x in (self._margin + floor, start))
        each = [
            sweeps.sweep(self._problem.model, *parts_of(task), self._bounds.start, self._way(travel), *own)
            for task, *own in zip(self._tasks, floors, starts, strict=True)
        ]
        return functools.reduce(sweeps.Sweep.worse, each)

    def _projected(self, travel: Array, place: Array, floor: Array) -> Array:
        """The travel (nv,) that the tasks feel least apart from this one, among those that the linear checks allow.

        The checks are linearised at this `place` on the line. One that is still closing there must hold at the stop,
        and any other at the place itself. A change `x` of the travel moves the stop by `(1 + n / 2) x + t dn(x) / 2`,
        for the number `n` of steps that it takes to stop.
        """
        problem = self._problem
        bounds = self._bounds
        active = problem.active
        if not len(active):
            return travel
        way = self._way(travel)
        here = problem.linearise(self._at(place * way))
        jacobian = here.jacobian[self.rows]
        closing = lanes.dot(jacobian, way[active])
        aim = jnp.maximum(floor + _ROOM, jnp.minimum(self._tolerance, self._gaps))
        breach = here.rows.residual[self.rows] - self._tolerance + aim + jnp.maximum(closing, 0) * (1 - place)
        steps, slope = jax.value_and_grad(self._steps)(travel)
        moved = (1 + steps / 2) * jacobian + lanes.dot(jacobian, travel[active])[:, None] * slope[None, active] / 2
        lever = jnp.where(closing > 0, 1, place)

        mobility = bounds.limits.full_mobility
        tasks = np.flatnonzero(~problem.inequality)
        weight = jnp.where(problem.weight != 0, problem.scale, 0)[tasks]
        weight *= (_LOWER_LEVEL ** np.unique(problem.level[tasks], return_inverse=True)[1]).astype(weight.dtype)
        stiffness = ((weight[:, None] * here.jacobian[tasks] * mobility[None]) ** 2).sum() + _DAMPING
        heavy = jnp.sqrt(qp.penalty(stiffness)) / (problem.size * (1 + steps / 2))
        checks = np.arange(len(tasks) + len(self.rows)) >= len(tasks)

        low, high = self._box(steps)
        start = qp.clip(travel, low, high)
        cones = bounds.limits.bounds(bounds.swings.at_stop(travel), mobility)
        moved = lever[:, None] * moved
        breach += qp.clip(_OVERSHOOT * breach, 0, _MOST_OVERSHOOT)
        program = qp.Program(
            jacobian=jnp.concatenate([here.jacobian[tasks], moved]),
            residual=jnp.concatenate([jnp.zeros_like(weight), breach]),
            weight=jnp.concatenate([weight, jnp.where(self._hard, heavy, 0)]),
            damping=_DAMPING * stiffness,
            bounds=cones._replace(lower=(low - travel)[active], upper=(high - travel)[active]),
            inequality=checks,
            held=checks,
        )
        empty = qp.ActiveSet(jnp.zeros_like(mobility), jnp.zeros(len(cones.pairs), bool), program.residual > 0)
        first = qp.Step.zero(empty)._replace(dq=(start - travel)[active])
        step = jax.lax.fori_loop(0, _PASSES, lambda _, step: qp.solve(program, step, clips=True), first)
        return bounds.confined(travel.at[active].add(step.dq), jnp.ones_like(steps), hard=True)

    def _box(self, steps: Array) -> tuple[Array, Array]:
        """The step's bounds (nv,), narrowed to the travels that stop within the limits after so many `steps`."""
        bounds = self._bounds
        low, high = bounds.hard
        return qp.clip(-bounds.below / (1 + steps / 2), low, high), qp.clip(bounds.above / (1 + steps / 2), low, high)
