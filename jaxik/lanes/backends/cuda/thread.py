"""A program as the LLVM function of one CUDA thread.

Thread `t` of `T` solves the problems `t`, `t + T`, `t + 2 T` and so on, and never waits for another thread. All of that
is one loop, whose turn begins a problem if the thread has none, takes one step, and ends the problem if that was its
last. The threads of a warp thus take their steps together, each on whichever problem it has reached.

The parameters are pointers: to the number of lanes, to `items` if an operand is indexed, to the operands that are read,
and to the results. One text therefore serves every size of batch.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxik.lanes.backends.interface import Role, Roles
from jaxik.lanes.backends.llvm.instructions import SCALAR, STORED, Instructions
from jaxik.lanes.backends.llvm.ir import Function, Module, Place, Value
from jaxik.lanes.backends.llvm.phases import Item, Phases
from jaxik.lanes.graph import Node, Region, Unsupported

ENTRY = "jaxik_kernel"
GLOBAL = "addrspace(1)"
REGISTERS = "llvm.nvvm.read.ptx.sreg"
_MOST_BUFFERS = 500  # a kernel's parameters may take 4 kB


class Source(NamedTuple):
    """A kernel's LLVM IR, the operands that it `reads`, and whether its threads go through a loop."""

    text: str
    reads: tuple[int, ...]
    loops: bool


def source(phases: Phases, roles: Roles) -> Source:
    """The kernel for operands with these roles."""
    reads = sorted(phases.schedule.operands)
    inputs = ["count", *["items"] * (Role.INDEXED in roles), *(f"operand{i}" for i in reads)]
    outputs = [f"result{i}" for i in range(len(phases.results))]
    if len(inputs) + len(outputs) > _MOST_BUFFERS:
        raise Unsupported(f"it takes and gives more than {_MOST_BUFFERS} arrays")
    parameters = dict.fromkeys(inputs, f"ptr {GLOBAL}, noalias readonly")
    parameters |= dict.fromkeys(outputs, f"ptr {GLOBAL}, noalias")

    module = Module()
    module.entries["attributes"] = "attributes #0 = { nounwind }"
    with Function(module, ENTRY, parameters, prefix="ptx_kernel") as code:
        _Thread(code, phases, roles).print()
    return Source(str(module), tuple(reads), phases.loop is not None)


class _Thread(Instructions):
    """Prints the body. A value that passes from one turn of a loop to the next is held in a variable."""

    def __init__(self, code: Function, phases: Phases, roles: Roles) -> None:
        super().__init__(code, width=None)
        self.phases = phases
        self.roles = roles
        self.values: dict[Any, str] = {}
        self.inputs: dict[Node, str] = {}
        self.tables: dict[tuple[Node, ...], str] = {}
        self.count = self._integer("%count", code.constant("i64", 0))
        self.lane = code.variable("i64")
        self.item = code.variable("i64")

    def print(self) -> None:
        code = self.function
        thread, block, block_size, blocks = (
            code.call(f"{REGISTERS}.{name}.x", returns="i32").cast("zext", "i64")
            for name in ("tid", "ctaid", "ntid", "nctaid")
        )
        self.lane.set(block * block_size + thread)
        with code.when(self.lane.get() >= self.count):
            code.give()
        with self._forgetting_inputs():
            self._run(list(self.phases.shared))
        if self.phases.loop is not None:
            self._refill(self.phases.loop, stride=blocks * block_size)
        else:
            self._find_item()
            self._end()

    def _refill(self, loop: Region, stride: Value) -> None:
        code = self.function
        phases = self.phases
        entries = phases.schedule.entries[loop]
        # An input is read again where it is needed, which spares a register.
        firsts = {node.key: node for node in phases.carried(loop) if node.op != "input"}
        firsts |= {(loop, i): loop.first[i] for i in entries}
        held = {name: self._variable(node.dtype, "zeroinitializer") for name, node in firsts.items()}
        running = held[loop, 0]
        with code.loop() as require:
            with code.when(~running.get()), self._forgetting_inputs():
                self._find_item()
                self._run(phases.before)
                self._assign(held, firsts)
            with code.when(running.get()), self._forgetting_inputs():
                self._recall(held)
                self._run(phases.schedule.body[loop])
                self._assign(held, {(loop, i): loop.next[i] for i in entries})
            with code.when(~running.get()), self._forgetting_inputs():
                self._recall(held)
                self._end()
                self.lane.set(self.lane.get() + stride)
            require(self.lane.get() < self.count)

    def _find_item(self) -> None:
        if Role.INDEXED in self.roles:
            self.item.set(self._integer("%items", self.lane.get()))

    def _end(self) -> None:
        self._run(self.phases.after)
        for i, result in enumerate(self.phases.results):
            row = self.lane.get() * result.size
            for k, node in enumerate(result.flat):
                value = self._read(node)
                if node.dtype == "bool":
                    value = self.emit(f"zext i1 {value} to i8")
                address = self._address(node.dtype, f"%result{i}", row + k)
                self.function.do(f"store {STORED[node.dtype]} {value}, {address}")

    def _run(self, body: Sequence[Item]) -> None:
        for item in body:
            if isinstance(item, Region):
                self._region(item)
            elif item.op == "lookup":
                self.values[item] = self._look_up(item)
            elif form := self.phases.form(item):
                op, args = form
                self.values[item] = self.operation(op, item.dtype, args, [self._read(arg) for arg in args])

    def _region(self, region: Region) -> None:
        entries = self.phases.schedule.entries[region]
        state = {(region, i): self._variable(region.first[i].dtype, self._read(region.first[i])) for i in entries}
        with contextlib.ExitStack() as stack:
            if region.repeats:
                stack.enter_context(self.function.loop())(state[region, 0].get())
            else:
                stack.enter_context(self.function.when(state[region, 0].get()))
            stack.enter_context(self._forgetting_inputs())
            self._recall(state)
            self._run(self.phases.schedule.body[region])
            self._assign(state, {(region, i): region.next[i] for i in entries})
        self._recall(state)

    def _variable(self, dtype: str, initial: str) -> Place:
        return self.function.variable(SCALAR[dtype], Value(self.function, SCALAR[dtype], initial))

    def _recall(self, variables: dict[Any, Place]) -> None:
        self.values.update({name: variable.get().name for name, variable in variables.items()})

    def _assign(self, variables: dict[Any, Place], nodes: dict[Any, Node]) -> None:
        for name, node in nodes.items():
            variables[name].set(Value(self.function, SCALAR[node.dtype], self._read(node)))

    @contextlib.contextmanager
    def _forgetting_inputs(self) -> Iterator[None]:
        """An input that is first read in this block is not known after it."""
        before = dict(self.inputs)
        yield
        self.inputs = before

    def _read(self, node: Node) -> str:
        if node.op == "const":
            return self.constant(node)
        if node.op != "input":
            return self.values[node.key]
        if node not in self.inputs:
            operand, offset = node.value
            self.inputs[node] = self._from_operand(node.dtype, operand, self.function.constant("i64", offset))
        return self.inputs[node]

    def _look_up(self, node: Node) -> str:
        offset = Value(self.function, "i32", self._read(node.args[0])).cast("sext", "i64")
        if not isinstance(node.value, tuple):
            return self._from_operand(node.dtype, node.value, offset)
        if node.value not in self.tables:
            self.tables[node.value] = self.table(node.value, GLOBAL)
        return self.element(node.dtype, self._address(node.dtype, self.tables[node.value], offset))

    def _from_operand(self, dtype: str, operand: int, offset: Value) -> str:
        if (size := self.phases.sizes[operand]) is not None:
            row = self.item if self.roles[operand] is Role.INDEXED else self.lane
            offset = row.get() * size + offset
        return self.element(dtype, self._address(dtype, f"%operand{operand}", offset))

    def _integer(self, buffer: str, index: Value) -> Value:
        return Value(self.function, "i32", self.element("int32", self._address("int32", buffer, index))).cast(
            "zext", "i64"
        )

    def _address(self, dtype: str, buffer: str, index: Value) -> str:
        """The one way to the device's memory, and so the place where `emulation` puts its fence."""
        return f"ptr {GLOBAL} " + self.emit(f"getelementptr inbounds {STORED[dtype]}, ptr {GLOBAL} {buffer}, {index}")
