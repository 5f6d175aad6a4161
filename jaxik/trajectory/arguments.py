"""Checking the arguments that `optimize` and `plan` share."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_finite, expect
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import replace
from jaxik._core.typing import Array, ArrayLike
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.trajectory import quaternions
from jaxik.trajectory.rules import Rules
from jaxik.trajectory.specification import Launch
from jaxik.trajectory.trajectory import Trajectory

Cost = Callable[[Trajectory], Array]

_ON_LIMIT = 8  # [eps]: a limit that a caller rounded, and that `limits.inward` moved by 2 more, is within this


def check_counts(**counts: tuple[Any, int]) -> None:
    """Refuse any of these numbers that is not whole, or is below its least."""
    for name, (count, least) in counts.items():
        if not isinstance(count, int | np.integer) or count < least:
            raise JaxikError(f"{name} must be a whole number, at least {least}")


def check_optimizer(optimizer: Any) -> None:
    """Refuse what is neither None nor from optax."""
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise JaxikError("optimizer must be an optax optimiser, such as optax.adam(0.05)")


def as_costs(costs: Cost | Sequence[Cost]) -> tuple[Cost, ...]:
    """The user's costs, as pytrees."""
    costs = [costs] if callable(costs) else costs
    if not all(map(callable, costs)):
        raise JaxikError("each of costs must be a function from a Trajectory to a number")
    return tuple(cost if isinstance(cost, jax.tree_util.Partial) else jax.tree_util.Partial(cost) for cost in costs)


def as_trajectory(model: Model, trajectory: Trajectory, what: str) -> Trajectory:
    """A trajectory of this model's."""
    expect(trajectory, Trajectory, what, "pass plan.trajectory, or Trajectory.through(waypoints)")
    as_array(trajectory.points, (None, model.nq), f'a trajectory for model "{model.name}"')
    return replace(trajectory, quaternions=quaternions.places_in(model))


def as_launch(
    rules: Rules, velocity: ArrayLike | None, acceleration: ArrayLike | None, duration: ArrayLike | str | None
) -> Launch | None:
    """How a motion starts, or None if a path will do."""
    model = rules.model
    if velocity is None and acceleration is None and duration is None and not rules.moving:
        return None
    if model.nq != model.nv:
        raise JaxikError(
            "ball and free joints can move only from rest, among still obstacles, and with no duration given; "
            "lock them with model.lock, or use Trajectory.stretched for the duration"
        )
    if isinstance(duration, str) and duration != "shortest":
        raise JaxikError(f'duration must be a time in seconds, or "shortest", not "{duration}"')
    given = (
        None if duration is None or isinstance(duration, str) else as_finite(duration, (), "duration", positive=True)
    )
    rates = (("start_velocity", velocity), ("start_acceleration", acceleration))
    first, second = (np.zeros(model.nv) if x is None else as_array(x, (model.nv,), what) for what, x in rates)
    return Launch(first, second, given)


def snapped(model: Model, q: Array) -> Array:
    """Configurations (..., nq) with unit quaternions, and just inside a limit that they lie on but for rounding."""
    inside = jnp.clip(*jnp.broadcast_arrays(q, *space.bounds(model, q.dtype)))
    rounded = abs(inside - q) <= _ON_LIMIT * jnp.finfo(q.dtype).eps * jnp.maximum(abs(q), 1)
    shift = jax.lax.stop_gradient(jnp.where(rounded, inside - q, 0))
    return quaternions.unit(quaternions.places_in(model), q + shift)
