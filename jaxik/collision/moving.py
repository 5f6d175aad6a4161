"""Obstacles that move along known paths."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_finite, is_traced
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace
from jaxik._core.typing import Array, ArrayField, OptionalField
from jaxik.collision import solids
from jaxik.collision.body import Body
from jaxik.collision.obstacles import Obstacles, Scene, as_scene
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_unit


@pytree
class Moving:
    """`obstacles` that are carried through poses at known times, for a trajectory's `scene`, alone or in a list.

    They move at a steady rate from each pose to the next, and rest before the first and after the last. In a verdict
    they are numbered after the capacity of the obstacles that stand still.

    Attributes:
        obstacles: Placed in the frame that carries them.
        times: Rising times (..., k) [s], from the start of the trajectory.
        pos, quat: The pose of that frame in the world at each: (..., k, 3) [m] and (..., k, 4). None does not turn.

    >>> from jaxik import collision
    >>> ball = Moving(collision.sphere(0.1), times=[0, 2], pos=[[0.5, -1, 0.4], [0.5, 1, 0.4]])
    >>> round(float(ball.at(1.0).distance([0.5, 0, 0])), 3)
    0.3
    """

    obstacles: Obstacles = dataclasses.field()
    times: ArrayField = data(None)
    pos: ArrayField = data(None, 3)
    quat: OptionalField = data(None, 4, default=None)

    def _check(self) -> None:
        values = self.__dict__
        values["obstacles"] = as_scene(self.obstacles)
        as_finite(self.times, (None,), "a moving obstacle's times")
        count = self.times.shape[-1]
        as_finite(self.pos, (count, 3), "a moving obstacle's pos, one for each of its times,")
        if self.quat is not None:
            as_finite(self.quat, (count, 4), "a moving obstacle's quat, one for each of its times,")
            values["quat"] = as_unit(self.quat, 4, "a moving obstacle's quat")
        if count < 2 or not (is_traced(self.times) or (np.diff(self.times) > 0).all()):
            raise JaxikError("a moving obstacle needs two or more times, each later than the one before")

    def at(self, time: Array | float) -> Scene:
        """Where the obstacles are at one `time` [s]."""
        scene = as_scene(self.obstacles)
        pose = self._pose(jnp.asarray(time))
        table = jnp.asarray(scene._solids, pose.pos.dtype)
        placed = pose[None] @ Pose(table[:, solids.POS], table[:, solids.QUAT])
        table = table.at[:, solids.POS].set(placed.pos).at[:, solids.QUAT].set(placed.quat)
        return replace(scene, _solids=table, _grids=tuple(replace(x, pose=pose @ x.pose) for x in scene._grids))

    def _pose(self, time: Array) -> Pose:
        """The first pose, and then the share of each step that has been made by then."""
        times = jnp.asarray(self.times)
        steps = jnp.diff(times)
        made = jnp.clip((time - times[:-1]) / jnp.where(steps > 0, steps, jnp.nan), 0, 1)
        pos = self.pos[0] + (made[:, None] * jnp.diff(self.pos, axis=0)).sum(0)
        if self.quat is None:
            return Pose(pos, jnp.array([1, 0, 0, 0], pos.dtype))
        quat = jnp.asarray(self.quat)
        leg = (times[1:-1] <= time).sum()
        return Pose(pos, rotations.slerp(quat[leg], quat[leg + 1], made[leg]))


def scene_at(scene: Scene, moving: tuple[Moving, ...], time: Array) -> Scene:
    """The still `scene` together with the `moving` obstacles at one `time`."""
    if not moving:
        return scene
    parts = [scene, *(group.at(time) for group in moving)]
    return Scene.of(parts, sum(part.capacity for part in parts))


def closing_speed(moving: tuple[Moving, ...], body: Body, poses: Pose, travel: Array, times: Array) -> Array:
    """For each of the body's checks, a bound [m/s] on how fast obstacles can come nearer between two `times` (2,).

    It is `|v| + |w| r`, where `r` bounds how far the body is from their frame, if it is at `poses` or within `travel`.
    """
    centres = poses.apply(body._bounds[:, :3])
    speed = jnp.zeros((), times.dtype)
    for group in moving:
        steps = jnp.diff(group.times)
        counts = (group.times[1:] > times[0]) & (group.times[:-1] < times[1])
        linear = jnp.where(counts, rotations.norm(jnp.diff(group.pos, axis=0)) / steps, 0).max()
        if group.quat is not None:
            turns = rotations.norm(
                rotations.log(rotations.multiply(rotations.inverse(group.quat[:-1]), group.quat[1:]))
            )
            reach = (rotations.norm(centres - group._pose(times[0]).pos[None]) + body._bounds[:, 3]).max()
            linear += jnp.where(counts, turns / steps, 0).max() * (reach + travel + linear * (times[1] - times[0]))
        slopes = [grid.slope for grid in as_scene(group.obstacles)._grids]
        speed = jnp.maximum(speed, linear * jnp.array([1, *slopes], times.dtype).max())
    return speed * np.array([other is None for _, other in body.checks], times.dtype)
