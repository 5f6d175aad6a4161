import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxik.pytrees import batch_shape, core_ranks


def apply(function, *args, rank=None, static=(), backend="auto"):
    leaves, structure = jax.tree.flatten(args)
    ranks = core_ranks(args, rank)
    shape = batch_shape(leaves, ranks)
    f = lambda *xs: function(*static, *structure.unflatten(xs))
    mapped = [np.ndim(x) > r for x, r in zip(leaves, ranks)]
    leaves = [
        jnp.broadcast_to(x, shape + np.shape(x)[np.ndim(x) - r :]) if m else jnp.asarray(x)
        for x, r, m in zip(leaves, ranks, mapped)
    ]
    for _ in shape:
        f = jax.vmap(f, [0 if m else None for m in mapped])
    return f(*leaves)
