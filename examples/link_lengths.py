"""Design an arm: the shortest three links that still reach every goal, found by gradients through the solver."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxik as jk

drawn = jk.Model.from_dh(a=[1, 1, 1], alpha=0, d=0, lower=[-3, 0.1, -2], upper=[3, 2.6, 2])
shelves = np.array([[0.75, 0.0], [0.8, 0.35], [0.7, 0.7], [0.45, 0.95], [0.5, 0.2]])
angles = np.array([-0.6, 0.0, 0.0, 0.8, 0.0])  # the way that the hand must face at each
goals = jk.Reach("tool", np.pad(shelves, ((0, 0), (0, 1))), jk.rotations.about([0, 0, 1], angles))


def build(lengths):
    """The arm with these links. They are the origins of its last three frames, which are one metre long as drawn."""
    scales = jnp.concatenate([jnp.ones(2), lengths])
    return drawn.with_geometry(jk.Pose(drawn.geometry.pos * scales[:, None], drawn.geometry.quat))


def loss(lengths):
    """Length costs material, a miss costs much more, and joints should work near the middle of their range."""
    result = jk.solve(build(lengths), goals)
    strain = (result.q[:, 1:] - np.array([[1.35, 0.0]])) ** 2
    return lengths.sum() + 5 * result.errors.sum() + 0.3 * strain.mean(), result


@jax.jit
def improve(lengths, state):
    (value, result), gradient = jax.value_and_grad(loss, has_aux=True)(lengths)
    updates, state = optimiser.update(gradient, state)
    return jnp.clip(lengths + updates, 0.1, 1), state, value, result


optimiser = optax.adam(optax.cosine_decay_schedule(0.01, 300))
lengths = jnp.full(3, 0.25)
state, history = optimiser.init(lengths), []
for _ in range(300):
    used = lengths
    lengths, state, value, result = improve(lengths, state)
    history.append((used, value, result))

figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
for ax, (lengths, _, result) in zip(axes, (history[0], history[-1]), strict=False):
    title = f"Links {np.round(lengths, 2)} m reach {result.success.sum()} of {len(shelves)}"
    ax.plot(*jk.fk(build(lengths), result.q).pos[..., :2].T, "o-", color="C0", alpha=0.6)
    ax.plot(*shelves.T, "r*", markersize=12)
    ax.set(title=title, aspect="equal", xlim=(-0.2, 1), ylim=(-0.4, 1.05), xlabel="x [m]", ylabel="y [m]")
    print(title)
axes[2].semilogy([value for _, value, _ in history])
axes[2].set(xlabel="step", ylabel="loss")
figure.savefig("link_lengths.png")
