"""Time laws: the progress `s` from 0 to 1 as a function of time, for one trajectory.

`rates` (k,) are `ds/dt` at even steps of `s`, and the rate changes steadily between two of them. That is the shape of a
fastest motion, whose acceleration jumps. An `easing` (m,) is a further, smooth map from 0 to 1 after that one: a cubic
B-spline, stored as the steps between its control points, since float32 could not hold the points' third differences.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxik._core.typing import AnyArray, Array
from jaxik.spatial.vectors import safe_sqrt
from jaxik.trajectory.spline import Spline


class Progress(NamedTuple):
    """`s` (m,), and its first and second derivatives."""

    s: Array
    rate: Array
    change: Array


def times(rates: Array) -> Array:
    """When each cell's end is reached. A cell takes `2 ds / (r0 + r1)`."""
    return jnp.pad(jnp.cumsum(2 / (len(rates) - 1) / (rates[:-1] + rates[1:])), (1, 0))


def progress(rates: Array, easing: Array | None, t: Array) -> Progress:
    """The state at the times `t` (m,), which rests before the start and after the end.

    On a cell the rate changes by `(r1^2 - r0^2) / 2 ds`.
    """
    ends = times(rates)
    cells = len(rates) - 1
    k = jnp.clip(jnp.searchsorted(ends, t, side="right") - 1, 0, cells - 1)
    elapsed = t - ends[k]
    change = (rates[k + 1] - rates[k]) * (rates[k + 1] + rates[k]) * cells / 2
    slowest = jnp.minimum(rates[k], rates[k + 1])
    fastest = jnp.maximum(rates[k], rates[k + 1])
    rate = rates[k] + change * elapsed
    rate = jnp.where(rate < slowest, slowest, jnp.where(rate > fastest, fastest, rate))
    s = jnp.where(t >= ends[-1], 1, jnp.where(t < 0, 0, k.astype(t.dtype) / cells + (rates[k] + rate) / 2 * elapsed))
    if easing is not None:
        s, slope, bend = eased(easing, s)
        change = slope * change + bend * rate**2
        rate = slope * rate
    moving = (t >= 0) & (t <= ends[-1])
    return Progress(s, jnp.where(moving, rate, 0), jnp.where(moving, change, 0))


def eased(easing: Array, u: AnyArray) -> Progress:
    """The easing's value at `u` (m,), and its derivatives by `u`."""
    points = jnp.pad(jnp.cumsum(easing), (1, 0))
    points = jnp.where(points < points[-1], points / points[-1], 1)
    return Progress(*(Spline(points[:, None]).at(u, order, easing[:, None])[:, 0] for order in range(3)))


def time_at(rates: Array, easing: Array | None, s: Array) -> Array:
    """The square of the rate is linear in `s` on a cell, and its share `u` takes `2 u ds / (r0 + r)`."""
    s = s if easing is None else _before_easing(easing, s)
    cells = len(rates) - 1
    k = jnp.clip(jnp.floor(s * cells), 0, cells - 1).astype(jnp.int32)
    u = jnp.clip(s * cells - k, 0, 1)
    rate = safe_sqrt((1 - u) * rates[k] ** 2 + u * rates[k + 1] ** 2)
    return times(rates)[k] + 2 * u / cells / jnp.where(u > 0, rates[k] + rate, 1)


def _before_easing(easing: Array, s: Array) -> Array:
    """The `u` that is eased to `s`, by bisection. A last Newton step of no length gives it its derivative."""

    def halve(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, step = interval
        return middle + jnp.where(eased(easing, middle).s < s, step, -step), step / 2

    half = jnp.full(1, 0.5, easing.dtype)
    u = jax.lax.stop_gradient(jax.lax.fori_loop(0, jnp.finfo(easing.dtype).nmant, halve, (half, half / 2))[0])
    there = eased(easing, u)
    miss = s - there.s
    u += (miss - jax.lax.stop_gradient(miss)) / jnp.where(there.rate > 0, there.rate, 1)
    return jnp.where(s <= 0, 0, jnp.where(s >= 1, 1, u[0]))
