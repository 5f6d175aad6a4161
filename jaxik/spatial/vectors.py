"""Projections of vectors and angles between them, with finite derivatives everywhere.

These are for traced code. `rotations` has the vector algebra that also runs on NumPy and broadcasts unequal ranks.
"""

import jax.numpy as jnp

from jaxik._core.typing import AnyArray, Array
from jaxik.spatial import rotations

_SHORT = 1e-6  # about 8 eps of float32: among vectors of length 1, a shorter one has its direction from rounding
_TINY_SQUARE = 1e-24  # the derivative of atan2 divides by a square, which below this nears float32's underflow


def dot(a: AnyArray, b: AnyArray) -> Array:
    """The scalar product along the last axis."""
    return jnp.sum(a * b, -1)


def reject(v: AnyArray, axis: AnyArray) -> Array:
    """The part of `v` at right angles to the unit `axis`: `v - (v . axis) axis`."""
    return jnp.subtract(v, axis * dot(v, axis)[..., None])


def unit(v: Array, fallback: AnyArray, least: Array | float = _SHORT) -> Array:
    """`v / |v|`, or `fallback` where `v` is shorter than `least`."""
    square = dot(v, v)[..., None]
    short = square <= least * least
    return jnp.where(short, fallback, v / jnp.sqrt(jnp.where(short, 1, square)))


def safe_sqrt(x: Array) -> Array:
    """`sqrt(max(x, 0))`, with a zero derivative from 0 down."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def angle_between(a: Array, b: Array) -> Array:
    """The angle [rad] between unit vectors: `2 atan2(|a - b|, |a + b|)`, which keeps its digits near 0 and pi."""
    return 2 * jnp.arctan2(rotations.norm(a - b), rotations.norm(a + b))


def signed_angle(axis: Array, a: Array, b: Array) -> Array:
    """The turn [rad] about the unit `axis` that brings `a` nearest to `b`; 0 where either lies along the axis.

    For their parts at right angles to the axis, it is `atan2(axis . (a x b), a . b)`.
    """
    a = reject(a, axis)
    b = reject(b, axis)
    sine = dot(axis, rotations.cross(a, b))
    cosine = dot(a, b)
    return jnp.arctan2(sine, jnp.where(sine * sine + cosine * cosine < _TINY_SQUARE, 1, cosine))
