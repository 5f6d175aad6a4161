"""How fast a path can be run within velocity and acceleration limits, from rest to rest.

As in TOPP-RA (Pham and Pham, 2018), the square `x` of the rate of progress is linear in `s` on each cell of a grid.
A joint's velocity is `q' sqrt(x)`, and its acceleration `q'' x + q' x' / 2` is then a quadratic on the cell.
Bounding its Bernstein coefficients, and not its samples, makes the limits hold at every instant.
"""

import jax
import jax.numpy as jnp

from jaxik._core.typing import Array
from jaxik.trajectory import spline

_CELLS = 256  # at least, along a path; the duration's excess over the optimum shrinks with their length
_PER_SPAN = 4  # at least, so that the coefficients follow each span's curvature closely
_FASTEST = 1e12  # [1/s^2], the x of a path that goes nowhere


def fastest_rates(points: Array, max_velocity: Array, max_acceleration: Array) -> Array:
    """The rates of progress (cells + 1,) [1/s] for the control points (n, nq) and limits (nq,)."""
    per_span = max(_PER_SPAN, -(-_CELLS // (len(points) - 1)))
    first = spline.slopes(points, per_span)
    second = spline.evaluate(points, spline.grid(points, per_span), 2)
    # Acceleration's coefficients on a cell are entering * x[k] + leaving * x[k + 1], since x' = (x[k + 1] - x[k]) / ds.
    tangential = first * len(first) / 2
    zero = jnp.zeros_like(second[1:])
    entering = jnp.stack([second[:-1], second[1:] / 2, zero], 1) - tangential
    leaving = jnp.stack([zero, second[:-1] / 2, second[1:]], 1) + tangential
    allowed = max_acceleration[None]

    # The maximum velocity curve, min(v^2 / q'^2, a / |q''|). Below it a steady rate is always allowed, so the two
    # passes cannot undo each other.
    by_velocity = _ratio(max_velocity[None] ** 2, (first**2).max(1))
    by_curvature = _ratio(allowed, jnp.maximum(abs(second[:-1]), abs(second[1:])))
    ceiling = jnp.minimum(by_velocity, by_curvature).min(-1, initial=_FASTEST)
    ceiling = jnp.pad(jnp.minimum(ceiling[:-1], ceiling[1:]), 1)

    def propagate(known: Array, cell: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        """The largest `x` at one end of a cell with `|own x + other known| <= allowed`, given that at the other."""
        own, other, most = cell
        x = _ratio(allowed + abs(other) * known, jnp.where(own * other <= 0, abs(own), 0)).min(initial=_FASTEST)
        return jnp.minimum(x, most), known

    # The backward pass finds the rates from which the path can still stop, and the forward pass speeds up within them.
    _, controllable = jax.lax.scan(propagate, ceiling[-1], (entering, leaving, ceiling[:-1]), reverse=True)
    _, x = jax.lax.scan(propagate, ceiling[0], (leaving, entering, controllable))
    valid = (max_velocity >= 0).all() & (max_acceleration > 0).all() & jnp.isfinite(points).all()
    # The slack covers rounding, which the difference of neighbouring x magnifies.
    return jnp.where(valid, jnp.pad(jnp.sqrt(x[1:]), 1) * (1 - 2 * len(x) * jnp.finfo(x.dtype).eps), jnp.nan)


def _ratio(limit: Array, demand: Array) -> Array:
    """`limit / demand`, at most `_FASTEST`, with a finite gradient where there is no demand or no limit."""
    binds = demand * _FASTEST > limit
    return jnp.where(binds, jnp.where(binds, limit, 0) / jnp.where(binds, demand, 1), _FASTEST)
