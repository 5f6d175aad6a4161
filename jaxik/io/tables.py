"""Tables of targets, as people and spreadsheets save them."""

import contextlib
import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxik._core.errors import FileError, JaxikError, quoted, unknown
from jaxik.io import csv, decimals, files, headings
from jaxik.spatial import rotations

MAX_TITLE_LINES = 100  # to look for the header in: more than any instrument's preamble
BLOCK_ROWS = 10_000  # read at a time: enough for NumPy to do the work, in a few megabytes of text
MOST_BYTES_IN_MEMORY = 2**26  # about a million full poses; more go to a temporary file


class Targets(NamedTuple):
    """Goals `pos` (n, 3) [m] and `quat` (n, 4), wxyz, either None if absent, and each row's name if there are any."""

    pos: np.ndarray | None
    quat: np.ndarray | None
    names: list[str] | None = None


def load_targets(path: files.PathLike, *, quat_order: str | None = None, decimal: str | None = None) -> Targets:
    """The goals in a CSV, TSV or NPY file. A row with a NaN is kept, so that the solver can mark it alone as invalid.

    Large tables come back mapped from a file, so they may exceed the memory. One warning names any columns of numbers
    that are not used, and any lines that were passed over though they look like goals.

    Args:
        quat_order: "wxyz" or "xyzw", needed where the file does not say which.
        decimal: "." or ",", needed where every comma could also separate thousands.
    """
    if quat_order not in (None, "wxyz", "xyzw"):
        raise unknown("quaternion order", quat_order, ("wxyz", "xyzw"))
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ".,")
    with files.blame(path), np.errstate(all="ignore"):
        if Path(path).suffix.lower() == ".npy":
            return _from_array(_array(path), quat_order)
        with contextlib.closing(files.read_lines(path)) as lines:
            return _from_text(lines, path, quat_order, decimal)


def _array(path: files.PathLike) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")  # never unpickles, and reads only what is used
    except OSError:
        raise
    except Exception as error:  # NumPy parses the header as Python, so a damaged one may raise anything
        raise JaxikError(f"this is no NPY file of plain numbers ({error})") from None
    if array.dtype.kind not in "fiu":
        raise JaxikError(f"the array must hold real numbers, not {array.dtype}")
    return array


def _from_array(array: np.ndarray, quat_order: str | None) -> Targets:
    array = np.atleast_2d(array)
    if array.shape[1:] not in ((3,), (7,), (4, 4)) or not len(array):
        raise JaxikError(f"without headings, targets must be of shape (n, 3), (n, 7) or (n, 4, 4), not {array.shape}")
    if array.dtype.kind != "f":  # else the first task made of it would convert it all in memory
        array = _converted(np.asarray, array, array[0].size).reshape(array.shape)
    if array.ndim == 3:
        return Targets(array[:, :3, 3], _converted(_turns, array))
    if array.shape[1] == 3:
        return Targets(array, None)
    if headings.order(quat_order) == "wxyz":
        return Targets(array[:, :3], array[:, 3:])
    return Targets(array[:, :3], _converted(lambda rows: rows[:, [6, 3, 4, 5]], array))


def _turns(matrices: np.ndarray) -> np.ndarray:
    """The quaternions of homogeneous matrices (n, 4, 4)."""
    if (abs(matrices[:, 3] - [0, 0, 0, 1]) > 1e-5).any():  # beyond float32's rounding
        raise JaxikError("a pose's matrix must end in the row 0 0 0 1; are these transposed?")
    return rotations.from_matrix(matrices[:, :3, :3])


def _converted(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray, width: int = 4) -> np.ndarray:
    """The quaternions, or other rows of this `width`, that `function` makes of the rows of `array`."""
    return _gathered((function(array[i : i + BLOCK_ROWS]) for i in range(0, len(array), BLOCK_ROWS)), width)


def _gathered(blocks: Iterable[np.ndarray], width: int) -> np.ndarray:
    """The rows of all blocks, in memory if they are few, and else mapped from a temporary file."""
    with tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY) as file:
        for block in blocks:
            file.write(block.astype(float).tobytes())
        large = file.tell() > MOST_BYTES_IN_MEMORY
        file.seek(0)
        values = np.memmap(file, float, "r") if large else np.frombuffer(file.read(), float).copy()
        return values.reshape(-1, width)


def _from_text(lines: Iterator[str], path: files.PathLike, quat_order: str | None, decimal: str | None) -> Targets:
    head = list(itertools.islice(lines, MAX_TITLE_LINES))
    start, delimiter, header, headed = csv.beginning(head, lambda cell: headings.meaning(cell)[0])
    with files.blame(path, start + 1):
        numbered = {str(i + 1): headings.Column(i) for i in range(len(header))}
        columns = headings.columns(header, quat_order) if headed else numbered
    wanted = [column.at for column in columns.values()]
    factors = [column.factor for column in columns.values()]
    label = next((i for i, cell in enumerate(header) if cell.lower() in csv.NAME_HEADINGS), None)
    rows = csv.Rows(path, delimiter, header if headed else [], len(header), labelled=0 not in wanted)
    rows.pass_over(head[:start])
    body = rows.read(itertools.chain(head[start + headed :], lines), start + headed + 1)
    marks = decimals.Marks(decimal, path)
    names: list[str] = []
    others = {i: False for i in range(len(header)) if i not in (*wanted, label)}  # whether each holds numbers

    def blocks() -> Iterator[np.ndarray]:
        while block := list(itertools.islice(body, BLOCK_ROWS)):
            names.extend([] if label is None else [row[label].strip(" \t") for _, row in block])
            others.update({i: found or csv.mostly_numbers([row[i] for _, row in block]) for i, found in others.items()})
            if "qw" not in columns and "roll" not in columns:
                with files.blame(path, start + 1):
                    headings.refuse_turning([header[i] for i, numeric in others.items() if numeric])
            yield marks.numbers([(line, [row[i] for i in wanted]) for line, row in block], list(columns)) * factors

    values = _gathered(blocks(), len(columns))
    marks.check()
    if not len(values):
        raise FileError("there are no targets under this header", path, start + 1)
    targets = _from_columns(values, columns, header) if headed else _from_array(values, quat_order)
    remarks = rows.remarks()
    if unused := [f'"{header[i]}"' if header[i] else f"column {i + 1}" for i, numeric in others.items() if numeric]:
        remarks.append(f"the numbers in {', '.join(unused)} are not used")
    if damaged := [name for name in names if "\N{REPLACEMENT CHARACTER}" in name]:
        remarks.append(f"the names {quoted(damaged)} are not in the encoding that the file starts in; save it as UTF-8")
    files.warn_of(path, remarks)
    return targets._replace(names=names or None)


def _from_columns(values: np.ndarray, columns: dict[str, headings.Column], header: list[str]) -> Targets:
    pos = values[:, :3] if "x" in columns else None
    turn = values[:, 3:] if "x" in columns else values
    if "roll" in columns:
        largest = max(np.fmax.reduce(turn, None), -np.fmin.reduce(turn, None))
        if not columns["roll"].has_unit and largest > 2 * math.pi + 1e-3:  # a whole turn, rounded to three decimals
            raise JaxikError('some angles are too large for radians; put the unit in the headings, as in "yaw [deg]"')
        turn = _converted(rotations.from_rpy, turn)
    elif "qw" in columns and headings.meaning(cell := header[columns["qw"].at])[0] == "rw":
        lengths = _converted(lambda rows: np.linalg.norm(rows, axis=1), turn, 1)
        if np.fmax.reduce(lengths, None) > 1.02 or np.fmin.reduce(lengths, None) < 0.98:  # rounded to two decimals
            raise JaxikError(
                f'"{cell}" and its fellows are no unit quaternions, and could be an axis and an angle; '
                "use qw, qx, qy, qz or roll, pitch, yaw"
            )
    return Targets(pos, turn if turn.size else None)
