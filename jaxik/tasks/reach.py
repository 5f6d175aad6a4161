"""Bring a frame to a position, an orientation, or both."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError, unknown
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, ArrayLike, Field, OptionalField
from jaxik.spatial import Pose, rotations
from jaxik.tasks.align import misalignment
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import ReachTest, Task, Term, located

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
    pos: OptionalField = data(3, default=None)
    quat: OptionalField = data(4, default=None)
    pose: Pose | None = dataclasses.field(default=None, kw_only=True)
    point: OptionalField = data(3, default=None, kw_only=True)
    relative_to: str | None = static(default=None, kw_only=True)
    pos_weight: OptionalField = data(3, default=None, kw_only=True, scalar=True)
    rot_weight: OptionalField = data(3, default=None, kw_only=True, scalar=True)
    axes: str = static(default="world", kw_only=True)
    pos_mask: Field[tuple[bool, ...], ArrayLike] = static(default=_ALL, kw_only=True)
    rot_mask: Field[tuple[bool, ...], ArrayLike] = static(default=_ALL, kw_only=True)

    def _check(self) -> None:
        super()._check()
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

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = p - pos` and `r = log(R R_goal^T)` for the point `p` and the frame's rotation `R`, in the `axes`."""
        turn = kin.pose(self.frame, self.relative_to).quat
        terms = []
        if self.pos is not None and any(self.pos_mask):
            error = located(kin, self.frame, self.point, self.relative_to) - self.pos
            if self.axes == "frame":
                error = rotations.rotate(rotations.inverse(turn), error)
            elif self.axes == "target" and self.quat is not None:
                error = rotations.rotate(rotations.inverse(rotations.normalize(self.quat)), error)
            kept = np.flatnonzero(self.pos_mask)
            weight = self.pos_weight
            terms.append(Term(error[kept], weight[kept] if weight is not None and np.ndim(weight) else weight))
        if self.quat is not None and any(self.rot_mask):
            terms.append(Term(self._rotation_error(turn, self.quat), self.rot_weight, angular=True))
        return terms

    def _rotation_error(self, turn: Array, goal: Array) -> Array:
        """The rotation vector from the goal to the frame, which is the same in the axes of either."""
        back = rotations.inverse(goal)
        difference = rotations.multiply(turn, back) if self.axes == "world" else rotations.multiply(back, turn)
        if sum(self.rot_mask) > 1:
            return rotations.log(difference)
        axis = jnp.asarray(self.rot_mask, turn.dtype)
        wanted = rotations.rotate(rotations.normalize(goal), axis) if self.axes == "world" else axis
        return misalignment(wanted, rotations.rotate(rotations.normalize(difference), wanted))

    def _beyond_reach(self, outside: ReachTest) -> Array | bool:
        if self.pos is None or self.relative_to or not all(self.pos_mask):
            return False
        return outside(self.frame, self.point, self.pos) & (self.pos_weight is None or jnp.all(self.pos_weight != 0))
