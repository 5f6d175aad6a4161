"""The numbers in a table's cells, whose decimal mark may be a point or a comma."""

import re

import numpy as np

from jaxik._core.errors import FileError, JaxikError
from jaxik.io import files

_GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")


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
