"""Launching a CUDA kernel from JAX, through XLA's own custom call for PTX. It needs no CUDA toolkit."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxik._core.caching import kept
from jaxik._core.typing import AnyArray, Array
from jaxik.lanes.backends.cuda import thread
from jaxik.lanes.backends.interface import Backend, Roles, Runner, result_shapes
from jaxik.lanes.backends.llvm import compiler
from jaxik.lanes.backends.llvm.phases import Phases
from jaxik.lanes.program import Program

# The driver compiles PTX for the device at hand. This version serves every GPU from the T4 on.
TARGET = compiler.Target("nvptx64-nvidia-cuda", "sm_75")
CUSTOM_CALL = "__gpu$xla.gpu.ptx"
BLOCK = 128  # threads
_RESIDENT = 256  # threads that fit on one multiprocessor together, even with the most registers that each may have
_MULTIPROCESSORS = 132  # an H100's, for when no device is present

# Takes the IR, the number of blocks, the buffers to read, and the shapes of the results.
Launch = Callable[[str, int, Sequence[AnyArray], Sequence[jax.ShapeDtypeStruct]], Sequence[Array]]


def source(program: Program, roles: Roles) -> thread.Source:
    """The kernel's LLVM IR."""
    if ("cuda", roles) not in program.derived:
        fields = kept(
            lambda: f"cuda {roles} {program.fingerprint}",
            lambda: tuple(thread.source(Phases(program, roles, lockstep=False), roles)),
        )
        program.derived["cuda", roles] = thread.Source._make(fields)
    return program.derived["cuda", roles]


@functools.lru_cache(16)
def ptx(text: str) -> str:
    """The PTX for a kernel's LLVM IR."""
    return kept(lambda: compiler.name_of(text, TARGET), lambda: compiler.compiled(text, TARGET)).decode()


def backend(device: jax.Device | None) -> Backend:
    """The back end for this GPU, or for one that is absent."""
    return with_launch(_launch, _RESIDENT * getattr(device, "core_count", _MULTIPROCESSORS))


def with_launch(launch: Launch, threads: int) -> Backend:
    """A back end that runs kernels by `launch`, on a device that holds so many `threads` at once."""

    def build(program: Program, roles: Roles) -> Runner:
        compiler.binding()
        kernel = source(program, roles)

        def run(operands: Sequence[Array], count: int, items: Array | None) -> Sequence[Array]:
            # More threads than the device holds would only leave each with fewer problems to even out their costs.
            blocks = -(-(min(count, threads) if kernel.loops else count) // BLOCK)
            indices = [] if items is None else [items]
            buffers: list[AnyArray] = [np.array([count], np.int32), *indices, *(operands[i] for i in kernel.reads)]
            return launch(kernel.text, blocks, buffers, result_shapes(program, count))

        return run

    return Backend("the CUDA kernel", build, threads, refills=True)


def _launch(
    text: str, blocks: int, buffers: Sequence[AnyArray], results: Sequence[jax.ShapeDtypeStruct]
) -> Sequence[Array]:
    sizes = {"grid_x": blocks, "grid_y": 1, "grid_z": 1, "block_x": BLOCK, "block_y": 1, "block_z": 1}
    call = jax.ffi.ffi_call(CUSTOM_CALL, results)
    return call(*buffers, name=thread.ENTRY, kernel_type="ptx", kernel_data=ptx(text), shared_mem_bytes=0, **sizes)
