"""The search in rounds, for back ends on which all lanes wait for the slowest.

A goal takes a dozen steps on average, but the worst takes hundreds. So each round runs one attempt on every lane, and
deals the lanes anew among the goals still open. The answer is that of trying the attempts one after another.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.solver.search import Found, Progress

_LEAST_LANES = 8192  # an accelerator runs so many in the time of one


class _Round(NamedTuple):
    open: Array
    lowest: Array
    found: Found


def in_rounds(batch: lanes.Batch, attempt: Callable[..., Progress], restarts: Array) -> Found:
    """Search for every problem of `batch`, with so many `restarts` (count,). `attempt(args, number)` makes one."""
    count = batch.count
    width = count if batch.cpu else max(count, _LEAST_LANES)
    lane = jnp.arange(width, dtype=jnp.int32)

    def play(state: _Round) -> _Round:
        waiting = state.open.sum(dtype=jnp.int32)
        goal = jnp.nonzero(state.open, size=count, fill_value=0)[0][lane % waiting]
        number = state.found.attempts[goal] + lane // waiting
        tried = batch.apply(attempt, goal, jnp.minimum(number, restarts[goal]))

        def least(values: Array, where: Array, nothing: Array) -> Array:
            """For each goal, the least of `values` among its lanes."""
            return jnp.full(count, nothing, values.dtype).at[goal].min(jnp.where(where, values, nothing))

        # An attempt counts if no earlier one concluded; a goal's lanes are in the order of their attempts.
        allowed = number <= restarts[goal]
        final = least(lane, allowed & tried.concluded, width)
        counts = allowed & (lane <= final[goal])
        lowest = least(tried.lowest, counts, jnp.inf)
        best = jnp.where(final < width, final, least(lane, counts & (tried.lowest == lowest[goal]), width))
        takes = state.open & ((final < width) | (lowest < state.lowest) | (state.found.attempts == 0))
        q, met, errors = (
            jnp.where(takes.reshape(-1, *[1] * (old.ndim - 1)), new[jnp.minimum(best, width - 1)], old)
            for new, old in zip(tried.found[:3], state.found[:3], strict=True)
        )
        steps = state.found.steps.at[goal].add(jnp.where(counts, tried.found.steps + (number > 0), 0))
        attempts = state.found.attempts.at[goal].add(counts.astype(jnp.int32))
        still_open = state.open & (final == width) & (attempts <= restarts)
        return _Round(still_open, jnp.minimum(lowest, state.lowest), Found(q, met, errors, steps, attempts))

    shapes = jax.eval_shape(lambda: batch.apply(attempt, lane[:count], lane[:count]))
    nothing = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    state = _Round(jnp.ones(count, bool), nothing.lowest + jnp.inf, nothing.found)
    return jax.lax.while_loop(lambda state: state.open.any(), play, state).found
