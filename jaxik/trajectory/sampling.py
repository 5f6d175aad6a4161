"""From a spline's variables to samples of it, and from costs at those samples back to a banded quadratic model.

A sample depends on four neighbouring control points. So the Hessian of a sum over samples is a band of four blocks.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxik._core.typing import Array

WIDTH = 4


class Variables(NamedTuple):
    """What is optimised: the `rows` (n, nq) that a spline is made of, and its `duration` (1,) [s], or (0,) for none."""

    rows: Array
    duration: Array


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


class Sampling:
    """A linear map from `count` rows to samples (m, k), each of which reads four rows from its `first` (m,).

    Args:
        read: The map itself, for NumPy rows (count, columns). It gives (m, k, columns).
    """

    def __init__(
        self, read: Callable[[np.ndarray], np.ndarray], first: np.ndarray, count: int, dtype: np.dtype
    ) -> None:
        self.windows = np.clip(first, 0, count - WIDTH).astype(np.int32)[:, None] + np.arange(WIDTH, dtype=np.int32)
        # No window has two rows that are four apart, so one reading finds the weights of all those rows at once.
        by_class = np.asarray(read(np.eye(WIDTH)[np.arange(count) % WIDTH]))
        weights = np.take_along_axis(by_class, self.windows[:, None] % WIDTH, 2)
        self.weights = weights.astype(dtype)

        # For each row: the samples that read it, and their weights on it and on the three rows after it.
        rows = self.windows.ravel()
        order = np.argsort(rows, kind="stable")
        sample, place = np.divmod(order, WIDTH)
        slot = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        self.readers = np.zeros((count, slot.max() + 1), np.int32)
        self.readers[rows[order], slot] = sample
        onward = np.zeros((*self.readers.shape, WIDTH, weights.shape[1]))
        padded = np.pad(weights, ((0, 0), (0, 0), (0, WIDTH)))
        onward[rows[order], slot] = padded[sample[:, None], :, place[:, None] + np.arange(WIDTH)]
        self.own = onward[:, :, 0].astype(dtype)
        self.products = np.einsum("nrdk,nrl->ndrkl", onward, onward[:, :, 0]).reshape(count, WIDTH, -1).astype(dtype)

    def read(self, rows: Array) -> Array:
        """The samples (m, k, nq)."""
        return (self.weights[..., None] * rows[self.windows][:, None]).sum(2)

    def pulled_back(self, gradients: Array) -> Array:
        """The gradient (n, nq) by the rows, from those (m, k, nq) by the samples."""
        return (self.own[..., None] * gradients[self.readers]).sum((1, 2))

    def quadratic(self, local: Local, nq: int) -> Quadratic:
        """The sum of the samples' models: `B^T g` and `B^T H B`, for the map `B`."""
        count, orders, _ = self.weights.shape
        size = orders * nq
        hessians = local.hessian[:, :size, :size].reshape(count, orders, nq, orders, nq).swapaxes(2, 3)
        hessians = hessians[self.readers].reshape(len(self.readers), -1, nq * nq)
        band = (self.products[..., None] * hessians[:, None]).sum(2).reshape(-1, WIDTH, nq, nq)
        gradient = self.pulled_back(local.gradient[:, :size].reshape(count, orders, nq))
        mixed = local.hessian[:, size:, :size].reshape(count, local.gradient.shape[1] - size, orders, nq)
        border = jax.vmap(self.pulled_back, 1)(mixed)
        corner = local.hessian[:, size:, size:].sum((0, 1))
        return Quadratic(local.cost.sum(), Variables(gradient, local.gradient[:, size:].sum(0)), band, border, corner)

    def diagonal_band(self, curvature: Array) -> Array:
        """`B^T H B` for samples of one order, where each joint has its own `curvature` (m, nq) and meets no other."""
        diagonals = (self.products[..., None] * curvature[self.readers][:, None]).sum(2)
        return diagonals[..., None] * np.eye(curvature.shape[1], dtype=curvature.dtype)[None, None]
