"""One formula for NumPy and JAX: the arguments of a call decide which of the two computes it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array
from jaxik._core.typing import AnyArray, Array, ArrayLike, HostLike


class ArrayFunction(Protocol):
    """A function that returns a JAX array if it is given any, and else a NumPy array."""

    @overload
    def __call__(self, *values: HostLike, **named: HostLike) -> np.ndarray: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, *values: ArrayLike, **named: ArrayLike) -> Array: ...


def numpy_or_jax(*cores: tuple[int | None, ...]) -> Callable[[Callable[..., Array]], ArrayFunction]:
    """Give a function arrays of these core shapes and of one kind: NumPy's, or if any is JAX's, all JAX's.

    Its body is written, and annotated, as for JAX, with `library(x)` in place of `jax.numpy`.
    """

    def decorate(function: Callable[..., Array]) -> ArrayFunction:
        compiled = jax.jit(function)
        signature = inspect.signature(function)
        labels = [f"{function.__name__}'s {name}" for name in signature.parameters]

        @functools.wraps(function)
        def call(*values: ArrayLike, **named: ArrayLike) -> Any:
            values = signature.bind(*values, **named).args if named or len(values) != len(cores) else values
            arrays = list(map(as_array, map(_floats, values), cores, labels))
            dtypes = [array.dtype for array in arrays if isinstance(array, jax.Array)]
            if not dtypes:
                return function(*arrays)
            dtype = jnp.result_type(float, *dtypes)  # NumPy constants follow the JAX arrays' precision
            return compiled(*[array if array.dtype == dtype else array.astype(dtype) for array in arrays])

        return call

    return decorate


def _floats(value: ArrayLike) -> AnyArray:
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    array = np.asarray(value)
    return array if array.dtype.kind == "f" else array.astype(float)
