"""Moving a tool at a steady speed along its path, as for welding, gluing or painting."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import replace
from jaxik._core.typing import Array
from jaxik.kinematics.functions import fk
from jaxik.model import Model
from jaxik.solver import Status
from jaxik.spatial import rotations
from jaxik.tasks import Reach, Task
from jaxik.trajectory import quaternions, time_laws
from jaxik.trajectory.spline import Spline
from jaxik.trajectory.trajectory import Trajectory, timing_grid
from jaxik.trajectory.verdict import Verdict, failed

_STEADY = 0.02  # of its speed, within which a tool counts as holding it
_SLOWEST = 1e-6  # [m] per unit of progress, so that a tool that stands still sets no limit


def rates(model: Model, tasks: tuple[Task, ...], path: Spline, speed: Array) -> Array:
    """The rates of progress `speed / |dp/ds|` (cells + 1,) at which the tool's point `p` moves at that speed."""
    tool = next((task for task in tasks if isinstance(task, Reach) and task.pos is not None), None)
    if tool is None:
        raise JaxikError("speed= is that of a tool; put a Reach with a position among the tasks")
    point = jnp.zeros(3, speed.dtype) if tool.point is None else tool.point.reshape(-1, 3)[0]

    def positions(q: Array) -> Array:
        pose = fk(model, q, tool.frame)
        pose = pose if tool.relative_to is None else fk(model, q, tool.relative_to).inverse() @ pose
        return pose.apply(point[None])

    s = timing_grid(quaternions.places_in(model), path)
    _, slope = jax.jvp(positions, (path.at(s),), (path.at(s, 1),))
    return speed / jnp.maximum(rotations.norm(slope), _SLOWEST)


def judged(trajectory: Trajectory, rates: Array, verdict: Verdict) -> Verdict:
    """A success overruled if the tool never reaches its speed, or loses it between speeding up and braking."""
    ticks = np.linspace(0, 1, 2 * len(rates), dtype=rates.dtype)
    t = jax.lax.stop_gradient(ticks * trajectory.duration)
    s, rate, _ = jax.lax.stop_gradient(time_laws.progress(trajectory.rates, trajectory.easing, t))
    share = rate / jnp.interp(s, np.linspace(0, 1, len(rates), dtype=rates.dtype), rates)
    steady = share >= 1 - _STEADY
    between = (jnp.cumsum(steady) > 0) & (jnp.cumsum(steady[::-1])[::-1] > 0)
    at = jnp.where(steady.any(), jnp.where(between, abs(share - 1), -1).argmax(), share.argmax())
    lost = verdict.success & (abs(share[at] - 1) > _STEADY)
    return replace(failed(verdict, lost, Status.RATE_LIMIT, s[at]), time=jnp.where(lost, t[at], verdict.time))
