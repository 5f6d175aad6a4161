"""Ball and free joints along a path.

A spline runs through a quaternion's four numbers as through any others, and the joint's rotation is their direction. So
`q` has nq numbers, and its rates nv. Each function takes the places in `q` at which the quaternions start.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.model import Model
from jaxik.spatial import rotations
from jaxik.trajectory import spline
from jaxik.trajectory.spline import Spline

Places = tuple[int, ...]

UNROLLED = 0.99  # of a limit on a rate, for the error of `unrolled`
_SPANS = (96, 2)  # of that at least: in all, and for each of the path's
_CELLS = 4  # of the midpoint rule on each of those


def places_in(model: Model) -> Places:
    """Where the model's quaternions start."""
    return tuple(map(int, model.topology.quaternions[0][:, 0]))


def index(places: Places) -> np.ndarray:
    """The coordinates (k, 4) of each quaternion."""
    return np.array(places, int)[:, None] + np.arange(4)


def unit(places: Places, q: Array) -> Array:
    """`q` (..., nq) with its quaternions normalised."""
    return q.at[..., index(places)].set(rotations.normalize(q[..., index(places)])) if places else q


def aligned(places: Places, q: Array, near: Array) -> Array:
    """`q` (m, nq) with each quaternion's sign chosen to lie on the side of `near` (m or 1, nq): the short way round."""
    if not places:
        return q
    own = q[:, index(places)]
    return q.at[:, index(places)].set(jnp.where((own * near[:, index(places)]).sum(-1, keepdims=True) < 0, -own, own))


def continuous(places: Places, q: Array) -> Array:
    """Waypoints `q` (m, nq), each `aligned` with the one before."""
    if not places:
        return q
    q = unit(places, q)
    return jax.lax.scan(lambda before, own: (aligned(places, own, before),) * 2, q[:1], q[:, None])[1][:, 0]


def velocity(places: Places, q: Array, rate: Array) -> Array:
    """The velocity (..., nv) for the `rate` of `q` (..., nq). A quaternion `p` gives `2 Im(conj(p) p') / |p|^2`."""
    if not places:
        return rate
    own = q[..., index(places)]
    turn = 2 * rotations.multiply(rotations.inverse(own), rate[..., index(places)])
    rate = rate.at[..., index(places)].set(turn / (own**2).sum(-1, keepdims=True))
    return rate[..., np.delete(np.arange(q.shape[-1]), places)]


def state(places: Places, q: Array, first: Array, second: Array) -> tuple[Array, Array, Array]:
    """The configuration, velocity and acceleration, from `q` and its first and second derivatives."""
    if not places:
        return q, first, second
    rate, change = jax.jvp(lambda *x: velocity(places, *x), (q, first), (first, second))
    return unit(places, q), rate, change


def unrolled(places: Places, path: Spline) -> Spline:
    """The integral (m, nv) of the velocity along a path, whose derivatives are those that limits on rates bound."""
    if not places:
        return path
    parts = max(-(-_SPANS[0] // path.spans), _SPANS[1])
    s = path.midpoints(parts * _CELLS)
    steps = velocity(places, path.at(s), path.at(s, 1)).reshape(parts * path.spans, _CELLS, -1).sum(1) / len(s)
    return Spline(spline.through(jnp.pad(jnp.cumsum(steps, 0), ((1, 0), (0, 0)))))


def speed_bound(places: Places, cell: Array, rate: Array) -> Array:
    """Bounds (nv,) on the velocity along a Bezier `cell` (4, nq) whose coordinates change by `rate` (nq,) at most.

    A quaternion turns by `2 |p'| / |p|` at most, and the whole of that is put on its first axis.
    """
    if not places:
        return rate
    own = cell[:, index(places)]
    least = jnp.maximum((own * rotations.normalize(own.mean(0))[None]).sum(-1).min(0), jnp.finfo(cell.dtype).eps)
    turn = 2 * rotations.norm(rate[index(places)]) / least
    rate = rate.at[index(places)].set(turn[:, None] * np.array([[0, 1, 0, 0]], cell.dtype))
    return rate[np.delete(np.arange(len(rate)), places)]
