"""Improving several paths at once with an optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik.pytrees import Array

_PATIENCE, _PROGRESS = 12, 0.01  # stop once this many steps have cut the best acceptable cost by less than this share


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

    return optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(optax.cosine_decay_schedule(0.07, steps, 0.05), 0.8))


def optimise(
    assess: Callable[[Array], Candidate], seeds: Array, optimizer: Any, steps: Array
) -> tuple[Candidate, Array]:
    """The best that each of `seeds` (starts, n, nq) becomes within `steps`, and the steps taken. Their ends stay put."""
    import optax

    optimizer, modes = optax.with_extra_args_support(optimizer), _modes(seeds.shape[1]).astype(seeds.dtype)

    def improve(seed: Array, amounts: Array, state: Any, best: Candidate) -> tuple[Array, Any, Candidate]:
        def cost(amounts: Array) -> tuple[Array, Candidate]:
            found = assess(seed + jnp.matmul(modes, amounts, precision="highest"))
            return found.cost, found

        (value, found), slope = jax.value_and_grad(cost, has_aux=True)(amounts)
        change, state = optimizer.update(slope, state, amounts, value=value, grad=slope, value_fn=lambda x: cost(x)[0])
        better = jnp.where(found.acceptable == best.acceptable, found.cost < best.cost, found.acceptable)
        best = jax.tree.map(lambda new, old: jnp.where(better & jnp.isfinite(value), new, old), found, best)
        return optax.apply_updates(amounts, change), state, best

    def step(state: _State) -> _State:
        amounts, inner, best = jax.vmap(improve)(seeds, state.amounts, state.optimizer, state.best)
        least = jnp.where(best.acceptable, best.cost, jnp.inf).min()
        fell = least + _PROGRESS * abs(least) < state.record
        record = jnp.where(fell, least, state.record), jnp.where(fell, state.steps, state.record_step)
        return _State(state.steps + 1, amounts, inner, best, *record)

    def going(state: _State) -> Array:
        return (state.steps < steps) & ((state.record == jnp.inf) | (state.steps - state.record_step <= _PATIENCE))

    amounts, unknown, zero = jnp.zeros_like(seeds[:, 1:-1]), jnp.full(len(seeds), jnp.inf, seeds.dtype), jnp.int32(0)
    best = Candidate(seeds, unknown, jnp.zeros(len(seeds), bool))
    state = _State(zero, amounts, jax.vmap(optimizer.init)(amounts), best, unknown[0], zero)
    state = jax.lax.while_loop(going, step, state)
    return state.best, state.steps


def _modes(count: int) -> np.ndarray:
    """The shapes (count, count - 2) by which a path is bent: sine waves, the shorter ones the weaker.

    The optimiser chooses their amounts. A push at one place then moves its surroundings smoothly, as in CHOMP (Ratliff
    and others, 2009), and the cost of length is about equally stiff in every variable.
    """
    waves = np.arange(1, count - 1)
    modes = np.sin(np.pi * np.linspace(0, 1, count)[:, None] * waves) / waves**1.25
    modes[-1] = 0
    return modes
