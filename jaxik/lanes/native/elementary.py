"""Sine, cosine and arctangent as polynomials, which vectorise where the C library's do not."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from jaxik.lanes.graph import Graph, Node


class PolynomialGraph(Graph):
    """A graph that expands these functions, to within a few units in the last place of 1."""

    def apply(self, op: str, *args: Node) -> Node:
        if op in ("sin", "cos", "arctan2") and any(arg.op != "const" for arg in args):
            return self._arctan2(*args) if op == "arctan2" else self._circular(op, *args)
        return super().apply(op, *args)

    def _fma(self, a: Node, b: Node, c: float | Node) -> Node:
        return self.node("fma", a.dtype, (a, b, c if isinstance(c, Node) else self.const(c, a.dtype)))

    def _series(self, square: Node, coefficients: Sequence[float]) -> Node:
        total = self.const(coefficients[-1], square.dtype)
        for coefficient in coefficients[-2::-1]:
            total = self._fma(total, square, coefficient)
        return total

    def _circular(self, op: str, x: Node) -> Node:
        const = functools.partial(self.const, dtype=x.dtype)
        # x = turns * pi + r, with pi in two parts. That is exact enough for 1e6 rad in float32, and 1e14 in float64.
        turns = self.apply("rint", self.multiply(x, const(1 / math.pi)))
        high = float(const(math.pi).value)
        low = math.pi - high + math.sin(math.pi)
        r = self.clamp(self._fma(turns, const(-low), self._fma(turns, const(-high), x)), -1.75, 1.75)
        half = self.multiply(turns, const(0.5))
        sign = self._fma(self.subtract(self.apply("floor", half), half), const(4), 1)
        series = self._series(self.multiply(r, r), _coefficients(op, x.dtype))
        return self.multiply(series, self.multiply(r, sign) if op == "sin" else sign)

    def _arctan2(self, y: Node, x: Node) -> Node:
        const = functools.partial(self.const, dtype=x.dtype)
        zero = const(0)
        across = self.apply("abs", x)
        up = self.apply("abs", y)
        steep = self.apply("less", across, up)
        small = self.where(steep, across, up)
        large = self.where(steep, up, across)
        level = self.where(self.apply("equal", large, zero), zero, const(1))  # for 0 / 0 and inf / inf
        t = self.where(self.apply("equal", small, large), level, self.divide(small, large))
        angle = self.multiply(t, self._series(self.multiply(t, t), _coefficients("arctan", x.dtype)))
        angle = self.where(steep, self.subtract(const(math.pi / 2), angle), angle)
        angle = self.where(self.apply("less", x, zero), self.subtract(const(math.pi), angle), angle)
        return self.apply("copysign", angle, y)


@functools.cache
def _coefficients(op: str, dtype: str) -> list[float]:
    """Powers of x**2 that interpolate cos(x), sin(x) / x or arctan(x) / x at Chebyshev's nodes.

    The arithmetic is exact, since finding powers from values loses more digits than float64 has.
    """
    single = dtype == "float32"
    count, span = (9 if single else 21, 1.0) if op == "arctan" else (6 if single else 10, 1.6**2)

    def exact(u: Fraction) -> Fraction:
        """By Taylor's series, or for the arctangent Euler's, which converges on all of [0, 1]."""
        term = total = 1 / (1 + u) if op == "arctan" else Fraction(1)
        for k in range(1, 80 if op == "arctan" else 16):
            n = 2 * k + (op == "sin")
            term *= n * u / ((n + 1) * (1 + u)) if op == "arctan" else -u / (n * (n - 1))
            term = Fraction(round(term * 2**100), 2**100)
            total += term
        return total

    # The first node is 0, so that the function's value there is exact.
    nodes = [
        Fraction(round(u * 2**20), 2**20) for u in span * (1 - np.cos(np.pi * np.arange(count) / (count - 0.5))) / 2
    ]
    table = [exact(u) for u in nodes]
    for order in range(1, count):
        table[order:] = [(table[i] - table[i - 1]) / (nodes[i] - nodes[i - order]) for i in range(order, count)]
    powers = [table[-1]]
    zero = Fraction(0)
    for node, difference in zip(nodes[-2::-1], table[-2::-1], strict=True):
        powers = [lower - node * same for lower, same in zip([difference, *powers], [*powers, zero], strict=True)]
    return [float(power) for power in powers]
