"""One Gauss-Newton correction towards a substep's goal, level by level, within the step's bounds.

Each level takes one pass of `qp`, with the rows of those above it held, and adds its step to theirs. Its active set is
carried to the next correction.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes, qp
from jaxik._core.typing import Array
from jaxik.kinematics.chain import Chain
from jaxik.solver.damping import DLS, SDLS, least_squares
from jaxik.solver.limits import JointLimits
from jaxik.solver.problem import Linearisation, Problem
from jaxik.spatial import rotations
from jaxik.tracking.bounds import HUGE

MET = 1e-4  # of the rig's size, and the default tolerance on a rig of a metre: a level that misses by less is met
_FLAT = 3e-3  # an error whose slope is below this share of the steepest may be on a saddle. It is 9 roots of eps
_BEND = 0.05  # [rad], at which a chain shortens by a thousandth, and so has a slope to follow
_REFINEMENTS = 2  # of the multipliers, after which the held rows are exact to float32's rounding
# The least damping, in eps of the stiffness. Solved by columns, rounding would stir the directions that no row feels.
_LEAST_BY_ROWS = 2
_LEAST_BY_COLUMNS = 32


def lengths(problem: Problem, rows: Array) -> Array:
    """The length of each term (terms,), given its rows (m,) or (m, n)."""
    return jnp.stack([rotations.norm(rows[problem.term == term].ravel()) for term in range(len(problem.task))])


class Correction:
    """A step from `q`, linearised as `here`, that takes the rows to `goal` (m,) and stays within `bounds`.

    `gain` is the share of an error that the goal asks to remove.

    Attributes:
        total: The step (n,) [rad or m] of the levels added so far.
        miss: What it leaves (m,) of `residual - goal`, to first order.
    """

    def __init__(
        self,
        limits: JointLimits,
        method: DLS | SDLS | None,
        q: Array,
        here: Linearisation,
        goal: Array,
        gain: Array | float,
        bounds: qp.Bounds,
    ) -> None:
        self.problem = limits.problem
        self.limits = limits
        self.method = method
        self.q = q
        self.residual = here.rows.residual
        self.jacobian = here.jacobian
        self.gain = gain
        self.bounds = bounds
        self.miss = self.residual - goal
        self.total = jnp.zeros_like(bounds.mobility)
        self._needed = jnp.zeros(len(self.total), bool)  # bounds that a higher level presses on, which then stay
        self._eps = float(jnp.finfo(q.dtype).eps)

    def add(
        self, rank: int, active: qp.ActiveSet, shortfall: Array, factor: Array | float = 1, moves: Array | bool = True
    ) -> qp.ActiveSet:
        """Add one level's step if it `moves`, and give its new active set.

        `shortfall` (terms,) is how much of each error is likely to remain, and `factor` multiplies the damping.
        """
        problem = self.problem
        own = problem.level == rank
        held = problem.level < rank
        program, stiffness = self._program(rank, active, shortfall, factor)
        # Its cone may have drawn a swing back from the side of the box where the last correction left it.
        gaps = jnp.where(active.sides > 0, self.bounds.upper, -self.bounds.lower)
        drawn_back = np.isin(range(len(gaps)), self.bounds.pairs) & (gaps > self._eps)
        sides = jnp.where(drawn_back, 0, active.sides)
        start = qp.Step.zero(qp.ActiveSet(sides, active.cones, jnp.where(held, active.rows, self.miss > 0)))
        if rank == 0:
            self._highest = (program, start)
            target = qp.minimise(program, start)
        else:
            target = self._under_higher_levels(program, start, rank, qp.penalty(stiffness + program.damping))
        dq = target.dq
        if problem.bounded[(problem.term_level == rank) & ~problem.inequalities].any():
            dq += jax.lax.stop_gradient(self._off_saddle(program, start, own, stiffness))
        # Clipping would turn a lower level's step, and so disturb the higher ones.
        step = qp.advance(program, start, target._replace(dq=jnp.where(moves, dq, 0)), clips=rank == 0)

        self.total += step.dq
        self.miss += lanes.dot(self.jacobian, step.dq)
        self._needed |= step.multipliers.sides * self.bounds.mobility > MET * self.gain * stiffness
        return step.active._replace(rows=held & problem.inequality & step.active.rows)

    def again(self, miss: Array) -> Array:
        """The highest level's step (n,) for another `miss` (m,). A kernel uses the same factors for it."""
        program, start = self._highest
        return qp.minimise(program._replace(residual=miss), start).dq

    def _program(
        self, rank: int, active: qp.ActiveSet, shortfall: Array, factor: Array | float
    ) -> tuple[qp.Program, Array]:
        """A level's program, and its stiffness `|W J|^2`. A held row stays as it is, or may rise as far as zero."""
        problem = self.problem
        own = problem.level == rank
        held = problem.level < rank
        weight = jnp.where(own & ~(problem.inequality & (self.miss <= 0)), abs(problem.weight), 0)
        sizes = lengths(problem, weight[:, None] * (self.jacobian * self.bounds.mobility[None]))
        stiffness = (sizes**2).sum()
        by_rows = rank == 0 and own.sum() <= len(self.total)
        least = (_LEAST_BY_ROWS if by_rows else _LEAST_BY_COLUMNS) * self._eps * stiffness
        damping = factor * self._damping(jnp.where(own, weight * self.miss, 0), sizes, shortfall)
        damping += jnp.where(stiffness > 0, least, 1)

        heavy = jnp.where(problem.weight != 0, problem.scale * jnp.sqrt(qp.penalty(stiffness + damping)), 0)
        spare = jnp.where(problem.inequality & ~active.rows, jnp.minimum(self.miss, 0), 0)
        bounds = self.bounds._replace(
            lower=self.bounds.lower - self.total,
            upper=self.bounds.upper - self.total,
            mobility=jnp.where(self._needed, 0, self.bounds.mobility),
        )
        return qp.Program(
            jacobian=self.jacobian,
            residual=jnp.where(held, spare, jnp.where(own, self.miss, 0)),
            weight=jnp.where(held, heavy, weight),
            damping=damping,
            bounds=bounds,
            inequality=problem.inequality,
            held=held,
            method=functools.partial(self._solved, qp.by_rows if by_rows else qp.by_columns, own | held),
        ), stiffness

    def _solved(self, plain: qp.LeastSquares, rows: np.ndarray, A: Array, b: Array, damping: Array) -> Array:
        """The least squares of these `rows`, by the user's method if there is one. The feedback sets the gain."""
        if self.method is None:
            return plain(A[rows], b[rows], damping)
        return least_squares(self.method, self.problem)(A, b / qp.GAIN, damping.max())

    def _damping(self, weighted: Array, sizes: Array, shortfall: Array) -> Array:
        """Enough for the curvature that Gauss-Newton leaves out, which goes with the error that cannot be removed.

        It is the sum over terms of `e (lasting |J| + min(e, |J|) / 2)`, for their weighted misses `e`. That vanishes
        with the miss, so a goal within reach is met exactly, and one out of reach calmly.
        """
        errors = lengths(self.problem, weighted)
        return (errors * (self._lasting(shortfall) * sizes + jnp.minimum(errors, sizes) / 2)).sum()

    def _lasting(self, shortfall: Array) -> Array:
        """The error that will last (terms,), `shortfall / gain`, as a multiple of the miss.

        Damping for all of it makes a chain straighten at the rate of the feedback, where it would otherwise snap to the
        least miss in every step. Rows that read no frame are linear, and need none of that.
        """
        problem = self.problem
        miss = lengths(problem, problem.violation(self.miss))
        errors = lengths(problem, problem.violation(self.residual))
        curved = np.array([bool(task.frames or task.massive) for task in problem.task_jacobians])[problem.task]
        whole = jnp.where(curved, jnp.minimum(shortfall / self.gain, errors), 0)
        return jnp.maximum(jnp.minimum(shortfall, miss), whole) / (miss + self._eps * problem.size)

    def _under_higher_levels(self, program: qp.Program, start: qp.Step, rank: int, penalty: Array) -> qp.Step:
        """The minimum of a lower level.

        An arm stretched towards a far goal can bend at no cost to first order, and would shake between a level that
        bends it and one that stretches it again. So where a higher level misses its goal by `e`, the curvature of
        `e . r` along the plain step is added, times the `penalty`, to the damping of that level's joints.
        """
        problem = self.problem
        equalities = (problem.level < rank) & ~problem.inequality

        def minimum(damping: Array) -> qp.Step:
            step = start
            for _ in range(1 + _REFINEMENTS):
                step = qp.minimise(program._replace(damping=damping), step.next())
            return step

        plain = minimum(program.damping)
        if not equalities.any():
            return plain
        weight = jnp.where(equalities, problem.weight**2, 0)
        left = problem.violation(self.miss)
        forces = weight / jnp.maximum(weight.max(), 1 / HUGE**2) * left / problem.size**2
        forces *= self._lasting(lengths(problem, left))[problem.term]
        loads = jnp.where(problem.depends, lengths(problem, forces)[:, None], 0).sum(0)

        def work(t: Array) -> Array:
            return (forces * self._rows_at(problem.moved(self.q, t * plain.dq), equalities)).sum()

        def stiffened() -> qp.Step:
            zero = jnp.zeros_like(penalty)
            one = jnp.ones_like(penalty)
            curvature = jax.jvp(lambda t: jax.jvp(work, (t,), (one,))[1], (zero,), (one,))[1]
            scaled = plain.dq / jnp.where(self.bounds.mobility > 0, self.bounds.mobility, 1)
            shares = loads * abs(curvature) / ((loads * scaled**2).sum() + 1 / HUGE**2)
            return minimum(program.damping + penalty * shares)

        return jax.lax.cond(loads.max(initial=0) * problem.size > MET, stiffened, lambda: plain)

    def _off_saddle(self, program: qp.Program, start: qp.Step, own: np.ndarray, stiffness: Array) -> Array:
        """A small bend, where an error has no slope and that helps: a straight chain feels none towards bending."""
        problem = self.problem
        subspace = qp.Subspace(program.bounds, start.active)
        weight = jnp.where(start.active.rows | ~problem.inequality, program.weight, 0)
        A = subspace.reduced(weight[:, None] * self.jacobian)
        b = jnp.where(own, weight * program.residual, 0)
        error = rotations.norm(b)
        slope = rotations.norm(lanes.dot(b, A))
        stalled = (slope**2 < (_FLAT * error) ** 2 * stiffness) & (error**2 > MET**2 * stiffness)

        def bend() -> Array:
            """An uneven step, less what the rows feel of it, to the side that has more room."""
            uneven = jnp.where((A != 0).any(0), np.arange(1, 1 + A.shape[1]) * 0.618 % 1 - 0.5, 0).astype(A.dtype)
            x = uneven + qp.by_columns(A, lanes.dot(A, uneven), MET * stiffness)
            dq = subspace.expanded(x * (_BEND / jnp.maximum(rotations.norm(x), 0.01)))
            forth, back = ((qp.clip(way, program.bounds.lower, program.bounds.upper) ** 2).sum() for way in (dq, -dq))
            dq = jnp.where(back > forth, -dq, dq)
            bent = self._rows_at(self.limits.project(problem.moved(self.q, dq)), own)
            after = bent - lanes.dot(self.jacobian, dq)  # a slope is for the plain steps to follow
            old, new = (rotations.norm(own * weight * problem.violation(x)) for x in (self.residual, after))
            # It must gain more than rounding, and a fair part of the shortening of a straight chain.
            return jnp.where(new < old - _BEND**2 * jnp.sqrt(stiffness) / 1000 - 16 * self._eps * old, dq, 0)

        return jax.lax.cond(stalled, bend, lambda: jnp.zeros_like(start.dq))

    def _rows_at(self, q: Array, wanted: np.ndarray) -> Array:
        """The `wanted` rows (m,) at `q`. Tasks that have none are left out of the program."""
        problem = self.problem
        owners = problem.task[problem.term]
        chain = Chain(problem.model, q, problem.frames)
        rows = jnp.zeros_like(self.miss)
        for task in np.unique(owners[wanted]):
            rows = rows.at[np.flatnonzero(owners == task)].set(problem.task_jacobians[task].residual(chain))
        return jnp.where(problem.weight != 0, rows, 0)
