"""The targets of one step: where they are at its end, and how much of the error their motion explains."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace
from jaxik._core.typing import Array
from jaxik.kinematics import chain, space
from jaxik.model import Model
from jaxik.solver.problem import Problem
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Kin, Posture, Task, protocol
from jaxik.tasks.velocity import Command
from jaxik.tracking.correction import lengths
from jaxik.tracking.state import Memory

_RESERVE = 999  # just above a Posture's default priority


@pytree
class Targets:
    """The arguments of `Tracker.step` that say where things are."""

    tasks: tuple[Task, ...]
    velocities: tuple[Array | None, ...] = data(None, tuples=True)
    base: Pose | None = None

    def __init__(self, tasks: tuple[Task, ...], velocities: tuple[Array | None, ...], base: Pose | None) -> None:
        self.__dict__.update(tasks=tasks, velocities=velocities, base=base)


def pose_problem(model: Model, targets: Targets, q: Array, dt: Array | float, joints: Sequence[str] | None) -> Problem:
    """The problem at the step's end, in which each velocity command has become the goal that it leads to from `q`."""
    model = _mounted(model, targets.base, q.dtype)
    tasks = targets.tasks
    if any(isinstance(task, Command) for task in tasks):
        named = {getattr(task, field, None) for task in tasks for field in ("frame", "relative_to")}
        frames = sorted(model.topology.index(name) for name in named if name is not None)
        poses = chain.Chain(model, q, frames)
        kin = Kin(model, q, {frame: poses.pose(frame) for frame in frames}, jnp.zeros(3, q.dtype))
        tasks = tuple(
            protocol.after(task, kin, jnp.asarray(dt, q.dtype)) if isinstance(task, Command) else task for task in tasks
        )
    return Problem(model, (*tasks, *_reserve(model)), q, joints)


def _reserve(model: Model) -> list[Task]:
    """The task that keeps reserve joints, such as a bone's stretch, at home unless the targets need them."""
    names = [name for name, slot in model.topology.slots.items() if slot.joint.reserve]
    weight = 1 / jnp.where(model.mobility > 0, model.mobility, jnp.inf)
    return [Posture(model.home, joints=names, joint_weight=weight, priority=_RESERVE)] if names else []


def _mounted(model: Model, base: Pose | None, dtype: np.dtype) -> Model:
    """The model with its roots carried by `base`."""
    if base is None:
        return model
    origins = chain.origins(model, dtype)
    roots = np.flatnonzero(model.topology.parents < 0)
    placed = Pose(base.pos, rotations.normalize(base.quat)) @ origins[roots]
    pos = jnp.asarray(origins.pos).at[roots].set(placed.pos)
    quat = jnp.asarray(origins.quat).at[roots].set(placed.quat)
    return model.with_geometry(Pose(pos, quat))


def motion(
    model: Model,
    problem: Problem,
    targets: Targets,
    memory: Memory,
    q: Array,
    value: Array,
    dt: Array,
    estimate: bool,
    reset: Array,
) -> tuple[Array, Array]:
    """How much of the rows' `value` (m,) at `q` is due to the motion of the targets and the base in this step.

    An inequality counts only where it is broken. The second result (m,) is the estimate of how far it rose in all.
    """
    owner = problem.task[problem.term]
    moved = jnp.zeros_like(value)
    approach = jnp.zeros_like(value)
    if estimate:
        known = (memory.rows < jnp.inf) & ~reset
        before = jnp.where(known, memory.rows, 0)
        undisturbed = _interchangeable(q, memory.q) > 0
        now = jax.lax.cond(undisturbed, lambda: value, lambda: problem.kept(memory.q))
        known &= problem.weight != 0
        moved = jnp.where(known, _change(problem, problem.violation(before), problem.violation(now)), 0)
        approach = jnp.where(known, now - before, 0)

    value = problem.violation(value)
    given = {i: velocity for i, velocity in enumerate(targets.velocities) if velocity is not None}
    if given:
        tasks = list(problem.tasks[: problem.count])
        for i, velocity in given.items():
            tasks[i] = _shifted(model, tasks[i], -dt * velocity)
        base = targets.base
        if base is not None and estimate:
            placed = jnp.where(reset, jnp.concatenate([base.pos, base.quat]), memory.base)
            base = Pose(placed[:3], placed[3:])
        earlier = Problem(_mounted(model, base, q.dtype), tasks, q)
        moved = jnp.where(
            np.isin(owner, list(given)), _change(problem, earlier.violation(earlier.kept(q)), value), moved
        )

    commands = [i for i, task in enumerate(targets.tasks) if isinstance(task, Command)]
    # A loop is closed at once, like a command, since it is no target that could lag.
    return jnp.where(np.isin(owner, commands) | (owner >= problem.count), value, moved), approach


@jax.custom_jvp
def _interchangeable(a: Array, b: Array) -> Array:
    """1 if `a` can stand for `b`, else 0. Under differentiation it cannot: equal values may change unequally."""
    return (a == b).all().astype(a.dtype)


_interchangeable.defjvp(lambda primals, _: (jnp.zeros((), primals[0].dtype),) * 2)


def _change(problem: Problem, before: Array, now: Array) -> Array:
    """`now - before`, except for an error that has passed a half turn and so only seems to have leapt."""
    old, new, leap = (lengths(problem, rows) for rows in (before, now, now - before))
    flipped = problem.angular & (leap > np.pi) & (jnp.maximum(old, new) < np.pi + 1e-3)
    return jnp.where(flipped[problem.term], 0, now - before)


def _shifted(model: Model, task: Task, shift: Array) -> Task:
    """`task` with its goal moved: by a linear and perhaps an angular `shift`, or by one in the joints."""
    if isinstance(task, Posture):
        return replace(task, q=space.integrate(model.topology, task.q, shift))
    turn = rotations.exp(shift[3:]) if len(shift) == 6 else None
    changes = {"pos": lambda pos: pos + shift[:3]}
    if turn is not None:
        changes |= {"quat": lambda x: rotations.multiply(turn, x), "direction": lambda x: rotations.rotate(turn, x)}
    goals = {name: getattr(task, name, None) for name in changes}
    return replace(task, **{name: changes[name](goal) for name, goal in goals.items() if goal is not None})


def check_velocity(model: Model, task: Task, velocity: Array) -> None:
    """Refuse a velocity that does not fit the task's goal."""
    has = {name for name in ("pos", "quat", "direction") if getattr(task, name, None) is not None}
    sizes = (model.nv,) if isinstance(task, Posture) else (3, 6) if has == {"pos"} else (6,) if has else ()
    if not sizes:
        raise JaxikError(
            f"{protocol.label(task)} has no goal that takes a velocity; pass None for it, to have one estimated"
        )
    if velocity.shape[-1] not in sizes:
        wanted = " or ".join(f"(..., {size})" for size in sizes)
        raise JaxikError(f"the velocity of {protocol.label(task)} must have shape {wanted}, not {velocity.shape}")
