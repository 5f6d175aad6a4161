"""Tasks along a path: how far they are missed, and the nearest configurations that keep them."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes, qp
from jaxik._core.compiled import jit
from jaxik._core.typing import Array, ArrayLike
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.solver.limits import JointLimits
from jaxik.solver.problem import Problem, prepared
from jaxik.tasks import Task

_PROJECTIONS = 4  # Gauss-Newton steps, which bring a sample from a tenth of a radian away to rounding
_DAMPING = 0.05  # times the squared error, as in the solver's search
_LEAST_DAMPING = 1e-5  # below which float32 would take rounding for a direction that the tasks hold
_BINDING = 0.99  # of its band, from which an error that was projected onto it still counts as there
BETWEEN = 2e-3  # [m or rad] of a tolerance that is left for what a spline does between samples


@jit
def excess(model: Model, q: Array, tasks: tuple[Task, ...], slack: ArrayLike = (0.0, 0.0)) -> Array:
    """How far (..., tasks) each task's error at `q` (..., nq) is above its tolerance plus `slack` [m, rad].

    A closed loop counts as a further task.
    """
    arguments = jax.lax.stop_gradient((model, q, prepared(model, tasks, q.dtype), jnp.asarray(slack, q.dtype)))
    return lanes.apply(_excess, *arguments, rank=(None, 1, None, 1))


@jit
def project(model: Model, q: Array, tasks: tuple[Task, ...]) -> Array:
    """`q` (m, nq) moved until `tasks` hold with room to spare."""
    return lanes.apply(_project, model, q, prepared(model, tasks, q.dtype), rank=(None, 1, None))


def driving(model: Model, tasks: tuple[Task, ...], q: Array) -> np.ndarray:
    """A mask (nq,) of the coordinates that one problem's `tasks` depend on."""
    return np.isin(space.velocity_index(model.topology), Problem(model, prepared(model, tasks, q.dtype), q).active)


def _excess(model: Model, q: Array, tasks: tuple[Task, ...], slack: Array) -> Array:
    problem = Problem(model, tasks, q)
    by_term = problem.evaluate(q).errors - problem.tolerance - slack[problem.angular.astype(int)]
    return jnp.full(len(problem.tasks), -jnp.inf, q.dtype).at[problem.task].max(by_term)


def _project(model: Model, q: Array, tasks: tuple[Task, ...]) -> Array:
    """`q` with each error brought into a band of half its tolerance."""
    problem = Problem(model, tasks, q)
    limits = JointLimits(problem)
    band = jnp.maximum(problem.tolerance / 2 - BETWEEN, 0)  # a loose tolerance is freedom for the path
    movable = (limits.lower < limits.upper)[limits.places].astype(q.dtype)

    def step(_: Array, q: Array) -> Array:
        rows, jacobian, _hessian = problem.linearise(q)
        outside = rows.errors > band
        share = jnp.where(outside, 1 - band / jnp.where(outside, rows.errors, 1), 0)
        residual = share[problem.term] * problem.violation(rows.residual)
        weight = (rows.errors >= _BINDING * band)[problem.term].astype(q.dtype)
        damping = _DAMPING * (residual**2).sum() + _LEAST_DAMPING
        bounds = limits.bounds(q, movable)
        program = qp.Program(jacobian, residual, weight, damping, bounds, problem.inequality)
        start = qp.Step.zero(bounds.pressed(jnp.zeros_like(movable), rows.residual >= 0))
        return limits.project(problem.moved(q, qp.solve(program, start, clips=True).dq))

    return jax.lax.fori_loop(0, _PROJECTIONS, step, q)
