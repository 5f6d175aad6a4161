"""What a clip's feet do: contacts, the floor, the soles, and for each frame the footprint that comes next.

All of it is in the ground frame, where z is up and a leg is 0.85 long. Arrays run over frames, then legs.
"""

from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import concrete, library
from jaxik._core.typing import AnyArray, Array
from jaxik.character.feet.settings import FootSettings
from jaxik.character.skeleton.smoothing import INSTANT, lerp, smoothstep
from jaxik.spatial import Pose, rotations

HEEL, BALL, TIP = range(3)
_SHORTEST = 0.04  # [s]: a shorter contact or gap, two frames at 60 Hz, is noise
_LENIENCE = 1.1  # on the thresholds of contact, since a foot held a frame too long shows less than one that floats
_ROLL = 0.004  # [m] over which weight passes from heel to ball; the rounding moves a sole by a quarter of it at most
_SETTLE = 0.06  # [s] in which a switch's jump in velocity dies away: a few frames, and a small part of a swing
_FLOOR = 5  # the percentile of the balls' heights that stands for the floor, since the lowest few are a capture's noise
_SURELY_DOWN = 35  # the percentile under which a ball is taken to be planted, as a walk's is for 60% of the time
_STANDING = 0.1  # [m/s]: planted feet that move more slowly are sliding, not walking on the spot
_SHORT_PATH = 0.25  # [m], the standard deviation of footprints that are too near together to show a floor's slope
_TIE = 1e-6  # [m] by which heights that are equal may differ from rounding
_ON_KEY = 0.02  # of the time between two keys: this near to one is at it, since float32 rounds the times


class GaitSample(NamedTuple):
    """What one foot's animation says of a moment, and of the landing that ends its present or next swing.

    Attributes:
        until: The time [s] to that landing.
        correction, landing_correction: The offset (3,) that takes slide and float out of the animated foot.
        landing, landing_quat, landing_hip: The ball joint's position, the foot's rotation and the hip's position then.
    """

    contact: Array
    phase: Array
    until: Array
    correction: Array
    landing: Array
    landing_quat: Array
    landing_hip: Array
    landing_correction: Array


_WIDTHS = (1, 1, 1, 3, 3, 4, 3, 3)  # the columns of each field in a packed table


def label(times: np.ndarray, balls: AnyArray, pelvis: AnyArray, settings: FootSettings, share: float) -> np.ndarray:
    """Contacts (frames, legs): where ball joints (frames, legs, 3) are low, and slower than a `share` of the body."""
    body_speed = np.linalg.norm(np.gradient(pelvis[:, :2], times, axis=0), axis=-1).mean()
    speeds = np.linalg.norm(np.gradient(balls, times, axis=0), axis=-1)
    slow = speeds < max(_LENIENCE * float(settings.contact_speed), body_speed * share)
    # Two legs share their lowest height; the fore and hind feet of an animal have joints at different ones.
    lowest = np.percentile(balls[..., 2], _FLOOR, axis=None if balls.shape[1] <= 2 else 0)
    contacts = slow & (balls[..., 2] < lowest + _LENIENCE * float(settings.contact_height))
    return debounced(contacts, _SHORTEST / np.median(np.diff(times)))


def debounced(contacts: np.ndarray, shortest: float) -> np.ndarray:
    """`contacts` (frames, legs) without the gaps, and then the contacts, of fewer frames than the `shortest`."""
    contacts = contacts.copy()
    for column in contacts.T:
        for start, stop in runs(~column):
            column[start:stop] = stop - start < shortest and start > 0 and stop < len(column)
        for start, stop in runs(column):
            column[start:stop] = stop - start >= shortest
    return contacts


def runs(flags: np.ndarray) -> np.ndarray:
    """The start and stop (runs, 2) of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def root_velocity(times: np.ndarray, balls: AnyArray, pelvis: AnyArray) -> np.ndarray:
    """The velocity (3,) at which a clip that walks on the spot must travel for its lowest feet to stand still."""
    xp = library(balls)
    heights = concrete(balls)[..., 2]
    low = heights <= np.percentile(heights, _SURELY_DOWN, axis=0)
    velocity = -xp.median(xp.gradient(balls, times, axis=0)[low], axis=0) * np.array([1, 1, 0])
    travel = np.linalg.norm(np.ptp(concrete(pelvis)[:, :2], axis=0)) / (times[-1] - times[0])
    return velocity if np.linalg.norm(concrete(velocity)) > max(_STANDING, travel) else np.zeros(3)


def level(points: AnyArray, depth: float, sloping: bool) -> Pose:
    """What takes the floor to z = 0: a plane `depth` below `points` (n, 3), sloping only along their path.

    The path is their first principal axis, and the slope the least-squares one, `cov(along, height) / var(along)`.
    """
    xp = library(points)
    centre = points.mean(0)
    offsets = points - centre[None]
    quat = rotations.IDENTITY
    if sloping and np.linalg.norm(concrete(offsets)[:, :2], 2) > _SHORT_PATH * np.sqrt(len(points)):
        path = xp.linalg.svd(offsets[:, :2], full_matrices=False)[2][0]
        along = (offsets[:, :2] * path[None]).sum(-1)
        slope = (along * offsets[:, 2]).mean() / along.var()
        quat = rotations.between(rotations.normalize(xp.append(-slope * path, 1)), [0, 0, 1])
    return Pose(xp.append(centre[:2], depth) - rotations.rotate(quat, centre), quat)


def soles(ankle: Pose, toe: Pose, forward: np.ndarray, toe_length: float, heel_length: float) -> np.ndarray:
    """One foot's sole points (3, 3) from the ball joint: heel and ball in the foot's axes, then the tip in the toe's.

    `ankle` and `toe` are the levelled poses (frames,) of its stances.
    """
    xp = library(ankle)
    span = toe.pos - ankle.pos
    # The heel is down wherever the ankle is no higher over the ball than it usually is.
    drop = concrete(span)[:, 2]
    down = drop >= np.median(drop) - _TIE
    ankle = ankle[down]
    toe = toe[down]
    span = span[down]
    length = rotations.norm(span[:, :2])[:, None]
    plantigrade = np.median(concrete(length)) > np.median(abs(drop[down]))
    ahead = span * np.array([[1, 1, 0]]) / length if plantigrade else forward[down]
    under = toe.pos * np.array([[0, 0, -1]])
    heel = under - ahead * (heel_length + length * plantigrade)
    points = (ankle.quat, heel), (ankle.quat, under), (toe.quat, under + ahead * toe_length)
    return xp.stack([rotations.rotate(rotations.inverse(quat), point).mean(0) for quat, point in points])


def lowest(heel: Array, ball: Array) -> Array:
    """The lower of two heights, rounded where they meet, since a kink there would show in the knee.

    It is `min(a, b) = (a + b - |a - b|) / 2` with `sqrt((a - b)^2 + roll^2)` for the modulus, raised by `roll / 4` to
    centre its error.
    """
    gap = heel - ball
    return (heel + ball - (gap * gap + _ROLL**2) ** 0.5 + _ROLL) / 2 - _ROLL / 4


def lift(foot: Pose, sole: Array) -> Array:
    """How high over z = 0 the sole (..., 3, 3) is, of a foot whose position is its ball joint's."""
    return lowest(foot.apply(sole[..., HEEL, :])[..., 2], foot.apply(sole[..., BALL, :])[..., 2])


def samples(
    xp: ModuleType, times: AnyArray, contacts: AnyArray, foot: Pose, hip: Array, sole: Array, lock: bool, radius: int
) -> GaitSample:
    """The samples (frames, legs) of feet at these poses. A swing that the clip cuts short lands where the clip ends.

    In contact, the correction takes a foot to the contact's mean place, and its sole onto the floor. In a swing it
    eases from the one at lift-off to the one at touchdown. `radius` is the number of frames either side over which a
    dip below the floor is mended.
    """
    count = len(times)
    frame = np.arange(count)[:, None]
    previous = np.maximum(frame[:, 0] - 1, 0)
    following = np.minimum(frame[:, 0] + 1, count - 1)
    touchdown = contacts & (~contacts[previous] | (frame == 0))
    first = _latest(xp, touchdown)
    last = _soonest(xp, contacts & ~contacts[following])
    slip = xp.where(contacts[..., None], foot.pos - _at(foot.pos, first), 0)
    total = xp.cumsum(slip, 0)
    mean = (_at(total, last) - _at(total, first)) / xp.maximum(last - first + 1, 1)[..., None].astype(slip.dtype)
    planted = xp.concatenate([(mean - slip)[..., :2] * lock, -lift(foot, sole[None])[..., None]], -1)
    planted = xp.where(contacts[..., None], planted, 0)

    def extrapolated(index: Array, inward: int) -> Array:
        """The correction `c` at one end of the swing, carried on at the rate it had: `c + c' t exp(-|t| / settle)`."""
        other = (index + inward).clip(0, count - 1)
        usable = _at(contacts, index) & _at(contacts, other) & (other != index)
        step = xp.where(usable, times[index] - times[other], np.inf)
        away = xp.subtract(times[:, None], times[index])
        lasting = away * xp.exp(-abs(away) / _SETTLE) / step
        return _at(planted, index) + (_at(planted, index) - _at(planted, other)) * lasting[..., None]

    start = _latest(xp, contacts)
    stop = _soonest(xp, contacts)
    progress = (times[:, None] - times[start]) / xp.maximum(times[stop] - times[start], INSTANT)
    correction = lerp(extrapolated(start, -1), extrapolated(stop, 1), smoothstep(progress)[..., None])
    dip = xp.maximum(-lift(foot, sole[None]) - correction[..., 2], 0)
    raised = correction[..., 2] + _over_dips(xp, dip, xp.minimum(frame - start, stop - frame), radius)
    correction = xp.concatenate([correction[..., :2], raised[..., None]], -1)

    landing = _soonest(xp, touchdown)[following]
    phase = (times[:, None] - times[first]) / xp.maximum(times[landing] - times[first], INSTANT)
    until = xp.subtract(times[landing], times[:, None])
    ahead = (_at(values, landing) for values in (foot.pos, foot.quat, hip, correction))
    return GaitSample(xp.asarray(contacts), phase, until, correction, *ahead)


def _over_dips(xp: ModuleType, dip: Array, to_contact: Array, radius: int) -> Array:
    """A lift (frames, legs) that covers each `dip`, and tapers as `cos^2` over `radius` frames and towards contacts."""
    to_contact = to_contact.astype(dip.dtype)
    steps = np.arange(-radius, radius + 1)[:, None, None]
    near = np.arange(len(dip))[None, :, None] + steps
    taper = (np.cos(np.pi / 2 * steps / (radius + 1)) ** 2).astype(dip.dtype)
    return (_at(dip, near) * taper * smoothstep(to_contact[None] / xp.maximum(_at(to_contact, near), 1))).max(0)


def _latest(xp: ModuleType, flags: AnyArray) -> Array:
    """For each frame and leg, the last frame up to it whose flag is set; else the clip's first."""
    frames = xp.where(flags, np.arange(len(flags))[:, None], 0)
    return jax.lax.cummax(frames) if xp is jnp else xp.maximum.accumulate(frames)


def _soonest(xp: ModuleType, flags: AnyArray) -> Array:
    """For each frame and leg, the first frame from it on whose flag is set; else the clip's last."""
    return len(flags) - 1 - _latest(xp, flags[::-1])[::-1]


def _at(values: Any, frames: AnyArray) -> Array:
    """Each leg's `values` (frames, legs, ...) at its own `frames` (..., legs), which are clipped to the clip's."""
    legs = np.arange(values.shape[1]).reshape((1,) * (frames.ndim - 1) + (-1,))
    return values[frames.clip(0, len(values) - 1), legs]


def pack(sample: GaitSample) -> np.ndarray:
    """Samples as one table (frames, legs, 19), since each array adds to the cost of a call."""
    return np.concatenate([x if x.ndim == 3 else x[..., None] for x in sample], -1, dtype=float)


def sample_at(times: Array, table: Array, time: Array) -> GaitSample:
    """The samples (legs,) of a packed table at any time; beyond the clip, those of its nearest end."""
    time = jnp.clip(time, times[0], times[-1])
    index = jnp.searchsorted(times[:-1] - _ON_KEY * jnp.diff(times), time, side="right", method="compare_all") - 1
    now, then = (GaitSample(*jnp.split(table[i], np.cumsum(_WIDTHS[:-1]), -1)) for i in (index, index + 1))
    passed = time - times[index]
    share = passed / (times[index + 1] - times[index])
    until = now.until[:, 0] - passed
    contact = ((now.contact > 0) | (share > 1 - _ON_KEY)) & ((then.contact > 0) | (share < _ON_KEY))
    phase = lerp(now.phase[:, 0], 1, passed / jnp.maximum(now.until[:, 0], INSTANT)).clip(0, 1)
    return now._replace(
        contact=contact[:, 0],
        phase=phase,
        until=jnp.maximum(until, 0),
        correction=lerp(now.correction, then.correction, share),
    )
