"""Uniform cubic B-splines over the progress `s` from 0 to 1, for one path of control points (n, nq).

Mirrored points beyond each end make the curve start and end at its first and last control point. It stays within the
convex hull of them all, so clipping those to joint limits keeps the whole path within the limits.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import library
from jaxik._core.typing import AnyArray, Array

_NO_LENGTH = 1e-12  # keeps a repeated vertex from dividing by zero


def evaluate(points: Array, s: AnyArray, order: int = 0, steps: Array | None = None) -> Array:
    """The path (m, nq) at `s` (m,), or its first or second derivative by `s`.

    At the share `u` of a span it is the line between its two control points, plus `((1 - u)^3 b0 + u^3 b1) / 6` for the
    second differences `b0` and `b1` at those. Pass the `steps` between the points where they are known more exactly.
    """
    xp = library(s)
    spans = len(points) - 1
    span = xp.clip(xp.floor(s * spans), 0, spans - 1)
    u = (s * spans - span)[:, None].astype(points.dtype)
    span = span.astype(np.int32)
    # Differences keep a joint that does not move exactly still.
    steps = jnp.diff(points, axis=0) if steps is None else steps
    before = steps[xp.maximum(span - 1, 0)]
    own = steps[span]
    after = steps[xp.minimum(span + 1, spans - 1)]
    bend_in = own - before
    bend_out = after - own
    v = 1 - u
    if order == 0:
        line = xp.where(u < 0.5, u, -v) * own + points[span + (u[:, 0] >= 0.5)]
        return line + (v**3 * bend_in + u**3 * bend_out) / 6
    if order == 1:
        return spans * (own + (u**2 * bend_out - v**2 * bend_in) / 2)
    return spans**2 * (v * bend_in + u * bend_out)


def thirds(points: Array) -> Array:
    """The third derivative (spans, nq), which is constant on each span."""
    steps = jnp.diff(points, axis=0)
    return float(len(steps)) ** 3 * jnp.diff(jnp.pad(steps, ((1, 1), (0, 0)), "edge"), 2, axis=0)


def grid(points: Array, per_span: int) -> np.ndarray:
    """The values of `s` that cut each span into this many cells."""
    return np.linspace(0, 1, (len(points) - 1) * per_span + 1)


def slopes(points: Array, per_span: int) -> Array:
    """The Bernstein coefficients (cells, 3, nq) of the first derivative on each cell, which bound it there."""
    s = grid(points, per_span)
    first = evaluate(points, s, 1)
    second = evaluate(points, s[:-1], 2)
    return jnp.stack([first[:-1], first[:-1] + second / (2 * len(second)), first[1:]], 1)


def cells(points: Array, per_span: int) -> Array:
    """The Bezier points (cells, 4, nq) of each cell, whose convex hull contains it."""
    s = grid(points, per_span)
    q = evaluate(points, s)
    handle = evaluate(points, s, 1) / (3 * (len(s) - 1))
    return jnp.stack([q[:-1], q[:-1] + handle[:-1], q[1:] - handle[1:], q[1:]], 1)


def on_cell(cell: Array, u: Array) -> Array:
    """The point (nq,) at `u`, from 0 to 1, of the Bezier curve `cell` (4, nq), by de Casteljau's rule."""
    while len(cell) > 1:
        cell = cell[:-1] + u * (cell[1:] - cell[:-1])
    return cell[0]


def through(waypoints: Array) -> Array:
    """The control points of the natural spline that passes `waypoints` (n, nq) at even steps of `s`.

    They solve `(p[i - 1] + 4 p[i] + p[i + 1]) / 6 = waypoints[i]`.
    """

    def jacobi(_: Array, points: Array) -> Array:
        inner = waypoints[1:-1]
        return points.at[1:-1].set(inner + ((inner - points[:-2]) + (inner - points[2:])) / 4)

    # Each Jacobi sweep of this tridiagonal system halves the error.
    return jax.lax.fori_loop(0, jnp.finfo(waypoints.dtype).nmant, jacobi, waypoints)


def fitting(count: int, s: np.ndarray) -> np.ndarray:
    """The matrix (count, m) from shifts of the path at `s` (m,) to the best shifts of its inner control points."""
    with jax.ensure_compile_time_eval():
        basis = np.asarray(evaluate(jnp.eye(count), s), float)
    return np.pad(np.linalg.pinv(basis[:, 1:-1]), ((1, 1), (0, 0)))


def resample(polyline: Array, count: int) -> Array:
    """`count` points (count, nq) at equal distances along a polyline (m, nq), whose vertices may repeat."""
    steps = jnp.diff(polyline, axis=0)
    lengths = jnp.linalg.norm(steps, axis=-1)
    wanted = lengths.sum() * np.linspace(0, 1, count, dtype=polyline.dtype)[1:-1, None]
    covered = jnp.clip((wanted - (jnp.cumsum(lengths) - lengths)[None]) / jnp.maximum(lengths, _NO_LENGTH)[None], 0, 1)
    return jnp.concatenate(
        [polyline[:1], polyline[:1] + jnp.matmul(covered, steps, precision="highest"), polyline[-1:]]
    )
