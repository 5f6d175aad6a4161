"""A rough free path by sampling, to seed the optimiser where it would be trapped.

This is RRT-Connect (Kuffner and LaValle, 2000), growing a batch of edges at a time. Edges are only checked at samples:
the optimiser clears what slips between them, and the verdict trusts neither.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import random
from jaxik._core.typing import Array
from jaxik.trajectory import spline

# The sizes are compiled in. They are tuned for arms: large enough to fill the lanes, and small enough to stay cheap.
_NODES = 4096  # in a tree, at most
_BLOCK = 128  # of those, searched at once
_EDGES = 32  # grown at once
_JOINING = 8  # of those edges, the ones aimed at the other tree
_RANGE = 0.9  # [rad], the greatest length of an edge
_ALONG = 16  # samples on an edge, and so 0.06 rad apart at most
_SHORTEST = 0.05  # of the range, or of the way to a nearer target: a shorter edge would only crowd the tree
_GROWTHS = 400  # at most
_DEPTH = 128  # of the nodes that are traced back from where the trees meet
_CORNERS = 14  # of a path that is shortened; the short cuts to try grow with its square
_ACROSS = 48  # samples on each short cut, which may be several edges long


class Space(NamedTuple):
    """Where a path may go.

    Attributes:
        low, high: The box (nq,) that is sampled.
        free: Whether each configuration (..., nq) is allowed.
        project: Configurations (m, nq) moved onto what the path must hold.
    """

    low: Array
    high: Array
    free: Callable[[Array], Array]
    project: Callable[[Array], Array]


class _Forest(NamedTuple):
    nodes: Array  # (2, _NODES, nq): the tree of the start, and that of the goals
    parents: Array  # (2, _NODES); a root is its own parent
    counts: Array  # (2,)
    meeting: Array  # (2,): the node of each tree where they are joined
    gap: Array  # between those two, which is zero once a free edge joins them
    growths: Array


def connect(space: Space, start: Array, goals: Array, key: Array) -> Array:
    """A polyline (m, nq) from `start` (nq,) to one of `goals` (k, nq). If the trees never meet, it jumps the gap."""

    def apart(forest: _Forest) -> Array:
        return (forest.gap > 0) & (forest.growths < _GROWTHS) & (forest.counts.max() <= _NODES - _EDGES)

    dtype = start.dtype
    nodes = jnp.zeros((2, _NODES, len(start)), dtype).at[0, 0].set(start).at[1, : len(goals)].set(goals)
    parents = jnp.tile(jnp.arange(_NODES, dtype=jnp.int32), (2, 1))
    counts = jnp.array([1, len(goals)], jnp.int32)
    forest = _Forest(nodes, parents, counts, jnp.zeros(2, jnp.int32), jnp.asarray(jnp.inf, dtype), jnp.int32(0))
    return _traced_back(jax.lax.while_loop(apart, functools.partial(_grow, space, key), forest), start, goals)


def _grow(space: Space, key: Array, forest: _Forest) -> _Forest:
    """One batch of edges: sample targets, extend the nearest node towards each, and see whether the trees have met."""
    nodes, parents, counts, meeting, gap, growths = forest
    # Three turns in four go to the smaller tree, which is the one that is boxed in.
    own = jnp.where(growths % 4 == 0, counts.argmax(), counts.argmin()).astype(jnp.int32)
    targets, theirs = _sample(space, forest, own, random.mixed(key, growths))
    nearest = _nearest(nodes, own, counts[own], targets)
    ends, added, gaps = _extend(space, nodes[own, nearest], targets)

    slots = jnp.where(added, counts[own] + jnp.cumsum(added[::-1], dtype=jnp.int32)[::-1] - 1, _NODES)
    nodes = nodes.at[own, slots].set(ends, mode="drop")
    parents = parents.at[own, slots].set(nearest, mode="drop")
    counts = counts.at[own].add(added.sum(dtype=jnp.int32))

    best = gaps[:_JOINING].argmin()
    pair = jnp.roll(jnp.stack([nearest[best], theirs[best]]), own)
    meeting = jnp.where(gaps[best] < gap, pair, meeting)
    return _Forest(nodes, parents, counts, meeting, jnp.minimum(gaps[best], gap), growths + 1)


def _sample(space: Space, forest: _Forest, own: Array, key: Array) -> tuple[Array, Array]:
    """Targets (_EDGES, nq) for the tree `own`, and the numbers (_JOINING,) of the first ones in the other tree.

    Those are that tree's latest nodes. Of the rest, half lie anywhere, and half within the range of a node of `own`.
    """
    nodes = forest.nodes
    u = random.uniform(key, (_EDGES, nodes.shape[-1] + 2), nodes.dtype)
    pick = u[:, 0]
    spread = u[:, 1:2]
    u = u[:, 2:]
    low = space.low[None]
    high = space.high[None]
    theirs = jnp.maximum(forest.counts[1 - own] - 1 - np.arange(_JOINING, dtype=np.int32), 0)
    local = nodes[own, (pick * forest.counts[own]).astype(jnp.int32)] + (2 * u - 1) * spread * _RANGE
    targets = jnp.where(np.arange(_EDGES)[:, None] % 2 == 0, low + u * (high - low), jnp.clip(local, low, high))
    return targets.at[:_JOINING].set(nodes[1 - own, theirs]), theirs


def _extend(space: Space, origins: Array, targets: Array) -> tuple[Array, Array, Array]:
    """Edges towards `origin + (target - origin) min(range / distance, 1)`, as far as they are free.

    Returns their ends (m, nq), which (m,) are long enough to add, and the distances (m,), or 0 for a target reached.
    """
    along = np.linspace(0, 1, _ALONG + 1, dtype=origins.dtype)[1:]
    lengths = jnp.linalg.norm(targets - origins, axis=-1)
    ends = space.project(origins + (targets - origins) * (_RANGE / jnp.maximum(lengths, _RANGE))[:, None])
    samples = origins[:, None] + along[None, :, None] * (ends - origins)[:, None]
    steps = jnp.where(space.free(samples), _ALONG, np.arange(_ALONG, dtype=np.int32)[None]).min(1)
    # A blocked edge stops well short, since a node that hugs an obstacle can grow in few directions.
    kept = jnp.where(steps == _ALONG, steps, steps * 2 // 3)
    added = (kept > 0) & (kept * lengths > _SHORTEST * _ALONG * jnp.minimum(_RANGE, lengths))
    gaps = jnp.where((steps == _ALONG) & (lengths <= _RANGE), 0, lengths)
    return samples[np.arange(_EDGES), kept - 1], added, gaps


def _traced_back(forest: _Forest, start: Array, goals: Array) -> Array:
    """The polyline from the start's root to a goal's, through the nodes where the trees meet."""
    both = np.arange(2)
    _, back = jax.lax.scan(lambda at, _: (forest.parents[both, at], at), forest.meeting, length=_DEPTH)
    root = jax.lax.while_loop(lambda at: forest.parents[1, at] != at, lambda at: forest.parents[1, at], back[-1, 1])
    outward = forest.nodes[0, back[::-1, 0]]
    return jnp.concatenate([start[None], outward, forest.nodes[1, back[:, 1]], goals[root][None]])


def shortcut(space: Space, polyline: Array) -> Array:
    """The shortest way (_CORNERS, nq) along a polyline (m, nq) that takes free short cuts between points of it.

    It is Bellman and Ford's `remaining[i] = min_j(length[i, j] + remaining[j])` over the free segments.
    """
    corners = spline.resample(polyline, _CORNERS)
    first, last = np.triu_indices(_CORNERS, 2)
    across = np.linspace(0, 1, _ACROSS + 2, dtype=polyline.dtype)[None, 1:-1, None]
    free = space.free(corners[first, None] + across * (corners[last] - corners[first])[:, None]).all(1)
    allowed = jnp.asarray(np.eye(_CORNERS, k=1, dtype=bool)).at[first, last].set(free)
    lengths = jnp.where(allowed, jnp.linalg.norm(corners[:, None] - corners[None], axis=-1), jnp.inf)
    lengths = lengths.at[-1, -1].set(0)
    remaining = jax.lax.fori_loop(0, _CORNERS, lambda _, left: (lengths + left[None]).min(1), lengths[:, -1])
    following = (lengths + remaining[None]).argmin(1).astype(jnp.int32)
    _, route = jax.lax.scan(lambda at, _: (following[at], at), jnp.int32(0), length=_CORNERS)
    return corners[route]


def _nearest(nodes: Array, tree: Array, count: Array, targets: Array) -> Array:
    """For each target (m, nq), the nearest of the first `count` nodes of a tree."""

    def search(block: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        first = block * _BLOCK
        some = jax.lax.dynamic_slice(nodes, (tree, first, jnp.int32(0)), (1, _BLOCK, nodes.shape[-1]))[0]
        squares = sum((targets[:, k, None] - some[None, :, k]) ** 2 for k in range(nodes.shape[-1]))
        squares = jnp.where(first + np.arange(_BLOCK, dtype=np.int32)[None] < count, squares, jnp.inf)
        least = squares.min(1)
        index = first + jax.lax.argmin(squares, 1, np.int32)
        return jnp.minimum(least, best[0]), jnp.where(least < best[0], index, best[1])

    start = jnp.full(len(targets), jnp.inf, targets.dtype), jnp.zeros(len(targets), jnp.int32)
    return jax.lax.fori_loop(jnp.int32(0), (count + _BLOCK - 1) // _BLOCK, search, start)[1]
