"""The tasks that make a robot imitate one sample.

They share one priority. Errors are in leg lengths and radians, so the weights suit a robot of any size. Those were
tuned, and what matters is their order: contacts and collisions come first; the limbs' directions decide the posture,
and with it how high the pelvis is; and the last two only settle what is left.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxik import collision
from jaxik._core.typing import Array
from jaxik.character.retargeting import footing
from jaxik.character.retargeting.footing import Footing
from jaxik.character.retargeting.sample import ANKLE, FEET, HIP, SEGMENTS, Sample, directions, heights
from jaxik.character.retargeting.target import Target
from jaxik.character.skeleton.smoothing import smoothstep
from jaxik.kinematics import fk, space
from jaxik.spatial import rotations
from jaxik.tasks import Kin, Posture, Reach, Residual, Task, protocol

_SOLES = 200.0  # the floor under them
_SOLID = 100.0  # the floor under the other links, and those links to each other
_PLANTED = 80.0
_BEARING = 40.0  # hands, knees and seat
_FLAT = 30.0  # the rotation of a planted foot
_NEAR_FLOOR = 4.0  # the position of a foot, and the height of another support, that is about to land or has just left
_PELVIS = 2.0
_LIMBS = (2.0, 2.0, 1.0, 1.0, 0.2)  # for each of the segments
_ON_TOES = 1.0  # the pitch of a foot that stands on an edge, which gives way to the knee
_TRUNK = 1.0
_IN_AIR = 0.7  # the pose of a foot far from the floor
_TWIST = 0.3  # the rotation of a limb that has a ball joint
_HOME = 0.065
# The joints' speeds and accelerations cost something, so that an arm follows as `inertia^2 q" + lag q' + q = goal`.
LAG = 0.01  # [s]
_INERTIA = 0.014  # [s]

_MARGIN = 0.003  # leg lengths between links, which is more than the other tasks can press them together
SKIN = 0.0003  # leg lengths over the floor at which a link or a sole's edge rests, so that it is not pressed in
_SWINGING = 0.008  # leg lengths over the floor that a foot out of contact keeps, whatever else it gives up
_APPROACH = 0.3  # leg lengths over the floor, from which a hand, knee or seat begins to take the person's height


def tasks_for(target: Target, sample: Sample, feet: Footing, q: Array, going: Array) -> list[Task]:
    """The two feet, the floor under them and any collisions, in that order; and then the rest."""
    layout = target.layout
    model = target.model
    length = target.length
    turns = turns_of(target, sample._replace(feet=feet.goal.quat))
    soles = footing.own_corners(target)
    tasks = _feet(target, sample, feet)
    clearances = (_SWINGING * (1 - smoothstep(sample.grip[FEET])) ** 2 + SKIN * (1 - feet.flat)) * length
    tasks += [Residual(_under_floor(layout.feet), soles, clearances, inequality=True, weight=_SOLES / length)]
    margin = _MARGIN * length
    floor = collision.plane(pos=jnp.array([0, 0, SKIN - _MARGIN]) * length)
    for body, scene in zip(target.bodies, (floor, None), strict=False):
        tasks += [collision.Avoid(body, scene, margin, weight=_SOLID / length, priority=0)]
    tasks += [Reach(layout.turned[0], hips_of(target, sample, feet), point=target.centre, weight=_PELVIS / length)]
    for i, (role, frame) in enumerate(zip(layout.roles, layout.turned, strict=True)):
        weight = _TWIST if role.startswith(("left_", "right_")) else _TRUNK
        tasks += [Reach(frame, quat=turns[2 + i], weight=weight * sample.has_turns[i])]
    wanted = directions(sample.points)
    for i in layout.segments:
        ends = np.array(list(SEGMENTS.values())[i])
        frames = tuple(tuple(side[end] for end in ends) for side in layout.points)
        pull = _LIMBS[i] * (1 if ends[1] <= ANKLE else sample.has_arms)
        tasks += [Residual(_pointing(frames), target.offsets[:, ends], wanted[:, i], weight=pull)]
    tasks += _supports(target, sample, q, going)
    joints = (np.arange(model.nv) >= 6).astype(q.dtype)
    tasks += [Posture(model.home, joint_weight=joints, weight=_HOME, priority=0)]
    # With no tolerances to meet, the tracker compiles no guard, and no search for a way off a saddle.
    return list(map(protocol.as_preference, tasks))


def smoothness(target: Target, q: Array, velocity: Array, dt: Array, going: Array, moving: Array) -> Task:
    """The cost of a step `dq`: `lag / dt |dq|^2 + (inertia / dt)^2 |dq - velocity dt|^2`, as one square."""
    model = target.model
    joints = (np.arange(model.nv) >= 6).astype(q.dtype)
    dt = jnp.where(dt > 0, dt, 1)
    lag = LAG / dt
    inertia = moving * (_INERTIA / dt) ** 2
    coasting = space.integrate(model.topology, q, joints * inertia / (lag + inertia) * velocity * dt)
    return Posture(coasting, joint_weight=joints, weight=going * jnp.sqrt(lag + inertia), priority=0)


def turns_of(target: Target, sample: Sample) -> Array:
    """The rotations (2 + turns, 4) of the robot's feet and turned frames, for those of a sample."""
    return rotations.multiply(jnp.concatenate([sample.feet, sample.turns]), rotations.inverse(target.axes))


def hips_of(target: Target, sample: Sample, feet: Footing) -> Array:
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
    turns = turns_of(target, sample._replace(feet=feet.goal.quat))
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
    goals = skin[lowest].at[:, 2].set((height + SKIN) * target.length)
    across = going * _BEARING * grip**2
    down = _BEARING * grip**2 + _NEAR_FLOOR * (1 - smoothstep(height / _APPROACH)) ** 2
    weights = jnp.stack([across, across, down], -1) * present[:, None] / target.length
    points = jnp.asarray(target.clouds)[lowest]
    return [Reach(frame, goals[i], point=points[i], pos_weight=weights[i]) for i, frame in enumerate(frames)]


@functools.cache
def _pointing(frames: tuple[tuple[str, ...], ...]) -> Callable[..., Array]:
    """The residual of one segment on both sides, `span / |span| - goal`, between points of these frames."""

    def direction_errors(kin: Kin, offsets: Array, goals: Array) -> Array:
        ends = [[kin.pose(frame).apply(offsets[i, j]) for j, frame in enumerate(x)] for i, x in enumerate(frames)]
        return rotations.normalize(jnp.stack([end - start for start, end in ends])) - goals

    return direction_errors


@functools.cache
def _under_floor(feet: tuple[str, ...]) -> Callable[..., Array]:
    """The residual `clearance - z <= 0` of the corners of the soles."""

    def depths(kin: Kin, corners: Array, clearances: Array) -> Array:
        return jnp.stack([clearances[i] - kin.pose(foot).apply(corners[i])[:, 2] for i, foot in enumerate(feet)])

    return depths
