"""Spreading a batch over devices, and over hosts."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.batches import core_ranks, leading
from jaxik._core.compiled import jit


def sharded(function: Callable[..., Any], mesh: jax.sharding.Mesh | None = None) -> Callable[..., Any]:
    """A batched `function`, such as `solve` or `fk`, with its first batch axis split over `mesh` by `jax.shard_map`.

    Each device finishes its share alone. The batch may have any size, and derivatives are sharded too. The default
    mesh has all devices, of all processes after `jax.distributed.initialize`.

    Arguments that are models, tasks, poses or states are split where they have that axis, as are arrays, which are
    taken to end in one core axis, like `q`. Everything else is compiled in, as are scalars.

    >>> import jaxik as jk
    >>> goals = jk.Reach("tool0", pos=np.linspace([0.3, 0, 0.2], [0.3, 0.4, 0.5], 10))
    >>> int(sharded(jk.solve)(jk.robots.ur5(), goals).success.sum())
    10
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        devices = jax.sharding.Mesh(np.array(jax.devices()), ("batch",)) if mesh is None else mesh
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = [x if isinstance(x, jax.Array | np.ndarray) else None for x in leaves]
        others = tuple(x if array is None else None for x, array in zip(leaves, arrays, strict=True))
        return _run(function, devices, structure, others, tuple(core_ranks((args, kwargs), 1)), arrays)

    return call


@jit(static_argnums=(0, 1, 2, 3, 4))
def _run(function: Any, mesh: Any, structure: Any, others: tuple[Any, ...], ranks: tuple[int, ...], arrays: Any) -> Any:
    cut = leading(arrays, list(ranks))
    split = jax.P(mesh.axis_names)
    count = len(arrays[cut.index(True)])
    spare = math.ceil(count / mesh.size) * mesh.size - count

    def padded(x: jax.Array) -> jax.Array:
        return jnp.concatenate([x, jnp.repeat(x[-1:], spare, 0)]) if spare else x

    def share(*arrays: jax.Array | None) -> Any:
        args, kwargs = structure.unflatten(other if x is None else x for x, other in zip(arrays, others, strict=True))
        return function(*args, **kwargs)

    # Only automatic axes let the arguments arrive with any sharding, and let the padding be cut off again.
    mesh = jax.sharding.Mesh(mesh.devices, mesh.axis_names)
    mapped = jax.shard_map(share, mesh=mesh, in_specs=tuple(split if own else jax.P() for own in cut), out_specs=split)
    results = mapped(*(padded(x) if own else x for x, own in zip(arrays, cut, strict=True)))
    return jax.tree.map(lambda x: x[:count], results)
