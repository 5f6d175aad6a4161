"""Equations in one or two angles. An angle is its `(cos, sin)` (2,), so that nothing here needs an arctangent.

A `Sinusoid` (3,) holds the coefficients of `k0 + k1 cos + k2 sin`. Where an equation has no solution, the nearest angle
is given, with the `miss` that remains.
"""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxik._core.arguments import library
from jaxik._core.typing import AnyArray, Array
from jaxik.spatial import rotations

Angle: TypeAlias = Array
Sinusoid: TypeAlias = Array
_TINY = 1e-15  # picks the angle zero where any would do. Its square is still a normal float32


class Axis(NamedTuple):
    """The line through `point` (3,) along the unit `direction` (3,)."""

    direction: Array
    point: Array

    def circle(self, x: Array) -> Array:
        """The path of a point `x` that turns about it: the centre, and the coefficients of cos and sin (3, 3)."""
        return self.cone(x - self.point) + library(x, self.point).stack([self.point, 0 * x, 0 * x])

    def cone(self, v: Array) -> Array:
        """The same for a vector, by Rodrigues's formula: `h (h . v)`, `v - h (h . v)` and `h x v`."""
        axial = self.direction * (self.direction * v).sum()
        return library(axial).stack([axial, v - axial, rotations.cross(self.direction, v)])

    def turned(self, angle: Angle, v: Array) -> Array:
        """The vector `v` after turning by `angle`."""
        return at(self.cone(v), angle)

    def moved(self, angle: Angle, x: Array) -> Array:
        """The point `x` after turning by `angle`."""
        return self.point + self.turned(angle, x - self.point)

    def reversed(self) -> "Axis":
        """The axis whose turns undo this one's."""
        return Axis(-self.direction, self.point)

    def between(self, a: Array, b: Array) -> Angle:
        """The turn that takes the vector `a` nearest to `b`: along `(a . b - (h . a)(h . b), h . a x b)`."""
        _, cos, sin = along(self.cone(a), b)
        return rotations.normalize(jnp.stack([cos + _TINY, sin]))


def at(coefficients: Array, angle: Angle) -> Array:
    """`k0 + k1 cos + k2 sin`, for coefficients (3, ...)."""
    return coefficients[0] + coefficients[1] * angle[0] + coefficients[2] * angle[1]


def slope(coefficients: Array, angle: Angle) -> Array:
    """The derivative of that by the angle, `k2 cos - k1 sin`."""
    return coefficients[2] * angle[0] - coefficients[1] * angle[1]


def advanced(angle: Angle, step: Array) -> Angle:
    """`angle + atan(step)`, which for a small step is their sum."""
    return rotations.normalize(jnp.stack([angle[0] - step * angle[1], angle[1] + step * angle[0]]))


def along(circle: Array, direction: AnyArray) -> Sinusoid:
    """`direction . x`, for `x` on a `circle` (3, 3)."""
    return (circle * direction[None]).sum(1)


def half_square(circle: Array) -> Sinusoid:
    """`|x|^2 / 2`, for `x` on a `circle` (3, 3)."""
    centre, u, v = circle
    return library(circle).stack([(centre**2 + u**2).sum() / 2, (centre * u).sum(), (centre * v).sum()])


def crossing(k: Sinusoid, value: Array | float, sign: Array | float) -> tuple[Angle, Array]:
    """The angle at which `k` falls (`sign` 1) or rises (-1) through `value`, and the miss.

    With `a^2 = k1^2 + k2^2` and `c = value - k0`, it is `(c (k1, k2) + sign sqrt(a^2 - c^2) (-k2, k1)) / a^2`.
    """
    c = value - k[0]
    k1 = k[1] + _TINY
    amplitude = jnp.sqrt(k1**2 + k[2] ** 2)
    root = sign * jnp.sqrt(jnp.maximum((amplitude - c) * (amplitude + c), 0))
    scale = 1 / (amplitude * jnp.maximum(amplitude, abs(c)))
    return jnp.stack([c * k1 - root * k[2], c * k[2] + root * k1]) * scale, jnp.maximum(abs(c) - amplitude, 0)


def unit_ellipse(ellipse: Array, side: Array, sign: Array) -> tuple[Angle, Array]:
    """One of the four angles at which the point `at(ellipse, angle)` (2,) has unit length, and the miss.

    In the ellipse's own axes that is the conic `e1 x^2 + e2 y^2 + 2 g1 x + 2 g2 y + k = 0`, for `(x, y)` on the unit
    circle. Adding a multiple of the circle's equation makes it a pair of lines, `a x + u = side (b y - v)`, with
    `a^2 + b^2 = e1 - e2`, `a u = g1`, `b v = g2` and `u^2 - v^2 = k + e1 - a^2`. Bisection finds `a^2`.
    """
    centre, first, second = ellipse
    skew = jnp.stack([(first**2 - second**2).sum(), 2 * (first * second).sum()])
    turn = jnp.arctan2(skew[1], skew[0]) / 2
    own = jnp.array([[jnp.cos(turn), jnp.sin(turn)], [-jnp.sin(turn), jnp.cos(turn)]])
    major, minor = own[:, :1] * first[None] + own[:, 1:] * second[None]
    g1 = (centre * major).sum()
    g2 = (centre * minor).sum()
    constant = (centre**2 + major**2).sum() - 1
    gap = jnp.maximum(rotations.norm(skew), jnp.finfo(turn.dtype).eps)

    def halve(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, step = interval
        rest = gap - middle
        low = g1**2 * rest - g2**2 * middle > (constant - middle) * middle * rest
        return middle + jnp.where(low, step, -step), step / 2

    square, _ = jax.lax.fori_loop(0, jnp.finfo(turn.dtype).nmant - 1, halve, (gap / 2, gap / 4))
    a = jnp.sqrt(square)
    b = jnp.sqrt(jnp.maximum(gap - square, 0))
    # The greater of the two may be divided by.
    u = jnp.where(a > b, g1 / a, jnp.where(g1 < 0, -1, 1) * jnp.sqrt(abs((g2 / b) ** 2 + constant - square)))
    v = jnp.where(a > b, jnp.where(g2 < 0, -1, 1) * jnp.sqrt(abs(u**2 - constant + square)), g2 / b)
    angle, miss = crossing(jnp.stack([u + side * v, a, -side * b]) / jnp.sqrt(gap), 0, sign)
    return angle[0] * own[0] + angle[1] * own[1], miss
