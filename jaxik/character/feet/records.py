"""What foot placement takes, reports and remembers for one frame."""

from __future__ import annotations

import dataclasses
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxik._core.batches import Record
from jaxik._core.pytrees import choose, data, pytree, replace
from jaxik._core.typing import Array, ArrayField, Field, OptionalField
from jaxik.character.feet import foot_motion
from jaxik.character.feet.foot_motion import FootState
from jaxik.character.feet.gait import GaitSample
from jaxik.character.feet.lower_body import LowerBody
from jaxik.solver import Status
from jaxik.spatial import Pose, rotations

T = TypeVar("T")

AGE_CYCLE = 6  # frames, which every trace interval divides


@pytree
class Frame:
    """The inputs of `Feet.step`."""

    q: ArrayField = data(None)
    dt: ArrayField = data()
    time: OptionalField = data()
    contact: OptionalField = data(None)
    placement: Field[Pose, Pose | None] = dataclasses.field()  # `Feet.step` fills in its default
    playback: ArrayField = data()
    scale: ArrayField = data()
    alpha: ArrayField = data()
    grounded: ArrayField = data()


@pytree
class FeetInfo(Record):
    """What foot placement did at full weight, in the world, for any viewer.

    Attributes:
        contact, locked, phase: For each leg (legs,). The phase runs from 0 to 1 between touchdowns.
        status: `SUCCESS` where the ankle is within 5 mm of its goal, else `OUT_OF_REACH`; or `INVALID`.
        goal: The ankles' goals (legs, 3).
        joints: Hip, knee, ankle and ball as solved (legs, 4, 3).
        rays: The start and end (legs, 5, 2, 3) of the rays under heel, ball and tip, then under the foothold's heel
            and ball.
        hits, found: Their ground points (legs, 5, 3), and whether there was any.
        pelvis, drop: How far the pelvis was raised over its placement, and how far below the ground's level that is.
        alpha: The weight that was applied.
    """

    contact: ArrayField = data(None)
    locked: ArrayField = data(None)
    phase: ArrayField = data(None, whole=True)
    status: ArrayField = data(None, whole=True)
    goal: ArrayField = data(None, 3)
    joints: ArrayField = data(None, 4, 3)
    rays: ArrayField = data(None, 5, 2, 3)
    hits: ArrayField = data(None, 5, 3)
    found: ArrayField = data(None, 5)
    pelvis: ArrayField = data()
    drop: ArrayField = data()
    alpha: ArrayField = data()

    def _unless(self, valid: Array) -> FeetInfo:
        """Itself if `valid`, else zeros with the status `INVALID`."""
        blank = jax.tree.map(jnp.zeros_like, self)
        return choose(valid, self, replace(blank, status=blank.status + int(Status.INVALID)))


class State(NamedTuple):
    """A character's state, in the ground frame.

    Attributes:
        age: The frames seen: 0, 1, and from 2 on in a cycle of `AGE_CYCLE`.
        centre, slope: The ground under the body: a point (3,), and its smoothed slope (2,).
        height, rate: How far the pelvis is raised, and how fast that changes.
        weight: The layer's own weight, which fades in a fall.
        balls: The animated ball joints (legs, 3), without the clip's corrections.
    """

    age: Array
    placement: Pose
    centre: Array
    body_speed: Array
    slope: Array
    height: Array
    rate: Array
    weight: Array
    balls: Array
    feet: FootState


def blank(legs: int, dtype: np.dtype) -> State:
    """The state before the first frame."""

    def zeros(*shape: int, dtype: DTypeLike = dtype) -> Any:
        return np.zeros(shape, dtype)

    return State(
        age=zeros(dtype=np.int32),
        placement=Pose(zeros(3), rotations.IDENTITY.astype(dtype)),
        centre=zeros(3),
        body_speed=zeros(),
        slope=zeros(2),
        height=zeros(),
        rate=zeros(),
        weight=zeros(),
        balls=zeros(legs, 3),
        feet=foot_motion.blank(legs, dtype),
    )


class Key(NamedTuple):
    """What the trace through a whole clip reads of one key."""

    placement: Pose
    now: LowerBody
    sample: GaitSample
    dt: Array


def pack(record: State | Key, xp: ModuleType) -> Array:
    """A record as one array. XLA compiles a loop's every array apart, and each adds to the cost of a call."""
    return xp.concatenate([xp.ravel(x).astype(record.placement.pos.dtype) for x in jax.tree.leaves(record)])


def unpack(array: Array, legs: int) -> State:
    """The inverse of `pack`, for a state."""
    return _unpacked(array, blank(legs, array.dtype))


def unpack_key(array: Array, legs: int) -> Key:
    """The inverse of `pack`, for a key."""

    def zeros(*shape: int) -> Any:
        return np.zeros(shape, array.dtype)

    pose = Pose(zeros(3), zeros(4))
    body = LowerBody(Pose(zeros(legs, 4, 3), zeros(legs, 4, 4)), pose, pose)
    vectors = (zeros(legs, width) for width in (3, 3, 4, 3, 3))
    return _unpacked(array, Key(pose, body, GaitSample(zeros(legs) > 0, zeros(legs), zeros(legs), *vectors), zeros()))


def _unpacked(array: Array, like: T) -> T:
    leaves, structure = jax.tree.flatten(like)
    parts = jnp.split(array, np.cumsum([x.size for x in leaves])[:-1])
    restored = [part.reshape(leaf.shape).astype(leaf.dtype) for part, leaf in zip(parts, leaves, strict=True)]
    return jax.tree.unflatten(structure, restored)
