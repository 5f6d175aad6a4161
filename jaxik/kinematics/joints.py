"""Between a rotation and the coordinates of the joints that make it, for any batch axes."""

from collections.abc import Sequence

import numpy as np

from jaxik._core.typing import Array
from jaxik.model.topology import Slot, Topology
from jaxik.spatial import rotations

HINGES = ("revolute", "continuous")
BALLS = ("ball", "free")


def rotation(tree: Topology, slot: Slot, q: Array) -> Array:
    """The turn (..., 4) that a ball, a swing or a hinge makes in the configurations `q` (..., nq).

    For a swing with the axes `a` and `b` it is `exp(q1 a + q2 b)`.
    """
    values = q[..., slot.q.start : slot.q.stop]
    first, second, axis = tree.axes[slot.frame]
    if slot.joint.kind in BALLS:
        return rotations.normalize(values[..., -4:])
    if slot.joint.kind == "swing":
        return rotations.exp(rotations.scale(first, values[..., 0]) + rotations.scale(second, values[..., 1]))
    return rotations.about(axis, values[..., -1])


def coordinates(tree: Topology, slots: Sequence[Slot], quat: Array) -> list[Array]:
    """The angles or the quaternion (..., n) of each joint, for the unit rotation `quat` (..., 4).

    The joints are one ball, swing or hinge; or a swing or a hinge, and then a twist. With `quat = swing twist` about
    the last one's axis, each takes its part, and what none can do is left out.
    """
    values = []
    for slot in slots:
        axis = tree.axes[slots[-1].frame, 2]
        if slot.joint.kind in BALLS:
            values.append(quat)
        elif slot is slots[-1] and slot.joint.kind != "swing":
            values.append(rotations.twist_angle(quat, axis)[..., None])
        else:
            swing = rotations.swing_vector(quat, axis)[..., None, :]
            axes = tree.axes[slot.frame, :2] if slot.joint.kind == "swing" else tree.axes[slot.frame, 2:]
            axes = np.expand_dims(axes, tuple(range(quat.ndim - 1))).astype(swing.dtype)
            values.append((swing * axes).sum(-1))
    return values
