"""The LLVM instructions for each operation on vectors."""

import struct
from collections.abc import Sequence

import numpy as np

from jaxik.lanes.graph import DTYPES, Node

BYTES = {name: np.dtype(name).itemsize for name in DTYPES}
SCALAR = {name: f"i{8 * size}" for name, size in BYTES.items()} | {
    "bool": "i1",
    "float32": "float",
    "float64": "double",
}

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
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd"} | {op: op for op in ("sqrt", "floor", "ceil", "rint", "copysign")}


def literal(node: Node) -> str:
    """A scalar constant, with its type."""
    if node.dtype[0] == "f":
        return f"{SCALAR[node.dtype]} 0x{struct.pack('>d', float(node.value)).hex()}"
    return f"{SCALAR[node.dtype]} {int(node.value)}"


class Instructions:
    """Prints the body of one function. What it needs from the module's top level goes into `shared`."""

    def __init__(self, width: int, shared: dict[str, str], imports: set[str]) -> None:
        self.width = width
        self.shared = shared
        self.imports = imports
        self.vector = {name: f"<{width} x {scalar}>" for name, scalar in SCALAR.items()}
        self.lines: list[str] = []

    def emit(self, instruction: str) -> str:
        """Print an instruction, and give the name of its value."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def operation(self, op: str, dtype: str, sources: Sequence[Node], args: Sequence[str]) -> str:
        """The value, of type `dtype`, of `op` on the values `args` of the nodes `sources`."""
        given = sources[-1].dtype
        vector = self.vector[given]
        family = _FAMILY[given[0]]
        if op in _BINARY:
            return self.emit(f"{_BINARY[op][family]} {vector} {args[0]}, {args[1]}")
        match op:
            case "where":
                return self.where(given, *args)
            case "negative":
                return self.emit(
                    f"fneg {vector} {args[0]}" if family == 0 else f"sub {vector} zeroinitializer, {args[0]}"
                )
            case "invert":
                return self.emit(f"xor {vector} {args[0]}, splat ({SCALAR[given]} -1)")
            case "maximum" | "minimum":
                return self._extreme(op, sources, args)
            case "convert":
                return self._convert(given, dtype, args[0])
            case "abs" if family:
                negated = self.operation("negative", dtype, sources, args)
                return self._extreme("maximum", [*sources, *sources], [args[0], negated])
            case "fused_subtract":  # a * b - c
                return self.operation("fma", dtype, sources, [*args[:2], self.emit(f"fneg {vector} {args[2]}")])
            case "subtract_fused":  # c - a * b
                return self.operation("fma", dtype, sources, [self.emit(f"fneg {vector} {args[0]}"), *args[1:]])
        if op in _INTRINSICS:
            return self._call(f"llvm.{_INTRINSICS[op]}.{self._suffix(dtype)}", dtype, given, args)
        return self._call(self._from_c_library(op, dtype, len(args)), dtype, given, args)

    def where(self, dtype: str, test: str, a: str, b: str) -> str:
        """a in the lanes where `test` holds, else b."""
        return self.emit(f"select {self.vector['bool']} {test}, {self.vector[dtype]} {a}, {self.vector[dtype]} {b}")

    def splat(self, dtype: str, scalar: str) -> str:
        """A vector with `scalar` in every lane."""
        vector = self.vector[dtype]
        first = self.emit(f"insertelement {vector} poison, {SCALAR[dtype]} {scalar}, i32 0")
        return self.emit(f"shufflevector {vector} {first}, {vector} poison, <{self.width} x i32> zeroinitializer")

    def _suffix(self, dtype: str) -> str:
        return f"v{self.width}{'f' if dtype[0] == 'f' else 'i'}{8 * BYTES[dtype]}"

    def _call(self, name: str, dtype: str, given: str, args: Sequence[str]) -> str:
        result = self.vector[dtype]
        vector = self.vector[given]
        if name not in self.shared:
            self.shared[name] = f"declare {result} @{name}({', '.join([vector] * len(args))})"
        return self.emit(f"call {result} @{name}({', '.join(f'{vector} {arg}' for arg in args)})")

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
        return self.emit(f"{how} {self.vector[given]} {value} to {self.vector[dtype]}")

    def _from_c_library(self, op: str, dtype: str, arity: int) -> str:
        """The name of a function that calls the C library's for each lane."""
        symbol = {"power": "pow"}.get(op, op.replace("arc", "a")) + ("f" if dtype == "float32" else "")
        if symbol not in self.imports:
            self.imports.add(symbol)
            scalar = SCALAR[dtype]
            vector = self.vector[dtype]
            body = Instructions(self.width, self.shared, self.imports)
            function = body.emit(f"load ptr, ptr @HANDLER_{symbol}")
            result = "poison"
            for lane in range(self.width):
                args = [f"{scalar} " + body.emit(f"extractelement {vector} %x{i}, i32 {lane}") for i in range(arity)]
                value = body.emit(f"call {scalar} {function}({', '.join(args)})")
                result = body.emit(f"insertelement {vector} {result}, {scalar} {value}, i32 {lane}")
            parameters = ", ".join(f"{vector} %x{i}" for i in range(arity))
            self.shared[f"each_{symbol}"] = "\n".join([
                f"define internal {vector} @each_{symbol}({parameters}) #0 {{",
                *body.lines,
                f"ret {vector} {result}\n}}",
            ])  # fmt: skip
        return f"each_{symbol}"
