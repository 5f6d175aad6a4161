"""Frozen dataclasses as pytrees whose array fields know their core rank.

Axes in front of a field's core shape are batch axes; see `batches`.
"""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array
from jaxik._core.typing import Array

T = TypeVar("T")


def data(
    *core: int | None,
    default: Any = dataclasses.MISSING,
    kw_only: bool = False,
    tuples: bool = False,
    scalar: bool = False,
    whole: bool = False,
) -> Any:
    """Declare an array field with this core shape; None stands for an axis of any length.

    With `tuples`, a tuple is several such arrays, not one. With `scalar`, one number may stand for the whole array.
    With `whole`, integers stay integers. Annotate the field as an `ArrayField`, or as an `OptionalField` if it may
    be None.
    """
    metadata = {"core": core, "tuples": tuples, "scalar": scalar, "whole": whole}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a hashable field that is part of the compiled program."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(data, static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree.

    Constructing one turns lists into arrays, checks core shapes and then runs the class's own `_check` method, if it
    has one. JAX's own rebuilding, which passes stand-in leaves, skips all that.
    """

    def post_init(self: Any) -> None:
        for name, core in cores.items():
            if (value := getattr(self, name)) is None:
                continue
            what = f"{cls.__name__}'s {name}"
            if name in tupled and isinstance(value, tuple):
                self.__dict__[name] = tuple(as_array(part, core, what) for part in value)
            elif name in scalars:
                value = as_array(value, (), what)
                self.__dict__[name] = as_array(value, core, what) if np.ndim(value) else value
            else:
                self.__dict__[name] = as_array(value, core, what, whole=name in wholes)
        if hasattr(self, "_check"):
            self._check()

    def flatten(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = self.__dict__
        return [_fresh(values[name]) for name in children], tuple([values[name] for name in statics])

    def flatten_with_keys(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values, aux = flatten(self)
        return list(zip(map(jax.tree_util.GetAttrKey, children), values, strict=True)), aux

    def unflatten(aux: tuple[Any, ...], values: Any) -> Any:
        self = object.__new__(cls)
        self.__dict__.update(zip(statics + children, (*aux, *values), strict=True))
        return self

    cls.__post_init__ = post_init  # type: ignore[attr-defined]
    own = vars(cls)
    cls = dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in own, repr="__repr__" not in own)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    statics = [f.name for f in fields if f.metadata.get("static")]
    children = [f.name for f in fields if not f.metadata.get("static")]
    cores = {f.name: f.metadata["core"] for f in fields if "core" in f.metadata}
    tupled = {f.name for f in fields if f.metadata.get("tuples")}
    scalars = {f.name for f in fields if f.metadata.get("scalar")}
    wholes = {f.name for f in fields if f.metadata.get("whole")}
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def _fresh(value: Any) -> Any:
    """A new view of a NumPy array. JAX remembers the type that it gave an array, even after `enable_x64` changes."""
    return value.view() if type(value) is np.ndarray else value


def replace(tree: T, **changes: Any) -> T:
    """A copy of a `pytree` instance with some fields changed, unchecked."""
    return converted(tree, type(tree), **changes)


def converted(tree: Any, kind: type[T], **changes: Any) -> T:
    """The same as an instance of another `kind`, which has its fields."""
    copy = object.__new__(kind)
    copy.__dict__.update(vars(tree), **changes)
    return copy


def float_dtype(*trees: Any) -> np.dtype:
    """The dtype to work in: the widest among the floating arrays given, at least float32, else JAX's default."""
    leaves = [x for x in jax.tree.leaves(trees) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    widths = [jnp.result_type(x).itemsize for x in leaves if not jax.typeof(x).weak_type]
    return np.dtype(np.float32) if widths and max(widths) <= 4 else jnp.result_type(float)


def cast(tree: T, dtype: np.dtype) -> T:
    """`tree` with its floating leaves in `dtype`."""
    return jax.tree.map(
        lambda x: jnp.asarray(x, dtype) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x, tree
    )


def choose(condition: Array | bool, first: T, second: Any) -> T:
    """`first` where the scalar `condition` holds, else `second`, leaf by leaf."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
