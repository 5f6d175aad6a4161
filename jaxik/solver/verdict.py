"""The status of a solve's best point."""

import jax.numpy as jnp

from jaxik._core.arguments import as_pair
from jaxik._core.typing import Array
from jaxik.solver.level import Descent
from jaxik.solver.limits import JointLimits
from jaxik.solver.options import Options
from jaxik.solver.status import Status


def status_of(limits: JointLimits, best: Descent, options: Options) -> Array:
    """The first of the statuses below that applies."""
    problem = limits.problem
    within = problem.within(best.rows)
    relaxed = as_pair(options.relaxed)
    near = (
        False
        if options.relaxed is None
        else (within | (best.rows.errors <= jnp.where(problem.angular, *relaxed[::-1]))).all()
    )
    # A missed term has a rival if another task is at least as important.
    others = (problem.task[:, None] != problem.task[None]) & (problem.term_level[:, None] >= problem.term_level[None])
    contested = (others & ~within[:, None] & problem.used[None]).any()
    limited = limits.reached(best.q).any()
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
