"""The optimality (KKT) conditions solved exactly, one priority level at a time, by the null-space method.

An iteration can leave what its damping held back to the next step, but a derivative cannot. So here a level takes the
directions in which it has curvature, and passes the rest on to the levels below. Only `factor` loops. What depends on a
right-hand side is a product, which reverse mode can transpose.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.qp.bounds import ActiveSet, Bounds, Subspace

# Directions (n, n), one to a column, and then their images under some linear maps.
Columns = tuple[Array, ...]


class Basis(NamedTuple):
    """Directions D (n, n), one to a column, in which a level's Hessian `J^T W^2 J + H` is diagonal.

    Attributes:
        images: `J D` (m, n).
        compliance: The inverse curvature (n,) along the directions that the level takes, and zero for the rest.
    """

    directions: Array
    images: Array
    compliance: Array

    def newton(self, slopes: Array) -> Array:
        """The step (n,) that cancels a gradient `g` with these `slopes = D^T g`: `-D diag(compliance) slopes`."""
        return -lanes.dot(self.directions, self.compliance * slopes)

    def null_space(self) -> Array:
        """Columns (n, n) that span the directions which the level leaves."""
        return jnp.where(self.compliance[None] > 0, 0, self.directions)


def of_bounds(bounds: Bounds, active: ActiveSet) -> Array:
    """Orthonormal or dependent columns (n, n) that span the steps, divided by their mobility, on the active set."""
    return jax.vmap(Subspace(bounds, active).projected)(jnp.eye(len(active.sides), dtype=active.sides.dtype))


def factor(jacobian: Array, stiffness: Array, hessian: Callable[[Array], Array], free: Array, floor: Array) -> Basis:
    """The `Basis` on the span of `free` (n, n), for `stiffness = W^2` (m,) and the map `hessian(v) = H v`.

    A curvature counts as none if it is below `floor`, or if rounding could account for it.
    """

    def add_column(bent: Array, chosen: Array) -> Array:
        return jnp.where(chosen[None], hessian(_column(free, chosen))[:, None], bent)

    def product(a: Columns, b: Columns) -> Array:
        return (stiffness[:, None] * a[1] * b[1]).sum(0) + (a[2] * b[0]).sum(0)

    bent = _for_each_column(add_column, jnp.zeros_like(free), len(free))
    eps = jnp.finfo(free.dtype).eps
    # H comes from multipliers that a solver found to about the root of eps, so it is the less exact part.
    rounding = eps * (stiffness[:, None] * jacobian**2).sum(0).max() + eps**0.4 * abs(bent).max()
    (directions, images, _), compliance = _conjugate((free, lanes.dot(jacobian, free), bent), product, floor + rounding)
    return Basis(directions, images, compliance)


def shortest(step: Array, free: Array) -> Array:
    """The shortest step that differs from `step` (n,) only within the span of `free` (n, n)."""
    eps = jnp.asarray(jnp.finfo(step.dtype).eps)
    (directions,), compliance = _conjugate((free,), lambda a, b: (a[0] * b[0]).sum(0), eps)
    return step - lanes.dot(directions, compliance * lanes.dot(step, directions))


def minimum_norm(matrix: Array, gram: Array, b: Array) -> Array:
    """The shortest `x` with `b + A x = 0`, `-A^T (A A^T)^-1 b`, where `gram = A A^T` is regular."""
    x = -lanes.dot(lanes.solve_positive(gram, b), matrix)
    # One refinement wins back the digits that forming A A^T lost.
    return x - lanes.dot(lanes.solve_positive(gram, b + lanes.dot(matrix, x)), matrix)


def least_eigenvalue(gram: Array) -> Array:
    """`|G^-1 v| / |G^-2 v|`, an estimate by inverse iteration from an arbitrary `v`; tiny or NaN if G is singular."""
    once = lanes.solve_positive(gram, jnp.asarray(np.cos(1.0 + np.arange(len(gram)) ** 2), gram.dtype))
    twice = lanes.solve_positive(gram, once)
    return jnp.sqrt((once**2).sum()) / jnp.sqrt((twice**2).sum())


def _conjugate(columns: Columns, product: Callable[[Columns, Columns], Array], floor: Array) -> tuple[Columns, Array]:
    """Gram-Schmidt with pivoting under the inner `product`: the new columns, and their compliances (n,).

    Each turn takes the stiffest column `p`, and replaces every other `d` by `d - p <p, d> / <p, p>`. That never forms
    `J^T J`, which would square the condition number, and it finds the rank as it goes.
    """

    def take_stiffest(state: tuple[Columns, Array], _: Array) -> tuple[Columns, Array]:
        columns, compliance = state
        curvature = product(columns, columns)
        firm = (compliance == 0) & (curvature > floor * jnp.maximum((columns[0] ** 2).sum(0), 1))
        chosen = firm & (np.arange(len(firm)) == jnp.argmax(jnp.where(firm, curvature, 0)))
        inverse = jnp.where(firm.any(), 1 / jnp.where(firm.any(), _column(curvature, chosen), 1), 0)
        pivot = tuple(_column(x, chosen)[:, None] for x in columns)
        compliance = jnp.where(chosen, inverse, compliance)
        overlap = jnp.where(compliance == 0, inverse * product(pivot, columns), 0)
        return tuple(x - own * overlap[None] for x, own in zip(columns, pivot, strict=True)), compliance

    return _for_each_column(take_stiffest, (columns, jnp.zeros_like(columns[0][0])), len(columns[0]))


def _for_each_column(body: Callable[[Any, Array], Any], state: Any, count: int) -> Any:
    """`state` after `body(state, mask)` for each column's mask. A scan stays a loop, and has derivatives."""
    index = np.arange(count, dtype=np.int32)
    return jax.lax.scan(lambda state, i: (body(state, index == i), None), state, index)[0]


def _column(matrix: Array, chosen: Array) -> Array:
    """The column that the mask `chosen` picks; zero for none."""
    return jnp.where(jnp.broadcast_to(chosen, matrix.shape), matrix, 0).sum(-1)
