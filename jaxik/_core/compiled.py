"""`jax.jit` with a bound on what it keeps.

JAX holds thousands of compiled programs, at a few megabytes each, so a sweep over robots or residual functions would
fill the memory. New batch sizes of a known program do not count against the bound.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import take_current_trace

MOST_PROGRAMS = 400  # at a few megabytes each, one or two gigabytes

_QUICK: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}

_functions: list[Any] = []
_count = itertools.count(1)


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`jax.jit`, for functions at the top level of a module; as a decorator, with or without options."""
    if function is None:
        return functools.partial(jit, **options)
    _functions.append(compiled := jax.jit(function, **options))
    return compiled


def jit_of_small_steps(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jit` for a program of hundreds of small operations, which XLA compiles one by one for a CPU.

    It then does so in half the time. JAX takes the settings for that only where no other transformation is under way.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        plain = jit(function, **options)
        quick = functools.cache(lambda: jit(function, compiler_options=_quick_settings(), **options))

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            return (quick() if _untransformed() and jax.default_backend() == "cpu" else plain)(*args)

        return call

    return decorate


def _untransformed() -> bool:
    with take_current_trace() as trace:
        return type(trace).__name__ == "EvalTrace"


@functools.cache
def _quick_settings() -> dict[str, Any]:
    """Those that this version of XLA knows."""
    known = {}
    for name, value in _QUICK.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: None).lower().compile({name: value})
            known[name] = value
    return known


def count_program() -> None:
    """Note a new program. After every `MOST_PROGRAMS`, all are let go, and those still in use compile again."""
    if next(_count) % MOST_PROGRAMS == 0:
        for function in _functions:
            function.clear_cache()
