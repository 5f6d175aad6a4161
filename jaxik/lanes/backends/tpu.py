"""The TPU's kernel: the graph replayed inside `pallas_call`, with each scalar a tile of 1,024 problems."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas
from jax.experimental.pallas import tpu

from jaxik._core.typing import Array
from jaxik.lanes.backends.elementary import ElementaryGraph
from jaxik.lanes.backends.interface import Backend, Role, Roles, Runner, refuse_other_types, result_shapes
from jaxik.lanes.backends.replay import Replay
from jaxik.lanes.flatten import flatten
from jaxik.lanes.graph import Node, Region, Unsupported
from jaxik.lanes.program import Program
from jaxik.lanes.schedule import Schedule

TILE = (8, 128)
LANES = TILE[0] * TILE[1]
_DTYPES = {"bool", "float32", "int32", "uint32"}
_MOST_TILES = 1500  # of operands and results, which at 4 kB each and two buffers must fit in 16 MB of vector memory
_MOST_SHARED = 65_536  # elements, which must fit in scalar memory
_MOST_CHOICES = 256  # of one look-up. A tile cannot be indexed, so every entry that might be meant is tried
_SIGN = np.int32(-(2**31))


def _build(interpret: bool, program: Program, roles: Roles) -> Runner:
    graph = ElementaryGraph()
    results = [result for result in flatten(graph, program.jaxpr) if result.size]
    schedule = Schedule(node for result in results for node in result.flat)
    refuse_other_types({node.dtype for node in schedule.uses}, _DTYPES)
    choices = {node: _possible(node.args[0]) for node in schedule.uses if node.op == "lookup"}
    reads = sorted(schedule.operands)
    sizes = {i: program.in_avals[i].size for i in reads}
    own = [i for i in reads if roles[i] is not Role.SHARED]
    if any(node.op == "quotient" and node.dtype == "uint32" for node in schedule.uses):
        raise Unsupported("it divides unsigned integers")
    if sum(sizes[i] for i in own) + sum(result.size for result in results) > _MOST_TILES:
        raise Unsupported(f"one problem takes and gives more than {_MOST_TILES:,} numbers")
    if sum(sizes[i] for i in reads if i not in own) > _MOST_SHARED:
        raise Unsupported(f"its problems share more than {_MOST_SHARED:,} numbers")

    def kernel(*references: Any) -> None:
        replay = _OnTiles(schedule, dict(zip(reads, references, strict=False)), choices)
        replay.run(graph.root)
        for reference, result in zip(references[len(reads) :], results, strict=True):
            for k, node in enumerate(result.flat):
                reference[k] = replay.carried(node)

    def run(operands: Sequence[Array], count: int, items: Array | None) -> list[Array]:
        tiles = -(-count // LANES)
        shapes = result_shapes(program, count)
        given = [_as_words(operands[i][items] if roles[i] is Role.INDEXED else operands[i]) for i in reads]
        tiled = pallas.pallas_call(
            kernel,
            # Unlike a `ShapeDtypeStruct`, this says that it varies over no axis of a `shard_map`.
            [jax.core.ShapedArray((x.shape[1], tiles * TILE[0], TILE[1]), _word(str(x.dtype))) for x in shapes],
            grid=(tiles,),
            in_specs=[_block(sizes[i]) if i in own else pallas.BlockSpec(memory_space=tpu.SMEM) for i in reads],
            out_specs=[_block(x.shape[1]) for x in shapes],
            compiler_params=tpu.CompilerParams(dimension_semantics=["parallel"]),
            interpret=interpret,
            name="jaxik_kernel",
        )(*(_in_tiles(x, tiles) if i in own else x for i, x in zip(reads, given, strict=True)))
        return [x.reshape(len(x), -1).T[:count].astype(like.dtype) for x, like in zip(tiled, shapes, strict=True)]

    def in_32_bits(operands: Sequence[Array], count: int, items: Array | None) -> list[Array]:
        with jax.enable_x64(False):  # or Python's integers would enter the kernel with 64
            return run(operands, count, items)

    return in_32_bits


def _word(dtype: str) -> str:
    """The type that holds a value in memory. Unsigned integers are held as their bits, and booleans as 0 or 1."""
    return dtype if dtype == "float32" else "int32"


def _as_words(x: Array) -> Array:
    return x.astype(_word(str(x.dtype)))


def _in_tiles(rows: Array, tiles: int) -> Array:
    """Rows (count, size) as (size, tiles * 8, 128). Spare lanes repeat the last problem."""
    return jnp.pad(rows, ((0, tiles * LANES - len(rows)), (0, 0)), mode="edge").T.reshape(-1, tiles * TILE[0], TILE[1])


def _block(size: int) -> pallas.BlockSpec:
    return pallas.BlockSpec((size, *TILE), lambda tile: (0, tile, 0))


def _possible(index: Node) -> Sequence[int]:
    """Every value that an offset may have. Flattening builds it from sums and products of clamped indices."""
    values: Sequence[int] | None = None
    constant = next((int(arg.value) for arg in index.args if arg.op == "const"), None)
    if index.op == "const":
        values = [int(index.value)]
    elif index.op == "minimum" and constant is not None:
        values = range(constant + 1)
    elif index.op == "negative":
        values = [-value for value in _possible(index.args[0])]
    elif index.op in ("add", "subtract", "multiply"):
        values = np.unique(getattr(np, index.op).outer(*map(_possible, index.args))).tolist()
    if values is None or len(values) > _MOST_CHOICES:
        raise Unsupported(f"it looks up a table of more than {_MOST_CHOICES} entries, such as a grid or a mesh")
    return values


class _OnTiles(Replay):
    """A boolean is a mask, except in memory and in a loop's state. An unsigned integer is an int32 of the same bits."""

    def __init__(self, schedule: Schedule, operands: dict[int, Any], choices: dict[Node, Sequence[int]]) -> None:
        super().__init__(schedule)
        self.operands = operands
        self.choices = choices
        self.leaves: dict[Any, Array] = {}
        position = sum(lax.broadcasted_iota("int32", TILE, axis) for axis in range(2))
        self.everywhere = position + pallas.program_id(0) >= 0

    def run_inner(self, region: Region, running: Array | None) -> None:
        outside = dict(self.leaves)  # what is first read inside a loop is not known after it
        super().run_inner(region, running)
        self.leaves = outside

    def leaf(self, node: Node) -> Array:
        if node.op == "input":
            return self._element(node.value[0], node.value[1], node.dtype)
        if node not in self.leaves:
            self.leaves[node] = self.unpacked(self.carried(node), node.dtype)
        return self.leaves[node]

    def carried(self, node: Node) -> Array:
        if node.op == "const":
            return lax.broadcast(node.value.astype(_word(node.dtype)), TILE)
        value = self.read(node)
        return lax.convert_element_type(value, "int32") if node.dtype == "bool" else value

    def first_carried(self, node: Node) -> Array:
        # Mosaic keeps a value that is the same in all lanes in another layout, which a loop cannot reconcile.
        value = self.carried(node)
        return lax.select(self.everywhere, value, lax.full_like(value, 0))

    def unpacked(self, carried: Array, dtype: str) -> Array:
        return lax.ne(carried, np.int32(0)) if dtype == "bool" else carried

    def any(self, mask: Array) -> Array:
        return mask.astype("float32").max() > 0

    def operation(self, node: Node, args: list[Array]) -> Array:
        given = node.args[-1].dtype
        if node.op == "lookup":
            return self._look_up(node, *args)
        if node.op == "convert":
            return _converted(args[0], given, node.dtype)
        if node.op == "bitcast":
            return lax.bitcast_convert_type(args[0], node.dtype)
        special = _ON_MASKS if given == "bool" else _UNSIGNED if given == "uint32" else {}
        return (special.get(node.op) or _OPERATIONS[node.op])(*args)

    def _element(self, operand: int, offset: int, dtype: str) -> Array:
        if (operand, offset) not in self.leaves:
            value = self.operands[operand][offset]
            self.leaves[operand, offset] = self.unpacked(value if value.ndim else lax.broadcast(value, TILE), dtype)
        return self.leaves[operand, offset]

    def _look_up(self, node: Node, offset: Array) -> Array:
        def entry(i: int) -> Array:
            return (
                self.leaf(node.value[i]) if isinstance(node.value, tuple) else self._element(node.value, i, node.dtype)
            )

        where = _ON_MASKS["where"] if node.dtype == "bool" else _OPERATIONS["where"]
        first, *others = self.choices[node]
        value = entry(first)
        for i in others:
            value = where(lax.eq(offset, np.int32(i)), entry(i), value)
        return value


def _converted(x: Array, given: str, wanted: str) -> Array:
    """Mosaic converts only between float32 and int32, so an unsigned integer goes in two parts."""
    if "float32" not in (given, wanted):
        return x
    if given == "uint32":
        return lax.shift_right_logical(x, np.int32(16)).astype(wanted) * 65536 + (x & 65535).astype(wanted)
    if wanted == "uint32":
        x = jnp.where(x > 0, x, 0)
        return jnp.where(x < 2.0**31, x.astype("int32"), (x - 2.0**31).astype("int32") ^ _SIGN)
    return x.astype(wanted)


def _copysign(x: Array, y: Array) -> Array:
    magnitude, sign = (lax.bitcast_convert_type(value, "int32") for value in (x, y))
    return lax.bitcast_convert_type(
        lax.bitwise_or(lax.bitwise_and(magnitude, ~_SIGN), lax.bitwise_and(sign, _SIGN)), "float32"
    )


def _flipped(x: Array) -> Array:
    """Maps the order of unsigned integers to that of signed ones, and back."""
    return lax.bitwise_xor(x, _SIGN)


_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{op: getattr(lax, op) for op in ("add", "abs", "sqrt", "floor", "ceil")},
    **{op: getattr(lax, op) for op in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    "subtract": lax.sub,
    "multiply": lax.mul,
    "divide": lax.div,
    "quotient": lax.div,
    "negative": lax.neg,
    "fma": lambda a, b, c: lax.add(lax.mul(a, b), c),
    "maximum": lax.max,
    "minimum": lax.min,
    "less": lax.lt,
    "less_equal": lax.le,
    "equal": lax.eq,
    "not_equal": lax.ne,
    "invert": lax.bitwise_not,
    "left_shift": lax.shift_left,
    "right_shift": lax.shift_right_arithmetic,
    "rint": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "copysign": _copysign,
    "where": lambda test, a, b: lax.select_n(test, b, a),
}
_ON_MASKS: dict[str, Callable[..., Array]] = {
    "where": lambda test, a, b: lax.bitwise_or(lax.bitwise_and(test, a), lax.bitwise_and(lax.bitwise_not(test), b)),
    "less": lambda a, b: ~a & b,
    "less_equal": lambda a, b: ~a | b,
    "equal": lambda a, b: ~(a ^ b),
    "not_equal": lax.bitwise_xor,
}
_UNSIGNED: dict[str, Callable[..., Array]] = {
    "abs": lambda x: x,
    "less": lambda a, b: lax.lt(_flipped(a), _flipped(b)),
    "less_equal": lambda a, b: lax.le(_flipped(a), _flipped(b)),
    "maximum": lambda a, b: _flipped(lax.max(_flipped(a), _flipped(b))),
    "minimum": lambda a, b: _flipped(lax.min(_flipped(a), _flipped(b))),
    "right_shift": lax.shift_right_logical,
}

# One core runs its tiles in turn, so only the lanes of one tile come free.
BACKEND = Backend("the TPU kernel", functools.partial(_build, False), LANES, copies=True)
INTERPRETED = BACKEND._replace(build=functools.partial(_build, True))
