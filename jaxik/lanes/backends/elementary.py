"""The elementary functions, expanded into arithmetic.

A C library's functions do not vectorise on a CPU and do not exist on a GPU. With one expansion for all, every kernel
also gives the same answers. Each is accurate to a few units in the last place, except as its docstring says.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from jaxik.lanes.backends.scalar import Scalar, fma, where
from jaxik.lanes.graph import Graph, Node

_LOG_2 = math.log(2)
_LOG_2_HIGH = 355 / 512  # so short that its product with an exponent is exact
_LOG_2_LOW = -2.1219444005469058e-4  # what it leaves out


class ElementaryGraph(Graph):
    """The graph of a fused kernel."""

    fused = True

    def apply(self, op: str, *args: Node) -> Node:
        if op in _FUNCTIONS and any(arg.op != "const" for arg in args):
            return _FUNCTIONS[op](*(Scalar(self, arg) for arg in args)).node
        return super().apply(op, *args)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """`c[0] + c[1] x + ...`, by Horner's rule."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _circular(op: str, x: Scalar) -> Scalar:
    """The sine or cosine of `x = turns pi + r`. That holds up to 1e6 rad in float32, and 1e14 in float64."""
    turns = (x * (1 / math.pi)).apply("rint")
    high = float(x.like(math.pi).node.value)
    low = math.pi - high + math.sin(math.pi)
    r = fma(turns, -low, fma(turns, -high, x)).clamp(-1.75, 1.75)
    half = turns * 0.5
    sign = fma(half.apply("floor") - half, 4, 1)
    series = _polynomial(r * r, _coefficients(op, x.dtype))
    return series * (r * sign if op == "sin" else sign)


def _arctan2(y: Scalar, x: Scalar) -> Scalar:
    """By `arctan(t)` for the ratio `t` of the lesser side to the greater, mirrored into the right octant."""
    steep = abs(x) < abs(y)
    small = where(steep, abs(x), abs(y))
    large = where(steep, abs(y), abs(x))
    level = where(large.equals(0), x.like(0), 1)  # for 0 / 0 and inf / inf
    t = where(small.equals(large), level, small / large)
    angle = t * _polynomial(t * t, _coefficients("arctan", x.dtype))
    angle = where(steep, math.pi / 2 - angle, angle)
    return where(x < 0, math.pi - angle, angle).with_sign_of(y)


def _near_expm1(r: Scalar) -> Scalar:
    """`exp(r) - 1` for `|r| <= log(2) / 2`, by Taylor's series."""
    terms = 7 if r.dtype == "float32" else 13
    return r * _polynomial(r, [1 / math.factorial(k) for k in range(1, terms + 1)])


def _scaled(x: Scalar, exponent: Scalar) -> Scalar:
    """`x 2^exponent`, in two factors so that neither overflows before the result does."""
    info = np.finfo(x.dtype)
    half = (exponent * 0.5).apply("floor")
    for part in half, exponent - half:
        # Adding 2^nmant brings a whole number to the lowest bits, from where it is shifted into the exponent.
        bits = (part + (2**info.nmant + info.maxexp - 1)).bits()
        x = x * bits.apply("left_shift", info.nmant).bits()
    return x


def _reduced(x: Scalar) -> tuple[Scalar, Scalar]:
    """`k` and `r` with `x = k log(2) + r`."""
    most = 1.2 * np.finfo(x.dtype).maxexp * _LOG_2  # beyond which the exponential is 0 or infinite anyway
    x = x.clamp(-most, most)
    k = (x * (1 / _LOG_2)).apply("rint")
    return k, fma(k, -_LOG_2_LOW, fma(k, -_LOG_2_HIGH, x))


def _exp(x: Scalar) -> Scalar:
    k, r = _reduced(x)
    return _scaled(_near_expm1(r) + 1, k)


def _expm1(x: Scalar) -> Scalar:
    k, r = _reduced(x)
    return where(k.equals(0), _near_expm1(r), _exp(x) - 1)


def _exp2(x: Scalar) -> Scalar:
    most = 1.2 * np.finfo(x.dtype).maxexp
    x = x.clamp(-most, most)
    k = x.apply("rint")
    return _scaled(_near_expm1((x - k) * _LOG_2) + 1, k)


def _log(x: Scalar) -> Scalar:
    """`k log(2) + 2 arctanh((m - 1) / (m + 1))` for `x = m 2^k`, with `m` near 1. As in XLA, subnormals are 0."""
    info = np.finfo(x.dtype)
    k = (x.bits() - int(np.array(0.5**0.5, x.dtype).view(f"int{info.bits}"))).apply("right_shift", info.nmant)
    m = (x.bits() - k.apply("left_shift", info.nmant)).bits()
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / (2 * n + 1) for n in range(5 if x.dtype == "float32" else 11)])
    result = fma(k.converted(x.dtype), _LOG_2, s * series)
    result = where(x < float(info.tiny), where(x < 0, x.like(math.nan), -math.inf), result)
    return where(x < math.inf, result, x)


def _log1p(x: Scalar) -> Scalar:
    """`log(u) x / (u - 1)` for the rounded `u = 1 + x`, whose last factor undoes that rounding."""
    u = x + 1
    return where(u.equals(1) | x.equals(math.inf), x, _log(u) * (x / (u - 1)))


def _power(x: Scalar, y: Scalar) -> Scalar:
    """`exp(y log|x|)`, with C's special cases. It loses `|y log x|` units in the last place."""
    result = where(y.equals(0) | abs(x).equals(1), x.like(1), _exp(y * _log(abs(x))))
    whole = y.apply("floor").equals(y)
    odd = whole & ((y * 0.5).apply("floor") < y * 0.5)
    result = where(odd, result.with_sign_of(x), result)
    return where((x < 0) & ~whole & (abs(x) < math.inf), x.like(math.nan), result)


def _cbrt(x: Scalar) -> Scalar:
    """By the logarithm, and one step of Newton's method."""
    size = abs(x)
    root = _exp(_log(size) * (1 / 3))
    better = root + (size / (root * root) - root) * (1 / 3)
    return where((root > 0) & (root < math.inf), better, root).with_sign_of(x)


def _fmod(x: Scalar, y: Scalar) -> Scalar:
    """Takes whole multiples away twice. That is exact up to quotients of 1e14 in float32, given a fused product."""
    rest = abs(x)
    for _ in range(2):
        rest = fma(-(rest / abs(y)).apply("floor"), abs(y), rest)
    rest = where(rest < 0, rest + abs(y), rest)
    return where(abs(x) < abs(y), x, rest.with_sign_of(x))


def _sinh(x: Scalar) -> Scalar:
    """`(t + t / (t + 1)) / 2` with `t = exp|x| - 1`."""
    t = _expm1(abs(x))
    return ((t + where(t < math.inf, t / (t + 1), 1)) * 0.5).with_sign_of(x)


def _cosh(x: Scalar) -> Scalar:
    growth = _exp(abs(x))
    return (growth + 1 / growth) * 0.5


def _tanh(x: Scalar) -> Scalar:
    """`t / (t + 2)` with `t = exp(2 |x|) - 1`. Beyond 20 it rounds to 1."""
    t = _expm1(abs(x).clamp(0, 20) * 2)
    return (t / (t + 2)).with_sign_of(x)


def _arcsinh(x: Scalar) -> Scalar:
    """`log(|x| + sqrt(x^2 + 1))`, in forms that neither cancel near 0 nor overflow."""
    near = _log1p(abs(x) + x * x / ((x * x + 1).apply("sqrt") + 1))
    return where(abs(x) < 1e9, near, _log(abs(x)) + _LOG_2).with_sign_of(x)


def _arccosh(x: Scalar) -> Scalar:
    """`log(x + sqrt(x^2 - 1))`, likewise."""
    near = _log1p(x - 1 + ((x - 1) * (x + 1)).apply("sqrt"))
    return where(x < 1, x.like(math.nan), where(x < 1e9, near, _log(x) + _LOG_2))


def _other_side(x: Scalar) -> Scalar:
    """`sqrt(1 - x^2)`."""
    return ((1 - x) * (x + 1)).apply("sqrt")


_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "sin": functools.partial(_circular, "sin"),
    "cos": functools.partial(_circular, "cos"),
    "tan": lambda x: _circular("sin", x) / _circular("cos", x),
    "arctan2": _arctan2,
    "arctan": lambda x: _arctan2(x, x.like(1)),
    "arcsin": lambda x: _arctan2(x, _other_side(x)),
    "arccos": lambda x: _arctan2(_other_side(x), x),
    "exp": _exp,
    "expm1": _expm1,
    "exp2": _exp2,
    "log": _log,
    "log1p": _log1p,
    "power": _power,
    "cbrt": _cbrt,
    "fmod": _fmod,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda x: (_log1p(abs(x) * 2 / (1 - abs(x))) * 0.5).with_sign_of(x),
}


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
