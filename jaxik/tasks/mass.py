"""Place the centre of mass."""

from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term, per_axis


@pytree
class CenterOfMass(Task):
    """Bring the centre of mass to `pos` (..., 3) [m] in the world.

    `pos_weight` is one number, or one for each world axis (..., 3): `[1, 1, 0]` leaves the height free.
    """

    pos: Array = data(3)
    pos_weight: Array = data(default=None, kw_only=True)

    def _check(self) -> None:
        Task._check(self)
        per_axis(self.pos_weight, "pos_weight")

    def _field_ranks(self) -> dict[str, int]:
        return {"pos_weight": 1}

    def _terms(self, kin: Kin) -> list[Term]:
        return [Term(kin.center_of_mass() - self.pos, self.pos_weight)]
