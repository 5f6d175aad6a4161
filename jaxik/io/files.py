"""What all readers and writers share: the limits on input, decoding, and replacing a file atomically."""

import codecs
import contextlib
import io
import os
import re
import secrets
import shutil
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from jaxik._core.errors import FileError, JaxikError, JaxikWarning

PathLike = str | os.PathLike[str]

MAX_DESCRIPTION_BYTES = 32 * 2**20
MAX_MOTION_BYTES = 2**30
MAX_LINE = 2**20
MAX_NESTING = 200
MAX_INCLUDES = 1_000
MAX_LINKS = 10_000
MAX_CLIP_VALUES = 200_000_000

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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


def check_count(count: int, limit: int, what: str) -> None:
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


def encoding_of(content: bytes, declared: str = "cp1252") -> str:
    """The encoding that text was saved in. Editors re-encode without changing a declaration, so that counts last."""
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    if b"\0" in content[:2]:
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    for encoding in "utf-8-sig", declared, "cp1252":
        with contextlib.suppress(ValueError, LookupError):
            if b"<a>".decode(encoding) == "<a>":
                codecs.getincrementaldecoder(encoding)().decode(content)
                return encoding
    return "latin-1"


def read_text(path: PathLike, limit: int = MAX_DESCRIPTION_BYTES) -> str:
    """A text file in any common encoding, with "\\n" for every line end."""
    content = read_bytes(path, limit)
    declared = re.search(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", content[:200])
    text = content.decode(encoding_of(content, declared[1].decode() if declared else "cp1252"), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\0\x1a")


def read_lines(path: PathLike) -> Generator[str, None, None]:
    """The lines of a text file of any size, decoded as by `read_text`."""
    with io.BufferedReader(io.FileIO(path), MAX_LINE) as file:
        encoding = encoding_of(file.peek(MAX_LINE))
        with io.TextIOWrapper(file, encoding, "replace") as text:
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


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write that takes the place of `path` once complete, so that a failure leaves the old one whole."""
    with blame(path):
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a terminal cannot be replaced
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}")
        try:
            with open(draft, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)


def write(path: PathLike, content: str | bytes) -> None:
    """Replace a file atomically; text is written as UTF-8."""
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)
