"""A node with Python's operators, so that a formula on nodes reads as one."""

from __future__ import annotations

from jaxik.lanes.graph import Graph, Node


class Scalar:
    """A node of a graph. A Python number beside it becomes a constant of its type."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph = graph
        self.node = node
        self.dtype = node.dtype

    def like(self, value: Scalar | float) -> Scalar:
        """`value`, which if it is a number takes this one's type."""
        return value if isinstance(value, Scalar) else self._of(self.graph.const(value, self.dtype))

    def apply(self, op: str, *others: Scalar | float) -> Scalar:
        """The elementwise operation with this NumPy name."""
        return self._of(self.graph.apply(op, self.node, *(self.like(other).node for other in others)))

    def clamp(self, low: float, high: float) -> Scalar:
        """Within constant bounds."""
        return self._of(self.graph.clamp(self.node, low, high))

    def converted(self, dtype: str) -> Scalar:
        """The same number in another type."""
        return self._of(self.graph.convert(self.node, dtype))

    def bits(self) -> Scalar:
        """A float's bits as an integer, or the reverse."""
        other = self.dtype.replace("float", "int") if self.dtype[0] == "f" else self.dtype.replace("int", "float")
        if self.node.op == "const":
            return self._of(self.graph.const(self.node.value.view(other), other))
        return self._of(self.graph.node("bitcast", other, (self.node,)))

    def with_sign_of(self, other: Scalar) -> Scalar:
        """This magnitude with the other's sign."""
        return self.apply("copysign", other)

    def equals(self, other: Scalar | float) -> Scalar:
        """`==`, which Python keeps for itself."""
        return self.apply("equal", other)

    def __add__(self, other: Scalar | float) -> Scalar:
        return self._of(self.graph.add(self.node, self.like(other).node))

    def __sub__(self, other: Scalar | float) -> Scalar:
        return self._of(self.graph.subtract(self.node, self.like(other).node))

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __mul__(self, other: Scalar | float) -> Scalar:
        return self._of(self.graph.multiply(self.node, self.like(other).node))

    def __truediv__(self, other: Scalar | float) -> Scalar:
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return self._of(self.graph.negative(self.node))

    def __abs__(self) -> Scalar:
        return self.apply("abs")

    def __lt__(self, other: Scalar | float) -> Scalar:
        return self.apply("less", other)

    def __gt__(self, other: Scalar | float) -> Scalar:
        return self.like(other) < self

    def __and__(self, other: Scalar) -> Scalar:
        return self._of(self.graph.both(self.node, other.node))

    def __or__(self, other: Scalar) -> Scalar:
        return self._of(self.graph.either(self.node, other.node))

    def __invert__(self) -> Scalar:
        return self.apply("invert")

    def _of(self, node: Node) -> Scalar:
        return Scalar(self.graph, node)


def fma(a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
    """`a b + c`, rounded once where the processor can."""
    return Scalar(a.graph, a.graph.node("fma", a.dtype, (a.node, a.like(b).node, a.like(c).node)))


def where(test: Scalar, a: Scalar, b: Scalar | float) -> Scalar:
    """`a` if `test`, else `b`."""
    return Scalar(a.graph, a.graph.where(test.node, a.node, a.like(b).node))
