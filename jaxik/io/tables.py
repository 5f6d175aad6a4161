"""Tables of targets, as people and spreadsheets save them."""

import contextlib
import itertools
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxik._core.errors import FileError, JaxikError, quoted, unknown
from jaxik.io import csv, files
from jaxik.spatial import rotations

POSITION = ("x", "y", "z")
QUATERNION = ("qw", "qx", "qy", "qz")
ANGLES = ("roll", "pitch", "yaw")
LENGTH_UNITS = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "inch": 0.0254}
ANGLE_UNITS = {"rad": 1.0, "radians": 1.0} | dict.fromkeys(("deg", "degrees", "\N{DEGREE SIGN}"), math.pi / 180)
MAX_TITLE_LINES = 100
BLOCK_ROWS = 10_000
MOST_BYTES_IN_MEMORY = 2**26

_OWNER = r"(?:pose|target|goal|tcp|tool|ee)?"
_HEADINGS = {
    "{}": re.compile(rf"{_OWNER}(?:p|t|pos|position|translation)?([xyz]|roll|pitch|yaw)(?:pos|position)?"),
    "q{}": re.compile(rf"{_OWNER}(?:q|quat|quaternion|orientation)([wxyz0-4])|(w)"),
}


class Targets(NamedTuple):
    """Goals `pos` (n, 3) [m] and `quat` (n, 4), wxyz, either None if absent, and each row's name if there are any."""

    pos: np.ndarray | None
    quat: np.ndarray | None
    names: list[str] | None = None


def load_targets(path: files.PathLike, *, quat_order: str | None = None, decimal: str | None = None) -> Targets:
    """The goals in a CSV, TSV or NPY file. A row with a NaN is kept, so that the solver can mark it alone as invalid.

    Large tables come back mapped from a file, so they may exceed the memory.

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
    if array.ndim == 3:
        return Targets(array[:, :3, 3], _converted(_turns, array))
    if array.shape[1] == 3:
        return Targets(array, None)
    if _order(quat_order) == "wxyz":
        return Targets(array[:, :3], array[:, 3:])
    return Targets(array[:, :3], _converted(lambda rows: rows[:, [6, 3, 4, 5]], array))


def _turns(matrices: np.ndarray) -> np.ndarray:
    if (abs(matrices[:, 3] - [0, 0, 0, 1]) > 1e-5).any():
        raise JaxikError("a pose's matrix must end in the row 0 0 0 1; are these transposed?")
    return rotations.from_matrix(matrices[:, :3, :3])


def _converted(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """The quaternions that `function` makes of the rows of `array`."""
    return _gathered((function(array[i : i + BLOCK_ROWS]) for i in range(0, len(array), BLOCK_ROWS)), 4)


def _gathered(blocks: Iterable[np.ndarray], width: int) -> np.ndarray:
    """The rows of all blocks, in memory if they are few, and else mapped from a temporary file."""
    with tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY) as file:
        for block in blocks:
            file.write(block.astype(float).tobytes())
        large = file.tell() > MOST_BYTES_IN_MEMORY
        file.seek(0)
        values = np.memmap(file, float, "r") if large else np.frombuffer(file.read(), float).copy()  # type: ignore[call-overload]
        return values.reshape(-1, width)


def _order(quat_order: str | None) -> str:
    if quat_order is None:
        raise JaxikError(
            "nothing says whether the quaternion's w comes first or last; head the columns qw, qx, qy and qz, "
            "or give the order, wxyz or xyzw, with --quat-order or quat_order="
        )
    return quat_order


def _from_text(lines: Iterator[str], path: files.PathLike, quat_order: str | None, decimal: str | None) -> Targets:
    head = list(itertools.islice(lines, MAX_TITLE_LINES))
    start, delimiter, header = csv.beginning(head, lambda cell: _heading(cell)[0])
    headed = not csv.NUMERIC.fullmatch(header[0])
    with files.blame(path, start + 1):
        columns = _columns(header, quat_order) if headed else {str(i + 1): (i, 1.0) for i in range(len(header))}
    label = next((i for i, cell in enumerate(header) if cell.lower() in csv.NAME_HEADINGS), None)
    body = itertools.chain(head[start + headed :], lines)
    rows = csv.rows(body, delimiter, header if headed else [], len(header), start + headed + 1, path)
    wanted, factors = zip(*columns.values(), strict=True)
    marks = csv.Marks(decimal, path)
    names: list[str] = []

    def blocks() -> Iterator[np.ndarray]:
        while block := list(itertools.islice(rows, BLOCK_ROWS)):
            names.extend([] if label is None else [row[label].strip() for _, row in block])
            yield marks.numbers([(line, [row[i] for i in wanted]) for line, row in block], list(columns)) * factors

    values = _gathered(blocks(), len(columns))
    marks.check()
    if not len(values):
        raise FileError("there are no targets under this header", path, start + 1)
    if not headed:
        return _from_array(values, quat_order)
    pos, turn = (values[:, :3], values[:, 3:]) if "x" in columns else (None, values)
    if "roll" in columns:
        unitless = _heading(header[columns["roll"][0]])[1] is None
        if unitless and max(np.fmax.reduce(turn, None), -np.fmin.reduce(turn, None)) > 2 * math.pi + 1e-3:
            raise JaxikError('some angles are too large for radians; put the unit in the headings, as in "yaw [deg]"')
        turn = _converted(rotations.from_rpy, turn)
    return Targets(pos, turn if turn.size else None, names or None)


def _heading(cell: str) -> tuple[str | None, str | None]:
    """What a column holds, if it is one of ours, and its unit, if it has one."""
    name = cell.lower().strip()
    unit = None
    units = "|".join(LENGTH_UNITS | ANGLE_UNITS)
    if match := re.fullmatch(rf"(.+?)(?:[(\[]([^()\[\]]*)[)\]]|[ _/]({units}))", name[:100]):
        name = match[1]
        unit = (match[2] or match[3] or "").strip() or None
    name = re.sub(r"[\W_]", "", name)
    for form, pattern in _HEADINGS.items():
        if match := pattern.fullmatch(name):
            return form.format(match[match.lastindex or 0]), unit
    return None, None


def _columns(header: list[str], quat_order: str | None) -> dict[str, tuple[int, float]]:
    """For the position and then the orientation: each part's column, and its factor to metres or radians."""
    columns: dict[str, tuple[int, float]] = {}
    for index, (name, unit) in enumerate(map(_heading, header)):
        units = LENGTH_UNITS if name in POSITION else ANGLE_UNITS if name in ANGLES else None
        if name in columns:
            raise JaxikError(
                f'the columns "{header[columns[name][0]]}" and "{header[index]}" both give {name}; keep one'
            )
        if units and unit and unit not in units:
            raise JaxikError(f'column "{header[index]}": {unknown("unit", unit, units)}')
        if name:
            columns[name] = index, units[unit] if units and unit else 1.0
    numbered = sorted(name for name in columns if name[-1].isdigit())
    entries = [columns.pop(name) for name in numbered]
    # More than four numbered columns are joint values.
    if len(numbered) == 4 and not {"q5", "q6"} & set(map(str.lower, header)) and not set(QUATERNION) & set(columns):
        columns |= {f"q{axis}": entry for axis, entry in zip(_order(quat_order), entries, strict=True)}
    for group in POSITION, QUATERNION, ANGLES:
        missing = [name for name in group if name not in columns]
        if missing and (len(missing) < len(group) or not columns):
            raise JaxikError(f"the header has {quoted(header)}, but lacks {quoted(missing)}")
    for group in POSITION, ANGLES:
        given = {_heading(header[columns[name][0]])[1] is None: columns[name] for name in group if name in columns}
        if len(given) == 2 and given[False][1] != 1:
            raise JaxikError(
                f'"{header[given[False][0]]}" has a unit, but "{header[given[True][0]]}" none; give each one'
            )
    if "qw" not in columns and "roll" not in columns:
        for cell in header:
            if re.match(r"(r|rot|rotation|euler|orientation|quat)[\W_]*[wxyz0-4]\b|[abc]\b", cell.lower()):
                raise JaxikError(f'"{cell}" does not say how it turns; use qw, qx, qy, qz or roll, pitch, yaw')
    return {name: columns[name] for name in POSITION + (QUATERNION if "qw" in columns else ANGLES) if name in columns}
