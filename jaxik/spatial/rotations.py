"""Rotations as wxyz quaternions, and the vector algebra that goes with them.

Every function broadcasts over leading axes. Given only NumPy arrays or lists it computes with NumPy, so that building
a model keeps float64 and touches no device. None uses a matrix product, which accelerators round coarsely.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, library
from jaxik._core.typing import Array

__all__ = [
    "about",
    "between",
    "exp",
    "from_matrix",
    "from_rpy",
    "inverse",
    "log",
    "multiply",
    "normalize",
    "rotate",
    "slerp",
    "to_matrix",
]

IDENTITY = np.array([1.0, 0.0, 0.0, 0.0])


def _numpy_or_jax(*cores: tuple[int | None, ...]) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Give a function arrays of these core shapes and of one kind: NumPy's, or if any is JAX's, all JAX's."""

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        compiled = jax.jit(function)
        signature = inspect.signature(function)
        labels = [f"{function.__name__}'s {name}" for name in signature.parameters]

        @functools.wraps(function)
        def call(*values: Any, **named: Any) -> Array:
            values = signature.bind(*values, **named).args if named or len(values) != len(cores) else values
            arrays = list(map(as_array, map(_floats, values), cores, labels))
            dtypes = [array.dtype for array in arrays if isinstance(array, jax.Array)]
            if not dtypes:
                return function(*arrays)
            dtype = jnp.result_type(float, *dtypes)  # NumPy constants follow the JAX arrays' precision
            return compiled(*[array if array.dtype == dtype else array.astype(dtype) for array in arrays])

        return call

    return decorate


def _floats(value: Any) -> Array:
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    array = np.asarray(value)
    return array if array.dtype.kind == "f" else array.astype(float)


def _components(*arrays: Array) -> list[Array]:
    """The components of all `arrays`, with equal ranks."""
    rank = max(array.ndim for array in arrays)
    raised = [array.reshape((1,) * (rank - array.ndim) + array.shape) for array in arrays]
    return [array[..., i] for array in raised for i in range(array.shape[-1])]


def _series_limit(x: Array) -> float:
    """Below this square of an angle, four terms of a series are exact to rounding."""
    return float(jnp.finfo(x.dtype).eps) ** 0.25


@_numpy_or_jax((), ())
def add(a: Array, b: Array) -> Array:
    """The sum of vectors whose batch axes differ in number."""
    xp = library(a)
    return xp.add(*xp.broadcast_arrays(a, b))


@_numpy_or_jax((3,), (3,))
def cross(a: Array, b: Array) -> Array:
    """The cross product of vectors (..., 3)."""
    xp = library(a)
    ax, ay, az, bx, by, bz = _components(a, b)
    return xp.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1)


@_numpy_or_jax((None,))
def norm(v: Array) -> Array:
    """The length along the last axis, with a zero derivative at zero where the plain formula gives NaN."""
    xp = library(v)
    square = (v * v).sum(-1)
    return xp.where(square == 0, 0, xp.sqrt(xp.where(square == 0, 1, square)))


@_numpy_or_jax((None,))
def normalize(v: Array) -> Array:
    """A vector or quaternion scaled to unit length; NaN for a zero one."""
    xp = library(v)
    return v * (1 / xp.sqrt((v * v).sum(-1, keepdims=True)))


@_numpy_or_jax((4,), (4,))
def multiply(a: Array, b: Array) -> Array:
    """The product `a b`: `R_x_z = multiply(R_x_y, R_y_z)`."""
    xp = library(a)
    aw, ax, ay, az, bw, bx, by, bz = _components(a, b)
    w = aw * bw - ax * bx - ay * by - az * bz
    x = aw * bx + ax * bw + ay * bz - az * by
    y = aw * by + ay * bw + az * bx - ax * bz
    z = aw * bz + az * bw + ax * by - ay * bx
    return xp.stack([w, x, y, z], -1)


@_numpy_or_jax((4,))
def inverse(quat: Array) -> Array:
    """The inverse of a unit quaternion."""
    xp = library(quat)
    return xp.concatenate([quat[..., :1], -quat[..., 1:]], -1)


def _matrix_rows(w: Array, x: Array, y: Array, z: Array) -> list[list[Array]]:
    x2 = x + x
    y2 = y + y
    z2 = z + z
    return [
        [1 - y2 * y - z2 * z, x2 * y - z2 * w, x2 * z + y2 * w],
        [x2 * y + z2 * w, 1 - x2 * x - z2 * z, y2 * z - x2 * w],
        [x2 * z - y2 * w, y2 * z + x2 * w, 1 - x2 * x - y2 * y],
    ]


@_numpy_or_jax((4,), (3,))
def rotate(quat: Array, v: Array) -> Array:
    """The vector `v` (..., 3) turned by a unit quaternion."""
    xp = library(quat)
    # By the matrix, since turning several sparse vectors by one quaternion then shares nearly all the work.
    *parts, x, y, z = _components(quat, v)
    return xp.stack([a * x + b * y + c * z for a, b, c in _matrix_rows(*parts)], -1)


@_numpy_or_jax((4,))
def to_matrix(quat: Array) -> Array:
    """The rotation matrix (..., 3, 3) of a unit quaternion."""
    xp = library(quat)
    return xp.stack([xp.stack(row, -1) for row in _matrix_rows(*_components(quat))], -2)


@_numpy_or_jax((3, 3))
def from_matrix(matrix: Array) -> Array:
    """The unit quaternion of a rotation matrix (..., 3, 3), from its best conditioned form (Shepperd, 1978)."""
    xp = library(matrix)
    xx, xy, xz, yx, yy, yz, zx, zy, zz = _components(matrix.reshape((*matrix.shape[:-2], 9)))
    from_w = xp.stack([1 + xx + yy + zz, zy - yz, xz - zx, yx - xy], -1)
    from_x = xp.stack([zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx], -1)
    from_y = xp.stack([xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy], -1)
    from_z = xp.stack([yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz], -1)
    x_or_y = xp.where((xx > yy)[..., None], from_x, from_y)
    z_or_w = xp.where((xx < -yy)[..., None], from_z, from_w)
    return normalize(xp.where((zz < 0)[..., None], x_or_y, z_or_w))


@_numpy_or_jax((3,), ())
def about(axis: Array, angle: Array) -> Array:
    """The turn by `angle` (...) [rad] about the unit `axis` (..., 3)."""
    xp = library(axis)
    x, y, z, half = _components(axis, angle[..., None] / 2)
    sine = xp.sin(half)
    return xp.stack(xp.broadcast_arrays(xp.cos(half), x * sine, y * sine, z * sine), -1)


def from_rpy(rpy: Array) -> Array:
    """The turn by roll, pitch and yaw (..., 3) [rad] about the fixed x, y and z axes, as in URDF."""
    angles = as_array(_floats(rpy), (3,), "rpy")
    roll, pitch, yaw = (about(axis, angles[..., i]) for i, axis in enumerate(np.eye(3, dtype=angles.dtype)))
    return multiply(yaw, multiply(pitch, roll))


@_numpy_or_jax((3,))
def exp(rotvec: Array) -> Array:
    """The unit quaternion of a rotation vector (..., 3) [rad]."""
    xp = library(rotvec)
    t = (rotvec * rotvec).sum(-1, keepdims=True) / 4
    small = t < _series_limit(t)
    half = xp.sqrt(xp.where(small, 1, t))
    cosine = xp.where(small, 1 - t * (1 / 2 - t * (1 / 24 - t * (1 / 720))), xp.cos(half))
    sinc = xp.where(small, 1 - t * (1 / 6 - t * (1 / 120 - t * (1 / 5040))), xp.sin(half) / half)
    return xp.concatenate([cosine, rotvec * (sinc / 2)], -1)


@_numpy_or_jax((4,))
def log(quat: Array) -> Array:
    """The rotation vector (..., 3) [rad], at most pi long, of a quaternion of any non-zero length."""
    xp = library(quat)
    w = quat[..., :1]
    v = quat[..., 1:]
    sign = xp.where(w < 0, -xp.ones_like(w), 1)
    w = w * sign
    square = (v * v).sum(-1, keepdims=True)
    small = square < _series_limit(w) * w * w
    length = xp.sqrt(xp.where(small, 1, square))
    scale = 1 / xp.where(small, w, length)
    t = square * scale * scale
    angle = xp.where(small, 1 - t * (1 / 3 - t * (1 / 5 - t * (1 / 7))), xp.arctan2(length, w))
    return v * (2 * sign * angle * scale)


@_numpy_or_jax((3,))
def perpendicular(v: Array) -> Array:
    """Some unit vector at right angles to the non-zero `v` (..., 3)."""
    xp = library(v)
    x, y, z = _components(v)
    zero = xp.zeros_like(x)
    return normalize(xp.where((abs(x) > abs(z))[..., None], xp.stack([-y, x, zero], -1), xp.stack([zero, -z, y], -1)))


@_numpy_or_jax((3,), (3,))
def between(a: Array, b: Array) -> Array:
    """The least turn that takes the unit vector `a` to the unit vector `b`; a half turn where they are opposed."""
    xp = library(a)
    a, b = xp.broadcast_arrays(a, b)
    middle = a + b
    square = (middle * middle).sum(-1, keepdims=True)
    opposed = square < (16 * float(xp.finfo(square.dtype).eps)) ** 2
    axis = xp.where(opposed, perpendicular(a), cross(a, middle))
    return normalize(xp.concatenate([square / 2, axis], -1))


@_numpy_or_jax((4,), (4,), ())
def slerp(a: Array, b: Array, fraction: Array) -> Array:
    """The rotation `fraction` (...) of the way from `a` to `b`, along the short arc."""
    xp = library(a)
    turn, fraction = xp.broadcast_arrays(log(multiply(inverse(a), b)), fraction[..., None])
    return multiply(a, exp(fraction * turn))
