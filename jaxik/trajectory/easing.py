"""A timing with continuous acceleration and limited jerk, which leaves the path as it is.

The fastest rate of progress is averaged over a moving window of time. Each jump of its acceleration so becomes a ramp,
and a straight move becomes the S-curve that is optimal. On a curve the average may pass a limit, so the whole motion is
then stretched until bounds on each cell keep them all. Several windows are tried, and the quickest motion wins.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.trajectory import time_laws, timing
from jaxik.trajectory.spline import Spline
from jaxik.trajectory.timing import Bounds, Torques

_CELLS = 1024  # of time, at least
_PER_SPAN = 4  # on average, at least
# The windows that are tried, as multiples of a straight move's ramp, and the jerk that a ramp may take on each. A half
# leaves room to go from speeding up straight to braking, or for the jerk of a curve.
_WINDOWS = np.array([1, 2, 1, 1 / 2])
_SHARES = np.array([1, 1 / 2, 1 / 2, 1])
_CURVE_SHARE = 0.5  # of the jerk, that the path's own third derivative may take
_SLACK = 1.0005  # on the duration, for rounding
_OFF_ZERO = 1e-18  # keeps roots and their derivatives finite for a path that goes nowhere
_STEADY = 8  # the power of the stretch that counts against a motion whose rate was prescribed


def smoothest(path: Spline, bounds: Bounds, max_jerk: Array) -> tuple[Array, Array]:
    """The `rates` and `easing` of a path, with `max_jerk` (nq,) beside the other bounds."""
    thirds = abs(path.thirds())
    by_span = jnp.cbrt(_CURVE_SHARE / ((thirds / max_jerk[None]).max(1) + _OFF_ZERO))
    by_cell = jnp.pad(jnp.repeat(by_span, timing.cells_per_span(path)), 1, "edge")
    most = jnp.minimum(by_cell[:-1], by_cell[1:])
    most = most if bounds.rates is None else jnp.minimum(most, bounds.rates)
    ramp = _ramp(path, bounds, max_jerk)
    ticks = np.linspace(0, 1, max(_CELLS, _PER_SPAN * len(thirds)), dtype=thirds.dtype)

    def smoothed(window: Array, share: Array) -> tuple[Array, Array, Array]:
        acceleration = jnp.minimum(bounds.acceleration, share * jnp.minimum(max_jerk, 1 / _OFF_ZERO) * window)
        # Cruising for a whole window keeps two ramps apart: `peak (peak / a + window) = 1`.
        peak = 2 / (window + jnp.sqrt(window**2 + 4 / _on_a_line(path, acceleration)))
        slower = bounds._replace(acceleration=acceleration, rates=jnp.minimum(most, peak))
        rates = timing.fastest_rates(path, slower, window)
        fastest = time_laws.times(rates)[-1]
        window = jnp.maximum(window, fastest / len(ticks))
        t = ticks * (fastest + window)
        easing = time_laws.progress(rates, None, t).s - time_laws.progress(rates, None, t - window).s
        easing = jnp.pad(easing[1:-1], 1)
        easing /= easing.sum()
        duration = _SLACK * _least_duration(path, easing, bounds, max_jerk)
        if bounds.rates is None:
            return duration, easing, duration
        stretch = jnp.maximum(duration / t[-1], 1)
        return stretch * t[-1], easing, stretch**_STEADY * t[-1]

    durations, easings, scores = jax.vmap(smoothed)(
        ramp * _WINDOWS.astype(ramp.dtype), jnp.asarray(_SHARES, ramp.dtype)
    )
    best = scores.argmin()
    return jnp.where((max_jerk > 0).all(), jnp.full(2, 1 / durations[best]), jnp.nan), easings[best]


def _on_a_line(path: Spline, limit: Array) -> Array:
    """The joints' `limit` (nq,) on some derivative as one on that of the progress, were the path straight."""
    travel = abs(jnp.diff(path.points, axis=0)).sum(0)
    return 1 / ((travel / jnp.maximum(limit, _OFF_ZERO)).max() + _OFF_ZERO)


def _ramp(path: Spline, bounds: Bounds, max_jerk: Array) -> Array:
    """For how long [s] a straight move builds up its acceleration: `min(a / j, (v / j)^1/2, (1 / 2j)^1/3)`."""
    v, a, j = (_on_a_line(path, limit) for limit in (bounds.velocity, bounds.acceleration, max_jerk))
    v = v if bounds.rates is None else jnp.minimum(v, bounds.rates.max())
    return jnp.stack([a / j, jnp.sqrt(v / j), jnp.cbrt(0.5 / j)]).min()


def _least_duration(path: Spline, easing: Array, bounds: Bounds, max_jerk: Array) -> Array:
    """The duration `T` at which the eased path keeps its limits: a derivative of order `k` falls as `T^-k`.

    Between two samples `h` apart, with jerk at most `J`, acceleration is at most `(|a0| + |a1| + J h) / 2`, and
    velocity exceeds the greater of its samples by at most `J h^2 / 8`.
    """
    h = 1 / len(easing)
    s, rate, change = time_laws.eased(easing, np.linspace(0, 1, len(easing) + 1, dtype=easing.dtype))
    slope = path.at(s, 1)
    bend = path.at(s, 2)
    jerk = _jerk_bound(path, easing, s, slope, bend)
    velocity = abs(slope * rate[:, None])
    velocity = jnp.maximum(velocity[:-1], velocity[1:]) + jerk * h**2 / 8
    acceleration = abs(bend * rate[:, None] ** 2 + slope * change[:, None])
    acceleration = (acceleration[:-1] + acceleration[1:] + jerk * h) / 2

    def use(peaks: Array, limit: Array) -> Array:
        return (peaks.max(0) / jnp.maximum(limit, _OFF_ZERO)).max() + _OFF_ZERO

    squared = use(acceleration, bounds.acceleration)
    if bounds.torques is not None:
        squared = jnp.maximum(squared, _torque_use(bounds.torques, time_laws.Progress(s, rate, change)))
    return jnp.stack([use(velocity, bounds.velocity), jnp.sqrt(squared), jnp.cbrt(use(jerk, max_jerk))]).max()


def _jerk_bound(path: Spline, easing: Array, s: Array, slope: Array, bend: Array) -> Array:
    """On each cell (cells, nq): `|q'''| |s'|^3 + 3 |q''| |s'| |s''| + |q'| |s'''|`, each at its greatest."""
    cells = float(len(easing))
    steps = jnp.pad(easing, 1, "edge")[:, None]
    bends = jnp.diff(steps, axis=0)
    rate = cells * jnp.maximum(steps[1:-1], jnp.maximum(steps[:-2] + steps[1:-1], steps[1:-1] + steps[2:]) / 2)
    change = cells**2 * jnp.maximum(abs(bends[:-1]), abs(bends[1:]))
    jolt = cells**3 * abs(jnp.diff(bends, axis=0))

    thirds = abs(path.thirds())
    span = jnp.clip(jnp.floor(s * len(thirds)), 0, len(thirds) - 1).astype(jnp.int32)
    third = jnp.maximum(thirds[span[:-1]], thirds[span[1:]])
    third = jnp.where(jnp.diff(span)[:, None] > 1, thirds.max(0, keepdims=True), third)
    length = rate / cells
    second = (abs(bend[:-1]) + abs(bend[1:]) + third * length) / 2
    first = (abs(slope[:-1]) + abs(slope[1:]) + second * length) / 2
    return third * rate**3 + 3 * second * rate * change + first * jolt


def _torque_use(torques: Torques, progress: time_laws.Progress) -> Array:
    """The least `T^2` with `|dynamic / T^2 + static| <= limit`.

    A peak between two samples is taken to rise above them by no more than the lesser of the steps to each side.
    """
    grid = np.linspace(0, 1, len(torques.static), dtype=progress.s.dtype)
    inertial, velocity, static = (jax.vmap(jnp.interp, (None, None, 1), 1)(progress.s, grid, x) for x in torques[:3])
    dynamic = inertial * progress.change[:, None] + velocity * progress.rate[:, None] ** 2
    use = abs(dynamic) / (torques.limit[None] - jnp.sign(dynamic) * static)
    rise = jnp.diff(use, axis=0)
    return (jnp.maximum(use[1:-2], use[2:-1]) + jnp.maximum(jnp.minimum(rise[:-2], -rise[2:]), 0)).max()
