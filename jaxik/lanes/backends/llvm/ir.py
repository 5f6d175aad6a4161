"""Writing LLVM IR as structured code: typed values, named fields, variables, branches and loops.

It prints text directly. llvmlite's own builder makes an object for each instruction, which is several times slower on
kernels of a hundred thousand.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator

_C_TYPES = {ctypes.c_int32: "i32", ctypes.c_int64: "i64", ctypes.c_void_p: "ptr"}


class Module:
    """The top level of a module: its functions, declarations and constants, by name.

    Attributes:
        movable: The declarations of the functions that need only intrinsics and constants, by name. Such a function
            may be compiled apart from the rest.
    """

    def __init__(self) -> None:
        self.entries: dict[str, str] = {}
        self.movable: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.entries.values())

    def parts(self, count: int) -> list[str]:
        """The module as `count` modules of about equal length, to be linked. The first has all that cannot move."""
        shared = [text for text in self.entries.values() if text.startswith(("declare", "attributes", "@table"))]
        parts = [[text for name, text in self.entries.items() if name not in self.movable]]
        parts += [shared.copy() for _ in range(count - 1)]
        lengths = [sum(map(len, part)) for part in parts]
        for name, declaration in self.movable.items():
            shortest = lengths.index(min(lengths))
            lengths[shortest] += len(self.entries[name])
            if shortest:
                parts[0].append(declaration)
                parts[shortest].append(self.entries[name].replace("define internal", "define", 1))
            else:
                parts[0].append(self.entries[name])
        return ["\n".join(part) for part in parts]


class Value:
    """A value with its LLVM type. Its operators print instructions, and are those of signed integers."""

    def __init__(self, function: Function, type: str, name: str) -> None:
        self.function = function
        self.type = type
        self.name = name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _binary(self, instruction: str, other: Operand) -> Value:
        type = self.type
        if instruction.startswith("icmp"):
            type = f"{type.split()[0]} x i1>" if type.startswith("<") else "i1"
        return self.function.value(type, f"{instruction} {self}, {_spelt(self.type, other)}")

    def __add__(self, other: Operand) -> Value:
        return self._binary("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._binary("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._binary("mul", other)

    def __floordiv__(self, other: Operand) -> Value:
        return self._binary("sdiv", other)

    def __and__(self, other: Operand) -> Value:
        return self._binary("and", other)

    def __invert__(self) -> Value:
        return self._binary("xor", -1)

    def __lt__(self, other: Operand) -> Value:
        return self._binary("icmp slt", other)

    def __gt__(self, other: Operand) -> Value:
        return self._binary("icmp sgt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._binary("icmp sge", other)

    def equals(self, other: Operand) -> Value:
        """`==`, which Python keeps for itself."""
        return self._binary("icmp eq", other)

    def differs(self, other: Operand) -> Value:
        """`!=`."""
        return self._binary("icmp ne", other)

    def at_most(self, other: Operand) -> Value:
        """The lesser of the two."""
        return self.function.value(self.type, f"select {self < other}, {self}, {self.type} {_spelt(self.type, other)}")

    def at_least(self, other: Operand) -> Value:
        """The greater of the two."""
        return self.function.value(self.type, f"select {self > other}, {self}, {self.type} {_spelt(self.type, other)}")

    def cast(self, how: str, type: str) -> Value:
        """The value in another type, by the instruction `how`."""
        return self.function.value(type, f"{how} {self} to {type}")

    def offset(self, count: Operand, element: str = "i8") -> Value:
        """This pointer, moved by `count` elements."""
        index = count if isinstance(count, Value) else f"i64 {count}"
        return self.function.value(self.type, f"getelementptr {element}, {self}, {index}")

    def place(self, type: str, index: Operand = 0) -> Place:
        """The element `index` of an array of `type` at this pointer."""
        return Place(self.offset(index, type) if index else self, type)

    def fields(self, layout: type[ctypes.Structure]) -> Fields:
        """The C structure at this pointer."""
        return Fields(self, layout)


Operand = Value | int


def _spelt(type: str, operand: Operand) -> str:
    """An operand without its type. A Python integer becomes a constant of `type`."""
    if isinstance(operand, Value):
        return operand.name
    if type.startswith("<"):
        return f"splat ({type[1:-1].split()[-1]} {operand})"
    return "null" if type == "ptr" else str(operand)


class Place:
    """Memory that holds one value of a known type."""

    def __init__(self, pointer: Value, type: str) -> None:
        self.pointer = pointer
        self.type = type

    def get(self) -> Value:
        """Load it."""
        return self.pointer.function.value(self.type, f"load {self.type}, {self.pointer}")

    def set(self, value: Operand) -> None:
        """Store to it."""
        self.pointer.function.do(f"store {self.type} {_spelt(self.type, value)}, {self.pointer}")

    def get_atomically(self) -> Value:
        """Load it, in order with what other threads do."""
        return self.pointer.function.value(self.type, f"load atomic {self.type}, {self.pointer} seq_cst, align 8")

    def update_atomically(self, op: str, value: Operand) -> Value:
        """Combine `value` into it by "add", "sub" or "max", and give what it held before."""
        instruction = f"atomicrmw {op} {self.pointer}, {self.type} {_spelt(self.type, value)} seq_cst"
        return self.pointer.function.value(self.type, instruction)


class Fields:
    """A C structure in memory. Its attributes are the `Place`s of its fields."""

    def __init__(self, pointer: Value, layout: type[ctypes.Structure]) -> None:
        self.pointer = pointer
        self._layout = layout

    def __getattr__(self, name: str) -> Place:
        kind = next(field[1] for field in self._layout._fields_ if field[0] == name)
        return Place(self.pointer.offset(getattr(self._layout, name).offset), _C_TYPES.get(kind, "i8"))


class Function:
    """A function that is being written. Use it in a `with`, at whose end it joins its module."""

    def __init__(
        self, module: Module, name: str, parameters: dict[str, str], returns: str = "void", prefix: str = "internal"
    ) -> None:
        """`parameters` has each one's type, followed by any attributes after a comma."""
        self.module = module
        self.name = name
        self.arguments = [Value(self, type.partition(",")[0], f"%{name}") for name, type in parameters.items()]
        listed = ", ".join(f"{type.replace(',', '')} %{name}" for name, type in parameters.items())
        signature = f"{returns} @{name}({listed}) #0"
        # Without `nonlazybind`, the loader reserves no room for the callee's address, and ends the process at some 500.
        self.declaration = f"declare {signature} nonlazybind"
        self._head = f"define {prefix} {signature} {{"
        self._returns = returns
        self._variables: list[str] = []
        self._lines: list[str] = []

    def __enter__(self) -> Function:
        return self

    def __exit__(self, *_: object) -> None:
        end = "ret void" if self._returns == "void" else "unreachable"
        self.module.entries[self.name] = "\n".join([self._head, *self._variables, *self._lines, end, "}"])

    def do(self, instruction: str) -> None:
        """Print an instruction that has no value."""
        self._lines.append(instruction)

    def emit(self, instruction: str) -> str:
        """Print an instruction, and give the name of its value."""
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def value(self, type: str, instruction: str) -> Value:
        """Print an instruction whose value has this type."""
        return Value(self, type, self.emit(instruction))

    def constant(self, type: str, number: int) -> Value:
        """An integer, or in a pointer's type, null."""
        return Value(self, type, _spelt(type, number))

    def variable(self, type: str, initial: Operand | None = None) -> Place:
        """A local variable."""
        name = f"%variable{len(self._variables)}"
        self._variables.append(f"{name} = alloca {type}")
        place = Place(Value(self, "ptr", name), type)
        if initial is not None:
            place.set(initial)
        return place

    def call(self, callee: str | Value, *arguments: Value, returns: str = "void") -> Value:
        """Call a function of the module by name, or any through a pointer. An intrinsic is declared on the way."""
        if isinstance(callee, str) and callee.startswith("llvm."):
            self.module.entries[callee] = f"declare {returns} @{callee}({', '.join(x.type for x in arguments)})"
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        instruction = f"call {returns} {target}({', '.join(map(str, arguments))})"
        if returns != "void":
            return self.value(returns, instruction)
        self.do(instruction)
        return Value(self, "void", "")

    def give(self, value: Value | None = None) -> None:
        """Return."""
        self.do(f"ret {value or 'void'}")
        self.do(f"{self._label()}:")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the block only if `condition` holds."""
        label = self._label()
        self.do(f"br {condition}, label %{label}.then, label %{label}.end\n{label}.then:")
        yield
        self.do(f"br label %{label}.end\n{label}.end:")

    @contextlib.contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeat the block. It is given a function `require(condition)`, which ends the loop unless that holds."""
        label = self._label()

        def require(condition: Value) -> None:
            rest = self._label()
            self.do(f"br {condition}, label %{rest}, label %{label}.end\n{rest}:")

        self.do(f"br label %{label}.turn\n{label}.turn:")
        yield require
        self.do(f"br label %{label}.turn\n{label}.end:")

    @contextlib.contextmanager
    def count(self, start: Operand, stop: Operand) -> Iterator[Value]:
        """Repeat the block for each 64-bit integer in `range(start, stop)`."""
        counter = self.variable("i64", start)
        with self.loop() as require:
            index = counter.get()
            require(index < stop)
            yield index
            counter.set(index + 1)

    def _label(self) -> str:
        return f"block{len(self._lines)}"
