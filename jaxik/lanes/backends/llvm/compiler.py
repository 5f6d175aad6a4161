"""From LLVM IR to machine code or PTX."""

import concurrent.futures
import ctypes
import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

from jaxik.lanes.graph import Unavailable


@dataclasses.dataclass(frozen=True)
class Target:
    """A processor to compile for, and the width in `bits` of the vectors to print."""

    triple: str
    cpu: str
    features: str = ""
    bits: int = 0

    @property
    def registers(self) -> int:
        """How many vector registers it has."""
        return 16 if self.triple.startswith("x86") and self.bits < 512 else 32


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


def engine(*, quick: bool = False) -> Any:
    """A loader of code for this processor.

    llvmlite's memory manager keeps a module's sections together. LLVM's own may place them over 2 GiB apart, and then
    ends the process.
    """
    llvm = binding()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine(host(), quick=quick), use_lmm=True)


def compiled(text: str, target: Target, *, quick: bool = False) -> bytes:
    """A module, verified and compiled: an object file for a CPU, and PTX for CUDA."""
    llvm = binding()
    generator = machine(target, quick=quick)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module, generator:
        module.triple = target.triple
        module.data_layout = str(generator.target_data)
        module.verify()
        if target.triple.startswith("nvptx"):
            return generator.emit_assembly(module).encode()
        return _object_file(generator, module)


def compiled_together(texts: Sequence[str], target: Target, *, quick: bool) -> tuple[bytes, ...]:
    """Several modules, each `compiled` on a thread of its own."""
    with concurrent.futures.ThreadPoolExecutor(len(texts)) as pool:
        return tuple(pool.map(functools.partial(compiled, target=target, quick=quick), texts))


def _object_file(generator: Any, module: Any) -> bytes:
    """`generator.emit_object(module)`, outside the one lock that llvmlite holds around every call.

    LLVM needs no lock between threads that each have their own context and generator.
    """
    ffi = binding().ffi
    emit = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if emit is None:
        return generator.emit_object(module)
    with ffi.OutputString() as error:
        buffer = emit(generator, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def name_of(text: str, target: Target) -> str:
    """A name that only this code for this target has."""
    return "jaxik_" + hashlib.sha256(f"{target}{binding().llvm_version_info}{text}".encode()).hexdigest()[:32]
