"""The two passes over a tree. A scan keeps the traced program small at any size of tree; `lanes` unrolls it.

Bodies are numbered from 1, parents first. `parents` (bodies,) holds the number of each one's parent; 0 is the world.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array

T = TypeVar("T")


def outward(step: Callable[..., T], world: T, parents: np.ndarray, *data: Any) -> T:
    """`x_i = step(x_parent, *data_i)` for every body, from the root to the leaves, where `x_0` is `world`."""

    def visit(table: T, body: Any) -> tuple[T, None]:
        i, parent, own = body
        return _written(table, i, step(_read(table, parent), *own)), None

    table = jax.tree.map(lambda x: jnp.broadcast_to(x, (1 + len(parents), *x.shape)), world)
    return _scanned(visit, table, parents, data, reverse=False)


def inward(to_parent: Callable[..., T], values: T, parents: np.ndarray, *data: Any) -> T:
    """`values` after `x_parent += to_parent(*data_i, x_i)` for every body, from the leaves to the root."""

    def visit(table: T, body: Any) -> tuple[T, None]:
        i, parent, own = body
        total = jax.tree.map(jnp.add, _read(table, parent), to_parent(*own, _read(table, i)))
        return _written(table, parent, total), None

    table = jax.tree.map(lambda x: jnp.concatenate([jnp.zeros_like(x[:1]), x]), values)
    return _scanned(visit, table, parents, data, reverse=True)


def _scanned(visit: Callable[..., Any], table: T, parents: np.ndarray, data: Any, reverse: bool) -> T:
    numbers = np.arange(1, 1 + len(parents), dtype=np.int32)
    table, _ = jax.lax.scan(visit, table, (numbers, parents.astype(np.int32), data), reverse=reverse)
    return jax.tree.map(lambda x: x[1:], table)


def _read(table: T, i: Array) -> T:
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, i, 0, False, allow_negative_indices=False), table)


def _written(table: T, i: Array, value: T) -> T:
    def write(x: Array, row: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(x, row, i, 0, allow_negative_indices=False)

    return jax.tree.map(write, table, value)
