"""A tracker's states, as NumPy's .npz archives of plain arrays."""

import io
import zipfile
import zlib

import numpy as np

from jaxik._core.arguments import expect
from jaxik._core.errors import JaxikError
from jaxik.io import files
from jaxik.tracking import TrackerState

_VERSION = 1
_MARK = "jaxik_tracker_state"
_FIELDS = ("q", "velocity", "memory")


def save_state(state: TrackerState, path: files.PathLike) -> None:
    """Write a tracker's state, or all those of a run or a batch, to an .npz file. It is replaced atomically."""
    expect(state, TrackerState, "the first argument", "the path comes second")
    arrays = {name: np.asarray(getattr(state, name)) for name in _FIELDS}
    with files.replacing(path) as file:
        np.savez(file, **arrays, **{_MARK: _VERSION})  # type: ignore[arg-type]


def load_state(path: files.PathLike) -> TrackerState:
    """Read what `save_state` wrote. With the same tracker and targets, it runs on exactly as the original would."""
    content = files.read_bytes(path, files.MAX_MOTION_BYTES)
    with files.blame(path):
        arrays = _arrays(content)
        if not np.array_equal(arrays[_MARK], _VERSION):
            raise JaxikError(
                f"this state has format version {arrays[_MARK]}, not {_VERSION}; use the jaxik that wrote it"
            )
        fields = [arrays[name] for name in _FIELDS]
        if any(x.dtype.kind != "f" or not x.ndim or x.shape[:-1] != fields[0].shape[:-1] for x in fields):
            raise JaxikError("the arrays of this state do not fit together; save it again with save_state")
        return TrackerState(*fields)


def _arrays(content: bytes) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
            files.check_count(size, files.MAX_MOTION_BYTES, "bytes of arrays")
            members = {name: io.BytesIO(archive.read(f"{name}.npy")) for name in (_MARK, *_FIELDS)}
        return {name: np.lib.format.read_array(member, allow_pickle=False) for name, member in members.items()}
    except JaxikError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, MemoryError, RuntimeError):
        raise JaxikError("this is no whole tracker state; it must be a file that save_state wrote") from None
