"""The JAX primitive that runs a program over a batch, with its rules for `vmap` and derivatives.

An operand has the shape that the program expects, and is then shared by all problems, or has all the batch axes in
front, some of which may be 1. So nested `vmap`s only add axes, and the whole batch stays one call.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxik._core.typing import Array
from jaxik.lanes.program import Program, merge, select

lanes_p = Primitive("lanes")
lanes_p.multiple_results = True


def batch_shapes(program: Program, operands: Sequence[Any]) -> list[tuple[int, ...]]:
    """The batch axes of each operand."""
    shapes = [getattr(x, "shape", ()) for x in operands]
    return [shape[: len(shape) - core.ndim] for shape, core in zip(shapes, program.in_avals, strict=True)]


def bind(program: Program, operands: Sequence[Array], backend: str) -> list[Array]:
    """Run `program` on operands whose batch axes broadcast."""
    shapes = batch_shapes(program, operands)
    rank = max(map(len, shapes), default=0)
    operands = [
        x.reshape((1,) * (rank - len(shape)) + x.shape) if 0 < len(shape) < rank else x
        for x, shape in zip(operands, shapes, strict=True)
    ]
    # Under shard_map, every operand must vary over the same mesh axes.
    if axes := frozenset().union(*map(_varying, operands)):
        missing = [tuple(axes - _varying(x)) for x in operands]
        operands = [jax.lax.pcast(x, m, to="varying") if m else x for x, m in zip(operands, missing, strict=True)]
    return lanes_p.bind(*operands, program=program, backend=backend)


def _varying(x: Array) -> frozenset[Any]:
    aval = jax.typeof(x)
    return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma


@lanes_p.def_abstract_eval
def _abstract(*operands: Any, program: Program, backend: str) -> list[Any]:
    batch = jax.lax.broadcast_shapes((), *batch_shapes(program, operands))
    like = operands[0].update(shape=(), sharding=operands[0].sharding.update(spec=jax.P()), weak_type=False)
    return [like.update(shape=batch + core.shape, dtype=core.dtype) for core in program.out_avals]


@functools.lru_cache(64)
def _compiled(program: Program, backend: str) -> Any:
    """Not kept on the program: JAX's caches would close that into a cycle which is never collected."""
    return jax.jit(functools.partial(lanes_p.bind, program=program, backend=backend))


@lanes_p.def_impl
def _eager(*operands: Array, program: Program, backend: str) -> list[Array]:
    with jax.disable_jit(False):
        return _compiled(program, backend)(*operands)


def _batch(operands: Sequence[Array], axes: Sequence[Any], *, program: Program, backend: str) -> tuple[Any, Any]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True)]
    ranks = [len(shape) - (axis is not None) for shape, axis in zip(batch_shapes(program, moved), axes, strict=True)]
    aligned = [
        x if axis is None else jnp.expand_dims(x, range(1, 1 + max(ranks) - rank))
        for x, axis, rank in zip(moved, axes, ranks, strict=True)
    ]
    results = bind(program, aligned, backend)
    return results, [0] * len(results)


def _jvp(operands: Sequence[Array], changes: Sequence[Any], *, program: Program, backend: str) -> tuple[Any, Any]:
    results = lanes_p.bind(*operands, program=program, backend=backend)
    changing = tuple(type(change) is not ad.Zero and change.dtype != jax.dtypes.float0 for change in changes)
    if not program.tangent:  # an operand that is not read must not make the results count as changing
        changing = tuple(map(operator.and_, changing, program.reads))
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if not any(program.floating) or not any(changing):
        return results, zeros
    linear, constants = program.linearized(changing)
    # Plain autodiff does not read the results, so they need not be kept for it.
    known = results if program.tangent else [np.zeros(core.shape, core.dtype) for core in program.out_avals]
    moved = bind(linear, [*operands, *known, *select(changing, changes), *constants], backend)
    return results, merge(program.floating, moved, select(program.floating, zeros, False))


def _transpose(cotangents: Sequence[Any], *operands: Any, program: Program, backend: str) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, operands))
    present = tuple(type(cotangent) is not ad.Zero for cotangent in cotangents)
    if not any(present):
        return [None] * len(operands)
    transposed, constants = program.transposed(linear, present)
    pulled = bind(transposed, [*select(linear, operands, False), *select(present, cotangents), *constants], backend)
    summed = [_unbroadcast(x, operand.aval.shape) for x, operand in zip(pulled, select(linear, operands), strict=True)]
    return merge(linear, summed, [None] * linear.count(False))


def _unbroadcast(x: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (x.ndim - len(shape)) + shape
    return x.sum([axis for axis, size in enumerate(padded) if size != x.shape[axis]]).reshape(shape)


batching.primitive_batchers[lanes_p] = _batch
ad.primitive_jvps[lanes_p] = _jvp
ad.primitive_transposes[lanes_p] = _transpose
