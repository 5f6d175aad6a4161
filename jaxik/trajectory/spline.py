"""Uniform cubic B-splines over the progress `s` from 0 to 1, for one path."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import library
from jaxik._core.typing import AnyArray, Array

_NO_LENGTH = 1e-12  # keeps a repeated vertex from dividing by zero


class Spline(NamedTuple):
    """A curve within the convex hull of its control `points` (n, nq), so that clipping them keeps it within limits.

    The points' second difference is zero at each end, where the curve therefore meets them. A motion that starts with
    an acceleration has a `bend` (nq,) instead, and starts a sixth of that from its first point.
    """

    points: Array
    bend: Array | None = None

    @property
    def spans(self) -> int:
        """How many cubic pieces it has."""
        return self.points.shape[0] - 1

    def at(self, s: AnyArray, order: int = 0, steps: Array | None = None) -> Array:
        """The curve (m, nq) at `s` (m,), or a derivative by `s` up to the third.

        At the share `u` of a span it is the line between its two control points, plus `((1 - u)^3 b0 + u^3 b1) / 6` for
        the second differences `b0` and `b1` at those. Pass the `steps` between the points if they are known better.
        """
        points = self.points
        spans = self.spans
        xp = library(s)
        span = xp.clip(xp.floor(s * spans), 0, spans - 1)
        u = (s * spans - span)[:, None].astype(points.dtype)
        v = 1 - u
        span = span.astype(np.int32)
        # Differences keep a joint that does not move exactly still.
        steps = points[1:] - points[:-1] if steps is None else steps
        own = steps[span]
        bend_in = own - steps[xp.maximum(span - 1, 0)]
        bend_out = steps[xp.minimum(span + 1, spans - 1)] - own
        if self.bend is not None:
            bend_in = bend_in + (span[:, None] == 0) * self.bend[None]
        if order == 0:
            line = xp.where(u < 0.5, u, -v) * own + points[span + (u[:, 0] >= 0.5)]
            return line + (v**3 * bend_in + u**3 * bend_out) / 6
        if order == 1:
            return spans * (own + (u**2 * bend_out - v**2 * bend_in) / 2)
        if order == 2:
            return spans**2 * (v * bend_in + u * bend_out)
        return float(spans) ** 3 * (bend_out - bend_in)

    def grid(self, per_span: int) -> np.ndarray:
        """The values of `s` that cut each span into this many cells."""
        return np.linspace(0, 1, self.spans * per_span + 1)

    def midpoints(self, per_span: int) -> np.ndarray:
        """Those in the middle of the cells."""
        return midpoints(self.spans * per_span)

    def thirds(self) -> Array:
        """The third derivative (spans, nq), which is constant on each span."""
        return self.at(self.midpoints(1), 3)

    def slopes(self, per_span: int) -> Array:
        """The Bernstein coefficients (cells, 3, nq) of the first derivative on each cell, which bound it there."""
        s = self.grid(per_span)
        first = self.at(s, 1)
        second = self.at(s[:-1], 2)
        return library(first).stack([first[:-1], first[:-1] + second / (2 * len(second)), first[1:]], 1)

    def cells(self, per_span: int) -> Array:
        """The Bezier points (cells, 4, nq) of each cell, whose convex hull contains it."""
        s = self.grid(per_span)
        return hermite(self.at(s), self.at(s, 1))


def midpoints(cells: int) -> np.ndarray:
    """The values of `s` in the middle of so many equal cells."""
    return (np.arange(cells) + 0.5) / cells


def hermite(q: Array, slope: Array) -> Array:
    """The Bezier points (m - 1, 4, nq) of the cubics through `q` (m, nq) at even steps from 0 to 1, with this slope."""
    handle = slope / (3 * (len(q) - 1))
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


def resample(polyline: Array, count: int) -> Array:
    """`count` points (count, nq) at equal distances along a polyline (m, nq), whose vertices may repeat."""
    steps = jnp.diff(polyline, axis=0)
    lengths = jnp.linalg.norm(steps, axis=-1)
    wanted = lengths.sum() * np.linspace(0, 1, count, dtype=polyline.dtype)[1:-1, None]
    covered = jnp.clip((wanted - (jnp.cumsum(lengths) - lengths)[None]) / jnp.maximum(lengths, _NO_LENGTH)[None], 0, 1)
    return jnp.concatenate(
        [polyline[:1], polyline[:1] + jnp.matmul(covered, steps, precision="highest"), polyline[-1:]]
    )
