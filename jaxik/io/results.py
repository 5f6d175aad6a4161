"""Tables of solutions, written a chunk at a time, so that an interrupted run keeps its rows and can go on."""

import contextlib
import csv
import io
import os
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik.io import files
from jaxik.io.csv import as_text
from jaxik.model import Model
from jaxik.solver import Solution, Status

_PARTS = {"planar": "a b angle", "swing": "a b", "ball": "qw qx qy qz", "free": "x y z qw qx qy qz"}
_NPY_HEADER_BYTES = 128


class Csv:
    """Rows of joint values, a status, and the largest position [m] and rotation [rad] error, after any name."""

    def __init__(self, model: Model, names: Sequence[str] | None, delimiter: str = ",") -> None:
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
        statuses = []
        end = len(file.readline())
        with contextlib.suppress(KeyError, IndexError, ValueError):
            for line in file:
                if not line.endswith(b"\n") or b"\0" in line:
                    break
                statuses.append(Status[line.rsplit(self.delimiter.encode(), 3)[-3].decode().upper()])
                end += len(line)
        return list(statuses), end

    def _cell(self, name: str) -> str:
        cell = io.StringIO()
        plain = "".join(c if c.isprintable() else " " for c in name)  # so that a row is one line
        csv.writer(cell, delimiter=self.delimiter, lineterminator="").writerow([as_text(plain)])
        return cell.getvalue()


class Npy:
    """The same rows as an array of float64, without names, and with the status as its number."""

    def __init__(self, model: Model) -> None:
        self.width = model.nq + 3

    def header(self, count: int) -> bytes:
        """What stands before `count` rows; its length never changes."""
        text = f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({count}, {self.width})}}"
        return (
            b"\x93NUMPY\1\0"
            + struct.pack("<H", _NPY_HEADER_BYTES - 10)
            + text.encode().ljust(_NPY_HEADER_BYTES - 11)
            + b"\n"
        )

    def rows(self, result: Solution, first: int) -> bytes:
        """The rows for a chunk."""
        return np.column_stack([result.q, result.status, result.errors.max(1, initial=0)]).astype("<f8").tobytes()

    def recover(self, file: BinaryIO) -> tuple[list[int], int]:
        """The status of each whole row in a file, and where the last one ends."""
        count = max(0, os.fstat(file.fileno()).st_size - _NPY_HEADER_BYTES) // (8 * self.width)
        rows = np.memmap(file, "<f8", "r", _NPY_HEADER_BYTES, (count, self.width)) if count else np.zeros((0, 3))
        return rows[:, -3].astype(int).tolist(), _NPY_HEADER_BYTES + 8 * self.width * count


class Draft:
    """A table that grows beside `path`, and takes its place when it is complete.

    Its name holds `fingerprint`, so only a run of the same problem picks it up again.

    Attributes:
        counts: How many of its rows have each `Status`.
    """

    def __init__(self, path: files.PathLike, layout: Csv | Npy, fingerprint: str) -> None:
        self.target = Path(os.path.realpath(path))
        self.layout = layout
        self.path = self.target.with_name(f"{self.target.stem}.partial-{fingerprint}{self.target.suffix}")
        with files.blame(path):
            if self.target.is_dir():
                raise JaxikError("this is a folder; name a file to write")
            self.path.touch()
            with open(self.path, "r+b") as file:
                statuses, end = layout.recover(file)
                file.truncate(end if statuses else 0)
        self.counts = np.bincount(np.array(statuses, int), minlength=len(Status))

    def append(self, result: Solution) -> None:
        """Add rows, and make sure that they reach the disk."""
        first = int(self.counts.sum())
        with files.blame(self.path), open(self.path, "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(self.layout.header(0) * (first == 0) + self.layout.rows(result, first))
            file.seek(0)
            file.write(self.layout.header(first + len(result.q)))
            file.flush()
            self.counts += np.bincount(result.status, minlength=len(Status))
            os.fsync(file.fileno())

    def finish(self) -> None:
        """Put the table in its place."""
        with files.blame(self.target):
            with open(self.path, "r+b") as file:
                file.write(self.layout.header(int(self.counts.sum())))
            if self.target.exists():
                shutil.copymode(self.target, self.path)
            os.replace(self.path, self.target)
