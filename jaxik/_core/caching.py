"""Keeping compiled programs between runs."""

import contextlib
import hashlib
import marshal
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import jax

from jaxik._core.errors import FileError

T = TypeVar("T")

_KERNELS = "jaxik"  # the folder of kernels, among JAX's own entries
_JAX_ENTRIES = f"*-{'[0-9a-f]' * 64}-cache"  # a name and a hash, so that no other file in the folder is touched
_CHECKED = "checked"  # an empty file in it, as old as the last check of JAX's entries
_CHECKSUM = 32  # bytes at the start of a kernel's file


def keep_compiled(folder: str | os.PathLike[str] | None = None) -> Path | str:
    """From now on, keep compiled programs and native kernels in `folder`, so that later runs start sooner.

    It turns on JAX's compilation cache, for the whole process. The default folder is the one that JAX was given, else
    `jaxik` in the user's cache. What is in it gets run, so let nobody else write there. It may be deleted at any time,
    and an entry that is damaged is compiled again and replaced.

    Returns:
        The folder. A URL such as `gs://bucket/cache` is left as it is: JAX keeps its programs there, and the kernels'
        machine code is made anew in each run.
    """
    from jax.experimental.compilation_cache import compilation_cache

    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxik")
    given = os.fspath(folder or jax.config.values["jax_compilation_cache_dir"] or default)
    place = given if "://" in given else _made(Path(given).expanduser().absolute())
    if isinstance(place, Path):
        _drop_damaged_programs(place)
    jax.config.update("jax_compilation_cache_dir", str(place))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    compilation_cache.reset_cache()  # JAX decides at its first compile whether it has a cache
    return place


def local_folder() -> str | None:
    """Where JAX keeps its compiled programs, unless that is nowhere or a URL."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    return folder if folder and "://" not in str(folder) else None


def kept(key: Callable[[], str], make: Callable[[], T]) -> T:
    """What `make` gave for this key in an earlier run, or else now. It may hold tuples, strings, bytes and numbers.

    It is kept beside JAX's own compiled programs, if JAX keeps those in a local folder. Only then is `key` called.
    """
    if not (folder := local_folder()):
        return make()
    name = hashlib.sha256(f"{marshal.version} {key()}".encode()).hexdigest()
    path = Path(folder, _KERNELS, name)
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content == _with_checksum(name, content[_CHECKSUM:]):  # loading a truncated kernel would end the process
            return marshal.loads(content[_CHECKSUM:])
    made = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_with_checksum(name, marshal.dumps(made)))  # type: ignore[arg-type]
        os.replace(file.name, path)
    return made


def _with_checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest() + content


def _drop_damaged_programs(folder: Path) -> None:
    """Delete those of JAX's entries that do not decompress, as when a process was killed while it wrote one.

    JAX would warn of such an entry in every run, and never replace it. Only those that changed since the last check
    are read.
    """
    from jax._src.compilation_cache import decompress_executable

    stamp = folder / _KERNELS / _CHECKED
    with contextlib.suppress(OSError):  # a folder that is only read is used as it is
        last_check = stamp.stat().st_mtime_ns if stamp.exists() else 0
        stamp.parent.mkdir(exist_ok=True)
        stamp.touch()
        for entry in folder.glob(_JAX_ENTRIES):
            with contextlib.suppress(OSError):
                if entry.stat().st_ctime_ns >= last_check and not _decodes(decompress_executable, entry.read_bytes()):
                    entry.unlink()


def _decodes(decode: Callable[[bytes], bytes], content: bytes) -> bool:
    try:
        return bool(decode(content))
    except Exception:  # each codec that JAX may use has an error of its own
        return False


def _made(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot keep compiled programs here ({error.strerror}); name another folder", path) from error
    return path
