"""What every back end offers."""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from jaxik._core.typing import Array
from jaxik.lanes.graph import Unsupported
from jaxik.lanes.program import Program


class Role(enum.Enum):
    """Where a lane finds its part of an operand."""

    SHARED = "one vector (size,) for all lanes"
    OWN = "the lane's own row of (lanes, size)"
    INDEXED = "the row items[lane] of (problems, size), so that many lanes can work on one problem without copies"


Roles = tuple[Role, ...]
# Takes the operands, the number of lanes, and `items` if any operand is indexed. Gives the results that are not empty.
Runner = Callable[[Sequence[Array], int, Array | None], Sequence[Array]]


class Backend(NamedTuple):
    """A way to run programs.

    Attributes:
        build: Makes the runner for operands with these roles, or raises `Unsupported`.
        width: How many lanes run in about the time of one. None if it has no use for lanes dealt among problems.
        refills: Whether a lane takes a new problem as soon as its own ends. If not, all wait for the slowest.
        copies: Whether it gives each lane a copy of an indexed operand.
    """

    name: str
    build: Callable[[Program, Roles], Runner]
    width: int | None
    refills: bool = False
    copies: bool = False


def result_shapes(program: Program, count: int) -> list[jax.ShapeDtypeStruct]:
    """The results (count, size) that are not empty."""
    return [jax.ShapeDtypeStruct((count, aval.size), aval.dtype) for aval in program.out_avals if aval.size]


def row_sizes(program: Program, roles: Roles) -> list[int | None]:
    """The number of elements in a row of each operand; None for one that is shared."""
    avals = program.in_avals
    return [None if role is Role.SHARED else aval.size for aval, role in zip(avals, roles, strict=True)]


def refuse_other_types(dtypes: set[str], supported: set[str]) -> None:
    """Raise `Unsupported` if a program computes in a type that a platform lacks."""
    if missing := sorted(dtypes - supported):
        raise Unsupported(f"it computes in {' and '.join(missing)}")
