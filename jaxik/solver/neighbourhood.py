"""A problem near its solution, where the limits and inequalities that bind stay the same, so that all is smooth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes, qp
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.solver.limits import JointLimits
from jaxik.solver.problem import Problem


class Rows(NamedTuple):
    """A configuration `q` (nq,), and the rows' `residual` (m,) and squared weight, or `stiffness` (m,), there."""

    q: Array
    residual: Array
    stiffness: Array


class Neighbourhood:
    """The rows as a function of a step (n,) from the solution `q`, in units of mobility, and of the problem's inputs.

    Joints that touch a limit follow it. The others follow the start, so a step of zero is the least motion. A level
    that was met counts as met exactly: what its tolerance left over is no force.

    Args:
        build: Makes the problem and its start from `inputs`, a list of float arrays.
        precision: The step [rad] to which the solution has settled.

    Attributes:
        here: The `Rows` at the solution.
        jacobian: Their derivative (m, n) by the step.
        binding, missed: Which rows (m,) count, and which belong to a level that was not met.
        angle_left: The angle [rad] that was left over in each row's term (m,), where that is a rotation.
        free: Columns (n, n) that span the steps along the limits.
    """

    def __init__(
        self, build: Callable[..., tuple[Problem, Array]], inputs: list[Array], q: Array, precision: Array
    ) -> None:
        self._build = build
        self.inputs = inputs
        self._q = q
        self.problem, self._start = problem, start = build(inputs)
        self.limits = limits = JointLimits(problem)
        rows, jacobian, _ = problem.linearise(q)

        stretched = (limits.reserve & (q != start)[limits.places]).any()
        self._mobility = jnp.where(stretched, limits.full_mobility, limits.mobility)
        self._active = limits.touched(q, self._mobility)
        self.free = qp.null_space.of_bounds(limits.bounds(q, self._mobility), self._active)

        unmet = problem.preferences | (rows.errors > problem.tolerance + 2 * rows.rounding)
        self.missed = ((problem.level[:, None] == problem.term_level[None]) & unmet[None]).any(1)
        slack = 16 * rows.rounding[problem.term] + 16 * precision
        self.binding = (problem.weight != 0) & (~problem.inequality | (rows.residual > -slack))
        self.angle_left = jnp.where(problem.angular, jnp.minimum(rows.errors, 0.02), 0)[problem.term]
        value = jnp.where(self.binding, rows.residual, 0)
        # Only the amount is taken away. Second derivatives still see how it would change.
        self._left_over = jax.lax.stop_gradient(value - jnp.where(self.missed, problem.violation(value), 0))
        self.here = Rows(q, value - self._left_over, problem.weight**2)
        self.jacobian = jnp.where(self.binding[:, None], jacobian * self._mobility[None], 0)
        self.zero = jnp.zeros(len(problem.active), q.dtype)
        self.rows: Callable[[Array, Any], Rows] = jax.jit(self._rows)
        self._at = at = (self.zero, inputs)
        self._change = lanes.linear_map(
            lambda x: jax.jvp(self.rows, at, x)[1], lambda y: jax.vjp(self.rows, *at)[1](y), at
        )

    def change(self, step: Array, changes: list[Array]) -> Rows:
        """The change of the `Rows`, to first order, for this step and these changes of the inputs."""
        return self._change((step, changes))

    def hessian(self, function: Callable[..., Array]) -> Callable[[Array, list[Array]], Array]:
        """Like `change`, for the gradient (n,) by the step of the scalar `function(step, inputs)`."""
        product = lanes.linear_map(lambda x: jax.jvp(jax.grad(function, (0, 1)), self._at, x)[1], None, self._at)
        return lambda step, changes: product((step, changes))[0]

    def _rows(self, step: Array, inputs: list[Array]) -> Rows:
        problem, start = self._build(inputs)
        velocity = space.difference(problem.tree, self._start, start).at[problem.active].add(self._mobility * step)
        q = JointLimits(problem).onto(space.integrate(problem.tree, self._q, velocity), self._active)
        return Rows(q, jnp.where(self.binding, problem.values(q), 0) - self._left_over, problem.weight**2)

    def level(self, rank: int) -> np.ndarray:
        """The rows of one priority level."""
        return np.flatnonzero(self.problem.level == rank)
