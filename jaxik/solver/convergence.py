"""Keeping the best point of a level's descent, and deciding when that descent ends."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.solver.level import Descent, Level, Merit
from jaxik.solver.options import Options
from jaxik.solver.problem import Evaluation

_STALL = 12  # steps without progress, after which only rounding is left
_RESTORATION = 30  # steps allowed at the end for restoring the higher levels alone
_CONTRACTION = 0.7  # steps that shrink by this are still converging, even after the merit can no longer tell
_FAINT = 1 / 16  # of the merit's noise: gains this small still add up over a stall's steps
# The change of the Lagrangian, as a share of the cost, below which an infeasible point makes no progress. Once
# released, the multipliers may grow for ever, so less is asked.
_SLIGHT = 1e-11
_SLIGHT_RELEASED = 1e-4


class Outcome(NamedTuple):
    """What a step from the present point showed.

    Attributes:
        length: Its largest coordinate, in units of mobility. Infinite if no step could be taken.
        stationary: Whether it was negligible, and left the active set as it was.
        gain: How far the Lagrangian fell in the step that led here.
        uncertainty: A bound on the error of the merit, from multipliers that are still changing.
    """

    length: Array
    stationary: Array
    gain: Array
    uncertainty: Array


class Progress(NamedTuple):
    """The record of a descent.

    Attributes:
        best: The best feasible point, or the start.
        lowest: An upper bound on its merit.
        shortest: The length of the last step that made progress.
        stalled: The steps since then.
        restoring: The steps since the descent ended, in which it only restores the constraints.
    """

    best: Descent
    lowest: Array
    shortest: Array
    age: Array
    stalled: Array
    restoring: Array
    running: Array

    @staticmethod
    def at_start(above: Descent) -> "Progress":
        """Before the first step."""
        unknown = jnp.asarray(jnp.inf, above.q.dtype)
        zero = jnp.int32(0)
        return Progress(above, unknown, unknown, zero, zero, zero, jnp.bool_(True))

    def after(
        self, level: Level, options: Options, q: Array, rows: Evaluation, merit: Merit, outcome: Outcome
    ) -> "Progress":
        """The record with the point `q` in it. A level has settled if it is met, stationary, or has stalled."""
        met = merit.feasible & level.met(rows) & (not options.thorough)
        # A released level's multipliers grow without bound, and the merit's noise with them, so its cost must fall too.
        costlier = level.released & (merit.cost > level.cost(self.best.rows))
        lower = (merit.value <= self.lowest + merit.noise) & ~costlier
        better = (self.age == 0) | met | (merit.feasible & lower)
        best_q, best_rows = choose(better, (q, rows), (self.best.q, self.best.rows))
        to_beat = merit.value * (1 - jnp.where(self.age == 0, level.exploitable(rows), 0)) + outcome.uncertainty

        stepped = outcome.length < jnp.inf
        idle = self._idle(level, merit, outcome)
        stalled = jnp.where(idle, self.stalled + stepped, jnp.where(merit.feasible | level.released, 0, self.stalled))
        settles = met | outcome.stationary | (stalled >= _STALL)
        ended = self.restoring > 0
        ends = ended | settles | (self.age >= options.most_steps) | ~(merit.cost < jnp.inf)
        # A released level only tries to better a minimum that it already has.
        settled = jnp.where(ended | level.released, self.best.settled, level.above.settled & settles)
        return Progress(
            best=Descent(best_q, best_rows, settled, self.best.steps + ~ends),
            lowest=jnp.where(better, jnp.minimum(to_beat, self.lowest), self.lowest),
            shortest=jnp.where(idle | ~stepped, self.shortest, outcome.length),
            age=self.age + 1,
            stalled=stalled,
            restoring=self.restoring + ends,
            running=~ends | (~merit.feasible & (self.restoring < _RESTORATION)),
        )

    def _idle(self, level: Level, merit: Merit, outcome: Outcome) -> Array:
        """Whether the point is no progress."""
        no_lower = merit.value >= self.lowest - _FAINT * merit.noise
        contracting = outcome.length < _CONTRACTION * self.shortest
        slight = jnp.maximum(merit.noise, jnp.where(level.released, _SLIGHT_RELEASED, _SLIGHT) * merit.cost)
        return jnp.where(merit.feasible, no_lower & ~contracting, abs(outcome.gain) < slight)
