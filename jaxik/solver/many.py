"""Choosing among solutions: several distinct ones, or the nearest."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxik import lanes
from jaxik._core.arguments import as_array, as_names
from jaxik._core.batches import shape_of, with_last_axis
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast, float_dtype, replace
from jaxik._core.random import as_seed
from jaxik._core.typing import Array, ArrayLike
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.model.model import as_configuration, has_variable_geometry
from jaxik.solver import starts
from jaxik.solver.branches import every_branch
from jaxik.solver.closed_form import starts as closed_form
from jaxik.solver.distinct import distinct
from jaxik.solver.limits import JointLimits
from jaxik.solver.options import Options
from jaxik.solver.problem import Problem, checked, prepared
from jaxik.solver.solution import Solution
from jaxik.solver.solve import solved, with_derivatives
from jaxik.solver.status import Status
from jaxik.tasks import Posture, Reach, Task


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
    branch: ArrayLike | None = None,
    backend: str = "auto",
) -> Solution:
    """Up to `k` distinct solutions, as a `Solution` of shape (..., k), from `attempts` starts spread over the limits.

    Two solutions are distinct if some joint differs by more than `separation` [rad or m], whole turns aside. Places
    for which none was found have `Status.EXHAUSTED`; if none at all was, the first holds the best failure.

    With `near` (..., nq), each solution uses its freedom to approach that configuration, and the nearest comes first.

    For one whole pose on six joints that have a closed form, it returns every branch within the limits, each with its
    number in `Solution.branch`. `branch` (...) asks for that one alone, as for the same elbow and wrist elsewhere.

    >>> import jaxik as jk
    >>> arm = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> solve_many(arm, jk.Reach("tool", pos=[0.5, 0, 0]), 3).success.tolist()  # elbow left and elbow right
    [True, True, False]
    """
    if not (isinstance(k, int) and isinstance(attempts, int) and 1 <= k <= attempts):
        raise JaxikError(f"k and attempts must be plain integers with 1 <= k <= attempts, not {k} and {attempts}")
    near = None if near is None else as_configuration(model, near, "near")
    names = None if joints is None else as_names(joints)
    branch = None if branch is None else as_array(branch, (), "branch")
    separation = as_array(separation, (), "separation")
    return _many(k, attempts, names, backend, model, checked(model, tasks), near, separation, as_seed(seed), branch)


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
    joints: tuple[str, ...] | None,
    backend: str,
    model: Model,
    tasks: tuple[Task, ...],
    near: Array | None,
    separation: Array,
    seed: Array,
    branch: Array | None,
) -> Solution:
    dtype = float_dtype(tasks, near)
    model, near, separation = cast((model, near, separation), dtype)
    tasks = prepared(model, tasks, dtype)
    # Geometry that is data may be far from that for which the closed form was found, which would then lack branches.
    goal = None if has_variable_geometry(model) or len(tasks) > 1 else closed_form.goal_among(model, tasks, joints)
    joint_count = 0 if goal is None else len(closed_form.arm_of(model, goal).places)
    if goal is not None and joint_count == 6:
        return _by_closed_form(k, backend, model, goal, near, separation, branch)
    if branch is not None:
        raise JaxikError(
            "branch= needs one Reach for a whole pose, on six revolute joints of fixed geometry with three "
            "neighbouring axes that meet or are parallel; lock a seventh joint, or pass near= to stay close to a pose"
        )

    start = jnp.asarray(model.home) if near is None else near
    fixed = jax.lax.stop_gradient((model, tasks, start, seed))
    ranks = (None, None, 1, 0)
    batch = jnp.broadcast_shapes(*map(shape_of, fixed, ranks))
    if near is not None and k == 1 and joint_count == 7:
        some = solved(*fixed[:3], Options(), backend).q  # for a goal whose solutions all lie between two samples
        q0 = lanes.apply(_nearest_starts, *fixed, some, rank=(*ranks, 1), static=(attempts,), backend=backend)
        q0 = jnp.moveaxis(q0, -2, 0)
    else:
        numbers = jnp.arange(attempts).reshape(-1, *(1,) * len(batch))
        q0 = lanes.apply(_start, *fixed, numbers, rank=(*ranks, 0), static=(joints,), backend=backend)
    found, keys = _from_starts(model, tasks, q0, near, joints, backend)
    found, keys = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, len(batch)), (found, keys))
    arrays = (*jax.tree.leaves(found), keys, separation)
    return lanes.apply(_distinct, model, *arrays, rank=(None, 2, 1, 3, 1, 1, 1, 0), static=(k,), backend="vmap")


def _by_closed_form(
    k: int, backend: str, model: Model, goal: Reach, near: Array | None, separation: Array, branch: Array | None
) -> Solution:
    fixed = jax.lax.stop_gradient((model, goal, near, separation, branch))
    found = lanes.apply(every_branch, *fixed, rank=(None, None, 1, 0, 0), static=(k,), backend=backend)
    # Each item gains an axis for its branches.
    found = with_derivatives(with_last_axis(model), with_last_axis((goal,)), with_last_axis(near, 1), found, backend)
    if branch is not None:
        return found
    # Where no branch exists, a solve finds the best failure.
    unmet = found.status[..., :1] == Status.OUT_OF_REACH

    def with_best_failures() -> Solution:
        best = solved(model, (goal,), near, Options(), backend)[..., None]
        return replace(
            found,
            q=jnp.where(unmet[..., None], best.q, found.q),
            status=jnp.where(found.status == Status.OUT_OF_REACH, best.status, found.status),
            errors=jnp.where(unmet[..., None, None], best.errors, found.errors),
        )

    return jax.lax.cond(unmet.any(), with_best_failures, lambda: found)


def _from_starts(
    model: Model, tasks: tuple[Task, ...], q0: Array, near: Array | None, joints: tuple[str, ...] | None, backend: str
) -> tuple[Solution, Array]:
    """The solution from each start, and the key to sort them by: the distance from `near`, or else the error."""
    # Near a singular pose, what is merely within tolerance is a long valley, and would pass for many solutions.
    options = Options(warm=True, thorough=True, wraps=True, joints=joints)
    found = solved(model, tasks, q0, options, backend)
    if near is None:
        return found, found.errors.sum((-1, -2))
    q = jax.lax.stop_gradient(jnp.where(found.success[..., None], found.q, jnp.nan))  # which skips the failures
    q0 = lanes.apply(space.turned_towards, model, q, near, rank=(None, 1, 1), backend="vmap")
    posture = Posture(near, priority=max((task.priority for task in tasks), default=0) + 1)
    nearer = solved(model, (*tasks, posture), q0, options, backend)
    keys = (nearer.errors[..., -1, :] ** 2).sum(-1)
    nearer = replace(nearer, errors=nearer.errors[..., :-1, :])

    def if_met(new: Array, old: Array) -> Array:
        return jnp.where(jnp.expand_dims(found.success, range(found.success.ndim, new.ndim)), new, old)

    return jax.tree.map(if_met, nearer, found), keys


def _start(joints: Any, model: Model, tasks: Sequence[Task], start: Array, seed: Array, number: Array) -> Array:
    limits = JointLimits(Problem(model, tasks, start, joints))
    return jnp.where(number == 0, start, starts.restart(limits, start, seed, number))


def _nearest_starts(samples: int, model: Model, tasks: Sequence[Reach], near: Array, seed: Array, some: Array) -> Array:
    return jnp.concatenate([near[None], some[None], closed_form.nearest_of_each(samples, model, tasks[0], near, seed)])


def _distinct(k: int, model: Model, *arrays: Array) -> Solution:
    *found, keys, separation = arrays
    return distinct(model.topology, Solution(*found), k, keys, separation)
