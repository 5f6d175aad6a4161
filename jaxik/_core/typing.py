"""The types of arrays. Where a shape helps a reader, it is given as in `Annotated[Array, "m n"]`."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import jax
import numpy as np

# What traced code computes with. An argument that has been checked counts as one, though it stays with NumPy until JAX
# needs it, so that building a task or a pose touches no device.
Array: TypeAlias = jax.Array
# What may also be NumPy's: a model's tables, and the results of code that runs on the host as well.
AnyArray: TypeAlias = jax.Array | np.ndarray
# The same, where a function returns the kind that it was given.
EitherArray = TypeVar("EitherArray", jax.Array, np.ndarray)
# What callers may pass: either of those, a number, or nested lists of numbers.
ArrayLike: TypeAlias = AnyArray | np.generic | float | Sequence[Any]
# The part of that which is certainly not JAX's.
HostLike: TypeAlias = np.ndarray | np.generic | float | Sequence[float] | Sequence[Sequence[float]]
# A checked tolerance: one bound for metres and radians alike, or one for each.
Tolerance: TypeAlias = Array | tuple[Array, Array]

Held = TypeVar("Held", covariant=True)
Given = TypeVar("Given", contravariant=True)


class Field(Protocol[Held, Given]):
    """The annotation of a `pytree` field whose constructor takes a `Given`, and converts it to a `Held`.

    Type checkers read both from these methods, as for any descriptor in a dataclass. No such object ever exists.
    """

    def __get__(self, instance: object, owner: type | None = None, /) -> Held: ...

    def __set__(self, instance: object, value: Given, /) -> None: ...


ArrayField: TypeAlias = Field[Array, ArrayLike]
OptionalField: TypeAlias = Field[Array | None, ArrayLike | None]
ToleranceField: TypeAlias = Field[Tolerance | None, ArrayLike | None]
NamesField: TypeAlias = Field[tuple[str, ...] | None, str | Iterable[str] | None]
