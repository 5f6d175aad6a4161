"""Joint limits: the table that a model keeps them in, and bringing a configuration inside them."""

import math
import warnings
from collections.abc import Sequence
from types import ModuleType

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikWarning, quoted
from jaxik._core.typing import AnyArray, Array
from jaxik.model import ranges
from jaxik.model.parts import KINDS, Link
from jaxik.model.ranges import A, put
from jaxik.model.topology import Topology, read_only
from jaxik.spatial import rotations

# The rows of the table (6, nq). The last three use only its first nv columns. One array makes one leaf, and each leaf
# adds to the cost of a call.
LOWER, UPPER, HOME, VELOCITY, MOBILITY, EFFORT = range(6)
RATES = (VELOCITY, MOBILITY, EFFORT)


def tabulate(tree: Topology, links: Sequence[Link]) -> np.ndarray:
    """The table for `links`, in which the limits of a mimic joint narrow those of its source.

    A mimic y = offset + multiplier x bounds x by (bound - offset) / multiplier, and its speed by speed / |multiplier|.
    The effort limit stays the source's own, since its motor drives both.
    """
    table = np.array([[-np.inf], [np.inf], [0.0], [0.0], [0.0], [0.0]]).repeat(tree.nq, 1)
    joints = {frame: joint for frame in tree.drives if (joint := links[frame].joint)}
    for slot in tree.slots.values():
        joint = joints[slot.frame]
        plain = slot.q[: KINDS[joint.kind][0]]
        table[LOWER, plain] = joint.lower
        table[UPPER, plain] = joint.upper
        table[VELOCITY, slot.v] = joint.max_velocity
        table[MOBILITY, slot.v] = joint.mobility
        table[EFFORT, slot.v] = joint.max_effort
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
    table[HOME] = within(np, tree, table[LOWER], table[UPPER], table[HOME])
    check_tendons(tree, table[HOME])
    return read_only(table)


def check_tendons(tree: Topology, home: np.ndarray) -> None:
    """Warn of the tendons that even `within` could not bring into their ranges, by more than a micrometre."""
    if broken := [span.name for span in tree.spans if not ranges.holds(span, home, 1e-6).all()]:
        message = f"no configuration within the joints' limits was found that keeps the tendons {quoted(broken)}"
        warnings.warn(f"{message} in range, so solves may fail; widen one or the other", JaxikWarning, stacklevel=4)


def cone_axes(xp: ModuleType, tree: Topology, lower: AnyArray, upper: AnyArray, q: A) -> A:
    """The inverse half-axes (..., k, 2) of the quarter ellipse that each swing lies in; 0 where there is none."""
    index = tree.swings[0]
    half = xp.where(q[..., index] < 0, -lower[..., index], upper[..., index])
    return xp.where(half > 0, 1 / xp.where(half > 0, half, 1), 0)


def project(xp: ModuleType, tree: Topology, lower: AnyArray, upper: AnyArray, q: A) -> A:
    """`q` clipped to the box, with swings drawn back to their cones along the line to rest, and unit quaternions.

    A swing s with the half-axes h becomes s / max(1, |s / h|).
    """
    lower, upper, q = xp.broadcast_arrays(lower, upper, q)
    swings = tree.swings[0]
    quaternions = tree.quaternions[0]
    if len(swings):
        extent = ((q[..., swings] * cone_axes(xp, tree, lower, upper, q)) ** 2).sum(-1, keepdims=True)
        q = put(xp, q, swings, q[..., swings] / xp.sqrt(xp.where(extent > 1, extent, 1)))
    if len(quaternions):
        q = put(xp, q, quaternions, rotations.normalize(q[..., quaternions]))
    return xp.where(q < lower, lower, xp.where(q > upper, upper, q))


def within(xp: ModuleType, tree: Topology, lower: AnyArray, upper: AnyArray, q: A) -> A:
    """Like `project`, and within the ranges of the tendons and ball joints too."""
    lower, upper, q = xp.broadcast_arrays(lower, upper, q)
    return ranges.restrict(xp, tree, lower, upper, project(xp, tree, lower, upper, q))


def inward(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Bounds moved inward by more than their rounding, so that what respects them does so in float64 too.

    Each moves by 2 eps |bound|, unless they would cross.
    """
    margin = 2 * jnp.finfo(lower.dtype).eps
    low = lower * (1 + margin * jnp.sign(lower))
    high = upper * (1 - margin * jnp.sign(upper))
    return jnp.where(low <= high, low, lower), jnp.where(low <= high, high, upper)
