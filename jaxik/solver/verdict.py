"""Finishing a solve: descents for what the search left open, and the status of the best of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_pair
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.solver import starts
from jaxik.solver.descent import descend
from jaxik.solver.level import Descent
from jaxik.solver.limits import JointLimits
from jaxik.solver.options import Options
from jaxik.solver.problem import Evaluation, Problem
from jaxik.solver.search import Found
from jaxik.solver.solution import Solution
from jaxik.solver.status import Status

_PATIENT_RESTARTS = 8
_NEAR_TIE = 1e-4  # a later attempt must lower a level's error by this share to count as better
# The descents, in order: from the start and from the search's best, whichever promises more first; from some of the
# search's own starts; from the best so far with the reserve joints, kept only if that meets everything (so a straight
# chain that may shorten does so, as in iTaSC); from beside the best so far; and from there with the reserve joints.
_RESTARTS = 2
_SQUASH, _NUDGE, _RESERVE = (_RESTARTS + _PATIENT_RESTARTS + k for k in range(3))


class _State(NamedTuple):
    turn: Array
    best: Descent
    status: Array
    steps: Array
    running: Array


def finish(problem: Problem, start: Array, found: Found, options: Options, valid: Array) -> tuple[Solution, Array]:
    """The solution, and whether it is a settled minimum."""
    limits = JointLimits(problem)
    closing, last = (_SQUASH, _RESERVE) if limits.reserve.any() else (_NUDGE, _NUDGE)
    patient = jnp.minimum(options.most_restarts, _PATIENT_RESTARTS)

    def attempt(state: _State) -> _State:
        turn = state.turn
        old = state.best
        q = jnp.where((turn == 0) == found.met, found.q, start)
        q = jnp.where(turn >= _RESTARTS, limits.project(starts.restart(limits, start, options.seed, turn - 1)), q)
        q = jnp.where(turn == _NUDGE, starts.nudged(limits, old.q), jnp.where(turn >= _SQUASH, old.q, q))
        new = descend(limits, q, options, (turn >= _SQUASH) & (turn != _NUDGE) & limits.reserve.any())
        takes = (turn == 0) | _better(problem, new, old) & ((turn != _SQUASH) | problem.within(new.rows).all())
        best = choose(takes, new, old)
        status = _status(problem, limits, best, options)
        enough = (problem.nearly_within(best.rows).all() & best.settled) | (status == Status.INVALID)
        # A search that failed may have left the start's branch, so its best point counts as a restart.
        following = jnp.where(
            turn + 1 >= jnp.where((patient > 0) | found.met, _RESTARTS + patient, 1),
            jnp.maximum(closing, turn + 1),
            turn + 1,
        )
        return _State(
            following, best, status, state.steps + new.steps, ~enough & (turn < last) & (options.most_steps > 0)
        )

    valid = valid & problem.valid
    status = jnp.where(valid, Status.SUCCESS, Status.INVALID).astype(jnp.int32)
    errors = jnp.where(valid, found.errors, jnp.nan)
    rows = Evaluation(jnp.zeros_like(problem.weight), errors, jnp.zeros_like(errors))
    best = Descent(jnp.where(valid, found.q, start), rows, valid, jnp.int32(0))
    state = _State(jnp.int32(0), best, status, found.steps, valid & (~found.met | problem.preferences.any()))
    _, best, status, steps, _ = jax.lax.while_loop(lambda state: state.running, attempt, state)
    solution = Solution(best.q, status, problem.errors_by_task(best.rows.errors), steps, found.attempts)
    return solution, best.settled & (status != Status.INVALID)


def _better(problem: Problem, new: Descent, old: Descent) -> Array:
    """Whether `new` has the lower cost at the first level where the two really differ."""
    levels = np.arange(problem.levels)[:, None]

    def by_level(rows: Array) -> Array:
        return jnp.sqrt(jnp.where(problem.level[None] == levels, (problem.weight * rows)[None] ** 2, 0).sum(1))

    def met(descent: Descent) -> Array:
        within = problem.within(descent.rows) & ~problem.preferences
        return ((problem.term_level[None] != levels) | within[None]).all(1)

    ours, theirs = (jnp.where(met(x), 0, by_level(problem.violation(x.rows.residual))) for x in (new, old))
    gap = jnp.where(met(new) | met(old), 0, _NEAR_TIE * theirs + by_level(old.rows.rounding[problem.term]))
    better = new.settled & ~old.settled
    for level in reversed(range(problem.levels)):
        better = (ours[level] < theirs[level] - gap[level]) | (better & (ours[level] <= theirs[level] + gap[level]))
    return better


def _status(problem: Problem, limits: JointLimits, best: Descent, options: Options) -> Array:
    within = problem.within(best.rows)
    x = best.q[limits.places]
    relaxed = as_pair(options.relaxed)
    near = (
        False
        if options.relaxed is None
        else (within | (best.rows.errors <= jnp.where(problem.angular, *relaxed[::-1]))).all()
    )
    # A missed term has a rival if another task is at least as important.
    others = (problem.task[:, None] != problem.task[None]) & (problem.term_level[:, None] >= problem.term_level[None])
    contested = (others & ~within[:, None] & problem.used[None]).any()
    limited = ((x <= limits.lower[limits.places]) | (x >= limits.upper[limits.places])).any()
    verdicts = {
        Status.INVALID: ~((best.rows.errors * best.rows.errors).sum() < jnp.inf),
        Status.SUCCESS: within.all() & (best.settled | ~problem.preferences.any()),
        Status.IMPRECISE: ~within.all() & (within | (best.rows.errors <= 2 * best.rows.rounding)).all(),
        Status.RELAXED: ~within.all() & near,
        Status.OUT_OF_REACH: problem.beyond_reach(best.q),
        Status.NOT_CONVERGED: ~best.settled,
        Status.COMPROMISE: contested,
        Status.SINGULAR: ~limited & (options.most_restarts == 0) & (len(problem.active) >= len(problem.term)),
    }
    status = jnp.int32(Status.OUT_OF_REACH)
    for verdict, applies in reversed(verdicts.items()):
        status = jnp.where(applies, jnp.int32(verdict), status)
    return status
