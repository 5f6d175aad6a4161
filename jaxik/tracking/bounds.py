"""How far the joints may travel in one step: the limits of position, velocity and acceleration as one box."""

import copy

import jax
import jax.numpy as jnp

from jaxik import qp
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.qp import clip
from jaxik.solver.limits import JointLimits
from jaxik.solver.problem import Problem
from jaxik.spatial import rotations
from jaxik.tracking.cones import Swings

HUGE = 1e12  # stands for infinity, whose products have no derivatives


def stopping_speed(distance: Array, acceleration: Array, dt: Array) -> Array:
    """The speed `v` after `dt` of which a stop within `distance` is just possible: `v dt + v^2 / 2a = distance`.

    Braking keeps that true whatever the lengths of the steps to come.
    """
    return 2 * distance / (dt + jnp.sqrt(dt * dt + 2 * distance / jnp.maximum(acceleration, 1 / HUGE)))


def _braking(gap: Array, acceleration: Array, dt: Array) -> Array:
    """The travel towards a limit `gap` away that still allows a stop there. From outside, both are negative."""
    sign = jnp.where(gap < 0, -1, 1)
    return sign * stopping_speed(sign * gap, acceleration, dt) * dt


class StepBounds:
    """The travels (nv,) that a step of `dt` may make from `q`, where it arrived with `velocity`.

    Attributes:
        limits: The limits of position.
        low, high: The box (nv,).
        hard: The same two, as the limits alone leave them.
    """

    def __init__(
        self,
        problem: Problem,
        q: Array,
        velocity: Array,
        dt: Array,
        speed: Array,
        acceleration: Array | None,
        free: Array,
    ) -> None:
        """`speed` and `acceleration` (nv,) are the limits, of which the second may be None. `free` lifts both."""
        self.limits = JointLimits(problem)
        self.tree = problem.tree
        self.start = q
        self.dt = dt
        self.velocity = velocity
        self.speed = speed
        self.acceleration = acceleration
        self.free = free
        lower = self.limits.lower
        upper = self.limits.upper
        places = space.position_index(self.tree)
        self.floor = jnp.minimum(lower, q)
        self.ceiling = jnp.maximum(upper, q)
        self.below, self.above = (clip(gap[places], -HUGE, HUGE) for gap in (q - lower, upper - q))
        # Leave room for the rounding of q, so that the bound holds for differences of configurations too.
        farthest = jnp.maximum(speed * dt - jnp.finfo(q.dtype).eps * (abs(q[places]) + 4 * speed * dt), 0)
        self.farthest = jnp.where(free, HUGE, farthest)
        self.hard = self._box(self.farthest)
        self.low, self.high = self.hard
        change = None if acceleration is None else jnp.where(free, HUGE, jnp.maximum(acceleration * dt**2, 1 / HUGE))
        self.swings = Swings(self.limits, q, self.farthest, velocity * dt, change)

    def for_problem(self, problem: Problem) -> "StepBounds":
        """The same bounds, for other tasks in the same coordinates."""
        bounds = copy.copy(self)
        bounds.limits = copy.copy(self.limits)
        bounds.limits.problem = problem
        return bounds

    def slow_to(self, speed: Array) -> None:
        """Keep below `speed` (nv,) too, as far as the limits allow."""
        bound = jnp.where(self.free, HUGE, speed * self.dt)
        self.low, self.high = (clip(x, self.low, self.high) for x in (-bound, bound))

    def of_correction(self, travel: Array, fraction: Array) -> qp.Bounds:
        """What a correction may add to `travel`, once this `fraction` of the step has passed."""
        active = self.limits.problem.active
        mobility = self.limits.full_mobility  # a task of their own keeps joints in reserve
        bounds = self.limits.bounds(self.swings.at_stop(travel / fraction), mobility)
        lower, upper = ((fraction * side - travel)[active] for side in (self.low, self.high))
        return bounds._replace(lower=lower, upper=upper)

    def _box(self, farthest: Array) -> tuple[Array, Array]:
        """`v dt -+ a dt^2`, within the `farthest` that the speed allows, and braking for the limits of position."""
        down = self.below
        up = self.above
        low = -farthest
        high = farthest
        if self.acceleration is not None:
            coasting = self.velocity * self.dt
            change = self.acceleration * self.dt**2
            low, high = (
                jnp.where(self.free, x, clip(coasting + s * change, low, high)) for x, s in [(low, -1), (high, 1)]
            )
            down, up = (jnp.where(self.free, gap, _braking(gap, self.acceleration, self.dt)) for gap in (down, up))
        # Each bound gives way to the next: braking, then the rates, then going no further than a position limit.
        low, high = (clip(x, low, high) for x in (-down, up))
        least = -jnp.maximum(self.below, 0)
        most = jnp.maximum(self.above, 0)
        return clip(low, least, most), clip(high, least, most)

    def confined(self, travel: Array, fraction: Array, *, hard: bool = False) -> Array:
        """`travel` brought within what is allowed once this `fraction` of the step has passed."""
        low, high = self.hard if hard else (self.low, self.high)
        travel = clip(travel, fraction * low, fraction * high)
        return self.swings.confined(travel, fraction) if len(self.tree.swings[0]) else travel

    def extended(self, travel: Array, step: Array) -> Array:
        """The travel that `travel` and then `step` make together."""
        columns = self.tree.quaternions[1]
        if not len(columns):
            return travel + step
        turned = rotations.multiply(rotations.exp(travel[columns]), rotations.exp(step[columns]))
        return (travel + step).at[columns].set(rotations.log(turned))

    def configuration(self, travel: Array) -> Array:
        """Where `travel` leads."""
        q = space.integrate(self.tree, self.start, travel)
        quaternions = self.tree.quaternions[0]
        if len(quaternions):
            q = q.at[quaternions].set(rotations.normalize(q[quaternions]))
        # The box has seen to the limits, so this corrects only rounding, and must not cut a derivative.
        return q + jax.lax.stop_gradient(clip(q, self.floor, self.ceiling) - q)

    def exceeded_by(self, travel: Array) -> Array:
        """Whether `travel` breaks a limit of velocity or acceleration."""
        broken = abs(travel) > self.speed * self.dt
        if self.acceleration is not None:
            broken |= abs(travel - self.velocity * self.dt) > self.acceleration * self.dt**2
        return broken.any()
