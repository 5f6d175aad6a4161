"""The progress bar for all long work."""

import sys
from collections.abc import Iterable
from typing import Any


def bar(
    items: Iterable[Any] | None = None,
    *,
    total: int | None = None,
    label: str = "",
    unit: str = "step",
    initial: int = 0,
    show: bool | None = None,
) -> Any:
    """A tqdm bar: iterate over it, or use it in a `with` and call `update(count)`.

    It appears after half a second and goes when done. Unless `show` says otherwise, it is drawn only on a terminal or
    in a notebook.

    >>> [2 * x for x in bar(range(3), label="doubling")]
    [0, 2, 4]
    """
    from tqdm import tqdm

    hidden = not (watched() if show is None else show)
    return tqdm(items, label, total, leave=False, disable=hidden, unit=unit, initial=initial, delay=0.5)


def line(text: str) -> Any:
    """A line of text, in a `with`, that goes at its end. Change it with `set_description_str`."""
    from tqdm import tqdm

    return tqdm(desc=text, leave=False, bar_format="{desc}")


def watched() -> bool:
    """Whether this is a terminal or a notebook."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())
