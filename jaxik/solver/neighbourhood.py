"""A problem near its solution, where the limits and inequalities that bind stay the same, so that all is smooth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.solver.problem import Problem
from jaxik.solver.walls import Walls


class Rows(NamedTuple):
    """A configuration `q` (nq,), and the rows' `value` (m,) and squared weight, or `stiffness` (m,), there."""

    q: Array
    value: Array
    stiffness: Array


class Neighbourhood:
    """The rows as a function of a step (n,) from the solution `q`, in the walls' units, and of the problem's inputs.

    Joints that touch a limit follow it. The others follow the start, so a step of zero is the least motion. A level
    that was met counts as met exactly: what its tolerance left over is no force.

    Args:
        build: Makes the problem and its start from `inputs`, a list of float arrays.
        precision: The step [rad] to which the solution has settled.

    Attributes:
        here: The `Rows` at the solution.
        jacobian: Their derivative (m, n) by the step.
        binding, missed: Which rows (m,) count, and which belong to a level that was not met.
        blur: The angle [rad] that was left over in each row's term (m,), where that is a rotation.
        freedom: Columns (n, n) that span the steps along the limits.
    """

    def __init__(
        self, build: Callable[..., tuple[Problem, Array]], inputs: list[Array], q: Array, precision: Array
    ) -> None:
        self._build = build
        self.inputs = inputs
        self._q = q
        self.problem, self._start = problem, start = build(inputs)
        self.walls = walls = Walls(problem)
        point = problem.at(q)

        stretched = (walls.reserve & (q != start)[walls.places]).any()
        self._unit = jnp.where(stretched, walls.reserve_unit, walls.unit)
        self._pinned = walls.touched(q, self._unit)
        identity = jnp.eye(len(problem.active), dtype=q.dtype)
        self.freedom = walls.along_box(walls.along_cones(q, identity, self._pinned, self._unit), self._pinned)

        unmet = problem.preferences | (point.errors > problem.tolerance + 2 * point.rounding)
        self.missed = ((problem.level[:, None] == problem.term_level[None]) & unmet[None]).any(1)
        slack = 16 * point.rounding[problem.term] + 16 * precision
        self.binding = (problem.weight != 0) & (~problem.inequality | (point.value > -slack))
        self.blur = jnp.where(problem.angular, jnp.minimum(point.errors, 0.02), 0)[problem.term]
        value = jnp.where(self.binding, point.value, 0)
        # Only the amount is taken away. Second derivatives still see how it would change.
        self._left_over = jax.lax.stop_gradient(value - jnp.where(self.missed, problem.violation(value), 0))
        self.here = Rows(q, value - self._left_over, problem.weight**2)
        self.jacobian = jnp.where(self.binding[:, None], point.jacobian * self._unit[None], 0)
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
        velocity = space.difference(problem.tree, self._start, start).at[problem.active].add(self._unit * step)
        q = Walls(problem).follow(space.integrate(problem.tree, self._q, velocity), self._pinned)
        return Rows(q, jnp.where(self.binding, problem.values(q), 0) - self._left_over, problem.weight**2)

    def level(self, rank: int) -> np.ndarray:
        """The rows of one priority level."""
        return np.flatnonzero(self.problem.level == rank)
