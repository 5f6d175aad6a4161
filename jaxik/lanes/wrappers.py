"""Ways to wrap a function of one problem in `apply`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxik._core.compiled import jit
from jaxik._core.derivatives import changing_as
from jaxik._core.pytrees import cast, float_dtype
from jaxik.lanes.mapping import apply

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Make `function` one compiled unit, which only `vmap` batches. Its keyword arguments are static."""

    @functools.wraps(function)
    def call(*args: Any, **statics: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        return apply(_rebuilt, *leaves, static=(function, structure, tuple(statics.items())))

    return call  # type: ignore[return-value]


def _rebuilt(function: Callable[..., Any], structure: Any, statics: Any, *leaves: Any) -> Any:
    return function(*structure.unflatten(leaves), **dict(statics))


def on_cpu(function: Callable[..., Any], *args: Any, rank: int | None = None) -> Any:
    """`apply`, with a kernel only for the value on a CPU. It suits scans that read and fill long arrays.

    XLA takes microseconds for each turn of those. But a thread of an accelerator has no room for the arrays, and nor
    has any kernel for all that a derivative keeps.
    """
    fused = functools.partial(apply, function, rank=rank)
    plain = functools.partial(fused, backend="vmap")
    value = jax.lax.platform_dependent(*jax.lax.stop_gradient(args), cpu=fused, default=plain)
    return changing_as(lambda _, *args: plain(*args), value, *args)


def batched(backend: str = "auto") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Jit a function of one problem over the batch axes of its arguments, in the precision of the last one.

    A bare array has one core axis. A function that is made of kernels takes the back end "vmap".
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @jit
        @functools.wraps(function)
        def call(*values: Any) -> Any:
            return apply(function, *cast(values, float_dtype(values[-1])), rank=1, backend=backend)

        return call

    return decorate
