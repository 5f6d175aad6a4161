"""The distances of a body at one configuration, to a scene and to itself.

It goes in two steps. `search` finds the nearest pair of shapes for each of the body's checks, and is never
differentiated. `measure` then gives the distance of just those pairs, so derivatives cost little however large the
scene is.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikWarning, unknown
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.collision import solids
from jaxik.collision.body import END, RADIUS, START, Body, Part
from jaxik.collision.obstacles import Grid, Scene
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.spatial import Pose, rotations

_BEADS = 12  # spheres that stand for a capsule against a grid; more fit it closer, and each is a look-up


class Nearest(NamedTuple):
    """For each check: its distance, the row of the body's shape, and the obstacle or other row, -1 if none is near."""

    distance: Array
    shape: Array
    other: Array


def part_poses(model: Model, q: Array, body: Body) -> Pose:
    """The world poses (parts,) of the body's parts."""
    frames = [model.topology.index(part.frame) for part in body._parts]
    return Chain(model, q, frames).pose(frames)


def search(body: Body, scene: Scene, poses: Pose, cutoff: Array) -> Nearest:
    """The nearest shapes (checks,) that are closer than `cutoff`. Input that is not finite gives distances of NaN."""
    _check_names(body, scene)
    body, scene, poses, cutoff = jax.lax.stop_gradient((body, scene, poses, jnp.asarray(cutoff, poses.pos.dtype)))
    # Only a kernel can skip work. XLA computes both sides of a branch, and compiles a few wide operations faster.
    found, checksum = lanes.by_backend(_search_near, _search_all, body, scene, poses, cutoff)
    checksum += poses.pos.sum() + poses.quat.sum() + jnp.minimum(cutoff, 0)
    checksum += sum(grid.slope + grid.pose.pos.sum() + grid.pose.quat.sum() for grid in scene._grids)
    return found._replace(distance=jnp.where(jnp.isfinite(checksum), found.distance, jnp.nan))


def measure(body: Body, scene: Scene, poses: Pose, nearest: Nearest) -> Array:
    """The distances (checks,) that `search` found, as differentiable functions of the poses, the body and the scene."""

    def to_obstacle(capsules: bool, row: Array, other: Array, T_world_part: Pose) -> Array:
        shape = _at(body._shapes, row)
        solid = _at(scene._solids, jnp.clip(other, 0, scene.capacity - 1))
        distance = _by_gradient(lambda shape, pose, solid: _to_solid(capsules, _moved(shape, pose), solid))(
            shape, T_world_part, solid
        )
        for index, grid in enumerate(scene._grids, scene.capacity):
            distance = jnp.where(other == index, _to_grid(capsules, _moved(shape, T_world_part), grid), distance)
        return distance

    def to_part(capsules: bool, row: Array, other: Array, T_world_part: Pose, T_world_other: Pose) -> Array:
        sides = (_at(body._shapes, row), T_world_part), (_at(body._shapes, jnp.maximum(other, 0)), T_world_other)
        return _by_gradient(lambda one, other: _between(capsules, _moved(*one), _moved(*other)))(*sides)

    distances = nearest.distance
    for checks, capsules, parts in _alike(body):
        one = functools.partial(to_obstacle if len(parts) == 1 else to_part, capsules)
        exact = jax.vmap(one)(nearest.shape[checks], nearest.other[checks], *(poses[side] for side in parts))
        distances = distances.at[checks].set(exact)
    return jnp.where((nearest.other >= 0) & ~jnp.isnan(nearest.distance), distances, nearest.distance)


def _check_names(body: Body, scene: Scene) -> None:
    names = dict.fromkeys([*scene._names, *(grid.name for grid in scene._grids if grid.name)])
    for link, name in body._allowed:
        if name not in names:
            message = f'allowing "{link}" a contact has no effect, since there is {unknown("obstacle", name, names)}'
            warnings.warn(message, JaxikWarning, stacklevel=2)


def _counts(body: Body, scene: Scene, part: int, solid: Array) -> Array:
    """Whether solids (..., WIDTH) are there, and this part may not touch them."""
    counts = solid[..., solids.KIND] != solids.EMPTY
    for number, name in enumerate(scene._names, 1):
        if _may_touch(body, part, name):
            counts &= solid[..., solids.NAME] != number
    return counts


def _may_touch(body: Body, part: int, name: str | None) -> bool:
    return (body._parts[part].name, name) in body._allowed


def _by_gradient(function: Callable[..., Array]) -> Callable[..., Array]:
    """The same scalar function, differentiated once in reverse however many forward derivatives a solver takes."""

    def tangent(arguments: tuple[Any, ...], changes: tuple[Any, ...]) -> tuple[Array, Array]:
        value, gradients = jax.value_and_grad(lambda arguments: function(*arguments))(arguments)
        pairs = zip(jax.tree.leaves(gradients), jax.tree.leaves(changes), strict=True)
        terms = [(g * change).sum() for g, change in pairs if not isinstance(change, SymbolicZero)]
        return value, jnp.asarray(sum(terms))

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(tangent, symbolic_zeros=True)
    return wrapped


def _alike(body: Body) -> list[tuple[np.ndarray, bool, np.ndarray]]:
    """The checks in groups that share a formula: their indices, whether they have capsules, and their parts by side."""
    groups: dict[tuple[int, bool], list[tuple[int, ...]]] = {}
    for check, parts in enumerate([*((i,) for i in body._exposed), *body._pairs]):
        groups.setdefault((len(parts), any(body._parts[i].capsules for i in parts)), []).append((check, *parts))
    return [(np.array(rows)[:, 0], capsules, np.array(rows)[:, 1:].T) for (_, capsules), rows in groups.items()]


def _search_all(body: Body, scene: Scene, poses: Pose, cutoff: Array) -> tuple[Nearest, Array]:
    """The nearest shapes, by trying every pair, and a sum of the scene's solids."""
    placed = _placed(body, poses)
    count = len(body.checks)
    found = Nearest(jnp.full(count, cutoff), jnp.zeros(count, jnp.int32), jnp.full(count, -1, jnp.int32))
    for checks, capsules, parts in _alike(body):
        rows = _rows([body._parts[i] for i in parts[0]])
        if len(parts) == 2:
            others = _rows([body._parts[i] for i in parts[1]])
            distances = _between(capsules, placed[rows][:, :, None], placed[others][:, None])
        else:
            others = np.tile(np.arange(scene.capacity + len(scene._grids), dtype=np.int32), (len(checks), 1))
            distances = jax.vmap(functools.partial(_to_solid, capsules, placed[rows]), out_axes=2)(scene._solids)
            distances = jnp.dstack([distances, *(_to_grid(capsules, placed[rows], grid) for grid in scene._grids)])
            on_solids = jnp.stack([_counts(body, scene, i, scene._solids) for i in parts[0]])
            on_grids = np.array([[not _may_touch(body, i, grid.name) for grid in scene._grids] for i in parts[0]], bool)
            distances = jnp.where(jnp.hstack([on_solids, on_grids])[:, None], distances, jnp.inf)
        flat = distances.reshape(len(checks), -1)
        each = np.arange(len(checks))
        row, other = jnp.divmod(flat.argmin(1), others.shape[1])
        least = Nearest(flat.min(1), jnp.asarray(rows)[each, row], jnp.asarray(others)[each, other])
        least = _closer(least, Nearest(*(x[checks] for x in found)))
        found = Nearest(*(x.at[checks].set(new) for x, new in zip(found, least, strict=True)))
    return found, scene._solids.sum()


def _search_near(body: Body, scene: Scene, poses: Pose, cutoff: Array) -> tuple[Nearest, Array]:
    """The same, skipping every pair of parts, or part and solid, that a bounding sphere rules out."""
    centres = poses.apply(body._bounds[:, :3])
    radii = body._bounds[:, 3]
    exposed = np.array(body._exposed, int)
    placed = _placed(body, poses)
    shapes = [placed[part.rows.start : part.rows.stop] for part in body._parts]
    nothing = Nearest(cutoff, jnp.int32(0), jnp.int32(-1))

    def near_solid(i: int, solid: Array, index: Array, best: Nearest) -> Nearest:
        return _least(_to_solid(body._parts[i].capsules, shapes[i], solid), body._parts[i].rows.start, index, best)

    def near_part(i: int, j: int, best: Nearest) -> Nearest:
        def visit(state: tuple[Array, Nearest]) -> tuple[Array, Nearest]:
            row, best = state
            other = _moved(_at(body._shapes, row), T_world_other)
            return row + 1, _least(_between(capsules, shapes[i], other[None]), body._parts[i].rows.start, row, best)

        rows = body._parts[j].rows
        T_world_other = poses[j]
        capsules = body._parts[i].capsules or body._parts[j].capsules
        # Unlike a scan this is never unrolled, so the code does not grow with the square of the number of shapes.
        return jax.lax.while_loop(lambda state: state[0] < rows.stop, visit, (jnp.int32(rows.start), best))[1]

    def visit(index: Array, state: tuple[list[Nearest], Array]) -> tuple[list[Nearest], Array]:
        def improve(found: list[Nearest]) -> list[Nearest]:
            bounds = solids.to_point(solid, solids.pose(solid).inverse().apply(centres[exposed])) - radii[exposed]
            if body._allowed:
                bounds = jnp.where(jnp.array([_counts(body, scene, i, solid) for i in exposed], bool), bounds, jnp.inf)
            return [
                _if_near(bound, functools.partial(near_solid, i, solid, index), best)
                for i, bound, best in zip(exposed, bounds, found, strict=True)
            ]

        found, checksum = state
        solid = _at(scene._solids, index)
        found = jax.lax.cond(solid[solids.KIND] != solids.EMPTY, improve, lambda found: found, found)
        return found, checksum + solid.sum()

    state = [nothing] * len(exposed), jnp.zeros_like(cutoff)
    found, checksum = jax.lax.fori_loop(np.int32(0), np.int32(scene.capacity), visit, state)
    for index, grid in enumerate(scene._grids, scene.capacity):
        for k, i in enumerate(exposed):
            part = body._parts[i]
            if not _may_touch(body, i, grid.name):
                found[k] = _least(_to_grid(part.capsules, shapes[i], grid), part.rows.start, index, found[k])
    first, second = np.array(body._pairs, int).reshape(-1, 2).T
    bounds = rotations.norm(centres[first] - centres[second]) - radii[first] - radii[second]
    for (i, j), bound in zip(body._pairs, bounds, strict=True):
        found.append(_if_near(bound, functools.partial(near_part, i, j), nothing))
    return jax.tree.map(lambda *column: jnp.stack(column)[1:], nothing, *found), checksum


def _if_near(bound: Array, look: Callable[[Nearest], Nearest], best: Nearest) -> Nearest:
    """`look(best)`, unless nothing at `bound` or beyond could improve on `best`."""
    return jax.lax.cond(bound < best.distance, look, _same, best)


def _same(best: Nearest) -> Nearest:
    return best


@jit
def _least(distances: Array, first_row: Array, other: Array, best: Nearest) -> Nearest:
    """`best`, or the least of the `distances` from a run of shapes to `other`."""
    row = jnp.int32(first_row) + jax.lax.argmin(distances, 0, np.int32)
    return _closer(Nearest(distances.min(), row, jnp.int32(other)), best)


def _closer(found: Nearest, best: Nearest) -> Nearest:
    return choose(found.distance < best.distance, found, best)


@jit(static_argnums=0)
def _to_solid(capsules: bool, shapes: Array, solid: Array) -> Array:
    """The distances (...) from shapes (..., 7) in the world to a solid."""
    local = _moved(shapes, solids.pose(solid).inverse())
    start = local[..., START]
    end = local[..., END]
    radius = local[..., RADIUS]
    return (solids.to_segment(solid, start, end) if capsules else solids.to_point(solid, start)) - radius


@jit(static_argnums=0)
def _to_grid(capsules: bool, shapes: Array, grid: Grid) -> Array:
    start = shapes[..., START]
    axis = shapes[..., END] - shapes[..., START]
    radius = shapes[..., RADIUS]
    if not capsules:
        return grid.to_point(start) - radius
    # A grid is not convex, so a row of spheres covers the capsule. Each needs the radius sqrt(r^2 + (spacing / 2)^2).
    beads = jnp.linspace(start, start + axis, _BEADS)
    least = grid.to_point(beads).min(0)
    return least - rotations.norm(jnp.stack([radius, rotations.norm(axis) / (2 * _BEADS - 2)], -1))


@jit(static_argnums=0)
def _between(capsules: bool, shapes: Array, others: Array) -> Array:
    """The distances (...) between shapes (..., 7) in the same frame."""
    if capsules:
        cores = solids.between_segments(shapes[..., START], shapes[..., END], others[..., START], others[..., END])
    else:
        cores = rotations.norm(shapes[..., START] - others[..., START])
    return cores - shapes[..., RADIUS] - others[..., RADIUS]


@jit
def _moved(shapes: Array, pose: Pose) -> Array:
    return jnp.concatenate([pose.apply(shapes[..., START]), pose.apply(shapes[..., END]), shapes[..., RADIUS:]], -1)


def _placed(body: Body, poses: Pose) -> Array:
    """All shapes (n, 7) in the world."""
    return _moved(body._shapes, poses[np.repeat(range(len(body._parts)), [len(part.rows) for part in body._parts])])


def _rows(parts: Sequence[Part]) -> np.ndarray:
    """The rows (parts, most) of each part's shapes, repeated to a common length."""
    most = max(len(part.rows) for part in parts)
    return np.array([np.resize(part.rows, most) for part in parts], np.int32)


def _at(table: Array, row: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(table, row, keepdims=False, allow_negative_indices=False)
