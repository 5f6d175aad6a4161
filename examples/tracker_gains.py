"""Tune a tracker through a rollout: too little feedback lags behind the target, and too much follows its noise."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxik as jk

arm, tool, dt = jk.robots.panda(), "panda_hand_tcp", 0.01
t = dt * np.arange(300)
target = np.stack([0.45 + 0.05 * np.cos(2 * t), 0.1 * np.sin(2 * t), 0.4 + 0 * t], -1)
seen = target + np.random.default_rng(0).normal(0, 0.005, target.shape)
start = jk.solve(arm, jk.Reach(tool, target[0]), arm.home).q


def errors(feedback):
    """How far (300,) the tool is from the true target, when the tracker sees the noisy one."""
    tracker = jk.Tracker(arm, feedback=feedback, feedforward=False, substeps=1, reiterate="never")
    states, _ = tracker.run(tracker.init(start, jk.Reach(tool, seen[0])), jk.Reach(tool, seen), dt)
    return jnp.linalg.norm(jk.fk(arm, states.q, tool).pos - target, axis=-1)


@jax.jit
def improve(log_gain, state):
    def loss(log_gain):
        distances = errors(jnp.exp(log_gain))
        return jnp.log((distances**2).mean()), distances

    gradient, distances = jax.grad(loss, has_aux=True)(log_gain)
    updates, state = optimiser.update(gradient, state)
    return log_gain + updates, state, distances


optimiser = optax.adam(optax.cosine_decay_schedule(0.3, 80))
log_gain = jnp.log(jnp.float32(3))
state, history = optimiser.init(log_gain), []
for _ in range(80):
    gain = jnp.exp(log_gain)
    log_gain, state, distances = improve(log_gain, state)
    history.append((gain, 1e3 * distances, 1e3 * jnp.sqrt((distances**2).mean())))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for gain, distances, rms in history[0], history[-1]:
    print(label := f"feedback {gain:.1f} /s: {rms:.1f} mm RMS")
    left.plot(t, distances, label=label)
left.set(xlabel="time [s]", ylabel="error [mm]")
left.legend()
right.loglog([gain for gain, _, _ in history], [rms for _, _, rms in history], ".-")
right.set(xlabel="feedback [1/s], step by step", ylabel="RMS error [mm]")
figure.savefig("tracker_gains.png")
