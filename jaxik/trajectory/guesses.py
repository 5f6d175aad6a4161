"""First guesses: from a rough path, or from what is left of an earlier trajectory."""

import jax.numpy as jnp
import numpy as np

from jaxik._core.compiled import jit
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array, ArrayField
from jaxik.trajectory import batching, quaternions, spline
from jaxik.trajectory.sampling import Variables
from jaxik.trajectory.specification import Specification
from jaxik.trajectory.spline import Spline
from jaxik.trajectory.trajectory import Trajectory

_SEARCHED = 256  # samples of an earlier trajectory, among which the nearest to a new start is sought
_SLOWER = 1.1  # than the limits allow, so that a guess starts inside their barrier
_BRIEFEST = 0.01  # [s] of a guess, so that its spans have a length even if it goes nowhere
_OFF_ZERO = 1e-12


@pytree
class Guess:
    """Control `points` (n, nq) at even steps of progress or of time, and the `duration` that they take."""

    points: ArrayField = data(None, None)
    duration: ArrayField = data()


@jit(static_argnums=(2, 3))
def remainder(earlier: Trajectory, start: Array, spans: int, timed: bool) -> Guess:
    """The part of `earlier` after its point nearest to `start`. It is sampled in time if that is to be `timed`."""

    def one(earlier: Trajectory, here: Guess) -> Guess:
        def at(share: Array) -> Array:
            return jnp.asarray(earlier.sample(share * earlier.duration).q) if timed else earlier.path(share)

        start = here.points
        shares = jnp.linspace(0, 1, _SEARCHED + 1, dtype=start.dtype)
        q = quaternions.aligned(earlier.quaternions, at(shares), start)
        steps = jnp.diff(q, axis=0)
        along = jnp.clip(((start - q[:-1]) * steps).sum(1) / ((steps**2).sum(1) + _OFF_ZERO), 0, 1)
        nearest = ((q[:-1] + along[:, None] * steps - start) ** 2).sum(1).argmin()
        done = (nearest + along[nearest]) / _SEARCHED
        points = at(done + (1 - done) * np.linspace(0, 1, spans + 1, dtype=start.dtype))
        points = quaternions.continuous(earlier.quaternions, jnp.concatenate([start, points]))[1:]
        return Guess(points if timed else spline.through(points), jnp.maximum((1 - done) * earlier.duration, _BRIEFEST))

    return batching.each(one, start, earlier, Guess(start[..., None, :], 0.0))


def as_variables(spec: Specification, guess: Guess) -> Variables:
    """The guess, sheared so that it has the ends that are given."""
    points = jnp.asarray(guess.points)
    share = np.linspace(0, 1, len(points), dtype=points.dtype)[:, None]
    if spec.start is not None:
        points += (1 - share) * (spec.start - points[0])[None]
    if spec.end is not None:
        points += share * (spec.end - points[-1])[None]
    if spec.launch is None:
        return Variables(points, jnp.zeros(0, points.dtype))

    # What it lacks of the start's velocity fades as a motion would that brakes steadily.
    duration = _SLOWER * guess.duration if spec.launch.duration is None else spec.launch.duration
    h = duration / spec.spans
    lacking = spec.launch.velocity + spec.launch.acceleration * h / 3 - (points[1] - points[0]) / h
    points += duration * share * (1 - share) ** 3 * lacking[None] / (1 - share[1, 0]) ** 3
    return Variables(jnp.concatenate([jnp.zeros_like(points[:1]), points[:-1]]), duration[None])


def of_path(spec: Specification, points: Array) -> Guess:
    """A path's control points (n, nq) as a guess. A motion runs along it as `3 t^2 - 2 t^3`, with time to brake."""
    if spec.launch is None:
        return Guess(points, jnp.ones((), points.dtype))
    limits = spec.limits
    assert limits.acceleration is not None
    t = np.linspace(0, 1, len(points))
    travel = abs(jnp.diff(points, axis=0)).sum(0)
    times = [1.5 * travel / limits.speeds(spec.rules.model), jnp.sqrt(6 * travel / limits.acceleration)]
    times += [] if limits.jerk is None else [jnp.cbrt(32 * travel / limits.jerk)]
    stopping = (abs(spec.launch.velocity) / limits.acceleration).max()
    return Guess(Spline(points).at(3 * t**2 - 2 * t**3), jnp.stack(times).max() + 2 * stopping + _BRIEFEST)
