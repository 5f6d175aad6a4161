"""Arguments as callers give them, brought into one form and checked."""

import dataclasses
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array

_ARRAYS = (np.ndarray, float, int, np.generic, jax.Array)


def as_array(value: Any, core: tuple[int | None, ...], what: str, *, whole: bool = False) -> Array:
    """`value` as an array that ends in the shape `core`. Python numbers stay as they are, and no device is touched.

    Vectors of integers become floats, as lists do, unless they are `whole` numbers by nature, such as indices.
    """
    if not isinstance(value, _ARRAYS):
        if dataclasses.is_dataclass(value):
            arrays = [f".{name}" for name in ("q", "pos", "quat") if getattr(value, name, None) is not None]
            cure = f"; pass its {' or '.join(arrays)}" if arrays else ""
            raise JaxikError(f"{what} must be an array of numbers, not a {type(value).__name__}{cure}")
        try:
            value = jnp.asarray(value) if is_traced(value) else np.asarray(value, dtype=float)
        except (TypeError, ValueError) as error:
            raise JaxikError(f"{what} must be an array of numbers, not {value!r:.80}") from error
    elif core and not whole and isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "iu":
        value = value * 1.0
    shape = getattr(value, "shape", ())
    if (tail := shape[len(shape) - len(core) :]) == core:
        return value
    if len(shape) < len(core) or any(want not in (None, have) for want, have in zip(core, tail, strict=True)):
        wanted = ", ".join("n" if size is None else str(size) for size in core)
        raise JaxikError(f"{what} must have shape (..., {wanted}), not {shape}")
    return value


def as_finite(value: Any, core: tuple[int | None, ...], what: str, *, positive: bool = False) -> Array:
    """Like `as_array`, as floats. Unless it is traced, it is checked to be finite, and if asked, above zero."""
    value = as_array(value, core, what)
    if is_traced(value):
        return value.astype(jnp.result_type(value, float))
    value = np.asarray(value, float)
    if not np.isfinite(value).all() or (positive and not (value > 0).all()):
        raise JaxikError(f"{what} must be finite{' and above zero' * positive}")
    return value


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)


def as_pair(bound: Any) -> tuple[Any, Any]:
    """The metres and the radians of a tolerance, which is a tuple of the two or one value for both."""
    if isinstance(bound, tuple) and len(bound) != 2:
        raise JaxikError("a tuple of tolerances must be (metres, radians); pass a batch of them as an array")
    return bound if isinstance(bound, tuple) else (bound, bound)


def is_traced(*trees: Any) -> bool:
    """Whether any of these values is not known yet, as under `jit`, and so cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def concrete(tree: Any) -> Any:
    """The values in NumPy, for choices that have no derivative. They are known under `grad`, and not under `jit`."""
    values = jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, tree)
    if is_traced(values):
        raise JaxikError("this call makes choices by the values of its arrays; make it outside jit and vmap")
    return jax.tree.map(np.asarray, values)


def library(*trees: Any) -> ModuleType:
    """`jax.numpy` if any of these is a JAX array. Else NumPy, which keeps float64 and touches no device."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def expect(value: Any, kind: type, what: str, cure: str) -> None:
    """Refuse a `value` of another kind, as when two arguments are swapped."""
    if not isinstance(value, kind):
        raise JaxikError(f"{what} must be a {kind.__name__}, not {type(value).__name__}; {cure}")
