"""A graph as a whole LLVM module.

A program's heaviest outer loop splits it into three stages: `begin`, `step` and `end`. Problems wait in an inbox
before the loop and an outbox after it, so that a lane takes a new problem as soon as its own has finished, while all
three stages still run on full vectors. A fourth, `prepare`, computes once what all problems share. A program without
a loop has only that and `end`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxik.lanes.graph import Node, Region
from jaxik.lanes.native import driver
from jaxik.lanes.native.instructions import BYTES
from jaxik.lanes.native.stages import POINTERS, Module, Stage, Store, key, slot_bytes
from jaxik.lanes.schedule import Schedule


class Kernel:
    """The module's `text`, whose entry point is `@HANDLER`, and the C functions that it `imports`.

    Their addresses are written to `@HANDLER_name` after loading, so the code has no symbol that could be unresolved.
    """

    def __init__(self, root: Region, results: Sequence[np.ndarray], sizes: Sequence[int | None], bits: int) -> None:
        self._root = root
        self._results = results
        self._schedule = schedule = Schedule(node for result in results for node in result.flat)
        width = max(2, bits // (64 if any(node.dtype == "float64" for node in schedule.uses) else 32))
        self._module = module = Module(schedule, sizes, width)
        layout = {name: module.allocate() for name in ("mask", "claimed", "working", "finished")}
        self._mask = layout["mask"]

        body = schedule.body[root]
        self._common = dict[Any, int]()
        shared = self._shared(body)
        body = [item for item in body if item not in shared]
        self._common = {node: module.allocate() for node in self._reads(body, self._scalars()) if node in shared}
        Stage(module, "prepare", self._common, self._mask, 0).print(root, list(shared), ())

        loops = [item for item in body if isinstance(item, Region) and item.repeats]
        loop = max(loops, key=schedule.weight, default=None)
        if loop is None or 10 * schedule.weight(loop) < schedule.weight(root) / 2:
            loop = None
            self._end(body, {}, layout["finished"])
        else:
            layout |= self._around(loop, body, layout)
        counts = {"operands": len(sizes), "results": len(results), "weight": max(1, schedule.weight(root))}
        runtime = driver.text(refills=loop is not None, width=width, frame=module.end, **counts, **layout)
        self.imports = sorted(module.imports)
        addresses = [f"@HANDLER_{symbol} = dso_local global ptr null" for symbol in self.imports]
        self.text = "\n".join([*addresses, *module.shared.values(), runtime])

    def _scalars(self) -> list[Node]:
        return [node for result in self._results for node in result.flat]

    def _operands(self, item: Node | Region) -> Iterable[Node]:
        """The nodes that an operation or a whole region reads."""
        if isinstance(item, Node):
            return (self._module.form(item) or ("", ()))[1]
        ends = [node for i in self._schedule.entries[item] for node in (item.first[i], item.next[i])]
        return self._reads(self._schedule.body[item], ends)

    def _reads(self, body: Iterable[Node | Region], more: Iterable[Node] = ()) -> dict[Node, None]:
        """The outermost nodes that `body` reads, with those among `more`, in a repeatable order."""
        found = [*(node for item in body for node in self._operands(item)), *more]
        return {node: None for node in found if node.region is self._root and node.op != "const"}

    def _shared(self, body: Sequence[Node | Region]) -> dict[Node, None]:
        """The operations whose value is the same for all problems."""
        sizes = self._module.sizes
        shared = dict[Node, None]()
        for node in body:
            if isinstance(node, Node) and self._module.form(node) and node.op != "lookup":
                args = self._operands(node)
                if all(x in shared or x.op == "const" or (x.op == "input" and sizes[x.value[0]] is None) for x in args):
                    shared[node] = None
        return shared

    def _own(self, nodes: Iterable[Node]) -> list[Node]:
        """Those of `nodes` that differ between problems."""
        sizes = self._module.sizes
        return [x for x in nodes if x not in self._common and (x.op != "input" or sizes[x.value[0]] is not None)]

    def _around(self, loop: Region, body: Sequence[Node | Region], layout: dict[str, int]) -> dict[str, int]:
        """Print the three stages, and the moves of one lane between them."""
        module = self._module
        entries = self._schedule.entries[loop]
        needed = set(self._operands(loop))
        before = []
        for item in reversed(body[: body.index(loop)]):
            made = [item] if isinstance(item, Node) else [x for x in needed if x.op == "result" and x.value[0] is item]
            if not needed.isdisjoint(made):
                before.append(item)
                needed.update(self._operands(item))
        before.reverse()
        early = set(before)
        after = [item for item in body if item not in early and item is not loop]

        in_step = self._own(self._reads(self._schedule.body[loop], [loop.next[i] for i in entries]))
        in_end = [x for x in self._reads(after, self._scalars()) if (x.value[0] if x.op == "result" else x) in early]
        leaving = {key(x) for x in self._reads(after, self._scalars())}
        carried = {(loop, i): loop.first[i] for i in entries} | {key(x): x for x in [*in_step, *in_end]}
        inbox, work = ({name: module.allocate() for name in carried} for _ in range(2))
        outbox = {name: module.allocate() for name in carried if name in leaving}

        slots, gathers = self._inputs(self._reads(before, carried.values()), layout["claimed"])
        begin = Stage(module, "begin", self._common | slots, self._mask, layout["claimed"])
        begin.print(self._root, before, [Store(inbox[name], node) for name, node in carried.items()], (gathers, ()))
        occupied = module.allocate()
        step = Stage(module, "step", self._common | work, occupied, layout["working"])
        step.print(loop, self._schedule.body[loop], [Store(work[loop, i], loop.next[i]) for i in entries])
        self._end(after, outbox, layout["finished"])

        boxes = [inbox | {0: layout["claimed"]}, work | {0: layout["working"]}, outbox | {0: layout["finished"]}]
        sizes = {name: slot_bytes(node.dtype) for name, node in carried.items()} | {0: 4}  # 0 is the problem's number
        for name, source, target in ("enter", 0, 1), ("leave", 1, 2), ("duplicate", 2, 2):
            moves = [(sizes[x], boxes[source][x], slot) for x, slot in boxes[target].items()]
            module.define(name, driver.lane_moves(moves), ", i64 %from, i64 %to")
        return {"occupied": occupied, "running": work[loop, 0]}

    def _inputs(self, reads: Iterable[Node], items: int) -> tuple[dict[Any, int], list[str]]:
        """Slots for the inputs among `reads`, and the calls that fill them, a whole operand at a time."""
        operands: dict[int, list[Node]] = {}
        for node in self._own(x for x in reads if x.op == "input"):
            operands.setdefault(node.value[0], []).append(node)
        slots = dict[Any, int]()
        calls = []
        for operand, inputs in operands.items():
            size = self._module.sizes[operand] or 0
            if size <= 8 * len(inputs):  # else it is a table, of which the few elements are read one by one
                first = self._module.allocate(size)
                slots |= {node: first + node.value[1] * self._module.stride for node in inputs}
                calls.append(self._transfer("read", inputs[0].dtype, operand, size, first, items))
        return slots, calls

    def _end(self, body: Sequence[Node | Region], given: dict[Any, int], items: int) -> None:
        module = self._module
        slots, gathers = self._inputs([x for x in self._reads(body, self._scalars()) if key(x) not in given], items)
        stores = []
        scatters = []
        for i, result in enumerate(self._results, len(module.sizes)):
            first = module.allocate(result.size)
            for k, node in enumerate(result.flat):
                slot = first + k * module.stride
                if node.args and node not in given and node not in self._common and node not in slots:
                    slots[node] = slot  # written as soon as it is known
                else:
                    stores.append(Store(slot, node))
            scatters.append(self._transfer("write", result.flat[0].dtype, i, result.size, first, items))
        stage = Stage(module, "end", self._common | given | slots, self._mask, items)
        stage.print(self._root, body, stores, (gathers, scatters))

    def _transfer(self, way: str, dtype: str, buffer: int, size: int, first: int, items: int) -> str:
        """A call that moves each lane's row of a buffer to or from the slots from `first` on."""
        module = self._module
        name = f"{way}_{dtype}"
        lines = driver.transposition(way, BYTES[dtype], slot_bytes(dtype), module.width, module.stride)
        module.define(name, lines, ", i64 %pointer, i64 %size, i64 %first, i64 %items")
        arguments = f"i64 {POINTERS + 8 * buffer}, i64 {size}, i64 {first}, i64 {items}"
        return f"call void @{name}(ptr %f, ptr %job, {arguments})"
