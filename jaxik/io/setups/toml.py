"""TOML: reading it, checking its tables so that every error names a key, and writing it."""

import contextlib
import json
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxik._core.errors import FileError, JaxikError, unknown
from jaxik.io import files

_KINDS = {str: "text in quotes", bool: "true or false", int: "a whole number", dict: "a table", list: "a list"}


def parse(text: str, path: files.PathLike) -> dict[str, Any]:
    """The content of a TOML text."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r" \(at line (\d+), column \d+\)", str(error))
        line = int(place[1]) if place else text.rstrip().count("\n") + 1
        cause = re.sub(r" \(at [^()]*\)$", "", str(error))
        row = text.split("\n")[line - 1].strip()
        cure = (
            "; write decimals with a point and a digit on each side"
            if re.search(r"= *-?\d+,\d|[ \[-]\.\d", row)
            else ""
        )
        raise FileError(f"this is not valid TOML ({cause}): {row:.80}{cure}", path, line) from None
    except (RecursionError, ValueError):
        raise FileError("it is nested too deeply, or holds a number that is too long", path) from None


class Table:
    """A table that knows its place in a file."""

    def __init__(self, values: Mapping[str, Any], path: files.PathLike, text: str, keys: tuple[str, ...] = ()) -> None:
        self.values = values
        self.path = path
        self.text = text
        self.keys = keys

    @contextlib.contextmanager
    def at(self, *keys: str) -> Iterator[None]:
        """Blame this table, or a key of it, for bad input."""
        try:
            yield
        except FileError:
            raise
        except JaxikError as error:
            keys = self.keys + keys
            raise FileError(f"{_dotted(keys)}: {error}" if keys else str(error), self.path, self._line(keys)) from None

    def allow(self, known: Iterable[str], kind: str = "key") -> "Table":
        """Refuse any other key, offering the nearest."""
        known = dict.fromkeys(known)
        for key in (key for key in self.values if key not in known):
            with self.at(key):
                raise unknown(kind, key, known)
        return self

    def get(self, key: str, kind: type, default: Any = ...) -> Any:
        """A value of this kind, which must be there unless it has a default. Numbers are of the kind `float`."""
        with self.at(key):
            if key not in self.values:
                if default is ...:
                    raise JaxikError("this key is missing; add it")
                return default
            value = self.values[key]
            if kind is float:
                return _numbers(value)
            if type(value) is not kind or (isinstance(value, int) and abs(value) >= 2**31):
                raise JaxikError(f"it must be {_KINDS[kind]}, not {value!r:.40}")
            return value

    def names(self, key: str, kind: str, known: Iterable[str]) -> tuple[str, ...]:
        """One name or a list of them, each among `known`."""
        names = [self.values[key]] if isinstance(self.values.get(key), str) else self.get(key, list, [])
        for name in names:
            if not isinstance(name, str) or name not in known:
                with self.at(key):
                    raise unknown(kind, name, known)
        return tuple(names)

    def name(self, key: str, kind: str, known: Iterable[str]) -> str:
        """A name among `known`."""
        self.get(key, str)
        return self.names(key, kind, known)[0]

    def table(self, key: str) -> "Table":
        """A table in this one; empty if it is absent."""
        return Table(self.get(key, dict, {}), self.path, self.text, (*self.keys, key))

    def tables(self) -> dict[str, "Table"]:
        """All values, which must be tables."""
        return {key: self.table(key) for key in self.values}

    def _line(self, keys: tuple[str, ...]) -> int | None:
        """The first line that defines the most of `keys`; TOML's parser keeps no positions."""
        table: tuple[str, ...] = ()
        best = 0
        found = None
        for line, row in enumerate(self.text.split("\n"), 1):
            if match := re.match(r"\s*\[+([^\]]*)\]|([^=#]*)=", row):
                own = tuple(a or b or c for a, b, c in re.findall(r""""([^"]*)"|'([^']*)'|([\w-]+)""", match[0]))
                table, own = (own, own) if match[1] else (table, table + own)
                if own == keys[: len(own)] and len(own) > best:
                    best = len(own)
                    found = line
        return found


def _numbers(value: Any) -> Any:
    """A float, or an array of them, so that writing 1 or 1.0 compiles the same program."""
    with contextlib.suppress(ValueError, OverflowError):
        cells = np.array(value, object)
        if cells.ndim < 8 and cells.size and all(type(x) in (int, float) and not math.isnan(x) for x in cells.flat):
            return cells.astype(float) if cells.ndim else float(value)
    raise JaxikError(f"it must be a number or a list of numbers, not {value!r:.40}")


def dumps(values: Mapping[str, Any], keys: tuple[str, ...] = ()) -> str:
    """`values` as TOML."""
    tables = {key: value for key, value in values.items() if isinstance(value, Mapping) and len(keys) < 2}
    lines = [f"{_dotted([key])} = {spelt(value)}\n" for key, value in values.items() if key not in tables]
    heading = [f"\n[{_dotted(keys)}]\n"] if keys and (lines or not tables) else []
    return "".join(heading + lines + [dumps(table, (*keys, key)) for key, table in tables.items()])


def _dotted(keys: Iterable[str]) -> str:
    return ".".join(key if re.fullmatch(r"[\w-]+", key, re.ASCII) else spelt(key) for key in keys)


def spelt(value: Any) -> str:
    """One value as TOML."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_dotted([key])} = {spelt(x)}" for key, x in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(spelt, value)) + "]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if not isinstance(value, int | float):
        raise JaxikError(f"a set-up holds text, numbers, lists and tables, not {value!r:.40}")
    return repr(value)
