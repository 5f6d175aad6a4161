"""Which values leave the registers, and when.

LLVM would decide that too, but it took two fifths of its time, and it copies to the stack what a slot already holds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jaxik.lanes.graph import Node


def evictions(steps: Sequence[Sequence[Node]], registers: int) -> Iterator[list[Node]]:
    """For each step, given as the values that it reads or makes, those that must then go though still needed.

    It is Belady's rule: the value whose next use is farthest goes first.
    """
    uses: dict[Node, list[int]] = defaultdict(list)
    for i in reversed(range(len(steps))):
        for value in steps[i]:
            uses[value].append(i)
    held: dict[Node, int] = {}
    for step in steps:
        for value in step:
            later = uses[value]
            later.pop()
            if later:
                held[value] = later[-1]
            else:
                held.pop(value, None)
        evicted = []
        while len(held) > registers:
            evicted.append(farthest := max(held, key=held.__getitem__))
            del held[farthest]
        yield evicted
