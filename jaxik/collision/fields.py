"""The obstacles that are too large for a row of numbers: grids, meshes and clouds.

Each is a field of distances with the same members:

- `to_point(points, cutoff)` is the signed distance (...) to points (..., 3) in the world. One of `cutoff` (...) or more
  may come back as the cutoff, which spares most of a search.
- `slope` bounds its gradient, and is NaN if the field is not finite.
- `exact` says whether it is the distance to a set of points, and not an interpolation.

A tree is searched without derivatives. The distance to the one triangle or point that was found then carries them.
"""

import itertools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import choose, data, pytree, static
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.collision import trees, triangles
from jaxik.collision.rays import LEAF, Mesh
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot

_POINTS = 8  # in a leaf of a cloud's tree: fewer take longer to sort, and more to search
_LEAST_LEAVES = 512  # so that all clouds of up to 4,096 points share a compiled program
_TIE = 4  # units of rounding within which a box is no nearer than the best, so that equal points are seen only once


@pytree
class Grid:
    """Signed distances on a regular lattice; see `grid`. `slope` bounds the gradient of their interpolation."""

    values: ArrayField = data(None, None, None)
    spacing: ArrayField = data()
    slope: ArrayField = data()
    pose: Pose
    name: str | None = static(default=None)

    exact: ClassVar[bool] = False

    def to_point(self, p_world: Array, cutoff: ArrayLike = np.inf) -> Array:
        """The distance (...) to points (..., 3): trilinear within the lattice, and a lower bound beyond it.

        A point at the distance `b` from the lattice, whose nearest place in it has the value `v > 0`, is at least
        `sqrt(v^2 + b^2)` from anything inside.
        """
        cells = self.pose.inverse().apply(p_world) / self.spacing
        last = np.broadcast_to(np.array(self.values.shape, cells.dtype) - 1, cells.shape)
        within = jnp.where(cells < 0, 0, jnp.where(cells > last, last, cells))
        corner = jnp.minimum(jnp.floor(within), last - 1)
        index = jnp.unstack(corner.astype(jnp.int32), axis=-1)
        share = jnp.unstack(within - corner, axis=-1)
        value = jnp.zeros_like(share[0])
        for sides in itertools.product((0, 1), repeat=3):
            x, y, z = (s if side else 1 - s for s, side in zip(share, sides, strict=True))
            value += x * y * z * self.values[tuple(i + side for i, side in zip(index, sides, strict=True))]
        beyond = rotations.norm(cells - within) * self.spacing
        return jnp.where(value > 0, rotations.norm(jnp.stack([value, beyond], -1)), value + beyond)


@pytree
class Surface:
    """Triangles, of which the closed surfaces are solid; see `mesh`."""

    mesh: Mesh
    pose: Pose
    name: str | None = static(default=None)

    exact: ClassVar[bool] = True

    @property
    def slope(self) -> Array:
        """1, if it is finite."""
        return jnp.where(jnp.isfinite(trees.root(self.mesh.boxes)).all(), 1.0, jnp.nan)

    def to_point(self, p_world: Array, cutoff: ArrayLike = np.inf) -> Array:
        """The distance (...) from points (..., 3) to the nearest triangle, negative within a solid."""
        point = self.pose.inverse().apply(p_world)
        cutoff = jnp.asarray(cutoff, point.dtype)
        face, inside = lanes.apply(_nearest_face, *jax.lax.stop_gradient((self.mesh, point, cutoff)), rank=(None, 1, 0))
        corners = jnp.take(self.mesh.triangles, face, 0, mode="clip")
        distance = jnp.vectorize(triangles.to_point, signature="(3,3),(3)->()")(corners, point)
        return _or_cutoff(face, jnp.where(inside, -distance, distance), point, cutoff)


@pytree
class Cloud:
    """Balls of one `radius` around `points`, which lie in the leaves of a tree of `boxes`; see `points`."""

    points: ArrayField = data(None, 3)
    boxes: ArrayField = data(None, 2, 3)
    radius: ArrayField = data()
    pose: Pose
    name: str | None = static(default=None)

    exact: ClassVar[bool] = True

    @staticmethod
    def of(points: np.ndarray, rows: int, radius: ArrayLike, pose: Pose) -> "Cloud":
        """Sort `points` (n, 3) into a tree, whose size follows from the number of `rows` that they were among."""
        points = points.take(trees.arranged(points, _POINTS, max(-(-rows // _POINTS), _LEAST_LEAVES)), 0)
        return Cloud(points, trees.boxes_around(points.reshape(-1, _POINTS, 3)), radius, pose)

    @property
    def slope(self) -> Array:
        """1, if it is finite."""
        return jnp.where(jnp.isfinite(self.radius), 1.0, jnp.nan)

    def to_point(self, p_world: Array, cutoff: ArrayLike = np.inf) -> Array:
        """The distance (...) from points (..., 3) to the nearest of its own, less the radius."""
        point = self.pose.inverse().apply(p_world)
        cutoff = jnp.asarray(cutoff, point.dtype)
        arguments = jax.lax.stop_gradient((self.points, self.boxes, point, cutoff + self.radius))
        index = lanes.apply(_nearest_point, *arguments, rank=(None, None, 1, 0))
        distance = rotations.norm(point - jnp.take(self.points, index, 0, mode="clip")) - self.radius
        return _or_cutoff(index, distance, point, cutoff)


Field = Grid | Surface | Cloud


def _nearest_face(mesh: Mesh, point: Array, cutoff: Array) -> tuple[Array, Array]:
    """The nearest triangle, or -1 if the signed distance is not below `cutoff`; and whether the point is inside."""

    def visit(leaf: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        for face in (leaf * LEAF + k for k in range(LEAF)):
            square = triangles.to_point(trees.row(mesh.triangles, face), point) ** 2
            best = choose(square < best[0], (square, face), best)
        return best

    inside = mesh.contains(point)
    nothing = jnp.where(inside, jnp.inf, jnp.maximum(cutoff, 0) ** 2), jnp.int32(-1)
    return trees.walk(mesh.boxes, lambda box: _square_to_box(box, point), visit, nothing)[1], inside


def _nearest_point(points: Array, boxes: Array, point: Array, reach: Array) -> Array:
    """The number of the nearest of `points`, or -1 if none is within `reach`."""

    def visit(leaf: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        offsets = trees.row(points.reshape(-1, _POINTS, 3), leaf) - point[None]
        squares = dot(offsets, offsets)
        nearest = leaf * _POINTS + jax.lax.argmin(squares, 0, np.int32)
        return choose(squares.min() < best[0], (squares.min(), nearest), best)

    nothing = jnp.maximum(reach, 0) ** 2, jnp.int32(-1)
    return trees.walk(boxes, lambda box: _square_to_box(box, point), visit, nothing)[1]


def _square_to_box(box: Array, point: Array) -> Array:
    beyond = jnp.maximum(jnp.maximum(box[0] - point, point - box[1]), 0)
    return dot(beyond, beyond) * (1 + _TIE * jnp.finfo(point.dtype).eps)


def _or_cutoff(found: Array, distance: Array, point: Array, cutoff: Array) -> Array:
    """`distance` where something was `found`, and else the cutoff; NaN for a point that is not finite."""
    return jnp.where(found >= 0, distance, jnp.where(jnp.isfinite(point).all(-1), cutoff, jnp.nan))
