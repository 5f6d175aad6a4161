"""Bounding volume hierarchies: a complete binary tree of boxes, and the walk that finds its best leaf.

Nodes are numbered from left to right. The leaves are the odd numbers, a node's lowest set bit is the count of leaves
under it, and its children lie half that to each side. So a tree is one table of boxes, and a walk needs no stack.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import library
from jaxik._core.typing import AnyArray, Array
from jaxik.lanes import at

_SAMPLES = 8  # of a node's items, which tell its longest side about as well as all do

Best = TypeVar("Best", bound=tuple[Any, ...])


def arranged(centres: np.ndarray, leaf: int, least: int = 1) -> np.ndarray:
    """The items at `centres` (n, 3) in the order of a tree that halves each node along its longest side.

    Some are repeated, to fill a power of two of leaves, at `least` so many, with `leaf` items each.
    """
    count = len(centres)
    depth = (max(-(-count // leaf), least) - 1).bit_length()
    order = np.arange(leaf << depth) * count // (leaf << depth)
    columns = np.ascontiguousarray(centres.T, np.float32)
    # The bits of positive floats sort as they do. With the item's number beneath them, no indirect sort is needed.
    keys = (columns - columns.min(1, keepdims=True)).view(np.int32).astype(np.int64) << 32 | np.arange(count)
    for level in range(depth):
        nodes = order.reshape(1 << level, -1)
        size = nodes.shape[1]
        axis = np.ptp(columns.take(nodes[:, :: max(size // _SAMPLES, 1)].T, 1), axis=1).argmax(0)
        order = keys.take(nodes + count * axis[:, None])
        order.partition(size // 2, 1)
        order &= 2**32 - 1
    return order.ravel()


def boxes_around(leaves: AnyArray) -> Array:
    """The lower and upper corner (..., 2 n, 2, 3) of each node, for n `leaves` (..., n, k, 3) of k points each."""
    xp = library(leaves)
    columns = xp.moveaxis(leaves, (-2, -1), (0, 1)).copy()  # NumPy is slow along short axes, so those come first
    levels = [xp.stack([columns.min(0), -columns.max(0)])]
    while levels[-1].shape[-1] > 1:
        levels.append(xp.minimum(levels[-1][..., ::2], levels[-1][..., 1::2]))
    table = levels[-1]  # for the number 0, which is no node
    for level in reversed(levels):
        table = xp.stack([table, level], -1).reshape(*level.shape[:-1], -1)
    return xp.moveaxis(xp.stack([table[0], -table[1]]), (0, 1), (-2, -1)).copy()


def root(boxes: Array) -> Array:
    """The box (2, 3) around everything."""
    return boxes[len(boxes) // 2]


def walk(boxes: Array, bound: Callable[[Array, Best], Array], visit: Callable[[Array, Best], Best], best: Best) -> Best:
    """`best = visit(leaf, best)` for each leaf with a `bound(box, best)` below `best[0]`, the lesser child first.

    This is branch and bound. The bits of `waiting` are the sizes of the siblings that are yet to be seen.
    """

    def step(state: tuple[Array, Array, Best]) -> tuple[Array, Array, Best]:
        node, waiting, best = state
        half = (node & -node) >> 1  # 0 at a leaf, which so stands for both its children
        left = bound(at(boxes, node - half), best)
        right = bound(at(boxes, node + half), best)
        promising = jnp.minimum(left, right) < best[0]
        best = jax.lax.cond(promising & (half == 0), visit, lambda _, best: best, node >> 1, best)
        waiting |= jnp.where(jnp.maximum(left, right) < best[0], half, 0)
        size = waiting & -waiting
        sibling = ((node & -2 * size) | size) ^ 2 * size
        child = jnp.where(left <= right, node - half, node + half)
        descends = promising & (half > 0)
        return jnp.where(descends, child, sibling), jnp.where(descends, waiting, waiting ^ size), best

    return jax.lax.while_loop(lambda state: state[0] > 0, step, (jnp.int32(len(boxes) // 2), jnp.int32(0), best))[2]
