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
from jaxik.qp import null_space
from jaxik.solver.neighbourhood import Neighbourhood
from jaxik.solver.problem import Problem
from jaxik.solver.solution import Solution
from jaxik.tasks import Task

Inputs = tuple[Model, tuple[Task, ...], Array]

_REGULAR = 2e-6  # the least eigenvalue of J Jt, over its largest entry, that float32 can tell from zero
_SLOPE_LEFT = 10  # times the gradient that the solver left, below which a curvature may be only that error's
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
        return change.q, _errors(near, change.residual)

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
    value = near.here.residual
    squares = problem.sum_by_term(value * value)
    slopes = problem.sum_by_term(value * change) * jnp.where(squares > 0, jnp.where(squares > 0, squares, 1) ** -0.5, 0)
    # A task reports the largest of its terms of each unit.
    rivals = (problem.task[:, None] == problem.task[None]) & (problem.angular[:, None] == problem.angular[None])
    largest = ~(rivals & (squares[None] > squares[:, None])).any(1)
    table = jnp.zeros((len(problem.tasks), 2), value.dtype)
    return table.at[problem.task, problem.angular.astype(int)].add(jnp.where(largest, slopes, 0))[: problem.count]


def _step(near: Neighbourhood, changes: list[Array]) -> Array:
    """The step (n,) that keeps the solution one. For independent rows that are all met, it is `-J^+ dr`."""
    problem = near.problem
    general = jax.checkpoint(functools.partial(_level_by_level, near))
    if not len(problem.term) or not len(problem.active):
        return near.zero
    if problem.levels > 1 or len(problem.term) > len(problem.active) or not problem.bounded.all():
        return general(changes)

    scale = jnp.where(problem.angular, 1, 1 / problem.size)[problem.term]
    matrix = scale[:, None] * lanes.dot(near.jacobian, near.free)
    gram = lanes.dot(matrix, matrix.T) + jnp.diag(jnp.where(near.binding, 0, 1).astype(matrix.dtype))
    # An angle that is left over tilts its rows by as much, which can make dependent ones seem independent.
    least = _REGULAR * gram.max() + (2 * near.angle_left.max()) ** 2
    regular = null_space.least_eigenvalue(jax.lax.stop_gradient(gram)) > least

    def least_motion(changes: list[Array]) -> Array:
        return null_space.minimum_norm(matrix, gram, scale * near.change(near.zero, changes).residual)

    return jax.lax.cond(regular & ~near.missed.any(), jax.checkpoint(least_motion), general, changes)


class _Stationary(NamedTuple):
    """A level at its minimum: its `rows`, the `multipliers` (m,) on the rows above it, and its `basis`."""

    rows: np.ndarray
    multipliers: Array
    basis: null_space.Basis


def _level_by_level(near: Neighbourhood, changes: list[Array]) -> Array:
    """The step (n,) for any problem: with conflicts, priorities, and rows that depend on one another.

    Each level adds the Newton step, within the null space of those above, that cancels the change of its gradient:
    `J^T d(W^2 r) + H d(step, inputs)`.
    """
    step = near.zero
    free = near.free
    here = near.here
    above: list[_Stationary] = []
    for rows in map(near.level, range(near.problem.levels)):
        lagrangian, multipliers = _lagrangian(near, rows, above)
        hessian = near.hessian(lagrangian)
        basis = _basis(near, rows, free, hessian)
        change = near.change(step, changes)
        forces = (here.stiffness * change.residual + change.stiffness * here.residual)[rows]
        step += basis.newton(lanes.dot(forces, basis.images) + lanes.dot(hessian(step, changes), basis.directions))
        free = basis.null_space()
        above.append(_Stationary(rows, multipliers, basis))
    return null_space.shortest(step, free)


def _lagrangian(near: Neighbourhood, rows: np.ndarray, above: list[_Stationary]) -> tuple[Callable[..., Array], Array]:
    """A level's Lagrangian less its Gauss-Newton part, as a function of the step and the inputs; and its multipliers.

    The constraint from a higher level is that it stays stationary, so its multiplier is a direction: the way in which
    it would yield to this level's gradient. For a level that was met, this comes to the usual multipliers on its rows.
    For an arm at full stretch there are no such multipliers, and the direction still gives the exact answer.
    """
    here = near.here
    forces = jnp.zeros_like(here.residual).at[rows].set((here.stiffness * here.residual)[rows])
    gradient = lanes.dot(forces, near.jacobian)
    multipliers = jnp.zeros_like(forces)
    constraints = []
    for level in reversed(above):
        direction = level.basis.newton(lanes.dot(gradient, level.basis.directions))
        constraints.append(functools.partial(_slope_along, near, level, direction))
        multipliers = multipliers.at[level.rows].set((here.stiffness * lanes.dot(near.jacobian, direction))[level.rows])
        if level is not above[0]:
            gradient += jax.grad(constraints[-1])(near.zero, near.inputs)

    def lagrangian(step: Array, inputs: list[Array]) -> Array:
        own = (forces * near.rows(step, inputs).residual)[rows].sum()
        return own + sum(constraint(step, inputs) for constraint in constraints)

    return lagrangian, multipliers


def _slope_along(near: Neighbourhood, level: _Stationary, direction: Array, step: Array, inputs: list[Array]) -> Array:
    """The slope of a level's Lagrangian along `direction`: `(W^2 r + y) . J direction`."""
    rows, change = jax.jvp(lambda step: near.rows(step, inputs), (step,), (direction,))
    forces = level.multipliers.at[level.rows].set((rows.stiffness * rows.residual)[level.rows])
    return (forces * change.residual).sum()


def _basis(near: Neighbourhood, rows: np.ndarray, free: Array, hessian: Callable[..., Array]) -> null_space.Basis:
    """A level's basis on `free`. A curvature counts as none if the solution's own error could account for it."""
    stiffness = near.here.stiffness[rows]
    jacobian = near.jacobian[rows]
    gradient = lanes.dot(stiffness * near.here.residual[rows], lanes.dot(jacobian, free))
    tilt = jnp.where(near.missed[rows], 0, stiffness * (2 * near.angle_left[rows]) ** 2)
    unchanged = [jnp.zeros_like(x) for x in near.inputs]
    floor = _SLOPE_LEFT * abs(gradient).max() + tilt.max()
    return null_space.factor(jacobian, stiffness, lambda step: hessian(step, unchanged), free, floor)
