"""How fast a path can be run within limits on velocity, acceleration and torque, from rest to rest.

As in TOPP-RA (Pham and Pham, 2018), the square `x` of the rate of progress is linear in `s` on each cell of a grid.
A joint's velocity is `q' sqrt(x)`, and its acceleration `q'' x + q' x' / 2` is then a quadratic on the cell.
Bounding its Bernstein coefficients, and not its samples, makes the limits hold at every instant.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.trajectory.spline import Spline

# The duration's excess over the optimum shrinks with the cells' length, beside the path's and beside a span's.
_CELLS = 256  # at least
_PER_SPAN = 16  # for a winding path, unless that makes more than `_MANY_CELLS`
_MANY_CELLS = 2048
_LEAST_PER_SPAN = 4
_FASTEST = 1e12  # [1/s^2], the x of a path that goes nowhere
_ROUNDING = 4  # [eps]
_WINDOW = 64  # cells to each side, over which a slow place may hold the rate down


class Torques(NamedTuple):
    """The joints' efforts `inertial s'' + velocity s'^2 + static` (2 cells + 1, nq), and their `limit` (nq,).

    They are sampled at the ends and the middle of each cell.
    """

    inertial: Array
    velocity: Array
    static: Array
    limit: Array


class Bounds(NamedTuple):
    """What a timing keeps: the joints' `velocity` and `acceleration` (nq,), and the path's `rates` (cells + 1,)."""

    velocity: Array
    acceleration: Array
    rates: Array | None = None
    torques: Torques | None = None


class _Rows(NamedTuple):
    """`lower <= steady x + gain (y - x) <= upper` (cells, rows), for `x` and `y` at the start and end of a cell."""

    steady: Array
    gain: Array
    lower: Array
    upper: Array


def cells_per_span(path: Spline) -> int:
    """The grid on which a path is timed."""
    spans = path.spans
    return max(_LEAST_PER_SPAN, min(_PER_SPAN, _MANY_CELLS // spans), -(-_CELLS // spans))


def fastest_rates(path: Spline, bounds: Bounds, dwell: Array | None = None) -> Array:
    """The rates of progress (cells + 1,) [1/s].

    With `dwell` [s], the path is at its slowest for that long round each place that holds it back.
    """
    per_span = cells_per_span(path)
    first = path.slopes(per_span)
    second = path.at(path.grid(per_span), 2)
    rows = _acceleration_rows(first, second, bounds.acceleration)
    if bounds.torques is not None:
        rows = _Rows(*map(jnp.hstack, zip(rows, _torque_rows(bounds.torques), strict=True)))
    rows = _with_positive_gains(rows)

    ceiling = _ceiling(rows, _ratio(bounds.velocity[None] ** 2, (first**2).max(1)).min(-1))
    if bounds.rates is not None:
        ceiling = jnp.minimum(ceiling, bounds.rates**2)
    if dwell is not None:
        ceiling = _widened(ceiling, dwell)

    x = lanes.on_cpu(_passes, rows, ceiling)
    valid = (bounds.velocity >= 0).all() & (bounds.acceleration > 0).all() & jnp.isfinite(path.points).all()
    # The slack covers rounding, which the difference of neighbouring x magnifies.
    return jnp.where(valid, jnp.pad(jnp.sqrt(x[1:]), 1) * (1 - 2 * len(x) * jnp.finfo(x.dtype).eps), jnp.nan)


def _passes(rows: _Rows, ceiling: Array) -> Array:
    """`x` (cells,). A backward pass finds those from which the path can still stop, and a forward one speeds up."""

    def brake(y: Array, cell: tuple[_Rows, Array]) -> tuple[Array, Array]:
        row, most = cell
        return jnp.minimum(_ratio(row.gain * y - row.lower, row.gain - row.steady).min(), most), y

    def speed_up(x: Array, cell: tuple[_Rows, Array]) -> tuple[Array, Array]:
        row, most = cell
        # Where a joint turns back its gain vanishes, and rounding must not leave its row less than no room.
        room = jnp.maximum(row.upper + (row.gain - row.steady) * x, _ROUNDING * jnp.finfo(x.dtype).eps * row.upper)
        y = _ratio(room, jnp.where(row.steady <= row.gain, row.gain, 0)).min()
        return jnp.minimum(y, most), x

    _, controllable = jax.lax.scan(brake, ceiling[-1], (rows, ceiling[:-1]), reverse=True)
    return jax.lax.scan(speed_up, ceiling[0], (rows, controllable))[1]


def _acceleration_rows(first: Array, second: Array, limit: Array) -> _Rows:
    """The Bernstein coefficients of `q'' x + q' x' / 2`, where `x' = (y - x) / ds`."""
    start = second[:-1]
    end = second[1:]
    steady = jnp.hstack([start, (start + end) / 2, end])
    gain = jnp.hstack([0 * start, start / 2, end]) + first.reshape(steady.shape) * len(first) / 2
    upper = jnp.broadcast_to(jnp.tile(limit, 3), steady.shape)
    return _Rows(steady, gain, -upper, upper)


def _torque_rows(torques: Torques) -> _Rows:
    """The same for the parabola through a cell's three samples. What that leaves out falls with the cell's cube."""

    def bernstein(start: Array, middle: Array, end: Array) -> Array:
        return jnp.hstack([start, 2 * middle - (start + end) / 2, end])

    inertial, velocity, static = ((x[:-1:2], x[1::2], x[2::2]) for x in torques[:3])
    gain = bernstein(*inertial) * len(inertial[0]) / 2 + bernstein(0 * velocity[0], velocity[1] / 2, velocity[2])
    limit = jnp.tile(torques.limit, 3)[None]
    return _Rows(bernstein(*velocity), gain, -limit - bernstein(*static), limit - bernstein(*static))


def _with_positive_gains(rows: _Rows) -> _Rows:
    """The rows, negated where their gain is negative, and with an open side closed far away."""
    turned = rows.gain < 0
    lower = jnp.maximum(jnp.where(turned, -rows.upper, rows.lower), -_FASTEST)
    upper = jnp.minimum(jnp.where(turned, -rows.lower, rows.upper), _FASTEST)
    return _Rows(jnp.where(turned, -rows.steady, rows.steady), abs(rows.gain), lower, upper)


def _ceiling(rows: _Rows, by_velocity: Array) -> Array:
    """The maximum velocity curve (cells + 1,): the greatest `x` from which some `y` keeps all of a cell's rows."""
    both, leaving = lanes.on_cpu(_bounds_of_cell, rows, rank=1)
    both = jnp.minimum(by_velocity, both)
    return jnp.pad(jnp.minimum(both[:-1], jnp.minimum(both, leaving)[1:]), 1)


def _bounds_of_cell(rows: _Rows) -> tuple[Array, Array]:
    """The most that one cell's rows allow of both `x` and `y`, and of `x` alone.

    Row `i` bounds `y` from below and row `j` from above, and they leave room while
    `(steady_j gain_i - steady_i gain_j) x <= upper_j gain_i - lower_i gain_j`. A row that grows with both `x` and `y`
    bounds both by its steady rate instead, since a high `x` could otherwise force the path to stop.
    """
    grows = rows.steady > rows.gain

    def against(least: Array, i: _Rows) -> tuple[Array, None]:
        closing = jnp.where((i.steady > i.gain) | grows, 0, rows.steady * i.gain - i.steady * rows.gain)
        return jnp.minimum(least, _ratio(rows.upper * i.gain - i.lower * rows.gain, closing)), None

    leaving, _ = jax.lax.scan(against, jnp.full_like(rows.gain, _FASTEST), rows)
    return _ratio(rows.upper, jnp.where(grows, rows.steady, 0)).min(), leaving.min()


def _widened(ceiling: Array, dwell: Array) -> Array:
    """Each value of the `ceiling` spread over the cells that its own rate covers in half the `dwell`."""
    offsets = np.arange(-_WINDOW, _WINDOW + 1, dtype=np.int32)[None]
    around = ceiling[np.clip(np.arange(len(ceiling), dtype=np.int32)[:, None] + offsets, 0, len(ceiling) - 1)]
    return jnp.where(offsets**2 <= around * (dwell * len(ceiling) / 2) ** 2, around, _FASTEST).min(1)


def _ratio(limit: Array, demand: Array) -> Array:
    """`limit / demand`, at most `_FASTEST`, with a finite gradient where there is no demand or no limit."""
    binds = demand * _FASTEST > limit
    return jnp.where(binds, jnp.where(binds, limit, 0) / jnp.where(binds, demand, 1), _FASTEST)
