"""The space of configurations, for one configuration: moving in it, measuring it and covering it."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import AnyArray, Array
from jaxik.model import Model, limits
from jaxik.model.topology import Topology
from jaxik.spatial import rotations

OPEN_TRAVEL = 1.0  # [m] either way, over which a sliding joint without limits is sampled: about an arm's reach


def integrate(tree: Topology, q: Array, v: Array) -> Array:
    """`q` (nq,) moved by `v` (nv,) for unit time: `q + v`, and for each quaternion `quat exp(v)`."""
    plain_q, plain_v = tree.plain
    quat_q, quat_v = tree.quaternions
    if not len(quat_q):
        return q + v
    turned = rotations.multiply(q[quat_q], rotations.exp(v[quat_v]))
    return q.at[plain_q].add(v[plain_v]).at[quat_q].set(turned)


def difference(tree: Topology, q0: Array, q1: Array) -> Array:
    """The velocity (nv,) that takes `q0` to `q1` in unit time: `q1 - q0`, and for quaternions `log(q0^-1 q1)`."""
    plain_q, plain_v = tree.plain
    quat_q, quat_v = tree.quaternions
    if not len(quat_q):
        return q1 - q0
    turns = rotations.log(rotations.multiply(rotations.inverse(q0[quat_q]), q1[quat_q]))
    return jnp.zeros(tree.nv, q0.dtype).at[plain_v].set((q1 - q0)[plain_q]).at[quat_v].set(turns)


def velocity_index(tree: Topology) -> np.ndarray:
    """For each coordinate of `q`, the velocity coordinate that moves it; for a quaternion, the first of its three."""
    index = np.zeros(tree.nq, int)
    index[tree.plain[0]] = tree.plain[1]
    index[tree.quaternions[0]] = tree.quaternions[1][:, :1]
    return index


def position_index(tree: Topology) -> np.ndarray:
    """For each velocity coordinate, a coordinate of `q` that it moves, and whose bounds are its own."""
    index = np.zeros(tree.nv, int)
    index[tree.plain[1]] = tree.plain[0]
    index[tree.quaternions[1]] = tree.quaternions[0][:, 1:]
    return index


def sampling_box(
    model: Model, lower: AnyArray, upper: AnyArray, centre: Array, travel: Array | float
) -> tuple[Array, Array]:
    """Finite bounds (nq,): an open range becomes a whole turn, or `travel` [m] either way, around `centre`."""
    half = jnp.where(model.topology.sliding[velocity_index(model.topology)], travel, np.pi).astype(lower.dtype)
    open_below = lower == -jnp.inf
    open_above = upper == jnp.inf
    low = jnp.where(open_below, jnp.minimum(centre - half, upper - 2 * half), lower)
    return low, jnp.where(open_above, jnp.maximum(centre + half, low + 2 * half), upper)


def from_unit_cube(tree: Topology, low: Array, high: Array, u: Array) -> Array:
    """The configuration within finite bounds that `u` (nv,) in [0, 1) stands for. Uniform `u` covers them evenly.

    A plain coordinate is `low + (high - low) u`. A swing is the point of the unit disc at the radius `sqrt(u1)` and the
    angle `2 pi u2`, with each quadrant stretched to its limits.
    """
    q = low + (high - low) * u[velocity_index(tree)]
    if len(tree.swings[0]):
        index = tree.swings[0]
        radius, turn = u[tree.swings[1]].T
        disc = jnp.sqrt(radius)[:, None] * jnp.stack([jnp.cos(2 * np.pi * turn), jnp.sin(2 * np.pi * turn)], -1)
        q = q.at[index].set(disc * jnp.where(disc < 0, -low[index], high[index]))
    if len(tree.quaternions[0]):
        # Shoemake, "Uniform random rotations" (1992).
        split, first, second = u[tree.quaternions[1]].T
        a = jnp.sqrt(1 - split)
        b = jnp.sqrt(split)
        first = 2 * np.pi * first
        second = 2 * np.pi * second
        quats = jnp.stack([a * jnp.cos(first), a * jnp.sin(first), b * jnp.cos(second), b * jnp.sin(second)], -1)
        q = q.at[tree.quaternions[0]].set(quats)
    return q


def bounds(model: Model, dtype: np.dtype) -> tuple[Array, Array]:
    """The model's lower and upper bounds (nq,) in `dtype`, rounded inward."""
    return limits.inward(jnp.asarray(model.lower, dtype), jnp.asarray(model.upper, dtype))


def turned_towards(model: Model, q: Array, goal: Array) -> Array:
    """`q` with the whole turns, within the limits, that bring it nearest to `goal`.

    Each angle gains `2 pi k`, for `k = round((goal - q) / 2 pi)` clipped to what the limits allow.
    """
    turn = 2 * np.pi
    fewest = jnp.ceil(jnp.minimum(model.lower - q, 0) / turn)
    most = jnp.floor(jnp.maximum(model.upper - q, 0) / turn)
    turns = jnp.clip(jnp.round((goal - q) / turn), fewest, most)
    return q + turn * jax.lax.stop_gradient(jnp.where(model.topology.circular, turns, 0))
