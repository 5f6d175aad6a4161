"""The constraints that a path must keep, which planning, following and verifying share."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp

from jaxik._core.arguments import as_names
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.collision import Body, Scene, Terrain, clearance
from jaxik.collision.moving import Moving
from jaxik.collision.obstacles import Obstacles, as_scene
from jaxik.collision.queries import require_body
from jaxik.model import Model, limits
from jaxik.model.model import topology_of
from jaxik.solver.problem import checked
from jaxik.spatial import rotations
from jaxik.tasks import Kin, Task, Term, protocol
from jaxik.trajectory.rolling import Base

World: TypeAlias = Obstacles | Moving | Iterable[Scene | Terrain | Moving]

_ON_CONE = 1e-4  # of its size, by which a swing may be outside its cone


@pytree
class Rules:
    """A model within its limits, a body that keeps `margin` from a scene and from itself, and tasks that hold.

    Attributes:
        moving: Further obstacles, which are not in the `scene`.
        base: The joint that may not slide sideways, if any.
    """

    model: Model
    body: Body | None
    scene: Scene
    margin: ArrayField = data()
    hold: tuple[Task, ...]
    moving: tuple[Moving, ...]
    base: Base | None = static()

    @property
    def holds(self) -> bool:
        """Whether there are tasks, closed loops, or ranges of tendons and ball joints to keep."""
        return bool(self.hold or self.model.loops or self.model.tendons or self.model.topology.caps)

    def free(self, q: Array, spare: Array | float) -> Array:
        """Whether (...) the body has `spare` [m] beyond its margin at `q` (..., nq), to all that stands still."""
        if self.body is None:
            return jnp.ones(q.shape[:-1], bool)
        needed = self.margin + spare
        return clearance(self.model, q, self.body, self.scene, cutoff=needed) >= needed

    def room(self, clearance: Array) -> Array:
        """About half of what [m] the ends of a path, with this `clearance`, have beyond the margin.

        It goes in steps, since a derivative does not follow it.
        """
        half = jax.lax.stop_gradient(clearance - self.margin) / 2
        return jnp.where(half > 0, 2 ** (jnp.floor(2 * jnp.log2(half)) / 2), half)

    def locked(self, moving: AnyArray | tuple[bool, ...], q: Array) -> "Rules":
        """The rules with the coordinates that are not `moving` limited to their values in `q` (nq,)."""
        if isinstance(moving, tuple) and all(moving):
            return self
        lower, upper = (jnp.where(jnp.asarray(moving), bound, q) for bound in (self.model.lower, self.model.upper))
        return replace(self, model=self.model.with_limits(lower, upper))


@pytree
class _Cones(Task):
    """Keep each swing `s` in its cone, whose half-axes are `h`: `|s / h| - 1 <= 0`."""

    def _terms(self, kin: Kin) -> list[Term]:
        model = kin.model
        inverse = limits.cone_axes(jnp, model.topology, jnp.asarray(model.lower), jnp.asarray(model.upper), kin.q)
        return [Term(rotations.norm(kin.q[model.topology.swings[0]] * inverse) - 1, angular=True, inequality=True)]


def moving_coordinates(model: Model, joints: Sequence[str] | None) -> tuple[bool, ...]:
    """For each coordinate, whether it belongs to one of `joints`; None is all."""
    names = model.joints if joints is None else as_names(joints)
    chosen = {k for name in names for k in model.topology.slot(name).q}
    return tuple(k in chosen for k in range(model.nq))


def usable(tasks: object) -> Array:
    """Whether no number in these tasks is NaN, and no position infinite, as a limit or a tolerance may be."""
    named = [(path and getattr(path[-1], "name", None), leaf) for path, leaf in jax.tree.leaves_with_path(tasks)]
    flaws = [(~jnp.isfinite(leaf) if name == "pos" else jnp.isnan(leaf)).any() for name, leaf in named]
    return ~jnp.stack([jnp.bool_(False), *flaws]).any()


def as_rules(
    model: Model,
    body: Body | None,
    scene: World,
    margin: ArrayLike,
    hold: Task | Iterable[Task],
    differential_drive: str | None,
) -> Rules:
    """The checked rules for a caller's arguments."""
    if not topology_of(model).nq:
        raise JaxikError(f'model "{model.name}" has no joints to move')
    if body is None and scene is not None:
        raise JaxikError("a scene needs a body to collide with; pass body=collision.Body.from_model(model)")
    body = body if body is None or require_body(body).checks else None
    for task in (hold := checked(model, hold)):
        if all(bound is None for bound in protocol.tolerances(task)):
            raise JaxikError(
                f"{protocol.label(task)} has no tolerance to hold; give it one, or make it a cost with costs.tasks"
            )
    if len(model.topology.swings[0]):
        hold += (_Cones(tolerance=_ON_CONE),)
    parts = list(scene) if isinstance(scene, Iterable) else [] if scene is None else [scene]
    moving = tuple(part for part in parts if isinstance(part, Moving))
    still = [part for part in parts if not isinstance(part, Moving)]
    base = None if differential_drive is None else Base.of(model, differential_drive)
    return Rules(model, body, as_scene(scene if isinstance(scene, Scene) else still), margin, hold, moving, base)
