"""One thread's `work`: claiming problems, and keeping every lane supplied with one.

Problems wait in an inbox before the loop and an outbox after it. A lane thus takes a new problem as soon as its own has
finished, while the module's `begin`, `step` and `end` all still run on full vectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jaxik.lanes.backends.cpu import layouts
from jaxik.lanes.backends.cpu.frame import Frame, slot_bytes
from jaxik.lanes.backends.llvm.instructions import BYTES
from jaxik.lanes.backends.llvm.ir import Function, Place, Value


class Slots(NamedTuple):
    """The slots that `work` keeps. The last three hold the numbers of the problems in each box."""

    all_lanes: int  # a mask
    occupied: int  # a mask of the lanes that hold a problem
    inbox: int
    working: int
    outbox: int


def define_plain_work(frame: Frame, slots: Slots) -> None:
    """For a program without a loop: `end` is all of it."""
    _define_claim(frame)
    with frame.function("work", claim="ptr") as code:
        frame.vector(code, slots.all_lanes).set(-1)
        with code.loop() as require:
            require(_claim(code, slots.outbox) > 0)
            _run(code, "end")


def define_refilling_work(frame: Frame, slots: Slots, running: int, entering: int) -> None:
    """For a program with a loop, whose mask is in the slot `running`, and for the inbox in `entering`."""
    _define_claim(frame)
    with frame.function("work", claim="ptr") as code:
        waiting = code.variable("i64", 0)  # problems in the inbox
        leaving = code.variable("i64", 0)  # and in the outbox
        stopped = code.variable("i64", 2**frame.width - 1)  # a bit for each lane that needs a problem
        frame.vector(code, slots.all_lanes).set(-1)
        frame.vector(code, slots.occupied).set(0)
        with code.loop() as keep_working:
            with code.loop() as require:
                lanes = stopped.get()
                require(lanes.differs(0))
                stopped.set(lanes & (lanes - 1))
                lane = code.call("llvm.cttz.i64", lanes, code.constant("i1", 1), returns="i64")
                _refill(code, frame, slots, entering, lane, waiting, leaving)
            occupied = frame.lanes_on(code, slots.occupied)
            keep_working(occupied.differs(0))
            with code.when((occupied & ~frame.lanes_on(code, running)).equals(0)):
                _run(code, "step")
            stopped.set(occupied & ~frame.lanes_on(code, running))

        # The last outbox is filled up with copies of a problem that is in it.
        with code.when(leaving.get() > 0):
            with code.count(leaving.get(), frame.width) as spare:
                _run(code, "duplicate", code.constant("i64", 0), spare)
            _run(code, "end")


def _refill(
    code: Function, frame: Frame, slots: Slots, entering: int, lane: Value, waiting: Place, leaving: Place
) -> None:
    """Move a lane's finished problem to the outbox, and give it the next from the inbox that needs the loop at all."""

    def to_outbox(move: str, source: Value) -> None:
        _run(code, move, source, leaving.get())
        leaving.set(leaving.get() + 1)
        with code.when(leaving.get().equals(frame.width)):
            _run(code, "end")
            leaving.set(0)

    flag = code.arguments[0].offset(slots.occupied).place("i32", lane)
    was_occupied = flag.get().differs(0)
    with code.when(was_occupied):
        to_outbox("leave", lane)

    with code.loop() as require:
        with code.when(waiting.get().equals(0)):
            waiting.set(_claim(code, slots.inbox).at_least(0))
            with code.when(waiting.get() > 0):
                _run(code, "begin")
        require(waiting.get() > 0)
        require(code.arguments[0].offset(entering).place("i32", waiting.get() - 1).get().equals(0))
        waiting.set(waiting.get() - 1)
        to_outbox("bypass", waiting.get())
    available = waiting.get() > 0
    flag.set(available.cast("sext", "i32"))
    waiting.set((waiting.get() - 1).at_least(0))
    # A lane that never had a problem takes a copy of one, so that what it computes in vain reads only valid memory.
    with code.when(~(was_occupied & ~available)):
        _run(code, "enter", waiting.get(), lane)


def _run(code: Function, name: str, *arguments: Value) -> None:
    code.call(name, *code.arguments[:2], *arguments)


def _claim(code: Function, slot: int) -> Value:
    frame, job, claim = code.arguments
    return code.call("claim", job, claim, frame.offset(slot), returns="i64")


def _define_claim(frame: Frame) -> None:
    """Write the next problems' numbers to a slot, and give how many there are. Spare lanes repeat the last problem."""
    with Function(frame.module, "claim", {"job": "ptr", "claim": "ptr", "slot": "ptr"}, "i64") as code:
        job = code.arguments[0].fields(layouts.Job)
        claim = code.arguments[1].fields(layouts.Claim)
        with code.when(claim.start.get() >= claim.stop.get()):
            size = job.claim_size.get()
            start = job.unclaimed.update_atomically("add", size)
            claim.start.set(start)
            claim.stop.set((start + size).at_most(job.count.get()))
        first = claim.start.get()
        stop = claim.stop.get()
        claim.start.set(first + frame.width)

        def in_every_lane(number: Value) -> Value:
            type = frame.integers
            one = code.value(type, f"insertelement {type} poison, {number.cast('trunc', 'i32')}, i32 0")
            return code.value(type, f"shufflevector {one}, {type} poison, {type} zeroinitializer")

        lanes = Value(code, frame.integers, f"<{', '.join(f'i32 {lane}' for lane in range(frame.width))}>")
        with code.when(first < stop):
            code.arguments[2].place(frame.integers).set((in_every_lane(first) + lanes).at_most(in_every_lane(stop - 1)))
        code.give((stop - first).at_most(frame.width))


def define_lane_move(frame: Frame, name: str, moves: Sequence[tuple[int, int, int]]) -> None:
    """A function that copies one lane to another, for each (bytes to a lane, source slot, target slot)."""
    with frame.function(name, source="i64", target="i64") as code:
        slots, _, *lanes = code.arguments
        starts = {
            size: [slots.offset(lane, f"i{8 * size}") for lane in lanes] for size in sorted({x[0] for x in moves})
        }
        for size, source, target in moves:
            value = starts[size][0].offset(source).place(f"i{8 * size}").get()
            starts[size][1].offset(target).place(f"i{8 * size}").set(value)


def define_transfer(frame: Frame, way: str, dtype: str) -> str:
    """A function that will "read" each lane's row of a buffer into consecutive slots, or "write" it from them."""
    name = f"{way}_{dtype}"
    if name in frame.module.entries:
        return name
    stored = f"i{8 * BYTES[dtype]}"
    kept = f"i{8 * slot_bytes(dtype)}"
    with frame.function(name, buffer="i64", size="i64", first="i64", items="i64") as code:
        slots, job, buffer, size, first, items = code.arguments
        base = job.fields(layouts.Job).buffers.pointer.place("ptr", buffer).get()
        numbers = slots.offset(items)
        rows = [
            base.offset(numbers.place("i32", lane).get().cast("zext", "i64") * size, stored)
            for lane in range(frame.width)
        ]
        start = slots.offset(first)
        with code.count(0, size) as k:
            slot = start.offset(k, f"[{frame.stride} x i8]")
            for lane, row in enumerate(rows):
                ends = [row.place(stored, k), slot.place(kept, lane)]
                source, target = ends if way == "read" else ends[::-1]
                value = source.get()
                if dtype == "bool":  # 1 in a buffer, all ones in a slot
                    value = value.differs(0).cast("sext" if way == "read" else "zext", target.type)
                target.set(value)
    return name
