"""Bring a frame to a position, an orientation, or both."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError, unknown
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array
from jaxik.spatial import Pose, rotations
from jaxik.tasks.align import misalignment
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term, located, per_axis

_AXES = ("world", "target", "frame")
_ALL = (True, True, True)


@pytree
class Reach(Task):
    """Bring `frame` to the position `pos` (..., 3) [m], the orientation `quat` (..., 4), or both.

    Attributes:
        pose: A `Pose`, in place of `pos` and `quat`. A quaternion need not have unit length.
        point: The point (..., 3) [m] of the frame, in its own axes, that should arrive; by default its origin.
        relative_to: The frame in which the goal is given, in place of the world; both frames may then move.
        pos_weight, rot_weight: One number, or one for each axis (..., 3). A zero drops that component of the error.
        axes: The axes of those components: "world" (those that the goal is given in), "target" or "frame".
        pos_mask: Three booleans: which components of the position count.
        rot_mask: Three booleans: which of the frame's axes must point as the target's do, as in Genesis. One leaves
            the spin about it free; two or three fix the orientation.

    >>> Reach("tool", pos=[0.4, 0.0, 0.3], quat=[0, 1, 0, 0], rot_mask=[False, False, True]).rot_mask
    (False, False, True)
    """

    frame: str = static()
    pos: Array = data(3, default=None)
    quat: Array = data(4, default=None)
    pose: Pose | None = dataclasses.field(default=None, kw_only=True)
    point: Array = data(3, default=None, kw_only=True)
    relative_to: str | None = static(default=None, kw_only=True)
    pos_weight: Array = data(default=None, kw_only=True)
    rot_weight: Array = data(default=None, kw_only=True)
    axes: str = static(default="world", kw_only=True)
    pos_mask: Any = static(default=_ALL, kw_only=True)
    rot_mask: Any = static(default=_ALL, kw_only=True)

    def _check(self) -> None:
        Task._check(self)
        values = self.__dict__
        if self.pose is not None:
            if not isinstance(self.pose, Pose) or self.pos is not None or self.quat is not None:
                raise JaxikError("Reach takes either pose=, a Pose, or pos= and quat=")
            values.update(pos=self.pose.pos, quat=self.pose.quat, pose=None)
        if self.pos is None and self.quat is None:
            raise JaxikError(f'Reach("{self.frame}") has no goal; give it pos=, quat= or pose=')
        if self.axes not in _AXES:
            raise unknown("axes", self.axes, _AXES)
        for name in "pos_mask", "rot_mask":
            if values[name] is not _ALL and np.shape(values[name]) != (3,):
                raise JaxikError(f"{name} must be three booleans; for a batch of masks, use per-axis weights")
            values[name] = tuple(map(bool, values[name]))
        for name in "pos_weight", "rot_weight":
            per_axis(values[name], name)

    def _field_ranks(self) -> dict[str, int]:
        return {"pos_weight": 1, "rot_weight": 1}

    def _terms(self, kin: Kin) -> list[Term]:
        turn = kin.pose(self.frame, self.relative_to).quat
        terms = []
        if self.pos is not None and any(self.pos_mask):
            error = located(kin, self.frame, self.point, self.relative_to) - self.pos
            if self.axes == "frame":
                error = rotations.rotate(rotations.inverse(turn), error)
            elif self.axes == "target" and self.quat is not None:
                error = rotations.rotate(rotations.inverse(rotations.normalize(self.quat)), error)
            kept = np.flatnonzero(self.pos_mask)
            terms.append(Term(error[kept], self.pos_weight[kept] if np.ndim(self.pos_weight) else self.pos_weight))
        if self.quat is not None and any(self.rot_mask):
            terms.append(Term(self._rotation_error(turn), self.rot_weight, angular=True))
        return terms

    def _rotation_error(self, turn: Array) -> Array:
        """The rotation vector from the target to the frame, which is the same in the axes of either."""
        back = rotations.inverse(self.quat)
        difference = rotations.multiply(turn, back) if self.axes == "world" else rotations.multiply(back, turn)
        if sum(self.rot_mask) > 1:
            return rotations.log(difference)
        axis = jnp.asarray(self.rot_mask, turn.dtype)
        wanted = rotations.rotate(rotations.normalize(self.quat), axis) if self.axes == "world" else axis
        return misalignment(wanted, rotations.rotate(rotations.normalize(difference), wanted))

    def _beyond_reach(self, outside: Callable[[str, Array, Array], Array]) -> Array:
        if self.pos is None or self.relative_to or not all(self.pos_mask):
            return False
        return outside(self.frame, self.point, self.pos) & (self.pos_weight is None or jnp.all(self.pos_weight != 0))
