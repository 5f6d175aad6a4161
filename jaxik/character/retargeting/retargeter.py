"""Playing a biped's motion on a robot: live, or whole clips."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import jax
import numpy as np

from jaxik._core.arguments import as_array, concrete, expect, is_traced
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik._core.typing import AnyArray, Array, ArrayLike
from jaxik.character.retargeting import live, pacing, playing, report
from jaxik.character.retargeting.live import RetargeterState
from jaxik.character.retargeting.report import Report
from jaxik.character.retargeting.sample import SUPPORTS
from jaxik.character.retargeting.source import Reading, Source, read
from jaxik.character.retargeting.stepping import Outcome
from jaxik.character.retargeting.target import Target, measured
from jaxik.character.skeleton.anatomy import Roles
from jaxik.character.skeleton.legs import Leg
from jaxik.kinematics.keys import velocities
from jaxik.model import Model
from jaxik.model.clip import Clip
from jaxik.model.model import as_configuration
from jaxik.spatial import Pose
from jaxik.tasks import Task

Tasks = Task | Sequence[Task]

_UNLIMITED = 1e6  # [rad/s]
_ROUNDS = 3  # of slowing. The second and third mend what the new keys show


@dataclasses.dataclass(frozen=True)
class Retargeted:
    """A clip on a robot.

    Attributes:
        clip: The robot's motion, on a floor through the origin. Its model has a floating base.
        names: The robot's frame for each of the source's bones that was used.
        scale: The robot's metres for each of the source's units, from the lengths of their legs.
        feet, contacts: The frames of the left and right foot, and when (keys, 2) they are planted: flat and still.
        errors: How far (keys, 2) [m] each foot is from its path. Planted, that is only what the limits forced.
        supports: When (keys,) each of "left_foot", "right_foot", "left_hand", "right_hand", "left_knee", "right_knee"
            and "seat" bears on the floor. A foot also does while it rolls on its heel or toes.
        source_times: The time (keys,) [s] of the source that each key shows, which is its own unless it was slowed.
        report: How good the result is.
    """

    clip: Clip
    names: dict[str, str]
    scale: float
    feet: tuple[str, ...]
    contacts: np.ndarray
    errors: AnyArray
    supports: dict[str, np.ndarray]
    source_times: np.ndarray
    report: Report


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Retargeter:
    """Plays a biped's motion on a humanoid robot or another rig. Make it with `Retargeter.of`.

    Steps scale with the legs, and limbs keep their directions. What bears on the floor does not slip, nothing passes
    through the floor or the robot, and every key is within the joints' limits of position and velocity.

    Attributes:
        robot: The robot, with a floating base.
    """

    robot: Model
    _reading: Reading
    _target: Target
    _roles: Roles
    _legs: Sequence[Leg] | None
    _up: str | ArrayLike | None

    @staticmethod
    @outside_jit("make it first; its step may be traced")
    def of(
        source: Clip | Model,
        robot: Model,
        names: Mapping[str, str] | None = None,
        *,
        legs: Sequence[Leg] | None = None,
        up: str | ArrayLike | None = None,
        ankle_height: float | None = None,
        max_velocity: float = 15.0,
        collisions: bool = True,
    ) -> Retargeter:
        """Find the parts of both bipeds and measure the robot, outside `jit`.

        Args:
            source: The skeleton, in any units and axes. For `step`, a clip in which it stands or walks shows its floor
                and its soles. A bare model is taken to rest with flat feet, and to move on a floor through the origin.
            robot: A robot that stands along z at home, or a rig with ball joints in any axes.
            names: The robot's frame for some of the source's bones, in place of those found from the two shapes. A bone
                that is no hip, knee, ankle, shoulder, elbow, wrist, pelvis or chest passes on its rotation.
            legs, up: Of the source, as for `Feet.of`.
            ankle_height: Of the robot's ankle frames over its soles [m]; by default from its shapes.
            max_velocity: A bound [rad/s] on every joint, beside the robot's own.
            collisions: Whether the robot's collision shapes are kept out of each other and of the floor.
        """
        expect(robot, Model, "the robot", "give the clip first")
        _require_values()
        if is_traced(robot, ankle_height, max_velocity):
            raise JaxikError("retargeting has no derivative by the robot or its settings; stop their gradients")
        if not max_velocity > 0 or not (ankle_height is None or 0 <= ankle_height < np.inf):
            raise JaxikError("max_velocity must be above zero, and ankle_height finite and not negative")
        robot = robot if "free" in robot.topology.kinds else robot.with_floating_base()
        tree = robot.topology
        if tree.kinds[next(iter(tree.slots.values())).frame] != "free":
            raise JaxikError(f'"{robot.name}" must have one floating base, which comes before its other joints')
        clip = Clip(source, [0.0, 1.0], np.stack([source.home] * 2)) if isinstance(source, Model) else source
        found = _quietly_read(clip, (), legs, up).roles if names else {}
        named: Roles = {}
        for name, frame in (names or {}).items():
            bone = clip.model.topology.index(name)
            own = [role for role in found if found[role] == bone and role != "head"]
            named |= dict.fromkeys(own or [f"bone {name}"], tree.index(frame))
        target, roles = measured(robot, named, ankle_height, max_velocity, collisions)
        reading = _quietly_read(clip, target.layout.roles, legs, up)
        if isinstance(source, Model):
            reading = reading._replace(source=reading.source._replace(floor=Pose(quat=reading.source.floor.quat)))
        return Retargeter(robot, reading, target, roles, legs, up)

    def init(self, q: ArrayLike, tasks: Tasks = ()) -> RetargeterState:
        """The state before the source's first configuration `q` (nq,). The step to it is solved to convergence."""
        return live.init(*self._live(q), _listed(tasks))

    def step(
        self,
        state: RetargeterState,
        q: ArrayLike,
        dt: ArrayLike,
        tasks: Tasks = (),
        *,
        contact: ArrayLike | None = None,
    ) -> tuple[RetargeterState, Array]:
        """One live frame: the next state, and the robot's configuration for the source's `q` (nq,), `dt` [s] later.

        It works under `jit`, `vmap`, `scan` and `grad`. Input that is not finite, or a `dt` that is not positive, holds
        the pose.

        Args:
            tasks: Your own, of the same kinds as at `init`, in a world with z up. At priority 0 they pull by weight,
                against 1 for a radian of an arm's direction and 80 for a leg's length of a planted foot's position.
            contact: Your own flags (2,) for the left and right foot; by default one that is low and slow is in contact.
        """
        expect(state, RetargeterState, "state", "take it from retargeter.init(q), or from a step")
        flags = None if contact is None else as_array(contact, (2,), "contact")
        return live.step(*self._live(q), _listed(tasks), state, as_array(dt, (), "dt"), flags)

    @overload
    def run(self, clips: Clip, tasks: Any = (), *, contacts: Any = None, slow: bool = False) -> Retargeted: ...

    @overload
    def run(
        self, clips: Sequence[Clip], tasks: Any = (), *, contacts: Any = None, slow: bool = False
    ) -> list[Retargeted]: ...

    @outside_jit("inside jit, use its init and step")
    def run(
        self,
        clips: Clip | Sequence[Clip],
        tasks: Tasks | Callable[[Array], Tasks] = (),
        *,
        contacts: Any = None,
        slow: bool = False,
    ) -> Retargeted | list[Retargeted]:
        """Play a clip, or a list of them side by side, outside `jit`. A poor result gives a warning.

        Each is calibrated by itself, so they may differ in length, rate and even skeleton. Unlike `step`, it sees each
        contact coming.

        `grad` and `jvp` give the derivatives of a result's clip, errors and report by a clip's `q` and by the tasks.
        They pass through the calibration, and hold for the contacts that were found.

        Args:
            tasks: As for `step`; or a function, which is traced, from the clip's time [s] to them.
            contacts: Your own labels (keys, legs) for the feet, as for `Feet.of`; for a list of clips, a list of them.
            slow: Slow those parts of a clip that are too fast for the joints. It gains keys, at the same rate.
        """
        _require_values()
        single = not isinstance(clips, Sequence)
        clips = clips if isinstance(clips, Sequence) else [clips]
        labels = [contacts] * len(clips) if single or contacts is None else contacts
        if len(labels) != len(clips):
            raise JaxikError(f"contacts must be a list with labels, or None, for each of the {len(clips)} clips")
        readings = [reading_of(self, clip, own) for clip, own in zip(clips, labels, strict=True)]
        results = played(self, readings, tasks, slow=slow)
        for result in results:
            if result.report.problems:
                message = f'"{result.clip.name}" is retargeted poorly: {"; ".join(result.report.problems)}'
                warnings.warn(message, JaxikWarning, stacklevel=3)
        return results[0] if single else results

    def _live(self, q: ArrayLike) -> tuple[Target, Source, Model, AnyArray]:
        model = self._reading.clip.model
        q = as_configuration(model, q)
        if q.ndim != 1:
            raise JaxikError(f"a retargeter steps one configuration, not {q.shape}; use jax.vmap for a batch")
        return self._target, self._reading.source, model, q

    def __repr__(self) -> str:
        return f"Retargeter({self._reading.clip.model.name!r} onto {self.robot.name!r})"


def _require_values() -> None:
    """Refuse to go on under `jit`, where not even a constant's value is known."""
    if is_traced(jax.device_put(0.0)):
        raise JaxikError("a retargeter is made and run outside jit, and compiles its own work; inside, use its step")


def _quietly_read(*arguments: Any) -> Reading:
    """`read`, without the warnings that `run` gives for the same clip."""
    with warnings.catch_warnings(action="ignore", category=JaxikWarning):
        return read(*arguments)


def reading_of(retargeter: Retargeter, clip: Clip, labels: ArrayLike | None = None) -> Reading:
    """A clip, calibrated for `played`. This is where a bad one is refused."""
    return read(clip, retargeter._target.layout.roles, retargeter._legs, retargeter._up, labels)


def played(retargeter: Retargeter, readings: Sequence[Reading], tasks: Any = (), *, slow: bool) -> list[Retargeted]:
    """`Retargeter.run`, without its warnings."""
    target = retargeter._target
    extra = tasks if callable(tasks) else _listed(tasks)
    unlimited = dataclasses.replace(target, speeds=np.maximum(target.speeds, _UNLIMITED))
    takes = [playing.Take(x.times, x.times, x.samples) for x in readings]
    outcomes = playing.play(target, takes, extra)

    def demand(take: playing.Take, outcome: Outcome) -> np.ndarray:
        speeds = abs(velocities(target.model, take.times, concrete(outcome.q)))
        return (speeds / np.where(target.speeds > 0, target.speeds, np.inf)).max(-1)

    for _ in range(_ROUNDS * slow):
        hurried = [i for i, take in enumerate(takes) if demand(take, outcomes[i]).max() > report.AT_SPEED]
        if any(is_traced(outcomes[i]) for i in hurried):
            raise JaxikError("slowing changes the number of keys, and so has no derivative; leave out slow=")
        for i, free in zip(hurried, playing.play(unlimited, [takes[i] for i in hurried], extra), strict=True):
            times, shown = pacing.paced(takes[i].times, demand(takes[i], free))
            shown = np.interp(shown, takes[i].times, takes[i].shown)
            takes[i] = playing.Take(times, shown, pacing.resampled(readings[i].times, readings[i].samples, shown))
        for i, outcome in zip(hurried, playing.play(target, [takes[i] for i in hurried], extra), strict=True):
            outcomes[i] = outcome
    return [_result(retargeter, *each) for each in zip(readings, takes, outcomes, strict=True)]


def _result(retargeter: Retargeter, reading: Reading, take: playing.Take, outcome: Outcome) -> Retargeted:
    robot = retargeter.robot
    target = retargeter._target
    frames = retargeter._roles
    bones = reading.clip.model.frames
    used = [role for role in reading.roles if role in frames and not role.endswith("_hand")]
    return Retargeted(
        clip=Clip(robot, take.times, outcome.q, reading.clip.name),
        names={bones[reading.roles[role]]: robot.frames[frames[role]] for role in used},
        scale=float(target.length / reading.source.length),
        feet=target.layout.feet,
        contacts=concrete(outcome.flat) >= 1,
        errors=outcome.errors,
        supports=dict(zip(SUPPORTS, concrete(take.samples.grip).T >= 1, strict=True)),
        source_times=take.shown,
        report=report.assess(target, take.times, take.samples, outcome),
    )


def _listed(tasks: Tasks) -> tuple[Task, ...]:
    return (tasks,) if isinstance(tasks, Task) else tuple(tasks)
