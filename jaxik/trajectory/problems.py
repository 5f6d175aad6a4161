"""What planning, following and verifying share: the rules that a path must keep, and batches of problems."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import progress
from jaxik._core.arguments import as_names, is_traced
from jaxik._core.batches import batch_shape, core_ranks, shape_of, take
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast, data, float_dtype, pytree, replace
from jaxik._core.random import as_seed
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.collision import Body, Scene
from jaxik.collision.obstacles import as_scene
from jaxik.collision.queries import nearest, require_body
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
        return (nearest(self.model, q, self.body, self.scene, needed).distance >= needed).all(-1)

    def pinned(self, moving: tuple[bool, ...], q: Array) -> "Rules":
        """The rules with the coordinates that are not `moving` limited to their values in `q` (nq,)."""
        if all(moving):
            return self
        lower, upper = (jnp.where(np.array(moving), bound, q) for bound in (self.model.lower, self.model.upper))
        return replace(self, model=self.model.with_limits(lower, upper))


def moving(model: Model, joints: Sequence[str] | None) -> tuple[bool, ...]:
    """For each coordinate, whether it belongs to one of `joints`; None is all."""
    names = model.joints if joints is None else as_names(joints)
    chosen = {k for name in names for k in model.topology.slot(name).q}
    return tuple(k in chosen for k in range(model.nq))


def finite(tasks: Any) -> Array:
    """Whether no number in these tasks is NaN."""
    return ~jnp.stack([jnp.bool_(False), *(jnp.isnan(leaf).any() for leaf in jax.tree.leaves(tasks))]).any()


def rules(
    model: Model,
    body: Body | None,
    scene: Scene | Iterable[Scene] | None,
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


def each(function: Callable[..., Any], like: Array, *trees: Any) -> Any:
    """`function` of one problem, in the dtype of `like`, over the broadcast batch axes of its arguments.

    The problems run one after another, so that each stops as early as it can; each is a wide batch in itself.
    """
    ranks = core_ranks(trees)
    leaves, structure = jax.tree.flatten(cast(trees, float_dtype(like)))
    shape = batch_shape(leaves, ranks)
    if not shape:
        return function(*jax.tree.unflatten(structure, leaves))

    if not math.prod(shape):
        cores = [jax.ShapeDtypeStruct(x.shape[x.ndim - rank :], x.dtype) for x, rank in zip(leaves, ranks, strict=True)]
        results = jax.eval_shape(function, *jax.tree.unflatten(structure, cores))
        return jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), results)

    def one(index: Array) -> Any:
        where = jnp.unravel_index(index, shape)
        own = [x[where] if np.ndim(x) > rank else x for x, rank in zip(spread, ranks, strict=True)]
        return function(*jax.tree.unflatten(structure, own))

    spread = [
        jnp.broadcast_to(x, shape + x.shape[x.ndim - rank :]) if np.ndim(x) > rank else x
        for x, rank in zip(leaves, ranks, strict=True)
    ]
    results = jax.lax.map(one, jnp.arange(math.prod(shape)))
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), results)


def in_turn(function: Callable[..., Any], *trees: Any) -> Any:
    """A batched `function` of `trees`. Outside `jit` it gets one problem at a time, under a progress bar.

    One compiled program then serves batches of every size.
    """
    shape = shape_of(trees)
    if not shape or not math.prod(shape) or is_traced(trees):
        return function(*trees)
    results = []
    for index in progress.bar(np.ndindex(shape), total=math.prod(shape), label="planning", unit="path"):
        if is_traced(result := function(*take(trees, index, shape))):
            return function(*trees)
        results.append(jax.device_get(result))
    return jax.tree.map(lambda *own: jnp.asarray(np.reshape(own, shape + own[0].shape)), *results)


def one_seed(seed: ArrayLike) -> AnyArray | np.uint32:
    """The seed that all problems of a batch share."""
    if np.ndim(seed := as_seed(seed)):
        raise JaxikError("a trajectory takes one seed; for a batch of them, use jax.vmap")
    return seed
