"""A body's distances as the rows of an optimiser's step, at one configuration."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.collision import measure, proximity
from jaxik.collision.body import Body, sides_of
from jaxik.collision.obstacles import Scene
from jaxik.kinematics.chain import Chain
from jaxik.model import Model


def count(body: Body) -> int:
    """How many rows it has: one for each group of its checks."""
    return len(sides_of(body, grouped=True))


def has_kinks(body: Body) -> bool:
    """Whether some link has several pieces, so that its distance has a kink wherever another becomes the nearest."""
    return any(len(part.rows) > 1 for part in body._parts)


def linearised(
    model: Model, q: Array, body: Body, world: Callable[[Array], Scene], x: Array, cutoff: Array
) -> tuple[Array, Array, Array]:
    """The distances (rows,) up to `cutoff` in the scene `world(x)`, and their Jacobians by velocity and `x` (k,)."""
    frames = np.array([model.topology.index(part.frame) for part in body._parts])
    chain = Chain(model, q, frames)
    poses = chain.pose(frames)
    found = proximity.search(body, world(x), poses, cutoff, grouped=True)
    distance, wrench = measure.contacts(body, world(x), poses, found)
    distance = jnp.where(found.other >= 0, distance, jnp.maximum(cutoff, jax.lax.stop_gradient(distance)))

    sides = sides_of(body, grouped=True)
    own = frames[[part for part, _ in sides]]
    others = [frames[np.array(parts, int)] for _, parts in sides]
    partner = jnp.where(found.partner[:, None] == np.arange(len(frames))[None], frames[None], 0).sum(1)
    jacobian = chain.relative_jacobian(wrench, own, others, partner)
    if not len(x):
        return distance, jacobian, jacobian[:, :0]
    return distance, jacobian, jax.jacfwd(lambda x: measure.contacts(body, world(x), poses, found)[0])(x)
