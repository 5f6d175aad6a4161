"""The signed distance between two convex sets that are known by their farthest points.

Along any unit `n` the sets are `s(n) = min(n . a) - max(n . b)` apart, and the signed distance is the largest `s`. So
whatever `n` is found, the result never exceeds the truth. Gilbert, Johnson and Keerthi's method (1988) finds it for
sets that are apart. Sets that overlap are first drawn apart along the best `n` so far, which leads to a locally
shortest way out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.spatial import rotations
from jaxik.spatial.vectors import dot, unit

_DRAWN_APART = 1e-3  # [m], at which float32 still gives a direction to 1e-4
_ROUNDS = 4  # of drawing apart. A polytope needs one or two, and a cylinder gains a digit in each while it is shallow
_STALLS = 3  # steps whose gain is lost in rounding. They may still turn the direction, which the gap feels sooner
_MOST_STEPS = 100  # against cycling. Polytopes take under ten, and two cylinders' rims about twenty
_UP = np.eye(3)[2]

# For a unit `n`: the first set's point `a` that is lowest along it, and the second's `b` that is highest.
Support = Callable[[Array], tuple[Array, Array]]


class Separation(NamedTuple):
    """The `gap` [m] along the unit `normal`, which points to the first set, and that set's nearest `point`."""

    gap: Array
    normal: Array
    point: Array


class _Simplex(NamedTuple):
    """Three `corners` (3, 6), each `a - b - origin` and `a`, and their mix (6,) that is `nearest` to the origin."""

    corners: Array
    nearest: Array


class _State(NamedTuple):
    best: Separation
    simplex: _Simplex
    origin: Array
    fresh: Array  # whether the simplex has no corner yet, and only says which way to look
    before: Array  # the gap at the start of this round
    stalls: Array
    rounds: Array
    steps: Array
    running: Array


def separation(support: Support, guess: Array, enough: Array, flat: Array | bool = False) -> Separation:
    """The separation, starting from the direction `guess`. It ends early once the gap is known to be `enough`.

    With `flat`, the second set is a half space, and the guess is its normal.
    """
    dtype = guess.dtype
    precision = 3e-7 if dtype == jnp.float32 else 1e-13  # [m], a few roundings of a link's coordinates

    def step(now: _State) -> _State:
        toward = now.simplex.nearest[:3]
        normal = unit(toward, now.best.normal, 1e-12)
        a, b = support(normal)
        gap = dot(normal, a - b)
        corner = jnp.concatenate([a - b - now.origin, a])
        simplex = _nearest(corner, jnp.where(now.fresh, corner[None], now.simplex.corners))
        point = jnp.where(now.fresh, a, now.simplex.nearest[3:])
        best = choose(gap > now.best.gap - precision, Separation(gap, normal, point), now.best)

        lower = dot(normal, corner[:3])
        met = ~now.fresh & (dot(normal, toward) - lower <= precision)
        gained = now.fresh | (dot(simplex.nearest[:3], simplex.nearest[:3]) < dot(toward, toward))
        stalls = now.stalls + jnp.where(gained, 0, jnp.where(lower > 0, 1, _STALLS)).astype(jnp.int32)
        ends = met | (stalls >= _STALLS)
        again = ends & (best.gap < _DRAWN_APART / 2) & (best.gap > now.before + 4 * precision) & (now.rounds < _ROUNDS)
        running = (again | ~ends) & (best.gap < enough) & (now.steps < _MOST_STEPS) & jnp.logical_not(flat)
        return _State(
            best=best,
            simplex=simplex._replace(nearest=jnp.where(again, jnp.tile(best.normal, 2), simplex.nearest)),
            origin=jnp.where(again, (best.gap - _DRAWN_APART) * best.normal, now.origin),
            fresh=again,
            before=jnp.where(again, best.gap, now.before),
            stalls=jnp.where(again, 0, stalls),
            rounds=now.rounds + again,
            steps=now.steps + 1,
            running=running,
        )

    zero = jnp.zeros(3, dtype)
    unknown = jnp.asarray(-jnp.inf, dtype)
    none = jnp.int32(0)
    simplex = _Simplex(jnp.zeros((3, 6), dtype), jnp.tile(guess, 2))
    best = Separation(unknown, jnp.asarray(_UP, dtype), zero)
    start = _State(best, simplex, zero, jnp.bool_(True), unknown, none, none, none, jnp.bool_(True))
    return jax.lax.while_loop(lambda now: now.running, step, start).best


def _nearest(corner: Array, old: Array) -> _Simplex:
    """The nearest to the origin of the three triangles that a new `corner` (6,) makes with the `old` ones (3, 6).

    The nearest point is inside one of those, or on an edge from the new corner. It is made normal to that edge or
    face explicitly, since a sum of corners would lose the direction of a short vector.
    """
    eps = jnp.finfo(corner.dtype).eps
    following = jnp.roll(old, -1, 0)
    p = corner[None, :3]
    first = old[:, :3] - p
    second = following[:, :3] - p

    length = dot(first, first)
    inverse = 1 / jnp.where(length > 0, length, 1)
    along = jnp.clip(-dot(p, first) * inverse, 0, 1)
    on_edge = p + along[:, None] * first
    on_edge -= jnp.where((along > 0) & (along < 1), dot(on_edge, first) * inverse, 0)[:, None] * first

    normal = rotations.cross(first, second)
    area = dot(normal, normal)
    proper = area > (16 * eps) ** 2 * length * dot(second, second)
    scaled = normal * (1 / jnp.where(proper, area, 1))[:, None]
    turned = rotations.cross(scaled, p)
    u = -dot(turned, second)
    v = dot(turned, first)
    inside = proper & (u >= 0) & (v >= 0) & (u + v <= 1)

    points = jnp.where(inside[:, None], scaled * dot(normal, p)[:, None], on_edge)
    squares = dot(points, points) * jnp.where(inside, 1 - 8 * eps, 1)  # a face beats its own edges in a tie
    shares = jnp.where(inside, u, along), jnp.where(inside, v, 0)
    options = [jax.tree.map(lambda x, k=k: x[k], (squares, points, shares, old, following)) for k in range(3)]
    best = options[0]
    for option in options[1:]:
        best = choose(option[0] < best[0], option, best)
    _, point, (u, v), one, other = best
    witness = corner[3:] + u * (one - corner)[3:] + v * (other - corner)[3:]
    return _Simplex(jnp.stack([corner, one, other]), jnp.concatenate([point, witness]))
