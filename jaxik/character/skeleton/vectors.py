"""Lengths and angles of vectors, with finite derivatives everywhere."""

import jax.numpy as jnp

from jaxik._core.typing import Array
from jaxik.spatial import rotations


def dot(a: Array, b: Array) -> Array:
    """The scalar product along the last axis."""
    return (a * b).sum(-1)


def across(v: Array, axis: Array) -> Array:
    """The part of `v` at right angles to the unit `axis`."""
    return v - axis * dot(v, axis)[..., None]


def unit(v: Array, fallback: Array, least: Array = 1e-6) -> Array:
    """`v` with length 1, or `fallback` where it is shorter than `least`."""
    square = dot(v, v)[..., None]
    short = square <= least * least
    return jnp.where(short, fallback, v / jnp.sqrt(jnp.where(short, 1, square)))


def root(x: Array) -> Array:
    """The square root, or 0 where there is none."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def angle_about(axis: Array, a: Array, b: Array) -> Array:
    """The turn [rad] about the unit `axis` that brings `a` nearest to `b`; 0 where either lies along the axis."""
    a = across(a, axis)
    b = across(b, axis)
    sine = dot(axis, rotations.cross(a, b))
    cosine = dot(a, b)
    return jnp.arctan2(sine, jnp.where(sine * sine + cosine * cosine < 1e-24, 1, cosine))


def twist_angle(quat: Array, axis: Array) -> Array:
    """The part [rad] of one rotation that is about the unit `axis`."""
    sine = dot(quat[1:], axis)
    cosine = quat[0]
    return 2 * jnp.arctan2(jnp.where(cosine < 0, -sine, sine), abs(cosine) + 1e-12)
