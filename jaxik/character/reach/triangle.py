"""The closed form of two-bone IK, on three points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import concrete
from jaxik._core.typing import AnyArray, Array
from jaxik.character.skeleton.smoothing import smoothstep
from jaxik.kinematics.joints import HINGES
from jaxik.model import Model
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import angle_between, dot, reject, safe_sqrt, signed_angle, unit

# Lengths that count as zero, as shares of the upper bone's. The first only guards divisions. The others are 8 and 80
# eps of float32, below which a direction comes from rounding.
_GUARD = 1e-9
_NO_DIRECTION = 1e-6
_NO_LINE = 1e-5
_OPPOSED = 1e-10  # the square of the sum of two unit vectors, likewise
# Sines of angles, below which a direction fades out, so that passing through the degenerate pose does not pop.
_PLANE_FADE = 0.35  # of the animated bend, 20 degrees: a nearly straight limb's plane is mostly a capture's noise
_POLE_FADE = 0.05  # of the pole from the line to the goal, 3 degrees
_HINGE_GAIN = 4  # per radian of further bend: how soon the hinge outweighs that noisy plane
_STRAIGHT = 0.02  # a limb that never bends by more than about 1 degree shows no hinge


class Bend(NamedTuple):
    """The whole turns of the upper and lower bone, in outer axes, and where the tip ends."""

    upper: Array
    lower: Array
    tip: Array


def bend(
    points: Array,
    hinge: Array,
    goal: Array,
    *,
    rigid: bool = False,
    pole: Array | None = None,
    twist: Array | None = None,
    soften: Array | float = 1.0,
) -> Bend:
    """Bring the last of three joints (3, 3) to `goal`.

    The middle joint bends until the tip is as far away as the goal, the limb swings onto the line to the goal, and
    then rolls about that line.

    Args:
        hinge: The unit axis about which the middle joint bends; if `rigid`, it has no other.
        pole: A direction for the middle joint to face.
    """
    start, middle, tip = points
    a = rotations.norm(middle - start)
    b = rotations.norm(tip - middle)
    upper = (middle - start) / a
    lower = (tip - middle) / b
    hinge = unit(reject(hinge, upper), rotations.perpendicular(upper))
    normal = reject(rotations.cross(upper, lower), upper)  # a folded limb's is all rounding, in any direction
    animated = angle_between(upper, lower)
    distance, sine, cosine = _law_of_cosines(a, b, animated, points, goal, soften)
    angle = 2 * jnp.arctan2(sine, cosine)

    # A limb that is nearly straight, or shut, has no plane to speak of: it leaves that pose about the hinge.
    leaving = jnp.where(animated < jnp.pi / 2, angle - animated, animated - angle)
    hinge_weight = _HINGE_GAIN * jnp.maximum(leaving, 0) * (1 - smoothstep(rotations.norm(normal) / _PLANE_FADE))
    axis = hinge if rigid else unit(normal + hinge_weight * hinge, hinge)
    axis = unit(reject(axis, upper), hinge)
    fold = rotations.multiply(rotations.about(axis, angle), rotations.about(unit(normal, hinge), -animated))
    # The law of tangents gives the angle from the upper bone to the line to the tip.
    lean = angle / 2 + jnp.arctan2((b - a) * sine, (a + b) * cosine + _NO_DIRECTION * a * a)
    line = rotations.rotate(rotations.about(axis, lean), upper)

    # As `rotations.between(line, aim)`, but a goal straight behind is reached about the limb's own axis.
    aim = unit(goal - start, unit(tip - start, line, _NO_LINE * a), _NO_LINE * a)
    halfway = line + aim
    behind = dot(halfway, halfway) < _OPPOSED
    pivot = jnp.where(behind, axis, rotations.cross(line, halfway))
    turn = rotations.normalize(jnp.concatenate([dot(halfway, halfway)[None] / 2, pivot]))

    roll = twist
    if pole is not None:
        pole = unit(pole, aim, _NO_DIRECTION * a)
        facing = rotations.cross(aim, rotations.rotate(turn, axis))
        roll = signed_angle(aim, facing, pole) * smoothstep(rotations.norm(reject(pole, aim)) / _POLE_FADE)
        roll = roll if twist is None else roll + twist
    turn = turn if roll is None else rotations.multiply(rotations.about(aim, roll), turn)
    return Bend(turn, rotations.multiply(turn, fold), start + aim * jnp.maximum(distance, abs(a - b)))


def _law_of_cosines(
    a: Array, b: Array, animated: Array, points: Array, goal: Array, soften: Array | float
) -> tuple[Array, Array, Array]:
    """The distance `d` that the tip should have, and multiples of the sine and cosine of half the bend that gives it.

    For bones of the lengths `a` and `b`, `tan^2(bend / 2) = (a + b - d) (a + b + d) / ((d - |a - b|) (d + |a - b|))`.
    The two differences cancel in a straight and in a shut limb, so they come from the `animated` bend and the change
    of distance. Softening replaces a slack `s = a + b - d` below `r = (1 - soften) (a + b)` by `r exp(s / r - 1)`,
    where `r` is at most the animated slack, so that an untouched pose stays untouched.
    """
    start, _, tip = points
    now = rotations.norm(tip - start)
    wanted = rotations.norm(goal - start)
    # A straight limb turns rounding in this distance into a visible bend, so less than rounding counts as no change.
    change = wanted - now
    noise = 2 * jnp.finfo(a.dtype).eps * (a + b + abs(start).max())
    change = change - jax.lax.stop_gradient(jnp.where(abs(change) < noise, change, 0))
    animated_slack = 4 * a * b * jnp.sin(animated / 2) ** 2 / (a + b + now)  # a + b - now
    soft_zone = jnp.minimum((1 - soften) * (a + b), animated_slack)
    hard_slack = animated_slack - change
    softened = hard_slack < soft_zone
    depth = jnp.minimum(hard_slack - soft_zone, 0) / jnp.maximum(soft_zone, _GUARD * a)
    slack = jnp.where(softened, soft_zone * jnp.exp(depth), hard_slack)
    distance = a + b - slack
    opening = 4 * a * b * jnp.cos(animated / 2) ** 2 / (now + abs(a - b) + _GUARD * a)  # now - |a - b|
    opening = opening + jnp.where(softened, animated_slack - slack, change)
    return distance, safe_sqrt(slack * (a + b + distance)), safe_sqrt(opening * (distance + abs(a - b)))


def hinge_axis(model: Model, bones: tuple[int, ...], poses: Pose, facing: AnyArray | None = None) -> Array:
    """The middle joint's axis in the upper bone's frame, from the most bent of the three bones' `poses` (frames, 3).

    A hinge joint knows its axis. A limb that is always straight bends towards `facing` (3,), a direction in its first
    frame, or else anywhere.
    """
    tree = model.topology
    middle = bones[1]
    bones_along = rotations.normalize(poses.pos[:, 1:] - poses.pos[:, :-1])
    upper = bones_along[:, 0]
    lower = bones_along[:, 1]
    frame = int(concrete((upper * lower).sum(-1)).argmin())
    axis: AnyArray = rotations.cross(upper[frame], lower[frame])
    straight = rotations.norm(axis) < _STRAIGHT
    if tree.kinds[middle] in HINGES:
        own = rotations.rotate(poses.quat[frame, 1], tree.axes[middle, 2])
        slot = tree.drives[middle][0].q[0]
        backwards = -model.lower[slot] > model.upper[slot] if straight else own @ axis < 0
        axis = -own if backwards else own
    elif straight:
        axis = np.zeros(3) if facing is None else rotations.cross(facing, upper[0])
        frame = 0
        axis = axis if rotations.norm(axis) > _GUARD else rotations.perpendicular(upper[0])
    return rotations.rotate(rotations.inverse(poses.quat[frame, 0]), rotations.normalize(axis))
