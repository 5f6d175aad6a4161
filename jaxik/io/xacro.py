"""Expanding xacro without ROS."""

import contextlib
import errno
import os
import threading
from collections.abc import Iterator, Mapping
from xml.dom import minidom
from xml.parsers import expat

from jaxik._core.errors import FileError, JaxikError, require, unknown
from jaxik.io import files, xml
from jaxik.io.source import XmlSource

_lock = threading.Lock()  # xacro keeps its state in its module


def expand(path: files.PathLike, source: XmlSource, args: Mapping[str, object]) -> str:
    """The XML that a xacro file stands for. It evaluates the file's expressions, so trust the file like code."""
    xacro = require("xacro", "xacro")
    substitutions = require("xacro.substitution_args", "xacro")
    texts: list[str] = []

    def find(package: str) -> str:
        return str(source.package(package))

    def parse(_: None, filename: str) -> minidom.Document:
        """Read a file as every other reader does, within the same limits."""
        if not os.path.isfile(filename):
            xacro.filestack.pop()  # as xacro itself does; an optional include goes on from this error
            raise xacro.XacroException(f'"{filename}" was not found', exc=OSError(errno.ENOENT, "include"))
        if (
            sum(os.path.samefile(filename, above) for above in xacro.filestack if above) > 20
        ):  # it may, under a condition
            raise FileError("it includes itself without end; break the cycle", filename)
        texts.append(files.read_text(filename))
        files.check_count(len(texts), files.MAX_INCLUDES, "includes")
        xml.parse(texts[-1], filename)
        try:
            return minidom.parseString(xml.mended(texts[-1].lstrip()))
        except expat.ExpatError as error:
            cure = 'declare xmlns:xacro="http://www.ros.org/wiki/xacro", and any other prefix, on the root element'
            raise FileError(f"{expat.ErrorString(error.code)}; {cure}", filename, error.lineno) from None

    mappings = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in args.items()}
    with (
        _lock,
        _replaced(vars(xacro), "parse", parse),
        _replaced(vars(substitutions), "_eval_find", find),
        _replaced(substitutions._eval_dict, "find", find),
    ):
        try:
            text = xacro.process_file(os.fspath(path), mappings=mappings).documentElement.toprettyxml("  ")
        except Exception as error:  # an expression may raise anything
            raise _explained(error, next(filter(None, reversed(xacro.filestack)), path)) from None
    for name in args:
        if not any(f"arg {name}" in text or f'"{name}"' in text or f"'{name}'" in text for text in texts):
            raise unknown("xacro argument", name, sorted(set(mappings) - set(args)))
    return text


@contextlib.contextmanager
def _replaced(names: dict[str, object], name: str, value: object) -> Iterator[None]:
    original = names[name]
    names[name] = value
    try:
        yield
    finally:
        names[name] = original


def _explained(error: BaseException, path: files.PathLike) -> FileError:
    cause = error
    while inner := getattr(cause, "exc", None):
        cause = inner
    if isinstance(cause, FileError):
        return cause
    if isinstance(cause, RecursionError):
        return FileError("its macros or includes call each other without end; break the cycle", path)
    message = " ".join(str(cause if isinstance(cause, JaxikError) else error).split())
    if "Undefined substitution argument" in message:
        message += "; give it with args={NAME: VALUE}, or --arg NAME=VALUE"
    return FileError(message, path)
