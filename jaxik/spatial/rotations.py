"""Rotations as wxyz quaternions, and the vector algebra that goes with them.

Every function broadcasts over leading axes. Given only NumPy arrays or lists it computes with NumPy, so that building
a model keeps float64 and touches no device. None uses a matrix product, which accelerators round coarsely.
"""

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import library
from jaxik._core.typing import Array
from jaxik.spatial.dispatch import numpy_or_jax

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
_OFF_ORIGIN = 1e-12  # keeps atan2, and so its derivative, off (0, 0) where a swing of half a turn leaves no twist
_OPPOSED = 16  # [eps]: the sum of two unit vectors is a few eps long by rounding alone, and then has no direction


def _components(*arrays: Array) -> list[Array]:
    """The components of all `arrays`, with equal ranks."""
    rank = max(array.ndim for array in arrays)
    raised = [array.reshape((1,) * (rank - array.ndim) + array.shape) for array in arrays]
    return [part for array in raised for part in _unstacked(array)]


def _unstacked(array: Array) -> list[Array]:
    """As one operation in JAX, since the derivative of each slice would be a padded array."""
    return (
        [array[..., i] for i in range(array.shape[-1])] if library(array) is np else list(jnp.unstack(array, axis=-1))
    )


def _series_limit(x: Array) -> float:
    """Below this square of an angle, four terms of a series in it are exact to rounding: `t^4 < eps`."""
    return float(jnp.finfo(x.dtype).eps) ** 0.25


@numpy_or_jax((), ())
def add(a: Array, b: Array) -> Array:
    """The sum of vectors whose batch axes differ in number."""
    xp = library(a)
    return xp.add(*xp.broadcast_arrays(a, b))


@numpy_or_jax((None,), ())
def scale(v: Array, factor: Array) -> Array:
    """Vectors (..., n) times numbers (...) whose batch axes differ in number."""
    xp = library(v)
    return xp.multiply(*xp.broadcast_arrays(v, factor[..., None]))


@numpy_or_jax((3,), (3,))
def cross(a: Array, b: Array) -> Array:
    """The cross product of vectors (..., 3)."""
    xp = library(a)
    ax, ay, az, bx, by, bz = _components(a, b)
    return xp.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1)


@numpy_or_jax((None,))
def norm(v: Array) -> Array:
    """The length along the last axis, with a zero derivative at zero where the plain formula gives NaN."""
    xp = library(v)
    square = (v * v).sum(-1)
    return xp.where(square == 0, 0, xp.sqrt(xp.where(square == 0, 1, square)))


@numpy_or_jax((None,))
def normalize(v: Array) -> Array:
    """A vector or quaternion scaled to unit length; NaN for a zero one."""
    xp = library(v)
    return v * (1 / xp.sqrt((v * v).sum(-1, keepdims=True)))


@numpy_or_jax((4,), (4,))
def multiply(a: Array, b: Array) -> Array:
    """The product `a b`: `R_x_z = multiply(R_x_y, R_y_z)`.

    It is Hamilton's: `(s, u) (t, v) = (s t - u . v, s v + t u + u x v)`.
    """
    xp = library(a)
    aw, ax, ay, az, bw, bx, by, bz = _components(a, b)
    w = aw * bw - ax * bx - ay * by - az * bz
    x = aw * bx + ax * bw + ay * bz - az * by
    y = aw * by + ay * bw + az * bx - ax * bz
    z = aw * bz + az * bw + ax * by - ay * bx
    return xp.stack([w, x, y, z], -1)


@numpy_or_jax((4,))
def inverse(quat: Array) -> Array:
    """The inverse of a unit quaternion `(w, v)`: its conjugate `(w, -v)`."""
    xp = library(quat)
    return xp.concatenate([quat[..., :1], -quat[..., 1:]], -1)


def _matrix_rows(w: Array, x: Array, y: Array, z: Array) -> list[list[Array]]:
    """`R = I + 2 w [v]x + 2 [v]x^2`, with `[v]x` the cross-product matrix of `v = (x, y, z)`."""
    x2 = x + x
    y2 = y + y
    z2 = z + z
    return [
        [1 - y2 * y - z2 * z, x2 * y - z2 * w, x2 * z + y2 * w],
        [x2 * y + z2 * w, 1 - x2 * x - z2 * z, y2 * z - x2 * w],
        [x2 * z - y2 * w, y2 * z + x2 * w, 1 - x2 * x - y2 * y],
    ]


@numpy_or_jax((4,), (3,))
def rotate(quat: Array, v: Array) -> Array:
    """The vector `v` (..., 3) turned by a unit quaternion: `R(quat) v`."""
    xp = library(quat)
    # By the matrix, since turning several sparse vectors by one quaternion then shares nearly all the work.
    *parts, x, y, z = _components(quat, v)
    return xp.stack([a * x + b * y + c * z for a, b, c in _matrix_rows(*parts)], -1)


@numpy_or_jax((4,))
def to_matrix(quat: Array) -> Array:
    """The rotation matrix (..., 3, 3) of a unit quaternion `(w, v)`: `I + 2 w [v]x + 2 [v]x^2`."""
    xp = library(quat)
    return xp.stack([xp.stack(row, -1) for row in _matrix_rows(*_components(quat))], -2)


@numpy_or_jax((3, 3))
def from_matrix(matrix: Array) -> Array:
    """The unit quaternion of a rotation matrix (..., 3, 3), from its best conditioned form (Shepperd, 1978).

    Sums of the entries give `4 c quat` for each component `c`. The signs of the diagonal pick one with `|c| >= 1/2`.
    """
    xp = library(matrix)
    xx, xy, xz, yx, yy, yz, zx, zy, zz = _components(matrix.reshape((*matrix.shape[:-2], 9)))
    from_w = xp.stack([1 + xx + yy + zz, zy - yz, xz - zx, yx - xy], -1)
    from_x = xp.stack([zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx], -1)
    from_y = xp.stack([xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy], -1)
    from_z = xp.stack([yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz], -1)
    x_or_y = xp.where((xx > yy)[..., None], from_x, from_y)
    z_or_w = xp.where((xx < -yy)[..., None], from_z, from_w)
    return normalize(xp.where((zz < 0)[..., None], x_or_y, z_or_w))


@numpy_or_jax((3,), ())
def about(axis: Array, angle: Array) -> Array:
    """The turn by `angle` (...) [rad] about the unit `axis` (..., 3): `(cos(angle/2), axis sin(angle/2))`."""
    xp = library(axis)
    x, y, z, half = _components(axis, angle[..., None] / 2)
    sine = xp.sin(half)
    return xp.stack(xp.broadcast_arrays(xp.cos(half), x * sine, y * sine, z * sine), -1)


@numpy_or_jax((3,))
def from_rpy(rpy: Array) -> Array:
    """The turn by roll, pitch and yaw (..., 3) [rad] about the fixed x, y and z axes, as in URDF: `Rz Ry Rx`."""
    roll, pitch, yaw = (about(axis, rpy[..., i]) for i, axis in enumerate(np.eye(3, dtype=rpy.dtype)))
    return multiply(yaw, multiply(pitch, roll))


@numpy_or_jax((3,))
def exp(rotvec: Array) -> Array:
    """The unit quaternion of a rotation vector (..., 3) [rad].

    With the half angle `h = |rotvec| / 2` it is `(cos h, rotvec sin(h) / 2h)`, and near zero their series in `t = h^2`.
    """
    xp = library(rotvec)
    t = (rotvec * rotvec).sum(-1, keepdims=True) / 4
    small = t < _series_limit(t)
    half = xp.sqrt(xp.where(small, 1, t))
    cosine = xp.where(small, 1 - t * (1 / 2 - t * (1 / 24 - t * (1 / 720))), xp.cos(half))
    sinc = xp.where(small, 1 - t * (1 / 6 - t * (1 / 120 - t * (1 / 5040))), xp.sin(half) / half)
    return xp.concatenate([cosine, rotvec * (sinc / 2)], -1)


@numpy_or_jax((4,))
def log(quat: Array) -> Array:
    """The rotation vector (..., 3) [rad], at most pi long, of a quaternion of any non-zero length.

    For `(w, v)` with `w >= 0` it is `2 atan2(|v|, w) v / |v|`, and near zero the series of that in `t = |v|^2 / w^2`.
    """
    xp = library(quat)
    w = quat[..., :1]
    v = quat[..., 1:]
    sign = xp.where(w < 0, -xp.ones_like(w), 1)
    w = w * sign
    square = (v * v).sum(-1, keepdims=True)
    small = square < _series_limit(w) * w * w
    length = xp.sqrt(xp.where(small, 1, square))
    reciprocal = 1 / xp.where(small, w, length)
    t = square * reciprocal * reciprocal
    angle = xp.where(small, 1 - t * (1 / 3 - t * (1 / 5 - t * (1 / 7))), xp.arctan2(length, w))
    return v * (2 * sign * angle * reciprocal)


@numpy_or_jax((3,))
def perpendicular(v: Array) -> Array:
    """Some unit vector at right angles to the non-zero `v` (..., 3): along `z x v`, or `x x v` if that is longer."""
    xp = library(v)
    x, y, z = _components(v)
    zero = xp.zeros_like(x)
    return normalize(xp.where((abs(x) > abs(z))[..., None], xp.stack([-y, x, zero], -1), xp.stack([zero, -z, y], -1)))


@numpy_or_jax((3,), (3,))
def between(a: Array, b: Array) -> Array:
    """The least turn that takes the unit vector `a` to the unit vector `b`; a half turn where they are opposed.

    It is `(1 + a . b, a x b)`, normalised. Written with `m = a + b`, as `(|m|^2 / 2, a x m)`, it keeps its digits where
    the two are nearly opposed.
    """
    xp = library(a)
    a, b = xp.broadcast_arrays(a, b)
    middle = a + b
    square = (middle * middle).sum(-1, keepdims=True)
    opposed = square < (_OPPOSED * float(xp.finfo(square.dtype).eps)) ** 2
    axis = xp.where(opposed, perpendicular(a), cross(a, middle))
    return normalize(xp.concatenate([square / 2, axis], -1))


@numpy_or_jax((4,), (4,), ())
def slerp(a: Array, b: Array, fraction: Array) -> Array:
    """The rotation `fraction` (...) of the way from `a` to `b`, along the short arc: `a exp(fraction log(a^-1 b))`."""
    return multiply(a, exp(scale(log(multiply(inverse(a), b)), fraction)))


@numpy_or_jax((4,), (3,))
def twist_angle(quat: Array, axis: Array) -> Array:
    """The angle (...) [rad] of the twist about the unit `axis`, in the decomposition `quat = swing twist`.

    For `(w, v)` with `w >= 0` it is `2 atan2(v . axis, w)`.
    """
    xp = library(quat)
    w, x, y, z, axis_x, axis_y, axis_z = _components(quat, axis)
    sine = x * axis_x + y * axis_y + z * axis_z
    return 2 * xp.arctan2(xp.where(w < 0, -sine, sine), abs(w) + _OFF_ORIGIN)


@numpy_or_jax((4,), (3,))
def swing_vector(quat: Array, axis: Array) -> Array:
    """The rotation vector (..., 3) [rad] of that swing, which is at right angles to `axis`: `log(quat twist^-1)`."""
    return log(multiply(quat, about(axis, -twist_angle(quat, axis))))
