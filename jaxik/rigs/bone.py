"""A bone, and the joints that its locks and limits amount to."""

# ruff: noqa: RUF009

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxik._core.arguments import as_finite
from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import ArrayLike, Field
from jaxik.model import Joint
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_unit

AXES = {"x": (1.0, 0.0, 0.0), "y": (0.0, 1.0, 0.0), "z": (0.0, 0.0, 1.0)}
_LEAST_STRETCH_MOBILITY = 1e-3  # iTaSC's floor under `stretch**2`, so that a bone that stretches at all can move
_PI_ROUNDING = 1e-6  # [rad] by which a limit of pi may have grown on its way through float32 or text

Floats: TypeAlias = tuple[float, ...]
Limits: TypeAlias = Mapping[str, Sequence[float] | None] | Sequence[Sequence[float] | None]


def _default(value: object) -> Any:
    """The default of a `Field`, which is of the type that it takes."""
    return value


@dataclasses.dataclass(frozen=True)
class Bone:
    """A joint at `head`, and a rigid length along its own +Y. At rest it is given in the world, in metres.

    Attributes:
        parent: The name of the bone that carries it, or None. Its head need not lie on that bone's tail.
        tail: Where it ends. Its rest frame is then the least turn from the world's +Y, rolled by `roll` [rad].
        quat, length: In place of `tail`: its rest frame, wxyz, and its length.
        lock: The axes that it cannot turn about, such as "xy", or three booleans.
        limits: `(lower, upper)` [rad] from rest, by axis, such as `{"z": (0, 2.5)}`; or three such pairs or Nones. They
            contain zero. Limits on both X and Z make a cone of four quarter ellipses. A range of no width is a lock.
        stiffness: From 0 to below 1: one number, or one for each axis. It shares out motion and costs no accuracy.
        stretch: From 0 to 1. Above 0, the length changes when a target is otherwise out of reach; bones share the
            change in proportion to `stretch**4`.
        stretch_range: The least and the greatest length, as factors of the length at rest. If it may shorten, an
            exactly straight chain with its target on its own axis does that in place of bending, as in Blender.
        connected: Whether dragging it moves its parent too. None is true if its head lies on the parent's tail.

    >>> elbow = Bone("forearm", "arm", head=(0, 0.3, 0), tail=(0, 0.55, 0), lock="xy", limits={"z": (0, 2.5)})
    >>> [(joint.name, joint.kind, joint.upper) for joint in elbow.joints]
    [('forearm', 'revolute', (2.5,))]
    """

    name: str
    parent: str | None = None
    _: dataclasses.KW_ONLY
    head: Field[Floats, ArrayLike] = _default((0.0, 0.0, 0.0))
    tail: dataclasses.InitVar[ArrayLike | None] = None
    roll: dataclasses.InitVar[float] = 0.0
    quat: Field[Floats, ArrayLike | None] = _default(None)
    length: Field[float, float | None] = _default(None)
    lock: Field[str, str | ArrayLike] = _default("")
    limits: Field[tuple[Floats | None, ...], Limits | None] = _default(None)
    stiffness: Field[Floats, ArrayLike] = _default(0.0)
    stretch: float = 0.0
    stretch_range: Field[Floats, ArrayLike] = _default((1.0, 2.0))
    connected: bool | None = None

    def __post_init__(self, tail: ArrayLike | None, roll: float) -> None:
        of = f'of bone "{self.name}"'
        head = _numbers(self.head, 3, f"the head {of}")
        quat: ArrayLike | None = self.quat
        length = self.length
        if (tail is None) == (length is None) or (tail is not None and quat is not None):
            raise JaxikError(f'bone "{self.name}" needs either tail=, or length= and quat=')
        if tail is not None:
            line = np.subtract(_numbers(tail, 3, f"the tail {of}"), head)
            length = math.hypot(*line)
            quat = rotations.between(AXES["y"], line / length) if length else None
        (length,) = _numbers(length, 1, f"the length {of}")
        if length <= 0:
            raise JaxikError(f"the length {of} must be above zero; move its tail away from its head")
        rolled = rotations.about(AXES["y"], _numbers(roll, 1, f"the roll {of}")[0])
        unrolled = _numbers(rotations.IDENTITY if quat is None else quat, 4, f"the quaternion {of}")
        quat = rotations.multiply(as_unit(unrolled, 4, f"the quaternion {of}"), rolled)
        stiffness = _numbers(self.stiffness, 3, f"the stiffness {of}", spread=True)
        if not all(0 <= x < 1 for x in stiffness):
            raise JaxikError(f"the stiffness {of} must be from 0 to below 1; to hold an axis still, lock it")
        (stretch,) = _numbers(self.stretch, 1, f"the stretch {of}")
        shortest, longest = _numbers(self.stretch_range, 2, f"the stretch range {of}")
        if not (0 <= stretch <= 1 and 0 < shortest <= 1 <= longest):
            raise JaxikError(f"the stretch {of} must be from 0 to 1, and its range must contain 1 and stay above 0")
        vars(self).update(head=head, quat=tuple(quat.tolist()), length=length, stiffness=stiffness, stretch=stretch)
        vars(self).update(lock=_lock(self.lock, of), limits=_limits(self.limits, of), stretch_range=(shortest, longest))

    @property
    def rest(self) -> Pose:
        """The world pose of its head at rest."""
        return Pose(self.head, self.quat)

    @property
    def _rest_tail(self) -> Pose:
        """The world pose of its tail at rest."""
        return self.rest @ Pose((0.0, self.length, 0.0))

    @property
    def joints(self) -> tuple[Joint, ...]:
        """What turns it, in order: a ball; or a hinge or a swing, then a twist. The first has the bone's name."""
        limits = dict(zip(AXES, self.limits, strict=True))
        stiffness = dict(zip(AXES, self.stiffness, strict=True))
        free = "".join(axis for axis in AXES if axis not in self.lock and limits[axis] != (0, 0))
        if free == "xyz" and not any(self.limits):
            return (Joint(self.name, "ball", mobility=[1 - x for x in self.stiffness]),)

        def joint(name: str, axes: str) -> Joint:
            lower, upper = zip(*(limits[axis] or (-math.inf, math.inf) for axis in axes), strict=True)
            kind, axis = ("swing", "y") if axes == "xz" else ("revolute", axes)
            return Joint(name, kind, AXES[axis], lower, upper, mobility=[1 - stiffness[axis] for axis in axes])

        bending = free.replace("y", "")
        twisting = "y" if "y" in free else ""
        groups = [axes for axes in (bending, twisting) if axes]
        return tuple(map(joint, (self.name, f"{self.name}.twist"), groups))

    @property
    def _slide(self) -> Joint | None:
        """The joint that changes its length, if it stretches."""
        if not self.stretch:
            return None
        lower, upper = (self.length * (factor - 1) for factor in self.stretch_range)
        mobility = max(self.stretch**2, _LEAST_STRETCH_MOBILITY)
        return Joint(f"{self.name}.stretch", "prismatic", AXES["y"], lower, upper, mobility=mobility, reserve=True)

    def with_twist(
        self, name: str, limits: Sequence[float] = (-math.pi / 2, math.pi / 2), at: float = 0.5
    ) -> tuple[Bone, Bone]:
        """This bone cut in two at the fraction `at`, as for a forearm that turns the hand but not the elbow.

        The near part bends as before, but no longer twists. The far part, called `name`, only twists, within `limits`.
        """
        (at,) = _numbers(at, 1, f'the cut of bone "{self.name}"')
        if not 0 < at < 1:
            raise JaxikError(f'bone "{self.name}" can be cut only between 0 and 1, not at {at}')
        near = dataclasses.replace(self, length=at * self.length, lock=self.lock + "y")
        far = dataclasses.replace(
            self,
            name=name,
            parent=self.name,
            head=near._rest_tail.pos,
            length=self.length - near.length,
            lock="xz",
            limits={"y": limits},
            connected=None,
        )
        return near, far


def _numbers(value: ArrayLike, count: int, what: str, *, spread: bool = False) -> Floats:
    """`count` finite floats; with `spread`, one number stands for them all."""
    refuse_traced(value, what, "build the rig first, then trace rig.model.with_geometry or with_limits")
    numbers = as_finite(value, (), what)
    if numbers.shape != (count,) and (numbers.ndim or not (spread or count == 1)):
        raise JaxikError(f"{what} needs {count} numbers, not {value!r:.80}")
    return tuple(np.broadcast_to(numbers + 0.0, count).tolist())


def _lock(lock: str | ArrayLike, of: str) -> str:
    if not isinstance(lock, str):
        flags = _numbers(lock, 3, f"the lock {of}", spread=True)
        return "".join(axis for axis, locked in zip(AXES, flags, strict=True) if locked)
    if others := set(lock.lower()) - set(AXES):
        raise JaxikError(f"the lock {of}: {unknown('axis', min(others), AXES)}")
    return "".join(axis for axis in AXES if axis in lock.lower())


def _limits(limits: Limits | None, of: str) -> tuple[Floats | None, ...]:
    if limits is None or isinstance(limits, Mapping):
        by_axis = {str(axis).lower(): pair for axis, pair in (limits or {}).items()}
        if others := set(by_axis) - set(AXES):
            raise JaxikError(f"the limits {of}: {unknown('axis', min(others), AXES)}")
        limits = [by_axis.get(axis) for axis in AXES]
    if not isinstance(limits, list | tuple | np.ndarray) or len(limits) != 3:
        raise JaxikError(f'give the limits {of} by axis, such as {{"z": (0, 2.5)}}')
    pairs = tuple(None if pair is None else _numbers(pair, 2, f"a limit {of}") for pair in limits)
    for lower, upper in filter(None, pairs):
        if not -math.pi - _PI_ROUNDING <= lower <= 0 <= upper <= math.pi + _PI_ROUNDING:
            raise JaxikError(f"the limits {of}, {(lower, upper)}, must contain 0 and lie within pi; they are radians")
    return pairs
