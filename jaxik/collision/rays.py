"""One ray against one kind of shape, in the shape's own frame.

Each kind has a `search`, which loops to find the face that is hit and is never differentiated, and a `face`, which
gives that face as a plane. The distance to the plane then carries the derivatives, however large the shape is.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose, data, pytree, static
from jaxik._core.typing import AnyArray, Array, ArrayField
from jaxik.spatial import rotations

FAR = 1e9  # [m], for a side that is open and a distance that is never reached
_LEAF = 2  # triangles in a leaf of a mesh's tree; their tests are unrolled, so each lengthens the kernel
_PARALLEL = 1e-12  # a component of a direction that moves a ray by a millimetre in `FAR`
_SLACK = 1e-6  # by which the boxes of a tree are widened, relatively: more than float32 rounds away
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


@pytree
class Mesh:
    """Triangles under a complete binary tree of boxes, in which node `n` has the children `2n` and `2n + 1`.

    `skips` gives the node to visit after a node's whole subtree, or 0 at the end, so that the walk needs no stack.
    """

    triangles: ArrayField = data(None, 3, 3)
    boxes: ArrayField = data(None, 2, 3)
    skips: ArrayField = data(None, whole=True)
    solid: bool = static()

    @staticmethod
    def of(triangles: np.ndarray, solid: bool) -> Mesh:
        """Sort `triangles` (n, 3, 3) into a tree by halving each node along its longest side."""
        depth = max(int(np.ceil(np.log2(len(triangles) / _LEAF))), 0)
        order = np.arange(_LEAF << depth) * len(triangles) // (_LEAF << depth)
        centres = triangles.mean(1)
        for level in range(depth):
            groups = order.reshape(1 << level, -1)
            points = centres[groups]
            keys = np.take_along_axis(points, np.ptp(points, axis=1).argmax(-1)[:, None, None], -1)[..., 0]
            order = np.take_along_axis(groups, keys.argpartition(keys.shape[1] // 2, axis=1), 1).ravel()
        corners = triangles[order].reshape(1 << depth, -1, 3)
        margin = _SLACK * abs(corners).max()
        levels = [np.stack([corners.min(1) - margin, corners.max(1) + margin], 1)]
        while len(levels[0]) > 1:
            pairs = levels[0].reshape(-1, 4, 3)
            levels.insert(0, np.stack([pairs.min(1), pairs.max(1)], 1))
        following = np.arange(2 << depth) + 1
        skips = following // (following & -following)
        skips = np.where(skips == 1, 0, skips).astype(np.int32)
        return Mesh(triangles[order], np.concatenate([levels[0], *levels]), skips, solid)

    def search(self, origin: Array, direction: Array, length: Array) -> Found:
        """Walk the tree, leaving out boxes beyond the best hit. In a solid mesh, a hit from behind means inside."""
        first_leaf = len(self.skips) // 2
        side = rotations.perpendicular(direction)
        axes = jnp.stack([side, rotations.cross(direction, side), direction])

        def test_leaf(node: Array, best: Found) -> Found:
            for k in range(_LEAF):
                face = jnp.maximum(node - first_leaf, 0) * _LEAF + k
                distance, behind = _pierce(((self.triangles[face] - origin[None])[:, None] * axes[None]).sum(-1))
                nearer = distance <= best.distance
                best = choose(nearer, Found(distance, face, behind), best)
            return best

        def visit(state: tuple[Array, Found]) -> tuple[Array, Found]:
            node, best = state
            enter, leave = slabs(self.boxes[node, 0], self.boxes[node, 1], origin, direction)
            near = jnp.maximum(enter.max(), 0) <= jnp.minimum(leave.min() * (1 + _SLACK), best.distance)
            best = jax.lax.cond(near & (node >= first_leaf), test_leaf, lambda _, best: best, node, best)
            return jnp.where(near & (node < first_leaf), 2 * node, self.skips[node]), best

        reach = jnp.full_like(length, FAR / 2) if self.solid else jnp.minimum(length, FAR / 2)
        start = (jnp.int32(1), Found(reach, jnp.int32(-1), jnp.bool_(False)))
        _, best = jax.lax.while_loop(lambda state: state[0] > 0, visit, start)
        inside = best.inside & self.solid
        distance = jnp.where(inside, 0, jnp.where(best.face < 0, FAR, best.distance))
        return Found(distance, jnp.maximum(best.face, 0), inside)

    def face(self, face: Array, point: Array, direction: Array) -> tuple[Array, Array]:
        """A corner of a triangle, and its normal on the ray's side."""
        a, b, c = self.triangles[face]
        normal = rotations.cross(b - a, c - a)
        normal = normal / jnp.maximum(rotations.norm(normal), _NO_AREA)
        return a, jnp.where((normal * direction).sum() > 0, -normal, normal)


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
