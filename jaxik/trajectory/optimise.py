"""Improving several paths at once with an optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array

_PATIENCE = 12
_PROGRESS = 0.01  # stop once this many steps have cut the best acceptable cost by less than this share
# The default optimiser's tuned settings. The variables are scaled to about unit stiffness, so one set serves all paths.
_LONGEST_GRADIENT = 1.0  # a path's length alone has about this slope; the far steeper one in an obstacle is cut to it
_LEARNING_RATE = 0.07
_FINAL_RATE = 0.05  # of the first, so that a path settles against the kinks in its cost
_MOMENTUM = 0.8
_FULL_LEG = 2  # [rad], from which a leg is bent by the whole amounts
_MODE_DECAY = 1.25  # the power of a wave's number that weakens it: 1 for the cost of length, a little more for bending


class Candidate(NamedTuple):
    """Control points (n, nq), their cost, and whether they passed the checks at the cost's samples."""

    points: Array
    cost: Array
    acceptable: Array


class _State(NamedTuple):
    steps: Array
    amounts: Array
    optimizer: Any
    best: Candidate
    record: Array  # the least acceptable cost when it last fell markedly
    record_step: Array


def default_optimizer(steps: int) -> Any:
    """Clipped gradient descent with momentum, slowing down over `steps`."""
    import optax

    schedule = optax.cosine_decay_schedule(_LEARNING_RATE, steps, _FINAL_RATE)
    return optax.chain(optax.clip_by_global_norm(_LONGEST_GRADIENT), optax.sgd(schedule, _MOMENTUM))


def optimise(
    assess: Callable[[Array], Candidate], seeds: Array, spans: int, optimizer: Any, steps: Array
) -> tuple[Candidate, Array]:
    """The best that each of `seeds` (starts, n, nq) becomes within `steps`, and the steps taken.

    A seed is made of legs of so many `spans`, whose ends stay put.
    """
    import optax

    optimizer = optax.with_extra_args_support(optimizer)
    modes = _modes(spans).astype(seeds.dtype)
    legs = seeds.shape[1] // spans
    nq = seeds.shape[2]

    def bent(seed: Array, amounts: Array) -> Array:
        # The shorter a leg, the more sharply its length grows with a bend.
        lengths = jnp.linalg.norm(jnp.diff(seed, axis=0), axis=-1).reshape(legs, spans).sum(1)
        shifts = jnp.einsum("sm,lmq->lsq", modes, amounts, precision="highest")
        return seed.at[:-1].add((shifts * jnp.sqrt(jnp.minimum(lengths / _FULL_LEG, 1))[:, None, None]).reshape(-1, nq))

    def improve(seed: Array, amounts: Array, state: Any, best: Candidate) -> tuple[Array, Any, Candidate]:
        def cost(amounts: Array) -> tuple[Array, Candidate]:
            found = assess(bent(seed, amounts))
            return found.cost, found

        (value, found), slope = jax.value_and_grad(cost, has_aux=True)(amounts)
        change, state = optimizer.update(slope, state, amounts, value=value, grad=slope, value_fn=lambda x: cost(x)[0])
        better = jnp.where(found.acceptable == best.acceptable, found.cost < best.cost, found.acceptable)
        best = choose(better & jnp.isfinite(value), found, best)
        return optax.apply_updates(amounts, change), state, best

    def step(state: _State) -> _State:
        amounts, inner, best = jax.vmap(improve)(seeds, state.amounts, state.optimizer, state.best)
        least = jnp.where(best.acceptable, best.cost, jnp.inf).min()
        fell = least + _PROGRESS * abs(least) < state.record
        record = jnp.where(fell, least, state.record), jnp.where(fell, state.steps, state.record_step)
        return _State(state.steps + 1, amounts, inner, best, *record)

    def going(state: _State) -> Array:
        return (state.steps < steps) & ((state.record == jnp.inf) | (state.steps - state.record_step <= _PATIENCE))

    amounts = jnp.zeros((len(seeds), legs, spans - 1, nq), seeds.dtype)
    unknown = jnp.full(len(seeds), jnp.inf, seeds.dtype)
    zero = jnp.int32(0)
    best = Candidate(seeds, unknown, jnp.zeros(len(seeds), bool))
    state = _State(zero, amounts, jax.vmap(optimizer.init)(amounts), best, unknown[0], zero)
    state = jax.lax.while_loop(going, step, state)
    return state.best, state.steps


def _modes(spans: int) -> np.ndarray:
    """The shapes (spans, spans - 1) by which a leg is bent: sine waves, the shorter ones the weaker.

    The optimiser chooses their amounts. A push at one place then moves its surroundings smoothly, as in CHOMP (Ratliff
    and others, 2009), and the cost of length is about equally stiff in every variable.
    """
    waves = np.arange(1, spans)
    return np.sin(np.pi * np.arange(spans)[:, None] / spans * waves) / waves**_MODE_DECAY
