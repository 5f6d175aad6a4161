"""Easing, blending and damping over time."""

import math

import jax.numpy as jnp

from jaxik._core.typing import Array


def ease(x: Array) -> Array:
    """From 0 at 0 to 1 at 1, with no slope at either."""
    x = x.clip(0, 1)
    return x * x * (3 - 2 * x)


def mix(a: Array, b: Array, share: Array) -> Array:
    """`a` at a share of 0, `b` at 1."""
    return a + (b - a) * share


def decay(half_life: Array, dt: Array) -> Array:
    """What is left after `dt`: exact, so that smoothing does not depend on the frame rate."""
    return jnp.exp(-math.log(2) * dt / jnp.maximum(half_life, 1e-6))


def lag(half_life: Array) -> Array:
    """How long [s] `spring` trails a goal that moves steadily."""
    return jnp.maximum(half_life, 1e-6) / math.log(2)


def spring(x: Array, rate: Array, half_life: Array, dt: Array) -> tuple[Array, Array]:
    """A critically damped spring's exact step towards zero (Holden, "Spring-It-On", 2021)."""
    damping = 2 / lag(half_life)
    push = rate + x * damping
    left = jnp.exp(-damping * dt)
    return (x + push * dt) * left, (rate - push * damping * dt) * left
