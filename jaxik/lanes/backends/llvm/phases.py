"""A program in the phases that let a lane take a new problem as soon as its own has ended.

What all problems share is computed once. The heaviest outer loop then splits the rest into what comes `before` it, one
turn of the `loop`, and what comes `after`.
"""

from collections.abc import Iterable, Sequence

from jaxik.lanes.backends.elementary import ElementaryGraph
from jaxik.lanes.backends.interface import Roles, row_sizes
from jaxik.lanes.flatten import flatten
from jaxik.lanes.graph import Node, Region
from jaxik.lanes.program import Program
from jaxik.lanes.schedule import Schedule

Form = tuple[str, tuple[Node, ...]]
Item = Node | Region


class Phases:
    """A flattened program, for operands with these roles, and for lanes that run in `lockstep` or each by itself.

    Attributes:
        results: The arrays of nodes that are not empty; `outputs` lists all their nodes.
        sizes: The number of elements in each operand's rows; None for one that is shared.
        shared: The operations whose value is the same for all problems, in order.
        alone: Whether all operands are shared. There is then one problem, and every lane holds it.
        loop: None if no loop does much of the work, or no other problem waits. All the rest is then in `after`.
    """

    def __init__(self, program: Program, roles: Roles, *, lockstep: bool = True) -> None:
        self.sizes = row_sizes(program, roles)
        self.alone = lockstep and all(size is None for size in self.sizes)
        graph = ElementaryGraph({i for i, size in enumerate(self.sizes) if size is None} if lockstep else None)
        self.root = graph.root
        self.results = [result for result in flatten(graph, program.jaxpr) if result.size]
        self.outputs: list[Node] = [node for result in self.results for node in result.flat]
        self.schedule = Schedule(self.outputs)
        self._forms = _fused(self.schedule)
        self._operands: dict[Region, Iterable[Node]] = {}

        self.shared: dict[Item, None] = {}
        self._find_shared(self.schedule.body[self.root])
        body = [item for item in self.schedule.body[self.root] if item not in self.shared]
        self.loop = None if self.alone else self._heaviest_loop(body)
        self.before = self._needed_by(self.loop, body) if self.loop else []
        early = {*self.before, self.loop}
        self.after = [item for item in body if item not in early]

    def form(self, node: Node) -> Form | None:
        """A node's operation and operands as printed, or None for a product that is part of a fused sum."""
        return self._forms.get(node, (node.op, node.args))

    def reads(self, body: Iterable[Item], more: Iterable[Node] = ()) -> dict[Node, None]:
        """The outermost nodes that `body` reads, with those among `more`, in a repeatable order."""
        found = [*(node for item in body for node in self._operands_of(item)), *more]
        return {node: None for node in found if node.region is self.root and node.op != "const"}

    def is_own(self, node: Node) -> bool:
        """Whether its value differs between problems."""
        if node.op == "input":
            return self.sizes[node.value[0]] is not None
        return node.op != "const" and node not in self.shared

    def carried(self, loop: Region) -> list[Node]:
        """The nodes that a lane must hold while it is in the loop, beside the loop's state."""
        ends = [loop.next[i] for i in self.schedule.entries[loop]]
        in_loop = filter(self.is_own, self.reads(self.schedule.body[loop], ends))
        early = set(self.before)
        later = (x for x in self.reads(self.after, self.outputs) if (x.value[0] if x.op == "result" else x) in early)
        return list(dict.fromkeys([*in_loop, *later]))

    def _operands_of(self, item: Item) -> Iterable[Node]:
        """The nodes that an operation or a whole region reads."""
        if isinstance(item, Node):
            return (self.form(item) or ("", ()))[1]
        if item not in self._operands:
            ends = [node for i in self.schedule.entries[item] for node in (item.first[i], item.next[i])]
            self._operands[item] = self.reads(self.schedule.body[item], ends)
        return self._operands[item]

    def _find_shared(self, body: Sequence[Item]) -> None:
        for node in body:
            form = self.form(node) if isinstance(node, Node) and node.op != "lookup" else None
            if form and not any(map(self.is_own, form[1])):
                self.shared[node] = None

    def _heaviest_loop(self, body: Sequence[Item]) -> Region | None:
        weight = self.schedule.weight
        # The lanes of a counted loop all end together, so none could be refilled sooner.
        loops = [item for item in body if isinstance(item, Region) and item.repeats and not item.counted]
        loop = max(loops, key=weight, default=None)
        return loop if loop and 10 * weight(loop) >= weight(self.root) / 2 else None

    def _needed_by(self, loop: Region, body: Sequence[Item]) -> list[Item]:
        """The items that must run before `loop`."""
        needed = set(self._operands_of(loop))
        found = []
        for item in reversed(body[: body.index(loop)]):
            made = [item] if isinstance(item, Node) else [x for x in needed if x.op == "result" and x.value[0] is item]
            if not needed.isdisjoint(made):
                found.append(item)
                needed.update(self._operands_of(item))
        return found[::-1]


def _fused(schedule: Schedule) -> dict[Node, Form | None]:
    """Fuse products into the one sum that reads them. LLVM's own choice would vary with the batch's layout."""
    forms: dict[Node, Form | None] = {}
    for node in schedule.uses:
        if node.op in ("add", "subtract") and node.dtype[0] == "f":
            for side in sorted((0, 1), key=lambda side: -node.args[side].id):
                product = node.args[side]
                if product.op == "multiply" and schedule.uses[product] == 1 and product.region is node.region:
                    op = "fma" if node.op == "add" else ("fused_subtract", "subtract_fused")[side]
                    forms[node] = (op, (*product.args, node.args[1 - side]))
                    forms[product] = None
                    break
    return forms
