"""A rigid object that a frame carries."""

import numpy as np

from jaxik._core.arguments import as_finite, expect, is_traced
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import AnyArray, ArrayLike


@pytree
class Payload:
    """A rigid object fixed to a frame. Its numbers are data: they may be batched, traced or differentiated.

    Attributes:
        frame: The name of the frame that holds it.
        mass: (...) [kg].
        com: Its centre of mass (..., 3) [m] in that frame; by default the origin.
        inertia: Its inertia tensor (..., 3, 3) [kg m^2] about that centre, in the frame's axes; by default a point's.
    """

    frame: str = static()
    mass: AnyArray = data()
    com: AnyArray = data(3)
    inertia: AnyArray = data(3, 3)

    def __init__(
        self, frame: str, mass: ArrayLike, com: ArrayLike | None = None, inertia: ArrayLike | None = None
    ) -> None:
        expect(frame, str, "a Payload's frame", "write Payload(frame, mass)")
        self.__dict__.update(
            frame=frame,
            mass=as_finite(mass, (), "Payload's mass"),
            com=as_finite(np.zeros(3) if com is None else com, (3,), "Payload's com"),
            inertia=as_finite(np.zeros((3, 3)) if inertia is None else inertia, (3, 3), "Payload's inertia"),
        )
        if not is_traced(self.mass) and (self.mass < 0).any():
            raise JaxikError("Payload's mass is negative; use 0 for an empty hand")
