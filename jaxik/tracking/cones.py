"""Swings within their cones, under limits of speed and acceleration.

A box cannot say when a swing must brake, since it also has to turn as it slides along the rim. What holds instead is
that braking in a straight line would end inside the cone. After a travel `t` in one step from `s`, it ends at

    stop(t) = s + t (1 + max|t / (a dt^2)| / 2).
"""

import jax.numpy as jnp

from jaxik._core.typing import Array
from jaxik.model.limits import cone_axes
from jaxik.qp import clip
from jaxik.solver.limits import JointLimits
from jaxik.spatial import rotations

_ROUNDING = 8  # eps, by which a point that was put on a rim may lie outside it
_NEAR_RIM = 2e-4  # of a half-axis. Braking runs along a chord, so a swing may come to rest this far inside
_HALVINGS = 4  # of a bisection whose every result is safe, so that more would only be a little smoother


class Swings:
    """The travels (swings, 2) of one step from `q`.

    Args:
        farthest: The travel (nv,) that the speed limits allow.
        coasting, change: The travel (nv,) at the last velocity, `v dt`, and how far it may differ from that, `a dt^2`.
            None if the acceleration has no limit.
    """

    def __init__(self, limits: JointLimits, q: Array, farthest: Array, coasting: Array, change: Array | None) -> None:
        self._index, self._columns = limits.tree.swings
        self._limits = limits
        self._q = q
        self._start = q[self._index]
        self._farthest = farthest[self._columns]
        self._coasting = coasting[self._columns]
        self._change = None if change is None else change[self._columns]

    def at_stop(self, travel: Array) -> Array:
        """`q` with each swing where it would stop after this `travel` (nv,), to tell whether it is on its rim."""
        outward = 1 if self._change is None else 1 + _NEAR_RIM
        return self._q.at[self._index].set(outward * self._stop(travel[self._columns]))

    def sliding(self) -> Array:
        """A first guess at the travel (nv,): a swing that would coast over its rim goes on, and so starts on it."""
        coasts = (self._extent(self._stop(self._coasting)) > 1) & (self._change is not None)
        return (
            jnp.zeros(self._limits.tree.nv, self._q.dtype).at[self._columns].set(jnp.where(coasts, self._coasting, 0))
        )

    def confined(self, travel: Array, fraction: Array) -> Array:
        """`travel` (nv,) with the swings brought within what is allowed once this `fraction` of the step has passed."""
        own = travel[self._columns]
        ends = self._start + own
        own = jnp.where(self._extent(ends) > 1, self._drawn_in(ends) - self._start, own)
        # A cone is convex, so a shorter travel along the same line stays inside it.
        most = fraction * self._farthest
        fast = abs(own) > most
        own *= jnp.where(fast, most / jnp.where(fast, abs(own), 1), 1).min(-1, keepdims=True)
        if self._change is not None:
            own = fraction * self._stoppable(own / fraction, self._change)
        return travel.at[self._columns].set(own)

    def _stoppable(self, travel: Array, change: Array) -> Array:
        """A travel near this one that keeps the acceleration limit, and whose stop is inside the cone.

        It is first moved until its stop is on the rim. The travel that brakes now is always such a one, so if it must
        be, it is then moved towards that.
        """
        to_rim = self._drawn_in(self._stop(travel)) - self._start
        wanted = to_rim * 2 / (1 + jnp.sqrt(1 + 2 * self._steps_to_stop(to_rim)))  # the inverse of `stop`
        wanted = jnp.where(self._extent(self._stop(travel)) > 1, wanted, travel)
        wanted = clip(wanted, self._coasting - change, self._coasting + change)
        wanted = clip(wanted, -self._farthest, self._farthest)
        braking = self._coasting * (1 - 1 / jnp.maximum(self._steps_to_stop(self._coasting), 1))

        rim = 1 + _ROUNDING * jnp.finfo(travel.dtype).eps
        share = (self._extent(self._stop(wanted)) <= rim).astype(travel.dtype)
        for halving in range(1, 1 + _HALVINGS):
            further = jnp.minimum(share + 0.5**halving, 1)
            share = jnp.where(self._extent(self._stop(braking + further * (wanted - braking))) <= rim, further, share)
        safe = jnp.where(share < 1, braking + share * (wanted - braking), wanted)
        # A swing that starts outside, or too fast to stop, has no such travel, and the cone comes first.
        return jnp.where(self._extent(self._stop(braking)) <= rim**2, safe, travel)

    def _steps_to_stop(self, travel: Array) -> Array:
        if self._change is None:
            return jnp.zeros_like(travel[:, :1])
        return abs(travel / self._change).max(-1, keepdims=True)

    def _stop(self, travel: Array) -> Array:
        return self._start + travel * (1 + self._steps_to_stop(travel) / 2)

    def _drawn_in(self, swings: Array) -> Array:
        return self._limits.project(self._q.at[self._index].set(swings))[self._index]

    def _extent(self, swings: Array) -> Array:
        """`|s / half-axes|` (swings, 1), which is 1 on the rim."""
        limits = self._limits
        inverse = cone_axes(jnp, limits.tree, limits.lower, limits.upper, self._q.at[self._index].set(swings))
        return rotations.norm(swings * inverse)[:, None]
