"""The cells of a text table: where they start, what separates them, and which lines are rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from jaxik._core.errors import FileError, JaxikError
from jaxik.io import files

DELIMITERS = ("\t", ";", ",", "|", " ")
NAME_HEADINGS = ("name", "id", "label")
NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_QUANTITY = re.compile(rf"({NUMERIC.pattern}) ?(\N{{DEGREE SIGN}}|deg|rad)?", re.IGNORECASE)
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*", re.IGNORECASE)


def as_text(cell: str) -> str:
    """A name for a CSV cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    return "'" + cell if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else cell


def as_cell(name: str, delimiter: str) -> str:
    """A name `as_text`, in quotation marks if it needs them."""
    cell = as_text(name)
    return '"' + cell.replace('"', '""') + '"' if re.search(f'["\r\n{delimiter}]', cell) else cell


def mostly_numbers(cells: Sequence[str]) -> bool:
    """Whether at least half of the cells that are not empty are numbers, with or without a unit of angle."""
    filled = [cell for cell in (x.strip(" '") for x in cells) if cell]
    return 0 < len(filled) <= 2 * sum(bool(_QUANTITY.fullmatch(cell)) for cell in filled)


def beginning(head: Sequence[str], meaning: Callable[[str], str | None]) -> tuple[int, str, list[str], bool]:
    """The index, delimiter and cells of the table's first line, and whether that is a header and not a row.

    The header is the last line before the numbers with three cells that have a `meaning`. Failing that, a line that
    looks like a header or a faulty row must not pass for a title, since columns could then be mixed up or a goal lost.
    """
    header = suspect = None
    for index, line in enumerate(head):
        for delimiter in DELIMITERS:
            row = _trimmed(line.lstrip("#"), delimiter)
            known = len(set(map(meaning, row)) - {None})
            numbers = _count_numbers(row)
            if known >= 3:
                header = index, delimiter, row, True
                break
            if header and header[1] == delimiter and numbers:
                return header
            if numbers == len(row) >= 3 and not line.startswith("#"):
                faulty = next((i for i in range(index) if _is_faulty_row(head[i], delimiter)), None)
                clean = suspect or (index, delimiter, row, False)
                return header or (clean if faulty is None else (faulty, delimiter, row, False))
            if delimiter != " " and (known == 2 or numbers == len(row) == 2 or (len(row) in (3, 7) and all(row))):
                suspect = index, delimiter, row, not NUMERIC.fullmatch(row[0])
    if found := header or suspect:
        return found
    raise JaxikError("found no header such as x,y,z,qw,qx,qy,qz, and no row of numbers")


class Rows:
    """Reads a table's rows, and keeps the lines that were not read at face value.

    Args:
        header: Its cells, or none.
        labelled: Whether the first column holds something else than a goal's numbers, and so may start with "#".
    """

    def __init__(self, path: files.PathLike, delimiter: str, header: list[str], width: int, labelled: bool) -> None:
        self.path = path
        self.delimiter = delimiter
        self.header = header
        self.width = width
        self.labelled = labelled
        self.passed: list[int] = []  # titles and comments that look like goals
        self.unclosed: list[int] = []  # where a quotation mark would have swallowed rows
        self.spanning: list[int] = []  # where a cell starts that goes on over several lines

    def pass_over(self, lines: Sequence[str], first: int = 1) -> None:
        """Note those that look like goals among some lines of titles or comments."""
        for number, line in enumerate(lines, first):
            cells = _trimmed(line, self.delimiter)
            # Without a header, only its digits tell a row with several faults from a title.
            fits = not self.header and len(cells) == self.width and any(re.match(r"[-+.]*\d", cell) for cell in cells)
            if self._looks_like_a_row(line.lstrip("# ")) or (fits and not line.startswith("#")):
                self.passed.append(number)

    def read(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, list[str]]]:
        """The line and the `width` cells of each row that is not blank, a comment or the header again."""
        for line, cells in self._records(lines, first):
            if not "".join(cells).strip() or cells[: self.width] == self.header:
                continue
            if cells[0].startswith("#") and self._is_comment(cells):
                self.pass_over([self.delimiter.join(cells)], line)
                continue
            if len(cells) > self.width and "".join(cells[self.width :]).strip():
                cure = "; with decimal commas, separate the cells with semicolons" if self.delimiter == "," else ""
                fault = f"this row has {len(cells)} cells, but the table has {self.width} columns{cure}"
                raise FileError(fault, self.path, line)
            if _SUMMARY.fullmatch(cells[0]):
                fault = f'"{cells[0]}" starts a summary, not a target; remove the row, or rename it'
                raise FileError(fault, self.path, line)
            yield line, cells + [""] * (self.width - len(cells))

    def remarks(self) -> list[str]:
        """What a reader of the results should know of those lines."""
        notes = {
            "a title or comment that looks like a goal was not read, on": self.passed,
            "a quotation mark is not closed in its row, so each line was read as a row of its own, from": self.unclosed,
            "a cell in quotation marks spans several lines, from": self.spanning,
        }
        return [f"{note} {_lines(lines)}" for note, lines in notes.items() if lines]

    def _records(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, list[str]]]:
        """The first line and the cells of each record. One that holds several rows is taken apart again."""
        taken: list[str] = []

        def noted() -> Iterator[str]:
            for text in lines:
                taken.append(text)
                yield text

        try:
            for cells in _split(noted(), self.delimiter):
                if len(taken) > 1 and (taken[0].startswith("#") or sum(map(self._looks_like_a_row, taken)) > 1):
                    self.unclosed.append(first)
                    for line, text in enumerate(taken, first):
                        yield line, next(_split([text.rstrip("\n")], self.delimiter), [])
                else:
                    self.spanning += [first] * (len(taken) > 1)
                    yield first, cells
                first += len(taken)
                taken.clear()
        except csv.Error as error:
            raise FileError(f"{error}; is a quotation mark left open?", self.path, first) from None

    def _is_comment(self, cells: list[str]) -> bool:
        """Besides a comment, "#" may start a name such as #1, or a spreadsheet's error such as #N/A."""
        if self.labelled and len(cells) <= self.width and _count_numbers(cells[1:]) >= 2:
            return False
        named = self.header and self.header[0].lower() in NAME_HEADINGS
        return not (len(cells) == self.width and (named or re.match("#[A-Z#]", cells[0])))

    def _looks_like_a_row(self, line: str) -> bool:
        """Whether it has two numbers, or between spaces, where a sentence may have two, more numbers than words."""
        cells = _trimmed(line.replace('"', ""), self.delimiter)
        words = line.split()
        separated = self.delimiter != " " and _count_numbers(cells) >= 2
        return separated or _count_numbers([word.strip(",;") for word in words]) > max(len(words) / 2, 1)


def _lines(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - 20:,} more" if len(lines) > 20 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:20]))}{more}"


def _trimmed(line: str, delimiter: str) -> list[str]:
    """The cells of one line, without the empty ones at its end."""
    row = [cell.strip() for cell in next(_split([line[:10_000]], delimiter), [])]
    while row and not row[-1]:
        row.pop()
    return row


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(bool(NUMERIC.fullmatch(cell.strip())) for cell in cells)


def _is_faulty_row(line: str, delimiter: str) -> bool:
    """Whether a line above the first clean row of a table without a header is one of its rows all the same."""
    row = _trimmed(line, delimiter)
    numbers = _count_numbers(row)
    return not line.startswith("#") and numbers >= 2 and 2 * numbers > sum(map(bool, row))


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True)
