"""Point one axis of a frame, and leave the spin about it free."""

import jax.numpy as jnp

from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, ArrayField, OptionalField
from jaxik.spatial import rotations
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term, located


def misalignment(wanted: Array, actual: Array) -> Array:
    """The rotation vector (3,) of the least turn from one direction to another. Neither needs unit length."""
    return rotations.log(rotations.between(rotations.normalize(wanted), rotations.normalize(actual)))


@pytree
class Align(Task):
    """Turn `frame`'s own `axis` (..., 3) along `direction` (..., 3), given in the world or the frame `relative_to`."""

    frame: str = static()
    direction: ArrayField = data(3)
    axis: ArrayField = data(3, default=(0.0, 0.0, 1.0), kw_only=True)
    relative_to: str | None = static(default=None, kw_only=True)

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = misalignment(direction, R axis)`, for the frame's rotation `R`."""
        axis = rotations.rotate(kin.pose(self.frame, self.relative_to).quat, self.axis)
        return [Term(misalignment(self.direction, axis), angular=True)]


@pytree
class LookAt(Task):
    """Aim the ray from `frame`'s `point` (..., 3) [m], along its own `axis` (..., 3), at `pos` (..., 3) [m].

    `pos` is in the world, or in the frame `relative_to`. A goal at the eye itself is seen in every direction.
    """

    frame: str = static()
    pos: ArrayField = data(3)
    axis: ArrayField = data(3, default=(0.0, 0.0, 1.0), kw_only=True)
    point: OptionalField = data(3, default=None, kw_only=True)
    relative_to: str | None = static(default=None, kw_only=True)

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = misalignment(pos - p, R axis)`, for the eye `p` and the frame's rotation `R`."""
        axis = rotations.rotate(kin.pose(self.frame, self.relative_to).quat, self.axis)
        sight = self.pos - located(kin, self.frame, self.point, self.relative_to)
        wanted = jnp.where((sight * sight).sum() == 0, axis, sight)
        return [Term(misalignment(wanted, axis), angular=True)]
