"""The substeps of a step. Each solves for where its goal is met, by as many corrections as that takes."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxik import qp
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.solver import avoidance
from jaxik.spatial import rotations
from jaxik.tracking import contacts
from jaxik.tracking.bounds import StepBounds
from jaxik.tracking.correction import MET, Correction, lengths
from jaxik.tracking.feedback import Feedback
from jaxik.tracking.loop import repeat
from jaxik.tracking.settings import Settings

STRIDE = 0.1  # [rad] of motion in an automatic substep, over which one correction is right to 5%
_CORRECTIONS = 10  # the most in a substep, for the lowest level: enough for the active set of a humanoid to settle
_RECOVERY = 2  # further corrections for each level above, which square its miss twice
_CHECKED = 3  # corrections before the last that search for contacts too, where no guard would stop a late breach
_GAINING = 0.98  # of a miss: a small correction that leaves less was only damped, and is not the last
_SETTLED = 0.03  # a correction below this share of the substep's travel is the last: the next would be its square
_CONVERGING = 0.1  # of a miss: a correction that leaves less has the linear model on its side


class Trial(NamedTuple):
    """A point that was tried."""

    travel: Array  # (nv,) since the step's start
    value: Array  # the rows there


class _Learnt(NamedTuple):
    """What the corrections of one substep have learnt."""

    active: tuple[qp.ActiveSet, ...]  # of each level
    step: Array  # the last correction (nv,) that did more than release a bound
    damping_factor: Array
    age: Array


class Progress(NamedTuple):
    """The state of the loop over all corrections."""

    travel: Array
    shortfall: Array
    best: Trial
    learnt: _Learnt
    substep: Array  # counted from 1
    limited: Array
    found: contacts.Found
    wary: Array  # planes have misled this substep, so each correction now searches
    running: Array


class Substeps:
    """So many (`count`) equal parts of a step, which follow the `feedback` within the `bounds`."""

    def __init__(self, tracker: Settings, feedback: Feedback, bounds: StepBounds, count: Array) -> None:
        self.tracker = tracker
        self.feedback = feedback
        self.problem = feedback.problem
        self.reiterating = feedback.reiterating
        self.bounds = bounds.for_problem(feedback.problem)
        self.count = count
        self._gain = feedback.gain(feedback.dt / count)

    def run(self, shortfall: Array, found: contacts.Found, wanted: Array) -> Progress:
        """The end of them all, if they are `wanted`, from the last step's `shortfall` and the contacts `found`."""
        swings = self.bounds.swings
        still = Trial(swings.sliding() / self.count, self.feedback.value)
        begun = self._begun(swings.at_stop(swings.sliding()), self.feedback.value)
        first = jnp.int32(1)
        no = jnp.bool_(False)
        start = Progress(still.travel, shortfall, still, begun, first, no, found, no, wanted)
        return repeat(self._correct, start)

    def _begun(self, q: Array, value: Array) -> _Learnt:
        """The joints that are at a position limit start active, so that a pose that has settled there stays still.

        So do the contacts that touch, where the rows have this `value` (m,). What they block is a lasting error, for
        which corrections are damped; against a contact they start with only the damping that the step's miss needs.
        """
        problem = self.problem
        limits = self.bounds.limits
        touched = limits.touched(q, limits.full_mobility)
        touching = contacts.touching(problem, value)
        levels = tuple(touched._replace(rows=touching & (problem.level < rank)) for rank in range(problem.levels))
        factor = jnp.where(touching.any(), self._gain / 2, 1).astype(q.dtype)
        return _Learnt(levels, jnp.zeros_like(self.bounds.low), factor, jnp.int32(0))

    def _correct(self, now: Progress) -> Progress:
        """One correction, which may end its substep."""
        problem = contacts.followed(self.problem, now.found)
        bounds = self.bounds.for_problem(problem)
        learnt = now.learnt
        number = now.substep.astype(problem.dtype)
        fraction = number / self.count.astype(problem.dtype)
        goal = self.feedback.goal(fraction)

        # Linearise, and add up the steps of the levels. The lower ones stop early, to leave the higher ones exact.
        travel = bounds.confined(now.travel, fraction)
        q = bounds.configuration(travel)
        here = problem.linearise(q)
        allowed = bounds.of_correction(travel, fraction)
        correction = Correction(bounds.limits, self.tracker.damping, q, here, goal, self._gain, allowed)
        recovery = _RECOVERY * (problem.levels - 1)
        left = jnp.where(self.reiterating, self.tracker.iterations, _CORRECTIONS) + recovery - learnt.age
        scale = learnt.damping_factor * jnp.where(self.reiterating, 1, self.tracker.damping_factor)
        active = tuple(
            correction.add(rank, old, now.shortfall, scale, (rank == 0) | (left > _RECOVERY * rank))
            for rank, old in enumerate(learnt.active)
        )
        start = Trial(travel, here.rows.residual)
        last, end = self._taken(correction, start, goal, fraction)

        # Limits can turn a correction uphill. The next may still lead further down, but a substep ends at its best.
        best = choose(learnt.age == 0, start, now.best)
        best = choose(self._worse(end, best, goal, here.rows.rounding), best, end)

        # The substep is done when its goal is met, when corrections no longer matter, or when they run out.
        before, shortfall = (lengths(problem, problem.violation(trial.value - goal)) for trial in (start, end))
        least = jnp.where(self.reiterating, self.tracker.precision, _SETTLED * self._longest(end.travel) / number)
        small = self._longest(end.travel - last.travel) <= least + 16 * jnp.finfo(q.dtype).eps
        same = jnp.stack([new.same_as(old) for new, old in zip(active, learnt.active, strict=True)]).all()
        gaining = ((shortfall < _GAINING * before - here.rows.rounding) & (shortfall > _CONVERGING * before)).any()
        met = (shortfall <= here.rows.rounding / 4).all()
        forced = (left <= 1) | ~(shortfall.sum() < jnp.inf)
        done = met | (small & same & ~gaining) | forced
        found = now.found
        wary = now.wary
        if found.planes:
            blocked = contacts.blocked(problem, start.value - goal, end.value - goal, self._gain)
            done |= blocked & same & (learnt.age > 0) & ~self.reiterating
        reached = choose(done, best, end)

        # Contacts are searched for again at its end, after a long way, and whenever only the higher levels will move.
        if found.planes:
            unguarded = ~contacts.hard(problem).any()
            late = left <= 1 + recovery + _CHECKED * unguarded
            due = done | (self._longest(reached.travel - found.travel) > STRIDE) | late | wary
            found, true = jax.lax.cond(due, self._searched, lambda trial: (now.found, trial), reached)
            uphill = wary & self._worse(true, now.best, goal, here.rows.rounding)
            best = choose(due, choose(uphill, now.best, true), best)
            misses = reached.value - goal, true.value - goal
            misled = contacts.misled(problem, *misses, least * problem.size, here.rows.rounding)
            done &= forced | ~misled
            # A link in the crease between two others is pushed from each into the other, where no guard will stop it.
            wary = ~done & (wary | (misled | late) & unguarded)

        step = end.travel - start.travel
        factor = learnt.damping_factor * _adapted(learnt.step, step, gaining | self.reiterating)
        learnt = _Learnt(active, jnp.where(small, learnt.step, step), factor, learnt.age + 1)
        limited = jnp.concatenate([x for level in active for x in (level.sides != 0, level.cones)]).any()
        return Progress(
            travel=jnp.where(done, best.travel, reached.travel),
            found=found,
            wary=wary,
            shortfall=shortfall,
            best=best,
            learnt=choose(done, self._begun(bounds.configuration(best.travel), best.value), learnt),
            substep=now.substep + done,
            limited=now.limited | (done & limited),
            running=~done | (now.substep < self.count),
        )

    def _searched(self, trial: Trial) -> tuple[contacts.Found, Trial]:
        """The contacts after its travel, and the trial with their true rows."""
        q = self.bounds.configuration(trial.travel)
        value = jnp.where(avoidance.contact_rows(self.problem), self.problem.kept(q), trial.value)
        return contacts.search(self.problem, q, trial.travel), Trial(trial.travel, value)

    def _taken(self, correction: Correction, start: Trial, goal: Array, fraction: Array) -> tuple[Trial, Trial]:
        """The points before and after the correction's last move.

        Where its step removed nearly all of the miss, its factors will do for the rest, at far less cost: that is the
        chord method.
        """
        problem = correction.problem
        bounds = self.bounds

        def moved(trial: Trial, step: Array) -> Trial:
            whole = jnp.zeros_like(trial.travel).at[problem.active].set(step)
            travel = bounds.confined(bounds.extended(trial.travel, whole), fraction)
            return Trial(travel, problem.kept(bounds.configuration(travel)))

        first = moved(start, correction.total)
        if problem.levels != 1 or self.tracker.damping is not None:
            return start, first
        converging = self._miss(first, goal) < _CONVERGING * self._miss(start, goal)
        second = moved(first, jnp.where(converging, correction.again(first.value - goal), 0))
        return choose(converging, first, start), second

    def _worse(self, new: Trial, old: Trial, goal: Array, rounding: Array) -> Array:
        """Whether the highest level misses by more than it did, and by more than the lower ones may push it."""
        problem = self.problem
        noise = rotations.norm(self._top * rounding[problem.term])
        slack = noise if problem.levels == 1 else jnp.maximum(noise, MET * problem.size * self._top.max())
        return self._miss(new, goal) > jnp.maximum(self._miss(old, goal) + noise, slack)

    @property
    def _top(self) -> Array:
        """The weights (m,) of the highest level, and zero for the rest."""
        return jnp.where(self.problem.level == 0, abs(self.problem.weight), 0)

    def _miss(self, trial: Trial, goal: Array) -> Array:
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
