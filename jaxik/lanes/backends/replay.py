"""A graph replayed as JAX operations on vectors of problems. Every loop runs until its last lane has finished."""

import abc
from collections.abc import Sequence
from typing import Any

import jax

from jaxik._core.typing import Array
from jaxik.lanes.graph import Node, Region
from jaxik.lanes.schedule import Schedule


class Replay(abc.ABC):
    """The control flow. A back end says what a vector is, and how to compute on it."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.values: dict[Any, Array] = {}

    @abc.abstractmethod
    def leaf(self, node: Node) -> Any:
        """The value of a constant or an input."""

    @abc.abstractmethod
    def operation(self, node: Node, args: list[Array]) -> Array:
        """The value of an operation."""

    @abc.abstractmethod
    def carried(self, node: Node) -> Array:
        """A node's value in every lane, as a loop can carry it."""

    def first_carried(self, node: Node) -> Array:
        """The same for a loop's first state."""
        return self.carried(node)

    def unpacked(self, carried: Array, dtype: str) -> Array:
        """The inverse of `carried`."""
        return carried

    def any(self, mask: Array) -> Array:
        """Whether a carried mask has any lane on."""
        return mask.any()

    def read(self, node: Node) -> Array:
        """The value of a node that has been computed."""
        return self.leaf(node) if node.op in ("const", "input") else self.values[node.key]

    def run(self, region: Region, running: Array | None = None) -> None:
        """Compute a region's body. Its inner regions run only in the lanes of the carried mask `running`."""
        for item in self.schedule.body[region]:
            if isinstance(item, Node):
                self.values[item] = self.operation(item, [self.read(arg) for arg in item.args])
            else:
                self.run_inner(item, running)

    def run_inner(self, region: Region, running: Array | None) -> None:
        """Run a loop or a branch, and keep the state that it leaves."""
        entries = self.schedule.entries[region]

        def adopt(state: Sequence[Array]) -> None:
            for i, carried in zip(entries, state, strict=True):
                self.values[region, i] = self.unpacked(carried, region.first[i].dtype)

        def turn(state: list[Array]) -> list[Array]:
            adopt(state)
            self.run(region, state[0])
            on = self.values[region, 0]
            return [
                jax.lax.select(on, self.carried(region.next[i]), old) for i, old in zip(entries, state, strict=True)
            ]

        state = [self.first_carried(region.first[i]) for i in entries]
        if running is not None:
            state[0] &= running
        adopt(jax.lax.while_loop(lambda state: self.any(state[0]), turn, state))
