"""The tasks that make a robot imitate one sample, and a step of the tracker on them.

They share one priority. Errors are in leg lengths and radians, so the weights suit a robot of any size. Those were
tuned, and what matters is their order: contacts and collisions come first; the limbs' directions decide the posture,
and with it how high the pelvis is; and the last two only settle what is left.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik import collision
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.character.retargeting import footing
from jaxik.character.retargeting.footing import Footing
from jaxik.character.retargeting.sample import ANKLE, FEET, HIP, SEGMENTS, Sample, directions, heights
from jaxik.character.retargeting.target import Target
from jaxik.character.skeleton.smoothing import smoothstep
from jaxik.kinematics import fk
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Kin, Posture, Reach, Residual, Task
from jaxik.tracking import Tracker, TrackerState

_PLANTED = 60.0
_SOLID = 60.0  # the floor, and the robot's own links
_BEARING = 30.0  # hands, knees and seat
_FLAT = 20.0  # the rotation of a planted foot
_NEAR_FLOOR = 6.0  # the position of a foot, and the height of another support, that is about to land or has just left
_PELVIS = 3.0
_LIMBS = np.array([1.5, 1.5, 1.0, 1.0, 0.3])  # for each of the segments
_ON_TOES = 1.0  # the pitch of a foot that stands on an edge, which gives way to the knee
_TRUNK = 1.0
_IN_AIR = 0.5  # the pose of a foot far from the floor
_TWIST = 0.3  # the rotation of a limb that has a ball joint
_HOME = 0.08
_LAG = 0.003  # [s] by which an arm trails its goal, since the joints' speeds cost something

_APPROACH = 0.3  # leg lengths over the floor, from which a hand, knee or seat begins to take the person's height
_AT_ONCE = 1e4  # [1/s], a feedback that leaves no error after any step
_SPEED_MARGIN = 0.999  # of a velocity limit, so that a step at the limit is still within it after rounding
_PREFERRED: dict[str, Any] = {"tolerance": np.inf}


class Moment(NamedTuple):
    """All that one step hands to the next."""

    tracked: TrackerState
    feet: Footing


class Outcome(NamedTuple):
    """Of one step: the configuration, and how far [m] the feet (2,) are from their goals, and it penetrates."""

    q: Array
    errors: Array
    flat: Array
    penetration: Array


def begin(target: Target, sample: Sample, extra: Sequence[Task]) -> Moment:
    """The moment before a first sample, with the pelvis in place. The step that follows is solved to convergence."""
    feet = footing.first(target, sample)
    model = target.model
    tree = model.topology
    q = jnp.asarray(target.start)
    root = next(iter(tree.slots.values())).frame
    base, pelvis = fk(model, q, [tree.frames[root], target.layout.turned[0]], backend="vmap")
    goal = Pose(_hips(target, sample, feet), _turns(target, sample)[2]) @ Pose(-target.centre)
    placed = Pose(q[:3], q[3:7]) @ base.inverse() @ goal @ pelvis.inverse() @ base
    q = jnp.concatenate([placed.pos, placed.quat, q[7:]])
    tasks = _tasks(target, sample, feet, q, jnp.ones(()), jnp.zeros(()))
    return Moment(_tracker(target).init(q, [*tasks, *extra]), feet)


def advance(
    target: Target, last: Moment, sample: Sample, dt: Array, going: Array, extra: Sequence[Task]
) -> tuple[Moment, Outcome]:
    """The moment of a sample, `dt` [s] after the last. `going` is 0 for the first, and then 1."""
    feet = footing.following(target, last.feet, sample, jnp.maximum(dt, 0))
    tasks = _tasks(target, sample, feet, last.tracked.q, dt, going)
    tracked, info = _tracker(target).step(last.tracked, [*tasks, *extra], dt)
    penetration = info.errors[2 : 3 if target.body is None else 4, 0].max()
    outcome = Outcome(tracked.q, info.errors[:2, 0], feet.flat, penetration)
    return Moment(tracked, choose(info.held, last.feet, feet)), outcome


def _tracker(target: Target) -> Tracker:
    speeds = _SPEED_MARGIN * target.speeds
    model = target.model.with_limits(max_velocity=speeds)
    return Tracker(model, feedback=_AT_ONCE, max_velocity=None, feedforward=False, substeps=1, precision=1e-3)


def _tasks(target: Target, sample: Sample, feet: Footing, q: Array, dt: Array, going: Array) -> list[Task]:
    """The two feet, the floor under them and any collisions, in that order; and then the rest."""
    layout = target.layout
    model = target.model
    length = target.length
    turns = _turns(target, sample._replace(feet=feet.goal.quat))
    soles = rotations.rotate(target.axes[FEET, None], footing.corners(target.soles))
    tasks = _feet(target, sample, feet)
    tasks += [Residual(_under_floor(layout.feet), soles, inequality=True, weight=_SOLID / length, **_PREFERRED)]
    if target.body is not None:
        tasks += [collision.Avoid(target.body, collision.plane(), weight=_SOLID / length, priority=0, **_PREFERRED)]
    tasks += [
        Reach(layout.turned[0], _hips(target, sample, feet), point=target.centre, weight=_PELVIS / length, **_PREFERRED)
    ]
    for i, (role, frame) in enumerate(zip(layout.roles, layout.turned, strict=True)):
        weight = _TWIST if role.startswith(("left_", "right_")) else _TRUNK
        tasks += [Reach(frame, quat=turns[2 + i], weight=weight * sample.has_turns[i], **_PREFERRED)]
    wanted = directions(sample.points)
    for i in layout.segments:
        ends = np.array(list(SEGMENTS.values())[i])
        frames = tuple(tuple(side[end] for end in ends) for side in layout.points)
        pull = float(_LIMBS[i]) * (1 if ends[1] <= ANKLE else sample.has_arms)
        tasks += [Residual(_pointing(frames), target.offsets[:, ends], wanted[:, i], weight=pull, **_PREFERRED)]
    tasks += _supports(target, sample, q, going)
    joints = (np.arange(model.nv) >= 6).astype(q.dtype)
    steady = going * jnp.sqrt(_LAG / jnp.where(dt > 0, dt, 1))
    tasks += [Posture(model.home, joint_weight=joints, weight=_HOME, priority=0)]
    tasks += [Posture(q, joint_weight=joints, weight=steady, priority=0)]
    return tasks


def _turns(target: Target, sample: Sample) -> Array:
    """The rotations (2 + turns, 4) of the robot's feet and turned frames, for those of a sample."""
    return rotations.multiply(jnp.concatenate([sample.feet, sample.turns]), rotations.inverse(target.axes))


def _hips(target: Target, sample: Sample, feet: Footing) -> Array:
    """The person's hips (3,), scaled, and raised by as much as the robot's ankles are higher than the person's."""
    points = jnp.asarray(sample.points) * target.length
    raised = (feet.free.pos[:, 2] - points[:, ANKLE, 2]).mean()
    return points[:, HIP].mean(0).at[2].add(raised)


def _feet(target: Target, sample: Sample, feet: Footing) -> list[Task]:
    """Each foot's pivot and rotation. A weight passes from `a` to `b` as `a (b / a)^share`."""

    def between(a: Array | float, b: float, share: Array) -> Array:
        return a * (b / a) ** share

    grip = smoothstep(sample.grip[FEET])
    position = between(between(_IN_AIR, _NEAR_FLOOR, feet.near), _PLANTED, grip) / target.length
    rotation = between(between(_IN_AIR, _ON_TOES, grip), _FLAT, feet.flat)
    heading = between(_IN_AIR, _FLAT, grip)
    turns = _turns(target, sample._replace(feet=feet.goal.quat))
    pivots = rotations.rotate(target.axes[FEET], feet.pivot)
    places = feet.goal.apply(feet.pivot)
    return [
        Reach(
            frame,
            places[i],
            turns[i],
            point=pivots[i],
            pos_weight=position[i],
            rot_weight=jnp.stack([rotation[i], rotation[i], heading[i]]),
            **_PREFERRED,
        )
        for i, frame in enumerate(target.layout.feet)
    ]


def _supports(target: Target, sample: Sample, q: Array, going: Array) -> list[Task]:
    """The lowest point of each hand, knee and seat takes the person's height when low, and in contact stays put."""
    frames = target.layout.supports
    arms = sample.has_arms * (len(target.layout.segments) > 2)
    present = jnp.ones(len(frames), q.dtype).at[:2].set(arms)
    grip = smoothstep(sample.grip[FEET.stop :])
    height = (1 - grip) * jnp.maximum(heights(sample.points)[FEET.stop :], 0)
    skin = fk(target.model, q, frames)[:, None].apply(target.clouds)
    lowest = np.arange(len(frames)), skin[..., 2].argmin(-1)
    goals = skin[lowest].at[:, 2].set(height * target.length)
    across = going * _BEARING * grip**2
    down = _BEARING * grip**2 + _NEAR_FLOOR * (1 - smoothstep(height / _APPROACH)) ** 2
    weights = jnp.stack([across, across, down], -1) * present[:, None] / target.length
    points = jnp.asarray(target.clouds)[lowest]
    return [
        Reach(frame, goals[i], point=points[i], pos_weight=weights[i], **_PREFERRED) for i, frame in enumerate(frames)
    ]


@functools.cache
def _pointing(frames: tuple[tuple[str, ...], ...]) -> Callable[..., Array]:
    """The residual of one segment on both sides, `span / |span| - goal`, between points of these frames."""

    def direction_errors(kin: Kin, offsets: Array, goals: Array) -> Array:
        ends = [[kin.pose(frame).apply(offsets[i, j]) for j, frame in enumerate(x)] for i, x in enumerate(frames)]
        return rotations.normalize(jnp.stack([end - start for start, end in ends])) - goals

    return direction_errors


@functools.cache
def _under_floor(feet: tuple[str, ...]) -> Callable[..., Array]:
    """The residual `-z <= 0` of the corners of the soles."""

    def depths(kin: Kin, corners: Array) -> Array:
        return -jnp.stack([kin.pose(foot).apply(corners[i])[:, 2] for i, foot in enumerate(feet)])

    return depths
