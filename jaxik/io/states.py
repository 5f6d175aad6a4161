"""A tracker's states, as NumPy's .npz archives of plain arrays."""

import io
import os
import zipfile
import zlib

import numpy as np

from jaxik._core.arguments import as_array, expect
from jaxik._core.derivatives import FOR_OUTPUT, outside_jit
from jaxik._core.errors import JaxikError
from jaxik.io import files
from jaxik.tracking import TrackerState

_VERSION = 1
_MARK = "jaxik_tracker_state"
_FIELDS = ("q", "velocity", "memory")


@outside_jit(FOR_OUTPUT)
def save_state(state: TrackerState, path: files.PathLike) -> None:
    """Write a tracker's state, or all those of a run or a batch, to an .npz file. It is replaced atomically."""
    expect(state, TrackerState, "the first argument", "the path comes second")
    q, velocity, memory = (np.asarray(getattr(state, name)) for name in _FIELDS)
    with files.blame(path):
        _check([q, velocity, memory], "make it with a Tracker")
    with files.replacing(path) as file:
        np.savez(file, jaxik_tracker_state=_VERSION, q=q, velocity=velocity, memory=memory)


def load_state(path: files.PathLike) -> TrackerState:
    """Read what `save_state` wrote. With the same tracker and targets, it runs on exactly as the original would."""
    with files.blame(path):
        size = os.path.getsize(path) if os.path.isfile(path) else 0
        # A large file is read in place, which saves holding it in memory twice.
        large = size > files.MAX_DESCRIPTION_BYTES
        arrays = _arrays(path if large else io.BytesIO(files.read_bytes(path)), max(size, files.MAX_MOTION_BYTES))
        if not np.array_equal(arrays[_MARK], _VERSION):
            raise JaxikError(
                f"this state has format version {arrays[_MARK]}, not {_VERSION}; use the jaxik that wrote it"
            )
        _check(fields := [arrays[name] for name in _FIELDS], "save it again with save_state")
        return TrackerState(*(as_array(x, (None,), name) for x, name in zip(fields, _FIELDS, strict=True)))


def _check(fields: list[np.ndarray], cure: str) -> None:
    if any(x.dtype.kind != "f" or not x.ndim or x.shape[:-1] != fields[0].shape[:-1] for x in fields):
        raise JaxikError(f"the arrays of this state do not fit together; {cure}")


def _arrays(file: files.PathLike | io.BytesIO, limit: int) -> dict[str, np.ndarray]:
    """The arrays in an archive, which may unpack to `limit` bytes. `save_state` does not compress."""
    arrays = {}
    try:
        with zipfile.ZipFile(file) as archive:
            files.check_count(sum(member.file_size for member in archive.infolist()), limit, "bytes of arrays")
            for name in _MARK, *_FIELDS:
                with archive.open(f"{name}.npy") as member:
                    arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
    except JaxikError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, MemoryError, RuntimeError):
        raise JaxikError("this is no whole tracker state; it must be a file that save_state wrote") from None
    return arrays
