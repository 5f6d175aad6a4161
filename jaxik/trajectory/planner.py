"""`plan`: from a start to a goal in one call, with a verdict."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxik._core import random
from jaxik._core.arguments import as_finite
from jaxik._core.compiled import jit_of_small_steps
from jaxik._core.derivatives import is_differentiated
from jaxik._core.pytrees import choose, data, pytree, replace
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.collision import Body, rows
from jaxik.dynamics import Payload
from jaxik.model import Model
from jaxik.solver import Status
from jaxik.tasks import Task
from jaxik.trajectory import arguments, batching, guesses, plans, quaternions
from jaxik.trajectory.arguments import Cost
from jaxik.trajectory.goal_configurations import AnyOf
from jaxik.trajectory.guesses import Guess
from jaxik.trajectory.motion_limits import MotionLimits
from jaxik.trajectory.multistart import Effort, Search
from jaxik.trajectory.plans import Plan
from jaxik.trajectory.route import Place, Places, Route, first_fault, places_of, requirements
from jaxik.trajectory.rules import Rules, World, as_rules, moving_coordinates, usable
from jaxik.trajectory.specification import Launch, Specification
from jaxik.trajectory.straight import Straight
from jaxik.trajectory.trajectory import Trajectory
from jaxik.trajectory.verdict import failed

_ENOUGH = 2e-3
_FEW_PIECES = 8  # on a link, as its own shapes or the hulls of its meshes are, and a cover of spheres is not


@pytree
class _Request:
    route: Route
    rules: Rules
    limits: MotionLimits
    launch: Launch | None
    costs: tuple[Cost, ...]
    comfort: ArrayField = data()
    initial: Guess | None


def plan(
    model: Model,
    start: ArrayLike,
    goal: Place | AnyOf,
    body: Body | None = None,
    scene: World = None,
    *,
    via: Sequence[Place] = (),
    hold: Task | Iterable[Task] = (),
    costs: Sequence[Cost] = (),
    retreat: Straight | None = None,
    approach: Straight | None = None,
    start_velocity: ArrayLike | None = None,
    start_acceleration: ArrayLike | None = None,
    initial: Trajectory | None = None,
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
    starts: int = 4,
    iterations: int = 60,
    rounds: int = 8,
    spans: int = 24,
    seed: Array | int = 0,
) -> Plan:
    """A short, smooth, collision-free trajectory from `start` (..., nq) to rest at `goal`.

    Batch axes of the start, goals, scene and limits broadcast. The result is a local optimum, as from `optimize`, and
    can be differentiated by every number in the arguments.

    Args:
        goal: A configuration (..., nq), a task or list of tasks to meet at the end, or `AnyOf` several.
        body, scene: The robot's collision model, and what it avoids besides itself, which may be `Moving`. Without a
            body nothing collides.
        via: Places to pass through in order, without stopping. Each is given like the goal.
        hold: Tasks to keep within their tolerances all the way, which the start and the goal must meet too.
        costs: Functions from one `Trajectory` to a number, which add to its length [rad]. A function's identity
            is compiled in; to pass it data, wrap it in `jax.tree_util.Partial`.
        retreat, approach: `Straight` moves of a tool, with which it starts and ends.
        start_velocity, start_acceleration: Those (..., nv) of a robot that is already moving.
        initial: An earlier trajectory. What is left of it after `start` is the first guess.
        joints: The names of the joints that may move; by default all.
        differential_drive: The name of a planar joint that cannot slide along its y axis.
        margin: The clearance [m] that is proven.
        comfort: How much more [m] the path keeps where there is room.
        max_velocity, max_acceleration: One number or (..., nv). The model's own speed limits hold too.
        max_jerk: Likewise. With it, acceleration is continuous.
        max_effort, payload: Likewise, for torques [N m] and forces [N]; and what the robot carries.
        optimizer: An optax optimiser to move each guess first, by sine waves [rad]. Its identity is compiled in.
        starts, iterations, rounds: The guesses of a round, the most steps for each, and the most such rounds. The first
            guess that is proven ends the search, but with `costs` its round is finished, and the cheapest kept.
        spans: Of the spline, from each place to the next. More suit a long or winding way.

    >>> import jaxik as jk
    >>> arm = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> result = plan(arm, [0.0, 0.0], [1.0, 0.5], max_velocity=1.0)
    >>> str(result), round(float(result.trajectory.duration), 1)
    ('success', 1.1)
    """
    arguments.check_counts(starts=(starts, 1), iterations=(iterations, 1), rounds=(rounds, 1), spans=(spans, 4))
    arguments.check_optimizer(optimizer)
    rules = as_rules(model, body, scene, margin, hold, differential_drive)
    route = Route.of(model, start, via, goal, retreat, approach)
    launch = arguments.as_launch(rules, start_velocity, start_acceleration, None)
    guess = None
    if initial is not None:
        initial = arguments.as_trajectory(model, initial, "initial")
        guess = guesses.remainder(initial, route.start, spans * route.legs, launch is not None)
    limits = MotionLimits.of(model, max_velocity, max_acceleration, max_jerk, max_effort, payload)
    comfort = as_finite(comfort, (), "comfort", positive=True)
    request = _Request(route, rules, limits, launch, arguments.as_costs(costs), comfort, guess)
    effort = Effort(optimizer, starts, iterations, rounds, spans)
    solver = functools.partial(_plan, effort, moving_coordinates(model, joints), batching.one_seed(seed))
    return batching.in_parallel(solver, request)


@jit_of_small_steps(static_argnums=(0, 1))
def _plan(effort: Effort, moving: tuple[bool, ...], seed: Array, request: _Request) -> Plan:
    return batching.each(functools.partial(_plan_one, effort, moving, seed), request.route.start, request)


def _plan_one(effort: Effort, moving: tuple[bool, ...], seed: Array, request: _Request) -> Plan:
    request = replace(request, rules=request.rules.locked(moving, request.route.start))
    fixed = jax.lax.stop_gradient(request)
    earlier_end = None if fixed.initial is None else fixed.initial.points[-1]
    places = places_of(fixed.route, fixed.rules, fixed.comfort, seed, earlier_end)
    fault, clearance = first_fault(fixed.rules, places)
    fault = failed(fault, ~usable((fixed.route, fixed.launch, fixed.costs, fixed.comfort)), Status.INVALID)

    room = fixed.rules.room(clearance)
    specification = functools.partial(_specification, effort.spans, places, room)
    choosing = fixed.route.legs - 1 - (fixed.route.approach is not None)
    search = Search(functools.partial(specification, fixed), places, choosing, fixed.initial, effort)
    found = search.run(random.mixed(0, seed), fault.success, _enough(request))

    spec = specification(request, found.way, found.number)
    path, verdict = plans.optimal_path(spec, found.attempt)
    trajectory, verdict = plans.scheduled(spec, path, choose(fault.success, verdict, fault))
    rounds = -(-found.attempts // effort.starts)
    return Plan(trajectory, verdict, rounds, found.steps, found.attempt.optimum.converged, places.choice[found.way])


def _enough(request: _Request) -> Array | float:
    """The share of the cost that is not worth more steps.

    Where many spheres come near and go, the last thousandths take half of all the steps. A derivative needs them.
    """
    body = request.rules.body
    if body is None or rows.most_pieces(body) <= _FEW_PIECES or request.comfort.dtype == jnp.float64:
        return 0.0
    return jnp.where(is_differentiated(request), 0, _ENOUGH)


def _specification(
    spans: int, places: Places, room: Array, request: _Request, way: Array, number: Array
) -> Specification:
    """What is optimised for one way through the places, in the attempt of this `number`.

    Later attempts take obstacles to be thicker, so that samples cannot step over a thin one: by the comfort for each
    attempt, as far as the ends leave `room`. The first two do not, nor does every third after them, which may have to
    find a narrow passage.
    """
    route = request.route
    model = request.rules.model
    end = route.stops[-1].q
    if end is not None:
        end = quaternions.aligned(quaternions.places_in(model), arguments.snapped(model, end)[None], places.q[0, -1:])[
            0
        ]
    spec = Specification(
        rules=request.rules,
        limits=request.limits,
        start=arguments.snapped(model, route.start),
        end=end,
        launch=request.launch,
        requirements=requirements(route, model, places.choice[way], spans * route.legs),
        costs=request.costs,
        comfort=request.comfort,
        padding=0.0,
        room=room,
        spans=spans * route.legs,
        legs=route.legs,
    )
    padded = (number > 1) & (number % 3 != 1)
    return replace(spec, padding=jnp.where(padded, jnp.minimum(number * spec.comfort, room - spec.spare), 0))
