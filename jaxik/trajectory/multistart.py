"""The multi-start search for one path: rounds of seeding, optimising and judging, until a path is proven."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import random
from jaxik._core.typing import Array
from jaxik.collision import distances
from jaxik.kinematics import space
from jaxik.spatial import rotations
from jaxik.trajectory import costs, holding, rrt_connect, spline
from jaxik.trajectory.optimise import Candidate, default_optimizer, optimise
from jaxik.trajectory.rules import Rules
from jaxik.trajectory.trajectory import Trajectory
from jaxik.trajectory.verdict import Verdict, judge

# Tuned weights, against a path's length; see `_objective`. Those of distances are for lengths in units of the comfort.
_BENDING = 0.002
_INTRUSION = 2.4
_CONTACT = 4.0
_SPARE = 0.1  # of the comfort, which samples keep beyond the margin so that the path between them is likely to be free
_ROUGHLY = (0.03, 0.1)  # [m], [rad], by which a sampled path may miss the tasks that are held
_CONTACT_ZONE = 1.5  # times the spare clearance, so that the gradient goes on a little into the feasible set
_SHORT_LEG = 0.1  # [rad], which keeps the bending of a leg that goes nowhere from counting without bound
_END_FOCUS = 0.7  # by which samples crowd towards the ends of a leg; they stay in order up to 1
_GUARD = 1e-9  # keeps a divisor from zero
# Random bends [rad] that make a seed differ from an equal one: large for a straight line, which must find another way
# round, and small for a sampled path, which has one.
_LINE_SPREAD = 0.9
_SAMPLED_SPREAD = 0.35


class Effort(NamedTuple):
    """What is compiled into a search; see `plan`."""

    optimizer: Any
    starts: int
    steps: int
    rounds: int
    spans: int


class Found(NamedTuple):
    """Control points (n, nq), their verdict, and the rounds and optimiser steps that were spent."""

    points: Array
    verdict: Verdict
    rounds: Array
    steps: Array


class Search:
    """One problem.

    Args:
        stops: Where each leg of the path starts (legs, nq).
        goals: Where the last may end (k, nq), best first.
        clearance: The least clearance [m] at all of those. The path cannot be asked to keep more.
    """

    def __init__(
        self,
        rules: Rules,
        stops: Array,
        goals: Array,
        clearance: Array,
        comfort: Array,
        extra: tuple[Callable[[Trajectory], Array], ...],
        effort: Effort,
    ) -> None:
        self.rules = rules
        self.stops = stops
        self.goals = goals
        self.comfort = comfort
        self.extra = extra
        self.effort = effort
        self.lower, self.upper = space.bounds(rules.model, stops.dtype)
        self.room = (clearance - rules.margin) / 2
        self.spare = jnp.minimum(_SPARE * comfort, self.room)
        # An open range is sampled around all the places that the path must visit.
        visited = jnp.concatenate([stops, goals])
        self.low, _ = space.sampling_box(rules.model, self.lower, self.upper, visited.min(0), space.OPEN_TRAVEL)
        _, self.high = space.sampling_box(rules.model, self.lower, self.upper, visited.max(0), space.OPEN_TRAVEL)

    def run(self, key: Array, solvable: Array) -> Found:
        """The first path to be proven, else the best of the last round.

        Unless it is `solvable`, as when the start collides, it is just the straight one.
        """
        effort = self.effort
        optimizer = default_optimizer(effort.steps) if effort.optimizer is None else effort.optimizer

        def attempt(found: Found) -> Found:
            seeds = self._seeds(found.rounds, random.mixed(key, found.rounds))
            best, steps = optimise(
                functools.partial(self._objective, found.rounds),
                seeds,
                effort.spans,
                optimizer,
                jnp.where(solvable, effort.steps, 0),
            )
            order = jnp.lexsort((best.cost, ~best.feasible))

            def judged(state: tuple[Array, Array, Verdict]) -> tuple[Array, Array, Verdict]:
                points = best.points[order[state[0]]]
                return state[0] + 1, points, judge(self.rules, points)

            def undecided(state: tuple[Array, Array, Verdict]) -> Array:
                return (state[0] == 0) | ((state[0] < best.feasible.sum()) & ~state[2].success)

            _, points, verdict = jax.lax.while_loop(undecided, judged, (jnp.int32(0), found.points, found.verdict))
            return Found(points, verdict, found.rounds + 1, found.steps + steps)

        def unfinished(found: Found) -> Array:
            return (found.rounds == 0) | (solvable & ~found.verdict.success & (found.rounds < effort.rounds))

        points = jnp.zeros((len(self.stops) * effort.spans + 1, len(self.lower)), self.lower.dtype)
        blank = jax.tree.map(jnp.zeros_like, judge.eval_shape(self.rules, points))
        return jax.lax.while_loop(unfinished, attempt, Found(points, blank, jnp.int32(0), jnp.int32(0)))

    def _objective(self, number: Array, points: Array) -> Candidate:
        """A path's cost in the round of this `number`. The later that is, the more clearance counts against length.

        It is `sum(length + w1 bending / length)` over the legs, plus `w2 mean((margin + comfort - d)^2) / comfort^2`
        and `w3 mean(zone - d) / comfort` over the distances `d` that are under those bounds.
        """
        rules = self.rules
        path = Trajectory(self._held(self._constrained(points)))
        # Each leg is costed by itself: their lengths differ, and so must the spacing of their control points.
        spans = self.effort.spans
        legs = Trajectory(path.points[spans * np.arange(len(self.stops))[:, None] + np.arange(spans + 1)])
        lengths = costs.stretching(legs)
        feasible = jnp.bool_(True)
        cost = (lengths + _BENDING * costs.bending(legs) / (lengths + _SHORT_LEG)).sum()
        if rules.body is not None:
            margin = rules.margin + self._padding(number)
            within = margin + self.comfort
            found = distances(rules.model, path.path(self._samples(number)), rules.body, rules.scene, cutoff=within)
            # The first term keeps a comfortable distance where there is room. The second stays steep down to contact.
            contact = jnp.maximum(margin + _CONTACT_ZONE * _SPARE * self.comfort - found, 0).sum(-1).mean()
            near = _INTRUSION * costs.intrusion(found, within) / self.comfort**2 + _CONTACT * contact / self.comfort
            cost = cost + len(self.stops) * near * jnp.maximum(number, 1)
            feasible = found.min() >= margin + self.spare
        if rules.holds:
            feasible &= (holding.excess(rules.model, costs.samples(path), rules.hold) <= 0).all()
        for extra in self.extra:
            cost += jnp.asarray(extra(path), cost.dtype)
        return Candidate(path.points, cost, feasible)

    def _padding(self, number: Array) -> Array:
        """How much thicker [m] obstacles are taken to be in a round, so that samples cannot step over a thin one.

        It grows by the comfort with each round, as far as the ends leave room. The first two rounds have none, nor has
        every third after them, which may have to find a narrow passage.
        """
        padded = (number > 1) & (number % 3 != 1)
        return jnp.where(padded, jnp.minimum(number * self.comfort, self.room - self.spare), 0)

    def _samples(self, number: Array) -> Array:
        """The progress at which distances are taken. Rounds 2, 4 and so on look closer at the ends of each leg.

        They move even samples `s` to `s - focus sin(w s) / w`, where `w s` makes one turn on each leg.
        """
        count = len(self.stops) * self.effort.spans * costs.PER_SPAN
        turns = 2 * np.pi * len(self.stops)
        even = ((np.arange(count) + 0.5) / count).astype(self.stops.dtype)
        return jnp.where((number > 0) & (number % 2 == 0), even - _END_FOCUS * np.sin(turns * even) / turns, even)

    def _constrained(self, points: Array) -> Array:
        """`points` within the limits, and such that the path passes exactly through each via point."""
        lower = self.lower[None]
        upper = self.upper[None]
        vias = self.stops[1:]
        points = points.at[1:-1].set(jnp.clip(points[1:-1], lower, upper))
        if not len(vias):
            return points
        # A spline passes a control point that lies midway between its neighbours. The shorter leg sets their distance.
        at = self.effort.spans * np.arange(1, len(self.stops))
        to_limit = jnp.minimum(vias - lower, upper - vias)
        sides = jnp.stack([vias - points[at - 2], points[at + 2] - vias])
        reach = rotations.norm(sides)[..., None] + _GUARD
        heading = jnp.clip((sides / reach).sum(0) * reach.min(0) / 4, -to_limit, to_limit)
        return points.at[np.concatenate([at - 1, at, at + 1])].set(
            jnp.concatenate([vias - heading, vias, vias + heading])
        )

    def _held(self, points: Array) -> Array:
        """`points` moved so that the path keeps its tasks, as far as a spline can, and is `_constrained`.

        Each pass projects samples `q` of the path onto the tasks, and adds `pinv(basis) (projected - q)` to the points.
        """
        s = spline.grid(points, 2)[1:-1]
        fitting = spline.fitting(len(points), s).astype(points.dtype)
        for _ in range(2 * self.rules.holds):
            q = spline.evaluate(points, s)
            points = self._constrained(points + jnp.matmul(fitting, self._project(q) - q, precision="highest"))
        return points

    def _project(self, q: Array) -> Array:
        return holding.project(self.rules.model, q, self.rules.hold) if self.rules.holds else q

    def _free(self, number: Array, q: Array) -> Array:
        """Whether (...) a rough path may pass `q` (..., nq) in the round of this `number`."""
        rules = self.rules
        free = self.rules.free(q, self.spare + self._padding(number))
        return free & (holding.excess(rules.model, q, rules.hold, _ROUGHLY) <= 0).all(-1) if rules.holds else free

    def _seeds(self, number: Array, key: Array) -> Array:
        """Paths (starts, n, nq) to optimise. After the first round, they come from RRT-Connect.

        A seed that would repeat another gains the bend `4 s (1 - s) spread u`, for a random `u` (nq,) in [-1, 1).
        """
        starts = self.effort.starts
        spans = self.effort.spans
        ends = jnp.concatenate([jnp.repeat(self.stops[1:, None], len(self.goals), 1), self.goals[None]])

        def direct() -> tuple[Array, Array]:
            own = ends[:, np.arange(starts) % len(self.goals)]
            # A path to a goal that is not new is bent at random.
            repeated = jnp.tril((own[-1, :, None] == own[-1, None]).all(-1), -1).any(1)
            lines = jnp.linspace(jnp.broadcast_to(self.stops[:, None], own.shape), own, spans + 1, axis=2)
            return lines, jnp.where(repeated, _LINE_SPREAD, 0).astype(own.dtype)

        def sampled() -> tuple[Array, Array]:
            allowed = rrt_connect.Space(self.low, self.high, functools.partial(self._free, number), self._project)

            def leg(route: tuple[Array, Array, Array]) -> Array:
                # Three seeds from one search: its path with short cuts taken twice, once and not at all.
                rough = spline.resample(rrt_connect.connect(allowed, *route), 4 * spans + 1)
                _, versions = jax.lax.scan(shortened, rough, length=2)
                return jnp.concatenate([versions[::-1], rough[None]])[np.arange(starts) % 3, ::4]

            def shortened(polyline: Array, _: None) -> tuple[Array, Array]:
                shorter = spline.resample(rrt_connect.shortcut(allowed, polyline), len(polyline))
                return shorter, shorter

            legs = jax.lax.map(leg, (self.stops, ends, random.mixed(key, 1 + np.arange(len(ends)))))
            return legs, jnp.where(np.arange(starts) < 3, 0, _SAMPLED_SPREAD).astype(legs.dtype)

        obstructed = self.rules.body is not None or self.rules.holds
        legs, spread = jax.lax.cond(number == 0, direct, sampled) if obstructed else direct()
        s = np.linspace(0, 1, spans + 1, dtype=legs.dtype)[None, None, :, None]
        noise = 2 * random.uniform(random.mixed(key, 0), legs[:, :, :1].shape, legs.dtype) - 1
        noise *= spread[None, :, None, None]
        # A short leg, and a joint of a short range, are bent less.
        noise *= jnp.minimum(rotations.norm(legs[:, :, -1:] - legs[:, :, :1]) / 2, 1)[..., None]
        legs += 4 * s * (1 - s) * noise * jnp.minimum((self.high - self.low) / 4, 1)[None, None, None]
        return jax.vmap(self._constrained)(jnp.concatenate([legs[0, :, :1], *legs[:, :, 1:]], 1))
