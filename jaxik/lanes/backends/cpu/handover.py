"""Which entries of a region's state can stay in the slot where they begin.

A search hands its best find down through many loops and branches. Copying that in and out of each would cost as much
as the search. An inner region writes only to its own lanes, so it may work in place on a value that nobody else needs.
"""

import itertools
from collections.abc import Iterable, Sequence

from jaxik.lanes.backends.llvm.phases import Item, Phases
from jaxik.lanes.graph import Node, Region

Entry = tuple[Region, int]


def in_place(phases: Phases, body: Sequence[Item], results: Iterable[Node]) -> set[Entry]:
    """The entries of the regions in `body` that take over their first value's slot, where `results` are read last."""
    walk = _Walk(phases)
    walk.visit(body, ())
    walk.read(results, ())
    return {entry for entry, first, written in walk.candidates if walk.last_read[first] <= written}


class _Walk:
    """Numbers the reads in the order of the code.

    Attributes:
        last_read: For each state and result of the regions met. One that a loop comes back for is read until its end.
        repeated: For each region met, the values from outside that it comes back for.
        candidates: An entry, its first value, and the time from which it overwrites that.
    """

    def __init__(self, phases: Phases) -> None:
        self.phases = phases
        self.clock = itertools.count()
        self.last_read: dict[Node, int] = {}
        self.candidates: list[tuple[Entry, Node, int]] = []
        self.repeated: dict[Region, set[Node]] = {}

    def read(self, nodes: Iterable[Node], loops: tuple[Region, ...]) -> int:
        now = next(self.clock)
        for node in nodes:
            if node.op in ("state", "result") and node.value[0] in self.repeated:
                self.last_read[node] = now
                if again := next((loop for loop in loops if loop.depth > node.region.depth), None):
                    self.repeated[again].add(node)
        return now

    def visit(self, body: Sequence[Item], loops: tuple[Region, ...]) -> None:
        for item in body:
            if isinstance(item, Node):
                self.read((self.phases.form(item) or ("", ()))[1], loops)
            else:
                self._region(item, loops)

    def _region(self, region: Region, loops: tuple[Region, ...]) -> None:
        entries = self.phases.schedule.entries[region]
        start = self.read((region.first[i] for i in entries), loops)
        self.repeated[region] = set()
        inner = (*loops, region) if region.repeats else loops
        self.visit(self.phases.schedule.body[region], inner)
        stored = [region.next[i] for i in entries]
        end = self.read([*stored, *(arg for node in stored if node.op == "placed" for arg in node.args)], inner)
        self.last_read.update(dict.fromkeys(self.repeated[region], end))
        firsts = {region.first[i]: i for i in entries if _is_masked(region, i)}
        for first, i in firsts.items():
            if first in self.last_read and _is_masked(*first.value):
                self.candidates.append(((region, i), first, start if region.repeats else end))


def _is_masked(region: Region, entry: int) -> bool:
    """Whether an entry is a plain one: not the mask itself, a uniform counter, or an element of an array."""
    return entry > region.counted and region.next[entry].op != "placed"
