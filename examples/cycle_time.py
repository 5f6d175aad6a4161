"""Design a cell: the forearm's length and the base's place that make a pick-and-place move shortest, by gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxik as jk
from jaxik import trajectory

drawn = jk.Model.from_dh(a=[0.4, 1.0], alpha=0, d=0, lower=[-3, 0.3], upper=[3, 2.6], max_velocity=[1.5, 2.5])
PICK, PLACE = [0.45, -0.35, 0], [0.3, 0.5, 0]
LEAST, MOST = np.array([0.2, -0.15, -0.15]), np.array([0.5, 0.15, 0.15])  # the forearm, and the base's x and y


def cycle(design):
    """The time from the pick to the place, with a cost for working near full stretch."""
    pos = jnp.asarray(drawn.geometry.pos).at[-1, 0].set(design[0]).at[0, :2].set(design[1:])
    arm = drawn.with_geometry(jk.Pose(pos, drawn.geometry.quat))
    start = jk.solve(arm, jk.Reach("tool", PICK))
    result = trajectory.plan(arm, start.q, jk.Reach("tool", PLACE), max_acceleration=[6, 12])
    time, elbows = result.trajectory.duration, result.trajectory.path([0.0, 1.0])[:, 1]
    return time + 5 * (jnp.maximum(0.8 - elbows, 0) ** 2).sum(), (time, start.success & result.success)


@jax.jit
def improve(design, state):
    gradient, (time, works) = jax.grad(cycle, has_aux=True)(design)
    change, state = optimiser.update(gradient, state)
    return jnp.clip(design + change, LEAST, MOST), state, time, works


optimiser = optax.adam(0.005, b1=0.5)
design = jnp.array([0.3, 0.0, 0.0])
state, times = optimiser.init(design), []
for step in range(60):
    tried = design
    design, state, time, works = improve(design, state)
    assert works
    times.append(time)
    if step in (0, 59):
        print(f"a forearm of {tried[0]:.3f} m on a base at ({tried[1]:.3f}, {tried[2]:.3f}) takes {time:.3f} s")
assert times[-1] < 0.9 * times[0]
