"""Draw docs/pictures/speed.png from the table under "Against the fastest peer" in docs/performance.md.

    python benchmarks/chart.py

It measures nothing. A row's third cell is a ratio, or a range of them such as "53 to 62"; below 1 it is a loss.
"""

from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.ticker import NullLocator
from PIL import Image

DOCS = Path(__file__).resolve().parents[1] / "docs"
HEADING = "## Against the fastest peer"
WIN = "#3b7dbb"
LOSS = "#c2185b"


class Row(NamedTuple):
    """A kind of work, its peer, and the ratio as written and as its least and greatest value."""

    work: str
    peer: str
    text: str
    least: float
    most: float


def rows(page: str) -> list[Row]:
    section = page[page.index(HEADING) :].split("\n## ")[0]
    found = []
    for line in [line for line in section.splitlines() if line.startswith("|")][2:]:
        work, peer, text = (cell.strip().replace("`", "") for cell in line.split("|")[1:4])
        ratios = [float(number) for number in text.replace(",", "").split(" to ")]
        found.append(Row(work, peer, text, min(ratios), max(ratios)))
    return found


def draw(table: list[Row], path: Path) -> None:
    """Bars from 1 on a logarithmic axis: solid to the least ratio, and pale to the greatest."""
    figure, ax = plt.subplots(figsize=(9.5, 1 + 0.27 * len(table)), layout="constrained")
    for i, row in enumerate(table):
        colour = WIN if row.least >= 1 else LOSS
        ax.barh(i, row.least - 1, left=1, color=colour)
        ax.barh(i, row.most - row.least, left=row.least, color=colour, alpha=0.35)
        ax.text(1.12 * max(row.most, 1), i, f"{row.text} \N{MULTIPLICATION SIGN} {row.peer}", va="center", size=8.5)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_xscale("log")
    ax.set_xlim(min(1, *(row.least for row in table)) / 2, 30 * max(row.most for row in table))
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.set_yticks(range(len(table)), [row.work for row in table], size=9)
    ax.set_xlabel('times as fast as the fastest peer measured, in batches unless it says "one"')
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.xaxis.set_minor_locator(NullLocator())
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(axis="y", length=0)
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(64).save(path, optimize=True)


if __name__ == "__main__":
    draw(rows((DOCS / "performance.md").read_text(encoding="utf-8")), DOCS / "pictures" / "speed.png")
