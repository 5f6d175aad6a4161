"""An animation file's unit and up axis, and converting a rig's poses to and from them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxik._core.errors import JaxikError, unknown
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import AXES


@dataclasses.dataclass(frozen=True)
class Space:
    """A file's metres per unit, and the axis of it that is turned to point along z."""

    scale: float = 1.0
    up: str | None = None

    def __post_init__(self) -> None:
        up = None if self.up is None else str(self.up).lower().removeprefix("+")
        if up is not None and up not in AXES:
            raise unknown("up axis", self.up, AXES)
        if not 0 < self.scale < math.inf:
            raise JaxikError(f"scale is the file's metres per unit, so it must be positive, not {self.scale}")
        vars(self).update(scale=float(self.scale), up=up)

    @property
    def customary_up(self) -> str:
        """The model's up axis if the file keeps to the custom of animation formats, in which y is up."""
        return "z" if self.up else "y"

    def entered(self, local: Pose, parents: Sequence[int]) -> Pose:
        """The local poses (..., bones) of the file, in the model's units and axes."""
        return _converted(local, parents, self.scale, self._turn)

    def left(self, local: Pose, parents: Sequence[int]) -> Pose:
        """The inverse of `entered`."""
        return _converted(local, parents, 1 / self.scale, rotations.inverse(self._turn))

    @property
    def _turn(self) -> np.ndarray:
        return rotations.between(AXES[self.up or "z"], AXES["z"])


def _converted(local: Pose, parents: Sequence[int], scale: float, turn: np.ndarray) -> Pose:
    pos = local.pos * scale
    quat = np.array(local.quat)
    roots = np.less(parents, 0)
    pos[..., roots, :] = rotations.rotate(turn, pos[..., roots, :])
    quat[..., roots, :] = rotations.multiply(turn, quat[..., roots, :])
    return Pose(pos, quat)
