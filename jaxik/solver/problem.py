"""One problem: its tasks stacked into rows, and those rows at a configuration."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast
from jaxik._core.typing import Array
from jaxik.kinematics import extent, space
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.model.model import topology_of
from jaxik.solver.task_jacobian import TaskJacobian
from jaxik.tasks import Reach, Task, protocol
from jaxik.tasks.ranges import range_tasks

_RADIAN = 0.3  # of the rig's size, that an angle counts as: the lever of a typical joint


def checked(model: Model, tasks: Task | Iterable[Task]) -> tuple[Task, ...]:
    """One task or several, as a tuple."""
    topology_of(model)
    listed = tuple(tasks) if isinstance(tasks, Iterable) else (tasks,)
    for task in listed:
        if not isinstance(task, Task):
            raise JaxikError(f"tasks must be a list of tasks such as Reach(frame, pos=...), not {type(task).__name__}")
    return listed


def prepared(model: Model, tasks: Sequence[Task], dtype: np.dtype) -> tuple[Task, ...]:
    """Batched `tasks` as a `Problem` takes them."""
    return cast(tuple(protocol.for_model(task, model) for task in tasks), dtype)


class Evaluation(NamedTuple):
    """The rows at one configuration.

    Attributes:
        residual: The unweighted rows (m,). An inequality's is negative while it holds; a removed one is zero.
        errors: The length of each term (terms,), less what inequalities have to spare.
        rounding: How far each error (terms,) may be from what exact arithmetic would give.
    """

    residual: Array
    errors: Array
    rounding: Array


class Linearisation(NamedTuple):
    """The `rows` at one configuration, with their `jacobian` (m, n) by the active coordinates.

    `hessian(y)` is the kinematic part (n, n) of the second derivative of `y . residual`.
    """

    rows: Evaluation
    jacobian: Array
    hessian: Callable[[Array], Array]


class Problem:
    """A model and its tasks, for one item of a batch. Its loops and ranges come last, above all priorities.

    Attributes:
        active: The velocity coordinates (n,) that may move and that some task depends on.
        depends: Which of those each term depends on (terms, n).
        live: Which of those (n,) a task with any weight depends on.
        weight, inequality, level, term: For each row (m,): its weight, its kind, its rank among the priorities, and
            the term that it belongs to.
        tolerance, angular, task: For each term: its tolerance, infinite if it has none; its unit; and its task.
        size: The longest lever [m] of the tasks' frames.
        scale: A weight for each row (m,) that makes lengths and angles comparable, whatever the user's weights.
    """

    def __init__(
        self,
        model: Model,
        tasks: Sequence[Task],
        q: Array,
        joints: Sequence[str] | None = None,
        *,
        active: np.ndarray | None = None,
    ) -> None:
        self.model = model
        self.tree = model.topology
        self.dtype = q.dtype
        self.count = len(tasks)
        closing = [
            Reach(
                loop.frame, np.zeros(3), np.eye(4)[0] if loop.weld else None, relative_to=loop.other, priority=-math.inf
            )
            for loop in model.loops
        ]
        self.tasks = (*tasks, *cast([*closing, *range_tasks(model)], q.dtype))
        self.task_jacobians = [TaskJacobian(model, task, q) for task in self.tasks]
        self.frames = sorted({frame for task in self.task_jacobians for frame in (*task.frames, *task.massive)})
        self.size = extent.size(model, self.frames, q.dtype)

        terms = [(i, term) for i, task in enumerate(self.task_jacobians) for term in task.terms]
        priorities = sorted({self.tasks[i].priority for i, _ in terms})
        self.levels = len(priorities)
        self.task = np.array([i for i, _ in terms], int)
        self.angular = np.array([t.angular for _, t in terms], bool)
        self.term = np.repeat(np.arange(len(terms)), [len(term.value) for _, term in terms]).astype(int)
        self.term_level = np.array([priorities.index(self.tasks[i].priority) for i, _ in terms], np.int32)
        self.level = self.term_level[self.term]
        self.inequality = np.array([term.inequality for _, term in terms], bool)[self.term]
        self.weight = self._rows(_product(self.tasks[i].weight, t.weight) * jnp.ones_like(t.value) for i, t in terms)
        bounds = [protocol.tolerances(self.tasks[i])[term.angular] for i, term in terms]
        self.bounded = np.array([bound is not None for bound in bounds], bool)
        self.tolerance = self._rows(jnp.full(1, np.inf if bound is None else bound, q.dtype) for bound in bounds)

        depends = np.array([task.coordinates for task in self.task_jacobians], bool).reshape(len(self.tasks), model.nv)
        allowed = self.tree.coordinates(
            self.tree.slot(name).frame for name in (model.joints if joints is None else joints)
        )
        self.active = np.flatnonzero(allowed & depends.any(0)) if active is None else active
        self.scale = jnp.where(self.angular, _RADIAN, 1 / self.size)[self.term]
        self.used = self._any_by(self.term, self.weight != 0, len(terms))
        self.depends = depends[self.task][:, self.active]
        self.live = (self.depends & self.used[:, None]).any(0)

    def linearise(self, q: Array) -> Linearisation:
        """The rows and their derivatives at `q` (nq,). What the caller does not read costs nothing."""
        chain = Chain(self.model, q, self.frames)
        parts = [task.linearise(chain) for task in self.task_jacobians]
        jacobian = jnp.concatenate([jnp.zeros((0, self.tree.nv), self.dtype), *(part.jacobian for part in parts)])
        jacobian = jnp.where(self.weight[:, None] != 0, jacobian[:, self.active], 0)

        def hessian(multipliers: Array) -> Array:
            total = jnp.zeros((len(self.active),) * 2, self.dtype)
            for task, part in enumerate(parts):
                total += part.hessian(multipliers[self.task[self.term] == task])[np.ix_(self.active, self.active)]
            return total

        return Linearisation(self._evaluation(chain, (part.residual for part in parts)), jacobian, hessian)

    def evaluate(self, q: Array) -> Evaluation:
        """The rows at `q` (nq,)."""
        chain = Chain(self.model, q, self.frames)
        return self._evaluation(chain, (task.residual(chain) for task in self.task_jacobians))

    def values(self, q: Array) -> Array:
        """The unweighted rows (m,) at `q`, the removed ones too."""
        chain = Chain(self.model, q, self.frames)
        return self._rows(task.residual(chain) for task in self.task_jacobians)

    def kept(self, q: Array) -> Array:
        """The unweighted rows (m,) at `q`, with zero for the removed ones."""
        return jnp.where(self.weight != 0, self.values(q), 0)

    def residuals(self, q: Array) -> Array:
        """The weighted rows (m,) at `q`, whose squares add up to the cost."""
        value = self.values(q)
        return self.weight * self.violation(jnp.where(jnp.isfinite(value) | (self.weight != 0), value, 0))

    def violation(self, value: Array) -> Array:
        """The rows, with zero for the inequalities that hold."""
        return jnp.where(self.inequality & (value < 0), 0, value)

    def within(self, rows: Evaluation) -> Array:
        """Which terms are within their tolerance, with enough to spare for a check in higher precision."""
        return (rows.errors <= self.tolerance - rows.rounding) | (rows.errors == 0) & (self.inequalities | ~self.used)

    def nearly_within(self, rows: Evaluation) -> Array:
        """Which terms are within their tolerance, or as near as rounding lets them come."""
        return rows.errors <= jnp.maximum(self.tolerance - rows.rounding, rows.rounding)

    @functools.cached_property
    def inequalities(self) -> np.ndarray:
        """Which terms are inequalities."""
        return np.isin(range(len(self.task)), self.term[self.inequality])

    @property
    def preferences(self) -> Array:
        """Which terms have a weight but no tolerance."""
        return self.used & (self.tolerance == jnp.inf)

    @property
    def valid(self) -> Array:
        """Whether the weights, tolerances and limits make sense."""
        limits = (self.model.lower <= self.model.upper).all() & jnp.isfinite(self.model.mobility).all()
        return jnp.isfinite(self.weight).all() & (self.tolerance >= 0).all() & limits

    def errors_by_task(self, errors: Array) -> Array:
        """The errors of the terms as an array (tasks, 2): linear, then angular."""
        table = jnp.zeros((len(self.tasks), 2), self.dtype).at[self.task, self.angular.astype(int)].max(errors)
        return table[: self.count]

    def beyond_reach(self, q: Array) -> Array:
        """Whether some task with a tolerance certainly cannot be met."""
        chain = Chain(self.model, q, self.frames)
        moving = np.isin(range(self.tree.nv), self.active)

        def outside(margin: Array, frame: str, point: Array | None, goal: Array) -> Array:
            pose = chain.pose(index := self.tree.index(frame))
            return extent.outside_shell(
                chain, index, pose.pos if point is None else pose.apply(point), goal, moving, margin
            )

        firsts = {int(task): term for term, task in reversed(list(enumerate(self.task)))}
        tests = [
            self.used[term] & protocol.beyond_reach(self.tasks[task], functools.partial(outside, self.tolerance[term]))
            for task, term in firsts.items()
        ]
        return jnp.array(tests, bool).any()

    def sum_by_term(self, rows: Array) -> Array:
        """The sum of each term's rows."""
        return jnp.zeros(len(self.task), rows.dtype).at[self.term].add(rows)

    def moved(self, q: Array, step: Array) -> Array:
        """`q` after a step (n,) in the active coordinates."""
        return space.integrate(self.tree, q, jnp.zeros(self.tree.nv, self.dtype).at[self.active].set(step))

    def _evaluation(self, chain: Chain, parts: Iterable[Array]) -> Evaluation:
        residual = jnp.where(self.weight != 0, self._rows(parts), 0)  # a removed row may hold anything, even NaN
        errors = jnp.sqrt(self.sum_by_term(self.violation(residual) ** 2))
        linear, angular = extent.rounding(chain, self.frames, self.size)
        return Evaluation(residual, errors, jnp.where(self.angular, angular, linear))

    def _rows(self, parts: Iterable[Array]) -> Array:
        return jnp.concatenate([jnp.zeros(0, self.dtype), *(part.astype(self.dtype) for part in parts)])

    @staticmethod
    def _any_by(groups: np.ndarray, flags: Array, count: int) -> Array:
        return ((groups[None] == np.arange(count)[:, None]) & flags[None]).any(1)


def _product(*weights: Any) -> Any:
    return math.prod(weight for weight in weights if weight is not None)
