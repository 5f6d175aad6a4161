"""A reach that stops at what is in its way, such as a punch that meets a block."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp

from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array
from jaxik.character.skeleton.smoothing import decay
from jaxik.character.skeleton.vectors import unit
from jaxik.collision.obstacles import Scene, as_scene
from jaxik.lanes import batched
from jaxik.spatial import rotations

_CREEP = 0.01  # the least step of a sweep, as a share of its radius


def blocked_reach(
    held: Array,
    shoulder: Array,
    hand: Array,
    scene: Scene | Iterable[Scene],
    dt: Array,
    *,
    radius: Array = 0.05,
    half_life: Array = 0.05,
) -> tuple[Array, Array]:
    """The next `held`, and the goal (..., 3) for a hand: its animated place, or as far towards it as it gets.

    A sphere of `radius` [m] is swept from `shoulder` to `hand` (..., 3), so thin obstacles stop it too. `held` (...) is
    the state, 0 at first: how far [m] the hand is held back. It grows at once, and is released with `half_life` [s].

    >>> from jaxik import collision
    >>> held, goal = blocked_reach(0.0, [0, 0, 0], [0.6, 0, 0], collision.sphere(0.1, [0.5, 0, 0]), dt=1 / 60)
    >>> round(float(goal[0]), 3)
    0.35
    """
    return _blocked(as_scene(scene), _Sweep(held, shoulder, hand, dt, radius, half_life))


@pytree
class _Sweep:
    held: Array = data()
    shoulder: Array = data(3)
    hand: Array = data(3)
    dt: Array = data()
    radius: Array = data()
    half_life: Array = data()


@batched()
def _blocked(scene: Scene, sweep: _Sweep) -> tuple[Array, Array]:
    length = rotations.norm(sweep.hand - sweep.shoulder)
    line = unit(sweep.hand - sweep.shoulder, jnp.zeros_like(sweep.hand))

    def gap(scene: Scene, start: Array, line: Array, radius: Array, travel: Array) -> Array:
        return jnp.minimum(scene.distance(start + travel * line) - radius, 1e9)

    def march(state: tuple[Array, Array]) -> tuple[Array, Array]:
        travel = jnp.minimum(state[0] + jnp.maximum(state[1], creep), end)
        return travel, gap(*fixed, travel)

    # Nothing is nearer than the distance, so it is a safe step (Hart, "Sphere tracing", 1996).
    moving = scene, sweep.shoulder, line, sweep.radius
    fixed, end, creep = jax.lax.stop_gradient((moving, length, jnp.maximum(_CREEP * sweep.radius, 1e-4 * length)))
    start = jnp.zeros_like(end), gap(*fixed, jnp.zeros_like(end))
    travel, left = jax.lax.while_loop(lambda state: (state[1] > 0) & (state[0] < end), march, start)
    # One Newton step takes the last creep back, and carries the derivatives of the contact.
    closing = -jax.jvp(lambda t: gap(*fixed, t), (travel,), (jnp.ones_like(travel),))[1]
    contact = jnp.clip(travel + gap(*moving, travel) / jnp.maximum(closing, 1e-3), jnp.maximum(travel - 2 * creep, 0))
    needed = jnp.where(left <= 0, length - jnp.where(travel > 0, contact, 0), 0)
    released = jnp.where(jnp.isfinite(sweep.held), sweep.held, 0) * decay(sweep.half_life, sweep.dt)
    held = jnp.minimum(jnp.maximum(needed, released), length)
    return held, sweep.hand - held * line
