"""One Gauss-Newton correction towards a substep's goal, level by level, within the room that the limits leave.

Each level adds to the step of those above it. Their rows join its system with a heavy weight and a multiplier, as in
the solver's descent, and so stay as they are. A joint that runs into a bound is pinned there for the corrections that
follow, until the rows would rather have it back.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.kinematics.chain import Chain
from jaxik.solver.damping import GAIN, damped_step
from jaxik.solver.problem import Point, Problem
from jaxik.solver.walls import Walls
from jaxik.spatial import rotations
from jaxik.tracking.room import HUGE, clip

_LONGEST_STEP = 0.5  # [rad]
_FLAT = 3e-3  # an error whose slope is below this share of the steepest may be on a saddle
_BEND = 0.05  # [rad]
_MET = 1e-4  # of the rig's size: a higher level that misses its goal by less is taken to meet it


class Level(NamedTuple):
    """What the corrections of one level have learnt so far.

    Attributes:
        sides: For each active coordinate (n,): 1 if it is pinned to its upper bound, -1 to its lower, else 0.
        cones: Which swings slide on their rims.
        engaged: Which inequalities (m,) of higher levels it is pressed against.
    """

    sides: Array
    cones: Array
    engaged: Array

    @staticmethod
    def first(walls: Walls, q: Array) -> "Level":
        """The joints that are at a position limit start pinned, so that a pose that has settled there stays still."""
        touched = walls.touched(q, walls.unit)
        count = len(walls.unit)
        sides = jnp.where(touched[:count], jnp.where((q >= walls.upper)[walls.places], 1, -1), 0)
        return Level(sides.astype(q.dtype), touched[count:], jnp.zeros(len(walls.problem.term), bool))

    def same_pins(self, other: "Level") -> Array:
        """Whether it is pressed against the same bounds."""
        return jnp.concatenate([mine == theirs for mine, theirs in zip(self, other, strict=True)]).all()


def lengths(problem: Problem, rows: Array) -> Array:
    """The length of each term (terms,), given its rows (m,) or (m, n)."""
    return jnp.stack([rotations.norm(rows[problem.term == term].ravel()) for term in range(len(problem.task))])


class Correction:
    """Corrections from `q`, with its rows at `point`, towards the rows `goal` (m,).

    `pace` is the share of an error that the goal asks to remove.

    Attributes:
        total: The step (n,) [rad or m] of the levels added so far. It stays between `low` and `high`.
        needed: The coordinates (n,) that those levels press against a bound, and that no lower one may take back.
    """

    def __init__(
        self, walls: Walls, method: Any, q: Array, point: Point, goal: Array, pace: Array, low: Array, high: Array
    ) -> None:
        self.problem = walls.problem
        self.walls = walls
        self.method = method
        self.q = q
        self.miss = point.value - goal
        self.jacobian = point.jacobian * walls.unit[None]
        self.low = low
        self.high = high
        self.value = point.value
        self.pace = pace
        self.errors = lengths(self.problem, self.problem.violation(point.value))
        self.needed = jnp.zeros(len(walls.unit), bool)
        self.total = jnp.zeros_like(walls.unit)
        self.eps = float(jnp.finfo(q.dtype).eps)

    def add(self, index: int, level: Level, shortfall: Array, caution: Array = 1, share: Array = 1) -> Level:
        """Add a `share` of a level's step.

        `shortfall` (terms,) is how much of each error is likely to remain, and `caution` a factor on the damping.
        """
        problem = self.problem
        walls = self.walls
        own = problem.level == index
        held = problem.level < index
        weight = jnp.where(own & ~(problem.inequality & (self.miss <= 0)), abs(problem.weight), 0)
        residual = jnp.where(own, weight * self.miss, 0)
        sizes = lengths(problem, weight[:, None] * self.jacobian)
        damping = caution * self._damping(residual, sizes, shortfall)
        stiffness = (sizes * sizes).sum()
        # Solved by columns, rounding would otherwise stir the directions that no row feels.
        least = 2 if index == 0 and own.sum() <= len(walls.unit) else 32
        damping = damping + jnp.where(stiffness > 0, least * self.eps * stiffness, 1)

        pinned = jnp.concatenate([(level.sides != 0) | self.needed, level.cones])
        sliding = walls.along_cones(self.q, self.jacobian, pinned, walls.unit)
        free = walls.along_box(sliding, pinned)
        if index == 0:
            self.system = weight, weight[:, None] * free, damping, own
            step = self._solved(self.system[1], residual, damping, own)
        else:
            heavy = (stiffness + damping) * (3e3 if self.eps > 1e-10 else 1e6)
            scale = jnp.where(problem.angular, 0.3, 1 / problem.size)[problem.term]
            holding = held & (problem.weight != 0) & (level.engaged | ~problem.inequality)
            weight = jnp.where(holding, scale * jnp.sqrt(heavy), weight)
            step, residual = self._yielding(weight[:, None] * free, residual, damping, heavy, index)
        force = weight * (residual + weight * lanes.dot(free, step))
        wish = -lanes.dot(force, self.jacobian)

        if problem.bounded[(problem.term_level == index) & ~problem.inequalities].any():
            missed = jnp.where(own, residual, 0)
            error = rotations.norm(missed)
            slope = rotations.norm(lanes.dot(weight * missed, free))
            stalled = (slope**2 < (_FLAT * error) ** 2 * stiffness) & (error**2 > _MET**2 * stiffness)
            bend = functools.partial(self._bend, weight, free, own, stiffness)
            step = step + jax.lax.stop_gradient(jax.lax.cond(stalled, bend, lambda: jnp.zeros_like(step)))
        longest = jnp.where(problem.tree.sliding[problem.active], 0, abs(step)).max(initial=0)
        step = step * (share * _LONGEST_STEP / jnp.maximum(longest, _LONGEST_STEP))
        taken, hit, blocking = self._clipped(step) if index == 0 else self._shortened(step, held & ~level.engaged)
        self.total = self.total + walls.unit * taken
        self.miss = self.miss + lanes.dot(self.jacobian, taken)

        self.needed |= level.sides * wish > _MET * self.pace * stiffness
        stays = (level.sides * wish > 0) | (self.high <= self.low)
        count = len(step)
        pressing = walls.pressed(self.q, wish, walls.unit), walls.pressed(self.q, step, walls.unit)
        return Level(
            sides=jnp.where(level.sides != 0, jnp.where(stays, level.sides, 0), jnp.where(hit, jnp.sign(step), 0)),
            cones=jnp.where(level.cones, pressing[0][count:], pressing[1][count:]),
            engaged=(held & problem.inequality) & jnp.where(level.engaged, force > 0, blocking),
        )

    def again(self, miss: Array) -> Array:
        """The highest level's step (n,) [rad or m] for another `miss` (m,), from the system that it has solved."""
        weight, matrix, damping, rows = self.system
        return self.walls.unit * self._solved(matrix, weight * miss, damping, rows)

    def _damping(self, residual: Array, sizes: Array, shortfall: Array) -> Array:
        """Enough for the curvature that Gauss-Newton leaves out, which goes with the error that cannot be removed.

        It vanishes with the error, so a goal within reach is met exactly, and one out of reach calmly.
        """
        errors = lengths(self.problem, residual)
        return (errors * (self._lasting(shortfall) * sizes + jnp.minimum(errors, sizes) / 2)).sum()

    def _lasting(self, shortfall: Array) -> Array:
        """The error that will last (terms,), as a multiple of the miss.

        A `shortfall` is only the `pace` of that error. Damping for all of it makes a chain straighten at the rate of
        the feedback, where it would otherwise snap to the least miss in every step.
        """
        problem = self.problem
        miss = lengths(self.problem, self.problem.violation(self.miss))
        curved = np.array(
            [bool(problem.readers[task].frames or problem.readers[task].massive) for task in problem.task]
        )
        whole = jnp.where(curved, jnp.minimum(shortfall / self.pace, self.errors), 0)
        return jnp.maximum(jnp.minimum(shortfall, miss), whole) / (miss + self.eps * problem.size)

    def _yielding(
        self, matrix: Array, residual: Array, damping: Array, heavy: Array, index: int
    ) -> tuple[Array, Array]:
        """The step of a lower level, and its `residual` with the multipliers of the higher ones.

        An arm stretched towards a far goal can bend at no cost to first order, and would shake between a level that
        bends it and one that stretches it again. So where a higher level misses its goal, its curvature counts too.
        """
        problem = self.problem
        held = self.problem.level < index

        def solved(damping: Array) -> tuple[Array, Array]:
            shifted = residual
            rows = problem.level <= index
            for _ in range(2):
                shifted += jnp.where(held, lanes.dot(matrix, self._solved(matrix, shifted, damping[None], rows)), 0)
            return self._solved(matrix, shifted, damping[None], rows), shifted

        pulling = held & ~problem.inequality
        weight = jnp.where(pulling, problem.weight**2, 0)
        left = problem.violation(self.miss)
        force = weight / jnp.maximum(weight.max(), 1 / HUGE**2) * left / problem.size**2
        force = force * self._lasting(lengths(problem, left))[problem.term]
        depends = np.array([problem.readers[task].coordinates[problem.active] for task in problem.task])
        strain = jnp.where(depends, lengths(problem, force)[:, None], 0).sum(0)
        plain = solved(damping * jnp.ones_like(strain))

        if not pulling.any():
            return plain

        def stiffened() -> tuple[Array, Array]:
            step = plain[0]
            zero = jnp.zeros_like(damping)
            one = jnp.ones_like(damping)

            def work(t: Array) -> Array:
                return (force * self._rows_at(problem.moved(self.q, t * self.walls.unit * step), pulling)).sum()

            curvature = jax.jvp(lambda t: jax.jvp(work, (t,), (one,))[1], (zero,), (one,))[1]
            share = jax.lax.stop_gradient(strain * abs(curvature) / ((strain * step * step).sum() + 1 / HUGE**2))
            return solved(damping + heavy * share)

        return jax.lax.cond(strain.max(initial=0) * problem.size > _MET, stiffened, lambda: plain)

    def _bend(self, weight: Array, free: Array, own: np.ndarray, stiffness: Array) -> Array:
        """A small step that no row feels to first order, if it helps: a straight chain has no slope towards bending."""
        problem = self.problem
        matrix = weight[:, None] * free
        skew = jnp.where((matrix != 0).any(0), np.arange(1, 1 + matrix.shape[1]) * 0.618 % 1 - 0.5, 0)
        skew = skew.astype(matrix.dtype)
        step = skew + damped_step(matrix, lanes.dot(matrix, skew), 1e-4 * stiffness, by_rows=False)
        step = step * (_BEND / jnp.maximum(rotations.norm(step), 0.01))
        forth, back = ((clip(x, *self._gaps()) ** 2).sum() for x in (step, -step))
        step = jnp.where(back > forth, -step, step)
        bent = self.walls.project(problem.moved(self.q, self.walls.unit * step))
        after = self._rows_at(bent, own) - lanes.dot(free, step)  # a slope is for the plain steps to follow
        old, new = (rotations.norm(jnp.where(own, weight * problem.violation(x), 0)) for x in (self.value, after))
        return jnp.where(new < old - _BEND**2 * jnp.sqrt(stiffness) / 1000 - 16 * self.eps * old, step, 0)

    def _rows_at(self, q: Array, wanted: np.ndarray) -> Array:
        """The `wanted` rows (m,) at `q`. Tasks that have none are left out of the program."""
        problem = self.problem
        owners = self.problem.task[self.problem.term]
        chain = Chain(problem.model, q, problem.frames)
        rows = jnp.zeros_like(self.miss)
        for task in np.unique(owners[wanted]):
            rows = rows.at[np.flatnonzero(owners == task)].set(problem.readers[task].value(chain))
        return jnp.where(problem.weight != 0, rows, 0)

    def _solved(self, matrix: Array, residual: Array, damping: Array, rows: np.ndarray) -> Array:
        by_rows = damping.ndim == 0 and rows.sum() <= matrix.shape[1]
        step = damped_step(matrix[rows], residual[rows], damping, by_rows=by_rows)
        if self.method is None:
            return step
        # Singular vectors have no derivative where singular values meet, so the plain step lends its own.
        matrix, residual, damping, method = jax.lax.stop_gradient((matrix, residual, damping, self.method))
        chosen = method._step(self.problem, matrix, residual / GAIN, damping.max())
        return chosen + (step - jax.lax.stop_gradient(step))

    def _gaps(self) -> tuple[Array, Array]:
        """The room left on either side, in units."""
        inverse = 1 / jnp.where(self.walls.unit > 0, self.walls.unit, 1)
        return (self.low - self.total) * inverse, (self.high - self.total) * inverse

    def _clipped(self, step: Array) -> tuple[Array, Array, Array]:
        """The step within the bounds, and the coordinates that met one."""
        taken = clip(step, *self._gaps())
        return taken, taken != step, False

    def _shortened(self, step: Array, watched: Array) -> tuple[Array, Array, Array]:
        """The step as far as the first bound or `watched` inequality, and which those are.

        Clipping would turn the step, and so disturb the higher levels.
        """
        rise = jnp.where(watched & self.problem.inequality, lanes.dot(self.jacobian, step), 0)
        down, up = self._gaps()
        gaps = jnp.concatenate([jnp.where(step < 0, -down, up), -self.miss])
        needs = jnp.concatenate([abs(step), rise])
        gaps = jnp.maximum(gaps, 0)
        blocks = needs > gaps + 1 / HUGE
        shares = jnp.where(blocks, gaps / jnp.where(blocks, needs, 1), 1)
        first = blocks & (shares <= shares.min() + 0.01)
        return step * shares.min(), first[: len(step)], first[len(step) :]
