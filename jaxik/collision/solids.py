"""Signed distances from points and segments to convex solids, and between segments.

One row of numbers describes any solid: its kind, pose, half extents and the radius by which it is rounded. A sphere is
a rounded box of no extent, and a capsule one with extent along z alone, so one formula serves all without a branch.
"""

import jax
import jax.numpy as jnp

from jaxik import lanes
from jaxik._core.derivatives import at_minimum
from jaxik._core.typing import Array
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot, unit

EMPTY, BOX, CYLINDER, PLANE = range(4)
# The columns of a solid's row.
KIND = 0
POS = slice(1, 4)
QUAT = slice(4, 8)
HALF = slice(8, 11)
RADIUS = 11
NAME = 12  # its place among its scene's names, from 1, or 0 if it has none
WIDTH = 13

_LEVEL = 1e-4  # of a segment's length: a longer Newton step starts at an end or a crease, and a lesser bend is none
_FAR_INSIDE = -1e9  # [m], along an axis that does not bound the solid


def pose(solid: Array) -> Pose:
    """The pose of a solid (WIDTH,) in the world."""
    return Pose(solid[POS], solid[QUAT])


@jax.jit
def to_point(solid: Array, point: Array) -> Array:
    """The signed distance (...) from a solid to points (..., 3) in its own frame, exact inside too.

    With `b` how far a point is beyond each pair of sides, it is `|max(b, 0)| + min(max(b), 0) - radius`.
    """
    x, y, z = jnp.unstack(point, axis=-1)
    kind = solid[KIND]
    half_x, half_y, half_z = solid[HALF]
    beyond_x = jnp.where(kind == CYLINDER, rotations.norm(point[..., :2]), abs(x)) - half_x
    beyond = jnp.stack(
        [
            jnp.where(kind == PLANE, _FAR_INSIDE, beyond_x),
            jnp.where(kind == BOX, abs(y) - half_y, _FAR_INSIDE),
            jnp.where(kind == PLANE, z, abs(z) - half_z),
        ],
        -1,
    )
    most = beyond.max(-1)
    return jnp.where(most > 0, rotations.norm(jnp.where(beyond < 0, 0, beyond)), most) - solid[RADIUS]


@jax.jit
def to_segment(solid: Array, start: Array, end: Array) -> Array:
    """The least signed distance (...) from a solid to any point of the segments (..., 3), given in its own frame."""
    low, high, share = _lowest_place(*jax.lax.stop_gradient((solid, start, end)))
    sides = [at_minimum(_along, _newton, t, solid, start, end) for t in (low, high)]
    return (1 - share) * sides[0] + share * sides[1]


def _along(t: Array, solid: Array, start: Array, end: Array) -> Array:
    return to_point(solid, start + t[..., None] * (end - start))


def _newton(t: Array, *segment: Array) -> Array:
    """Newton's step towards the least of `_along`, where that is curved and lies between the ends."""
    one = jnp.ones_like(t)
    slope, bend = jax.jvp(lambda t: jax.jvp(lambda t: _along(t, *segment), (t,), (one,))[1], (t,), (one,))
    free = (abs(slope) < _LEVEL * bend) & (bend > _LEVEL * rotations.norm(segment[2] - segment[1]))
    return t - jnp.where(free, slope, 0) / jax.lax.stop_gradient(jnp.where(free, bend, 1))


def nearest_on_segment(solid: Array, start: Array, end: Array) -> tuple[Array, Array, Array]:
    """`to_segment` for one segment, with the point that has it and its gradient by a shift of the segment."""
    low, high, share = _lowest_place(solid, start, end)
    points = start[None] + jnp.stack([low, high])[:, None] * (end - start)[None]
    values, slopes = jax.vmap(jax.value_and_grad(to_point, 1), (None, 0))(solid, points)
    distance, point, slope = ((1 - share) * x[0] + share * x[1] for x in (values, points, slopes))
    return distance, point, slope


def farthest(solid: Array, direction: Array) -> Array:
    """The point (3,) of a solid, without its rounding, that is farthest along `direction`; a plane's origin."""
    corner = jnp.where(direction < 0, -solid[HALF], solid[HALF])
    rim = solid[HALF][0] * unit(direction[:2], jnp.zeros_like(direction[:2]), 1e-18)
    return jnp.concatenate([jnp.where(solid[KIND] == CYLINDER, rim, corner[:2]), corner[2:]])


def _lowest_place(solid: Array, start: Array, end: Array) -> tuple[Array, Array, Array]:
    """Two places on either side of where segments are nearest to a solid, and the share of the second in their mix."""

    def halve(_: Array, bracket: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, falling, rising = bracket
        middle = (low + high) / 2
        slope = jax.jvp(lambda x: to_point(solid, x), (start + middle[..., None] * (end - start),), (end - start,))[1]
        sides = zip((low, middle, falling, slope), (middle, high, -slope, rising), strict=True)
        return tuple(jnp.where(slope > 0, *side) for side in sides)

    # The distance to a convex solid is convex along a line, so bisection finds its minimum.
    zero = jnp.zeros(start.shape[:-1], start.dtype)
    halvings = 20 if start.dtype == jnp.float32 else 40  # to 1e-6 or 1e-12 of the segment, near the precision of each
    whole: tuple[Array, ...] = zero, zero + 1, zero, zero
    low, high, falling, rising = lanes.count(0, halvings, halve, whole)
    # Inside, the minimum lies on a crease. Mixing its two sides so that their slopes cancel gives the true derivative.
    return low, high, falling / jnp.maximum(falling + rising, jnp.finfo(start.dtype).tiny)


@jax.jit
def between_segments(a_start: Array, a_end: Array, b_start: Array, b_end: Array) -> Array:
    """The distance (...) between segments (..., 3), which may be parallel or have no length."""
    ends = a_start, a_end, b_start, b_end
    shares = jax.lax.stop_gradient(_shares(*ends))
    return at_minimum(lambda *x: rotations.norm(_between(*x)[1]), lambda _, *x: _shares(*x), shares, *ends)


def nearest_between_segments(a_start: Array, a_end: Array, b_start: Array, b_end: Array) -> tuple[Array, Array]:
    """The point (..., 3) of the first segments that is nearest to the second, and its offset from those."""
    ends = a_start, a_end, b_start, b_end
    return _between(jax.lax.stop_gradient(_shares(*ends)), *ends)


def _between(shares: tuple[Array, Array], *ends: Array) -> tuple[Array, Array]:
    a_start, a_end, b_start, b_end = ends
    a, b, offset = jnp.broadcast_arrays(a_end - a_start, b_end - b_start, b_start - a_start)
    s, t = shares
    return a_start + s[..., None] * a, s[..., None] * a - t[..., None] * b - offset


def _shares(a_start: Array, a_end: Array, b_start: Array, b_end: Array) -> tuple[Array, Array]:
    """How far along two segments their nearest points lie.

    That is the least `|offset + t b - s a|` for `s` and `t` in [0, 1]: the lines' nearest `s` is clipped, then each of
    `t` and `s` is made the best for the other. After Ericson, "Real-Time Collision Detection", 5.1.9.
    """

    def fraction(numerator: Array, denominator: Array) -> Array:
        return jnp.clip(jnp.where(denominator > 0, numerator / jnp.where(denominator > 0, denominator, 1), 0), 0, 1)

    a, b, offset = jnp.broadcast_arrays(a_end - a_start, b_end - b_start, b_start - a_start)
    # Cross products keep their digits where the segments are nearly parallel; a determinant of dot products does not.
    normal = rotations.cross(a, b)
    square = dot(normal, normal)
    skew = square > jnp.finfo(a.dtype).eps ** 2 * dot(a, a) * dot(b, b)
    s = fraction(dot(rotations.cross(offset, b), normal), jnp.where(skew, square, 0))
    t = fraction(dot(s[..., None] * a - offset, b), dot(b, b))
    s = fraction(dot(t[..., None] * b + offset, a), dot(a, a))
    return s, t
