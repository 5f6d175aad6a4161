"""The step of a problem whose variables form a sequence, in which each block meets only its next few neighbours.

A symmetric matrix of `n` by `n` blocks of size `k` is stored as its `band` (n, w, k, k): `band[i, d]` is the block in
row `i + d` and column `i`. Work and memory grow with `n`, where a dense solve's would grow with its cube.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array

# Up to these sizes a CPU's kernel is faster than LAPACK's calls, and compiles as soon.
_KERNEL_BLOCK = 12
_KERNEL_ENTRIES = 100_000


def times(band: Array, x: Array) -> Array:
    """The matrix times `x` (n, k)."""
    count, width = band.shape[:2]
    padded = jnp.pad(x, ((0, width), (0, 0)))
    total = jnp.zeros_like(x)
    for d in range(width):
        total += (band[:, d] * padded[d : d + count, :, None]).sum(1)
        if d:
            total += jnp.pad((band[:, d] * x[:, None]).sum(2), ((d, 0), (0, 0)))[:count]
    return total


def solve(band: Array, b: Array, free: Array) -> Array:
    """The solutions (r, n, k) of `H x = b` (r, n, k) for the `free` variables (n, k), with zero for the others.

    They are NaN unless `H` is positive definite on those.
    """
    count, width, size, _ = band.shape
    padded = jnp.pad(free, ((0, width), (0, 0)))
    free = jnp.hstack([padded[d : d + count] for d in range(width)])
    arguments = band.reshape(count, -1, size), b.swapaxes(0, 1), free
    small = size <= _KERNEL_BLOCK and band.size <= _KERNEL_ENTRIES
    return (lanes.on_cpu(_by_cholesky, *arguments) if small else _by_cholesky(*arguments)).swapaxes(0, 1)


def _by_cholesky(columns: Array, b: Array, free: Array) -> Array:
    """The solutions (n, r, k) for the band's `columns` (n, w k, k), of whose rows some (n, w k) are `free`.

    A column that is `A` on the diagonal and `B` below it has `L L^T = A` and `C = B L^-T` in the factor. It then takes
    `C C^T` from the next columns, and `C y` from their right-hand sides, for `L y = b`.
    """
    size = columns.shape[2]
    below = columns.shape[1] - size
    identity = np.eye(size + below, size, dtype=b.dtype)

    def eliminate(taken: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], Any]:
        column, b, free = row
        # Raising the diagonal by its own rounding error keeps the matrix positive definite.
        column *= 1 + 4 * jnp.finfo(b.dtype).eps * identity
        column = jnp.where(free[:, None] & free[None, :size], column, identity)
        b = jnp.where(free[None, :size], b, 0)
        from_matrix = jnp.pad(taken[0], (0, size))
        from_b = jnp.pad(taken[1], ((0, 0), (0, size)))
        column = jnp.concatenate([column - from_matrix[:, :size], b - from_b[:, :size]])
        L = jax.lax.linalg.cholesky(column[:size], symmetrize_input=False)
        C, y = jnp.split(jax.lax.linalg.triangular_solve(L, column[size:], lower=True, transpose_a=True), [below])
        return (from_matrix[size:, size:] + lanes.dot(C, C.T), from_b[:, size:] + lanes.dot(y, C.T)), (L, C, y)

    def substitute(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        L, C, y = row
        x = jax.lax.linalg.triangular_solve(L, y - lanes.dot(later, C), lower=True)
        return jnp.concatenate([x, later[:, :-size]], 1), x

    nothing = jnp.zeros((below, below), b.dtype), jnp.zeros((b.shape[1], below), b.dtype)
    _, factors = jax.lax.scan(eliminate, nothing, (columns, b, free))
    return jax.lax.scan(substitute, nothing[1], factors, reverse=True)[1]
