"""What a search keeps of all that it finds: the nearest one, or the nearest few."""

from typing import NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import choose
from jaxik._core.typing import Array


class Nearest(NamedTuple):
    """What is nearest to one part. With nothing nearer than the cutoff, `other` is -1 and the normal is zero.

    Attributes:
        shape: The row of the part's nearest piece.
        other: The number of the obstacle, or the row of the other part's piece.
        partner: The number of that other part, or -1.
        point, normal: In the world: a point of the part, and the distance's gradient by a shift of that point.
    """

    distance: Array
    shape: Array
    other: Array
    partner: Array
    point: Array
    normal: Array

    @staticmethod
    def none(cutoff: Array) -> "Nearest":
        """Nothing within the `cutoff` (...)."""
        zero = jnp.zeros((*cutoff.shape, 3), cutoff.dtype)
        row = jnp.zeros(cutoff.shape, jnp.int32)
        return Nearest(cutoff, row, row - 1, row - 1, zero, zero)

    def updated(self, found: "Nearest") -> "Nearest":
        """The nearer of the two."""
        return choose(found.distance < self.distance, found, self)


class Nearby(NamedTuple):
    """The nearest few pairs (k,) of a piece and an obstacle, or of two pieces, in no order."""

    distance: Array
    found: Nearest

    def updated(self, found: Nearest) -> "Nearby":
        """With `found` in place of the farthest, if it is nearer."""

        def replaced(old: Nearby) -> Nearby:
            farthest = np.arange(len(old.found.distance)) == jax.lax.argmax(old.found.distance, 0, np.int32)
            kept = jax.vmap(choose, (0, None, 0))(farthest, found, old.found)
            return Nearby(kept.distance.max(), kept)

        return lanes.when(found.distance < self.distance, replaced, self)


class Keeper(Protocol):
    """Either of them."""

    @property
    def distance(self) -> Array:
        """From which on nothing more would be kept."""

    def updated(self, found: Nearest) -> Self:
        """With a new find, if that is near enough."""


Best = TypeVar("Best", bound=Keeper)
