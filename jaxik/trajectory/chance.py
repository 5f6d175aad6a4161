"""Random numbers from an integer hash, which compiles in a fraction of the time that `jax.random` takes."""

import math

import jax.numpy as jnp
import numpy as np

from jaxik.pytrees import Array


def mixed(key: Array, number: Array) -> Array:
    """An unrelated uint32 key for each integer `number`."""
    x = jnp.uint32(key) ^ (jnp.uint32(number) + 1) * np.uint32(0x9E3779B9)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):  # MurmurHash3's finaliser
        x = (x ^ (x >> shift)) * np.uint32(factor)
    return x ^ (x >> 16)


def uniform(key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Numbers in [0, 1)."""
    return (mixed(key, jnp.arange(math.prod(shape)).reshape(shape)) >> 8).astype(dtype) / 2**24
