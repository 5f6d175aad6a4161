"""TOML: reading it, checking its tables so that every error names a key, and writing it."""

import contextlib
import math
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import FileError, JaxikError, unknown
from jaxik.io import files

_KINDS = {str: "text in quotes", bool: "true or false", int: "a whole number", dict: "a table", list: "a list"}
_HEADED_DEPTH = 2  # a section and its entries, as in [tasks.draw]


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

    def shaped(self, key: str, *shapes: tuple[int | None, ...]) -> Any:
        """Finite numbers in one of these shapes, where None is any length."""
        value = self.get(key, float)
        fits = any(np.shape(value) == shape or (shape == (None,) and np.ndim(value) == 1) for shape in shapes)
        if not fits or not np.isfinite(value).all():
            lists = [" lists of ".join(str(size or "some") for size in shape) for shape in shapes]
            wanted = " or ".join(
                f"a list of {sizes} finite numbers" if sizes else "one finite number" for sizes in lists
            )
            with self.at(key):
                raise JaxikError(f"it must be {wanted}, not {self.values[key]!r:.60}")
        return value

    def tolerance(self, key: str) -> float | tuple[float, ...]:
        """One bound, or one for metres and one for radians."""
        value = self.get(key, float)
        if np.shape(value) not in ((), (2,)) or np.min(value) < 0:
            with self.at(key):
                raise JaxikError("it must be one positive number, or two: metres and radians")
        return tuple(value.tolist()) if np.ndim(value) else value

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


def edited(text: str, changes: Mapping[str, Any]) -> str:
    """A TOML text with `changes` merged into its tables, and its comments and layout kept. None removes a key."""
    import tomlkit

    refuse_traced(changes, "a set-up's text", "trace its model, tasks or tracker instead")
    differences = _differences(tomllib.loads(text), changes, ())
    for keys, change in sorted(differences, key=lambda each: each[1] is None):  # a table goes with its last entry
        # Parsed anew for each, since tomlkit loses track of a table that is given in several places once it changes.
        document = tomlkit.parse(text)
        table: Any = document
        for key in keys[:-1]:
            table = table[key]
        if change is None:
            table.pop(keys[-1], None)
        else:
            # A heading among dotted keys, or in place of a value, would take in the lines after it.
            headed = keys[-1] not in table and (len(keys) == 1 or re.search(rf"(?m)^\s*\[{re.escape(keys[0])}\.", text))
            table[keys[-1]] = _item(change, _HEADED_DEPTH + 1 - len(keys) if headed else 0)
        text = tomlkit.dumps(document)
    return text


def _differences(
    old: Mapping[str, Any], changes: Mapping[str, Any], keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The keys that lead to each value or new table among `changes`, and that value or table."""
    for key, change in changes.items():
        if isinstance(change, Mapping) and isinstance(old.get(key), Mapping):
            yield from _differences(old[key], change, (*keys, key))
        elif change is not None or key in old:
            yield (*keys, key), change


def _item(value: Any, headings: int) -> Any:
    """A value for tomlkit. So many levels of its tables get `headings`, and those below are written on a line."""
    import tomlkit

    if not isinstance(value, Mapping):
        return _plain(value)
    table = tomlkit.table() if headings > 0 else tomlkit.inline_table()
    table.update({key: _item(x, headings - 1) for key, x in value.items() if x is not None})
    return table


def _plain(value: Any) -> Any:
    """A value in Python's own types."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | int | float):
        raise JaxikError(f"a set-up holds text, numbers, lists and tables, not {value!r:.40}")
    return value


def _dotted(keys: Iterable[str]) -> str:
    import tomlkit

    return ".".join(tomlkit.key(key).as_string() for key in keys)
