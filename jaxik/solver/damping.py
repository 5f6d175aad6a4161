"""The linearised step, and the ways to damp it."""

import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array
from jaxik.solver.problem import Problem

GAIN = 0.8
_CAP = 0.52  # iTaSC takes this share of the error in a step, and at most so many radians in any direction


def damped_step(matrix: Array, residual: Array, damping: Array, *, by_rows: bool) -> Array:
    """The step `s` (n,) with the least `|residual + matrix s|^2 + damping |s|^2`.

    `by_rows` solves a system of m equations in place of n. That is cheaper with few rows, but noisy where a large
    residual remains.
    """
    gram = lanes.dot(matrix, matrix.T) if by_rows else lanes.dot(matrix.T, matrix)
    # Raising the diagonal by its own rounding error keeps the matrix positive definite.
    raised = gram * (1 + 8 * jnp.finfo(gram.dtype).eps) + damping
    gram = jnp.where(np.eye(len(gram), dtype=bool), raised, gram)
    if by_rows:
        return -lanes.dot(lanes.solve_positive(gram, residual), matrix)
    return -lanes.solve_positive(gram, lanes.dot(residual, matrix))


@pytree
class DLS:
    """iTaSC's damped least squares, which damps only the singular values below `damping_epsilon`.

    Both settings (...) are fractions of the rig's size. It needs a singular value decomposition, so it is slower than
    the default.
    """

    damping_max: Array = data(default=0.5)
    damping_epsilon: Array = data(default=0.15)

    def _step(self, problem: Problem, matrix: Array, residual: Array, damping: Array) -> Array:
        """The step (n,) for weighted rows. `damping` is the least that keeps a compromise from oscillating."""
        left, values, right = lanes.svd(matrix)
        threshold = jnp.maximum(self.damping_epsilon * problem.size, jnp.finfo(values.dtype).eps)
        own = (self.damping_max * problem.size) ** 2 * jnp.maximum(0, 1 - (values / threshold) ** 2)
        return _capped_sum(left, values / (values**2 + own + damping), right, residual, _CAP)


@pytree
class SDLS:
    """Selectively damped least squares (Buss and Kim, 2005), as in iTaSC. It has no settings.

    It shortens the step along directions in which the joints mostly undo one another. It needs a singular value
    decomposition, so it is slower than the default.
    """

    def _step(self, problem: Problem, matrix: Array, residual: Array, damping: Array) -> Array:
        """The step (n,) for weighted rows. `damping` is the least that keeps a compromise from oscillating."""
        left, values, right = lanes.svd(matrix)
        tasks = problem.task[problem.term]

        def summed_by_task(columns: Array) -> Array:
            return jnp.sqrt(
                jnp.zeros((len(problem.tasks), columns.shape[1]), columns.dtype).at[tasks].add(columns**2)
            ).sum(0)

        wanted = summed_by_task(left) * values
        swept = lanes.dot(abs(right), summed_by_task(matrix))
        caps = _CAP * jnp.where(wanted < swept, wanted / swept, 1)
        return _capped_sum(left, values / (values**2 + damping), right, residual, caps)


def _capped_sum(left: Array, gains: Array, right: Array, residual: Array, caps: Array) -> Array:
    lengths = -GAIN * gains * lanes.dot(residual, left)
    longest = caps / jnp.maximum(abs(right).max(-1), 1e-6)
    return lanes.dot(jnp.clip(lengths, -longest, longest), right)
