"""One priority level as a nonlinear program: minimise its own cost, and keep the rows above it as they were left."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxik._core.typing import Array
from jaxik.solver.limits import JointLimits
from jaxik.solver.problem import Evaluation

_ZERO_ERROR = 4  # roundings, within which a preference counts as met
_LEAST_ROUNDING = 1e-12  # that is allowed for. Rows that read no frame report less than their own
_TYPICAL_ROUNDING = 1 / 3  # of the bound on it


class Descent(NamedTuple):
    """The best `q` so far and its `rows`; whether it has `settled` at a minimum; and the `steps` taken."""

    q: Array
    rows: Evaluation
    settled: Array
    steps: Array


class Merit(NamedTuple):
    """How good a point is, given the multipliers `y` of the constraints `c`.

    Attributes:
        cost: The level's own, `|W r|^2`.
        violation: `c` (m,), with zero for the inequalities that hold.
        lagrangian: `cost + 2 y . c`, which to first order is the cost once the constraints are restored.
        value: `cost + 2 y . violation`, by which points are compared. It gives no credit for room to spare.
        forces: `W^2 r + y` (m,), half the Lagrangian's derivative by the rows.
        noise: The error of these from rounding.
        feasible: Whether the higher levels' errors are as they were, and those that were within tolerance still are.
    """

    cost: Array
    violation: Array
    lagrangian: Array
    value: Array
    forces: Array
    noise: Array
    feasible: Array


class Level:
    """The program `minimise |W r(q)|^2 subject to c(q) = 0`, where `c = r - target` on the rows of higher levels.

    A higher level that was missed often sits at a singular pose, such as a stretched arm. No finite multiplier holds it
    there, and progress is slow. So a level first settles with the joints of such levels frozen. Then, `released`, it
    tries what moving them can add.

    Args:
        rank: Its place among the priorities.
        above: What the higher levels have reached.
        reserve: Whether the reserve joints may move, if it has a tolerance.

    Attributes:
        weight, held: For each row (m,): its weight, or zero on other levels; and whether it is a constraint.
        frozen: The active coordinates (n,) that stay as they are.
    """

    def __init__(self, limits: JointLimits, rank: Array, above: Descent, reserve: Array, released: Array) -> None:
        problem = limits.problem
        self.problem = problem
        self.limits = limits
        self.rank = rank
        self.above = above
        self.released = released
        self.weight = jnp.where(problem.level == rank, abs(problem.weight), 0)
        self.held = problem.level < rank

        # A level that was met is held at zero, and any other at its compromise.
        rows = above.rows
        unmet = jnp.where(problem.preferences, rows.errors > _ZERO_ERROR * rows.rounding, ~problem.nearly_within(rows))
        same = problem.term_level[:, None] == problem.term_level[None]
        missed = (same & unmet[None]).any(1) & (problem.term_level < rank) & problem.used
        self._target = jnp.where(missed[problem.term], problem.violation(rows.residual), 0)
        self.frozen = (problem.depends & missed[:, None]).any(0) & jnp.logical_not(released)

        bounded = ((problem.term_level == rank) & (problem.tolerance < jnp.inf)).any()
        self.mobility = jnp.where(self.frozen, 0, jnp.where(reserve & bounded, limits.full_mobility, limits.mobility))

    def merit(self, rows: Evaluation, multipliers: Array) -> Merit:
        """The merit of a point with these `rows`."""
        problem = self.problem
        weighted = self.weight * problem.violation(rows.residual)
        cost = self.cost(rows)
        constraints = self.constraints(rows)
        violation = problem.violation(constraints)
        forces = self.weight * weighted + multipliers
        return Merit(
            cost=cost,
            violation=violation,
            lagrangian=cost + 2 * (multipliers * constraints).sum(),
            value=cost + 2 * (multipliers * violation).sum(),
            forces=forces,
            noise=(abs(forces) * rows.rounding[problem.term]).sum() * _TYPICAL_ROUNDING,
            feasible=self._feasible(rows),
        )

    def cost(self, rows: Evaluation) -> Array:
        """`|W r|^2`, over its own rows."""
        return ((self.weight * self.problem.violation(rows.residual)) ** 2).sum()

    def constraints(self, rows: Evaluation) -> Array:
        """`c` (m,), with zero for the rows that are not held."""
        return jnp.where(self.held, rows.residual - self._target, 0)

    def _feasible(self, rows: Evaluation) -> Array:
        problem = self.problem
        before = self.above.rows.errors
        allowed = before + jnp.maximum(rows.rounding, _LEAST_ROUNDING)
        still_within = jnp.maximum(before, jnp.minimum(allowed, problem.tolerance - rows.rounding))
        allowed = jnp.where(problem.within(self.above.rows), still_within, allowed)
        return ((rows.errors <= allowed) | (problem.term_level >= self.rank)).all()

    def exploitable(self, rows: Evaluation) -> Array:
        """The share of its cost that a released level could gain from the rounding of the higher errors alone.

        At a singular pose those change with the square of a move, so it is some multiple of the rounding's root.
        """
        return jnp.where(self.released, 10 * jnp.sqrt(rows.rounding.max(initial=_LEAST_ROUNDING)), 0)

    def met(self, rows: Evaluation) -> Array:
        """Whether all its own terms have a tolerance, and are within it."""
        problem = self.problem
        return ((problem.term_level != self.rank) | (problem.within(rows) & ~problem.preferences)).all()
