"""The distances of a body at one configuration, to a scene and to itself.

It goes in two steps. `search` finds the nearest pair of shapes for each of the body's checks; it skips whatever a
bounding sphere rules out, and is never differentiated. `measure` then gives the distance of just those pairs, so
derivatives of any order cost little however large the scene is.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik.collision import solids
from jaxik.collision.body import END, RADIUS, START, Body, Part
from jaxik.collision.obstacles import Grid, Scene
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.pytrees import Array
from jaxik.spatial import Pose, rotations

_BEADS = 12  # spheres that stand for a capsule against a grid


class Nearest(NamedTuple):
    """For each check: its distance, the row of the body's shape, and the obstacle or other row, -1 if none is near."""

    distance: Array
    shape: Array
    other: Array


def part_poses(model: Model, q: Array, body: Body) -> Pose:
    """The world poses (parts,) of the body's parts."""
    frames = [model._tree.index(part.frame) for part in body.parts]
    return Chain(model, q, frames).pose(frames)


def search(body: Body, scene: Scene, poses: Pose, cutoff: Array) -> Nearest:
    """The nearest shapes (checks,) that are closer than `cutoff`. Input that is not finite gives distances of NaN."""
    body, scene, poses, cutoff = jax.lax.stop_gradient((body, scene, poses, cutoff))
    placed, centres, radii = list(poses), poses.apply(body.bounds[:, :3]), body.bounds[:, 3]
    exposed = np.array(body.exposed, int)
    nothing = Nearest(jnp.asarray(cutoff, centres.dtype), jnp.int32(0), jnp.int32(-1))

    def visit(index: Array, state: tuple[list[Nearest], Array]) -> tuple[list[Nearest], Array]:
        def improve(found: list[Nearest]) -> list[Nearest]:
            T_solid_world = solids.pose(solid).inverse()
            bounds = solids.to_point(solid, T_solid_world.apply(centres[exposed])) - radii[exposed]
            return [
                _if_near(bound, best, _near_solid, body.parts[i], body.shapes, placed[i], T_solid_world, solid, index)
                for i, bound, best in zip(exposed, bounds, found, strict=True)
            ]

        (found, finite), solid = state, _at(scene.solids, index)
        found = jax.lax.cond(solid[solids.KIND] != solids.EMPTY, improve, lambda found: found, found)
        return found, finite & jnp.isfinite(solid.sum())

    state = [nothing] * len(exposed), jnp.isfinite(centres.sum())
    found, finite = jax.lax.fori_loop(jnp.int32(0), jnp.int32(scene.capacity), visit, state)
    for index, grid in enumerate(scene.grids, scene.capacity):
        finite &= jnp.isfinite(grid.slope + grid.pose.pos.sum() + grid.pose.quat.sum())
        for k, i in enumerate(exposed):
            part = body.parts[i]
            found[k] = _better(found[k], _to_grid(part, _shapes(part, body.shapes), placed[i], grid), part, index)
    for i, j in body.pairs:
        bound = rotations.norm(centres[i] - centres[j]) - radii[i] - radii[j]
        found.append(
            _if_near(bound, nothing, _near_part, body.parts[i], body.parts[j], body.shapes, placed[i], placed[j])
        )
    nearest = jax.tree.map(lambda *columns: jnp.stack(columns)[1:], nothing, *found)
    return nearest._replace(distance=jnp.where(finite, nearest.distance, jnp.nan))


def measure(body: Body, scene: Scene, poses: Pose, nearest: Nearest) -> Array:
    """The distances (checks,) that `search` found, as differentiable functions of the poses, the body and the scene."""
    placed, distances = list(poses), []
    for k, i in enumerate(body.exposed):
        part, shape, other = body.parts[i], _at(body.shapes, nearest.shape[k])[None], nearest.other[k]
        solid = _at(scene.solids, jnp.clip(other, 0, scene.capacity - 1))
        distance = _to_solid(part, shape, solids.pose(solid).inverse() @ placed[i], solid)
        for index, grid in enumerate(scene.grids, scene.capacity):
            distance = jnp.where(other == index, _to_grid(part, shape, placed[i], grid), distance)
        distances.append(distance)
    for k, (i, j) in enumerate(body.pairs, len(body.exposed)):
        shape, other = _at(body.shapes, nearest.shape[k]), _at(body.shapes, jnp.maximum(nearest.other[k], 0))
        capsules = body.parts[i].capsules or body.parts[j].capsules
        distances.append(_between(capsules, _moved(shape, placed[i])[None], _moved(other, placed[j])))
    found = (nearest.other >= 0) & ~jnp.isnan(nearest.distance)
    return jnp.where(found, jnp.concatenate([nearest.distance[:0], *distances]), nearest.distance)


def _if_near(bound: Array, best: Nearest, look: Callable[..., Nearest], *arguments: object) -> Nearest:
    """`look(best, *arguments)`, unless nothing closer than `bound` could improve on `best`."""
    return jax.lax.cond(bound < best.distance, lambda: look(best, *arguments), lambda: best)


def _near_solid(
    best: Nearest, part: Part, shapes: Array, T_world_part: Pose, T_solid_world: Pose, solid: Array, index: Array
) -> Nearest:
    return _better(best, _to_solid(part, _shapes(part, shapes), T_solid_world @ T_world_part, solid), part, index)


def _near_part(
    best: Nearest, part: Part, other: Part, shapes: Array, T_world_part: Pose, T_world_other: Pose
) -> Nearest:
    T_part_other, capsules = T_world_part.inverse() @ T_world_other, part.capsules or other.capsules

    def visit(row: Array, best: Nearest) -> Nearest:
        distances = _between(capsules, _shapes(part, shapes), _moved(_at(shapes, row), T_part_other))
        return _better(best, distances, part, row)

    return jax.lax.fori_loop(other.rows.start, other.rows.stop, visit, best)


def _better(best: Nearest, distances: Array, part: Part, other: Array) -> Nearest:
    """`best`, or the least of the `distances` from the shapes of `part` to `other`."""
    found = Nearest(distances.min(), part.rows.start + jax.lax.argmin(distances, 0, np.int32), jnp.int32(other))
    return jax.tree.map(functools.partial(jnp.where, found.distance < best.distance), found, best)


def _to_solid(part: Part, shapes: Array, T_solid_part: Pose, solid: Array) -> Array:
    start = T_solid_part.apply(shapes[:, START])
    if part.capsules:
        return solids.to_segment(solid, start, T_solid_part.apply(shapes[:, END])) - shapes[:, RADIUS]
    return solids.to_point(solid, start) - shapes[:, RADIUS]


def _to_grid(part: Part, shapes: Array, T_world_part: Pose, grid: Grid) -> Array:
    start, axis, radius = shapes[:, START], shapes[:, END] - shapes[:, START], shapes[:, RADIUS]
    if not part.capsules:
        return grid.to_point(T_world_part.apply(start)) - radius
    # A grid is not convex, so a row of spheres covers the capsule.
    beads = start[None] + np.linspace(0, 1, _BEADS, dtype=axis.dtype)[:, None, None] * axis[None]
    radius = rotations.norm(jnp.stack([radius, rotations.norm(axis) / (2 * _BEADS - 2)], -1))
    return grid.to_point(T_world_part.apply(beads)).min(0) - radius


@functools.partial(jax.jit, static_argnums=0)
def _between(capsules: bool, shapes: Array, other: Array) -> Array:
    """The distances (n,) from `shapes` (n, 7) to one other in the same frame."""
    if capsules:
        cores = solids.between_segments(shapes[:, START], shapes[:, END], other[None, START], other[None, END])
    else:
        cores = rotations.norm(shapes[:, START] - other[None, START])
    return cores - shapes[:, RADIUS] - other[RADIUS]


@jax.jit
def _moved(shape: Array, pose: Pose) -> Array:
    return jnp.concatenate([pose.apply(shape[START]), pose.apply(shape[END]), shape[RADIUS:]])


def _shapes(part: Part, shapes: Array) -> Array:
    return shapes[part.rows.start : part.rows.stop]


def _at(table: Array, row: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(table, row, keepdims=False, allow_negative_indices=False)
