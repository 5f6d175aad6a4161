"""The search in rounds, which deals a back end's lanes among the goals that are still open.

A goal takes a dozen steps on average, but the worst takes a thousand. So spare lanes try a goal's later attempts beside
its first. The answer is always that of trying the attempts one after another.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.lanes import Lanes
from jaxik.solver.search import Found

_HALVINGS = 5
_MOST_TURNS = 2**_HALVINGS  # lanes for one goal. Few need more attempts than this, and merging has its cost
# Where a lane is refilled, it tries a run of attempts. Few goals outlast the first run, and the second takes the rest.
_FIRST_RUN = 16
_LONGEST_RUN = 4096  # which keeps the numbers of attempts within 32 bits
_WAVES = 4  # of the device's width, that a round may spend on attempts that might not be needed
_BLOCK = 1024  # of a running sum. A TPU takes 20 s to compile one of a million in one piece


class _Tally(NamedTuple):
    """Consecutive attempts on one goal: the `lane` that has the best of them, and their totals."""

    lane: Array
    cost: Array
    concluded: Array
    steps: Array
    attempts: Array

    def then(self, later: "_Tally") -> "_Tally":
        """These attempts followed by the `later` ones, which are not made if these concluded. It is associative."""
        better = later.concluded | (later.cost < self.cost) | (self.attempts == 0)
        both = _Tally(
            lane=jnp.where(better, later.lane, self.lane),
            cost=jnp.where(better, later.cost, self.cost),
            concluded=later.concluded,
            steps=self.steps + later.steps,
            attempts=self.attempts + later.attempts,
        )
        return choose(self.concluded | (later.attempts == 0), self, both)


def in_rounds(lanes: Lanes, first: Array, least: Array, most: Array) -> Found:
    """For each problem, the outcome of `search` with these arguments (problems,), of which `first` is zero."""
    count = lanes.problems
    width = max(count, min(lanes.width, count * _MOST_TURNS))
    lane = jnp.arange(width, dtype=jnp.int32)

    def last(known: Found) -> Array:
        """The last attempt that is sure to be made if none succeeds. Further attempts can only raise it."""
        return jnp.minimum(most, jnp.maximum(least, known.worthwhile - 1))

    def is_open(known: Found) -> Array:
        return ~known.concluded & (known.attempts <= last(known))

    def play(known: Found) -> Found:
        # The open goals take turns along the lanes: lane j is turn j // waiting of the goal of rank j % waiting.
        still_open = is_open(known)
        rank = _running_sum(still_open) - 1
        waiting = rank[-1] + 1
        by_rank = jnp.zeros_like(rank).at[jnp.where(still_open, rank, count)].set(lane[:count], mode="drop")
        goal = by_rank[jax.lax.rem(lane, waiting)]
        turns = jnp.clip(min(width, _WAVES * lanes.width if lanes.refills else width) // waiting, 1, _MOST_TURNS)
        start, stop = _shares(known.attempts[goal], last(known)[goal], jax.lax.div(lane, waiting), turns, lanes.refills)
        tried = lanes.run(goal, (start, stop, stop))

        steps = tried.steps + (start > 0)  # moving to a new start counts as a step
        tallies = _Tally(lane, tried.cost, tried.concluded, steps, jnp.where(start <= stop, tried.attempts - start, 0))
        # A fixed number of halvings spares a GPU from asking its host, which matters while the batch is small.
        halvings = _HALVINGS if count < lanes.width else 32 - jax.lax.clz(turns - 1)
        tallies = jax.lax.fori_loop(0, halvings, lambda i, x: _merged_with_lanes_ahead(x, waiting << i), tallies)
        new = jax.tree.map(lambda x: x[rank], tallies)
        old = _Tally(jnp.full_like(rank, -1), known.cost, known.concluded, known.steps, known.attempts)
        total = old.then(new._replace(attempts=jnp.where(still_open, new.attempts, 0)))

        def best(new: Array, old: Array) -> Array:
            return jnp.where(jnp.expand_dims(total.lane < 0, range(1, old.ndim)), old, new[total.lane])

        totals = {"steps": total.steps, "attempts": total.attempts, "cost": total.cost, "concluded": total.concluded}
        return jax.tree.map(best, tried, known)._replace(**totals)

    nothing = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), lanes.results)
    return jax.lax.while_loop(lambda known: is_open(known).any(), play, nothing._replace(attempts=first))


def _shares(begun: Array, last: Array, turn: Array, turns: Array, refills: bool) -> tuple[Array, Array]:
    """The first and the last attempt of each lane. One that is not needed gets none."""
    run = jnp.int32(1)
    if refills:
        wanted = jnp.where(begun == 0, _FIRST_RUN, jnp.minimum(last + 1 - begun, _LONGEST_RUN))
        run = jax.lax.div(wanted + turns - 1, turns)
    start = begun + jnp.minimum(turn, turns) * run
    return start, jnp.where(turn < turns, jnp.minimum(start + run - 1, last), -1)


def _merged_with_lanes_ahead(tallies: _Tally, distance: Array) -> _Tally:
    """Each lane's tally, followed by that of the lane `distance` further on, if there is one."""

    def ahead(x: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(jnp.pad(x, (0, len(x))), distance, len(x), allow_negative_indices=False)

    return tallies.then(jax.tree.map(ahead, tallies))


def _running_sum(mask: Array) -> Array:
    """How many of `mask` hold, up to each place and with it."""
    blocks = jnp.pad(mask, (0, -len(mask) % _BLOCK)).reshape(-1, _BLOCK).cumsum(1, dtype=jnp.int32)
    before = blocks[:, -1].cumsum() - blocks[:, -1]
    return (blocks + before[:, None]).ravel()[: len(mask)]
