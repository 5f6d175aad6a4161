"""Robots, obstacles and terrain as triangles (n, 3, 3), for the plots and the viewer alike.

What has no end, such as a plane, is cut to `bounds` (2, 3): the lower and upper corner of what is in view.
"""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.spatial import ConvexHull

from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray
from jaxik.collision import Body, Scene, Terrain, pieces, solids
from jaxik.collision.body import pieces_of
from jaxik.collision.collada import righted_shapes
from jaxik.collision.fields import Field, Grid, Surface
from jaxik.collision.meshes import mesh_of
from jaxik.collision.obstacles import grids_of, solids_of
from jaxik.collision.rays import FAR, Mesh
from jaxik.collision.terrain import parts_of
from jaxik.model import Model, Shape
from jaxik.model.source import Source
from jaxik.spatial import Pose, rotations

NOTHING = np.zeros((0, 3, 3))
_SIDES = 16  # of a round shape, which then falls short of its radius by 2%
_MOST_CELLS = 80  # along each side of a height field or a cloud, since matplotlib draws triangles one by one
SPECK = 0.01  # [m], the size at which a point of no radius is shown


class Skin(NamedTuple):
    """The triangles of each frame that has any, in its own axes, and why some meshes are not among them."""

    parts: dict[int, np.ndarray]
    missing: list[str]

    @property
    def whole(self) -> bool:
        """Whether it shows the robot without the help of a skeleton."""
        return bool(self.parts) and not self.missing


def skin(model: Model, role: str) -> Skin:
    """The model's shapes of this `role`; or those of the other, if they are more complete."""
    own = _shapes(model, role)
    if own.whole:
        return own
    other = _shapes(model, "visual" if role == "collision" else "collision")
    return other if other.whole or not (own.parts or own.missing) else own


def _shapes(model: Model, role: str) -> Skin:
    parts: dict[int, np.ndarray] = {}
    missing = []
    for frame, own in enumerate(righted_shapes(model)):
        for shape in (shape for shape in own if shape.role == role):
            try:
                triangles = Pose(shape.pos, shape.quat).apply(_shape(shape, model.topology.source))
                parts[frame] = np.concatenate([parts.get(frame, NOTHING), triangles])
            except (JaxikError, ImportError) as error:
                missing.append(str(error))
    return Skin(parts, missing)


def _shape(shape: Shape, source: Source) -> np.ndarray:
    if shape.kind == "mesh":
        triangles = mesh_of(shape, source.locate)
        return triangles if np.prod(shape.size) > 0 else triangles[:, ::-1]
    if shape.kind == "box":
        return _box(-np.array(shape.size) / 2, np.array(shape.size) / 2)
    return (_cylinder if shape.kind == "cylinder" else _capsule)(*shape.size)


def of_body(body: Body) -> dict[str, tuple[str, np.ndarray]]:
    """For each link and held object of a body: the frame that it is fixed in, and its triangles in that."""
    found: dict[str, tuple[str, np.ndarray]] = {}
    for part, row, vertices in pieces_of(body):
        _, before = found.get(part.name, (part.frame, NOTHING))
        found[part.name] = part.frame, np.concatenate([before, _piece(row, vertices)])
    return found


def _piece(row: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """The hull of a piece's segment and vertices, swept by its disc and then by its ball."""
    axis = row[pieces.END] - row[pieces.START] + row[pieces.DISC]
    turn = rotations.between([0, 0, 1], rotations.normalize(axis)) if axis.any() else rotations.IDENTITY
    points = np.concatenate([vertices, [row[pieces.START], row[pieces.END]]])
    for sweep in _cylinder(float(np.linalg.norm(row[pieces.DISC])), 0), _capsule(row[pieces.RADIUS]):
        offsets = rotations.rotate(turn, np.unique(sweep.reshape(-1, 3), axis=0))
        points = (points[:, None] + offsets[None]).reshape(-1, 3)
    points = np.resize(points, (max(len(points), 4), 3))
    return points[ConvexHull(points, qhull_options="QJ").simplices]  # joggled, since a piece may be flat


def bones(model: Model, points: AnyArray) -> np.ndarray:
    """The skeleton's segments (n, 2, 3) between the frames' `points` (frames, 3). A free joint has no bone to it."""
    tree = model.topology
    children = np.flatnonzero((tree.parents >= 0) & ~((tree.kinds == "free") & ~_carried(model)[tree.parents]))
    return np.stack([points[tree.parents[children]], points[children]], 1)


def _carried(model: Model) -> np.ndarray:
    moves = model.topology.kinds != "fixed"
    for frame, parent in enumerate(model.topology.parents):
        moves[frame] |= parent >= 0 and moves[parent]
    return moves


class Obstacle(NamedTuple):
    """One of a scene's obstacles.

    Attributes:
        number: As for `Scene.with_pose`.
        kind: The function of `collision` that makes such a one.
        points: In its own axes: its triangles (n, 3, 3), or a cloud's points (n, 3). A plane has none.
        radius: Of a cloud's points.
    """

    number: int
    kind: str
    pose: Pose
    points: np.ndarray
    radius: float = 0.0


def obstacles(scene: Scene) -> list[Obstacle]:
    """The obstacles of one scene. A grid shows as its cells that are inside."""
    scene = jax.device_get(scene)
    if solids_of(scene).ndim > 2:
        raise JaxikError("this is a batch of scenes; take one with jax.tree.map before drawing it")
    rows = enumerate(np.asarray(solids_of(scene), float))
    found = [_solid(number, row) for number, row in rows if row[solids.KIND] != solids.EMPTY]
    return found + [_field(number, field) for number, field in enumerate(grids_of(scene), scene.capacity)]


def of_scene(scene: Scene, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The triangles of a scene's planes, and those of its other obstacles. Clouds show as cells."""
    listed = obstacles(scene)
    others = [x.pose.apply(_binned(x.points, x.radius) if x.kind == "points" else x.points) for x in listed]
    return planes(listed, bounds), np.concatenate([NOTHING, *others])


def planes(listed: Iterable[Obstacle], bounds: np.ndarray) -> np.ndarray:
    """The triangles of those obstacles that are planes."""
    return np.concatenate([NOTHING, *(_plane(x.pose, bounds) for x in listed if x.kind == "plane")])


def _solid(number: int, row: Any) -> Obstacle:
    pose = solids.pose(row)
    half = row[solids.HALF]
    if row[solids.KIND] == solids.PLANE:
        return Obstacle(number, "plane", pose, NOTHING)
    if row[solids.KIND] == solids.CYLINDER:
        return Obstacle(number, "cylinder", pose, _cylinder(half[0], 2 * half[2]))
    if radius := row[solids.RADIUS]:
        return Obstacle(number, "capsule" if half[2] else "sphere", pose, _capsule(radius, 2 * half[2]))
    return Obstacle(number, "box", pose, _box(-half, half))


def _field(number: int, field: Field) -> Obstacle:
    if isinstance(field, Surface):
        return Obstacle(number, "mesh", field.pose, np.asarray(field.mesh.triangles))
    if isinstance(field, Grid):
        return Obstacle(number, "grid", field.pose, _cells(field.values < 0) * np.asarray(field.spacing))
    return Obstacle(number, "points", field.pose, np.asarray(field.points), float(field.radius))


def _binned(points: np.ndarray, radius: float) -> np.ndarray:
    """The cells of a lattice that hold any of a cloud's points."""
    lower = points.min(0)
    side = max(2 * radius, np.ptp(points, axis=0).max() / _MOST_CELLS) or SPECK
    cells = np.rint((points - lower[None]) / side).astype(int)
    inside = np.zeros(cells.max(0) + 1, bool)
    inside[*cells.T] = True
    return lower + _cells(inside) * side


def of_terrain(terrain: Terrain, bounds: np.ndarray, hull: AnyArray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The triangles of a terrain's planes, and those of its other parts.

    Boxes shrink to the extent of the points `hull` (n, 3), and so stay closed where `cut` would open them.
    """
    flats: list[AnyArray] = [NOTHING]
    others: list[AnyArray] = [NOTHING]
    for pose, lower, upper, surface in parts_of(jax.device_get(terrain)):
        if pose.shape:
            raise JaxikError("this is a batch of terrains; take one with jax.tree.map before drawing it")
        if isinstance(surface, Mesh):
            others.append(pose.apply(surface.triangles))
        elif surface is not None:
            x, y = (np.unique(np.linspace(0, n - 1, _MOST_CELLS).round().astype(int)) for n in surface.heights.shape)
            across = np.meshgrid(x * surface.spacing[0], y * surface.spacing[1], indexing="ij")
            others.append(pose.apply(_sheet(np.stack([*across, surface.heights[np.ix_(x, y)]], -1))))
        elif lower[2] < -FAR / 2:
            flats.append(_plane(pose, bounds))
        else:
            corners = np.stack([lower, upper])
            if hull is not None:
                local = pose.inverse().apply(hull)
                corners = np.clip(corners, local.min(0), local.max(0))
            others.append(pose.apply(_box(*corners)) if np.ptp(corners, axis=0).all() else NOTHING)
    return np.concatenate(flats), np.concatenate(others)


def cut(surface: AnyArray, bounds: np.ndarray) -> np.ndarray:
    """The part of a surface that lies within `bounds`, clipped by each of their six planes in turn."""
    triangles = np.asarray(surface)
    for axis, (limit, sign) in itertools.product(range(3), zip(bounds, (1, -1), strict=True)):
        depth = sign * (triangles[..., axis] - limit[axis])
        count = (depth >= 0).sum(-1)
        kept = [triangles[count == 3]]
        for inside in 1, 2:
            rows = count == inside
            order = (((depth[rows] >= 0) == (inside == 1)).argmax(-1)[:, None] + np.arange(3)) % 3  # the odd one first
            a, b, c = np.take_along_axis(triangles[rows], order[..., None], 1).transpose(1, 0, 2)
            da, db, dc = np.take_along_axis(depth[rows], order, 1).T[..., None]
            ab = a + (b - a) * da / (da - db)
            ac = a + (c - a) * da / (da - dc)
            kept += [np.stack(x, 1) for x in ([(a, ab, ac)] if inside == 1 else [(ab, b, c), (ab, c, ac)])]
        triangles = np.concatenate(kept)
    return triangles


def _sheet(points: np.ndarray) -> np.ndarray:
    """The surface through a lattice (..., n, m, 3) of points, facing along the cross product of its two axes."""
    a = points[..., :-1, :-1, :]
    b = points[..., 1:, :-1, :]
    c = points[..., 1:, 1:, :]
    d = points[..., :-1, 1:, :]
    return np.stack([np.stack([a, b, c], -2), np.stack([a, c, d], -2)]).reshape(-1, 3, 3)


def _revolved(radii: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The surface `(r cos(turn), r sin(turn), h)` of a profile (n,)."""
    turn = np.linspace(0, 2 * np.pi, _SIDES + 1)[:, None]
    return _sheet(np.stack(np.broadcast_arrays(np.cos(turn) * radii, np.sin(turn) * radii, heights), -1))


def _capsule(radius: float, length: float = 0.0) -> np.ndarray:
    """Two quarter circles, `length` apart along z, revolved."""
    rise = np.linspace(0, np.pi / 2, _SIDES // 4 + 1)
    radii = radius * np.cos(rise)
    heights = length / 2 + radius * np.sin(rise)
    return _revolved(np.r_[radii[::-1], radii], np.r_[-heights[::-1], heights])


def _cylinder(radius: float, length: float) -> np.ndarray:
    return _revolved(np.array([0, radius, radius, 0]), np.array([-1, -1, 1, 1]) * length / 2)


def _face(axis: int, side: int) -> np.ndarray:
    """A face of the unit cube."""
    square = np.array([[[side, 0, 0], [side, 0, 1]], [[side, 1, 0], [side, 1, 1]]], float)
    return _sheet(np.roll(square if side else square[::-1], axis, -1))


def _box(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return lower + (upper - lower) * np.concatenate([_face(axis, side) for axis in range(3) for side in (0, 1)])


def _cells(inside: AnyArray) -> np.ndarray:
    """The outer faces of the unit cubes around the lattice points that are `inside`."""
    padded = np.pad(inside, 1)
    faces = []
    for axis, side in itertools.product(range(3), (0, 1)):
        exposed = np.argwhere(padded & ~np.roll(padded, 1 - 2 * side, axis)) - 1.5
        faces.append((exposed[:, None, None] + _face(axis, side)).reshape(-1, 3, 3))
    return np.concatenate(faces)


def _plane(pose: Pose, bounds: np.ndarray) -> np.ndarray:
    """The xy plane of `pose`: a square that is wider than `bounds`, cut to them."""
    middle = pose.inverse().apply(bounds.mean(0))
    radius = np.linalg.norm(bounds[1] - bounds[0])
    return cut(pose.apply((middle + (2 * _face(2, 1) - 1) * radius) * [1, 1, 0]), bounds)
