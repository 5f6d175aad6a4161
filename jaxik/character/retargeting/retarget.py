"""Playing a biped's clip on a robot."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from jaxik._core.arguments import expect
from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik._core.typing import ArrayLike
from jaxik.character.feet.placement import Feet
from jaxik.character.retargeting import footsteps
from jaxik.character.retargeting.goals import goals_for
from jaxik.character.retargeting.solving import play
from jaxik.character.retargeting.source import Source
from jaxik.character.skeleton import anatomy
from jaxik.character.skeleton.anatomy import SIDES
from jaxik.character.skeleton.legs import Leg, poses_of
from jaxik.model import Model
from jaxik.model.clip import Clip
from jaxik.spatial import Pose

_Z = np.eye(3)[2]
_GUESSED_SOLE = np.array([[-0.05, -0.03, -0.04], [0.12, 0.03, 0]])  # from the ankle, in body heights, as a person's is


@dataclasses.dataclass(frozen=True)
class Retargeted:
    """A clip on a robot.

    Attributes:
        clip: The robot's motion, with z up on a floor at z = 0. Its model has a floating base.
        names: The robot's frame for each of the source's bones that was used.
        scale: The robot's metres for each of the source's units, from the lengths of their legs.
        feet, contacts: The frames of the left and right foot, and when (keys, 2) they are planted.
        errors: How far (keys, 2) [m] each foot is from its path. Planted, that is only what the limits forced.
    """

    clip: Clip
    names: dict[str, str]
    scale: float
    feet: tuple[str, ...]
    contacts: np.ndarray
    errors: np.ndarray


def retarget(
    clip: Clip,
    robot: Model,
    names: Mapping[str, str] | None = None,
    *,
    legs: Sequence[Leg] | None = None,
    up: str | ArrayLike | None = None,
    contacts: ArrayLike | None = None,
    ankle_height: float | None = None,
    max_velocity: float = 15.0,
) -> Retargeted:
    """Play the clip of a biped, in any units and axes, on a humanoid that stands along z and faces +x at home.

    Steps and the pelvis's path scale with the legs, and limbs keep their directions. Every key is within the robot's
    joint and velocity limits, and a planted foot lies flat and still.

    Args:
        names: The robot's frame for some of the clip's bones, in place of those found from the two shapes. A bone that
            is no hip, knee, ankle, shoulder, elbow, wrist, pelvis or chest passes on its rotation, as for a head.
        legs, up, contacts: Of the clip, as for `Feet.of`.
        ankle_height: Of the robot's ankle frames over its soles [m]; by default from its collision shapes.
        max_velocity: A bound [rad/s] on every joint, beside the robot's own.

    >>> from jaxik import character, robots
    >>> retarget(character.walk(seconds=1), robots.humanoid()).feet
    ('left_foot', 'right_foot')
    """
    expect(robot, Model, "the robot", "give the clip first")
    if not max_velocity > 0 or not (ankle_height is None or 0 <= ankle_height < np.inf):
        raise JaxikError("max_velocity must be above zero, and ankle_height finite and not negative")
    robot = robot if "free" in robot.topology.kinds else robot.with_floating_base()
    if (
        robot.topology.kinds[next(iter(robot.topology.slots.values())).frame] != "free"
        or len(robot.topology.quaternions[0]) > 1
    ):
        raise JaxikError(f'"{robot.name}" must have hinges or sliders only, on one floating base that comes first')
    source = Source(Feet.of(clip, legs, up=up, contacts=contacts))
    rest = poses_of(robot, robot.home)
    roles = anatomy.robot_roles(robot, rest.pos)
    pairs = {role: (bone, roles[role]) for role, bone in source.roles.items() if role in roles}
    for name, frame in (names or {}).items():
        bone = clip.model.topology.index(name)
        own = [role for role in source.roles if source.roles[role] == bone]
        pairs |= dict.fromkeys(own or [f"bone {name}"], (bone, robot.topology.index(frame)))

    corners = [_sole(robot, rest, pairs[f"{side}_ankle"][1], ankle_height) for side in SIDES]
    tracked, goals, centre, length = goals_for(source, robot, rest, pairs, corners)
    q, errors = play(tracked, robot, goals, centre, length, max_velocity)
    used = {clip.model.frames[bone]: robot.frames[frame] for bone, frame in pairs.values()}
    motion = Clip(robot, source.times, np.asarray(q), clip.name)
    scale = length / source.leg_length
    return Retargeted(motion, used, float(scale), tracked.feet, source.contacts, np.asarray(errors))


def _sole(robot: Model, rest: Pose, foot: int, ankle_height: float | None) -> np.ndarray:
    """The corners (4, 3) of a foot's sole, from its shapes or else guessed, at `ankle_height` below it if given."""
    corners = footsteps.sole(robot, rest, foot)
    if corners is None:
        size = np.ptp(rest.pos[:, 2])
        corners = footsteps.rectangle(size * _GUESSED_SOLE)
        if ankle_height is None:
            guess = (
                f'"{robot.frames[foot]}" has no primitive shapes, so its sole is put {-corners[0, 2]:.3f} m below it'
            )
            warnings.warn(f"{guess}; give the ankle height", JaxikWarning, stacklevel=3)
    return corners if ankle_height is None else corners * [1, 1, 0] - ankle_height * _Z
