"""`optimize`: from a first guess to the local optimum near it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_finite
from jaxik._core.compiled import jit_of_small_steps
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import replace
from jaxik._core.typing import Array, ArrayLike
from jaxik.collision import Body, clearance
from jaxik.dynamics import Payload
from jaxik.model import Model
from jaxik.solver.problem import checked
from jaxik.tasks import Task
from jaxik.trajectory import arguments, batching, guesses, plans, spline
from jaxik.trajectory.arguments import Cost
from jaxik.trajectory.motion_limits import MotionLimits
from jaxik.trajectory.plans import Plan
from jaxik.trajectory.rules import World, as_rules, moving_coordinates
from jaxik.trajectory.specification import Requirement, Specification
from jaxik.trajectory.trajectory import Trajectory

When: TypeAlias = float | tuple[float, float]

_SPANS = 24  # at least, by default


def optimize(
    model: Model,
    initial: Trajectory,
    body: Body | None = None,
    scene: World = None,
    *,
    at: Mapping[When, Task | Iterable[Task]] | None = None,
    hold: Task | Iterable[Task] = (),
    costs: Sequence[Cost] = (),
    duration: ArrayLike | str | None = None,
    start_velocity: ArrayLike | None = None,
    start_acceleration: ArrayLike | None = None,
    joints: Sequence[str] | None = None,
    differential_drive: str | None = None,
    margin: ArrayLike = 0.0,
    comfort: ArrayLike = 0.02,
    max_velocity: ArrayLike | None = None,
    max_acceleration: ArrayLike = 10.0,
    max_jerk: ArrayLike | None = None,
    max_effort: ArrayLike | None = None,
    payload: Payload | Sequence[Payload] | None = None,
    optimizer: Any = None,
    iterations: int = 200,
    spans: int | None = None,
) -> Plan:
    """The local optimum near the path `initial`: short, smooth and clear, with the tasks and costs that you give.

    It starts where `initial` does, and also ends there unless a task is given at 1. The result can be differentiated by
    those ends and by every number in the other arguments. It does not search: for a way round an obstacle, use `plan`.

    Args:
        at: Tasks by their share of the way, from 0 to 1, or by a pair of shares between which they hold. A task with a
            tolerance is a constraint. One without, such as a `Posture`, adds its mean cost. Priorities play no part.
        duration: By default the path is optimised, and then timed. With a time [s], or "shortest", shape and timing
            are optimised together. The shares are then those of the time, and `costs` see the true timing.
        iterations: The most steps. `Plan.converged` says whether they were enough.
        spans: Of the spline: by default those of `initial`, and at least 24. The rest is as in `plan`.

    >>> import jaxik as jk
    >>> arm = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> line = Trajectory.line([0.0, 0.5], [1.0, 0.5])
    >>> result = optimize(arm, line, at={0.5: jk.Reach("tool", pos=[0.4, 0.3, 0.0])})
    >>> str(result), jk.fk(arm, result.trajectory.path(0.5), "tool").pos.round(3)
    ('success', Array([0.4, 0.3, 0. ], dtype=float32))
    """
    rules = as_rules(model, body, scene, margin, hold, differential_drive)
    initial = arguments.as_trajectory(model, initial, "initial")
    spans = max(initial.points.shape[-2] - 1, _SPANS) if spans is None else spans
    arguments.check_counts(iterations=(iterations, 1), spans=(spans, 4))
    arguments.check_optimizer(optimizer)
    if at is not None and not isinstance(at, Mapping):
        raise JaxikError("at takes tasks by their share of the way, such as {0.5: task, (0.8, 1): other_task}")
    spec = Specification(
        rules=rules,
        limits=MotionLimits.of(model, max_velocity, max_acceleration, max_jerk, max_effort, payload),
        start=None,
        end=None,
        launch=arguments.as_launch(rules, start_velocity, start_acceleration, duration),
        requirements=tuple(_requirement(when, checked(model, tasks), spans) for when, tasks in (at or {}).items()),
        costs=arguments.as_costs(costs),
        comfort=as_finite(comfort, (), "comfort", positive=True),
        padding=0.0,
        room=np.inf,
        spans=spans,
        legs=1,
    )
    ends_free = any(np.ndim(when) == 0 and when == 1 for when in at or {})
    settings = optimizer, iterations, moving_coordinates(model, joints), ends_free
    return batching.in_parallel(functools.partial(_optimize, *settings), initial, spec)


def _requirement(when: When, tasks: tuple[Task, ...], spans: int) -> Requirement:
    shares = np.ravel(when) if isinstance(when, int | float | tuple | np.number) else np.zeros(0)
    if len(shares) not in (1, 2) or not 0 <= shares[0] <= shares[-1] <= 1:
        raise JaxikError(f"a key of at is a share of the way from 0 to 1, or a rising pair of them, not {when!r}")
    return Requirement.between(tasks, shares[0], shares[-1], spans)


@jit_of_small_steps(static_argnums=(0, 1, 2, 3))
def _optimize(
    optimizer: Any, steps: int, moving: tuple[bool, ...], ends_free: bool, initial: Trajectory, spec: Specification
) -> Plan:
    def one(initial: Trajectory, spec: Specification) -> Plan:
        model = spec.rules.model
        points = _control_points(initial, spec.spans)
        start, end = arguments.snapped(model, points[np.array([0, -1])])
        spec = replace(spec, rules=spec.rules.locked(moving, start), start=start, end=None if ends_free else end)
        rules = spec.rules
        if rules.body is not None:
            ends = jnp.stack([start] if ends_free else [start, end])
            least = clearance(*jax.lax.stop_gradient((rules.model, ends, rules.body, rules.scene))).min()
            spec = replace(spec, room=rules.room(least))
        guess = guesses.as_variables(spec, guesses.of_path(spec, points))
        found = plans.attempt(spec, guess, jnp.int32(steps), optimizer)
        trajectory, verdict = plans.scheduled(spec, *plans.optimal_path(spec, found))
        return Plan(trajectory, verdict, jnp.int32(1), found.optimum.steps, found.optimum.converged, jnp.int32(0))

    return batching.each(one, initial.points, initial, spec)


def _control_points(initial: Trajectory, spans: int) -> Array:
    """Those of the same path with so many spans."""
    if len(initial.points) == spans + 1 and initial.bend is None:
        return jnp.asarray(initial.points)
    return spline.through(initial.path(np.linspace(0, 1, spans + 1)))
