"""Train a network through an IK layer: it learns which posture to suggest, and the solver keeps every goal exact.

The demonstrations hold a Panda's elbow near a point. The network sees only their joint values, and the loss is taken
after the solve, so it learns just the freedom that the goal leaves.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxik as jk

arm, rng = jk.robots.panda(), np.random.default_rng(0)
goals = rng.uniform([0.35, -0.3, 0.15], [0.6, 0.3, 0.5], (128, 3))
training, unseen = slice(0, 96), slice(96, None)


def reach(goals):
    return jk.Reach("panda_hand_tcp", goals, quat=[0, 1, 0, 0])


elbow = jk.Reach("panda_link4", [0.1, 0.25, 0.6], priority=1, tolerance=np.inf)
shown = jk.solve(arm, [reach(goals), elbow], arm.home).q


def policy(layers, goals):
    x = 5 * (goals - np.array([[0.475, 0, 0.325]]))
    for weights, bias in layers:
        x = jnp.tanh(x @ weights + bias[None])
    return jk.solve(arm, [reach(goals), jk.Posture(arm.home[None] + 2 * x)], arm.home)


def loss(layers):
    result = policy(layers, goals)
    squares = (result.q - shown) ** 2
    return squares[training].mean(), (squares[unseen].mean(), result.success.mean())


@jax.jit
def improve(layers, state):
    (value, (held_out, solved)), gradient = jax.value_and_grad(loss, has_aux=True)(layers)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(layers, updates), state, jnp.sqrt(jnp.stack([value, held_out])), solved


optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(0.01, 300)))
layers = [(rng.normal(0, scale, (m, n)), np.zeros(n)) for m, n, scale in ((3, 32, 0.5), (32, 7, 0.01))]
state, history = optimiser.init(layers), []
for _ in range(300):
    layers, state, errors, solved = improve(layers, state)
    history.append(errors)
print(f"RMS joint error on unseen goals: {history[0][1]:.3f} rad, then {errors[1]:.3f}; {solved:.0%} of goals are met")

figure, ax = plt.subplots(layout="constrained")
ax.semilogy(np.array(history), label=["training goals", "unseen goals"])
ax.set(xlabel="step", ylabel="RMS joint error [rad]")
ax.legend()
figure.savefig("ik_layer.png")
