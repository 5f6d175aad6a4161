"""The step of a problem whose variables form a sequence, in which each block meets only its next few neighbours.

A symmetric matrix of `n` by `n` blocks of size `k` is stored as its `band` (n, w, k, k): `band[i, d]` is the block in
row `i + d` and column `i`. Work and memory grow with `n`, where a dense solve's would grow with its cube.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array

_GROUP = 32  # variables that are eliminated at once, at most. Fewer would cost more in calls than they save in work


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

    They are NaN unless `H` is positive definite on those. Taken a group of blocks at a time it is block tridiagonal,
    with `A` on its diagonal and `B` before that, and Cholesky's factor has `C = B L_before^-T` and `L L^T = A - C C^T`.
    """
    count, width, size, _ = band.shape
    group = max(width - 1, _GROUP // size)
    rows = -(-count // group), group * size
    extra = -count % group
    mask = jnp.pad(free, ((0, extra), (0, 0))).reshape(rows)
    b = jnp.pad(jnp.where(free[None], b, 0), ((0, 0), (0, extra), (0, 0))).reshape(-1, *rows).swapaxes(0, 1)

    def eliminate(before: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        coupling, y = before
        diagonal, below, b = row
        factor = jax.lax.linalg.cholesky(diagonal - lanes.dot(coupling, coupling.T), symmetrize_input=False)
        right = jnp.concatenate([below, b - lanes.dot(y, coupling.T)])
        solved = jax.lax.linalg.triangular_solve(factor, right, lower=True, transpose_a=True)
        coupling, y = jnp.split(solved, [len(below)])
        return (coupling, y), (factor, coupling, y)

    def substitute(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        factor, coupling, y = row
        x = jax.lax.linalg.triangular_solve(factor, y - lanes.dot(later, coupling), lower=True)
        return x, x

    diagonal, below = _grouped(band, group)
    # Raising the diagonal by its own rounding error keeps the matrix positive definite.
    identity = np.eye(rows[1], dtype=band.dtype)[None]
    raised = diagonal * (1 + 4 * jnp.finfo(band.dtype).eps * identity)
    diagonal = jnp.where(mask[:, :, None] & mask[:, None], raised, identity)
    below = jnp.where(jnp.pad(mask[1:], ((0, 1), (0, 0)))[:, :, None] & mask[:, None], below, 0)
    nothing = jnp.zeros_like(below[0]), jnp.zeros_like(b[0])
    _, factors = jax.lax.scan(eliminate, nothing, (diagonal, below, b))
    _, x = jax.lax.scan(substitute, nothing[1], factors, reverse=True)
    return x.swapaxes(0, 1).reshape(-1, count + extra, size)[:, :count]


def _grouped(band: Array, group: int) -> tuple[Array, Array]:
    """For each group of blocks: the lower triangle of its own matrix (g, group k, group k), and the matrix below it."""
    count, width, size, _ = band.shape
    padded = jnp.pad(band, ((0, -count % group), (0, 2 * group + 1 - width), (0, 0), (0, 0)))
    # Reading the columns back one block shorter moves each down by its number.
    skewed = padded.reshape(-1, group * (2 * group + 1), size, size)[:, : 2 * group**2]
    blocks = skewed.reshape(-1, group, 2, group, size, size).transpose(2, 0, 3, 4, 1, 5)
    diagonal, below = blocks.reshape(2, -1, group * size, group * size)
    return diagonal, below
