"""What the rows should be during a step.

Let `e` be the error at the step's start and `d` the change that the targets' motion makes to it. After the share `f` of
the step, the residual of the end's targets should be `exp(-feedback f dt) e + (1 - f) d`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.solver.problem import Problem


class Feedback(NamedTuple):
    """The decay of a problem's errors in a step of `dt` [s]. One that is `reiterating` asks for none to be left.

    Attributes:
        value, error, moved: The rows (m,) at the step's start, `e` and `d`.
        rates: The feedback (levels,) [1/s].
        reserve: The room (m,) [m] that each row must have left at the step's end, if obstacles may be coming nearer.
    """

    problem: Problem
    value: Array
    error: Array
    moved: Array
    rates: Array
    dt: Array
    reiterating: Array
    reserve: Array | None = None

    def goal(self, fraction: Array | float) -> Array:
        """The rows (m,) wanted after this `fraction` of the step."""
        problem = self.problem
        decay = jnp.exp(-self.rates * fraction * self.dt)[problem.level]
        goal = decay * self.error + (1 - fraction) * self.moved
        if self.reserve is not None:
            lacking = problem.violation(self.value + self.reserve) - problem.violation(self.value)
            goal += (1 - fraction) * lacking - self.reserve
        return jnp.where(self.reiterating, 0, goal)

    def gain(self, duration: Array) -> Array:
        """The share of an error that is removed in this time."""
        return jnp.where(self.reiterating, 1, jnp.maximum(-jnp.expm1(-self.rates.min() * duration), 1e-3))

    def reserved(self, value: Array) -> Array:
        """The rows (m,) of this `value`, raised by the room that they must keep."""
        return value if self.reserve is None else value + self.reserve

    def for_problem(self, problem: Problem, rows: np.ndarray) -> "Feedback":
        """The same for a `problem` that has only these `rows` (m,), none of which is chased."""
        rates = self.rates[np.unique(self.problem.level[rows])]
        return Feedback(problem, self.value[rows], self.error[rows], self.moved[rows], rates, self.dt, self.reiterating)
