"""What to ask of the robot at each key: the source's motion, scaled to its legs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxik._core.compiled import jit
from jaxik._core.typing import AnyArray, Array
from jaxik.character.feet import pelvis
from jaxik.character.retargeting import footsteps
from jaxik.character.retargeting.source import Source, leg_length
from jaxik.character.skeleton.anatomy import LIMBS, SIDES
from jaxik.character.skeleton.smoothing import smoothstep
from jaxik.model import Model
from jaxik.spatial import Pose, rotations

_X, _Y, _Z = np.eye(3)
_EXTENSION = 0.97  # of a leg's length, which keeps its knee from the singular pose
# The weights of a foot's position [1 / leg length] and rotation [1 / rad]; `solving` has those that they outweigh.
_PLANTED = np.array([60.0, 20.0])
_SWINGING = np.array([6.0, 0.3])
_OFF_FLOOR = 0.06  # leg lengths, over which a foot's weights pass from planted to swinging without a jump
_ROLL_SHARE = 0.7  # of an ankle's roll that the width of a stance may use; the body's sway needs the rest


class GoalFrames(NamedTuple):
    """The robot's frames that have goals: feet, pelvis, other turned frames, and pairs that set a limb's direction."""

    feet: tuple[str, ...]
    pelvis: str
    turned: tuple[str, ...]
    segments: tuple[tuple[str, str], ...]


class Goals(NamedTuple):
    """Their goals, and the weights that change, with an axis of keys in front."""

    feet: Pose
    weights: Array
    pelvis: Pose
    turns: AnyArray
    directions: Array
    dt: AnyArray


def goals_for(
    source: Source, robot: Model, rest: Pose, pairs: dict[str, tuple[int, int]], corners: list[np.ndarray]
) -> tuple[GoalFrames, Goals, Array, float]:
    """What to ask of the robot at each key; the middle of its hips in its pelvis; and the length of its legs.

    A foot's weights are `planted (swinging / planted)^t`, where `t` eases from 0 to 1 as it leaves the floor.
    """
    bones, frames = np.array([[pairs[f"{side}_{role}"] for side in SIDES] for role in LIMBS["leg"]]).T
    length = leg_length(rest.pos, frames)
    scale = length / source.leg_length
    trunk = source.turn(pairs["pelvis"][0])
    hips = source.poses.pos[:, bones[:, 0]] * scale
    middle = rest.pos[frames[:, 0]].mean(0)
    feet = _foot_paths(source, robot, rest, frames, corners, hips, trunk, length)

    body = Pose(hips.mean(1) - (corners[0][0, 2] + source.ankle_height * scale) * _Z, trunk)
    spans = feet.pos - body[:, None].apply(rest.pos[frames[:, 0]] - middle)
    # How far the hips may rise: `z + sqrt(extension^2 - |xy|^2)`, for the span from hip to foot.
    ceiling = spans[..., 2] + np.sqrt(np.maximum((_EXTENSION * length) ** 2 - (spans[..., :2] ** 2).sum(-1), 0))
    dt = np.diff(source.times, prepend=2 * source.times[0] - source.times[1])
    drop = _lower_envelope(np.clip(ceiling.min(1), -length / 2, 0), pelvis.radius(source.times))

    def carried(pose: Pose, frame: int | np.ndarray) -> Pose:
        return pose @ Pose(quat=rest.quat[frame])

    others = [pair for role, pair in pairs.items() if role == "chest" or role.startswith("bone ")]
    turns = [rotations.multiply(source.turn(bone), rest.quat[frame]) for bone, frame in others]
    joints = [("hip", "knee"), ("shoulder", "elbow"), ("elbow", "wrist")]
    ends = [[f"{side}_{role}" for role in pair] for pair in joints for side in SIDES]
    segments = np.array([[pairs[role] for role in pair] for pair in ends if set(pair) <= set(pairs)])
    tracked = GoalFrames(
        tuple(robot.frames[frame] for frame in frames[:, 2]),
        robot.frames[pairs["pelvis"][1]],
        tuple(robot.frames[frame] for _, frame in others),
        tuple((robot.frames[a], robot.frames[b]) for a, b in segments[..., 1]),
    )
    off_floor = smoothstep(
        feet[..., None].apply(np.array(corners))[..., 2].min(-1, keepdims=True) / (_OFF_FLOOR * length)
    )
    goals = Goals(
        carried(feet, frames[:, 2]),
        _PLANTED * (_SWINGING / _PLANTED) ** off_floor / [length, 1],
        carried(Pose(body.pos + np.outer(drop, _Z), body.quat), pairs["pelvis"][1]),
        np.stack(turns, 1) if turns else np.zeros((len(dt), 0, 4)),
        rotations.normalize(np.diff(source.poses.pos[:, segments[..., 0]], axis=2)[:, :, 0]),
        dt,
    )
    return tracked, goals, rest[pairs["pelvis"][1]].inverse().apply(middle), length


def _foot_paths(
    source: Source,
    robot: Model,
    rest: Pose,
    legs: np.ndarray,
    corners: list[np.ndarray],
    hips: AnyArray,
    trunk: Array,
    length: float,
) -> Pose:
    """The ankles' poses (keys, 2), for the robot's `legs` (2, 3), the scaled `hips` (keys, 2, 3) and the pelvis's turn.

    Steps scale with the legs. They move apart by as much as the robot's stance is wider than those hips, and a planted
    foot comes back within `share length sin(roll)` of its plumb line, so that the ankle can keep it flat.
    """
    scale = length / source.leg_length
    middle = rest.pos[legs[:, 0]].mean(0)
    wider = (np.linalg.norm(np.diff(rest.pos[legs[:, 2]], axis=0)) - np.linalg.norm(np.diff(hips[0], axis=0))) / 2
    aside = rotations.rotate(trunk, _Y) * (_X + _Y) * max(wider, 0)
    paths = []
    for foot, way, ankle, contact, sole in zip(
        source.feet, (1, -1), legs[:, 2], source.contacts.T, corners, strict=True
    ):
        foot = Pose(foot.pos * scale + way * aside - rotations.rotate(foot.quat, sole.mean(0)), foot.quat)
        plumb = Pose(hips.mean(1), trunk).apply((rest.pos[ankle] - middle) * [1, 1, 0])
        widest = _ROLL_SHARE * length * np.sin(footsteps.roll(robot, rest, ankle))
        paths.append(footsteps.path(source.times, contact, footsteps.narrowed(foot, contact, plumb, widest), sole))
    return Pose(np.stack([path.pos for path in paths], 1), np.stack([path.quat for path in paths], 1))


_lower_envelope = jit(pelvis.lower_envelope, static_argnums=1)
