"""From a function of one configuration to a compiled function of a batch."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.pytrees import cast, float_dtype


@jit(static_argnums=0, static_argnames=("rank", "static", "backend"))
def over_batch(
    function: Callable[..., Any],
    subject: Any,
    *values: Any,
    rank: int | tuple[int | None, ...] = 1,
    static: tuple[Hashable, ...] = (),
    backend: str = "auto",
) -> Any:
    """`function(*static, subject, *values)` for each item of a batch, in the precision of the first of `values`.

    The `subject` is a model, or a tool or scene that was made beforehand. Bare arrays become floats, whereas pytrees
    keep their integers. The options are those of `lanes.apply`; a function made of kernels takes the back end "vmap".
    """
    dtype = float_dtype(values[0])
    arguments = [jnp.asarray(x, dtype) if isinstance(x, jax.Array) else cast(x, dtype) for x in (subject, *values)]
    return lanes.apply(function, *arguments, rank=rank, static=static, backend=backend)
