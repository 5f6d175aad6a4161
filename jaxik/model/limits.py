"""Joint limits: the table that a model keeps them in, and bringing a configuration inside them."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikWarning
from jaxik._core.typing import Array
from jaxik.model.parts import KINDS, Link
from jaxik.model.topology import Topology, read_only
from jaxik.spatial import rotations

# The rows of the table (5, nq). The last two use only its first nv columns. One array makes one leaf, and each leaf
# adds to the cost of a call.
LOWER, UPPER, HOME, VELOCITY, MOBILITY = range(5)


def tabulate(tree: Topology, links: Sequence[Link]) -> np.ndarray:
    """The table for `links`, in which the limits of a mimic joint narrow those of its source."""
    table = np.array([[-np.inf], [np.inf], [0.0], [0.0], [0.0]]).repeat(tree.nq, 1)
    joints = {frame: joint for frame in tree.drives if (joint := links[frame].joint)}
    for slot in tree.slots.values():
        joint = joints[slot.frame]
        plain = slot.q[: KINDS[joint.kind][0]]
        table[LOWER, plain] = joint.lower
        table[UPPER, plain] = joint.upper
        table[VELOCITY, slot.v] = joint.max_velocity
        table[MOBILITY, slot.v] = joint.mobility
    for frame, (slot, (offset, multiplier, *higher)) in tree.drives.items():
        if frame == slot.frame or higher or multiplier == 0:
            continue
        joint = joints[frame]
        q = slot.q[0]
        v = slot.v[0]
        table[VELOCITY, v] = min(table[VELOCITY, v], joint.max_velocity[0] / abs(multiplier))
        low, high = sorted((bound[0] - offset) / multiplier for bound in (joint.lower, joint.upper))
        low = max(low, table[LOWER, q])
        high = min(high, table[UPPER, q])
        if low < high:
            table[LOWER, q] = low
            table[UPPER, q] = high
        elif table[LOWER, q] < table[UPPER, q]:
            message = (
                f'the limits of mimic joint "{joint.name}" leave "{slot.joint.name}" no room to move, so they are '
                "ignored; check their signs"
            )
            warnings.warn(message, JaxikWarning, stacklevel=3)
    table[HOME, tree.quaternions[0][:, 0]] = 1
    for slot in tree.slots.values():
        home = joints[slot.frame].home
        if home is not None:
            table[HOME, slot.q] = home
        for q in slot.q if home is None else ():
            low = table[LOWER, q]
            high = table[UPPER, q]
            if not low <= 0 <= high and math.isfinite(high - low):
                table[HOME, q] = (low + high) / 2
    table[HOME] = project(np, tree, table[LOWER], table[UPPER], table[HOME])
    return read_only(table)


def cone_axes(xp: Any, tree: Topology, lower: Array, upper: Array, q: Array) -> Array:
    """The inverse half-axes (..., k, 2) of the quarter ellipse that each swing lies in; 0 where there is none."""
    index = tree.swings[0]
    half = xp.where(q[..., index] < 0, -lower[..., index], upper[..., index])
    return xp.where(half > 0, 1 / xp.where(half > 0, half, 1), 0)


def project(xp: Any, tree: Topology, lower: Array, upper: Array, q: Array) -> Array:
    """`q` clipped to the box, with swings drawn back to their cones along the line to rest, and unit quaternions."""
    lower, upper, q = xp.broadcast_arrays(lower, upper, q)
    swings = tree.swings[0]
    quaternions = tree.quaternions[0]
    if len(swings):
        extent = ((q[..., swings] * cone_axes(xp, tree, lower, upper, q)) ** 2).sum(-1, keepdims=True)
        q = _put(xp, q, swings, q[..., swings] / xp.sqrt(xp.where(extent > 1, extent, 1)))
    if len(quaternions):
        q = _put(xp, q, quaternions, rotations.normalize(q[..., quaternions]))
    return xp.where(q < lower, lower, xp.where(q > upper, upper, q))


def inward(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Bounds moved inward by more than their rounding, so that what respects them does so in float64 too."""
    margin = 2 * jnp.finfo(lower.dtype).eps
    low = lower * (1 + margin * jnp.sign(lower))
    high = upper * (1 - margin * jnp.sign(upper))
    return jnp.where(low <= high, low, lower), jnp.where(low <= high, high, upper)


def _put(xp: Any, array: Array, index: np.ndarray, values: Array) -> Array:
    if xp is jnp:
        return array.at[..., index].set(values)
    array = array.copy()
    array[..., index] = values
    return array
