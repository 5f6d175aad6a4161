"""A thread's frame: its working memory, in slots of one vector each."""

from jaxik.lanes.backends.llvm.instructions import BYTES
from jaxik.lanes.backends.llvm.ir import Function, Module, Place, Value


def slot_bytes(dtype: str) -> int:
    """The size of one lane in a slot. A boolean is kept as a mask of 32 bits."""
    return 4 if dtype == "bool" else BYTES[dtype]


class Frame:
    """The layout of the frame, and the module that works on it. A slot is named by its offset in bytes.

    Attributes:
        width: The number of lanes.
        registers: How many vectors may be held between two operations.
        stride: The bytes of a slot, for lanes of at most `widest` bytes.
        size: The bytes allocated so far.
    """

    def __init__(self, width: int, widest: int, registers: int) -> None:
        self.module = Module()
        self.width = width
        self.registers = registers
        self.stride = width * max(4, widest)
        self.size = 0
        self.integers = f"<{width} x i32>"

    def allocate(self, count: int = 1) -> int:
        """The first of `count` new slots in a row."""
        self.size += count * self.stride
        return self.size - count * self.stride

    def function(self, name: str, returns: str = "void", **parameters: str) -> Function:
        """A function of the frame `%f`, the `%job`, and these further parameters."""
        return Function(self.module, name, {"f": "ptr, noalias", "job": "ptr, noalias", **parameters}, returns)

    def vector(self, code: Function, slot: int) -> Place:
        """A slot that holds a mask, or the numbers of problems."""
        return code.arguments[0].offset(slot).place(self.integers)

    def lanes_on(self, code: Function, slot: int) -> Value:
        """A mask's slot as a 64-bit integer with one bit for each lane."""
        return (self.vector(code, slot).get() < 0).cast("bitcast", f"i{self.width}").cast("zext", "i64")
