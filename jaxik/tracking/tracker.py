"""`Tracker`: the batched calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.arguments import as_array, expect
from jaxik._core.batches import batch_shape, core_ranks
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import float_dtype, pytree
from jaxik._core.typing import Array, ArrayLike
from jaxik.collision.avoid import tracked
from jaxik.lanes.program import merge, select
from jaxik.model.model import as_configuration
from jaxik.solver.problem import checked, prepared
from jaxik.spatial import Pose
from jaxik.tasks import Task
from jaxik.tracking.settings import Settings
from jaxik.tracking.state import TrackerInfo, TrackerState
from jaxik.tracking.step import advance, begin
from jaxik.tracking.targets import Targets, check_velocity

Tasks = Task | Iterable[Task]


@pytree
class Tracker(Settings):
    """Follows moving targets within the joints' limits, one pure step at a time: iTaSC's simulation mode.

    It takes the tasks of `solve`, and velocity commands. Joints never wrap or restart. Batch axes broadcast across the
    model, the gains and limits, the state and the arguments of a step.

    Attributes:
        feedback: The rate (...) [1/s] at which an error decays, as `exp(-feedback t)`. 0 opens the loop.
        max_velocity: A hard bound [rad/s or m/s] on each velocity coordinate, beside the model's own: one number, an
            array (..., nv) or (..., 1), or values by joint name. None leaves the model's alone.
        max_acceleration: The same for acceleration [rad/s^2 or m/s^2]. Joints then brake in time for their position
            limits, obstacles and targets. It gives way where a limit of position or velocity leaves no choice.
        feedforward: Whether the motion of the targets, obstacles and base is estimated from the last step.
        substeps: How many parts a step has; or "auto", for more the farther it has to go, each between `min_substep`
            and `max_substep` [s] long. There are never more than 1,000.
        reiterate: Which steps are solved to convergence, whatever the feedback and the rate limits: "never", "initial"
            (the first after `init`) or "always". They end once a correction is below `precision` [rad], or after
            `iterations`.
        damping: None adapts by itself; `DLS` and `SDLS` are iTaSC's methods.
        damping_factor: Scales the adaptive damping, except in a reiteration. Tasks that always conflict settle in fewer
            corrections with less, if a `Posture` among them steadies every joint.
        joints: The names of the joints that may move; by default all.
        backend: "native", "lanes" or "vmap" to force one.

    >>> import jaxik as jk
    >>> arm = jk.robots.panda()
    >>> tracker = Tracker(arm, feedback=20.0)
    >>> state = tracker.init(arm.home, jk.Reach("panda_hand_tcp", pos=[0.4, 0.0, 0.4]))
    >>> for y in 0.0, 0.002, 0.004:
    ...     state, info = tracker.step(state, jk.Reach("panda_hand_tcp", pos=[0.4, y, 0.4]), 0.01)
    >>> bool(info.on_target)
    True
    """

    def init(
        self, q0: ArrayLike | None, tasks: Tasks, *, velocity: ArrayLike | None = None, base: Pose | None = None
    ) -> TrackerState:
        """The state at `q0` (..., nq), moving at `velocity` (..., nv), with the targets and base where they now are.

        Nothing moves yet. `q0` may be None for `model.home`, or outside the limits, to which the steps then return as
        fast as the rate limits allow. The state has the dtype of `q0`.
        """
        model = self.model
        q0 = as_configuration(model, model.home if q0 is None else q0, "q0")
        velocity = None if velocity is None else as_array(velocity, (model.nv,), "velocity")
        return _init(self, q0, velocity, self._targets(tasks, None, base))

    def step(
        self,
        state: TrackerState,
        tasks: Tasks,
        dt: ArrayLike,
        *,
        velocities: Sequence[ArrayLike | None] | None = None,
        base: Pose | None = None,
        reset: ArrayLike | None = None,
    ) -> tuple[TrackerState, TrackerInfo]:
        """The state after `dt` (...) [s], at the end of which the targets are those of `tasks`.

        A target that is not finite, or a `dt` that is not positive, holds that robot's pose and sets `info.held`.

        Args:
            tasks: Of the same kinds as at `init`.
            velocities: For each task, the velocity of its goal, in place of an estimate; or None. That is a twist
                (..., 6), linear then angular, in the axes that the goal is given in; (..., 3) will do for a position.
                For a `Posture` it is (..., nv).
            base: The pose in the world of the base that carries the model, at the step's end.
            reset: Where this (...) is true, the last targets are forgotten, so a new goal is not read as a velocity.
        """
        return _step(self, self._state(state), self._targets(tasks, velocities, base), *_timing(dt, reset))

    def run(
        self,
        state: TrackerState,
        tasks: Tasks,
        dt: ArrayLike,
        *,
        velocities: Sequence[ArrayLike | None] | None = None,
        base: Pose | None = None,
        reset: ArrayLike | None = None,
    ) -> tuple[TrackerState, TrackerInfo]:
        """`step` through a sequence, as one scan: the state and the info after each frame, along a new first axis.

        The batch axes of `tasks`, `velocities` and `base` broadcast, and the first of them is time. `dt` and `reset`
        are single values, or have time first too. Running on from `states[k]` repeats the later frames exactly.
        """
        return _run(self, self._state(state), self._targets(tasks, velocities, base), *_timing(dt, reset))

    def _state(self, state: TrackerState) -> TrackerState:
        expect(state, TrackerState, "state", "take it from tracker.init(q0, tasks), or from a step")
        if state.q.shape[-1] != self.model.nq or state.velocity.shape[-1] != self.model.nv:
            raise JaxikError(f"this state has {state.q.shape[-1]} coordinates, and was not made for {self.model}")
        return state

    def _targets(self, tasks: Tasks, velocities: Any, base: Pose | None) -> Targets:
        listed = checked(self.model, tasks)
        if not listed:
            raise JaxikError("a tracker needs at least one task; to switch one off, give it weight=0")
        if not isinstance(base, Pose | None):
            raise JaxikError(f"base must be a Pose, not {type(base).__name__}")
        if velocities is None:
            return Targets(listed, (), base)
        if isinstance(tasks, Task):
            velocities = [velocities]
        if not isinstance(velocities, list | tuple) or len(velocities) != len(listed):
            raise JaxikError(f"velocities must be a list with an array, or None, for each of the {len(listed)} tasks")
        given = tuple(None if x is None else as_array(x, (None,), "a velocity") for x in velocities)
        for task, velocity in zip(listed, given, strict=True):
            if velocity is not None:
                check_velocity(self.model, task, velocity)
        return Targets(listed, given, base)


def step_in_kernel(tracker: Tracker, state: TrackerState, tasks: Tasks, dt: Array) -> tuple[TrackerState, TrackerInfo]:
    """`Tracker.step` for one robot, as part of the caller's kernel, whose derivative would run a nested one twice."""
    return advance(*_inputs(tracker, state, tracker._targets(tasks, None, None), dt, None))


def _timing(dt: ArrayLike | None, reset: ArrayLike | None) -> tuple[Array, Array | None]:
    if dt is None:
        raise JaxikError("dt must be the step's duration in seconds, not None")
    return as_array(dt, (), "dt"), None if reset is None else as_array(reset, (), "reset")


def _floats(tree: Any, dtype: np.dtype) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), tree)


def _prepared(tracker: Tracker, targets: Targets, dtype: np.dtype) -> tuple[Tracker, Targets]:
    braking = tracker.max_acceleration is not None
    tasks = tuple(tracked(task, braking=braking) for task in prepared(tracker.model, targets.tasks, dtype))
    return _floats(tracker, dtype), Targets(tasks, *_floats((targets.velocities, targets.base), dtype))


@jit
def _init(tracker: Tracker, q: Array, velocity: Array | None, targets: Targets) -> TrackerState:
    dtype = float_dtype(q)
    tracker, targets = _prepared(tracker, targets, dtype)
    q, velocity = _floats((q, np.zeros(tracker.model.nv) if velocity is None else velocity), dtype)
    return lanes.apply(begin, tracker, q, velocity, targets, rank=(None, 1, 1, None), backend=tracker.backend)


def _advanced(tracker: Tracker, state: TrackerState, targets: Targets, dt: Array, reset: Array | None) -> Any:
    return lanes.apply(
        advance, tracker, state, targets, dt, reset, rank=(None, None, None, 0, 0), backend=tracker.backend
    )


def _inputs(tracker: Tracker, state: TrackerState, targets: Targets, dt: Array, reset: Array | None) -> tuple[Any, ...]:
    dtype = float_dtype(state.memory)
    tracker, targets = _prepared(tracker, targets, dtype)
    reset = None if reset is None else jnp.asarray(reset) != 0
    return tracker, _floats(state, dtype), targets, jnp.asarray(dt, dtype), reset


@jit
def _step(*arguments: Any) -> tuple[TrackerState, TrackerInfo]:
    return _advanced(*_inputs(*arguments))


@jit
def _run(*arguments: Any) -> tuple[TrackerState, TrackerInfo]:
    tracker, state, targets, dt, reset = _inputs(*arguments)
    structure: Any
    leaves, structure = jax.tree.flatten((targets, dt, reset))
    timed = _timed(targets, dt, reset)
    counts = sorted({len(leaf) for leaf in select(timed, leaves)})
    if not counts or len(set(counts) - {1}) > 1:
        found = f"these have {' and '.join(map(str, counts))} frames" if counts else "there is none"
        raise JaxikError(
            f"run needs one axis of time, first in the targets or in dt, but {found}; a batch of targets that do not "
            "move has the shape (1, robots, ...)"
        )
    count = min(set(counts) - {1}, default=1)
    moving = [has and len(leaf) == count for leaf, has in zip(leaves, timed, strict=True)]
    fixed = [leaf[0] if has else leaf for leaf, has, moves in zip(leaves, timed, moving, strict=True) if not moves]

    def frame(state: TrackerState, now: list[Array]) -> tuple[TrackerState, Any]:
        state, info = _advanced(tracker, state, *structure.unflatten(merge(moving, now, fixed)))
        return state, (state, info)

    frames = select(moving, leaves)
    shapes = jax.eval_shape(frame, state, [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in frames])[0]
    return jax.lax.scan(frame, jax.tree.map(lambda x, to: jnp.broadcast_to(x, to.shape), state, shapes), frames)[1]


def _timed(targets: Targets, *timing: Array) -> list[bool]:
    """For each leaf, whether its first axis is time."""
    leaves = jax.tree.leaves(targets)
    ranks = core_ranks(targets)
    axes = len(batch_shape(leaves, ranks))
    own = [np.ndim(leaf) - rank for leaf, rank in zip(leaves, ranks, strict=True)]
    return [count == axes > 0 for count in own] + [x.ndim > 0 for x in jax.tree.leaves(timing)]
