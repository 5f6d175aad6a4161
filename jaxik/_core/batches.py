"""The batch axes of pytrees. Knowing each leaf's core rank is what lets whole models, tasks and states broadcast."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import library
from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, Array

T = TypeVar("T")


class Record:
    """A pytree that can be indexed, and iterated over, along its batch axes."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape."""
        return shape_of(self)

    def __getitem__(self, index: Any) -> Self:
        if not self.shape and isinstance(index, int | slice):
            raise JaxikError(f"a single {type(self).__name__} cannot be indexed; read its attributes")
        return take(self, index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"a single {type(self).__name__} is a record, not a tuple; read its attributes")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        for flag in "success", "hit", "on_target":
            if hasattr(self, flag):
                raise JaxikError(f"a {type(self).__name__} is neither true nor false; test its .{flag}")
        return True


class HasFieldRanks(Protocol):
    """A dataclass with core ranks that the declarations of its fields cannot give."""

    def _field_ranks(self) -> Mapping[str, int | list[int]]:
        """By the name of a field: the rank of all its leaves, or that of each."""


def core_ranks(tree: Any, rank: int | None = None) -> list[int]:
    """The core rank of each leaf of `tree`, in the order of `jax.tree.leaves`.

    A bare array has the core rank `rank`, or no batch axes if that is None.
    """
    if tree is None:
        return []
    if jax.tree_util.all_leaves([tree]):
        return [np.ndim(tree) if rank is None else min(rank, np.ndim(tree))]
    if not dataclasses.is_dataclass(tree):
        children = jax.tree.leaves(tree, is_leaf=lambda node: node is not tree)
        return [r for child in children for r in core_ranks(child, rank)]
    own = cast(HasFieldRanks, tree)._field_ranks() if hasattr(tree, "_field_ranks") else {}  # isinstance is slow
    ranks: list[int] = []
    for field in dataclasses.fields(tree):
        if field.metadata.get("static"):
            continue
        value = getattr(tree, field.name)
        declared = own.get(field.name, len(field.metadata["core"]) if "core" in field.metadata else rank)
        ranks += declared if isinstance(declared, list) else core_ranks(value, declared)
    return ranks


def batch_shape(leaves: Sequence[Any], ranks: Sequence[int]) -> tuple[int, ...]:
    """The shape that the batch axes of `leaves` broadcast to."""
    shapes = {np.shape(leaf)[: np.ndim(leaf) - rank] for leaf, rank in zip(leaves, ranks, strict=True)}
    try:
        return jax.lax.broadcast_shapes((), *shapes)  # unlike NumPy's, it takes the symbolic sizes of an export
    except ValueError:
        listed = " and ".join(str(shape) for shape in sorted(shapes, key=str) if shape)
        raise JaxikError(f"batch shapes {listed} do not broadcast; give them equal sizes, or sizes of 1") from None


def shape_of(tree: Any, rank: int | None = None) -> tuple[int, ...]:
    """The batch shape of a whole tree."""
    return batch_shape(jax.tree.leaves(tree), core_ranks(tree, rank))


def joined(arrays: Sequence[AnyArray], rank: int = 1) -> Array:
    """Arrays of core rank `rank`, joined along the first axis of that core, with their batch axes broadcast."""
    xp = library(arrays)
    shape = batch_shape(arrays, [rank] * len(arrays))
    return xp.concatenate([xp.broadcast_to(x, shape + x.shape[-rank:]) for x in arrays], -rank)


def leading(leaves: list[Any], ranks: list[int]) -> list[bool]:
    """Which leaves vary along the first batch axis, and so must be cut when the batch is."""
    shape = batch_shape(leaves, ranks)
    if not shape:
        raise JaxikError("there is no batch to cut into parts; give the goals a leading axis")
    if jax.export.is_symbolic_dim(shape[0]):
        raise JaxikError("a batch of symbolic size cannot be cut into parts; export it whole, or with a fixed size")
    return [np.ndim(x) - rank == len(shape) and len(x) == shape[0] for x, rank in zip(leaves, ranks, strict=True)]


def broadcast(tree: T) -> T:
    """Expand every leaf of some tasks to their common batch shape, so that `vmap` and `scan` can run over them.

    >>> import jaxik as jk
    >>> broadcast(jk.Reach("tool", pos=np.zeros((5, 3)), weight=2.0)).weight.shape
    (5,)
    """
    leaves, structure = jax.tree.flatten(tree)
    shape = shape_of(tree)
    cores = [np.shape(x)[np.ndim(x) - rank :] for x, rank in zip(leaves, core_ranks(tree), strict=True)]
    return jax.tree.unflatten(structure, [jnp.broadcast_to(x, shape + c) for x, c in zip(leaves, cores, strict=True)])


def with_last_axis(tree: T, rank: int | None = None) -> T:
    """`tree` with one more batch axis, of size 1, after the others. Leaves that the whole batch shares stay."""
    leaves, structure = jax.tree.flatten(tree)
    axes = [np.ndim(leaf) - core for leaf, core in zip(leaves, core_ranks(tree, rank), strict=True)]
    return jax.tree.unflatten(structure, [jnp.expand_dims(x, i) if i else x for x, i in zip(leaves, axes, strict=True)])


def take(tree: T, index: Any, shape: tuple[int, ...] | None = None) -> T:
    """Index the batch axes of `tree`, or those of a larger batch `shape`. Leaves that the whole batch shares stay."""
    leaves, structure = jax.tree.flatten(tree)
    ranks = core_ranks(tree)
    shape = batch_shape(leaves, ranks) if shape is None else shape
    index = np.index_exp[index]

    def taken(leaf: Any, rank: int) -> Any:
        whole = shape + np.shape(leaf)[np.ndim(leaf) - rank :]
        if shape and np.ndim(leaf) == rank:
            return leaf
        xp = library(leaf, index)
        expanded = xp.asarray(leaf) if np.shape(leaf) == whole else xp.broadcast_to(leaf, whole)
        return expanded[*index, *[slice(None)] * rank]

    return jax.tree.unflatten(structure, map(taken, leaves, ranks))
