"""For developers: looking at kernels, and checking those of a GPU or TPU on a CPU.

>>> import jaxik as jk
>>> arm = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
>>> tool = lambda q: jk.fk(arm, q, "tool").pos
>>> [kernel.name for kernel in kernels(tool, np.zeros((5, 2)), platform="cuda")]
['fk']
>>> verify(tool, np.ones((5, 2)), platform="cuda")
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxik._core.errors import unknown
from jaxik.lanes import choice
from jaxik.lanes.backends import tpu, xla
from jaxik.lanes.backends.cpu import calling as cpu
from jaxik.lanes.backends.cuda import calling as cuda
from jaxik.lanes.backends.cuda import emulation
from jaxik.lanes.backends.interface import Roles, Runner
from jaxik.lanes.backends.llvm import compiler
from jaxik.lanes.program import Program

_STAND_INS = {"cpu": None, "cuda": emulation.BACKEND, "tpu": tpu.INTERPRETED, "vmap": xla.vmapped(1)}
# Pallas's interpreter makes an XLA operation of each of the kernel's, and fusing or optimising those takes minutes.
_FOR_INTERPRETING = {"xla_disable_hlo_passes": "fusion", "xla_backend_optimization_level": 0}


class Kernel(NamedTuple):
    """A kernel's LLVM IR, and what that compiles to: PTX for CUDA, and an object file for a CPU."""

    name: str
    ir: str
    code: bytes


def kernels(function: Callable[..., Any], *args: Any, platform: str = "cpu") -> list[Kernel]:
    """The kernels in `function(*args)` for "cpu" or "cuda", each verified by LLVM. A TPU's is in JAX's lowered text."""
    if platform not in ("cpu", "cuda"):
        raise unknown("platform", platform, ("cpu", "cuda"))
    real = cpu.BACKEND if platform == "cpu" else cuda.backend(None)
    found: list[Kernel] = []

    def build(program: Program, roles: Roles) -> Runner:
        runner = real.build(program, roles)
        if platform == "cpu":
            text = cpu.source(program, roles)
            found.append(Kernel(program.name, text, compiler.compiled(text, compiler.host())))
        else:
            text = cuda.source(program, roles).text
            found.append(Kernel(program.name, text, cuda.ptx(text).encode()))
        return runner

    with choice.stand_in(real._replace(build=build)), _on_cpu():
        jax.jit(function).lower(*args)
    return found


def dump(folder: str | os.PathLike[str], function: Callable[..., Any], *args: Any, platform: str = "cpu") -> None:
    """Write each of `kernels` to `folder`, as `.ll` and as `.ptx` or `.o`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for i, kernel in enumerate(kernels(function, *args, platform=platform)):
        Path(folder, f"{i}_{kernel.name}.ll").write_text(kernel.ir)
        Path(folder, f"{i}_{kernel.name}.{'ptx' if platform == 'cuda' else 'o'}").write_bytes(kernel.code)


def emulated(function: Callable[..., Any], platform: str) -> Callable[..., Any]:
    """`function`, jitted for the CPU but with the kernels of "cuda" or "tpu"; or with "vmap" in place of all kernels.

    CUDA's run thread by thread with their buffers fenced, and a TPU's in Pallas's interpreter.
    """
    if platform not in _STAND_INS:
        raise unknown("platform", platform, _STAND_INS)
    jitted = jax.jit(function, compiler_options=_FOR_INTERPRETING if platform == "tpu" else None)

    def call(*args: Any) -> Any:
        with choice.stand_in(_STAND_INS[platform]), _on_cpu():
            return jax.block_until_ready(jitted(*args))

    return call


def verify(function: Callable[..., Any], *args: Any, platform: str, tolerance: float = 1e-4) -> None:
    """Raise an `AssertionError` unless the `emulated` kernels give what `vmap` does."""
    ours, theirs = (jax.tree.leaves(emulated(function, name)(*args)) for name in (platform, "vmap"))
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def _on_cpu() -> Any:
    return jax.default_device(jax.local_devices(backend="cpu")[0])
