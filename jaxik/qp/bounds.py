"""The constraints on the step itself, and the subspace that the active ones leave free."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array

_NO_PAIRS = np.zeros((0, 2), np.int32)
# Where a cone touches a side of its box, both are active and are the same constraint. In float32 their normals then
# differ by up to the square root of a few eps.
_SAME_NORMAL = 0.01


def clip(x: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip`, except that a value on a bound keeps its whole derivative."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


class ActiveSet(NamedTuple):
    """The inequalities that are treated as equalities.

    Attributes:
        sides: For each coordinate (n,): 1 at its upper bound, -1 at its lower, and otherwise 0.
        cones: Which cones (c,) the step slides along.
        rows: Which inequality rows (m,) count.
    """

    sides: Array
    cones: Array
    rows: Array

    def same_as(self, other: "ActiveSet") -> Array:
        """Whether it has the same members."""
        return jnp.concatenate([mine == theirs for mine, theirs in zip(self, other, strict=True)]).all()


class Bounds(NamedTuple):
    """What a step `dq` (n,) may do. A step of zero is allowed.

    Attributes:
        lower, upper: The box (n,).
        mobility: The scale (n,) of each coordinate in the damping. Zero freezes it.
        radius: The trust region (n,). A step that leaves it is shortened as a whole.
        pairs, normals: For each cone, its two coordinates (c, 2), and the outward normal (c, 2) if the present point is
            on its rim, else zero. The constraint is `normal . dq[pair] <= 0`.
    """

    lower: Array
    upper: Array
    mobility: Array
    radius: Array | np.ndarray | float = np.inf
    pairs: np.ndarray = _NO_PAIRS
    normals: Array | np.ndarray = _NO_PAIRS

    @property
    def inverse_mobility(self) -> Array:
        """`1 / mobility`, or 1 for a frozen coordinate."""
        return 1 / jnp.where(self.mobility > 0, self.mobility, 1)

    def pressed(self, direction: Array, rows: Array) -> ActiveSet:
        """The bounds that any move along `direction` (n,) would cross, with these `rows`."""
        up = (self.upper <= 0) & (direction > 0)
        down = (self.lower >= 0) & (direction < 0)
        sides = jnp.where(up, 1, jnp.where(down, -1, 0)).astype(direction.dtype)
        return ActiveSet(sides, self.outward(direction) > 0, rows)

    def trusted(self, dq: Array) -> Array:
        """`dq / max(1, |dq / radius|)`, by the largest coordinate."""
        return dq * (1 / (abs(dq) * (1 / self.radius)).max(initial=1))

    def outward(self, dq: Array) -> Array:
        """`normal . dq[pair]` for each cone (c,)."""
        return (self.normals * dq[self.pairs]).sum(-1)


class Subspace:
    """The steps that keep the active bounds: `dq = Z x`, for `Z = diag(mobility) P` and an orthogonal projector `P`.

    `P` drops the coordinates at a bound, and is `I - n n^T` on an active cone whose unit normal in `x` is `n`.
    """

    def __init__(self, bounds: Bounds, active: ActiveSet) -> None:
        self.pairs = bounds.pairs
        self.free = active.sides == 0
        self.scale = jnp.where(self.free, bounds.mobility, 0)
        normals = bounds.normals * self.scale[self.pairs]
        squares = (normals**2).sum(-1)
        whole = ((bounds.normals * bounds.mobility[self.pairs]) ** 2).sum(-1)
        counts = active.cones & (squares > _SAME_NORMAL**2 * whole)
        self._inverse_length = jnp.where(counts, 1 / jnp.sqrt(jnp.where(counts, squares, 1)), 0)
        self._normals = normals * self._inverse_length[:, None]

    def reduced(self, matrix: Array) -> Array:
        """`matrix Z`, for a `matrix` (k, n)."""
        return self._along_cones(matrix * self.scale[None])

    def expanded(self, x: Array) -> Array:
        """`Z x`."""
        return self.scale * self._along_cones(x[None])[0]

    def projected(self, x: Array) -> Array:
        """`P x`."""
        return self._along_cones(jnp.where(self.free, x, 0)[None])[0]

    def cone_multipliers(self, gradient: Array) -> Array:
        """The `v` (c,) for which `gradient + v normal` has no part across an active cone."""
        return -((gradient * self.scale)[self.pairs] * self._normals).sum(-1) * self._inverse_length

    def _along_cones(self, matrix: Array) -> Array:
        if not len(self.pairs):
            return matrix
        across = (matrix[:, self.pairs] * self._normals[None]).sum(-1, keepdims=True)
        return matrix.at[:, self.pairs].add(-across * self._normals[None])
