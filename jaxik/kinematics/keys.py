"""The poses and velocities at the keys of a motion, in NumPy, for what calibrates on one, reports on it or saves it."""

import numpy as np

from jaxik._core.arguments import is_traced
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.kinematics.functions import fk
from jaxik.model import Model
from jaxik.spatial import Pose, rotations

_BLOCK = 256  # keys in one call of forward kinematics


def poses_of(model: Model, q: ArrayLike) -> Pose:
    """The poses (..., frames) of all frames, in NumPy. One compiled program serves clips of every length.

    Those of a traced `q` stay in JAX.
    """
    if is_traced(q):
        return fk(model, q, backend="vmap")
    q = np.asarray(q, float)
    keys = q.reshape(-1, model.nq)
    starts = range(0, len(keys), _BLOCK)
    blocks = [fk(model, keys.take(start + np.arange(_BLOCK), 0, mode="clip"), backend="vmap") for start in starts]

    def joined(parts: list[AnyArray]) -> np.ndarray:
        return np.concatenate(parts, dtype=float)[: len(keys)].reshape(*q.shape[:-1], *parts[0].shape[1:])

    return Pose(joined([x.pos for x in blocks]), rotations.normalize(joined([x.quat for x in blocks])))


def velocities(model: Model, times: np.ndarray, q: AnyArray) -> np.ndarray:
    """The mean velocity (keys - 1, nv) from each key to the next."""
    q = np.asarray(q, float)
    plain_q, plain_v = model.topology.plain
    quat_q, quat_v = model.topology.quaternions
    steps = np.zeros((len(q) - 1, model.nv))
    steps[:, plain_v] = np.diff(q[:, plain_q], axis=0)
    steps[:, quat_v] = rotations.log(rotations.multiply(rotations.inverse(q[:-1, quat_q]), q[1:, quat_q]))
    return steps / np.diff(times)[:, None]
