"""Calibrating a character's legs and gait on a clip, once and outside `jit`."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxik._core.arguments import as_array, concrete, library
from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik._core.typing import AnyArray, Array, ArrayLike
from jaxik.character.feet import gait, pelvis
from jaxik.character.feet.lower_body import ANKLE, HIP, TOE, LegRig
from jaxik.character.feet.settings import FootSettings
from jaxik.character.reach import triangle
from jaxik.character.skeleton.bones import bone_index, check_lineage
from jaxik.character.skeleton.legs import LEG_LENGTH, SHORTEST_BONE, Leg
from jaxik.model import Model
from jaxik.model.clip import Clip
from jaxik.spatial import Pose, rotations

# The proportions of a person's foot [m], for what a rig does not show.
_TOE_LENGTH = 0.06
_TOE_LENGTHS = (0.02, 0.12)  # a bone beyond the ball that is shorter or longer is an exporter's stub, and no toe
_ANKLE_HEIGHT = 0.07
# A planted foot is slower than this share of the body. Feet that were keyed on the spot keep no steady speed.
_CONTACT_SHARE = 0.25
_CONTACT_SHARE_ON_THE_SPOT = 0.7
_LOWEST = 10  # the percentile of its heights that stands in for the stances of a foot which never rests


class Calibration(NamedTuple):
    """A rig, and its clip in the ground frame. A cycle is there three times, and `own` are the keys of the second.

    Attributes:
        joints, contacts: Those (keys, legs, 4) and (keys, legs) of the legs, over a level floor.
        velocity: At which (3,) the clip must travel, and has in `joints`.
    """

    rig: LegRig
    times: np.ndarray
    own: slice
    joints: Pose
    contacts: np.ndarray
    velocity: AnyArray


def checked_times(clip: Clip) -> np.ndarray:
    """The times of a clip that is fit to calibrate on."""
    if not isinstance(clip, Clip) or np.ndim(clip.q) != 2 or len(clip.times) < 2:
        raise JaxikError("feet are calibrated on one Clip of at least two keys")
    finite = np.isfinite(concrete(clip.q)).all(-1)
    if not finite.all():
        raise JaxikError(f"key {finite.argmin()} of the clip is not finite; cut or mend it")
    return np.asarray(clip.times, float)


def calibrate(
    model: Model,
    times: np.ndarray,
    poses: Pose,
    legs: Sequence[Leg],
    up: np.ndarray,
    settings: FootSettings,
    contacts: ArrayLike | None,
    velocity: ArrayLike | None = None,
    loop: bool = False,
) -> Calibration:
    """Calibrate from the `poses` (keys, frames) of all frames; the other arguments are those of `Feet.of`.

    Under `grad`, the floor, soles and velocity have derivatives by the poses, for the contacts that these have.
    """
    xp = library(poses)
    bones = tuple(_bones(model, leg) for leg in legs)
    if len({bone for leg in bones for bone in leg}) < sum(len(set(leg)) for leg in bones):
        raise JaxikError("two legs share a bone; give each leg its own hip, knee, ankle and ball")
    lengths = rotations.norm(xp.diff(poses.pos[0, np.array(bones)[:, :3]], axis=1))
    if lengths.min() < SHORTEST_BONE * lengths.max() or not lengths.max():
        raise JaxikError(f"{legs[lengths.min(1).argmin()]} has a bone of no length; name joints that lie apart")
    upright = rotations.between(up, [0, 0, 1])
    size = lengths.sum(1).mean() / LEG_LENGTH
    joints = poses[:, np.array(bones)]
    joints = Pose(np.zeros(3), upright) @ Pose(joints.pos / size, joints.quat)

    def tracks() -> tuple[np.ndarray, Array, Array]:
        return times, joints.pos[:, :, TOE], joints.pos[:, :, HIP].mean(1)

    if velocity is None:
        root_velocity = gait.root_velocity(*tracks())
    else:
        root_velocity = rotations.rotate(upright, np.asarray(as_array(velocity, (3,), "velocity"))) / size * [1, 1, 0]
    keys = len(times)
    own = slice(len(times) - 1, 2 * len(times) - 1) if loop else slice(None)
    if contacts is not None and np.shape(contacts) != (keys, len(legs)):
        raise JaxikError(f"contacts must have shape (keys, legs) = {keys, len(legs)}, not {np.shape(contacts)}")
    order = np.arange(keys)
    if loop:  # a cycle before and after gives the steps at both ends their neighbours
        cycle, order = np.divmod(np.arange(3 * keys - 2), keys - 1)
        times = times[order] + (cycle - 1) * (times[-1] - times[0])
    travel = (times - times[own][0])[:, None] * root_velocity[None]
    joints = Pose(joints.pos[order] + travel[:, None, None], joints.quat[order])
    share = _CONTACT_SHARE_ON_THE_SPOT if root_velocity.any() else _CONTACT_SHARE
    given = None if contacts is None else np.asarray(contacts, bool)[order]
    _, balls, hips = concrete(tracks())
    contacts = gait.label(times, balls, hips, settings, share) if given is None else given

    heights = concrete(joints.pos)[:, :, TOE, 2]
    stances = contacts | (~contacts.any(0) & (heights <= np.percentile(heights, _LOWEST, axis=0)))
    for restless in np.flatnonzero(~contacts.any(0)).tolist():
        message = f'"{legs[restless].ankle}" never rests; check the up axis, or give contacts or a velocity'
        warnings.warn(message, JaxikWarning, stacklevel=4)
    toed = np.array([leg.ball is not None for leg in legs])
    depth = float(settings.ball_height) if toed.any() else _ANKLE_HEIGHT
    level = gait.level(joints.pos[:, :, TOE][stances & (toed | ~toed.any())], depth, sloping=not root_velocity.any())
    joints = level @ joints

    hinges = []
    soles = []
    for i, leg in enumerate(bones):
        toes = (poses.pos[0, leg[TOE]] - poses.pos[0, leg[ANKLE]]) if toed[i] else None
        hinges.append(triangle.hinge_axis(model, leg, poses[:, np.array(leg[:3])], toes))
        forward = _forward(joints[:, i], hinges[-1], root_velocity, stances[:, i])
        toe_length = _toe_length(model, leg, float(concrete(size)))
        ankle = joints[stances[:, i], i, ANKLE]
        toe = joints[stances[:, i], i, TOE]
        soles.append(gait.soles(ankle, toe, forward, toe_length, float(settings.heel_length)))
    rig = LegRig(bones, _root(model, bones), upright, size, level, xp.stack(soles), xp.stack(hinges))
    return Calibration(rig, times, own, joints, contacts, root_velocity)


def gait_table(calibration: Calibration, settings: FootSettings) -> np.ndarray:
    """The packed samples of each key."""
    rig, times, own, joints, contacts, root_velocity = calibration
    level = rig.level
    travel = (times - times[own][0])[:, None] * root_velocity
    feet = Pose(joints.pos[:, :, TOE], joints.quat[:, :, ANKLE])
    sample = gait.samples(
        np, times, contacts, feet, joints.pos[:, :, HIP], rig.soles, settings.lock, pelvis.radius(times) // 2
    )
    # Landings are stored as the clip has them, without the travel that was added to find them.
    carried = travel[:, None] + sample.until[..., None] * root_velocity
    landing, hip = (level.inverse().apply(point) - carried for point in (sample.landing, sample.landing_hip))
    sample = sample._replace(landing=level.apply(landing), landing_hip=level.apply(hip))
    return gait.pack(sample)[own]


def _bones(model: Model, leg: Leg) -> tuple[int, ...]:
    roles = (leg.hip, 3, "hip"), (leg.knee, 1, "knee"), (leg.ankle, 1, "ankle"), (leg.ball, 0, "ball")
    bones = [bone_index(model, name, freedom, role) for name, freedom, role in roles if name is not None]
    check_lineage(model.topology, *bones)
    return (*bones[:3], bones[-1])


def _root(model: Model, bones: tuple[tuple[int, ...], ...]) -> int:
    tree = model.topology
    shared = set.intersection(*(set(tree.lineage([leg[HIP]])) - {leg[HIP]} for leg in bones))
    free = [frame for frame in shared if tree.kinds[frame] == "free"]
    if not free:
        raise JaxikError(
            "the pelvis must be able to drop, so the legs need a free joint above them; add a floating base"
        )
    return max(free)


def _forward(leg: Pose, hinge: AnyArray, root_velocity: np.ndarray, stance: np.ndarray) -> Any:
    """Where a foot that has no length points (stances, 3): along the clip's travel, or else where its knee does."""
    knee = rotations.cross([0, 0, -1], rotations.rotate(leg.quat[stance, HIP], hinge))
    return rotations.normalize(library(knee).broadcast_to(root_velocity, knee.shape) if root_velocity.any() else knee)


def _toe_length(model: Model, leg: tuple[int, ...], size: float) -> float:
    offsets = model.topology.origins[0][(model.topology.parents == leg[TOE]) & (leg[TOE] != leg[ANKLE])]
    shortest, longest = _TOE_LENGTHS
    lengths = [length for length in np.linalg.norm(offsets, axis=-1) / size if shortest < length < longest]
    return max(lengths, default=_TOE_LENGTH)
