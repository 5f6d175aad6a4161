"""Solving a batch that is too large for memory, a chunk at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxik import progress as bars
from jaxik.errors import JaxikError
from jaxik.model import Model
from jaxik.pytrees import Array, as_array, batch_shape, core_ranks
from jaxik.solver import Solution, solve
from jaxik.solver.problem import checked
from jaxik.tasks import Task


def solve_in_chunks(
    model: Model,
    tasks: Task | Iterable[Task],
    q0: Array = None,
    *,
    chunk: int = 65_536,
    start: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Iterator[Solution]:
    """Yield `solve`'s answers, in NumPy arrays, for one run of `chunk` items of the first batch axis after another.

    Only a chunk is in memory at a time, so goals may be mapped from a file with `np.load(path, mmap_mode="r")`. The
    answers do not depend on `chunk`.

    Args:
        start: The first item to solve, for resuming.
        progress: Whether to draw a bar; by default only on a terminal or in a notebook.
        options: Those of `solve`, each one value for all items.

    >>> import jaxik as jk
    >>> goals = jk.Reach("tool0", pos=np.linspace([0.3, 0, 0.2], [0.3, 0.4, 0.5], 10))
    >>> [int(part.success.sum()) for part in solve_in_chunks(jk.robots.ur5(), goals, chunk=4)]
    [4, 4, 2]
    """
    tasks, q0 = checked(model, tasks), None if q0 is None else as_array(q0, (model.nq,), "q0")
    leaves, structure = jax.tree.flatten((model, tasks, q0))
    ranks = core_ranks((model, tasks)) + core_ranks(q0, 1)
    shape = batch_shape(leaves, ranks)
    if not shape or chunk < 1 or not 0 <= start <= shape[0]:
        raise JaxikError(f"a batch of shape {shape} cannot be cut into chunks of {chunk} from item {start} on")
    total, size = shape[0], min(chunk, shape[0])
    cut = [np.ndim(x) - rank == len(shape) and len(x) == total for x, rank in zip(leaves, ranks, strict=True)]

    def launched(first: int) -> Solution:
        rows = np.minimum(np.arange(first, first + size), total - 1)  # filling the last chunk saves compiling again
        return solve(
            *jax.tree.unflatten(structure, [x[rows] if own else x for x, own in zip(leaves, cut, strict=True)]),
            **options,
        )

    def chunks() -> Iterator[Solution]:
        with bars.bar(total=total, initial=start, label="solving", unit="goal", show=progress) as bar:
            coming = launched(start) if start < total else None
            for first in range(start, total, chunk):
                # The next chunk runs while the caller deals with this one.
                result, coming = jax.device_get(coming), launched(first + chunk) if first + chunk < total else None
                bar.update(count := min(chunk, total - first))
                yield result[:count]

    return chunks()
