"""Random numbers from an integer hash, which compiles in a fraction of the time that `jax.random` takes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, Array, ArrayLike

# 2^32 divided by the golden ratio: its multiples spread consecutive integers evenly over all 32 bits.
_GOLDEN = np.uint32(0x9E3779B9)
_FLOAT_BITS = 24  # the significand of a float32, which so holds every result exactly and never rounds one up to 1


def is_key(value: Any) -> bool:
    """Whether it holds JAX random keys: typed ones, or the pairs of uint32 that `jax.random.PRNGKey` gives."""
    if not isinstance(value, jax.Array | np.ndarray):
        return False
    return jnp.issubdtype(value.dtype, jax.dtypes.prng_key) or (value.dtype == np.uint32 and value.shape[-1:] == (2,))


def as_seed(value: ArrayLike) -> AnyArray | np.uint32:
    """Integers (...) or JAX random keys (...), as uint32."""
    if isinstance(value, int):
        return np.uint32(value % 2**32)
    if is_key(value):
        first, *_, last = jnp.unstack(jax.random.key_data(jnp.asarray(value)), axis=-1)
        return last + first * _GOLDEN
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if array.dtype.kind not in "iu":
        raise JaxikError(f"a seed must be an integer or a jax.random.key, not {value!r:.60}")
    return array.astype(np.uint32)


def mixed(seed: ArrayLike, number: ArrayLike) -> Array:
    """An unrelated uint32 seed for each integer `number`: `hash(seed ^ golden (number + 1))`."""
    x = jnp.uint32(seed) ^ (jnp.uint32(number) + 1) * _GOLDEN
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):  # MurmurHash3's finaliser
        x = (x ^ (x >> shift)) * np.uint32(factor)
    return x ^ (x >> 16)


def uniform(seed: ArrayLike, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Numbers in [0, 1), from the leading bits of `mixed(seed, i)` for i = 0, 1, ..."""
    bits = mixed(seed, jnp.arange(math.prod(shape)).reshape(shape))
    return (bits >> (32 - _FLOAT_BITS)).astype(dtype) / 2**_FLOAT_BITS


def low_discrepancy(seed: ArrayLike, number: Array, count: int, dtype: np.dtype) -> Array:
    """Point `number` (count,) of a sequence that fills [0, 1) evenly on all axes together, from its first points on.

    It is Roberts's `(shift + number alpha) mod 1` in fixed point, with `alpha_i = ratio^-i` for the root of
    `ratio^(count + 1) = 1 + ratio`, and a shift that is a hash of the seed.
    """
    ratio = 2.0
    for _ in range(64):  # each at least halves the error
        ratio = (1 + ratio) ** (1 / (count + 1))
    alpha = (ratio ** -np.arange(1.0, count + 1) * 2**32).astype(np.uint32)
    shift = mixed(mixed(0, seed), np.arange(count, dtype=np.uint32))
    bits = shift + number.astype(jnp.uint32) * alpha
    return (bits >> (32 - _FLOAT_BITS)).astype(jnp.int32).astype(dtype) / 2**_FLOAT_BITS
