"""The trajectory: a smooth path through joint space, and the rate at which it is run."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_finite, is_traced
from jaxik._core.batches import Record
from jaxik._core.compiled import jit
from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, float_dtype, pytree, replace, static
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike, OptionalField
from jaxik.model import Model
from jaxik.spatial import rotations
from jaxik.trajectory import quaternions, spline, time_laws, timing
from jaxik.trajectory.easing import smoothest
from jaxik.trajectory.quaternions import Places
from jaxik.trajectory.spline import Spline

_BLOCK = 512  # samples in one call: about half a second at a controller's 1 kHz
_LENGTH_CELLS = 8  # of the midpoint rule on each span, whose error falls with their square


class Samples(NamedTuple):
    """Times (m,) [s], and at them the configurations (..., m, nq), velocities and accelerations (..., m, nv)."""

    times: AnyArray
    q: AnyArray
    velocity: AnyArray
    acceleration: AnyArray


@pytree
class Trajectory(Record):
    """A cubic B-spline through joint space, with a timing.

    The path has continuous curvature, runs from the first control point to the last, and stays within their convex
    hull. In time, velocity is continuous and acceleration is bounded. Under a jerk limit it is continuous too.

    Attributes:
        points: The control points (..., n, nq) [rad or m].
        rates: The rate of progress (..., k) [1/s] at even steps along the path. By default it takes one second at a
            steady rate; `timed` finds rates that start and end at rest.
        easing: Under a jerk limit, the rates are steady, and this (..., m) smoothly maps their progress to the path's.
        bend: For a motion that starts with an acceleration, the points' second difference (..., nq) at the first. The
            path then starts a sixth of that from its first point.
        quaternions: Where in `q` the quaternions of ball and free joints start. Samples of them are normalised.

    >>> move = Trajectory.through([[0.0], [1.0]]).timed(max_velocity=1.0, max_acceleration=2.0)
    >>> round(float(move.duration), 2), move.resample(100).q.shape
    (1.5, (152, 1))
    """

    points: ArrayField = data(None, None)
    rates: ArrayField = data(None, default=(1.0, 1.0))
    easing: OptionalField = data(None, default=None)
    bend: OptionalField = data(None, default=None, kw_only=True)
    quaternions: tuple[int, ...] = static(default=(), kw_only=True)

    def _check(self) -> None:
        if self.points.shape[-2] < 2 or self.rates.shape[-1] < 2:
            raise JaxikError("a trajectory needs at least two points, shaped (..., n, nq), and two rates")

    @staticmethod
    def through(waypoints: ArrayLike, *, model: Model | None = None) -> Trajectory:
        """The spline that passes `waypoints` (..., n, nq) at even steps of progress. It may overshoot between them.

        Give the `model` if it has ball or free joints, which then turn the short way from one waypoint to the next.
        """
        places = () if model is None else quaternions.places_in(model)
        points = _each(_through, "(n,q)->(n,q)", Trajectory(waypoints).points, static=(places,))
        return Trajectory(points, quaternions=places)

    @staticmethod
    def line(start: ArrayLike, goal: ArrayLike, points: int = 24, *, model: Model | None = None) -> Trajectory:
        """The straight path between configurations (..., nq), with this many control points to optimise."""
        start, goal = jnp.broadcast_arrays(as_array(start, (None,), "start"), as_array(goal, (None,), "goal"))
        if model is None:
            return Trajectory(jnp.linspace(start, goal, points, axis=-2))
        ends = Trajectory.through(jnp.stack([start, goal], -2), model=model)
        return replace(ends, points=ends.path(np.linspace(0, 1, points)))

    @property
    def duration(self) -> Array:
        """The time (...) [s] from start to end."""
        return _each(time_laws.times, "(k)->(k)", self.rates)[..., -1]

    @property
    def length(self) -> Array:
        """The length (...) of the path in joint space."""
        return self._along(_length, "->()")

    def path(self, s: ArrayLike) -> Array:
        """The configurations (..., *s.shape, nq) at the progress `s`, from 0 to 1, whatever the timing."""
        q = self._along(_path, ",(m)->(m,q)", jnp.ravel(jnp.asarray(s)))
        return q.reshape(*q.shape[:-2], *np.shape(s), q.shape[-1])

    def sample(self, time: ArrayLike) -> Samples:
        """The state (..., *time.shape, nq or nv) at `time` [s]. Before the start and after the end it rests there."""
        t = jnp.asarray(time)
        states = self._along(_at, f",(m),{self._axes}->(m,q),(m,v),(m,v)", t.ravel(), *self._law)
        return Samples(t, *(x.reshape(*x.shape[:-2], *t.shape, x.shape[-1]) for x in states))

    def time_at(self, s: ArrayLike) -> Array:
        """The time (...) [s] at which each trajectory reaches its progress `s` (...)."""
        return _each(_time_at, f"(),{self._axes}->()", jnp.asarray(s, float_dtype(self.rates)), *self._law)

    def resample(self, rate: float) -> Samples:
        """The state at `rate` [Hz], as NumPy arrays, up to the first sample at or after the end of the longest."""
        refuse_traced((self, rate), "counting a trajectory's samples", "inside jit, use .sample(times)")
        durations = np.asarray(self.duration)
        if not 0 < rate < math.inf or not np.isfinite(durations).any():
            raise JaxikError("sampling needs a rate above zero, in Hz, and a trajectory of finite duration")
        count = 1 + math.ceil(float(durations[np.isfinite(durations)].max()) * rate)
        # Blocks of one size spare a compile for each new duration.
        t = np.arange(count + -count % _BLOCK) / rate
        blocks = [self.sample(block)[1:] for block in t.reshape(-1, _BLOCK)]
        return Samples(t[:count], *(np.concatenate(parts, -2)[..., :count, :] for parts in zip(*blocks, strict=True)))

    def timed(
        self, max_velocity: ArrayLike, max_acceleration: ArrayLike, max_jerk: ArrayLike | None = None
    ) -> Trajectory:
        """The same path from rest to rest, about as fast as it can be run with these limits holding at every instant.

        Each is one number or (..., nv), in radians or metres, and seconds; `model.max_velocity` will do.
        """
        nv = self.points.shape[-1] - len(self.quaternions)
        limits = joint_limit(max_velocity, nv, "max_velocity"), joint_limit(max_acceleration, nv, "max_acceleration")
        if max_jerk is None:
            return replace(self, rates=self._along(_fastest, ",(v),(v)->(k)", *limits), easing=None)
        jerk = joint_limit(max_jerk, nv, "max_jerk")
        rates, easing = self._along(_smoothest, ",(v),(v),(v)->(k),(e)", *limits, jerk)
        return replace(self, rates=rates, easing=easing)

    def stretched(self, duration: ArrayLike) -> Trajectory:
        """The same motion in `duration` (...) [s]. A longer one keeps the limits that it was timed for."""
        duration = as_finite(duration, (), "duration", positive=True)
        return replace(self, rates=_each(_stretched, "(k),()->(k)", self.rates, duration))

    def _along(self, function: Callable[..., Any], signature: str, *arrays: AnyArray) -> Any:
        """`function(quaternions, spline, *arrays)` for each trajectory. The `signature` goes on after the spline's."""
        curve, axes = ((self.points,), "(n,q)") if self.bend is None else ((self.points, self.bend), "(n,q),(q)")
        return _each(_on_spline, axes + signature, *curve, *arrays, static=(function, self.quaternions, len(curve)))

    @property
    def _law(self) -> tuple[Array, ...]:
        return (self.rates,) if self.easing is None else (self.rates, self.easing)

    @property
    def _axes(self) -> str:
        return "(k)" if self.easing is None else "(k),(e)"


def spline_of(trajectory: Trajectory) -> Spline:
    """The path of one trajectory."""
    return Spline(jnp.asarray(trajectory.points), trajectory.bend)


def timing_grid(places: Places, path: Spline, per_cell: int = 1) -> np.ndarray:
    """The progress at the ends of the cells on which a path is timed, or of so many parts of each."""
    timed = jax.eval_shape(functools.partial(quaternions.unrolled, places), path) if places else path
    return timed.grid(per_cell * timing.cells_per_span(timed))


def time_path(places: Places, path: Spline, bounds: timing.Bounds, jerk: Array | None) -> tuple[Array, Array | None]:
    """The `rates` and the `easing` with which one path is at its fastest."""
    path = quaternions.unrolled(places, path)
    rates, easing = (timing.fastest_rates(path, bounds), None) if jerk is None else smoothest(path, bounds, jerk)
    return quaternions.UNROLLED * rates if places else rates, easing


def joint_limit(value: ArrayLike, nv: int, what: str) -> Array:
    """A positive limit (..., nv), from that or from one number."""
    value = as_array(value, (nv,) if np.ndim(value) else (), what)
    if not is_traced(value) and not (np.asarray(value) > 0).all():
        raise JaxikError(f"{what} must be above zero for every joint")
    return value if np.ndim(value) else value * np.ones(nv, np.float32)


@jit(static_argnums=(0, 1), static_argnames="static")
def _each(function: Callable[..., Any], signature: str, *arrays: Array, static: tuple[Any, ...] = ()) -> Any:
    """`function(*static, *arrays)` of one trajectory, over batch axes that broadcast."""
    with jax.numpy_rank_promotion("allow"):
        mapped = jnp.vectorize(functools.partial(function, *static), signature=signature)
        return mapped(*(x.astype(float_dtype(arrays[0])) for x in arrays))


def _on_spline(function: Callable[..., Any], places: Places, count: int, *arrays: Array) -> Any:
    return function(places, Spline(*arrays[:count]), *arrays[count:])


def _through(places: Places, waypoints: Array) -> Array:
    return spline.through(quaternions.continuous(places, waypoints))


def _stretched(rates: Array, duration: Array) -> Array:
    return rates * time_laws.times(rates)[-1] / duration


def _fastest(places: Places, path: Spline, velocity: Array, acceleration: Array) -> Array:
    return time_path(places, path, timing.Bounds(velocity, acceleration), None)[0]


def _smoothest(places: Places, path: Spline, velocity: Array, acceleration: Array, jerk: Array) -> Any:
    return time_path(places, path, timing.Bounds(velocity, acceleration), jerk)


def _length(places: Places, path: Spline) -> Array:
    s = path.midpoints(_LENGTH_CELLS)
    return rotations.norm(quaternions.velocity(places, path.at(s), path.at(s, 1))).mean()


def _path(places: Places, path: Spline, s: Array) -> Array:
    return quaternions.unit(places, path.at(jnp.where(s < 0, 0, jnp.where(s > 1, 1, s))))


def _at(
    places: Places, path: Spline, t: Array, rates: Array, easing: Array | None = None
) -> tuple[Array, Array, Array]:
    """`q(s)`, `q' s'` and `q'' s'^2 + q' s''`."""
    s, rate, change = time_laws.progress(rates, easing, t)
    q, slope, bend = quaternions.state(places, *(path.at(s, order) for order in range(3)))
    return q, slope * rate[:, None], bend * rate[:, None] ** 2 + slope * change[:, None]


def _time_at(s: Array, rates: Array, easing: Array | None = None) -> Array:
    return time_laws.time_at(rates, easing, s)
