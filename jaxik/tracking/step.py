"""One step of one robot.

Let `e` be the error at the step's start and `d` the change that the targets' motion makes to it. After the share `f` of
the step, the residual of the end's targets should be `exp(-feedback f dt) e + (1 - f) d`. Each substep solves for the
configuration where it is, by as many corrections as that takes.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import qp
from jaxik._core.pytrees import choose
from jaxik._core.typing import AnyArray, Array
from jaxik.solver import avoidance
from jaxik.solver.problem import Linearisation, Problem
from jaxik.spatial import rotations
from jaxik.tracking import contacts, ranges
from jaxik.tracking.bounds import HUGE, StepBounds
from jaxik.tracking.correction import MET, Correction, lengths
from jaxik.tracking.guard import Chase, Guard, hard_limits
from jaxik.tracking.loop import repeat
from jaxik.tracking.settings import MOST_SUBSTEPS, Settings
from jaxik.tracking.state import Memory, TrackerInfo, TrackerState
from jaxik.tracking.targets import Targets, motion, pose_problem

_CORRECTIONS = 10  # the most in a substep, for the lowest level: enough for the active set of a humanoid to settle
_RECOVERY = 2  # further corrections for each level above, which square its miss twice
_GAINING = 0.98  # of a miss: a small correction that leaves less was only damped, and is not the last
_SETTLED = 0.03  # a correction below this share of the substep's travel is the last: the next would be its square
_CONVERGING = 0.1  # of a miss: a correction that leaves less has the linear model on its side
_TOUCHING = 1e-3  # [m] from its aim, within which a contact is expected to be in the way
_STRIDE = 0.1  # [rad] of motion in an automatic substep, over which one correction is right to 5%


def begin(tracker: Settings, q: Array, velocity: Array, targets: Targets) -> TrackerState:
    """The state before the first step."""
    problem = pose_problem(tracker.model, targets, q, 0.0, tracker.joints)
    shortfall = jnp.zeros(len(problem.task), q.dtype)
    memory = Memory.of(problem, q, targets.base, problem.kept(q), shortfall, fresh=True)
    return TrackerState(q, velocity, jnp.concatenate(memory))


def advance(
    tracker: Settings, state: TrackerState, targets: Targets, dt: Array, reset: Array | None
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
    held = TrackerState(state.q, jnp.where(dt <= 0, state.velocity, 0), memory.packed(problem, len(state.memory)))
    unknown = jax.tree.map(lambda x: jnp.full_like(x, jnp.nan), (info.errors, info._clearance))
    refused = TrackerInfo._packed(*unknown, True)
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

    active: tuple[qp.ActiveSet, ...]  # of each level
    step: Array  # the last correction (nv,) that did more than release a bound
    damping_factor: Array
    age: Array


class _Progress(NamedTuple):
    travel: Array
    shortfall: Array
    best: _Trial
    learnt: _Substep
    substep: Array  # counted from 1
    limited: Array
    found: contacts.Found
    wary: Array  # planes have misled this substep, so each correction now searches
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
        self._memory_length = len(state.memory)
        reiterate = {"never": jnp.bool_(False), "initial": self.memory.fresh[0] > 0, "always": jnp.bool_(True)}
        self.reiterating = reiterate[tracker.reiterate]

        def bound(*given: AnyArray | None) -> Array:
            rows = [jnp.broadcast_to(x, model.nv) for x in given if x is not None]
            return jnp.stack(rows).min(0, initial=HUGE).astype(q.dtype)

        speed = bound(model.max_velocity, tracker.max_velocity)
        acceleration = None if tracker.max_acceleration is None else bound(tracker.max_acceleration)
        self.bounds = StepBounds(problem, q, state.velocity, dt, speed, acceleration, self.reiterating)

        self.value = problem.kept(q)
        self.found = contacts.search(problem, q, jnp.zeros_like(state.velocity))
        estimate = tracker.feedforward
        self.moved, approach = motion(model, problem, targets, self.memory, q, self.value, dt, estimate, reset)
        self.guard = Guard(problem, self.bounds, self.value) if hard_limits(problem) else None
        self.chase: Chase | None = None
        self.error = problem.violation(self.value) - self.moved
        self.feedback = jnp.minimum(tracker.feedback, HUGE) * jnp.ones(problem.levels, q.dtype)
        if acceleration is not None and len(problem.active):
            here = problem.linearise(q)
            if self.guard is not None and estimate:
                self.chase = self.guard.chase(here.jacobian, approach)
            self._brake_for_targets(acceleration, here)
        self.substeps = jnp.where(self.reiterating, 1, self._substeps()).astype(jnp.int32)

    def goal(self, fraction: Array | float) -> Array:
        """The rows (m,) wanted after this `fraction` of the step."""
        decay = jnp.exp(-self.feedback * fraction * self.dt)[self.problem.level]
        goal = decay * self.error + (1 - fraction) * self.moved
        if self.chase is not None:
            reserve = self.chase.reserve
            lacking = self.problem.violation(self.value + reserve) - self.problem.violation(self.value)
            goal += (1 - fraction) * lacking - reserve
        return jnp.where(self.reiterating, 0, goal)

    def _gain(self, duration: Array) -> Array:
        """The share of an error that feedback removes in this time."""
        return jnp.where(self.reiterating, 1, jnp.maximum(-jnp.expm1(-self.feedback.min() * duration), 1e-3))

    def _brake_for_targets(self, acceleration: Array, here: Linearisation) -> None:
        """Approach no faster than the joints can stop, since they would overshoot and swing at a high gain.

        A travel `d` at the acceleration `a` takes about `t = sqrt(d / a)`, and the feedback is held to `1 / 2t`.
        """
        problem = self.problem
        limits = self.bounds.limits
        q = self.bounds.start
        far = jnp.full_like(limits.full_mobility, HUGE)
        unbounded = limits.bounds(q, limits.full_mobility)._replace(lower=-far, upper=far)
        cones = limits.touched(q, limits.full_mobility)._replace(sides=jnp.zeros_like(far))

        def totals(rows: Array, shortfall: Array) -> Array:
            """The travel (levels, n) that would remove `rows`, for each level with those above it."""
            miss = jnp.where(problem.inequality & (self.value <= 0), self.value, rows)
            correction = Correction(limits, None, q, here, here.rows.residual - miss, 1, unbounded)
            found = []
            for index in range(problem.levels):
                correction.add(index, cones, shortfall)
                found.append(correction.total)
            return abs(jnp.stack(found))

        braking = jnp.maximum(acceleration[problem.active], 1 / HUGE)
        time = jnp.sqrt(
            (totals(self.error, self.memory.shortfall / self._gain(self.dt)) / braking[None]).max(1) + 1 / HUGE
        )
        self.feedback = jnp.minimum(self.feedback, 1 / (2 * time))
        # Near a singular pose, little gain already asks for much speed.
        following = totals(self.moved, self.memory.shortfall).max(0) / self.dt
        speed = 2 * following + braking * (time.max() + self.dt)
        if self.chase is not None:
            fleeing = ((self.chase.reserve > 0) & (self.value + self.chase.reserve > 0)).any()
            speed = jnp.where(fleeing, HUGE, speed)
        self.bounds.slow_to(jnp.full_like(acceleration, HUGE).at[problem.active].set(speed))

    def _substeps(self) -> Array:
        """The user's number, or one for each `_STRIDE` of the way, within the bounds on their duration."""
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
        bounds = self.bounds
        plain = avoidance.without_contacts(problem, bounds.start)
        end = self._corrected(self.valid) if plain is None else self._corrected_among_contacts(plain)
        travel = end.travel
        proven = jnp.bool_(True)
        if self.guard is not None:
            travel = jnp.where(self._futile(end.best), bounds.confined(0 * travel, jnp.ones_like(self.dt)), travel)
        if bounds.acceleration is not None and ranges.has_ranges(problem.tree):
            travel = ranges.stoppable(bounds, bounds.acceleration, travel)
        if self.guard is not None:
            travel, proven = self.guard.safe(travel, self.valid)
        q = bounds.configuration(travel)
        if travel is not end.travel:
            changed = (travel != end.travel).any()
            reached = end.best.value
            value = jax.lax.cond(changed, lambda: problem.kept(q), lambda: reached)
            end = end._replace(travel=travel, best=_Trial(travel, value), limited=end.limited | changed)
        clearance, kept = (None, True) if self.guard is None else self.guard.judged(q, end.best.value, self.chase)
        errors = lengths(problem, problem.violation(end.best.value))
        exceeded = self.reiterating & bounds.exceeded_by(end.travel)
        memory = Memory.of(problem, q, self.targets.base, end.best.value, end.shortfall, fresh=False)
        velocity = jnp.where(exceeded, 0, end.travel / self.dt)
        on_target = (errors <= problem.tolerance).all()
        flags = False, on_target, self.reiterating, exceeded, end.limited, ~(proven & kept), self.substeps
        info = TrackerInfo._packed(problem.errors_by_task(errors)[: len(self.targets.tasks)], clearance, *flags)
        return TrackerState(q, velocity, memory.packed(problem, self._memory_length)), info

    def _futile(self, end: _Trial) -> Array:
        """Whether a step from a safe pose ends against a contact and has gained nothing. Such steps would only shake.

        A contact is one point, so a link that lies flat on an obstacle is forever promised a gain by rocking.
        """
        problem = self.problem
        goal = self.goal(1.0)
        hard = contacts.hard(problem)
        reserve = 0 if self.chase is None else self.chase.reserve
        safe = (~hard | (self.value + reserve < problem.tolerance[problem.term])).all()
        before, after = (jnp.where(hard, 0, value - goal) for value in (self.value, end.value))
        stuck = contacts.stuck(problem, before, after, self._gain(self.dt))
        return safe & stuck & contacts.touching(problem, end.value).any() & ~self.reiterating

    def _corrected(self, wanted: Array) -> _Progress:
        """The end of all substeps, if they are `wanted`."""
        swings = self.bounds.swings
        still = _Trial(swings.sliding() / self.substeps, self.value)
        begun = self._begun(swings.at_stop(swings.sliding()), self.value)
        first = jnp.int32(1)
        no = jnp.bool_(False)
        start = _Progress(still.travel, self.memory.shortfall, still, begun, first, no, self.found, no, wanted)
        return repeat(self._correct, start)

    def _corrected_among_contacts(self, plain: Problem) -> _Progress:
        """The same, by the `plain` problem of the other tasks if no contact is in their way. That is far less work."""
        problem = self.problem
        rows = avoidance.contact_rows(problem)
        terms = np.unique(problem.term[~rows])
        reserve = 0 if self.chase is None else self.chase.reserve

        def apart(value: Array) -> Array:
            return ((value + reserve < 0) | (problem.weight == 0))[rows].all()

        others = copy.copy(self)
        others.problem = plain
        others.bounds = self.bounds.for_problem(plain)
        others.chase = None
        others.found = self.found._replace(planes={})
        others.value, others.error, others.moved = (x[~rows] for x in (self.value, self.error, self.moved))
        others.feedback = self.feedback[np.unique(problem.level[~rows])]
        others.memory = self.memory._replace(shortfall=self.memory.shortfall[terms])
        hopeful = self.valid & apart(self.value + _TOUCHING)
        quick = others._corrected(hopeful)
        # A step that ends apart may have passed through something thin, which its start would have seen coming.
        q = self.bounds.configuration(quick.travel)
        hopeful &= apart(contacts.followed(problem, self.found).kept(q))
        value = jax.lax.cond(hopeful, lambda: problem.kept(q), lambda: self.value)
        free = hopeful & apart(value)
        end = self._corrected(self.valid & ~free)
        shortfall = jnp.zeros_like(end.shortfall).at[terms].set(quick.shortfall)
        best = _Trial(quick.travel, value)
        return choose(
            free, end._replace(travel=quick.travel, shortfall=shortfall, best=best, limited=quick.limited), end
        )

    def _begun(self, q: Array, value: Array) -> _Substep:
        """The joints that are at a position limit start active, so that a pose that has settled there stays still.

        So do the contacts that touch, where the rows have this `value` (m,). What they block is a lasting error, for
        which corrections are damped; against a contact they start with only the damping that the step's miss needs.
        """
        problem = self.problem
        limits = self.bounds.limits
        touched = limits.touched(q, limits.full_mobility)
        touching = contacts.touching(problem, value)
        levels = tuple(touched._replace(rows=touching & (problem.level < rank)) for rank in range(problem.levels))
        factor = jnp.where(touching.any(), self._gain(self.dt / self.substeps) / 2, 1).astype(q.dtype)
        return _Substep(levels, jnp.zeros_like(self.bounds.low), factor, jnp.int32(0))

    def _correct(self, now: _Progress) -> _Progress:
        """One correction, which may end its substep."""
        problem = contacts.followed(self.problem, now.found)
        bounds = self.bounds.for_problem(problem)
        learnt = now.learnt
        count = now.substep.astype(problem.dtype)
        fraction = count / self.substeps.astype(problem.dtype)
        goal = self.goal(fraction)

        # Linearise, and add up the steps of the levels. The lower ones stop early, to leave the higher ones exact.
        travel = bounds.confined(now.travel, fraction)
        q = bounds.configuration(travel)
        here = problem.linearise(q)
        gain = self._gain(self.dt / self.substeps)
        allowed = bounds.of_correction(travel, fraction)
        correction = Correction(bounds.limits, self.tracker.damping, q, here, goal, gain, allowed)
        recovery = _RECOVERY * (problem.levels - 1)
        left = jnp.where(self.reiterating, self.tracker.iterations, _CORRECTIONS) + recovery - learnt.age
        scale = learnt.damping_factor * jnp.where(self.reiterating, 1, self.tracker.damping_factor)
        active = tuple(
            correction.add(rank, old, now.shortfall, scale, (rank == 0) | (left > _RECOVERY * rank))
            for rank, old in enumerate(learnt.active)
        )
        start = _Trial(travel, here.rows.residual)
        last, end = self._taken(correction, start, goal, fraction)

        # Limits can turn a correction uphill. The next may still lead further down, but a substep ends at its best.
        best = choose(learnt.age == 0, start, now.best)
        best = choose(self._worse(end, best, goal, here.rows.rounding), best, end)

        # The substep is done when its goal is met, when corrections no longer matter, or when they run out.
        before, shortfall = (lengths(problem, problem.violation(trial.value - goal)) for trial in (start, end))
        least = jnp.where(self.reiterating, self.tracker.precision, _SETTLED * self._longest(end.travel) / count)
        small = self._longest(end.travel - last.travel) <= least + 16 * jnp.finfo(q.dtype).eps
        same = jnp.stack([new.same_as(old) for new, old in zip(active, learnt.active, strict=True)]).all()
        gaining = ((shortfall < _GAINING * before - here.rows.rounding) & (shortfall > _CONVERGING * before)).any()
        met = (shortfall <= here.rows.rounding / 4).all()
        forced = (left <= 1) | ~(shortfall.sum() < jnp.inf)
        done = met | (small & same & ~gaining) | forced
        found = now.found
        wary = now.wary
        if found.planes:
            blocked = contacts.blocked(problem, start.value - goal, end.value - goal, gain)
            done |= blocked & same & (learnt.age > 0) & ~self.reiterating
        reached = choose(done, best, end)

        # Contacts are searched for again at its end, after a long way, and whenever only the higher levels will move.
        if found.planes:
            due = done | (self._longest(reached.travel - found.travel) > _STRIDE) | (left <= 1 + recovery) | wary
            found, true = jax.lax.cond(due, self._searched, lambda trial: (now.found, trial), reached)
            uphill = wary & self._worse(true, now.best, goal, here.rows.rounding)
            best = choose(due, choose(uphill, now.best, true), best)
            misses = reached.value - goal, true.value - goal
            misled = contacts.misled(problem, *misses, least * problem.size, here.rows.rounding)
            done &= forced | ~misled
            # A link in the crease between two others is pushed from each into the other, where no guard will stop it.
            wary = ~done & (wary | misled & ~contacts.hard(problem).any())

        step = end.travel - start.travel
        factor = learnt.damping_factor * _adapted(learnt.step, step, gaining | self.reiterating)
        learnt = _Substep(active, jnp.where(small, learnt.step, step), factor, learnt.age + 1)
        limited = jnp.concatenate([x for level in active for x in (level.sides != 0, level.cones)]).any()
        return _Progress(
            travel=jnp.where(done, best.travel, reached.travel),
            found=found,
            wary=wary,
            shortfall=shortfall,
            best=best,
            learnt=choose(done, self._begun(bounds.configuration(best.travel), best.value), learnt),
            substep=now.substep + done,
            limited=now.limited | (done & limited),
            running=~done | (now.substep < self.substeps),
        )

    def _searched(self, trial: _Trial) -> tuple[contacts.Found, _Trial]:
        """The contacts after its travel, and the trial with their true rows."""
        q = self.bounds.configuration(trial.travel)
        return contacts.search(self.problem, q, trial.travel), _Trial(trial.travel, self.problem.kept(q))

    def _taken(self, correction: Correction, start: _Trial, goal: Array, fraction: Array) -> tuple[_Trial, _Trial]:
        """The points before and after the correction's last move.

        Where its step removed nearly all of the miss, its factors will do for the rest, at far less cost: that is the
        chord method.
        """
        problem = correction.problem
        bounds = self.bounds

        def moved(trial: _Trial, step: Array) -> _Trial:
            whole = jnp.zeros_like(trial.travel).at[problem.active].set(step)
            travel = bounds.confined(bounds.extended(trial.travel, whole), fraction)
            return _Trial(travel, problem.kept(bounds.configuration(travel)))

        first = moved(start, correction.total)
        if problem.levels != 1 or self.tracker.damping is not None:
            return start, first
        converging = self._miss(first, goal) < _CONVERGING * self._miss(start, goal)
        second = moved(first, jnp.where(converging, correction.again(first.value - goal), 0))
        return choose(converging, first, start), second

    def _worse(self, new: _Trial, old: _Trial, goal: Array, rounding: Array) -> Array:
        """Whether the highest level misses by more than it did, and by more than the lower ones may push it."""
        problem = self.problem
        noise = rotations.norm(self._top * rounding[problem.term])
        slack = noise if problem.levels == 1 else jnp.maximum(noise, MET * problem.size * self._top.max())
        return self._miss(new, goal) > jnp.maximum(self._miss(old, goal) + noise, slack)

    @property
    def _top(self) -> Array:
        """The weights (m,) of the highest level, and zero for the rest."""
        return jnp.where(self.problem.level == 0, abs(self.problem.weight), 0)

    def _miss(self, trial: _Trial, goal: Array) -> Array:
        """`|W (r - goal)|` of the highest level."""
        return rotations.norm(self._top * self.problem.violation(trial.value - goal))

    def _longest(self, travel: Array) -> Array:
        """The largest coordinate [rad] of a travel, in which the rig's size counts as a radian."""
        return abs(travel * jnp.where(self.problem.tree.sliding, 1 / self.problem.size, 1)).max(initial=0)


def _adapted(last: Array, step: Array, gaining: Array) -> Array:
    """The damping rises if corrections swing to and fro, and falls if they crawl while `gaining` on a goal."""
    turn = (step * last).sum()
    slow = 4 * (step * step).sum() > (last * last).sum()
    return jnp.where(slow & (turn < 0), 3, jnp.where(slow & (turn > 0) & gaining, 0.5, 1)).astype(step.dtype)
