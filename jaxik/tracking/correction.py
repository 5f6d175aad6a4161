"""One Gauss-Newton correction towards a substep's goal, level by level, within the room that the limits leave.

Each level adds to the step of those above it. Their rows join its system with a heavy weight and a multiplier, as in
the solver's descent, and so stay as they are. A joint that runs into a bound is pinned there for the corrections that
follow, until the rows would rather have it back.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik.pytrees import Array
from jaxik.solver.damping import GAIN, damped_step
from jaxik.solver.problem import Problem
from jaxik.solver.walls import Walls
from jaxik.spatial import rotations
from jaxik.tracking.room import HUGE, clip

_LONGEST_STEP = 0.5  # [rad]
_YIELDING = 30  # how much more a level is damped than a higher one that misses its goal, in that one's joints


class Level(NamedTuple):
    """What the corrections of one level have learnt so far.

    Attributes:
        sides: For each active coordinate (n,): 1 if it is pinned to its upper bound, -1 to its lower, else 0.
        cones: Which swings slide on their rims.
        engaged: Which inequalities (m,) of higher levels it is pressed against.
        step: Its last step (n,), in units.
        caution: A factor on its damping, which rises if the steps swing to and fro, and falls if they crawl.
    """

    sides: Array
    cones: Array
    engaged: Array
    step: Array
    caution: Array

    @staticmethod
    def first(walls: Walls) -> "Level":
        """Nothing is pinned yet."""
        zeros, rows = jnp.zeros_like(walls.unit), len(walls.problem.term)
        return Level(zeros, jnp.zeros(len(walls.cones), bool), jnp.zeros(rows, bool), zeros, jnp.ones((), zeros.dtype))

    def same_pins(self, other: "Level") -> Array:
        """Whether it is pressed against the same bounds."""
        return jnp.concatenate([mine == theirs for mine, theirs in zip(self[:3], other[:3], strict=True)]).all()


def lengths(problem: Problem, rows: Array) -> Array:
    """The length of each term (terms,), given its rows (m,) or (m, n)."""
    return jnp.stack([rotations.norm(rows[problem.term == term].ravel()) for term in range(len(problem.task))])


class Correction:
    """Corrections from `q`, where the rows are `miss` (m,) from their goal and have this `jacobian` (m, n).

    Attributes:
        total: The step (n,) [rad or m] of the levels added so far. It stays between `low` and `high`.
    """

    def __init__(
        self, walls: Walls, method: Any, q: Array, miss: Array, jacobian: Array, low: Array, high: Array
    ) -> None:
        self.problem, self.walls, self.method, self.q = walls.problem, walls, method, q
        self.miss, self.jacobian, self.low, self.high = miss, jacobian * walls.unit[None], low, high
        self.total, self.resistance = jnp.zeros_like(walls.unit), jnp.zeros_like(walls.unit)
        self.eps = float(jnp.finfo(q.dtype).eps)

    def add(self, index: int, level: Level, shortfall: Array, share: Array = 1) -> Level:
        """Add a `share` of a level's step. `shortfall` (terms,) is how much of each error is likely to remain."""
        problem, walls = self.problem, self.walls
        own, held = problem.level == index, problem.level < index
        weight = jnp.where(own & ~(problem.inequality & (self.miss <= 0)), abs(problem.weight), 0)
        residual, sizes = jnp.where(own, weight * self.miss, 0), lengths(problem, weight[:, None] * self.jacobian)
        damping = level.caution * self._damping(residual, sizes, shortfall)
        stiffness = (sizes * sizes).sum()
        damping = damping + jnp.where(stiffness > 0, 32 * self.eps * stiffness, 1)

        pinned = jnp.concatenate([level.sides != 0, level.cones])
        sliding = walls.along_cones(self.q, self.jacobian, pinned, walls.unit)
        free = walls.along_box(sliding, pinned)
        if index == 0:
            step = self._solved(weight[:, None] * free, residual, damping, own)
        else:
            holding = held & (problem.weight != 0) & (level.engaged | ~problem.inequality)
            scale = jnp.where(problem.angular, 0.3, 1 / problem.size)[problem.term]
            heavy = scale * jnp.sqrt((stiffness + damping) * (3e3 if self.eps > 1e-10 else 1e6))
            weight = jnp.where(holding, heavy, weight)
            damping = damping + _YIELDING * stiffness * self.resistance[None]
            step = self._solved(weight[:, None] * free, residual, damping, own | held)
            for _ in range(2):
                residual = residual + jnp.where(held, weight * lanes.dot(free, step), 0)
                step = self._solved(weight[:, None] * free, residual, damping, own | held)
        force = weight * (residual + weight * lanes.dot(free, step))
        wish = -lanes.dot(force, self.jacobian)

        longest = jnp.where(problem.tree.sliding[problem.active], 0, abs(step)).max(initial=0)
        step = step * (share * _LONGEST_STEP / jnp.maximum(longest, _LONGEST_STEP))
        taken, hit, blocking = self._clipped(step) if index == 0 else self._shortened(step, held & ~level.engaged)
        self._take(taken, own)

        stays = (level.sides * wish > 0) | (self.high <= self.low)
        count, previous = len(step), level.step
        pressing = walls.pressed(self.q, wish, walls.unit), walls.pressed(self.q, step, walls.unit)
        turn, slow = (taken * previous).sum(), 4 * (taken * taken).sum() > (previous * previous).sum()
        return Level(
            sides=jnp.where(level.sides != 0, jnp.where(stays, level.sides, 0), jnp.where(hit, jnp.sign(step), 0)),
            cones=jnp.where(level.cones, pressing[0][count:], pressing[1][count:]),
            engaged=(held & problem.inequality) & jnp.where(level.engaged, force > 0, blocking),
            step=taken,
            caution=level.caution * jnp.where(slow & (turn < 0), 3, jnp.where(slow & (turn > 0), 0.5, 1)),
        )

    def _damping(self, residual: Array, sizes: Array, shortfall: Array) -> Array:
        """Enough for the curvature that Gauss-Newton leaves out, which goes with the error that cannot be removed.

        It vanishes with the error, so a goal within reach is met exactly, and one out of reach calmly.
        """
        errors = lengths(self.problem, residual)
        plain = lengths(self.problem, self.problem.violation(self.miss))
        lasting = jnp.where(shortfall < plain, shortfall / jnp.where(shortfall < plain, plain, 1), 1)
        return (errors * (lasting * sizes + jnp.minimum(errors, sizes))).sum() / 2

    def _solved(self, matrix: Array, residual: Array, damping: Array, rows: np.ndarray) -> Array:
        by_rows = damping.ndim == 0 and rows.sum() <= matrix.shape[1]
        step = damped_step(matrix[rows], residual[rows], damping, by_rows=by_rows)
        if self.method is None:
            return step
        # Singular vectors have no derivative where singular values meet, so the plain step lends its own.
        matrix, residual, damping, method = jax.lax.stop_gradient((matrix, residual, damping, self.method))
        chosen = method.step(self.problem, matrix, residual / GAIN, damping.max())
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
        gaps, needs = jnp.concatenate([jnp.where(step < 0, -down, up), -self.miss]), jnp.concatenate([abs(step), rise])
        gaps = jnp.maximum(gaps, 0)
        blocks = needs > gaps + 1 / HUGE
        shares = jnp.where(blocks, gaps / jnp.where(blocks, needs, 1), 1)
        first = blocks & (shares <= shares.min() + 0.01)
        return step * shares.min(), first[: len(step)], first[len(step) :]

    def _take(self, step: Array, own: np.ndarray) -> None:
        """Add a level's step, and note where that level is still pulling."""
        problem = self.problem
        self.total, self.miss = self.total + self.walls.unit * step, self.miss + lanes.dot(self.jacobian, step)
        left = jnp.where(own, problem.violation(self.miss), 0)
        left = lengths(problem, left) * jnp.where(problem.angular, 1, 1 / problem.size)
        depends = np.array([problem.readers[task].coordinates[problem.active] for task in problem.task])
        self.resistance = self.resistance + jnp.where(depends, left[:, None], 0).sum(0)
