"""`solve`: tasks in, a `Solution` out."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.arguments import as_names
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast, float_dtype, replace
from jaxik._core.random import as_seed
from jaxik._core.typing import Array, ArrayLike
from jaxik.kinematics import space
from jaxik.model import Model, limits
from jaxik.model.model import as_configuration
from jaxik.solver import implicit
from jaxik.solver.closed_form import starts as closed_form
from jaxik.solver.closures import hoisted
from jaxik.solver.damping import DLS, SDLS
from jaxik.solver.finish import finish
from jaxik.solver.options import Options
from jaxik.solver.problem import Problem, checked, prepared
from jaxik.solver.rounds import in_rounds
from jaxik.solver.search import Found, search
from jaxik.solver.solution import Solution
from jaxik.solver.status import Status
from jaxik.tasks import Reach, Task

_FOUND_RANKS = tuple(int(name in ("q", "errors")) for name in Found._fields)


def solve(
    model: Model,
    tasks: Task | Iterable[Task],
    q0: ArrayLike | None = None,
    joints: str | Sequence[str] | None = None,
    restarts: ArrayLike | str = "auto",
    seed: ArrayLike = 0,
    *,
    damping: DLS | SDLS | None = None,
    iterations: ArrayLike | None = None,
    precision: ArrayLike | None = None,
    relaxed: ArrayLike | None = None,
    backend: str = "auto",
) -> Solution:
    """Find joint values, within the limits, that meet `tasks`, or else their best compromise.

    Batch axes broadcast across the tasks, `q0`, the model and the numeric settings. An item's answer does not depend
    on the batch around it. Joints that no task depends on keep their starting values.

    Args:
        q0: The start (..., nq), which is first brought within the limits. By default it is `model.home`, or for one
            whole pose the arm's closed form, if it has one.
        joints: The names of the joints that may move; by default all.
        restarts: How many other starts are tried on a goal that is not met. "auto" is none with `q0`, so that a control
            loop stays on its branch. Without `q0` it is up to 128, and fewer for a goal that is far out of reach.
        seed: An integer, or a JAX random key, that chooses those starts.
        damping: None adapts by itself; `DLS` and `SDLS` are iTaSC's methods.
        iterations: The most steps for one attempt at one priority level; by default 300.
        precision: The step [rad] below which a compromise has settled; by default near the dtype's limit.
        relaxed: A second tolerance, in metres and radians alike or as a tuple of the two, for `Status.RELAXED`.
        backend: "native", "lanes" or "vmap" to force one.

    >>> import jaxik as jk
    >>> arm = jk.robots.panda()
    >>> result = solve(arm, [jk.Reach("panda_hand_tcp", pos=[[0.4, 0.1, 0.3], [3, 0, 0]], quat=[0, 1, 0, 0])])
    >>> [jk.Status(status).name for status in result.status.tolist()]
    ['SUCCESS', 'OUT_OF_REACH']
    """
    tasks = checked(model, tasks)
    if isinstance(restarts, str) and restarts != "auto":
        raise JaxikError(f'restarts must be "auto" or a number, not "{restarts}"')
    options = Options(
        warm=q0 is not None,
        joints=None if joints is None else as_names(joints),
        restarts=None if isinstance(restarts, str) else restarts,
        seed=as_seed(seed),
        iterations=iterations,
        precision=precision,
        relaxed=relaxed,
        damping=damping,
    )
    return solved(model, tasks, None if q0 is None else as_configuration(model, q0, "q0"), options, backend)


@jit(static_argnums=4)
def solved(model: Model, tasks: tuple[Task, ...], q0: Array | None, options: Options, backend: str) -> Solution:
    """`solve`, for checked arguments. Unless `options.warm`, the search may choose a better start than `q0`."""
    dtype = float_dtype(tasks, q0)
    model = cast(model, dtype)
    tasks = tuple(hoisted(task, model, dtype) for task in prepared(model, tasks, dtype))
    goal = None if options.warm or options.damping else closed_form.goal_among(model, tasks, options.joints)
    options = replace(cast(options, dtype), closed_form=goal is not None)
    inputs = (model, tasks, cast(q0, dtype), options)
    ranks = (None, None, 1, None)
    # Two kernels, so that lanes are refilled in each, and the few goals that need a descent do not hold up the rest.
    fixed = jax.lax.stop_gradient(inputs)
    if goal is not None:
        arguments = jax.lax.stop_gradient((model, goal, options.seed))
        fixed = (*fixed[:2], lanes.apply(_closed_form, *arguments, rank=(None, None, 0), backend=backend), fixed[3])
    attempts = (np.int32(0), options.least_restarts, options.most_restarts)
    # A round takes a GPU twenty launches, which pay only where attempts are many. After a closed form they are few.
    restarting = options.damping is None and (options.restarts is not None or not (options.warm or options.closed_form))
    deal = lanes.Deal(in_rounds, dealt=len(attempts)) if restarting else None
    found = lanes.apply(_search, *fixed, *attempts, rank=(*ranks, 0, 0, 0), backend=backend, deal=deal)
    solution, _ = lanes.apply(_finish, *inputs, *found, rank=(*ranks, *_FOUND_RANKS), backend=backend, tangent=_tangent)
    return solution


def with_derivatives(
    model: Model, tasks: tuple[Task, ...], q0: Array | None, found: Solution, backend: str
) -> Solution:
    """`found`, which solves these prepared tasks, with the derivatives that `solve` would give it."""
    inputs = (model, tasks, q0, Options(), found)
    return lanes.apply(_as_given, *inputs, rank=(None, None, 1, None, None), backend=backend, tangent=_given_tangent)


def _as_given(*inputs: Any) -> Solution:
    return inputs[-1]


def _given_tangent(args: tuple[Any, ...], found: Solution, changes: tuple[Any, ...]) -> Solution:
    return _tangent(args, (found, found.status == Status.EXHAUSTED), changes)[0]


def _closed_form(model: Model, goal: Reach, seed: Array | None) -> Array:
    return closed_form.first_solution(model, goal, jnp.asarray(model.home), seed)


def _begin(model: Model, tasks: tuple[Task, ...], q0: Array | None, options: Options) -> tuple[Problem, Array, Array]:
    """The problem, a start within its limits, and whether `q0` was one that could be used."""
    home = jnp.asarray(model.home)
    bounds = space.bounds(model, home.dtype)
    start = home
    valid = jnp.bool_(True)
    if q0 is not None:
        valid = jnp.isfinite(q0).all() & (q0[model.topology.quaternions[0]] != 0).any(-1).all()
        start = jnp.where(valid, q0, home)
    start = limits.project(jnp, model.topology, *bounds, start)
    return Problem(model, tasks, start, options.joints), start, valid


def _search(model: Model, tasks: tuple[Task, ...], q0: Array | None, options: Options, *attempts: Array) -> Found:
    problem, start, _ = _begin(model, tasks, q0, options)
    if options.damping is not None:  # the method that was asked for takes every step
        return Found.nothing(problem, start, attempts[0])
    return search(problem, start, options, *attempts)


def _finish(
    model: Model, tasks: tuple[Task, ...], q0: Array | None, options: Options, *found: Array
) -> tuple[Solution, Array]:
    problem, start, valid = _begin(model, tasks, q0, options)
    return finish(problem, start, Found(*found), options, valid)


def _tangent(args: tuple[Any, ...], result: tuple[Solution, Array], changes: tuple[Any, ...]) -> tuple[Solution, Array]:
    solution, settled = result
    options = args[3]
    begin = functools.partial(_begin, options=options)
    precision = options.least_step(solution.q.dtype)
    return implicit.tangent(begin, args[:3], changes[:3], solution, settled | solution.success, precision), settled
