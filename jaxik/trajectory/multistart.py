"""The multi-start search for one trajectory: seeding, optimising and judging, until one is proven."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core import random
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.spatial import rotations
from jaxik.trajectory import guesses, holding, plans, quaternions, rrt_connect, spline
from jaxik.trajectory.guesses import Guess
from jaxik.trajectory.route import Places
from jaxik.trajectory.specification import Specification

_ROUGHLY = (0.03, 0.1)  # [m], [rad], by which a sampled path may miss the tasks that are held
_SPREAD = 0.9  # [rad] of the random bend that makes a straight seed differ from an equal one


class Effort(NamedTuple):
    """What is compiled into a search; see `plan`."""

    optimizer: Any
    starts: int
    steps: int
    rounds: int
    spans: int


class Found(NamedTuple):
    """The best attempt, its way and its number, and how many attempts and steps there were in all."""

    attempt: plans.Attempt
    way: Array
    number: Array
    attempts: Array
    steps: Array


class Search:
    """One problem.

    Args:
        specification: For a way through the `places`, and the number of an attempt.
        choosing: The leg that leads to where the ways differ.
        initial: The first seed, if the caller has one.
    """

    def __init__(
        self,
        specification: Callable[[Array, Array], Specification],
        places: Places,
        choosing: int,
        initial: Guess | None,
        effort: Effort,
    ) -> None:
        self.specification = specification
        self.places = places.q
        self.choosing = choosing
        self.initial = initial
        self.effort = effort

    def run(self, key: Array, solvable: Array, enough: Array | float) -> Found:
        """The first trajectory that is proven, or with the user's costs the cheapest of its round; else the cheapest.

        Unless it is `solvable`, as when the start collides, it is just the straight one. An attempt stops short once
        its steps gain less than `enough` of the cost.
        """
        effort = self.effort
        zero = jnp.int32(0)
        first = self.specification(zero, zero)

        def attempt(found: Found) -> Found:
            number = found.attempts
            way, guess = self._seed(number, random.mixed(key, number))
            spec = self.specification(way, number)
            steps = jnp.where(solvable, effort.steps, 0)
            # A sampled seed is free already, and a firm penalty keeps it from being pulled through what it avoids.
            stage = jnp.where(number == 0, 0, 2 - number % 2)
            tried = plans.attempt(
                spec, guesses.as_variables(spec, guess), steps, effort.optimizer, stage=stage, enough=enough
            )
            best = found.attempt
            cheaper = (tried.optimum.cost < best.optimum.cost) | jnp.isnan(best.optimum.cost)
            better = jnp.where(tried.verdict.success == best.verdict.success, cheaper, tried.verdict.success)
            kept = choose(better | (found.attempts == 0), (tried, way, number), found[:3])
            return Found(*kept, found.attempts + 1, found.steps + tried.optimum.steps)

        def unfinished(found: Found) -> Array:
            unproven = ~found.attempt.verdict.success & (found.attempts < effort.rounds * effort.starts)
            return (found.attempts == 0) | (
                solvable & (unproven | (bool(first.costs) & (found.attempts % effort.starts > 0)))
            )

        return jax.lax.while_loop(unfinished, attempt, Found(plans.blank(first), zero, zero, zero, zero))

    def _seed(self, number: Array, key: Array) -> tuple[Array, Guess]:
        """The way and the guess for an attempt. It is straight at first, and then mostly sampled."""
        spec = self.specification(jnp.int32(0), number)
        rules = spec.rules
        own = number - (self.initial is not None)
        way = jnp.clip(own, 0, len(self.places) - 1)
        seed = way, self._lines(spec, way, own, key)
        if rules.body is not None or rules.holds:
            # Among moving obstacles, a bend is as likely to help.
            sampled = (own > 0) & ((own % 2 == 1) | (not rules.moving))
            # XLA would hoist the sampling out of `when_any`'s loop, but not out of a branch in it.
            sample = functools.partial(lanes.when, sampled, lambda _: self._sampled(spec, key))
            seed = lanes.when_any(sampled, sample, seed)
        way, legs = seed
        if rules.base is not None:
            legs = jax.vmap(rules.base.steered)(legs)
        points = jnp.concatenate([legs[0, :1], *legs[:, 1:]])
        guess = guesses.of_path(spec, quaternions.unit(quaternions.places_in(rules.model), points))
        return way, guess if self.initial is None else choose(number == 0, self.initial, guess)

    def _lines(self, spec: Specification, way: Array, count: Array, key: Array) -> Array:
        """Straight legs (legs, n, nq). If they would repeat others, they gain the bend `4 s (1 - s) spread u`.

        That is for a random `u` (nq,) in [-1, 1), and less on a short leg, or for a joint of a short range.
        """
        places = self.places[way]
        s = np.linspace(0, 1, self.effort.spans + 1, dtype=places.dtype)[None, :, None]
        earlier = np.arange(len(self.places)) < count
        repeated = (earlier & (self.places[:, -1] == places[None, -1]).all(1)).any()
        steps = jnp.diff(places, axis=0)[:, None]
        low, high = self._box(spec)
        noise = 2 * random.uniform(random.mixed(key, 0), steps.shape, places.dtype) - 1
        noise *= jnp.minimum(rotations.norm(steps) / 2, 1)[..., None] * jnp.minimum((high - low) / 4, 1)[None, None]
        return places[:-1, None] + s * steps + 4 * s * (1 - s) * jnp.where(repeated, _SPREAD * noise, 0)

    def _sampled(self, spec: Specification, key: Array) -> tuple[Array, Array]:
        """The way that RRT-Connect finds, and its legs (legs, n, nq) with short cuts taken."""
        allowed = rrt_connect.Space(*self._box(spec), *(functools.partial(f, spec) for f in (_free, _project)))
        spans = self.effort.spans

        def shortened(_: Array, polyline: Array) -> Array:
            return spline.resample(rrt_connect.shortcut(allowed, polyline), len(polyline))

        def leg(way: Array, number: Array) -> tuple[Array, Array]:
            ends = self.places[:, number + 1]
            goals = jnp.where(number == self.choosing, ends, ends[way][None])
            rough = rrt_connect.connect(allowed, self.places[way, number], goals, random.mixed(key, 1 + number))
            reached = (ends == rough[-1:]).all(1).argmax().astype(jnp.int32)
            points = jax.lax.fori_loop(0, 2, shortened, spline.resample(rough, 4 * spans + 1))[::4]
            return jnp.where(number == self.choosing, reached, way), points

        return jax.lax.scan(leg, jnp.int32(0), jnp.arange(spec.legs))

    def _box(self, spec: Specification) -> tuple[Array, Array]:
        """Where to sample. An open range lies around all the places that the path must visit."""
        model = spec.rules.model
        bounds = space.bounds(model, self.places.dtype)
        low, _ = space.sampling_box(model, *bounds, self.places.min((0, 1)), space.OPEN_TRAVEL)
        _, high = space.sampling_box(model, *bounds, self.places.max((0, 1)), space.OPEN_TRAVEL)
        turning = np.isin(range(model.nq), model.topology.quaternions[0])
        return jnp.where(turning, jnp.maximum(bounds[0], -1), low), jnp.where(turning, jnp.minimum(bounds[1], 1), high)


def _project(spec: Specification, q: Array) -> Array:
    rules = spec.rules
    q = quaternions.unit(quaternions.places_in(rules.model), q)
    return holding.project(rules.model, q, rules.hold) if rules.holds else q


def _free(spec: Specification, q: Array) -> Array:
    """Whether (...) a rough path may pass `q` (..., nq)."""
    rules = spec.rules
    free = rules.free(q, spec.spare + spec.padding)
    return free & (holding.excess(rules.model, q, rules.hold, _ROUGHLY) <= 0).all(-1) if rules.holds else free
