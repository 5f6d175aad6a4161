"""JAX's primitives that move, index and reduce arrays, on arrays of scalar nodes."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxik.lanes import arrays
from jaxik.lanes.arrays import Value, each, fold, nodes, rearranged
from jaxik.lanes.graph import Graph, Node

_TILE = 4  # rows and columns of a matrix product, whose sums and factors fill 24 registers
_TILED = 16  # along every side of a product, from which on its factors would not stay in registers

# Each takes the graph, the type and shape of the first result, the operands, and the primitive's parameters.
RULES: dict[str, Callable[..., Any]] = {}


def _moving(name: str, move: Callable[..., Any]) -> None:
    RULES[name] = lambda graph, out, x, **params: rearranged(x, lambda array: move(array, out.shape, params))


def _broadcast(x: np.ndarray, shape: tuple[int, ...], params: dict[str, Any]) -> np.ndarray:
    if not x.ndim:
        return np.full(shape, x)
    sizes = dict(zip(params["broadcast_dimensions"], x.shape, strict=True))
    x = x.transpose(np.argsort(params["broadcast_dimensions"]).astype(int))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Any, _: Any, p: dict[str, Any]) -> np.ndarray:
    return x[(*map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim), ...)]


_moving("broadcast_in_dim", _broadcast)
_moving("slice", _slice)
_moving("reshape", lambda x, shape, p: (x.transpose(p["dimensions"]) if p.get("dimensions") else x).reshape(shape))
_moving("squeeze", lambda x, shape, p: x.reshape(shape))
_moving("transpose", lambda x, shape, p: x.transpose(p["permutation"]))
_moving("rev", lambda x, shape, p: np.flip(x, p["dimensions"]))
_moving("tile", lambda x, shape, p: np.tile(x, p["reps"]))
for _name in "stop_gradient", "copy", "copy_p", "name", "pvary", "reshard", "sharding_constraint", "real":
    _moving(_name, lambda x, shape, p: x)


def _rule(*names: str, **fixed: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, functools.partial(function, **fixed)))
        return function

    return register


@_rule("optimization_barrier", "device_put")
def _identity(graph: Graph, out: Any, *values: Value, **_: Any) -> list[Value]:
    return list(values)


@_rule("iota")
def _iota(graph: Graph, out: Any, *, dimension: int, **_: Any) -> np.ndarray:
    return arrays.constant(graph, np.indices(out.shape)[dimension], out.dtype)


@_rule("empty", "empty2")
def _empty(graph: Graph, out: Any, **_: Any) -> np.ndarray:
    return arrays.constant(graph, np.zeros(out.shape), out.dtype)


@_rule("concatenate")
def _concatenate(graph: Graph, out: Any, *values: Value, dimension: int) -> np.ndarray:
    return np.concatenate([nodes(graph, value) for value in values], dimension)


@_rule("stack")
def _stack(graph: Graph, out: Any, *values: Value, axis: int) -> np.ndarray:
    return np.stack([nodes(graph, value) for value in values], axis)


@_rule("unstack")
def _unstack(graph: Graph, out: Any, x: Value, *, axis: int) -> list[Value]:
    return [rearranged(x, operator.itemgetter((*[slice(None)] * axis, i, ...))) for i in range(x.shape[axis])]


@_rule("split")
def _split(graph: Graph, out: Any, x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    pieces = np.split(np.arange(x.shape[axis]), np.cumsum(sizes)[:-1])
    return [rearranged(x, functools.partial(np.take, indices=piece, axis=axis)) for piece in pieces]


@_rule("pad")
def _pad(graph: Graph, out: Any, x: Value, fill: Value, *, padding_config: Any) -> np.ndarray:
    result = np.full(out.shape, nodes(graph, fill)[()], object)
    x = nodes(graph, x)
    places = [low + np.arange(n) * (1 + gap) for n, (low, _, gap) in zip(x.shape, padding_config, strict=True)]
    kept = [(place >= 0) & (place < n) for place, n in zip(places, out.shape, strict=True)]
    result[np.ix_(*(place[keep] for place, keep in zip(places, kept, strict=True)))] = x[np.ix_(*kept)]
    return result


def _combiner(graph: Graph, kind: str) -> Callable[[Node, Node], Node]:
    if kind in ("max", "min"):
        return functools.partial(graph.extreme, f"{kind}imum")
    combiners = {"sum": graph.add, "sub": graph.subtract, "prod": graph.multiply, "and": graph.both, "or": graph.either}
    return combiners.get(kind, lambda old, new: new)


def _reduce(graph: Graph, out: Any, x: Value, *, kind: str, axes: Sequence[int], **_: Any) -> np.ndarray:
    empty = {"prod": 1, "and": 1, "max": -np.inf, "min": np.inf}.get(kind, 0)
    return fold(_combiner(graph, kind), nodes(graph, x), axes, graph.const(empty, arrays.dtype_name(out.dtype)))


def _accumulate(graph: Graph, out: Any, x: Value, *, kind: str, axis: int, reverse: bool) -> np.ndarray:
    flip = (lambda array: np.flip(array, axis)) if reverse else (lambda array: array)
    return flip(np.frompyfunc(_combiner(graph, kind), 2, 1).accumulate(flip(nodes(graph, x)), axis))


for _kind in "sum", "prod", "max", "min", "and", "or":
    _rule(f"reduce_{_kind}", kind=_kind)(_reduce)
    _rule(f"cum{_kind}", kind=_kind)(_accumulate)


@_rule("argmin", sign=1)
@_rule("argmax", sign=-1)
def _position(graph: Graph, out: Any, x: Value, *, sign: int, axes: Sequence[int], **_: Any) -> np.ndarray:
    def first_extreme(row: list[Node]) -> Node:
        best = row[0]
        where = graph.const(0, str(out.dtype))
        for i, node in enumerate(row[1:], 1):
            if node.dtype == "bool":
                node = graph.convert(node, "int32")
                best = graph.convert(best, "int32")
            keeps = graph.apply("less_equal", *(best, node)[::sign])
            keeps = graph.either(keeps, graph.apply("not_equal", best, best))  # the first NaN wins
            best = graph.where(keeps, best, node)
            where = graph.where(keeps, where, graph.const(i, where.dtype))
        return where

    array = np.moveaxis(nodes(graph, x), axes[0], -1)
    return arrays.pack([first_extreme(row) for row in array.reshape(-1, array.shape[-1]).tolist()], out.shape)


@_rule("dot_general")
def _dot(graph: Graph, out: Any, *operands: Value, dimension_numbers: Any, **_: Any) -> np.ndarray:
    dtype = arrays.dtype_name(out.dtype)
    sides = []
    for value, summed, batch in zip(operands, *dimension_numbers, strict=True):
        array = nodes(graph, value)
        if array.size and array.flat[0].dtype != dtype:
            array = each(lambda node: graph.convert(node, dtype), array)
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        sizes = [int(np.prod([array.shape[axis] for axis in axes])) for axes in (batch, free, summed)]
        sides.append(array.transpose(*batch, *free, *summed).reshape(sizes).tolist())
    zero = graph.const(0, dtype)

    def nonzero(rows: list[list[Node]]) -> list[dict[int, Node]]:
        return [{k: node for k, node in enumerate(row) if node is not zero} for row in rows]

    sums = []
    for left, right in zip(*(map(nonzero, side) for side in sides), strict=True):
        if min(len(left), len(right), len(sides[0][0][0]) if left else 0) >= _TILED:
            sums += _in_tiles(graph, left, right, zero)
            continue
        for row in left:
            for column in right:
                products = [graph.multiply(node, column[k]) for k, node in row.items() if k in column]
                sums.append(functools.reduce(graph.add, products, zero))
    return arrays.pack(sums, out.shape)


def _in_tiles(graph: Graph, left: list[dict[int, Node]], right: list[dict[int, Node]], zero: Node) -> list[Node]:
    """The same sums, a few rows and columns side by side, so that each factor is loaded once for several products."""
    sums = [[zero] * len(right) for _ in left]
    tiles = (
        [range(start, min(start + _TILE, len(side))) for start in range(0, len(side), _TILE)] for side in (left, right)
    )
    for rows, columns in itertools.product(*tiles):
        for k in sorted({k for i in rows for k in left[i]} & {k for j in columns for k in right[j]}):
            factors = [(j, right[j][k]) for j in columns if k in right[j]]
            for i in rows:
                for j, factor in factors if k in left[i] else ():
                    total = sums[i][j] = graph.add(sums[i][j], graph.multiply(left[i][k], factor))
                    total = total.args[0] if total.op == "negative" else total
                    total.pinned |= total.op != "multiply"
    return [total for row in sums for total in row]


@_rule("dynamic_slice")
def _dynamic_slice(graph: Graph, out: Any, x: Value, *starts: Value, **_: Any) -> Value:
    corner = arrays.clamped(graph, [arrays.scalar(graph, start) for start in starts], x.shape, out.shape)
    return arrays.window(graph, x, corner, out.shape)


@_rule("dynamic_update_slice")
def _dynamic_update_slice(graph: Graph, out: Any, x: Value, block: Value, *starts: Value) -> np.ndarray:
    result = nodes(graph, x).copy()
    corner = arrays.clamped(graph, [arrays.scalar(graph, start) for start in starts], x.shape, block.shape)
    arrays.write(graph, result, corner, nodes(graph, block), _combiner(graph, "set"), graph.const(True, "bool"))
    return result


def _corners(
    graph: Graph,
    indices: Value,
    axes: Sequence[int],
    batched: Any,
    shape: Sequence[int],
    sizes: Sequence[int],
    mode: Any,
) -> Any:
    """For each index of a gather or scatter: its position, the start of its window, and whether that counts."""
    indices = nodes(graph, indices)
    for position in np.ndindex(indices.shape[:-1]):
        starts = [graph.const(0, "int32")] * len(shape)
        for axis, node in zip(axes, indices[position], strict=True):
            starts[axis] = graph.convert(node, "int32")
        for axis, index_axis in batched:
            starts[axis] = graph.const(position[index_axis], "int32")
        corner = arrays.clamped(graph, starts, shape, sizes)
        counts = graph.const(True, "bool")
        if mode.name == "FILL_OR_DROP":
            for asked, fitting in zip(starts, corner, strict=True):
                counts = graph.both(counts, graph.apply("equal", asked, fitting))
        yield position, corner, counts


def _fixed_windows(
    indices: np.ndarray, axes: Sequence[int], batched: Any, shape: Sequence[int], sizes: Sequence[int]
) -> tuple[np.ndarray, ...] | None:
    """The NumPy index (positions, *sizes) of all windows at once, if their starts are constants at which they fit."""
    if batched or not indices.size or any(node.op != "const" for node in indices.flat):
        return None
    starts = np.zeros((indices.size // len(axes), len(shape)), int)
    starts[:, list(axes)] = np.reshape([node.value for node in indices.flat], (-1, len(axes)))
    if (starts < 0).any() or (starts + sizes > shape).any():
        return None
    return tuple(np.add.outer(start, offsets) for start, offsets in zip(starts.T, np.indices(sizes), strict=True))


@_rule("gather")
def _gather(
    graph: Graph, out: Any, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, **p: Any
) -> np.ndarray:
    d = dimension_numbers
    result = np.empty(out.shape, object)
    blocks = np.moveaxis(result, d.offset_dims, range(-len(d.offset_dims), 0))
    batched = list(zip(d.operand_batching_dims, d.start_indices_batching_dims, strict=True))
    index = _fixed_windows(nodes(graph, indices), d.start_index_map, batched, x.shape, slice_sizes)
    if index is not None:
        blocks[...] = nodes(graph, rearranged(x, operator.itemgetter(index))).reshape(blocks.shape)
        return result
    for position, corner, counts in _corners(graph, indices, d.start_index_map, batched, x.shape, slice_sizes, mode):
        block = nodes(graph, arrays.window(graph, x, corner, slice_sizes)).reshape(blocks.shape[len(position) :])
        if counts.op != "const" or not counts.value:
            fill = arrays.constant(graph, p["fill_value"], out.dtype)
            block = each(functools.partial(graph.where, counts), block, fill)
        blocks[(*position, ...)] = block
    return result


@_rule("scatter", kind="set")
@_rule("scatter-add", "scatter_add", kind="sum")
@_rule("scatter-sub", "scatter_sub", kind="sub")
@_rule("scatter-mul", "scatter_mul", kind="prod")
@_rule("scatter-min", "scatter_min", kind="min")
@_rule("scatter-max", "scatter_max", kind="max")
def _scatter(
    graph: Graph, out: Any, x: Value, indices: Value, updates: Value, *, kind: str, dimension_numbers: Any, **p: Any
) -> np.ndarray:
    d = dimension_numbers
    result = nodes(graph, x).copy()
    blocks = np.moveaxis(nodes(graph, updates), d.update_window_dims, range(-len(d.update_window_dims), 0))
    lengths = iter(updates.shape[axis] for axis in d.update_window_dims)
    single = (*d.inserted_window_dims, *d.operand_batching_dims)
    sizes = [1 if axis in single else next(lengths) for axis in range(result.ndim)]
    batched = list(zip(d.operand_batching_dims, d.scatter_indices_batching_dims, strict=True))
    index = _fixed_windows(nodes(graph, indices), d.scatter_dims_to_operand_dims, batched, x.shape, sizes)
    if index is not None:
        np.frompyfunc(_combiner(graph, kind), 2, 1).at(result, index, blocks.reshape(index[0].shape))
        return result
    corners = _corners(graph, indices, d.scatter_dims_to_operand_dims, batched, x.shape, sizes, p["mode"])
    for position, corner, counts in corners:
        arrays.write(graph, result, corner, blocks[(*position, ...)].reshape(sizes), _combiner(graph, kind), counts)
    return result
