"""Convex pieces that contain a solid given as triangles, in NumPy, with hulls by Qhull.

Libraries for convex decomposition approximate a solid from both sides, and so would call some touching poses free. Here
every piece is the hull of all that lies in a box, and the box that fits worst is cut in two.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from jaxik.collision.meshes import subdivided, to_surface

_ROUNDING_SHARE = 0.3  # of the tolerance, by which a hull is rounded to spare vertices: two links' leave some of it
_MOST_VERTICES = 256  # of a piece, whatever the tolerance
_FEW_VERTICES = 16  # which are all kept
_CELLS = 80  # voxels along a solid's longest side, in which concavity is measured
_CUTS = (0.2, 0.35, 0.5, 0.65, 0.8)  # the shares of a piece's extent at which cuts are tried
_SAMPLES = 600  # points of a piece by which they are compared
_CONVEX = 1e-4  # the share of its hull's volume that a closed mesh may lack, by a file's rounding, and be convex
_NO_LENGTH = 1e-9  # [m], so that a solid of no size divides nothing by zero


class Hull(NamedTuple):
    """All points within `radius` [m] of the hull of `vertices` (n, 3)."""

    vertices: np.ndarray
    radius: float


class _Cell(NamedTuple):
    """A `box` (2, 3), the `triangles` in it, the `corners` of its piece, and how far [m] that stands out."""

    box: np.ndarray
    triangles: np.ndarray
    corners: np.ndarray
    error: float


def convex_pieces(triangles: np.ndarray, count: int, tolerance: float) -> tuple[list[Hull], float]:
    """At most `count` hulls that contain all of `triangles` (n, 3, 3), and what those enclose.

    It uses no more than are needed to stand out by about `tolerance` [m]. Also returns a bound [m] on how far they do.
    """
    whole = _hull(triangles.reshape(-1, 3))
    if _is_convex(triangles, whole):
        hull = simplified(whole.points[whole.vertices], tolerance)
        return [hull], hull.radius
    voxels = _Voxels(triangles)
    cells = [voxels.cell(np.array([triangles.min((0, 1)), triangles.max((0, 1))]), triangles)]
    while len(cells) < count and max(cell.error for cell in cells) > max(tolerance, voxels.size):
        cells += _halves(voxels, cells.pop(int(np.argmax([cell.error for cell in cells]))))
    hulls = [simplified(cell.corners, tolerance) for cell in cells]
    return hulls, max(cell.error + hull.radius for cell, hull in zip(cells, hulls, strict=True)) + voxels.slack


def simplified(points: np.ndarray, tolerance: float) -> Hull:
    """A hull of few of the `points` (n, 3), rounded just enough to contain them all."""
    if len(points) <= _FEW_VERTICES:
        return Hull(points, 0.0)
    allowed = _ROUNDING_SHARE * tolerance
    chosen = np.unique([points.argmin(0), points.argmax(0)])
    while True:
        hull = _hull(points[chosen])
        heights = points @ hull.equations[:, :3].T + hull.equations[:, 3]
        beyond = heights.max(1)
        if beyond.max() <= allowed or len(chosen) >= _MOST_VERTICES:  # past an edge, a point is farther than its planes
            outside = beyond > -_NO_LENGTH
            beyond[outside] = to_surface(points[outside], hull.points[hull.simplices])
            if beyond.max() <= allowed or len(chosen) >= min(_MOST_VERTICES, len(points)):
                return Hull(points[chosen], float(max(beyond.max(), 0)))
        beyond[chosen] = -np.inf
        chosen = np.append(chosen, beyond.argmax())


class _Voxels:
    """A solid on a lattice. A surface that is not closed encloses nothing.

    Attributes:
        size: The side [m] of a voxel.
        slack: How much [m] a cell's error may exceed what is measured.
        surface: The centres (n, 3) of the voxels on the surface.
    """

    def __init__(self, triangles: np.ndarray) -> None:
        from scipy import ndimage

        self.size = max(np.ptp(triangles.reshape(-1, 3), axis=0).max() / _CELLS, _NO_LENGTH)
        self.slack = self.size * (3**0.5 + 2 / 3**0.5)  # two half diagonals, and a triangle's farthest from its corners
        self._low = triangles.min((0, 1)) - self.size
        index = self._index(subdivided(triangles, self.size).reshape(-1, 3))
        marked = np.zeros(index.max(0) + 2, bool)
        marked[tuple(index.T)] = True
        self.surface = self._low + self.size * np.argwhere(marked)
        self._outside = self.size * ndimage.distance_transform_edt(~ndimage.binary_fill_holes(marked))

    def _index(self, points: np.ndarray) -> np.ndarray:
        return np.rint((points - self._low) / self.size).astype(int)

    def _distance(self, points: np.ndarray) -> np.ndarray:
        return self._outside[tuple(np.clip(self._index(points), 0, np.array(self._outside.shape) - 1).T)]

    def cell(self, box: np.ndarray, triangles: np.ndarray) -> _Cell:
        """The hull of the solid within a box: of the surface there, and of the box's corners that are inside."""
        corners = np.array(list(itertools.product(*box.T)))
        hull = _hull(np.concatenate([triangles.reshape(-1, 3), corners[self._distance(corners) == 0]]))
        skin = subdivided(hull.points[hull.simplices], 2 * self.size).reshape(-1, 3)
        return _Cell(box, triangles, hull.points[hull.vertices], float(self._distance(skin).max()))


def _halves(voxels: _Voxels, cell: _Cell) -> list[_Cell]:
    """The two cells, of all cuts across an axis, whose hulls have the least volume."""
    low = cell.triangles.min((0, 1))
    high = cell.triangles.max((0, 1))
    points = voxels.surface[((voxels.surface >= low - voxels.size) & (voxels.surface <= high + voxels.size)).all(1)]
    points = np.random.default_rng(0).permutation(points)[:_SAMPLES]

    def volume(cut: tuple[int, float]) -> float:
        axis, place = cut
        beyond = points[:, axis] - place
        # Both sides reach the cut, or a longer one would seem to save the gap between the samples.
        near = points[abs(beyond) < 2 * voxels.size]
        near[:, axis] = place
        sides = [np.concatenate([points[side], near]) for side in (beyond < 0, beyond >= 0)]
        return sum(_hull(side).volume for side in sides if len(side))

    axes = np.flatnonzero(high - low > (high - low).max() / _CELLS).tolist()
    axis, place = min(((k, low[k] + share * (high - low)[k]) for k in axes for share in _CUTS), key=volume)
    boxes = np.stack([cell.box, cell.box])
    boxes[0, 1, axis] = place
    boxes[1, 0, axis] = place
    return list(map(voxels.cell, boxes, _cut(cell.triangles, axis, place)))


def _cut(triangles: np.ndarray, axis: int, place: float) -> tuple[np.ndarray, np.ndarray]:
    """The surface below a plane across an axis, and that above it."""
    above = triangles[..., axis] > place
    count = above.sum(1)
    crossing = (count > 0) & (count < 3)
    tip_above = count[crossing] == 1
    order = ((above[crossing] == tip_above[:, None]).argmax(1)[:, None] + np.arange(3)) % 3
    tip, b, c = np.take_along_axis(triangles[crossing], order[..., None], 1).swapaxes(0, 1)
    p, q = (tip + (x - tip) * ((place - tip[:, axis]) / (x - tip)[:, axis])[:, None] for x in (b, c))
    parts = np.concatenate([triangles[~crossing], *(np.stack(x, 1) for x in ((tip, p, q), (p, b, c), (p, c, q)))])
    upper = np.concatenate([count[~crossing] == 3, tip_above, ~tip_above, ~tip_above])
    return parts[~upper], parts[upper]


def _is_convex(triangles: np.ndarray, hull: Any) -> bool:
    """Whether the surface has the area and the volume of its hull."""
    a, b, c = (triangles - triangles.mean((0, 1))).swapaxes(0, 1)
    normals = np.cross(b - a, c - a)
    measures = np.linalg.norm(normals, axis=1).sum() / 2, abs((a * normals).sum()) / 6
    return np.allclose(measures, [hull.area, hull.volume], rtol=_CONVEX, atol=0)


def _hull(points: np.ndarray) -> Any:
    """Qhull's hull. Points that are too few or lie in a plane are given the least thickness."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        return ConvexHull(points)
    except QhullError:
        thickness = _NO_LENGTH * max(1, abs(points).max())
        return ConvexHull(np.concatenate([points, points[:1] + thickness * np.eye(3)]), qhull_options="QJ")
