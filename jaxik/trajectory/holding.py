"""Tasks along a path: how far they are missed, and the nearest configurations that keep them."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.typing import Array, ArrayLike
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.solver.problem import Problem, prepared
from jaxik.tasks import Task

_PROJECTIONS = 4  # Gauss-Newton steps
_INTERPOLATION = 2e-3  # [m or rad] of a tolerance that is left for what a spline does between samples


@jit
def excess(model: Model, q: Array, tasks: tuple[Task, ...], slack: ArrayLike = (0.0, 0.0)) -> Array:
    """How far (..., tasks) each task's error at `q` (..., nq) is above its tolerance plus `slack` [m, rad].

    A closed loop counts as a further task.
    """
    arguments = jax.lax.stop_gradient((model, q, prepared(model, tasks, q.dtype), jnp.asarray(slack, q.dtype)))
    return lanes.apply(_excess, *arguments, rank=(None, 1, None, 1))


@jit
def project(model: Model, q: Array, tasks: tuple[Task, ...]) -> Array:
    """`q` (m, nq) moved until `tasks` hold with room to spare. The derivative is the motion they leave free."""
    model, fixed, tasks = jax.lax.stop_gradient((model, q, prepared(model, tasks, q.dtype)))
    moved, freedom = lanes.apply(_project, model, fixed, tasks, rank=(None, 1, None))
    return moved + (freedom * (q - fixed)[:, None]).sum(-1)


def driving(model: Model, tasks: tuple[Task, ...], q: Array) -> np.ndarray:
    """A mask (nq,) of the coordinates that one problem's `tasks` depend on."""
    return np.isin(range(model.nq), Problem(model, prepared(model, tasks, q.dtype), q).active)


def _excess(model: Model, q: Array, tasks: tuple[Task, ...], slack: Array) -> Array:
    problem = Problem(model, tasks, q)
    by_term = problem.at(q).errors - problem.tolerance - slack[problem.angular.astype(int)]
    return jnp.full(len(problem.tasks), -jnp.inf, q.dtype).at[problem.task].max(by_term)


def _project(model: Model, q: Array, tasks: tuple[Task, ...]) -> tuple[Array, Array]:
    problem = Problem(model, tasks, q)
    bounds = space.bounds(model, q.dtype)
    # A loose tolerance is freedom that the path may use.
    band = jnp.maximum(problem.tolerance / 2 - _INTERPOLATION, 0)
    active = problem.active

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        q = state[0]
        point = problem.at(state[0])
        share = jnp.where(point.errors > band, 1 - band / jnp.where(point.errors > band, point.errors, 1), 0)
        residual = share[problem.term] * problem.violation(point.value)
        binding = (point.errors >= 0.99 * band)[problem.term] & ~(problem.inequality & (point.value < 0))
        J = jnp.where(binding[:, None] & (bounds[0] < bounds[1])[None, active], point.jacobian, 0)
        damping = (0.05 * (residual**2).sum() + 1e-5) * np.eye(len(active), dtype=q.dtype)
        normal = lanes.dot(J.T, J)
        change = lanes.solve_positive(normal + damping, lanes.dot(residual, J))
        held = jax.vmap(lambda column: lanes.solve_positive(normal + damping, column))(normal)
        return jnp.clip(problem.moved(q, -change), *bounds), held

    q, held = jax.lax.fori_loop(0, _PROJECTIONS, step, (q, jnp.zeros((len(active),) * 2, q.dtype)))
    return q, jnp.eye(len(q), dtype=q.dtype).at[np.ix_(active, active)].add(-held)
