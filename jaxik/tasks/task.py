"""What a task is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_pair
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array
from jaxik.model import Model
from jaxik.tasks.kin import Kin

DEFAULT_TOLERANCE = (1e-4, 1e-3)  # [m], [rad]


class Term(NamedTuple):
    """Rows of a task's residual that share a unit. Their length is the error that a tolerance bounds.

    Attributes:
        value: The rows (k,), which should be zero: in metres, or radians if `angular`.
        weight: One factor, or one for each row (k,), beside the task's own. None is 1, and 0 removes a row.
        inequality: The rows need only be at most zero.
    """

    value: Array
    weight: Array = None
    angular: bool = False
    inequality: bool = False


@pytree
class Task:
    """Something asked of a configuration: what all tasks share. For one of your own, use `Residual`.

    Attributes:
        weight: A factor (...) on the residual, and so squared in the cost. None is 1; 0 removes the task.
        priority: 0 is the default. Tasks of a larger number use only the freedom that the smaller ones leave.
        tolerance: The error (...) that counts as success, in metres and radians alike; or a tuple (metres, radians).
            None is 0.1 mm and 1 mrad. With `inf` the task is a preference, which only has to settle.
    """

    weight: Array = data(default=None, kw_only=True)
    priority: float = static(default=0, kw_only=True)
    tolerance: Any = data(default=None, kw_only=True, tuples=True)

    _preference: ClassVar[bool] = False  # whether it has no tolerance by default

    def _terms(self, kin: Kin) -> list[Term]:
        """The residual at the configuration that `kin` shows. Weights must not depend on that."""
        raise NotImplementedError

    def _for_model(self, model: Model) -> Task:
        """This task, still batched, checked against `model` and in the form that `_terms` expects."""
        return self

    def _beyond_reach(self, outside: Callable[[str, Array, Array], Array]) -> Array:
        """Whether it certainly cannot be met, given the test `outside(frame, local point or None, world goal)`."""
        return False

    def _tolerances(self) -> tuple[Any, Any]:
        """The bounds on the linear and the angular error; None where there is none."""
        if self.tolerance is None:
            return (None, None) if self._preference else DEFAULT_TOLERANCE
        return as_pair(self.tolerance)

    def _label(self) -> str:
        """Its name in a report."""
        frame = getattr(self, "frame", None)
        return type(self).__name__ + (f'("{frame}")' if frame else "")

    def _check(self) -> None:
        """Refuse what is wrong whatever the model."""
        as_pair(self.tolerance)
        if not isinstance(self.priority, int | float | np.integer):
            raise JaxikError(f"priority must be one plain number, not {self.priority!r}: it is compiled in")


def per_axis(weight: Any, what: str) -> Array:
    """A weight that is one number, or ends in an axis of 3."""
    return weight if weight is None or np.ndim(weight) == 0 else as_array(weight, (3,), what)


def located(kin: Kin, frame: str, point: Array, relative_to: str | None = None) -> Array:
    """Where a frame's `point`, or its origin for None, is."""
    pose = kin.pose(frame, relative_to)
    return pose.pos if point is None else pose.apply(jnp.asarray(point, pose.pos.dtype))
