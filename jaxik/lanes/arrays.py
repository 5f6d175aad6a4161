"""Arrays of scalar nodes, and the ways to index them by other nodes."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxik.lanes.graph import DTYPES, Graph, Node, Unsupported

_REPETITIVE = 64  # elements, beyond which an array is likely to be mostly zeros, or a broadcast
_COPIED = 420  # elements of a table, as a scene of 32 solids has, which then take 27 kB of a CPU's cache


@dataclasses.dataclass(frozen=True)
class Stored:
    """Elements of an operand, at `base + offsets`, that no one has read yet. A large table thus costs no nodes.

    With a `gate`, they are zeros where that is false.
    """

    operand: int
    dtype: str
    offsets: np.ndarray
    base: Node | None = None
    gate: Node | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offsets.shape


Value = np.ndarray | Stored


@functools.cache
def dtype_name(dtype: Any) -> str:
    """The name of a dtype that graphs can hold."""
    if (name := str(dtype)) not in DTYPES:
        raise Unsupported(f"it computes in {name}")
    return name


def pack(items: Sequence[Node], shape: tuple[int, ...]) -> np.ndarray:
    """An array of these nodes."""
    return np.fromiter(items, object, len(items)).reshape(shape)


def constant(graph: Graph, array: Any, dtype: Any) -> np.ndarray:
    """The nodes of a constant array."""
    name = dtype_name(dtype)
    array = np.asarray(array)
    if not array.ndim:
        return np.array(graph.const(array.item(), name), object)
    return pack(list(map(graph.const, array.ravel().tolist(), itertools.repeat(name))), array.shape)


def nodes(graph: Graph, value: Value) -> np.ndarray:
    """`value` as nodes, read from its operand if it has not been."""
    if not isinstance(value, Stored):
        return value
    if (gate := value.gate) is not None:
        zero = graph.const(0, value.dtype)
        return each(lambda x: graph.where(gate, x, zero), nodes(graph, dataclasses.replace(value, gate=None)))
    offsets = value.offsets.ravel().tolist()
    base = value.base
    if base is None:
        return pack([graph.node("input", value.dtype, (), (value.operand, i)) for i in offsets], value.shape)
    if base.uniform and graph.is_shared(value.operand):
        return pack([graph.node("entry", value.dtype, (base,), (value.operand, i)) for i in offsets], value.shape)
    places = [graph.add(base, graph.const(i, "int32")) for i in offsets]
    return pack([graph.node("lookup", value.dtype, (place,), value.operand) for place in places], value.shape)


def scalar(graph: Graph, value: Value) -> Node:
    """The one node of `value`."""
    return nodes(graph, value).item()


def rearranged(value: Value, move: Callable[[Any], Any]) -> Value:
    """`value` after a NumPy function that only moves elements."""
    if isinstance(value, Stored):
        return dataclasses.replace(value, offsets=np.asarray(move(value.offsets)))
    return np.asarray(move(value), object)


def each(function: Callable[..., Node], *arrays: np.ndarray) -> np.ndarray:
    """`function` of the elements, with broadcasting."""
    if len(arrays) > 60:  # more than NumPy's ufuncs take
        raise Unsupported(f"one of its operations has {len(arrays)} operands")
    if any(array.size > _REPETITIVE for array in arrays):
        function = functools.cache(function)
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def fold(function: Callable[[Node, Node], Node], array: np.ndarray, axes: Sequence[int], empty: Node) -> np.ndarray:
    """`array` reduced over `axes`, from left to right."""
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    shape = tuple(array.shape[axis] for axis in kept)
    rows = array.transpose(*kept, *axes).reshape(int(np.prod(shape)), -1 if array.size else 0).tolist()
    return pack([functools.reduce(function, row) if row else empty for row in rows], shape)


def pick(graph: Graph, value: Value, index: Node) -> Value:
    """`value[index]`, for an int32 `index` within range."""
    if index.op == "const" or value.shape[0] == 1:
        return rearranged(value, lambda x: x[int(index.value) if index.op == "const" else 0, ...])
    if isinstance(value, Stored) and value.offsets.size and not _worth_copying(graph, value, index):
        steps = np.diff(value.offsets, axis=0)
        if (steps == steps.flat[0]).all():
            shift = graph.multiply(index, graph.const(int(steps.flat[0]), "int32"))
            base = shift if value.base is None else graph.add(value.base, shift)
            return dataclasses.replace(value, offsets=value.offsets[0, ...], base=None if base.op == "const" else base)
    array = nodes(graph, value)

    def choose(options: list[Node]) -> Node:
        distinct = len(set(options))
        direct = index.uniform and distinct > 1 and len(options) > 2
        if (direct or distinct > 4) and all(option.op == "const" for option in options):
            return graph.node("lookup", options[0].dtype, (index,), tuple(options))
        if direct:
            return graph.node("choice", options[0].dtype, (index, *options))
        chosen = options[0]
        for i, option in enumerate(options[1:], 1):
            chosen = graph.where(graph.apply("equal", index, graph.const(i, "int32")), option, chosen)
        return chosen

    return pack([choose(options) for options in array.reshape(len(array), -1).T.tolist()], array.shape[1:])


def _worth_copying(graph: Graph, table: Stored, index: Node) -> bool:
    """Whether each lane has its own small table, which a loop reads in lockstep. A look-up would go lane by lane."""
    own = table.base is None and not graph.is_shared(table.operand)
    return index.uniform and own and table.offsets.size <= _COPIED


def clamped(graph: Graph, starts: Sequence[Node], shape: Sequence[int], sizes: Sequence[int]) -> list[Node]:
    """The int32 starts nearest to `starts` at which a window of `sizes` fits in `shape`."""
    return [
        graph.clamp(graph.convert(start, "int32"), 0, n - size) if n > size else graph.const(0, "int32")
        for start, n, size in zip(starts, shape, sizes, strict=True)
    ]


def window(graph: Graph, value: Value, starts: Sequence[Node], sizes: Sequence[int]) -> Value:
    """The block of `sizes` at `starts`, where it fits."""
    fixed = [
        slice(s.value, s.value + n) if s.op == "const" else slice(None) for s, n in zip(starts, sizes, strict=True)
    ]
    value = rearranged(value, lambda x: x[(*fixed, ...)])
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if start.op != "const":
            value = pick(graph, rearranged(value, functools.partial(_windows, axis=axis, size=size)), start)
    return value


def _windows(array: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Every window along `axis`, stacked on a new first axis."""
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(array, size, axis), (axis, -1), (0, axis + 1))


def write(
    graph: Graph,
    array: np.ndarray,
    starts: Sequence[Node],
    block: np.ndarray,
    combine: Callable[[Node, Node], Node],
    allowed: Node,
) -> None:
    """Combine `block` into `array`, in place, at `starts`, where it fits; and only if `allowed`."""
    options = [
        [int(start.value)] if start.op == "const" else range(n - size + 1)
        for start, n, size in zip(starts, array.shape, block.shape, strict=True)
    ]
    for corner in itertools.product(*options):
        here = allowed
        for start, at in zip(starts, corner, strict=True):
            here = graph.both(here, graph.apply("equal", start, graph.const(at, "int32")))
        place: Any = (*(slice(at, at + size) for at, size in zip(corner, block.shape, strict=True)), ...)
        array[place] = each(functools.partial(graph.where, here), each(combine, array[place], block), array[place])
