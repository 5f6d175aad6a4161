"""Find the place on the floor from which a UR5 welds a seam with the least joint travel, clear of singular poses."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxik as jk

arm = jk.robots.ur5()
t = np.linspace(0, 1, 24)
seam = np.stack([0.55 + 0.12 * np.sin(5 * t), 0.7 * t - 0.35, 0.1 + 0.2 * t], -1)


def loss(place):
    """Moving the base by `place` (2,) is moving the seam the other way."""
    goals = jk.Reach("tool0", seam - jnp.append(place, 0)[None], quat=[0, 1, 0, 0])
    result = jk.solve(arm, goals, arm.home)
    travel = jnp.linalg.norm(jnp.diff(result.q, axis=0), axis=-1).sum()
    dexterity = jk.manipulability(arm, result.q, "tool0")
    return travel + 0.1 * (1 / (dexterity + 0.01)).mean() + 10 * result.errors.sum()


@jax.jit
def improve(place, state):
    value, gradient = jax.value_and_grad(loss)(place)
    updates, state = optimiser.update(gradient, state)
    return place + updates, state, value


optimiser = optax.adam(optax.cosine_decay_schedule(0.02, 100))
place = jnp.array([0.25, -0.3])
state, path, values = optimiser.init(place), [], []
for _ in range(100):
    path.append(place)
    place, state, value = improve(place, state)
    values.append(value)
print(f"The loss falls from {values[0]:.2f} to {values[-1]:.2f}, with the base at ({place[0]:.2f}, {place[1]:.2f}) m")

grid = np.stack(np.meshgrid(np.linspace(-0.2, 0.4, 25), np.linspace(-0.4, 0.4, 25)), -1)
landscape = jax.vmap(loss)(grid.reshape(-1, 2)).reshape(25, 25)
figure, ax = plt.subplots(layout="constrained")
shading = ax.contourf(*np.moveaxis(grid, -1, 0), landscape, np.linspace(0.98 * values[-1], values[0], 16), extend="max")
ax.plot(*np.array(path).T, "r.-", label="base, step by step")
ax.plot(*seam[:, :2].T, "k", linewidth=3, label="seam")
ax.set(aspect="equal", xlabel="x [m]", ylabel="y [m]")
ax.legend()
figure.colorbar(shading, label="loss", format="%.1f")
figure.savefig("base_placement.png")
