"""One ray against one kind of shape, in the shape's own frame.

Each kind has a `search`, which loops to find the face that is hit and is never differentiated, and a `face`, which
gives that face as a plane. The distance to the plane then carries the derivatives, however large the shape is.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.arguments import library
from jaxik._core.batches import joined
from jaxik._core.pytrees import choose, data, pytree, static
from jaxik._core.typing import AnyArray, Array, ArrayField
from jaxik.collision import trees, triangles
from jaxik.spatial import rotations

FAR = 1e9  # [m], for a side that is open and a distance that is never reached
LEAF = 2  # triangles in a leaf of a mesh's tree; their tests are unrolled, so each lengthens the kernel
_PARALLEL = 1e-12  # a component of a direction that moves a ray by a millimetre in `FAR`
_SLACK = 1e-6  # by which the boxes of a tree are widened, relatively: more than float32 rounds away
_ASKEW = (0.2137, 0.3571, 1.0)  # a direction along which no one builds walls, so that a ray runs within none
_BEDROCK = 10.0  # [m], deeper than a robot reaches, and shallow enough for float32 to keep micrometres
_CELLS = 30_000  # up to which a height field is divided; with its sides, that fills a tree of 65,536 triangles
_MOST_PARTS = 16  # of a cell's side, which leave 1/256 of its twist
_FLOOR = np.array([[0, 2, 1], [0, 3, 2]])  # the triangles that face down, between four corners
_NO_AREA = 1e-18  # keeps the normal of a triangle of no area finite


class Found(NamedTuple):
    """The distance to the nearest face (`FAR` for none), that face's number, and whether the start is inside."""

    distance: Array
    face: Array
    inside: Array


def slabs(lower: AnyArray, upper: AnyArray, origin: Array, direction: Array) -> tuple[Array, Array]:
    """The distances (3,) at which a ray enters and leaves the space between each pair of a box's sides.

    They are the lesser and the greater of `(lower - origin) / direction` and `(upper - origin) / direction`.
    """
    parallel = abs(direction) < _PARALLEL
    rate = 1 / jnp.where(parallel, 1, direction)
    first = (lower - origin) * rate
    second = (upper - origin) * rate
    between = (origin >= lower) & (origin <= upper)
    enter = jnp.where(parallel, jnp.where(between, -FAR, FAR), jnp.minimum(first, second))
    return enter, jnp.where(parallel, FAR, jnp.maximum(first, second))


def search_box(lower: Array, upper: Array, origin: Array, direction: Array) -> Found:
    """The ray against a box, whose faces are numbered by their axis."""
    enter, leave = slabs(lower, upper, origin, direction)
    distance = enter.max()
    inside = ((origin > lower) & (origin < upper)).all()
    hit = (distance >= 0) & (distance <= leave.min())
    face = jnp.where(enter[2] == distance, 2, jnp.where(enter[1] == distance, 1, 0)).astype(jnp.int32)
    return Found(jnp.where(inside, 0, jnp.where(hit, distance, FAR)), face, inside)


def box_face(lower: Array, upper: Array, face: Array, direction: Array) -> tuple[Array, Array]:
    """A point and the outward normal of the face through which `direction` enters a box."""
    chosen = np.arange(3) == face
    rising = direction > 0
    normal = jnp.where(chosen, jnp.where(rising, -1, 1), 0).astype(direction.dtype)
    return jnp.where(chosen, jnp.where(rising, lower, upper), 0), normal


@pytree
class HeightField:
    """Bilinear `heights` (nx, ny) along z, `spacing` (2,) apart from the origin on, and solid beneath."""

    heights: ArrayField = data(None, None)
    spacing: ArrayField = data(2)

    def search(self, origin: Array, direction: Array, length: Array) -> Found:
        """Walk the cells under the ray; in each, its height over the surface is a quadratic, `a t^2 + b t + c`.

        The hit is the root at which that falls, `(-b - sqrt(b^2 - 4 a c)) / 2a`, in the form that does not cancel.
        """
        last = np.array(self.heights.shape, origin.dtype) - 1
        start = origin[:2] / self.spacing
        rate = direction[:2] / self.spacing
        enter, leave = slabs(np.zeros_like(last), last, start, rate)
        first = jnp.maximum(enter.max(), 0)
        end = jnp.minimum(leave.min(), length)

        def visit(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            t, cell, above, _ = state
            exits = slabs(cell, cell + 1, start, rate)[1]
            exits = jnp.where(abs(rate) < _PARALLEL, FAR, exits)
            span = jnp.maximum(jnp.minimum(exits.min(), end) - t, 0)
            height, slope, twist = self._patch(cell, start + t * rate)
            a = -twist * rate[0] * rate[1]
            b = direction[2] - (slope * rate).sum()
            c = origin[2] + t * direction[2] - height
            c = jnp.where(above, jnp.maximum(c, 0), c)  # so that rounding opens no gap between cells
            square = b * b - 4 * a * c
            root = jnp.sqrt(jnp.maximum(square, 0))
            step = jnp.where(b < 0, 2 * c / (root - b), -(b + root) / (2 * a))  # the root on the way down
            hit = (square >= 0) & (step >= 0) & (step <= span)
            beyond = cell + jnp.where(exits == exits.min(), jnp.sign(rate), 0)
            over = hit | ~(t + span < end) | (beyond < 0).any() | (beyond >= last).any()
            above = c + span * (b + span * a) >= 0
            return jnp.where(over, FAR, t + span), jnp.where(over, cell, beyond), above, jnp.where(hit, t + step, FAR)

        cell = jnp.clip(jnp.floor(jnp.nan_to_num(start + first * rate)), 0, last - 1)
        inside = (enter.max() <= 0) & (leave.min() >= 0) & (origin[2] < self._patch(cell, start)[0])
        state = (jnp.where(first <= end, first, FAR), cell, jnp.bool_(False), jnp.full_like(first, FAR))
        _, cell, _, distance = jax.lax.while_loop(lambda state: state[0] < FAR, visit, state)
        return Found(jnp.where(inside, 0, distance), cell.astype(jnp.int32), inside)

    def face(self, cell: Array, point: Array, direction: Array) -> tuple[Array, Array]:
        """The point of the surface at `point`'s place in `cell`, and the normal there."""
        height, slope, _ = self._patch(cell.astype(point.dtype), point[:2] / self.spacing)
        normal = jnp.concatenate([-slope / self.spacing, jnp.ones_like(height)[None]])
        return jnp.concatenate([point[:2], height[None]]), rotations.normalize(normal)

    def enclosure(self) -> Mesh:
        """A closed mesh around it, which reaches `_BEDROCK` below its lowest sample. Its size follows from the shape.

        Cells are divided first. Each then gets the two triangles that lie above it, by at most a quarter of its twist.
        """
        xp = library(self)
        nx, ny = self.heights.shape[-2:]
        parts = int(np.clip(np.sqrt(_CELLS / ((nx - 1) * (ny - 1))), 1, _MOST_PARTS))
        heights = _refined(_refined(self.heights, parts).swapaxes(-1, -2), parts).swapaxes(-1, -2)
        number = np.arange(heights.shape[-2] * heights.shape[-1]).reshape(heights.shape[-2:])
        places = np.indices(number.shape).reshape(2, -1).T / parts
        rim = np.r_[number[:-1, 0], number[-1, :-1], number[:0:-1, -1], number[0, :0:-1]]
        below = number.size + np.arange(len(rim))
        places = np.concatenate([places, places[rim]])
        heights = heights.reshape(*heights.shape[:-2], -1)
        bottom = xp.repeat(heights.min(-1, keepdims=True) - _BEDROCK, len(rim), -1)
        across = xp.multiply(*xp.broadcast_arrays(places, self.spacing[..., None, :]))
        vertices = joined([across, xp.concatenate([heights, bottom], -1)[..., None]])

        a, b, c, d = (x.ravel() for x in (number[:-1, :-1], number[1:, :-1], number[1:, 1:], number[:-1, 1:]))
        ridge = heights[..., a] + heights[..., c] >= heights[..., b] + heights[..., d]
        one_way = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
        other_way = np.stack([a, b, d, b, c, d], -1).reshape(-1, 3)
        ridge = xp.repeat(ridge, 2, -1)[..., None, None]
        top = xp.where(*xp.broadcast_arrays(ridge, vertices[..., one_way, :], vertices[..., other_way, :]))
        onward = np.roll(below, -1)
        sides = np.stack([rim, below, onward, rim, onward, np.roll(rim, -1)], -1).reshape(-1, 3)
        rest = np.r_[sides, below[np.isin(rim, number[:: len(number) - 1, :: number.shape[1] - 1])][_FLOOR]]
        centres = np.column_stack([places, np.zeros(len(places))])[np.r_[one_way, rest]].mean(1)
        return Mesh.of(xp.concatenate([top, vertices[..., rest, :]], -3), np.ones(len(centres)), centres)

    def _patch(self, cell: Array, place: Array) -> tuple[Array, Array, Array]:
        """The height at `place`, counted in cells, with its gradient (2,) and its mixed second derivative.

        In a cell it is `h00 + (h10 - h00) x + (h01 - h00) y + twist x y`.
        """
        i, j = cell.astype(jnp.int32)
        x, y = place - cell
        h00, h10, h01, h11 = (self.heights[i + di, j + dj] for dj in (0, 1) for di in (0, 1))
        twist = h11 - h10 - h01 + h00
        slope = jnp.stack([h10 - h00 + twist * y, h01 - h00 + twist * x])
        return h00 + (h10 - h00) * x + slope[1] * y, slope, twist


def _refined(heights: AnyArray, parts: int) -> AnyArray:
    """`heights` (..., n) with each interval divided into `parts`, linearly."""
    index, share = np.divmod(np.arange((heights.shape[-1] - 1) * parts + 1), parts)
    before = heights[..., index]
    rise = heights[..., np.minimum(index + 1, heights.shape[-1] - 1)] - before
    return before + rise * np.broadcast_to(share / parts, rise.shape).astype(rise.dtype)


@pytree
class Mesh:
    """Triangles under a tree of `boxes`; see `trees`.

    `senses` has 1 for a triangle that bounds a solid, -1 if it is wound the wrong way, and 0 for any other or a repeat.
    """

    triangles: ArrayField = data(None, 3, 3)
    boxes: ArrayField = data(None, 2, 3)
    senses: ArrayField = data(None)
    solid: bool = static()

    @staticmethod
    def of(corners: AnyArray, senses: np.ndarray, centres: np.ndarray | None = None) -> Mesh:
        """Sort triangles (..., n, 3, 3) into a tree. Traced or batched ones need the `centres` (n, 3) to sort by."""
        order = trees.arranged(np.mean(corners, 1) if centres is None else centres, LEAF)
        first = np.zeros(len(order), bool)
        first[np.unique(order, return_index=True)[1]] = True
        corners = corners[..., order, :, :]
        boxes = trees.boxes_around(corners.reshape(*corners.shape[:-3], -1, 3 * LEAF, 3))
        margin = _SLACK * abs(boxes).max((-3, -2, -1), keepdims=True)
        margins = library(boxes).concatenate([-margin, margin], -2)
        return Mesh(corners, boxes + margins, senses[order] * first, bool(senses.any()))

    def search(self, origin: Array, direction: Array, length: Array) -> Found:
        """Walk the tree, leaving out boxes beyond the best hit. In a solid mesh, a hit from behind means inside."""
        side = rotations.perpendicular(direction)
        axes = jnp.stack([side, rotations.cross(direction, side), direction])

        def visit(leaf: Array, best: Found) -> Found:
            for k in range(LEAF):
                face = leaf * LEAF + k
                corners = lanes.at(self.triangles, face)
                distance, behind = _pierce(((corners - origin[None])[:, None] * axes[None]).sum(-1))
                best = choose(distance <= best.distance, Found(distance, face, behind), best)
            return best

        reach = jnp.full_like(length, FAR / 2) if self.solid else jnp.minimum(length, FAR / 2)
        nothing = Found(reach, jnp.int32(-1), jnp.bool_(False))
        best = trees.walk(self.boxes, functools.partial(_entry, origin, direction), visit, nothing)
        inside = best.inside & self.solid
        distance = jnp.where(inside, 0, jnp.where(best.face < 0, FAR, best.distance))
        return Found(distance, jnp.maximum(best.face, 0), inside)

    def contains(self, point: Array) -> Array:
        """Whether the closed surfaces wind about a point (3,): a ray from it leaves and enters them unequally often."""
        if not self.solid:
            return jnp.bool_(False)
        direction = np.array(_ASKEW, point.dtype)

        def visit(leaf: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            reach, winding = state
            for face in (leaf * LEAF + k for k in range(LEAF)):
                crossing = triangles.crossing(lanes.at(self.triangles, face), point, direction)
                winding += lanes.at(self.senses, face) * crossing
            return reach, winding

        lower, upper = trees.root(self.boxes)
        reach = jnp.where(((point > lower) & (point < upper)).all(), FAR, -jnp.inf).astype(point.dtype)
        entry = functools.partial(_entry, point, jnp.asarray(direction))
        return trees.walk(self.boxes, entry, visit, (reach, jnp.zeros_like(reach)))[1] != 0

    def face(self, face: Array, point: Array, direction: Array) -> tuple[Array, Array]:
        """A corner of a triangle, and its normal on the ray's side."""
        a, b, c = self.triangles[face]
        normal = rotations.cross(b - a, c - a)
        normal = normal / jnp.maximum(rotations.norm(normal), _NO_AREA)
        return a, jnp.where((normal * direction).sum() > 0, -normal, normal)


def _entry(origin: Array, direction: Array, box: Array, _: object) -> Array:
    """A distance short of that at which a ray enters a box (2, 3): negative from within, and `FAR` if it misses."""
    enter, leave = slabs(box[0], box[1], origin, direction)
    first = enter.max() * (1 - _SLACK)
    return jnp.where(jnp.maximum(first, 0) <= leave.min(), first, FAR)


def _pierce(corners: Array) -> tuple[Array, Array]:
    """Where the z axis pierces a triangle (3, 3), or `FAR`, and whether from behind.

    Neighbours compute their shared edge from the same numbers, so no ray slips between them (Woop, Benthin and Wald,
    "Watertight ray/triangle intersection", 2013). The slack covers a fused multiply-add.
    """
    x, y, z = corners.T
    after = np.array([1, 2, 0])
    before = np.array([2, 0, 1])
    first = x[after] * y[before]
    second = y[after] * x[before]
    weights = first - second
    slack = jnp.finfo(x.dtype).eps * (abs(first) + abs(second))
    total = weights.sum()
    within = ((weights >= -slack).all() | (weights <= slack).all()) & (abs(total) > slack.sum())
    distance = (weights * z).sum() / jnp.where(within, total, 1)
    return jnp.where(within & (distance >= 0), distance, FAR), total > 0
