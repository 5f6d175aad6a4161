"""Improving several paths at once with an optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array

# It stops once so many steps, twice the momentum's memory, have cut the best feasible cost by less than this share.
_PATIENCE = 12
_PROGRESS = 0.01
# The default optimiser's tuned settings. The variables are scaled to about unit stiffness, so one set serves all paths.
_LONGEST_GRADIENT = 1.0  # about that of a path's length alone; the far steeper one in an obstacle is clipped to it
_LEARNING_RATE = 0.07
_FINAL_RATE = 0.05  # of the first, so that a path settles against the kinks in its cost
_MOMENTUM = 0.8  # a memory of five steps
_FULL_LEG = 2  # [rad], from which a leg is bent in full
_MODE_DECAY = 1.25  # the power of a wave's number that weakens it: 1 for the cost of length, a little more for bending


class Candidate(NamedTuple):
    """Control points (n, nq), their cost, and whether they passed the checks at the cost's samples."""

    points: Array
    cost: Array
    feasible: Array


class _State(NamedTuple):
    steps: Array
    coefficients: Array
    optimizer: Any
    best: Candidate
    reference_cost: Array  # the least feasible cost when it last fell markedly
    reference_step: Array


def default_optimizer(steps: int) -> Any:
    """Clipped gradient descent with momentum, slowing down over `steps`."""
    import optax

    schedule = optax.cosine_decay_schedule(_LEARNING_RATE, steps, _FINAL_RATE)
    return optax.chain(optax.clip_by_global_norm(_LONGEST_GRADIENT), optax.sgd(schedule, _MOMENTUM))


def optimise(
    objective: Callable[[Array], Candidate], seeds: Array, spans: int, optimizer: Any, steps: Array
) -> tuple[Candidate, Array]:
    """The best that each of `seeds` (starts, n, nq) becomes within `steps`, and the steps taken.

    A seed is made of legs of so many `spans`, whose ends stay put. The variables are the coefficients `c` of each leg's
    modes: `points = seed + sqrt(min(length / full, 1)) modes c`. The best is the feasible one of least cost.
    """
    import optax

    optimizer = optax.with_extra_args_support(optimizer)
    modes = _modes(spans).astype(seeds.dtype)
    legs = seeds.shape[1] // spans
    nq = seeds.shape[2]

    def bent(seed: Array, coefficients: Array) -> Array:
        # The shorter a leg, the more sharply its length grows with a bend.
        lengths = jnp.linalg.norm(jnp.diff(seed, axis=0), axis=-1).reshape(legs, spans).sum(1)
        shifts = jnp.einsum("sm,lmq->lsq", modes, coefficients, precision="highest")
        return seed.at[:-1].add((shifts * jnp.sqrt(jnp.minimum(lengths / _FULL_LEG, 1))[:, None, None]).reshape(-1, nq))

    def improve(seed: Array, coefficients: Array, state: Any, best: Candidate) -> tuple[Array, Any, Candidate]:
        def cost(coefficients: Array) -> tuple[Array, Candidate]:
            found = objective(bent(seed, coefficients))
            return found.cost, found

        (value, found), gradient = jax.value_and_grad(cost, has_aux=True)(coefficients)
        updates, state = optimizer.update(
            gradient, state, coefficients, value=value, grad=gradient, value_fn=lambda x: cost(x)[0]
        )
        better = jnp.where(found.feasible == best.feasible, found.cost < best.cost, found.feasible)
        best = choose(better & jnp.isfinite(value), found, best)
        return optax.apply_updates(coefficients, updates), state, best

    def step(state: _State) -> _State:
        coefficients, optimizer_state, best = jax.vmap(improve)(seeds, state.coefficients, state.optimizer, state.best)
        least = jnp.where(best.feasible, best.cost, jnp.inf).min()
        fell = least + _PROGRESS * abs(least) < state.reference_cost
        reference = jnp.where(fell, least, state.reference_cost), jnp.where(fell, state.steps, state.reference_step)
        return _State(state.steps + 1, coefficients, optimizer_state, best, *reference)

    def going(state: _State) -> Array:
        improving = (state.reference_cost == jnp.inf) | (state.steps - state.reference_step <= _PATIENCE)
        return (state.steps < steps) & improving

    coefficients = jnp.zeros((len(seeds), legs, spans - 1, nq), seeds.dtype)
    unknown = jnp.full(len(seeds), jnp.inf, seeds.dtype)
    zero = jnp.int32(0)
    best = Candidate(seeds, unknown, jnp.zeros(len(seeds), bool))
    state = _State(zero, coefficients, jax.vmap(optimizer.init)(coefficients), best, unknown[0], zero)
    state = jax.lax.while_loop(going, step, state)
    return state.best, state.steps


def _modes(spans: int) -> np.ndarray:
    """The shapes (spans, spans - 1) by which a leg is bent: sine waves, the shorter ones the weaker.

    Mode `k` is `sin(k pi s) / k^decay`, and the optimiser chooses their coefficients. That is a preconditioner, as in
    CHOMP (Ratliff and others, 2009): a gradient at one place moves its surroundings smoothly, and the cost of length
    has about the same curvature in every variable.
    """
    waves = np.arange(1, spans)
    return np.sin(np.pi * np.arange(spans)[:, None] / spans * waves) / waves**_MODE_DECAY
