"""What every character solve says of how it met its goal, and how a layer responds to that."""

import math

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_pair
from jaxik._core.typing import Array, ArrayLike, Tolerance
from jaxik.character.skeleton import spaces
from jaxik.character.skeleton.smoothing import decay
from jaxik.model import Model
from jaxik.solver import Solution, Status

TOLERANCE = (0.002, math.radians(1))  # [m], [rad]: too little to see on a figure of a person's size


def bounds(tolerance: Tolerance) -> Array:
    """One problem's tolerance as metres and radians (2,)."""
    return jnp.stack(as_pair(tolerance))


def solution(
    model: Model,
    start: Array,
    q: Array,
    errors: Array,
    failure: Array | int,
    *,
    valid: Array,
    tolerance: Tolerance,
    relaxed: Tolerance | None = None,
    alpha: Array | None,
    iterations: Array | int = 1,
    attempts: Array | int = 1,
) -> Solution:
    """The solution at `q`, with `errors` (2,), whose status is `failure` unless those are within a tolerance."""
    within = errors <= bounds(tolerance)
    if relaxed is not None:
        failure = jnp.where((within | (errors <= bounds(relaxed))).all(), int(Status.RELAXED), failure)
    status = jnp.where(within.all(), int(Status.SUCCESS), failure)
    valid = valid & jnp.isfinite(q).all() & (alpha is None or jnp.isfinite(alpha))
    q = jnp.where(valid, q if alpha is None else spaces.layered(model, start, q, alpha), start)
    status = jnp.where(valid, status, int(Status.INVALID))
    errors = jnp.where(valid, errors, np.nan)
    return Solution(q, status.astype(jnp.int32), errors[None], jnp.int32(iterations), jnp.int32(attempts))


def warning(solution: Solution, error: Array | float = 0.02) -> Array:
    """Whether (...) a solve left any tip further than `error` [m] from its goal, which a viewer would notice."""
    return ~(solution.errors[..., 0].max(-1) <= error)


def fade(alpha: ArrayLike, solution: Solution, dt: ArrayLike, half_life: ArrayLike = 0.1) -> Array:
    """The next `alpha` (...) of a layer: it rises while solves succeed, if only relaxed, and falls while they fail.

    `blend(model, fallback, solution.q, alpha)` then passes to the animation, or any other clip, without a pop.
    Its distance from 1, or from 0, shrinks by `2^(-dt / half_life)`.
    """
    wanted = solution.success | (solution.status == int(Status.RELAXED))
    left = decay(as_array(half_life, (), "half_life"), as_array(dt, (), "dt"))
    return wanted + (as_array(alpha, (), "alpha") - wanted.astype(solution.q.dtype)) * left
