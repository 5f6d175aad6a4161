"""Joint limits as the solver meets them: a box and some cones, any of which a joint may be pressed against."""

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.model import limits
from jaxik.solver.problem import Problem
from jaxik.spatial import rotations


class Walls:
    """The limits of a problem's active coordinates. There is one wall for each of those, then one for each cone.

    Steps are measured in `unit`s (n,), so that the shortest step is the one that the joints' mobility prefers.
    A `reserve` joint has a unit of zero, and moves only with `reserve_unit`.
    """

    def __init__(self, problem: Problem) -> None:
        tree = problem.tree
        active = problem.active
        dtype = problem.dtype
        self.problem = problem
        self.tree = tree
        self.lower, self.upper = space.bounds(problem.model, dtype)
        self.places = space.position_index(tree)[active]
        self.cones = np.flatnonzero(np.isin(tree.swings[1], active).all(-1))
        self.cone_columns = np.searchsorted(active, tree.swings[1][self.cones])
        self.count = len(active) + len(self.cones)

        self.reserve = tree.coordinates(slot.frame for slot in tree.slots.values() if slot.joint.reserve)[active]
        mobility = jnp.where(problem.live, jnp.asarray(problem.model.mobility, dtype)[active], 0)
        # A metre counts as a radian, except on rigs so small or large that this would unbalance the step.
        metre = jnp.where(tree.sliding[active], problem.size / jnp.clip(problem.size, 0.2, 5), 1)
        self.unit = metre * _relative(jnp.where(self.reserve, 0, mobility))
        self.reserve_unit = self.unit + metre * _relative(jnp.where(self.reserve, mobility, 0))

    def project(self, q: Array) -> Array:
        """`q` brought within the limits."""
        return limits.project(jnp, self.tree, self.lower, self.upper, q)

    def pressed(self, q: Array, direction: Array, unit: Array) -> Array:
        """The walls that `q` touches and that a step along `direction` (n,) would cross."""
        x = q[self.places]
        lower = self.lower[self.places]
        upper = self.upper[self.places]
        box = ((x <= lower) & (direction < 0)) | ((x >= upper) & (direction > 0))
        if not len(self.cones):
            return box
        return jnp.concatenate([box, (self._normals(q, unit) * direction[self.cone_columns]).sum(-1) > 0])

    def touched(self, q: Array, unit: Array) -> Array:
        """The walls that `q` touches, among those of the joints that can move."""
        box = ((q <= self.lower) | (q >= self.upper))[self.places] & (unit > 0)
        return jnp.concatenate([box, (self._normals(q, unit) != 0).any(-1)]) if len(self.cones) else box

    def follow(self, q: Array, pinned: Array) -> Array:
        """`q` put on the `pinned` walls, which it is next to. Unlike `project`, this is smooth."""
        x = q[self.places]
        lower = self.lower[self.places]
        upper = self.upper[self.places]
        count = len(self.places)
        if len(self.cones):
            index = self.tree.swings[0][self.cones]
            extent = ((q[index] * limits.cone_axes(jnp, self.tree, self.lower, self.upper, q)[self.cones]) ** 2).sum(-1)
            x = x.at[self.cone_columns].set(q[index] / jnp.sqrt(jnp.where(pinned[count:], extent, 1))[:, None])
        return q.at[self.places].set(jnp.where(pinned[:count], jnp.where(x - lower < upper - x, lower, upper), x))

    def along_cones(self, q: Array, matrix: Array, pinned: Array, unit: Array) -> Array:
        """`matrix` (m, n) without its response to steps through the `pinned` cones, so a swing slides on its rim."""
        if not len(self.cones):
            return matrix
        normals = jnp.where(pinned[len(unit) :, None], self._normals(q, unit), 0)[None]
        columns = matrix[:, self.cone_columns]
        return matrix.at[:, self.cone_columns].add(-(columns * normals).sum(-1, keepdims=True) * normals)

    def along_box(self, matrix: Array, pinned: Array) -> Array:
        """`matrix` (m, n) without the columns of the `pinned` coordinates."""
        return jnp.where(pinned[None, : matrix.shape[1]], 0, matrix)

    def _normals(self, q: Array, unit: Array) -> Array:
        """The outward unit normal (cones, 2) of each cone that `q` touches; zero for the others."""
        inverse = limits.cone_axes(jnp, self.tree, self.lower, self.upper, q)[self.cones]
        scaled = q[self.tree.swings[0][self.cones]] * inverse
        normal = scaled * inverse * unit[self.cone_columns]
        touches = (scaled * scaled).sum(-1) > 1 - 32 * jnp.finfo(q.dtype).eps
        length = rotations.norm(normal)
        return jnp.where((touches & (length > 0))[:, None], normal / jnp.where(length > 0, length, 1)[:, None], 0)


def _relative(mobility: Array) -> Array:
    most = mobility.max(initial=0)
    return mobility * (1 / jnp.where(most > 0, most, 1))
