"""What a solve knows of tasks that keep bodies apart, whose rows cost ten or more times what all the others do.

So each attempt first meets the other tasks alone. Most such answers are free, or nearly so.
"""

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.solver.problem import Evaluation, Problem
from jaxik.tasks import Reach

_POSE = 6  # rows


def contact_rows(problem: Problem) -> np.ndarray:
    """Which rows (m,) are contacts."""
    return np.array([task.contacts is not None for task in problem.task_jacobians], bool)[problem.task[problem.term]]


def without_contacts(problem: Problem, start: Array) -> Problem | None:
    """The problem of the other tasks, in the same coordinates, if there are contacts and others with a tolerance."""
    rows = contact_rows(problem)
    if not rows.any() or not problem.bounded[problem.term[~rows]].any():
        return None
    tasks = [own.task for own in problem.task_jacobians[: problem.count] if own.contacts is None]
    return Problem(problem.model, tasks, start, active=problem.active)


def is_one_goal(problem: Problem) -> bool:
    """Whether it has contacts, and beside them the equations of at most one frame's pose."""
    rows = contact_rows(problem)
    others = problem.bounded[problem.term] & ~rows
    return bool(rows.any() and 0 < others.sum() <= _POSE and not problem.inequality[~rows].any())


def blocked(problem: Problem, rows: Evaluation) -> Array:
    """Whether a whole pose is met, with a link that is rigid with it so deep in the scene that no answer is free."""
    tree = problem.tree
    owners = problem.task[problem.term]
    within = problem.within(rows) & problem.used

    def joints(frame: int) -> set[int]:
        return set(tree.lineage([frame])) & set(tree.drives)

    proofs = [jnp.bool_(False)]
    for number, goal in enumerate(problem.tasks):
        if not isinstance(goal, Reach) or goal.relative_to or (owners == number).sum() < _POSE:
            continue
        if goal.pos_weight is not None or goal.rot_weight is not None or sum(goal.rot_mask) < 2:
            continue
        terms = np.flatnonzero(problem.task == number)
        # Two answers may lie on opposite sides of the tolerances, and a link may be twice the rig's size across.
        play = 2 * (problem.tolerance[terms] * jnp.where(problem.angular[terms], 2 * problem.size, 1)).sum()
        for index, task in enumerate(problem.task_jacobians):
            if (found := task.contacts) is not None:
                rigid = [joints(frame) == joints(tree.index(goal.frame)) for frame in found.frames[found.own]]
                own = np.flatnonzero(owners == index)[np.array(rigid, bool) & ~found.candidates.any(1)]
                deep = rows.residual[own] > problem.tolerance[problem.term[own]] + play
                proofs.append(within[terms].all() & deep.any())
    return jnp.stack(proofs).any()
