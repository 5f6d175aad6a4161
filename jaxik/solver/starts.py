"""Where attempts start."""

import jax.numpy as jnp
import numpy as np

from jaxik._core import random
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.solver.limits import JointLimits
from jaxik.spatial import rotations


def restart(limits: JointLimits, start: Array, seed: Array | None, attempt: Array) -> Array:
    """The start of a later attempt: a point of a low-discrepancy sequence, in the joints that matter."""
    problem = limits.problem
    tree = limits.tree
    fractions = random.low_discrepancy(0 if seed is None else seed, attempt, len(problem.active), start.dtype)
    box = space.sampling_box(problem.model, limits.lower, limits.upper, start, problem.size / 2)
    # Starts near the limits fail most often, so the first ones keep to the middle of each range.
    spread = jnp.minimum(0.5 + 0.05 * attempt.astype(start.dtype), 1)
    fractions = jnp.where(_ranged(limits), 0.5 + spread * (fractions - 0.5), fractions)
    drawn = space.from_unit_cube(tree, *box, jnp.zeros(tree.nv, start.dtype).at[problem.active].set(fractions))
    if len(tree.quaternions[0]):
        turned = rotations.slerp(start[tree.quaternions[0]], drawn[tree.quaternions[0]], spread)
        drawn = drawn.at[tree.quaternions[0]].set(turned)
    return jnp.where(_moving(limits), drawn, start)


def nudged(limits: JointLimits, q: Array) -> Array:
    """`q` moved a little, unevenly, and away from its nearer limits. That frees a straight chain."""
    x = q[limits.places]
    lower = limits.lower[limits.places]
    upper = limits.upper[limits.places]
    sizes = (0.02 + 0.03 * (np.arange(len(x)) * 0.618 % 1)).astype(q.dtype)
    return limits.project(limits.problem.moved(q, limits.mobility * jnp.where(upper - x < x - lower, -sizes, sizes)))


def _ranged(limits: JointLimits) -> Array:
    """Which active coordinates (n,) have ends to their range: all but swings and full circles."""
    tree = limits.tree
    active = limits.problem.active
    ends = (limits.upper - limits.lower)[limits.places] < 2 * np.pi
    return (ends & ~np.isin(active, tree.swings[1])) | tree.sliding[active]


def _moving(limits: JointLimits) -> Array:
    """Which coordinates of `q` (nq,) a restart may change. A quaternion changes only if it is free about all axes."""
    tree = limits.tree
    free = jnp.zeros(tree.nv, bool).at[limits.problem.active].set(limits.mobility > 0)
    return (
        free[space.velocity_index(tree)].at[tree.quaternions[0]].set(free[tree.quaternions[1]].all(-1, keepdims=True))
    )
