"""What a clip's feet do: contacts, the floor, the soles, and for each frame the footprint that comes next.

All of it is in the ground frame, where z is up and a leg is 0.85 long. Arrays run over frames, then legs.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.character.feet.settings import FootSettings
from jaxik.character.skeleton.smoothing import ease, mix
from jaxik.spatial import Pose, rotations

HEEL, BALL, TIP = range(3)
_SHORTEST = 0.04  # [s]: a shorter contact or gap, two frames at 60 Hz, is noise
_LENIENCE = 1.1  # on the thresholds of contact, since a foot held a frame too long shows less than one that floats
_ROLL = 0.004  # [m] over which weight passes from heel to ball
_SETTLE = 0.06  # [s] in which a switch's jump in velocity dies away


class Cue(NamedTuple):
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


def label(times: np.ndarray, balls: np.ndarray, pelvis: np.ndarray, settings: FootSettings, share: float) -> np.ndarray:
    """Contacts (frames, legs): where ball joints (frames, legs, 3) are low, and slower than a `share` of the pace."""
    pace = np.linalg.norm(np.gradient(pelvis[:, :2], times, axis=0), axis=-1).mean()
    slow = np.linalg.norm(np.gradient(balls, times, axis=0), axis=-1) < max(
        _LENIENCE * settings.contact_speed, pace * share
    )
    # Two legs share their lowest height; the fore and hind feet of an animal have joints at different ones.
    lowest = np.percentile(balls[..., 2], 5, axis=None if balls.shape[1] <= 2 else 0)
    contacts = slow & (balls[..., 2] < lowest + _LENIENCE * settings.contact_height)
    shortest = _SHORTEST / np.median(np.diff(times))
    for column in contacts.T:
        for start, stop in runs(~column):
            column[start:stop] = stop - start < shortest and start > 0 and stop < len(column)
        for start, stop in runs(column):
            column[start:stop] = stop - start >= shortest
    return contacts


def runs(flags: np.ndarray) -> np.ndarray:
    """The start and stop (runs, 2) of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def belt_velocity(times: np.ndarray, balls: np.ndarray, pelvis: np.ndarray) -> np.ndarray:
    """The velocity (3,) at which a clip that walks on the spot must travel for its lowest feet to stand still."""
    low = balls[..., 2] <= np.percentile(balls[..., 2], 35, axis=0)
    belt = -np.median(np.gradient(balls, times, axis=0)[low], axis=0) * [1, 1, 0]
    travel = np.linalg.norm(np.ptp(pelvis[:, :2], axis=0)) / (times[-1] - times[0])
    return belt if np.linalg.norm(belt) > max(0.1, travel) else np.zeros(3)


def level(points: np.ndarray, depth: float, sloping: bool) -> Pose:
    """What takes the floor to z = 0: a plane `depth` below `points` (n, 3), sloping only along their path."""
    centre = points.mean(0)
    path = np.linalg.svd((points - centre)[:, :2], full_matrices=False)[2][0]
    along = (points - centre)[:, :2] @ path
    slope = (along * (points - centre)[:, 2]).mean() / along.var() if sloping and along.std() > 0.25 else 0.0
    quat = rotations.between(rotations.normalize([*(-slope * path), 1]), [0, 0, 1])
    return Pose(centre * [1, 1, 0] + [0, 0, depth] - rotations.rotate(quat, centre), quat)


def soles(ankle: Pose, toe: Pose, forward: np.ndarray, toe_length: float, heel_length: float) -> np.ndarray:
    """One foot's sole points (3, 3) from the ball joint: heel and ball in the foot's axes, then the tip in the toe's.

    `ankle` and `toe` are the levelled poses (frames,) of its stances.
    """
    span = toe.pos - ankle.pos
    # The heel is down wherever the ankle is no higher over the ball than it usually is.
    down = span[:, 2] >= np.median(span[:, 2]) - 1e-6
    ankle = ankle[down]
    toe = toe[down]
    span = span[down]
    length = np.linalg.norm(span[:, :2], axis=-1, keepdims=True)
    plantigrade = np.median(length) > np.median(abs(span[:, 2]))
    ahead = span * [1, 1, 0] / length if plantigrade else forward[down]
    under = toe.pos * [0, 0, -1]
    heel = under - ahead * (heel_length + length * plantigrade)
    points = (ankle.quat, heel), (ankle.quat, under), (toe.quat, under + ahead * toe_length)
    return np.array([rotations.rotate(rotations.inverse(quat), point).mean(0) for quat, point in points])


def lowest(heel: Array, ball: Array) -> Array:
    """The lower of two heights, rounded where they meet, since a kink there would show in the knee."""
    gap = heel - ball
    return (heel + ball - (gap * gap + _ROLL**2) ** 0.5 + _ROLL) / 2 - _ROLL / 4


def lift(foot: Pose, sole: Array) -> Array:
    """How high over z = 0 the sole (..., 3, 3) is, of a foot whose position is its ball joint's."""
    return lowest(foot.apply(sole[..., HEEL, :])[..., 2], foot.apply(sole[..., BALL, :])[..., 2])


def cues(xp: Any, times: Array, contacts: Array, foot: Pose, hip: Array, sole: Array, lock: bool, radius: int) -> Cue:
    """The cues (frames, legs) of feet at these poses. A swing that the clip cuts short lands where the clip ends.

    `radius` is the number of frames either side over which a dip is mended.
    """
    count = len(times)
    frame = np.arange(count)[:, None]

    def latest(flags: Array) -> Array:
        return _running_max(xp, xp.where(flags, frame, 0))

    def soonest(flags: Array) -> Array:
        return count - 1 - latest(flags[::-1])[::-1]

    def at(values: Array, index: Array) -> Array:
        return values[index.clip(0, count - 1), np.arange(contacts.shape[1]).reshape((1,) * (index.ndim - 1) + (-1,))]

    previous = np.maximum(frame[:, 0] - 1, 0)
    following = np.minimum(frame[:, 0] + 1, count - 1)
    touchdown = contacts & (~contacts[previous] | (frame == 0))
    first = latest(touchdown)
    last = soonest(contacts & ~contacts[following])
    slip = xp.where(contacts[..., None], foot.pos - at(foot.pos, first), 0)
    total = xp.cumsum(slip, 0)
    mean = (at(total, last) - at(total, first)) / xp.maximum(last - first + 1, 1)[..., None].astype(slip.dtype)
    planted = xp.concatenate([(mean - slip)[..., :2] * lock, -lift(foot, sole[None])[..., None]], -1)
    planted = xp.where(contacts[..., None], planted, 0)

    def end(index: Array, inward: int) -> Array:
        """The correction at one end of the swing, carried on at the rate that it had there."""
        other = (index + inward).clip(0, count - 1)
        usable = at(contacts, index) & at(contacts, other) & (other != index)
        step = xp.where(usable, times[index] - times[other], np.inf)
        away = times[:, None] - times[index]
        lasting = away * xp.exp(-abs(away) / _SETTLE) / step
        return at(planted, index) + (at(planted, index) - at(planted, other)) * lasting[..., None]

    start = latest(contacts)
    stop = soonest(contacts)
    progress = (times[:, None] - times[start]) / xp.maximum(times[stop] - times[start], 1e-6)
    correction = mix(end(start, -1), end(stop, 1), ease(progress)[..., None])
    # Where a capture still dips below the floor, lift it over the frames around, and less so towards a contact.
    dip = xp.maximum(-lift(foot, sole[None]) - correction[..., 2], 0)
    inner = xp.minimum(frame - start, stop - frame).astype(dip.dtype)
    steps = np.arange(-radius, radius + 1)[:, None, None]
    near = frame[None] + steps
    taper = (np.cos(np.pi / 2 * steps / (radius + 1)) ** 2).astype(dip.dtype)
    cover = at(dip, near) * taper * ease(inner[None] / xp.maximum(at(inner, near), 1))
    correction = xp.concatenate([correction[..., :2], (correction[..., 2] + cover.max(0))[..., None]], -1)
    landing = soonest(touchdown)[following]
    phase = (times[:, None] - times[first]) / xp.maximum(times[landing] - times[first], 1e-6)
    ahead = (at(values, landing) for values in (foot.pos, foot.quat, hip, correction))
    return Cue(contacts, phase, times[landing] - times[:, None], correction, *ahead)


def _running_max(xp: Any, values: Array) -> Array:
    return np.maximum.accumulate(values) if xp is np else jax.lax.cummax(values)


def pack(cue: Cue) -> np.ndarray:
    """Cues as one table (frames, legs, 19), since each array adds to the cost of a call."""
    return np.concatenate([x if x.ndim == 3 else x[..., None] for x in cue], -1, dtype=float)


def cue_at(times: Array, table: Array, time: Array) -> Cue:
    """The cues (legs,) of a packed table at any time; beyond the clip, those of its nearest end."""
    time = jnp.clip(time, times[0], times[-1])
    near = 0.02
    index = jnp.searchsorted(times[:-1] - near * jnp.diff(times), time, side="right", method="compare_all") - 1
    now, then = (Cue(*jnp.split(table[i], [1, 2, 3, 6, 9, 13, 16], -1)) for i in (index, index + 1))
    passed = time - times[index]
    share = passed / (times[index + 1] - times[index])
    until = now.until[:, 0] - passed
    contact = ((now.contact > 0) | (share > 1 - near)) & ((then.contact > 0) | (share < near))
    phase = mix(now.phase[:, 0], 1, passed / jnp.maximum(now.until[:, 0], 1e-6)).clip(0, 1)
    return Cue(contact[:, 0], phase, jnp.maximum(until, 0), mix(now.correction, then.correction, share), *now[4:])
