"""One step of one robot: its bounds and feedback, its substeps, and the guard that has the last word."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import AnyArray, Array
from jaxik.solver import avoidance
from jaxik.solver.problem import Linearisation, Problem
from jaxik.tracking import contacts, ranges
from jaxik.tracking.bounds import HUGE, StepBounds
from jaxik.tracking.correction import Correction, lengths
from jaxik.tracking.feedback import Feedback
from jaxik.tracking.guard import Chase, Guard, hard_limits
from jaxik.tracking.settings import MOST_SUBSTEPS, Settings
from jaxik.tracking.state import Memory, TrackerInfo, TrackerState
from jaxik.tracking.substeps import STRIDE, Progress, Substeps, Trial
from jaxik.tracking.targets import Targets, motion, pose_problem

_TOUCHING = 1e-3  # [m] from its aim, within which a contact is expected to be in the way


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
        moved, approach = motion(model, problem, targets, self.memory, q, self.value, dt, estimate, reset)
        self.guard = Guard(problem, self.bounds, self.value) if hard_limits(problem) else None
        self.chase: Chase | None = None
        error = problem.violation(self.value) - moved
        rates = jnp.minimum(tracker.feedback, HUGE) * jnp.ones(problem.levels, q.dtype)
        self.feedback = Feedback(problem, self.value, error, moved, rates, dt, self.reiterating)
        if acceleration is not None and len(problem.active):
            here = problem.linearise(q)
            if self.guard is not None and estimate:
                self.chase = self.guard.chase(here.jacobian, approach)
                self.feedback = self.feedback._replace(reserve=self.chase.reserve)
            self._brake_for_targets(acceleration, here)
        self.substeps = jnp.where(self.reiterating, 1, self._substeps()).astype(jnp.int32)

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
        feedback = self.feedback
        travels = totals(feedback.error, self.memory.shortfall / feedback.gain(self.dt))
        time = jnp.sqrt((travels / braking[None]).max(1) + 1 / HUGE)
        self.feedback = feedback._replace(rates=jnp.minimum(feedback.rates, 1 / (2 * time)))
        # Near a singular pose, little gain already asks for much speed.
        following = totals(feedback.moved, self.memory.shortfall).max(0) / self.dt
        speed = 2 * following + braking * (time.max() + self.dt)
        if self.chase is not None:
            fleeing = ((self.chase.reserve > 0) & (self.value + self.chase.reserve > 0)).any()
            speed = jnp.where(fleeing, HUGE, speed)
        self.bounds.slow_to(jnp.full_like(acceleration, HUGE).at[problem.active].set(speed))

    def _substeps(self) -> Array:
        """The user's number, or one for each `STRIDE` of the way, within the bounds on their duration."""
        tracker = self.tracker
        problem = self.problem
        if tracker.substeps != "auto":
            return jnp.int32(tracker.substeps)
        way = lengths(problem, problem.violation(self.value) - self.feedback.goal(1.0))
        wanted = jnp.ceil((way * jnp.where(problem.angular, 1, 1 / problem.size)).max() / STRIDE)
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
            end = end._replace(travel=travel, best=Trial(travel, value), limited=end.limited | changed)
        clearance, kept = (None, True) if self.guard is None else self.guard.judged(q, end.best.value, self.chase)
        errors = lengths(problem, problem.violation(end.best.value))
        exceeded = self.reiterating & bounds.exceeded_by(end.travel)
        memory = Memory.of(problem, q, self.targets.base, end.best.value, end.shortfall, fresh=False)
        velocity = jnp.where(exceeded, 0, end.travel / self.dt)
        on_target = (errors <= problem.tolerance).all()
        flags = False, on_target, self.reiterating, exceeded, end.limited, ~(proven & kept), self.substeps
        info = TrackerInfo._packed(problem.errors_by_task(errors)[: len(self.targets.tasks)], clearance, *flags)
        return TrackerState(q, velocity, memory.packed(problem, self._memory_length)), info

    def _futile(self, end: Trial) -> Array:
        """Whether a step from a safe pose ends against a contact and has gained nothing. Such steps would only shake.

        A contact is one point, so a link that lies flat on an obstacle is forever promised a gain by rocking.
        """
        problem = self.problem
        goal = self.feedback.goal(1.0)
        hard = contacts.hard(problem)
        safe = (~hard | (self.feedback.reserved(self.value) < problem.tolerance[problem.term])).all()
        before, after = (jnp.where(hard, 0, value - goal) for value in (self.value, end.value))
        stuck = contacts.stuck(problem, before, after, self.feedback.gain(self.dt))
        return safe & stuck & contacts.touching(problem, end.value).any() & ~self.reiterating

    def _corrected(self, wanted: Array) -> Progress:
        """The end of all substeps, if they are `wanted`."""
        substeps = Substeps(self.tracker, self.feedback, self.bounds, self.substeps)
        return substeps.run(self.memory.shortfall, self.found, wanted)

    def _corrected_among_contacts(self, plain: Problem) -> Progress:
        """The same, by the `plain` problem of the other tasks if no contact is in their way. That is far less work."""
        problem = self.problem
        rows = avoidance.contact_rows(problem)
        terms = np.unique(problem.term[~rows])

        def apart(value: Array) -> Array:
            return ((self.feedback.reserved(value) < 0) | (problem.weight == 0))[rows].all()

        hopeful = self.valid & apart(self.value + _TOUCHING)
        others = Substeps(self.tracker, self.feedback.for_problem(plain, ~rows), self.bounds, self.substeps)
        quick = others.run(self.memory.shortfall[terms], self.found._replace(planes={}), hopeful)
        # A step that ends apart may have passed through something thin, which its start would have seen coming.
        q = self.bounds.configuration(quick.travel)
        hopeful &= apart(contacts.followed(problem, self.found).kept(q))
        value = jax.lax.cond(hopeful, lambda: problem.kept(q), lambda: self.value)
        free = hopeful & apart(value)
        end = self._corrected(self.valid & ~free)
        shortfall = jnp.zeros_like(end.shortfall).at[terms].set(quick.shortfall)
        best = Trial(quick.travel, value)
        return choose(
            free, end._replace(travel=quick.travel, shortfall=shortfall, best=best, limited=quick.limited), end
        )
