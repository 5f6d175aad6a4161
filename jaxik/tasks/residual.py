"""A task of the user's own."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxik._core.arguments import as_array
from jaxik._core.batches import core_ranks
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import pytree, static
from jaxik._core.typing import ArrayLike
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term


@pytree
class Residual(Task):
    """Drive `function(kin, *args)`, an array of any shape, to zero; or with `inequality`, to at most zero.

    `function` is written for one problem, from `kin.pose(frame)`, `kin.center_of_mass()` and `kin.q`. Its identity is
    compiled in, so define it once and pass what changes as `args`, which are pytrees of arrays. They have no batch
    axes unless `ranks` gives each one's core rank. Its error counts as a length, or with `angular` as an angle.

    >>> def height_error(kin, goal):
    ...     return kin.pose("tool").pos[2] - goal
    >>> batch = Residual(height_error, [0.2, 0.3, 0.4], ranks=[0])
    """

    function: Callable[..., Any] = static()
    args: tuple[Any, ...] = ()
    ranks: tuple[int | None, ...] = static(default=())
    inequality: bool = static(default=False)
    angular: bool = static(default=False)

    def __init__(
        self,
        function: Callable[..., Any],
        *args: Any,
        ranks: Sequence[int | None] | int | None = None,
        inequality: bool = False,
        angular: bool = False,
        weight: ArrayLike | None = None,
        priority: float = 0,
        tolerance: ArrayLike | None = None,
    ) -> None:
        ranks = tuple(ranks) if isinstance(ranks, Sequence) else (ranks,) * len(args)
        if not callable(function) or len(ranks) != len(args):
            raise JaxikError("Residual takes a function, its arguments after `kin`, and one rank for each, if any")
        args = tuple(as_array(x, (), "an argument") if _is_list_of_numbers(x) else x for x in args)
        self.__dict__.update(function=function, args=args, ranks=ranks, inequality=inequality, angular=angular)
        self.__dict__.update(weight=weight, priority=priority, tolerance=tolerance)
        self.__post_init__()  # type: ignore[attr-defined]

    def _field_ranks(self) -> dict[str, list[int]]:
        return {"args": [r for arg, rank in zip(self.args, self.ranks, strict=True) for r in core_ranks(arg, rank)]}

    def _label(self) -> str:
        return f"Residual({getattr(self.function, '__name__', 'function')})"

    def _terms(self, kin: Kin) -> list[Term]:
        parts = [jnp.ravel(part) for part in jax.tree.leaves(self.function(kin, *self.args))]
        if not parts:
            raise JaxikError(f"{self._label()} returned nothing; it must return an array of errors")
        return [Term(jnp.concatenate(parts), angular=self.angular, inequality=self.inequality)]


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(leaf, int | float) for leaf in jax.tree.leaves(value))
