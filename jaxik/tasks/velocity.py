"""Velocity commands, which have no goal pose. Only a `Tracker` follows them."""

import jax.numpy as jnp

from jaxik._core.arguments import as_array, as_names
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, ArrayField, NamesField, OptionalField
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.spatial import rotations
from jaxik.tasks.joints import Posture
from jaxik.tasks.kin import Kin
from jaxik.tasks.reach import Reach
from jaxik.tasks.task import Task, Term, located

_AXES = ("world", "frame")


@pytree
class Command(Task):
    """A task on velocity. For one step, it is the task of arriving where that velocity leads."""

    def _after(self, kin: Kin, dt: Array) -> Task:
        raise NotImplementedError

    def _terms(self, kin: Kin) -> list[Term]:
        raise JaxikError(f"{self._label()} asks for a velocity, not a pose; pass it to a Tracker")


@pytree
class Velocity(Command):
    """Move `frame` at the `linear` (..., 3) [m/s] and `angular` (..., 3) [rad/s] velocity. None leaves one free.

    What the limits or other tasks prevent in one step is not made up for in the next.

    Attributes:
        point: The point (..., 3) [m] of the frame, in its own axes, that is meant; by default its origin.
        relative_to: The frame that the motion is seen from, in place of the world.
        axes: The axes of both velocities: "world" (or those of `relative_to`), or the moving "frame" itself.
        pos_weight, rot_weight: As for `Reach`, along those axes.

    >>> Velocity("tool", linear=[0.1, 0, 0], angular=[0, 0, 0], axes="frame").linear.tolist()
    [0.1, 0.0, 0.0]
    """

    frame: str = static()
    linear: OptionalField = data(3, default=None)
    angular: OptionalField = data(3, default=None)
    point: OptionalField = data(3, default=None, kw_only=True)
    relative_to: str | None = static(default=None, kw_only=True)
    axes: str = static(default="world", kw_only=True)
    pos_weight: OptionalField = data(3, default=None, kw_only=True, scalar=True)
    rot_weight: OptionalField = data(3, default=None, kw_only=True, scalar=True)

    def _check(self) -> None:
        super()._check()
        if self.linear is None and self.angular is None:
            raise JaxikError(f"{self._label()} commands nothing; give it linear=, angular= or both")
        if self.axes not in _AXES:
            raise unknown("axes", self.axes, _AXES)

    def _after(self, kin: Kin, dt: Array) -> Task:
        """The goal `(p + linear dt, exp(angular dt) R)`.

        In the frame's own axes the motion is a screw. With `s = linear dt` and `w = angular dt`, the chord of its arc
        is `R exp(w / 2) (s + w x (w x s) / 24)`, to third order in `w`.
        """
        pos = located(kin, self.frame, self.point, self.relative_to)
        quat = kin.pose(self.frame, self.relative_to).quat
        shift, turn = (jnp.zeros_like(pos) if rate is None else rate * dt for rate in (self.linear, self.angular))
        if self.axes == "frame":
            half = rotations.exp(turn / 2)
            across = rotations.cross(turn, rotations.cross(turn, shift)) / 24
            shift = rotations.rotate(rotations.multiply(quat, half), shift + across)
            turn = rotations.rotate(quat, turn)
        return Reach(
            self.frame,
            None if self.linear is None else pos + shift,
            None if self.angular is None else rotations.multiply(rotations.exp(turn), quat),
            point=self.point,
            relative_to=self.relative_to,
            axes=self.axes,
            pos_weight=self.pos_weight,
            rot_weight=self.rot_weight,
            weight=self.weight,
            priority=self.priority,
            tolerance=self.tolerance,
        )


@pytree
class JointVelocity(Command):
    """Move the joints at `velocity` (..., nv) [rad/s or m/s]. Only those named in `joints` count; by default all."""

    velocity: ArrayField = data(None)
    joints: NamesField = static(default=None, kw_only=True)

    def _check(self) -> None:
        super()._check()
        if self.joints is not None:
            self.__dict__["joints"] = as_names(self.joints)

    def _for_model(self, model: Model) -> Task:
        as_array(self.velocity, (model.nv,), "JointVelocity's velocity")
        return self

    def _after(self, kin: Kin, dt: Array) -> Task:
        goal = space.integrate(kin.model.topology, kin.q, self.velocity * dt)
        return Posture(goal, joints=self.joints, weight=self.weight, priority=self.priority, tolerance=self.tolerance)
