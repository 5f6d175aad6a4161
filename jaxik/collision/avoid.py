"""The task of not colliding."""

import dataclasses

import jax.numpy as jnp

from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import ArrayField
from jaxik.collision import proximity
from jaxik.collision.body import Body
from jaxik.collision.obstacles import as_scene
from jaxik.collision.queries import Obstacles, require_body
from jaxik.spatial import Pose
from jaxik.tasks import Kin, Task, Term

_FORESIGHT = 0.05  # [m] beyond the margin, within which a solver sees what it is approaching


@pytree
class Avoid(Task):
    """Keep `body` at least `margin` (...) [m] from `scene` and from itself.

    It aims for the margin plus its tolerance, so a success has the whole margin. Its priority is -1 by default, above
    the other tasks', so that a goal inside an obstacle is missed and the obstacle is not entered.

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
        found = proximity.search(body, scene, placed, aim + _FORESIGHT)
        return [Term(aim - proximity.measure(body, scene, placed, found), inequality=True)]
