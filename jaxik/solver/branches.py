"""Every branch of an arm with six joints and a closed form, each verified."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose, replace
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.solver.closed_form.starts import ROUNDING, ClosedForm
from jaxik.solver.closed_form.structure import BRANCHES
from jaxik.solver.distinct import distinct
from jaxik.solver.options import Options
from jaxik.solver.problem import Problem
from jaxik.solver.search import search
from jaxik.solver.solution import Solution
from jaxik.solver.status import Status
from jaxik.tasks import Reach

# The violation, in units of the arm's size, up to which a branch may yet exist. An exact closed form errs by the root
# of its rounding; one with a quartic, or for an arm that is slightly off, by more.
_DOUBTFUL = 1e-3
_DOUBTFUL_IF_INEXACT = 0.05
_SAME_BRANCH = 0.5  # [rad] that polishing may move a joint, beyond which it has found another branch
_CLOSE = 0.25  # of the arm's size: a configuration that misses the goal by less may have a solution beside it
_LEAP = 10  # [rad] for each unit of that miss, which is more than a joint needs except near a singular pose


def every_branch(
    k: int, model: Model, goal: Reach, near: Array | None, separation: Array, only: Array | None
) -> Solution:
    """Up to `k` branches of one problem, in the order of their numbers or nearest first; or `only` one."""
    start = jnp.asarray(model.home) if near is None else near
    closed = ClosedForm(model, goal, jnp.clip(start, *space.bounds(model, start.dtype)))
    branches = closed.at(jnp.zeros((), start.dtype))
    starts = jax.vmap(closed.configuration)(branches.angles)
    problem = Problem(model, (goal,), start)
    numbers = np.arange(BRANCHES, dtype=np.int32)
    wanted = np.ones(BRANCHES, bool) if only is None else numbers == only

    rows = jax.vmap(problem.evaluate)(starts)
    met = jax.vmap(problem.within)(rows).all(1)
    exact = closed.arm.exact and closed.arm.elimination is not None
    allowance = (problem.scale * problem.tolerance[problem.term]).max()
    doubtful = wanted & ~met & (branches.violation < allowance + (_DOUBTFUL if exact else _DOUBTFUL_IF_INEXACT))
    found = (starts, rows.errors, met, jnp.zeros(BRANCHES, jnp.int32))
    if near is not None:
        leaping = _leaping(problem, starts, met, closed.start) & wanted
        starts = jnp.where(leaping[:, None], closed.start[None], starts)
        doubtful |= leaping
    polished = functools.partial(_polished, problem, found, starts, doubtful)
    q, errors, met, steps = jax.lax.cond(doubtful.any(), polished, lambda: found)

    valid = problem.valid & jnp.isfinite(errors).all() & jnp.isfinite(start).all() & wanted.any()
    status = jnp.where(valid, jnp.where(met & wanted, Status.SUCCESS, Status.OUT_OF_REACH), Status.INVALID)
    errors = jnp.where(wanted[:, None], jax.vmap(problem.errors_by_task)(errors)[:, 0], jnp.inf)[:, None]
    solutions = Solution(q, status.astype(jnp.int32), errors, steps, jnp.ones_like(steps), numbers)
    # Where two come to the same solution, the one that needed no polishing keeps its number.
    keys = numbers + BRANCHES * (branches.violation > ROUNDING) if near is None else ((q - near[None]) ** 2).sum(1)
    picked = distinct(model.topology, solutions, k, jnp.asarray(keys, q.dtype), separation)
    return replace(picked, errors=jnp.where(valid, picked.errors, jnp.nan))


def _leaping(problem: Problem, q: Array, met: Array, near: Array) -> Array:
    """The branch (8,) to search for from `near` itself, if that nearly meets the goal and yet all of `q` are far off.

    At a singular pose a branch is a continuum, of which the closed form gives any point. And rounding may put an angle
    just past the limit that `near` lies on, which costs it a whole turn.
    """
    miss = (problem.scale * problem.evaluate(near).errors[problem.term]).max()
    gaps = q - near[None]
    nearest = jnp.where(met, abs(gaps).max(1), jnp.inf).min()
    own = abs(gaps - 2 * np.pi * jnp.round(gaps / (2 * np.pi))).sum(1).argmin()
    return (miss < _CLOSE) & (nearest > _LEAP * miss + _DOUBTFUL) & (np.arange(BRANCHES) == own)


def _polished(problem: Problem, found: tuple[Array, ...], starts: Array, doubtful: Array) -> tuple[Array, ...]:
    """`found` after a search for each of the `doubtful` branches in turn, which must stay near its one of `starts`."""

    def polish(state: tuple[tuple[Array, ...], Array]) -> tuple[tuple[Array, ...], Array]:
        found, doubtful = state
        this = np.arange(BRANCHES) == doubtful.argmax()
        start = jnp.where(this[:, None], starts, 0).sum(0)
        none = jnp.int32(0)
        searched = search(problem, start, Options(warm=True, thorough=True), none, none, none)
        takes = this & searched.met & (abs(searched.q - start) < _SAME_BRANCH).all()
        new = (searched.q, searched.errors, searched.met, searched.steps)
        return jax.vmap(choose, (0, None, 0))(takes, new, found), doubtful & ~this

    return jax.lax.while_loop(lambda state: state[1].any(), polish, (found, doubtful))[0]
