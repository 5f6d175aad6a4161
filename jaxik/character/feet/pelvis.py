"""The body's height and tilt over the ground, in the ground frame."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import AnyArray, Array
from jaxik.character.feet.ground import Ground, tilts
from jaxik.character.feet.settings import FootSettings
from jaxik.character.skeleton.smoothing import lag, smoothstep, spring
from jaxik.spatial import rotations
from jaxik.spatial.vectors import dot, safe_sqrt

_WINDOW = 0.25  # [s] before and after a frame over which a whole clip's pelvis is smoothed: together about one step
_EARLY = 3  # a landing begins to lower the pelvis this many of its spring's lags ahead, and counts fully from one less
_EXTRA_DROP = 2  # for each unit that the pelvis must drop it should drop by these too; see `ceilings`
_PROBES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])  # the centre, and a radius to each side of it


class GroundFit(NamedTuple):
    """The ground under a body: the mean `height`, `slope` (2,), height at the `centre`, and if any is `found`."""

    height: Array
    slope: Array
    centre: Array
    found: Array


def fit_ground(ground: Ground, place: Array, radius: Array) -> GroundFit:
    """The ground within `radius` of a place (2,). Where one side has none, it counts as level with the centre.

    The height is the mean of five probes, and the slope their central differences.
    """
    probes = _PROBES.astype(place.dtype)
    patch = ground.under(place[None] + radius * probes)
    heights = jnp.where(patch.found, patch.point[:, 2], patch.point[0, 2])
    return GroundFit(heights.mean(), dot(probes.T, heights[None]) / (2 * radius), heights[0], patch.found.any())


def lean(settings: FootSettings, legs: int, slope: Array) -> Array:
    """The body's turn (4,) on this slope: `exp(pitch followed + lean left)`, for the two parts that `tilts` gives."""
    followed, left = tilts(slope, settings.align_angle)
    pitch, rest = (float(legs > 2) if gain is None else gain for gain in (settings.pitch, settings.lean))
    return rotations.exp(pitch * followed + rest * left)


def ceilings(level: Array, span: Array, easy: Array, animated: Array) -> tuple[Array, Array]:
    """How far hips may rise with ankles at `span` (..., 3) within the larger extension, and how far they should.

    For an extension `e`, a hip may rise by `span_z + sqrt(e^2 - |span_xy|^2)`.

    A knee that passes through straight has a cusp in its angle. So a pelvis that must drop below `level` anyway should
    drop faster, until the `easy` extension is enough.
    """
    low, high = (
        span[..., 2] + safe_sqrt(reach * reach - dot(span[..., :2], span[..., :2])) for reach in (easy, animated)
    )
    return jnp.maximum(low, high), jnp.maximum(low, high + _EXTRA_DROP * jnp.minimum(high - level, 0))


def anticipated(settings: FootSettings, level: Array, landings: Array, until: Array) -> Array:
    """The height to make for, given the ceilings (legs,) of landings that are `until` [s] away.

    It is `level + min(nearness (landing - level), 0)` over the legs, with a nearness that eases from 0 to 1.
    """
    nearness = smoothstep(_EARLY - until / lag(settings.pelvis_half_life))
    return level + jnp.minimum((landings - level) * nearness, 0).min()


def follow(settings: FootSettings, height: Array, rate: Array, goal: Array, dt: Array) -> tuple[Array, Array]:
    """One step of the pelvis's spring."""
    gap, rate = spring(height - goal, rate, settings.pelvis_half_life, dt)
    return goal + gap, rate


def radius(times: AnyArray) -> int:
    """`_WINDOW` in frames."""
    return int(np.clip(round(_WINDOW / np.median(np.diff(times))), 1, len(times) - 1))


def smoothed(values: Array, radius: int, *, steady: bool = True) -> Array:
    """A Hann window's mean of `values` (frames,) over `radius` frames. If `steady`, a slope runs on past the ends."""
    padded = jnp.pad(values, radius, "reflect", reflect_type="odd") if steady else jnp.pad(values, radius, "edge")
    weights = np.hanning(2 * radius + 3)[1:-1].astype(values.dtype)
    return dot(_windows(padded, radius), weights[None] / weights.sum())


def lower_envelope(values: Array, radius: int) -> Array:
    """A smooth curve that is nowhere above `values` (frames,): the least within a radius, smoothed over the same."""
    return smoothed(_windows(jnp.pad(values, radius, "edge"), radius).min(-1), radius, steady=False)


def _windows(padded: Array, radius: int) -> Array:
    """The sliding windows (frames, 2 radius + 1) of values that were padded by `radius`."""
    return padded[np.arange(len(padded) - 2 * radius)[:, None] + np.arange(2 * radius + 1)]
