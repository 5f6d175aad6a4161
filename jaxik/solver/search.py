"""The search for a configuration that meets every tolerance. For most goals, this is the whole solve.

It is Levenberg-Marquardt without a line search, on rows scaled for its own good, and it gives up on an attempt as soon
as progress slows. That is the quickest way to a reachable goal, and no way to settle a conflict: see `descent`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.solver import starts
from jaxik.solver.damping import damped_step
from jaxik.solver.options import Options
from jaxik.solver.problem import Problem
from jaxik.solver.walls import Walls

_RADIAN = 0.3  # of the rig's size
_DAMPING = 0.03
_WARM_DAMPING = 0.5
_LEAST_DAMPING = 2e-6  # the first two are factors on the cost
_PROGRESS = 0.85  # a step is slow if it leaves more than this share of the cost
_PATIENCE = 3
_WARM_PATIENCE = 10  # slow steps that end an attempt


class Found(NamedTuple):
    """The outcome: the best `q`; whether it `met` all tolerances, and then each term's error; and the work done."""

    q: Array
    met: Array
    errors: Array
    steps: Array
    attempts: Array


class Progress(NamedTuple):
    """The search between two steps. It is `concluded` once no other attempt could do better."""

    q: Array
    cost: Array
    slow: Array
    age: Array
    lowest: Array
    found: Found
    concluded: Array
    running: Array


def search(problem: Problem, start: Array, options: Options, only: Array = None) -> Progress:
    """Try from `start`, which is within the limits, and then from other points, until an attempt succeeds.

    Each attempt is a pure function of the problem, the seed and its number, so one may also be run alone, as `only`.
    """
    walls = Walls(problem)
    rows = np.flatnonzero(problem.bounded[problem.term])
    scale = jnp.where(problem.angular, _RADIAN, 1 / problem.size)
    scale = jnp.where(problem.tolerance < jnp.inf, scale, 0)[problem.term[rows]]

    last = 1 + (options.most_restarts if only is None else only)

    def advance(state: Progress) -> Progress:
        q = state.q
        found = state.found
        point = problem.at(state.q)
        residual = scale * problem.violation(point.value)[rows]
        cost = (residual * residual).sum()
        met = problem.nearly_within(point).all()
        met = met & (cost >= _PROGRESS * state.cost) if options.thorough else met
        # From the user's own start, go gently and persist, so as to stay on its branch.
        warm = options.warm & (found.attempts == 1)

        matrix = scale[:, None] * jnp.where(
            (problem.inequality & (point.value <= 0))[rows, None], 0, point.jacobian[rows]
        )
        pinned = walls.pressed(q, -lanes.dot(residual, matrix) * walls.unit, walls.unit)
        matrix = matrix * walls.along_box(walls.unit[None], pinned)
        matrix = walls.along_cones(q, matrix, pinned, walls.unit)
        damping = jnp.where(warm, _WARM_DAMPING, _DAMPING).astype(q.dtype) * jnp.minimum(cost, 4) + _LEAST_DAMPING
        step = damped_step(matrix, residual, damping, by_rows=len(rows) < len(problem.active))
        moved = problem.moved(q, walls.unit * step)
        moved = walls.project(jnp.where(warm & (not options.thorough), moved, _wrapped(walls, moved)))

        slow = state.slow + ~(cost < _PROGRESS * state.cost)
        spent = (slow >= jnp.where(warm, _WARM_PATIENCE, _PATIENCE)) | (state.age >= options.most_steps)
        hopeless = ~(cost < jnp.inf) & (state.age == 0) & (found.attempts == 1)
        running = ~(met | hopeless | (spent & (found.attempts >= last)))
        best = met | (cost < state.lowest)
        return Progress(
            q=jnp.where(spent, starts.restart(walls, start, options.seed, found.attempts), moved),
            cost=jnp.where(spent, jnp.inf, cost),
            slow=jnp.where(spent, 0, slow),
            age=jnp.where(spent, 0, state.age + 1),
            lowest=jnp.where(best, cost, state.lowest),
            found=Found(
                q=jnp.where(best, q, found.q),
                met=problem.within(point).all(),
                errors=point.errors,
                steps=found.steps + running,
                attempts=found.attempts + (spent & running),
            ),
            concluded=met | hopeless,
            running=running,
        )

    zero = jnp.int32(0)
    infinity = jnp.asarray(jnp.inf, start.dtype)
    first = zero if only is None else only
    q = jnp.where(first == 0, start, starts.restart(walls, start, options.seed, first))
    found = Found(start, jnp.bool_(False), jnp.zeros(len(problem.task), start.dtype), zero, first + 1)
    state = Progress(q, infinity, zero, zero, infinity, found, ~problem.valid, problem.valid)
    return jax.lax.while_loop(lambda state: state.running, advance, state)


def _wrapped(walls: Walls, q: Array) -> Array:
    """`q` with the angles that left their range turned once round, where that brings them back inside."""
    other = q + jnp.where(q > walls.upper, -2 * np.pi, 2 * np.pi).astype(q.dtype)
    outside = (q > walls.upper) | (q < walls.lower)
    return jnp.where(walls.tree.circular & outside & (other >= walls.lower) & (other <= walls.upper), other, q)
