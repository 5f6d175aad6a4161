"""Spatial vector algebra, for one body.

A motion `(v, w)` or a force `(f, n)` is (6,), at a body's origin and in its axes. The linear part comes first, as in a
Jacobian. Products are written as sums, since accelerators round a matrix product coarsely.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.spatial.rotations import cross


class Transform(NamedTuple):
    """The Plücker transform `X` from a parent to its child, which has the axes `R` (3, 3) and origin `p` (3,) in it."""

    R: Array
    p: Array


class Inertia(NamedTuple):
    """A spatial inertia `I`: the `mass`, its first `moment` h = mass com (3,), and its `tensor` about the origin."""

    mass: Array
    moment: Array
    tensor: Array


def times(A: Array, x: Array) -> Array:
    """The product of a matrix and a vector."""
    return (A * x[None]).sum(1)


def product(A: Array, B: Array) -> Array:
    """The product of two matrices."""
    return (A[:, :, None] * B[None]).sum(1)


def motion_to_child(X: Transform, motion: Array) -> Array:
    """`X m = (R^T (v + w x p), R^T w)`."""
    v, w = jnp.split(motion, 2)
    return jnp.concatenate([times(X.R.T, v + cross(w, X.p)), times(X.R.T, w)])


def force_to_parent(X: Transform, force: Array) -> Array:
    """`X^T f = (R f, R n + p x R f)`."""
    f, n = jnp.split(force, 2)
    f = times(X.R, f)
    return jnp.concatenate([f, times(X.R, n) + cross(X.p, f)])


def cross_motion(velocity: Array, motion: Array) -> Array:
    """The rate of a motion that is fixed in a body: `(v, w) x (u, s) = (w x u + v x s, w x s)`."""
    v, w = jnp.split(velocity, 2)
    u, s = jnp.split(motion, 2)
    return jnp.concatenate([cross(w, u) + cross(v, s), cross(w, s)])


def cross_force(velocity: Array, force: Array) -> Array:
    """The rate of a force that is fixed in a body: `(v, w) x* (f, n) = (w x f, w x n + v x f)`."""
    v, w = jnp.split(velocity, 2)
    f, n = jnp.split(force, 2)
    return jnp.concatenate([cross(w, f), cross(w, n) + cross(v, f)])


def inertia_times(inertia: Inertia, motion: Array) -> Array:
    """`I m = (mass v + w x h, tensor w + h x v)`: for a velocity, the momentum."""
    v, w = jnp.split(motion, 2)
    h = inertia.moment
    return jnp.concatenate([inertia.mass * v + cross(w, h), times(inertia.tensor, w) + cross(h, v)])


def inertia_to_parent(X: Transform, inertia: Inertia) -> Inertia:
    """`X^T I X`: the moment is `h' = R h + mass p`, and the tensor `R tensor R^T - [p]x [R h]x - [h']x [p]x`."""
    turned = times(X.R, inertia.moment)
    moment = turned + inertia.mass * X.p
    tensor = product(product(X.R, inertia.tensor), X.R.T) - _crosses(X.p, turned) - _crosses(moment, X.p)
    return Inertia(inertia.mass, moment, mirrored(tensor))


def spatial_inertia(mass: Array, com: Array, central: Array) -> Inertia:
    """That of a body whose tensor about its centre of mass is `central`, by the parallel axis theorem."""
    moment = mass * com
    return Inertia(mass, moment, mirrored((central + central.T) / 2 - _crosses(moment, com)))


def mirrored(A: Array) -> Array:
    """A symmetric matrix from its lower triangle, so that the upper one is neither computed nor rounded otherwise."""
    return jnp.where(np.tri(len(A), dtype=bool), A, A.T)


def _crosses(a: Array, b: Array) -> Array:
    """`[a]x [b]x = b a^T - (a . b) 1`, whose diagonal is summed without the term that would cancel."""
    diagonal = np.eye(3, dtype=bool)
    outer = b[:, None] * a[None]
    return jnp.where(diagonal, -jnp.where(diagonal, 0, (a * b)[None]).sum(1, keepdims=True), outer)
