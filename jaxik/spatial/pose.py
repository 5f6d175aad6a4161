"""The rigid pose."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxik._core.arguments import as_array, library
from jaxik._core.batches import Record, batch_shape
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.spatial import rotations

ORIGIN = (0.0, 0.0, 0.0)
UNTURNED = (1.0, 0.0, 0.0, 0.0)


@pytree
class Pose(Record):
    """A position `pos` (..., 3) [m] and a unit quaternion `quat` (..., 4), wxyz; by default the identity.

    `T_a_b` is the pose of `b` seen from `a`, so inner names cancel: `T_a_c = T_a_b @ T_b_c`. A quaternion
    typed as a list is scaled to unit length; an array is taken as it is.

    >>> turned = Pose([1, 0, 0], [0, 0, 0, 1])
    >>> (turned @ Pose([0, 2, 0])).pos.tolist()
    [1.0, -2.0, 0.0]
    """

    pos: ArrayField = data(3)
    quat: ArrayField = data(4)

    def __init__(self, pos: ArrayLike = ORIGIN, quat: ArrayLike = UNTURNED) -> None:
        if isinstance(quat, list | tuple) and quat is not UNTURNED:
            quat = as_array(quat, (4,), "Pose's quat")
            length = rotations.norm(quat)[..., None]
            quat = quat / library(length).where((length > 0) & (length < np.inf), length, 1)
        self.__dict__.update(pos=pos, quat=quat)
        self.__post_init__()  # type: ignore[attr-defined]

    @staticmethod
    def from_matrix(matrix: ArrayLike) -> Pose:
        """The pose of a homogeneous matrix (..., 4, 4)."""
        matrix = as_array(matrix, (4, 4), "matrix")
        return Pose(matrix[..., :3, 3], rotations.from_matrix(matrix[..., :3, :3]))

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape."""
        return batch_shape([self.pos, self.quat], [1, 1])

    def matrix(self) -> Array:
        """The homogeneous matrix (..., 4, 4): `[[R, pos], [0, 1]]`."""
        full = self._expanded()
        xp = library(self)
        top = xp.concatenate([rotations.to_matrix(full.quat), full.pos[..., None]], -1)
        bottom = xp.broadcast_to(xp.asarray([0, 0, 0, 1], top.dtype), (*self.shape, 1, 4))
        return xp.concatenate([top, bottom], -2)

    def inverse(self) -> Pose:
        """`T_b_a` from `T_a_b`: `(-R^T pos, R^T)`."""
        back = rotations.inverse(self.quat)
        return Pose(-rotations.rotate(back, self.pos), back)

    def apply(self, point: ArrayLike) -> Array:
        """The point (..., 3), given in this frame, in the outer one: `pos + R point`."""
        return rotations.add(self.pos, rotations.rotate(self.quat, point))

    def __matmul__(self, other: Pose) -> Pose:
        if not isinstance(other, Pose):
            raise JaxikError("@ composes two poses; to move points, use pose.apply(points)")
        return Pose(self.apply(other.pos), rotations.multiply(self.quat, other.quat))

    def __getitem__(self, index: Any) -> Pose:
        """Index the batch axes."""
        if isinstance(index, str):
            raise JaxikError(f'poses are indexed by number; for one frame, call fk(model, q, "{index}")')
        full = self._expanded()
        index = (*(index if isinstance(index, tuple) else (index,)), slice(None))
        return Pose(full.pos[index], full.quat[index])

    def _expanded(self) -> Pose:
        if self.pos.shape[:-1] == self.quat.shape[:-1]:
            return self
        xp = library(self)
        return Pose(xp.broadcast_to(self.pos, (*self.shape, 3)), xp.broadcast_to(self.quat, (*self.shape, 4)))
