"""The types of arrays. Where a shape helps a reader, it is given as in `Annotated[Array, "m n"]`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

# What traced code computes with.
Array: TypeAlias = jax.Array
# What may also be NumPy's: a model's tables, and the results of code that runs on the host as well.
AnyArray: TypeAlias = jax.Array | np.ndarray
# What callers may pass: either of those, a number, or nested lists of numbers.
ArrayLike: TypeAlias = AnyArray | np.generic | float | Sequence[Any]
