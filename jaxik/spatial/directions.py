"""Directions as callers give them: vectors of any length, or the names of axes."""

import numpy as np

from jaxik._core.arguments import as_finite, is_traced
from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import Array, ArrayLike
from jaxik.spatial import rotations

AXES = {sign + name: way * np.eye(3)[i] + 0.0 for sign, way in (("", 1), ("-", -1)) for i, name in enumerate("xyz")}


def as_unit(value: ArrayLike, length: int, what: str) -> Array:
    """Vectors or quaternions (..., length) scaled to unit length. Unless they are traced, none may be zero."""
    value = as_finite(value, (length,), what)
    if not is_traced(value) and not value.any(-1).all():
        raise JaxikError(f"{what} is zero; give it a direction")
    return rotations.normalize(value)


def as_axis(value: str | ArrayLike, what: str) -> np.ndarray:
    """The unit vector (3,) for a name such as "y" or "-z", or for one vector."""
    if isinstance(value, str):
        if (name := value.lower().removeprefix("+")) not in AXES:
            raise unknown(what, value, AXES)
        return AXES[name]
    refuse_traced(value, f"the {what}", 'give a name such as "z", or plain numbers')
    if np.ndim(value) != 1:
        raise JaxikError(f'the {what} must be a name such as "z", or one vector')
    return np.asarray(as_unit(value, 3, f"the {what}"))
