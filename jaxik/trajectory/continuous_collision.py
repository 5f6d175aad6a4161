"""The continuous collision check: the least clearance along a whole path, proven between samples too.

No point of a link moves faster than the joints' speeds times their longest levers. So a distance `d` measured at one
place stays above a floor for as long as it takes to travel `d - floor`, and the next measurement can wait until then
(conservative advancement; Schwarzer, Saha and Latombe, 2005).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.collision import proximity, queries
from jaxik.collision.body import Body, bounding_spheres, checked_parts
from jaxik.collision.obstacles import Scene, grids_of
from jaxik.collision.queries import Contact
from jaxik.kinematics.chain import origins
from jaxik.model import Model
from jaxik.spatial import rotations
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
    known = queries.nearest(model, cells[:, 0], body, scene, np.inf).distance.min(initial=jnp.inf)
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
    speeds = jnp.maximum(_speed_bounds(model, body, scene, cell), _SLOWEST)

    def advance(state: _Progress) -> _Progress:
        poses = proximity.part_poses(model, spline.on_cell(cell, state.u), body)
        found = proximity.search(body, scene, poses, known + ACCURACY + speeds.max() * (1 - state.u))
        contact = queries.closest(body, found)
        closer = ~(contact.distance >= state.nearest.distance)
        where, nearest = choose(closer, (state.u, contact), (state.where, state.nearest))
        least = jnp.minimum(nearest.distance, known)
        floor = jnp.where(least < margin + ROUNDING, -jnp.inf, margin + ROUNDING / 2)
        step = ((found.distance - jnp.maximum(least - ACCURACY, floor)) / speeds).min()
        return _Progress(state.u + jnp.where(jnp.isfinite(least), step, 2), state.steps + 1, where, nearest)

    start = _Progress(zero, jnp.int32(0), zero, Contact(zero + jnp.inf, jnp.int32(0), jnp.int32(-1), body.checks))
    return jax.lax.while_loop(lambda state: (state.u <= 1) & (state.steps < _STEPS), advance, start)


def _speed_bounds(model: Model, body: Body, scene: Scene, cell: Array) -> Array:
    """Bounds (checks,) on how fast each distance changes along a cell (4, nq), in metres per cell.

    A part moves at most by `sum(turning lever + sliding)` over the joints above it, where a lever is the sum of the
    links' lengths from that joint to the far side of the part's bounding sphere.
    """
    tree = model.topology
    size = abs(cell).max(0)
    # A cubic Bezier curve's rate is at most 3 times the largest step between its points.
    rate = 3 * abs(jnp.diff(cell, axis=0)).max(0)
    offsets = rotations.norm(origins(model, cell.dtype).pos)
    zero = jnp.zeros((), cell.dtype)

    def motion(frame: int) -> tuple[Array, Array, Array]:
        """Bounds on how fast the frame's joint turns, how fast it slides, and how far it has slid."""
        slot, polynomial = tree.drives[frame]
        first = slot.q.start
        if tree.kinds[frame] == "planar":
            return rate[first + 2], rotations.norm(rate[first : first + 2]), rotations.norm(size[first : first + 2])
        value = zero
        gain = zero
        for term in polynomial[::-1]:
            gain = gain * size[first] + value
            value = value * size[first] + abs(float(term))
        return (
            (zero, gain * rate[first], value) if tree.kinds[frame] == "prismatic" else (gain * rate[first], zero, zero)
        )

    motions = {frame: motion(frame) for frame in tree.drives}
    shares: list[dict[int, Array]] = []  # for each part, the speed that each joint above it can give it
    for part, bound in bounding_spheres(body):
        lever = rotations.norm(bound[:3]) + bound[3]
        share = {}
        for frame in reversed(tree.lineage([tree.index(part.frame)])):
            if frame in motions:
                turning, sliding, slid = motions[frame]
                share[frame] = turning * lever + sliding
                lever = lever + slid
            lever += offsets[frame]
        shares.append(share)
    slope = jnp.stack([zero + 1, *(grid.slope for grid in grids_of(scene))]).max()
    exposed, pairs = checked_parts(body)
    speeds = [slope * sum(shares[i].values(), zero) for i in exposed]
    # A joint that carries both parts of a pair does not change their distance.
    for a, b in ((shares[i], shares[j]) for i, j in pairs):
        speeds.append(sum(((a | b)[frame] for frame in sorted(a.keys() ^ b.keys())), zero))
    return jnp.stack(speeds)
