"""Inverse optimal control: learn how much a demonstrator cares to keep the tool low, by gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxik as jk
from jaxik.trajectory import Trajectory, optimize

arm = jk.Model.from_dh(a=[0.4, 0.3, 0.2], alpha=0, d=0, lower=-2.8, upper=2.8, max_velocity=2.0)
rng = np.random.default_rng(0)
lines = Trajectory.line(rng.uniform([0, 0, 0], [0.6, 1, 1], (4, 3)), rng.uniform([1.6, 0, 0], [2.2, 1, 1], (4, 3)))
progress = np.linspace(0, 1, 20)


def height(weight, path):
    return weight * (jk.fk(arm, path.path(progress), "tool").pos[:, 1] ** 2).mean()


def paths(weight):
    return optimize(arm, lines, costs=[jax.tree_util.Partial(height, weight)]).trajectory.path(progress)


@jax.jit
def improve(log_weight, state, shown):
    loss, gradient = jax.value_and_grad(lambda x: ((paths(jnp.exp(x)) - shown) ** 2).mean())(log_weight)
    change, state = optimiser.update(gradient, state)
    return log_weight + change, state, loss


shown = paths(2.0) + rng.normal(0, 0.01, (4, 20, 3))  # demonstrations with a weight of 2, and 10 mrad of noise
optimiser = optax.adam(optax.cosine_decay_schedule(0.2, 60), b1=0.6)
log_weight = jnp.log(jnp.float32(0.2))
state = optimiser.init(log_weight)
for step in range(60):
    log_weight, state, loss = improve(log_weight, state, shown)
    if step % 10 == 9:
        print(f"step {step + 1}: weight {np.exp(log_weight):.3f}, {1000 * loss**0.5:.1f} mrad from the demonstrations")
assert abs(np.exp(log_weight) - 2) < 0.1
