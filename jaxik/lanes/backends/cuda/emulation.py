"""Running the very function that is printed for CUDA on the host, to check it where there is no GPU.

Threads run one after another, in a shuffled order. Two things are substituted in the text: the registers that tell a
thread who it is, and each address in the device's memory, which first passes a fence.
"""

import ctypes
import functools
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxik._core.typing import AnyArray, Array
from jaxik.lanes.backends.cuda import calling, thread
from jaxik.lanes.backends.llvm import compiler
from jaxik.lanes.backends.llvm.ir import Function, Module, Value

THREADS = 2 * calling.BLOCK  # few, so that a small batch is larger than the grid
_POINTER = f"ptr {thread.GLOBAL}"
_ADDRESS = re.compile(rf"getelementptr inbounds (\w+), {re.escape(_POINTER)} ([%@]\w+), i64 (\S+)")
_REGISTERS = ("tid", "ctaid", "ntid", "nctaid")
_MOST_BUFFERS = 1024


class KernelFault(RuntimeError):
    """A kernel that left its buffers, or did not write each result exactly once."""


def _launch(
    text: str, blocks: int, buffers: Sequence[AnyArray], results: Sequence[jax.ShapeDtypeStruct]
) -> Sequence[Array]:
    return jax.pure_callback(functools.partial(run, text, blocks, results), results, *buffers)


def run(text: str, blocks: int, shapes: Sequence[jax.ShapeDtypeStruct], *inputs: AnyArray) -> list[np.ndarray]:
    """The results of a kernel on a grid of so many `blocks`."""
    kernel = _on_host(text)
    results = [np.zeros(shape.shape, shape.dtype) for shape in shapes]
    buffers = [*(np.array(x) for x in inputs), *results]
    visits = [np.zeros(buffer.size, np.int64) for buffer in buffers]
    sizes = kernel.variable("sizes", ctypes.c_int64 * _MOST_BUFFERS)
    sizes[: len(buffers)] = [buffer.size for buffer in buffers]
    kernel.variable("visits", ctypes.c_int64 * _MOST_BUFFERS)[: len(buffers)] = [x.ctypes.data for x in visits]
    faults = kernel.variable("faults", ctypes.c_int64)
    faults.value = 0
    registers = kernel.variable("registers", ctypes.c_int32 * len(_REGISTERS))

    function = ctypes.CFUNCTYPE(None)(kernel.engine.get_function_address(thread.ENTRY))
    pointers = [ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers]
    for number in np.random.default_rng().permutation(blocks * calling.BLOCK).tolist():
        registers[:] = [number % calling.BLOCK, number // calling.BLOCK, calling.BLOCK, blocks]
        function(*pointers)
    if faults.value:
        raise KernelFault(f"{faults.value} accesses were out of bounds")
    if any((counts != 1).any() for counts in visits[len(inputs) :]):
        raise KernelFault("some result was not written exactly once")
    return results


class _OnHost:
    def __init__(self, text: str) -> None:
        llvm = compiler.binding()
        self.engine = compiler.engine(quick=True)
        module = llvm.parse_assembly(_fenced(text))
        module.verify()
        self.engine.add_module(module)
        self.engine.finalize_object()

    def variable(self, name: str, kind: Any) -> Any:
        return kind.from_address(self.engine.get_global_value_address(name))


_on_host = functools.lru_cache(16)(_OnHost)


def _fenced(text: str) -> str:
    """The module for the host."""
    parameters = re.findall(r"%\w+", re.findall(rf"@{thread.ENTRY}\(.*", text)[0])
    tables = dict(re.findall(r"(@table\d+) = .*? \[(\d+) x", text))

    def checked(address: re.Match[str]) -> str:
        element, buffer, index = address.groups()
        size = {"float": 4, "double": 8}.get(element) or int(element[1:]) // 8
        number = -int(tables[buffer]) if buffer in tables else parameters.index(buffer)
        return f"call {_POINTER} @fence({_POINTER} {buffer}, i64 {number}, i64 {index}, i64 {size})"

    text = _ADDRESS.sub(checked, text.replace("ptx_kernel ", ""))
    text = re.sub(rf"declare i32 @{thread.REGISTERS}.*", "", text).replace(thread.REGISTERS, "register")
    return f"{text}\n{_support()}"


def _support() -> Module:
    """The registers, and `fence(buffer, number, index, bytes)`. A negative number is the length of a table."""
    module = Module()
    types = {"faults": "i64", "registers": "[4 x i32]"} | dict.fromkeys(("sizes", "visits"), f"[{_MOST_BUFFERS} x i64]")
    module.entries = {name: f"@{name} = dso_local global {type} zeroinitializer" for name, type in types.items()}
    module.entries["harmless"] = f"@harmless = internal {thread.GLOBAL} global i64 0"
    for i, name in enumerate(_REGISTERS):
        with Function(module, f"register.{name}.x", {}, "i32") as code:
            code.give(Value(code, "ptr", "@registers").place("i32", i).get())

    with Function(
        module, "fence", {"buffer": _POINTER, "number": "i64", "index": "i64", "bytes": "i64"}, _POINTER
    ) as code:
        buffer, number, index, size = code.arguments
        length = code.variable("i64", number * -1)
        with code.when(number >= 0):
            length.set(Value(code, "ptr", "@sizes").place("i64", number).get())
        with code.when(~((index >= 0) & (index < length.get()))):
            Value(code, "ptr", "@faults").place("i64").update_atomically("add", 1)
            code.give(Value(code, _POINTER, "@harmless"))
        with code.when(number >= 0):
            count = Value(code, "ptr", "@visits").place("ptr", number).get().place("i64", index)
            count.set(count.get() + 1)
        code.give(buffer.offset(index * size))
    return module


BACKEND = calling.with_launch(_launch, THREADS)
