"""The solver: tasks in, a `Solution` out. It knows tasks only as `Task`s."""

from jaxik.solver.costs import cost, residuals
from jaxik.solver.damping import DLS, SDLS
from jaxik.solver.many import solve_many, solve_nearest
from jaxik.solver.solution import Solution
from jaxik.solver.solve import solve
from jaxik.solver.status import Status

__all__ = ["DLS", "SDLS", "Solution", "Status", "cost", "residuals", "solve", "solve_many", "solve_nearest"]
