"""A `while_loop` that can be differentiated in both modes, inside `lanes.apply`.

JAX cannot run a loop of unknown length backwards, having no place to keep its states. This one keeps none: it
recomputes each from the first. That is quadratic in the number of turns, of which a tracker's step takes two or three.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import jaxpr_as_fun

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.lanes.program import merge, select, trace

State = TypeVar("State")
Arrays = list[Array]


def repeat(body: Callable[[State], State], state: State) -> State:
    """Apply `body` to `state`, a named tuple, for as long as its field `running` is true."""
    structure: Any
    leaves, structure = jax.tree.flatten(state)
    jaxpr, constants, _ = trace(lambda *flat: body(structure.unflatten(flat)), leaves)
    # What the body closes over rides along unchanged, so that it has derivatives too.
    floating = [jnp.issubdtype(aval.dtype, jnp.floating) for aval in jaxpr.in_avals]
    count = len(leaves)
    varying = floating[: len(leaves)]

    def run(start: Arrays, most: Array | None = None) -> tuple[Array, Arrays]:
        def more(carry: tuple[Array, Arrays]) -> Array:
            return structure.unflatten(carry[1]).running if most is None else carry[0] < most

        def turn(carry: tuple[Array, Arrays]) -> tuple[Array, Arrays]:
            return carry[0] + 1, jaxpr_as_fun(jaxpr)(*carry[1], *start[count:])

        return jax.lax.while_loop(more, turn, (jnp.int32(0), start[:count]))

    def of_moving(function: Callable[[Arrays], Arrays], moving: list[bool], at: Arrays) -> Callable[[Arrays], Arrays]:
        return lambda floats: select(varying, function(merge(moving, floats, select(moving, at, False))))

    def push_forward(moving: list[bool], start: Arrays, turns: Array, changes: Arrays) -> Arrays:
        return jax.jvp(of_moving(lambda x: run(x, turns)[1], moving, start), (select(moving, start),), (changes,))[1]

    def pull_back(moving: list[bool], start: Arrays, turns: Array, cotangents: Arrays) -> Arrays:
        split = sum(varying)

        def turn_back(carry: tuple[Array, Arrays, Arrays]) -> tuple[Array, Arrays, Arrays]:
            left, of_state, of_constants = carry
            at = [*run(start, left - 1)[1], *start[count:]]
            turn = of_moving(lambda x: jaxpr_as_fun(jaxpr)(*x), moving, at)
            (pulled,) = jax.vjp(turn, select(moving, at))[1](of_state)
            return left - 1, pulled[:split], jax.tree.map(jnp.add, of_constants, pulled[split:])

        zeros = [jnp.zeros_like(x) for x in select(moving, start)[split:]]
        _, of_state, of_constants = jax.lax.while_loop(lambda c: c[0] > 0, turn_back, (turns, cotangents, zeros))
        return [*of_state, *of_constants]

    @jax.custom_jvp
    def whole(start: Arrays) -> Arrays:
        return run(start)[1]

    @functools.partial(whole.defjvp, symbolic_zeros=True)
    def whole_jvp(primals: tuple[Arrays], tangents: tuple[Arrays]) -> tuple[Arrays, list[Any]]:
        turns, end = run(primals[0])
        none = [jnp.zeros(x.shape, jax.dtypes.float0) for x in select(varying, end, False)]
        # A constant that does not change is left out, since for a table its zeros would be carried through the loops.
        still = [isinstance(change, SymbolicZero) for change in tangents[0]]
        moving = [floating[i] and (i < count or not still[i]) for i in range(len(still))]
        changes = [jnp.zeros_like(x) if isinstance(x, SymbolicZero) else x for x in select(moving, tangents[0])]
        forward, backward = (functools.partial(way, moving, primals[0], turns) for way in (push_forward, pull_back))
        return end, merge(varying, lanes.linear_map(forward, backward, changes)(changes), none)

    return structure.unflatten(whole([*leaves, *constants]))
