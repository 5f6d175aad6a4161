"""The costs that the planner minimises, for your own optax loop. Each takes a `Trajectory` and gives a cost (...).

All but `torque` depend on the path alone, not on its timing. `trajectory.timed(...)` can be differentiated too.
"""

from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array, ArrayLike
from jaxik.collision import Body, distances
from jaxik.collision.obstacles import Obstacles
from jaxik.dynamics import Payload, inverse_dynamics
from jaxik.model import Model
from jaxik.solver import cost
from jaxik.tasks import Task
from jaxik.trajectory import spline
from jaxik.trajectory.trajectory import Trajectory

__all__ = ["bending", "jerk", "limits", "proximity", "stretching", "tasks", "torque"]

PER_SPAN = 3  # samples between two control points; few will do, since the verdict checks what lies between
_OFF_ZERO = 1e-12  # keeps the derivative of a path that goes nowhere finite


def stretching(trajectory: Trajectory) -> Array:
    """How long the control polygon is [rad or m]: the root mean square of its slope, so even spacing costs least.

    For its `n` steps `d` it is `sqrt(n sum(|d|^2))`.
    """
    steps = jnp.diff(trajectory.points, axis=-2)
    return jnp.sqrt(steps.shape[-2] * (steps**2).sum((-2, -1)) + _OFF_ZERO)


def bending(trajectory: Trajectory) -> Array:
    """The mean square of the path's second derivative by progress [rad^2 or m^2].

    For `n` spans, and the second differences `b` of the control points, it is `n^3 sum(|b|^2)`.
    """
    bends = jnp.diff(trajectory.points, 2, axis=-2)
    return (bends.shape[-2] + 1) ** 3 * (bends**2).sum((-2, -1))


def jerk(trajectory: Trajectory) -> Array:
    """The mean square of the path's third derivative by progress: the jerk, were it run steadily in one second.

    For `n` spans, and the changes `c` of the control points' second differences, it is `n^5 sum(|c|^2)`.
    """
    bends = jnp.diff(trajectory.points, 2, axis=-2)
    changes = jnp.diff(bends, axis=-2, prepend=0, append=0)
    return float(changes.shape[-2]) ** 5 * (changes**2).sum((-2, -1))


def torque(model: Model, trajectory: Trajectory, payload: Payload | Sequence[Payload] | None = None) -> Array:
    """The mean over time of the joints' squared efforts [N^2 m^2 or N^2], with the trajectory's own timing."""
    unit = trajectory.stretched(1.0).sample(_midpoints(trajectory))
    q, velocity, acceleration = (jnp.moveaxis(x, -2, 0) for x in unit[1:])
    duration = trajectory.duration[None, ..., None]
    efforts = inverse_dynamics(model, q, velocity / duration, acceleration / duration**2, payload=payload)
    return (efforts**2).sum(-1).mean(0)


def proximity(
    model: Model,
    trajectory: Trajectory,
    body: Body,
    scene: Obstacles = None,
    *,
    within: ArrayLike = 0.02,
) -> Array:
    """How far the body comes `within` [m] of the scene and of itself: the mean along the path of the squares [m^2]."""
    found = distances(model, samples(trajectory), body, scene, cutoff=within)
    return (jnp.subtract(*jnp.broadcast_arrays(jnp.asarray(within)[..., None], found)) ** 2).sum(-1).mean(0)


def limits(model: Model, trajectory: Trajectory) -> Array:
    """The mean square [rad^2 or m^2] by which the control points pass the joint limits. At zero the path keeps them."""
    points, lower, upper = jnp.broadcast_arrays(trajectory.points, model.lower[..., None, :], model.upper[..., None, :])
    return ((points - jnp.clip(points, lower, upper)) ** 2).sum(-1).mean(-1)


def tasks(model: Model, trajectory: Trajectory, tasks: Task | Iterable[Task]) -> Array:
    """The mean of `jaxik.cost` along the path."""
    return cost(model, samples(trajectory), tasks).mean(0)


def samples(trajectory: Trajectory) -> Array:
    """The configurations (m, ..., nq) at which costs are taken. The path's axis leads, so that batches broadcast."""
    return jnp.moveaxis(trajectory.path(_midpoints(trajectory)), -2, 0)


def _midpoints(trajectory: Trajectory) -> np.ndarray:
    return spline.midpoints((trajectory.points.shape[-2] - 1) * PER_SPAN)
