"""Obstacles as data: a scene, and the functions that make one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.arguments import as_array, as_finite, is_traced, library
from jaxik._core.batches import joined
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, float_dtype, pytree, replace, static
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.collision import solids, voxels
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_unit
from jaxik.spatial.pose import ORIGIN, UNTURNED

_BLOCK = 8  # capacities are multiples of this, so that scenes of about the same size share a compiled program


@pytree
class Grid:
    """Signed distances on a regular lattice; see `grid`. `slope` bounds the gradient of their interpolation."""

    values: ArrayField = data(None, None, None)
    spacing: ArrayField = data()
    slope: ArrayField = data()
    pose: Pose
    name: str | None = static(default=None)

    def to_point(self, p_world: Array) -> Array:
        """The distance (...) to points (..., 3): trilinear within the lattice, and a lower bound beyond it.

        A point at the distance `b` from the lattice, whose nearest place in it has the value `v > 0`, is at least
        `sqrt(v^2 + b^2)` from anything inside.
        """
        cells = self.pose.inverse().apply(p_world) / self.spacing
        last = np.broadcast_to(np.array(self.values.shape, cells.dtype) - 1, cells.shape)
        within = jnp.where(cells < 0, 0, jnp.where(cells > last, last, cells))
        corner = jnp.minimum(jnp.floor(within), last - 1)
        index = jnp.unstack(corner.astype(jnp.int32), axis=-1)
        share = jnp.unstack(within - corner, axis=-1)
        value = jnp.zeros_like(share[0])
        for sides in itertools.product((0, 1), repeat=3):
            x, y, z = (s if side else 1 - s for s, side in zip(share, sides, strict=True))
            value += x * y * z * self.values[tuple(i + side for i, side in zip(index, sides, strict=True))]
        beyond = rotations.norm(cells - within) * self.spacing
        return jnp.where(value > 0, rotations.norm(jnp.stack([value, beyond], -1)), value + beyond)


@pytree
class Scene:
    """Obstacles in the world. `sphere`, `capsule`, `box`, `cylinder`, `plane` and `grid` make one; `of` joins them.

    Only its capacity, its names and the shapes of its grids are compiled in. Batch axes hold different scenes. Solids
    are numbered in the order given, and grids from `capacity` on.

    >>> room = Scene.of([plane(), box([0.2, 0.2, 0.2], pos=[1, 0, 0.5])])
    >>> room.distance([[0, 0, 0.25], [1, 0, 0.5]]).round(3)
    Array([ 0.25, -0.1 ], dtype=float32)
    """

    _solids: ArrayField = data(None, solids.WIDTH)
    _grids: tuple[Grid, ...] = ()
    _names: tuple[str, ...] = static(default=())  # of its solids, sorted

    @staticmethod
    def of(obstacles: Scene | Iterable[Scene] | None = None, capacity: int | None = None) -> Scene:
        """One scene of all `obstacles`, with room for `capacity` solids: by default the next multiple of 8."""
        parts = [] if obstacles is None else list(obstacles) if isinstance(obstacles, Iterable) else [obstacles]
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
        points = as_array(points, (3,), "points")
        arguments = jax.tree.map(lambda x: jnp.asarray(x, float_dtype(points)), (self, points))
        return lanes.apply(_to_point, *arguments, rank=1)


def as_scene(obstacles: Scene | Iterable[Scene] | None) -> Scene:
    """`obstacles` as one scene with room for a solid, unchanged if it is that already."""
    return obstacles if isinstance(obstacles, Scene) and obstacles.capacity else Scene.of(obstacles)


def solids_of(scene: Scene) -> Array:
    """Its table of solids (..., capacity, WIDTH), whose columns `solids` names."""
    return scene._solids


def grids_of(scene: Scene) -> tuple[Grid, ...]:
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
    return Scene(np.zeros((0, solids.WIDTH)), (Grid(values, spacing, slope, _pose("a grid", pos, quat)),))


def _to_point(scene: Scene, point: Array) -> Array:
    def visit(least: Array, solid: Array) -> tuple[Array, None]:
        distance = solids.to_point(solid, solids.pose(solid).inverse().apply(point))
        return jnp.where((solid[solids.KIND] == solids.EMPTY) | (least <= distance), least, distance), None

    least, _ = jax.lax.scan(visit, jnp.asarray(jnp.inf, point.dtype), scene._solids)
    least = jnp.stack([least, *(grid.to_point(point) for grid in scene._grids)]).min()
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
