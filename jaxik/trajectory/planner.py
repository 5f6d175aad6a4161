"""`plan`: from a start to a goal in one call, with a verdict."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import random
from jaxik._core.arguments import as_finite
from jaxik._core.batches import Record
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import choose, data, pytree, replace
from jaxik._core.typing import Array, ArrayField, ArrayLike, OptionalField
from jaxik.collision import Body, contact
from jaxik.collision.obstacles import Obstacles
from jaxik.dynamics import Payload
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver import Status
from jaxik.solver.problem import checked
from jaxik.spatial import Pose
from jaxik.tasks import Task
from jaxik.trajectory import batching, holding
from jaxik.trajectory.continuous_collision import ROUNDING
from jaxik.trajectory.goal_configurations import goal_configurations
from jaxik.trajectory.motion_limits import MotionLimits
from jaxik.trajectory.multistart import Effort, Search
from jaxik.trajectory.rules import Rules, as_rules, moving_coordinates, no_nan
from jaxik.trajectory.trajectory import Trajectory
from jaxik.trajectory.verdict import Verdict, failed, failed_at_worst, no_contact, passed

Place: TypeAlias = ArrayLike | Task | Sequence[Task]

_ON_LIMIT = 8  # [eps]: a limit that a caller rounded, and that `limits.inward` moved by 2 more, is within this


@pytree
class Plan(Record):
    """A timed trajectory and the verdict on it. Without `success` it is the best found, and must not be run.

    Attributes:
        rounds, iterations: How many (...) rounds of starts, and steps in all, were spent.
    """

    trajectory: Trajectory
    verdict: Verdict
    rounds: ArrayField = data()
    iterations: ArrayField = data()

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


def scheduled(
    model: Model, limits: MotionLimits, points: Array, verdict: Verdict, rates: Array | None = None
) -> tuple[Trajectory, Verdict]:
    """One path with its timing, and its verdict with the time. A path too heavy to hold at rest cannot be timed."""
    trajectory, overload = limits.timed(model, points, rates)
    if overload is not None:
        progress = jnp.linspace(0, 1, len(overload), dtype=points.dtype)
        verdict = failed_at_worst(verdict, overload, Status.EFFORT_LIMIT, progress)
    verdict = failed(verdict, ~jnp.isfinite(trajectory.duration) | ~no_nan(limits), Status.INVALID)
    return trajectory, replace(verdict, time=trajectory.time_at(verdict.progress))


@pytree
class _Stop:
    """A place on the way, as a configuration or as tasks."""

    q: OptionalField = data(None)
    tasks: tuple[Task, ...]


@pytree
class _Request:
    start: ArrayField = data(None)
    stops: tuple[_Stop, ...]
    comfort: ArrayField = data()
    costs: tuple[Callable[[Trajectory], Array], ...]


def plan(
    model: Model,
    start: ArrayLike,
    goal: Place,
    body: Body | None = None,
    scene: Obstacles = None,
    *,
    via: Sequence[Place] = (),
    hold: Task | Iterable[Task] = (),
    costs: Sequence[Callable[[Trajectory], Array]] = (),
    joints: Sequence[str] | None = None,
    margin: ArrayLike = 0.0,
    comfort: ArrayLike = 0.02,
    max_velocity: ArrayLike | None = None,
    max_acceleration: ArrayLike = 10.0,
    max_jerk: ArrayLike | None = None,
    max_effort: ArrayLike | None = None,
    payload: Payload | Sequence[Payload] | None = None,
    optimizer: Any = None,
    starts: int = 4,
    iterations: int = 60,
    rounds: int = 8,
    spans: int = 24,
    seed: Array | int = 0,
) -> Plan:
    """A short, smooth, collision-free trajectory from rest at `start` (..., nq) to rest at `goal`.

    Batch axes of the start, goals, scene and limits broadcast, and each problem stops as soon as it is solved.

    Args:
        goal: A configuration (..., nq), or a task or list of tasks to meet at the end.
        body, scene: The robot's collision model, and what it avoids besides itself. Without a body nothing collides.
        via: Places to pass through in order, without stopping. Each is given like the goal.
        hold: Tasks to keep within their tolerances all the way, which the start and the goal must meet too.
        costs: Functions from one untimed `Trajectory` to a number, which add to its length [rad]. A function's identity
            is compiled in; to pass it data, wrap it in `jax.tree_util.Partial`.
        joints: The names of the joints that may move; by default all.
        margin: The clearance [m] that is proven.
        comfort: How much more [m] the path keeps where there is room.
        max_velocity, max_acceleration: One number or (..., nq). The model's own speed limits hold too.
        max_jerk: Likewise. With it, acceleration is continuous.
        max_effort, payload: Likewise, for torques [N m] and forces [N]; and what the robot carries.
        optimizer: Any optax optimiser; its identity is compiled in. Its variables are coefficients [rad] of sine modes.
        starts, iterations, rounds: Paths optimised at once, the most steps for them, and the most such rounds.
        spans: Of the spline, from each place to the next. More suit a long or winding way.

    >>> import jaxik as jk
    >>> arm = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> result = plan(arm, [0.0, 0.0], [1.0, 0.5], max_velocity=1.0)
    >>> str(result), round(float(result.trajectory.duration), 1)
    ('success', 1.1)
    """
    counts = ("starts", starts, 1), ("iterations", iterations, 1), ("rounds", rounds, 1), ("spans", spans, 4)
    for name, count, least in counts:
        if not isinstance(count, int | np.integer) or count < least:
            raise JaxikError(f"{name} must be a whole number, at least {least}")
    as_finite(comfort, (), "comfort", positive=True)
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise JaxikError("optimizer must be an optax optimiser, such as optax.adam(0.05)")
    costs = [costs] if callable(costs) else costs
    if not all(map(callable, costs)):
        raise JaxikError("each of costs must be a function from a Trajectory to a number")
    extra = tuple(cost if isinstance(cost, jax.tree_util.Partial) else jax.tree_util.Partial(cost) for cost in costs)
    stops = (*(_stop(model, place, "each via point") for place in via), _stop(model, goal, "goal"))
    request = _Request(as_configuration(model, start, "start"), stops, comfort, extra)
    rules = as_rules(model, body, scene, margin, hold)
    limits = MotionLimits.of(model, max_velocity, max_acceleration, max_jerk, max_effort, payload)
    effort = Effort(optimizer, starts, iterations, rounds, spans)
    solver = functools.partial(_plan, effort, moving_coordinates(model, joints), batching.one_seed(seed))
    return batching.in_turn(solver, request, rules, limits)


def _stop(model: Model, place: Place, what: str) -> _Stop:
    if isinstance(place, Task) or (isinstance(place, list | tuple) and any(isinstance(x, Task) for x in place)):
        return _Stop(None, checked(model, place))
    if isinstance(place, Pose):
        raise JaxikError(f"{what} must be a configuration or tasks; for a pose, pass jaxik.Reach(frame, pose=...)")
    return _Stop(as_configuration(model, place, what), ())


@jit(static_argnums=(0, 1))
def _plan(
    effort: Effort, moving: tuple[bool, ...], seed: Array, request: _Request, rules: Rules, limits: MotionLimits
) -> Plan:
    one = functools.partial(_plan_one, effort, moving, seed)
    return batching.each(one, request.start, *jax.lax.stop_gradient((request, rules, limits)))


def _plan_one(
    effort: Effort, moving: tuple[bool, ...], seed: Array, request: _Request, rules: Rules, limits: MotionLimits
) -> Plan:
    rules = rules.locked(moving, request.start)
    legs = len(request.stops)
    options = [request.start[None]]
    reached = [jnp.bool_(True)]
    for stop in request.stops:
        if stop.q is None:
            choices, found = goal_configurations(rules, stop.tasks, options[-1][0], request.comfort, seed)
        else:
            choices = stop.q[None]
            found = jnp.bool_(True)
        options.append(choices)
        reached.append(found)
    # One row for the start and for each via point, then all the choices for the goal.
    places = snapped(rules.model, jnp.concatenate([*(choices[:1] for choices in options[:-1]), options[-1]]))
    fault, clearance = _at_places(rules, places, jnp.stack(reached))
    fault = failed(fault, ~no_nan(request), Status.INVALID)

    search = Search(rules, places[:legs], places[legs:], clearance, request.comfort, request.costs, effort)
    path = search.run(random.mixed(0, seed), fault.success)
    verdict = choose(fault.success, path.verdict, fault)
    return Plan(*scheduled(rules.model, limits, path.points, verdict), path.rounds, path.steps)


def _at_places(rules: Rules, places: Array, reached: Array) -> tuple[Verdict, Array]:
    """The first fault at a place that must be visited, which no path can mend, and the least clearance at any."""
    model = rules.model
    count = len(reached)
    nearest = no_contact(len(places), places.dtype)
    if rules.body is not None:
        nearest = contact(model, places, rules.body, rules.scene)
    missed = holding.excess(model, places, rules.hold) if rules.holds else jnp.zeros_like(places)
    beyond = jnp.maximum(model.lower[None] - places, places - model.upper[None])

    def at(k: Array) -> Verdict:
        verdict = passed(model, nearest[k], k.astype(places.dtype) / (count - 1))
        verdict = failed(verdict, missed[k].max() > 0, Status.TASK_MISSED, culprit=missed[k].argmax())
        collides = jnp.where(k == 0, Status.START_COLLIDES.value, Status.GOAL_COLLIDES.value)
        verdict = failed(verdict, verdict.clearance < rules.margin + ROUNDING, collides)
        verdict = failed(verdict, beyond[k].max() > 0, Status.JOINT_LIMIT, culprit=beyond[k].argmax())
        verdict = failed(verdict, ~reached[k], Status.OUT_OF_REACH)
        return failed(verdict, ~jnp.isfinite(places[k]).all() | jnp.isnan(verdict.clearance), Status.INVALID)

    verdicts = jax.vmap(at)(jnp.arange(count))
    return verdicts[verdicts.success.argmin()], nearest.distance.min()


def snapped(model: Model, q: Array) -> Array:
    """Configurations (m, nq), with those that lie on a limit but for rounding moved just inside it."""
    inside = jnp.clip(q, *(bound[None] for bound in space.bounds(model, q.dtype)))
    return jnp.where(abs(inside - q) <= _ON_LIMIT * jnp.finfo(q.dtype).eps * jnp.maximum(abs(q), 1), inside, q)
