"""Keep a point inside, outside or on a sphere."""

import jax.numpy as jnp

from jaxik._core.errors import JaxikError, unknown
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import ArrayField, OptionalField
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term, located

_MODES = ("inside", "outside", "surface")
# At the centre every way leads out. Choosing one gives the solver a slope to follow, and a unit vector that is skew to
# all axes has a part in whatever plane a robot moves in.
_WAY_OUT = (0.48, 0.6, 0.64)


@pytree
class Distance(Task):
    """Keep `frame` "inside", "outside" or on the "surface" of a sphere of `radius` (...) [m].

    Attributes:
        pos: The sphere's centre (..., 3) [m]: in the world, or in the frame `relative_to`, whose origin is the default.
        point: The point (..., 3) [m] of `frame`, in its own axes, that is meant; by default its origin.
    """

    frame: str = static()
    pos: OptionalField = data(3, default=None)
    radius: ArrayField = data(kw_only=True)
    mode: str = static(default="surface", kw_only=True)
    point: OptionalField = data(3, default=None, kw_only=True)
    relative_to: str | None = static(default=None, kw_only=True)

    def _check(self) -> None:
        super()._check()
        if self.mode not in _MODES:
            raise unknown("mode", self.mode, _MODES)
        if self.pos is None and self.relative_to is None:
            raise JaxikError(f'Distance("{self.frame}") has no centre; give it pos=, or a frame as relative_to=')

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = |p - pos| - radius` for the point `p`: zero on the surface, `r <= 0` inside, and `-r <= 0` outside."""
        offset = located(kin, self.frame, self.point, self.relative_to) - (0 if self.pos is None else self.pos)
        square = (offset * offset).sum(keepdims=True)
        skew = (offset * jnp.asarray(_WAY_OUT, offset.dtype)).sum(keepdims=True)
        distance = jnp.where(square == 0, skew, jnp.sqrt(jnp.where(square == 0, 1, square)))
        excess = distance - self.radius
        return [Term(-excess if self.mode == "outside" else excess, inequality=self.mode != "surface")]
