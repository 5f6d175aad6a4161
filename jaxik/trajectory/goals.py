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
from jaxik.trajectory.problems import Rules
from jaxik.trajectory.sweep import ROUNDING

# For each attempt: the share of the comfort that it asks for beyond the margin. The first of each kind starts nearby.
_ROOM = np.repeat([0.5, 0.1, 0.0], 8)
_CRAMPED = 2.0  # [rad] of further travel that is worth the whole comfort


def meeting(rules: Rules, tasks: tuple[Task, ...], near: Array, comfort: Array, seed: Array) -> tuple[Array, Array]:
    """Configurations (k, nq) that meet `tasks` and keep the rules, and whether there is any.

    Those near `near` (nq,) and with room around them come first. The first also stands in for each failed attempt.
    """
    model = rules.model
    tasks = (*tasks, *rules.hold)
    room = _ROOM.astype(near.dtype)
    scattered = (np.arange(len(room)) % 8 > 0)[:, None] & holding.driving(model, tasks, near)[None]
    low, high = (x[None] for x in space.sampling_box(model, model.lower, model.upper, near, 1.0))
    anywhere = low + (high - low) * random.uniform(random.mixed(0, seed), scattered.shape, near.dtype)
    starts = jnp.where(scattered, anywhere, near[None])
    if rules.body is not None:
        tasks += (Avoid(rules.body, rules.scene, rules.margin + 2 * ROUNDING + room * comfort, priority=0),)
    seeds = random.mixed(seed, np.arange(len(room)))
    found = solve(model, tasks, starts, restarts=6, seed=seeds, iterations=60)

    q = jax.vmap(space.turned_towards, (None, 0, None))(model, found.q, near)
    rank = jnp.linalg.norm(q - near[None], axis=-1) - _CRAMPED * room
    order = jnp.lexsort((jnp.where(found.success, rank, found.errors.sum((1, 2))), ~found.success))
    return jnp.where(found.success[order, None], q[order], q[order[:1]]), found.success.any()
