"""JAX's elementwise primitives, as functions of scalar nodes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxik.lanes.graph import Graph, Node


def _numpy(op: str) -> Callable[..., Node]:
    return lambda graph, *args, **_: graph.apply(op, *args)


def _power(graph: Graph, x: Node, *, y: int) -> Node:
    if y <= 0:
        one = graph.const(1, x.dtype)
        return graph.divide(one, _power(graph, x, y=-y)) if y else one
    if y == 1:
        return x
    square = graph.multiply(root := _power(graph, x, y=y // 2), root)
    return graph.multiply(square, x) if y % 2 else square


def _pow(graph: Graph, x: Node, y: Node) -> Node:
    if y.op == "const" and float(y.value).is_integer() and abs(y.value) < 64:
        return _power(graph, x, y=int(y.value))
    return graph.apply("power", x, graph.convert(y, x.dtype))


def _remainder(graph: Graph, x: Node, y: Node) -> Node:
    if x.dtype[0] == "f":
        return graph.apply("fmod", x, y)
    return graph.subtract(x, graph.multiply(_divide(graph, x, y), y))


def _divide(graph: Graph, x: Node, y: Node) -> Node:
    if x.dtype[0] == "f":
        return graph.divide(x, y)
    # As in XLA, x / 0 is -1. Neither that nor the least integer over -1 may reach the processor, which would trap.
    zero, one, minus_one = (graph.const(k, x.dtype) for k in (0, 1, -1))
    by_zero = graph.apply("equal", y, zero)
    negates = graph.apply("equal", y, minus_one) if x.dtype[0] == "i" else graph.const(False, "bool")
    y = graph.where(graph.either(by_zero, negates), one, y)
    if x.op == y.op == "const":
        quotient = graph.const((x.value - np.fmod(x.value, y.value)) // y.value, x.dtype)
    else:
        quotient = graph.node("quotient", x.dtype, (x, y))
    return graph.where(by_zero, minus_one, graph.where(negates, graph.negative(x), quotient))


def _shift(graph: Graph, x: Node, count: Node, *, op: str, kind: str) -> Node:
    bits = np.dtype(x.dtype).itemsize * 8
    count = graph.convert(count, f"uint{bits}")
    most = graph.const(bits - 1, count.dtype)
    safe = graph.convert(graph.extreme("minimum", count, most), f"{kind}{bits}")
    shifted = graph.convert(graph.apply(op, graph.convert(x, safe.dtype), safe), x.dtype)
    return shifted if kind == "int" else graph.where(graph.apply("less", most, count), graph.const(0, x.dtype), shifted)


def _sign(graph: Graph, x: Node) -> Node:
    zero, one, minus_one = (graph.const(k, x.dtype) for k in (0, 1, -1))
    return graph.where(graph.apply("less", zero, x), one, graph.where(graph.apply("less", x, zero), minus_one, x))


def _round(graph: Graph, x: Node, *, rounding_method: Any) -> Node:
    even = graph.apply("rint", x)
    if rounding_method.name == "TO_NEAREST_EVEN":
        return even
    half = graph.const(0.5, x.dtype)
    tie = graph.apply("equal", graph.apply("abs", graph.subtract(x, even)), half)
    return graph.where(tie, graph.add(x, graph.multiply(_sign(graph, x), half)), even)


def _select(graph: Graph, which: Node, *cases: Node) -> Node:
    if which.dtype == "bool":
        return graph.where(which, cases[-1], cases[0])
    chosen = cases[0]
    for i, case in enumerate(cases[1:], 1):
        chosen = graph.where(graph.apply("less", which, graph.const(i, which.dtype)), chosen, case)
    return chosen


def _reciprocal(graph: Graph, x: Node) -> Node:
    return graph.divide(graph.const(1, x.dtype), x)


def _multiply(graph: Graph, x: Node, y: Node, *, out_dtype: Any = None) -> Node:
    if out_dtype is not None:
        x = graph.convert(x, str(out_dtype))
        y = graph.convert(y, str(out_dtype))
    return graph.multiply(x, y)


def _polynomial(graph: Graph, x: Node, *coefficients: Node, **_: Any) -> Node:
    return functools.reduce(lambda total, c: graph.add(graph.multiply(total, x), c), reversed(coefficients))


_SAME_NAME = "abs sqrt floor ceil sin cos tan sinh cosh tanh exp exp2 expm1 log log1p cbrt"
_OTHER_NAME = {
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    "xor": "bitwise_xor",
    "not": "invert",
}
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")

RULES: dict[str, Callable[..., Node]] = {
    **{name: _numpy(name) for name in _SAME_NAME.split()},
    **{name: _numpy(op) for name, op in _OTHER_NAME.items()},
    **{f"a{name}": _numpy(f"arc{name}") for name in _INVERSES},
    "add": Graph.add,
    "add_any": Graph.add,
    "sub": Graph.subtract,
    "mul": _multiply,
    "neg": Graph.negative,
    "and": Graph.both,
    "or": Graph.either,
    "div": _divide,
    "rem": _remainder,
    "pow": _pow,
    "integer_pow": _power,
    "sign": _sign,
    "round": _round,
    "select_n": _select,
    "square": lambda g, x: g.multiply(x, x),
    "one_minus_square": lambda g, x: g.multiply(g.add(g.const(1, x.dtype), x), g.subtract(g.const(1, x.dtype), x)),
    "fmuladd": lambda g, x, y, z: g.add(g.multiply(x, y), z),
    "polynomial": _polynomial,
    "log2": lambda g, x, **_: g.multiply(g.apply("log", x), g.const(1 / np.log(2), x.dtype)),
    "gt": lambda g, x, y: g.apply("less", y, x),
    "ge": lambda g, x, y: g.apply("less_equal", y, x),
    "max": lambda g, x, y: g.extreme("maximum", x, y),
    "min": lambda g, x, y: g.extreme("minimum", x, y),
    "clamp": lambda g, low, x, high: g.extreme("minimum", g.extreme("maximum", x, low), high),
    "rsqrt": lambda g, x, **_: _reciprocal(g, g.apply("sqrt", x)),
    "logistic": lambda g, x, **_: _reciprocal(g, g.add(g.const(1, x.dtype), g.apply("exp", g.negative(x)))),
    "is_finite": lambda g, x: g.apply("less", g.apply("abs", x), g.const(np.inf, x.dtype)),
    "convert_element_type": lambda g, x, *, new_dtype, **_: g.convert(x, str(new_dtype)),
    "shift_left": functools.partial(_shift, op="left_shift", kind="uint"),
    "shift_right_logical": functools.partial(_shift, op="right_shift", kind="uint"),
    "shift_right_arithmetic": functools.partial(_shift, op="right_shift", kind="int"),
}
