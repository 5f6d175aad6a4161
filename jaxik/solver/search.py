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
    """The outcome of some attempts.

    Attributes:
        q, cost: The best point, and the search's own cost there.
        met, errors: Whether it meets all tolerances, and then each term's error.
        steps, attempts: The steps taken, and one more than the number of the last attempt.
        concluded: Whether no later attempt could do better.
    """

    q: Array
    met: Array
    errors: Array
    steps: Array
    attempts: Array
    cost: Array
    concluded: Array

    @staticmethod
    def nothing(problem: Problem, start: Array, first: Array) -> "Found":
        """Before the attempt `first` has taken a step."""
        errors = jnp.zeros(len(problem.task), start.dtype)
        cost = jnp.asarray(jnp.inf, start.dtype)
        return Found(start, jnp.bool_(False), errors, jnp.int32(0), first + 1, cost, ~problem.valid)


class Progress(NamedTuple):
    """The search between two steps."""

    q: Array
    cost: Array
    slow: Array
    age: Array
    found: Found
    running: Array


def search(problem: Problem, start: Array, options: Options, first: Array, last: Array) -> Found:
    """Make the attempts numbered `first` to `last`, until one succeeds. Number 0 is from `start`, within the limits.

    Each attempt is a pure function of the problem, the seed and its number, so they can be shared out in any way.
    """
    walls = Walls(problem)
    rows = np.flatnonzero(problem.bounded[problem.term])
    scale = jnp.where(problem.angular, _RADIAN, 1 / problem.size)
    scale = jnp.where(problem.tolerance < jnp.inf, scale, 0)[problem.term[rows]]

    def advance(state: Progress) -> Progress:
        found = state.found
        restarts = (state.age == 0) & (found.attempts > 1)
        q = jnp.where(restarts, starts.restart(walls, start, options.seed, found.attempts - 1), state.q)
        point = problem.at(q)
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
        running = ~(met | hopeless | (spent & (found.attempts > last)))
        best = met | (cost < found.cost)
        return Progress(
            q=moved,
            cost=jnp.where(spent, jnp.inf, cost),
            slow=jnp.where(spent, 0, slow),
            age=jnp.where(spent, 0, state.age + 1),
            found=Found(
                q=jnp.where(best, q, found.q),
                met=problem.within(point).all(),
                errors=point.errors,
                steps=found.steps + running,
                attempts=found.attempts + (spent & running),
                cost=jnp.where(best, cost, found.cost),
                concluded=met | hopeless,
            ),
            running=running,
        )

    found = Found.nothing(problem, start, first)
    state = Progress(start, found.cost, jnp.int32(0), jnp.int32(0), found, problem.valid & (first <= last))
    return jax.lax.while_loop(lambda state: state.running, advance, state).found


def _wrapped(walls: Walls, q: Array) -> Array:
    """`q` with the angles that left their range turned once round, where that brings them back inside."""
    other = q + jnp.where(q > walls.upper, -2 * np.pi, 2 * np.pi).astype(q.dtype)
    outside = (q > walls.upper) | (q < walls.lower)
    return jnp.where(walls.tree.circular & outside & (other >= walls.lower) & (other <= walls.upper), other, q)
