"""One step of one robot.

Let `e` be the error at the step's start and `d` the change that the targets' motion makes to it. After the share `f` of
the step, the residual of the end's targets should be `exp(-feedback f dt) e + (1 - f) d`. Each substep solves for the
configuration where it is, by as many corrections as that takes.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.solver.problem import Problem
from jaxik.spatial import rotations
from jaxik.tracking.correction import Correction, Level, lengths
from jaxik.tracking.loop import repeat
from jaxik.tracking.room import HUGE, Room
from jaxik.tracking.settings import MOST_SUBSTEPS, Settings
from jaxik.tracking.state import Memory, TrackerInfo, TrackerState
from jaxik.tracking.targets import Targets, motion, pose_problem

_CORRECTIONS = 10  # the most in a substep, for the lowest level; each level above has two more to recover in
_SETTLED = 0.03  # a correction below this share of the substep's travel is the last: the next would be its square
_CONVERGING = 0.1  # of a miss: a correction that leaves less has the linear model on its side
_HELD = 1e-4  # of the rig's size: how far lower levels may push the highest from its goal in a substep
_STRIDE = 0.1  # [rad] of motion in an automatic substep


def begin(tracker: Settings, q: Array, velocity: Array, targets: Targets) -> TrackerState:
    """The state before the first step."""
    problem = pose_problem(tracker.model, targets, q, 0.0, tracker.joints)
    shortfall = jnp.zeros(len(problem.task), q.dtype)
    memory = Memory.of(problem, q, targets.base, problem.kept(q), shortfall, fresh=True)
    return TrackerState(q, velocity, jnp.concatenate(memory))


def advance(
    tracker: Settings, state: TrackerState, targets: Targets, dt: Array, reset: Array
) -> tuple[TrackerState, TrackerInfo]:
    """The next state, or the same pose if the input is no good."""
    reset = jnp.bool_(False) if reset is None else reset
    problem = pose_problem(tracker.model, targets, state.q, dt, tracker.joints)
    valid = _valid(tracker, problem, state, targets, dt)
    # Bad input must not reach the derivatives either, where a zero would not cancel it.
    tracker, gated, targets, dt = jax.tree.map(
        lambda x: jnp.where(valid, x, jax.lax.stop_gradient(x)), (tracker, state, targets, dt)
    )
    moved, info = _Step(tracker, gated, targets, dt, reset, valid).run()
    valid &= jnp.isfinite(moved.q).all() & jnp.isfinite(info.errors).all()

    memory = Memory.unpacked(problem, state.memory)
    memory = memory._replace(rows=jnp.where(reset, jnp.inf, memory.rows))
    held = TrackerState(state.q, jnp.where(dt <= 0, state.velocity, 0), jnp.concatenate(memory))
    refused = TrackerInfo._packed(jnp.full_like(info.errors, jnp.nan), True)
    return choose(valid, (moved, info), (held, refused))


def _valid(tracker: Settings, problem: Problem, state: TrackerState, targets: Targets, dt: Array) -> Array:
    finite = problem.kept(state.q), state.q, state.velocity, dt, targets.velocities, targets.base
    signed = tracker.feedback, tracker.max_velocity, tracker.max_acceleration, tracker.model.max_velocity
    checks = [jnp.isfinite(x).all() for x in jax.tree.leaves(finite)] + [
        (x >= 0).all() for x in jax.tree.leaves(signed)
    ]
    return jnp.stack(checks).all() & problem.valid & (dt > 0)


class _Trial(NamedTuple):
    travel: Array  # (nv,) since the step's start
    value: Array  # the rows there


class _Substep(NamedTuple):
    """What the corrections of one substep have learnt."""

    levels: tuple[Level, ...]
    step: Array  # the last correction (nv,) that did more than release a pin
    caution: Array  # a factor on the damping
    age: Array


class _Progress(NamedTuple):
    travel: Array
    shortfall: Array
    best: _Trial
    learnt: _Substep
    substep: Array  # counted from 1
    limited: Array
    running: Array


class _Step:
    def __init__(
        self, tracker: Settings, state: TrackerState, targets: Targets, dt: Array, reset: Array, valid: Array
    ) -> None:
        model = tracker.model
        q = state.q
        self.tracker = tracker
        self.targets = targets
        self.dt = dt
        self.valid = valid
        self.problem = problem = pose_problem(model, targets, q, dt, tracker.joints)
        self.memory = Memory.unpacked(problem, state.memory)
        reiterate = {"never": jnp.bool_(False), "initial": self.memory.fresh[0] > 0, "always": jnp.bool_(True)}
        self.reiterating = reiterate[tracker.reiterate]

        def bound(*given: Array) -> Array:
            rows = [jnp.broadcast_to(x, model.nv) for x in (*given, HUGE) if x is not None]
            return jnp.stack(rows).min(0).astype(q.dtype)

        speed = bound(model.max_velocity, tracker.max_velocity)
        acceleration = None if tracker.max_acceleration is None else bound(tracker.max_acceleration)
        self.room = Room(problem, q, state.velocity, dt, speed, acceleration, self.reiterating)

        self.value = problem.kept(q)
        self.moved = motion(model, problem, targets, self.memory, q, self.value, dt, tracker.feedforward, reset)
        self.error = problem.violation(self.value) - self.moved
        self.feedback = jnp.minimum(tracker.feedback, HUGE) * jnp.ones(problem.levels, q.dtype)
        if acceleration is not None and len(problem.active):
            self._brake_for_targets(acceleration)
        self.substeps = jnp.where(self.reiterating, 1, self._substeps()).astype(jnp.int32)

    def goal(self, fraction: Array) -> Array:
        """The rows (m,) wanted after this `fraction` of the step."""
        decay = jnp.exp(-self.feedback * fraction * self.dt)[self.problem.level]
        return jnp.where(self.reiterating, 0, decay * self.error + (1 - fraction) * self.moved)

    def _pace(self, duration: Array) -> Array:
        """The share of an error that feedback removes in this time."""
        return jnp.where(self.reiterating, 1, jnp.maximum(-jnp.expm1(-self.feedback.min() * duration), 1e-3))

    def _brake_for_targets(self, acceleration: Array) -> None:
        """Approach no faster than the joints can stop, since they would overshoot and swing at a high gain."""
        problem = self.problem
        walls = self.room.walls
        q = self.room.start
        point = problem.at(q)
        far = jnp.full_like(walls.unit, HUGE)

        def totals(rows: Array, shortfall: Array) -> Array:
            """The travel (levels, n) that would remove `rows`, for each level with those above it."""
            miss = jnp.where(problem.inequality & (self.value <= 0), self.value, rows)
            correction = Correction(walls, None, q, point, point.value - miss, 1, -far, far)
            found = []
            for index in range(problem.levels):
                correction.add(index, Level.first(walls, q)._replace(sides=0 * far), shortfall)
                found.append(correction.total)
            return abs(jnp.stack(found))

        braking = jnp.maximum(acceleration[problem.active], 1 / HUGE)
        time = jnp.sqrt(
            (totals(self.error, self.memory.shortfall / self._pace(self.dt)) / braking[None]).max(1) + 1 / HUGE
        )
        self.feedback = jnp.minimum(self.feedback, 1 / (2 * time))
        # Near a singular pose, little gain already asks for much speed.
        following = totals(self.moved, self.memory.shortfall).max(0) / self.dt
        speed = 2 * following + braking * (time.max() + self.dt)
        self.room.slow_to(jnp.full_like(acceleration, HUGE).at[problem.active].set(speed))

    def _substeps(self) -> Array:
        tracker = self.tracker
        problem = self.problem
        if tracker.substeps != "auto":
            return jnp.int32(tracker.substeps)
        way = lengths(problem, problem.violation(self.value) - self.goal(1.0))
        wanted = jnp.ceil((way * jnp.where(problem.angular, 1, 1 / problem.size)).max() / _STRIDE)
        # The slack keeps a rounded `dt` from counting as longer or shorter than the bound that it equals.
        most = jnp.floor(self.dt / tracker.min_substep + 1e-4)
        least = jnp.ceil(self.dt / tracker.max_substep - 1e-4)
        return jnp.where(self.valid, jnp.clip(jnp.maximum(jnp.minimum(wanted, most), least), 1, MOST_SUBSTEPS), 1)

    def run(self) -> tuple[TrackerState, TrackerInfo]:
        problem = self.problem
        room = self.room
        still = _Trial(jnp.zeros_like(room.low), self.value)
        shortfall = self.memory.shortfall
        start = _Progress(
            still.travel, shortfall, still, self._begun(room.start), jnp.int32(1), jnp.bool_(False), self.valid
        )
        end = repeat(self._correct, start)
        q = room.configuration(end.travel)
        errors = lengths(problem, problem.violation(end.best.value))
        exceeded = self.reiterating & room.exceeded_by(end.travel)
        memory = Memory.of(problem, q, self.targets.base, end.best.value, end.shortfall, fresh=False)
        velocity = jnp.where(exceeded, 0, end.travel / self.dt)
        flags = False, (errors <= problem.tolerance).all(), self.reiterating, exceeded, end.limited, self.substeps
        info = TrackerInfo._packed(problem.errors_by_task(errors)[: len(self.targets.tasks)], *flags)
        return TrackerState(q, velocity, jnp.concatenate(memory)), info

    def _begun(self, q: Array) -> _Substep:
        levels = (Level.first(self.room.walls, q),) * self.problem.levels
        return _Substep(levels, jnp.zeros_like(self.room.low), jnp.ones((), q.dtype), jnp.int32(0))

    def _correct(self, now: _Progress) -> _Progress:
        problem = self.problem
        room = self.room
        tracker = self.tracker
        learnt = now.learnt
        count = now.substep.astype(problem.dtype)
        fraction = count / self.substeps.astype(problem.dtype)
        goal = self.goal(fraction)
        travel = room.confined(now.travel, fraction)
        point = problem.at(q := room.configuration(travel))
        start = _Trial(travel, point.value)

        def moved(trial: _Trial, step: Array) -> _Trial:
            whole = jnp.zeros_like(trial.travel).at[problem.active].set(step)
            travel = room.confined(room.extended(trial.travel, whole), fraction)
            return _Trial(travel, problem.kept(room.configuration(travel)))

        gaps = ((fraction * bound - travel)[problem.active] for bound in (room.low, room.high))
        correction = Correction(room.walls, tracker.damping, q, point, goal, self._pace(self.dt / self.substeps), *gaps)
        left = jnp.where(self.reiterating, tracker.iterations, _CORRECTIONS) + 2 * (problem.levels - 1) - learnt.age
        levels = tuple(
            correction.add(i, level, now.shortfall, learnt.caution, (left > 2 * i).astype(q.dtype) if i else 1)
            for i, level in enumerate(learnt.levels)
        )
        end = last = moved(start, correction.total)
        if problem.levels == 1 and tracker.damping is None:
            # Where the step removed nearly all of the miss, its factors will do for the rest, at far less cost.
            converging = self._miss(end, goal) < _CONVERGING * self._miss(start, goal)
            end = moved(last, jnp.where(converging, correction.again(last.value - goal), 0))
            last = choose(converging, last, start)
        else:
            last = start
        shortfall = lengths(problem, problem.violation(end.value - goal))

        # Limits can turn a correction uphill. The next may still lead further down, but a substep ends at its best.
        best = choose(learnt.age == 0, start, now.best)
        noise = rotations.norm(self._top * point.rounding[problem.term])
        slack = noise if problem.levels == 1 else jnp.maximum(noise, _HELD * problem.size * self._top.max())
        better = ~(self._miss(end, goal) > jnp.maximum(self._miss(best, goal) + noise, slack))
        best = choose(better, end, best)

        least = jnp.where(self.reiterating, tracker.precision, _SETTLED * self._longest(end.travel) / count)
        small = self._longest(end.travel - last.travel) <= least + 16 * jnp.finfo(q.dtype).eps
        same = jnp.stack([new.same_pins(old) for new, old in zip(levels, learnt.levels, strict=True)]).all()
        before = lengths(problem, problem.violation(start.value - goal))
        # A small correction that still gains on a goal, though slowly, was only damped.
        gaining = ((shortfall < 0.98 * before - point.rounding) & (shortfall > _CONVERGING * before)).any()
        done = (shortfall <= point.rounding / 4).all() | (small & same & ~gaining) | (left <= 1)
        done |= ~(shortfall.sum() < jnp.inf)
        step = end.travel - start.travel
        caution = learnt.caution * _adapted(learnt.step, step, gaining | self.reiterating)
        learnt = _Substep(levels, jnp.where(small, learnt.step, step), caution, learnt.age + 1)
        pinned = jnp.concatenate([x for level in levels for x in (level.sides != 0, level.cones)]).any()
        return _Progress(
            travel=jnp.where(done, best.travel, end.travel),
            shortfall=shortfall,
            best=best,
            learnt=choose(done, self._begun(room.configuration(best.travel)), learnt),
            substep=now.substep + done,
            limited=now.limited | (done & pinned),
            running=~done | (now.substep < self.substeps),
        )

    @property
    def _top(self) -> Array:
        """The weights (m,) of the highest level, and zero for the rest."""
        return jnp.where(self.problem.level == 0, abs(self.problem.weight), 0)

    def _miss(self, trial: _Trial, goal: Array) -> Array:
        return rotations.norm(self._top * self.problem.violation(trial.value - goal))

    def _longest(self, travel: Array) -> Array:
        """The largest coordinate [rad] of a travel, in which the rig's size counts as a radian."""
        return abs(travel * jnp.where(self.problem.tree.sliding, 1 / self.problem.size, 1)).max(initial=0)


def _adapted(last: Array, step: Array, gaining: Array) -> Array:
    """The damping rises if corrections swing to and fro, and falls if they crawl while `gaining` on a goal."""
    turn = (step * last).sum()
    slow = 4 * (step * step).sum() > (last * last).sum()
    return jnp.where(slow & (turn < 0), 3, jnp.where(slow & (turn > 0) & gaining, 0.5, 1)).astype(step.dtype)
