"""The LLVM instructions for each operation of a graph, on a CPU's vectors or on a CUDA thread's scalars."""

import struct
from collections.abc import Sequence

import numpy as np

from jaxik.lanes.backends.llvm.ir import Function
from jaxik.lanes.graph import DTYPES, Node, Unsupported

BYTES = {name: np.dtype(name).itemsize for name in DTYPES}
SCALAR = {name: f"i{8 * size}" for name, size in BYTES.items()} | {
    "bool": "i1",
    "float32": "float",
    "float64": "double",
}
STORED = SCALAR | {"bool": "i8"}  # in a buffer or a table

# For floats, signed integers, and unsigned ones or booleans.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
    "left_shift": ("", "shl", "shl"),
    "right_shift": ("", "ashr", "lshr"),
}
_FAMILY = {"f": 0, "i": 1, "u": 2, "b": 2}
# Only those that every target turns into instructions. For one that needs a library, LLVM would end the process.
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd"} | {op: op for op in ("sqrt", "floor", "ceil", "rint", "copysign")}


def _number(node: Node) -> str:
    return f"0x{struct.pack('>d', float(node.value)).hex()}" if node.dtype[0] == "f" else str(int(node.value))


class Instructions:
    """Prints operations into `function`, on vectors of `width` lanes, or with None on scalars.

    Values are plain names here, since these methods run for every operation of a kernel.
    """

    def __init__(self, function: Function, width: int | None) -> None:
        self.function = function
        self.emit = function.emit
        self.width = width
        self.types = {name: f"<{width} x {scalar}>" if width else scalar for name, scalar in SCALAR.items()}

    def constant(self, node: Node) -> str:
        """The value of a `const` node."""
        return self._everywhere(node.dtype, _number(node))

    def operation(self, op: str, dtype: str, sources: Sequence[Node], args: Sequence[str]) -> str:
        """The value, of type `dtype`, of `op` on the values `args` of the nodes `sources`."""
        given = sources[-1].dtype
        type = self.types[given]
        family = _FAMILY[given[0]]
        if op in _BINARY:
            return self.emit(f"{_BINARY[op][family]} {type} {args[0]}, {args[1]}")
        match op:
            case "where":
                return self.where(given, *args)
            case "negative":
                return self.emit(f"fneg {type} {args[0]}" if family == 0 else f"sub {type} zeroinitializer, {args[0]}")
            case "invert":
                return self.emit(f"xor {type} {args[0]}, {self._everywhere(given, '-1')}")
            case "maximum" | "minimum":
                return self._extreme(op, sources, args)
            case "convert":
                return self._convert(given, dtype, args[0])
            case "bitcast":
                return self.emit(f"bitcast {type} {args[0]} to {self.types[dtype]}")
            case "abs" if family:
                negated = self.operation("negative", dtype, sources, args)
                return self._extreme("maximum", [*sources, *sources], [args[0], negated])
            case "fused_subtract":  # a * b - c
                return self.operation("fma", dtype, sources, [*args[:2], self.emit(f"fneg {type} {args[2]}")])
            case "subtract_fused":  # c - a * b
                return self.operation("fma", dtype, sources, [self.emit(f"fneg {type} {args[0]}"), *args[1:]])
        if op not in _INTRINSICS:
            raise Unsupported(f"it uses `{op}`")
        return self._call(f"llvm.{_INTRINSICS[op]}.{self._suffix(dtype)}", dtype, given, args)

    def where(self, dtype: str, test: str, a: str, b: str) -> str:
        """a in the lanes where `test` holds, else b."""
        return self.emit(f"select {self.types['bool']} {test}, {self.types[dtype]} {a}, {self.types[dtype]} {b}")

    def element(self, dtype: str, pointer: str) -> str:
        """The scalar that a buffer or a table holds at `pointer`, which comes with its type."""
        value = self.emit(f"load {STORED[dtype]}, {pointer}")
        return self.emit(f"icmp ne i8 {value}, 0") if dtype == "bool" else value

    def table(self, entries: tuple[Node, ...], space: str = "") -> str:
        """The name of a constant array of these nodes, in the address space `space`."""
        module = self.function.module
        name = f"table{len(module.entries)}"
        scalar = STORED[entries[0].dtype]
        listed = ", ".join(f"{scalar} {_number(entry)}" for entry in entries)
        module.entries[name] = f"@{name} = internal {space} constant [{len(entries)} x {scalar}] [{listed}]"
        return f"@{name}"

    def _everywhere(self, dtype: str, number: str) -> str:
        return f"splat ({SCALAR[dtype]} {number})" if self.width else number

    def _suffix(self, dtype: str) -> str:
        lanes = f"v{self.width}" if self.width else ""
        return f"{lanes}{'f' if dtype[0] == 'f' else 'i'}{8 * BYTES[dtype]}"

    def _call(self, name: str, dtype: str, given: str, args: Sequence[str]) -> str:
        result = self.types[dtype]
        type = self.types[given]
        if name not in self.function.module.entries:
            self.function.module.entries[name] = f"declare {result} @{name}({', '.join([type] * len(args))})"
        return self.emit(f"call {result} @{name}({', '.join(f'{type} {arg}' for arg in args)})")

    def _extreme(self, op: str, sources: Sequence[Node], args: Sequence[str]) -> str:
        dtype = sources[0].dtype
        first = int(sources[1].op == "const")
        a = args[first]
        b = args[1 - first]
        wins = self.operation("less", "bool", sources, (b, a) if op == "maximum" else (a, b))
        result = self.where(dtype, wins, a, b)  # b, if either is NaN
        if dtype[0] != "f" or (sources[first].op == "const" and not np.isnan(sources[first].value)):
            return result
        return self.where(dtype, self.operation("not_equal", "bool", sources, (a, a)), a, result)

    def _convert(self, given: str, dtype: str, value: str) -> str:
        if given[0] == "f" != dtype[0]:
            name = f"llvm.fpto{'s' if dtype[0] == 'i' else 'u'}i.sat.{self._suffix(dtype)}.{self._suffix(given)}"
            return self._call(name, dtype, given, [value])
        if dtype[0] == "f":
            how = {"i": "sitofp", "u": "uitofp"}.get(given[0], "fpext" if dtype == "float64" else "fptrunc")
        elif BYTES[given] == BYTES[dtype]:
            return value
        else:
            how = "trunc" if BYTES[dtype] < BYTES[given] else "sext" if given[0] == "i" else "zext"
        return self.emit(f"{how} {self.types[given]} {value} to {self.types[dtype]}")
