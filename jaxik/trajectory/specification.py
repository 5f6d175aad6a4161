"""What is asked of one trajectory, as data.

A *path* is timed afterwards, and its variables are its control points. A *motion* is a spline in time, whose duration
is a variable too. It is needed where timing and shape cannot be parted: from a moving start, or past moving obstacles.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, ArrayField, OptionalField
from jaxik.tasks import Task
from jaxik.trajectory.costs import PER_SPAN
from jaxik.trajectory.motion_limits import MotionLimits
from jaxik.trajectory.rules import Rules
from jaxik.trajectory.trajectory import Trajectory

_SPARE = 0.1  # of the comfort


@pytree
class Requirement:
    """`tasks` that count at the `progress` values given. If they have a batch axis, it has an item for each.

    Attributes:
        exact: Whether tight tolerances are met exactly, as a spline can do at one place for each control point.
    """

    tasks: tuple[Task, ...]
    progress: tuple[float, ...] = static()
    exact: bool = static(default=True)

    @staticmethod
    def between(tasks: tuple[Task, ...], first: float, last: float, spans: int) -> "Requirement":
        """Tasks that hold from one progress to another, or at just one, on a spline of so many spans."""
        count = 1 + math.ceil(round((last - first) * spans * PER_SPAN, 6))
        return Requirement(tasks, tuple(np.linspace(first, last, count).tolist()), count == 1)


@pytree
class Launch:
    """The `velocity` and `acceleration` (nq,) at the start of a motion, and its `duration` if that is given."""

    velocity: ArrayField = data(None)
    acceleration: ArrayField = data(None)
    duration: OptionalField = data()


@pytree
class Specification:
    """All that an optimum depends on, and so all that it can be differentiated by.

    Attributes:
        start, end: Configurations (nq,), or None for an end that only the requirements hold.
        launch: For a motion; None for a path.
        padding: By how much [m] the margin is widened.
        room: The most [m] that the path can be asked to keep beyond the margin, from `Rules.room`.
        spans, legs: Of the whole spline, and the parts of equally many spans whose lengths count apart.
    """

    rules: Rules
    limits: MotionLimits
    start: OptionalField = data(None)
    end: OptionalField = data(None)
    launch: Launch | None
    requirements: tuple[Requirement, ...]
    costs: tuple[Callable[[Trajectory], Array], ...]
    comfort: ArrayField = data()
    padding: ArrayField = data()
    room: ArrayField = data()
    spans: int = static()
    legs: int = static()

    @property
    def spare(self) -> Array:
        """What [m] samples keep beyond the margin, so that the path between them is likely to be free."""
        return jnp.minimum(_SPARE * self.comfort, self.room)
