"""How the normal between a hull and another convex set turns as they move, which gives a distance's second derivative.

Turn the normal `n` by `dn`, and a set's farthest point along it moves by `R dn`. The matrix `R` holds the radii of
curvature: zero at a vertex, a disc's radius round its rim, and very large along an edge or a face.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.collision import pieces, solids
from jaxik.collision.body import Body, kinds_of
from jaxik.collision.nearest import Nearest
from jaxik.collision.obstacles import Scene
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot, reject, unit

_FLAT = 100.0  # [m], the radius that stands for a straight edge
_LEVEL = {4: 2e-3, 8: 1e-5}  # [rad] by the bytes in a float: how well a search knows the normal
_LEAST_GAP = 1e-3  # [m], which keeps the curvature finite where two vertices touch


def second_order(body: Body, scene: Scene, found: Nearest, own: Pose, partner: Pose | None) -> Array:
    """Zeros (k,) whose second derivatives are what the gaps along fixed normals lack.

    The rows' `own` parts are at these poses (k,), and face parts at the poses `partner`, or else solids.
    """
    solid = None
    if partner is None:
        solid = jax.vmap(lanes.at, (None, 0))(scene._solids, found.other)
        partner = jax.vmap(solids.pose)(solid)
    fixed_body, *fixed = jax.lax.stop_gradient((body, found, own, partner, solid))
    radii = jax.lax.map(lambda row: _radii(fixed_body, *row), fixed)
    return jax.vmap(_gain)(found, own, partner, solid, *radii)


def _radii(body: Body, found: Nearest, own: Pose, other: Pose, solid: Array | None) -> tuple[Array, Array]:
    """In the other set's frame: the own piece's `R`, and the other's with the gap between the two added."""
    normal = rotations.rotate(rotations.inverse(other.quat), found.normal)
    turn = rotations.to_matrix((other.inverse() @ own).quat)
    R_own, ball = _of_piece(body, found.shape, -lanes.dot(normal, turn))
    R_other, other_ball = _of_piece(body, found.other, normal) if solid is None else _of_solid(solid, normal)
    gap = jnp.maximum(found.distance + ball + other_ball, _LEAST_GAP)
    return lanes.dot(lanes.dot(turn, R_own), turn.T), R_other + gap * np.eye(3, dtype=gap.dtype)


def _gain(found: Nearest, own: Pose, other: Pose, solid: Array | None, R_own: Array, R_other: Array) -> Array:
    """The most, over `dn`, of `dn . shift - (turn + dn)^T R_own (turn + dn) / 2 - dn^T R_other dn / 2`.

    Seen from the other set, the own one's point has made the `shift`, and its normal has fallen behind by `turn`.
    """
    still = jax.lax.stop_gradient
    normal = still(rotations.rotate(rotations.inverse(other.quat), found.normal))
    carried = rotations.rotate(
        (other.inverse() @ own).quat, still(rotations.rotate(rotations.inverse(own.quat), found.normal))
    )
    point = other.inverse().apply(found.point)
    if solid is not None:
        point -= solids.farthest(solid, normal)
    turn = still(carried) - carried
    pull = reject(point - still(point) - lanes.dot(R_own, turn), normal)
    turned = lanes.solve_positive(R_own + R_other, pull)
    return (dot(pull, turned) - dot(turn, lanes.dot(R_own, turn))) / 2


def _of_piece(body: Body, row: Array, direction: Array) -> tuple[Array, Array]:
    """`R` (3, 3) of a piece without its ball, where it is farthest along `direction`; and that ball's radius."""
    piece = lanes.at(body._shapes, row)
    vertices = body._vertices
    kinds = kinds_of(body)

    def with_block(block: Array, total: Array) -> Array:
        return total + _along(lanes.at(vertices, block) - top[None], direction)

    top = pieces.farthest(piece, vertices, direction, kinds - {pieces.CYLINDER})
    total = _along((piece[pieces.END] - piece[pieces.START])[None], direction) * (piece[pieces.KIND] != pieces.POLYTOPE)
    if pieces.POLYTOPE in kinds:
        first, stop = piece[pieces.BLOCKS]
        total = lanes.count(first, stop, with_block, total)
    return total + _of_disc(piece[pieces.DISC], direction), piece[pieces.RADIUS]


def _of_solid(solid: Array, direction: Array) -> tuple[Array, Array]:
    """The same of a solid."""
    half = solid[solids.HALF]
    cylinder = solid[solids.KIND] == solids.CYLINDER
    edges = jnp.diag(jnp.where(cylinder & np.array([True, True, False]), 0, half))
    disc = jnp.where(cylinder & np.array([False, False, True]), half[0], 0)
    radii = _along(edges, direction) + _of_disc(disc, direction)
    flat = _FLAT * np.eye(3, dtype=half.dtype)
    return jnp.where(solid[solids.KIND] == solids.PLANE, flat, radii), solid[solids.RADIUS]


def _along(edges: Array, direction: Array) -> Array:
    """Flatness along those of the `edges` (m, 3) that are at right angles to the direction."""
    edges = unit(edges, jnp.zeros_like(edges))
    edges = jnp.where(
        abs(lanes.dot(edges, direction))[:, None] < _LEVEL[edges.dtype.itemsize], reject(edges, direction[None]), 0
    )
    return _FLAT * lanes.dot(edges.T, edges)


def _of_disc(disc: Array, direction: Array) -> Array:
    """For an axis (3,) as long as the radius `r`: `r / sin(angle to the axis)` round the rim, or else a flat face."""
    radius = rotations.norm(disc)
    tangent = rotations.cross(unit(disc, jnp.zeros_like(disc)), direction)
    sine = rotations.norm(tangent)
    rim = sine > _LEVEL[disc.dtype.itemsize]
    face = _FLAT * (radius > 0) * (np.eye(3, dtype=disc.dtype) - jnp.outer(direction, direction))
    return jnp.where(rim, radius / jnp.where(rim, sine, 1) ** 3 * jnp.outer(tangent, tangent), face)
