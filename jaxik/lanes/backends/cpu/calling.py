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

from jaxik._core.caching import kept
from jaxik._core.typing import Array
from jaxik.lanes.backends.cpu import kernel, layouts, threads
from jaxik.lanes.backends.interface import Backend, Roles, Runner, result_shapes
from jaxik.lanes.backends.llvm import compiler
from jaxik.lanes.backends.llvm.phases import Phases
from jaxik.lanes.graph import Unavailable, Unsupported
from jaxik.lanes.program import Program

_lock = threading.RLock()
# Each kernel's object files. XLA takes each name once, and may call it for the life of the process.
_registered: dict[str, tuple[bytes, ...]] = {}
_MOST_BYTES = 2**30
_LONG = 12_000  # operations, beyond which LLVM does not optimise: that saves 40% of its time, and costs 10% of speed
_PART = 100_000  # characters of IR, which take LLVM some 50 ms: enough to be worth a thread


def source(program: Program, roles: Roles) -> str:
    """The kernel's LLVM IR for this processor."""
    return str(kernel.module(Phases(program, roles), compiler.host()))


def _build(program: Program, roles: Roles) -> Runner:
    _check_system()
    if ("cpu", roles) not in program.derived:
        program.derived["cpu", roles] = _register(program, roles)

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
    engine = compiler.engine()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _register(program: Program, roles: Roles) -> str:
    """Load a kernel, unless an equal one is loaded, and give the name of its custom call."""
    name, objects = kept(
        lambda: compiler.name_of(f"{roles} {program.fingerprint}", compiler.host()), lambda: _compile(program, roles)
    )
    with _lock:
        if name not in _registered:
            _load(name, objects)
    return name


def _compile(program: Program, roles: Roles) -> tuple[str, tuple[bytes, ...]]:
    """A kernel's name, which is a hash of its text, and its object files: one for each core that compiled a part."""
    phases = Phases(program, roles)
    module = kernel.module(phases, compiler.host())
    text = str(module)
    name = compiler.name_of(text, compiler.host())
    if name in _registered:
        return name, _registered[name]
    _check_room()
    count = min(os.cpu_count() or 1, 1 + len(text) // _PART)
    texts = [part.replace(f"@{threads.ENTRY}", f"@{name}") for part in module.parts(count)]
    quick = phases.schedule.size > _LONG and compiler.host().registers >= 32  # with fewer, it would cost twice that
    quick |= phases.alone  # the call for one problem takes longer than its kernel
    return name, compiler.compiled_together(texts, compiler.host(), quick=quick)


def _check_room() -> None:
    """A kernel holds its object files here and in the engine, their loaded copies, and a few pages for each."""
    with _lock:
        held = sum(3 * len(code) + 20_000 for objects in _registered.values() for code in objects)
    if held > _MOST_BYTES:
        raise Unavailable(
            f"{len(_registered):,} kernels fill the memory that they may have; "
            "vary robots with with_geometry, and residuals by their arguments"
        )


def _load(name: str, objects: tuple[bytes, ...]) -> None:
    _check_room()
    engine = _engine()
    for code in objects:
        engine.add_object_file(compiler.binding().ObjectFileRef.from_data(code))
    engine.finalize_object()
    for symbol in threads.C_FUNCTIONS:
        address = ctypes.cast(getattr(ctypes.CDLL(None), symbol), ctypes.c_void_p).value
        ctypes.c_void_p.from_address(engine.get_global_value_address(f"{name}_{symbol}")).value = address
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(engine.get_function_address(name))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    _registered[name] = objects


BACKEND = Backend("the CPU kernel", _build, width=None, refills=True)
