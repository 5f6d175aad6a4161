"""Batches of planning problems, which run one after another."""

import math
from collections.abc import Callable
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
    """`function` of one problem, in the dtype of `like`, over the broadcast batch axes of its arguments.

    The problems run one after another, so that each stops as early as it can; each is a wide batch in itself.
    """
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
    results = jax.lax.map(one, jnp.arange(math.prod(shape)))
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), results)


def in_turn(function: Callable[..., T], *trees: Any) -> T:
    """A batched `function` of `trees`. Outside `jit` it gets one problem at a time, under a progress bar.

    One compiled program then serves batches of every size.
    """
    shape = shape_of(trees)
    if not shape or not math.prod(shape) or is_traced(trees):
        return function(*trees)
    results = []
    for index in progress.bar(np.ndindex(shape), total=math.prod(shape), label="planning", unit="path"):
        if is_traced(result := function(*take(trees, index, shape))):
            return function(*trees)
        results.append(jax.device_get(result))
    return jax.tree.map(lambda *own: jnp.asarray(np.reshape(own, shape + own[0].shape)), *results)


def one_seed(seed: ArrayLike) -> AnyArray | np.uint32:
    """The seed that all problems of a batch share."""
    if np.ndim(seed := as_seed(seed)):
        raise JaxikError("a trajectory takes one seed; for a batch of them, use jax.vmap")
    return seed
