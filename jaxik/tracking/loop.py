"""A `while_loop` that can be differentiated in both modes, inside `lanes.apply`.

JAX cannot run a loop of unknown length backwards, having no place to keep its states. This one keeps none: it
recomputes each from the first. That is quadratic in the number of turns, of which a tracker's step takes two or three.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import jaxpr_as_fun

from jaxik import lanes
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.lanes.program import merge, select, trace

State = TypeVar("State")
Arrays = list[Array]


class _Replay(NamedTuple):
    """The `state` after so many turns are `done` again, and the `cotangents` after those that are `left`."""

    left: Array
    done: Array
    state: Arrays
    cotangents: Arrays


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

    def push_forward(moving: list[bool], start: Arrays, turns: Array, changes: Arrays) -> Arrays:
        def end(floats: Arrays) -> Arrays:
            return select(varying, run(merge(moving, floats, select(moving, start, False)), turns)[1])

        return jax.jvp(end, (select(moving, start),), (changes,))[1]

    def pull_back(moving: list[bool], start: Arrays, turns: Array, cotangents: Arrays) -> Arrays:
        """One loop both recomputes the states and goes back through the last, so that they share the body's code."""
        split = sum(varying)

        def replay(now: _Replay) -> _Replay:
            at = [*now.state, *start[count:]]

            def turn(floats: Arrays) -> tuple[Arrays, Arrays]:
                after = jaxpr_as_fun(jaxpr)(*merge(moving, floats, select(moving, at, False)))
                return select(varying, after), after

            def turned_back() -> Arrays:
                (pulled,) = back(now.cotangents[:split])
                return [*pulled[:split], *map(jnp.add, pulled[split:], now.cotangents[split:])]

            _, back, after = jax.vjp(turn, select(moving, at), has_aux=True)
            last = now.done + 1 == now.left
            pulled = jax.lax.cond(last, turned_back, lambda: now.cotangents)
            return _Replay(
                now.left - last, jnp.where(last, 0, now.done + 1), choose(last, start[:count], after), pulled
            )

        zeros = [jnp.zeros_like(x) for x in select(moving, start)[split:]]
        first = _Replay(turns, jnp.int32(0), start[:count], [*cotangents, *zeros])
        return jax.lax.while_loop(lambda now: now.left > 0, replay, first).cotangents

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
