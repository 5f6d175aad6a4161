"""Boxes around neighbouring solids, and boxes around those, by which a search skips most of a large scene.

A scene is data that may be traced, so they are found anew in each call, before its kernels: the solids are sorted along
Hilbert's curve, and taken four at a time.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.pytrees import converted, data, pytree
from jaxik._core.typing import Array, OptionalField
from jaxik.collision import solids
from jaxik.collision.boxes import larger, to_sides
from jaxik.collision.obstacles import Scene
from jaxik.spatial import rotations

State = TypeVar("State")

_FAN = 4  # boxes in a box
_FEW = 32  # solids, or outermost boxes, that are simply all tried
_BITS = 10  # of a position along each axis, so that three fit in an integer


class Extent(NamedTuple):
    """All within `radius` of the upright box between the corners `low` and `high` (3,)."""

    low: Array
    high: Array
    radius: Array


@pytree
class _Clustered(Scene):
    """A scene with the `_order` of its solids, the `_boxes` (n, 6) of each level from theirs up, and a checksum."""

    _order: OptionalField = data(None, default=None)
    _boxes: tuple[Array, ...] = data(None, 6, default=(), tuples=True)
    _checksum: OptionalField = data(default=None)


def clustered(scene: Scene) -> Scene:
    """The same scene, perhaps batched, ready for `visit`. It must not be changed afterwards."""
    if scene.capacity <= _FEW or isinstance(scene, _Clustered):
        return scene
    order, boxes, checksum = _cluster(jax.lax.stop_gradient(scene._solids))
    return converted(scene, _Clustered, _order=order, _boxes=boxes, _checksum=checksum)


def checksum(scene: Scene) -> Array:
    """A number that is finite only if all its solids are."""
    return jnp.asarray(scene._checksum) if isinstance(scene, _Clustered) else scene._solids.sum()


def visit(
    scene: Scene,
    extent: Callable[[], Extent],
    if_near: Callable[[Array, Callable[[State], State], State], State],
    look: Callable[[Array, State], State],
    state: State,
) -> State:
    """`look(number, state)` for each solid, but for those in a box that `if_near(bound, ..., state)` skips.

    The bound is on the box's distance from the `extent()` of what is measured.
    """
    if not isinstance(scene, _Clustered):
        return lanes.count(0, scene.capacity, look, state)

    own = extent()

    def enter(level: int, box: Array, state: State) -> State:
        def inside(state: State) -> State:
            if level:
                return lanes.count(_FAN * box, _FAN * (box + 1), functools.partial(enter, level - 1), state)
            return look(lanes.at(jnp.asarray(scene._order), box).astype(jnp.int32), state)

        low, high = jnp.split(lanes.at(scene._boxes[level], box), 2)
        return if_near(to_sides(larger(low - own.high, own.low - high)) - own.radius, inside, state)

    return lanes.count(0, len(scene._boxes[-1]), functools.partial(enter, len(scene._boxes) - 1), state)


@jit
def _cluster(table: Array) -> tuple[Array, tuple[Array, ...], Array]:
    if table.ndim > 2:
        return jax.vmap(_cluster)(table)
    centres = table[:, solids.POS]
    bounded = jnp.isin(table[:, solids.KIND, None], np.array([solids.BOX, solids.CYLINDER], table.dtype))
    low = centres.min(0, where=bounded, initial=jnp.inf)
    size = (centres - low[None]).max(where=bounded, initial=jnp.finfo(table.dtype).tiny)
    sides, codes = lanes.apply(_boxed, table, low, size, rank=(1, 1, 0))
    order = _sorting(codes)

    levels = 0
    while len(table) > _FEW * _FAN**levels:
        levels += 1
    sides = jnp.pad(sides[order], ((0, -len(table) % _FAN**levels), (0, 0)), constant_values=jnp.inf)
    signs = np.repeat([[1, -1]], 3, 1).astype(table.dtype)
    boxes = tuple(sides.reshape(-1, _FAN**level, 6).min(1) * signs for level in range(levels + 1))
    return order.astype(table.dtype), boxes, table.sum()


def _boxed(solid: Array, low: Array, size: Array) -> tuple[Array, Array]:
    """A solid's box (6,), and its place on the curve that fills a cube from `low`. Planes and empty rows come last.

    As the low corner and the negated high one, a box around others is their least, and an empty one is infinite.
    """
    kind = solid[solids.KIND]
    centre = solid[solids.POS]
    half = jnp.where(kind == solids.CYLINDER, solid[solids.HALF][np.array([0, 0, 2])], solid[solids.HALF])
    extent = lanes.dot(abs(rotations.to_matrix(solid[solids.QUAT])), half) + solid[solids.RADIUS]
    extent = jnp.where(kind == solids.EMPTY, -jnp.inf, jnp.where(kind == solids.PLANE, jnp.inf, extent))
    code = _along_curve(((centre - low) / size * (2**_BITS - 1)).astype(jnp.int32))
    code = jnp.where(jnp.isfinite(extent).all(), code, 8**_BITS + (kind == solids.EMPTY))
    return jnp.concatenate([centre - extent, -centre - extent]), code.astype(jnp.int32)


def _along_curve(cell: Array) -> Array:
    """The place of a `cell` (3,) on Hilbert's curve, which never leaps. The method is Skilling's (2004)."""

    def descend(step: Array, state: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        axes = list(state[0])
        code = state[1]
        bit = 1 << (_BITS - 1 - step)
        for i in range(3):
            upper = axes[i] & bit != 0
            code = 2 * code + (code & 1 ^ upper)
            swapped = jnp.where(upper, 0, (axes[0] ^ axes[i]) & (bit - 1))
            axes[i] ^= swapped
            axes[0] ^= jnp.where(upper, bit - 1, swapped)
        return axes, code

    return lanes.count(0, _BITS, descend, (list(cell), jnp.int32(0)))[1]


def _sorting(codes: Array) -> Array:
    """`argsort`, some digits at a time with the row's number beneath them. XLA sorts one array far faster than two."""
    order = rows = jnp.arange(len(codes), dtype=jnp.int32)
    spare = len(codes).bit_length()
    for shift in range(0, 31, 31 - spare):
        digits = codes[order] >> shift & 2 ** (31 - spare) - 1
        order = order[jax.lax.sort(digits << spare | rows, is_stable=False) & 2**spare - 1]
    return order
