"""Lowering the primitive: operands as rows, a back end's runner, and results in their shapes again."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik._core.waiting import building
from jaxik.lanes import choice
from jaxik.lanes.backends.interface import Backend, Role, Roles
from jaxik.lanes.dealing import Lanes
from jaxik.lanes.primitive import batch_shapes, lanes_p
from jaxik.lanes.program import Program, merge, select

_MOST_PROBLEMS = 2**31 - 2**20  # they are numbered in 32 bits, with room for spare lanes
_COPIED_BYTES = 2**25  # that spare lanes may take, where each needs a copy of its problem's operands

Run = Callable[[Sequence[Array]], Sequence[Array]]


@building()
def _lower(context: Any, *args: Any, program: Program, backend: str, platform: str) -> Any:
    shapes = batch_shapes(program, context.avals_in)
    if [context.avals_in[i].shape for i in program.passed] == [aval.shape for aval in context.avals_out]:
        return [args[i] for i in program.passed]  # it only lends its derivative to what it is given
    batch = jax.lax.broadcast_shapes((), *shapes)
    count = math.prod(batch)
    roles = tuple(Role.OWN if shape else Role.SHARED for shape in shapes)
    filled = [aval.size != 0 for aval in context.avals_out]
    exported = context.module_context.lowering_parameters.for_export
    runner = _runner(program, roles, choice.Request(backend, platform, exported, count)) if any(filled) else None

    def run(*operands: Array) -> list[Array]:
        rows = [
            jnp.broadcast_to(x, batch + core.shape).reshape(count, core.size) if shape else x.reshape(core.size)
            for x, core, shape in zip(operands, program.in_avals, shapes, strict=True)
        ]
        empty = [jnp.zeros(aval.shape, aval.dtype) for aval in select(filled, context.avals_out, False)]
        results = merge(filled, runner(rows) if runner else [], empty)
        return [x.reshape(aval.shape) for x, aval in zip(results, context.avals_out, strict=True)]

    # The program was traced for one device, so under shard_map it must not see which mesh axes its operands vary over.
    plain = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in context.avals_in]
    return mlir.lower_fun(run, multiple_results=True)(context.replace(avals_in=plain), *args)


def _runner(program: Program, roles: Roles, request: choice.Request) -> Run:
    count: Any = request.problems
    if not isinstance(count, int):  # symbolic, in an export
        if request.backend == "native":
            raise JaxikError('a fused kernel needs the size of its batch; export with backend="auto"')
        # Such a batch may be large, and its lanes cannot be counted out.
        return choice.first_that_works(
            program, request._replace(problems=_MOST_PROBLEMS), functools.partial(_plain, program, roles, count)
        )
    if count > _MOST_PROBLEMS:
        raise JaxikError(f"{count:,} problems are too many for one call; solve them in chunks")

    def build(backend: Backend) -> Run:
        deals = program.deal and backend.width is not None and max(count, backend.width) > 1
        return (_dealt if deals else _plain)(program, roles, request.problems, backend)

    return choice.first_that_works(program, request, build)


def _plain(program: Program, roles: Roles, count: int, backend: Backend) -> Run:
    """One lane to a problem."""
    runner = backend.build(program, roles)
    return lambda operands: runner(operands, count, None)


def _dealt(program: Program, roles: Roles, count: int, backend: Backend) -> Run:
    """Lanes dealt among the problems by the program's own rule."""
    assert program.deal and backend.width
    deal, dealt = program.deal
    indexed = [Role.INDEXED if role is Role.OWN else role for role in roles]
    roles = tuple(Role.OWN if i in dealt else role for i, role in enumerate(indexed))
    runner = backend.build(program, roles)
    copied = [aval for aval, role in zip(program.in_avals, roles, strict=True) if role is Role.INDEXED]
    row_bytes = sum(aval.size * aval.dtype.itemsize for aval in copied) if backend.copies else 0
    width = min(backend.width, _COPIED_BYTES // max(row_bytes, 1))
    cores = program.out_avals

    def run(operands: Sequence[Array]) -> Sequence[Array]:
        def on_lanes(items: Array, values: Sequence[Array]) -> list[Array]:
            given = dict(zip(dealt, (x[:, None] for x in values), strict=True))
            own = [given.get(i, x) for i, x in enumerate(operands)]
            results = iter(runner(own, len(items), items if copied else None))
            shapes = [(len(items), *core.shape) for core in cores]
            return [
                next(results).reshape(s) if c.size else jnp.zeros(s, c.dtype)
                for c, s in zip(cores, shapes, strict=True)
            ]

        values = [jnp.broadcast_to(operands[i][..., 0], (count,)) for i in dealt]
        results = deal(Lanes(count, max(width, 1), backend.refills, on_lanes, cores), values)
        return [result for result in results if result.size]

    return run


mlir.register_lowering(lanes_p, functools.partial(_lower, platform="other"))
for _platform in choice.PLATFORMS:
    mlir.register_lowering(lanes_p, functools.partial(_lower, platform=_platform), platform=_platform)
