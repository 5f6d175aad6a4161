"""What every solver returns."""

from collections.abc import Iterable

import jax
import numpy as np

from jaxik._core.arguments import is_traced
from jaxik._core.batches import Record
from jaxik._core.derivatives import FOR_OUTPUT, outside_jit
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array, OptionalField
from jaxik.model import Model
from jaxik.solver import summary
from jaxik.solver.report import Outcome, explained
from jaxik.solver.status import Status, in_words, tally
from jaxik.tasks import Task


@pytree
class Solution(Record):
    """The outcome of a solve, or of a batch of them.

    Attributes:
        q: The best configuration found (..., nq).
        status: A `Status` (...), as an integer.
        errors: For each task (..., tasks, 2): the linear error [m] and the angular error [rad], unweighted.
        iterations: The steps taken (...), over all attempts.
        attempts: The starts tried (...).
        branch: From `solve_many` on six joints with a closed form, which branch (...) it is, from 0 to 7; else None.
    """

    q: Array = data(None)
    status: Array = data()
    errors: Array = data(None, 2)
    iterations: Array = data()
    attempts: Array = data()
    branch: OptionalField = data(default=None)

    @property
    def success(self) -> Array:
        """Whether (...) the status is `Status.SUCCESS`."""
        return self.status == int(Status.SUCCESS)

    @outside_jit(FOR_OUTPUT)
    def report(self, model: Model, tasks: Task | Iterable[Task], limit: int = 3) -> str:
        """What happened, in words: the tasks missed and by how much, the joints at their limits, and what to try.

        For a batch it counts the statuses and explains the first `limit` failures.
        """
        return explained(self._on_host(), model, tasks, limit)

    def __str__(self) -> str:
        if not hasattr(self.status, "__array__") or is_traced(self):
            return repr(self)
        if self.shape:
            return f"Solution of shape {self.shape}: {tally(self.status)}"
        return f"Solution: {in_words(self.status)}, at q = {self.q}"

    def _repr_html_(self) -> str | None:
        leaves = jax.tree.leaves(self)
        if not leaves or any(is_traced(x) or not hasattr(x, "__array__") for x in leaves):
            return None
        return summary.as_html(self._on_host())

    def _on_host(self) -> Outcome:
        return Outcome(*map(np.asarray, (self.q, self.status, self.errors, self.iterations, self.attempts)))
