"""Loops over tables, whose code does not grow with the table, and branches that skip work.

While its bounds are the same for all problems, a counter is too. A CPU's kernel then reads a row with one load for all
its lanes, from an operand that they share or from an array that they have computed.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array

State = TypeVar("State")


def count(start: Array | int, stop: Array | int, body: Callable[[Array, State], State], state: State) -> State:
    """`body(i, state)` for each `i` from `start` up to `stop`. It is never unrolled, and has no reverse derivative."""
    start, stop = (jnp.asarray(bound).astype(jnp.int32) for bound in (start, stop))

    def turn(carry: tuple[Array, State]) -> tuple[Array, State]:
        return jax.lax.add(carry[0], np.int32(1)), body(*carry)

    return jax.lax.while_loop(lambda carry: jax.lax.lt(carry[0], stop), turn, (start, state))[1]


def at(table: Array | np.ndarray, row: Array) -> Array:
    """`table[row]`, or the nearest row that there is."""
    return jax.lax.dynamic_index_in_dim(table, row.astype(jnp.int32), keepdims=False, allow_negative_indices=False)


def when(wanted: Array, change: Callable[[State], State], state: State) -> State:
    """`change(state)` if that is `wanted`, else `state`. A kernel skips the work where no lane wants it."""
    return jax.lax.cond(wanted, change, lambda state: state, state)


def when_any(wanted: Array, change: Callable[[State], State], state: State) -> State:
    """The same for XLA, which under `vmap` takes every branch, but skips a loop that no item needs."""
    return jax.lax.while_loop(lambda x: x[0], lambda x: (jnp.bool_(False), change(x[1])), (wanted, state))[1]
