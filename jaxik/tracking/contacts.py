"""The contacts of a step. Searching for them costs more than all else, so corrections follow what was last found."""

import copy
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.collision import avoid
from jaxik.collision.planes import Planes
from jaxik.solver.avoidance import contact_rows
from jaxik.solver.problem import Problem
from jaxik.spatial import rotations
from jaxik.tracking.correction import MET

_CRAWLING = 0.93  # of a miss: against a contact, a correction that leaves more leaves the rest to the next step


class Found(NamedTuple):
    """The `planes` of each `Avoid`, by its number, as they were found after this `travel` (nv,)."""

    travel: Array
    planes: dict[int, Planes]


def avoiding(problem: Problem) -> dict[int, avoid.Avoid]:
    """The `Avoid` tasks that have anything to check, by their numbers."""
    return {i: task for i, task in enumerate(problem.tasks) if isinstance(task, avoid.Avoid) and task.body.checks}


def search(problem: Problem, q: Array, travel: Array) -> Found:
    """What is near at `q`, to which `travel` leads."""
    return Found(travel, {i: avoid.planes_at(task, problem.model, q) for i, task in avoiding(problem).items()})


def followed(problem: Problem, found: Found) -> Problem:
    """The same rows, in which each `Avoid` follows what was `found` and searches no more."""
    result = copy.copy(problem)
    result.task_jacobians = list(map(copy.copy, problem.task_jacobians))
    for i, planes in found.planes.items():
        result.task_jacobians[i].task = avoid.following(result.task_jacobians[i].task, planes)
    return result


def hard(problem: Problem) -> Array:
    """Which rows (m,) are contacts, and no mere preference."""
    return contact_rows(problem) & (problem.weight != 0) & (problem.tolerance[problem.term] < jnp.inf)


def touching(problem: Problem, rows: Array) -> Array:
    """Which of these `rows` (m,) are hard contacts at their aim or beyond it."""
    return hard(problem) & (rows > -MET * problem.size)


def blocked(problem: Problem, before: Array, after: Array, gain: Array) -> Array:
    """Whether a correction between these misses (m,) ended against a contact, with each level met or crawling."""
    crawling = _by_level(problem, problem.weight, after) > _CRAWLING * _by_level(problem, problem.weight, before)
    return touching(problem, after).any() & (crawling | _met(problem, after, gain)).all()


def stuck(problem: Problem, before: Array, after: Array, gain: Array) -> Array:
    """Whether between these misses (m,) no level that had something to gain did, and one is not met."""
    noise = _by_level(problem, problem.weight, jnp.full_like(before, jnp.finfo(before.dtype).eps / 2) * problem.size)
    old, new = (_by_level(problem, problem.weight, miss) for miss in (before, after))
    return ((new > old - noise) | _met(problem, before, gain)).all() & ~_met(problem, after, gain).all()


def _met(problem: Problem, miss: Array, gain: Array) -> Array:
    """Which levels (levels,) miss by so little that, were it so in every step, their errors would count as none."""
    return _by_level(problem, problem.scale, miss) < MET * gain / 2


def _by_level(problem: Problem, weight: Array, miss: Array) -> Array:
    own = problem.level[None] == np.arange(problem.levels)[:, None]
    return rotations.norm(jnp.where(own, (weight * problem.violation(miss))[None], 0))


def misled(problem: Problem, expected: Array, true: Array, slack: Array, rounding: Array) -> Array:
    """Whether the planes that gave the misses `expected` (m,) were wrong by more than `slack` [m] where it mattered.

    That is where they hid a breach, for which half the tolerance is the most slack, or held a link off in vain.
    """
    rounding = rounding[problem.term]
    loose = jnp.maximum(slack, rounding)
    tight = jnp.clip(problem.tolerance[problem.term] / 2, rounding, loose)
    hidden = true > jnp.maximum(expected, 0) + tight
    needless = (expected > -tight) & (true < expected - loose)
    return ((hidden | needless) & (problem.weight != 0))[contact_rows(problem)].any()
