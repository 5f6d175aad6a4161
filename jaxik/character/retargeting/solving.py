"""The robot's configurations for its goals, key after key."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import progress
from jaxik._core.compiled import jit
from jaxik._core.typing import Array
from jaxik.character.retargeting.goals import GoalFrames, Goals
from jaxik.kinematics import fk, space
from jaxik.model import Model
from jaxik.solver import solve
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Kin, Posture, Reach, Residual, Task

_BLOCK = 64  # keys in one call, so that one compiled program serves clips of every length
# Weights, for errors in leg lengths and radians. They were tuned, and what matters is their order: a planted foot, at
# 60, must not slide; the body and limbs should look like the source; and the last two only settle what is left.
_PELVIS = 3.0
_TURN = 0.7
_ARM = 1.0
_KNEE = 0.4
_HOME = 0.08
_STEADY = 0.005  # [s], on the joints' speeds
_SPEED_MARGIN = 0.999  # of a velocity limit, so that a step at the limit is still within it after rounding
_FIRST_STEPS = 200  # of the solver, for the key that starts from home
_LATER_STEPS = 8  # for the others, which start a small step away
_PRECISION = 1e-4  # of the solver's last step, far below what shows
_START_MARGIN = 0.2  # of a hinge's range, which bends a knee enough to choose its side


@functools.cache
def _pointing(segments: tuple[tuple[str, str], ...]) -> Callable[..., Array]:
    """The residual of these segments' directions, `weight (span / |span| - goal)`; the first two are the thighs."""

    def direction_errors(kin: Kin, goals: Array) -> Array:
        spans = jnp.stack([kin.pose(end).pos - kin.pose(start).pos for start, end in segments])
        weights = np.where(np.arange(len(segments)) < 2, _KNEE, _ARM).astype(goals.dtype)
        return weights[:, None] * (rotations.normalize(spans) - goals)

    return direction_errors


def play(
    tracked: GoalFrames, robot: Model, goals: Goals, centre: Array, length: float, speed: float
) -> list[np.ndarray]:
    """The configuration and the errors of the feet, at each key."""
    count = len(goals.dt)
    last = _start(tracked, robot, goals.pelvis[0], centre)
    blocks = []
    with progress.bar(total=count, label="retargeting", unit="key") as bar:
        for first in range(0, count, _BLOCK):
            keys = np.minimum(first + np.arange(_BLOCK), count - 1)
            block = jax.tree.map(operator.itemgetter(keys), goals), keys == 0
            last, played = _play_block(tracked, robot, last, block, centre, length, speed)
            blocks.append(jax.device_get(played))
            bar.update(min(_BLOCK, count - first))
    return [np.concatenate(parts)[:count] for parts in zip(*blocks, strict=True)]


@jit(static_argnums=0)
def _play_block(
    tracked: GoalFrames,
    robot: Model,
    last: Array,
    keys: tuple[Goals, Array],
    centre: Array,
    length: Array,
    speed: Array,
) -> tuple[Array, tuple[Array, Array]]:
    """Solve key after key, each from the last and within the box that the velocity limits leave around it.

    Beside the goals, the cost has `|home (q - q_home)|^2 + |steady (q - last) / dt|^2` in the hinges.
    """
    tree = robot.topology
    hinges = (np.arange(robot.nv) >= 6).astype(robot.home.dtype)
    speeds = jnp.minimum(robot.max_velocity, speed)[space.velocity_index(tree)]
    speeds = jnp.where(np.arange(robot.nq) < 7, jnp.inf, _SPEED_MARGIN * speeds)

    def advance(last: Array, key: tuple[Goals, Array]) -> tuple[Array, tuple[Array, Array]]:
        (feet, weights, body, turns, directions, dt), first = key
        loose: dict[str, Any] = {"tolerance": jnp.inf}
        tasks: list[Task] = [
            Reach(frame, pose=feet[i], pos_weight=weights[i, 0], rot_weight=weights[i, 1], **loose)
            for i, frame in enumerate(tracked.feet)
        ]
        tasks += [
            Reach(tracked.pelvis, pose=body, point=centre, pos_weight=_PELVIS / length, rot_weight=_TURN, **loose)
        ]
        tasks += [Reach(frame, quat=turns[i], weight=_TURN, **loose) for i, frame in enumerate(tracked.turned)]
        tasks += [Residual(_pointing(tracked.segments), directions, **loose)]
        tasks += [Posture(robot.home, joint_weight=hinges, weight=_HOME, priority=0)]
        tasks += [Posture(last, joint_weight=hinges, weight=jnp.where(first, 0, _STEADY / dt), priority=0)]
        reach = jnp.where(first, jnp.inf, speeds * dt)
        boxed = robot.with_limits(jnp.maximum(robot.lower, last - reach), jnp.minimum(robot.upper, last + reach))
        solution = solve(
            boxed,
            tasks,
            last,
            iterations=jnp.where(first, _FIRST_STEPS, _LATER_STEPS),
            precision=_PRECISION,
        )
        return solution.q, (solution.q, solution.errors[:2, 0])

    return jax.lax.scan(advance, last, keys)


@jit(static_argnums=0)
def _start(tracked: GoalFrames, robot: Model, body: Pose, centre: Array) -> Array:
    """Home, with the pelvis at `body`, and each hinge well inside its range so that no knee starts backwards."""
    margin = _START_MARGIN * jnp.where(jnp.isfinite(robot.upper - robot.lower), robot.upper - robot.lower, 0)
    q = jnp.clip(robot.home, robot.lower + margin, robot.upper - margin)
    base = Pose(q[:3], q[3:7])
    base = body @ Pose(-centre) @ fk(robot, q, tracked.pelvis, backend="vmap").inverse() @ base
    return jnp.concatenate([base.pos, base.quat, q[7:]])
