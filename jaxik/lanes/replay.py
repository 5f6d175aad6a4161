"""The "lanes" back end: a graph replayed as `jax.numpy` operations on vectors, with one problem to a lane."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.lanes.graph import Node, Region
from jaxik.lanes.schedule import Schedule


def replay(root: Region, results: Sequence[np.ndarray], operands: Sequence[Array], count: int) -> list[Array]:
    """The `results` (count, size) for `operands`, each (count, size), or (size,) if all problems share it."""
    schedule = Schedule(node for result in results for node in result.flat)
    values: dict[Any, Array] = {}

    def read(node: Node) -> Array:
        if node.op == "const":
            return node.value
        return values[node.value if node.op in ("state", "result") else node]

    def lanes(node: Node) -> Array:
        return jnp.broadcast_to(read(node), (count,))

    def run(region: Region, running: Array) -> None:
        for item in schedule.body[region]:
            if isinstance(item, Node):
                values[item] = _operation(item, [read(arg) for arg in item.args], operands)
            else:
                run_inner(item, running)

    def run_inner(region: Region, running: Array) -> None:
        entries = schedule.entries[region]
        keys = [(region, entry) for entry in entries]

        def turn(state: list[Array]) -> list[Array]:
            values.update(zip(keys, state, strict=True))
            run(region, state[0])
            return [jnp.where(state[0], lanes(region.next[i]), old) for i, old in zip(entries, state, strict=True)]

        state = [running & lanes(region.first[0]), *(lanes(region.first[entry]) for entry in entries[1:])]
        values.update(zip(keys, jax.lax.while_loop(lambda state: state[0].any(), turn, state), strict=True))

    for node in schedule.uses:
        if node.op == "input":
            values[node] = operands[node.value[0]][..., node.value[1]]
    run(root, jnp.ones(count, bool))
    return [jnp.stack([lanes(node) for node in result.flat], -1) for result in results]


def _operation(node: Node, args: list[Array], operands: Sequence[Array]) -> Array:
    if node.op == "convert":
        return jax.lax.convert_element_type(args[0], node.dtype)
    if node.op == "quotient":
        return jax.lax.div(*args)
    if node.op != "lookup":
        return getattr(jnp, node.op)(*args)
    table = jnp.array([x.value for x in node.value]) if isinstance(node.value, tuple) else operands[node.value]
    return table[args[0]] if table.ndim == 1 else table[jnp.arange(len(table)), args[0]]
