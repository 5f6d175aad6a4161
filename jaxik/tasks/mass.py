"""Place the centre of mass."""

from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import ArrayField, OptionalField
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term


@pytree
class CenterOfMass(Task):
    """Bring the centre of mass to `pos` (..., 3) [m] in the world.

    `pos_weight` is one number, or one for each world axis (..., 3): `[1, 1, 0]` leaves the height free.
    """

    pos: ArrayField = data(3)
    pos_weight: OptionalField = data(3, default=None, kw_only=True, scalar=True)

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = c - pos`, for the centre of mass `c`."""
        return [Term(kin.center_of_mass() - self.pos, self.pos_weight)]
