"""Descent to a true minimum of the weighted cost, one priority level after another.

It is sequential quadratic programming (Nocedal and Wright, 18) with one pass of `qp` to a step, so that the active set
and the multipliers converge together with `q`. There is no line search: a step is always taken, the damping answers to
what it did, and the best feasible point is kept. `_iterate` has the stages.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxik import lanes, qp
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.solver.convergence import Outcome, Progress
from jaxik.solver.damping import least_squares
from jaxik.solver.level import Descent, Level, Merit
from jaxik.solver.limits import JointLimits
from jaxik.solver.options import Options
from jaxik.solver.problem import Evaluation, Linearisation

_TINY = 1e-30  # keeps a divisor above zero
_DENSE = 16  # coordinates, beyond which a long chain with few rows is too costly to solve by its columns
_LONG_STEPS = 12  # the first ones, which a low penalty would let stray from the constraints through a singular pose
_GAUSS_NEWTON_STEPS = 5  # before the Hessian is used. Far from a minimum it is seldom positive, and would waste steps


class _Iterate(NamedTuple):
    """A point `q`, and what is remembered of the `step` that led there.

    Attributes:
        predicted: Its change of the rows (m,) by the Jacobian, `J dq`.
        curvature: The part of the curvature along it that the Hessian knew of, `dq^T H dq`.
        lagrangian: That at the point before, with the present multipliers.
        weak: Whether its penalty was too weak.
    """

    q: Array
    step: qp.Step
    predicted: Array
    curvature: Array
    lagrangian: Array
    damping: Array
    penalty: Array
    weak: Array


class Descending(NamedTuple):
    """A descent between two steps: the level that it is at, what those `above` reached, and that level's own state."""

    rank: Array
    released: Array
    above: Descent
    now: _Iterate
    progress: Progress

    @property
    def running(self) -> Array:
        """Whether it has more steps to take. If not, `progress.best` is its result."""
        return self.progress.running


def begin(limits: JointLimits, q: Array) -> Descending:
    """A descent from `q`, which is within the limits."""
    problem = limits.problem
    terms = jnp.zeros(len(problem.task), q.dtype)
    rows = Evaluation(jnp.zeros(len(problem.term), q.dtype), terms + jnp.nan, terms)
    return _at_level(limits, jnp.int32(0), jnp.bool_(False), Descent(q, rows, jnp.bool_(True), jnp.int32(0)))


def advance(limits: JointLimits, options: Options, state: Descending, reserve: Array) -> Descending:
    """One step, and on to the next level if that ended one. With `reserve`, levels with a tolerance move those joints.

    The caller has the only loop, so that in a kernel no problem waits for another's level or descent to end.
    """
    several = limits.problem.levels > 1
    rank, released, above = state[:3] if several else begin(limits, state.now.q)[:3]
    level = Level(limits, rank, above, reserve, released)
    now, progress = _iterate(level, options, state.now, state.progress)
    state = state._replace(now=now, progress=progress)
    if not several:
        return state
    again = level.frozen.any()
    goes_on = ~progress.running & (again | (rank + 1 < limits.problem.levels))
    return choose(goes_on, _at_level(limits, rank + ~again, again, progress.best), state)


def _at_level(limits: JointLimits, rank: Array, released: Array, above: Descent) -> Descending:
    nothing = qp.Step.zero(jax.tree.map(jnp.zeros_like, limits.touched(above.q, limits.mobility)))
    unknown = jnp.asarray(jnp.inf, above.q.dtype)
    zero = jnp.zeros_like(unknown)
    now = _Iterate(above.q, nothing, nothing.multipliers.rows, zero, unknown, unknown, zero, jnp.bool_(False))
    return Descending(rank, released, above, now, Progress.at_start(above))


def _iterate(level: Level, options: Options, now: _Iterate, progress: Progress) -> tuple[_Iterate, Progress]:
    limits = level.limits

    # Linearise.
    here = level.problem.linearise(now.q)
    bounds = limits.bounds(now.q, level.mobility)
    merit = level.merit(here.rows, now.step.multipliers.rows)

    # Adapt the damping and the penalty to what the last step did.
    stiffness = (((level.weight[:, None] * here.jacobian) ** 2).sum(0) * level.mobility**2).max(initial=0)
    damping = _damping(now, progress, merit, _secant_curvature(now, here, bounds, merit), stiffness)
    penalty = _penalty(level, now, progress, merit, stiffness + damping)

    # Take one pass of the quadratic program. If that has no minimum, stay, and damp more.
    program = _program(level, options, progress, here, bounds, merit, damping, penalty)
    # A step along a curved boundary leaves it, so an inequality stays active for as long as it has a multiplier.
    active = now.step.active._replace(rows=(program.residual > 0) | (now.step.multipliers.rows > 0))
    start = now.step.next()._replace(active=active)
    step = qp.solve(program, start, clips=True)
    convex = jnp.isfinite(step.dq).all()
    step = choose(convex, step, start)
    change = jnp.where(level.held, step.multipliers.rows - start.multipliers.rows, 0)

    # Keep the point if it is the best, and decide whether to go on.
    length = jnp.where(convex, abs(step.dq * bounds.inverse_mobility).max(initial=0), jnp.inf)
    outcome = Outcome(
        length=length,
        stationary=_stationary(options, program, start, step, length),
        gain=now.lagrangian - merit.lagrangian,
        uncertainty=_uncertainty(level, progress, here.rows, merit, change),
    )
    progress = progress.after(level, options, now.q, here.rows, merit, outcome)

    multipliers = jnp.where(level.held & (progress.restoring == 0), step.multipliers.rows, 0)
    hessian = jnp.zeros((len(step.dq),) * 2, damping.dtype) if program.hessian is None else program.hessian
    return _Iterate(
        q=limits.project(limits.onto(level.problem.moved(now.q, step.dq), step.active)),
        step=step._replace(multipliers=step.multipliers._replace(rows=multipliers)),
        predicted=lanes.dot(here.jacobian, step.dq),
        curvature=lanes.dot(step.dq, lanes.dot(hessian, step.dq)),
        lagrangian=merit.cost + 2 * (multipliers * level.constraints(here.rows)).sum(),
        damping=jnp.where(convex, damping, _damping_for_saddle(damping, hessian, bounds)),
        penalty=penalty,
        weak=~convex | _too_weak(level, merit, change, penalty),
    ), progress


def _program(
    level: Level,
    options: Options,
    progress: Progress,
    here: Linearisation,
    bounds: qp.Bounds,
    merit: Merit,
    damping: Array,
    penalty: Array,
) -> qp.Program:
    """The level's quadratic model. While it restores its constraints, its own rows have no weight."""
    problem = level.problem
    restoring = progress.restoring > 0
    residual = jnp.where(level.held, level.constraints(here.rows), here.rows.residual)
    weight = jnp.where(level.held, problem.scale * jnp.sqrt(penalty), jnp.where(restoring, 0, level.weight))
    program = qp.Program(here.jacobian, residual, weight, damping, bounds, problem.inequality, level.held)
    if options.damping is not None:
        return program._replace(method=least_squares(options.damping, problem, most=merit.cost))
    if len(problem.active) > max(_DENSE, 3 * len(problem.term)):
        return program._replace(method=qp.by_rows)
    newton = (progress.age >= _GAUSS_NEWTON_STEPS) & ~restoring
    return program._replace(hessian=here.hessian(jnp.where(newton, merit.forces, 0)))


def _secant_curvature(now: _Iterate, here: Linearisation, bounds: qp.Bounds, merit: Merit) -> Array:
    """The curvature along the last step `s` that the model lacked, with `v` for the multipliers of the cones:

    (forces . (J - J_before) s + v normal . s - s^T H s) / |s / mobility|^2
    """
    last = now.step
    of_rows = (merit.forces * (lanes.dot(here.jacobian, last.dq) - now.predicted)).sum()
    of_cones = (jnp.where(last.active.cones, last.multipliers.cones, 0) * bounds.outward(last.dq)).sum()
    squared_length = ((last.dq * bounds.inverse_mobility) ** 2).sum()
    return (of_rows + of_cones - now.curvature) / jnp.where(squared_length > 0, squared_length, 1)


def _damping(now: _Iterate, progress: Progress, merit: Merit, curvature: Array, stiffness: Array) -> Array:
    """At least the `curvature` that the model lacks, so that a compromise settles where it would swing.

    It starts at a quarter of the cost. It triples if the Lagrangian rose, and otherwise falls as the cost does, but to
    between 0.01 and 0.4 of what it was: one step's curvature says little of other directions.
    """
    rose = (merit.lagrangian - now.lagrangian > merit.noise) & (progress.restoring == 0)
    factor = jnp.where(rose, 3, jnp.clip(merit.cost / (abs(now.lagrangian) + _TINY), 0.01, 0.4))
    damping = jnp.where(progress.age == 0, merit.cost / 4, jnp.maximum(curvature, now.damping * factor))
    return jnp.maximum(damping, jnp.finfo(damping.dtype).eps * stiffness + _TINY)


def _damping_for_saddle(damping: Array, hessian: Array, bounds: qp.Bounds) -> Array:
    """Ten times more, and at least a twentieth of the Hessian's diagonal, so that few tries make the model convex."""
    return jnp.maximum(10 * damping, abs(jnp.diagonal(hessian) * bounds.mobility**2).max(initial=0) / 20)


def _penalty(level: Level, now: _Iterate, progress: Progress, merit: Merit, stiffness: Array) -> Array:
    """The least that holds the constraints, since its rounding error acts as a damping on every joint that they use.

    It grows by half while it is too weak, as near a singular pose, and shrinks again when it is not. It stays between
    a tenth of `qp.penalty` and 300 times that; above 10 times at first, and for a released level.
    """
    usual = qp.penalty(stiffness)
    factor = jnp.where(now.weak, jnp.where(merit.feasible, 1, 1.5), 0.7)
    least = jnp.where(level.released | (progress.age < _LONG_STEPS), 10, 0.1)
    return jnp.clip(now.penalty * factor, usual * least, usual * 300)


def _too_weak(level: Level, merit: Merit, change: Array, penalty: Array) -> Array:
    """Whether the step leaves over a quarter of the violation. It leaves the multipliers' `change / W^2`."""
    scale = level.problem.scale
    return ((change / scale) ** 2).sum() > (penalty / 4) ** 2 * ((scale * merit.violation) ** 2).sum()


def _stationary(options: Options, program: qp.Program, start: qp.Step, step: qp.Step, length: Array) -> Array:
    """Whether the step is below the precision, and keeps the same limits active."""
    same = step.active._replace(rows=start.active.rows).same_as(start.active)
    stationary = same & (length <= options.least_step(length.dtype))
    if options.precision is None:
        return stationary
    # A user's precision may be coarse, and a step that removes most of the cost is no sign of a compromise.
    weight = jnp.where(start.active.rows | ~program.inequality, program.weight, 0)
    after = program.residual + lanes.dot(program.jacobian, step.dq)
    return stationary & (((weight * after) ** 2).sum() >= ((weight * program.residual) ** 2).sum() / 2)


def _uncertainty(level: Level, progress: Progress, rows: Evaluation, merit: Merit, change: Array) -> Array:
    """How much more a violation may have bought than the merit shows: twice `2 |change . violation|`.

    At the start nothing is known of the multipliers, and it may be any amount.
    """
    violated = (abs(merit.violation) > rows.rounding[level.problem.term]).any()
    unknown = (progress.age == 0) & violated & ~level.released
    return jnp.where(unknown, jnp.inf, 4 * abs(change * merit.violation).sum())
