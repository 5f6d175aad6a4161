"""Contacts as they were found, for configurations nearby: each is a point of one part and a plane of the other side.

Following them costs a small share of a search, and they are smooth where a true distance jumps between features.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot

Sides = list[tuple[int, list[int]]]  # for each contact, its own part and those that its partner may be


class Planes(NamedTuple):
    """For each contact (k,), `distance = normal . point + offset`, with the point seen from the partner.

    Attributes:
        point: In the frame of the contact's own part.
        normal: In the frame of its `partner`, which is a part's number, or -1 for the world.
    """

    point: Array
    normal: Array
    offset: Array
    partner: Array

    @staticmethod
    def of(sides: Sides, poses: Pose, distance: Array, wrench: Array, point: Array, partner: Array) -> "Planes":
        """Those that have this `distance` (k,) and its gradient `wrench` (k, 6), at a `point` (k, 3) in the world."""
        normal, moment = jnp.split(wrench, 2, -1)
        T_world_own, T_world_partner = _frames(sides, poses, partner)
        # A search's point has no derivative. These zeros carry it with its part, and onto the wrench's line of action.
        carried = T_world_own.apply(jax.lax.stop_gradient(T_world_own.inverse().apply(point)))
        point += carried - jax.lax.stop_gradient(carried)
        square = dot(normal, normal)[:, None]
        shift = rotations.cross(normal, moment - rotations.cross(point, normal)) / jnp.where(square > 0, square, 1)
        point += shift - jax.lax.stop_gradient(shift)
        return Planes(
            point=T_world_own.inverse().apply(point),
            normal=rotations.rotate(rotations.inverse(T_world_partner.quat), normal),
            offset=distance - dot(normal, point - T_world_partner.pos),
            partner=partner,
        )

    def at(self, sides: Sides, poses: Pose) -> tuple[Array, Array]:
        """The distances (k,) with the parts at `poses`, and their gradients (k, 6) as in `measure.contacts`."""
        T_world_own, T_world_partner = _frames(sides, poses, self.partner)
        point = T_world_own.apply(self.point)
        normal = rotations.rotate(T_world_partner.quat, self.normal)
        distance = dot(normal, point - T_world_partner.pos) + self.offset
        return distance, jnp.concatenate([normal, rotations.cross(point, normal)], -1)


def _frames(sides: Sides, poses: Pose, partner: Array) -> tuple[Pose, Pose]:
    """The poses (k,) of each contact's own part and of its partner."""
    rows = jnp.concatenate([poses.pos, poses.quat], -1)
    rows = jnp.concatenate([rows, np.eye(7, dtype=rows.dtype)[None, 3]])
    chosen = rows[np.array([others[0] if others else -1 for _, others in sides], int)]
    for part in sorted({part for _, others in sides for part in others[1:]}):
        possible = np.array([part in others[1:] for _, others in sides])
        chosen = jnp.where((possible & (partner == part))[:, None], rows[None, part], chosen)
    return poses[np.array([own for own, _ in sides], int)], Pose(chosen[:, :3], chosen[:, 3:])
