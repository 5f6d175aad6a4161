"""From tasks to the free configurations that meet them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import random
from jaxik._core.batches import shape_of, take
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import AnyArray, Array, OptionalField
from jaxik.collision import Avoid
from jaxik.kinematics import space
from jaxik.solver import Solution
from jaxik.solver.solve import solve
from jaxik.tasks import Task
from jaxik.trajectory import holding, quaternions
from jaxik.trajectory.continuous_collision import ROUNDING
from jaxik.trajectory.rules import Rules

OPTIONS = 24  # configurations that are kept for a goal
_SHARES = np.array([0.5, 0.1, 0.0])  # of the comfort, that attempts ask for beyond the margin
_CLEARANCE_WEIGHT = 2.0  # [rad] of further travel that the whole comfort makes up for
# Each attempt gives up early, since there are many.
_RESTARTS = 6
_STEPS = 60


@pytree
class AnyOf:
    """A goal that any one of several candidates meets, such as grasps. The plan's `choice` says which it was.

    Attributes:
        tasks: A task, or several, with one batch axis of candidates.
        cost: For each candidate (k,): how much further [rad] it is worth going to avoid it.

    >>> import jaxik as jk
    >>> AnyOf(jk.Reach("tool", pos=np.zeros((200, 3)))).count
    200
    """

    tasks: Task | Sequence[Task]
    cost: OptionalField = data(None, default=None)

    def _check(self) -> None:
        tasks = self.__dict__["tasks"] = tuple(self.tasks) if isinstance(self.tasks, Sequence) else (self.tasks,)
        shape = shape_of(tasks) if all(isinstance(task, Task) for task in tasks) else ()
        if len(shape) != 1 or not shape[0]:
            raise JaxikError('AnyOf takes tasks with one batch axis of candidates, such as Reach("tool", pose=grasps)')
        if self.cost is not None and self.cost.shape[-1] != shape[0]:
            raise JaxikError(f"AnyOf has {shape[0]} candidates, and needs a cost for each, not {self.cost.shape[-1]}")

    def _field_ranks(self) -> dict[str, list[int]]:
        """The candidates are no batch of problems."""
        return {"tasks": [np.ndim(leaf) for leaf in jax.tree.leaves(self.tasks)]}

    @property
    def count(self) -> int:
        """How many candidates there are."""
        return shape_of(self.tasks)[0]


def chosen(goal: tuple[Task, ...] | AnyOf, choice: AnyArray) -> tuple[Task, ...]:
    """The tasks of the candidates `choice` (...)."""
    return take(cast(tuple[Task, ...], goal.tasks), choice) if isinstance(goal, AnyOf) else goal


class Options(NamedTuple):
    """Configurations `q` (k, nq), the `choice` (k,) of candidate that each meets, and whether (k,) it was `found`."""

    q: Array
    choice: Array
    found: Array

    def best(self, rank: Array, errors: Array) -> "Options":
        """The first of them by `rank`. The best also stands in for each that was not found."""
        order = jnp.lexsort((jnp.where(self.found, rank, errors), ~self.found))[:OPTIONS]
        return jax.tree.map(lambda x: x[jnp.where(self.found[order], order, order[0])], self)


def goal_configurations(
    rules: Rules, goal: tuple[Task, ...] | AnyOf, near: Array, comfort: Array | float, seed: Array
) -> tuple[Options, Array, Array]:
    """Configurations that meet the `goal` and keep the rules, with the rank and the error of each.

    The rank is `|q - near| - weight share + cost`, for the share of the comfort that it keeps as clearance. For each
    candidate and share, one attempt starts from `near`, and the others anywhere.
    """
    model = rules.model
    candidates = goal.count if isinstance(goal, AnyOf) else 1
    each = max(2, -(-OPTIONS // (len(_SHARES) * candidates)))
    choice, share, attempt = np.indices((candidates, len(_SHARES), each), np.int32).reshape(3, -1)
    shares = _SHARES[share].astype(near.dtype)
    tasks = chosen(goal, choice)

    driving = holding.driving(model, (*take(tasks, 0, choice.shape), *rules.hold), near)
    low, high = space.sampling_box(model, model.lower, model.upper, near, space.OPEN_TRAVEL)
    u = random.uniform(random.mixed(0, seed), (len(choice), model.nv), near.dtype)
    anywhere = jax.vmap(functools.partial(space.from_unit_cube, model.topology, low, high))(u)
    starts = jnp.where((attempt > 0)[:, None] & driving[None], anywhere, near[None])
    found = free_solutions(rules, tasks, starts, shares * comfort, seed)

    q = jax.vmap(space.turned_towards, (None, 0, None))(model, found.q, near)
    q = quaternions.aligned(quaternions.places_in(model), q, near[None])
    rank = jnp.linalg.norm(q - near[None], axis=-1) - _CLEARANCE_WEIGHT * shares
    if isinstance(goal, AnyOf) and goal.cost is not None:
        rank += goal.cost[choice]
    return Options(q, jnp.asarray(choice), found.success), rank, found.errors.sum((1, 2))


def free_solutions(rules: Rules, tasks: tuple[Task, ...], starts: Array, spare: Array, seed: Array) -> Solution:
    """The solutions from `starts` (k, nq) that keep the rules, with `spare` (k,) [m] beyond the margin."""
    tasks = (*tasks, *rules.hold)
    if rules.body is not None:
        tasks += (Avoid(rules.body, rules.scene, rules.margin + 2 * ROUNDING + spare, priority=0),)
    seeds = random.mixed(seed, np.arange(len(starts)))
    return solve(rules.model, tasks, starts, restarts=_RESTARTS, seed=seeds, iterations=_STEPS)
