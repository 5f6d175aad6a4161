"""Dealing lanes among problems, for work that several lanes can share, such as the attempts of a search."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxik._core.typing import Array


class Lanes(NamedTuple):
    """What a back end offers for a batch of problems.

    Attributes:
        width: How many lanes run in about the time of one.
        refills: Whether a lane takes new work as soon as its own ends. If not, all wait for the slowest.
        run: Takes the problem (lanes,) that each lane works on, and its own values (lanes,) of the dealt arguments.
            Gives the function's results, stacked. A problem's other arguments are not copied.
        results: The shapes and types of one lane's results.
    """

    problems: int
    width: int
    refills: bool
    run: Callable[[Array, Sequence[Array]], Any]
    results: Any


class Deal(NamedTuple):
    """Another way to a function's results, for back ends that have lanes to spare or cannot refill them.

    `rule(lanes, *values)` gets the values (count,) of the function's last `dealt` arguments, which are scalars.
    """

    rule: Callable[..., Any]
    dealt: int
