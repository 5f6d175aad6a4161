"""The tasks' residuals and cost, for an optimisation loop of the user's own."""

from collections.abc import Iterable
from typing import Any

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.pytrees import float_dtype
from jaxik._core.typing import Array
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver.problem import Problem, checked, prepared
from jaxik.tasks import Task, protocol


def residuals(model: Model, q: Array, tasks: Task | Iterable[Task], *, backend: str = "auto") -> Array:
    """The weighted residuals (..., rows) of all `tasks` at `q` (..., nq), in order, and then of the model's loops.

    An inequality that holds gives zero. Priorities play no part.
    """
    return _evaluate(_residuals, backend, model, as_configuration(model, q), checked(model, tasks))


def cost(model: Model, q: Array, tasks: Task | Iterable[Task], *, backend: str = "auto") -> Array:
    """The sum (...) of the squares of `residuals`. It is smooth at zero error, so it suits an optax loop."""
    return _evaluate(_cost, backend, model, as_configuration(model, q), checked(model, tasks))


@jit(static_argnums=(0, 1))
def _evaluate(function: Any, backend: str, model: Model, q: Array, tasks: tuple[Task, ...]) -> Array:
    dtype = float_dtype(q)
    return lanes.apply(
        function, model, q.astype(dtype), prepared(model, tasks, dtype), rank=(None, 1, None), backend=backend
    )


def _residuals(model: Model, q: Array, tasks: tuple[Task, ...]) -> Array:
    return Problem(model, list(map(protocol.in_full, tasks)), q).residuals(q)


def _cost(model: Model, q: Array, tasks: tuple[Task, ...]) -> Array:
    return (_residuals(model, q, tasks) ** 2).sum()
