"""Terrain: shapes with layers, and the one ray query that they all answer."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.arguments import as_array, as_finite, library
from jaxik._core.batches import Record, joined
from jaxik._core.compiled import jit
from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast, choose, data, float_dtype, pytree, replace
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.collision import rays
from jaxik.collision.rays import FAR, Found, HeightField, Mesh
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_unit
from jaxik.spatial.pose import ORIGIN, UNTURNED

# The columns of a part's row.
_POS = slice(0, 3)
_QUAT = slice(3, 7)
_LOWER = slice(7, 10)
_UPPER = slice(10, 13)
_PARALLEL = 1e-9  # the cosine between a ray and a face's normal below which the ray runs along the face
_X = (1.0, 0.0, 0.0)
_Z = (0.0, 0.0, 1.0)


@pytree
class Hit(Record):
    """What a ray met, in the world. A miss has the ray's end, a normal against the ray, layer 0 and part -1.

    A ray that starts `inside` a solid hits it at distance 0, also with a normal against the ray.
    """

    hit: ArrayField = data()
    distance: ArrayField = data()
    point: ArrayField = data(3)
    normal: ArrayField = data(3)
    layer: ArrayField = data()
    part: ArrayField = data()
    inside: ArrayField = data()


@pytree
class Terrain:
    """Planes, boxes, height fields and triangle meshes. Make them with the static methods, and join them with `|`.

    Each part has a pose and `layer` bits. Only the number of parts and the sizes of fields and meshes are compiled in.
    Planes and boxes are numbered first, in the order given, then fields and meshes.

    >>> ground = Terrain.plane() | Terrain.stairs(rise=0.2, run=0.3, steps=4, pos=[1, 0, 0])
    >>> ground.raycast([[0, 0, 1], [1.4, 0, 1]], [0, 0, -1], 2.0).distance.round(3)
    Array([1. , 0.6], dtype=float32)
    """

    _parts: ArrayField = data(None, 13)
    _layers: ArrayField = data(None, whole=True)
    _surfaces: tuple[HeightField | Mesh, ...] = ()

    @staticmethod
    def plane(normal: ArrayLike = _Z, pos: ArrayLike = ORIGIN, *, layer: int = 1) -> Terrain:
        """All that lies behind the plane through `pos` (..., 3) [m] with this `normal` (..., 3)."""
        pose = Pose(pos, rotations.between(_Z, as_unit(normal, 3, "a plane's normal")))
        return Terrain._of(pose[..., None], np.full(3, -FAR), np.array([FAR, FAR, 0]), layer)

    @staticmethod
    def boxes(size: ArrayLike, pos: ArrayLike = ORIGIN, quat: ArrayLike = UNTURNED, *, layer: ArrayLike = 1) -> Terrain:
        """One box, or n of them, of the full extents `size` (..., n, 3) [m], at `pos` and turned by `quat`."""
        size = as_finite(size, (3,), "a box's size", positive=True)
        return Terrain._of(Pose(pos, quat), -size / 2, size / 2, layer)

    @staticmethod
    def stairs(
        rise: ArrayLike = 0.17,
        run: ArrayLike = 0.29,
        steps: int = 10,
        *,
        pos: ArrayLike = ORIGIN,
        forward: ArrayLike = _X,
        up: ArrayLike = _Z,
        width: ArrayLike = 4.0,
        landing: ArrayLike = 4.0,
        layer: int = 1,
    ) -> Terrain:
        """A flight of boxes whose first riser stands at `pos` (3,), and whose last tread is `landing` [m] deep.

        `rise` and `run` are each step's height and depth [m]. A negative `rise` leads down from a landing that ends at
        `pos`, to the level of the last step's foot. The floor there is not included.
        """
        if steps < 1:
            raise JaxikError(f"stairs need at least one step, not {steps}")
        rise = as_finite(rise, (), "the rise of stairs")
        run = as_finite(run, (), "the run of stairs", positive=True)
        width = as_array(width, (), "the width of stairs")
        landing = as_array(landing, (), "the landing of stairs")
        xp = library(rise, run, width, landing)
        k = np.arange(steps)
        near = xp.where(rise > 0, k * run, -landing)
        far = xp.where(rise > 0, (steps - 1) * run + landing, k * run)
        top = xp.where(rise > 0, k + 1, k) * rise
        lower = xp.stack(xp.broadcast_arrays(near, -width / 2, top - abs(rise)), -1)
        upper = xp.stack(xp.broadcast_arrays(far, width / 2, top), -1)
        return Terrain._of(Pose(pos, _facing(forward, up)), lower, upper, layer)

    @staticmethod
    def height_field(
        heights: ArrayLike,
        spacing: ArrayLike,
        *,
        pos: ArrayLike = ORIGIN,
        forward: ArrayLike = _X,
        up: ArrayLike = _Z,
        layer: int = 1,
    ) -> Terrain:
        """Bilinear ground through `heights` (..., nx, ny) [m], one or two `spacing`s [m] apart, with no hit beyond it.

        The first sample lies over `pos`. The first axis runs along `forward`, the second along `up` x `forward`.
        """
        heights = as_finite(heights, (None, None), "a field's heights")
        if min(heights.shape[-2:]) < 2:
            raise JaxikError(f"a height field needs at least 2 by 2 heights, not {heights.shape[-2:]}")
        spacing = as_finite(spacing, (), "a field's spacing", positive=True)
        field = HeightField(heights, spacing if np.ndim(spacing) else spacing * np.ones(2))
        return Terrain._of(Pose(pos, _facing(forward, up)), np.zeros(3), np.zeros(3), layer, field)

    @staticmethod
    def mesh(
        vertices: ArrayLike,
        faces: ArrayLike,
        pos: ArrayLike = ORIGIN,
        quat: ArrayLike = UNTURNED,
        *,
        solid: bool = False,
        layer: int = 1,
    ) -> Terrain:
        """Triangles, as `faces` (m, 3) that index `vertices` (n, 3) [m]. Build it outside `jit`; `moved` moves it.

        Both sides of a triangle are hit. Declare a closed mesh, wound anticlockwise from outside, as `solid`, and a
        ray that starts in it reports that.
        """
        corners = indexed(vertices, faces)
        mesh = Mesh.of(corners, np.full(len(corners), float(solid)))
        return Terrain._of(Pose(pos, quat), np.zeros(3), np.zeros(3), layer, mesh)

    @staticmethod
    def _of(pose: Pose, lower: AnyArray, upper: AnyArray, layer: ArrayLike, *surfaces: HeightField | Mesh) -> Terrain:
        columns = [as_finite(pose.pos, (3,), "a terrain's position"), as_unit(pose.quat, 4, "its quaternion")]
        parts = joined([*columns, lower, upper])
        parts = parts if parts.ndim > 1 else parts[None]
        return Terrain(parts, np.broadcast_to(_bits(layer), parts.shape[-2:-1]), surfaces)

    def __or__(self, other: Terrain) -> Terrain:
        if not isinstance(other, Terrain):
            return NotImplemented
        boxes = [(self, slice(self._boxes)), (other, slice(other._boxes))]
        order = [*boxes, *((terrain, slice(rows.stop, None)) for terrain, rows in boxes)]
        parts = joined([terrain._parts[..., rows, :] for terrain, rows in order], 2)
        layers = joined([terrain._layers[..., rows] for terrain, rows in order])
        return Terrain(parts, layers, self._surfaces + other._surfaces)

    @property
    def _boxes(self) -> int:
        return self._parts.shape[-2] - len(self._surfaces)

    def pose(self, part: Array | int) -> Pose:
        """The pose in the world of the part with this number, which may be traced."""
        row = jnp.asarray(self._parts)[..., part, :]
        return Pose(row[..., _POS], row[..., _QUAT])

    def moved(self, motion: Pose) -> Terrain:
        """All parts carried by `motion`, which may be traced or batched. Move a platform, then join it to the rest."""
        pose = motion[..., None] @ Pose(self._parts[..., _POS], self._parts[..., _QUAT])
        return replace(self, _parts=joined([pose.pos, pose.quat, self._parts[..., _LOWER.start :]]))

    def raycast(
        self,
        origin: ArrayLike,
        direction: ArrayLike,
        length: ArrayLike = 1000.0,
        mask: ArrayLike = -1,
        *,
        backend: str = "auto",
    ) -> Hit:
        """The first hit within `length` (...) [m] of rays from `origin` (..., 3) along `direction` (..., 3).

        Only parts that share a layer bit with `mask` (...) count. Derivatives are those of the face that is hit. A ray
        that is not finite, or has no direction, misses.
        """
        origin = as_array(origin, (3,), "a ray's origin")
        direction = as_array(direction, (3,), "a ray's direction")
        return _raycast(backend, self, _Ray(origin, direction, length, _bits(mask)))


class TerrainPart(NamedTuple):
    """A plane or a box, between the corners `lower` and `upper` (3,) of its own frame; or else a `surface`."""

    pose: Pose
    lower: Array
    upper: Array
    surface: HeightField | Mesh | None


def parts_of(terrain: Terrain) -> list[TerrainPart]:
    """Its parts, in the order of their numbers."""
    rows = [terrain._parts[..., i, :] for i in range(terrain._parts.shape[-2])]
    surfaces = [*[None] * terrain._boxes, *terrain._surfaces]
    return [
        TerrainPart(Pose(row[..., _POS], row[..., _QUAT]), row[..., _LOWER], row[..., _UPPER], surface)
        for row, surface in zip(rows, surfaces, strict=True)
    ]


def split(terrain: Terrain) -> tuple[TerrainPart, list[tuple[Pose, HeightField | Mesh]]]:
    """All its planes and boxes, along a last batch axis; and its surfaces, each with its pose."""
    rows = terrain._parts
    poses = Pose(rows[..., _POS], rows[..., _QUAT])
    count = terrain._boxes
    boxes = TerrainPart(poses[..., :count], rows[..., :count, _LOWER], rows[..., :count, _UPPER], None)
    return boxes, [(poses[..., i], surface) for i, surface in enumerate(terrain._surfaces, count)]


def indexed(vertices: ArrayLike, faces: ArrayLike) -> np.ndarray:
    """The triangles (m, 3, 3) whose `faces` (m, 3) number `vertices` (n, 3)."""
    refuse_traced((vertices, faces), "sorting a mesh into its tree", "build it first, and trace only its pose")
    try:
        faces = np.asarray(faces)
    except ValueError as error:
        raise JaxikError("a mesh needs faces of three corners each; divide the others into triangles") from error
    if not faces.size:
        raise JaxikError("this mesh is empty; it needs at least one triangle")
    vertices = np.asarray(as_finite(vertices, (None, 3), "vertices"), float)
    if vertices.ndim != 2 or faces.ndim != 2 or faces.shape[1] != 3 or faces.dtype.kind not in "iu":
        raise JaxikError(f"a mesh needs vertices (n, 3) and integer faces (m, 3), not {faces.dtype} {faces.shape}")
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise JaxikError(f"a mesh needs faces that number its vertices from 0 to {len(vertices) - 1}")
    return vertices[faces]


@pytree
class _Ray:
    origin: ArrayField = data(3)
    direction: ArrayField = data(3)
    length: ArrayField = data()
    mask: ArrayField = data()


@jit(static_argnums=0)
def _raycast(backend: str, terrain: Terrain, ray: _Ray) -> Hit:
    dtype = float_dtype(ray.origin, ray.direction)
    origin, direction, length = (jnp.asarray(x, dtype) for x in (ray.origin, ray.direction, ray.length))
    ray = _Ray(origin, direction, length, ray.mask)
    return lanes.apply(_first_hit, cast(terrain, dtype), ray, backend=backend)


def _first_hit(terrain: Terrain, ray: _Ray) -> Hit:
    """The nearest hit among the parts, at `origin + distance direction` for the unit direction."""
    size = rotations.norm(ray.direction)
    valid = jnp.isfinite(ray.origin).all() & jnp.isfinite(size) & (size > 0) & (ray.length >= 0)
    origin = jnp.where(valid, ray.origin, 0)
    length = jnp.where(valid, jnp.minimum(ray.length, FAR / 2), 0)
    direction = rotations.normalize(jnp.where(valid, ray.direction, -np.array(_Z, origin.dtype)))
    ray = _Ray(origin, direction, length, jnp.where(valid, ray.mask, 0))

    best = Hit(jnp.bool_(False), length, origin, -direction, jnp.int32(0), jnp.int32(-1), jnp.bool_(False))
    hits = [_hit_boxes(terrain, ray)] if terrain._boxes else []
    hits += [_hit_surface(terrain, part, shape, ray) for part, shape in enumerate(terrain._surfaces, terrain._boxes)]
    for hit in hits:
        best = choose(hit.hit & (hit.distance <= best.distance), hit, best)
    return replace(best, point=origin + best.distance * direction)


def _hit_boxes(terrain: Terrain, ray: _Ray) -> Hit:
    parts, fixed = jax.lax.stop_gradient((terrain._parts, ray))

    def visit(part: Array, best: tuple[Found, Array]) -> tuple[Found, Array]:
        row = parts[part]
        found = rays.search_box(row[_LOWER], row[_UPPER], *_local(row, fixed))
        nearer = (found.distance < best[0].distance) & (terrain._layers[part] & ray.mask != 0)
        return choose(nearer, (found, jnp.int32(part)), best)

    nothing = Found(jnp.full_like(fixed.length, FAR), jnp.int32(0), jnp.bool_(False))
    found, part = jax.lax.fori_loop(0, terrain._boxes, visit, (nothing, jnp.int32(0)))
    row = terrain._parts[part]
    face = rays.box_face(row[_LOWER], row[_UPPER], found.face, _local(row, ray)[1])
    return _measured(terrain, part, ray, found, *face)


def _hit_surface(terrain: Terrain, part: int, surface: HeightField | Mesh, ray: _Ray) -> Hit:
    origin, direction = _local(terrain._parts[part], ray)
    fixed, *query = jax.lax.stop_gradient((surface, origin, direction, ray.length))
    found = fixed.search(*query)
    distance = jnp.where(found.distance < FAR, found.distance, 0)
    face = surface.face(found.face, origin + distance * direction, direction)
    # Once more where the first measure ends, so that a curved surface's normal follows the hit.
    distance = _to_plane(origin, direction, distance, *face)
    return _measured(
        terrain, jnp.int32(part), ray, found, *surface.face(found.face, origin + distance * direction, direction)
    )


def _measured(terrain: Terrain, part: Array, ray: _Ray, found: Found, point: Array, normal: Array) -> Hit:
    """The hit that was found, with the derivatives of its face's plane."""
    row = terrain._parts[part]
    layer = terrain._layers[part]
    hit = (found.distance <= ray.length) & (layer & ray.mask != 0)
    outside = hit & ~found.inside
    distance = _to_plane(*_local(row, ray), jnp.where(hit, found.distance, 0), point, normal)
    normal = jnp.where(outside, rotations.rotate(row[_QUAT], normal), -ray.direction)
    return Hit(hit, jnp.where(outside, distance, 0), ray.origin, normal, layer, part, found.inside)


def _to_plane(origin: Array, direction: Array, distance: Array, point: Array, normal: Array) -> Array:
    """The known `distance` along a ray to a plane, as a function of both.

    Its derivatives are those of `(point - origin) . normal / (direction . normal)`.
    """
    rate = (direction * normal).sum()
    exact = ((point - origin) * normal).sum() / jnp.where(abs(rate) < _PARALLEL, 1, rate)
    return distance + (exact - jax.lax.stop_gradient(exact))


def _local(row: Array, ray: _Ray) -> tuple[Array, Array]:
    back = rotations.inverse(row[_QUAT])
    return rotations.rotate(back, ray.origin - row[_POS]), rotations.rotate(back, ray.direction)


def _facing(forward: ArrayLike, up: ArrayLike) -> Array:
    """The rotation that takes z to `up`, and x as near as it can to `forward`."""
    up = as_unit(up, 3, "up")
    side = as_unit(rotations.cross(up, as_unit(forward, 3, "forward")), 3, "the part of forward that lies across up")
    axes = library(side).broadcast_arrays(rotations.cross(side, up), side, up)
    return rotations.from_matrix(library(side).stack(axes, -1))


def _bits(value: ArrayLike) -> AnyArray:
    value = value if isinstance(value, jax.Array) else np.asarray(value)
    if value.dtype.kind not in "iu":
        raise JaxikError(f"layers and masks are integers, with a bit for each layer, not {value.dtype}")
    return value.astype(np.int32)
