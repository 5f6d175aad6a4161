"""Moving a tool in a straight line at the start or the end of a plan, as to lift an object or to grasp one."""

import jax.numpy as jnp

from jaxik._core.errors import JaxikError, unknown
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, ArrayField
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Kin, Reach, Task, Term

_AXES = ("frame", "world")
_TOLERANCE = (1e-3, 4e-3)  # [m], [rad] off the line


@pytree
class Straight:
    """A straight `move` (..., 3) [m] of `frame` that does not turn it, for a plan's `approach` or `retreat`.

    Attributes:
        axes: Those that the move is given in: the "frame"'s own, or the "world"'s.

    >>> lift = Straight("tool", [0, 0, 0.1], axes="world")
    """

    frame: str = static()
    move: ArrayField = data(3)
    axes: str = static(default="frame", kw_only=True)

    def _check(self) -> None:
        if self.axes not in _AXES:
            raise unknown("axes", self.axes, _AXES)


@pytree
class _OnLine(Task):
    """Keep `frame` at the orientation of `pose`, and on the segment from there along the unit `direction`."""

    frame: str = static()
    pose: Pose
    direction: ArrayField = data(3)
    length: ArrayField = data()

    def _terms(self, kin: Kin) -> list[Term]:
        pose = kin.pose(self.frame)
        offset = pose.pos - self.pose.pos
        across = offset - jnp.clip((offset * self.direction).sum(), 0, self.length) * self.direction
        turn = rotations.log(rotations.multiply(pose.quat, rotations.inverse(self.pose.quat)))
        return [Term(across), Term(turn, angular=True)]


def far_end(straight: Straight, pose: Pose, sign: int) -> Reach:
    """The goal that is `sign` moves from `pose` (...)."""
    return Reach(straight.frame, pose.pos + sign * _in_world(straight, pose), pose.quat, tolerance=_TOLERANCE)


def on_line(straight: Straight, pose: Pose, sign: int) -> Task:
    """The task that holds between `pose` and its `far_end`."""
    move = sign * _in_world(straight, pose)
    length = rotations.norm(move)
    direction = move / jnp.maximum(length, jnp.finfo(move.dtype).eps)
    return _OnLine(straight.frame, pose, direction, length, tolerance=_TOLERANCE)


def goal_pose(straight: Straight, tasks: tuple[Task, ...]) -> Pose:
    """The pose (...) that one of a goal's `tasks` gives the frame."""
    for task in tasks:
        if not isinstance(task, Reach) or task.frame != straight.frame or task.pos is None or task.quat is None:
            continue
        if task.point is None and task.relative_to is None and all((*task.pos_mask, *task.rot_mask)):
            return Pose(task.pos, rotations.normalize(task.quat))
    raise JaxikError(f'an approach needs a goal with the whole pose of its frame: Reach("{straight.frame}", pose=...)')


def _in_world(straight: Straight, pose: Pose) -> Array:
    move = jnp.broadcast_to(straight.move, (*pose.shape, 3))
    return rotations.rotate(pose.quat, move) if straight.axes == "frame" else move
