"""Linear maps whose transposes are given, which spares JAX from deriving them from a large program."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxik._core.typing import Array
from jaxik.lanes.program import merge, select, trace

Map = Callable[[Any], Any]


def linear_map(forward: Map, backward: Map | None, like: Any) -> Map:
    """`forward`, traced once, for pytrees shaped `like` this one. `backward` is its transpose; None if it is symmetric.

    Reverse mode then keeps only the values that the two close over, and derivatives still reach those.
    """

    def traced(function: Map, like: Any) -> tuple[Any, list[Array], Any]:
        leaves, structure = jax.tree.flatten(like)
        return trace(lambda *leaves: function(jax.tree.unflatten(structure, leaves)), leaves)

    jaxpr, constants, outputs = first = traced(forward, like)
    transposed, others, _ = first if backward is None else traced(backward, outputs.unflatten(jaxpr.out_avals))
    return lambda x: outputs.unflatten(
        linear_map_p.bind(*jax.tree.leaves(x), *constants, *others, forward=jaxpr, backward=transposed)
    )


def _run(*operands: Array, forward: Any, backward: Any) -> list[Array]:
    return jaxpr_as_fun(forward)(*operands[: len(forward.in_avals)])


def _jvp(operands: Sequence[Array], changes: Sequence[Any], *, forward: Any, backward: Any) -> tuple[Any, Any]:
    count = len(backward.out_avals)
    used = len(forward.in_avals)
    given = map(ad.instantiate_zeros, changes[:count])
    moved = linear_map_p.bind(*given, *operands[count:], forward=forward, backward=backward)
    changing = [i >= count and type(change) is not ad.Zero for i, change in enumerate(changes[:used])]
    if any(changing):
        fixed = select(changing, operands[:used], False)
        _, more = jax.jvp(
            lambda *moving: jaxpr_as_fun(forward)(*merge(changing, moving, fixed)),
            select(changing, operands[:used]),
            select(changing, changes[:used]),
        )
        moved = [a + b for a, b in zip(moved, more, strict=True)]
    return linear_map_p.bind(*operands, forward=forward, backward=backward), moved


def _transpose(cotangents: Sequence[Any], *operands: Any, forward: Any, backward: Any) -> list[Any]:
    count = len(backward.out_avals)
    used = len(forward.in_avals)
    given = map(ad.instantiate_zeros, cotangents)
    pulled = linear_map_p.bind(*given, *operands[used:], *operands[count:used], forward=backward, backward=forward)
    return [pulled[i] if ad.is_undefined_primal(x) else None for i, x in enumerate(operands)]


def _batch(operands: Sequence[Array], axes: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    results = jax.vmap(lambda *operands: _run(*operands, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


linear_map_p = Primitive("linear_map")
linear_map_p.multiple_results = True
linear_map_p.def_impl(_run)
linear_map_p.def_abstract_eval(lambda *operands, forward, backward: forward.out_avals)
mlir.register_lowering(linear_map_p, mlir.lower_fun(_run, multiple_results=True))
batching.primitive_batchers[linear_map_p] = _batch
ad.primitive_jvps[linear_map_p] = _jvp
ad.primitive_transposes[linear_map_p] = _transpose
