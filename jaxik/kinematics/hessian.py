"""The second derivative of a frame's pose, which follows from its Jacobian alone."""

import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.model.topology import Topology
from jaxik.spatial import rotations


def under_wrench(tree: Topology, jacobian: Array, wrench: Array) -> Array:
    """The Hessian (nv, nv) of `force . position + torque . rotation vector`, for a frame's `jacobian` (6, nv).

    A joint `i` turns the column `(v_j, w_j)` of each joint `j` that it carries, so

        H_ij = w_i . (v_j x force + w_j x torque / 2).

    Between the turns of one joint, neither comes first, and it is the mean of the two orders. It is exact but for
    swings and mimic joints.
    """
    linear = jacobian[:3].T
    angular = jacobian[3:].T
    turned = rotations.cross(linear, wrench[None, :3]) + rotations.cross(angular, wrench[None, 3:] / 2)
    joint = np.array([slot.frame for slot in tree.slots.values() for _ in slot.v], int)
    together = (joint[:, None] == joint[None]) & ~tree.sliding[:, None] & ~tree.sliding[None]
    share = np.where(together, 0.5, np.triu(np.ones((tree.nv, tree.nv)))).astype(jacobian.dtype)
    upper = share * lanes.dot(angular, turned.T)
    return upper + jnp.transpose(upper)
