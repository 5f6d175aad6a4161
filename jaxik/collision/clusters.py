"""Boxes around neighbouring solids, and boxes around those, by which a search skips most of a large scene.

A scene is data that may be traced, so they are found anew in each call, before its kernels: the solids are sorted along
Morton's curve, and taken eight at a time.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array, OptionalField
from jaxik.collision import solids
from jaxik.collision.obstacles import Scene
from jaxik.spatial import rotations

State = TypeVar("State")

_FAN = 8  # boxes in a box
_FEW = 32  # solids, or outermost boxes, that are simply all tried
_BITS = 10  # of a position along each axis, so that three fit in an integer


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
    result = object.__new__(_Clustered)
    vars(result).update(vars(scene), _order=order, _boxes=boxes, _checksum=checksum)
    return result


def checksum(scene: Scene) -> Array:
    """A number that is finite only if all its solids are."""
    return jnp.asarray(scene._checksum) if isinstance(scene, _Clustered) else scene._solids.sum()


def visit(
    scene: Scene,
    point: Array,
    if_near: Callable[[Array, Callable[[State], State], State], State],
    look: Callable[[Array, State], State],
    state: State,
) -> State:
    """`look(number, state)` for each solid, but for those in a box that `if_near(distance, ..., state)` skips."""
    if not isinstance(scene, _Clustered):
        return lanes.count(0, scene.capacity, look, state)

    def enter(level: int, box: Array, state: State) -> State:
        def inside(state: State) -> State:
            if level:
                return lanes.count(_FAN * box, _FAN * (box + 1), functools.partial(enter, level - 1), state)
            return look(lanes.at(jnp.asarray(scene._order), box).astype(jnp.int32), state)

        low, high = jnp.split(lanes.at(scene._boxes[level], box), 2)
        beyond = jnp.maximum(low - point, point - high)
        return if_near(rotations.norm(jnp.maximum(beyond, 0)) + jnp.minimum(beyond.max(), 0), inside, state)

    return lanes.count(0, len(scene._boxes[-1]), functools.partial(enter, len(scene._boxes) - 1), state)


@jit
def _cluster(table: Array) -> tuple[Array, tuple[Array, ...], Array]:
    if table.ndim > 2:
        return jax.vmap(_cluster)(table)
    kind = table[:, solids.KIND, None]
    centres = table[:, solids.POS]
    half = jnp.where(kind == solids.CYLINDER, table[:, solids.HALF][:, np.array([0, 0, 2])], table[:, solids.HALF])
    extent = (abs(rotations.to_matrix(table[:, solids.QUAT])) * half[:, None]).sum(-1) + table[:, solids.RADIUS, None]
    extent = jnp.where(kind == solids.EMPTY, -jnp.inf, jnp.where(kind == solids.PLANE, jnp.inf, extent))

    bounded = jnp.isfinite(extent)
    low = centres.min(0, keepdims=True, where=bounded, initial=jnp.inf)
    size = (centres - low).max(where=bounded, initial=jnp.finfo(table.dtype).tiny)
    cells = ((centres - low) / size * (2**_BITS - 1)).astype(jnp.int32)
    bits = np.arange(_BITS, dtype=np.int32)[None, None]
    codes = ((cells[..., None] >> bits & 1) << 3 * bits + np.arange(3, dtype=np.int32)[None, :, None]).sum((1, 2))
    order = jnp.argsort(jnp.where(bounded.all(1), codes, 8**_BITS + (kind[:, 0] == solids.EMPTY)))

    levels = 0
    while len(table) > _FEW * _FAN**levels:
        levels += 1
    # As the low corner and the negated high one, a box around others is their least, and an empty one is infinite.
    sides = jnp.concatenate([centres - extent, -centres - extent], 1)[order]
    sides = jnp.pad(sides, ((0, -len(table) % _FAN**levels), (0, 0)), constant_values=jnp.inf)
    signs = np.repeat([[1, -1]], 3, 1).astype(table.dtype)
    boxes = tuple(sides.reshape(-1, _FAN**level, 6).min(1) * signs for level in range(levels + 1))
    return order.astype(table.dtype), boxes, table.sum()
