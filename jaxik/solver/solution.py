"""What every solver returns."""

import enum
from collections.abc import Iterable

from jaxik.arguments import Array
from jaxik.batches import Record
from jaxik.model import Model
from jaxik.pytrees import data, pytree
from jaxik.tasks import Task


class Status(enum.IntEnum):
    """How a solve ended. Whatever it is, `q` is finite and within the limits."""

    SUCCESS = 0
    """Every task with a tolerance is within it, and the rest have settled."""
    RELAXED = 1
    """Not a success, but within the `relaxed` tolerance."""
    COMPROMISE = 2
    """Settled at the least cost found, between tasks that conflict."""
    OUT_OF_REACH = 3
    """A goal lies beyond the chain's length, or beyond what its joints and limits allowed from every start tried."""
    SINGULAR = 4
    """Stalled at a singular pose, with no restart allowed."""
    NOT_CONVERGED = 5
    """Still moving when the iterations ran out."""
    INVALID = 6
    """An input is not finite, or a quaternion is zero. `q` is the start."""
    IMPRECISE = 7
    """As near as this dtype can tell, which is too coarse for the tolerance."""
    EXHAUSTED = 8
    """`solve_many` found no further distinct solution; `q` repeats an earlier one."""


@pytree
class Solution(Record):
    """The outcome of a solve, or of a batch of them.

    Attributes:
        q: The best configuration found (..., nq).
        status: A `Status` (...), as an integer.
        errors: For each task (..., tasks, 2): the linear error [m] and the angular error [rad], unweighted.
        iterations: The steps taken (...), over all attempts.
        attempts: The starts tried (...).
    """

    q: Array = data(None)
    status: Array = data()
    errors: Array = data(None, 2)
    iterations: Array = data()
    attempts: Array = data()

    @property
    def success(self) -> Array:
        """Whether (...) the status is `Status.SUCCESS`."""
        return self.status == int(Status.SUCCESS)

    def report(self, model: Model, tasks: Task | Iterable[Task], limit: int = 3) -> str:
        """What happened, in words: the tasks missed and by how much, the joints at their limits, and what to try.

        For a batch it counts the statuses and explains the first `limit` failures.
        """
        from jaxik.solver.report import report

        return report(self, model, tasks, limit)

    def _repr_html_(self) -> str | None:
        from jaxik.solver.summary import as_html

        return as_html(self)
