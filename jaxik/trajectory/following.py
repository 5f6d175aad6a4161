"""`follow`: a trajectory along a path of tasks, such as a tool's poses, on one branch of the inverse kinematics."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_finite
from jaxik._core.batches import core_ranks, shape_of
from jaxik._core.compiled import jit_of_small_steps
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast, choose, float_dtype, replace
from jaxik._core.typing import AnyArray, Array, ArrayLike
from jaxik.collision import Avoid, Body
from jaxik.collision.obstacles import Obstacles
from jaxik.dynamics import Payload
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver import Solution, Status
from jaxik.solver.options import Options
from jaxik.solver.problem import checked
from jaxik.solver.solve import solved
from jaxik.spatial import rotations
from jaxik.tasks import Task, protocol
from jaxik.trajectory import batching, holding, newton, plans, quaternions, spline, tool_speed
from jaxik.trajectory.arguments import snapped
from jaxik.trajectory.goal_configurations import goal_configurations
from jaxik.trajectory.motion_limits import MotionLimits
from jaxik.trajectory.objective import Objective
from jaxik.trajectory.plans import Plan
from jaxik.trajectory.rules import Rules, as_rules, moving_coordinates, usable
from jaxik.trajectory.sampling import Variables
from jaxik.trajectory.specification import Requirement, Specification
from jaxik.trajectory.spline import Spline
from jaxik.trajectory.trajectory import spline_of
from jaxik.trajectory.verdict import failed, judge

_JUMP = 0.5  # [rad] from one knot to the next: far more than following takes, and less than a change of branch
_TIGHT = (2e-5, 2e-4)  # [m], [rad], at knots, whatever the tasks' tolerances
_SPARE = 5e-4  # [m] beyond the margin at knots, for the path between them
_CHECKS = 4  # samples on each span
_RINGING = 8  # spans ahead of a jump that it disturbs: its effect falls by 3.7 with each
_COMFORT = 5e-3  # [m] beyond the margin, that a redundant arm keeps where it can
_STEPS = 200  # of the optimiser
_KNOT_STEPS = 30  # of the solver, which starts from the knot before


def follow(
    model: Model,
    start: ArrayLike | None,
    tasks: Task | Sequence[Task],
    body: Body | None = None,
    scene: Obstacles = None,
    *,
    joints: Sequence[str] | None = None,
    margin: ArrayLike = 0.0,
    deviation: ArrayLike = (2e-3, 2e-2),
    max_velocity: ArrayLike | None = None,
    max_acceleration: ArrayLike = 10.0,
    max_jerk: ArrayLike | None = None,
    max_effort: ArrayLike | None = None,
    payload: Payload | Sequence[Payload] | None = None,
    speed: ArrayLike | None = None,
    spans: int = 128,
    seed: Array | int = 0,
) -> Plan:
    """A timed trajectory that meets `tasks` at each of their waypoints, and moves straight from one to the next.

    A redundant robot takes the shortest such path, as from `optimize`, and so gets out of the way of a limit in time.
    It never changes branch: where it would have to, the verdict says so. For a batch of paths, use `jax.vmap`.

    Args:
        start: A configuration (nq,) that meets the first waypoint, or None to choose a branch that lasts.
        tasks: With one batch axis, of two or more waypoints. Quaternions are interpolated along the short arc.
        deviation: How far, in (metres, radians), the tasks may pass their tolerances between waypoints.
        speed: The steady speed [m/s] of the first `Reach` that has a position. By default it is as fast as allowed.
        spans: Of the spline, at least. More keep closer to sharp corners. The rest is as in `plan`.
    """
    tasks = checked(model, tasks)
    rules = as_rules(model, body, scene, margin, (), None)
    if rules.moving:
        raise JaxikError("follow takes obstacles that stand still; use optimize with at= for those that move")
    shape = shape_of(tasks)
    if len(shape) != 1 or shape[0] < 2:
        raise JaxikError(f"the tasks need one batch axis, of two or more waypoints, but their batch shape is {shape}")
    start = None if start is None else as_configuration(model, start, "start")
    limits = MotionLimits.of(model, max_velocity, max_acceleration, max_jerk, max_effort, payload)
    speed = None if speed is None else as_finite(speed, (), "speed", positive=True)
    if (start is not None and start.ndim > 1) or shape_of((rules, limits)) or shape_of(speed, 0):
        raise JaxikError("follow takes one start, model and scene; for a batch, use jax.vmap")
    deviation = as_array(deviation, (2,), "deviation, in metres and radians,")
    settings = shape[0], -(-max(spans, 4) // (shape[0] - 1)), moving_coordinates(model, joints)
    return _follow(*settings, start, tasks, rules, limits, deviation, speed, batching.one_seed(seed))


@jit_of_small_steps(static_argnums=(0, 1, 2))
def _follow(count: int, per_leg: int, moving: tuple[bool, ...], *arguments: Any) -> Plan:
    start, tasks, rules, limits, deviation, speed, seed = cast(arguments, float_dtype(arguments[:2]))
    near = rules.model.home if start is None else snapped(rules.model, start)
    mobile = (rules.model.mobility > 0)[space.velocity_index(rules.model.topology)]
    rules = rules.locked(np.array(moving) & mobile, near)
    fixed = jax.lax.stop_gradient((near, tasks, rules, deviation))
    points, own, steps = _best_branch(count, per_leg, start is not None, *fixed, seed)

    places = np.arange(len(points)) / per_leg
    spec = Specification(
        rules=rules,
        limits=limits,
        start=None if start is None else near,
        end=None,
        launch=None,
        requirements=(Requirement(_tight(_between(tasks, count, places)), tuple(places / (count - 1))),),
        costs=(),
        comfort=jnp.asarray(_COMFORT, near.dtype),
        padding=0.0,
        room=np.inf,
        spans=len(points) - 1,
        legs=1,
    )
    objective = Objective(jax.lax.stop_gradient(spec))
    guess = objective.placed(Variables(points, jnp.zeros(0, near.dtype)))
    optimum = newton.minimise(objective, guess, jnp.where(own.status == Status.OUT_OF_REACH.value, 0, _STEPS), stage=1)
    # Where the tasks cannot be followed, the branch shows best how far they can.
    follows = ~_faults(fixed[2].model, fixed[1], count, fixed[3], Spline(optimum.x.rows))[0].any()
    optimum = optimum._replace(x=choose(follows, optimum.x, guess))
    found = plans.Attempt(optimum, *judge(objective.spec.rules, objective.trajectory(optimum.x)))
    path, verdict = plans.optimal_path(spec, found)

    valid = (verdict.status != Status.INVALID.value) & usable((tasks, speed))
    # A miss is blamed on the obstacle that caused it, if the path touches one.
    excused = (verdict.status == Status.COLLISION.value) & (own.status != Status.OUT_OF_REACH.value)
    verdict = failed(verdict, (own.status != Status.SUCCESS.value) & ~follows & ~excused, *own)
    verdict = failed(verdict, ~valid, Status.INVALID)
    rates = None if speed is None else tool_speed.rates(rules.model, tasks, spline_of(path), speed)
    trajectory, verdict = plans.scheduled(spec, path, verdict, rates)
    verdict = verdict if rates is None else tool_speed.judged(trajectory, rates, verdict)
    return Plan(trajectory, verdict, jnp.int32(1), steps + optimum.steps, follows & optimum.converged, jnp.int32(0))


class _Fault(NamedTuple):
    """The first place at which a branch does not follow its tasks, as in a `Verdict`."""

    status: Array
    progress: Array
    culprit: Array


def _best_branch(
    count: int,
    per_leg: int,
    started: bool,
    near: Array,
    tasks: tuple[Task, ...],
    rules: Rules,
    deviation: Array,
    seed: Array,
) -> tuple[Array, _Fault, Array]:
    """The points, fault and steps of the branch that lasts longest; among those a free one, and then the shortest."""
    firsts = near[None]
    reached = jnp.bool_(True)
    if not started:
        options, *ranks = goal_configurations(rules, _between(tasks, count, 0.0), near, 4 * _SPARE, seed)
        firsts = options.best(*ranks).q
        reached = options.found.any()
    branches, steps = _track(rules, tasks, count, per_leg, firsts)

    paths = Spline(
        jnp.clip(*jnp.broadcast_arrays(jax.vmap(spline.through)(branches), *space.bounds(rules.model, near.dtype)))
    )
    fault, culprit = jax.vmap(functools.partial(_faults, rules.model, tasks, count, deviation))(paths)
    lasts = jnp.where(fault.any(1), (fault != 0).argmax(1), fault.shape[1])
    lengths = jnp.linalg.norm(jnp.diff(branches, axis=1), axis=-1).sum(1)
    best = jnp.lexsort((lengths, ~rules.free(branches, _SPARE / 2).all(1), -lasts))[0]
    at = jnp.where(reached, (fault[best] != 0).argmax(), 0)
    status = jnp.where(reached, fault[best, at], Status.OUT_OF_REACH.value)
    return (
        paths.points[best],
        _Fault(status, at / (fault.shape[1] - 1), jnp.where(reached, culprit[best, at], -1)),
        steps[best],
    )


def _faults(model: Model, tasks: tuple[Task, ...], count: int, deviation: Array, path: Spline) -> tuple[Array, Array]:
    """At samples along a branch: the status or 0, and the joint or task that is to blame."""
    spans = path.spans
    per_leg = spans // (count - 1)
    ticks = np.arange(_CHECKS * spans + 1)
    slack = jnp.where((ticks % (_CHECKS * per_leg) == 0)[:, None], 0, deviation[None])
    along = _between(tasks, count, ticks / (_CHECKS * per_leg))
    q = quaternions.unit(quaternions.places_in(model), path.at(ticks / (_CHECKS * spans)))
    missed = holding.excess(model, q, along, slack)
    # A spline rings ahead of a jump, so the misses just before one are put down to it.
    moves = jnp.pad(abs(jnp.diff(q[::_CHECKS], axis=0)), ((0, _RINGING), (0, 0)))
    moves = jnp.stack([moves[ticks // _CHECKS + ahead] for ahead in range(_RINGING)]).max(0)
    jumps = moves.max(1) > _JUMP
    misses = ~(missed.max(1) <= 0)
    fault = jnp.where(jumps & (ticks > 0), Status.JUMP.value, Status.TASK_MISSED.value) * misses
    return fault, jnp.where(fault == Status.JUMP.value, moves.argmax(1), missed.argmax(1))


def _track(rules: Rules, tasks: tuple[Task, ...], count: int, per_leg: int, firsts: Array) -> tuple[Array, Array]:
    """The knots (k, spans + 1, nq) that follow from each of `firsts` (k, nq), and the solver's steps (k,)."""

    def advance(q: Array, place: Array) -> tuple[Array, tuple[Array, Array]]:
        found = _knot(rules, _between(tasks, count, place), q)
        return found.q, (found.q, found.iterations)

    places = np.arange(1, (count - 1) * per_leg + 1, dtype=firsts.dtype) / per_leg
    knots, steps = jax.lax.scan(advance, firsts, jnp.asarray(places))[1]
    return jnp.concatenate([firsts[None], knots]).swapaxes(0, 1), steps.sum(0)


def _knot(rules: Rules, tasks: tuple[Task, ...], q: Array) -> Solution:
    """The solution from `q` (..., nq), to rounding: errors that differ from knot to knot make the spline ripple."""
    avoid = [] if rules.body is None else [Avoid(rules.body, rules.scene, rules.margin + _SPARE, priority=0)]
    options = Options(warm=True, thorough=True, iterations=_KNOT_STEPS)
    return solved(rules.model, checked(rules.model, [*_tight(tasks), *avoid]), q, options, "auto")


def _tight(tasks: tuple[Task, ...]) -> tuple[Task, ...]:
    return tuple(task if protocol.is_preference(task) else replace(task, tolerance=_TIGHT) for task in tasks)


def _between(tasks: tuple[Task, ...], count: int, place: AnyArray | float) -> tuple[Task, ...]:
    """The tasks at `place` (...), which counts their `count` waypoints from 0 and may fall between two.

    Each number is `a + share (b - a)` for its values at those two, and each quaternion their slerp.
    """
    before = jnp.clip(jnp.floor(place), 0, count - 2).astype(jnp.int32)

    def mixed(path: tuple[Any, ...], leaf: Array, rank: int) -> Array:
        if np.ndim(leaf) == rank:
            return leaf
        leaf = jnp.broadcast_to(leaf, (count, *leaf.shape[1:]))
        a = leaf[before]
        b = leaf[before + 1]
        share = jnp.asarray(place - before, float_dtype(leaf))
        if getattr(path[-1], "name", None) == "quat":
            return rotations.slerp(a, b, share.reshape(share.shape + (1,) * (rank - 1)))
        share = share.reshape(share.shape + (1,) * rank)
        return jnp.where(a == b, a, a + share * (b - a)) if jnp.issubdtype(a.dtype, jnp.floating) else a

    leaves, structure = jax.tree.flatten_with_path(tasks)
    return jax.tree.unflatten(
        structure, [mixed(path, leaf, rank) for (path, leaf), rank in zip(leaves, core_ranks(tasks), strict=True)]
    )
