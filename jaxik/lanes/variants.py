"""One result by two algorithms, of which each back end takes the one that suits it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxik._core.typing import Array
from jaxik.lanes.program import trace


def by_backend(in_kernel: Callable[..., Any], under_xla: Callable[..., Any], *args: Any) -> Any:
    """`in_kernel(*args)` in a fused kernel, which can skip work, and `under_xla(*args)` elsewhere.

    The choice is made when lowering. Neither may close over a traced value, and the result has no derivatives.
    """
    structure: Any
    leaves, structure = jax.tree.flatten(jax.lax.stop_gradient(args))
    jaxpr, constants, outputs = trace(lambda *x: in_kernel(*structure.unflatten(x)), [jax.typeof(x) for x in leaves])

    def otherwise(*operands: Array) -> list[Array]:
        return jax.tree.leaves(under_xla(*structure.unflatten(operands[: structure.num_leaves])))

    return outputs.unflatten(variants_p.bind(*leaves, *constants, kernel=jaxpr, otherwise=otherwise))


def _otherwise(*operands: Array, kernel: Any, otherwise: Callable[..., list[Array]]) -> list[Array]:
    with jax.default_matmul_precision("highest"):
        return otherwise(*operands)


def _batch(operands: Sequence[Array], axes: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    results = jax.vmap(lambda *operands: _otherwise(*operands, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


variants_p = Primitive("variants")
variants_p.multiple_results = True
variants_p.def_impl(_otherwise)
variants_p.def_abstract_eval(lambda *operands, kernel, otherwise: kernel.out_avals)
mlir.register_lowering(variants_p, mlir.lower_fun(_otherwise, multiple_results=True))
batching.primitive_batchers[variants_p] = _batch
