"""The closed form of two-bone IK, on three points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.character.skeleton.smoothing import ease
from jaxik.character.skeleton.vectors import across, angle_about, dot, root, unit
from jaxik.model import Model
from jaxik.spatial import Pose, rotations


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
    pole: Array = None,
    twist: Array = None,
    soften: Array = 1.0,
) -> Bend:
    """Bring the last of three joints (3, 3) to `goal`.

    Args:
        hinge: The unit axis about which the middle joint bends; if `rigid`, it has no other.
        pole: A direction for the middle joint to face.
    """
    start, middle, tip = points
    a = rotations.norm(middle - start)
    b = rotations.norm(tip - middle)
    upper = (middle - start) / a
    lower = (tip - middle) / b
    hinge = unit(across(hinge, upper), rotations.perpendicular(upper))
    normal = across(rotations.cross(upper, lower), upper)  # a folded limb's is all rounding, in any direction
    folded = 2 * jnp.arctan2(rotations.norm(upper - lower), rotations.norm(upper + lower))

    now = rotations.norm(tip - start)
    wanted = rotations.norm(goal - start)
    # A straight limb turns rounding in this distance into a visible bend, so less than rounding counts as no change.
    change = wanted - now
    noise = 2 * jnp.finfo(a.dtype).eps * (a + b + abs(start).max())
    change = change - jax.lax.stop_gradient(jnp.where(abs(change) < noise, change, 0))
    slack = 4 * a * b * jnp.sin(folded / 2) ** 2 / (a + b + now)  # a + b - now, without the cancellation
    room = jnp.minimum((1 - soften) * (a + b), slack)
    left = slack - change
    left = jnp.where(left < room, room * jnp.exp(jnp.minimum(left - room, 0) / jnp.maximum(room, 1e-9 * a)), left)
    # The law of cosines, in half angles.
    distance = a + b - left
    inner = 4 * a * b * jnp.cos(folded / 2) ** 2 / (now + abs(a - b) + 1e-9 * a)  # likewise now - |a - b|
    inner = inner + jnp.where(slack - change < room, slack - left, change)
    sine = root(left * (a + b + distance))
    cosine = root(inner * (distance + abs(a - b)))
    angle = 2 * jnp.arctan2(sine, cosine)

    # A limb that is nearly straight, or shut, has no plane to speak of: it leaves that pose about the hinge.
    leaving = jnp.where(folded < jnp.pi / 2, angle - folded, folded - angle)
    further = 4 * jnp.maximum(leaving, 0) * (1 - ease(rotations.norm(normal) / 0.35))
    axis = hinge if rigid else unit(normal + further * hinge, hinge)
    axis = unit(across(axis, upper), hinge)
    fold = rotations.multiply(rotations.about(axis, angle), rotations.about(unit(normal, hinge), -folded))
    lean = angle / 2 + jnp.arctan2((b - a) * sine, (a + b) * cosine + 1e-6 * a * a)
    line = rotations.rotate(rotations.about(axis, lean), upper)

    aim = unit(goal - start, unit(tip - start, line, 1e-5 * a), 1e-5 * a)
    halfway = line + aim
    behind = dot(halfway, halfway) < 1e-10
    pivot = jnp.where(behind, axis, rotations.cross(line, halfway))
    turn = rotations.normalize(jnp.concatenate([dot(halfway, halfway)[None] / 2, pivot]))

    roll = twist
    if pole is not None:
        pole = unit(pole, aim, 1e-6 * a)
        facing = rotations.cross(aim, rotations.rotate(turn, axis))
        roll = angle_about(aim, facing, pole) * ease(rotations.norm(across(pole, aim)) / 0.05)
        roll = roll if twist is None else roll + twist
    turn = turn if roll is None else rotations.multiply(rotations.about(aim, roll), turn)
    return Bend(turn, rotations.multiply(turn, fold), start + aim * jnp.maximum(distance, abs(a - b)))


def hinge_axis(model: Model, bones: tuple[int, ...], poses: Pose, facing: np.ndarray | None = None) -> np.ndarray:
    """The middle joint's axis in the upper bone's frame, from the most bent of the three bones' `poses` (frames, 3).

    A hinge joint knows its axis. A limb that is always straight bends towards `facing` (3,), a direction in its first
    frame, or else anywhere.
    """
    tree = model.topology
    middle = bones[1]
    upper, lower = np.moveaxis(rotations.normalize(np.diff(poses.pos, axis=1)), 1, 0)
    frame = int((upper * lower).sum(-1).argmin())
    axis = np.cross(upper[frame], lower[frame])
    straight = np.linalg.norm(axis) < 0.02
    if tree.kinds[middle] in ("revolute", "continuous"):
        own = rotations.rotate(poses.quat[frame, 1], tree.axes[middle, 2])
        slot = tree.drives[middle][0].q[0]
        backwards = -model.lower[slot] > model.upper[slot] if straight else own @ axis < 0
        axis = -own if backwards else own
    elif straight:
        axis = np.zeros(3) if facing is None else np.cross(facing, upper[0])
        frame = 0
        axis = axis if np.linalg.norm(axis) > 1e-9 else rotations.perpendicular(upper[0])
    return rotations.rotate(rotations.inverse(poses.quat[frame, 0]), rotations.normalize(axis))
