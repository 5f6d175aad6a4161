"""Small dense linear algebra that flattens well."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxik._core.typing import Array
from jaxik.lanes import arrays
from jaxik.lanes.graph import Graph, Node


def dot(a: Array, b: Array) -> Array:
    """`a @ b` in full precision, which accelerators do not give by default. Flattening skips its zeros."""
    return jnp.matmul(a, b, precision="highest")


def solve_positive(matrix: Array, b: Array) -> Array:
    """The solution (..., n) of `matrix @ x = b`, for a symmetric positive definite `matrix` (..., n, n)."""
    if not b.shape[-1]:
        return b
    batch = jax.lax.broadcast_shapes(matrix.shape[:-2], b.shape[:-1])
    matrix = jnp.broadcast_to(matrix, batch + matrix.shape[-2:])
    b = jnp.broadcast_to(b, batch + b.shape[-1:])
    return solve_positive_p.bind(matrix, b.astype(matrix.dtype))


def is_positive(matrix: Array) -> Array:
    """Whether a symmetric `matrix` (..., n, n) is positive definite. In a kernel it shares a solve's factors."""
    if not matrix.shape[-1]:
        return jnp.ones(matrix.shape[:-2], bool)
    return is_positive_p.bind(jax.lax.stop_gradient(matrix))


@jax.custom_jvp
def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """`left` (m, k), `values` (k,) in no order, and `right` (k, n) with `matrix = left @ diag(values) @ right`.

    k is the smaller size. A value of zero may have a vector of zeros. Vectors whose values are equal have no
    derivative, and count as not turning into one another.

    The method is Hestenes's: turn pairs of rows until all are orthogonal. A pass of the loop turns half as many pairs
    as there are rows, and then seats the rows anew as in a round-robin tournament, so that one short body serves.
    """
    count, length = matrix.shape
    if count > length:
        left, values, right = svd(matrix.T)
        return right.T, values, left.T
    if not count:
        return jnp.zeros((0, 0), matrix.dtype), jnp.zeros(0, matrix.dtype), matrix
    half = (count + 1) // 2
    eps = jnp.finfo(matrix.dtype).eps
    size = jnp.maximum(abs(matrix).max(), jnp.finfo(matrix.dtype).tiny)
    # Beside each row stands its share of each original one.
    rows = jnp.pad(jnp.concatenate([matrix / size, jnp.eye(count, dtype=matrix.dtype)], 1), ((0, count % 2), (0, 0)))
    seats = np.r_[0, 2 * half - 1, 1 : 2 * half - 1]
    cycle = 2 * half - 1

    def turn(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, calm, passes = state
        a = rows[:half]
        b = rows[half:][::-1]
        aa, ab, bb = ((x[:, :length] * y[:, :length]).sum(-1, keepdims=True) for x, y in ((a, a), (a, b), (b, b)))
        askew = (abs(ab) > 4 * eps * jnp.sqrt(aa * bb)) & (jnp.minimum(aa, bb) > eps**2)
        gap = (bb - aa) / 2
        tangent = jnp.where(askew, jnp.where(gap < 0, -ab, ab) / (abs(gap) + jnp.sqrt(gap * gap + ab * ab)), 0)
        cosine = 1 / jnp.sqrt(1 + tangent * tangent)
        rows = jnp.concatenate([cosine * (a - tangent * b), (cosine * (b + tangent * a))[::-1]])
        return rows[seats], jnp.where(askew.any(), 0, calm + 1), passes + 1

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        _, calm, passes = state
        return ((calm < cycle) | (passes % cycle > 0)) & (passes < 30 * cycle)  # whole cycles restore the order

    rows = jax.lax.while_loop(unfinished, turn, (rows, jnp.int32(0), jnp.int32(0)))[0][:count]
    values = jnp.sqrt((rows[:, :length] ** 2).sum(-1))
    values = jnp.where(values <= eps, 0, values)
    right = rows[:, :length] * jnp.where(values == 0, 0, 1 / values)[:, None]
    return rows[:, length:].T, values * size, right


@svd.defjvp
def _svd_jvp(given: tuple[Array], changes: tuple[Array]) -> tuple[Any, Any]:
    """For `P = U^T dA V`, the values change by `P_ii`, and the vectors turn.

    `u_j` turns towards `u_i` by `(P_ij s_j + P_ji s_i) / (s_j^2 - s_i^2)`, and out of their span by that part of
    `dA v_j / s_j`. So does `v_j`, for the transposes.
    """
    left, values, right = svd(*given)
    P = dot(dot(left.T, changes[0]), right.T)
    gaps = values[None] ** 2 - values[:, None] ** 2
    apart = abs(gaps) > jnp.finfo(values.dtype).eps ** 0.5 * (values[None] ** 2 + values[:, None] ** 2)
    inverse = jnp.where(values > 0, 1 / jnp.where(values > 0, values, 1), 0)

    def turned(vectors: Array, P: Array, images: Array) -> Array:
        within = jnp.where(apart, P * values[None] + P.T * values[:, None], 0) / jnp.where(apart, gaps, 1)
        return dot(vectors, within) + (images - dot(vectors, P)) * inverse[None]

    of_left = turned(left, P, dot(changes[0], right.T))
    of_right = turned(right.T, P.T, dot(changes[0].T, left))
    return (left, values, right), (of_left, jnp.diagonal(P), of_right.T)


@jax.jit
def _dense(matrix: Array, b: Array) -> Array:
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    solve = functools.partial(jax.lax.linalg.triangular_solve, factor, left_side=True, lower=True)
    return solve(solve(b[..., None]), transpose_a=True)[..., 0]


def _batch(args: Any, axes: Any) -> tuple[Array, int]:
    return solve_positive(
        *(x[None] if i is None else jnp.moveaxis(x, i, 0) for x, i in zip(args, axes, strict=True))
    ), 0


solve_positive_p = Primitive("solve_positive")
solve_positive_p.def_impl(_dense)
solve_positive_p.def_abstract_eval(lambda matrix, b: b.update(weak_type=False))
mlir.register_lowering(solve_positive_p, mlir.lower_fun(_dense, multiple_results=False))
batching.primitive_batchers[solve_positive_p] = _batch
ad.defjvp2(
    solve_positive_p,
    lambda change, x, matrix, b: -solve_positive(matrix, dot(change, x[..., None])[..., 0]),
    lambda change, x, matrix, b: solve_positive(matrix, change),
)
ad.primitive_transposes[solve_positive_p] = lambda cotangent, matrix, b: [
    None,
    solve_positive(matrix, ad.instantiate_zeros(cotangent)),
]


@jax.jit
def _has_cholesky(matrix: Array) -> Array:
    return jnp.isfinite(jax.lax.linalg.cholesky(matrix, symmetrize_input=False)).all((-1, -2))


is_positive_p = Primitive("is_positive")
is_positive_p.def_impl(_has_cholesky)
is_positive_p.def_abstract_eval(lambda x: x.update(shape=x.shape[:-2], dtype=np.dtype(bool), weak_type=False))
mlir.register_lowering(is_positive_p, mlir.lower_fun(_has_cholesky, multiple_results=False))
batching.primitive_batchers[is_positive_p] = lambda args, axes: (is_positive(jnp.moveaxis(args[0], axes[0], 0)), 0)


def flatten_is_positive(graph: Graph, out: Any, matrix: arrays.Value) -> np.ndarray:
    """`is_positive` on nodes: whether every pivot of L D Lt is."""
    matrix = arrays.nodes(graph, matrix)
    found = []
    for position in np.ndindex(matrix.shape[:-2]):
        inverses = [inverse for _, inverse, _ in _factor(graph, tuple(map(tuple, matrix[position])))]
        tests = [graph.apply("less", graph.const(0, x.dtype), x) for x in inverses]
        found.append(functools.reduce(functools.partial(graph.apply, "bitwise_and"), tests, graph.const(True, "bool")))
    return arrays.pack(found, matrix.shape[:-2])


def flatten_solve(graph: Graph, out: Any, matrix: arrays.Value, b: arrays.Value) -> np.ndarray:
    """`solve_positive` on nodes, by an unrolled L D Lt factorisation."""
    matrix = arrays.nodes(graph, matrix)
    result = arrays.nodes(graph, b).copy()
    factor = functools.cache(functools.partial(_factor, graph))
    for position in np.ndindex(result.shape[:-1]):
        x = result[position]
        steps = factor(tuple(map(tuple, matrix[position])))
        for pivot, _, column in steps:
            for row, ratio in column.items():
                x[row] = graph.subtract(x[row], graph.multiply(ratio, x[pivot]))
        for pivot, inverse, column in reversed(steps):
            x[pivot] = graph.multiply(x[pivot], inverse)
            for row, ratio in reversed(column.items()):
                x[pivot] = graph.subtract(x[pivot], graph.multiply(ratio, x[row]))
    return result


def flatten_cholesky(graph: Graph, out: Any, matrix: arrays.Value) -> np.ndarray:
    """`jax.lax.linalg.cholesky` on nodes. From a pivot that is not positive on, the factor is NaN."""
    matrix = arrays.nodes(graph, matrix)
    factor = arrays.constant(graph, np.zeros(matrix.shape), out.dtype)
    zero, nan = (graph.const(x, arrays.dtype_name(out.dtype)) for x in (0, np.nan))
    for position in np.ndindex(matrix.shape[:-2]):
        L = factor[position]
        for i, j in zip(*np.tril_indices(len(L)), strict=True):
            rest = _less_products(graph, matrix[position][i, j], L[i, :j], L[j, :j])
            if i == j:
                L[i, j] = graph.apply("sqrt", graph.where(graph.apply("less", zero, rest), rest, nan))
            else:
                L[i, j] = _over(graph, rest, L[j, j])
    return factor


def flatten_triangular_solve(
    graph: Graph, out: Any, a: arrays.Value, b: arrays.Value, *, left_side: bool, lower: bool, **options: bool
) -> np.ndarray:
    """`jax.lax.linalg.triangular_solve` on nodes, by substitution."""
    a = arrays.nodes(graph, a)
    result = arrays.nodes(graph, b).copy()
    if options["transpose_a"] == left_side:
        a = a.swapaxes(-1, -2)
        lower = not lower
    vectors = result.swapaxes(-1, -2) if left_side else result
    order = slice(None, None, 1 if lower else -1)
    for position in np.ndindex(vectors.shape[:-1]):
        x = vectors[position][order]
        for i, row in enumerate(a[position[:-1]][order, order]):
            rest = _less_products(graph, x[i], row[:i], x[:i])
            x[i] = rest if options["unit_diagonal"] else _over(graph, rest, row[i])
    return result


def _less_products(graph: Graph, total: Node, a: np.ndarray, b: np.ndarray) -> Node:
    """`total - a . b`."""
    return functools.reduce(graph.subtract, map(graph.multiply, a, b), total)


def _over(graph: Graph, a: Node, pivot: Node) -> Node:
    """`a / pivot`, with one division for each pivot."""
    return graph.multiply(a, graph.divide(graph.const(1, pivot.dtype), pivot))


def _factor(graph: Graph, matrix: tuple[tuple[Node, ...], ...]) -> list[tuple[int, Node, dict[int, Node]]]:
    """Each pivot, its inverse, and its column of L. The sparsest row goes first, so that a tree does not fill in."""
    size = len(matrix)
    steps = []
    zero, one = (graph.const(k, matrix[0][0].dtype) for k in (0, 1))
    lower = [{j: matrix[max(i, j)][min(i, j)] for j in range(size)} for i in range(size)]
    rows = {i: {j: node for j, node in row.items() if node is not zero} for i, row in enumerate(lower)}
    while rows:
        pivot = min(rows, key=lambda i: len(rows[i]))
        row = rows.pop(pivot)
        inverse = graph.divide(one, row.pop(pivot, zero))
        column = {i: graph.multiply(node, inverse) for i, node in sorted(row.items())}
        for i, ratio in column.items():
            del rows[i][pivot]
            for j in (j for j in column if j <= i):
                rows[i][j] = rows[j][i] = graph.subtract(rows[i].get(j, zero), graph.multiply(ratio, row[j]))
        steps.append((pivot, inverse, column))
    return steps
