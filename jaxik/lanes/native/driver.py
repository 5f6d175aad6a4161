"""The fixed part of a kernel, in LLVM IR: XLA's entry point, the sharing of work among threads, and the refill loop.

Offsets into XLA's structures follow jaxlib's `xla/ffi/api/c_api.h`, version 0.3, which later versions only extend.
A job is five 64-bit counters, then the addresses of operands and results:

    0 references    8 next unclaimed problem    16 threads at work    24 problems    32 problems to a claim

The calling thread works too, and waits only for threads that have begun. Waiting for a task that is merely queued on
XLA's pool could deadlock.
"""

import re
from collections.abc import Sequence
from string import Template

from jaxik.lanes.native.stages import POINTERS

_HANDLER = """
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.cttz.i64(i64, i1)
attributes #0 = { nounwind noinline "min-legal-vector-width"="512" }
@failure = internal constant [44 x i8] c"jaxik: unknown call layout or out of memory\\00"

define ptr @HANDLER(ptr %call) #0 {
  %request = alloca [5 x i64]
  %threads.out = alloca i64
  %extension = load ptr, ptr AT(%call, 8)
  %extended = icmp ne ptr %extension, null
  br i1 %extended, label %query, label %check
query:
  %kind = load i32, ptr AT(%extension, 8)
  %metadata.wanted = icmp eq i32 %kind, 1
  br i1 %metadata.wanted, label %answer, label %check
answer:
  %metadata = load ptr, ptr AT(%extension, 24)
  store i64 24, ptr AT(%metadata, 8)
  store ptr null, ptr AT(%metadata, 16)
  store i32 0, ptr AT(%metadata, 24)
  store i32 3, ptr AT(%metadata, 28)
  store i32 0, ptr AT(%metadata, 32)
  ret ptr null
check:
  %api = load ptr, ptr AT(%call, 16)
  %context = load ptr, ptr AT(%call, 24)
  store ptr null, ptr AT(%request, 8)
  %operands = load i64, ptr AT(%call, 56)
  %results = load i64, ptr AT(%call, 96)
  %operands.match = icmp eq i64 %operands, $operands
  %results.match = icmp eq i64 %results, $results
  %match = and i1 %operands.match, %results.match
  br i1 %match, label %allocate, label %fail
allocate:
  %job = call ptr C(malloc)(i64 $job_bytes)
  %allocated = icmp ne ptr %job, null
  br i1 %allocated, label %fill, label %fail
fill:
  %operand.list = load ptr, ptr AT(%call, 72)
  %result.list = load ptr, ptr AT(%call, 112)
  $pointers
  %first.result = load ptr, ptr %result.list
  %dimensions = load ptr, ptr AT(%first.result, 40)
  %count = load i64, ptr %dimensions
  store i64 1, ptr %job
  store i64 0, ptr AT(%job, 8)
  store i64 0, ptr AT(%job, 16)
  store i64 %count, ptr AT(%job, 24)
  store i64 %count, ptr AT(%job, 32)
  %worthwhile = udiv i64 %count, $grain
  %api.size = load i64, ptr %api
  %api.complete = icmp uge i64 %api.size, 152
  %large = icmp ugt i64 %worthwhile, 1
  %parallel = and i1 %large, %api.complete
  br i1 %parallel, label %ask, label %run
ask:
  store i64 1, ptr %threads.out
  store i64 32, ptr %request
  store ptr %context, ptr AT(%request, 16)
  store ptr %threads.out, ptr AT(%request, 24)
  %count.threads = load ptr, ptr AT(%api, 144)
  %no.pool = call ptr %count.threads(ptr %request)
  call void @discard(ptr %api, ptr %no.pool)
  %pool = load i64, ptr %threads.out
  %some = call i64 @llvm.smax.i64(i64 %pool, i64 1)
  %threads = call i64 @llvm.smin.i64(i64 %some, i64 %worthwhile)
  %shares = mul i64 %threads, $claims
  %vectors = udiv i64 %count, %shares
  %least = call i64 @llvm.smax.i64(i64 %vectors, i64 1)
  %most = call i64 @llvm.smin.i64(i64 %least, i64 256)
  %claim = mul i64 %most, $width
  store i64 %claim, ptr AT(%job, 32)
  store i64 40, ptr %request
  store ptr @help, ptr AT(%request, 24)
  store ptr %job, ptr AT(%request, 32)
  %schedule = load ptr, ptr AT(%api, 136)
  br label %recruit
recruit:
  %recruited = phi i64 [1, %ask], [%more, %queue]
  %short = icmp slt i64 %recruited, %threads
  br i1 %short, label %queue, label %run
queue:
  %more = add i64 %recruited, 1
  %held = atomicrmw add ptr %job, i64 1 seq_cst
  %refusal = call ptr %schedule(ptr %request)
  %queued = icmp eq ptr %refusal, null
  br i1 %queued, label %recruit, label %alone
alone:
  call void @discard(ptr %api, ptr %refusal)
  call void @release(ptr %job)
  br label %run
run:
  call void @attend(ptr %job)
  %undone = atomicrmw max ptr AT(%job, 8), i64 %count seq_cst
  br label %wait
wait:
  %busy = load atomic i64, ptr AT(%job, 16) seq_cst, align 8
  %idle = icmp eq i64 %busy, 0
  br i1 %idle, label %done, label %pause
pause:
  %yielded = call i32 C(sched_yield)()
  br label %wait
done:
  call void @release(ptr %job)
  %complete = icmp sge i64 %undone, %count
  br i1 %complete, label %succeed, label %fail
succeed:
  ret ptr null
fail:
  store i64 28, ptr %request
  store ptr @failure, ptr AT(%request, 16)
  store i32 13, ptr AT(%request, 24)
  %create = load ptr, ptr AT(%api, 48)
  %error = call ptr %create(ptr %request)
  ret ptr %error
}

define internal void @discard(ptr %api, ptr %error) #0 {
  %request = alloca [3 x i64]
  %none = icmp eq ptr %error, null
  br i1 %none, label %done, label %destroy
destroy:
  store i64 24, ptr %request
  store ptr null, ptr AT(%request, 8)
  store ptr %error, ptr AT(%request, 16)
  %function = load ptr, ptr AT(%api, 64)
  call void %function(ptr %request)
  br label %done
done:
  ret void
}

define internal void @release(ptr %job) #0 {
  %held = atomicrmw sub ptr %job, i64 1 seq_cst
  %last = icmp eq i64 %held, 1
  br i1 %last, label %free, label %done
free:
  call void C(free)(ptr %job)
  br label %done
done:
  ret void
}

define internal void @help(ptr %job) #0 {
  call void @attend(ptr %job)
  call void @release(ptr %job)
  ret void
}

; A thread that comes late must not touch the buffers, which may be gone.
define internal void @attend(ptr %job) #0 {
  %cursor = alloca [2 x i64]
  %joined = atomicrmw add ptr AT(%job, 16), i64 1 seq_cst
  %next = load atomic i64, ptr AT(%job, 8) seq_cst, align 8
  %count = load i64, ptr AT(%job, 24)
  %remains = icmp slt i64 %next, %count
  br i1 %remains, label %allocate, label %done
allocate:
  %memory = call ptr C(malloc)(i64 $frame_bytes)
  %allocated = icmp ne ptr %memory, null
  br i1 %allocated, label %work, label %done
work:
  %f = call ptr @llvm.ptrmask.p0.i64(ptr AT(%memory, 255), i64 -256)
  store <2 x i64> zeroinitializer, ptr %cursor, align 8
  call void @prepare(ptr %f, ptr %job)
  call void @work(ptr %f, ptr %job, ptr %cursor)
  call void C(free)(ptr %memory)
  br label %done
done:
  %left = atomicrmw sub ptr AT(%job, 16), i64 1 seq_cst
  ret void
}

; Writes the next problems' numbers to a slot, and gives how many there are. Spare lanes repeat the last problem.
define internal i64 @claim(ptr %job, ptr %cursor, ptr %slot) #0 {
entry:
  %from = load i64, ptr %cursor
  %to = load i64, ptr AT(%cursor, 8)
  %some = icmp slt i64 %from, %to
  br i1 %some, label %deal, label %fetch
fetch:
  %size = load i64, ptr AT(%job, 32)
  %count = load i64, ptr AT(%job, 24)
  %start = atomicrmw add ptr AT(%job, 8), i64 %size seq_cst
  %stop = add i64 %start, %size
  %end = call i64 @llvm.smin.i64(i64 %stop, i64 %count)
  store i64 %end, ptr AT(%cursor, 8)
  br label %deal
deal:
  %first = phi i64 [%from, %entry], [%start, %fetch]
  %limit = phi i64 [%to, %entry], [%end, %fetch]
  %after = add i64 %first, $width
  store i64 %after, ptr %cursor
  %last = sub i64 %limit, 1
  %firsts = SPLAT(%first)
  %lasts = SPLAT(%last)
  %numbers = add $ints %firsts, $lanes
  %real = icmp ule $ints %numbers, %lasts
  %items = select $bools %real, $ints %numbers, $ints %lasts
  store $ints %items, ptr %slot
  %left = sub i64 %limit, %first
  %dealt = call i64 @llvm.smin.i64(i64 %left, i64 $width)
  ret i64 %dealt
}
"""

_MAP = """
define internal void @work(ptr %f, ptr %job, ptr %cursor) #0 {
  store $ints splat (i32 -1), ptr AT(%f, $mask)
  br label %next
next:
  %dealt = call i64 @claim(ptr %job, ptr %cursor, ptr AT(%f, $finished))
  %some = icmp sgt i64 %dealt, 0
  br i1 %some, label %run, label %done
run:
  call void @end(ptr %f, ptr %job)
  br label %next
done:
  ret void
}
"""

_REFILL = """
define internal void @work(ptr %f, ptr %job, ptr %cursor) #0 {
entry:
  %waiting = alloca i64
  %leaving = alloca i64
  %unfilled = alloca i64
  store i64 0, ptr %waiting
  store i64 0, ptr %leaving
  store i64 $all, ptr %unfilled
  store $ints splat (i32 -1), ptr AT(%f, $mask)
  store $ints zeroinitializer, ptr AT(%f, $occupied)
  br label %choose

; Give each lane in %unfilled a problem, after moving the one that it has finished to the outbox.
choose:
  %lanes = load i64, ptr %unfilled
  %filled = icmp eq i64 %lanes, 0
  br i1 %filled, label %survey, label %visit
visit:
  %lane = call i64 @llvm.cttz.i64(i64 %lanes, i1 true)
  %below = sub i64 %lanes, 1
  %others = and i64 %lanes, %below
  store i64 %others, ptr %unfilled
  %flag = getelementptr i32, ptr AT(%f, $occupied), i64 %lane
  %held = load i32, ptr %flag
  %holds = icmp ne i32 %held, 0
  br i1 %holds, label %retire, label %replace
retire:
  %place = load i64, ptr %leaving
  call void @leave(ptr %f, ptr %job, i64 %lane, i64 %place)
  %left = add i64 %place, 1
  store i64 %left, ptr %leaving
  %full = icmp eq i64 %left, $width
  br i1 %full, label %flush, label %replace
flush:
  call void @end(ptr %f, ptr %job)
  store i64 0, ptr %leaving
  br label %replace
replace:
  %ready = load i64, ptr %waiting
  %empty = icmp eq i64 %ready, 0
  br i1 %empty, label %restock, label %admit
restock:
  %dealt = call i64 @claim(ptr %job, ptr %cursor, ptr AT(%f, $claimed))
  %some = icmp sgt i64 %dealt, 0
  br i1 %some, label %start, label %vacate
start:
  call void @begin(ptr %f, ptr %job)
  br label %admit
admit:
  %stock = phi i64 [%ready, %replace], [%dealt, %start]
  %taken = sub i64 %stock, 1
  store i64 %taken, ptr %waiting
  store i32 -1, ptr %flag
  call void @enter(ptr %f, ptr %job, i64 %taken, i64 %lane)
  br label %choose

; A lane that never had a problem takes a copy of one, so that what it computes in vain reads only valid memory.
vacate:
  store i32 0, ptr %flag
  br i1 %holds, label %choose, label %pad
pad:
  call void @enter(ptr %f, ptr %job, i64 0, i64 %lane)
  br label %choose

survey:
  %occupied = load $ints, ptr AT(%f, $occupied)
  %running = load $ints, ptr AT(%f, $running)
  %in.use = icmp slt $ints %occupied, zeroinitializer
  %stopped = icmp sge $ints %running, zeroinitializer
  %finished = and $bools %in.use, %stopped
  %finished.bits = bitcast $bools %finished to i$width
  %finished.lanes = zext i$width %finished.bits to i64
  store i64 %finished.lanes, ptr %unfilled
  %all.run = icmp eq i64 %finished.lanes, 0
  br i1 %all.run, label %test, label %choose
test:
  %used.bits = bitcast $bools %in.use to i$width
  %any = icmp ne i$width %used.bits, 0
  br i1 %any, label %advance, label %drain
advance:
  call void @step(ptr %f, ptr %job)
  br label %survey

; The last outbox is filled up with copies of a problem that is in it.
drain:
  %rest = load i64, ptr %leaving
  %nothing = icmp eq i64 %rest, 0
  br i1 %nothing, label %done, label %repeat
repeat:
  %spare = phi i64 [%rest, %drain], [%spare.next, %repeat]
  call void @duplicate(ptr %f, ptr %job, i64 0, i64 %spare)
  %spare.next = add i64 %spare, 1
  %padded = icmp eq i64 %spare.next, $width
  br i1 %padded, label %last, label %repeat
last:
  call void @end(ptr %f, ptr %job)
  br label %done
done:
  ret void
}
"""

_WORK_PER_THREAD = 400_000  # scalar operations: about 50 microseconds, below which waking a thread does not pay


def text(*, refills: bool, width: int, frame: int, operands: int, results: int, weight: int, **slots: int) -> str:
    """The driver for a kernel with this frame, these numbers of buffers, and about `weight` operations a problem."""
    buffers = [("%operand.list", i) for i in range(operands)] + [("%result.list", i) for i in range(results)]
    pointers = "\n".join(
        f"%buffer{k} = load ptr, ptr AT({source}, {8 * i})\n%data{k} = load ptr, ptr AT(%buffer{k}, 24)\n"
        f"store ptr %data{k}, ptr AT(%job, {POINTERS + 8 * k})"
        for k, (source, i) in enumerate(buffers)
    )
    filled = Template(_HANDLER + (_REFILL if refills else _MAP)).substitute(
        slots,
        operands=operands,
        results=results,
        pointers=pointers,
        job_bytes=POINTERS + 8 * len(buffers),
        frame_bytes=frame + 256,
        grain=max(width, _WORK_PER_THREAD // weight),
        claims=32 * width,
        width=width,
        all=2**width - 1,
        ints=f"<{width} x i32>",
        bools=f"<{width} x i1>",
        lanes="<" + ", ".join(f"i32 {lane}" for lane in range(width)) + ">",
    )
    return "\n".join(_expand(filled.splitlines(), width))


def _expand(lines: Sequence[str], width: int) -> list[str]:
    """Spell out `AT(pointer, bytes)`, an address; `C(name)`, a C function; and `SPLAT(x)`, `x` in 32-bit lanes."""
    result = []
    ints = f"<{width} x i32>"
    for i, line in enumerate(lines):
        if found := re.search(r"AT\((%[\w.]+), ([%\w]+)\)", line):
            result.append(f"%at{i} = getelementptr i8, ptr {found[1]}, i64 {found[2]}")
            line = line.replace(found[0], f"%at{i}")
        if found := re.search(r"\bC\((\w+)\)", line):
            result.append(f"%c{i} = load ptr, ptr @HANDLER_{found[1]}")
            line = line.replace(found[0], f"%c{i}")
        if found := re.search(r"SPLAT\((%\w+)\)", line):
            result.append(f"%short{i} = trunc i64 {found[1]} to i32")
            result.append(f"%one{i} = insertelement {ints} poison, i32 %short{i}, i32 0")
            line = line.replace(found[0], f"shufflevector {ints} %one{i}, {ints} poison, {ints} zeroinitializer")
        result.append(line)
    return result


def lane_moves(moves: Sequence[tuple[int, int, int]]) -> list[str]:
    """Copy lane `%from` to lane `%to`, for each (bytes to a lane, source slot, target slot)."""
    lines = []
    for size in sorted({size for size, _, _ in moves}):
        lines += [f"%{end}{size} = getelementptr i{8 * size}, ptr %f, i64 %{end}" for end in ("from", "to")]
    for i, (size, source, target) in enumerate(moves):
        lines.append(f"%x{i} = load i{8 * size}, ptr AT(%from{size}, {source})")
        lines.append(f"store i{8 * size} %x{i}, ptr AT(%to{size}, {target})")
    return _expand(lines, 0)


def transposition(way: str, size: int, lane_size: int, width: int, stride: int) -> list[str]:
    """Read or write each lane's row of a buffer, whose elements have `size` bytes, and `lane_size` in a slot."""
    element = f"i{8 * size}"
    kept = f"i{8 * lane_size}"
    lines = ["entry:", "%base = load ptr, ptr AT(%job, %pointer)", "%numbers = getelementptr i8, ptr %f, i64 %items"]
    lines.append("%slots = getelementptr i8, ptr %f, i64 %first")
    for i in range(width):
        lines += [
            f"%item{i} = load i32, ptr AT(%numbers, {4 * i})",
            f"%long{i} = zext i32 %item{i} to i64",
            f"%start{i} = mul i64 %long{i}, %size",
            f"%row{i} = getelementptr {element}, ptr %base, i64 %start{i}",
        ]
    lines += ["br label %next", "next:", "%k = phi i64 [0, %entry], [%k.next, %next]"]
    lines.append(f"%slot = getelementptr [{stride} x i8], ptr %slots, i64 %k")
    for i in range(width):
        lines.append(f"%cell{i} = getelementptr {element}, ptr %row{i}, i64 %k")
        ends = [(element, f"%cell{i}"), (kept, f"AT(%slot, {lane_size * i})")]
        (source_type, source), (target_type, target) = ends if way == "read" else ends[::-1]
        lines.append(f"%x{i} = load {source_type}, ptr {source}")
        if size != lane_size:  # a boolean: 1 in a buffer, all ones in a slot
            lines.append(f"%set{i} = icmp ne {source_type} %x{i}, 0")
            lines.append(f"%y{i} = {'sext' if way == 'read' else 'zext'} i1 %set{i} to {target_type}")
        lines.append(f"store {target_type} %{'x' if size == lane_size else 'y'}{i}, ptr {target}")
    lines += ["%k.next = add i64 %k, 1", "%more = icmp ult i64 %k.next, %size"]
    return _expand([*lines, "br i1 %more, label %next, label %done", "done:"], width)
