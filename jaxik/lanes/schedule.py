"""What a graph's results need, region by region, in an order that can be run."""

from collections import defaultdict
from collections.abc import Iterable

from jaxik.lanes.graph import Node, Region

_LONG = 4000  # operations, beyond which a region's values crowd the fastest cache


class Schedule:
    """The live part of a graph.

    Attributes:
        body: For each region, its operations and inner regions in order. Constants, inputs and states are not listed.
        entries: For each inner region, the entries of its state that matter; entry 0 always does.
        uses: How often each live node is read.
        operands: The operands that are read.
    """

    def __init__(self, results: Iterable[Node]) -> None:
        self.uses: dict[Node, int] = defaultdict(int)
        entries: dict[Region, set[int]] = defaultdict(set)
        pending = list(results)
        while pending:
            node = pending.pop()
            self.uses[node] += 1
            if self.uses[node] > 1:
                continue
            pending += node.args
            if node.op in ("state", "result"):
                region, index = node.value
                for entry in {0, index} - entries[region]:
                    entries[region].add(entry)
                    pending += region.first[entry], region.next[entry]
        self.entries = {region: sorted(indices) for region, indices in entries.items()}
        self.body: dict[Region | None, list[Node | Region]] = defaultdict(list)
        operations = [node for node in self.uses if node.args]
        items: list[Node | Region] = [*operations, *self.entries]
        for item in sorted(items, key=lambda item: item.id):
            self.body[item.region if isinstance(item, Node) else item.parent].append(item)
        self.body.update({region: self._gathered(body) for region, body in self.body.items() if len(body) > _LONG})
        self.size = len(operations)
        tables = {node.value for node in operations if node.op == "lookup" and not isinstance(node.value, tuple)}
        self.operands: set[int] = tables | {node.value[0] for node in self.uses if node.op == "input"}

    def _gathered(self, body: list[Node | Region]) -> list[Node | Region]:
        """`body` with each operation that has one reader put just before it, so that its value needs no memory.

        In short code that does not pay: the order of tracing has more independent operations side by side.
        """
        operations = {item for item in body if isinstance(item, Node)}
        late = {arg for node in operations for arg in node.args if self.uses[arg] == 1 and arg in operations}
        late = {node for node in late if not node.pinned}
        backwards = []
        pending = [item for item in body if item not in late]
        while pending:
            backwards.append(item := pending.pop())
            if isinstance(item, Node):
                pending += sorted((arg for arg in item.args if arg in late), key=lambda arg: arg.id)
        return backwards[::-1]

    def weight(self, region: Region) -> int:
        """A rough count of the operations that one pass through `region` runs, taking ten turns for each loop."""
        inner = [item for item in self.body[region] if isinstance(item, Region)]
        return len(self.body[region]) + sum(self.weight(item) * (10 if item.repeats else 1) for item in inner)
