"""Obstacles as data: a scene, and the functions that make one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sized
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.arguments import as_array, as_finite, is_traced, library
from jaxik._core.batches import joined
from jaxik._core.compiled import jit
from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import FileError, JaxikError, unknown
from jaxik._core.pytrees import cast, data, float_dtype, pytree, replace, static
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.collision import solids, voxels
from jaxik.collision.closure import closed_parts
from jaxik.collision.fields import Cloud, Field, Grid, Surface
from jaxik.collision.meshes import read_mesh
from jaxik.collision.rays import FAR, Mesh
from jaxik.collision.terrain import Terrain, indexed, split
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_unit
from jaxik.spatial.pose import ORIGIN, UNTURNED

_BLOCK = 8  # capacities are multiples of this, so that scenes of about the same size share a compiled program
_MOST_POINTS = 2**22  # whose tree takes 100 MB, and a second or two to sort
_MOST_TRIANGLES = 2**21  # whose tree takes 270 MB, and some seconds to sort and weld
_FARTHEST = 1e6  # [m] from its own origin, where float32 is down to steps of 6 cm


@pytree
class Scene:
    """Obstacles in the world. `box`, `plane`, `mesh`, `points` and their like make one; `of` joins them.

    Only its capacity, its names and the sizes of its grids, meshes and clouds are compiled in. Batch axes hold
    different scenes. Solids are numbered in the order given, and those others from `capacity` on.

    >>> room = Scene.of([plane(), box([0.2, 0.2, 0.2], pos=[1, 0, 0.5])])
    >>> room.distance([[0, 0, 0.25], [1, 0, 0.5]]).round(3)
    Array([ 0.25, -0.1 ], dtype=float32)
    """

    _solids: ArrayField = data(None, solids.WIDTH)
    _grids: tuple[Field, ...] = ()
    _names: tuple[str, ...] = static(default=())  # of its solids, sorted

    @staticmethod
    def of(obstacles: Obstacles = None, capacity: int | None = None) -> Scene:
        """One scene of all `obstacles`, with room for `capacity` solids: by default the next multiple of 8.

        A `Terrain` brings the parts of all its layers: planes and boxes as solids, and the others as meshes.
        """
        given = [] if obstacles is None else list(obstacles) if isinstance(obstacles, Iterable) else [obstacles]
        parts = [_of_terrain(part) if isinstance(part, Terrain) else part for part in given]
        for part in parts:
            if not isinstance(part, Scene):
                raise JaxikError(f"an obstacle comes from collision.box, collision.sphere and so on, not {part!r:.80}")
        names = tuple(sorted({name for part in parts for name in part._names}))
        tables = [_renumbered(_occupied(part._solids), part._names, names) for part in parts]
        count = sum(table.shape[-2] for table in tables)
        capacity = max(_BLOCK, count + -count % _BLOCK) if capacity is None else max(capacity, 1)
        if count > capacity:
            raise JaxikError(f"{count} obstacles do not fit a capacity of {capacity}; raise it")
        tables.append(np.zeros((capacity - count, solids.WIDTH), np.float32 if parts else float))
        return Scene(joined(tables, 2), tuple(grid for part in parts for grid in part._grids), names)

    @property
    def capacity(self) -> int:
        """How many solids it has room for."""
        return self._solids.shape[-2]

    def named(self, name: str) -> Scene:
        """The scene with this name on all of its obstacles, by which `Body.allowing` lets a link touch them."""
        if not isinstance(name, str):
            raise JaxikError(f"an obstacle's name must be a string, not {name!r}")
        table = joined([self._solids[..., : solids.NAME], np.ones(1, np.float32)])
        return Scene(table, tuple(replace(grid, name=name) for grid in self._grids), (name,))

    def without(self, name: str) -> Scene:
        """The scene with the obstacles of this name left out. Leaving out solids compiles nothing new."""
        names = dict.fromkeys([*self._names, *(grid.name for grid in self._grids if grid.name)])
        if name not in names:
            raise unknown("obstacle", name, names)
        xp = library(self._solids)
        named = self._solids[..., solids.NAME :] == (1 + self._names.index(name) if name in self._names else -1)
        table = joined([xp.where(named, solids.EMPTY, self._solids[..., :1]), self._solids[..., 1:]])
        return replace(self, _solids=table, _grids=tuple(grid for grid in self._grids if grid.name != name))

    def with_pose(self, index: int, pose: Pose) -> Scene:
        """The scene with the obstacle of this number at `pose` in the world, which may be traced or batched."""
        if not 0 <= index < self.capacity + len(self._grids):
            raise JaxikError(f"no obstacle {index}; they are numbered from 0 to {self.capacity + len(self._grids) - 1}")
        pose = _pose("the obstacle", pose.pos, pose.quat)
        if index >= self.capacity:
            numbered = enumerate(self._grids, self.capacity)
            return replace(self, _grids=tuple(replace(g, pose=pose) if i == index else g for i, g in numbered))
        old = self._solids[..., index, :]
        new = joined([old[..., :1], pose.pos, pose.quat, old[..., solids.HALF.start :]])
        xp = library(new)
        chosen = np.arange(self.capacity)[:, None] == index
        return replace(self, _solids=xp.where(*xp.broadcast_arrays(chosen, new[..., None, :], self._solids)))

    def distance(self, points: ArrayLike) -> Array:
        """The signed distance (...) [m] from points (..., 3) to the nearest obstacle; infinite if there is none."""
        return _distance(self, as_array(points, (3,), "points"))


Obstacles = Scene | Terrain | Iterable[Scene | Terrain] | None


def as_scene(obstacles: Obstacles) -> Scene:
    """`obstacles` as one scene with room for a solid, unchanged if it is that already."""
    return obstacles if isinstance(obstacles, Scene) and obstacles.capacity else Scene.of(obstacles)


def solids_of(scene: Scene) -> Array:
    """Its table of solids (..., capacity, WIDTH), whose columns `solids` names."""
    return scene._solids


def grids_of(scene: Scene) -> tuple[Field, ...]:
    """Its distance fields."""
    return scene._grids


def sphere(radius: ArrayLike, pos: ArrayLike = ORIGIN) -> Scene:
    """A ball of `radius` (...) [m] around `pos` (..., 3)."""
    return _solid("a sphere", solids.BOX, pos, UNTURNED, np.zeros(3), _size(radius, (), "a sphere's radius"))


def capsule(radius: ArrayLike, length: ArrayLike, pos: ArrayLike = ORIGIN, quat: ArrayLike = UNTURNED) -> Scene:
    """All points within `radius` (...) [m] of a segment of `length` (...) along its own z axis, centred at `pos`."""
    half = joined([np.zeros(2), _size(length, (), "a capsule's length") / 2])
    return _solid("a capsule", solids.BOX, pos, quat, half, _size(radius, (), "a capsule's radius"))


def box(size: ArrayLike, pos: ArrayLike = ORIGIN, quat: ArrayLike = UNTURNED) -> Scene:
    """A box with the full extents `size` (..., 3) [m], centred at `pos` (..., 3) and turned by `quat` (..., 4)."""
    return _solid("a box", solids.BOX, pos, quat, _size(size, (3,), "a box's size") / 2, np.zeros(1))


def cylinder(radius: ArrayLike, height: ArrayLike, pos: ArrayLike = ORIGIN, quat: ArrayLike = UNTURNED) -> Scene:
    """A cylinder of `radius` (...) and full `height` (...) [m] along its own z axis, centred at `pos`."""
    half = joined([_size(radius, (), "a cylinder's radius"), np.zeros(1), _size(height, (), "a cylinder's height") / 2])
    return _solid("a cylinder", solids.CYLINDER, pos, quat, half, np.zeros(1))


def plane(normal: ArrayLike = (0.0, 0.0, 1.0), pos: ArrayLike = ORIGIN) -> Scene:
    """Everything behind the plane through `pos` (..., 3), whose `normal` (..., 3) points to free space: a floor."""
    quat = rotations.between([0.0, 0.0, 1.0], as_unit(normal, 3, "a plane's normal"))
    return _solid("a plane", solids.PLANE, pos, quat, np.zeros(3), np.zeros(1))


def grid(
    values: ArrayLike,
    spacing: ArrayLike,
    pos: ArrayLike = ORIGIN,
    quat: ArrayLike = UNTURNED,
    *,
    unknown: str | None = None,
) -> Scene:
    """A field of signed distances `values` (..., nx, ny, nz) [m], sampled `spacing` [m] apart along its own axes.

    `values[0, 0, 0]` lies at `pos`. The lattice should enclose what it describes: all beyond it counts as free.
    NaN marks a voxel that is `unknown`, if you say whether those count as "occupied" or "free", outside `jit`.
    """
    spacing = as_finite(spacing, (), "a grid's spacing", positive=True)
    values = voxels.filled(as_array(values, (None, None, None), "a grid's values"), spacing, unknown)
    values = as_finite(values, (None, None, None), "a grid's values")
    if min(values.shape[-3:]) < 2:
        raise JaxikError("a grid needs at least 2 samples along each axis")
    xp = library(values, spacing)
    steps = [abs(xp.diff(values, axis=axis)).max((-3, -2, -1)) for axis in (-3, -2, -1)]
    slope = sum(xp.maximum(xp.divide(*xp.broadcast_arrays(step, spacing)), 1) ** 2 for step in steps) ** 0.5
    return _field(Grid(values, spacing, slope, _pose("a grid", pos, quat)))


def mesh(source: Any, pos: ArrayLike = ORIGIN, quat: ArrayLike = UNTURNED) -> Scene:
    """Triangles [m] from a file, a trimesh or `(vertices, faces)`, placed at `pos` (..., 3) and `quat` (..., 4).

    They may be concave, open or in pieces. Each closed piece is solid, and any other is a sheet with two sides. Build
    it outside `jit`; `Scene.with_pose` moves it.

    >>> sheet = mesh(([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]]))
    >>> sheet.distance([[0.2, 0.2, -0.5], [2, 0, 0]]).round(3)
    Array([0.5, 1. ], dtype=float32)
    """
    pose = _pose("a mesh", pos, quat)
    corners = _triangles(source)
    _check_faces(corners)
    _check_extent(corners, "a mesh")
    if not np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).any():
        raise JaxikError("no triangle of this mesh has any area; check its faces, or pass points to collision.points")
    return _field(Surface(Mesh.of(*closed_parts(corners)), pose))


def points(points: ArrayLike, radius: ArrayLike = 0.005) -> Scene:
    """Balls of `radius` (...) [m] around `points` (n, 3) [m], as from a depth camera. Rows not finite are left out.

    Only the power of two that holds `n` rows is compiled in. Build it outside `jit`; `Scene.with_pose` moves it.

    >>> points([[0, 0, 0], [np.nan, 0, 0], [1, 0, 0]], radius=0.1).distance([0.75, 0, 0]).round(3)
    Array(0.15, dtype=float32)
    """
    refuse_traced(points, "sorting a cloud into its tree", "build it first, and move it with Scene.with_pose")
    radius = _size(radius, (), "a cloud's radius")[..., 0]
    rows = np.asarray(as_array(points, (), "a cloud's points"))
    if not rows.size:
        raise JaxikError("this cloud is empty; leave it out of the scene")
    if rows.ndim != 2 or rows.shape[1] != 3:
        raise JaxikError(f"a cloud's points must have shape (n, 3), not {rows.shape}; reshape an image to (-1, 3)")
    _check_count(len(rows), _MOST_POINTS, "points", "thin the cloud out, or crop it to the workspace")
    x, y, z = np.isfinite(rows).T
    seen = rows.compress(x & y & z, 0).astype(np.result_type(rows, np.float32), copy=False)
    if not len(seen):
        raise JaxikError(f"none of this cloud's {len(rows):,} points is finite; leave it out of the scene")
    _check_extent(seen, "a cloud")
    return _field(Cloud.of(seen, len(rows), radius, Pose(ORIGIN, UNTURNED)))


def _triangles(source: Any) -> np.ndarray:
    if isinstance(source, str | os.PathLike):
        if not Path(source).is_file():
            raise FileError("there is no such mesh; check the path", source)
        return read_mesh(Path(source))
    if isinstance(source, tuple | list) and len(source) == 2:
        _check_faces(source[1])
        return indexed(*source)
    if getattr(source, "is_empty", None) is True:
        raise JaxikError("this mesh is empty; it needs at least one triangle")
    if np.shape(getattr(source, "triangles", ()))[1:] != (3, 3):
        raise JaxikError(f"a mesh comes from a file, a trimesh or (vertices, faces), not {source!r:.80}")
    return np.asarray(as_finite(source.triangles, (3, 3), "a mesh's vertices"))


def _check_faces(faces: Any) -> None:
    count = len(faces) if isinstance(faces, Sized) else 0
    _check_count(count, _MOST_TRIANGLES, "triangles", "simplify the mesh, or crop it to the workspace")


def _check_count(count: int, most: int, what: str, cure: str) -> None:
    if count > most:
        raise JaxikError(f"{count:,} {what} are more than the {most:,} that one obstacle holds; {cure}")


def _check_extent(coordinates: np.ndarray, what: str) -> None:
    if (extent := abs(coordinates).max()) > _FARTHEST:
        raise JaxikError(f"{what} reaches {extent:.3g} m from its origin; give it in metres, around the workspace")


def _of_terrain(terrain: Terrain) -> Scene:
    (pose, lower, upper, _), surfaces = split(terrain)
    xp = library(lower)
    endless = lower[..., 2:] < -FAR / 2
    kind = xp.where(endless, solids.PLANE, solids.BOX).astype(lower.dtype)
    centre = pose.apply(xp.where(endless, 0, (lower + upper) / 2))
    table = joined([kind, centre, pose.quat, xp.where(endless, 0, (upper - lower) / 2), np.zeros(2, np.float32)])
    fields = []
    for pose, surface in surfaces:
        if isinstance(surface, Mesh):
            _check_count(surface.triangles.shape[-3], _MOST_TRIANGLES, "triangles", "crop the terrain's mesh")
        else:
            count = 2 * surface.heights.shape[-2] * surface.heights.shape[-1]
            _check_count(count, _MOST_TRIANGLES, "triangles", "crop the height field to the workspace")
        fields.append(Surface(surface if isinstance(surface, Mesh) else surface.enclosure(), pose))
    return Scene(table, tuple(fields))


def _field(field: Field) -> Scene:
    return Scene(np.zeros((0, solids.WIDTH)), (field,))


@jit
def _distance(scene: Scene, points: Array) -> Array:
    return lanes.apply(_to_point, *cast((scene, points), float_dtype(points)), rank=1)


def _to_point(scene: Scene, point: Array) -> Array:
    def visit(least: Array, solid: Array) -> tuple[Array, None]:
        distance = solids.to_point(solid, solids.pose(solid).inverse().apply(point))
        return jnp.where((solid[solids.KIND] == solids.EMPTY) | (least <= distance), least, distance), None

    least, _ = jax.lax.scan(visit, jnp.asarray(jnp.inf, point.dtype), scene._solids)
    for field in scene._grids:
        least = jnp.where(jnp.isnan(field.slope), jnp.nan, jnp.minimum(least, field.to_point(point)))
    return jnp.where(jnp.isfinite(point).all() & jnp.isfinite(scene._solids).all(), least, jnp.nan)


def _solid(what: str, kind: int, pos: ArrayLike, quat: ArrayLike, half: AnyArray, radius: AnyArray) -> Scene:
    pose = _pose(what, pos, quat)
    row = joined([np.array([kind], np.float32), pose.pos, pose.quat, half, radius, np.zeros(1, np.float32)])
    return Scene(row[..., None, :])


def _pose(what: str, pos: ArrayLike, quat: ArrayLike) -> Pose:
    return Pose(as_finite(pos, (3,), f"the position of {what}"), as_unit(quat, 4, f"the quaternion of {what}"))


def _size(value: ArrayLike, core: tuple[int, ...], what: str) -> Array:
    """A length or lengths, ending in an axis. Traced ones that are negative become NaN."""
    value = as_finite(value, core, what)
    if is_traced(value):
        value = jnp.where(value < 0, jnp.nan, value)
    elif (value < 0).any():
        raise JaxikError(f"{what} must not be negative")
    return value if core else value[..., None]


def _renumbered(table: AnyArray, old: tuple[str, ...], new: tuple[str, ...]) -> AnyArray:
    """The table, whose solids number their names among the `old` ones, with their numbers among the `new`."""
    if not old or old == new:
        return table
    numbers = library(table).asarray([0, *(1 + new.index(name) for name in old)], table.dtype)
    return joined([table[..., : solids.NAME], numbers[table[..., solids.NAME :].astype(np.int32)]])


def _occupied(table: AnyArray) -> AnyArray:
    """The table without its spare rows, where those can be told."""
    if is_traced(table):
        return table
    table = np.asarray(table)
    return table[..., (table[..., solids.KIND] != solids.EMPTY).any(tuple(range(table.ndim - 2))), :]
