"""The joint-space inertia matrix of one configuration, by the composite rigid body algorithm in body coordinates."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.dynamics import algebra
from jaxik.dynamics.passes import inward
from jaxik.dynamics.payload import Payload
from jaxik.dynamics.system import System, system_at
from jaxik.model import Model


def joint_space_inertia(model: Model, q: Array, payloads: Sequence[Payload] = ()) -> Array:
    """The mass matrix `G^T (H + armature) G` (nv, nv), where `H` is that of the tree with its mimic joints free.

    inward               Ic_parent += X_i^T Ic_i X_i     the inertia of a subtree, taken as one rigid body
    for each freedom i   F = Ic_i S_i                    the force that gives it a unit acceleration
    towards the root     H_ij = H_ji = S_j^T F           for each freedom j of the body reached,
                         F = X^T F                       and on to that body's parent
    """
    system = system_at(model, q, payloads)
    composites = inward(algebra.inertia_to_parent, system.inertias, system.parents, system.X)
    F = jax.vmap(algebra.inertia_times)(jax.tree.map(lambda x: x[system.bodies], composites), system.S)
    paths = _paths_to_root(system)
    height, i, j = np.nonzero((paths[:, :, None] == system.bodies) & np.tri(len(F), dtype=bool))
    H = (system.S[j] * _carried(system, F, paths)[height, i]).sum(-1) + np.where(i == j, system.armatures[i], 0)
    entries = system.G[i] * H * system.G[j]

    # Only the lower triangle is summed. Where a mimic and its source meet on the diagonal, H_ij and H_ji both count.
    columns = np.sort([system.columns[i], system.columns[j]], 0)
    counts = np.where((i != j) & (columns[0] == columns[1]), 2, 1).astype(q.dtype)
    return algebra.mirrored(jnp.zeros((model.nv, model.nv), q.dtype).at[columns[1], columns[0]].add(counts * entries))


def _paths_to_root(system: System) -> np.ndarray:
    """The indices (heights, n) of each freedom's body, of its parent, and so on; -1 from the world on."""
    parents = np.append(system.parents - 1, -1)
    paths = [system.bodies]
    while (parents[paths[-1]] >= 0).any():
        paths.append(parents[paths[-1]])
    return np.array(paths)


def _carried(system: System, F: Array, paths: np.ndarray) -> Array:
    """The forces `F` (n, 6) in the coordinates of each body on their `paths`, as (heights, n, 6)."""

    def climb(F: Array, X: algebra.Transform) -> tuple[Array, Array]:
        return jax.vmap(algebra.force_to_parent)(X, F), F

    # A force that has reached the world is dropped: it becomes zero, which costs nothing to carry on.
    R = jnp.where(paths[:, :, None, None] >= 0, system.X.R[paths], 0)
    return jax.lax.scan(climb, F, algebra.Transform(R, system.X.p[paths]))[1]
