"""Spheres that cover a solid given as triangles, in NumPy."""

import itertools

import numpy as np

from jaxik.collision.meshes import subdivided, to_surface

_LATTICE = 2500  # points in the solid's bounding box that are tried as centres
_PATCHES = 2500  # about this many patches of surface are to be covered
# The time and memory of a fit grow with the product of those two, which these keep from growing for any shape.
_MOST_ALONG = 200  # patches along the longest side, for a thin rod
_SURFACE_CENTRES = 200  # points of the surface that are tried too, for a shell with no inside
_INNER_TARGETS = 500
_THINNEST = 1e-2  # of the longest side, as which the lattice takes a flat solid's thickness
_PIECE = 1.5  # the longest edge of a piece of surface, in patches: about a patch's diagonal
_BISECTIONS = 8  # of the excess that is allowed, to 0.4% of its range
_EVENING_ROUNDS = 6  # as in Lloyd's algorithm, whose first few rounds do most
_NO_LENGTH = 1e-9  # [m], so that a solid of no size divides nothing by zero
_NUDGES = (1.1e-4, 2.3e-4, 3.7e-4)  # of a cell: unequal, to keep rays off the edges and diagonals of symmetric solids


def covering_spheres(triangles: np.ndarray, count: int, tolerance: float) -> np.ndarray:
    """At most `count` spheres (k, 4), as centre and radius, that contain all of `triangles` (n, 3, 3).

    It uses no more than are needed to stand out of the solid by at most `tolerance` [m]. A surface that is not closed
    is covered all the same.
    """
    extent = np.ptp(triangles.reshape(-1, 3), axis=0)
    step = max(np.sqrt(2 * (extent * np.roll(extent, 1)).sum() / _PATCHES), extent.max() / _MOST_ALONG, _NO_LENGTH)
    pieces = subdivided(triangles, _PIECE * step)
    middles = pieces.mean(1)
    _, first, patch = np.unique(np.floor(middles / step).astype(int), axis=0, return_index=True, return_inverse=True)
    surface = middles[first]
    patch = patch.ravel()
    slack = np.zeros(len(surface))
    np.maximum.at(slack, patch, np.linalg.norm(pieces - surface[patch, None], axis=-1).max(-1))

    inner = _inner_points(triangles)
    centres = np.concatenate([inner, surface[:: 1 + len(surface) // _SURFACE_CENTRES]])
    depth = np.concatenate([_apart(inner, surface).min(1), np.zeros(len(centres) - len(inner))])
    # How far each candidate would stand out if it reached each target. Inner targets keep the cover from being hollow.
    core = inner[:: 1 + len(inner) // _INNER_TARGETS]
    excess = np.concatenate([_apart(centres, surface) + slack / 2, _apart(centres, core)], 1) - depth[:, None]
    chosen = _fewest(excess.astype(np.float32), count, tolerance)

    centres = centres[chosen]
    depth = np.where(chosen < len(inner), to_surface(centres, triangles), 0)
    needed = np.stack([np.linalg.norm(pieces - centre, axis=-1).max(-1) for centre in centres])
    needed = np.concatenate([needed, _apart(centres, core)], 1)
    owner = (needed - depth[:, None]).argmin(0)
    radii = np.zeros(len(centres))
    np.maximum.at(radii, owner, needed.min(0, where=owner == np.arange(len(centres))[:, None], initial=np.inf))
    return np.column_stack([centres, radii])[np.unique(owner)]


def prism(outline: np.ndarray, height: float) -> np.ndarray:
    """The triangles (n, 3, 3) of a convex, anticlockwise `outline` (k, 2) around the origin, drawn out along z."""
    low, high = (np.column_stack([outline, np.full(len(outline), z)]) for z in (-height / 2, height / 2))
    next_low = np.roll(low, -1, 0)
    next_high = np.roll(high, -1, 0)
    faces = [(low, next_low, next_high), (low, next_high, high)]
    faces += [(high * [0, 0, 1], high, next_high), (low * [0, 0, 1], next_low, low)]
    return np.concatenate([np.stack(face, 1) for face in faces])


def _fewest(excess: np.ndarray, count: int, tolerance: float) -> np.ndarray:
    """The rows of `excess` (candidates, targets) that reach every target with the least excess, by greedy set cover."""

    def cover(allowed: float) -> list[int] | None:
        reaches = excess <= allowed
        chosen = list[int]()
        while reaches.size and len(chosen) < count:
            chosen.append(int(np.count_nonzero(reaches, 1).argmax()))
            reaches = reaches[:, ~reaches[chosen[-1]]]
        return None if reaches.size else chosen

    best = cover(tolerance)
    low = tolerance
    high = float(excess.max(1).min())
    if best is None:
        best = [int(excess.max(1).argmin())]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            found = cover(middle)
            best, low, high = (best, middle, high) if found is None else (found, low, middle)
    # Greed leaves the last spheres only scraps. Moving each to the best place for its share evens that out.
    for _ in range(_EVENING_ROUNDS):
        owner = excess[best].argmin(0)
        best = [int(excess[:, owner == k].max(1).argmin()) for k in np.unique(owner)]
    return np.unique(best)


def _inner_points(triangles: np.ndarray) -> np.ndarray:
    """The points of a lattice that lie inside: those with surface on both sides, and an odd count along most axes."""
    low = triangles.min((0, 1))
    high = triangles.max((0, 1))
    extent = np.maximum(high - low, _THINNEST * (high - low).max() + _NO_LENGTH)
    counts = (extent / (extent.prod() / _LATTICE) ** (1 / 3)).astype(int) | 1
    nudged = [(np.arange(n) + 0.5 + nudge) / n for n, nudge in zip(counts, _NUDGES, strict=True)]
    ticks = [a + (b - a) * t for a, b, t in zip(low, high, nudged, strict=True)]
    votes = np.zeros(counts, int)
    for axis in range(3):
        u, v = (k for k in range(3) if k != axis)
        for (i, x), (j, y) in itertools.product(enumerate(ticks[u]), enumerate(ticks[v])):
            if j == 0:
                strip = triangles[(triangles[..., u].min(1) <= x) & (triangles[..., u].max(1) >= x)]
            a = strip[..., u] - x
            b = strip[..., v] - y
            weights = a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]]
            hit = (weights > 0).all(1) | (weights < 0).all(1)
            heights = np.sort((weights[hit] * strip[hit, :, axis]).sum(1) / weights[hit].sum(1))
            below = np.searchsorted(heights, ticks[axis])
            np.moveaxis(votes, axis, -1)[i, j] += (below % 2 == 1) & (below < len(heights))
    return np.stack(np.meshgrid(*ticks, indexing="ij"), -1)[votes >= 2]


def _apart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sqrt(sum((a[:, None, k] - b[None, :, k]) ** 2 for k in range(3)))
