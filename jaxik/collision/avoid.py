"""The task of not colliding."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp

from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.collision import proximity
from jaxik.collision.body import Body
from jaxik.collision.obstacles import Scene, as_scene
from jaxik.collision.queries import Obstacles, require_body
from jaxik.model import Model
from jaxik.spatial import Pose
from jaxik.tasks import Kin, Task, Term


@pytree
class Avoid(Task):
    """Keep `body` at least `margin` (...) [m] from `scene` and from itself.

    It aims for the margin plus its tolerance, so a success has the whole margin. Its priority is -1 by default, above
    the other tasks', so that a goal inside an obstacle is missed and the obstacle is not entered. To a `Tracker` it is
    a hard limit, unless its tolerance is infinite.

    >>> import jaxik as jk
    >>> from jaxik import collision
    >>> arm = jk.robots.panda()
    >>> avoid = Avoid(collision.Body.from_model(arm), [collision.plane(), collision.sphere(0.1, [0.4, 0, 0.6])], 0.01)
    >>> avoid.scene.capacity
    8
    """

    body: Body = dataclasses.field()
    scene: Obstacles = None
    margin: ArrayField = data(default=0.0)
    priority: float = static(default=-1, kw_only=True)

    _foresight: ClassVar[float] = 0.05  # [m] beyond the margin, within which a solver sees what it is approaching

    def _check(self) -> None:
        super()._check()
        require_body(self.body)
        self.__dict__["scene"] = as_scene(self.scene)

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = margin + tolerance - distance <= 0`, for each of the body's checks."""
        body = self.body
        scene = as_scene(self.scene)
        tolerance = self._tolerances()[0]
        assert tolerance is not None  # only a preference has none
        poses = [kin.pose(part.frame) for part in body._parts]
        placed = Pose(jnp.stack([pose.pos for pose in poses]), jnp.stack([pose.quat for pose in poses]))
        aim = self.margin + jnp.where(tolerance < jnp.inf, tolerance, 0)
        found = proximity.search(body, scene, placed, aim + self._foresight)
        return [Term(aim - proximity.measure(body, scene, placed, found), inequality=True)]


@pytree
class _Watch(Avoid):
    _foresight: ClassVar[float] = 0.3  # [m], in which a link that brakes at 2.5 m/s^2 sheds 1.2 m/s


def farsighted(task: Task) -> Task:
    """An `Avoid` that sees obstacles early enough to get out of their way. Any other task stays as it is."""
    if not isinstance(task, Avoid):
        return task
    return _Watch(**vars(task))


def parts_of(task: Avoid) -> tuple[Body, Scene]:
    """Its body and its scene."""
    return task.body, as_scene(task.scene)


def distances_at(task: Avoid, model: Model, q: Array, cutoff: ArrayLike, *, measured: bool = True) -> Array:
    """Its distances (checks,) at one configuration, up to `cutoff`. They have derivatives only if `measured`."""
    body, scene = parts_of(task)
    poses = proximity.part_poses(model, q, body)
    found = proximity.search(body, scene, poses, jnp.asarray(cutoff))
    return proximity.measure(body, scene, poses, found) if measured else found.distance
