"""The robot or rig that plays the motion."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik._core.typing import AnyArray, Array
from jaxik.character.retargeting import surfaces
from jaxik.character.retargeting.sample import ANKLE, ELBOW, HIP, KNEE, SEGMENTS, SHOULDER, TIP, WRIST
from jaxik.character.retargeting.source import hanging, landmarks, leg_length
from jaxik.character.skeleton import anatomy
from jaxik.character.skeleton.anatomy import SIDES, Roles
from jaxik.collision import Body
from jaxik.kinematics.keys import poses_of
from jaxik.model import Model, editing
from jaxik.model.model import rebuilt
from jaxik.spatial import Pose, rotations

_FORWARD = 0.9  # the cosine, of 26 degrees, within which a hinge counts as the ankle's roll
_AROUND = 0.16  # leg lengths from a knee or a hip, within which its skin may bear on the floor
_GIMBAL_MARGIN = 0.12  # [rad]: the most that it costs a direction, and the lever that is left to the first hinge
_START_MARGIN = 0.2  # of a hinge's range, which bends a knee enough to choose its side


class Layout(NamedTuple):
    """The frames that have goals, which are compiled in.

    Attributes:
        points: For each side, those that carry the points from hip to tip.
        segments: Which of the `SEGMENTS` it has.
        roles, turned: The roles that pass on a rotation, the pelvis first, and their frames.
        supports: Those of the hands, knees and seat.
    """

    points: tuple[tuple[str, ...], ...]
    segments: tuple[int, ...]
    roles: tuple[str, ...]
    turned: tuple[str, ...]
    supports: tuple[str, ...]

    @property
    def feet(self) -> tuple[str, ...]:
        return tuple(side[ANKLE] for side in self.points)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Target:
    """A robot, measured.

    Attributes:
        model: The robot with its root turned, so that it stands along z, and its shoulders limited. It has
            the same configurations.
        bodies: What must not collide, if anything. The first also keeps out of the floor.
        length: Of its legs [m].
        offsets: Of the points (2, 7, 3) in their frames.
        axes: The world's axes (2 + turns, 4) in those of the feet and the turned frames, while it stands facing +x.
        centre: The middle of the hips (3,), in the pelvis's frame.
        stance: Where its ankles (2, 3) rest from there, in world axes.
        soles: The least and greatest corner (2, 2, 3) of each sole, likewise from its ankle.
        roll: How far (2,) [rad] each ankle rolls.
        clouds: Points (5, 26, 3) on the skin of the other supports, in their frames.
        speeds: The limits (nv,) on its velocities.
        start: Home (nq,), with each hinge well inside its range.
    """

    layout: Layout = dataclasses.field(metadata={"static": True})
    model: Model
    bodies: tuple[Body, ...]
    length: AnyArray
    offsets: AnyArray
    axes: AnyArray
    centre: AnyArray
    stance: AnyArray
    soles: AnyArray
    roll: AnyArray
    clouds: AnyArray
    speeds: AnyArray
    start: AnyArray


def measured(
    robot: Model, named: Mapping[str, int], ankle_height: float | None, max_velocity: float, collisions: bool
) -> tuple[Target, Roles]:
    """A floating robot as a target, and its roles. Those that are `named` override or add to the ones found."""
    robot = surfaces.righted(robot)
    roles, upright = anatomy.of_model(robot)
    rigged = robot.topology.kinds[roles["left_hip"]] == "ball"
    roles |= named
    # It is measured facing +x, but solved with no turn about z, so that a clip with the same up keeps its heading.
    up = rotations.rotate(rotations.inverse(upright), [0, 0, 1])
    model = robot if np.isclose(up[2], 1) else _turned(robot, rotations.between(up, [0, 0, 1]))
    rest = Pose(quat=upright) @ poses_of(robot, robot.home)
    model = _short_of_gimbal_lock(model, rest, roles)
    frames, offsets = landmarks(roles, rest)
    length = leg_length(rest.pos[frames])
    for side, name in enumerate(SIDES):
        if f"{name}_elbow" in roles and f"{name}_wrist" not in roles:
            frames[side, WRIST:] = frames[side, ELBOW]
            offsets[side, WRIST] = _stump(model, rest, *frames[side, SHOULDER:WRIST])
    needs = ("knee", "ankle", "elbow", "elbow", "hand")
    segments = tuple(i for i in range(len(SEGMENTS)) if all(f"{side}_{needs[i]}" in roles for side in SIDES))
    # A direction says nothing of the twist about it, which a ball joint would be free to choose.
    limbs = [f"{side}_{part}" for side in SIDES for part in ("hip", "knee", "shoulder", "elbow", "hand")]
    turned = [role for role in ("pelvis", "chest", "head", *limbs * rigged) if role in roles]
    turned += [role for role in roles if role.startswith("bone ")]
    hands = frames[:, TIP].tolist() if "left_elbow" in roles else []
    supports = [*frames[:, TIP], *frames[:, KNEE], roles["pelvis"]]
    centre = rest.pos[frames[:, HIP]].mean(0)
    names = np.array(model.frames, object)
    layout = Layout(
        tuple(map(tuple, names[frames])),
        segments,
        tuple(turned),
        tuple(names[roles[role]] for role in turned),
        tuple(names[supports]),
    )
    target = Target(
        layout=layout,
        model=model,
        bodies=_bodies(model, tuple(hands), frames) if collisions else (),
        length=np.array(length),
        offsets=offsets,
        axes=np.array([*rotations.inverse(rest.quat[frames[:, ANKLE]]), *(hanging(roles, rest, x) for x in turned)]),
        centre=rest[roles["pelvis"]].inverse().apply(centre),
        stance=rest.pos[frames[:, ANKLE]] - centre,
        soles=np.array([surfaces.sole(model, rest, foot, length, ankle_height) for foot in frames[:, ANKLE]]),
        roll=np.array([_roll(model, rest, foot) for foot in frames[:, ANKLE]]),
        clouds=_clouds(model, rest, frames, offsets, supports, length, arms=bool(hands)),
        speeds=np.where(np.arange(model.nv) < 6, np.inf, np.minimum(model.max_velocity, max_velocity)),
        start=_start(model),
    )
    return target, roles


def _turned(model: Model, quat: np.ndarray) -> Model:
    """The model with its roots turned about the origin."""
    roots = {link.name: Pose(quat=quat) @ Pose(link.pos, link.quat) for link in model.links if link.parent is None}
    return rebuilt(model, [editing.placed(x, roots[x.name]) if x.name in roots else x for x in model.links])


def _short_of_gimbal_lock(model: Model, rest: Pose, roles: Roles) -> Model:
    """The model, with the middle hinge of each shoulder stopped before it lines up the other two.

    Beyond lies a second branch of the same poses, against whose limits an arm that comes down would be trapped.
    """
    tree = model.topology
    lower = np.array(model.lower)
    upper = np.array(model.upper)
    for side in (side for side in SIDES if f"{side}_elbow" in roles and "chest" in roles):
        arm = [i for i in tree.lineage([roles[f"{side}_elbow"]]) if i not in tree.lineage([roles["chest"]])]
        hinges = [i for i in arm if tree.kinds[i] == "revolute"]
        if len(hinges) > 3:
            first, middle, third = rotations.rotate(rest.quat[hinges[:3]], tree.axes[hinges[:3], 2])
            lock = np.arctan2(np.cross(third, first) @ middle, third @ first) % np.pi
            index = tree.drives[hinges[1]][0].q[0]
            if _GIMBAL_MARGIN < lock < np.pi - _GIMBAL_MARGIN:
                lower[index] = max(lower[index], model.home[index] + lock - np.pi + _GIMBAL_MARGIN)
                upper[index] = min(upper[index], model.home[index] + lock - _GIMBAL_MARGIN)
    return model.with_limits(lower, upper)


def _stump(model: Model, rest: Pose, shoulder: int, elbow: int) -> Array:
    """Where a forearm without a wrist ends, in the elbow's frame: beyond what it carries, or like the upper arm."""
    carried = surfaces.below(model, elbow)
    skin = surfaces.skin(model, rest, carried)
    points = (skin if len(skin) else rest.pos[carried]) - rest.pos[elbow]
    distances = np.linalg.norm(points, axis=-1)
    upper_arm = rest.pos[elbow] - rest.pos[shoulder]
    if distances.max() < np.linalg.norm(upper_arm) / 4:
        return rotations.rotate(rotations.inverse(rest.quat[elbow]), upper_arm)
    far = points[distances > distances.max() / 2]
    end = rotations.normalize(far.min(0) + far.max(0)) * distances.max()
    return rotations.rotate(rotations.inverse(rest.quat[elbow]), end)


def _bodies(model: Model, hands: tuple[int, ...], frames: np.ndarray) -> tuple[Body, ...]:
    try:
        body = surfaces.body(model, hands, tuple(frames[:, ANKLE].tolist()))
    except (JaxikError, ImportError) as error:
        message = f'"{model.name}" may pass through itself, since its shapes cannot be read ({error})'
        warnings.warn(f"{message}; collisions=False accepts that", JaxikWarning, stacklevel=5)
        return ()
    return () if body is None else surfaces.split(model, body, hands, tuple(frames[:, KNEE].tolist()))


def _clouds(
    model: Model, rest: Pose, frames: np.ndarray, offsets: np.ndarray, supports: list[int], length: float, *, arms: bool
) -> np.ndarray:
    """The skin of each hand, and that around the knees and hips. Without shapes, the joint itself stands for it."""
    tree = model.topology
    points = rest[frames].apply(offsets)
    clouds = []
    for wrist, hand in zip(points[:, WRIST], frames[:, TIP], strict=True):
        clouds.append(np.vstack([wrist, surfaces.skin(model, rest, surfaces.below(model, hand) if arms else [])]))
    for side in range(2):
        skin = surfaces.skin(model, rest, [frames[side, KNEE]])
        near = np.linalg.norm(skin - points[side, KNEE], axis=-1) < _AROUND * length
        clouds.append(np.vstack([points[side, KNEE], skin[near]]))
    skin = surfaces.skin(model, rest, tree.lineage(frames[:, HIP]))
    near = np.linalg.norm(skin[:, None] - points[:, HIP], axis=-1).min(-1) < _AROUND * length
    # What hangs under the hips swings forward with the thighs of someone who sits.
    near &= skin[:, 2] > points[:, HIP, 2].mean() - _AROUND * length / 2
    clouds.append(np.vstack([points[:, HIP], skin[near]]))
    return np.array([surfaces.extremes(rest[i].inverse().apply(x)) for i, x in zip(supports, clouds, strict=True)])


def _roll(model: Model, rest: Pose, ankle: int) -> float:
    """How far [rad] the hinges at an ankle let its foot roll either way; a quarter turn if none of them says."""
    tree = model.topology
    for frame in [frame for frame in tree.lineage([ankle]) if tree.kinds[frame] == "revolute"][-2:]:
        if abs(rotations.rotate(rest.quat[frame], tree.axes[frame, 2])[0]) > _FORWARD:
            index = tree.drives[frame][0].q[0]
            return float(np.clip(min(-model.lower[index], model.upper[index]), 0, np.pi / 2))
    return np.pi / 2


def _start(model: Model) -> np.ndarray:
    """Home, but so far inside the limits that no knee starts backwards."""
    span = np.asarray(model.upper - model.lower)
    margin = _START_MARGIN * np.where(np.isfinite(span), span, 0)
    return np.clip(model.home, model.lower + margin, model.upper - margin)
