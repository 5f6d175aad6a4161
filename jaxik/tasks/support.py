"""Keep the centre of mass over what the robot stands on."""

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_names
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, ArrayField, NamesField, OptionalField
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term

_MOST_POINTS = 32  # since the work grows with their cube
_SAME = 1e-5  # [m] within which points coincide, or lie on an edge: above float32's rounding across a room
_COMPASS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


@pytree
class SupportPolygon(Task):
    """Keep the centre of mass at least `margin` (...) [m] inside the convex hull of `points` (..., n, 3), seen along z.

    That is static balance. The polygon may be a line or a point, which can be met with no margin.

    Attributes:
        frames: The frame in which each point is fixed, or one for all; by default they are in the world.
        contact: Whether (..., n) each point bears weight; by default all do. With none, the task asks nothing.

    >>> sole = [[-0.05, -0.03, 0], [-0.05, 0.03, 0], [0.15, -0.03, 0], [0.15, 0.03, 0]]
    >>> len(SupportPolygon(sole, frames="left_foot", margin=0.01).frames)
    4
    """

    points: ArrayField = data(None, 3)
    frames: NamesField = static(default=None, kw_only=True)
    contact: OptionalField = data(None, default=None, kw_only=True)
    margin: ArrayField = data(default=0.0, kw_only=True)

    def _check(self) -> None:
        super()._check()
        count = np.shape(self.points)[-2]
        if not 0 < count <= _MOST_POINTS:
            raise JaxikError(f"a support polygon takes 1 to {_MOST_POINTS} points, not {count}; give just its corners")
        if self.frames is not None:
            names = as_names(self.frames)
            if len(names) not in (1, count):
                raise JaxikError(f"a support polygon needs one frame, or one for each of its {count} points")
            self.__dict__["frames"] = names * (count // len(names))
        if self.contact is not None and np.shape(self.contact)[-1] != count:
            raise JaxikError(f"contact must have shape (..., {count}), a flag for each point")

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = n . c - max_i n . p_i + margin <= 0`, for the centre of mass `c` and outward normals `n`.

        The normals are those of the hull's edges, and the world's axes, which close the ends of a polygon of no area.
        """
        points = jnp.asarray(self.points)
        if self.frames is not None:
            points = jnp.stack([kin.pose(frame).apply(point) for frame, point in zip(self.frames, points, strict=True)])
        offsets = (points - kin.center_of_mass()[None])[:, :2]
        bearing = jnp.ones(len(points), bool) if self.contact is None else jnp.asarray(self.contact) != 0
        normals, on_hull = _edges(offsets, bearing)
        compass = (_COMPASS.astype(points.dtype)[:, None] * offsets[None]).sum(-1)
        furthest = jnp.where(bearing[None], compass, -jnp.inf).max(1)
        inside = jnp.concatenate([(normals * offsets).sum(-1), furthest])
        counts = jnp.concatenate([on_hull, jnp.full(len(_COMPASS), bearing.any())])
        # A row that does not count is well within its bound; the product keeps a point that is not finite in view.
        return [Term(jnp.where(counts, self.margin - inside, 0 * offsets.sum() - 1), inequality=True)]


def _edges(points: Array, bearing: Array) -> tuple[Array, Array]:
    """The outward normal (n, 2) of the hull's edge that leaves each point anticlockwise, and whether (n,) one does.

    The span from `i` to `j` is such an edge if no bearing point lies to its right. The longest is taken.
    """
    spans = points[None] - points[:, None]
    squares = (spans**2).sum(-1)
    apart = squares > _SAME**2
    normals = jnp.stack([spans[..., 1], -spans[..., 0]], -1) / jnp.sqrt(jnp.where(apart, squares, 1))[..., None]
    beyond = (normals[:, :, None] * spans[:, None]).sum(-1) > _SAME
    edges = apart & bearing[:, None] & bearing[None] & ~(beyond & bearing[None, None]).any(-1)
    chosen = jnp.where(edges, squares, 0).argmax(1)[:, None] == np.arange(len(points))[None]
    return jnp.where(chosen[..., None], normals, 0).sum(1), edges.any(1)
