"""The derivatives of what a search found, which cost little however large the body and the scene are.

At a minimum, moving the nearest points adds nothing to the first derivative. So it is that of the distance between the
two pieces that were found, or for hulls that of their gap along the normal that was found.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.typing import AnyArray, Array
from jaxik.collision import curvature, pieces, solids
from jaxik.collision.body import Body, kinds_of, sides_of
from jaxik.collision.fields import Exact, Field
from jaxik.collision.nearest import Nearest
from jaxik.collision.obstacles import Scene
from jaxik.collision.pieces import END, RADIUS, START
from jaxik.lanes.program import merge, select
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot


def distances(body: Body, scene: Scene, poses: Pose, found: Nearest) -> Array:
    """The distances (checks,) that were `found`, as differentiable functions of the poses and the scene."""
    twists = jnp.zeros((len(found.distance), 6), found.distance.dtype)
    return found.distance + _of_checks(False, False, body, scene, poses, found, twists)


def contacts(body: Body, scene: Scene, poses: Pose, found: Nearest, *, grouped: bool = True) -> tuple[Array, Array]:
    """The distances (k,), and their gradients (k, 6) by their own parts' twists about the world's origin.

    Both are differentiable, and cost nothing until they are differentiated.
    """
    leaves, structure = jax.tree.flatten((body, scene, poses, found))
    return _contacts(functools.partial(_of_checks, grouped, True), structure, *leaves)


def pairs(body: Body, scene: Scene, poses: Pose, found: Nearest) -> tuple[Array, Array]:
    """The same for what `proximity.nearby` found."""
    leaves, structure = jax.tree.flatten((body, scene, poses, found))
    return _contacts(_of_pairs, structure, *leaves)


def owners(body: Body, found: Nearest) -> Array:
    """Whether (k, parts) each piece that was `found` belongs to each part."""
    starts, stops = np.array([(part.rows.start, part.rows.stop) for part in body._parts], np.int32).T[:, None]
    return (found.shape[:, None] >= starts) & (found.shape[:, None] < stops)


def needs_points(body: Body, scene: Scene) -> bool:
    """Whether `distances` reads the points and the normals that were found."""
    return bool(scene._grids) or any(pieces.HULLS.intersection(part.kinds) for part in body._parts)


def jvp_of_moving(function: Callable[..., Any], leaves: Sequence[Array], changes: Sequence[Any]) -> tuple[Any, Any]:
    """`jax.jvp`, without the changes that are symbolic zeros, which for a table would be as large as it is."""
    moving = [not isinstance(change, SymbolicZero) for change in changes]
    still = select(moving, leaves, False)
    return jax.jvp(lambda *x: function(*merge(moving, x, still)), select(moving, leaves), select(moving, changes))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _contacts(change: Callable[..., Array], structure: Any, *leaves: Array) -> tuple[Array, Array]:
    return _as_found(structure.unflatten(leaves)[-1])


def _as_found(found: Nearest) -> tuple[Array, Array]:
    return found.distance, jnp.concatenate([found.normal, rotations.cross(found.point, found.normal)], -1)


@functools.partial(_contacts.defjvp, symbolic_zeros=True)
def _contacts_jvp(
    change: Callable[..., Array], structure: Any, leaves: tuple[Array, ...], changes: tuple[Any, ...]
) -> tuple[Any, Any]:
    def function(*leaves: Array) -> tuple[Array, Array]:
        body, scene, poses, found = structure.unflatten(leaves)
        distance, wrench = _as_found(jax.lax.stop_gradient(found))
        zeros, back = jax.vjp(functools.partial(change, body, scene, poses, found), jnp.zeros_like(wrench))
        (slope,) = back(jnp.ones_like(zeros))
        return distance + zeros, wrench + (slope - jax.lax.stop_gradient(slope))

    return jvp_of_moving(function, leaves, changes)


@jit(static_argnums=(0, 1))
def _of_checks(
    grouped: bool, curved: bool, body: Body, scene: Scene, poses: Pose, found: Nearest, twists: Array
) -> Array:
    """Zeros that have the derivatives of the distances, also by a twist (k, 6) of each one's own part alone.

    Unless they are to be `curved`, hulls have only their first.
    """
    sides = sides_of(body, grouped)
    own, found = _twisted(body, scene, poses[np.array([part for part, _ in sides], int)], found, twists)

    alike: dict[tuple[bool, int], list[int]] = {}  # by the formula that they need
    for row, (part, others) in enumerate(sides):
        kind = max(kind for i in (part, *others) for kind in body._parts[i].kinds)
        alike.setdefault((bool(others), min(kind, pieces.CYLINDER)), []).append(row)
    values = jnp.zeros_like(found.distance)
    for (paired, kind), listed in alike.items():
        rows = np.array(listed)
        some = jax.tree.map(lambda x, rows=rows: x[rows], found)
        other = None
        if paired:
            partners = np.array([sides[row][1][0] for row in rows])
            other = poses[jnp.where(np.array([len(sides[row][1]) > 1 for row in rows]), some.partner, partners)]
        value = _to_either(body, scene, kind, curved, some, own[rows], other)
        values = values.at[rows].set(value)
    hulls = np.array([bool(pieces.HULLS.intersection(body._parts[i].kinds)) for i in body._exposed])
    for number, field in enumerate(scene._grids if len(hulls) else (), scene.capacity):
        some = jax.tree.map(lambda x: x[: len(hulls)], found)
        value = _to_field(field, some, some.other == number, None if hulls.all() else ~hulls)
        values = values.at[: len(hulls)].set(jnp.where(some.other == number, value, values[: len(hulls)]))
    return _changes_of(values, found)


@jit
def _of_pairs(body: Body, scene: Scene, poses: Pose, found: Nearest, twists: Array) -> Array:
    """The same where any row may hold any pair, so that each formula is worked out for all of them."""
    own, found = _twisted(body, scene, poses[owners(body, found).argmax(1)], found, twists)
    paired = found.partner >= 0
    other = poses[jnp.maximum(found.partner, 0)]
    of_pieces = jnp.asarray(body._shapes)[:, pieces.KIND]
    hull = (of_pieces[found.shape] >= pieces.CYLINDER) | (paired & (of_pieces[found.other] >= pieces.CYLINDER))

    def measured(kind: int) -> Array:
        to_part, to_solid = (_to_either(body, scene, kind, True, found, own, x) for x in (other, None))
        return jnp.where(paired, to_part, to_solid)

    rounded = kinds_of(body) - pieces.HULLS
    values = measured(max(rounded)) if rounded else jnp.zeros_like(found.distance)
    if kinds_of(body) & pieces.HULLS:
        values = jnp.where(hull, measured(pieces.CYLINDER), values)
    for number, field in enumerate(scene._grids, scene.capacity):
        nearest = ~paired & (found.other == number)
        values = jnp.where(nearest, _to_field(field, found, nearest, ~hull if rounded else None), values)
    return _changes_of(values, found)


def _twisted(body: Body, scene: Scene, poses: Pose, found: Nearest, twists: Array) -> tuple[Pose, Nearest]:
    """The `poses` (k,) of the rows' own parts after their twists, and their points, which move with them."""
    turns = jnp.concatenate([jnp.ones_like(twists[:, :1]), twists[:, 3:] / 2], -1)
    own = Pose(twists[:, :3], turns) @ poses
    if not needs_points(body, scene):
        return own, found
    return own, found._replace(point=own.apply(jax.lax.stop_gradient(poses).inverse().apply(found.point)))


def _changes_of(values: Array, found: Nearest) -> Array:
    values = jnp.where((found.other >= 0) & ~jnp.isnan(found.distance), values, 0)
    return values - jax.lax.stop_gradient(values)


def _to_either(
    body: Body, scene: Scene, kind: int, curved: bool, found: Nearest, own: Pose, partner: Pose | None
) -> Array:
    """The rows' distances (k,) by the formula for this `kind`: to parts at the poses `partner`, or else to solids."""
    if partner is None:
        values = jax.vmap(functools.partial(_to_solid, body, scene, kind))(found, own)
    else:
        values = jax.vmap(functools.partial(_to_part, body, kind))(found, own, partner)
    if curved and kind in pieces.HULLS:
        values += curvature.second_order(body, scene, found, own, partner)
    return values


def _to_solid(body: Body, scene: Scene, kind: int, found: Nearest, T_world_part: Pose) -> Array:
    solid = lanes.at(scene._solids, found.other)
    T_solid_world = solids.pose(solid).inverse()
    if kind in pieces.HULLS:
        normal = jax.lax.stop_gradient(rotations.rotate(T_solid_world.quat, found.normal))
        return dot(normal, T_solid_world.apply(found.point) - solids.farthest(solid, normal)) - solid[solids.RADIUS]
    start, end, radius = _placed(body, found.shape, T_solid_world @ T_world_part)
    return (solids.to_segment(solid, start, end) if kind == pieces.CAPSULE else solids.to_point(solid, start)) - radius


def _to_field(field: Field, found: Nearest, nearest: Array, rounded: AnyArray | None) -> Array:
    """For the rows where this field is the `nearest`, of which some may be `rounded` and not hulls.

    An axis that pierces a sheet has no normal.
    """
    if not isinstance(field, Exact):
        return jax.lax.map(field.to_point, found.point)
    values = field.along(found.normal, found.point)
    if rounded is None:
        return values
    cutoffs = jnp.where(nearest & rounded & found.normal.any(-1), jnp.inf, -jnp.inf)
    return jnp.where(cutoffs > 0, jax.lax.map(lambda x: field.to_point(*x), (found.point, cutoffs)), values)


def _to_part(body: Body, kind: int, found: Nearest, T_world_part: Pose, T_world_partner: Pose) -> Array:
    if kind in pieces.HULLS:
        T_partner_world = T_world_partner.inverse()
        normal = jax.lax.stop_gradient(rotations.rotate(T_partner_world.quat, found.normal))
        return dot(normal, T_partner_world.apply(found.point))
    *one, radius = _placed(body, found.shape, T_world_part)
    *other, other_radius = _placed(body, found.other, T_world_partner)
    gap = solids.between_segments(*one, *other) if kind == pieces.CAPSULE else rotations.norm(one[0] - other[0])
    return gap - radius - other_radius


def _placed(body: Body, row: Array, pose: Pose) -> tuple[Array, Array, Array]:
    piece = lanes.at(body._shapes, row).astype(pose.pos.dtype)
    return pose.apply(piece[START]), pose.apply(piece[END]), piece[RADIUS]
