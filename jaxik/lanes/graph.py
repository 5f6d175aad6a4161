"""Programs as graphs of scalar operations, simplified as they are built.

Equal nodes are shared and constants are folded, including `0 * x` and `x - x`. That is what makes the zeros of a
kinematic tree and of forward-mode autodiff vanish. It also hides a NaN in `x`, so test inputs for finiteness directly.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

# The elementwise operations, by their name in both `numpy` and `jax.numpy`.
COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
COMMUTATIVE = frozenset({"add", "multiply", "equal", "not_equal", "bitwise_and", "bitwise_or", "bitwise_xor"})
DTYPES = frozenset({"bool", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))})
MAX_NODES = 2_000_000  # a gigabyte while it is built. The gradient of a humanoid's step among contacts makes 1,100,000


class Unsupported(Exception):
    """A program that this back end cannot run. The message says why."""


class Oversized(Unsupported):
    """A program that is too long for a kernel, and so is slow without one even for a single problem."""


class Unavailable(Unsupported):
    """A back end that can run no new program in this process."""


class Node:
    """One scalar. Beside the elementwise operations, `op` may be:

    - `const`, whose `value` is a NumPy scalar;
    - `input`, whose `value` is (operand, offset);
    - `lookup`, at the offset `args[0]` of the operand, or the tuple of constants, in `value`;
    - `state` and `result`, whose `value` is (region, index): that entry of its state inside, and after, the region.

    A node is `uniform` if all lanes that run in lockstep have the same value. Only such lanes have three more:

    - `entry`, of a shared operand at the uniform offset `args[0] + value[1]`, where `value[0]` is the operand;
    - `choice`, of `args[1:]` by the uniform index `args[0]`;
    - `placed`, the next state of an array's element: `args[1]` if the uniform `args[0]` is its index. Its `value` is
      (the array's number in its region, its length, that index).
    """

    __slots__ = ("args", "dtype", "id", "op", "pinned", "region", "uniform", "value")

    def __init__(self, id: int, op: str, dtype: str, args: tuple[Node, ...], value: Any, region: Region) -> None:
        self.id = id
        self.op = op
        self.dtype = dtype
        self.args = args
        self.value = value
        self.region = region
        self.uniform = op == "const"
        self.pinned = False  # whether it was made in the order in which it is best run

    @property
    def key(self) -> Any:
        """What names the place of its value: a region's result is its last state."""
        return self.value if self.op in ("state", "result") else self


class Region:
    """A loop: a state that starts as `first` and becomes `next` for as long as its entry 0 is true.

    A branch is a region that runs at most once, and the whole program is the region without a parent.
    """

    def __init__(self, parent: Region | None, *, repeats: bool) -> None:
        self.parent = parent
        self.repeats = repeats
        self.open = True
        self.counted = False  # whether entry 1 is a uniform counter, so that all lanes leave together
        self.id = 0
        self.depth: int = parent.depth + 1 if parent else 0
        # Work moves out of loops that it does not depend on, but stays in a branch, which exists to skip it.
        self.floor: Region = parent.floor if parent and repeats else self
        self.first: Sequence[Node] = ()
        self.next: Sequence[Node] = ()


class Graph:
    """Builds nodes. Each arithmetic method returns an existing node where it can.

    For lanes that run in `lockstep`, that names the operands which they share.
    """

    fused = False  # whether it will run as one kernel, in which a branch skips work

    def __init__(self, lockstep: Collection[int] | None = None) -> None:
        self.lockstep = lockstep
        self.calls: dict[Any, Any] = {}  # the results of functions with loops, which equal nodes alone would not share
        self.root = self.region = Region(None, repeats=False)
        self.size = 0
        self._known: dict[Any, Node] = {}

    def node(self, op: str, dtype: str, args: tuple[Node, ...] = (), value: Any = None) -> Node:
        """The node with exactly this content."""
        key = (op, dtype, args, value)
        found = self._known.get(key)
        if found is None or not found.region.open:
            region = self.region.floor if args else self.root
            uniform = self.lockstep is not None
            for arg in args:
                uniform = uniform and arg.uniform
                if arg.region.depth > region.depth:
                    region = arg.region
            found = self._known[key] = self._new(op, dtype, args, value, region)
            if uniform and op == "input":
                uniform = self.is_shared(value[0])
            found.uniform = uniform and (op != "lookup" or isinstance(value, tuple))
        return found

    def is_shared(self, operand: int) -> bool:
        """Whether lanes in lockstep all read the same copy of it."""
        return self.lockstep is not None and operand in self.lockstep

    def _new(self, op: str, dtype: str, args: tuple[Node, ...], value: Any, region: Region) -> Node:
        self.size += 1
        if self.size > MAX_NODES:
            raise Oversized(f"it has more than {MAX_NODES:,} scalar operations")
        return Node(self.size, op, dtype, args, value, region)

    def const(self, value: Any, dtype: str) -> Node:
        """A constant. There is one zero: its sign is dropped."""
        found = self._known.get((value, dtype))
        if found is None:
            scalar = np.asarray(value or 0).astype(dtype)[()]
            key = (scalar if scalar == scalar else "nan", dtype)
            found = self._known.get(key) or self._new("const", dtype, (), scalar, self.root)
            self._known[key] = found
        return found

    def apply(self, op: str, *args: Node) -> Node:
        """The elementwise operation with this NumPy name."""
        return self._apply(op, args)

    def _apply(self, op: str, args: tuple[Node, ...]) -> Node:
        dtype = "bool" if op in COMPARISONS else args[0].dtype
        if args[0].op == "const" and args[-1].op == "const":
            return self.const(getattr(np, op)(*(arg.value for arg in args)), dtype)
        if op in COMMUTATIVE and args[0].id > args[1].id:
            args = args[::-1]
        return self.node(op, dtype, args)

    def negative(self, a: Node) -> Node:
        """-a. Signs are kept outermost, so that products and sums that differ only in sign are shared."""
        return a.args[0] if a.op == "negative" else self._apply("negative", (a,))

    def add(self, a: Node, b: Node) -> Node:
        """a + b."""
        if a.op == "const" and a.value == 0:
            return b
        if b.op == "const" and b.value == 0:
            return a
        if b.op == "negative":
            return self.subtract(a, b.args[0])
        if a.op == "negative":
            return self.subtract(b, a.args[0])
        return self._apply("add", (a, b))

    def subtract(self, a: Node, b: Node) -> Node:
        """a - b."""
        if b.op == "const" and b.value == 0:
            return a
        if a.op == "const" and a.value == 0:
            return self.negative(b)
        if a is b:
            return self.const(0, a.dtype)
        if b.op == "negative":
            return self.add(a, b.args[0])
        if a.op == "negative":
            return self.negative(self.add(a.args[0], b))
        return self._apply("subtract", (a, b))

    def multiply(self, a: Node, b: Node) -> Node:
        """a * b."""
        if b.op == "const":
            a, b = reversed((a, b))
        if a.op == "const":
            if a.value == 0:
                return a
            if a.value == 1:
                return b
            if a.value < 0 and b.op != "const" and a.dtype[0] == "f":
                return self.negative(self.multiply(self.negative(a), b))
        if a.op == "negative":
            return self.negative(self.multiply(a.args[0], b))
        if b.op == "negative":
            return self.negative(self.multiply(a, b.args[0]))
        return self._apply("multiply", (a, b))

    def divide(self, a: Node, b: Node) -> Node:
        """a / b, for floats."""
        if b.op == "const" and 1e-30 < abs(b.value) < 1e30:
            return self.multiply(a, self.const(1 / b.value, b.dtype))
        return a if a.op == "const" and a.value == 0 and b.op != "const" else self.apply("divide", a, b)

    def both(self, a: Node, b: Node) -> Node:
        """a & b."""
        if a.dtype == "bool" and "const" in (a.op, b.op):
            return self.where(*((a, b, a) if a.op == "const" else (b, a, b)))
        return a if a is b else self.apply("bitwise_and", a, b)

    def either(self, a: Node, b: Node) -> Node:
        """a | b."""
        if a.dtype == "bool" and "const" in (a.op, b.op):
            return self.where(*((a, a, b) if a.op == "const" else (b, b, a)))
        return a if a is b else self.apply("bitwise_or", a, b)

    def where(self, test: Node, a: Node, b: Node) -> Node:
        """a if test, else b."""
        if test.op == "const":
            return a if test.value else b
        if test.op == "invert":
            return self.where(test.args[0], b, a)
        return a if a is b else self.node("where", a.dtype, (test, a, b))

    def extreme(self, op: str, a: Node, b: Node) -> Node:
        """The "maximum" or "minimum" of a and b; NaN if either is."""
        if a.dtype == "bool":
            return self.either(a, b) if op == "maximum" else self.both(a, b)
        return a if a is b else self.apply(op, a, b)

    def clamp(self, a: Node, low: float, high: float) -> Node:
        """a within constant bounds."""
        raised = self.extreme("maximum", a, self.const(low, a.dtype))
        return self.extreme("minimum", raised, self.const(high, a.dtype))

    def convert(self, a: Node, dtype: str) -> Node:
        """a in another type. Floats saturate as integers, and NaN becomes 0."""
        if dtype not in DTYPES:
            raise Unsupported(f"it computes in {dtype}")
        if a.dtype == dtype:
            return a
        if dtype == "bool":
            return self.apply("not_equal", a, self.const(0, a.dtype))
        if a.dtype == "bool":
            return self.where(a, self.const(1, dtype), self.const(0, dtype))
        if a.op == "const" and (a.dtype[0] != "f" or dtype[0] == "f" or 0 <= a.value < 128):
            return self.const(a.value.astype(dtype), dtype)
        return self.node("convert", dtype, (a,))

    @contextlib.contextmanager
    def inside(self, first: Sequence[Node], *, repeats: bool) -> Iterator[Region]:
        """Build the body of a region. The caller sets its `next`, and then asks for its `results`."""
        outer = self.region
        region = Region(self.region, repeats=repeats)
        self.region = region
        region.first = first
        try:
            yield region
        finally:
            self.size += 1
            self.region = outer
            region.open = False
            region.id = self.size

    def state(self, region: Region) -> list[Node]:
        """The state as the body of `region` finds it."""
        state = [self._new("state", x.dtype, (), (region, i), region) for i, x in enumerate(region.first)]
        if region.counted:
            state[1].uniform = True
        return state

    def results(self, region: Region) -> list[Node]:
        """The state that `region` leaves."""
        return [
            first
            if last is first or (last.op == "state" and last.value == (region, i))
            else self._new("result", first.dtype, (), (region, i), self.region)
            for i, (first, last) in enumerate(zip(region.first, region.next, strict=True))
        ]
