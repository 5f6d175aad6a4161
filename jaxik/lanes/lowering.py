"""Choosing a back end. It happens when JAX lowers a call, so that a GPU never pays for LLVM."""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik.lanes.flatten import flatten
from jaxik.lanes.graph import Graph, Unsupported
from jaxik.lanes.primitive import batch_shapes, lanes_p
from jaxik.lanes.program import Program, merge, select
from jaxik.lanes.replay import replay
from jaxik.lanes.schedule import Schedule

BACKENDS = ("auto", "native", "lanes", "vmap")
_REPLAYED = 4000  # beyond this many operations, XLA takes longer to compile a replay than it saves
_log = logging.getLogger("jaxik")

# Takes operands (count, size), or (size,) where shared, and the count; gives the results that are not empty.
Runner = Callable[[Sequence[Array], int], Sequence[Array]]


def _lower(context: Any, *args: Any, program: Program, backend: str, cpu: bool) -> Any:
    shapes = batch_shapes(program, context.avals_in)
    batch = np.broadcast_shapes(*shapes)
    mapped = tuple(map(bool, shapes))
    filled = [aval.size > 0 for aval in context.avals_out]
    exported = context.module_context.lowering_parameters.for_export
    runner = _choose(program, mapped, backend, cpu, exported) if any(filled) else lambda operands, count: []

    def run(*operands: Array) -> list[Array]:
        count = math.prod(batch)
        cores = program.jaxpr.in_avals
        flat = [
            jnp.broadcast_to(x, batch + core.shape).reshape(count, core.size) if own else x.reshape(core.size)
            for x, core, own in zip(operands, cores, mapped, strict=True)
        ]
        empty = [jnp.zeros(aval.shape, aval.dtype) for aval in select(filled, context.avals_out, False)]
        results = merge(filled, runner(flat, count), empty)
        return [x.reshape(aval.shape) for x, aval in zip(results, context.avals_out, strict=True)]

    # The program was traced for one device, so under shard_map it must not see which mesh axes its operands vary over.
    plain = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in context.avals_in]
    return mlir.lower_fun(run, multiple_results=True)(context.replace(avals_in=plain), *args)


def _choose(program: Program, mapped: tuple[bool, ...], backend: str, cpu: bool, exported: bool) -> Runner:
    try:
        if backend == "native" or (backend == "auto" and cpu):
            if exported or not cpu:
                raise Unsupported("it runs only on this process's own CPU")
            from jaxik.lanes import native

            return native.runner(program, mapped)
        if backend != "vmap":
            runner = _replayed(program, _REPLAYED if backend == "auto" else math.inf)
            return functools.partial(_together, program, mapped, "lanes", cpu, runner)
    except Unsupported as reason:
        if backend != "auto":
            raise JaxikError(f'backend="{backend}" cannot run {program}: {reason}; use backend="auto"') from None
        _log.info("%s runs under vmap: %s", program, reason)
    return functools.partial(_together, program, mapped, "vmap", cpu, functools.partial(_vmapped, program, mapped))


def _together(
    program: Program,
    mapped: tuple[bool, ...],
    backend: str,
    cpu: bool,
    plain: Runner,
    operands: Sequence[Array],
    count: int,
) -> Sequence[Array]:
    """Run by the program's own schedule for a whole batch, if it has one."""
    if program.together and (count > 1 or not cpu):
        cores = program.jaxpr.in_avals
        shaped = [x.reshape((count,) * own + core.shape) for x, core, own in zip(operands, cores, mapped, strict=True)]
        if (results := program.together(shaped, mapped, count, backend, cpu)) is not None:
            return [result for result in results if result.size]
    return plain(operands, count)


def _replayed(program: Program, limit: float) -> Runner:
    graph = Graph()
    results = [result for result in flatten(graph, program.jaxpr) if result.size]
    if (size := Schedule(node for result in results for node in result.flat).size) > limit:
        raise Unsupported(f"its {size:,} scalar operations would take XLA too long to compile")
    return functools.partial(replay, graph.root, results)


def _vmapped(program: Program, mapped: tuple[bool, ...], operands: Sequence[Array], count: int) -> list[Array]:
    def one(*flat: Array) -> list[Array]:
        shaped = [x.reshape(core.shape) for x, core in zip(flat, program.jaxpr.in_avals, strict=True)]
        return [result for result in program(*shaped) if result.size]

    return jax.vmap(one, tuple(0 if own else None for own in mapped))(*operands) if any(mapped) else one(*operands)


mlir.register_lowering(lanes_p, functools.partial(_lower, cpu=False))
mlir.register_lowering(lanes_p, functools.partial(_lower, cpu=True), platform="cpu")
