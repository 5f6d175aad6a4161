"""Damped least squares without constraints: `argmin |b + A x|^2 + damping |x|^2`, for A (m, n) and b (m,)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.derivatives import changing_as
from jaxik._core.typing import Array
from jaxik.spatial.vectors import safe_sqrt

# Takes A, b and the damping, and gives x.
LeastSquares = Callable[[Array, Array, Array], Array]

# iTaSC's constants, which Blender's recordings bear out.
GAIN = 0.8  # the share of the error that one step removes
_CAP = 0.52  # [rad] that one singular direction may turn any joint


@jax.custom_jvp
def by_columns(A: Array, b: Array, damping: Array) -> Array:
    """By the normal equations, `x = -(A^T A + damping I)^-1 A^T b`. Each column may have its own damping."""
    return -lanes.solve_positive(_damped(lanes.dot(A.T, A), damping), lanes.dot(b, A))


@by_columns.defjvp
def _by_columns_jvp(given: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[Array, Array]:
    """`dx = -(A^T A + damping I)^-1 dg`, for the gradient `g` at `x`. That spares the change of `A^T A`."""
    A, _, damping = given
    x = by_columns(*given)
    _, change = jax.jvp(lambda A, b, damping: lanes.dot(b + lanes.dot(A, x), A) + damping * x, given, changes)
    return x, -lanes.solve_positive(_damped(lanes.dot(A.T, A), damping), change)


def by_rows(A: Array, b: Array, damping: Array) -> Array:
    """As `x = -A^T (A A^T + damping I)^-1 b`. It is cheaper with few rows, but noisy where a large residual remains."""
    return -lanes.dot(lanes.solve_positive(_damped(lanes.dot(A, A.T), damping), b), A)


def newton(A: Array, b: Array, damping: Array, hessian: Array) -> Array:
    """With the term `x^T H x` too: `x = -(A^T A + H + damping I)^-1 A^T b`; NaN if the sum has no minimum."""
    matrix = _damped(lanes.dot(A.T, A), damping) + hessian
    return jnp.where(lanes.is_positive(matrix), -lanes.solve_positive(matrix, lanes.dot(b, A)), jnp.nan)


def dls(A: Array, b: Array, damping: Array, *, most: Array, threshold: Array) -> Array:
    """iTaSC's damped least squares, which adds `most (1 - (s / threshold)^2)` for each singular value `s` below it."""
    left, values, right = lanes.svd(A)
    nearness = jnp.maximum(0, 1 - (values / jnp.maximum(threshold, jnp.finfo(A.dtype).eps)) ** 2)
    x = _capped_sum(left, values / (values**2 + most * nearness + damping), right, b, _CAP)
    return x + changing_as(_unseen, jnp.zeros_like(x), A, b, damping, left, values, right)


def sdls(A: Array, b: Array, damping: Array, *, groups: np.ndarray) -> Array:
    """Selectively damped least squares (Buss and Kim, 2005). `groups` (m,) numbers the effector of each row.

    The cap of direction `i` shrinks by `min(1, N / M)`: `N = s_i sum_g |u_i,g|` is how far it moves the effectors, and
    `M = sum_j |v_ij| sum_g |A_gj|` how far its joints would if none undid another.
    """
    left, values, right = lanes.svd(A)

    def summed_lengths(columns: Array) -> Array:
        squares = jnp.zeros((groups.max(initial=0) + 1, columns.shape[1]), columns.dtype).at[groups].add(columns**2)
        return safe_sqrt(squares).sum(0)

    together = summed_lengths(left) * values
    apart = lanes.dot(abs(right), summed_lengths(A))
    caps = _CAP * jnp.where(together < apart, together / jnp.where(apart > 0, apart, 1), 1)
    x = _capped_sum(left, values / (values**2 + damping), right, b, caps)
    return x + changing_as(_unseen, jnp.zeros_like(x), A, b, damping, left, values, right)


def _damped(gram: Array, damping: Array) -> Array:
    """`gram + damping I`. Raising the diagonal by its own rounding error as well keeps it positive definite."""
    raised = gram * (1 + 8 * jnp.finfo(gram.dtype).eps) + jnp.reshape(damping, (1, -1))
    return jnp.where(np.eye(len(gram), dtype=bool), raised, gram)


def _capped_sum(left: Array, gains: Array, right: Array, b: Array, caps: Array | float) -> Array:
    """`sum_i -GAIN gain_i (u_i . b) v_i`, with each term shortened until no coordinate exceeds its cap."""
    lengths = -GAIN * gains * lanes.dot(b, left)
    longest = caps / jnp.maximum(abs(right).max(-1), jnp.finfo(b.dtype).eps)
    return lanes.dot(jnp.clip(lengths, -longest, longest), right)


def _unseen(_: Array, A: Array, b: Array, damping: Array, left: Array, values: Array, right: Array) -> Array:
    """The plain step less the same by singular values: zero, with the derivative that equal values hide from those."""
    plain = by_rows if len(b) <= right.shape[1] else by_columns
    return GAIN * (plain(A, b, damping) + lanes.dot(values / (values**2 + damping) * lanes.dot(b, left), right))
