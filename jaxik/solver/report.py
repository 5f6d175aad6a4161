"""A solution in words."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxik._core.batches import take
from jaxik.model import Model, limits
from jaxik.solver.problem import checked
from jaxik.solver.status import Status, in_words, tally
from jaxik.tasks import Task, protocol

_ADVICE = {
    Status.COMPROMISE: "The tasks conflict: change their weights, or rank them with priority=.",
    Status.OUT_OF_REACH: "Move the goal or the base, or drop part of the goal with a mask.",
    Status.SINGULAR: "The pose is singular: no small motion brings the goal nearer.",
    Status.NOT_CONVERGED: "Allow more iterations=, or a coarser precision=.",
    Status.INVALID: "Look for NaN, infinity or a zero quaternion in the tasks, q0 and the limits.",
    Status.IMPRECISE: "{dtype} cannot resolve this tolerance here: use float64, work nearer the origin, or loosen it.",
}


class Outcome(NamedTuple):
    """The fields of a `Solution`, in NumPy."""

    q: np.ndarray
    status: np.ndarray
    errors: np.ndarray
    iterations: np.ndarray
    attempts: np.ndarray


def explained(solution: Outcome, model: Model, tasks: Task | Iterable[Task], limit: int) -> str:
    """See `Solution.report`."""
    status = np.asarray(solution.status)
    problem = (model, checked(model, tasks))
    if status.ndim == 0:
        return "\n".join(_explain(solution, *problem))
    lines = [f"{status.size:,} problems: {tally(status)}"]
    for index in map(tuple, np.argwhere(status != Status.SUCCESS)[:limit].tolist()):
        first, *rest = _explain(Outcome(*(x[index] for x in solution)), *take(problem, index, status.shape))
        lines += [f"Item {index[0] if len(index) == 1 else index}: {first}", *rest]
    return "\n".join(lines)


def _explain(solution: Outcome, model: Model, tasks: tuple[Task, ...]) -> list[str]:
    status = Status(int(solution.status))
    q = np.asarray(solution.q)
    attempts = int(solution.attempts)
    lines = [f"{in_words(status)}, after {int(solution.iterations)} steps from {attempts} start{'s' * (attempts != 1)}"]
    for i, (task, errors) in enumerate(zip(tasks, np.asarray(solution.errors), strict=True)):
        parts = [
            f"{1e3 * error:.4g} {unit} (tolerance {1e3 * bound:.4g})"
            for error, bound, unit in zip(errors, protocol.tolerances(task), ("mm", "mrad"), strict=True)
            if bound is not None and error > bound
        ]
        if parts or np.isnan(errors).any():
            lines.append(
                f"  task {i}, {protocol.label(task)}, "
                + ("misses by " + " and ".join(parts) if parts else "has no valid error")
            )
    if status == Status.SUCCESS:
        return lines
    if pressed := _at_limits(model, q):
        lines.append("  at their limits: " + ", ".join(pressed))
    if model.loops and len(lines) == 1 + bool(pressed):
        lines.append("  a closed loop of the model may be open")
    if status in _ADVICE:
        lines.append("  " + _ADVICE[status].format(dtype=q.dtype))
    if attempts == 1 and status not in (Status.INVALID, Status.IMPRECISE):
        lines.append("  The solve stayed on its start's branch; pass restarts=100 to try others.")
    return lines


def _at_limits(model: Model, q: np.ndarray) -> list[str]:
    tree = model.topology
    lower = np.asarray(model.lower)
    upper = np.asarray(model.upper)
    sides = np.where(q <= lower + 1e-5, "lower", np.where(q >= upper - 1e-5, "upper", "")).astype(object)
    extent = ((q[tree.swings[0]] * limits.cone_axes(np, tree, lower, upper, q)) ** 2).sum(-1)
    sides[tree.swings[0][extent > 1 - 1e-4]] = "cone"
    return [f"{name} ({side})" for name, slot in tree.slots.items() if (side := max(sides[slot.q]))]
