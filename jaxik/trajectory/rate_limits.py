"""The limits on a motion's velocity, acceleration and jerk, as a barrier on a spline in time.

A derivative of a spline lies within the convex hull of its own control points, which are linear in the spline's. So
limits on those few numbers hold at every instant.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.model import Model
from jaxik.trajectory import barrier
from jaxik.trajectory.motion_limits import MotionLimits
from jaxik.trajectory.sampling import Quadratic, Sampling, Variables
from jaxik.trajectory.spline import Spline

_FIRST_CELLS = 4  # into which the first span is cut for a closer hull, since its start is given and may be near a limit


class RateLimits:
    """The shares `use = B rows / (limit duration^order)` of the limits, where `B` gives those control points."""

    def __init__(
        self, spline: Callable[[np.ndarray], Spline], count: int, model: Model, limits: MotionLimits, dtype: np.dtype
    ) -> None:
        spans = count - 1
        jerks = spans * (limits.jerk is not None)

        def read(rows: np.ndarray) -> np.ndarray:
            path = spline(rows)
            first = path.slopes(_FIRST_CELLS)[1:_FIRST_CELLS, 1]
            parts = first, path.slopes(1)[1:, 1], path.at(path.grid(1)[1:], 2), path.thirds()[:jerks]
            return np.concatenate(parts)[:, None]

        on_span = [np.zeros(_FIRST_CELLS - 1), np.arange(1, spans), np.arange(spans), np.arange(jerks)]
        orders = np.repeat([1, 1, 2, 3], list(map(len, on_span)))
        self.sampling = Sampling(read, np.concatenate(on_span), count)
        self.orders = orders[:, None].astype(dtype)
        given = [limit for limit in (limits.speeds(model), limits.acceleration, limits.jerk) if limit is not None]
        self.inverse = (1 / jnp.stack(given))[orders - 1]

    def uses(self, x: Variables) -> Array:
        """The shares (m, nq) of the limits."""
        return self.sampling.read(x.rows)[:, 0] * self._gain(x)

    def quadratic(self, x: Variables) -> Quadratic:
        """The barrier's model, with `d use / d duration = -order use / duration`."""
        gain = self._gain(x)
        use = self.uses(x)
        by_duration = -self.orders * use / x.duration[0]
        cost, slope, curvature = barrier.on_share(use)
        gradient = Variables(self.sampling.pulled_back((slope * gain)[:, None]), (slope * by_duration).sum()[None])
        band = self.sampling.diagonal_band(curvature * gain**2)
        border = self.sampling.pulled_back((curvature * gain * by_duration)[:, None])
        return Quadratic(cost.sum(), gradient, band, border[None], (curvature * by_duration**2).sum()[None])

    def _gain(self, x: Variables) -> Array:
        return self.inverse / x.duration[0] ** self.orders
