"""The limits on a motion's velocity, acceleration, jerk and effort: timing a path for them, and checking them."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import is_traced
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace
from jaxik._core.typing import Array, ArrayLike, OptionalField
from jaxik.dynamics import Payload, inverse_dynamics
from jaxik.dynamics.functions import GRAVITY, as_payloads
from jaxik.model import Model
from jaxik.trajectory import quaternions, time_laws, timing
from jaxik.trajectory.spline import Spline
from jaxik.trajectory.trajectory import Trajectory, joint_limit, spline_of, time_path, timing_grid

_EFFORT_SLACK = 0.999  # of a limit, for what a parabola leaves out between samples
_LEAST_EFFORT = 1.001  # of what holds the robot still, so that a path which is too heavy still gets a timing
_CHECKS = 16  # samples of time for each cell of a timing


@pytree
class MotionLimits:
    """For each joint (..., nv), or None where none was given. The model's own speeds and efforts then hold too."""

    velocity: OptionalField = data(None)
    acceleration: OptionalField = data(None)
    jerk: OptionalField = data(None)
    effort: OptionalField = data(None)
    payloads: tuple[Payload, ...]

    @staticmethod
    def of(
        model: Model,
        velocity: ArrayLike | None,
        acceleration: ArrayLike | None,
        jerk: ArrayLike | None,
        effort: ArrayLike | None,
        payload: Payload | Sequence[Payload] | None,
    ) -> "MotionLimits":
        """The checked limits for a caller's arguments."""

        def checked(limit: ArrayLike | None, what: str) -> Array | None:
            return None if limit is None else joint_limit(limit, model.nv, what)

        payloads = as_payloads(model, payload)
        if payloads and effort is None:
            raise JaxikError("a payload counts only against max_effort; pass max_effort=model.max_effort")
        masses = model.inertias.mass
        if effort is not None and not payloads and not is_traced(masses) and not np.any(masses):
            raise JaxikError(f'model "{model.name}" has no mass for max_effort to act on; see Model.with_inertias')
        return MotionLimits(
            checked(velocity, "max_velocity"),
            checked(acceleration, "max_acceleration"),
            checked(jerk, "max_jerk"),
            checked(effort, "max_effort"),
            payloads,
        )

    def speeds(self, model: Model) -> Array:
        """The speed limits (nv,), with the model's own."""
        return jnp.minimum(np.inf if self.velocity is None else self.velocity, model.max_velocity)

    def efforts(self, model: Model) -> Array:
        """Likewise for efforts."""
        return jnp.minimum(np.inf if self.effort is None else self.effort, model.max_effort)

    def timed(self, model: Model, path: Trajectory, rates: Array | None = None) -> tuple[Trajectory, Array | None]:
        """One path at its fastest, within the `rates` (cells + 1,) too; and its `overload` (m, nv) when at rest."""
        assert self.acceleration is not None
        torques = None
        overload = None
        if self.effort is not None:
            torques = self._torques(model, spline_of(path))
            overload = abs(torques.static) * _LEAST_EFFORT - torques.limit[None]
            torques = torques._replace(limit=torques.limit + jnp.maximum(overload.max(0), 0))
        bounds = timing.Bounds(self.speeds(model), self.acceleration, rates, torques)
        rates, easing = time_path(path.quaternions, spline_of(path), bounds, self.jerk)
        return replace(path, rates=rates, easing=easing), overload

    def uses(self, model: Model, trajectory: Trajectory) -> tuple[Array, Array, Array]:
        """At samples of one trajectory: the progress (m,), and the shares (m, nv) used of the rates and the efforts."""
        steady = trajectory.bend is not None and trajectory.easing is None and len(trajectory.rates) == 2
        progress, q, velocity, acceleration, jerk = _in_time(trajectory) if steady else _from_rest(trajectory)
        rates = jnp.zeros_like(velocity)
        efforts = jnp.zeros_like(velocity)
        if self.velocity is not None:
            rates = abs(velocity) / self.speeds(model)[None]
        if self.acceleration is not None:
            rates = jnp.maximum(rates, abs(acceleration) / self.acceleration[None])
        if self.jerk is not None:
            rates = jnp.maximum(rates, abs(jerk) / self.jerk[None])
        if self.effort is not None:
            needed = inverse_dynamics(model, q, velocity, acceleration, payload=self.payloads)
            efforts = abs(needed) / self.efforts(model)[None]
        return progress, rates, efforts

    def _torques(self, model: Model, path: Spline) -> timing.Torques:
        """With `v = q' s'` and `a = q' s'' + q'' s'^2`, the terms are `M q'`, `M q'' + C(q, q') q'` and `g(q)`."""
        places = quaternions.places_in(model)
        s = timing_grid(places, path, 2)
        q, slope, bend = quaternions.state(places, *(path.at(s, order) for order in range(3)))
        zero = jnp.zeros_like(slope)
        gravity = np.array([0, 0, 1], q.dtype)[:, None, None] * np.array(GRAVITY, q.dtype)
        velocities = jnp.stack([zero, slope, zero])
        accelerations = jnp.stack([slope, bend, zero])
        terms = inverse_dynamics(model, q[None], velocities, accelerations, gravity=gravity, payload=self.payloads)
        inertial, velocity, static = terms
        return timing.Torques(inertial, velocity, static, _EFFORT_SLACK * self.efforts(model))


def _from_rest(trajectory: Trajectory) -> tuple[Array, ...]:
    """The progress, `q` and its three rates. Jerk is the change of acceleration, also from rest at the ends."""
    path = spline_of(trajectory)
    count = _CHECKS * timing.cells_per_span(path) * path.spans
    step = trajectory.duration / count
    t = step * np.arange(-0.5, count + 1, dtype=step.dtype)
    q, velocity, acceleration = map(jnp.asarray, trajectory.sample(t)[1:])
    # The rounding of the progress moves each sample a little, so neighbours are too near to compare.
    jerk = (acceleration[_CHECKS:] - acceleration[:-_CHECKS]) / (_CHECKS * step)
    jerk = jnp.pad(jerk, ((_CHECKS // 2, _CHECKS // 2), (0, 0)))
    return time_laws.progress(trajectory.rates, trajectory.easing, t).s, q, velocity, acceleration, jerk


def _in_time(trajectory: Trajectory) -> tuple[Array, ...]:
    """The same for a spline in time, whose acceleration and jerk have their peaks among these few samples."""
    path = spline_of(trajectory)
    s = path.grid(_CHECKS)
    rate = trajectory.rates.max()
    return jnp.asarray(s, rate.dtype), *(path.at(s, order) * rate**order for order in range(4))
