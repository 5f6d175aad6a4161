"""The task of not colliding."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import converted, data, pytree, replace, static
from jaxik._core.typing import Array, ArrayField
from jaxik.collision import measure, proximity
from jaxik.collision.body import Body, pairs_in_groups, sides_of
from jaxik.collision.clusters import clustered
from jaxik.collision.nearest import Nearest
from jaxik.collision.obstacles import Obstacles, Scene, as_scene
from jaxik.collision.planes import Planes
from jaxik.collision.queries import require_body
from jaxik.model import Model
from jaxik.spatial import Pose
from jaxik.tasks import Kin, Task, Term
from jaxik.tasks.task import Contacts

_TRACKED_LINKS = 0.005  # [m] of foresight between links in a tracker, which looks again at the end of its short step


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

    # How far [m] beyond the margin a solver sees obstacles, and links, many of which are always that near.
    _foresight: ClassVar[tuple[float, float]] = 0.05, 0.02
    _grouped: ClassVar[bool] = True

    def _check(self) -> None:
        super()._check()
        require_body(self.body)
        self.__dict__["scene"] = as_scene(self.scene)

    @property
    def _aim(self) -> Array:
        tolerance = self._tolerances()[0]
        return self.margin + (jnp.zeros(()) if tolerance is None else jnp.where(tolerance < jnp.inf, tolerance, 0))

    def _for_model(self, model: Model) -> Task:
        return replace(self, scene=clustered(as_scene(self.scene)))

    def _in_full(self) -> Task:
        return converted(self, _InFull)

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = margin + tolerance - distance <= 0`, for each of the body's checks, or groups of them."""
        return [Term(self._contacts(kin).value, inequality=True)]

    def _contacts(self, kin: Kin) -> Contacts:
        body = self.body
        poses = [kin.pose(part.frame) for part in body._parts]
        placed = Pose(jnp.stack([pose.pos for pose in poses]), jnp.stack([pose.quat for pose in poses]))
        sides = sides_of(body, self._grouped)
        distance, wrench, partner = self._measured(placed)
        return Contacts(
            value=self._aim - distance,
            wrench=-wrench,
            frames=np.array([kin.model.topology.index(part.frame) for part in body._parts]),
            own=np.array([part for part, _ in sides], int),
            candidates=np.array([np.isin(range(len(poses)), x) for _, x in sides], bool).reshape(-1, len(poses)),
            other=partner,
        )

    def _measured(self, poses: Pose) -> tuple[Array, Array, Array]:
        """For each row: its distance with the parts at `poses`, its wrench, and the part on its other side."""
        found = self._nearest(poses)
        return *measure.contacts(*parts_of(self), poses, found, grouped=self._grouped), found.partner

    def _nearest(self, poses: Pose) -> Nearest:
        sides = sides_of(self.body, self._grouped)
        foresight = np.array([self._foresight[bool(others)] for _, others in sides], poses.pos.dtype)
        return proximity.search(*parts_of(self), poses, self._aim + foresight, grouped=self._grouped)


@pytree
class _InFull(Avoid):
    _grouped: ClassVar[bool] = False


@pytree
class _Tracked(Avoid):
    _foresight: ClassVar[tuple[float, float]] = 0.05, _TRACKED_LINKS


@pytree
class _Braking(Avoid):
    _foresight: ClassVar[tuple[float, float]] = 0.3, _TRACKED_LINKS  # in which 2.5 m/s^2 sheds 1.2 m/s


@pytree
class _Following(Avoid):
    _planes: Planes = dataclasses.field(kw_only=True)

    def _measured(self, poses: Pose) -> tuple[Array, Array, Array]:
        return *self._planes.at(sides_of(self.body, grouped=True), poses), self._planes.partner


def tracked(task: Task, *, braking: bool) -> Task:
    """An `Avoid` for a tracker, which if `braking` sees obstacles early enough to flee. Any other stays as it is."""
    if not isinstance(task, Avoid):
        return task
    return converted(task, _Braking if braking else _Tracked)


def planes_at(task: Avoid, model: Model, q: Array) -> Planes:
    """The contacts of its rows at one configuration."""
    poses = proximity.part_poses(model, q, task.body)
    found = task._nearest(poses)
    distance, wrench = measure.contacts(*parts_of(task), poses, found)
    return Planes.of(sides_of(task.body, grouped=True), poses, distance, wrench, found.point, found.partner)


def following(task: Task, planes: Planes) -> Task:
    """An `Avoid` whose rows are these `planes`."""
    return converted(task, _Following, _planes=planes)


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


def clearance_at(task: Avoid, model: Model, q: Array, rows: Array) -> Array:
    """The least of its distances at one configuration, where it has these `rows`, which show it unless it is large."""
    body, scene = parts_of(task)

    def searched() -> Array:
        poses = proximity.part_poses(model, q, body)
        found = proximity.search(body, scene, poses, np.inf, grouped=True, least=True)
        distance = measure.contacts(body, scene, poses, found)[0]
        return jnp.where(found.other >= 0, distance, jnp.maximum(distance, jnp.inf)).min()

    seen = rows.max() > -0.99 * min(task._foresight)  # not the cutoff, however that was rounded
    return jax.lax.cond(seen, lambda: task._aim - rows.max(), searched)
