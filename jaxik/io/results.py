"""Tables of solutions, written a chunk at a time, so that an interrupted run keeps its rows and can go on."""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxik._core import display
from jaxik.io import files
from jaxik.io.csv import as_cell
from jaxik.model import Model
from jaxik.solver import Solution, Status

_PARTS = {"planar": "a b angle", "swing": "a b", "ball": "qw qx qy qz", "free": "x y z qw qx qy qz"}


class Csv:
    """Rows of joint values, a status, and the largest position [m] and rotation [rad] error, after any name.

    Names are written as they came, but for a `terminal`, which would obey their control characters.
    """

    def __init__(self, model: Model, names: Sequence[str] | None, delimiter: str = ",", terminal: bool = False) -> None:
        self.terminal = terminal
        self.names = names
        self.delimiter = delimiter
        slots = model.topology.slots.values()
        joints = [
            f"{s.joint.name}.{part}".removesuffix(".")
            for s in slots
            for part in _PARTS.get(s.joint.kind, "").split(" ")
        ]
        self.columns = [*["name"] * bool(names), *joints, "status", "position_error", "rotation_error"]

    def header(self, count: int) -> bytes:
        """What stands before `count` rows."""
        return (self.delimiter.join(map(self._cell, self.columns)) + "\n").encode(errors="replace")

    def rows(self, result: Solution, first: int) -> bytes:
        """The rows for a chunk that starts at the item `first`."""
        digits = "%.9g" if result.q.dtype == np.float32 else "%.17g"  # enough to give the same numbers back
        form = self.delimiter.join([*[digits] * result.q.shape[1], "%s", "%.3g", "%.3g\n"])
        statuses = np.array([status.name.lower() for status in Status])[result.status].tolist()
        errors = result.errors.max(1, initial=0).T.tolist()
        lines = [form % row for row in zip(*result.q.T.tolist(), statuses, *errors, strict=True)]
        if self.names:
            lines = [self._cell(self.names[i]) + self.delimiter + line for i, line in enumerate(lines, first)]
        return "".join(lines).encode(errors="replace")

    def recover(self, file: BinaryIO) -> tuple[list[int], int]:
        """The status of each whole row in a file, and where the last one ends."""
        statuses: list[int] = []
        end = file.seek(len(self.header(0)))
        row = b""
        with contextlib.suppress(KeyError, IndexError, ValueError):
            for line in file:
                row += line
                if not line.endswith(b"\n") or b"\0" in line:
                    break
                if row.count(b'"') % 2 == 0:  # else the line ends inside a name
                    statuses.append(Status[row.rsplit(self.delimiter.encode(), 3)[-3].decode().upper()])
                    end += len(row)
                    row = b""
        return statuses, end

    def _cell(self, name: str) -> str:
        return as_cell(display.plain(name) if self.terminal else name, self.delimiter)


class Npy:
    """The same rows as an array of float64, without names, and with the status as its number."""

    def __init__(self, model: Model) -> None:
        self.width = model.nq + 3

    def header(self, count: int) -> bytes:
        """What stands before `count` rows. NumPy leaves room for any count, so its length never changes."""
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": "<f8", "fortran_order": False, "shape": (count, self.width)}
        )
        return header.getvalue()

    def rows(self, result: Solution, first: int) -> bytes:
        """The rows for a chunk."""
        return np.column_stack([result.q, result.status, result.errors.max(1, initial=0)]).astype("<f8").tobytes()

    def recover(self, file: BinaryIO) -> tuple[list[int], int]:
        """The status of each whole row in a file, and where the last one ends."""
        start = len(self.header(0))
        count = max(0, os.fstat(file.fileno()).st_size - start) // (8 * self.width)
        rows = np.memmap(file, "<f8", "r", start, (count, self.width)) if count else np.zeros((0, 3))
        return rows[:, -3].astype(int).tolist(), start + 8 * self.width * count


class Draft:
    """A table that grows in the open `file`, after the whole rows that are there already.

    Attributes:
        counts: How many of its rows have each `Status`.
    """

    def __init__(self, file: BinaryIO, layout: Csv | Npy) -> None:
        self.file = file
        self.layout = layout
        statuses, end = layout.recover(file)
        file.truncate(end if statuses else 0)
        self.counts = np.bincount(np.array(statuses, int), minlength=len(Status))

    def append(self, result: Solution) -> None:
        """Add rows, and make sure that they reach the disk."""
        first = int(self.counts.sum())
        self.file.seek(0, os.SEEK_END)
        self.file.write(self.layout.header(0) * (first == 0) + self.layout.rows(result, first))
        self.counts += np.bincount(result.status, minlength=len(Status))
        self.write_header()
        os.fsync(self.file.fileno())

    def write_header(self) -> None:
        """Make the header say how many rows there are."""
        self.file.seek(0)
        self.file.write(self.layout.header(int(self.counts.sum())))
        self.file.flush()


@contextlib.contextmanager
def drafting(path: files.PathLike, layout: Csv | Npy, fingerprint: str) -> Iterator[Draft]:
    """A draft beside `path`, which takes its place at the end. No other run may write to `path` meanwhile.

    Its name holds `fingerprint`, so only a run of the same problem picks it up again.
    """
    target = Path(os.path.realpath(path))
    with files.replacing(path, target.parent / f"{target.stem}.partial-{fingerprint}{target.suffix}") as file:
        draft = Draft(file, layout)
        yield draft
        draft.write_header()
