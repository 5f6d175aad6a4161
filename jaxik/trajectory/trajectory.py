"""The trajectory: a smooth path through joint space, and the rate at which it is run."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_finite, is_traced
from jaxik._core.batches import Record
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, float_dtype, pytree
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.spatial import rotations
from jaxik.trajectory import spline
from jaxik.trajectory.timing import fastest_rates

_BLOCK = 512  # samples in one call: about half a second at a controller's 1 kHz
_LENGTH_CELLS = 8  # of the midpoint rule on each span, whose error falls with their square


class Samples(NamedTuple):
    """Times (m,) [s], and the configurations, velocities and accelerations (..., m, nq) at them."""

    times: AnyArray
    q: AnyArray
    velocity: AnyArray
    acceleration: AnyArray


@pytree
class Trajectory(Record):
    """A cubic B-spline through joint space, with a timing.

    The path has continuous curvature, runs from the first control point to the last, and stays within their convex
    hull. In time, velocity is continuous and acceleration is bounded.

    Attributes:
        points: The control points (..., n, nq) [rad or m].
        rates: The rate of progress (..., k) [1/s] at even steps along the path. By default it takes one second at a
            steady rate; `timed` finds rates that start and end at rest.

    >>> move = Trajectory.through([[0.0], [1.0]]).timed(max_velocity=1.0, max_acceleration=2.0)
    >>> round(float(move.duration), 2), move.resample(100).q.shape
    (1.5, (152, 1))
    """

    points: ArrayField = data(None, None)
    rates: ArrayField = data(None, default=(1.0, 1.0))

    def _check(self) -> None:
        if self.points.shape[-2] < 2 or self.rates.shape[-1] < 2:
            raise JaxikError("a trajectory needs at least two points, shaped (..., n, nq), and two rates")

    @staticmethod
    def through(waypoints: ArrayLike) -> Trajectory:
        """The spline that passes `waypoints` (..., n, nq) at even steps of progress. It may overshoot between them."""
        points = Trajectory(waypoints).points
        return Trajectory(_each(spline.through, "(n,q)->(n,q)", points))

    @staticmethod
    def line(start: ArrayLike, goal: ArrayLike, points: int = 24) -> Trajectory:
        """The straight path between configurations (..., nq), with this many control points to optimise."""
        start, goal = jnp.broadcast_arrays(as_array(start, (None,), "start"), as_array(goal, (None,), "goal"))
        return Trajectory(jnp.linspace(start, goal, points, axis=-2))

    @property
    def duration(self) -> Array:
        """The time (...) [s] from start to end."""
        return _each(_times, "(k)->(k)", self.rates)[..., -1]

    @property
    def length(self) -> Array:
        """The length (...) of the path in joint space."""
        return _each(_length, "(n,q)->()", self.points)

    def path(self, s: ArrayLike) -> Array:
        """The configurations (..., *s.shape, nq) at the progress `s`, from 0 to 1, whatever the timing."""
        q = _each(_path, "(n,q),(m)->(m,q)", self.points, jnp.ravel(jnp.asarray(s)))
        return q.reshape(*q.shape[:-2], *np.shape(s), q.shape[-1])

    def sample(self, time: ArrayLike) -> Samples:
        """The state (..., *time.shape, nq) at `time` [s]. Before the start and after the end it rests there."""
        t = jnp.asarray(time)
        states = _each(_at, "(n,q),(k),(m)->(m,q),(m,q),(m,q)", self.points, self.rates, t.ravel())
        return Samples(t, *(x.reshape(*x.shape[:-2], *t.shape, x.shape[-1]) for x in states))

    def time_at(self, s: ArrayLike) -> Array:
        """The time (...) [s] at which each trajectory reaches its progress `s` (...)."""
        return _each(_time_at, "(k),()->()", self.rates, s)

    def resample(self, rate: float) -> Samples:
        """The state at `rate` [Hz], as NumPy arrays, up to the first sample at or after the end of the longest."""
        if is_traced(self):
            raise JaxikError("the number of samples depends on the duration; inside jit, use .sample(times)")
        durations = np.asarray(self.duration)
        if not 0 < rate < math.inf or not np.isfinite(durations).any():
            raise JaxikError("sampling needs a rate above zero, in Hz, and a trajectory of finite duration")
        count = 1 + math.ceil(float(durations[np.isfinite(durations)].max()) * rate)
        # Blocks of one size spare a compile for each new duration.
        t = np.arange(count + -count % _BLOCK) / rate
        blocks = [self.sample(block)[1:] for block in t.reshape(-1, _BLOCK)]
        return Samples(t[:count], *(np.concatenate(parts, -2)[..., :count, :] for parts in zip(*blocks, strict=True)))

    def timed(self, max_velocity: ArrayLike, max_acceleration: ArrayLike) -> Trajectory:
        """The same path from rest to rest, about as fast as it can be run with these limits holding at every instant.

        Each is one number or (..., nq), in [rad/s] and [rad/s^2], or [m/s] and [m/s^2]; `model.max_velocity` will do.
        """
        nq = self.points.shape[-1]
        limits = joint_limit(max_velocity, nq, "max_velocity"), joint_limit(max_acceleration, nq, "max_acceleration")
        return Trajectory(self.points, _each(fastest_rates, "(n,q),(q),(q)->(k)", self.points, *limits))

    def stretched(self, duration: ArrayLike) -> Trajectory:
        """The same motion in `duration` (...) [s]. A longer one keeps the limits that it was timed for."""
        duration = as_finite(duration, (), "duration", positive=True)
        return Trajectory(self.points, _each(_stretched, "(k),()->(k)", self.rates, duration))


def joint_limit(value: ArrayLike, nq: int, what: str) -> Array:
    """A positive limit (..., nq), from that or from one number."""
    value = as_array(value, (nq,) if np.ndim(value) else (), what)
    if not is_traced(value) and not (np.asarray(value) > 0).all():
        raise JaxikError(f"{what} must be above zero for every joint")
    return value if np.ndim(value) else value * np.ones(nq, np.float32)


@jit(static_argnums=(0, 1))
def _each(function: Callable[..., Any], signature: str, *arrays: Array) -> Any:
    """`function` of one trajectory, over batch axes that broadcast."""
    with jax.numpy_rank_promotion("allow"):
        return jnp.vectorize(function, signature=signature)(*(x.astype(float_dtype(arrays[0])) for x in arrays))


def _times(rates: Array) -> Array:
    """When each cell's end is reached. The rate changes steadily on a cell, which so takes `2 ds / (r0 + r1)`."""
    return jnp.pad(jnp.cumsum(2 / (len(rates) - 1) / (rates[:-1] + rates[1:])), (1, 0))


def _stretched(rates: Array, duration: Array) -> Array:
    return rates * _times(rates)[-1] / duration


def _length(points: Array) -> Array:
    s = spline.grid(points, _LENGTH_CELLS)
    return rotations.norm(spline.evaluate(points, (s[1:] + s[:-1]) / 2, 1)).mean()


def _path(points: Array, s: Array) -> Array:
    return spline.evaluate(points, jnp.where(s < 0, 0, jnp.where(s > 1, 1, s)))


def _at(points: Array, rates: Array, t: Array) -> tuple[Array, Array, Array]:
    """`q(s)`, `q' r` and `q'' r^2 + q' a`, for the rate of progress `r` and its change `a = (r1^2 - r0^2) / 2 ds`."""
    times = _times(rates)
    cells = len(rates) - 1
    k = jnp.clip(jnp.searchsorted(times, t, side="right") - 1, 0, cells - 1)
    elapsed = t - times[k]
    change = (rates[k + 1] - rates[k]) * (rates[k + 1] + rates[k]) * cells / 2
    rate = jnp.clip(
        rates[k] + change * elapsed, jnp.minimum(rates[k], rates[k + 1]), jnp.maximum(rates[k], rates[k + 1])
    )
    s = jnp.where(t >= times[-1], 1, jnp.where(t < 0, 0, k.astype(t.dtype) / cells + (rates[k] + rate) / 2 * elapsed))
    moving = ((t >= 0) & (t <= times[-1]))[:, None]
    q, slope, bend = (spline.evaluate(points, s, order) for order in range(3))
    acceleration = bend * rate[:, None] ** 2 + slope * change[:, None]
    return q, jnp.where(moving, slope * rate[:, None], 0), jnp.where(moving, acceleration, 0)


def _time_at(rates: Array, s: Array) -> Array:
    """The square of the rate is linear in `s` on a cell, and its share `u` takes `2 u ds / (r0 + r)`."""
    cells = len(rates) - 1
    k = jnp.clip(jnp.floor(s * cells), 0, cells - 1).astype(jnp.int32)
    u = jnp.clip(s * cells - k, 0, 1)
    rate = jnp.sqrt((1 - u) * rates[k] ** 2 + u * rates[k + 1] ** 2)
    return _times(rates)[k] + 2 * u / cells / jnp.where(u > 0, rates[k] + rate, 1)
