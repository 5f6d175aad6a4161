"""XML as robot files use it: with undeclared prefixes, and with a line number for every element."""

import re
from typing import cast
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from jaxik._core.errors import FileError
from jaxik.io import files


class Placed(Element):
    """An element that knows where it starts. The root also has the comments outside it, which often hold a licence."""

    line: int | None = None
    path: files.PathLike = ""
    preamble: tuple[str, ...] = ()


def line(element: Element) -> int | None:
    """The line on which an element of a parsed file starts."""
    return element.line if isinstance(element, Placed) else None


def path(element: Element) -> files.PathLike:
    """The file that an element was parsed from."""
    return element.path if isinstance(element, Placed) else ""


def tags(parent: Element) -> list[Element]:
    """The children of an element, less the comments."""
    return [child for child in parent if isinstance(child.tag, str)]


def mended(text: str) -> str:
    """`text` without double dashes inside comments, which XML forbids and ROS's parser allows. Lines stay in place."""

    def mend(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else f"<!--{re.sub(r'-(?=-|$)', '- ', match[1])}{match[2]}"

    return re.sub(r"(?s)<!\[CDATA\[.*?(?:]]>|\Z)|<!--(.*?)(-->|\Z)", mend, text)


def parse(text: str, path: files.PathLike) -> Placed:
    """The root element, comments included. Entities are refused, so nothing is expanded or fetched."""
    body = text.lstrip()  # a blank line before the declaration is common, though not well formed
    skipped = text.count("\n", 0, len(text) - len(body))
    builder = ElementTree.TreeBuilder(Placed, insert_comments=True)
    parser = expat.ParserCreate("utf-8")
    depth = 0
    preamble: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > files.MAX_NESTING:
            refuse(f"elements are nested more than {files.MAX_NESTING} deep, which is the most that jaxik reads")
        element = cast(Placed, builder.start(tag, attributes))
        element.path = path
        element.line = parser.CurrentLineNumber + skipped

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse(message: str) -> None:
        raise FileError(message, path, parser.CurrentLineNumber + skipped)

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = builder.data
    parser.CommentHandler = lambda comment: builder.comment(comment) if depth else preamble.append(comment)
    parser.EntityDeclHandler = lambda name, *_: refuse(f'the XML entity "{name}" is not expanded; write its text out')
    parser.AttlistDeclHandler = lambda *_: refuse("attribute defaults in a DOCTYPE are not expanded; write them out")
    try:
        parser.Parse(mended(body).encode(errors="replace"), True)
    except expat.ExpatError as error:
        cause = f"the XML is not well formed: {expat.ErrorString(error.code)}" if body else "the file is empty"
        raise FileError(cause, path, error.lineno + skipped) from None
    root = cast(Placed, builder.close())
    root.preamble = tuple(preamble)
    return root
