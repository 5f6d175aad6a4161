"""The public distance queries: each checks its arguments and maps `proximity` over a batch."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import expect
from jaxik._core.batches import Record
from jaxik._core.compiled import jit
from jaxik._core.derivatives import changing_as
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.collision import measure, proximity
from jaxik.collision.body import Body
from jaxik.collision.clusters import clustered
from jaxik.collision.nearest import Nearest
from jaxik.collision.obstacles import Obstacles, Scene, as_scene
from jaxik.kinematics.batching import over_batch
from jaxik.model import Model
from jaxik.model.model import as_configuration


@pytree
class Contact(Record):
    """Where a body comes closest to a scene or to itself. `str` puts a single one in words.

    Attributes:
        distance: The signed distance (...) [m].
        index: Its place (...) in `checks`, which are the body's.
        obstacle: The number (...) of the obstacle, or -1 between two links.
    """

    distance: ArrayField = data()
    index: ArrayField = data()
    obstacle: ArrayField = data()
    checks: tuple[tuple[str, str | None], ...] = static()

    def __str__(self) -> str:
        if np.ndim(self.distance):
            return repr(self)
        if not np.isfinite(self.distance):
            return "nothing is near" if self.distance > 0 else "the input is not finite"
        link, other = self.checks[int(self.index)]
        other = f"obstacle {self.obstacle}" if other is None else f'"{other}"'
        return f'"{link}" is {1000 * abs(self.distance):.2f} mm {"inside" if self.distance < 0 else "from"} {other}'


def distances(
    model: Model,
    q: ArrayLike,
    body: Body,
    scene: Obstacles = None,
    *,
    cutoff: ArrayLike = np.inf,
    backend: str = "auto",
) -> Array:
    """The signed distance (..., checks) [m] for each of `body.checks` at the configurations `q` (..., nq).

    A check is a link against its nearest obstacle, or against another link. Distances above `cutoff` [m] come back as
    `cutoff`, and a small one is much faster. They can be differentiated by `q`, the scene and the model's geometry.
    Input that is not finite gives NaN.
    """
    return _distances(False, backend, *_checked(model, q, body, scene), cutoff)


def clearance(
    model: Model,
    q: ArrayLike,
    body: Body,
    scene: Obstacles = None,
    *,
    cutoff: ArrayLike = np.inf,
    backend: str = "auto",
) -> Array:
    """The least of `distances` (...) [m], negative in a collision.

    >>> import jaxik as jk
    >>> from jaxik import collision
    >>> arm = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> body = collision.Body.from_shapes(arm, {"tool": [jk.Shape("sphere", [0.05])]})
    >>> round(float(clearance(arm, [0.0, 0.0], body, collision.sphere(0.1, pos=[1, 0, 0]))), 4)
    0.15
    """
    return _distances(True, backend, *_checked(model, q, body, scene), cutoff)


def contact(model: Model, q: ArrayLike, body: Body, scene: Obstacles = None) -> Contact:
    """The `clearance` at `q` (..., nq), with the link and the obstacle or other link that it lies between."""
    return _closest_contact(*_checked(model, q, body, scene), np.inf)


def closest(body: Body, found: Nearest) -> Contact:
    """The least of all checks."""
    if not body.checks:
        none = jnp.full(found.distance.shape[:-1], -1, jnp.int32)
        return Contact(found.distance.min(-1, initial=jnp.inf), none, none, ())
    check = found.distance.argmin(-1).astype(jnp.int32)
    other = jnp.take_along_axis(found.other, check[..., None], -1)[..., 0]
    return Contact(found.distance.min(-1), check, jnp.where(check < len(body._exposed), other, -1), body.checks)


def require_body(body: Body) -> Body:
    """`body`, if it is one."""
    expect(body, Body, "body", "make one with collision.Body.from_model(model)")
    return body


def _checked(model: Model, q: ArrayLike, body: Body, scene: Obstacles) -> tuple[Model, AnyArray, Body, Scene]:
    return model, as_configuration(model, q), require_body(body), as_scene(scene)


@jit
def _closest_contact(*arguments: Any) -> Contact:
    found = _over_batch(_contact, True, "auto", *arguments)
    return replace(found, distance=changing_as(lambda _, *x: _distances(True, "auto", *x), found.distance, *arguments))


@jit(static_argnums=(0, 1))
def _distances(least: bool, backend: str, *arguments: Any) -> Array:
    leaves, structure = jax.tree.flatten(arguments)
    return _searched((structure, least, backend), *leaves)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _searched(settings: tuple[Any, bool, str], *leaves: Array) -> Array:
    structure, least, backend = settings
    return _over_batch(_values, least, backend, *structure.unflatten(leaves))


@functools.partial(_searched.defjvp, symbolic_zeros=True)
def _searched_jvp(settings: tuple[Any, bool, str], leaves: tuple[Array, ...], changes: tuple[Any, ...]) -> Any:
    """Only a derivative needs to know what was nearest, and the kernel that measures it."""
    structure, least, backend = settings

    def function(*leaves: Array) -> Array:
        model, q, body, scene, cutoff = structure.unflatten(leaves)
        found = _over_batch(_witnesses, least, backend, model, q, body, scene, cutoff)
        result = over_batch(_measure, model, q, body, scene, found, backend=backend)
        cutoff = jnp.broadcast_to(jnp.asarray(cutoff, result.dtype)[..., None], result.shape)
        result = jnp.where(found.distance >= cutoff, cutoff, result)
        if not least or not body.checks:
            return result.min(-1, initial=jnp.inf) if least else result
        return jnp.take_along_axis(result, found.distance.argmin(-1, keepdims=True), -1)[..., 0]

    return measure.jvp_of_moving(function, leaves, changes)


@jit(static_argnums=(0, 1, 2))
def _over_batch(
    function: Any, least: bool, backend: str, model: Model, q: Array, body: Body, scene: Scene, cutoff: Array
) -> Any:
    """A `function` of what `proximity.search` finds, without derivatives."""
    arguments = jax.lax.stop_gradient((model, q, body, clustered(scene), jnp.asarray(cutoff)[..., None]))
    return over_batch(function, *arguments, static=(least,), backend=backend)


def _search(least: bool, model: Model, q: Array, body: Body, scene: Scene, cutoff: Array) -> Nearest:
    return proximity.search(body, scene, proximity.part_poses(model, q, body), cutoff, least=least)


def _values(least: bool, *arguments: Any) -> Array:
    found = _search(least, *arguments).distance
    return found.min(initial=jnp.inf) if least else found


def _contact(least: bool, model: Model, q: Array, body: Body, scene: Scene, cutoff: Array) -> Contact:
    return closest(body, _search(least, model, q, body, scene, cutoff))


def _witnesses(least: bool, model: Model, q: Array, body: Body, scene: Scene, cutoff: Array) -> Nearest:
    """With one axis for each field, as a batch's arrays have, and without what is not needed."""
    found = _search(least, model, q, body, scene, cutoff)
    size = found.point.size * measure.needs_points(body, scene)
    return found._replace(
        partner=found.partner[:0], point=found.point.ravel()[:size], normal=found.normal.ravel()[:size]
    )


def _measure(model: Model, q: Array, body: Body, scene: Scene, found: Nearest) -> Array:
    count = len(found.distance)
    point, normal = (x.reshape(count, 3) if x.size else jnp.zeros((count, 3), q.dtype) for x in found[-2:])
    found = found._replace(partner=jnp.zeros_like(found.other), point=point, normal=normal)
    return measure.distances(body, scene, proximity.part_poses(model, q, body), found)
