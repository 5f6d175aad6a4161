"""Oriented boxes around pieces and parts, which rule out most pairs at a tenth of the cost of measuring them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.spatial import Pose, rotations

WIDTH = 15  # of a box's row: its centre, its three axes and its half extents

_ANGLES = np.linspace(-np.pi / 4, np.pi / 4, 19)  # by which a box is tried turned about each of its axes
_ROUNDS = 3  # of those turns, each finer than the last


class Box(NamedTuple):
    """A box with a `centre` (3,), unit `axes` (3, 3) in rows, and `half` its extents (3,) along them."""

    centre: Array
    axes: Array
    half: Array

    @staticmethod
    def of(row: Array) -> "Box":
        """The box in a row (WIDTH,) of a table."""
        return Box(row[:3], row[3:12].reshape(3, 3), row[12:])

    def at(self, pose: Pose) -> "Box":
        """The same box, carried by a frame at `pose`."""
        matrix = rotations.to_matrix(pose.quat)
        return Box(pose.pos + lanes.dot(matrix, self.centre), lanes.dot(self.axes, matrix.T), self.half)

    def corners(self) -> tuple[Array, Array]:
        """The lower and the upper corner of the upright box around it."""
        extent = lanes.dot(self.half, abs(self.axes))
        return self.centre - extent, self.centre + extent

    def lowest(self, normal: Array, origin: Array) -> Array:
        """The least `normal . (x - origin)` of its points."""
        return lanes.dot(normal, self.centre - origin) - lanes.dot(abs(lanes.dot(self.axes, normal)), self.half)


def apart(a: Box, b: Box) -> tuple[Array, Array]:
    """A lower bound on the signed distance between two boxes, and the direction from `b` to `a` that shows it.

    Each is measured to the box around the other that has its own axes, and the larger result counts.
    """
    offset = a.centre - b.centre
    cosines = abs(lanes.dot(a.axes, b.axes.T))

    def along(own: Box, shadow: Array) -> tuple[Array, Array]:
        place = lanes.dot(own.axes, offset)
        gaps = abs(place) - own.half - shadow
        outside = larger(gaps, 0)
        return to_sides(gaps), lanes.dot(jnp.where(place < 0, -outside, outside), own.axes)

    one, direction = along(a, lanes.dot(cosines, b.half))
    other, other_direction = along(b, lanes.dot(a.half, cosines))
    bound = larger(one, other)
    return bound, jnp.where(bound > 0, jnp.where(one > other, direction, other_direction), offset)


def to_sides(gaps: Array) -> Array:
    """The signed distance between two boxes with the same axes, which have these `gaps` (3,) along them."""
    most = larger(larger(gaps[0], gaps[1]), gaps[2])
    return jnp.where(most > 0, jnp.sqrt((larger(gaps, 0) ** 2).sum()), most)


def larger(a: Array, b: Array | float) -> Array:
    """`jnp.maximum` without its care for NaN, which would double the work."""
    return jnp.where(a > b, a, b)


def around(centres: np.ndarray, radii: np.ndarray | float = 0) -> np.ndarray:
    """The row of a small box around some spheres: the frame's axes or the principal ones, turned to lessen its area."""
    radii = np.reshape(radii, (-1, 1))

    def sides(axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = centres @ axes.swapaxes(-1, -2)
        return (places - radii).min(-2), (places + radii).max(-2)

    def smallest(options: np.ndarray) -> np.ndarray:
        size = np.subtract(*sides(options))
        return options[(size * np.roll(size, 1, -1)).sum(-1).argmin()]

    offsets = centres - centres.mean(0)
    starts = np.stack([np.eye(3), np.linalg.eigh(offsets.T @ offsets)[1].T])
    for step in range(3 * _ROUNDS):
        angles = _ANGLES / 3 ** (step // 3)
        turns = np.tile(np.eye(3), (len(angles), 1, 1))
        turns[:, :2, :2] = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).T
        starts = np.stack([np.roll(smallest(turns @ axes), 1, 0) for axes in starts])
    axes = smallest(starts)
    low, high = sides(axes)
    return np.concatenate([(low + high) / 2 @ axes, axes.ravel(), (high - low) / 2])
