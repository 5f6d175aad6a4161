"""Solving a batch that is too large for memory, a chunk at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxik._core import progress as bars
from jaxik._core.batches import core_ranks, leading
from jaxik._core.errors import JaxikError
from jaxik._core.typing import ArrayLike
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver.problem import checked
from jaxik.solver.solution import Solution
from jaxik.solver.solve import solve
from jaxik.tasks import Task


def solve_in_chunks(
    model: Model,
    tasks: Task | Iterable[Task],
    q0: ArrayLike | None = None,
    *,
    chunk: int = 65_536,
    skip: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Iterator[Solution]:
    """Yield `solve`'s answers, in NumPy arrays, for one run of `chunk` items of the first batch axis after another.

    Only a chunk is in memory at a time, so goals may be mapped from a file with `np.load(path, mmap_mode="r")`. The
    answers do not depend on `chunk`.

    Args:
        skip: How many items to leave out at the beginning, for resuming.
        progress: Whether to draw a bar; by default only on a terminal or in a notebook.
        options: Those of `solve`, each one value for all items.

    >>> import jaxik as jk
    >>> goals = jk.Reach("tool0", pos=np.linspace([0.3, 0, 0.2], [0.3, 0.4, 0.5], 10))
    >>> [int(part.success.sum()) for part in solve_in_chunks(jk.robots.ur5(), goals, chunk=4)]
    [4, 4, 2]
    """
    tasks = checked(model, tasks)
    q0 = None if q0 is None else as_configuration(model, q0, "q0")
    leaves, structure = jax.tree.flatten((model, tasks, q0))
    cut = leading(leaves, core_ranks((model, tasks)) + core_ranks(q0, 1))
    total = len(leaves[cut.index(True)])
    if chunk < 1 or not 0 <= skip <= total:
        raise JaxikError(f"a batch of {total} cannot be cut into chunks of {chunk} from item {skip} on")
    size = min(chunk, total)

    def launched(first: int) -> Solution:
        rows = np.minimum(np.arange(first, first + size), total - 1)  # filling the last chunk saves compiling again
        return solve(
            *jax.tree.unflatten(structure, [x[rows] if own else x for x, own in zip(leaves, cut, strict=True)]),
            **options,
        )

    def chunks() -> Iterator[Solution]:
        with bars.bar(total=total, initial=skip, label="solving", unit="goal", show=progress) as bar:
            coming = launched(skip) if skip < total else None
            for first in range(skip, total, chunk):
                # The next chunk runs while the caller deals with this one.
                result = jax.device_get(coming)
                coming = launched(first + chunk) if first + chunk < total else None
                bar.update(count := min(chunk, total - first))
                yield result[:count]

    return chunks()
