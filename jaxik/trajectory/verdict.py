"""Whether a trajectory may be run, and if not, where and why."""

import functools
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.batches import Record
from jaxik._core.compiled import jit
from jaxik._core.derivatives import changing_as
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.collision import Body, Contact, clearance
from jaxik.collision.moving import scene_at
from jaxik.dynamics import Payload
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.solver import Status
from jaxik.solver.status import tally
from jaxik.tasks import Task
from jaxik.trajectory import batching, holding
from jaxik.trajectory.arguments import as_trajectory
from jaxik.trajectory.continuous_collision import ROUNDING, least_clearance
from jaxik.trajectory.motion_limits import MotionLimits
from jaxik.trajectory.rules import Rules, World, as_rules, usable
from jaxik.trajectory.spline import Spline
from jaxik.trajectory.trajectory import Trajectory, spline_of

TASK_CHECKS = 8  # samples on each span
_HULL_CELLS = 16  # on each span; a cell's hull stands out of the path by the square of its length
_ON_LIMIT = 4  # [eps], by which rounding may put a path that runs along a limit beyond it
_ON_RATE = 1e-3  # of a limit on a rate or an effort, by which rounding may put a sample beyond it
_TOUCHING = 1e-3  # [m]: an obstacle this near is named as the likely reason why a goal was not met

_OF_JOINTS = Status.JOINT_LIMIT, Status.JUMP, Status.RATE_LIMIT, Status.EFFORT_LIMIT, Status.SLIP
_REASONS = {
    Status.SUCCESS: "success",
    Status.COLLISION: "the path collides",
    Status.START_COLLIDES: "the start collides",
    Status.GOAL_COLLIDES: "a goal collides",
    Status.JOINT_LIMIT: "a joint is past its limit",
    Status.TASK_MISSED: "a task is missed",
    Status.OUT_OF_REACH: "no free configuration meets a goal's tasks",
    Status.JUMP: "the joints would have to jump",
    Status.UNPROVEN: "the path is too close to prove it free; give it more control points or more room",
    Status.RATE_LIMIT: "a limit on velocity, acceleration or jerk is in the way",
    Status.EFFORT_LIMIT: "a joint needs more effort than it may give",
    Status.SLIP: "the base would slide sideways",
    Status.INVALID: "the input is not finite, or a limit is not above zero",
}


@pytree
class Verdict(Record):
    """What was found along a whole trajectory. `print` puts it in words.

    Attributes:
        status: A `Status` (...).
        progress, time: Where the failure is worst, or else where the clearance is least: (...) from 0 to 1, and [s].
        contact: The closest contact. Nowhere is the path closer by more than 0.5 mm, nor, on success, than the margin.
        culprit: The index (...) of the joint that passes its limit or jumps, or of the task missed; else -1.
    """

    status: ArrayField = data()
    progress: ArrayField = data()
    time: ArrayField = data()
    culprit: ArrayField = data()
    contact: Contact
    coordinates: tuple[str, ...] = static()

    @property
    def success(self) -> Array:
        """Whether (...) the trajectory keeps its limits, its margin and its tasks."""
        return self.status == int(Status.SUCCESS)

    @property
    def clearance(self) -> Array:
        """The least signed distance (...) [m] along the path."""
        return self.contact.distance

    def __str__(self) -> str:
        if np.ndim(self.status):
            return tally(self.status)
        status = Status(int(self.status))
        if status == Status.INVALID or (self.success and np.isinf(self.clearance)):
            return _REASONS[status]
        if status == Status.OUT_OF_REACH:
            nearest = f": at best, {self.contact}" if self.clearance < _TOUCHING else ""
            return f"{_REASONS[status]}, {self.progress:.0%} of the way{nearest}"
        if status == Status.RATE_LIMIT and self.culprit < 0:
            detail = "the tool cannot hold its speed"
        elif status in _OF_JOINTS:
            detail = f'"{self.coordinates[int(self.culprit)]}"'
        else:
            detail = f"task {self.culprit}" if self.culprit >= 0 else str(self.contact)
        return f"{_REASONS[status]}: {detail}, at {self.time:.2f} s, {self.progress:.0%} of the way"


def verify(
    model: Model,
    trajectory: Trajectory,
    body: Body | None = None,
    scene: World = None,
    *,
    margin: ArrayLike = 0.0,
    hold: Task | Iterable[Task] = (),
    differential_drive: str | None = None,
    max_velocity: ArrayLike | None = None,
    max_acceleration: ArrayLike | None = None,
    max_jerk: ArrayLike | None = None,
    max_effort: ArrayLike | None = None,
    payload: Payload | Sequence[Payload] | None = None,
) -> Verdict:
    """Judge any trajectory, such as one from your own optimiser.

    Joint limits and the `margin` [m] to the scene and between links are proven along the whole path, and not only at
    samples. The tasks in `hold` are checked at 8 samples between each two control points. Those limits on the
    motion that are given are checked at samples too. The clearance can be differentiated.
    """
    trajectory = as_trajectory(model, trajectory, "the path")
    rules = as_rules(model, body, scene, margin, hold, differential_drive)
    limits = MotionLimits.of(model, max_velocity, max_acceleration, max_jerk, max_effort, payload)
    return _verify(trajectory, rules, limits)


@jit
def _verify(trajectory: Trajectory, rules: Rules, limits: MotionLimits) -> Verdict:
    def one(trajectory: Trajectory, rules: Rules, limits: MotionLimits) -> Verdict:
        verdict, closest = judge(rules, trajectory)
        verdict = with_derivative(verdict, closest, rules, trajectory)
        if jax.tree.leaves(limits):
            verdict = within_limits(verdict, rules.model, limits, trajectory)
        return replace(verdict, time=trajectory.time_at(verdict.progress))

    return batching.each(one, trajectory.points, trajectory, rules, limits)


def within_limits(verdict: Verdict, model: Model, limits: MotionLimits, trajectory: Trajectory) -> Verdict:
    """A success overruled if one trajectory passes a limit on its rates or its efforts."""
    progress, rates, efforts = jax.lax.stop_gradient(limits.uses(model, trajectory))
    coordinates = space.position_index(model.topology)
    verdict = failed_at_worst(verdict, rates - 1 - _ON_RATE, Status.RATE_LIMIT, progress, coordinates)
    verdict = failed_at_worst(verdict, efforts - 1 - _ON_RATE, Status.EFFORT_LIMIT, progress, coordinates)
    return failed(verdict, ~usable((limits, trajectory)), Status.INVALID)


def with_derivative(verdict: Verdict, closest: Array, rules: Rules, trajectory: Trajectory) -> Verdict:
    """What `judge` gave, with a clearance that can be differentiated."""
    if rules.body is None:
        return verdict
    distance = changing_as(_clearance_at, verdict.clearance, closest, rules, trajectory)
    return replace(verdict, contact=replace(verdict.contact, distance=distance))


def _clearance_at(_: Array, progress: Array, rules: Rules, trajectory: Trajectory) -> Array:
    """To first order, a least distance changes as the distance does at the place where it is least."""
    assert rules.body is not None
    scene = scene_at(rules.scene, rules.moving, trajectory.time_at(progress)) if rules.moving else rules.scene
    return clearance(rules.model, trajectory.path(progress), rules.body, scene)


@jit
def judge(rules: Rules, trajectory: Trajectory) -> tuple[Verdict, Array]:
    """The verdict on one trajectory's path, whose time is still its progress; and that of its closest contact."""
    rules, trajectory = jax.lax.stop_gradient((rules, trajectory))
    model = rules.model
    path = spline_of(trajectory)
    points = path.points
    progress = jnp.zeros((), points.dtype)
    contact = no_contact((), points.dtype)
    finished = jnp.bool_(True)
    if rules.body is not None:
        contact, progress, finished = least_clearance(rules, trajectory)
    verdict = passed(model, contact, progress)
    verdict = failed(verdict, ~finished, Status.UNPROVEN)
    if rules.base is not None:
        slides = rules.base.excess(path)
        verdict = failed(verdict, slides.max() > 0, Status.SLIP, slides.argmax() / (len(slides) - 1), rules.base.first)
    if rules.holds:
        s = path.grid(TASK_CHECKS)
        misses = holding.excess(model, trajectory.path(s), rules.hold)
        at, task = jnp.unravel_index(misses.argmax(), misses.shape)
        verdict = failed(verdict, ~(misses.max() <= 0), Status.TASK_MISSED, at / (len(s) - 1), task)
    verdict = failed(verdict, contact.distance < rules.margin + ROUNDING, Status.COLLISION, progress)

    # A spline is within the hull of its control points, which mostly settles it.
    within = (points >= model.lower[None]).all() & (points <= model.upper[None]).all() & (path.bend is None)
    verdict = lanes.when(~within, functools.partial(_within_joint_limits, model, path), verdict)
    invalid = ~jnp.isfinite(points).all() | jnp.isnan(contact.distance) | ~jnp.isfinite(rules.margin)
    invalid |= ~usable((rules.hold, rules.moving))
    return failed(verdict, invalid, Status.INVALID), progress


def _within_joint_limits(model: Model, path: Spline, verdict: Verdict) -> Verdict:
    """`verdict`, overruled if the hull of some cell of the path passes a limit."""
    hull = path.cells(_HULL_CELLS)
    excess = jnp.maximum(model.lower[None, None] - hull, hull - model.upper[None, None]).max(1)
    excess -= _ON_LIMIT * jnp.finfo(hull.dtype).eps * jnp.maximum(abs(path.points).max(0, keepdims=True), 1)
    at, joint = jnp.unravel_index(excess.argmax(), excess.shape)
    return failed(verdict, ~(excess.max() <= 0), Status.JOINT_LIMIT, at / (len(hull) - 1), joint)


def no_contact(shape: int | tuple[()], dtype: np.dtype) -> Contact:
    """What is found without a body."""
    return Contact(jnp.full(shape, jnp.inf, dtype), jnp.full(shape, -1, jnp.int32), jnp.full(shape, -1, jnp.int32), ())


def passed(model: Model, contact: Contact, progress: Array) -> Verdict:
    """A success, with its closest contact at this progress."""
    coordinates = tuple(name for name, slot in model.topology.slots.items() for _ in slot.q)
    return Verdict(jnp.int32(Status.SUCCESS), progress, progress, jnp.int32(-1), contact, coordinates)


def failed_at_worst(verdict: Verdict, excess: Array, status: Status, progress: Array, culprits: np.ndarray) -> Verdict:
    """A success overruled if the `excess` (m, k) of one of the `culprits` (k,) is positive, where it is greatest."""
    at, which = jnp.unravel_index(excess.argmax(), excess.shape)
    return failed(verdict, verdict.success & (excess > 0).any(), status, progress[at], jnp.asarray(culprits)[which])


def failed(
    verdict: Verdict, when: Array, status: Array | int, progress: Array | float | None = None, culprit: Array | int = -1
) -> Verdict:
    """`verdict`, overruled by this status `when` that holds."""
    progress = verdict.progress if progress is None else progress
    changes = {"status": jnp.int32(status), "progress": progress, "time": progress, "culprit": culprit}
    old = vars(verdict)
    return replace(verdict, **{key: jnp.where(when, x, old[key]).astype(old[key].dtype) for key, x in changes.items()})
