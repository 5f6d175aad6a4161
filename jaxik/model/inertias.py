"""The inertial parameters of all links, as arrays."""

from jaxik._core.batches import Record
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import AnyArray


@pytree
class Inertias(Record):
    """The inertial parameters of each of a model's frames, in that frame's own axes.

    Attributes:
        mass: (..., frames) [kg].
        com: The centres of mass (..., frames, 3) [m].
        inertia: The inertia tensors (..., frames, 3, 3) [kg m^2] about those centres.
    """

    mass: AnyArray = data(None)
    com: AnyArray = data(None, 3)
    inertia: AnyArray = data(None, 3, 3)
