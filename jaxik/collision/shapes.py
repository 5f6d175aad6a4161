"""From a link's shapes to the convex pieces, and the spheres, that stand for them."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxik._core.caching import kept
from jaxik._core.errors import JaxikError
from jaxik.collision import pieces
from jaxik.collision.covering import covering_spheres, prism
from jaxik.collision.hulls import convex_pieces
from jaxik.collision.meshes import mesh_of
from jaxik.model import Shape
from jaxik.spatial import Pose, rotations

_SIDES = 32  # of the prism around a cylinder, which stands out of it by 0.5% of the radius
_BEADS = 12  # spheres that stand for a capsule against a field; more fit it closer, and each is a look-up
_CAP_FIT = 0.01  # of the radius, by which a sphere may miss a cylinder's end and still be its cap: a file's rounding
_SPHERES_TO_A_HULL = 4  # of the budget `spheres`, since a hull is dearer to measure and fits far more
_FORMAT = 2  # of kept fits. Raise it when `covering_spheres` or `convex_pieces` change, or they are stored otherwise


class Fitting(NamedTuple):
    """How shapes are fitted, and where meshes are looked for; see `Body.from_model`."""

    spheres: int
    tolerance: float
    locate: Callable[[str], Path] = Path


class Fit(NamedTuple):
    """What contains one shape.

    Attributes:
        rows: Its convex pieces (n, pieces.WIDTH).
        vertices: For each piece, its vertices (k, 3); none unless it is a polytope.
        balls: Spheres (m, 4) that contain it too, for obstacles that give distances only to points.
        error: A bound [m] on how far the pieces stand out.
    """

    rows: Sequence[np.ndarray]
    vertices: Sequence[np.ndarray]
    balls: np.ndarray
    error: float


def fit(shapes: Sequence[Shape], fitting: Fitting) -> list[Fit]:
    """The fits of a link's `shapes`."""
    if fitting.spheres < 1 or not fitting.tolerance >= 0:
        raise JaxikError("spheres must be at least 1, and tolerance must not be negative")
    if not all(isinstance(shape, Shape) for shape in shapes):
        raise JaxikError('a link takes shapes such as jaxik.Shape("sphere", [0.05]), not obstacles')
    balls = np.array([(*s.pos, *s.size) for s in shapes if s.kind == "sphere"]).reshape(-1, 4)
    fits = []
    for shape in (shape for shape in shapes if shape.kind != "sphere"):
        pose = Pose(shape.pos, shape.quat)
        if shape.kind not in ("capsule", "cylinder"):
            fits.append(_polytopes(shape, pose, fitting))
            continue
        radius, length = shape.size
        ends = np.asarray(pose.apply([[0, 0, -length / 2], [0, 0, length / 2]]))
        # URDF has no capsule, so people write a cylinder with a sphere at each end.
        off = np.array([np.linalg.norm(balls[:, :3] - end, axis=1) + abs(balls[:, 3] - radius) for end in ends])
        caps = off < _CAP_FIT * radius
        if shape.kind == "capsule" or caps.any(1).all():
            slack = off[caps].max(initial=0)
            row = pieces.row(pieces.CAPSULE if length else pieces.SPHERE, ends, radius + slack)
            fits.append(Fit([row], [ends[:0]], _beads(ends, radius + slack), 2 * slack))
            balls = balls[~caps.any(0)]
        else:
            row = pieces.row(pieces.CYLINDER, ends, disc=rotations.rotate(pose.quat, [0, 0, radius]))
            cover = _beads(ends, radius) if length >= 2 * radius else _covered(_drum(radius, length), pose, fitting)
            fits.append(Fit([row], [ends[:0]], cover, 0.0))
    return [*(Fit([pieces.row(pieces.SPHERE, x[:, :3], x[0, 3])], [x[:0, :3]], x, 0.0) for x in balls[:, None]), *fits]


def _polytopes(shape: Shape, pose: Pose, fitting: Fitting) -> Fit:
    """The fit of a box or a mesh."""
    if shape.kind == "box":
        triangles = prism(np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * shape.size[:2] / 2, shape.size[2])
        hulls = [(np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * shape.size, 0.0)]
        error = 0.0
    else:
        triangles = mesh_of(shape, fitting.locate)

        def make() -> tuple[Any, ...]:
            hulls, error = convex_pieces(triangles, -(-fitting.spheres // _SPHERES_TO_A_HULL), fitting.tolerance)
            return [(hull.vertices.tolist(), hull.radius) for hull in hulls], float(error)

        hulls, error = _kept("hulls", triangles, fitting, make)
    vertices = [np.asarray(pose.apply(points)) for points, _ in hulls]
    rows = [pieces.row(pieces.POLYTOPE, points, radius) for points, (_, radius) in zip(vertices, hulls, strict=True)]
    return Fit(rows, vertices, _covered(triangles, pose, fitting), error)


def _beads(ends: np.ndarray, radius: float) -> np.ndarray:
    """A row of spheres that covers a capsule. Each needs the radius `sqrt(r^2 + (spacing / 2)^2)`."""
    spacing = np.linalg.norm(ends[1] - ends[0]) / (_BEADS - 1)
    return np.column_stack([np.linspace(ends[0], ends[1], _BEADS), np.full(_BEADS, np.hypot(radius, spacing / 2))])


def _covered(triangles: np.ndarray, pose: Pose, fitting: Fitting) -> np.ndarray:
    def make() -> Any:
        return covering_spheres(triangles, fitting.spheres, fitting.tolerance).tolist()

    spheres = np.array(_kept("spheres", triangles, fitting, make))
    return np.column_stack([pose.apply(spheres[:, :3]), spheres[:, 3]])


def _kept(what: str, triangles: np.ndarray, fitting: Fitting, make: Callable[[], Any]) -> Any:
    """A fit, kept with the compiled programs under the triangles themselves, whatever file had them."""

    def key() -> str:
        content = hashlib.sha256(np.asarray(triangles, "<f8").tobytes()).hexdigest()
        return f"{what} {_FORMAT} {fitting.spheres} {float(fitting.tolerance)} {content}"

    return kept(key, make)


def _drum(radius: float, length: float) -> np.ndarray:
    """The triangles of the prism around a cylinder, of the radius `r / cos(pi / sides)`."""
    angles = np.arange(_SIDES) * 2 * np.pi / _SIDES
    return prism(radius / np.cos(np.pi / _SIDES) * np.column_stack([np.cos(angles), np.sin(angles)]), length)
