"""`apply`: a function of one problem, over pytrees with batch axes."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import is_traced
from jaxik._core.batches import batch_shape, core_ranks
from jaxik._core.compiled import count_program
from jaxik._core.errors import unknown
from jaxik._core.typing import Array
from jaxik.lanes.lowering import BACKENDS
from jaxik.lanes.primitive import bind
from jaxik.lanes.program import Program, merge, select, trace


@dataclasses.dataclass(frozen=True)
class Batch:
    """The arguments of `count` problems. The leaves that are `mapped` have one batch axis, and the others none."""

    args: tuple[Any, ...]
    mapped: tuple[bool, ...]
    count: int
    backend: str
    cpu: bool

    def apply(self, function: Callable[..., Any], items: Array, extra: Array) -> Any:
        """`function(args, extra)` for the problems numbered `items` (lanes,), each with its scalar of `extra`."""
        leaves, structure = jax.tree.flatten(self.args)
        chosen = [x[items] if own else x for x, own in zip(leaves, self.mapped, strict=True)]
        ranks = [*(x.ndim - own for x, own in zip(leaves, self.mapped, strict=True)), 0]
        return apply(_regrouped, *chosen, extra, rank=ranks, static=(function, structure), backend=self.backend)


def _regrouped(function: Callable[..., Any], structure: Any, *leaves: Array) -> Any:
    return function(structure.unflatten(leaves[:-1]), leaves[-1])


def apply(
    function: Callable[..., Any],
    *args: Any,
    rank: int | Sequence[int | None] | None = None,
    static: tuple[Hashable, ...] = (),
    backend: str = "auto",
    tangent: Callable[..., Any] | None = None,
    together: Callable[[Batch], Any] | None = None,
) -> Any:
    """`function(*static, *args)` for every problem of a batch. The meaning is always that of `jax.vmap`.

    Args:
        function: Written for one problem. It is traced once for each identity, `static` and core shapes.
        args: Pytrees. The axes in front of each leaf's core shape are batch axes, and broadcast.
        rank: The core rank of the leaves that declare none, for all `args` or for each. None means no batch axes.
        backend: "native", "lanes" or "vmap", or "auto" to choose by platform and program.
        tangent: The derivative, in place of autodiff: `tangent(*static, args, result, changes)` gives the change of
            `result`, in its structure, where `changes` has the structure of `args`. It must be linear in `changes`
            and close over no traced value. A leaf that does not change has NumPy zeros.
        together: Another way to the same results, for back ends that cannot refill a lane when it finishes. It gets the
            whole `Batch`, and returns the stacked results, or None to leave it to the back end.
    """
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    leaves, structure = jax.tree.flatten(args)
    leaves = [jnp.asarray(leaf) for leaf in leaves]
    ranks = rank if isinstance(rank, Sequence) else [rank] * len(args)
    leaf_ranks = [r for arg, arg_rank in zip(args, ranks, strict=True) for r in core_ranks(arg, arg_rank)]
    batch_shape(leaves, leaf_ranks)
    cores = tuple(jax.ShapeDtypeStruct(x.shape[x.ndim - r :], x.dtype) for x, r in zip(leaves, leaf_ranks, strict=True))
    key = (
        function,
        tangent,
        together,
        static,
        structure,
        cores,
        jnp.result_type(float),
        jax.sharding.get_abstract_mesh(),
    )
    slot = _slot(key)
    program, constants, outputs = slot[0] if slot else _program(*key[:6])
    if not slot and not is_traced(constants):
        slot.append((program, constants, outputs))
    if not outputs.num_leaves or not (leaves or constants):
        return function(*static, *args)
    return outputs.unflatten(bind(program, [*leaves, *constants], backend))


@functools.lru_cache(256)
def _slot(key: Hashable) -> list[Any]:
    """A place for the program with this key."""
    count_program()
    return []


def _program(
    function: Any, tangent: Any, together: Any, static: Any, structure: Any, cores: Any
) -> tuple[Program, list[Array], Any]:
    jaxpr, constants, outputs = trace(lambda *leaves: function(*static, *structure.unflatten(leaves)), cores)

    def flat_tangent(operands: Sequence[Array], results: Sequence[Array], changes: Sequence[Array]) -> list[Array]:
        # A change that is known to be zero is a constant here, so all that it feeds folds away.
        operands = operands[: len(cores)]
        moving = [change is not None for change in changes[: len(cores)]]
        zeros = [np.zeros(x.shape, x.dtype) for x in select(moving, operands, False)]
        filled = structure.unflatten(merge(moving, select(moving, changes[: len(cores)]), zeros))
        moved = tangent(*static, structure.unflatten(operands), outputs.unflatten(results), filled)
        return select(program.floating, outputs.flatten_up_to(moved))

    def flat_together(operands: Sequence[Array], mapped: Sequence[bool], count: int, backend: str, cpu: bool) -> Any:
        results = together(Batch(structure.unflatten(operands), tuple(mapped), count, backend, cpu))
        return None if results is None else jax.tree.leaves(results)

    name = getattr(function, "__name__", "function").lstrip("_")
    program = Program(
        jaxpr, name, flat_tangent if tangent else None, flat_together if together and not constants else None
    )
    return program, constants, outputs
