"""Calling a program's kernel from JAX, on a machine where that is known to work."""

import concurrent.futures
import functools
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from jaxik._core.errors import JaxikWarning
from jaxik._core.typing import Array
from jaxik.lanes.flatten import flatten
from jaxik.lanes.graph import Unsupported
from jaxik.lanes.native import compiler
from jaxik.lanes.native.elementary import PolynomialGraph
from jaxik.lanes.native.kernel import Kernel
from jaxik.lanes.program import Program


def runner(program: Program, mapped: tuple[bool, ...]) -> Callable[[Sequence[Array], int], Sequence[Array]]:
    """The function that runs `program` natively. Each of the `mapped` operands has a row for each problem."""
    if fault := _fault():
        raise Unsupported(fault)
    if ("native", mapped) not in program.derived:
        built = kernel(program, mapped, compiler.host().bits)
        program.derived["native", mapped] = compiler.register(built.text, built.imports)
    return functools.partial(_call, program.derived["native", mapped], program)


def kernel(program: Program, mapped: tuple[bool, ...], bits: int) -> Kernel:
    """The kernel of `program`, for vectors of this many bits. It serves every size of batch."""
    graph = PolynomialGraph()
    results = [result for result in flatten(graph, program.jaxpr) if result.size]
    sizes = [aval.size if own else None for aval, own in zip(program.jaxpr.in_avals, mapped, strict=True)]
    return Kernel(graph.root, results, sizes, bits)


def _call(name: str, program: Program, operands: Sequence[Array], count: int) -> Sequence[Array]:
    if count >= 2**31 - 64:
        raise ValueError(f"{count:,} problems are too many for one call; solve them in chunks")
    results = [jax.ShapeDtypeStruct((count, aval.size), aval.dtype) for aval in program.jaxpr.out_avals if aval.size]
    return jax.ffi.ffi_call(name, results)(*operands)


@functools.cache
def _fault() -> str | None:
    """Why the native back end cannot be used in this process, which is warned of once; or None."""
    try:
        # A new thread is outside whatever JAX is tracing or lowering.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(_self_check).result()
    except Exception as error:
        cure = "; install it with  pip install llvmlite" if isinstance(error, ImportError) else ""
        fault = f"the native back end is unavailable ({error}{cure})"
        warnings.warn(f"{fault}, so batches on the CPU run under vmap, far more slowly", JaxikWarning, stacklevel=2)
        return fault
    return None


def _self_check() -> None:
    if os.name != "posix" or sys.maxsize < 2**32:
        raise Unsupported("it needs 64-bit Linux or macOS")
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    major, minor = (int(number) for number in re.findall(r"#define XLA_FFI_API_M\w+ (\d+)", header))
    if major != 0 or minor < 3:
        raise Unsupported(f"it does not know version {major}.{minor} of XLA's foreign function interface")
    x = np.arange(19, dtype=np.float32)[:, None]
    program = Program(jax.make_jaxpr(lambda x: [x * x + x])(x[0]), "self-check")
    built = kernel(program, (True,), compiler.host().bits)
    name = compiler.register(built.text, built.imports)
    (result,) = jax.jit(lambda x: _call(name, program, [x], len(x)))(
        jax.device_put(x, jax.local_devices(backend="cpu")[0])
    )
    if not np.array_equal(result, x * x + x):
        raise Unsupported("a trial kernel gave a wrong answer")
