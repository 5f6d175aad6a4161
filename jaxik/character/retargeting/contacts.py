"""When feet, hands, knees and seat bear on the floor."""

from typing import Any

import numpy as np

from jaxik._core.arguments import library
from jaxik._core.typing import Array
from jaxik.character.feet.gait import debounced
from jaxik.character.retargeting.sample import FEET, HEEL, at_supports, heights
from jaxik.character.skeleton.legs import LEG_LENGTH
from jaxik.spatial import rotations

# A support is in contact while it is lower [leg lengths] and slower [leg lengths / s] than this. A sole is calibrated
# on the clip, so its height is known better than the others'.
_LOW = np.array([0.035, 0.035, 0.08, 0.08, 0.06, 0.06, 0.08]) / LEG_LENGTH
_SLOW = np.array([0.33, 0.33, 0.6, 0.6, 0.33, 0.33, 0.33]) / LEG_LENGTH
_SHORTEST = 0.05  # [s]: a shorter contact or gap is noise
_RAMP = 0.07  # [s] in which a grip closes or opens: half the stance of a run, and a few frames at any usual rate


def resting(points: Array, velocities: Array) -> Array:
    """Whether (..., 7) each support is low and slow, given points (..., 2, 9, 3). A foot may rest on either end."""
    xp = library(points)
    speeds = rotations.norm(velocities)
    speeds = at_supports(speeds, speeds[..., HEEL:].min(-1))
    low, slow = (xp.broadcast_to(limit, speeds.shape) for limit in (_LOW, _SLOW))
    return (heights(points) < low) & (speeds < slow)


def labels(times: np.ndarray, points: Array, feet: np.ndarray, *, given: bool) -> np.ndarray:
    """The contacts (keys, 7) of a clip. Those of the `feet` (keys, 2) are added to, unless they were `given`."""
    found = np.array(resting(points, np.gradient(points, times, axis=0)))
    found[:, FEET] |= feet
    found = debounced(found, min(_SHORTEST / np.median(np.diff(times)), len(times)))
    if given:
        found[:, FEET] = feet
    return found


def grips(times: np.ndarray, contacts: np.ndarray) -> Any:
    """`1 - (time to the nearest contact) / ramp`, and at least 0, for `contacts` (keys, supports)."""
    now = times[:, None]
    last = np.maximum.accumulate(np.where(contacts, now, -np.inf))
    following = np.minimum.accumulate(np.where(contacts, now, np.inf)[::-1])[::-1]
    return np.maximum(1 - np.minimum(now - last, following - now) / _RAMP, 0)


def gripping(grip: Array, contact: Array, dt: Array) -> Array:
    """The next grip (7,) of a live stream, which cannot see a contact coming and so closes after it has begun."""
    return (grip + (2 * contact.astype(grip.dtype) - 1) * dt / _RAMP).clip(0, 1)
