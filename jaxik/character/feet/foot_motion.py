"""One foot from frame to frame, in the ground frame: where it is held, where it lands, and how it gets there."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.character.feet import gait
from jaxik.character.feet.gait import BALL, HEEL, TIP, GaitSample
from jaxik.character.feet.ground import STEP, Ground, Patch, foot_slope, heading_of, tilts
from jaxik.character.skeleton.smoothing import INSTANT, decay, lerp, smoothstep, spring
from jaxik.lanes import kernel
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot, unit

T = TypeVar("T")

SAMPLES = 8  # of the ground under a swing, which puts them less than a stair's tread apart in a walk's stride
_FLOAT = 0.008  # [m] that a foot which lands unplanned may still have to settle: too little to be seen hovering
_RISER_MARGIN = 0.008  # [m] by which an unplanned swing avoids risers, since a softened leg misses its goal a little
_NEAR = 0.05  # [m]: a swing that is shorter makes its progress in time, not in space; from 4 times it, only in space
_CORNER_RANGE = (0.04, 0.96)  # of a swing: a corner of the hull nearer its ends would make the foot leap
_FULL_CLEARANCE = 15  # times `STEP`, or 0.3 m: a shorter swing is a shuffle, and is not lifted by the whole clearance
_GUARD = 1e-9  # keeps a divisor from zero


class Foothold(NamedTuple):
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


class FootState(NamedTuple):
    """One foot's state.

    Attributes:
        ball, offset, rate, slope: The animated ball joint, what was added to it, how fast that changed, and the tilt.
        jump, jump_rate: What is left of the jumps in the offset at earlier switches, which decay (inertialization).
        hull: Where along the swing the ground is sampled, and how far the base curve rises there over its chord.
        under, ahead: The last rays under the foot, and under its landing.
    """

    contact: Array
    locked: Array
    ball: Array
    offset: Array
    rate: Array
    slope: Array
    jump: Array
    jump_rate: Array
    foothold: Foothold
    swing: Swing
    hull: Array
    under: Patch
    ahead: Patch


class Timing(NamedTuple):
    """What all feet share of a frame. `fresh` is true on the first, and `starting` on the second too."""

    dt: Array
    half_life: Array
    fresh: Array
    starting: Array
    trace: Array


def blank(legs: int, dtype: np.dtype) -> FootState:
    """The state of feet that have seen no frame."""

    def zeros(*shape: int, dtype: DTypeLike = dtype) -> Any:
        return np.zeros((legs, *shape), dtype)

    def patch(n: int) -> Patch:
        return Patch(zeros(n, 3), zeros(n, 2), zeros(n, dtype=bool), zeros(n, dtype=np.int32), zeros(n, 2))

    foothold = Foothold(zeros(3), zeros(dtype=np.int32), zeros(2), zeros(), zeros(2))
    swing = Swing(zeros(2), zeros(3), zeros(2), zeros())
    flag = zeros(dtype=bool)
    motion = zeros(3), zeros(3), zeros(3), zeros(2), zeros(3), zeros(3)
    return FootState(flag, flag, *motion, foothold, swing, zeros(2, SAMPLES), patch(3), patch(2))


class Phase(NamedTuple):
    """Where a foot is in its cycle.

    Attributes:
        planned: Whether it swings towards a predicted landing.
        progress: The share of that swing's time that has passed.
        landing: The animated pose in which that swing ends.
    """

    contact: Array
    touchdown: Array
    lift_off: Array
    planned: Array
    progress: Array
    landing: Pose


@kernel
def advance(
    ground: Ground,
    now: Timing,
    old: FootState,
    foot: Pose,
    sole: Array,
    sample: GaitSample,
    other: Array,
    *,
    predict: bool,
) -> FootState:
    """The next state of a foot that is animated at `foot`, with its `sole` points (3, 3) in its own axes.

    `other` (2,) is how far the other feet's footholds are shifted. Each stage fills in its own part of the state.
    """
    phase, swing = _phase(now, old, foot.pos, sample, predict)
    new = old._replace(contact=phase.contact, ball=foot.pos, swing=swing)
    new = _choose_foothold(ground, now, phase, new, foot, sole, other, predict)
    new = _lock_or_swing(ground, now, phase, old, new, predict)
    new = _keep_above_ground(ground, now, phase, old, new, foot, sole, predict)
    return new._replace(rate=jnp.where(now.fresh, 0, (new.offset - old.offset) / jnp.maximum(now.dt, INSTANT)))


def _phase(now: Timing, old: FootState, ball: Array, sample: GaitSample, predict: bool) -> tuple[Phase, Swing]:
    """The foot's phase, with `progress = elapsed / (elapsed + until)`, and its swing, which starts anew at lift-off."""
    contact = sample.contact
    touchdown = contact & (~old.contact | now.fresh)
    lift_off = ~contact & (old.contact | now.starting)
    start = choose(now.fresh, ball, old.ball)[:2] + old.offset[:2]
    swing = choose(lift_off, Swing(start, old.offset, old.slope, jnp.zeros_like(now.dt)), old.swing)
    swing = swing._replace(elapsed=swing.elapsed + now.dt)
    progress = swing.elapsed / jnp.maximum(swing.elapsed + sample.until, INSTANT)
    landing = Pose(sample.landing + sample.landing_correction, sample.landing_quat)
    planned = ~contact & ~now.fresh & predict
    return Phase(contact, touchdown, lift_off, planned, progress, landing), swing


def _choose_foothold(
    ground: Ground, now: Timing, phase: Phase, state: FootState, foot: Pose, sole: Array, other: Array, predict: bool
) -> FootState:
    """The foothold lies ahead for a planned swing, and else where the foot is when it comes down."""
    here = Pose(foot.pos + jnp.append(state.offset[:2], 0), foot.quat)

    def trace() -> tuple[Foothold, Patch, Array]:
        place = choose(phase.planned, phase.landing, here)
        foothold, patch = _foothold(ground, place, sole, other, (phase.planned | now.fresh) & predict)
        if not predict:
            return foothold, patch, state.hull
        end = ground.carried(foothold.anchor, foothold.part)[:2]
        return foothold, patch, _hull(ground, state.swing.place, end, sole)

    kept = state.foothold, state.ahead, state.hull
    unfrozen = phase.lift_off | (phase.progress < 1 - ground.settings.freeze)
    refresh = jnp.where(phase.planned, unfrozen, now.fresh | (phase.touchdown & (not predict)))
    foothold, ahead, hull = choose(refresh, _traced(ground, now, trace, kept), kept)
    return state._replace(foothold=foothold, ahead=ahead, hull=hull)


def _lock_or_swing(
    ground: Ground, now: Timing, phase: Phase, old: FootState, new: FootState, predict: bool
) -> FootState:
    """`offset = wanted + fade jump`, where `wanted` pins a locked foot to its foothold, or follows the swing's curve.

    Whenever `wanted` switches, as at a release or a new foothold, the difference joins `jump`, which a spring takes to
    zero. `fade` is 0 while the foot is locked, and falls to that over the second half of a planned swing.
    """
    settings = ground.settings
    contact, touchdown, lift_off, planned, progress, landing = phase
    foothold = new.foothold
    to_foothold = ground.carried(foothold.anchor, foothold.part)[:2] - new.ball[:2]
    near = rotations.norm(to_foothold - foothold.shift) < settings.release_distance
    locked = contact & (touchdown | old.locked) & near & settings.lock
    wanted = jnp.append(jnp.where(locked, to_foothold, foothold.shift * contact * predict), 0)
    released = old.locked & ~locked & ~planned
    jump = jnp.where(released, old.offset - wanted, old.jump * ~(lift_off & planned))
    jump_rate = jnp.where(released | lift_off, old.rate, old.jump_rate)
    fade = ~locked
    slope = old.slope
    if predict:
        swinging, tilted = _swing_curve(ground, new.swing, foothold, new.hull, new.ball, landing.pos, progress)
        before, _ = _swing_curve(ground, new.swing, old.foothold, old.hull, new.ball, landing.pos, progress)
        jump = jnp.where(planned & ~lift_off, jump + before - swinging, jump * ~touchdown)
        wanted, slope = choose(planned, (swinging, tilted), (wanted, slope))
        fade = jnp.where(planned, 1 - smoothstep((progress - 0.5) * 2), fade)
        jump_rate = jump_rate * ~touchdown
    jump, jump_rate = spring(jump, jump_rate, settings.release_half_life, now.dt)
    return new._replace(locked=locked, offset=wanted + jump * fade, slope=slope, jump=jump, jump_rate=jump_rate)


def _keep_above_ground(
    ground: Ground, now: Timing, phase: Phase, old: FootState, new: FootState, foot: Pose, sole: Array, predict: bool
) -> FootState:
    """The offset's height is `max(wanted, support)`, where `support` puts the sole on the ground beneath it.

    A planned swing wants its curve. Any other foot wants `support` plus its animated lift, and trails behind changes of
    that with the smoothing's half-life.
    """
    contact = phase.contact
    moved = Pose(foot.pos + jnp.append(new.offset[:2], 0), foot.quat)
    points = _sole_points(ground, moved, sole, new.slope)
    margin = None if predict else _RISER_MARGIN * ~contact
    under = _traced(ground, now, lambda: ground.sole(points, heading_of(foot.quat, sole), margin), old.under)
    keep = decay(now.half_life, now.dt) * ~now.fresh
    slope = jnp.where(phase.planned, new.slope, lerp(foot_slope(under), new.slope, keep))
    support = _support(under, _sole_points(ground, moved, sole, slope))
    following = support + gait.lift(foot, sole) * ~contact
    travel = (moved.pos - old.ball - old.offset)[:2]
    sunk = (old.ball[2] - foot.pos[2]) * (contact & old.contact)
    trailing = (old.offset[2] + dot(slope, travel) + sunk - following) * keep
    trailing = jnp.where(contact, jnp.clip(trailing, 0, _FLOAT) * (not predict), trailing)
    height = jnp.maximum(jnp.where(phase.planned, new.offset[2], following + trailing), support)
    return new._replace(offset=new.offset.at[2].set(height), slope=slope, under=under)


def tilt(ground: Ground, slope: Array) -> Array:
    """The turn (4,) that aligns a foot with `slope`."""
    return rotations.exp(tilts(slope, ground.settings.align_angle)[0])


def _traced(ground: Ground, now: Timing, trace: Callable[[], T], kept: T) -> T:
    """What `trace` finds on a frame that casts rays, and else what was `kept`."""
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
    """How far the heel is behind the ball, and the tip ahead of it."""
    return rotations.norm(sole[HEEL] - sole[BALL]), rotations.norm(sole[TIP] - sole[BALL])


def _foothold(ground: Ground, foot: Pose, sole: Array, other: Array, movable: Array) -> tuple[Foothold, Patch]:
    """The foothold for a foot animated at `foot`, shifted onto one tread if it is `movable`, and the ground there."""
    heading = heading_of(foot.quat, sole)
    shift = jnp.zeros_like(heading)
    if ground.settings.predict and not ground.settings.single_ray:
        shift = movable * heading * ground.shift(foot.apply(sole[BALL])[:2], heading, *_extent(sole), other)
    placed = Pose(foot.pos + jnp.append(shift, 0), foot.quat)
    patch = ground.sole(placed.apply(sole[:2]), heading)
    slope = foot_slope(patch)
    height = patch.height(placed.pos[None])[BALL]
    rise = _support(patch, _sole_points(ground, placed, sole, slope)) + gait.lift(foot, sole) - height
    anchor = ground.anchor(placed.pos.at[2].set(height), patch.part[BALL])
    return Foothold(anchor, patch.part[BALL], shift, rise, slope), patch


def _hull(ground: Ground, start: Array, end: Array, sole: Array) -> Array:
    """The upper hull of the ground between two places, for a foot that must clear each edge from tip to heel.

    Its rows (2, SAMPLES) are each corner's share of the way, and its height over the chord. A corner that lies under
    the line between any two others is raised to it.
    """
    length = rotations.norm(end - start)
    back, front = _extent(sole)
    ground_line = ground.profile(start, unit(end - start, np.array([1, 0], end.dtype)), length, SAMPLES)
    distance = ground_line.distance + jnp.where(ground_line.rise > 0, -front, back * -ground_line.rise)
    share = jnp.clip(distance / jnp.maximum(length, _NEAR), *_CORNER_RANGE)
    chord = lerp(ground_line.ends[0], ground_line.ends[1], share)
    excess = jnp.maximum(ground_line.height - chord, 0) * smoothstep(length / _NEAR - 1)
    left, middle, right = np.array(list(itertools.combinations(range(SAMPLES), 3))).T
    spans = (share[left] < share[middle]) & (share[middle] < share[right])
    along = (share[middle] - share[left]) / jnp.where(spans, share[right] - share[left], 1)
    return jnp.stack([share, excess.at[middle].max(jnp.where(spans, lerp(excess[left], excess[right], along), 0))])


def _swing_curve(
    ground: Ground, swing: Swing, foothold: Foothold, hull: Array, ball: Array, footprint: Array, progress: Array
) -> tuple[Array, Array]:
    """The offset (3,) and slope (2,) of a foot on its way from the swing's start to a foothold.

    At the share `s` of the way and the share `t` of the time, the height is the chord between the two ends, plus the
    highest of the arches `excess (1 - u^2)`, plus `clearance (4 t (1 - t))^2`. For each corner of the hull, `u` runs
    from -1 at the start, through 0 at that corner, to 1 at the end.
    """
    end = ground.carried(foothold.anchor, foothold.part)
    timely = smoothstep(progress)
    shift = lerp(swing.offset[:2], end[:2] - footprint[:2], timely)
    slope = lerp(swing.slope, foothold.slope, timely)
    path = end[:2] - swing.place
    gone = ball[:2] + shift - swing.place
    short = _NEAR**2 * (1 - smoothstep(rotations.norm(path) / (4 * _NEAR)))
    share = jnp.clip((dot(gone, path) + short * timely) / (dot(path, path) + short), 0, 1)
    chord = lerp(swing.offset[2], end[2] + foothold.rise, share) + dot(slope, gone - share * path)
    # An arch through each corner of the hull lies above it, and has no kink for the knee to show.
    corner, excess = hull
    u = (share - corner) / jnp.where(share < corner, corner, 1 - corner + _GUARD)
    arches = excess * (1 - u**2)
    bump = ground.settings.clearance * (4 * progress * (1 - progress)) ** 2
    clearance = bump * smoothstep(rotations.norm(path) / STEP / _FULL_CLEARANCE)
    return jnp.append(shift, chord + arches.max() + clearance), slope
