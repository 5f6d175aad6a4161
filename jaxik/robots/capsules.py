"""The collision shape that the built-in robots are made of."""

import numpy as np

from jaxik._core.typing import Array
from jaxik.model import Shape
from jaxik.spatial import rotations


def capsule(start: Array, end: Array, radius: float) -> Shape:
    """The capsule around the segment between two different points (3,) [m]."""
    span = np.subtract(end, start)
    length = np.linalg.norm(span)
    return Shape("capsule", (radius, length), np.add(start, end) / 2, rotations.between([0, 0, 1], span / length))
