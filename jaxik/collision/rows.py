"""The pairs that are near each other at one configuration, as the rows of an optimiser's step.

A cost that counted only the nearest pair of each link would have a kink wherever another takes over, and an optimum
tends to lie on such a kink. A sum over all pairs within a cutoff is smooth.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.collision import measure, proximity
from jaxik.collision.body import Body
from jaxik.collision.obstacles import Scene
from jaxik.kinematics.chain import Chain
from jaxik.model import Model

_ROWS = 12  # or one for each of a larger body's parts. Of more pairs within the cutoff, the farthest are left out


def most_pieces(body: Body) -> int:
    """On any one part."""
    return max(len(part.rows) for part in body._parts)


def linearised(
    model: Model, q: Array, body: Body, world: Callable[[Array], Scene], x: Array, cutoff: Array
) -> tuple[Array, Array, Array]:
    """The distances (rows,) up to `cutoff` in the scene `world(x)`, and their Jacobians by velocity and `x` (k,)."""
    frames = np.array([model.topology.index(part.frame) for part in body._parts])
    chain = Chain(model, q, frames)
    poses = chain.pose(frames)
    scene = world(x)
    pieces = len(body._shapes)
    possible = pieces * (scene.capacity + len(body._balls) * len(scene._grids) + pieces * bool(body._pairs))
    found = proximity.nearby(body, scene, poses, cutoff, np.clip(possible, 1, max(_ROWS, len(frames))).item())
    distance, wrench = measure.pairs(body, scene, poses, found)
    distance = jnp.where(found.other >= 0, distance, jnp.maximum(cutoff, jax.lax.stop_gradient(distance)))

    against = found.partner[:, None] == np.arange(len(frames))[None]
    signs = jnp.where(measure.owners(body, found), 1, -against.astype(wrench.dtype))
    jacobian = chain.work(wrench, frames, signs)
    if not len(x):
        return distance, jacobian, jacobian[:, :0]
    return distance, jacobian, jax.jacfwd(lambda x: measure.pairs(body, world(x), poses, found)[0])(x)
