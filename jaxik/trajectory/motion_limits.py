"""The limits on a motion's velocity, acceleration, jerk and effort: timing a path for them, and checking them."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import is_traced
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array, ArrayLike, OptionalField
from jaxik.dynamics import Payload, inverse_dynamics
from jaxik.dynamics.functions import GRAVITY, as_payloads
from jaxik.model import Model
from jaxik.trajectory import spline, time_laws, timing
from jaxik.trajectory.easing import smoothest
from jaxik.trajectory.trajectory import Trajectory, joint_limit

_EFFORT_SLACK = 0.999  # of a limit, for what a parabola leaves out between samples
_LEAST_EFFORT = 1.001  # of what holds the robot still, so that a path which is too heavy still gets a timing
_CHECKS = 16  # samples of time for each cell of a timing


@pytree
class MotionLimits:
    """For each joint (..., nq), or None where none was given. The model's own speeds and efforts then hold too."""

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
            return None if limit is None else joint_limit(limit, model.nq, what)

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

    def timed(self, model: Model, points: Array, rates: Array | None = None) -> tuple[Trajectory, Array | None]:
        """One path at its fastest, within the `rates` (cells + 1,) too; and its `overload` (m, nq) when at rest."""
        assert self.acceleration is not None
        torques = None
        overload = None
        if self.effort is not None:
            torques = self._torques(model, points)
            overload = abs(torques.static) * _LEAST_EFFORT - torques.limit[None]
            torques = torques._replace(limit=torques.limit + jnp.maximum(overload.max(0), 0))
        bounds = timing.Bounds(self._velocity(model), self.acceleration, rates, torques)
        if self.jerk is None:
            return Trajectory(points, timing.fastest_rates(points, bounds)), overload
        return Trajectory(points, *smoothest(points, bounds, self.jerk)), overload

    def uses(self, model: Model, trajectory: Trajectory) -> tuple[Array, Array, Array]:
        """At samples of one trajectory: the progress (m,), and the shares (m, nq) used of the rates and the efforts.

        Jerk is the change of acceleration from one sample to the next, and from rest at the ends.
        """
        count = _CHECKS * timing.cells_per_span(trajectory.points) * (len(trajectory.points) - 1)
        step = trajectory.duration / count
        t = step * np.arange(-0.5, count + 1, dtype=step.dtype)
        q, velocity, acceleration = map(jnp.asarray, trajectory.sample(t)[1:])
        rates = jnp.zeros_like(q)
        efforts = jnp.zeros_like(q)
        if self.velocity is not None:
            rates = abs(velocity) / self._velocity(model)[None]
        if self.acceleration is not None:
            rates = jnp.maximum(rates, abs(acceleration) / self.acceleration[None])
        if self.jerk is not None:
            # The rounding of the progress moves each sample a little, so neighbours are too near to compare.
            jerk = (acceleration[_CHECKS:] - acceleration[:-_CHECKS]) / (_CHECKS * step)
            jerk = jnp.pad(jerk, ((_CHECKS // 2, _CHECKS // 2), (0, 0)))
            rates = jnp.maximum(rates, abs(jerk) / self.jerk[None])
        if self.effort is not None:
            needed = inverse_dynamics(model, q, velocity, acceleration, payload=self.payloads)
            efforts = abs(needed) / jnp.minimum(self.effort, model.max_effort)[None]
        return time_laws.progress(trajectory.rates, trajectory.easing, t).s, rates, efforts

    def _velocity(self, model: Model) -> Array:
        return jnp.minimum(np.inf if self.velocity is None else self.velocity, model.max_velocity)

    def _torques(self, model: Model, points: Array) -> timing.Torques:
        """With `v = q' s'` and `a = q' s'' + q'' s'^2`, the terms are `M q'`, `M q'' + C(q, q') q'` and `g(q)`."""
        assert self.effort is not None
        s = spline.grid(points, 2 * timing.cells_per_span(points))
        q, slope, bend = (spline.evaluate(points, s, order) for order in range(3))
        zero = jnp.zeros_like(q)
        gravity = np.array([0, 0, 1], points.dtype)[:, None, None] * np.array(GRAVITY, points.dtype)
        velocities = jnp.stack([zero, slope, zero])
        accelerations = jnp.stack([slope, bend, zero])
        terms = inverse_dynamics(model, q[None], velocities, accelerations, gravity=gravity, payload=self.payloads)
        inertial, velocity, static = terms
        return timing.Torques(inertial, velocity, static, _EFFORT_SLACK * jnp.minimum(self.effort, model.max_effort))
