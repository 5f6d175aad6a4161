"""Frozen dataclasses as pytrees whose array fields know their core rank.

Axes in front of a field's core shape are batch axes. Knowing the ranks is what lets every public function
broadcast over whole models, tasks and states.
"""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxik.errors import JaxikError

T = TypeVar("T")

# A JAX or NumPy array. Fields also take lists and Python numbers, which no static type describes well.
Array = Any
_ARRAYS = (np.ndarray, float, int, np.generic, jax.Array)


def data(*core: int | None, default: Any = dataclasses.MISSING, kw_only: bool = False, tuples: bool = False) -> Any:
    """Declare an array field with this core shape; None stands for an axis of any length.

    With `tuples`, a tuple is several such arrays, not one.
    """
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"core": core, "tuples": tuples})


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a hashable field that is part of the compiled program."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(data, static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree.

    Constructing one turns lists into arrays, checks core shapes and then runs the class's own `check` method, if it
    has one. JAX's own rebuilding, which passes stand-in leaves, skips all that.
    """

    def post_init(self: Any) -> None:
        for name, core in cores.items():
            if (value := getattr(self, name)) is None:
                continue
            what = f"{cls.__name__}'s {name}"
            if name in tupled and isinstance(value, tuple):
                self.__dict__[name] = tuple(as_array(part, core, what) for part in value)
            else:
                self.__dict__[name] = as_array(value, core, what)
        if hasattr(self, "check"):
            self.check()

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
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def _fresh(value: Any) -> Any:
    """A new view of a NumPy array. JAX remembers the type that it gave an array, even after `enable_x64` changes."""
    return value.view() if type(value) is np.ndarray else value


def replace(tree: T, **changes: Any) -> T:
    """A copy of a `pytree` instance with some fields changed, unchecked."""
    copy = object.__new__(type(tree))
    copy.__dict__.update(vars(tree), **changes)
    return copy


def as_array(value: Any, core: tuple[int | None, ...], what: str) -> Array:
    """`value` as an array that ends in the shape `core`. Python numbers stay as they are, and no device is touched."""
    if not isinstance(value, _ARRAYS):
        try:
            traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
            value = jnp.asarray(value) if traced else np.asarray(value, dtype=float)
        except (TypeError, ValueError) as error:
            raise JaxikError(f"{what} must be an array of numbers, not {value!r:.80}") from error
    shape = getattr(value, "shape", ())
    if (tail := shape[len(shape) - len(core) :]) == core:
        return value
    if len(shape) < len(core) or any(want not in (None, have) for want, have in zip(core, tail, strict=True)):
        wanted = ", ".join("n" if size is None else str(size) for size in core)
        raise JaxikError(f"{what} must have shape (..., {wanted}), not {shape}")
    return value


def core_ranks(tree: Any, rank: int | None = None) -> list[int]:
    """The core rank of each leaf of `tree`, in the order of `jax.tree.leaves`.

    A bare array has the core rank `rank`, or no batch axes if that is None. A class whose ranks depend on the
    instance gives them, by field name, from a method `field_ranks`.
    """
    if tree is None:
        return []
    if jax.tree_util.all_leaves([tree]):
        return [np.ndim(tree) if rank is None else min(rank, np.ndim(tree))]
    if not dataclasses.is_dataclass(tree):
        children = jax.tree.leaves(tree, is_leaf=lambda node: node is not tree)
        return [r for child in children for r in core_ranks(child, rank)]
    own = tree.field_ranks() if hasattr(tree, "field_ranks") else {}
    ranks: list[int] = []
    for field in dataclasses.fields(tree):
        if field.metadata.get("static"):
            continue
        value = getattr(tree, field.name)
        declared = own.get(field.name, len(field.metadata["core"]) if "core" in field.metadata else rank)
        ranks += declared if isinstance(declared, list) else core_ranks(value, declared)
    return ranks


def batch_shape(leaves: list[Any], ranks: list[int]) -> tuple[int, ...]:
    """The shape that the batch axes of `leaves` broadcast to."""
    shapes = {np.shape(leaf)[: np.ndim(leaf) - rank] for leaf, rank in zip(leaves, ranks, strict=True)}
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in sorted(shapes) if shape)
        raise JaxikError(f"batch shapes {listed} do not broadcast; give them equal sizes, or sizes of 1") from None


def broadcast(tree: T) -> T:
    """Expand every leaf of some tasks to their common batch shape, so that `vmap` and `scan` can run over them.

    >>> import jaxik as jk
    >>> broadcast(jk.Reach("tool", pos=np.zeros((5, 3)), weight=2.0)).weight.shape
    (5,)
    """
    leaves, structure = jax.tree.flatten(tree)
    ranks = core_ranks(tree)
    shape = batch_shape(leaves, ranks)
    cores = [np.shape(leaf)[np.ndim(leaf) - rank :] for leaf, rank in zip(leaves, ranks, strict=True)]
    return jax.tree.unflatten(
        structure, [jnp.broadcast_to(x, shape + core) for x, core in zip(leaves, cores, strict=True)]
    )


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
