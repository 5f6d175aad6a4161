"""What all readers and writers share: the limits on input, decoding, and replacing a file atomically."""

import contextlib
import io
import os
import re
import shutil
import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from jaxik._core.errors import FileError, JaxikError, JaxikWarning

PathLike = str | os.PathLike[str]

# The limits lie far above any real robot or clip, and keep what a file can demand to seconds and a few gigabytes.
MAX_DESCRIPTION_BYTES = 32 * 2**20
MAX_MOTION_BYTES = 2**30
MAX_LINE = 2**20
MAX_NESTING = 200
MAX_INCLUDES = 1_000
MAX_LINKS = 10_000
MAX_CLIP_VALUES = 200_000_000

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_PATIENCE = 60.0  # [s] for another save of the same file to end; a gigabyte takes about as long on a slow disk


@contextlib.contextmanager
def blame(path: PathLike, line: int | None = None, about: str = "") -> Iterator[None]:
    """Turn bad input, and the system's refusals, into a `FileError` that says where. The innermost place wins."""
    try:
        yield
    except FileError:
        raise
    except JaxikError as error:
        raise FileError(f"{about}: {error}" if about else str(error), path, line) from None
    except OSError as error:
        raise FileError((error.strerror or str(error)).lower(), path) from None


def warn(path: PathLike, message: str) -> None:
    """Say what was assumed about a file."""
    warnings.warn(f"{os.fspath(path)}: {message}", JaxikWarning, stacklevel=2)


def warn_of(path: PathLike, remarks: Sequence[str]) -> None:
    """Say in one warning all that was assumed or left out, if anything was."""
    if remarks:
        warn(path, "; ".join(remarks))


def check_count(count: float, limit: int, what: str) -> None:
    """Refuse input past one of the limits above."""
    if count > limit:
        raise JaxikError(f"there are more than {limit:,} {what}, which is the most that jaxik reads")


def read_bytes(path: PathLike, limit: int = MAX_DESCRIPTION_BYTES) -> bytes:
    """The content of a local file of at most `limit` bytes."""
    with blame(path):
        if re.match(r"\w\w+:/", os.fspath(path)) or "\0" in os.fspath(path):
            raise JaxikError("this is no local path; download the file first")
        size = os.stat(path).st_size
        check_count(size, limit, "bytes")
        with open(path, "rb") as file:
            content = file.read(size or MAX_DESCRIPTION_BYTES)  # a pipe or a device reports no size
            if file.read(1):
                raise JaxikError("the file does not end where it should; is it still being written?")
        if content.startswith(b"version https://git-lfs"):
            raise JaxikError("this is a Git LFS pointer; fetch the file itself with  git lfs pull")
        return content


def encoding_of(content: bytes) -> str:
    """Which of `ENCODINGS` some text was saved in."""
    import charset_normalizer

    # Names and numbers are not the prose that the library ranks by: its `best()` takes a table with a "€" in UTF-8 for
    # Windows-1252. So the threshold passes all but text of which half is null bytes, which scores 4, and among the
    # encodings that are left the usual ones come first.
    matches = charset_normalizer.from_bytes(content, threshold=3.0, cp_isolation=ENCODINGS)
    if not matches:
        raise JaxikError("this is no text in UTF-8, UTF-16, UTF-32 or Windows-1252; save it as UTF-8")
    return min(
        matches, key=lambda match: (not match.bom, match.encoding != "utf_8", match.encoding != "cp1252")
    ).encoding


def decoded(content: bytes) -> str:
    """Text, with "\\n" for every line end, and without the marks that editors put at its ends."""
    text = content.decode(encoding_of(content))
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\0\x1a")


def read_text(path: PathLike, limit: int = MAX_DESCRIPTION_BYTES) -> str:
    """The `decoded` content of a text file."""
    with blame(path):
        return decoded(read_bytes(path, limit))


def read_lines(path: PathLike) -> Generator[str, None, None]:
    """The lines of a text file of any size, in the encoding of its first mebibyte."""
    with io.BufferedReader(io.FileIO(path), MAX_LINE) as file:
        head = file.peek(MAX_LINE)
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise JaxikError("this is a workbook or an archive; save the sheet as CSV")
        while len(head) > MAX_LINE // 2 and not head[-4:].isascii():
            head = head[:-4]  # so that it does not end inside a character
        with io.TextIOWrapper(file, encoding_of(head), "replace") as text:
            while line := text.readline(MAX_LINE + 1):
                check_count(len(line), MAX_LINE, "characters in a line")
                yield line.replace("\0", "").strip("\ufeff\x1a")


def number(text: str) -> float:
    """The value of a number as programs and word processors spell it."""
    with contextlib.suppress(ValueError):
        if "_" not in text:
            return float(text.replace("\N{MINUS SIGN}", "-"))
    cure = "; write decimals with a point, and separate numbers with spaces" if "," in text else ""
    raise JaxikError(f'"{text:.60}" is not a number{cure}')


def is_stream(path: PathLike) -> bool:
    """Whether `path` is a pipe or a terminal, which can be written to but not replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextlib.contextmanager
def replacing(path: PathLike, resume: Path | None = None) -> Iterator[BinaryIO]:
    """A draft to write, which takes the place of `path` once complete, so that a failure leaves the old file whole.

    One writer at a time holds a lock on `path`. So the draft can have a fixed name, and one that a killed writer left
    goes with the next save.

    Args:
        resume: A draft beside `path` that is opened as it is, and is kept after a failure unless it is empty. It is
            for long work, so it does not wait for another writer.
    """
    import portalocker

    with blame(path):
        if is_stream(path):
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        if target.is_dir():
            raise JaxikError("this is a folder; name a file to write")
        hidden = f".{target.name[:60]}"  # at four bytes a character, still a legal name
        draft = resume or target.with_name(f"{hidden}.draft")
        lock = portalocker.TemporaryFileLock(
            str(target.with_name(f"{hidden}.lock")), None if resume else _PATIENCE, fail_when_locked=bool(resume)
        )
        try:
            lock.acquire()
        except portalocker.AlreadyLocked:
            raise JaxikError("another run is writing this file; wait for it to end, or name another file") from None
        except portalocker.LockException as error:
            raise JaxikError(f"this folder allows no file locks ({error}); write to a local folder") from None
        try:
            if not resume:
                draft.unlink(missing_ok=True)
            with open(draft, "r+b" if draft.exists() else "x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            if draft.exists() and not (resume and draft.stat().st_size):
                draft.unlink()
            lock.release()


def write(path: PathLike, content: str | bytes) -> None:
    """Replace a file atomically; text is written as UTF-8."""
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)
