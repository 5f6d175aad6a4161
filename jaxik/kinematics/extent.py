"""How large a chain is, and how far it can reach."""

from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import library
from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.spatial import rotations

_NO_LENGTH = 1e-9  # [m]: a chain shorter than this is a cluster of joints at one point, and sets no scale


def size(model: Model, frames: Iterable[int], dtype: np.dtype) -> Array:
    """The longest path [m] from a first joint to one of `frames`, or 1 where there is none: the scale of a problem."""
    tree = model.topology
    paths = [np.zeros(len(model.frames), bool)]
    for frame in frames:
        lineage = np.array(tree.lineage([frame]))
        carried = np.cumsum(tree.kinds[lineage[:-1]] != "fixed") > 0
        paths.append(np.isin(range(len(tree.frames)), lineage[1:][carried]))
    lengths = rotations.norm(model.geometry.pos)
    xp = library(lengths)
    longest = xp.where(np.array(paths), lengths[None], 0).sum(-1).max()
    return xp.where(longest > _NO_LENGTH, longest, 1).astype(dtype)


def rounding(chain: Chain, frames: Sequence[int], size: Array) -> tuple[Array, float]:
    """How far the positions [m] and orientations [rad] of `frames` may be from what exact arithmetic would give.

    Errors add up along a chain like a random walk. They are in proportion to the largest coordinate and, more so, to
    the levers that rotations act on: the links, and the travel of sliding joints that another joint carries. With
    `u = eps (1 + sqrt(depth))`, the estimates are `u (farthest + 3 (size + travel))` and `2 u`: an error of `u` in a
    quaternion is one of `2 u` in its angle, which moves the end of a lever by that, and adding the lever rounds again.
    """
    tree = chain.tree
    depth = max((len(tree.lineage([frame])) for frame in frames), default=0)
    unit = float(jnp.finfo(chain.q.dtype).eps) * (1 + depth**0.5)
    carried = [f for f in chain.frames if tree.coordinates(tree.lineage([int(tree.parents[f])])).any()]
    sliding = space.position_index(tree)[tree.coordinates(carried) & tree.sliding]
    travel = abs(chain.q[sliding]).sum()
    farthest = abs(chain.pose(np.array(frames, int)).pos).max(initial=0)
    return unit * (farthest + 3 * (size + travel)), 2 * unit


def outside_shell(chain: Chain, frame: int, p_world: Array, goal: Array, moving: np.ndarray, margin: Array) -> Array:
    """Whether `goal` (3,) is certainly more than `margin` from anywhere that `frame` can take its point `p_world`.

    The point stays in a shell about the first joint that the mask `moving` (nv,) lets move, whatever the limits. For
    the distances `l_i` from joint to joint, its radii are `2 max(l) - sum(l)` and `sum(l)`. The range of each sliding
    joint widens it both ways.
    """
    tree = chain.tree
    joints = [joint for joint in tree.lineage([frame]) if (tree.coordinates([joint]) & moving).any()]
    pivots = jnp.concatenate([chain.pose(np.array(joints, int)).pos, p_world[None]])
    lengths = rotations.norm(pivots[1:] - pivots[:-1])
    lower, upper = space.bounds(chain.model, goal.dtype)
    ranges = jnp.where(tree.sliding, (upper - lower)[space.position_index(tree)], 0)
    for joint in joints:
        slot, polynomial = tree.drives[joint]
        if tree.kinds[joint] in ("prismatic", "planar", "free"):
            linear = len(polynomial) == 2 and tree.sliding[slot.v[0]]
            margin = margin + (abs(float(polynomial[1])) * ranges[np.array(slot.v)].sum() if linear else np.inf)
    distance = rotations.norm(goal - pivots[0])
    outer = lengths.sum()
    return (distance > outer + margin) | (distance < 2 * lengths.max(initial=0) - outer - margin)
