"""The obstacles that are too large for a row of numbers: grids, meshes and clouds.

Each is a field of distances with the same members:

- `to_point(points, cutoff)` is the signed distance (...) to points (..., 3) in the world, with its derivatives. One of
  `cutoff` (...) or more may come back as the cutoff, which spares most of a search.
- `exact` says whether it is the distance to a set of points, and not an interpolation.
- `slope` bounds its gradient, and is NaN if the field is not finite.

In those that are `Exact`, a tree gives the triangle or point that is nearest to a point, a segment or a hull.
"""

import itertools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import choose, data, pytree, static
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.collision import convex, trees, triangles
from jaxik.collision.convex import Separation
from jaxik.collision.rays import LEAF, Mesh
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot

_BEADS = 12  # places along an axis inside a solid, at which its depth is measured
_GRAZE = 1e-5  # [m], within which an axis may have entered a mesh: well above float32's rounding
_SHALLOW = 5e-3  # [m] down to which a hull's depth is exact; deeper, ever more items lie inside it
_GAIN = 2e-7  # [m], the rounding of a hull's gap, by less than which a box is not worth opening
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


class _Witness(NamedTuple):
    """The `square` of a distance; the triangle or point that has it, or -1; its `share` along an axis; its `sign`."""

    square: Array
    item: Array
    share: Array
    sign: Array


class _Axis(NamedTuple):
    """A segment (3,), or with no `end` a point."""

    start: Array
    end: Array | None

    def at(self, share: Array) -> Array:
        """The point (..., 3) at this share (...) of the way."""
        return self.start if self.end is None else self.start + share[..., None] * (self.end - self.start)

    def nearest(self, point: Array) -> Array:
        """The share of the way that is nearest to a point (3,)."""
        if self.end is None:
            return jnp.zeros((), point.dtype)
        way = self.end - self.start
        square = dot(way, way)
        return jnp.clip(dot(point - self.start, way * (1 / jnp.where(square > 0, square, 1))), 0, 1)

    def to_box(self, box: Array, _: object) -> Array:
        """A lower bound on the square of the distance to a box (2, 3), which for a point is exact.

        A segment has two: the gap to its own box, and that along the direction from its nearest point to the centre.
        The second is negative where they may overlap, and so still tells which box to look into first.
        """
        ends = jnp.stack([self.start] if self.end is None else [self.start, self.end])
        beyond = jnp.maximum(jnp.maximum(box[0] - ends.max(0), ends.min(0) - box[1]), 0)
        square = dot(beyond, beyond)
        if self.end is not None:
            centre = (box[0] + box[1]) / 2
            offset = centre - self.at(self.nearest(centre))
            length = dot(offset, offset)
            gap = length - dot(abs(offset), box[1] - centre)
            along = gap * abs(gap) / jnp.where(length > 0, length, 1)
            square = jnp.where(square > 0, jnp.maximum(square, along), along)
        return square * (1 + _TIE * jnp.finfo(square.dtype).eps)


class Exact:
    """A field that is the distance to its items, less a radius. Those are searched without derivatives."""

    pose: Pose

    exact: ClassVar[bool] = True
    _LEAF: ClassVar[int]

    def to_point(self, p_world: Array, cutoff: ArrayLike = np.inf) -> Array:
        """The signed distance (...) to points (..., 3), up to `cutoff`."""
        point = self.pose.inverse().apply(p_world)
        cutoff = jnp.asarray(cutoff, point.dtype)
        arguments = jax.lax.stop_gradient((self, _Axis(point, None), cutoff + self._radius))
        found = lanes.apply(type(self)._search, *arguments, rank=(None, 1, 0))
        distance = found.sign * self._to_item(found.item, point) - self._radius
        return jnp.where(found.item >= 0, distance, jnp.where(jnp.isfinite(point).all(-1), cutoff, jnp.nan))

    def along(self, normal: Array, p_world: Array) -> Array:
        """To first order and but for a constant, `to_point` where its gradient in the world is `normal` (..., 3)."""
        back = self.pose.inverse()
        return dot(jax.lax.stop_gradient(rotations.rotate(back.quat, normal)), back.apply(p_world)) - self._radius

    def from_segment(self, start: Array, end: Array | None, enough: Array) -> Separation:
        """The separation of a segment (3,) in its own frame, or of a point. Its gap is infinite from `enough` on."""
        axis = _Axis(start, end)
        found = self._search(axis, enough + self._radius)
        point = axis.at(found.share)
        gap, normal = jax.value_and_grad(lambda x: found.sign * self._to_item(found.item, x))(point)
        return Separation(jnp.where(found.item >= 0, gap - self._radius, jnp.inf), normal, point)

    def from_hull(
        self, lowest: Callable[[Array], Array], centre: Separation, enough: Array
    ) -> tuple[Separation, Array]:
        """The same for a convex set, given its `lowest` point along any normal and the separation of a point in it.

        It also says whether the set is deep in, where so many items are inside it that the search gives up.
        """

        def apart(farthest: Callable[[Array], Array], best: Separation) -> Separation:
            return convex.separation(lambda normal: (lowest(normal), farthest(normal)), best.normal, best.gap)

        def bound(box: Array, best: Separation) -> Array:
            gap = apart(lambda normal: jnp.where(normal < 0, box[0], box[1]), best).gap
            return jnp.where(best.gap < -_SHALLOW, jnp.inf, gap + _GAIN)

        def at_item(index: Array, best: Separation) -> Separation:
            def attempt(state: tuple[Array, Separation]) -> tuple[Array, Separation]:
                k, found = state
                start = best._replace(normal=jnp.where(k == 0, best.normal, lanes.at(axes, k - 1)))
                new = apart(lambda normal: lanes.at(corners, dot(corners, normal[None]).argmax()), start)
                return k + 1, choose(new.gap > found.gap, new, found)

            def unsure(state: tuple[Array, Separation]) -> Array:
                k, found = state
                return (k <= len(axes)) & (found.gap < jnp.minimum(best.gap, 0))

            # The way out of an overlap is only locally the shortest, so a record is tried from all sides.
            axes = np.r_[np.eye(3), -np.eye(3)].astype(best.gap.dtype)
            corners = self._corners(index)
            unknown = best._replace(gap=jnp.full_like(best.gap, -jnp.inf))
            found = jax.lax.while_loop(unsure, attempt, (jnp.int32(0), unknown))[1]
            return choose(found.gap < best.gap, found, best)

        def visit(leaf: Array, best: Separation) -> Separation:
            return lanes.count(0, self._LEAF, lambda k, best: at_item(leaf * self._LEAF + k, best), best)

        reach = enough + self._radius
        at_centre = centre.gap + self._radius
        found = trees.walk(self._boxes, bound, visit, centre._replace(gap=jnp.minimum(at_centre, reach)))
        deep = (found.gap < -_SHALLOW) | (at_centre < 0)
        return found._replace(gap=jnp.where(found.gap < reach, found.gap - self._radius, jnp.inf)), deep

    @property
    def slope(self) -> Array:
        """1, if it is finite."""
        return jnp.where(jnp.isfinite(trees.root(self._boxes).sum() + self._radius), 1.0, jnp.nan)

    @property
    def _radius(self) -> Array | float:
        return 0.0

    @property
    def _boxes(self) -> Array:
        raise NotImplementedError

    def _corners(self, index: Array) -> Array:
        """The corners (k, 3) of one item."""
        raise NotImplementedError

    def _search(self, axis: _Axis, reach: Array) -> _Witness:
        """The item that is nearest to one `axis`, if its signed distance is below `reach`."""
        raise NotImplementedError

    def _to_item(self, index: Array, point: Array) -> Array:
        """The distances (...) from items (...) to points (..., 3)."""
        raise NotImplementedError


@pytree
class Surface(Exact):
    """Triangles, of which the closed surfaces are solid; see `mesh`."""

    mesh: Mesh
    pose: Pose
    name: str | None = static(default=None)

    _LEAF: ClassVar[int] = LEAF

    @property
    def _boxes(self) -> Array:
        return self.mesh.boxes

    def _corners(self, index: Array) -> Array:
        return lanes.at(self.mesh.triangles, index)

    def _search(self, axis: _Axis, reach: Array) -> _Witness:
        """An axis that enters a solid is as deep as the deepest of its beads. One that pierces a sheet has no depth."""
        if axis.end is None:
            inside = self.mesh.contains(axis.start)
            found = self._nearest(axis, jnp.where(inside, jnp.inf, reach))
            return found._replace(sign=jnp.where(inside, -found.sign, found.sign))

        def deepen(state: tuple[Array, _Witness]) -> tuple[Array, _Witness]:
            bead, best = state
            share = bead / (_BEADS - 1)
            found = self._search(_Axis(axis.at(share), None), jnp.zeros_like(reach))._replace(share=share)
            return bead + 1, choose((found.sign < 0) & (-found.square < best.sign * best.square), found, best)

        def unsure(state: tuple[Array, _Witness]) -> Array:
            bead, best = state
            return (bead == 0) | ((bead < _BEADS) & (best.sign * best.square < _GRAZE**2))

        found = self._nearest(axis, jnp.maximum(reach, 2 * _GRAZE))
        found = found._replace(sign=jnp.sign(found.square))
        return jax.lax.while_loop(unsure, deepen, (jnp.zeros_like(reach), found))[1] if self.mesh.solid else found

    def _nearest(self, axis: _Axis, reach: Array) -> _Witness:
        def visit(leaf: Array, best: _Witness) -> _Witness:
            for face in (leaf * LEAF + k for k in range(LEAF)):
                corners = self._corners(face)
                if axis.end is None:
                    square = triangles.to_point(corners, axis.start) ** 2
                    share = best.share
                else:
                    square, share = triangles.to_segment(corners, axis.start, axis.end)
                best = choose(square < best.square, _Witness(square, face, share, best.sign), best)
            return best

        return trees.walk(self.mesh.boxes, axis.to_box, visit, _nothing(reach))

    def _to_item(self, index: Array, point: Array) -> Array:
        corners = jnp.take(self.mesh.triangles, index, 0, mode="clip")
        return jnp.vectorize(triangles.to_point, signature="(3,3),(3)->()")(corners, point)


@pytree
class Cloud(Exact):
    """Balls of one `radius` around `points`, which lie in the leaves of a tree of `boxes`; see `points`."""

    points: ArrayField = data(None, 3)
    boxes: ArrayField = data(None, 2, 3)
    radius: ArrayField = data()
    pose: Pose
    name: str | None = static(default=None)

    _LEAF: ClassVar[int] = _POINTS

    @staticmethod
    def of(points: np.ndarray, rows: int, radius: ArrayLike, pose: Pose) -> "Cloud":
        """Sort `points` (n, 3) into a tree, whose size follows from the number of `rows` that they were among."""
        points = points.take(trees.arranged(points, _POINTS, max(-(-rows // _POINTS), _LEAST_LEAVES)), 0)
        return Cloud(points, trees.boxes_around(points.reshape(-1, _POINTS, 3)), radius, pose)

    @property
    def _radius(self) -> Array | float:
        return self.radius

    @property
    def _boxes(self) -> Array:
        return self.boxes

    def _corners(self, index: Array) -> Array:
        return lanes.at(self.points, index)[None]

    def _search(self, axis: _Axis, reach: Array) -> _Witness:
        def visit(leaf: Array, best: _Witness) -> _Witness:
            points = lanes.at(self.points.reshape(-1, _POINTS, 3), leaf)
            shares = jax.vmap(axis.nearest)(points)
            offsets = points - jax.vmap(axis.at)(shares)
            squares = dot(offsets, offsets)
            k = jax.lax.argmin(squares, 0, np.int32)
            found = _Witness(squares.min(), leaf * _POINTS + k, lanes.at(shares, k), best.sign)
            return choose(found.square < best.square, found, best)

        return trees.walk(self.boxes, axis.to_box, visit, _nothing(reach))

    def _to_item(self, index: Array, point: Array) -> Array:
        return rotations.norm(point - jnp.take(self.points, index, 0, mode="clip"))


Field = Grid | Surface | Cloud


def _nothing(reach: Array) -> _Witness:
    return _Witness(jnp.maximum(reach, 0) ** 2, jnp.int32(-1), jnp.zeros_like(reach), jnp.ones_like(reach))
