"""From a first guess to a `Plan`: the steps that `optimize`, `plan` and `follow` share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.batches import Record, shape_of
from jaxik._core.pytrees import data, pytree, replace
from jaxik._core.typing import Array, ArrayField
from jaxik.kinematics import space
from jaxik.solver import Status
from jaxik.trajectory import first_order, holding, newton, sensitivity
from jaxik.trajectory.costs import PER_SPAN
from jaxik.trajectory.objective import Objective
from jaxik.trajectory.rules import usable
from jaxik.trajectory.sampling import Variables
from jaxik.trajectory.specification import Specification
from jaxik.trajectory.trajectory import Trajectory
from jaxik.trajectory.verdict import (
    TASK_CHECKS,
    Verdict,
    failed,
    failed_at_worst,
    judge,
    no_contact,
    passed,
    with_derivative,
    within_limits,
)


@pytree
class Plan(Record):
    """A timed trajectory and the verdict on it. Without `success` it is the best found, and must not be run.

    Attributes:
        rounds, iterations: How many (...) rounds of starts, and steps in all, were spent.
        converged: Whether (...) it is a local optimum, as its derivatives assume. One that is not may still be run.
        choice: Which (...) of an `AnyOf`'s candidates it ends at; else 0.
    """

    trajectory: Trajectory
    verdict: Verdict
    rounds: ArrayField = data()
    iterations: ArrayField = data()
    converged: ArrayField = data(default=True, whole=True)
    choice: ArrayField = data(default=0, whole=True)

    @property
    def status(self) -> Array:
        """The verdict's `Status` (...), as an integer."""
        return self.verdict.status

    @property
    def success(self) -> Array:
        """Whether (...) the trajectory does all that was asked."""
        return self.verdict.success

    def __str__(self) -> str:
        return str(self.verdict)


class Attempt(NamedTuple):
    """An optimum, the verdict on it, and the progress of its closest contact. None of it has derivatives."""

    optimum: newton.Optimum
    verdict: Verdict
    closest: Array


def blank(spec: Specification) -> Attempt:
    """Zeros in the shape of an attempt."""
    objective = Objective(spec)
    zero = jnp.zeros((), objective.dtype)
    x = Variables(
        jnp.zeros((objective.count, spec.rules.model.nq), zero.dtype), jnp.ones(int(objective.timed), zero.dtype)
    )
    checks = () if spec.rules.body is None else spec.rules.body.checks
    verdict = passed(spec.rules.model, replace(no_contact((), zero.dtype), checks=checks), zero)
    return Attempt(newton.Optimum(x, objective.no_multipliers(), zero, jnp.int32(0), jnp.bool_(False)), verdict, zero)


def attempt(spec: Specification, guess: Variables, steps: Array, optimizer: Any, **options: Any) -> Attempt:
    """The local optimum from `guess`, as `newton.minimise` finds it with these `options`, and judged."""
    spec, guess = jax.lax.stop_gradient((spec, guess))
    objective = Objective(spec)
    if optimizer is not None:
        guess = first_order.descend(objective, guess, optimizer, steps)
    optimum = newton.minimise(objective, guess, steps, **options)
    return Attempt(optimum, *judged(spec, objective.trajectory(optimum.x)))


def judged(spec: Specification, trajectory: Trajectory) -> tuple[Verdict, Array]:
    """`judge`, and the requirements, whose tasks are numbered after the held ones. A motion's limits count too."""
    rules = spec.rules
    verdict, closest = judge(rules, trajectory)
    first = len(rules.hold)
    for requirement in spec.requirements:
        s = np.array(requirement.progress)
        if not shape_of(requirement.tasks):
            s = np.linspace(s[0], s[-1], 1 + (len(s) - 1) * TASK_CHECKS // PER_SPAN)
        misses = holding.excess(rules.model, trajectory.path(s), requirement.tasks)[:, : len(requirement.tasks)]
        culprits = first + np.arange(len(requirement.tasks))
        verdict = failed_at_worst(verdict, misses, Status.TASK_MISSED, jnp.asarray(s, closest.dtype), culprits)
        first += len(requirement.tasks)
    if spec.launch is not None:
        limits = replace(spec.limits, velocity=spec.limits.speeds(rules.model))
        verdict = within_limits(verdict, rules.model, limits, trajectory)
    return failed(verdict, ~usable((spec.requirements, spec.launch, spec.costs, spec.comfort)), Status.INVALID), closest


def optimal_path(spec: Specification, found: Attempt) -> tuple[Trajectory, Verdict]:
    """What was `found`, as a differentiable function of its specification."""
    trajectory = Objective(spec).trajectory(sensitivity.following(found.optimum, spec))
    return trajectory, with_derivative(found.verdict, found.closest, spec.rules, trajectory)


def scheduled(
    spec: Specification, trajectory: Trajectory, verdict: Verdict, rates: Array | None = None
) -> tuple[Trajectory, Verdict]:
    """A path with its timing, and its verdict with the time. A path too heavy to hold at rest cannot be timed."""
    model = spec.rules.model
    if spec.launch is None:
        trajectory, overload = spec.limits.timed(model, trajectory, rates)
        if overload is not None:
            progress = jnp.linspace(0, 1, len(overload), dtype=overload.dtype)
            culprits = space.position_index(model.topology)
            verdict = failed_at_worst(verdict, overload, Status.EFFORT_LIMIT, progress, culprits)
    verdict = failed(verdict, ~jnp.isfinite(trajectory.duration) | ~usable(spec.limits), Status.INVALID)
    return trajectory, replace(verdict, time=trajectory.time_at(verdict.progress))
