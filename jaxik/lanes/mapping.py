"""`apply`: a function of one problem, over pytrees with batch axes."""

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
from jaxik._core.recipes import recipe
from jaxik._core.typing import Array
from jaxik.lanes.choice import BACKENDS
from jaxik.lanes.dealing import Deal, Lanes
from jaxik.lanes.primitive import bind
from jaxik.lanes.program import Program, merge, select


def apply(
    function: Callable[..., Any],
    *args: Any,
    rank: int | Sequence[int | None] | None = None,
    static: tuple[Hashable, ...] = (),
    backend: str = "auto",
    tangent: Callable[..., Any] | None = None,
    deal: Deal | None = None,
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
        deal: A rule by which a back end may let several lanes work on one problem.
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
        deal,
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
    function: Any, tangent: Any, deal: Any, static: Any, structure: Any, cores: Any
) -> tuple[Program, list[Array], Any]:
    def flat(*leaves: Array) -> Any:
        return function(*static, *structure.unflatten(leaves))

    name = getattr(function, "__name__", "function").lstrip("_")
    types = [(core.shape, core.dtype) for core in cores]
    steps = recipe(function, tangent, static, structure, types) if jax.sharding.get_abstract_mesh().empty else None
    program, constants, outputs = Program.of(flat, cores, name, steps)

    def flat_tangent(operands: Sequence[Array], results: Sequence[Array], changes: Sequence[Array]) -> list[Array]:
        # A change that is known to be zero is a constant here, so all that it feeds folds away.
        operands = operands[: len(cores)]
        moving = [change is not None for change in changes[: len(cores)]]
        zeros = [np.zeros(x.shape, x.dtype) for x in select(moving, operands, False)]
        filled = structure.unflatten(merge(moving, select(moving, changes[: len(cores)]), zeros))
        moved = tangent(*static, structure.unflatten(operands), outputs.unflatten(results), filled)
        return select(program.floating, outputs.flatten_up_to(moved))

    def flat_rule(lanes: Lanes, values: Sequence[Array]) -> list[Array]:
        shaped = lanes._replace(
            run=lambda *dealt: outputs.unflatten(lanes.run(*dealt)), results=outputs.unflatten(lanes.results)
        )
        return jax.tree.leaves(deal.rule(shaped, *values))

    program.tangent = flat_tangent if tangent else None
    program.deal = (flat_rule, range(len(cores) - deal.dealt, len(cores))) if deal else None
    return program, constants, outputs
