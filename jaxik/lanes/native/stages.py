"""Printing operations as LLVM functions that work on a frame of vector slots.

Straight code is cut into short functions, since LLVM's time grows faster than the length of one. A value that must
outlive its function goes into a slot, which is no worse than the spill it would have been. Loop states live in
slots too, so control flow needs no phi nodes.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxik.lanes.graph import Node, Region
from jaxik.lanes.native.instructions import BYTES, SCALAR, Instructions, literal
from jaxik.lanes.schedule import Schedule

_PIECE = 250  # operations to a function
POINTERS = 40  # where a job keeps the addresses of its operands and results; see `driver`


def key(node: Node) -> Any:
    """What names a node's slot: a region's result is its last state."""
    return node.value if node.op in ("state", "result") else node


def slot_bytes(dtype: str) -> int:
    """The size of one lane in a slot. A boolean is kept as a mask of 32 bits."""
    return 4 if dtype == "bool" else BYTES[dtype]


class Store(NamedTuple):
    """A write to a slot at the end of a function: `value`, or with a `mask` slot, `old` where the mask is off."""

    slot: int
    value: Node
    mask: int | None = None
    keep: bool = False  # outside the mask, keep the slot's content; else write false


@dataclasses.dataclass
class Piece:
    """One function."""

    region: Region
    nodes: list[Node] = dataclasses.field(default_factory=list)
    stores: list[Store] = dataclasses.field(default_factory=list)


class Module:
    """The text of a kernel, and the layout of its frame."""

    def __init__(self, schedule: Schedule, sizes: Sequence[int | None], width: int) -> None:
        """`sizes` has the number of elements for each problem of every operand, or None for one that is shared."""
        self.schedule = schedule
        self.sizes = sizes
        self.width = width
        self.stride = width * max(4, *(BYTES[node.dtype] for node in schedule.uses))
        self.end = 0
        self.shared: dict[str, str] = {}
        self.imports = {"malloc", "free", "sched_yield"}
        self.forms = _fused(schedule)

    def allocate(self, count: int = 1) -> int:
        """The offset of `count` new slots in a row."""
        self.end += count * self.stride
        return self.end - count * self.stride

    def define(self, name: str, lines: Sequence[str], parameters: str = "") -> None:
        """Add a function of the frame `%f` and the job."""
        head = f"define internal void @{name}(ptr noalias %f, ptr noalias %job{parameters}) #0 {{"
        self.shared[name] = "\n".join([head, *lines, "ret void\n}"])

    def form(self, node: Node) -> tuple[str, tuple[Node, ...]] | None:
        """A node's operation and operands as printed, or None for a product that is part of a fused sum."""
        return self.forms.get(node, (node.op, node.args))


def _fused(schedule: Schedule) -> dict[Node, Any]:
    """Fuse products into the one sum that reads them. LLVM's own choice would vary with the batch's layout."""
    forms: dict[Node, Any] = {}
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


class Stage:
    """A function that runs some of a region's items and then makes some stores.

    `slots` holds the values that it is given. `mask` and `items` are the slots that say which lanes are in use, and
    which problem each holds.
    """

    def __init__(self, module: Module, name: str, slots: dict[Any, int], mask: int, items: int) -> None:
        self.module = module
        self.name = name
        self.slots = dict(slots)
        self.mask = mask
        self.items = items
        self._pieces: list[Piece] = []
        self._control: list[str] = []

    def print(
        self, region: Region, body: Sequence[Node | Region], stores: Sequence[Store], around: Any = ((), ())
    ) -> None:
        """Define the function, with the lines `around` before and after its work."""
        self._cut(region, body, stores, self.mask)
        self._allocate()
        for i, piece in enumerate(self._pieces):
            self.module.define(f"{self.name}{i}", _Printer(self).piece(piece))
        self.module.define(self.name, [*around[0], *self._control, *around[1]])

    def _begin(self, region: Region) -> Piece:
        self._control.append(f"call void @{self.name}{len(self._pieces)}(ptr %f, ptr %job)")
        self._pieces.append(Piece(region))
        return self._pieces[-1]

    def _cut(self, region: Region, body: Sequence[Node | Region], stores: Sequence[Store], mask: int) -> None:
        module = self.module
        piece = self._begin(region)
        for item in body:
            if isinstance(item, Node):
                piece = piece if len(piece.nodes) < _PIECE else self._begin(region)
                piece.nodes += [item] if module.form(item) else []
                continue
            entries = module.schedule.entries[item]
            state = {i: self.slots.get((item, i)) or module.allocate() for i in entries}
            self.slots.update({(item, i): slot for i, slot in state.items()})
            piece.stores = [Store(slot, item.first[i], None if i else mask) for i, slot in state.items()]
            label = f"r{len(self._pieces)}"
            masks = f"<{module.width} x i32>"
            self._control += [
                f"br label %{label}.test\n{label}.test:",
                f"%{label}.at = getelementptr i8, ptr %f, i64 {state[0]}",
                f"%{label}.mask = load {masks}, ptr %{label}.at",
                f"%{label}.on = icmp slt {masks} %{label}.mask, zeroinitializer",
                f"%{label}.bits = bitcast <{module.width} x i1> %{label}.on to i{module.width}",
                f"%{label}.any = icmp ne i{module.width} %{label}.bits, 0",
                f"br i1 %{label}.any, label %{label}.body, label %{label}.done\n{label}.body:",
            ]
            updates = [Store(slot, item.next[i], state[0], keep=i > 0) for i, slot in state.items()]
            self._cut(item, module.schedule.body[item], updates, state[0])
            self._control.append(f"br label %{label}.{'test' if item.repeats else 'done'}\n{label}.done:")
            piece = self._begin(region)
        piece.stores = list(stores)

    def _allocate(self) -> None:
        """Give a slot to each value that another piece reads, and use it again once its readers are past."""
        readers = defaultdict(list)
        for i, piece in enumerate(self._pieces):
            forms = filter(None, map(self.module.form, piece.nodes))
            for node in {*(arg for _, args in forms for arg in args), *(store.value for store in piece.stores)}:
                readers[node].append(i)
        spare: list[int] = []
        released = defaultdict(list)
        for i, piece in enumerate(self._pieces):
            for node in piece.nodes:
                if node not in self.slots and readers[node] and readers[node][-1] > i:
                    self.slots[node] = spare.pop() if spare else self.module.allocate()
                    last = readers[node][-1]
                    if self._pieces[last].region is piece.region:  # else an inner loop may come back for it
                        released[last].append(self.slots[node])
            spare += released.pop(i, [])


class _Printer(Instructions):
    """Prints one piece."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage.module.width, stage.module.shared, stage.module.imports)
        self.stage = stage
        self.values = dict[Any, str]()

    def piece(self, piece: Piece) -> list[str]:
        for node in piece.nodes:
            op, args = self.stage.module.form(node) or ("", ())
            values = [self.read(arg) for arg in args]
            value = self.look_up(node, *values) if op == "lookup" else self.operation(op, node.dtype, args, values)
            self.values[node] = value
            if node in self.stage.slots:
                self.store(self.stage.slots[node], node.dtype, value)
        # A state's new value may be another's old one, so those are read before any is written.
        stores = [store for store in piece.stores if self.stage.slots.get(key(store.value)) != store.slot]
        masks = {mask: self.load(mask, "bool") for mask in {store.mask for store in stores} if mask is not None}
        for store in stores:
            if store.value.op == "state":
                self.read(store.value)
        for slot, node, mask, keep in stores:
            value = self.read(node)
            if mask is not None:
                value = self.where(
                    node.dtype, masks[mask], value, self.load(slot, node.dtype) if keep else "zeroinitializer"
                )
            self.store(slot, node.dtype, value)
        return self.lines

    def read(self, node: Node) -> str:
        if node not in self.values:
            if node.op == "const":
                self.values[node] = f"splat ({literal(node)})"
            elif key(node) in self.stage.slots:
                self.values[node] = self.load(self.stage.slots[key(node)], node.dtype)
            elif self.stage.module.sizes[node.value[0]] is None:
                scalar = self.element(node.dtype, self.operand(node.value[0]), str(node.value[1]))
                self.values[node] = self.splat(node.dtype, scalar)
            else:
                self.values[node] = self.gather(node.dtype, node.value[0], [str(node.value[1])] * self.width)
        return self.values[node]

    def load(self, slot: int, dtype: str) -> str:
        vector = self.vector["int32" if dtype == "bool" else dtype]
        value = self.emit(f"load {vector}, ptr {self.emit(f'getelementptr i8, ptr %f, i64 {slot}')}")
        return self.emit(f"icmp slt {vector} {value}, zeroinitializer") if dtype == "bool" else value

    def store(self, slot: int, dtype: str, value: str) -> None:
        if dtype == "bool":
            dtype = "int32"
            value = self.emit(f"sext {self.vector['bool']} {value} to {self.vector['int32']}")
        self.lines.append(
            f"store {self.vector[dtype]} {value}, ptr {self.emit(f'getelementptr i8, ptr %f, i64 {slot}')}"
        )

    def once(self, instruction: str) -> str:
        if instruction not in self.values:
            self.values[instruction] = self.emit(instruction)
        return self.values[instruction]

    def operand(self, index: int) -> str:
        return self.once(f"load ptr, ptr {self.once(f'getelementptr i8, ptr %job, i64 {POINTERS + 8 * index}')}")

    def element(self, dtype: str, base: str, offset: str) -> str:
        scalar = "i8" if dtype == "bool" else SCALAR[dtype]
        value = self.emit(f"load {scalar}, ptr {self.emit(f'getelementptr {scalar}, ptr {base}, i32 {offset}')}")
        return self.emit(f"icmp ne i8 {value}, 0") if dtype == "bool" else value

    def look_up(self, node: Node, offsets: str) -> str:
        source = node.value
        if isinstance(source, tuple):
            entries = ", ".join(literal(entry).replace("i1 ", "i8 ") for entry in source)
            source = f"@table{len(self.shared)}"
            scalar = "i8" if node.dtype == "bool" else SCALAR[node.dtype]
            self.shared[source] = f"{source} = internal constant [{len(node.value)} x {scalar}] [{entries}]"
        lanes = [self.once(f"extractelement {self.vector['int32']} {offsets}, i32 {i}") for i in range(self.width)]
        return self.gather(node.dtype, source, lanes)

    def gather(self, dtype: str, source: int | str, offsets: Sequence[str]) -> str:
        """Each lane's element of a table, or of an operand: of its own problem's part, unless that is shared."""
        result = "poison"
        for lane, offset in enumerate(offsets):
            base = source if isinstance(source, str) else self.operand(source)
            if isinstance(source, int) and (size := self.stage.module.sizes[source]) is not None:
                item = self.once(
                    f"load i32, ptr {self.once(f'getelementptr i8, ptr %f, i64 {self.stage.items + 4 * lane}')}"
                )
                base = self.once(f"getelementptr [{size * BYTES[dtype]} x i8], ptr {base}, i32 {item}")
            value = self.element(dtype, base, offset)
            result = self.emit(f"insertelement {self.vector[dtype]} {result}, {SCALAR[dtype]} {value}, i32 {lane}")
        return result
