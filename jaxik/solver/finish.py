"""Finishing a solve: descents from several starts for what the search left open, and the best of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.solver import avoidance, descent, starts
from jaxik.solver.level import Descent
from jaxik.solver.limits import JointLimits
from jaxik.solver.options import Options
from jaxik.solver.problem import Evaluation, Problem
from jaxik.solver.search import Found
from jaxik.solver.solution import Solution
from jaxik.solver.status import Status
from jaxik.solver.verdict import status_of

_NEAR_TIE = 1e-4  # a later descent must lower a level's error by this share to count as better
_RESTARTS = 8  # enough to find the best of the few minima that an arm's compromise has
# A closed form has already compared all branches, so it is the joint limits that make further minima. These are the
# restarts after one, while the best point has no joint on a limit, one, and several.
_RESTARTS_BY_LIMITS = (0, 2, 6)
_UNSETTLED = 2  # restarts for one goal among obstacles, while its best point has not settled

# The turns, in order. A solve ends as soon as one settles within its tolerances.
_FIRST, _SECOND = range(2)  # from the start and from the search's best, whichever promises more first
_RESTART = 2  # and on: from the search's own starts
_SQUASH = _RESTART + _RESTARTS  # from the best, with the reserve joints; kept only if it meets everything, as in iTaSC
_NUDGE = _SQUASH + 1  # from beside the best, which frees a straight chain
_RESERVE = _NUDGE + 1  # from the best, with the reserve joints


class _State(NamedTuple):
    turn: Array
    descending: descent.Descending
    best: Descent
    steps: Array
    running: Array


def finish(problem: Problem, start: Array, found: Found, options: Options, valid: Array) -> tuple[Solution, Array]:
    """The solution, and whether it is a settled minimum."""
    limits = JointLimits(problem)
    # Among obstacles a descent is dear, and the search has compared many answers. One from its best will do.
    once = avoidance.is_one_goal(problem) and options.restarts is None and not options.warm and not limits.reserve.any()
    found_first = found.met | options.closed_form | once

    def step(state: _State) -> _State:
        reserve = (state.turn >= _SQUASH) & (state.turn != _NUDGE) & limits.reserve.any()
        state = state._replace(descending=descent.advance(limits, options, state.descending, reserve))
        return jax.lax.cond(state.descending.running, lambda: state, lambda: next_turn(state))

    def next_turn(state: _State) -> _State:
        new = state.descending.progress.best
        counts = (state.turn != _SQUASH) | problem.within(new.rows).all()
        best = choose((state.turn == _FIRST) | (counts & _better(problem, new, state.best)), new, state.best)
        turn, remains = _following(limits, options, found, best.q, state.turn)
        q = jnp.where(found_first, start, found.q)
        q = jnp.where(turn >= _RESTART, limits.project(starts.restart(limits, start, options.seed, turn - 1)), q)
        q = jnp.where(turn == _NUDGE, starts.nudged(limits, best.q), jnp.where(turn >= _SQUASH, best.q, q))
        enough = (problem.nearly_within(best.rows).all() & best.settled) | ~((best.rows.errors**2).sum() < jnp.inf)
        if once:
            clear = problem.within(best.rows)[problem.term[avoidance.contact_rows(problem)]].all()
            enough |= ~found.met & clear & (best.settled | (turn >= _RESTART + _UNSETTLED))
        running = remains & ~enough & (options.most_steps > 0)
        return _State(turn, descent.begin(limits, q), best, state.steps + new.steps, running)

    valid = valid & problem.valid
    errors = jnp.where(valid, found.errors, jnp.nan)
    rows = Evaluation(jnp.zeros_like(problem.weight), errors, jnp.zeros_like(errors))
    best = Descent(jnp.where(valid, found.q, start), rows, valid, jnp.int32(0))
    needed = valid & (~found.met | problem.preferences.any())
    first = descent.begin(limits, jnp.where(found_first, found.q, start))
    state = _State(jnp.int32(_FIRST), first, best, found.steps, needed)
    end = jax.lax.while_loop(lambda state: state.running, step, state)

    as_found = jnp.where(valid, Status.SUCCESS, Status.INVALID).astype(jnp.int32)
    status = jax.lax.cond(needed, lambda: status_of(limits, end.best, options), lambda: as_found)
    solution = Solution(end.best.q, status, problem.errors_by_task(end.best.rows.errors), end.steps, found.attempts)
    return solution, end.best.settled & (status != Status.INVALID)


def _following(limits: JointLimits, options: Options, found: Found, best: Array, turn: Array) -> tuple[Array, Array]:
    """The next turn, and whether there is one, given the `best` point (nq,) so far."""
    brief = (options.closed_form and options.restarts is None) & ~found.met
    limited = limits.reached(best).sum()
    none, one, several = np.array(_RESTARTS_BY_LIMITS, np.int32)
    few = jnp.where(limited > 1, several, jnp.where(limited > 0, one, none))
    restarts = jnp.minimum(options.most_restarts, jnp.where(brief, few, _RESTARTS))
    # A search that failed may have left the start's branch, so its best point counts as a restart.
    starting = jnp.where((restarts > 0) | found.met | options.closed_form, _RESTART + restarts, _SECOND)
    closing = _SQUASH if limits.reserve.any() else _NUDGE
    turn = jnp.where(brief, jnp.maximum(turn, _SECOND), turn)  # the search's best came from the closed form's start
    following = jnp.where(turn + 1 < starting, turn + 1, jnp.maximum(turn + 1, closing))
    if limits.reserve.any():
        return following, following <= _RESERVE
    return following, following <= jnp.where(brief, _SQUASH, _NUDGE)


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
