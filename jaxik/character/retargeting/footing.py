"""Goals for the feet: they follow the person's in the air, and on the floor roll from heel to toe without slipping.

Everything is for one moment and both feet. A foot's pose is at its ankle, with x ahead and z up from its sole.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import AnyArray, Array
from jaxik.character.retargeting.sample import ANKLE, FEET, HEEL, HIP, Sample, heights
from jaxik.character.retargeting.target import Target
from jaxik.character.skeleton.smoothing import decay, lerp, smoothstep
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot

_X, _Y, _Z = np.eye(3, dtype=np.float32)
_LEVEL = _X + _Y
_TINY = 1e-6
_FLAT = 0.14  # [rad] of pitch within which a foot in contact lies flat
_TIPPING = 0.3  # [rad] of further pitch, after which it is the person's. Over less, the ankle would snap
_ON_EDGE = 0.03  # [rad] of tilt over which the weight passes from the middle of the sole to its edge
_CLEARANCE = 0.025  # leg lengths: the least lift of a swing, so that a shuffle does not scuff the floor
_ROUNDED = 0.001  # leg lengths over which the kinks of a foot's height are spread
_NEAR = 0.3  # leg lengths of lift over which a foot stops caring about the floor
_RELEASE = 0.06  # [s], the half-life of what a contact has made a foot differ from the person's
# A planted foot pivots on its toes once its heading differs from the person's by the slack, until they are aligned.
_SLACK = 0.35  # [rad]
_ALIGNED = 0.1  # [rad]
_RISE = 0.1  # [s] in which the heel rises for that, or falls
_HEEL_UP = 0.06  # [rad]
_PIVOT = 0.1  # [s], the half-life of the difference
_WOUND = 0.03  # [rad] by which a planted foot may be forced from its heading, before it keeps the new one
_GAP = 0.04  # leg lengths between two soles side by side, which leaves room for the ankles
_ROLL_SHARE = 0.85  # of an ankle's roll that the width of a stance may use; the body's sway needs the rest
_MOST_DRAWN_IN = 0.2  # leg lengths by which a stance is narrowed; a wider one stands on the edges of its feet


class Footing(NamedTuple):
    """The feet (2,) at one moment.

    Attributes:
        free, goal: Where the person's motion alone would have them, and where they should be.
        pivot: The point (2, 3) of each on which it bears, in its own axes; the ankle, once in the air.
        flat, near: From 0 to 1: how flat it lies in contact, and how near it is to the floor.
        pivoting: From 0 to 1: how far it has risen to turn on its toes.
    """

    free: Pose
    goal: Pose
    pivot: Array
    flat: Array
    near: Array
    pivoting: Array


def own_corners(target: Target) -> Array:
    """The corners (2, 4, 3) of the soles, in the frames of the robot's feet."""
    return rotations.rotate(target.axes[FEET, None], _corners(target.soles))


def _corners(soles: AnyArray) -> AnyArray:
    """The corners (2, 4, 3) of soles, given the least and the greatest (2, 2, 3)."""
    which = np.array([(*ends, 0) for ends in itertools.product((0, 1), repeat=2)])
    return soles[:, which, np.arange(3)]


def first(target: Target, sample: Sample) -> Footing:
    """The footing before a first sample, with the feet where it has them."""
    free, _, near = _free(target, sample)
    goal = Pose(free.pos + _aside(target, free, near) / 2, free.quat)
    return Footing(free, goal, jnp.zeros_like(free.pos), jnp.zeros_like(near), near, jnp.zeros_like(near))


def following(target: Target, last: Footing, sample: Sample, dt: Array) -> Footing:
    """The next footing: `lerp(swinging, planted, grip)`.

    Planted, a foot's pivot stays where it last was, and it keeps its heading unless the person's turns far from that.
    Swinging, it is the person's, plus what is left of the difference that its last contact made.
    """
    grip = smoothstep(sample.grip[FEET])
    free, lift, near = _free(target, sample)
    remaining = decay(_RELEASE, dt)

    twist = rotations.twist_angle(rotations.multiply(last.goal.quat, rotations.inverse(last.free.quat)), _Z)
    swinging = rotations.multiply(rotations.about(_Z, remaining * twist), free.quat)
    lead = _heading(rotations.multiply(rotations.about(_Z, -_heading(last.goal.quat)), free.quat))
    askew = (abs(lead) > jnp.where(last.pivoting > 0, _ALIGNED, _SLACK)) & (grip >= 1)
    pivoting = (last.pivoting + jnp.where(askew, dt, -dt) / _RISE).clip(0, 1)
    turn = smoothstep(pivoting) ** 2 * (1 - decay(_PIVOT, dt)) * lead
    heading = rotations.about(_Z, _heading(last.goal.quat) + turn)
    tilt = _tilt(target, sample, last.goal.pos, heading).at[:, 0].add(_HEEL_UP * smoothstep(pivoting))
    planted = rotations.multiply(rotations.about(_Y, tilt[:, 0]), rotations.about(_X, -tilt[:, 1]))
    quat = rotations.slerp(swinging, rotations.multiply(heading, planted), grip)

    edge = (tilt / _ON_EDGE).clip(-1, 1)
    least, greatest = jnp.unstack(target.soles, axis=1)
    pivot = lerp(least, greatest, (jnp.pad(edge, ((0, 0), (0, 1))) + 1) / 2)
    pinned = last.goal.apply(pivot) - rotations.rotate(quat, pivot)
    pos = lerp(free.pos + remaining * (last.goal.pos - last.free.pos), pinned, grip[:, None])
    pos = pos.at[:, 2].set((1 - grip) * lift - _lowest(target, quat))
    yielding = 1 - grip + pivoting
    pos += _aside(target, Pose(pos, quat), near) * (yielding / (yielding.sum() + _TINY))[:, None]
    flat = grip * (1 - smoothstep(rotations.norm(jnp.pad(tilt, ((0, 0), (0, 1)))) / _FLAT))
    return Footing(free, Pose(pos, quat), grip[:, None] * pivot, flat, near, pivoting)


def yielded(target: Target, feet: Footing, sample: Sample, quat: Array) -> Footing:
    """The footing once planted feet have turned on their pivots to near the headings that the robot's have at `quat`.

    A hip that can turn no further would otherwise wrench its foot onto an edge and into the floor.
    """
    soles = rotations.multiply(quat, target.axes[FEET])
    twist = rotations.twist_angle(rotations.multiply(soles, rotations.inverse(feet.goal.quat)), _Z)
    turn = rotations.about(_Z, (sample.grip[FEET] >= 1) * (twist - twist.clip(-_WOUND, _WOUND)))
    turned = rotations.multiply(turn, feet.goal.quat)
    shift = rotations.rotate(feet.goal.quat, feet.pivot) - rotations.rotate(turned, feet.pivot)
    return feet._replace(goal=Pose(feet.goal.pos + shift, turned))


def _free(target: Target, sample: Sample) -> tuple[Pose, Array, Array]:
    """The person's feet on the robot's legs, the lift (2,) [m] of their soles, and their nearness to the floor.

    Steps scale with the legs, and move apart by as much as the robot's stance is wider than those hips. Near the floor
    a foot comes back within `share length sin(roll)` of its plumb line, so that the ankle can keep it flat.
    """
    points = jnp.asarray(sample.points) * target.length
    hips = points[:, HIP]
    across = rotations.rotate(sample.turns[0], _Y)
    wider = (rotations.norm(target.stance[0] - target.stance[1]) - rotations.norm(hips[0] - hips[1])) / 2
    aside = jnp.outer(jnp.array([1, -1]), across * _LEVEL) * wider
    pos = points[:, ANKLE] + aside * (wider > 0)

    height = heights(sample.points)[FEET]
    near = 1 - smoothstep(height / _NEAR)
    left = rotations.rotate(sample.feet, _Y) * _LEVEL[None]
    splay = dot(pos - hips - aside, left)
    widest = _ROLL_SHARE * target.length * jnp.sin(target.roll)
    excess = (splay - splay.clip(-widest, widest)).clip(*jnp.array([-1, 1]) * _MOST_DRAWN_IN * target.length)
    pos -= left * (near * excess)[:, None]

    lift = jnp.maximum(height, _CLEARANCE) * target.length
    return Pose(pos.at[:, 2].set(_level(target, sample)), sample.feet), lift, near


def _level(target: Target, sample: Sample) -> Array:
    """The height (2,) [m] of the robot's ankles at which its soles are as far over the floor as the person's.

    It has kinks just where a foot lies flat on the floor. They are rounded, so that the pelvis has a derivative there.
    """

    def size(x: Array) -> Array:
        return jnp.hypot(x, _ROUNDED * target.length) - _ROUNDED * target.length

    heel, ball = jnp.unstack(sample.points[:, HEEL:, 2] * target.length, axis=1)
    height = (heel + ball - size(heel - ball)) / 2
    up = rotations.rotate(rotations.inverse(sample.feet), _Z)
    least, greatest = jnp.unstack(target.soles, axis=1)
    lowest = (up * (least + greatest) - size(up * (greatest - least))).sum(-1) / 2
    return (height + size(height)) / 2 - lowest


def _aside(target: Target, feet: Pose, near: Array) -> Array:
    """The step (2, 3) sideways that would take either sole off the other, since a robot's feet may be the wider.

    It fades out as one foot rises, or passes the other.
    """
    headings = _heading(feet.quat)
    mean = rotations.about(_Z, _angle(jnp.sin(headings).sum(), jnp.cos(headings).sum()))
    outlines = rotations.rotate(rotations.inverse(mean), feet[:, None].apply(_corners(target.soles)))
    least = outlines.min(1)
    greatest = outlines.max(1)
    gap = _GAP * target.length
    along, across, _ = jnp.unstack(jnp.minimum(greatest[0] - least[1], greatest[1] - least[0]) + gap)
    side = jnp.where((least + greatest)[0, 1] > (least + greatest)[1, 1], 1, -1)
    length = jnp.maximum(across, 0) * smoothstep(along / gap) * near.prod()
    return jnp.outer(jnp.array([1, -1]) * side * length, rotations.rotate(mean, _Y))


def _tilt(target: Target, sample: Sample, ankles: Array, heading: Array) -> Array:
    """How far (2, 2) [rad] planted feet tip forwards, as the person's do, and leftwards, as their ankles make them."""
    up = rotations.rotate(rotations.inverse(sample.feet), _Z)
    pitch = _angle(-up[:, 0], up[:, 2])
    pitch *= smoothstep((abs(pitch) - _FLAT) / _TIPPING)
    hips = sample.points[:, HIP].mean(0)[None] * target.length
    hips += rotations.rotate(sample.turns[0], target.stance * _Y[None])
    leg = rotations.rotate(rotations.inverse(heading), hips - ankles)
    lean = jnp.arcsin((leg[:, 1] / target.length).clip(-0.99, 0.99))
    return jnp.stack([pitch, lean - lean.clip(-target.roll, target.roll)], -1)


def _lowest(target: Target, quat: AnyArray) -> Array:
    """The height (2,) of each sole's lowest corner over its ankle."""
    return rotations.rotate(quat[:, None], _corners(target.soles))[..., 2].min(-1)


def _heading(quat: AnyArray) -> Array:
    """The turn (2,) [rad] of feet about z, by their side axes, which stay level while they pitch."""
    left = rotations.rotate(quat, _Y)
    return _angle(-left[:, 0], left[:, 1])


def _angle(y: Array, x: Array) -> Array:
    """`arctan2`, with a derivative at the origin too."""
    return jnp.arctan2(y, jnp.where((x == 0) & (y == 0), 1, x))
