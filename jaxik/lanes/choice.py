"""Choosing a back end. It happens when JAX lowers a call, so a program serves every platform."""

import functools
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import jax

from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik.lanes.backends import trial, xla
from jaxik.lanes.backends.interface import Backend
from jaxik.lanes.graph import Oversized, Unavailable, Unsupported
from jaxik.lanes.program import Program

BACKENDS = ("auto", "native", "lanes", "vmap")
PLATFORMS = ("cpu", "cuda", "tpu")  # those that have a fused kernel
_REPLAYED = 4000  # beyond this many operations, XLA takes longer to compile a replay than it saves
_LARGE = 1000  # problems, from which on a CPU's fall back to vmap costs enough to warn of
_log = logging.getLogger("jaxik")
_warned: set[str] = set()

# Set by `inspection`: a back end that stands in for the CPU's kernel.
stand_in = jax.make_user_context(None)

T = TypeVar("T")


class Request(NamedTuple):
    """What is being lowered: the user's `backend`, the `platform`, whether for export, and for how many problems."""

    backend: str
    platform: str
    exported: bool
    problems: int


def first_that_works(program: Program, request: Request, build: Callable[[Backend], T]) -> T:
    """`build` for the fastest back end that can run `program`. Falling back is never silent."""
    reasons: list[Unsupported] = []
    for candidate in _candidates(request):
        try:
            backend = candidate()
            built = build(backend)
        except Unsupported as reason:
            reasons.append(reason)
            continue
        if reasons:
            _report(program, request, backend, reasons[0])
        return built
    raise JaxikError(f'backend="{request.backend}" cannot run {program}: {reasons[0]}; use backend="auto"')


def _candidates(request: Request) -> Iterator[Callable[[], Backend]]:
    on_cpu = request.platform == "cpu"
    width = 1 if on_cpu else xla.ACCELERATOR_WIDTH
    if request.backend in ("auto", "native"):
        yield functools.partial(_fused, request)
    if request.backend == "lanes":
        yield functools.partial(xla.replayed, width, math.inf)
    if request.backend == "auto" and not on_cpu:
        yield functools.partial(xla.replayed, width, _REPLAYED)
    if request.backend in ("auto", "vmap"):
        yield functools.partial(xla.vmapped, width)


def _fused(request: Request) -> Backend:
    if request.platform not in PLATFORMS:
        raise Unsupported("jaxik has fused kernels only for CPUs, NVIDIA GPUs and TPUs")
    if request.exported and (request.platform == "cpu" or request.backend == "auto"):
        raise Unsupported("an exported program must run without jaxik, and so has no fused kernel")
    if request.platform == "cpu" and stand_in.value:
        return stand_in.value
    backend, fault = kernel_backend(request.platform)
    if fault:
        raise Unavailable(fault)
    return backend


@functools.cache
def kernel_backend(platform: str) -> tuple[Backend, str | None]:
    """A platform's fused kernel, and what went wrong in its trial. With no such device here, there is no trial."""
    try:
        device = jax.local_devices(backend=platform)[0]
    except RuntimeError:
        device = None
    # Imported only when needed, since Pallas alone takes longer to import than jaxik.
    if platform == "tpu":
        from jaxik.lanes.backends.tpu import BACKEND as backend
    elif platform == "cuda":
        from jaxik.lanes.backends.cuda import calling

        backend = calling.backend(device)
    else:
        from jaxik.lanes.backends.cpu.calling import BACKEND as backend
    return backend, None if device is None else trial.fault(backend, device)


def _report(program: Program, request: Request, instead: Backend, reason: Unsupported) -> None:
    """Log a fall back, and warn of it once where it matters."""
    general = isinstance(reason, Unavailable)
    subject = "new programs run" if general else f"{program} runs"
    message = (
        f"{subject} under {instead.name}, which on a large batch is many times slower than a fused kernel: {reason}"
    )
    _log.info(message)
    large = request.problems >= _LARGE or isinstance(reason, Oversized)
    matters = general or large or (request.platform != "cpu" and not request.exported)
    key = f"{request.platform}: {reason}"  # the kernels of one solve fall back for the same reason
    if matters and key not in _warned:
        _warned.add(key)
        warnings.warn(message, JaxikWarning, stacklevel=2)
