"""One foot from frame to frame, in the ground frame: where it is held, where it lands, and how it gets there."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.character.feet import gait
from jaxik.character.feet.gait import BALL, HEEL, TIP, Cue
from jaxik.character.feet.ground import STEP, Ground, Patch, footing, heading_of, tilts
from jaxik.character.skeleton.smoothing import decay, ease, mix, spring
from jaxik.character.skeleton.vectors import dot, unit
from jaxik.lanes import kernel
from jaxik.spatial import Pose, rotations

SAMPLES = 8  # of the ground under a swing
_FLOAT = 0.008  # [m] that a foot which lands unplanned may still have to settle
_BERTH = 0.008  # [m] by which an unplanned swing avoids risers, since a softened leg misses its goal a little
_NEAR = 0.05  # [m]: a swing that is shorter makes its progress in time, not in space


class Hold(NamedTuple):
    """A foothold: the ground under the ball joint, as an `anchor` on the terrain's `part` that carries it.

    `shift` (2,) is its distance from the animated footprint, and `rise` the foot's offset above that ground.
    """

    anchor: Array
    part: Array
    shift: Array
    rise: Array
    slope: Array


class Swing(NamedTuple):
    """A swing's start: the ball's place (2,), the foot's offset (3,) and slope (2,), and how long ago that was."""

    place: Array
    offset: Array
    slope: Array
    elapsed: Array


class Stride(NamedTuple):
    """One foot's memory.

    Attributes:
        ball, offset, rate, slope: The animated ball joint, what was added to it, how fast that changed, and the tilt.
        rest, rest_rate: What is left of the jumps in the offset at earlier switches.
        hull: Where along the swing the ground is sampled, and how far the base curve rises there over its chord.
        under, ahead: The last rays under the foot, and under its landing.
    """

    contact: Array
    locked: Array
    ball: Array
    offset: Array
    rate: Array
    slope: Array
    rest: Array
    rest_rate: Array
    hold: Hold
    swing: Swing
    hull: Array
    under: Patch
    ahead: Patch


class Moment(NamedTuple):
    """What all feet share of a frame. `fresh` is true on the first, and `starting` on the second too."""

    dt: Array
    half_life: Array
    fresh: Array
    starting: Array
    trace: Array


def blank(legs: int, dtype: np.dtype) -> Stride:
    """The memory of feet that have seen no frame."""

    def zeros(*shape: int, dtype: Any = dtype) -> Array:
        return np.zeros((legs, *shape), dtype)

    def patch(n: int) -> Patch:
        return Patch(zeros(n, 3), zeros(n, 2), zeros(n, dtype=bool), zeros(n, dtype=np.int32), zeros(n, 2))

    hold = Hold(zeros(3), zeros(dtype=np.int32), zeros(2), zeros(), zeros(2))
    swing = Swing(zeros(2), zeros(3), zeros(2), zeros())
    flag = zeros(dtype=bool)
    motion = zeros(3), zeros(3), zeros(3), zeros(2), zeros(3), zeros(3)
    return Stride(flag, flag, *motion, hold, swing, zeros(2, SAMPLES), patch(3), patch(2))


@kernel
def advance(
    ground: Ground, now: Moment, old: Stride, foot: Pose, sole: Array, cue: Cue, other: Array, *, predict: bool
) -> Stride:
    """The next memory of a foot that is animated at `foot`, with its `sole` points (3, 3) in its own axes.

    `other` (2,) is how far the other feet's holds are shifted.
    """
    settings = ground.settings
    ball = foot.pos
    contact = cue.contact
    touchdown = contact & (~old.contact | now.fresh)
    lift_off = ~contact & (old.contact | now.starting)
    start = choose(now.fresh, ball, old.ball)[:2] + old.offset[:2]
    swing = choose(lift_off, Swing(start, old.offset, old.slope, jnp.zeros_like(now.dt)), old.swing)
    swing = swing._replace(elapsed=swing.elapsed + now.dt)
    progress = swing.elapsed / jnp.maximum(swing.elapsed + cue.until, 1e-6)
    landing = Pose(cue.landing + cue.landing_correction, cue.landing_quat)

    # Choose the foothold: ahead for a planned swing, else where the foot is when it comes down.
    planned = ~contact & ~now.fresh & predict
    here = Pose(ball + jnp.append(old.offset[:2], 0), foot.quat)

    def survey() -> tuple[Hold, Patch, Array]:
        hold, patch = _foothold(ground, choose(planned, landing, here), sole, other, (planned | now.fresh) & predict)
        hull = _hull(ground, swing.place, ground.carried(hold.anchor, hold.part)[:2], sole) if predict else old.hull
        return hold, patch, hull

    kept = old.hold, old.ahead, old.hull
    refresh = jnp.where(planned, lift_off | (progress < 1 - settings.freeze), now.fresh | (touchdown & (not predict)))
    hold, ahead, hull = choose(refresh, _traced(ground, now, survey, kept), kept)

    # Find the offset that the frame asks for, and turn each jump in it into a rest that decays.
    pinned = ground.carried(hold.anchor, hold.part)[:2] - ball[:2]
    near = rotations.norm(pinned - hold.shift) < settings.release_distance
    locked = contact & (touchdown | old.locked) & near & settings.lock
    wanted = jnp.append(jnp.where(locked, pinned, hold.shift * contact * predict), 0)
    released = old.locked & ~locked & ~planned
    rest = jnp.where(released, old.offset - wanted, old.rest * ~(lift_off & planned))
    rest_rate = jnp.where(released | lift_off, old.rate, old.rest_rate)
    fade = ~locked
    slope = old.slope
    if predict:
        flying, tilted = _fly(ground, swing, hold, hull, ball, landing.pos, progress)
        before, _ = _fly(ground, swing, old.hold, old.hull, ball, landing.pos, progress)
        rest = jnp.where(planned & ~lift_off, rest + before - flying, rest * ~touchdown)
        wanted, slope = choose(planned, (flying, tilted), (wanted, slope))
        fade = jnp.where(planned, 1 - ease((progress - 0.5) * 2), fade)
        rest_rate = rest_rate * ~touchdown
    rest, rest_rate = spring(rest, rest_rate, settings.release_half_life, now.dt)
    offset = wanted + rest * fade

    # Rest on the ground, or stay above it.
    moved = ball + jnp.append(offset[:2], 0)
    points = _sole_points(ground, Pose(moved, foot.quat), sole, slope)
    berth = None if predict else _BERTH * ~contact
    under = _traced(ground, now, lambda: ground.sole(points, heading_of(foot.quat, sole), berth), old.under)
    keep = decay(now.half_life, now.dt) * ~now.fresh
    slope = jnp.where(planned, slope, mix(footing(under), slope, keep))
    support = _support(under, _sole_points(ground, Pose(moved, foot.quat), sole, slope))
    lift = gait.lift(foot, sole)
    following = support + lift * ~contact
    travel = (moved - old.ball - old.offset)[:2]
    sunk = (old.ball[2] - ball[2]) * (contact & old.contact)
    trailing = (old.offset[2] + dot(slope, travel) + sunk - following) * keep
    trailing = jnp.where(contact, jnp.clip(trailing, 0, _FLOAT) * (not predict), trailing)
    height = jnp.maximum(jnp.where(planned, offset[2], following + trailing), support)

    offset = offset.at[2].set(height)
    rate = jnp.where(now.fresh, 0, (offset - old.offset) / jnp.maximum(now.dt, 1e-6))
    return Stride(contact, locked, ball, offset, rate, slope, rest, rest_rate, hold, swing, hull, under, ahead)


def tilt(ground: Ground, slope: Array) -> Array:
    """The turn (4,) that aligns a foot with `slope`."""
    return rotations.exp(tilts(slope, ground.settings.align_angle)[0])


def _traced(ground: Ground, now: Moment, trace: Callable[[], Any], kept: Any) -> Any:
    if ground.settings.trace_interval == 1:
        return trace()
    return jax.lax.cond(now.trace, trace, lambda: kept)


def _sole_points(ground: Ground, foot: Pose, sole: Array, slope: Array) -> Array:
    return Pose(foot.pos, rotations.multiply(tilt(ground, slope), foot.quat)).apply(sole)


def _support(patch: Patch, points: Array) -> Array:
    """How far sole points must rise for the lower of heel and ball to touch their ground."""
    gaps = points[:2, 2] - Patch(*(x[:2] for x in patch)).height(points[:2])
    return -gait.lowest(gaps[HEEL], gaps[BALL])


def _extent(sole: Array) -> tuple[Array, Array]:
    return rotations.norm(sole[HEEL] - sole[BALL]), rotations.norm(sole[TIP] - sole[BALL])


def _foothold(ground: Ground, foot: Pose, sole: Array, other: Array, movable: Array) -> tuple[Hold, Patch]:
    heading = heading_of(foot.quat, sole)
    shift = jnp.zeros_like(heading)
    if ground.settings.predict and not ground.settings.single_ray:
        shift = movable * heading * ground.shift(foot.apply(sole[BALL])[:2], heading, *_extent(sole), other)
    placed = Pose(foot.pos + jnp.append(shift, 0), foot.quat)
    patch = ground.sole(placed.apply(sole[:2]), heading)
    slope = footing(patch)
    height = patch.height(placed.pos[None])[BALL]
    rise = _support(patch, _sole_points(ground, placed, sole, slope)) + gait.lift(foot, sole) - height
    anchor = ground.anchor(placed.pos.at[2].set(height), patch.part[BALL])
    return Hold(anchor, patch.part[BALL], shift, rise, slope), patch


def _hull(ground: Ground, start: Array, end: Array, sole: Array) -> Array:
    """The upper hull of the ground between two places, for a foot that must clear each edge from tip to heel."""
    length = rotations.norm(end - start)
    back, front = _extent(sole)
    ground_line = ground.profile(start, unit(end - start, np.array([1, 0], end.dtype)), length, SAMPLES)
    distance = ground_line.distance + jnp.where(ground_line.rise > 0, -front, back * -ground_line.rise)
    share = jnp.clip(distance / jnp.maximum(length, _NEAR), 0.04, 0.96)
    excess = jnp.maximum(ground_line.height - mix(ground_line.ends[0], ground_line.ends[1], share), 0) * ease(
        length / _NEAR - 1
    )
    left, middle, right = np.array(list(itertools.combinations(range(SAMPLES), 3))).T
    spans = (share[left] < share[middle]) & (share[middle] < share[right])
    along = (share[middle] - share[left]) / jnp.where(spans, share[right] - share[left], 1)
    return jnp.stack([share, excess.at[middle].max(jnp.where(spans, mix(excess[left], excess[right], along), 0))])


def _fly(
    ground: Ground, swing: Swing, hold: Hold, hull: Array, ball: Array, footprint: Array, progress: Array
) -> tuple[Array, Array]:
    """The offset (3,) and slope (2,) of a foot on its way from the swing's start to a foothold."""
    end = ground.carried(hold.anchor, hold.part)
    timely = ease(progress)
    shift = mix(swing.offset[:2], end[:2] - footprint[:2], timely)
    slope = mix(swing.slope, hold.slope, timely)
    path = end[:2] - swing.place
    gone = ball[:2] + shift - swing.place
    short = _NEAR**2 * (1 - ease(rotations.norm(path) / (4 * _NEAR)))
    share = jnp.clip((dot(gone, path) + short * timely) / (dot(path, path) + short), 0, 1)
    chord = mix(swing.offset[2], end[2] + hold.rise, share) + dot(slope, gone - share * path)
    # An arch through each corner of the hull lies above it, and has no kink for the knee to show.
    corner, excess = hull
    arches = excess * (1 - ((share - corner) / jnp.where(share < corner, corner, 1 - corner + 1e-9)) ** 2)
    clearance = (
        ground.settings.clearance * (4 * progress * (1 - progress)) ** 2 * ease(rotations.norm(path) / STEP / 15)
    )
    return jnp.append(shift, chord + arches.max() + clearance), slope
