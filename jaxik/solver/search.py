"""The search for a configuration that meets every tolerance. For most goals, this is the whole solve.

It is Levenberg-Marquardt without a line search, on rows scaled for its own good, and it gives up on an attempt as soon
as progress slows. That is the quickest way to a reachable goal, and no way to settle a conflict: see `descent`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes, qp
from jaxik._core.pytrees import replace
from jaxik._core.typing import Array
from jaxik.solver import avoidance, starts
from jaxik.solver.limits import JointLimits
from jaxik.solver.options import MOST_RESTARTS, Options
from jaxik.solver.problem import Linearisation, Problem

# The damping is `factor min(cost, 4) + least`, after Sugihara (2011). A low factor leaps between branches, and takes
# the fewest steps. From the user's own start the search must stay on its branch, so it damps more and waits longer.
_DAMPING = 0.03
_WARM_DAMPING = 0.5
_HIGHEST_COST = 4  # that of a goal on the far side of the rig, beyond which more damping would only slow the way there
_LEAST_DAMPING = 2e-6  # just above the rounding of J J^T in float32
# An attempt ends after so many steps that each leave this share of the cost: by then a new start is the quicker way.
_SLOW = 0.85
_PATIENCE = 3
_WARM_PATIENCE = 10
# Attempts times the least error so far, at which a goal is given up. These lose under one reachable goal in 10,000.
_PERSISTENCE = 8
_CLOSED_FORM_PERSISTENCE = 0.25  # which has already tried every branch
_CONTACT_PERSISTENCE = 1  # half of it loses three of 10,000 goals among obstacles, and twice it gains none
_CONTACT_PATIENCE = 2  # for an answer that collides, whose steps cost as much as a whole new attempt


class Found(NamedTuple):
    """The outcome of some attempts.

    Attributes:
        q, cost: The best point, and the search's own cost there.
        met, errors: Whether it meets all tolerances, and then each term's error.
        steps, attempts: The steps taken, and one more than the number of the last attempt.
        concluded: Whether no later attempt could do better.
        worthwhile: How many attempts in all are worth making, given how near the best point is.
    """

    q: Array
    met: Array
    errors: Array
    steps: Array
    attempts: Array
    cost: Array
    concluded: Array
    worthwhile: Array

    @staticmethod
    def nothing(problem: Problem, start: Array, first: Array) -> "Found":
        """Before the attempt `first` has taken a step."""
        errors = jnp.zeros(len(problem.task), start.dtype)
        cost = jnp.asarray(jnp.inf, start.dtype)
        return Found(start, jnp.bool_(False), errors, jnp.int32(0), first + 1, cost, ~problem.valid, jnp.int32(0))


class _Attempt(NamedTuple):
    """The search between two steps: the last `cost`, how many steps were `slow`, and the attempt's `age` in steps."""

    q: Array
    cost: Array
    slow: Array
    age: Array
    found: Found
    running: Array


def search(problem: Problem, start: Array, options: Options, first: Array, last: Array, most: Array) -> Found:
    """Make the attempts numbered `first` to `last`, and on to `most` while that is worthwhile, until one succeeds.

    Number 0 is from `start`. Each is a pure function of the problem, the seed and its number, so they can be shared
    out in any way.
    """
    limits = JointLimits(problem)
    weight = jnp.where(problem.bounded[problem.term] & (problem.tolerance < jnp.inf)[problem.term], problem.scale, 0)
    plain = avoidance.without_contacts(problem, start)

    def iterate(state: _Attempt) -> _Attempt:
        found = state.found
        restarts = (state.age == 0) & (found.attempts > 1)
        q = jnp.where(restarts, starts.restart(limits, start, options.seed, found.attempts - 1), state.q)
        warm = options.warm & (found.attempts == 1)
        patience = jnp.where(warm, _WARM_PATIENCE, _PATIENCE)
        if plain is not None:
            leaps = (state.age == 0) & ~warm
            none = jnp.int32(0)
            near = search(plain, q, replace(options, warm=False, thorough=False), none + ~leaps, none, none)
            q = near.q
            found = found._replace(steps=found.steps + near.steps)
            patience = jnp.where(warm, patience, jnp.where(leaps & ~near.concluded, 0, _CONTACT_PATIENCE))
        here = problem.linearise(q)
        cost = ((weight * problem.violation(here.rows.residual)) ** 2).sum()
        gained = cost < _SLOW * state.cost
        met = problem.nearly_within(here.rows).all() & ~(gained & options.thorough)

        factor = jnp.where(warm, _WARM_DAMPING, _DAMPING).astype(q.dtype)
        damping = factor * jnp.minimum(cost, _HIGHEST_COST) + _LEAST_DAMPING
        moved = problem.moved(q, _step(limits, q, here, weight, damping))
        moved = limits.project(jnp.where(warm & (not options.wraps), moved, _wrapped(limits, moved)))

        slow = state.slow + ~gained
        spent = (slow >= patience) | (state.age >= options.most_steps)
        hopeless = ~(cost < jnp.inf) & (state.age == 0) & (found.attempts == 1)
        blocked = plain is not None and ~warm & avoidance.blocked(problem, here.rows)
        hopeless |= blocked
        best = met | blocked | (cost < found.cost)
        lowest = jnp.where(best, cost, found.cost)
        worthwhile = _worthwhile(problem, options, weight, lowest)
        enough = (found.attempts > most) | ((found.attempts > last) & (found.attempts >= worthwhile))
        running = ~(met | hopeless | (spent & enough))
        return _Attempt(
            q=moved,
            cost=jnp.where(spent, jnp.inf, cost),
            slow=jnp.where(spent, 0, slow),
            age=jnp.where(spent, 0, state.age + 1),
            found=Found(
                q=jnp.where(best, q, found.q),
                met=problem.within(here.rows).all(),
                errors=here.rows.errors,
                steps=found.steps + running,
                attempts=found.attempts + (spent & running),
                cost=lowest,
                concluded=met | hopeless,
                worthwhile=worthwhile,
            ),
            running=running,
        )

    found = Found.nothing(problem, start, first)
    if options.closed_form:  # whose start nearly always is a solution, and then needs no lane
        rows = problem.evaluate(start)
        met = problem.within(rows).all() & (first == 0)
        found = found._replace(met=met, errors=rows.errors, concluded=found.concluded | met)
    state = _Attempt(start, found.cost, jnp.int32(0), jnp.int32(0), found, ~found.concluded & (first <= last))
    return jax.lax.while_loop(lambda state: state.running, iterate, state).found


def _worthwhile(problem: Problem, options: Options, weight: Array, cost: Array) -> Array:
    """The attempts to make on one frame's goal, `persistence / error`; for more rows than that, all that are allowed.

    A goal that can be met, but has not been in many attempts, has nearly always been missed narrowly.
    """
    contacts = avoidance.is_one_goal(problem)
    if not contacts and (problem.bounded[problem.term].sum() > 6 or problem.inequality.any()):
        return jnp.int32(MOST_RESTARTS + 1)
    allowance = jnp.where(weight > 0, weight * problem.tolerance[problem.term], 0).sum()
    persistence = (
        _CONTACT_PERSISTENCE if contacts else _CLOSED_FORM_PERSISTENCE if options.closed_form else _PERSISTENCE
    )
    attempts = persistence / jnp.maximum(jnp.sqrt(cost) - allowance, persistence / MOST_RESTARTS)
    return attempts.astype(jnp.int32)


def _step(limits: JointLimits, q: Array, here: Linearisation, weight: Array, damping: Array) -> Array:
    """The minimum (n,) on the limits that the gradient `J^T W^2 r` presses against. It may cross the others."""
    problem = limits.problem
    residual = here.rows.residual
    bounds = limits.bounds(q, limits.mobility)
    gradient = lanes.dot(weight * problem.violation(residual), weight[:, None] * here.jacobian)
    active = bounds.pressed(-gradient * limits.mobility**2, residual > 0)
    method = qp.by_rows if problem.bounded[problem.term].sum() < len(problem.active) else qp.by_columns
    program = qp.Program(here.jacobian, residual, weight, damping, bounds, problem.inequality, method=method)
    return qp.minimise(program, qp.Step.zero(active)).dq


def _wrapped(limits: JointLimits, q: Array) -> Array:
    """`q` with the angles that left their range turned once round, where that brings them back inside."""
    other = q + jnp.where(q > limits.upper, -2 * np.pi, 2 * np.pi).astype(q.dtype)
    outside = (q > limits.upper) | (q < limits.lower)
    return jnp.where(limits.tree.circular & outside & (other >= limits.lower) & (other <= limits.upper), other, q)
