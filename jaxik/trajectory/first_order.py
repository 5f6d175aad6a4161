"""Moving a trajectory with an optax optimiser, before Newton's method finishes it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.trajectory.newton import PENALTIES
from jaxik.trajectory.objective import Objective
from jaxik.trajectory.sampling import Variables

_MODE_DECAY = 1.25  # the power of a wave's number that weakens it: 1 for the cost of length, a little more for bending


class _State(NamedTuple):
    coefficients: Array
    optimizer: Any
    best: Variables
    least: Array


def descend(objective: Objective, guess: Variables, optimizer: Any, steps: Array) -> Variables:
    """The best that `guess` becomes in so many `steps`.

    The optimiser's variables are the coefficients [rad] of sine waves that bend each leg, and leave its ends in place.
    """
    import optax

    spec = objective.spec
    modes = _modes(spec.spans // spec.legs).astype(objective.dtype)
    multipliers = objective.no_multipliers()
    penalty = jnp.asarray(PENALTIES[0], objective.dtype)

    def bent(coefficients: Array) -> Variables:
        shifts = jnp.einsum("sm,lmq->lsq", modes, coefficients, precision="highest")
        return objective.placed(guess._replace(rows=guess.rows.at[:-1].add(shifts.reshape(spec.spans, -1))))

    def cost(coefficients: Array) -> Array:
        """The objective, with the gradient that it gives of itself."""
        x = bent(coefficients)
        fixed = jax.lax.stop_gradient(x)
        model = objective.evaluate(fixed, multipliers, penalty, bends=False).quadratic
        return model.cost + (model.gradient.rows * (x.rows - fixed.rows)).sum()

    def step(_: Array, state: _State) -> _State:
        value, gradient = jax.value_and_grad(cost)(state.coefficients)
        updates, memory = optimizer.update(
            gradient, state.optimizer, state.coefficients, value=value, grad=gradient, value_fn=cost
        )
        best = choose(value < state.least, (bent(state.coefficients), value), (state.best, state.least))
        return _State(optax.apply_updates(state.coefficients, updates), memory, *best)

    optimizer = optax.with_extra_args_support(optimizer)
    zeros = jnp.zeros((spec.legs, modes.shape[1], guess.rows.shape[1]), objective.dtype)
    start = _State(zeros, optimizer.init(zeros), guess, jnp.asarray(jnp.inf, objective.dtype))
    return jax.lax.fori_loop(0, steps, step, start).best


def _modes(spans: int) -> np.ndarray:
    """The shapes (spans, spans - 1) by which a leg is bent: mode `k` is `sin(k pi s) / k^decay`.

    That is a preconditioner: the cost of length has about the same curvature in every coefficient.
    """
    waves = np.arange(1, spans)
    return np.sin(np.pi * np.arange(spans)[:, None] / spans * waves) / waves**_MODE_DECAY
