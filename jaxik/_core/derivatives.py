"""Giving a derivative to what a search has found, and refusing one clearly where there can be none."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp

from jaxik._core.arguments import is_traced
from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array

P = ParamSpec("P")
T = TypeVar("T")

FOR_OUTPUT = "return the values from the function that is traced, and pass them in then"


def refuse_traced(values: Any, what: str, cure: str) -> None:
    """Refuse `values` that `jit`, `grad` or `vmap` is tracing, since `what` needs to know them."""
    if is_traced(values):
        raise _untraceable(what, cure)


def outside_jit(cure: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a function that computes with NumPy. Where it needs a value that is traced, its error names the `cure`.

    Traced values that it only passes on keep their derivatives.
    """

    def marked(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return function(*args, **kwargs)
            except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
                raise _untraceable(function.__qualname__, cure) from error

        return call

    return marked


def _untraceable(what: str, cure: str) -> JaxikError:
    return JaxikError(f"{what} needs known numbers, outside jit, and cannot be traced or differentiated; {cure}")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def changing_as(function: Callable[..., Array], value: Array, *args: Any) -> Array:
    """`value`, with the derivative that `function(value, *args)` has by its `args`.

    The function recomputes the value, as by a step of Newton's method from it. It must close over no traced value.
    It costs nothing in a call that is not differentiated.
    """
    return value


@changing_as.defjvp
def _tangent(function: Callable[..., Array], given: tuple[Any, ...], changes: tuple[Any, ...]) -> tuple[Array, Array]:
    value = changing_as(function, *given)
    return value, jax.jvp(functools.partial(function, value), given[1:], changes[1:])[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def at_minimum(function: Callable[..., Array], found_again: Callable[..., Any], place: Any, *args: Any) -> Array:
    """`function(place, *args)`, at the `place` that minimises it.

    That the place moves adds nothing to the first derivative. A second takes that from `found_again(place, *args)`.
    """
    return function(place, *args)


@at_minimum.defjvp
def _envelope(function: Any, found_again: Any, given: tuple[Any, ...], changes: tuple[Any, ...]) -> tuple[Array, Array]:
    return jax.jvp(functools.partial(function, changing_as(found_again, *given)), given[1:], changes[1:])


def is_differentiated(values: Any) -> Array:
    """Whether a derivative is being taken by any of them, even from outside a `jit`."""
    return _differentiated(values) > 0


@jax.custom_jvp
def _differentiated(values: Any) -> Array:
    return jnp.zeros(())


@_differentiated.defjvp
def _is_so(*_: Any) -> tuple[Array, Array]:
    return jnp.ones(()), jnp.zeros(())
