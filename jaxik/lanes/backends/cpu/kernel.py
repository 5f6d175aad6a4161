"""A program as a whole LLVM module for a CPU.

Its phases become the functions `prepare`, `begin`, `step` and `end`, which `refilling` calls. A program without a loop
has only the first and the last.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxik.lanes.backends.cpu import refilling, threads
from jaxik.lanes.backends.cpu.frame import Frame, slot_bytes
from jaxik.lanes.backends.cpu.stages import Stage, Store
from jaxik.lanes.backends.llvm.compiler import Target
from jaxik.lanes.backends.llvm.instructions import BYTES
from jaxik.lanes.backends.llvm.ir import Function, Module
from jaxik.lanes.backends.llvm.phases import Phases
from jaxik.lanes.graph import Node, Region

_HELD = 0.75  # of the registers; the rest are for constants, and for the parts of one operation
_NARROWEST = 128  # bits of a vector. One problem needs no more, and its frame then stays in a faster cache
_SPARSE = 8  # an operand of which less than one element in so many is read is a table, and is read in place


class _Transfer(NamedTuple):
    """A move of each lane's row of a buffer, to or from the slots from `first` on."""

    way: str
    dtype: str
    buffer: int
    size: int
    first: int


def module(phases: Phases, target: Target) -> Module:
    """The kernel for a processor's vectors. It serves every size of batch, and its entry is `threads.ENTRY`."""
    return _Kernel(phases, target).frame.module


class _Kernel:
    def __init__(self, phases: Phases, target: Target) -> None:
        dtypes = {node.dtype for node in phases.schedule.uses}
        self.phases = phases
        bits = _NARROWEST if phases.alone else target.bits
        width = max(2, bits // (64 if "float64" in dtypes else 32))
        self.frame = frame = Frame(width, max(map(BYTES.__getitem__, dtypes)), int(_HELD * target.registers))
        self.slots = refilling.Slots(*(frame.allocate() for _ in refilling.Slots._fields))

        rest = [*phases.before, *filter(None, [phases.loop]), *phases.after]
        self.shared: dict[Any, int] = {
            node: frame.allocate() for node in phases.reads(rest, phases.outputs) if node in phases.shared
        }
        with frame.function("prepare") as code:
            self._stage(code, {}, items=0).print(phases.root, list(phases.shared), (), self.slots.all_lanes)
        if phases.loop is None:
            self._define_end({})
            refilling.define_plain_work(frame, self.slots)
        else:
            self._define_loop(phases.loop)
        rows = [result.size * BYTES[result.flat[0].dtype] for result in phases.results]
        threads.define(frame, len(phases.sizes), rows, max(1, phases.schedule.weight(phases.root)))

    def _stage(self, code: Function, given: dict[Any, int], items: int) -> Stage:
        return Stage(self.phases, self.frame, code, self.shared | given, items)

    def _define_loop(self, loop: Region) -> None:
        """Print `begin`, `step` and `end`, and the moves of one lane between their boxes."""
        phases = self.phases
        frame = self.frame
        entries = phases.schedule.entries[loop]
        carried = {(loop, i): loop.first[i] for i in entries} | {node.key: node for node in phases.carried(loop)}
        needed_after = {node.key for node in phases.reads(phases.after, phases.outputs)}
        inbox = {name: frame.allocate() for name in carried}
        working = {name: frame.allocate() for name in carried}
        outbox = {name: frame.allocate() for name in carried if name in needed_after}

        with frame.function("begin") as code:
            inputs = self._read_inputs(code, phases.reads(phases.before, carried.values()), self.slots.inbox)
            stores = [Store(inbox[name], node) for name, node in carried.items()]
            self._stage(code, inputs, self.slots.inbox).print(phases.root, phases.before, stores, self.slots.all_lanes)
        with frame.function("step") as code:
            stores = [Store(working[loop, i], loop.next[i]) for i in entries]
            stage = self._stage(code, working, self.slots.working)
            stage.print(loop, phases.schedule.body[loop], stores, self.slots.occupied)
        self._define_end(outbox)

        sizes = {name: slot_bytes(node.dtype) for name, node in carried.items()} | {"number": 4}
        inbox["number"] = self.slots.inbox
        working["number"] = self.slots.working
        outbox["number"] = self.slots.outbox
        for name, source, target in (
            ("enter", inbox, working),
            ("leave", working, outbox),
            ("bypass", inbox, outbox),
            ("duplicate", outbox, outbox),
        ):
            refilling.define_lane_move(frame, name, [(sizes[x], source[x], slot) for x, slot in target.items()])
        refilling.define_refilling_work(frame, self.slots, running=working[loop, 0], entering=inbox[loop, 0])

    def _define_end(self, given: dict[Any, int]) -> None:
        phases = self.phases
        frame = self.frame
        with frame.function("end") as code:
            unknown = [node for node in phases.reads(phases.after, phases.outputs) if node.key not in given]
            slots = self._read_inputs(code, unknown, self.slots.outbox)
            stores = []
            writes = []
            for buffer, result in enumerate(phases.results, len(phases.sizes)):
                first = frame.allocate(result.size)
                for k, node in enumerate(result.flat):
                    slot = first + k * frame.stride
                    if node.args and node not in given and node not in self.shared and node not in slots:
                        slots[node] = slot  # written as soon as it is known
                    else:
                        stores.append(Store(slot, node))
                writes.append(_Transfer("write", result.flat[0].dtype, buffer, result.size, first))
            self._stage(code, given | slots, self.slots.outbox).print(
                phases.root, phases.after, stores, self.slots.all_lanes
            )
            for write in writes:
                self._transfer(code, write, self.slots.outbox)

    def _read_inputs(self, code: Function, reads: Iterable[Node], items: int) -> dict[Any, int]:
        """Fill slots with the inputs among `reads`, a whole operand at a time."""
        operands: dict[int, list[Node]] = {}
        for node in reads:
            if node.op == "input" and self.phases.is_own(node):
                operands.setdefault(node.value[0], []).append(node)
        slots: dict[Any, int] = {}
        for operand, inputs in operands.items():
            size = self.phases.sizes[operand] or 0
            if size <= _SPARSE * len(inputs):
                first = self.frame.allocate(size)
                slots |= {node: first + node.value[1] * self.frame.stride for node in inputs}
                self._transfer(code, _Transfer("read", inputs[0].dtype, operand, size, first), items)
        return slots

    def _transfer(self, code: Function, transfer: _Transfer, items: int) -> None:
        name = refilling.define_transfer(self.frame, transfer.way, transfer.dtype)
        numbers = transfer.buffer, transfer.size, transfer.first, items
        code.call(name, *code.arguments, *(code.constant("i64", number) for number in numbers))
