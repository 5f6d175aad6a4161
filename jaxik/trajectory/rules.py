"""The constraints that a path must keep, which planning, following and verifying share."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_names
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.collision import Body, Scene, clearance
from jaxik.collision.obstacles import Obstacles, as_scene
from jaxik.collision.queries import require_body
from jaxik.model import Model
from jaxik.model.model import topology_of
from jaxik.solver.problem import checked
from jaxik.tasks import Task, protocol


@pytree
class Rules:
    """A model within its limits, a body that keeps `margin` from a scene and from itself, and tasks that hold."""

    model: Model
    body: Body | None
    scene: Scene
    margin: ArrayField = data()
    hold: tuple[Task, ...]

    @property
    def holds(self) -> bool:
        """Whether there are tasks, closed loops or tendons' ranges to keep."""
        return bool(self.hold or self.model.loops or self.model.tendons)

    def free(self, q: Array, spare: Array | float) -> Array:
        """Whether (...) the body has `spare` [m] beyond its margin at `q` (..., nq)."""
        if self.body is None:
            return jnp.ones(q.shape[:-1], bool)
        needed = self.margin + spare
        return clearance(self.model, q, self.body, self.scene, cutoff=needed) >= needed

    def locked(self, moving: tuple[bool, ...], q: Array) -> "Rules":
        """The rules with the coordinates that are not `moving` limited to their values in `q` (nq,)."""
        if all(moving):
            return self
        lower, upper = (jnp.where(np.array(moving), bound, q) for bound in (self.model.lower, self.model.upper))
        return replace(self, model=self.model.with_limits(lower, upper))


def moving_coordinates(model: Model, joints: Sequence[str] | None) -> tuple[bool, ...]:
    """For each coordinate, whether it belongs to one of `joints`; None is all."""
    names = model.joints if joints is None else as_names(joints)
    chosen = {k for name in names for k in model.topology.slot(name).q}
    return tuple(k in chosen for k in range(model.nq))


def no_nan(tasks: object) -> Array:
    """Whether no number in these tasks is NaN."""
    return ~jnp.stack([jnp.bool_(False), *(jnp.isnan(leaf).any() for leaf in jax.tree.leaves(tasks))]).any()


def as_rules(
    model: Model,
    body: Body | None,
    scene: Obstacles,
    margin: ArrayLike,
    hold: Task | Iterable[Task],
) -> Rules:
    """The checked rules for a caller's arguments."""
    for name, slot in topology_of(model).slots.items():
        if slot.joint.kind in ("ball", "free", "swing"):
            raise JaxikError(f'a trajectory cannot move the {slot.joint.kind} joint "{name}"; use model.lock("{name}")')
    if not model.nq:
        raise JaxikError(f'model "{model.name}" has no joints to move')
    if body is None and scene is not None:
        raise JaxikError("a scene needs a body to collide with; pass body=collision.Body.from_model(model)")
    body = body if body is None or require_body(body).checks else None
    for task in (hold := checked(model, hold)):
        if protocol.tolerances(task) == (None, None):
            raise JaxikError(
                f"{protocol.label(task)} has no tolerance to hold; give it one, or make it a cost with costs.tasks"
            )
    return Rules(model, body, as_scene(scene), margin, hold)
