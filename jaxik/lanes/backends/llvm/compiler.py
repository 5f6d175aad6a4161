"""From LLVM IR to machine code or PTX, which is kept on disk if JAX keeps its own programs."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import jax

from jaxik.lanes.graph import Unavailable


@dataclasses.dataclass(frozen=True)
class Target:
    """A processor to compile for, and the width in `bits` of the vectors to print."""

    triple: str
    cpu: str
    features: str = ""
    bits: int = 0


@functools.cache
def binding() -> Any:
    """llvmlite's binding, ready for every target."""
    try:
        import llvmlite.binding as llvm
    except ImportError as error:
        raise Unavailable("it needs llvmlite; install that with  pip install llvmlite") from error
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def host() -> Target:
    """This processor, with its widest vectors."""
    llvm = binding()
    features = llvm.get_host_cpu_features()
    if features.get("sse2") and not features.get("sse4.1"):
        raise Unavailable("it needs SSE4.1, to round without calling a library")
    bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), bits)


def machine(target: Target, *, quick: bool = False) -> Any:
    """LLVM's code generator. Graphs are already simplified, so it only selects instructions and allocates registers."""
    maker = binding().Target.from_triple(target.triple)
    return maker.create_target_machine(
        target.cpu, target.features, opt=0 if quick else 1, reloc="pic", codemodel="small"
    )


def compiled(text: str, target: Target) -> bytes:
    """A module, verified and compiled: an object file for a CPU, and PTX for CUDA."""
    llvm = binding()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module, machine(target) as generator:
        module.triple = target.triple
        module.data_layout = str(generator.target_data)
        module.verify()
        if target.triple.startswith("nvptx"):
            return generator.emit_assembly(module).encode()
        return generator.emit_object(module)


def name_of(text: str, target: Target) -> str:
    """A name that only this code for this target has."""
    return "jaxik_" + hashlib.sha256(f"{target}{binding().llvm_version_info}{text}".encode()).hexdigest()[:32]


def kept_or_compiled(name: str, text: str, target: Target) -> bytes:
    """`compiled`, or what an earlier run kept under this name."""
    return _recall(name) or _keep(name, compiled(text, target))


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
