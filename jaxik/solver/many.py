"""Choosing among solutions: several distinct ones, or the nearest."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.arguments import as_names
from jaxik._core.batches import batch_shape, core_ranks
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast, float_dtype, replace
from jaxik._core.random import as_seed
from jaxik._core.typing import Array, ArrayLike
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver import starts
from jaxik.solver.limits import JointLimits
from jaxik.solver.options import Options
from jaxik.solver.problem import Problem, checked, prepared
from jaxik.solver.solution import Solution
from jaxik.solver.solve import _solve
from jaxik.solver.status import Status
from jaxik.tasks import Posture, Task


def solve_many(
    model: Model,
    tasks: Task | Iterable[Task],
    k: int,
    *,
    near: ArrayLike | None = None,
    attempts: int = 256,
    separation: ArrayLike = 0.05,
    joints: Sequence[str] | None = None,
    seed: ArrayLike = 0,
    backend: str = "auto",
) -> Solution:
    """Up to `k` distinct solutions, as a `Solution` of shape (..., k), from `attempts` starts spread over the limits.

    Two solutions are distinct if some joint differs by more than `separation` [rad or m], whole turns aside. Places
    for which none was found have `Status.EXHAUSTED`; if none at all was, the first holds the best failure.

    With `near` (..., nq), each solution uses its freedom to approach that configuration, and the nearest comes first.

    >>> import jaxik as jk
    >>> arm = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> solve_many(arm, jk.Reach("tool", pos=[0.5, 0, 0]), 3).success.tolist()  # elbow left and elbow right
    [True, True, False]
    """
    if not (isinstance(k, int) and isinstance(attempts, int) and 1 <= k <= attempts):
        raise JaxikError(f"k and attempts must be plain integers with 1 <= k <= attempts, not {k} and {attempts}")
    near = None if near is None else as_configuration(model, near, "near")
    names = None if joints is None else as_names(joints)
    return _many(k, attempts, names, backend, model, checked(model, tasks), near, separation, as_seed(seed))


def solve_nearest(
    model: Model, tasks: Task | Iterable[Task], q: ArrayLike, *, attempts: int = 64, **options: Any
) -> Solution:
    """The solution nearest to `q` (..., nq), on whichever branch. It takes the `options` of `solve_many`."""
    many = solve_many(model, tasks, 1, near=q, attempts=attempts, **options)
    return many[..., 0]


@jit(static_argnums=(0, 1, 2, 3))
def _many(
    k: int,
    attempts: int,
    joints: Any,
    backend: str,
    model: Model,
    tasks: Any,
    near: Array | None,
    separation: Array,
    seed: Array,
) -> Solution:
    dtype = float_dtype(tasks, near)
    start = jnp.asarray(model.home if near is None else near, dtype)
    model = cast(model, dtype)
    inputs = (model, prepared(model, tasks, dtype), start, seed)
    ranks = (None, None, 1, 0)
    batch = batch_shape(
        jax.tree.leaves(inputs), [r for x, rank in zip(inputs, ranks, strict=True) for r in core_ranks(x, rank)]
    )
    numbers = jnp.arange(attempts).reshape(-1, *(1,) * len(batch))
    q0 = lanes.apply(
        _start, *jax.lax.stop_gradient(inputs), numbers, rank=(*ranks, 0), static=(joints,), backend=backend
    )
    # Near a singular pose, what is merely within tolerance is a long valley, and would pass for many solutions.
    options = Options(warm=True, thorough=True, joints=joints)
    found = _solve(model, tasks, q0, options, backend)
    distances = found.errors.sum((-1, -2))  # the most exact first
    if near is not None:
        q0 = lanes.apply(
            space.turned_towards, model, jax.lax.stop_gradient(found.q), start, rank=(None, 1, 1), backend="vmap"
        )
        preference = Posture(start, priority=max((task.priority for task in tasks), default=0) + 1)
        found = _solve(model, (*tasks, preference), q0, options, backend)
        distances = (found.errors[..., -1, :] ** 2).sum(-1)
        found = replace(found, errors=found.errors[..., :-1, :])
    found, distances = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, len(batch)), (found, distances))
    return lanes.apply(
        _distinct,
        model,
        *jax.tree.leaves(found),
        distances,
        separation,
        rank=(None, 2, 1, 3, 1, 1, 1, 0),
        static=(k,),
        backend="vmap",
    )


def _start(joints: Any, model: Model, tasks: Sequence[Task], start: Array, seed: Array, number: Array) -> Array:
    limits = JointLimits(Problem(model, tasks, start, joints))
    return jnp.where(number == 0, start, starts.restart(limits, start, seed, number))


def _distinct(k: int, model: Model, *arrays: Array) -> Solution:
    """The `k` best of one problem's solutions that are apart from one another."""
    found = Solution(*arrays[:5])
    distances, separation = arrays[5:]
    tree = model.topology
    circular = tree.circular[space.position_index(tree)]

    def take(left: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = jnp.where(left, distances, jnp.inf).argmin()
        gaps = jax.vmap(space.difference, (None, None, 0))(tree, found.q[best], found.q)
        gaps = jnp.where(circular[None], (gaps + np.pi) % (2 * np.pi) - np.pi, gaps)
        return left & (abs(gaps).max(-1, initial=0) > separation), (best, left[best])

    chosen, exists = jax.lax.scan(take, found.success, length=k)[1]
    picked = found[jnp.where(found.success.any(), chosen, (found.errors**2).sum((1, 2)).argmin())]
    status = jnp.where(exists | (np.arange(k) == 0), picked.status, int(Status.EXHAUSTED))
    return replace(picked, status=status)
