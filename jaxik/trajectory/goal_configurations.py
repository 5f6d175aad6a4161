"""From tasks to the free configurations that meet them."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import random
from jaxik._core.typing import Array
from jaxik.collision import Avoid
from jaxik.kinematics import space
from jaxik.solver.solve import solve
from jaxik.tasks import Task
from jaxik.trajectory import holding
from jaxik.trajectory.continuous_collision import ROUNDING
from jaxik.trajectory.rules import Rules

# For each attempt: the share of the comfort that it asks for beyond the margin. The first of each kind starts nearby.
_EACH = 8
_SHARES = np.repeat([0.5, 0.1, 0.0], _EACH)
_CLEARANCE_WEIGHT = 2.0  # [rad] of further travel that the whole comfort makes up for
# Each attempt gives up early, since there are many.
_RESTARTS = 6
_STEPS = 60


def goal_configurations(
    rules: Rules, tasks: tuple[Task, ...], near: Array, comfort: Array | float, seed: Array
) -> tuple[Array, Array]:
    """Configurations (k, nq) that meet `tasks` and keep the rules, and whether there is any.

    They are sorted by `|q - near| - weight share`, for the share of the comfort that each keeps as clearance. The first
    also stands in for each failed attempt.
    """
    model = rules.model
    tasks = (*tasks, *rules.hold)
    shares = _SHARES.astype(near.dtype)
    scattered = (np.arange(len(shares)) % _EACH > 0)[:, None] & holding.driving(model, tasks, near)[None]
    low, high = (x[None] for x in space.sampling_box(model, model.lower, model.upper, near, space.OPEN_TRAVEL))
    anywhere = low + (high - low) * random.uniform(random.mixed(0, seed), scattered.shape, near.dtype)
    starts = jnp.where(scattered, anywhere, near[None])
    if rules.body is not None:
        tasks += (Avoid(rules.body, rules.scene, rules.margin + 2 * ROUNDING + shares * comfort, priority=0),)
    seeds = random.mixed(seed, np.arange(len(shares)))
    found = solve(model, tasks, starts, restarts=_RESTARTS, seed=seeds, iterations=_STEPS)

    q = jax.vmap(space.turned_towards, (None, 0, None))(model, found.q, near)
    rank = jnp.linalg.norm(q - near[None], axis=-1) - _CLEARANCE_WEIGHT * shares
    order = jnp.lexsort((jnp.where(found.success, rank, found.errors.sum((1, 2))), ~found.success))
    return jnp.where(found.success[order, None], q[order], q[order[:1]]), found.success.any()
