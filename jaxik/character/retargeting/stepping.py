"""One step of the tracker towards one sample, as a single kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.character.retargeting import footing, imitation
from jaxik.character.retargeting.footing import Footing
from jaxik.character.retargeting.sample import FEET, Sample
from jaxik.character.retargeting.target import Target
from jaxik.kinematics import fk
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Task
from jaxik.tracking import Tracker, TrackerState
from jaxik.tracking.tracker import step_in_kernel

# The cost of smoothness steadies every joint, so a correction needs far less damping than the tracker would give to
# tasks that always conflict. With none at all, a step can overshoot into a collision.
_DAMPING = 0.05
_UP = np.array([0, 0, 1], np.float32)
_AT_ONCE = 1e4  # [1/s], a feedback that leaves no error after any step
_SPEED_MARGIN = 0.999  # of a velocity limit, so that a step at the limit is still within it after rounding


class Moment(NamedTuple):
    """All that one step hands to the next. `moving` is 1 once the tracker's velocity is that of the motion."""

    tracked: TrackerState
    feet: Footing
    moving: Array


class Outcome(NamedTuple):
    """Of one step: the configuration, and how far [m] the feet (2,) are from their goals, and it penetrates."""

    q: Array
    errors: Array
    flat: Array
    penetration: Array


@lanes.kernel
def begin(target: Target, sample: Sample, extra: Sequence[Task]) -> Moment:
    """The moment before a first sample, with the pelvis in place. The step that follows is solved to convergence."""
    feet = footing.first(target, sample)
    model = target.model
    q = jnp.asarray(target.start)
    pelvis = fk(model, q, target.layout.turned[0], backend="vmap")
    T_joint_world = _seen_by_base_joint(target, q)
    goal = Pose(imitation.hips_of(target, sample, feet), imitation.turns_of(target, sample)[2]) @ Pose(-target.centre)
    placed = T_joint_world @ goal @ (T_joint_world @ pelvis).inverse() @ Pose(q[:3], q[3:7])
    q = jnp.concatenate([placed.pos, placed.quat, q[7:]])
    tasks = imitation.tasks_for(target, sample, feet, q, jnp.zeros(()))
    smooth = imitation.smoothness(target, q, jnp.zeros(model.nv), jnp.ones(()), jnp.zeros(()), jnp.zeros(()))
    return Moment(_tracker(target).init(q, [*tasks, smooth, *extra]), feet, jnp.zeros(()))


@lanes.kernel
def advance(
    target: Target, last: Moment, sample: Sample, dt: Array, going: Array, extra: Sequence[Task]
) -> tuple[Moment, Outcome]:
    """The moment of a sample, `dt` [s] after the last. `going` is 0 for the first, and then 1."""
    feet = footing.following(target, last.feet, sample, jnp.maximum(dt, 0))
    tasks = imitation.tasks_for(target, sample, feet, last.tracked.q, going)
    smooth = imitation.smoothness(target, last.tracked.q, last.tracked.velocity, dt, going, last.moving)
    tracked, info = step_in_kernel(_tracker(target), last.tracked, [*tasks, smooth, *extra], dt)
    poses = fk(target.model, tracked.q, target.layout.feet, backend="vmap")
    lifted, errors = _over_floor(target, tracked.q, poses, feet)
    breaches = info.errors[3 : 3 + len(target.bodies), 0] - imitation.SKIN * target.length
    feet = choose(info.held, last.feet, footing.yielded(target, feet, sample, poses.quat))
    errors, penetration = (jnp.where(info.held, jnp.nan, x) for x in (errors, breaches.max(initial=0)))
    return Moment(tracked, feet, jnp.where(info.held, 0, going)), Outcome(lifted, errors, feet.flat, penetration)


def _over_floor(target: Target, q: Array, poses: Pose, feet: Footing) -> tuple[Array, Array]:
    """`q` raised until no sole is under the floor, and how far (2,) [m] the feet at `poses` then are from their goals.

    To the tracker the floor is one weighted task, which shares a miss with the others, as when a leg is too slow to
    lift its foot. But the base has no limits, so the floor need not give way at all. The tracker goes on from its own
    `q`: from one that just touches, rounding would decide whether the floor is in its active set.
    """
    lift = -poses[:, None].apply(footing.own_corners(target))[..., 2].min(initial=0)
    pivots = poses.apply(rotations.rotate(target.axes[FEET], feet.pivot)).at[:, 2].add(lift)
    up = rotations.rotate(_seen_by_base_joint(target, q).quat, _UP)
    return q.at[:3].add(lift * up), rotations.norm(pivots - feet.goal.apply(feet.pivot))


def _seen_by_base_joint(target: Target, q: Array) -> Pose:
    """The world, from the frame in which `q` gives the pose of the base."""
    tree = target.model.topology
    base = fk(target.model, q, tree.frames[next(iter(tree.slots.values())).frame], backend="vmap")
    return Pose(q[:3], q[3:7]) @ base.inverse()


def _tracker(target: Target) -> Tracker:
    speeds = _SPEED_MARGIN * target.speeds
    model = target.model.with_limits(max_velocity=speeds)
    return Tracker(
        model,
        feedback=_AT_ONCE,
        max_velocity=None,
        feedforward=False,
        substeps=1,
        precision=1e-3,
        damping_factor=_DAMPING,
    )
