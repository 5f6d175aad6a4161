"""The cells of a text table: where they start, what separates them, and which numbers they spell."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxik._core.errors import FileError, JaxikError
from jaxik.io import files

DELIMITERS = ("\t", ";", ",", "|", " ")
NAME_HEADINGS = ("name", "id", "label")
NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*", re.IGNORECASE)
_GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")


def as_text(cell: str) -> str:
    """A name for a CSV cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    return "'" + cell if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else cell


def beginning(head: Sequence[str], meaning: Callable[[str], str | None]) -> tuple[int, str, list[str]]:
    """The index, delimiter and cells of the header among the first lines, or else of the first row of numbers.

    The header is the last line before the numbers with three cells that have a `meaning`. Failing that, a line that
    looks like a header or a row must not pass for a title, since columns could then be mixed up or a goal lost.
    """
    header = suspect = None
    for index, line in enumerate(head):
        for delimiter in DELIMITERS:
            row = [cell.strip() for cell in next(_split([line[:10_000].lstrip("#")], delimiter), [])]
            while row and not row[-1]:
                row.pop()
            known = len(set(map(meaning, row)) - {None})
            numbers = sum(bool(NUMERIC.fullmatch(cell)) for cell in row)
            if known >= 3:
                header = index, delimiter, row
                break
            if header and header[1] == delimiter and numbers:
                return header
            if numbers == len(row) >= 3 and not line.startswith("#"):
                return header or suspect or (index, delimiter, row)
            if delimiter != " " and (known == 2 or numbers == len(row) == 2 or (len(row) in (3, 7) and all(row))):
                suspect = index, delimiter, row
    if found := header or suspect:
        return found
    raise JaxikError("found no header such as x,y,z,qw,qx,qy,qz, and no row of numbers")


def rows(
    lines: Iterator[str], delimiter: str, header: list[str], width: int, first: int, path: files.PathLike
) -> Iterator[tuple[int, list[str]]]:
    """The line and the `width` cells of each row that is not blank, a comment or the header again."""
    reader = _split(lines, delimiter)
    named = bool(header) and header[0].lower() in NAME_HEADINGS
    try:
        for cells in reader:
            line = first + reader.line_num - 1
            if not "".join(cells).strip() or cells[:width] == header:
                continue
            # Besides a comment, "#" may start a name, or a spreadsheet's error such as #N/A.
            if cells[0].startswith("#") and not (len(cells) == width and (named or re.match("#[A-Z#]", cells[0]))):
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


class Marks:
    """Reads cells as numbers, and keeps the evidence on whether a comma in them marks decimals."""

    def __init__(self, decimal: str | None, path: files.PathLike) -> None:
        self.decimal = decimal
        self.path = path
        self.seen: dict[str, tuple[int, str]] = {}  # the first "point", "comma" and "doubtful" cell, with its line

    def numbers(self, rows: list[tuple[int, list[str]]], columns: list[str]) -> np.ndarray:
        """The values of some rows, each given as its line and its cells."""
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
        comma = self.seen.get("comma") or self.seen.get("doubtful")
        cure = "give the mark with --decimal or decimal="
        if comma and (point := self.seen.get("point")):
            raise FileError(
                f'"{comma[1]}" has a comma, but "{point[1]}" on line {point[0]} a point; use one, or {cure}',
                self.path,
                comma[0],
            )
        if comma and "comma" not in self.seen:
            raise FileError(f'the comma in "{comma[1]}" could mark decimals or thousands; {cure}', self.path, comma[0])


def _split(lines: Any, delimiter: str) -> Any:
    return csv.reader(map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True)
