"""Where attempts start."""

import jax.numpy as jnp
import numpy as np

from jaxik._core import random
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.solver.walls import Walls
from jaxik.spatial import rotations


def restart(walls: Walls, start: Array, seed: Array, attempt: Array) -> Array:
    """The start of a later attempt: a point of a low-discrepancy sequence, in the joints that matter.

    The sequence is Roberts's, `attempt * alpha` modulo 1 in fixed point, shifted by a hash of the seed.
    """
    problem = walls.problem
    tree = walls.tree
    count = len(problem.active)
    ratio = 2.0
    for _ in range(64):
        ratio = (1 + ratio) ** (1 / (count + 1))
    alpha = (ratio ** -np.arange(1.0, count + 1) * 2**32).astype(np.uint32)
    shift = random.mixed(random.mixed(0, 0 if seed is None else seed), np.arange(count, dtype=np.uint32))
    fractions = ((shift + attempt.astype(jnp.uint32) * alpha) >> 8).astype(jnp.int32).astype(start.dtype) / 2**24
    box = space.sampling_box(problem.model, walls.lower, walls.upper, start, problem.size / 2)
    # Starts near the limits fail most often, so the first ones keep to the middle of each range.
    spread = jnp.minimum(0.5 + 0.05 * attempt.astype(start.dtype), 1)
    fractions = jnp.where(_ranged(walls), 0.5 + spread * (fractions - 0.5), fractions)
    drawn = space.from_unit_cube(tree, *box, jnp.zeros(tree.nv, start.dtype).at[problem.active].set(fractions))
    if len(tree.quaternions[0]):
        turned = rotations.slerp(start[tree.quaternions[0]], drawn[tree.quaternions[0]], spread)
        drawn = drawn.at[tree.quaternions[0]].set(turned)
    return jnp.where(_moving(walls), drawn, start)


def nudged(walls: Walls, q: Array) -> Array:
    """`q` moved a little, unevenly, and away from its nearer limits. That frees a straight chain."""
    x = q[walls.places]
    lower = walls.lower[walls.places]
    upper = walls.upper[walls.places]
    sizes = (0.02 + 0.03 * (np.arange(len(x)) * 0.618 % 1)).astype(q.dtype)
    return walls.project(walls.problem.moved(q, walls.unit * jnp.where(upper - x < x - lower, -sizes, sizes)))


def _ranged(walls: Walls) -> Array:
    """Which active coordinates (n,) have ends to their range: all but swings and full circles."""
    tree = walls.tree
    active = walls.problem.active
    ends = (walls.upper - walls.lower)[walls.places] < 2 * np.pi
    return (ends & ~np.isin(active, tree.swings[1])) | tree.sliding[active]


def _moving(walls: Walls) -> Array:
    """Which coordinates of `q` (nq,) a restart may change. A quaternion changes only if it is free about all axes."""
    tree = walls.tree
    free = jnp.zeros(tree.nv, bool).at[walls.problem.active].set(walls.unit > 0)
    return (
        free[space.velocity_index(tree)].at[tree.quaternions[0]].set(free[tree.quaternions[1]].all(-1, keepdims=True))
    )
