"""The two families of six axes that have a closed form, each with eight branches.

The arm's motion is the product of the turns about its axes as they lie at zero, `G = e1 e2 e3 e4 e5 e6`. Each family
has two quantities that all but two of those turns leave alone. That gives two equations `left(a) = right(b)`, each side
a sinusoid, and the other four angles then follow one at a time. Only `left` depends on the goal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import library
from jaxik._core.typing import Array
from jaxik.solver.closed_form.subproblems import (
    Angle,
    Axis,
    advanced,
    along,
    at,
    crossing,
    half_square,
    slope,
    unit_ellipse,
)
from jaxik.spatial import Pose, rotations

_NEWTON_STEPS = 2  # which win back the digits that a quartic loses in float32


class SphericalWrist(NamedTuple):
    """Axes 4, 5 and 6 meet in `point`. The equations are in angles 1 and 3."""

    point: Array

    def equations(self, axes: Sequence[Axis], goal: Pose) -> tuple[Array, Array]:
        """Turn 2 takes `e3 point` to `e1^-1 G point`, and keeps their height on its axis and distance from it."""
        sides = []
        for axis, x in (axes[0].reversed(), goal.apply(self.point)), (axes[2], self.point):
            circle = Axis(axis.direction, axis.point - axes[1].point).circle(x - axes[1].point)
            sides.append(library(circle).stack([along(circle, axes[1].direction), half_square(circle)], 1))
        return sides[0], sides[1]

    def rest(self, axes: Sequence[Axis], goal: Pose, q1: Angle, q3: Angle, sign: Array) -> tuple[list[Angle], Array]:
        """All six angles. The wrist makes the rotation `W = (R1 R2 R3)^T R`, so `h4 . R5 h6 = h4 . W h6`."""
        back = [axis.reversed() for axis in axes]
        centre = back[0].moved(q1, goal.apply(self.point))
        q2 = axes[1].between(axes[2].moved(q3, self.point) - axes[1].point, centre - axes[1].point)

        def by_wrist(v: Array) -> Array:
            return back[2].turned(q3, back[1].turned(q2, back[0].turned(q1, rotations.rotate(goal.quat, v))))

        h4 = axes[3].direction
        h6 = axes[5].direction
        q5, miss = crossing(along(axes[4].cone(h6), h4), (h4 * by_wrist(h6)).sum(), sign)
        q4 = axes[3].between(axes[4].turned(q5, h6), by_wrist(h6))
        across = rotations.perpendicular(h6)
        q6 = axes[5].between(across, back[4].turned(q5, back[3].turned(q4, by_wrist(across))))
        return [q1, q2, q3, q4, q5, q6], miss


class ThreeParallel(NamedTuple):
    """Axes 2, 3 and 4 are parallel, and `point` is on axis 6. The equations are in angles 1 and 5."""

    point: Array

    def equations(self, axes: Sequence[Axis], goal: Pose) -> tuple[Array, Array]:
        """Those three turns keep the height, along their direction, of `e5 point` and of `R5 h6`."""
        h = axes[1].direction
        h6 = axes[5].direction
        back = axes[0].reversed()
        left = [back.circle(goal.apply(self.point)), back.cone(rotations.rotate(goal.quat, h6))]
        right = [axes[4].circle(self.point), axes[4].cone(h6)]
        return (
            library(*left).stack([along(x, h) for x in left], 1),
            library(*right).stack([along(x, h) for x in right], 1),
        )

    def rest(self, axes: Sequence[Axis], goal: Pose, q1: Angle, q5: Angle, sign: Array) -> tuple[list[Angle], Array]:
        """All six angles. `R6 R^T R1 h = R5^T h`, and the rest is a planar arm: `e2 e3 e4 = e1^-1 G e6^-1 e5^-1`."""
        back = [axis.reversed() for axis in axes]
        h = axes[1].direction
        in_hand = rotations.rotate(rotations.inverse(goal.quat), axes[0].turned(q1, h))
        q6 = axes[5].between(in_hand, back[4].turned(q5, h))

        shoulder = axes[1].point
        wrist = back[0].moved(q1, goal.apply(back[5].moved(q6, back[4].moved(q5, axes[3].point)))) - shoulder
        forearm = Axis(axes[2].direction, axes[2].point - shoulder).circle(axes[3].point - shoulder)
        q3, miss = crossing(half_square(forearm), (wrist**2).sum() / 2, sign)
        q2 = axes[1].between(at(forearm, q3), wrist)
        across = rotations.perpendicular(h)
        hand = back[0].turned(q1, rotations.rotate(goal.quat, back[5].turned(q6, back[4].turned(q5, across))))
        q4 = axes[3].between(across, back[2].turned(q3, back[1].turned(q2, hand)))
        return [q1, q2, q3, q4, q5, q6], miss


class Elimination(NamedTuple):
    """The sum of the two equations, with these `weights` (2,), in which the angle of one `side` drops out.

    There is one where two further axes meet or are parallel. Side 0 is the left.
    """

    side: int
    weights: np.ndarray


def pair(left: Array, right: Array, elimination: Elimination | None, signs: Array) -> tuple[Angle, Angle, Array]:
    """The angles with `left(a) = right(b)`, for sinusoids (3, 2), that two `signs` choose; and the miss."""
    if elimination is None:
        return _by_quartic(left, right, signs)
    kept, dropped = (left, right) if elimination.side else (right, left)
    weights = elimination.weights
    others = np.array([-weights[1], weights[0]])
    first, first_miss = crossing(along(kept, weights), along(dropped, weights)[0], signs[0])
    second, second_miss = crossing(along(dropped, others), at(along(kept, others), first), signs[1])
    a, b = (first, second) if elimination.side else (second, first)
    return a, b, jnp.add(first_miss, second_miss)


def _by_quartic(left: Array, right: Array, signs: Array) -> tuple[Angle, Angle, Array]:
    """Solved for one side's `(cos, sin)`, the equations give an ellipse in the other angle, to be of unit length.

    The side with the greater determinant is inverted: the other would give a needle, whose roots rounding merges.
    """
    swapped = abs(_determinant(left)) > abs(_determinant(right))
    free = jnp.where(swapped, right, left)
    solved = jnp.where(swapped, left, right)
    inverse = jnp.array([[solved[2, 1], -solved[1, 1]], [-solved[2, 0], solved[1, 0]]]) / _determinant(solved)
    ellipse = (free.at[0].add(-solved[0])[:, :, None] * inverse[None]).sum(1)
    first, miss = unit_ellipse(ellipse, signs[0], signs[1])
    second = rotations.normalize(at(ellipse, first))
    a = jnp.where(swapped, second, first)
    b = jnp.where(swapped, first, second)
    for _ in range(_NEWTON_STEPS):
        a, b = _refined(left, right, a, b)
    return a, b, miss


def _refined(left: Array, right: Array, a: Angle, b: Angle) -> tuple[Angle, Angle]:
    """One Newton step, `left'(a) da - right'(b) db = right(b) - left(a)`, unless it widens that gap."""
    gap = at(right, b) - at(left, a)
    by_a = slope(left, a)
    by_b = slope(right, b)
    determinant = _area(by_a, by_b)
    next_a = advanced(a, _area(gap, by_b) / determinant)
    next_b = advanced(b, _area(gap, by_a) / determinant)
    better = ((at(right, next_b) - at(left, next_a)) ** 2).sum() < (gap**2).sum()
    return jnp.where(better, next_a, a), jnp.where(better, next_b, b)


def _determinant(side: Array) -> Array:
    return _area(side[1], side[2])


def _area(u: Array, v: Array) -> Array:
    return u[0] * v[1] - u[1] * v[0]
