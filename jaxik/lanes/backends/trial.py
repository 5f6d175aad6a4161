"""The trial that a fused kernel must pass, once in each process, before it is trusted on a device."""

import concurrent.futures

import jax
import numpy as np
from jax import lax

from jaxik._core.typing import Array
from jaxik.lanes.backends.interface import Backend, Role
from jaxik.lanes.program import Program

_LEAST_LANES = 10_001  # enough for a CPU to share them among its threads
_CONSTANTS = np.array([3, 1, 4, 1, 5, 9, 2, 6], np.float32)


def fault(backend: Backend, device: jax.Device) -> str | None:
    """What goes wrong when `backend` runs a trial kernel on `device`; None if it gives `expected`."""
    try:
        # A new thread is outside whatever JAX is tracing or lowering.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return None if pool.submit(passes, backend, device).result() else "a trial kernel gave a wrong answer"
    except Exception as error:
        return f"a trial kernel failed ({str(error)[:300]})"


def problem(shared: Array, own: Array, turns: Array) -> tuple[Array, Array]:
    """A loop of uneven length over all three kinds of table. Its numbers are whole, so that no rounding differs."""

    def turn(state: tuple[Array, Array]) -> tuple[Array, Array]:
        i, total = state
        a, b, c = (
            lax.dynamic_index_in_dim(x, i, 0, False, allow_negative_indices=False) for x in (shared, own, _CONSTANTS)
        )
        return lax.add(i, np.int32(1)), lax.add(lax.mul(a, b), lax.add(c, total))

    start = lax.full_like(turns, 0), lax.full_like(turns, 0, own.dtype)
    _, total = lax.while_loop(lambda state: lax.lt(state[0], turns), turn, start)
    return total, lax.lt(total, np.float32(50))


def expected(shared: np.ndarray, own: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `jax.vmap(problem)` gives. A test shows that, which spares every process a compile."""
    total = np.where(np.arange(8) < turns[:, None], shared * own + _CONSTANTS, 0).sum(1)
    return total, total < 50


def passes(backend: Backend, device: jax.Device) -> bool:
    """Whether the kernel of `problem` is right on a batch that takes several threads, and refills their lanes."""
    lanes = max(_LEAST_LANES, 2 * (backend.width or 0) + 1)
    random = np.random.default_rng(0)
    shared, own = (random.integers(9, size=shape).astype(np.float32) for shape in (8, (lanes, 8)))
    turns, items = (random.integers(most, size=lanes, dtype=np.int32) for most in (9, lanes))
    indexed = backend.width is not None
    program = Program(jax.make_jaxpr(problem)(shared, own[0], turns[0]), "trial")
    runner = backend.build(program, (Role.SHARED, Role.INDEXED if indexed else Role.OWN, Role.OWN))
    operands = jax.device_put(([shared, own, turns[:, None]], items if indexed else None), device)
    results = jax.jit(lambda operands, items: runner(operands, lanes, items))(*operands)
    wanted = expected(shared, own[items] if indexed else own, turns)
    return all(np.array_equal(np.ravel(x), y) for x, y in zip(results, wanted, strict=True))
