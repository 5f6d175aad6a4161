"""Batches of planning problems, whose times differ a hundredfold.

A CPU gives each core one problem at a time. An accelerator takes them all at once, since it has lanes to spare.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import progress
from jaxik._core.arguments import is_traced
from jaxik._core.batches import batch_shape, core_ranks, shape_of, take
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast, float_dtype
from jaxik._core.random import as_seed
from jaxik._core.typing import AnyArray, Array, ArrayLike

T = TypeVar("T")


def each(function: Callable[..., T], like: Array, *trees: Any) -> T:
    """`function` of one problem, in the dtype of `like`, over the broadcast batch axes of its arguments."""
    ranks = core_ranks(trees)
    leaves, structure = jax.tree.flatten(cast(trees, float_dtype(like)))
    shape = batch_shape(leaves, ranks)
    if not shape:
        return function(*jax.tree.unflatten(structure, leaves))

    if not math.prod(shape):
        cores = [jax.ShapeDtypeStruct(x.shape[x.ndim - rank :], x.dtype) for x, rank in zip(leaves, ranks, strict=True)]
        results = jax.eval_shape(function, *jax.tree.unflatten(structure, cores))
        return jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), results)

    def one(index: Array) -> T:
        where = jnp.unravel_index(index, shape)
        own = [x[where] if np.ndim(x) > rank else x for x, rank in zip(spread, ranks, strict=True)]
        return function(*jax.tree.unflatten(structure, own))

    spread = [
        jnp.broadcast_to(x, shape + x.shape[x.ndim - rank :]) if np.ndim(x) > rank else x
        for x, rank in zip(leaves, ranks, strict=True)
    ]
    indices = jnp.arange(math.prod(shape))
    results = jax.lax.map(one, indices) if on_cpu() else jax.vmap(one)(indices)
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), results)


def in_parallel(function: Callable[..., T], *trees: Any) -> T:
    """A batched `function` of `trees`. On a CPU and outside `jit` it gets one problem at a time, from a thread for each
    core, under a progress bar. One compiled program then serves batches of every size.
    """
    shape = shape_of(trees)
    if not shape or not math.prod(shape) or is_traced(trees) or not on_cpu():
        return function(*trees)
    first, *others = np.ndindex(shape)
    if is_traced(result := function(*take(trees, first, shape))):
        return function(*trees)
    # JAX's settings belong to a thread.
    x64 = jnp.result_type(float) == np.float64
    device = jax.default_device.value
    trees = jax.device_get(trees)

    def one(index: tuple[int, ...]) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.device_get(function(*take(trees, index, shape)))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rest = progress.bar(pool.map(one, others), total=len(others), label="planning", unit="path")
        results = [jax.device_get(result), *rest]
    return jax.tree.map(lambda *own: jnp.asarray(np.reshape(own, shape + own[0].shape)), *results)


def on_cpu() -> bool:
    """Whether that is where JAX computes by default."""
    return jax.default_backend() == "cpu"


def one_seed(seed: ArrayLike) -> AnyArray | np.uint32:
    """The seed that all problems of a batch share."""
    if np.ndim(seed := as_seed(seed)):
        raise JaxikError("a trajectory takes one seed; for a batch of them, use jax.vmap")
    return seed
