"""The local optimiser: damped Gauss-Newton steps on an augmented Lagrangian, to a point where its gradient vanishes.

Each step is one banded solve. Whenever the steps have become short, the constraints' multipliers are updated and their
penalty is raised, which starts low so that a path can slide freely along what it must keep.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes, qp
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.trajectory import barrier
from jaxik.trajectory.objective import Evaluation, Objective
from jaxik.trajectory.sampling import Quadratic, Variables

PENALTIES = (10.0, 300.0, 1e4)  # for each sample, in turn. A higher one would lose the path's own stiffness in rounding
_RADIUS = 0.3  # [rad or m] that a control point moves in a step, at most; and the share of the duration
_ROUGHLY = 1e-2  # the step from which the multipliers are updated
# By the bytes in a float: the step at which it has converged, and by how much a constraint may then still be changing.
_SETTLED = {4: (2e-4, 1e-5), 8: (1e-6, 1e-7)}
_STUCK = 0.9  # of a constraint's violation, that is left after a change of multipliers which did not help
_DAMPING = (1e-3, 0.05, 0.7)  # the least, the first, and what a step that fails adds
_FLATTER = (0.1, 0.7)  # shares of the model's curvature: the least that is believed, and the most that is mended
_RECENT = 3  # steps, whose gain shows whether it is worth going on
_LENGTHS = 0.55 ** np.arange(8)  # of a step, that a motion's line search tries


class Optimum(NamedTuple):
    """The variables that were reached, with their multipliers and cost, the steps taken, and whether it converged."""

    x: Variables
    multipliers: tuple[Array, ...]
    cost: Array
    steps: Array
    converged: Array


class _State(NamedTuple):
    x: Variables
    model: Evaluation
    multipliers: tuple[Array, ...]
    stage: Array
    damping: Array
    steps: Array
    age: Array  # steps since the multipliers changed; at -1 the model is out of date
    asked: Array  # how far that change was meant to move a constraint
    secant: tuple[Array, Array]  # the last step of the rows, and the gradient's change along it; zero if it failed
    recent: Array  # the last few costs
    converged: Array
    finished: Array


def minimise(
    objective: Objective, guess: Variables, steps: Array, stage: Array | int = 0, enough: Array | float = 0.0
) -> Optimum:
    """The local minimum that `guess` leads to, within so many `steps`.

    Args:
        stage: Of the penalty, to start from. A later one keeps closer to a guess that is feasible.
        enough: A share of the cost. It stops short of the minimum once a few steps have gained less than that.
    """
    dtype = objective.dtype
    settled, exact = _SETTLED[dtype.itemsize]
    penalties = jnp.array(PENALTIES, dtype)
    metric = objective.smoothness.metric(dtype)

    def step(state: _State) -> _State:
        stale = state.age < 0
        old = state.model.quadratic
        change, promised = _step(objective, state, metric)
        x = objective.placed(jax.tree.map(lambda x, dx: jnp.where(stale, x, x + dx), state.x, change))
        model = objective.evaluate(x, state.multipliers, penalties[state.stage])
        size = abs(change.flat()).max()

        rounding = 16 * jnp.finfo(dtype).eps * abs(old.cost)
        gain = (old.cost - model.quadratic.cost + rounding) / (promised + rounding)
        accepted = stale | (gain > 0)
        factor = jnp.maximum(1 / 3, 1 - (2 * gain - 1) ** 3)  # Nielsen's rule
        damping = jnp.where(accepted, jnp.maximum(factor * state.damping, _DAMPING[0]), 4 * state.damping + _DAMPING[2])
        moved = x.rows - state.x.rows
        bent = ((model.quadratic.gradient.rows - old.gradient.rows) * moved).sum()
        secant = jnp.where(accepted, moved, 0), bent
        x, model = choose(accepted, (x, model), (state.x, state.model))

        firm = state.stage == len(PENALTIES) - 1
        # Constraints that conflict can only be kept in the least squares.
        stuck = (state.age == 0) & (model.change > _STUCK * state.asked)
        kept = ((model.change == 0) & (not objective.constrained)) | (firm & ((model.change < exact) | stuck))
        converged = ~stale & (size < settled) & kept
        rough = jnp.where(firm, jnp.sqrt(_ROUGHLY * settled), _ROUGHLY)
        recent = jnp.append(jnp.where(stale, jnp.inf, state.recent[1:]), model.quadratic.cost)
        slow = (recent[0] - recent[-1] < enough * abs(recent[-1])) & (enough > 0)
        update = ~stale & ((size < rough) | (slow & ~firm)) & ~kept
        return _State(
            x=x,
            model=model,
            multipliers=choose(update, model.multipliers, state.multipliers),
            stage=state.stage + (update & ~firm),
            damping=jnp.where(stale, state.damping, damping),
            steps=state.steps + ~stale,
            age=jnp.where(update, -1, state.age + 1),
            asked=jnp.where(update & firm, model.change, state.asked),
            secant=secant,
            recent=recent,
            converged=converged,
            finished=converged | (slow & kept),
        )

    def going(state: _State) -> Array:
        return (state.steps < steps) & ~state.finished & jnp.isfinite(state.model.quadratic.cost)

    x = objective.placed(guess)
    zero = jnp.zeros((), dtype)
    state = _State(
        x=x,
        model=objective.blank(x),
        multipliers=objective.no_multipliers(),
        stage=jnp.int32(stage),
        damping=zero + _DAMPING[1],
        steps=jnp.int32(0),
        age=jnp.int32(-1),
        asked=zero + jnp.inf,
        secant=(jnp.zeros_like(x.rows), zero),
        recent=jnp.zeros(_RECENT + 1, dtype),
        converged=jnp.bool_(False),
        finished=jnp.bool_(False),
    )
    state = jax.lax.while_loop(going, step, state)
    return Optimum(state.x, state.multipliers, state.model.quadratic.cost, state.steps, state.converged)


def _step(objective: Objective, state: _State, metric: Array) -> tuple[Variables, Array]:
    """The damped step `-(H + damping M)^-1 g` in the free variables, shortened as need be, and the gain it promises."""
    model = state.model.quadratic
    free = objective.free(state.x, model.gradient)
    damped = model._replace(band=model.band + state.damping * metric, corner=model.corner + state.damping)
    change = _banded(damped, free) if state.model.dense is None else _dense(damped, state.model.dense, free)
    last, curvature = state.secant
    last = jnp.where(free.rows, last, 0)
    curvature += state.damping * (last * qp.banded.times(metric, last)).sum()
    change = change._replace(rows=change.rows + _onward(damped, last, curvature))
    longest = jnp.concatenate([abs(change.rows).max()[None], abs(change.duration) / state.x.duration]).max()
    share = jnp.minimum(_RADIUS / longest, 1)
    slope = lanes.dot(model.gradient.flat(), change.flat())
    if objective.rates is None:
        promised = -slope * share * (1 - share / 2)
    else:
        share, promised = _line_search(objective, state.x, change, slope, share * _LENGTHS.astype(share.dtype))
    return jax.tree.map(lambda dx: share * dx, change), promised


def _onward(model: Quadratic, last: Array, curvature: Array) -> Array:
    """What a step lacks along the `last` one, if the true `curvature` was less than the model's, as round a ball.

    That is `-(g . s) s (1 / curvature - 1 / s^T H s)`, a secant correction of rank one.
    """
    modelled = (last * qp.banded.times(model.band, last)).sum()
    flatter = (curvature < _FLATTER[1] * modelled) & (modelled > 0)
    further = 1 / jnp.maximum(curvature, _FLATTER[0] * modelled) - 1 / modelled
    return jnp.where(flatter, -(model.gradient.rows * last).sum() * further, 0) * last


def _banded(model: Quadratic, free: Variables) -> Variables:
    """With the duration eliminated last: `dT = -(g_T - b . H^-1 g) / (c - b . H^-1 b)`, and `-H^-1 (g + b dT)`."""
    solved = qp.banded.solve(model.band, jnp.concatenate([model.gradient.rows[None], model.border]), free.rows)
    slope = model.gradient.duration - (model.border * solved[:1]).sum((1, 2))
    curvature = model.corner - (model.border * solved[1:]).sum((1, 2))
    curvature = jnp.maximum(curvature, 4 * jnp.finfo(slope.dtype).eps * model.corner)
    duration = jnp.where(free.duration, -slope / curvature, 0)
    return Variables(-solved[0] - (duration[:, None, None] * solved[1:]).sum(0), duration)


def _dense(model: Quadratic, dense: Array, free: Variables) -> Variables:
    """The same with the user's costs, which have no band."""
    shaped = model.gradient.shaped

    def times(flat: Array) -> Array:
        x = shaped(flat)
        rows = qp.banded.times(model.band, x.rows) + (x.duration[:, None, None] * model.border).sum(0)
        return Variables(rows, (model.border * x.rows[None]).sum((1, 2)) + model.corner * x.duration).flat()

    mask = free.flat()
    identity = jnp.eye(len(mask), dtype=dense.dtype)
    matrix = jnp.where(mask[:, None] & mask[None], jax.vmap(times)(identity) + dense, identity)
    factor = jnp.linalg.cholesky(matrix * (1 + 4 * jnp.finfo(dense.dtype).eps * identity))
    return shaped(-jax.scipy.linalg.cho_solve((factor, True), jnp.where(mask, model.gradient.flat(), 0)))


def _line_search(
    objective: Objective, x: Variables, change: Variables, slope: Array, shares: Array
) -> tuple[Array, Array]:
    """The best of these `shares` of a step, and its gain: by the model, but with the true barrier on the rates.

    That is cheap, and far from quadratic near a limit.
    """
    rates = objective.rates
    assert rates is not None

    def uses(share: Array) -> Array:
        return rates.uses(objective.placed(jax.tree.map(lambda x, dx: x + share * dx, x, change)))

    use, rate = jax.jvp(rates.uses, (x,), (jax.jvp(objective.placed, (x,), (change,))[1],))
    _, force, curvature = barrier.on_share(use)
    modelled = shares * (force * rate).sum() + shares**2 / 2 * (curvature * rate**2).sum()
    true = lanes.apply(_barrier_change, use, jax.vmap(uses)(shares), rank=1).sum(1)
    gains = modelled - true - slope * shares * (1 - shares / 2)
    return shares[gains.argmax()], jnp.maximum(gains.max(), 0)


def _barrier_change(old: Array, new: Array) -> Array:
    return (barrier.on_share(new)[0] - barrier.on_share(old)[0]).sum()
