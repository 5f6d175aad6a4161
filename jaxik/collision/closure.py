"""Which triangles of a mesh enclose a solid."""

import numpy as np

_WELD = 1e-7  # of the largest coordinate, within which corners are one vertex: what float32 cannot tell apart
_BITS = 26  # that hold a coordinate in those units, with its sign


def closed_parts(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `triangles` (n, 3, 3) with their corners welded, and each one's sense (n,) in a closed surface.

    The sense is 0 in an open surface, and else 1, or -1 for a triangle that is wound against its neighbours. A surface
    is closed if each of its edges is run through as often one way as the other.
    """
    corners = triangles.reshape(-1, 3)
    x, y, z = np.rint(corners / (_WELD * abs(corners).max())).astype(np.int64).T
    _, first, vertex = np.unique((_numbered((x << _BITS) + y) << _BITS) + z, return_index=True, return_inverse=True)
    starts = vertex.reshape(-1, 3)
    proper = (starts != np.roll(starts, -1, 1)).all(1)
    senses = np.zeros(len(triangles))
    if proper.any():
        senses[proper] = _senses(starts[proper])
    return corners[first][starts], senses


def _senses(starts: np.ndarray) -> np.ndarray:
    """The senses (n,) of the faces (n, 3).

    A *patch* hangs together by edges that have just two faces, and so can be wound alike. A *part* hangs together by
    any edges. Either may be closed: a box with a fin has a closed patch, and boxes that share a side are a closed part.
    """
    count = len(starts)
    ends = np.roll(starts, -1, 1)
    edge = _numbered(np.minimum(starts, ends) * (starts.max() + 1) + np.maximum(starts, ends)).ravel()
    way = np.sign(ends - starts).ravel()
    order = edge.argsort()
    same = edge[order[1:]] == edge[order[:-1]]
    one = order[:-1][same]
    other = order[1:][same]
    part = _components(count, one // 3, other // 3)

    # Face `f + count` is `f` turned over. Neighbours agree if they run through their edge in opposite ways.
    simple = np.bincount(edge)[edge[one]] == 2
    face = one[simple] // 3
    neighbour = other[simple] // 3 + count * (way[one] == way[other])[simple]
    turned = (neighbour + count) % (2 * count)
    front, back = _components(2 * count, np.r_[face, face + count], np.r_[neighbour, turned]).reshape(2, -1)
    patch = np.minimum(front, back)
    sense = np.where(front <= back, 1, -1)
    sense *= np.where(np.bincount(patch, sense) < 0, -1, 1)[patch]  # as most of the patch is wound

    def closed(group: np.ndarray) -> np.ndarray:
        rim = _numbered(np.repeat(group, 3).astype(np.int64) * len(edge) + edge)
        unmatched = np.bincount(rim, way * np.repeat(sense, 3))[rim] != 0
        return np.bincount(np.repeat(group, 3), unmatched)[group] == 0

    return sense * (closed(part) | closed(patch))


def _numbered(keys: np.ndarray) -> np.ndarray:
    """Numbers from 0 that are equal where the keys are."""
    return np.unique(keys.ravel(), return_inverse=True)[1].reshape(keys.shape)


def _components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The number of each node's component, in the graph with links from `first` to `second`."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return csgraph.connected_components(links, directed=False)[1]
