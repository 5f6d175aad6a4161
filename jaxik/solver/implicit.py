"""The derivative of a solution, from the conditions that it meets and not from the steps that led to it.

Each priority level is stationary on the freedom that the levels above leave. Differentiating that condition gives one
Newton step for each level, and what freedom remains goes to the least motion. See docs/gradients.md.

Everything that loops depends on the solution alone. The changes meet only products, which reverse mode can transpose.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import replace
from jaxik._core.typing import Array
from jaxik.model import Model
from jaxik.solver.neighbourhood import Neighbourhood
from jaxik.solver.problem import Problem
from jaxik.solver.solution import Solution
from jaxik.spatial import rotations
from jaxik.tasks import Task

Inputs = tuple[Model, tuple[Task, ...], Array]
Columns = tuple[Array, ...]  # directions (n, n), one to a column, and then their images under some linear maps

_REGULAR = 2e-6  # the least eigenvalue of J Jt, over its largest entry, that float32 can tell from zero
_SMALL = 64  # a task's arrays up to this size are goals, which may be missing


def tangent(
    begin: Callable[..., Any], inputs: Inputs, changes: Inputs, solution: Solution, settled: Array, precision: Array
) -> Solution:
    """The change of `solution` for the `changes` of one problem's `inputs`; zero unless it has `settled`.

    `begin(*inputs)` gives the problem and its start.
    """
    leaves, structure = jax.tree.flatten(inputs)
    moving = {i: x for i, x in enumerate(jax.tree.leaves(changes)) if not isinstance(x, np.ndarray)}

    def build(values: list[Array]) -> tuple[Problem, Array]:
        given = dict(zip(moving, values, strict=True))
        model, tasks, q0 = jax.tree.unflatten(structure, [given.get(i, leaf) for i, leaf in enumerate(leaves)])
        return begin(model, tuple(map(_defused, tasks)), q0)[:2]

    def moved(changes: list[Array]) -> tuple[Array, Array]:
        near = Neighbourhood(build, [leaves[i] for i in moving], solution.q, precision)
        change = near.change(_step(near, changes), changes)
        return change.q, _errors(near, change.value)

    def still(changes: list[Array]) -> tuple[Array, Array]:
        return jnp.zeros_like(solution.q), jnp.zeros_like(solution.errors)

    # A branch, unlike a mask, keeps an invalid item's NaN out of the sums over a batch. A checkpoint keeps reverse
    # mode from splitting the branch in two, and passing every matrix between the halves.
    q, errors = jax.lax.cond(settled, jax.checkpoint(moved), still, list(moving.values()))
    return replace(solution, q=q, errors=errors)


def _defused(task: Task) -> Task:
    """`task` with ones for the goals that a weight of zero hides, since zero times NaN would spoil the gradient."""

    def harmless(leaf: Array) -> Array:
        if leaf.size > _SMALL or not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        return jnp.where(jnp.isnan(leaf) | (False if task.weight is None else task.weight == 0), 1, leaf)

    return replace(jax.tree.map(harmless, task), weight=task.weight, tolerance=task.tolerance)


def _errors(near: Neighbourhood, change: Array) -> Array:
    """The change (tasks, 2) of the errors, given that of the rows."""
    problem = near.problem
    value = near.here.value
    squares = problem.sum_by_term(value * value)
    slopes = problem.sum_by_term(value * change) * jnp.where(squares > 0, jnp.where(squares > 0, squares, 1) ** -0.5, 0)
    # A task reports the largest of its terms of each unit.
    rivals = (problem.task[:, None] == problem.task[None]) & (problem.angular[:, None] == problem.angular[None])
    largest = ~(rivals & (squares[None] > squares[:, None])).any(1)
    table = jnp.zeros((len(problem.tasks), 2), value.dtype)
    return table.at[problem.task, problem.angular.astype(int)].add(jnp.where(largest, slopes, 0))[: problem.count]


def _step(near: Neighbourhood, changes: list[Array]) -> Array:
    """The step (n,) that keeps the solution one."""
    problem = near.problem
    general = jax.checkpoint(functools.partial(_level_by_level, near))
    if not len(problem.term) or not len(problem.active):
        return near.zero
    if problem.levels > 1 or len(problem.term) > len(problem.active) or not problem.bounded.all():
        return general(changes)

    # The common case: independent rows, all met. Their weights are then of no account.
    scale = jnp.where(problem.angular, 1, 1 / problem.size)[problem.term]
    matrix = scale[:, None] * lanes.dot(near.jacobian, near.freedom)
    gram = lanes.dot(matrix, matrix.T) + jnp.diag(jnp.where(near.binding, 0, 1).astype(matrix.dtype))
    regular = _least_eigenvalue(jax.lax.stop_gradient(gram)) > _REGULAR * gram.max() + (2 * near.blur.max()) ** 2

    def least_motion(changes: list[Array]) -> Array:
        drift = scale * near.change(near.zero, changes).value
        step = -lanes.dot(lanes.solve_positive(gram, drift), matrix)
        # One refinement wins back the digits that forming J Jt lost.
        return step - lanes.dot(lanes.solve_positive(gram, drift + lanes.dot(matrix, step)), matrix)

    return jax.lax.cond(regular & ~near.missed.any(), jax.checkpoint(least_motion), general, changes)


def _least_eigenvalue(matrix: Array) -> Array:
    """An estimate by inverse iteration; tiny or NaN where `matrix` is singular."""
    once = lanes.solve_positive(matrix, jnp.asarray(np.cos(1.0 + np.arange(len(matrix)) ** 2), matrix.dtype))
    return rotations.norm(once) / rotations.norm(lanes.solve_positive(matrix, once))


class _Basis(NamedTuple):
    """Directions (n, n), one to a column, that are conjugate under a level's Hessian.

    `compliance` (n,) is the inverse curvature along those that the level takes, and zero for the rest. `images` (k, n)
    is what they do to its rows.
    """

    directions: Array
    images: Array
    compliance: Array

    def newton(self, slopes: Array) -> Array:
        """The step (n,) that undoes these slopes along the directions."""
        return -lanes.dot(self.directions, self.compliance * slopes)

    def freedom(self) -> Array:
        """The directions that the level leaves."""
        return jnp.where(self.compliance[None] > 0, 0, self.directions)


class _Settled(NamedTuple):
    """A level, with the `multipliers` (m,) on the rows above it."""

    rows: np.ndarray
    multipliers: Array
    basis: _Basis


def _level_by_level(near: Neighbourhood, changes: list[Array]) -> Array:
    """The step (n,) for any problem: with conflicts, priorities, and rows that depend on one another."""
    step = near.zero
    freedom = near.freedom
    here = near.here
    above: list[_Settled] = []
    for rows in map(near.level, range(near.problem.levels)):
        work, multipliers = _lagrangian(near, rows, above)
        bend = near.hessian(work)
        basis = _curvatures(near, rows, freedom, bend)
        change = near.change(step, changes)
        pull = (here.stiffness * change.value + change.stiffness * here.value)[rows]
        step += basis.newton(lanes.dot(pull, basis.images) + lanes.dot(bend(step, changes), basis.directions))
        freedom = basis.freedom()
        above.append(_Settled(rows, multipliers, basis))
    (directions,), compliance = _conjugate((freedom,), lambda a, b: (a[0] * b[0]).sum(0), jnp.finfo(step.dtype).eps)
    return step - lanes.dot(directions, compliance * lanes.dot(step, directions))


def _lagrangian(near: Neighbourhood, rows: np.ndarray, above: list[_Settled]) -> tuple[Callable[..., Array], Array]:
    """A level's Lagrangian less its Gauss-Newton part, as a function of the step and the inputs; and its multipliers.

    The constraint from a higher level is that it stays stationary, so its multiplier is a direction: the way in which
    it would yield to this level's pull. For a level that was met, this comes to the usual multipliers on its rows. For
    an arm at full stretch there are no such multipliers, and the direction still gives the exact answer.
    """
    here = near.here
    pull = jnp.zeros_like(here.value).at[rows].set((here.stiffness * here.value)[rows])
    slope = lanes.dot(pull, near.jacobian)
    multipliers = jnp.zeros_like(pull)
    constraints = []
    for level in reversed(above):
        way = level.basis.newton(lanes.dot(slope, level.basis.directions))
        constraints.append(functools.partial(_slope_along, near, level, way))
        multipliers = multipliers.at[level.rows].set((here.stiffness * lanes.dot(near.jacobian, way))[level.rows])
        if level is not above[0]:
            slope += jax.grad(constraints[-1])(near.zero, near.inputs)

    def work(step: Array, inputs: list[Array]) -> Array:
        return (pull * near.rows(step, inputs).value)[rows].sum() + sum(term(step, inputs) for term in constraints)

    return work, multipliers


def _slope_along(near: Neighbourhood, level: _Settled, way: Array, step: Array, inputs: list[Array]) -> Array:
    """The slope of a level's cost along `way`, with the rows above it held by its multipliers."""
    rows, change = jax.jvp(lambda step: near.rows(step, inputs), (step,), (way,))
    pull = level.multipliers.at[level.rows].set((rows.stiffness * rows.value)[level.rows])
    return (pull * change.value).sum()


def _curvatures(near: Neighbourhood, rows: np.ndarray, freedom: Array, bend: Callable[..., Array]) -> _Basis:
    """A level's basis on `freedom`. Its Hessian is the Gauss-Newton matrix plus the map `bend`."""

    def add_column(bends: Array, chosen: Array) -> Array:
        bent = bend(_column(freedom, chosen), list(map(jnp.zeros_like, near.inputs)))
        return jnp.where(chosen[None], bent[:, None], bends)

    bends = _for_each_column(add_column, jnp.zeros_like(freedom), len(freedom))
    stiffness = near.here.stiffness[rows]
    jacobian = near.jacobian[rows]
    eps = jnp.finfo(freedom.dtype).eps
    images = lanes.dot(jacobian, freedom)
    # Curvature counts as none if rounding, or the solution's own error, could account for it.
    floor = eps * (stiffness[:, None] * jacobian**2).sum(0).max()
    floor += eps**0.4 * abs(bends).max() + 10 * abs(lanes.dot(stiffness * near.here.value[rows], images)).max()
    floor += 4 * jnp.where(near.missed[rows], 0, stiffness * near.blur[rows] ** 2).max()

    def product(a: Columns, b: Columns) -> Array:
        return (stiffness[:, None] * a[1] * b[1]).sum(0) + (a[2] * b[0]).sum(0)

    (directions, images, _), compliance = _conjugate((freedom, images, bends), product, floor)
    return _Basis(directions, images, compliance)


def _conjugate(columns: Columns, product: Callable[[Columns, Columns], Array], floor: Array) -> tuple[Columns, Array]:
    """Gram-Schmidt with pivoting under the inner `product`: the new columns, and their compliances (n,).

    It never forms a Hessian, which would square the condition number, and it finds the rank as it goes: a direction
    whose curvature is below `floor` is left free.
    """

    def take_stiffest(state: tuple[Columns, Array], _: Array) -> tuple[Columns, Array]:
        columns, compliance = state
        curvature = product(columns, columns)
        firm = (compliance == 0) & (curvature > floor * jnp.maximum((columns[0] ** 2).sum(0), 1))
        chosen = firm & (np.arange(len(firm)) == jnp.argmax(jnp.where(firm, curvature, 0)))
        inverse = jnp.where(firm.any(), 1 / jnp.where(firm.any(), _column(curvature, chosen), 1), 0)
        pivot = tuple(_column(x, chosen)[:, None] for x in columns)
        compliance = jnp.where(chosen, inverse, compliance)
        overlap = jnp.where(compliance == 0, inverse * product(pivot, columns), 0)
        return tuple(x - own * overlap[None] for x, own in zip(columns, pivot, strict=True)), compliance

    return _for_each_column(take_stiffest, (columns, jnp.zeros_like(columns[0][0])), len(columns[0]))


def _for_each_column(body: Callable[[Any, Array], Any], state: Any, count: int) -> Any:
    """`state` after `body(state, mask)` for each column's mask. A scan stays a loop, and has derivatives."""
    index = np.arange(count, dtype=np.int32)
    return jax.lax.scan(lambda state, i: (body(state, index == i), None), state, index)[0]


def _column(matrix: Array, chosen: Array) -> Array:
    """The column that the mask `chosen` picks; zero for none."""
    return jnp.where(jnp.broadcast_to(chosen, matrix.shape), matrix, 0).sum(-1)
