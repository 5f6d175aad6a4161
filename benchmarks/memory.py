"""The memory of a process that compiles one program after another, beside `jax.jit` of the same mathematics.

    python benchmarks/memory.py [PROGRAMS]

Each program is the forward kinematics of another two-link arm. Both contenders run in a process of their own.
"""

import functools
import multiprocessing
import resource
import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxik as jk


def ours(length: float, q: np.ndarray) -> jax.Array:
    return jk.fk(jk.Model.from_dh([length, 1], 0, 0), q, "tool").pos[:, 0]


@functools.partial(jax.jit, static_argnums=0)
def plain(length: float, q: np.ndarray) -> jax.Array:
    return length * jnp.cos(q[:, 0]) + jnp.cos(q.sum(1))


def peaks(name: str, count: int) -> list[float]:
    """The peak memory [MB] after each quarter of the programs."""
    found, q = [], np.zeros((9, 2), np.float32)
    for lengths in np.array_split(np.linspace(1, 2, count), 4):
        for length in lengths.tolist():
            np.testing.assert_allclose({"jaxik": ours, "jax.jit": plain}[name](length, q), length + 1, rtol=1e-6)
        found.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
    return found


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 2000
    for name in "jaxik", "jax.jit":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            shown = ", ".join(f"{peak:,.0f}" for peak in pool.apply(peaks, (name, count)))
        print(f"{name}: peak MB after each {count // 4:,} programs: {shown}", flush=True)
