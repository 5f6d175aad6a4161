"""The public distance queries: each checks its arguments and maps `proximity` over a batch."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import expect
from jaxik._core.batches import Record
from jaxik._core.compiled import jit
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike
from jaxik.collision import proximity
from jaxik.collision.body import Body
from jaxik.collision.obstacles import Scene, as_scene
from jaxik.collision.proximity import Nearest
from jaxik.kinematics.batching import over_batch
from jaxik.model import Model
from jaxik.model.model import as_configuration

Obstacles = Scene | Iterable[Scene] | None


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
    return _distances(backend, *_checked(model, q, body, scene), cutoff)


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
    found = distances(model, q, body, scene, cutoff=cutoff, backend=backend)
    return found.min(-1, initial=jnp.inf)


def contact(model: Model, q: ArrayLike, body: Body, scene: Obstacles = None) -> Contact:
    """The `clearance` at `q` (..., nq), with the link and the obstacle or other link that it lies between."""
    return closest(body, nearest(*_checked(model, q, body, scene), np.inf))


def closest(body: Body, found: Nearest) -> Contact:
    """The least of all checks."""
    if not body.checks:
        none = jnp.full(found.distance.shape[:-1], -1, jnp.int32)
        return Contact(found.distance.min(-1, initial=jnp.inf), none, none, ())
    check = found.distance.argmin(-1).astype(jnp.int32)
    other = jnp.take_along_axis(found.other, check[..., None], -1)[..., 0]
    return Contact(found.distance.min(-1), check, jnp.where(check < len(body._exposed), other, -1), body.checks)


@jit(static_argnames="backend")
def nearest(model: Model, q: Array, body: Body, scene: Scene, cutoff: Array, backend: str = "auto") -> Nearest:
    """`proximity.search` over a batch: the distances without derivatives, for less work."""
    arguments = jax.lax.stop_gradient((model, q, body, scene, jnp.asarray(cutoff)[..., None]))
    return over_batch(_search, *arguments, backend=backend)


def require_body(body: Body) -> Body:
    """`body`, if it is one."""
    expect(body, Body, "body", "make one with collision.Body.from_model(model)")
    return body


def _checked(model: Model, q: ArrayLike, body: Body, scene: Obstacles) -> tuple[Model, AnyArray, Body, Scene]:
    return model, as_configuration(model, q), require_body(body), as_scene(scene)


@jit(static_argnums=0)
def _distances(backend: str, model: Model, q: Array, body: Body, scene: Scene, cutoff: Array) -> Array:
    found = nearest(model, q, body, scene, cutoff, backend)
    return over_batch(_measure, model, q, body, scene, found, backend=backend)


def _search(model: Model, q: Array, body: Body, scene: Scene, cutoff: Array) -> Nearest:
    return proximity.search(body, scene, proximity.part_poses(model, q, body), cutoff[0])


def _measure(model: Model, q: Array, body: Body, scene: Scene, found: Nearest) -> Array:
    return proximity.measure(body, scene, proximity.part_poses(model, q, body), found)
