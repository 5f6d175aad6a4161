"""Printing operations as LLVM functions that work on a frame of vector slots.

Straight code is cut into short functions, since LLVM's time grows faster than the length of one. A value that must
outlive its function goes into a slot, and so does one for which no register is left. Loop states live in
slots too, so control flow needs no phi nodes. Slots are read and written as `volatile`: there is nothing to gain by
reordering or merging those moves, and LLVM would spend a quarter of its time on finding that out.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxik.lanes.backends.cpu import handover, layouts, threads
from jaxik.lanes.backends.cpu.frame import Frame
from jaxik.lanes.backends.cpu.registers import evictions
from jaxik.lanes.backends.llvm.instructions import BYTES, SCALAR, STORED, Instructions
from jaxik.lanes.backends.llvm.ir import Function
from jaxik.lanes.backends.llvm.phases import Form, Item, Phases
from jaxik.lanes.graph import Node, Region

_PIECE = 250  # operations to a function


class Store(NamedTuple):
    """A write to a slot at the end of a function: `value`, in the lanes of the slot `mask` if there is one."""

    slot: int
    value: Node
    mask: int | None = None
    keep: bool = False  # outside the mask, keep the slot's content; else write false
    shift: Node | None = None  # a uniform number of slots to go on by


@dataclasses.dataclass
class Piece:
    """One function."""

    name: str
    region: Region
    nodes: list[Node] = dataclasses.field(default_factory=list)
    stores: list[Store] = dataclasses.field(default_factory=list)


class Stage:
    """Prints some of a region's items into `code`, as calls of short functions.

    `slots` holds the values that it is given, and the slot `items` says which problem each lane holds.
    """

    def __init__(self, phases: Phases, frame: Frame, code: Function, slots: dict[Any, int], items: int) -> None:
        self.phases = phases
        self.frame = frame
        self.slots = dict(slots)
        self.items = items
        self._code = code
        self.spills: dict[int, int] = defaultdict(frame.allocate)  # slots that each piece may use for itself
        self._pieces: list[Piece] = []
        self._in_place: set[handover.Entry] = set()
        self._arrays: dict[tuple[Node, ...], int] = {}  # options that lie in a row of slots just now
        self._filled: dict[tuple[Any, ...], int] = {}  # and the results of loops that filled such a row
        self.rows: dict[Node, int] = {}  # for each choice, the first slot of its options

    def form(self, node: Node) -> Form:
        """A node's operation and the operands that its own function reads."""
        return ("choice", node.args[:1]) if node.op == "choice" else self.phases.form(node) or ("", ())

    def print(self, region: Region, body: Sequence[Item], stores: Sequence[Store], mask: int) -> None:
        """Run `body` in the lanes that the slot `mask` has on, and then make the `stores`."""
        self._in_place = handover.in_place(self.phases, body, (store.value for store in stores))
        self._cut(region, body, stores, mask)
        self._allocate()
        for piece in self._pieces:
            with self.frame.function(piece.name) as code:
                _Printer(self, code).piece(piece)
            self.frame.module.movable[piece.name] = code.declaration

    def _begin(self, region: Region) -> Piece:
        piece = Piece(f"{threads.ENTRY}_{self._code.name}{len(self._pieces)}", region)
        self._code.call(piece.name, *self._code.arguments)
        self._pieces.append(piece)
        return piece

    def _cut(self, region: Region, body: Sequence[Item], stores: Sequence[Store], mask: int) -> None:
        schedule = self.phases.schedule
        piece = self._begin(region)
        outside = dict(self._arrays)
        for item in body:
            if isinstance(item, Node):
                if item.op == "choice":
                    piece.stores = self._laid_out([item])
                    self.rows[item] = self._arrays[item.args[1:]]
                piece = piece if len(piece.nodes) < _PIECE and not piece.stores else self._begin(region)
                piece.nodes += [item] if self.phases.form(item) and item.op != "placed" else []
                continue
            entries = [i for i in schedule.entries[item] if item.next[i].op != "placed"]
            state = {i: self._slot_of(item, i) for i in entries}
            self.slots.update({(item, i): slot for i, slot in state.items()})
            piece.stores = [Store(slot, item.first[i], None if i else mask) for i, slot in state.items()]
            ready = [x for x in self._choices(item) if all(option.region.depth < item.depth for option in x.args[1:])]
            piece.stores += self._laid_out(ready)
            masks = {i: None if item.counted and i == 1 else state[0] for i in state}  # a counter stays uniform
            updates = [Store(slot, item.next[i], masks[i], keep=i > 0) for i, slot in state.items()]
            updates += self._stacked(item)
            with self._code.loop() as require:  # a branch switches its own mask off
                require(self.frame.lanes_on(self._code, state[0]).differs(0))
                self._cut(item, schedule.body[item], updates, state[0])
            piece = self._begin(region)
        piece.stores = list(stores)
        self._arrays = outside

    def _slot_of(self, region: Region, entry: int) -> int:
        if (region, entry) in self._in_place:
            return self.slots[region.first[entry].key]
        return self.slots.get((region, entry)) or self.frame.allocate()

    def _choices(self, region: Region) -> Iterator[Node]:
        for item in self.phases.schedule.body[region]:
            if isinstance(item, Region):
                yield from self._choices(item)
            elif item.op == "choice":
                yield item

    def _laid_out(self, choices: Sequence[Node]) -> list[Store]:
        """The stores that put each one's options in a row of slots, unless they are in one."""
        stores = []
        for options in (choice.args[1:] for choice in choices):
            if filled := self._filled.get(tuple(option.key for option in options)):
                self._arrays[options] = filled
            if options not in self._arrays:
                first = self._arrays[options] = self.frame.allocate(len(options))
                stores += [Store(first + k * self.frame.stride, option) for k, option in enumerate(options)]
        return stores

    def _stacked(self, region: Region) -> list[Store]:
        """For each array that a loop fills, the one store of a turn. Its elements get a row of slots."""
        stores: dict[int, Store] = {}
        entries = defaultdict(list)
        for i in self.phases.schedule.entries[region]:
            if (node := region.next[i]).op == "placed":
                number, length, k = node.value
                if number not in stores:
                    stores[number] = Store(self.frame.allocate(length), node.args[1], shift=node.args[0])
                self.slots[region, i] = stores[number].slot + k * self.frame.stride
                entries[number].append((region, i))
        self._filled.update({tuple(entries[number]): store.slot for number, store in stores.items()})
        return list(stores.values())

    def _allocate(self) -> None:
        """Give a slot to each value that another piece reads, and use it again once its readers are past."""
        last_reader = {}
        for i, piece in enumerate(self._pieces):
            last_reader.update({arg: i for _, args in map(self.form, piece.nodes) for arg in args})
            last_reader.update({node: i for store in piece.stores for node in (store.value, store.shift) if node})
        spare: list[int] = []
        released = defaultdict(list)
        for i, piece in enumerate(self._pieces):
            for node in piece.nodes:
                last = last_reader.get(node, i)
                if last > i and node not in self.slots:
                    self.slots[node] = spare.pop() if spare else self.frame.allocate()
                    if self._pieces[last].region is piece.region:  # else an inner loop may come back for it
                        released[last].append(self.slots[node])
            spare += released.pop(i, [])


class _Printer(Instructions):
    """Prints one piece."""

    def __init__(self, stage: Stage, code: Function) -> None:
        super().__init__(code, stage.frame.width)
        self.stage = stage
        self.lanes = range(stage.frame.width)
        self.values: dict[Any, str] = {}
        self.spilled: dict[Node, int] = {}

    def piece(self, piece: Piece) -> None:
        slots = self.stage.slots
        forms = list(map(self.stage.form, piece.nodes))
        steps = [(*args, node) for node, (_, args) in zip(piece.nodes, forms, strict=True)]
        steps.append(tuple(store.value for store in piece.stores))
        # A constant is read where it is used, and a mask has registers of its own or is soon used up.
        vectors = [[node for node in step if node.op != "const" and node.dtype != "bool"] for step in steps]
        leaving = evictions(vectors, self.stage.frame.registers)
        for node, (op, args), evicted in zip(piece.nodes, forms, leaving, strict=False):
            values = [self.read(arg) for arg in args]
            indexes = op in ("lookup", "entry", "choice")
            value = self.look_up(node, *values) if indexes else self.operation(op, node.dtype, args, values)
            self.values[node] = value
            if node in slots:
                self.store(slots[node], node.dtype, value)
            for other in evicted:
                self.evict(other)
        # A state's new value may be another's old one, so those are read before any is written.
        stores = [store for store in piece.stores if store.shift or slots.get(store.value.key) != store.slot]
        if self.stage.phases.alone:  # its lanes all take the same way
            stores = [store._replace(mask=None) for store in stores]
        masks = {mask: self.load(mask, "bool") for mask in {store.mask for store in stores} if mask is not None}
        written = {store.slot for store in stores}
        for store in stores:
            if slots.get(store.value.key) in written:
                self.read(store.value)
        bases = {shift: self.slots_from(self.read(shift)) for shift in (store.shift for store in stores) if shift}
        for slot, node, mask, keep, shift in stores:
            value = self.read(node)
            if mask is not None:
                otherwise = self.load(slot, node.dtype) if keep else "zeroinitializer"
                value = self.where(node.dtype, masks[mask], value, otherwise)
            self.store(slot, node.dtype, value, bases[shift] if shift else "%f")

    def evict(self, node: Node) -> None:
        """Let the next reader load it again: from its slot, from a shared operand, or else from where it is put now."""
        value = self.values.pop(node)
        has_place = node.key in self.stage.slots or node in self.spilled
        if not has_place and (node.args or self.stage.phases.is_own(node)):
            self.spilled[node] = self.stage.spills[len(self.spilled)]
            self.store(self.spilled[node], node.dtype, value)

    def read(self, node: Node) -> str:
        if node not in self.values:
            if node.op == "const":
                self.values[node] = self.constant(node)
            elif node in self.spilled:
                self.values[node] = self.load(self.spilled[node], node.dtype)
            elif node.key in self.stage.slots:
                self.values[node] = self.load(self.stage.slots[node.key], node.dtype)
            elif self.stage.phases.is_own(node):
                self.values[node] = self.gather(node.dtype, node.value[0], [str(node.value[1])] * len(self.lanes))
            else:
                scalar = self.element_at(node.dtype, self.operand(node.value[0]), str(node.value[1]))
                self.values[node] = self.splat(node.dtype, scalar)
        return self.values[node]

    def slot_address(self, slot: int, base: str) -> str:
        return self.once(f"getelementptr i8, ptr {base}, i64 {slot}")

    def slots_from(self, index: str) -> str:
        """The frame's address, moved on by a uniform number of slots."""
        return self.once(f"getelementptr [{self.stage.frame.stride} x i8], ptr %f, i32 {self.lane(index, 0)}")

    def lane(self, integers: str, lane: int) -> str:
        return self.once(f"extractelement {self.types['int32']} {integers}, i32 {lane}")

    def load(self, slot: int, dtype: str, base: str = "%f") -> str:
        type = self.types["int32" if dtype == "bool" else dtype]
        value = self.emit(f"load volatile {type}, ptr {self.slot_address(slot, base)}")
        return self.emit(f"icmp slt {type} {value}, zeroinitializer") if dtype == "bool" else value

    def store(self, slot: int, dtype: str, value: str, base: str = "%f") -> None:
        type = self.types["int32" if dtype == "bool" else dtype]
        if dtype == "bool":
            value = self.emit(f"sext {self.types['bool']} {value} to {type}")
        self.function.do(f"store volatile {type} {value}, ptr {self.slot_address(slot, base)}")

    def splat(self, dtype: str, scalar: str) -> str:
        type = self.types[dtype]
        first = self.emit(f"insertelement {type} poison, {SCALAR[dtype]} {scalar}, i32 0")
        return self.emit(f"shufflevector {type} {first}, {type} poison, {self.types['int32']} zeroinitializer")

    def once(self, instruction: str) -> str:
        if instruction not in self.values:
            self.values[instruction] = self.emit(instruction)
        return self.values[instruction]

    def operand(self, index: int) -> str:
        address = self.once(f"getelementptr i8, ptr %job, i64 {layouts.Job.buffers.offset + 8 * index}")
        return self.once(f"load ptr, ptr {address}")

    def element_at(self, dtype: str, base: str, offset: str) -> str:
        return self.element(dtype, "ptr " + self.emit(f"getelementptr {STORED[dtype]}, ptr {base}, i32 {offset}"))

    def look_up(self, node: Node, offsets: str) -> str:
        dtype = node.dtype
        if node.op == "choice":
            return self.load(self.stage.rows[node], dtype, self.slots_from(offsets))
        if node.op == "entry":
            operand, offset = node.value
            row = self.once(f"getelementptr {STORED[dtype]}, ptr {self.operand(operand)}, i32 {self.lane(offsets, 0)}")
            return self.splat(dtype, self.element_at(dtype, row, str(offset)))
        source = self.table(node.value) if isinstance(node.value, tuple) else node.value
        if node.uniform:
            return self.splat(dtype, self.element_at(dtype, source, self.lane(offsets, 0)))
        return self.gather(dtype, source, [self.lane(offsets, lane) for lane in self.lanes])

    def gather(self, dtype: str, source: int | str, offsets: Sequence[str]) -> str:
        """Each lane's element of a table, or of an operand: of its own problem's part, unless that is shared."""
        result = "poison"
        for lane, offset in enumerate(offsets):
            base = source if isinstance(source, str) else self.operand(source)
            if isinstance(source, int) and (size := self.stage.phases.sizes[source]) is not None:
                address = self.once(f"getelementptr i8, ptr %f, i64 {self.stage.items + 4 * lane}")
                item = self.once(f"load i32, ptr {address}")
                base = self.once(f"getelementptr [{size * BYTES[dtype]} x i8], ptr {base}, i32 {item}")
            value = self.element_at(dtype, base, offset)
            result = self.emit(f"insertelement {self.types[dtype]} {result}, {SCALAR[dtype]} {value}, i32 {lane}")
        return result
