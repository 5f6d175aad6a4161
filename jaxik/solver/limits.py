"""The joint limits of a problem's active coordinates, as the bounds of a step."""

import jax.numpy as jnp
import numpy as np

from jaxik import qp
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.model import limits
from jaxik.solver.problem import Problem

TRUST_RADIUS = 0.5  # [rad], within which a rotation differs from its linearisation by a quarter at most
_ORDINARY_SIZES = (0.2, 5)  # [m] of the rigs on which a metre can count as a radian without unbalancing a step
_ON_RIM = 32  # eps, by which a swing that was put on the rim of its cone may seem inside


class JointLimits:
    """A box, and a cone for each swing.

    Attributes:
        lower, upper: The box (nq,).
        places: For each active coordinate (n,), its index in `q`.
        reserve: Which of those (n,) move only when the others cannot meet the tasks, as a bone's stretch does.
        mobility, full_mobility: The scale (n,) of each in a step, at most 1: with the reserve frozen, and without.
    """

    def __init__(self, problem: Problem) -> None:
        tree = problem.tree
        active = problem.active
        self.problem = problem
        self.tree = tree
        self.lower, self.upper = space.bounds(problem.model, problem.dtype)
        self.places = space.position_index(tree)[active]
        self._cones = np.flatnonzero(np.isin(tree.swings[1], active).all(-1))
        self._swings = tree.swings[0][self._cones]
        self._pairs = np.searchsorted(active, tree.swings[1][self._cones])

        self.reserve = tree.coordinates(slot.frame for slot in tree.slots.values() if slot.joint.reserve)[active]
        mobility = jnp.where(problem.live, jnp.asarray(problem.model.mobility, problem.dtype)[active], 0)
        metre = jnp.where(tree.sliding[active], problem.size / jnp.clip(problem.size, *_ORDINARY_SIZES), 1)
        self.mobility = metre * _relative(jnp.where(self.reserve, 0, mobility))
        self.full_mobility = self.mobility + metre * _relative(jnp.where(self.reserve, mobility, 0))

    def bounds(self, q: Array, mobility: Array) -> qp.Bounds:
        """What a step from `q` may do.

        A swing `s` with the half-axes `h` is on its rim at `|s / h| = 1`, where the normal is `s / h^2`.
        """
        inverse = self._inverse_half_axes(q)
        scaled = q[self._swings] * inverse
        on_rim = (scaled**2).sum(-1, keepdims=True) > 1 - _ON_RIM * jnp.finfo(q.dtype).eps
        # A cone lies within its box, whose sides count only where a swing may not leave rest.
        in_cone = np.isin(range(len(q)), self._swings)
        return qp.Bounds(
            lower=(jnp.where(in_cone & (self.lower < 0), -jnp.inf, self.lower) - q)[self.places],
            upper=(jnp.where(in_cone & (self.upper > 0), jnp.inf, self.upper) - q)[self.places],
            mobility=mobility,
            radius=np.where(self.tree.sliding[self.problem.active], np.inf, TRUST_RADIUS).astype(q.dtype),
            pairs=self._pairs,
            normals=jnp.where(on_rim, scaled * inverse, 0),
        )

    def touched(self, q: Array, mobility: Array) -> qp.ActiveSet:
        """The limits that `q` is at, among those of the joints that can move."""
        bounds = self.bounds(q, mobility)
        sides = jnp.where(bounds.upper <= 0, 1, jnp.where(bounds.lower >= 0, -1, 0))
        cones = (bounds.normals * mobility[self._pairs] != 0).any(-1)
        rows = jnp.zeros(len(self.problem.term), bool)
        return qp.ActiveSet(jnp.where(mobility > 0, sides, 0).astype(q.dtype), cones, rows)

    def reached(self, q: Array) -> Array:
        """Which active coordinates (n,) of `q` are on a limit."""
        return ((q <= self.lower) | (q >= self.upper))[self.places]

    def project(self, q: Array) -> Array:
        """`q` brought within the limits."""
        return limits.project(jnp, self.tree, self.lower, self.upper, q)

    def onto(self, q: Array, active: qp.ActiveSet) -> Array:
        """`q` put exactly on the `active` limits, which it is next to. Unlike `project`, this is smooth."""
        extent = ((q[self._swings] * self._inverse_half_axes(q)) ** 2).sum(-1)
        x = q[self.places].at[self._pairs].set(q[self._swings] / jnp.sqrt(jnp.where(active.cones, extent, 1))[:, None])
        limit = jnp.where(active.sides > 0, self.upper[self.places], self.lower[self.places])
        return q.at[self.places].set(jnp.where(active.sides != 0, limit, x))

    def _inverse_half_axes(self, q: Array) -> Array:
        return limits.cone_axes(jnp, self.tree, self.lower, self.upper, q)[self._cones]


def _relative(mobility: Array) -> Array:
    most = mobility.max(initial=0)
    return mobility * (1 / jnp.where(most > 0, most, 1))
