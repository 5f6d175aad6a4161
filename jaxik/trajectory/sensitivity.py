"""The derivative of an optimum, from the condition that it meets, whatever steps led to it.

The gradient `g(x, y, specification)` is zero in the free variables `x`, and the multipliers `y` of the clearance and of
the tasks that are met exactly no longer change. Differentiating both gives one linear system, with the true Hessian,
not Gauss-Newton's. A variable on a joint limit moves with the limit. Tasks along a stretch keep their multipliers and
their highest penalty, by which they give way a thousand times less than the path does.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik.collision.measure import jvp_of_moving
from jaxik.trajectory.newton import PENALTIES, Optimum
from jaxik.trajectory.objective import Objective
from jaxik.trajectory.sampling import Variables
from jaxik.trajectory.specification import Specification

_MOST = 6000  # unknowns, whose dense matrix takes 150 MB and some seconds
_YIELD = 1e-6  # of what the penalty alone would let them, by which exact tasks give way: their rows may be dependent


def following(optimum: Optimum, spec: Specification) -> Variables:
    """The variables of an `optimum` that was found without derivatives, as functions of its specification."""
    leaves, structure = jax.tree.flatten((optimum.x, optimum.multipliers, spec))
    return _optimum(structure, *leaves)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(structure: Any, *leaves: Array) -> Variables:
    return structure.unflatten(leaves)[0]


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
def _tangent(structure: Any, leaves: tuple[Array, ...], changes: tuple[Any, ...]) -> tuple[Variables, Variables]:
    x = _optimum(structure, *leaves)
    _, multipliers, spec = structure.unflatten(leaves)
    description: Any
    given, description = jax.tree.flatten(spec)
    moved = changes[len(changes) - len(given) :]
    if all(isinstance(change, SymbolicZero) for change in moved):
        return x, jax.tree.map(jnp.zeros_like, x)
    flat = x.flat()
    objective = Objective(spec)
    forces, by_kind = ravel_pytree({k: multipliers[k] for k, kind in enumerate(objective.kinds) if kind.exact})
    forces = forces.astype(flat.dtype)
    free = jnp.concatenate([objective.free(x).flat(), jnp.ones(len(forces), bool)])
    if len(free) > _MOST:
        raise JaxikError(f"this derivative has {len(free):,} unknowns, and {_MOST:,} is the most; use fewer spans")

    def conditions(flat: Array, forces: Array, *given: Array) -> tuple[Array, Variables]:
        objective = Objective(description.unflatten(given))
        placed = objective.placed(x.shaped(flat))
        exact = by_kind(forces)
        y = [exact.get(k, own) for k, own in enumerate(multipliers)]
        model = objective.evaluate(placed, y, jnp.asarray(PENALTIES[-1], flat.dtype), bends=False)
        drift = ravel_pytree({k: model.multipliers[k] for k in exact})[0] - (1 + _YIELD) * forces
        return jnp.where(free, jnp.concatenate([model.quadratic.gradient.flat(), drift]), 0), placed

    columns = [jax.jacfwd(conditions, k, has_aux=True)(flat, forces, *given)[0] for k in range(1 + bool(len(forces)))]
    matrix = jnp.where(free[:, None] & free[None], jnp.hstack(columns), jnp.eye(len(free), dtype=flat.dtype))
    push, carried = jvp_of_moving(functools.partial(conditions, flat, forces), given, moved)[1]
    shift = x.shaped(-jnp.linalg.solve(matrix, push)[: len(flat)])
    return x, jax.tree.map(jnp.add, carried, jax.jvp(objective.placed, (x,), (shift,))[1])
