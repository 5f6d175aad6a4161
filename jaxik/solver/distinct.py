"""Picking, from the solutions of one problem, some that are apart from one another."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import replace
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.model.topology import Topology
from jaxik.solver.solution import Solution
from jaxik.solver.status import Status


def distinct(tree: Topology, found: Solution, k: int, keys: Array, separation: Array) -> Solution:
    """The `k` successes with the lowest `keys` that differ by more than `separation`, whole turns aside.

    Where they run out, the first is repeated as `EXHAUSTED`. If there is none, the first is the best failure.
    """
    circular = tree.circular[space.position_index(tree)]

    def take(left: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = jnp.where(left, keys, jnp.inf).argmin()
        gaps = jax.vmap(space.difference, (None, None, 0))(tree, found.q[best], found.q)
        gaps -= jnp.where(circular[None], 2 * np.pi * jnp.round(gaps / (2 * np.pi)), 0)
        return left & (abs(gaps) > separation).any(-1), (best, left.any())

    chosen, exists = jax.lax.scan(take, found.success, length=k)[1]
    error = jnp.nan_to_num((found.errors**2).sum((1, 2)), nan=jnp.inf, posinf=jnp.inf)
    first = jnp.where(exists[0], chosen[0], error.argmin())
    picked = found[jnp.where(exists, chosen, first)]
    return replace(picked, status=jnp.where(exists | (np.arange(k) == 0), picked.status, int(Status.EXHAUSTED)))
