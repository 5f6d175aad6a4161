"""The barrier that keeps a rate or an effort inside its limit while a timed trajectory is optimised.

It is the relaxed logarithmic barrier (Feller and Ebenbauer, 2017): `-log(room)`, continued by a parabola where there is
little room or none. So a first guess may break the limits, and Newton's method sees each one coming.
"""

import jax.numpy as jnp

from jaxik._core.typing import Array

_WEIGHT = 5e-3  # [rad]. A limit that holds the duration back is used to about a hundredth
_RELAXED = 1e-3  # of a limit, within which the parabola takes over


def on_share(use: Array) -> tuple[Array, Array, Array]:
    """The cost of using this share of a limit either way, and its first and second derivatives."""
    cost, slope, curvature = _relaxed(1 - use)
    other_cost, other_slope, other_curvature = _relaxed(1 + use)
    return _WEIGHT * (cost + other_cost), _WEIGHT * (other_slope - slope), _WEIGHT * (curvature + other_curvature)


def _relaxed(room: Array) -> tuple[Array, Array, Array]:
    least = jnp.maximum(room, _RELAXED)
    lack = jnp.maximum(_RELAXED - room, 0) / _RELAXED
    return lack + lack**2 / 2 - jnp.log(least), -(1 + lack) / least, 1 / least**2
