"""XLA's entry point into a kernel, and the sharing of its problems among XLA's threads.

The calling thread works too, and waits only for threads that have begun. Waiting for a task that is merely queued on
XLA's pool could deadlock. Each thread runs the module's `prepare(frame, job)`, and then `work(frame, job, claim)`.
"""

import ctypes
import sys
from collections.abc import Sequence

from jaxik.lanes.backends.cpu import layouts
from jaxik.lanes.backends.cpu.frame import Frame
from jaxik.lanes.backends.llvm.ir import Fields, Function, Value

ENTRY = "HANDLER"  # stands for the kernel's name, which is a hash of its text
C_FUNCTIONS = ("malloc", "free", "sched_yield", "madvise")

_WORK_PER_THREAD = 400_000  # scalar operations: about 50 microseconds, below which waking a thread does not pay
_CLAIMS_PER_THREAD = 32  # so that threads finish together, although their problems differ in cost
_MOST_VECTORS = 256  # in one claim, for the same reason
_ALIGNMENT = 256  # of a frame [bytes], which is more than any vector needs
_HUGE_PAGE = 2**21  # bytes
_MADV_HUGEPAGE = 14  # on Linux
_FAILURE = "jaxik: unknown call layout or out of memory"


def define(frame: Frame, operands: int, results: Sequence[int], weight: int) -> None:
    """Add the entry point, for so many operands, `results` of so many bytes a problem, and `weight` operations."""
    entries = frame.module.entries
    entries["attributes"] = 'attributes #0 = { nounwind noinline "min-legal-vector-width"="512" }'
    entries["failure"] = f'@failure = internal constant [{len(_FAILURE) + 1} x i8] c"{_FAILURE}\\00"'
    # The loader writes these addresses, so the code has no symbol that could be left unresolved.
    entries.update({name: f"@{ENTRY}_{name} = dso_local global ptr null" for name in C_FUNCTIONS})
    _define_attend(frame)
    _define_release(frame)
    with Function(frame.module, "help", {"job": "ptr"}) as code:
        code.call("attend", *code.arguments)
        code.call("release", *code.arguments)

    with Function(frame.module, ENTRY, {"call": "ptr"}, "ptr", prefix="") as code:
        call = code.arguments[0].fields(layouts.CallFrame)
        _answer_metadata_query(code, call)
        job = _new_job(code, call, operands, len(results))
        count = job.count.get()
        if sys.platform == "linux":
            _ask_for_huge_pages(code, job, operands, results)
        _recruit(code, call, job, count // max(frame.width, _WORK_PER_THREAD // weight), frame.width)
        code.call("attend", job.pointer)
        reached = job.unclaimed.update_atomically("max", count)  # threads that come later find nothing to do
        with code.loop() as require:
            require(job.working.get_atomically() > 0)
            _call_c(code, "sched_yield", returns="i32")
        code.call("release", job.pointer)
        _fail_unless(code, call, reached >= count)
        code.give(code.constant("ptr", 0))


def _answer_metadata_query(code: Function, call: Fields) -> None:
    """XLA calls once to ask for the version, and ends the process if it gets no answer."""
    extension = call.extension_start.get()
    with code.when(extension.differs(0)):
        kind = extension.fields(layouts.ExtensionBase).type.get()
        with code.when(kind.equals(layouts.METADATA_EXTENSION)):
            metadata = extension.fields(layouts.MetadataExtension).metadata.get().fields(layouts.Metadata)
            major, minor = layouts.VERSION
            _fill(metadata.api_version.pointer, layouts.ApiVersion, major_version=major, minor_version=minor)
            metadata.traits.set(0)
            code.give(code.constant("ptr", 0))


def _new_job(code: Function, call: Fields, operands: int, results: int) -> Fields:
    """The job for this call, as one claim. The number of problems is the length of the first result."""
    args = call.args.pointer.fields(layouts.Args)
    rets = call.rets.pointer.fields(layouts.Rets)
    _fail_unless(code, call, args.size.get().equals(operands) & rets.size.get().equals(results))
    size = ctypes.sizeof(layouts.Job) + 8 * (operands + results)
    memory = _call_c(code, "malloc", code.constant("i64", size), returns="ptr")
    _fail_unless(code, call, memory.differs(0))

    job = memory.fields(layouts.Job)
    addresses = job.buffers.pointer
    for buffers, first, number in (args.args.get(), 0, operands), (rets.rets.get(), operands, results):
        with code.count(0, number) as i:
            addresses.place("ptr", i + first).set(buffers.place("ptr", i).get().fields(layouts.Buffer).data.get())
    count = rets.rets.get().place("ptr").get().fields(layouts.Buffer).dims.get().place("i64").get()
    job.references.set(1)
    job.unclaimed.set(0)
    job.working.set(0)
    job.count.set(count)
    job.claim_size.set(count)
    return job


def _ask_for_huge_pages(code: Function, job: Fields, operands: int, results: Sequence[int]) -> None:
    """A large result is fresh memory, whose first touch of each small page can take longer than the work for it."""
    for buffer, row in enumerate(results, operands):
        size = job.count.get() * row
        with code.when(size >= 2 * _HUGE_PAGE):
            start = job.buffers.pointer.place("ptr", buffer).get().offset(_HUGE_PAGE - 1)
            start = code.call("llvm.ptrmask.p0.i64", start, code.constant("i64", -_HUGE_PAGE), returns="ptr")
            _call_c(code, "madvise", start, size - _HUGE_PAGE, code.constant("i32", _MADV_HUGEPAGE), returns="i32")


def _recruit(code: Function, call: Fields, job: Fields, worthwhile: Value, width: int) -> None:
    """Queue `help` on XLA's pool, so that at most `worthwhile` threads work, and size the claims for them."""
    api = call.api.get().fields(layouts.Api)
    with code.when((worthwhile > 1) & (api.struct_size.get() >= layouts.used_size(layouts.Api))):
        pool = code.variable("i64", 1)
        question = _request(code, layouts.NumThreadsArgs, ctx=call.ctx.get(), num_threads=pool.pointer)
        _discard(code, api, code.call(api.XLA_FFI_ThreadPool_NumThreads.get(), question, returns="ptr"))
        threads = pool.get().at_least(1).at_most(worthwhile)
        vectors = job.count.get() // (threads * (_CLAIMS_PER_THREAD * width))
        job.claim_size.set(vectors.at_least(1).at_most(_MOST_VECTORS) * width)

        task = _request(
            code, layouts.ScheduleArgs, ctx=call.ctx.get(), task=Value(code, "ptr", "@help"), data=job.pointer
        )
        with code.count(1, threads):
            job.references.update_atomically("add", 1)
            refusal = code.call(api.XLA_FFI_ThreadPool_Schedule.get(), task, returns="ptr")
            with code.when(refusal.differs(0)):
                code.call("release", job.pointer)
            _discard(code, api, refusal)


def _define_attend(frame: Frame) -> None:
    """One thread's part in a job. One that comes late must not touch the buffers, which may be gone."""
    with Function(frame.module, "attend", {"job": "ptr"}) as code:
        job = code.arguments[0].fields(layouts.Job)
        job.working.update_atomically("add", 1)
        with code.when(job.unclaimed.get_atomically() < job.count.get()):
            memory = _call_c(code, "malloc", code.constant("i64", frame.size + _ALIGNMENT), returns="ptr")
            with code.when(memory.differs(0)):
                mask = code.constant("i64", -_ALIGNMENT)
                slots = code.call("llvm.ptrmask.p0.i64", memory.offset(_ALIGNMENT - 1), mask, returns="ptr")
                claim = code.variable("[2 x i64]").pointer.fields(layouts.Claim)
                claim.start.set(0)
                claim.stop.set(0)
                code.call("prepare", slots, job.pointer)
                code.call("work", slots, job.pointer, claim.pointer)
                _call_c(code, "free", memory)
        job.working.update_atomically("sub", 1)


def _define_release(frame: Frame) -> None:
    with Function(frame.module, "release", {"job": "ptr"}) as code:
        job = code.arguments[0].fields(layouts.Job)
        with code.when(job.references.update_atomically("sub", 1).equals(1)):
            _call_c(code, "free", job.pointer)


def _fail_unless(code: Function, call: Fields, condition: Value) -> None:
    with code.when(~condition):
        message = Value(code, "ptr", "@failure")
        request = _request(code, layouts.ErrorCreateArgs, message=message, errc=layouts.INTERNAL_ERROR)
        create = call.api.get().fields(layouts.Api).XLA_FFI_Error_Create.get()
        code.give(code.call(create, request, returns="ptr"))


def _discard(code: Function, api: Fields, error: Value) -> None:
    with code.when(error.differs(0)):
        code.call(api.XLA_FFI_Error_Destroy.get(), _request(code, layouts.ErrorDestroyArgs, error=error))


def _request(code: Function, layout: type[ctypes.Structure], **values: Value | int) -> Value:
    """A pointer to one of XLA's structures of arguments, on the stack."""
    pointer = code.variable(f"[{ctypes.sizeof(layout) // 8} x i64]").pointer
    _fill(pointer, layout, **values)
    return pointer


def _fill(pointer: Value, layout: type[ctypes.Structure], **values: Value | int) -> None:
    for name, value in {"struct_size": layouts.used_size(layout), "extension_start": 0, **values}.items():
        getattr(pointer.fields(layout), name).set(value)


def _call_c(code: Function, name: str, *arguments: Value, returns: str = "void") -> Value:
    return code.call(Value(code, "ptr", f"@{ENTRY}_{name}").place("ptr").get(), *arguments, returns=returns)
