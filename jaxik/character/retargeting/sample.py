"""One moment of a person's motion, in a form that no longer depends on the skeleton."""

from typing import NamedTuple

import numpy as np

from jaxik._core.arguments import library
from jaxik._core.typing import Array
from jaxik.character.skeleton.legs import LEG_LENGTH
from jaxik.spatial import rotations

# The points of one side. The tip is the end of the hand, and heel and ball lie on the sole.
POINTS = ("hip", "knee", "ankle", "shoulder", "elbow", "wrist", "tip", "heel", "ball")
HIP, KNEE, ANKLE, SHOULDER, ELBOW, WRIST, TIP, HEEL, BALL = range(len(POINTS))
SEGMENTS = {
    "thigh": (HIP, KNEE),
    "shin": (KNEE, ANKLE),
    "upper_arm": (SHOULDER, ELBOW),
    "forearm": (ELBOW, WRIST),
    "hand": (WRIST, TIP),
}
# What may bear on the floor.
SUPPORTS = ("left_foot", "right_foot", "left_hand", "right_hand", "left_knee", "right_knee", "seat")
FEET = slice(0, 2)
# How far over the floor a person's wrist, knee and hip joints are while they bear on it, in leg lengths.
_THICKNESS = np.array([0, 0, 0.05, 0.05, 0.06, 0.06, 0.11]) / LEG_LENGTH


class Sample(NamedTuple):
    """A pose in leg lengths, with z up on a floor at z = 0. A clip's has an axis of keys in front.

    Attributes:
        points: The `POINTS` (2, 9, 3) of the left and the right side.
        feet: The rotations (2, 4) of the soles, whose x is ahead and z up.
        turns: The rotations (turns, 4) of some bones, from standing with hanging arms and facing +x.
        has_arms, has_turns: 1 where the skeleton has them: (), and (turns,).
        grip: How firmly (7,) each of the `SUPPORTS` is held on the floor: 1 in contact, and 0 once it has left.
    """

    points: Array
    feet: Array
    turns: Array
    has_arms: Array
    has_turns: Array
    grip: Array


def directions(points: Array) -> Array:
    """The unit vectors (..., 2, 5, 3) along the `SEGMENTS`, for `points` (..., 2, 7 or more, 3)."""
    starts, ends = np.array(list(SEGMENTS.values())).T
    return rotations.normalize(points[..., ends, :] - points[..., starts, :])


def at_supports(values: Array, foot: Array) -> Array:
    """One value (..., 7) for each of the `SUPPORTS`, from those of the points (..., 2, 9) and of the feet (..., 2)."""
    seat = values[..., HIP].mean(-1, keepdims=True)
    return library(values).concatenate([foot, values[..., WRIST], values[..., KNEE], seat], -1)


def heights(points: Array) -> Array:
    """How far (..., 7) the `SUPPORTS` are over the floor."""
    z = points[..., 2]
    joints = at_supports(z, z[..., HEEL:].min(-1))
    return joints - library(z).broadcast_to(_THICKNESS.astype(z.dtype), joints.shape)
