"""From a spline's variables to samples of it, and from costs at those samples back to a banded quadratic model.

A sample depends on four neighbouring control points. So the Hessian of a sum over samples is a band of four blocks.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array

WIDTH = 4
_DENSE = 2**18  # entries


class Variables(NamedTuple):
    """What is optimised: the `rows` (n, nq) that a spline is made of, and its `duration` (1,) [s], or (0,) for none."""

    rows: Array
    duration: Array

    def flat(self) -> Array:
        """All of them in one vector."""
        return jnp.append(self.rows, self.duration) if self.duration.size else self.rows.ravel()

    def shaped(self, flat: Array) -> "Variables":
        """The inverse of `flat`, for variables like these.

        It takes no empty slice. After one from a concatenation, JAX 0.10 can lose every custom call's convention.
        """
        size = self.rows.size
        duration = flat[size:] if self.duration.size else jnp.zeros(0, flat.dtype)
        return Variables(flat[:size].reshape(self.rows.shape), duration)


class Quadratic(NamedTuple):
    """A cost, with its gradient and a positive approximation of its Hessian.

    Attributes:
        band: The Hessian by the rows (n, 4, nq, nq), as `qp.banded` stores it.
        border, corner: By the duration and the rows (1 or 0, n, nq), and twice by the duration (1 or 0,).
    """

    cost: Array
    gradient: Variables
    band: Array
    border: Array
    corner: Array


class Local(NamedTuple):
    """The same for one sample, by its `k` derivatives of `q` and then the duration: (k nq + 1 or 0,) and its square."""

    cost: Array
    gradient: Array
    hessian: Array


def total(parts: list[Quadratic]) -> Quadratic:
    """Their sum."""
    return jax.tree.map(lambda first, *others: sum(others, first), *parts)


class _Matrix:
    """A constant sparse matrix, from its `values` at `rows` and `columns`, which broadcast and may repeat."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> None:
        self.entries = tuple(map(np.ravel, np.broadcast_arrays(rows, columns, values)))
        self.shape = shape

    def __matmul__(self, x: Array) -> Array:
        """The product with `x` (columns, k). While the matrix is small, a dense one is the fastest."""
        rows, columns, values = self.entries
        if math.prod(self.shape) > _DENSE:
            return jax.ops.segment_sum(values[:, None].astype(x.dtype) * x[columns], rows, self.shape[0])
        dense = np.zeros(self.shape, x.dtype)
        np.add.at(dense, (rows, columns), values)
        return lanes.dot(jnp.asarray(dense), x)


class Sampling:
    """A linear map `B` from `count` rows to samples (m, k), each of which reads four rows from its `first` (m,).

    Args:
        read: The map itself, for NumPy rows (count, columns). It gives (m, k, columns).
    """

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], first: np.ndarray, count: int) -> None:
        windows = np.clip(first, 0, count - WIDTH).astype(int)[:, None, None] + np.arange(WIDTH)
        # No window has two rows that are four apart, so one reading finds the weights of all those rows at once.
        weights = np.take_along_axis(np.asarray(read(np.eye(WIDTH)[np.arange(count) % WIDTH])), windows % WIDTH, 2)
        self.count, self.orders, _ = weights.shape
        samples = np.arange(self.count * self.orders).reshape(-1, self.orders, 1)
        self._forward = _Matrix(samples, windows, weights, (samples.size, count))
        self._backward = _Matrix(windows, samples, weights, (count, samples.size))

        later, earlier = np.tril_indices(WIDTH)
        blocks = (WIDTH * windows[..., earlier] + later - earlier)[:, None]
        pairs = np.arange(self.count * self.orders**2).reshape(-1, self.orders, self.orders, 1)
        products = weights[:, :, None, later] * weights[:, None, :, earlier]
        self._to_band = _Matrix(blocks, pairs, products, (WIDTH * count, pairs.size))

    def read(self, rows: Array) -> Array:
        """The samples (m, k, nq)."""
        return (self._forward @ rows).reshape(self.count, self.orders, -1)

    def pulled_back(self, gradients: Array) -> Array:
        """The gradient (n, nq) by the rows, from those (m, k, nq) by the samples."""
        return self._backward @ gradients.reshape(self.count * self.orders, -1)

    def quadratic(self, local: Local, nq: int) -> Quadratic:
        """The sum of the samples' models: `B^T g` and `B^T H B`."""
        size = self.orders * nq
        hessians = local.hessian[:, :size, :size].reshape(-1, self.orders, nq, self.orders, nq).swapaxes(2, 3)
        band = (self._to_band @ hessians.reshape(-1, nq * nq)).reshape(-1, WIDTH, nq, nq)
        gradient = Variables(self.pulled_back(local.gradient[:, :size]), local.gradient[:, size:].sum(0))
        border = jax.vmap(self.pulled_back, 1)(local.hessian[:, size:, :size])
        return Quadratic(local.cost.sum(), gradient, band, border, local.hessian[:, size:, size:].sum((0, 1)))

    def diagonal_band(self, curvature: Array) -> Array:
        """`B^T H B` for samples of one order, where each joint has its own `curvature` (m, nq) and meets no other."""
        nq = curvature.shape[1]
        return (self._to_band @ curvature).reshape(-1, WIDTH, nq, 1) * np.eye(nq, dtype=curvature.dtype)[None, None]
