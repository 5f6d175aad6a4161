"""A name for a traced program that is the same in every process, and changes with whatever could change its kernel.

A changed residual, closure, model or solver shows in the jaxpr. What turns a jaxpr into a kernel is this package, whose
source is hashed as well.
"""

import functools
import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxik._core.recipes import source_digest


def fingerprint(jaxpr: Any) -> str:
    """The hash of a jaxpr's operations, constants and types, and of the code that would compile it."""
    return _digest(f"{_compiler()}{_Describer().describe(jaxpr)}".encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


_SOURCE_AT_IMPORT = source_digest(Path(__file__).parent)


@functools.cache
def _compiler() -> str:
    """Back ends are imported late, so the source is read again: it may have been edited meanwhile."""
    return f"{_SOURCE_AT_IMPORT} {source_digest(Path(__file__).parent)} {jax.__version__} {np.__version__}"


class _Describer:
    """Spells out jaxprs. One that is called many times is spelt once."""

    def __init__(self) -> None:
        self._known: dict[Jaxpr, str] = {}

    def describe(self, value: Any) -> str:
        """A jaxpr, a constant, or a primitive's parameter."""
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.describe, value))})"
        if hasattr(type(value), "fingerprint"):  # an inner program
            return value.fingerprint
        if isinstance(value, Jaxpr | ClosedJaxpr):
            opened: Any = getattr(value, "jaxpr", value)
            return self._jaxpr(opened) + self.describe(getattr(value, "consts", ()))
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if hasattr(value, "__array__") and not isinstance(value, type):
            array = np.asarray(value)
            return f"{array.dtype.str}{array.shape}{array.tobytes().hex()}"
        # A function among the parameters is a rule for derivatives or for another back end. No kernel runs it.
        is_rule = (callable(value) and not isinstance(value, type)) or hasattr(value, "call_wrapped")
        return "" if is_rule else repr(value)

    def _jaxpr(self, jaxpr: Jaxpr) -> str:
        if jaxpr not in self._known:
            numbers: dict[Any, int] = {}

            def define(variable: Any) -> str:
                numbers[variable] = len(numbers)
                return _type(variable.aval)

            def use(atom: Any) -> str:
                return _type(atom.aval) + self.describe(atom.val) if type(atom) is Literal else str(numbers[atom])

            words = [*map(define, jaxpr.constvars), ";", *map(define, jaxpr.invars)]
            for equation in jaxpr.eqns:
                words += equation.primitive.name, *map(use, equation.invars), *map(define, equation.outvars)
                words += (f"{name}={self.describe(value)}" for name, value in equation.params.items())
            words += ";", *map(use, jaxpr.outvars)
            self._known[jaxpr] = _digest(" ".join(words).encode())
        return self._known[jaxpr]


@functools.lru_cache(1024)
def _type(aval: Any) -> str:
    return str(aval)
