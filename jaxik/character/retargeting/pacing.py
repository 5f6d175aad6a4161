"""Slowing just those parts of a clip that are too fast for a robot's joints."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxik._core.errors import JaxikError
from jaxik.character.retargeting.sample import Sample
from jaxik.character.skeleton.smoothing import lerp
from jaxik.spatial import rotations

_WINDOW = 0.1  # [s] either side of a fast key, over which the pace changes
_RESERVE = 0.9  # of a speed limit that a slowed clip may use, since the new keys fall elsewhere on its peaks
_SLOWEST = 50  # times: a joint that needs more has no speed to speak of


def paced(times: np.ndarray, demand: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """New times at the clip's usual rate, and the old time that each shows.

    `demand` (keys - 1,) is the share of its speed limit that the fastest joint would need between two keys. Time is
    stretched by a smooth curve that is nowhere under `max(demand / reserve, 1)`: the greatest within a window, averaged
    over the same.
    """
    if not demand.max() < _SLOWEST:
        raise JaxikError(f"the clip would have to be over {_SLOWEST} times slower; check the robot's velocity limits")
    dt = np.median(np.diff(times))
    radius = max(round(_WINDOW / dt), 1)
    weights = np.hanning(2 * radius + 3)[1:-1]

    def windows(values: np.ndarray) -> np.ndarray:
        return sliding_window_view(np.pad(values, radius, "edge"), 2 * radius + 1)

    stretch = windows(windows(np.maximum(demand / _RESERVE, 1)).max(-1)) @ weights / weights.sum()
    arrivals = times[0] + np.concatenate([[0], np.cumsum(stretch * np.diff(times))])
    new = times[0] + dt * np.arange(1 + np.ceil((arrivals[-1] - times[0]) / dt - 1e-3))
    return new, np.interp(new, arrivals, times)


def between_keys(times: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The key before each of these times, and the share of the way from it to the next."""
    keys = np.clip(np.searchsorted(times, at, "right") - 1, 0, len(times) - 2)
    return keys, (at - times[keys]) / np.diff(times)[keys]


def resampled(times: np.ndarray, samples: Sample, at: np.ndarray) -> Sample:
    """The samples at other times, along straight lines and short arcs."""
    keys, shares = between_keys(times, at)
    share: Any = shares[:, None]
    a, b = (Sample(*(x[i] for x in samples)) for i in (keys, keys + 1))
    return a._replace(
        points=lerp(a.points, b.points, share[..., None, None]),
        feet=rotations.slerp(a.feet, b.feet, share),
        turns=rotations.slerp(a.turns, b.turns, share),
        grip=lerp(a.grip, b.grip, share),
    )
