"""The continuous collision check: the least clearance along a whole path, proven between samples too.

A distance `d` measured at one place stays above a floor for as long as it takes to travel `d - floor` at the speed that
`collision.sweeps` bounds, and the next measurement can wait until then.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.collision import proximity, queries, sweeps
from jaxik.collision.body import Body
from jaxik.collision.clusters import clustered
from jaxik.collision.moving import Moving, closing_speed, scene_at
from jaxik.collision.obstacles import Scene
from jaxik.collision.queries import Contact
from jaxik.model import Model
from jaxik.trajectory import quaternions, spline, time_laws
from jaxik.trajectory.rules import Rules
from jaxik.trajectory.trajectory import Trajectory, spline_of

ACCURACY = 5e-4  # [m], by which the true least clearance may lie below the one reported
ROUNDING = 1e-5  # [m], which a distance must have to spare for float32's rounding

_CELLS = 128  # at least, along a path; they are checked side by side, one to a lane
_TIMED_CELLS = 2048  # in time, where those only approximate the motion: to a sixteenth of `acceleration dt^2`
_SURVEYED = 3  # one in so many is measured first, so that the others need look no farther than that
_STEPS = 4000  # at most, on one cell, so that a path which grazes its margin ends as unproven
_SLOWEST = 1e-9  # [m] per cell, so that a part that does not move divides nothing by zero


class _Progress(NamedTuple):
    u: Array
    steps: Array
    where: Array
    nearest: Contact
    open: Array  # which checks are not yet proven to the cell's end


def least_clearance(rules: Rules, trajectory: Trajectory) -> tuple[Contact, Array, Array]:
    """The closest contact along one trajectory, its progress, and whether the check was finished.

    If it was, and the contact is `margin + ROUNDING` or more, then no part of the path comes closer than `margin`.
    """
    assert rules.body is not None
    path = spline_of(trajectory)
    per_span = -(-_CELLS // path.spans)
    cells = _in_time(trajectory, per_span) if rules.moving else path.cells(per_span)
    scene = rules.scene if rules.moving else clustered(rules.scene)
    known = queries.clearance(rules.model, cells[::_SURVEYED, 0], rules.body, scene).min(initial=jnp.inf)
    levels = jnp.stack([known, rules.margin])
    times = (np.arange(len(cells), dtype=cells.dtype)[:, None] + np.array([[0, 1]], cells.dtype)) / len(cells)
    times = times * trajectory.duration if rules.moving else times[0]
    world = rules.model, rules.body, scene, rules.moving
    checked = lanes.apply(_check_cell, *world, cells, times, levels, rank=(None, None, None, None, 2, 1, 1))
    k = checked.nearest.distance.argmin()
    place = (k + checked.where[k]) / len(cells)
    if rules.moving:
        place = time_laws.progress(trajectory.rates, trajectory.easing, place[None] * trajectory.duration).s[0]
    return checked.nearest[k], place, (checked.u > 1).all()


def _in_time(trajectory: Trajectory, per_span: int) -> Array:
    """Cells (m, 4, nq) of equal duration. At a steady rate they are the spline's own."""
    path = spline_of(trajectory)
    steady = trajectory.easing is None and len(trajectory.rates) == 2
    shares = path.grid(per_span if steady else -(-_TIMED_CELLS // path.spans)).astype(path.points.dtype)
    s, rate, _ = time_laws.progress(trajectory.rates, trajectory.easing, shares * trajectory.duration)
    return spline.hermite(path.at(s), path.at(s, 1) * rate[:, None] * trajectory.duration)


def _check_cell(
    model: Model, body: Body, scene: Scene, moving: tuple[Moving, ...], cell: Array, times: Array, levels: Array
) -> _Progress:
    """Conservative advancement along one cell (4, nq): `u += min((distance - floor) / speed)` over the checks.

    The floor is the least distance so far, less `ACCURACY`, and not under the margin while that still holds. `levels`
    (2,) has the least distance known from some cells' starts, and the margin. The cell lasts between two `times`.
    """
    known, margin = levels
    zero = jnp.zeros((), cell.dtype)
    # A cubic Bezier curve's rate is at most 3 times the largest step between its points.
    rate = quaternions.speed_bound(quaternions.places_in(model), cell, 3 * abs(jnp.diff(cell, axis=0)).max(0))
    speeds = sweeps.rate_bounds(model, body, scene_at(scene, moving, times[0]), abs(cell).max(0), rate).speed
    if moving:
        poses = proximity.part_poses(model, cell[0], body)
        speeds += closing_speed(moving, body, poses, speeds.max(), times) * (times[1] - times[0])
    speeds = jnp.maximum(speeds, _SLOWEST)

    def advance(state: _Progress) -> _Progress:
        poses = proximity.part_poses(model, spline.on_cell(cell, state.u), body)
        world = scene_at(scene, moving, times[0] + state.u * (times[1] - times[0]))
        found = proximity.search(body, world, poses, known + ACCURACY + speeds * (1 - state.u), wanted=state.open)
        found = found._replace(distance=jnp.where(state.open, found.distance, jnp.inf))
        contact = queries.closest(body, found)
        closer = ~(contact.distance >= state.nearest.distance)
        where, nearest = choose(closer, (state.u, contact), (state.where, state.nearest))
        least = jnp.minimum(nearest.distance, known)
        floor = jnp.where(least < margin + ROUNDING, -jnp.inf, margin + ROUNDING / 2)
        safe = state.u + (found.distance - jnp.maximum(least - ACCURACY, floor)) / speeds
        return _Progress(jnp.where(jnp.isfinite(least), safe.min(), 2), state.steps + 1, where, nearest, ~(safe > 1))

    nothing = Contact(zero + jnp.inf, jnp.int32(0), jnp.int32(-1), body.checks)
    start = _Progress(zero, jnp.int32(0), zero, nothing, jnp.ones(len(speeds), bool))
    return jax.lax.while_loop(lambda state: (state.u <= 1) & (state.steps < _STEPS), advance, start)
