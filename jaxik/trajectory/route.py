"""The places that a plan must visit: as configurations to start a search from, and as what an optimum must meet."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxik._core.arguments import expect
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace
from jaxik._core.typing import Array, ArrayField, ArrayLike, OptionalField
from jaxik.collision import contact
from jaxik.collision.moving import scene_at
from jaxik.kinematics import fk
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver import Status
from jaxik.solver.problem import checked
from jaxik.spatial import Pose
from jaxik.tasks import Posture, Task
from jaxik.trajectory import holding, quaternions, straight
from jaxik.trajectory.arguments import snapped
from jaxik.trajectory.continuous_collision import ROUNDING
from jaxik.trajectory.goal_configurations import AnyOf, Options, chosen, free_solutions, goal_configurations
from jaxik.trajectory.rules import Rules
from jaxik.trajectory.specification import Requirement
from jaxik.trajectory.straight import Straight
from jaxik.trajectory.verdict import Verdict, failed, no_contact, passed

Place: TypeAlias = ArrayLike | Task | Sequence[Task]

_SAME_BRANCH = 1.5  # [rad], within which the two ends of a straight move count as being on one branch
_PASSING = 1e-4  # [rad or m] from a via point that is given as a configuration


@pytree
class _Stop:
    """A place on the way, as a configuration or as tasks."""

    q: OptionalField = data(None)
    tasks: tuple[Task, ...] | AnyOf


@pytree
class Route:
    """From a start by some stops, of which the last is the goal. Each ends a leg, and a straight move is a leg too."""

    start: ArrayField = data(None)
    stops: tuple[_Stop, ...]
    retreat: Straight | None
    approach: Straight | None

    @staticmethod
    def of(
        model: Model,
        start: ArrayLike,
        via: Sequence[Place],
        goal: Place | AnyOf,
        retreat: Straight | None,
        approach: Straight | None,
    ) -> "Route":
        """The checked route for a caller's arguments."""
        for what, move in ("retreat", retreat), ("approach", approach):
            if move is not None:
                expect(move, Straight, what, 'write trajectory.Straight("tool", [0, 0, 0.1])')
                model.topology.index(move.frame)
        if any(isinstance(place, AnyOf) for place in via):
            raise JaxikError("only the goal can be an AnyOf; plan to it first, and on from there")
        stops = (*(_stop(model, place, "each via point") for place in via), _stop(model, goal, "goal"))
        return Route(as_configuration(model, start, "start"), stops, retreat, approach)

    @property
    def legs(self) -> int:
        """How many parts the path has."""
        return len(self.stops) + (self.retreat is not None) + (self.approach is not None)

    def end_pose(self, model: Model, choice: Array) -> Pose:
        """Where the approach ends, for the candidates `choice` (...)."""
        assert self.approach is not None
        goal = self.stops[-1]
        if goal.q is None:
            return straight.goal_pose(self.approach, chosen(goal.tasks, choice))
        return fk(model, goal.q, self.approach.frame)


class Places(NamedTuple):
    """Ways to visit a route, best first. They differ only in the goal and where its approach begins.

    Attributes:
        q: For each way (k, legs + 1, nq): the start, and the end of each leg.
        choice: The candidate (k,) that each ends at.
        reached: Whether (legs + 1,) a free configuration was found for each place.
    """

    q: Array
    choice: Array
    reached: Array


def places_of(route: Route, rules: Rules, comfort: Array, seed: Array, earlier_end: Array | None) -> Places:
    """Configurations for the route, each near the one before. The goal is near the `earlier_end` if there is one."""
    model = rules.model
    stops = route.stops
    if route.retreat is not None:
        away = straight.far_end(route.retreat, fk(model, route.start, route.retreat.frame), 1)
        stops = (_Stop(None, (away,)), *stops)
    visited = [_only(snapped(model, route.start))]
    for stop in stops:
        last = stop is stops[-1]
        near = earlier_end if last and earlier_end is not None else visited[-1].q[0]
        if stop.q is None:
            options, rank, errors = goal_configurations(rules, stop.tasks, near, comfort, seed)
        else:
            options = _only(
                quaternions.aligned(quaternions.places_in(model), snapped(model, stop.q)[None], near[None])[0]
            )
            rank = errors = jnp.zeros(1, near.dtype)
        if last and route.approach is not None:
            options = _approached(route, rules, options, seed)
        options = options.best(rank, errors)
        visited.append(options if last else jax.tree.map(lambda x: x[:1], options))
    *before, goals = visited
    ends = jnp.split(goals.q, 1 + (route.approach is not None), 1)
    q = jnp.stack(jnp.broadcast_arrays(*(options.q for options in before), *ends), 1)
    return Places(q, goals.choice, jnp.stack([options.found[0] for options in (*before, *[goals] * len(ends))]))


def requirements(route: Route, model: Model, choice: Array, spans: int) -> tuple[Requirement, ...]:
    """What a path of so many `spans` in all must meet, for this `choice` of goal."""
    legs = route.legs
    needs = []

    def need(tasks: tuple[Task, ...], first: int, last: int, exact: bool = True) -> None:
        needs.append(replace(Requirement.between(tasks, first / legs, last / legs, spans), exact=exact))

    *vias, goal = route.stops
    for leg, stop in enumerate(vias, 1 + (route.retreat is not None)):
        need(chosen(stop.tasks, choice) if stop.q is None else (Posture(stop.q, tolerance=_PASSING),), leg, leg)
    if goal.q is None:
        need(chosen(goal.tasks, choice), legs, legs)
    if route.retreat is not None:
        pose = fk(model, route.start, route.retreat.frame)
        need((straight.far_end(route.retreat, pose, 1),), 1, 1, exact=False)
        need((straight.on_line(route.retreat, pose, 1),), 0, 1, exact=False)
    if route.approach is not None:
        pose = route.end_pose(model, choice)
        need((straight.far_end(route.approach, pose, -1),), legs - 1, legs - 1, exact=False)
        need((straight.on_line(route.approach, pose, -1),), legs - 1, legs, exact=False)
    return tuple(needs)


def first_fault(rules: Rules, places: Places) -> tuple[Verdict, Array]:
    """The first fault at a place of the best way, which no path can mend; and the least clearance at any of them.

    Obstacles that move count only at the start.
    """
    model = rules.model
    q = places.q[0]
    nearest = no_contact(len(q), q.dtype)
    if rules.body is not None:
        nearest = contact(model, q, rules.body, rules.scene)
    if rules.body is not None and rules.moving:
        first = contact(model, q[0], rules.body, scene_at(rules.scene, rules.moving, jnp.zeros((), q.dtype)))
        nearest = jax.tree.map(lambda own, others: others.at[0].set(own), first, nearest)
    missed = holding.excess(model, q, rules.hold) if rules.holds else jnp.zeros_like(q)
    beyond = jnp.maximum(model.lower[None] - q, q - model.upper[None])

    def at(k: Array) -> Verdict:
        verdict = passed(model, nearest[k], k.astype(q.dtype) / (len(q) - 1))
        verdict = failed(verdict, missed[k].max() > 0, Status.TASK_MISSED, culprit=missed[k].argmax())
        collides = jnp.where(k == 0, Status.START_COLLIDES.value, Status.GOAL_COLLIDES.value)
        verdict = failed(verdict, verdict.clearance < rules.margin + ROUNDING, collides)
        verdict = failed(verdict, beyond[k].max() > 0, Status.JOINT_LIMIT, culprit=beyond[k].argmax())
        verdict = failed(verdict, ~places.reached[k], Status.OUT_OF_REACH)
        return failed(verdict, ~jnp.isfinite(q[k]).all() | jnp.isnan(verdict.clearance), Status.INVALID)

    verdicts = jax.vmap(at)(jnp.arange(len(q)))
    return verdicts[verdicts.success.argmin()], nearest.distance.min()


def _stop(model: Model, place: Place | AnyOf, what: str) -> _Stop:
    if isinstance(place, AnyOf):
        return _Stop(None, place)
    if isinstance(place, Task) or (isinstance(place, list | tuple) and any(isinstance(x, Task) for x in place)):
        return _Stop(None, checked(model, place))
    if isinstance(place, Pose):
        raise JaxikError(f"{what} must be a configuration or tasks; for a pose, pass jaxik.Reach(frame, pose=...)")
    return _Stop(as_configuration(model, place, what), ())


def _only(q: Array) -> Options:
    return Options(q[None], jnp.zeros(1, jnp.int32), jnp.ones(1, bool))


def _approached(route: Route, rules: Rules, goals: Options, seed: Array) -> Options:
    """The goals (k, 2 nq), each behind the configuration from which it is approached, if there is one on its branch."""
    assert route.approach is not None
    before = straight.far_end(route.approach, route.end_pose(rules.model, goals.choice), -1)
    found = free_solutions(rules, (before,), goals.q, jnp.zeros(len(goals.q), goals.q.dtype), seed)
    near = abs(found.q - goals.q).max(1) < _SAME_BRANCH
    return Options(jnp.concatenate([found.q, goals.q], 1), goals.choice, goals.found & found.success & near)
