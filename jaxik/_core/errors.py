"""What jaxik raises and warns with."""

import difflib
import importlib
import os
from collections.abc import Iterable, Sequence
from types import ModuleType


class JaxikError(ValueError):
    """Bad input. The message names the cause and the cure."""


class FileError(JaxikError):
    """A file that cannot be read or written, with its path and, where known, the line."""

    def __init__(self, message: str, path: str | os.PathLike[str], line: int | None = None) -> None:
        super().__init__(message, path, line)
        self.message = message
        self.path = os.fspath(path)
        self.line = line

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f', line {self.line}'}: {self.message}"


class JaxikWarning(UserWarning):
    """Input that was accepted under an assumption worth knowing."""


def unknown(kind: str, name: object, known: Iterable[str]) -> JaxikError:
    """The error for a misspelt name, which offers the nearest valid ones.

    >>> str(unknown("frame", "wirst", ["base", "wrist"]))
    'no frame "wirst"; did you mean "wrist"?'
    """
    names = list(known)
    if near := difflib.get_close_matches(str(name), names, n=3):
        cure = "did you mean " + " or ".join(f'"{n}"' for n in near) + "?"
    elif names:
        cure = "choose from " + ", ".join(f'"{n}"' for n in names[:30]) + (", ..." if len(names) > 30 else "")
    else:
        cure = "there are none"
    return JaxikError(f'no {kind} "{name}"; {cure}')


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'this needs {module}: in your clone of jaxik, run  pip install ".[{extra}]"') from error


def quoted(names: Sequence[str]) -> str:
    """The first few `names`, for a message."""
    return ", ".join(f'"{name}"' for name in names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
