"""Giving a derivative to what a search has found, at no cost to a call that is not differentiated."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxik._core.typing import Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def changing_as(function: Callable[..., Array], value: Array, *args: Any) -> Array:
    """`value`, with the derivative that `function(value, *args)` has by its `args`.

    The function recomputes the value, as by a step of Newton's method from it. It must close over no traced value.
    """
    return value


@changing_as.defjvp
def _tangent(function: Callable[..., Array], given: tuple[Any, ...], changes: tuple[Any, ...]) -> tuple[Array, Array]:
    value = changing_as(function, *given)
    return value, jax.jvp(functools.partial(function, value), given[1:], changes[1:])[1]
