"""The task of not colliding."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import Array, ArrayField
from jaxik.collision import measure, proximity
from jaxik.collision.body import Body, pairs_in_groups, sides_of
from jaxik.collision.clusters import clustered
from jaxik.collision.obstacles import Obstacles, Scene, as_scene
from jaxik.collision.queries import require_body
from jaxik.model import Model
from jaxik.spatial import Pose
from jaxik.tasks import Kin, Task, Term
from jaxik.tasks.task import Contacts

_SELF_FORESIGHT = 0.02  # [m] beyond the margin between links, many of which are always within a few centimetres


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

    @property
    def _aim(self) -> Array:
        tolerance = self._tolerances()[0]
        assert tolerance is not None  # only a preference has none
        return self.margin + jnp.where(tolerance < jnp.inf, tolerance, 0)

    def _for_model(self, model: Model) -> Task:
        return replace(self, scene=clustered(as_scene(self.scene)))

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = margin + tolerance - distance <= 0`, for each of the body's checks, or groups of them."""
        return [Term(self._contacts(kin).value, inequality=True)]

    def _contacts(self, kin: Kin) -> Contacts:
        body, scene = parts_of(self)
        poses = [kin.pose(part.frame) for part in body._parts]
        placed = Pose(jnp.stack([pose.pos for pose in poses]), jnp.stack([pose.quat for pose in poses]))
        aim = self._aim

        sides = sides_of(body, grouped=True)
        foresight = np.array([_SELF_FORESIGHT if others else self._foresight for _, others in sides], placed.pos.dtype)
        found = proximity.search(body, scene, placed, aim + foresight, grouped=True)
        distance, wrench = measure.contacts(body, scene, placed, found)
        return Contacts(
            value=aim - distance,
            wrench=-wrench,
            frames=np.array([kin.model.topology.index(part.frame) for part in body._parts]),
            own=np.array([part for part, _ in sides], int),
            candidates=np.array([np.isin(range(len(poses)), x) for _, x in sides], bool).reshape(-1, len(poses)),
            other=found.partner,
        )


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


def rows_of(task: Avoid) -> np.ndarray:
    """For each of its body's checks, the row of the residual that has it."""
    exposed = len(task.body._exposed)
    rows = np.arange(len(task.body.checks))
    for row, group in enumerate(pairs_in_groups(task.body, grouped=True), exposed):
        rows[exposed + group] = row
    return rows


def distances_at(task: Avoid, model: Model, q: Array, cutoff: Array) -> Array:
    """Its distances (checks,) at one configuration, each up to its `cutoff` (checks,), without derivatives."""
    body, scene = parts_of(task)
    return proximity.search(body, scene, proximity.part_poses(model, q, body), cutoff).distance


def clearance_at(task: Avoid, model: Model, q: Array, rows: Array) -> Array:
    """The least of its distances at one configuration, where it has these `rows`, which show it unless it is large."""
    body, scene = parts_of(task)

    def searched() -> Array:
        poses = proximity.part_poses(model, q, body)
        found = proximity.search(body, scene, poses, np.inf, grouped=True, least=True)
        distance = measure.contacts(body, scene, poses, found)[0]
        return jnp.where(found.other >= 0, distance, jnp.maximum(distance, jnp.inf)).min()

    seen = rows.max() > -0.99 * min(_SELF_FORESIGHT, task._foresight)  # not the cutoff, however that was rounded
    return jax.lax.cond(seen, lambda: task._aim - rows.max(), searched)
