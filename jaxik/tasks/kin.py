"""What a task sees of a configuration."""

from collections.abc import Mapping

import jax.numpy as jnp

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik.kinematics.chain import massive
from jaxik.model import Model
from jaxik.spatial import Pose


class Kin:
    """One configuration of a model, as a residual reads it.

    Attributes:
        model: The model.
        q: The configuration (nq,).
    """

    def __init__(self, model: Model, q: Array, poses: Mapping[int, Pose], center: Array) -> None:
        self.model = model
        self.q = q
        self._poses = poses
        self._center = center

    def pose(self, frame: str, relative_to: str | None = None) -> Pose:
        """The pose of a frame: in the world, or seen from the frame `relative_to`."""
        index = self.model.topology.index
        pose = self._poses[index(frame)]
        return pose if relative_to is None else self._poses[index(relative_to)].inverse() @ pose

    def center_of_mass(self) -> Array:
        """The centre of mass (3,) in the world."""
        return self._center


class Survey(Kin):
    """Stands in for a `Kin`, to learn what a task reads. Its poses are valid and mean nothing."""

    def __init__(self, model: Model, q: Array) -> None:
        self.model = model
        self.q = q
        self.asked: dict[tuple[int, int | None], None] = {}
        self.massive: list[int] = []

    def __getitem__(self, index: object) -> Array:
        raise JaxikError("a residual's first argument is no array; read kin.q, or kin.pose(frame)")

    @property
    def frames(self) -> list[int]:
        """The frames whose poses were asked for."""
        return sorted({frame for pair in self.asked for frame in pair if frame is not None})

    def pose(self, frame: str, relative_to: str | None = None) -> Pose:
        index = self.model.topology.index
        self.asked[index(frame), None if relative_to is None else index(relative_to)] = None
        return Pose(jnp.zeros(3, self.q.dtype), jnp.ones(4, self.q.dtype) / 2)

    def center_of_mass(self) -> Array:
        self.massive = massive(self.model)
        return jnp.zeros(3, self.q.dtype)
