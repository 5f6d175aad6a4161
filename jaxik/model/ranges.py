"""Limits that are no box: the ranges of tendons, and the largest angles of ball joints.

The solver holds them as inequalities. Here a configuration is brought inside them without a solve.
"""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.polynomial import polyder

from jaxik._core.typing import AnyArray, Array
from jaxik.model.topology import Span, Topology
from jaxik.spatial import rotations

A = TypeVar("A", np.ndarray, jax.Array)

# Where tendons share joints or follow polynomials: so many rounds of projections in turn, and then of reflections.
# Projections stay near, and leave 1e-8 of the error where two tendons' gradients are 30 degrees apart. Reflections end
# in a narrow wedge too, after pi over its angle (Herman's ART3, 1975).
_ROUNDS = 64


def length(span: Span, q: A) -> A:
    """A tendon's length (...) at `q` (..., nq): the sum of its polynomials, each of one coordinate."""
    total, *rest = (polynomial(law, q[..., index]) for index, law in span.laws)
    for term in rest:
        total = total + term
    return total


def holds(span: Span, q: A, slack: float = 0.0) -> A:
    """Whether (...) a tendon is within its range at `q` (..., nq), or outside by at most `slack`."""
    return (length(span, q) >= span.lower - slack) & (length(span, q) <= span.upper + slack)


def restrict(xp: ModuleType, tree: Topology, lower: AnyArray, upper: AnyArray, q: A) -> A:
    """`q` (..., nq), which lies in the box, brought within the tendons' ranges and the balls' angles too.

    A ball turns back towards rest about its own axis. For a linear tendon that shares no joint with another, the result
    is the nearest point; tendons that share joints take turns.
    """
    for index, angle in tree.caps:
        turn = rotations.log(q[..., index])
        size = rotations.norm(turn)[..., None]
        limit = angle * (1 - _margin(xp, q))
        capped = rotations.exp(turn * limit / xp.where(size > limit, size, 1))
        q = put(xp, q, index, xp.where(size > limit, capped, q[..., index]))
    for group in tree.tendon_groups:
        sweep = functools.partial(_sweep, xp, group, lower, upper)
        rounds = 1 if len(group) == 1 and all(len(law) == 2 for _, law in group[0].laws) else 2 * _ROUNDS
        if xp is jnp:
            q = jax.lax.fori_loop(0, rounds, sweep, q)
            continue
        for count in range(rounds):
            if not all(holds(span, q).all() for span in group):
                q = sweep(count, q)
    return q


def retreat(tree: Topology, home: Array, q: Array) -> Array:
    """`q` (..., nq) drawn back along the line to `home` until every tendon holds, where `restrict` fell short.

    The share t of the way from `home` solves length(home) + t (length(q) - length(home)) = bound.
    """
    for group in tree.tendon_groups:
        share = jnp.ones(q.shape[:-1], q.dtype)
        for span in group:
            start = length(span, home)
            end = length(span, q)
            outside = ~holds(span, q) & (end != start) & (span.lower < span.upper)
            own = (jnp.clip(end, span.lower, span.upper) - start) / jnp.where(outside, end - start, 1)
            share = jnp.where(outside, jnp.minimum(share, jnp.maximum(own * (1 - _margin(jnp, q)), 0)), share)
        index = coordinates(group)
        drawn = home[..., index] + share[..., None] * (q - home)[..., index]
        q = q.at[..., index].set(jnp.where(share[..., None] < 1, drawn, q[..., index]))
    return q


def candidates(tree: Topology) -> int:
    """How many configurations `chosen` needs. With 64, a range that holds a tenth of the box is missed once in 850."""
    return 64 if tree.spans else 1


def chosen(tree: Topology, candidates: Array) -> Array:
    """One configuration (nq,) that is uniform within the ranges, from `candidates` (k, nq) that are so in the box.

    Each group of tendons takes the first candidate in which it holds, which is rejection sampling, and the first of all
    if there is none. A uniform rotation's angle a has the distribution F(a) = (a - sin a) / pi, so a ball keeps its
    axis and takes the angle b with F(b) = F(a) F(max_angle).
    """
    q = candidates[0]
    for group in tree.tendon_groups:
        inside = jnp.stack([holds(span, candidates) for span in group]).all(0)
        index = coordinates(group)
        q = q.at[index].set(candidates[inside.argmax()][index])
    for index, limit in tree.caps:
        turn = rotations.log(q[index])
        angle = rotations.norm(turn)
        area = (angle - jnp.sin(angle)) / np.pi * float(limit - np.sin(limit))
        new = jnp.cbrt(6 * area)  # from b - sin b = b^3 / 6 - ..., which is within 0.1% below 0.2 rad
        for _ in range(4):  # Newton's method, which has converged in four steps even at pi
            new -= jnp.where(new > 0.2, (new - jnp.sin(new) - area) / (1 - jnp.cos(jnp.maximum(new, 0.2))), 0)
        q = q.at[index].set(rotations.exp(turn * new / jnp.where(angle > 0, angle, 1)))
    return q


def coordinates(group: Sequence[Span]) -> np.ndarray:
    """The indices in `q` that some tendons depend on."""
    return np.array(sorted({index for span in group for index, _ in span.laws}), np.int32)


def put(xp: ModuleType, array: A, index: np.ndarray, values: AnyArray) -> A:
    """A copy of `array` with `values` at `index` of its last axis."""
    result = xp.array(array)
    if xp is jnp:
        return result.at[..., index].set(values)
    result[..., index] = values
    return result


def _sweep(xp: ModuleType, group: Sequence[Span], lower: AnyArray, upper: AnyArray, count: int | Array, q: A) -> A:
    """Round number `count`, in which each tendon of a group takes its turn."""
    for span in group:
        q = _onto(xp, span, lower, upper, q, reflect=count >= _ROUNDS)
    return q


def _onto(xp: ModuleType, span: Span, lower: AnyArray, upper: AnyArray, q: A, reflect: bool | Array) -> A:
    """The point of the box nearest to `q` at which a linear tendon holds; with `reflect`, as far inside as it was out.

    Each pass moves by -g e / |g|^2, for the excess e and the gradient g in the coordinates that can still move that
    way. It either ends inside the range or brings one more coordinate to its bound, so one pass for each is enough.
    """
    index = coordinates([span])
    low = lower[..., index]
    high = upper[..., index]
    size: float = max(1.0, *(abs(bound) for bound in (span.lower, span.upper) if np.isfinite(bound)))
    before = length(span, q)
    depth = xp.where(reflect, abs(before - xp.clip(before, span.lower, span.upper)), 0)
    margin = xp.minimum(depth + _margin(xp, q) * size, (span.upper - span.lower) / 2)
    for _ in index:
        x = q[..., index]
        now = length(span, q)
        excess = xp.where(holds(span, q), 0, now - xp.clip(now, span.lower + margin, span.upper - margin))[..., None]
        gradient = xp.stack([polynomial(polyder(law).tolist(), q[..., i]) for i, law in span.laws], -1)
        gradient = xp.where(xp.where(gradient * excess > 0, x > low, x < high), gradient, 0)
        square = (gradient**2).sum(-1, keepdims=True)
        x = x - gradient * excess / xp.where(square > 0, square, 1)
        q = put(xp, q, index, xp.where(x < low, low, xp.where(x > high, high, x)))
    return q


def _margin(xp: ModuleType, q: AnyArray) -> float:
    """A relative margin above the rounding of a short sum, so that what holds here holds in float64 too."""
    return 16 * float(xp.finfo(q.dtype).eps)


def polynomial(law: Sequence[float], x: A) -> A:
    """law[0] + law[1] x + law[2] x^2 + ..., by Horner's rule."""
    value = x * 0
    for coefficient in reversed(law):
        value = value * x + coefficient
    return value
