"""Loading a CPU kernel into this process, and calling it from JAX."""

import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from jaxik._core.typing import Array
from jaxik.lanes.backends.cpu import layouts, threads
from jaxik.lanes.backends.cpu.kernel import module_text
from jaxik.lanes.backends.interface import Backend, Roles, Runner, result_shapes
from jaxik.lanes.backends.llvm import compiler
from jaxik.lanes.backends.llvm.phases import Phases
from jaxik.lanes.graph import Unavailable, Unsupported
from jaxik.lanes.program import Program

_lock = threading.RLock()
# The bytes that each kernel holds. XLA takes each name once, and may call it for the life of the process.
_registered: dict[str, int] = {}
_MOST_BYTES = 2**30


def source(program: Program, roles: Roles) -> str:
    """The kernel's LLVM IR for this processor."""
    return module_text(Phases(program, roles), compiler.host().bits)


def _build(program: Program, roles: Roles) -> Runner:
    _check_system()
    if ("cpu", roles) not in program.derived:
        program.derived["cpu", roles] = _register(source(program, roles))

    def run(operands: Sequence[Array], count: int, items: Array | None) -> Sequence[Array]:
        return jax.ffi.ffi_call(program.derived["cpu", roles], result_shapes(program, count))(*operands)

    return run


@functools.cache
def _check_system() -> None:
    if os.name != "posix" or sys.maxsize < 2**32:
        raise Unsupported("it needs 64-bit Linux or macOS")
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    major, minor = (int(number) for number in re.findall(r"#define XLA_FFI_API_M\w+ (\d+)", header))
    if major != layouts.VERSION[0] or minor < layouts.VERSION[1]:
        raise Unsupported(f"it does not know version {major}.{minor} of XLA's foreign function interface")


@functools.cache
def _engine() -> Any:
    """The one engine, which holds all loaded code and must never be collected: XLA may call that code at any time."""
    llvm = compiler.binding()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler.machine(compiler.host()), use_lmm=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _register(text: str) -> str:
    """Compile and load a kernel, unless an equal one is loaded, and give the name of its custom call."""
    name = compiler.name_of(text, compiler.host())
    with _lock:
        if name not in _registered:
            if sum(_registered.values()) > _MOST_BYTES:
                raise Unavailable(
                    f"{len(_registered):,} kernels fill the memory that they may have; "
                    "vary robots with with_geometry, and residuals by their arguments"
                )
            _load(name, compiler.kept_or_compiled(name, text.replace(f"@{threads.ENTRY}", f"@{name}"), compiler.host()))
    return name


def _load(name: str, code: bytes) -> None:
    engine = _engine()
    engine.add_object_file(compiler.binding().ObjectFileRef.from_data(code))
    engine.finalize_object()
    for symbol in threads.C_FUNCTIONS:
        address = ctypes.cast(getattr(ctypes.CDLL(None), symbol), ctypes.c_void_p).value
        ctypes.c_void_p.from_address(engine.get_global_value_address(f"{name}_{symbol}")).value = address
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(engine.get_function_address(name))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    _registered[name] = 2 * len(code) + 20_000  # the object, its loaded copy, and their pages


BACKEND = Backend("the CPU kernel", _build, width=None, refills=True)
