"""The continuous collision check: the least clearance along a whole path, proven between samples too.

A distance `d` measured at one place stays above a floor for as long as it takes to travel `d - floor` at the speed that
`collision.sweeps` bounds, and the next measurement can wait until then.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxik import lanes
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.collision import proximity, queries, sweeps
from jaxik.collision.body import Body
from jaxik.collision.clusters import clustered
from jaxik.collision.obstacles import Scene
from jaxik.collision.queries import Contact
from jaxik.model import Model
from jaxik.trajectory import spline

ACCURACY = 5e-4  # [m], by which the true least clearance may lie below the one reported
ROUNDING = 1e-5  # [m], which a distance must have to spare for float32's rounding

_CELLS = 128  # at least, along a path; they are checked side by side, one to a lane
_STEPS = 4000  # at most, on one cell, so that a path which grazes its margin ends as unproven
_SLOWEST = 1e-9  # [m] per cell, so that a part that does not move divides nothing by zero


class _Progress(NamedTuple):
    u: Array
    steps: Array
    where: Array
    nearest: Contact


def least_clearance(
    model: Model, points: Array, body: Body, scene: Scene, margin: Array
) -> tuple[Contact, Array, Array]:
    """The closest contact of the path with control points (n, nq), its progress, and whether the check was finished.

    If it was, and the contact is `margin + ROUNDING` or more, then no part of the path comes closer than `margin`.
    """
    cells = spline.cells(points, -(-_CELLS // (len(points) - 1)))
    scene = clustered(scene)
    known = queries.clearance(*jax.lax.stop_gradient((model, cells[:, 0], body, scene))).min(initial=jnp.inf)
    checked = lanes.apply(_check_cell, model, body, scene, cells, jnp.stack([known, margin])[None], rank=2)
    k = checked.nearest.distance.argmin()
    return checked.nearest[k], (k + checked.where[k]) / len(cells), (checked.u > 1).all()


def _check_cell(model: Model, body: Body, scene: Scene, cell: Array, levels: Array) -> _Progress:
    """Conservative advancement along one cell (4, nq): `u += min((distance - floor) / speed)` over the checks.

    The floor is the least distance so far, less `ACCURACY`, and not under the margin while that still holds. `levels`
    (1, 2) has the least distance known from all cells' starts, and the margin.
    """
    known, margin = levels[0]
    zero = jnp.zeros((), cell.dtype)
    # A cubic Bezier curve's rate is at most 3 times the largest step between its points.
    rate = 3 * abs(jnp.diff(cell, axis=0)).max(0)
    speeds = jnp.maximum(sweeps.rate_bounds(model, body, scene, abs(cell).max(0), rate).speed, _SLOWEST)

    def advance(state: _Progress) -> _Progress:
        poses = proximity.part_poses(model, spline.on_cell(cell, state.u), body)
        found = proximity.search(body, scene, poses, known + ACCURACY + speeds * (1 - state.u))
        contact = queries.closest(body, found)
        closer = ~(contact.distance >= state.nearest.distance)
        where, nearest = choose(closer, (state.u, contact), (state.where, state.nearest))
        least = jnp.minimum(nearest.distance, known)
        floor = jnp.where(least < margin + ROUNDING, -jnp.inf, margin + ROUNDING / 2)
        step = ((found.distance - jnp.maximum(least - ACCURACY, floor)) / speeds).min()
        return _Progress(state.u + jnp.where(jnp.isfinite(least), step, 2), state.steps + 1, where, nearest)

    start = _Progress(zero, jnp.int32(0), zero, Contact(zero + jnp.inf, jnp.int32(0), jnp.int32(-1), body.checks))
    return jax.lax.while_loop(lambda state: (state.u <= 1) & (state.steps < _STEPS), advance, start)
