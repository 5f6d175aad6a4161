"""`jax.jit` with a bound on what it keeps.

JAX holds thousands of compiled programs, at a few megabytes each, so a sweep over robots or residual functions would
fill the memory. New batch sizes of a known program do not count against the bound.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax

MOST_PROGRAMS = 400  # at a few megabytes each, one or two gigabytes

_functions: list[Any] = []
_count = itertools.count(1)


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`jax.jit`, for functions at the top level of a module; as a decorator, with or without options."""
    if function is None:
        return functools.partial(jit, **options)
    _functions.append(compiled := jax.jit(function, **options))
    return compiled


def count_program() -> None:
    """Note a new program. After every `MOST_PROGRAMS`, all are let go, and those still in use compile again."""
    if next(_count) % MOST_PROGRAMS == 0:
        for function in _functions:
            function.clear_cache()
