"""Adapts docstrings for the API reference."""

import re
from typing import Any

import griffe


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            # Markdown would take a doctest for a quotation.
            text = re.sub(r"^>>> .*(\n.+)*", "```pycon\n\\g<0>\n```", obj.docstring.value, flags=re.M)
            # In an entry for several names, the parser would take what follows the first space for a type.
            several = re.compile(r"(?<=^    )\w+(, \w+)+:", re.M)
            obj.docstring.value = several.sub(lambda names: names[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
