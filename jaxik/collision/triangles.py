"""One triangle (3, 3) against a point, a segment or a ray. It may be a sliver, or have no area at all."""

import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import AnyArray, Array
from jaxik.collision.solids import nearest_between_segments
from jaxik.spatial import rotations
from jaxik.spatial.vectors import dot, unit

_STRAIGHT = 1e-6  # the sine of an angle between edges, below which float32 gives them no plane
_TINY = 1e-15  # [m], an edge so short that its square nears float32's underflow


def axes(corners: Array) -> Array:
    """Unit vectors (3, 3) along the first edge, across it, and along the normal.

    However thin the triangle, its corners lie within rounding of the plane of the first two.
    """
    first, second = corners[1:] - corners[:1]
    along = unit(first, np.array([1, 0, 0], corners.dtype), _TINY)
    across = second - along * dot(second, along)
    least = _STRAIGHT * rotations.norm(second) + _TINY
    normal = unit(rotations.cross(along, across), rotations.perpendicular(along), least)
    return jnp.stack([along, rotations.cross(normal, along), normal])


def to_point(corners: Array, point: Array) -> Array:
    """The distance to a point (3,): its height if it lies over the triangle, and else that to the nearest edge."""
    flat, (local,) = _flattened(corners, point[None])
    edges = jnp.roll(flat, -1, 0) - flat
    offsets = local[None] - flat
    squares = dot(edges, edges)
    shares = jnp.clip(dot(offsets, edges) / jnp.where(squares > _TINY**2, squares, 1), 0, 1)
    gaps = offsets - shares[:, None] * edges
    square = dot(gaps, gaps).min()
    aside = ~_is_over(flat, local) & (square > 0)
    return jnp.where(aside, jnp.sqrt(jnp.where(aside, square, 1)), abs(local[2]))


def to_segment(corners: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """The square of the distance to a segment, and the share of the way from `start` (3,) to `end` that has it.

    That is at the segment's least height, if it lies over the triangle there, and else beside an edge.
    """
    flat, (first, last) = _flattened(corners, jnp.stack([start, end]))
    way = last - first
    lowest = first + jnp.clip(-first[2] / jnp.where(way[2] == 0, 1, way[2]), 0, 1) * way
    height = jnp.where(first[2] * last[2] < 0, 0, lowest[2])
    best = jnp.where(_is_over(flat, lowest), height * height, jnp.inf), lowest
    points, offsets = nearest_between_segments(first[None], last[None], flat, jnp.roll(flat, -1, 0))
    for beside in zip(dot(offsets, offsets), points, strict=True):
        best = choose(beside[0] < best[0], beside, best)
    return best[0], dot(best[1] - first, way) / jnp.maximum(dot(way, way), _TINY**2)


def crossing(corners: Array, origin: Array, direction: AnyArray) -> Array:
    """1 where a ray leaves through the triangle's front, -1 where it enters, and else 0. `direction[2]` must be 1.

    It is the winding number of the edges about the ray. An edge is judged by comparisons alone, whose outcome is just
    the opposite in its other triangle, so a ray through an edge or a corner counts once.
    """
    x, y, z = (corners - origin[None]).T
    x = x - direction[0] * z
    y = y - direction[1] * z
    next_y = jnp.roll(y, -1)
    first = x * next_y
    second = y * jnp.roll(x, -1)
    rises = (y <= 0) & (next_y > 0) & (first > second)
    falls = (y > 0) & (next_y <= 0) & (first < second)
    normal = axes(corners)[2]
    ahead = dot(corners[0] - origin, normal) * dot(direction, normal) > 0
    return jnp.where(ahead, (rises.astype(x.dtype) - falls.astype(x.dtype)).sum(), 0)


def _flattened(corners: Array, points: Array) -> tuple[Array, Array]:
    """The corners (3, 3) and some `points` (n, 3) along the triangle's `axes`, from its first corner."""
    local = dot((jnp.concatenate([corners[1:], points]) - corners[:1])[:, None], axes(corners)[None])
    return jnp.concatenate([jnp.zeros_like(local[:1]), jnp.where(np.tri(2, 3, dtype=bool), local[:2], 0)]), local[2:]


def _is_over(flat: Array, point: Array) -> Array:
    _, (base, _, _), (tip_x, tip_y, _) = flat
    x, y, _ = point
    return (y > 0) & (y < tip_y) & (x * tip_y >= tip_x * y) & ((x - base) * tip_y <= (tip_x - base) * y)
