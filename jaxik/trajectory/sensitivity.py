"""The derivative of an optimum, from the condition that it meets, whatever steps led to it.

The gradient `g(x, specification)` is zero in the free variables, so those change by `-(dg / dx)^-1 dg`, with the true
Hessian and not Gauss-Newton's. A variable on a joint limit moves with the limit. The constraints keep their multipliers
and their highest penalty, by which they give way a thousand times less than the path does.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jaxik._core.typing import Array
from jaxik.collision.measure import jvp_of_moving
from jaxik.trajectory.newton import PENALTIES, Optimum
from jaxik.trajectory.objective import Objective, Specification
from jaxik.trajectory.sampling import Variables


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
    flat, shaped = ravel_pytree(x)
    free = ravel_pytree(Objective(spec).free(x))[0]
    given, description = jax.tree.flatten(spec)
    moved = changes[len(changes) - len(given) :]
    if all(isinstance(change, SymbolicZero) for change in moved):
        return x, jax.tree.map(jnp.zeros_like, x)

    def conditions(flat: Array, *given: Array) -> tuple[Array, Variables]:
        objective = Objective(description.unflatten(given))
        placed = objective.placed(shaped(flat))
        model = objective.evaluate(placed, multipliers, jnp.asarray(PENALTIES[-1], flat.dtype), bends=False).quadratic
        return jnp.where(free, ravel_pytree(model.gradient)[0], 0), placed

    hessian = jax.jacfwd(lambda flat: conditions(flat, *given)[0])(flat)
    hessian = jnp.where(free[:, None] & free[None], hessian, jnp.eye(len(flat), dtype=flat.dtype))
    push, carried = jvp_of_moving(functools.partial(conditions, flat), given, moved)[1]
    shift = shaped(-jnp.linalg.solve(hessian, push))
    return x, jax.tree.map(jnp.add, carried, jax.jvp(Objective(spec).placed, (x,), (shift,))[1])
