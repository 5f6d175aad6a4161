"""The cost of a trajectory's own shape: short, evenly spaced, and little bent."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.spatial import rotations
from jaxik.trajectory import quaternions
from jaxik.trajectory.quaternions import Places
from jaxik.trajectory.sampling import Local, Quadratic, Sampling, Variables

_BENDING = 0.002  # a tuned weight
_TUNED = 24  # for so many spans. With more it is less, since it would outgrow the constraints' penalty with their cube
_EVEN = 3.0  # the weight of the variance of the path's speed
_SETTLING = 5  # the part of a leg, at each end, in which its speed may adapt to the next leg's
_SHORT_LEG = 0.1  # [rad], which keeps the costs of a leg that goes nowhere smooth and bounded
_UNIT = 1.0  # the weight that keeps each quaternion among the control points near unit length


class Smoothness:
    """`sum(length + w bending / length)` over the legs, with `costs.stretching` as the length and `costs.bending`.

    Each leg is costed by itself: their lengths differ, and so must the spacing of their control points.

    Args:
        differences: The first or second differences of the control points, as a map from the variables.
        even: Whether uneven steps cost more, `variance / length`. Without that, a path would hurry past an obstacle to
            have fewer of its samples near it.
    """

    def __init__(
        self, differences: Callable[[int], Sampling], spans: int, legs: int, places: Places, nq: int, even: bool
    ) -> None:
        self.steps = differences(1)
        self.bends = differences(2)
        self.each = spans // legs
        self.places = places
        self.even = even
        self.steady = slice(None) if legs == 1 else slice(self.each // _SETTLING, self.each - self.each // _SETTLING)
        self.bending = _BENDING * min(_TUNED / self.each, 1) ** 2
        # A quaternion moves by half of the angle that it turns.
        self.scale = np.ones((1, nq), np.float32)
        self.scale[:, quaternions.index(places)] = 4

    def quadratic(self, x: Variables) -> Quadratic:
        """Its model. The Hessian is that of the squares in it, under weights that stay as they are."""
        steps = self.steps.read(x.rows)[:, 0]
        bends = self.bends.read(x.rows)[:, 0]
        (cost, weights), slopes = jax.value_and_grad(self._cost, (0, 1), has_aux=True)(steps, bends)
        gradient = self.steps.pulled_back(slopes[0][:, None]) + self.bends.pulled_back(slopes[1][:, None])
        band = self.steps.diagonal_band(weights[0] * self.scale) + self.bends.diagonal_band(weights[1] * self.scale)
        if self.even:
            normals = steps * self.scale / self._speeds(steps)[:, None] * self.each
            firmness = (2 * _EVEN * weights[0] * normals)[:, :, None] * normals[:, None]
            band += self.steps.quadratic(Local(0 * cost, normals, firmness), steps.shape[1]).band
        for index in quaternions.index(self.places):
            length = rotations.norm(x.rows[:, index])[:, None]
            normal = jnp.zeros_like(x.rows).at[:, index].set(x.rows[:, index] / length)
            cost += _UNIT * ((length - 1) ** 2).sum()
            gradient += 2 * _UNIT * (length - 1) * normal
            band = band.at[:, 0].add(2 * _UNIT * normal[:, :, None] * normal[:, None])
        still = jnp.zeros_like(x.duration)
        return Quadratic(
            cost, Variables(gradient, still), band, jnp.zeros((len(still), *x.rows.shape), still.dtype), still
        )

    def metric(self, dtype: np.dtype) -> Array:
        """The band by which steps are damped: a path's stretching, so that a push at one place moves its surroundings.

        That is CHOMP's preconditioner (Ratliff and others, 2009).
        """
        return self.steps.diagonal_band(jnp.asarray(self.each * self.scale.repeat(self.steps.count, 0), dtype))

    def _cost(self, steps: Array, bends: Array) -> tuple[Array, tuple[Array, Array]]:
        """The cost, and the weights (m, 1) of the squares of the steps and of the bends."""
        n = self.each
        lengths = jnp.sqrt(n * (self.scale * steps**2).reshape(-1, n * steps.shape[1]).sum(1) + _SHORT_LEG**2)
        by_step = jnp.repeat(lengths, n)[:, None]
        by_bend = self.bending * n**3 * 2 / (by_step[:-1] + by_step[1:])
        cost = lengths.sum() + (by_bend * self.scale * bends**2).sum()
        if self.even:
            cost += _EVEN * (self._speeds(steps).reshape(-1, n)[:, self.steady].var(1) / lengths).sum()
        return cost, (n / by_step, 2 * by_bend)

    def _speeds(self, steps: Array) -> Array:
        return jnp.sqrt(self.each**2 * (self.scale * steps**2).sum(1) + _SHORT_LEG**2)
