"""The C structures that a kernel reads and writes: XLA's, and its own `Job` and `Claim`.

XLA's follow jaxlib's `xla/ffi/api/c_api.h`, version 0.3, which later versions only extend. They have its names, with
nested structures spelt out, and end at the last field that is used.
"""

import ctypes
from ctypes import c_int32, c_int64, c_void_p
from typing import Any

VERSION = (0, 3)
METADATA_EXTENSION = 1  # of XLA_FFI_Extension_Type
INTERNAL_ERROR = 13  # of XLA_FFI_Error_Code


def _structure(name: str, **fields: Any) -> type[ctypes.Structure]:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


def _of_xla(name: str, **fields: Any) -> type[ctypes.Structure]:
    return _structure(name, struct_size=c_int64, extension_start=c_void_p, **fields)


ApiVersion = _of_xla("Api_Version", major_version=c_int32, minor_version=c_int32)
Args = _of_xla("Args", size=c_int64, types=c_void_p, args=c_void_p)
Rets = _of_xla("Rets", size=c_int64, types=c_void_p, rets=c_void_p)
CallFrame = _of_xla("CallFrame", api=c_void_p, ctx=c_void_p, stage=c_int32, args=Args, rets=Rets)
Buffer = _of_xla("Buffer", dtype=c_int32, data=c_void_p, rank=c_int64, dims=c_void_p)
ExtensionBase = _structure("Extension_Base", struct_size=c_int64, type=c_int32, next=c_void_p)
MetadataExtension = _structure("Metadata_Extension", extension_base=ExtensionBase, metadata=c_void_p)
Metadata = _structure("Metadata", struct_size=c_int64, api_version=ApiVersion, traits=c_int32)
ErrorCreateArgs = _of_xla("Error_Create_Args", message=c_void_p, errc=c_int32)
ErrorDestroyArgs = _of_xla("Error_Destroy_Args", error=c_void_p)
ScheduleArgs = _of_xla("ThreadPool_Schedule_Args", ctx=c_void_p, task=c_void_p, data=c_void_p)
NumThreadsArgs = _of_xla("ThreadPool_NumThreads_Args", ctx=c_void_p, num_threads=c_void_p)
Api = _of_xla(
    "Api",
    api_version=ApiVersion,
    internal_api=c_void_p,
    XLA_FFI_Error_Create=c_void_p,
    unused_message=c_void_p,
    XLA_FFI_Error_Destroy=c_void_p,
    unused=c_void_p * 8,
    XLA_FFI_ThreadPool_Schedule=c_void_p,
    XLA_FFI_ThreadPool_NumThreads=c_void_p,
)

# One call, as its threads share it.
Job = _structure(
    "Job",
    references=c_int64,  # it is freed by the last thread that holds it
    unclaimed=c_int64,  # the first problem that no thread has claimed
    working=c_int64,  # threads that may be touching the buffers
    count=c_int64,  # of problems
    claim_size=c_int64,
    buffers=c_void_p * 0,  # the addresses of the operands, and then of the results
)
# The problems that one thread has claimed and not yet begun.
Claim = _structure("Claim", start=c_int64, stop=c_int64)


def used_size(layout: type[ctypes.Structure]) -> int:
    """What XLA expects as `struct_size`: the end of the last field, without padding."""
    last = getattr(layout, layout._fields_[-1][0])
    return last.offset + last.size
