"""Tables of targets, as people and spreadsheets save them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxik.errors import FileError, JaxikError, unknown
from jaxik.io import files
from jaxik.spatial import rotations

POSITION, QUATERNION, ANGLES = ("x", "y", "z"), ("qw", "qx", "qy", "qz"), ("roll", "pitch", "yaw")
LENGTH_UNITS = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "inch": 0.0254}
ANGLE_UNITS = {"rad": 1.0, "radians": 1.0} | dict.fromkeys(("deg", "degrees", "\N{DEGREE SIGN}"), math.pi / 180)
DELIMITERS = ("\t", ";", ",", "|", " ")
MAX_TITLE_LINES = 100

_OWNER = r"(?:pose|target|goal|tcp|tool|ee)?"
_HEADINGS = {
    "{}": re.compile(rf"{_OWNER}(?:p|t|pos|position|translation)?([xyz]|roll|pitch|yaw)(?:pos|position)?"),
    "q{}": re.compile(rf"{_OWNER}(?:q|quat|quaternion|orientation)([wxyz0-4])|(w)"),
}
_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*", re.IGNORECASE)
_GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")


class Targets(NamedTuple):
    """Goals `pos` (n, 3) [m] and `quat` (n, 4), wxyz, either None if absent, and each row's name if there are any."""

    pos: np.ndarray | None
    quat: np.ndarray | None
    names: list[str] | None = None


def read_targets(path: files.PathLike, *, quat_order: str | None = None, decimal: str | None = None) -> Targets:
    """The goals in a CSV, TSV or NPY file. A row with a NaN is kept, so that the solver can mark it alone as invalid.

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
        text = files.read_text(path, files.MAX_MOTION_BYTES)
        if text.startswith(("PK\3\4", "\xd0\xcf")):
            raise JaxikError("this is a workbook or an archive; save the sheet as CSV")
        return _from_text(text, path, quat_order, decimal)


def as_text(cell: str) -> str:
    """A name for a CSV cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    return "'" + cell if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else cell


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
    if array.ndim == 3 and array.shape[1:] == (4, 4) and len(array):
        if np.nanmax(abs(array[:, 3] - [0, 0, 0, 1]), initial=0) > 1e-5:
            raise JaxikError("a pose's matrix must end in the row 0 0 0 1; are these transposed?")
        return Targets(array[:, :3, 3], rotations.from_matrix(array[:, :3, :3]))
    array = np.atleast_2d(array)
    if array.ndim != 2 or array.shape[1] not in (3, 7) or not len(array):
        raise JaxikError(
            f"without headings, targets must have the shape (n, 3), (n, 7) or (n, 4, 4), not {array.shape}"
        )
    if array.shape[1] == 3:
        return Targets(array, None)
    return Targets(array[:, :3], array[:, 3:] if _order(quat_order) == "wxyz" else np.roll(array[:, 3:], 1, -1))


def _order(quat_order: str | None) -> str:
    if quat_order is None:
        raise JaxikError(
            "nothing says whether the quaternion's w comes first or last; head the columns qw, qx, qy and qz, "
            "or give the order, wxyz or xyzw, with --quat-order or quat_order="
        )
    return quat_order


def _from_text(text: str, path: files.PathLike, quat_order: str | None, decimal: str | None) -> Targets:
    lines = io.StringIO(text)
    head = list(itertools.islice(lines, MAX_TITLE_LINES))
    start, delimiter, header = _beginning(head)
    headed = not _NUMERIC.fullmatch(header[0])
    with files.blame(path, start + 1):
        columns = _columns(header, quat_order) if headed else {str(i): (i, 1.0) for i in range(len(header))}
    label = next((i for i, cell in enumerate(header) if cell.lower() in ("name", "id", "label")), None)
    first = start + headed
    rows = _rows(
        itertools.chain(head[first:], lines), delimiter, header if headed else [], len(header), first + 1, path
    )

    wanted, marks, blocks, names = [index for index, _ in columns.values()], _Marks(decimal, path), [], []
    while block := list(itertools.islice(rows, 10_000)):
        blocks.append(marks.numbers([(line, [cells[i] for i in wanted]) for line, cells in block], list(columns)))
        names += [] if label is None else [cells[label].strip() for _, cells in block]
    marks.check()
    if not blocks:
        raise FileError("there are no targets under this header", path, start + 1)
    values = np.concatenate(blocks) * [factor for _, factor in columns.values()]
    if not headed:
        return _from_array(values, quat_order)
    pos, quat, angles = (
        values[:, [list(columns).index(name) for name in group]] if group[0] in columns else None
        for group in (POSITION, QUATERNION, ANGLES)
    )
    if quat is None and angles is not None:
        unitless = any(_heading(header[columns[name][0]])[1] is None for name in ANGLES)
        if unitless and (abs(angles) > 2 * math.pi + 1e-3).any():
            raise JaxikError('some angles are too large for radians; put the unit in the headings, as in "yaw [deg]"')
        quat = rotations.from_rpy(angles)
    return Targets(pos, quat, names or None)


def _split(lines: Any, delimiter: str) -> Any:
    return csv.reader(map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True)


def _beginning(head: Sequence[str]) -> tuple[int, str, list[str]]:
    """The index, delimiter and cells of the header, or else of the first line of numbers."""
    partial = None
    for index, line in enumerate(head):
        for delimiter in DELIMITERS:
            cells = [
                cell.strip() for cell in next(_split([line[:10_000].lstrip("#").replace("\0", "")], delimiter), [])
            ]
            while cells and not cells[-1]:
                cells.pop()
            known = {_heading(cell)[0] for cell in cells} - {None}
            if len(known) >= 3:
                return index, delimiter, cells
            if len(cells) >= 3 and all(map(_NUMERIC.fullmatch, cells)) and not line.startswith("#"):
                if partial is None:
                    return index, delimiter, cells
                return partial
            # A header that is not understood must not pass for a title: its columns could be in any order.
            if (len(known) == 2 or (len(cells) in (3, 7) and all(cells))) and delimiter != " ":
                partial = index, delimiter, cells
    if partial:
        return partial
    raise JaxikError("found no header such as x,y,z,qw,qx,qy,qz, and no row of numbers")


def _heading(cell: str) -> tuple[str | None, str | None]:
    """What a column holds, if it is one of ours, and its unit, if it has one."""
    name, unit = cell.lower().strip(), None
    units = "|".join(LENGTH_UNITS | ANGLE_UNITS)
    if match := re.fullmatch(rf"(.+?)(?:[(\[]([^()\[\]]*)[)\]]|[ _/]({units}))", name[:100]):
        name, unit = match[1], (match[2] or match[3] or "").strip() or None
    name = re.sub(r"[\W_]", "", name)
    for form, pattern in _HEADINGS.items():
        if match := pattern.fullmatch(name):
            return form.format(match[match.lastindex or 0]), unit
    return None, None


def _columns(header: list[str], quat_order: str | None) -> dict[str, tuple[int, float]]:
    """For each quantity in the table, its column and the factor that makes it metres or radians."""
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
            raise JaxikError(f"the header has {files.quoted(header)}, but lacks {files.quoted(missing)}")
    if "qw" not in columns and "roll" not in columns:
        for cell in header:
            if re.match(r"(r|rot|rotation|euler|orientation|quat)[\W_]*[wxyz0-4]\b|[abc]\b", cell.lower()):
                raise JaxikError(f'"{cell}" does not say how it turns; use qw, qx, qy, qz or roll, pitch, yaw')
    return columns


def _rows(
    lines: Iterator[str], delimiter: str, header: list[str], width: int, first: int, path: files.PathLike
) -> Iterator[tuple[int, list[str]]]:
    """The line and the `width` cells of each row that is not blank, a comment or the header again."""
    reader = _split(lines, delimiter)
    try:
        for cells in reader:
            line = first + reader.line_num - 1
            if not "".join(cells).strip() or cells[:width] == header:
                continue
            if cells[0].startswith("#") and (
                len(cells) != width or cells[0].startswith("# ") or not header or _heading(header[0])[0]
            ):
                continue
            if len(cells) > width and "".join(cells[width:]).strip():
                cure = "; with decimal commas, separate the cells with semicolons" if delimiter == "," else ""
                raise FileError(f"this row has {len(cells)} cells, but the table has {width} columns{cure}", path, line)
            if _SUMMARY.fullmatch(cells[0]):
                raise FileError(
                    f'"{cells[0]}" starts a summary, not a target; remove the row, or rename it', path, line
                )
            yield line, cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise FileError(f"{error}; is a quotation mark left open?", path, first + reader.line_num - 1) from None


class _Marks:
    """Reads cells as numbers, and keeps the evidence on whether a comma in them marks decimals."""

    def __init__(self, decimal: str | None, path: files.PathLike) -> None:
        self.decimal, self.path = decimal, path
        self.seen: dict[str, tuple[int, str]] = {}  # the first "point", "comma" and "doubtful" cell, with its line

    def numbers(self, rows: list[tuple[int, list[str]]], columns: list[str]) -> np.ndarray:
        joined = "".join(["".join(cells) for _, cells in rows])
        if "," not in joined and "_" not in joined and self.decimal != ",":
            try:
                values = np.array([cells for _, cells in rows], float)
            except ValueError:
                pass
            else:
                if point := next(((line, cell) for line, cells in rows for cell in cells if "." in cell), None):
                    self.seen.setdefault("point", point)
                return values
        return np.array(
            [[self._number(*cell, line) for cell in zip(cells, columns, strict=True)] for line, cells in rows]
        )

    def _number(self, cell: str, column: str, line: int) -> float:
        plain = cell = cell.strip().removeprefix("'")
        if self.decimal:
            group = "," if self.decimal == "." else "."
            if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{self.decimal}\d*)?", cell):
                plain = cell.replace(group, "")
            plain = plain.replace(self.decimal, ".")
        elif "," in cell:
            self.seen.setdefault("doubtful" if _GROUPED.fullmatch(cell) else "comma", (line, cell))
            plain = cell.replace(",", ".")
        elif "." in cell:
            self.seen.setdefault("point", (line, cell))
        try:
            return files.number(plain)
        except JaxikError:
            fault = f'holds "{cell:.40}", which is not a number' if cell else "is empty; fill it or remove the row"
            cure = "; give the decimal mark with --decimal or decimal=" if "," in cell else ""
            raise FileError(f"column {column} {fault}{cure}", self.path, line) from None

    def check(self) -> None:
        """Refuse a table whose commas could mean either thing."""
        comma, cure = self.seen.get("comma") or self.seen.get("doubtful"), "give the mark with --decimal or decimal="
        if comma and (point := self.seen.get("point")):
            raise FileError(
                f'"{comma[1]}" has a comma, but "{point[1]}" on line {point[0]} a point; use one, or {cure}',
                self.path,
                comma[0],
            )
        if comma and "comma" not in self.seen:
            raise FileError(f'the comma in "{comma[1]}" could mark decimals or thousands; {cure}', self.path, comma[0])
