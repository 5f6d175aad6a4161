"""Easing, blending and damping over time."""

import math

import jax.numpy as jnp

from jaxik._core.typing import Array, EitherArray

INSTANT = 1e-6  # [s]: stands in for a time of zero as a divisor, and is far shorter than any frame


def smoothstep(x: EitherArray) -> EitherArray:
    """`3 x^2 - 2 x^3` for `x` clipped to [0, 1]: from 0 to 1, with no slope at either end."""
    x = x.clip(0, 1)
    return x * x * (3 - 2 * x)


def lerp(a: EitherArray, b: EitherArray | float, share: EitherArray) -> EitherArray:
    """`a + (b - a) share`."""
    return a + (b - a) * share


def decay(half_life: Array | float, dt: Array) -> Array:
    """What is left after `dt`, `2^(-dt / half_life)`: exact, so that smoothing does not depend on the frame rate."""
    return jnp.exp(-math.log(2) * dt / jnp.maximum(half_life, INSTANT))


def lag(half_life: Array) -> Array:
    """How long [s] `spring` trails a goal that moves steadily: `half_life / ln 2`."""
    return jnp.maximum(half_life, INSTANT) / math.log(2)


def spring(x: Array, rate: Array, half_life: Array, dt: Array) -> tuple[Array, Array]:
    """A critically damped spring's exact step towards zero (Holden, "Spring-It-On", 2021), and the new rate.

    With `d = 2 / lag(half_life)`, it follows `x(t) = (x + (rate + d x) t) exp(-d t)`.
    """
    damping = 2 / lag(half_life)
    slope = rate + x * damping
    envelope = jnp.exp(-damping * dt)
    return (x + slope * dt) * envelope, (rate - slope * damping * dt) * envelope
