"""From LLVM IR to a registered XLA custom call."""

import contextlib
import ctypes
import ctypes.util
import dataclasses
import functools
import hashlib
import os
import tempfile
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from jaxik._core.errors import JaxikWarning
from jaxik.lanes.graph import Unsupported

_lock = threading.RLock()
# The bytes that each kernel holds. XLA takes each name once, and may call it for the life of the process.
_registered: dict[str, int] = {}
_MOST_BYTES = 2**30


@dataclasses.dataclass(frozen=True)
class Target:
    """A processor to compile for, and the width in `bits` of the vectors to print."""

    triple: str
    cpu: str
    features: str
    bits: int


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def host() -> Target:
    """This processor, with its widest vectors."""
    llvm = _llvm()
    features = llvm.get_host_cpu_features()
    if features.get("sse2") and not features.get("sse4.1"):
        raise Unsupported("it needs SSE4.1, to round without calling a library")
    bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), bits)


def _machine(target: Target) -> Any:
    maker = _llvm().Target.from_triple(target.triple)
    return maker.create_target_machine(target.cpu, target.features, opt=1, reloc="pic", codemodel="small")


def object_code(text: str, target: Target) -> bytes:
    """Compile a module. It is already simplified, so LLVM only selects instructions and allocates registers."""
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module, _machine(target) as machine:
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        return machine.emit_object(module)


@functools.cache
def _engine() -> Any:
    """The one engine, which holds all loaded code and must never be collected: XLA may call that code at any time."""
    llvm = _llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(host()), use_lmm=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


@functools.cache
def _address(symbol: str) -> int | None:
    """Where a function of the C library is."""
    function = getattr(ctypes.CDLL(None), symbol, None) or getattr(
        ctypes.CDLL(ctypes.util.find_library("m")), symbol, None
    )
    if function is None:
        raise Unsupported(f"the C library has no `{symbol}`")
    return ctypes.cast(function, ctypes.c_void_p).value


def register(text: str, imports: Iterable[str]) -> str:
    """Compile and load a kernel, unless an equal one is loaded, and give the name of its custom call."""
    target = host()
    name = "jaxik_" + hashlib.sha256(f"{target}{_llvm().llvm_version_info}{text}".encode()).hexdigest()[:32]
    with _lock:
        if name not in _registered:
            if sum(_registered.values()) > _MOST_BYTES:
                full = f"{len(_registered):,} kernels fill the memory that they may have"
                cure = "vary robots with with_geometry, and residuals by their arguments"
                warnings.warn(f"{full}, so new programs run under vmap; {cure}", JaxikWarning, stacklevel=2)
                raise Unsupported(full)
            addresses = {symbol: _address(symbol) for symbol in imports}
            code = _recall(name) or _keep(name, object_code(text.replace("@HANDLER", f"@{name}"), target))
            engine = _engine()
            engine.add_object_file(_llvm().ObjectFileRef.from_data(code))
            engine.finalize_object()
            for symbol, address in addresses.items():
                ctypes.c_void_p.from_address(engine.get_global_value_address(f"{name}_{symbol}")).value = address
            handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(engine.get_function_address(name))
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _registered[name] = 2 * len(code) + 20_000  # the object, its loaded copy, and their pages
    return name


def _cache_file(name: str) -> Path | None:
    """Kernels are kept beside JAX's own compiled programs, if it keeps those in a local folder."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    return Path(folder, "jaxik", name) if folder and "://" not in str(folder) else None


def _recall(name: str) -> bytes | None:
    """A kernel from the disk, if its checksum holds: loading a truncated one would end the process."""
    with contextlib.suppress(OSError):
        if path := _cache_file(name):
            content = path.read_bytes()
            if hashlib.sha256(name.encode() + content[32:]).digest() == content[:32]:
                return content[32:]
    return None


def _keep(name: str, code: bytes) -> bytes:
    with contextlib.suppress(OSError):
        if path := _cache_file(name):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(name.encode() + code).digest() + code)
            os.replace(file.name, path)
    return code
