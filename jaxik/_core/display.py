"""Text for terminals, and HTML for notebooks and the viewer. Everything that passes through here stays text."""

import html
from collections.abc import Iterable, Sequence

_MOST_ROWS = 200  # so that showing a large batch does not swell a notebook


def plain(value: str) -> str:
    """`value` with the control characters that a terminal would obey spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in value)


def text(value: object) -> str:
    """`value` escaped for HTML, and for the mathematics that a notebook would find between dollar signs."""
    escaped = html.escape(str(value).encode(errors="replace").decode())
    return escaped.replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table under a bold caption. A long one is cut short, and says so."""

    def row(cells: Sequence[object], tag: str) -> str:
        style = "text-align:left;white-space:pre;font-family:monospace;padding:0 1em 0 0"
        return "<tr>" + "".join(f'<{tag} style="{style}">{text(cell)}</{tag}>' for cell in cells) + "</tr>"

    listed = list(rows)
    if len(listed) > _MOST_ROWS:
        listed[_MOST_ROWS:] = [[f"and {len(listed) - _MOST_ROWS:,} more"]]
    body = f"<table>{row(header, 'th')}{''.join(row(cells, 'td') for cells in listed)}</table>" if listed else ""
    return f"<div><b>{text(caption)}</b>{body}</div>"
