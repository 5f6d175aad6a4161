"""Playing a biped's clip on a robot."""

from __future__ import annotations

import dataclasses
import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import progress
from jaxik._core.arguments import expect
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik._core.typing import AnyArray, Array, ArrayLike
from jaxik.character.feet import gait, pelvis
from jaxik.character.feet.placement import Feet
from jaxik.character.retargeting import footsteps
from jaxik.character.skeleton import anatomy
from jaxik.character.skeleton.anatomy import LIMBS, SIDES, Roles
from jaxik.character.skeleton.legs import Leg, poses_of
from jaxik.character.skeleton.smoothing import smoothstep
from jaxik.kinematics import fk, space
from jaxik.model import Model
from jaxik.model.clip import Clip
from jaxik.solver import solve
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Kin, Posture, Reach, Residual, Task

_X, _Y, _Z = np.eye(3)
_BLOCK = 64  # keys in one call, so that one compiled program serves clips of every length
_EXTENSION = 0.97  # of a leg's length, which keeps its knee from the singular pose
# Weights, for errors in leg lengths and radians. They were tuned, and what matters is their order: a planted foot must
# not slide, the body and limbs should look like the source, and the last two only settle what is left.
_PLANTED = np.array([60.0, 20.0])  # a foot has one for its position, and one for its rotation
_SWINGING = np.array([6.0, 0.3])
_PELVIS = 3.0
_TURN = 0.7
_ARM = 1.0
_KNEE = 0.4
_HOME = 0.08
_STEADY = 0.005  # [s], on the joints' speeds
_OFF_FLOOR = 0.06  # leg lengths, over which a foot's weights pass from planted to swinging without a jump
_ROLL_SHARE = 0.7  # of an ankle's roll that the width of a stance may use; the body's sway needs the rest
_GUESSED_SOLE = np.array([[-0.05, -0.03, -0.04], [0.12, 0.03, 0]])  # from the ankle, in body heights, as a person's is
_SPEED_MARGIN = 0.999  # of a velocity limit, so that a step at the limit is still within it after rounding
_FIRST_STEPS = 200  # of the solver, for the key that starts from home
_LATER_STEPS = 8  # for the others, which start a small step away
_PRECISION = 1e-4  # of the solver's last step, far below what shows
_START_MARGIN = 0.2  # of a hinge's range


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


class _Plan(NamedTuple):
    """The robot's frames that have goals: feet, pelvis, other turned frames, and pairs that set a limb's direction."""

    feet: tuple[str, ...]
    pelvis: str
    turned: tuple[str, ...]
    segments: tuple[tuple[str, str], ...]


class _Goals(NamedTuple):
    """Their goals, and the weights that change, with an axis of keys in front."""

    feet: Pose
    weights: Array
    pelvis: Pose
    turns: AnyArray
    directions: Array
    dt: AnyArray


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
    source = _Source(Feet.of(clip, legs, up=up, contacts=contacts))
    rest = poses_of(robot, robot.home)
    roles = anatomy.robot_roles(robot, rest.pos)
    pairs = {role: (bone, roles[role]) for role, bone in source.roles.items() if role in roles}
    for name, frame in (names or {}).items():
        bone = clip.model.topology.index(name)
        own = [role for role in source.roles if source.roles[role] == bone]
        pairs |= dict.fromkeys(own or [f"bone {name}"], (bone, robot.topology.index(frame)))

    corners = [_sole(robot, rest, pairs[f"{side}_ankle"][1], ankle_height) for side in SIDES]
    plan, goals, centre, length = _plan(source, robot, rest, pairs, corners)
    q, errors = _play(plan, robot, goals, centre, length, max_velocity)
    used = {clip.model.frames[bone]: robot.frames[frame] for bone, frame in pairs.values()}
    motion = Clip(robot, source.times, np.asarray(q), clip.name)  # type: ignore[arg-type]
    scale = length / source.leg_length
    return Retargeted(motion, used, float(scale), plan.feet, source.contacts, np.asarray(errors))


class _Source:
    """A calibrated clip, with z up on a floor at z = 0, in its own units."""

    def __init__(self, feet: Feet) -> None:
        if len(feet.legs) != 2:
            raise JaxikError(f"retargeting needs a clip of a biped, and this one has {len(feet.legs)} legs")
        model = feet.clip.model
        bones = np.array(feet._rig.bones)
        self.times = feet.clip.times
        poses = poses_of(model, np.concatenate([[model.home], feet.clip.q]))
        self.rest = Pose(quat=feet._rig.upright) @ poses[0]
        self.poses = feet.floor.inverse() @ feet.travel(self.times)[:, None] @ poses[1:]
        soles = np.asarray(feet.soles)
        ahead = soles[:, gait.BALL] - soles[:, gait.HEEL]
        span = np.diff(self.rest.pos[bones[::-1, 0]], axis=0)[0] * [1, 1, 0]
        forward = rotations.rotate(self.rest.quat[bones[:, 2]], ahead).sum(0)
        order = [0, 1] if np.cross(forward, span)[2] > 0 else [1, 0]
        left = rotations.normalize(span) * (1 - 2 * order[0])
        self.facing = _axes(np.cross(left, _Z), _Z)
        self.contacts = np.asarray(feet.contacts)[:, order]
        self.roles: Roles = anatomy.skeleton_roles(model, self.rest.pos, bones[order].tolist(), left)
        # A rest pose's feet may hang or splay, so theirs are the axes of the soles: x ahead, and z up.
        self.feet = []
        for i in order:
            ankle = self.poses[:, bones[i, 2]]
            flat = _axes(ahead[i], -soles[i, gait.BALL])
            middle = self.poses.pos[:, bones[i, 3]] + rotations.rotate(ankle.quat, soles[i, :2].mean(0))
            self.feet.append(Pose(middle, rotations.multiply(ankle.quat, flat)))
        self.leg_length = _leg_length(self.rest.pos, bones[:, :3])
        self.ankle_height = np.median(
            self.poses.pos[:, bones[:, 2], 2][np.asarray(feet.contacts)] if self.contacts.any() else 0
        )

    def turn(self, bone: int) -> Array:
        """A bone's rotation (keys, 4) from resting and facing +x."""
        own = rotations.multiply(rotations.inverse(self.rest.quat[bone]), self.facing)
        return rotations.multiply(self.poses.quat[:, bone], own)


def _axes(forward: AnyArray, up: AnyArray) -> AnyArray:
    left = np.cross(up, forward)
    return rotations.from_matrix(rotations.normalize([forward, left, np.cross(forward, left)]).T)


def _leg_length(points: AnyArray, legs: np.ndarray) -> float:
    return np.linalg.norm(np.diff(points[legs], axis=1), axis=-1).sum(1).mean()


def _sole(robot: Model, rest: Pose, foot: int, ankle_height: float | None) -> np.ndarray:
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


def _plan(
    source: _Source, robot: Model, rest: Pose, pairs: dict[str, tuple[int, int]], corners: list[np.ndarray]
) -> tuple[_Plan, _Goals, Array, float]:
    """What to ask of the robot at each key; the middle of its hips in its pelvis; and the length of its legs."""
    bones, frames = np.array([[pairs[f"{side}_{role}"] for side in SIDES] for role in LIMBS["leg"]]).T
    length = _leg_length(rest.pos, frames)
    scale = length / source.leg_length
    trunk = source.turn(pairs["pelvis"][0])
    hips = source.poses.pos[:, bones[:, 0]] * scale
    middle = rest.pos[frames[:, 0]].mean(0)
    wider = (np.linalg.norm(np.diff(rest.pos[frames[:, 2]], axis=0)) - np.linalg.norm(np.diff(hips[0], axis=0))) / 2
    aside = rotations.rotate(trunk, _Y) * (_X + _Y) * max(wider, 0)
    paths = []
    for foot, way, ankle, contact, sole in zip(
        source.feet, (1, -1), frames[:, 2], source.contacts.T, corners, strict=True
    ):
        foot = Pose(foot.pos * scale + way * aside - rotations.rotate(foot.quat, sole.mean(0)), foot.quat)
        plumb = Pose(hips.mean(1), trunk).apply((rest.pos[ankle] - middle) * [1, 1, 0])
        foot = footsteps.narrowed(
            foot, contact, plumb, _ROLL_SHARE * length * np.sin(footsteps.roll(robot, rest, ankle))
        )
        paths.append(footsteps.path(source.times, contact, foot, sole))
    feet = Pose(np.stack([path.pos for path in paths], 1), np.stack([path.quat for path in paths], 1))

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
    plan = _Plan(
        tuple(robot.frames[frame] for frame in frames[:, 2]),
        robot.frames[pairs["pelvis"][1]],
        tuple(robot.frames[frame] for _, frame in others),
        tuple((robot.frames[a], robot.frames[b]) for a, b in segments[..., 1]),
    )
    off_floor = smoothstep(
        feet[..., None].apply(np.array(corners))[..., 2].min(-1, keepdims=True) / (_OFF_FLOOR * length)
    )
    goals = _Goals(
        carried(feet, frames[:, 2]),
        _PLANTED * (_SWINGING / _PLANTED) ** off_floor / [length, 1],
        carried(Pose(body.pos + np.outer(drop, _Z), body.quat), pairs["pelvis"][1]),
        np.stack(turns, 1) if turns else np.zeros((len(dt), 0, 4)),
        rotations.normalize(np.diff(source.poses.pos[:, segments[..., 0]], axis=2)[:, :, 0]),
        dt,
    )
    return plan, goals, rest[pairs["pelvis"][1]].inverse().apply(middle), length


_lower_envelope = jit(pelvis.lower_envelope, static_argnums=1)


@functools.cache
def _pointing(segments: tuple[tuple[str, str], ...]) -> Callable[..., Array]:
    """The residual of these segments' directions, `weight (span / |span| - goal)`; the first two are the thighs."""

    def direction_errors(kin: Kin, goals: Array) -> Array:
        spans = jnp.stack([kin.pose(end).pos - kin.pose(start).pos for start, end in segments])
        weights = np.where(np.arange(len(segments)) < 2, _KNEE, _ARM).astype(goals.dtype)
        return weights[:, None] * (rotations.normalize(spans) - goals)

    return direction_errors


def _play(plan: _Plan, robot: Model, goals: _Goals, centre: Array, length: float, speed: float) -> list[np.ndarray]:
    """The configuration and the errors of the feet, at each key."""
    count = len(goals.dt)
    last = _start(plan, robot, goals.pelvis[0], centre)
    blocks = []
    with progress.bar(total=count, label="retargeting", unit="key") as bar:
        for first in range(0, count, _BLOCK):
            keys = np.minimum(first + np.arange(_BLOCK), count - 1)
            block = jax.tree.map(operator.itemgetter(keys), goals), keys == 0
            last, played = _play_block(plan, robot, last, block, centre, length, speed)
            blocks.append(jax.device_get(played))
            bar.update(min(_BLOCK, count - first))
    return [np.concatenate(parts)[:count] for parts in zip(*blocks, strict=True)]


@jit(static_argnums=0)
def _play_block(plan: _Plan, robot: Model, last: Array, keys: Any, centre: Array, length: Array, speed: Array) -> Any:
    """Solve key after key, each from the last and within the box that the velocity limits leave around it."""
    tree = robot.topology
    hinges = (np.arange(robot.nv) >= 6).astype(robot.home.dtype)
    speeds = jnp.minimum(robot.max_velocity, speed)[space.velocity_index(tree)]
    speeds = jnp.where(np.arange(robot.nq) < 7, jnp.inf, _SPEED_MARGIN * speeds)

    def advance(last: Array, key: tuple[_Goals, Array]) -> tuple[Array, tuple[Array, Array]]:
        (feet, weights, body, turns, directions, dt), first = key
        loose: dict[str, Any] = {"tolerance": jnp.inf}
        tasks: list[Task] = [
            Reach(frame, pose=feet[i], pos_weight=weights[i, 0], rot_weight=weights[i, 1], **loose)
            for i, frame in enumerate(plan.feet)
        ]
        tasks += [Reach(plan.pelvis, pose=body, point=centre, pos_weight=_PELVIS / length, rot_weight=_TURN, **loose)]
        tasks += [Reach(frame, quat=turns[i], weight=_TURN, **loose) for i, frame in enumerate(plan.turned)]
        tasks += [Residual(_pointing(plan.segments), directions, **loose)]
        tasks += [Posture(robot.home, joint_weight=hinges, weight=_HOME, priority=0)]
        tasks += [Posture(last, joint_weight=hinges, weight=jnp.where(first, 0, _STEADY / dt), priority=0)]
        reach = jnp.where(first, jnp.inf, speeds * dt)
        boxed = robot.with_limits(jnp.maximum(robot.lower, last - reach), jnp.minimum(robot.upper, last + reach))
        solution = solve(
            boxed,
            tasks,
            last,
            iterations=jnp.where(first, _FIRST_STEPS, _LATER_STEPS),
            precision=_PRECISION,  # type: ignore[arg-type]
        )
        return solution.q, (solution.q, solution.errors[:2, 0])

    return jax.lax.scan(advance, last, keys)


@jit(static_argnums=0)
def _start(plan: _Plan, robot: Model, body: Pose, centre: Array) -> Array:
    """Home, with the pelvis at `body`, and each hinge well inside its range so that no knee starts backwards."""
    margin = _START_MARGIN * jnp.where(jnp.isfinite(robot.upper - robot.lower), robot.upper - robot.lower, 0)
    q = jnp.clip(robot.home, robot.lower + margin, robot.upper - margin)
    base = Pose(q[:3], q[3:7])
    base = body @ Pose(-centre) @ fk(robot, q, plan.pelvis, backend="vmap").inverse() @ base
    return jnp.concatenate([base.pos, base.quat, q[7:]])
