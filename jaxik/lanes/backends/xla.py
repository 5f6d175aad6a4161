"""The back ends that leave the work to XLA: "lanes", which replays the graph, and "vmap", the function as written."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxik._core.typing import Array
from jaxik.lanes.backends.interface import Backend, Role, Roles, Runner
from jaxik.lanes.backends.replay import Replay
from jaxik.lanes.flatten import flatten
from jaxik.lanes.graph import Graph, Node, Unsupported
from jaxik.lanes.program import Program
from jaxik.lanes.schedule import Schedule

ACCELERATOR_WIDTH = 8192  # an accelerator runs so many lanes of XLA's operations in the time of one


def replayed(width: int, most_operations: float) -> Backend:
    """The back end "lanes", for programs of at most so many operations."""
    return Backend('backend="lanes"', functools.partial(_replayed, most_operations), width)


def vmapped(width: int) -> Backend:
    """The back end "vmap", which runs anything."""
    return Backend("vmap", _vmapped, width, copies=True)


def _replayed(most_operations: float, program: Program, roles: Roles) -> Runner:
    graph = Graph()
    results = [result for result in flatten(graph, program.jaxpr) if result.size]
    schedule = Schedule(node for result in results for node in result.flat)
    if schedule.size > most_operations:
        raise Unsupported(f"its {schedule.size:,} scalar operations would take XLA too long to compile")

    def run(operands: Sequence[Array], count: int, items: Array | None) -> list[Array]:
        rows = {Role.OWN: jnp.arange(count), Role.INDEXED: items}
        replay = _OnVectors(schedule, operands, [rows.get(role) for role in roles], roles, count)
        replay.run(graph.root)
        return [jnp.stack([replay.carried(node) for node in result.flat], -1) for result in results]

    return run


class _OnVectors(Replay):
    """`rows` has, for each operand that is not shared, the row that each lane reads."""

    def __init__(
        self, schedule: Schedule, operands: Sequence[Array], rows: Sequence[Array | None], roles: Roles, count: int
    ) -> None:
        super().__init__(schedule)
        self.operands = operands
        self.rows = rows
        self.count = count
        for node in schedule.uses:
            if node.op == "input":
                operand, offset = node.value
                column = operands[operand][..., offset]
                self.values[node] = column[rows[operand]] if roles[operand] is Role.INDEXED else column

    def leaf(self, node: Node) -> Any:
        return node.value if node.op == "const" else self.values[node]

    def carried(self, node: Node) -> Array:
        return jnp.broadcast_to(self.read(node), (self.count,))

    def operation(self, node: Node, args: list[Array]) -> Array:
        if node.op == "convert":
            return jax.lax.convert_element_type(args[0], node.dtype)
        if node.op == "quotient":
            return jax.lax.div(*args)
        if node.op != "lookup":
            return getattr(jnp, node.op)(*args)
        if isinstance(node.value, tuple):
            return jnp.array([x.value for x in node.value])[args[0]]
        rows = self.rows[node.value]
        return self.operands[node.value][args[0] if rows is None else (rows, args[0])]


def _vmapped(program: Program, roles: Roles) -> Runner:
    def one(*flat: Array) -> list[Array]:
        shaped = [x.reshape(core.shape) for x, core in zip(flat, program.in_avals, strict=True)]
        return [result for result in program(*shaped) if result.size]

    def run(operands: Sequence[Array], count: int, items: Array | None) -> list[Array]:
        own = [x[items] if role is Role.INDEXED else x for x, role in zip(operands, roles, strict=True)]
        axes = tuple(None if role is Role.SHARED else 0 for role in roles)
        return jax.vmap(one, axes)(*own) if 0 in axes else one(*own)

    return run
