"""A reach that stops at what is in its way, such as a punch that meets a block."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp

from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.character.skeleton.smoothing import decay
from jaxik.collision.obstacles import Scene, as_scene
from jaxik.kinematics.batching import over_batch
from jaxik.spatial import rotations
from jaxik.spatial.vectors import unit

# The least step of a sweep, without which it would never arrive: a share of its radius, or of its length if that is
# more, which bounds the number of steps for a sphere of no size.
_LEAST_STEP = 0.01
_LEAST_STEP_OF_LENGTH = 1e-4
_GRAZING = 1e-3  # the least rate of approach in the Newton step, which divides by it
_FAR = 1e9  # [m], in place of an empty scene's infinite distance, whose derivatives would be NaN


def blocked_reach(
    held: ArrayLike,
    shoulder: ArrayLike,
    hand: ArrayLike,
    scene: Scene | Iterable[Scene],
    dt: ArrayLike,
    *,
    radius: ArrayLike = 0.05,
    half_life: ArrayLike = 0.05,
) -> tuple[Array, Array]:
    """The next `held`, and the goal (..., 3) for a hand: its animated place, or as far towards it as it gets.

    A sphere of `radius` [m] is swept from `shoulder` to `hand` (..., 3), so thin obstacles stop it too. `held` (...) is
    the state, 0 at first: how far [m] the hand is held back. It grows at once, and is released with `half_life` [s].

    >>> from jaxik import collision
    >>> held, goal = blocked_reach(0.0, [0, 0, 0], [0.6, 0, 0], collision.sphere(0.1, [0.5, 0, 0]), dt=1 / 60)
    >>> round(float(goal[0]), 3)
    0.35
    """
    return over_batch(_blocked, as_scene(scene), _Sweep(held, shoulder, hand, dt, radius, half_life))


@pytree
class _Sweep:
    held: ArrayField = data()
    shoulder: ArrayField = data(3)
    hand: ArrayField = data(3)
    dt: ArrayField = data()
    radius: ArrayField = data()
    half_life: ArrayField = data()


def _blocked(scene: Scene, sweep: _Sweep) -> tuple[Array, Array]:
    """`held = max(length - t, held 2^(-dt / half_life))`, for the first `t` along the line where the sphere touches."""
    length = rotations.norm(sweep.hand - sweep.shoulder)
    line = unit(sweep.hand - sweep.shoulder, jnp.zeros_like(sweep.hand))

    def gap(scene: Scene, start: Array, line: Array, radius: Array, travel: Array) -> Array:
        return jnp.minimum(scene.distance(start + travel * line) - radius, _FAR)

    def march(state: tuple[Array, Array]) -> tuple[Array, Array]:
        travel = jnp.minimum(state[0] + jnp.maximum(state[1], least_step), end)
        return travel, gap(*fixed, travel)

    # Nothing is nearer than the distance, so it is a safe step (Hart, "Sphere tracing", 1996).
    moving = scene, sweep.shoulder, line, sweep.radius
    least_step = jnp.maximum(_LEAST_STEP * sweep.radius, _LEAST_STEP_OF_LENGTH * length)
    fixed, end, least_step = jax.lax.stop_gradient((moving, length, least_step))
    start = jnp.zeros_like(end), gap(*fixed, jnp.zeros_like(end))
    travel, left = jax.lax.while_loop(lambda state: (state[1] > 0) & (state[0] < end), march, start)
    # One Newton step takes back what the last step went too far, and carries the derivatives of the contact.
    closing = -jax.jvp(lambda t: gap(*fixed, t), (travel,), (jnp.ones_like(travel),))[1]
    newton = travel + gap(*moving, travel) / jnp.maximum(closing, _GRAZING)
    contact = jnp.clip(newton, jnp.maximum(travel - 2 * least_step, 0))
    needed = jnp.where(left <= 0, length - jnp.where(travel > 0, contact, 0), 0)
    released = jnp.where(jnp.isfinite(sweep.held), sweep.held, 0) * decay(sweep.half_life, sweep.dt)
    held = jnp.minimum(jnp.maximum(needed, released), length)
    return held, sweep.hand - held * line
