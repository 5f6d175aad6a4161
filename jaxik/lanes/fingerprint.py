"""A name for a traced program that is the same in every process, and changes with whatever could change its kernel.

Python is always traced anew, so a changed residual, closure, model or solver shows in the jaxpr. What turns a jaxpr
into a kernel is this package, whose source is hashed as well.
"""

import functools
import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxik.lanes.program import Program


def fingerprint(program: Program) -> str:
    """The hash of a program's operations, constants and types, and of the code that would compile it."""
    return _digest(f"{_compiler()}{_Describer().describe(program)}".encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _source() -> str:
    files = sorted(path for path in Path(__file__).parent.rglob("*.py*") if "__pycache__" not in path.parts)
    # In an archive, there are no files to read, and no kernel of another process is trusted.
    return _digest(b"".join(map(Path.read_bytes, files)) or np.random.default_rng().bytes(32))


_SOURCE_AT_IMPORT = _source()


@functools.cache
def _compiler() -> str:
    """Back ends are imported late, so the source is read again: it may have been edited meanwhile."""
    return f"{_SOURCE_AT_IMPORT} {_source()} {jax.__version__} {np.__version__}"


class _Describer:
    """Spells out jaxprs. One that is called many times is spelt once."""

    def __init__(self) -> None:
        self._known: dict[Jaxpr, str] = {}

    def describe(self, value: Any) -> str:
        """A jaxpr, a constant, or a primitive's parameter."""
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.describe, value))})"
        if isinstance(value, Program):
            return self.describe(value.jaxpr)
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
