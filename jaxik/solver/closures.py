"""Traced values that a `Residual`'s function closes over, made into arguments so that derivatives reach them."""

from typing import Any

import jax
import numpy as np

from jaxik._core.arguments import is_traced
from jaxik._core.batches import core_ranks
from jaxik._core.pytrees import replace
from jaxik._core.typing import Array
from jaxik.lanes.program import trace
from jaxik.model import Model
from jaxik.spatial import Pose
from jaxik.tasks import Kin, Residual, Task, protocol
from jaxik.tasks.kin import Survey


def hoisted(task: Task, model: Model, dtype: np.dtype) -> Task:
    """`task`, or an equal one whose function closes over no traced value."""
    if not isinstance(task, Residual):
        return task
    leaves, structure = jax.tree.flatten((model, task.args))
    ranks = [*core_ranks(model), *protocol.argument_ranks(task)]
    cores = [
        jax.ShapeDtypeStruct(np.shape(x)[np.ndim(x) - rank :], jax.typeof(x).dtype)
        for x, rank in zip(leaves, ranks, strict=True)
    ]
    asked: list[tuple[str, str | None]] = []
    massive: list[int] = []

    def survey(q: Array, *leaves: Array) -> Any:
        model, args = jax.tree.unflatten(structure, leaves)
        result = task.function(kin := Survey(model, q), *args)
        asked.extend((model.frames[frame], None if base is None else model.frames[base]) for frame, base in kin.asked)
        massive.extend(kin.massive)
        return result

    q = jax.ShapeDtypeStruct((model.nq,), dtype)
    if not is_traced(jax.make_jaxpr(survey)(q, *cores).consts):
        return task

    def flat(q: Array, center: Array, *rest: Array) -> Any:
        model, args = jax.tree.unflatten(structure, rest[2 * len(asked) :])
        poses = {pair: Pose(*rest[2 * i : 2 * i + 2]) for i, pair in enumerate(asked)}
        return task.function(_Recorded(model, q, poses, center), *args)

    vectors = [jax.ShapeDtypeStruct((size,), dtype) for size in (3, *(3, 4) * len(asked))]
    jaxpr, constants, _ = trace(flat, [q, *vectors, *cores])

    def function(kin: Kin, *args: Any) -> list[Array]:
        center = kin.center_of_mass() if massive else np.zeros(3, dtype)
        read = (kin.q, center, [kin.pose(*pair) for pair in asked], kin.model, args)
        return jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *jax.tree.leaves(read))

    return replace(task, function=function, args=(*task.args, constants), ranks=(*task.ranks, None))


class _Recorded(Kin):
    """Answers from a table by `(frame, relative_to)`, so that a relative pose is still asked for as one."""

    def __init__(self, model: Model, q: Array, poses: dict[tuple[str, str | None], Pose], center: Array) -> None:
        super().__init__(model, q, {}, center)
        self._table = poses

    def pose(self, frame: str, relative_to: str | None = None) -> Pose:
        return self._table[frame, relative_to]
