"""What a task is."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_pair
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, OptionalField, ToleranceField
from jaxik.model import Model
from jaxik.tasks.kin import Kin

# [m], [rad]: about the repeatability of an industrial arm, and well above float32's rounding at its size.
DEFAULT_TOLERANCE = (1e-4, 1e-3)

Bound: TypeAlias = Array | float | None
# `outside(frame, point, goal)`: whether a frame certainly cannot take its `point`, or its origin, to a world `goal`.
ReachTest: TypeAlias = Callable[[str, Array | None, Array], Array]


class Term(NamedTuple):
    """Rows of a task's residual that share a unit. Their length is the error that a tolerance bounds.

    Attributes:
        value: The rows (k,), which should be zero: in metres, or radians if `angular`.
        weight: One factor, or one for each row (k,), beside the task's own. None is 1, and 0 removes a row.
        inequality: The rows need only be at most zero.
    """

    value: Array
    weight: Array | None = None
    angular: bool = False
    inequality: bool = False


class Contacts(NamedTuple):
    """Rows that each depend on the pose of one frame, in the world or seen from one of several others.

    Such a task may read many frames, of which a row feels two at most. So it gives its own derivatives.

    Attributes:
        value: The rows (k,).
        wrench: Their gradients (k, 6) by the twists of their own frames, about the world's origin.
        frames: The numbers (n,) of some frames. The other fields say which of these is each row's `own` (k,), which
            are its `candidates` (k, n) for the other side, and which of those is that `other` (k,) just now.
    """

    value: Array
    wrench: Array
    frames: np.ndarray
    own: np.ndarray
    candidates: np.ndarray
    other: Array


@pytree
class Task:
    """Something asked of a configuration: what all tasks share. For one of your own, use `Residual`.

    Attributes:
        weight: A factor (...) on the residual, and so squared in the cost. None is 1; 0 removes the task.
        priority: 0 is the default. Tasks of a larger number use only the freedom that the smaller ones leave.
        tolerance: The error (...) that counts as success, in metres and radians alike; or a tuple (metres, radians).
            None is 0.1 mm and 1 mrad. With `inf` the task is a preference, which only has to settle.
    """

    weight: OptionalField = data(default=None, kw_only=True)
    priority: float = static(default=0, kw_only=True)
    tolerance: ToleranceField = data(default=None, kw_only=True, tuples=True)

    # What a kind of task overrides. The module `protocol` says what each means, and calls it for other packages.
    _preference: ClassVar[bool] = False

    def _terms(self, kin: Kin) -> list[Term]:
        raise NotImplementedError

    def _contacts(self, kin: Kin) -> Contacts | None:
        return None

    def _for_model(self, model: Model) -> Task:
        return self

    def _in_full(self) -> Task:
        return self

    def _beyond_reach(self, outside: ReachTest) -> Array | bool:
        return False

    def _tolerances(self) -> tuple[Bound, Bound]:
        if self.tolerance is None:
            return (None, None) if self._preference else DEFAULT_TOLERANCE
        return as_pair(self.tolerance)

    def _label(self) -> str:
        frame = getattr(self, "frame", None)
        return type(self).__name__ + (f'("{frame}")' if frame else "")

    def _check(self) -> None:
        """Refuse what is wrong whatever the model."""
        as_pair(self.tolerance)
        if not isinstance(self.priority, int | float | np.integer):
            raise JaxikError(f"priority must be one plain number, not {self.priority!r}: it is compiled in")


def located(kin: Kin, frame: str, point: Array | None, relative_to: str | None = None) -> Array:
    """Where a frame's `point`, or its origin for None, is."""
    pose = kin.pose(frame, relative_to)
    return pose.pos if point is None else pose.apply(jnp.asarray(point, pose.pos.dtype))
