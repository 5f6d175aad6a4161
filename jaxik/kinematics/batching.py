"""From a function of one configuration to a compiled function of a batch."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.pytrees import cast, float_dtype
from jaxik.model import Model


@jit(static_argnums=0, static_argnames=("rank", "static", "backend"))
def over_batch(
    function: Callable[..., Any],
    model: Model,
    *values: Any,
    rank: int | tuple[int | None, ...] = 1,
    static: tuple[Hashable, ...] = (),
    backend: str = "auto",
) -> Any:
    """`function(*static, model, *values)` for each item of a batch, in the precision of the first of `values`.

    Bare arrays become floats, whereas pytrees keep their integers. The options are those of `lanes.apply`.
    """
    dtype = float_dtype(values[0])
    arguments = [jnp.asarray(x, dtype) if isinstance(x, jax.Array) else cast(x, dtype) for x in (model, *values)]
    return lanes.apply(function, *arguments, rank=rank, static=static, backend=backend)
