"""The active-set method.

Every matrix keeps its size: an inactive row has a weight of zero, and an active bound a column of zeros. A held row
joins the objective with a heavy weight, shifted by its multiplier. That is the augmented Lagrangian (Nocedal and
Wright, 17.3), which meets the row exactly as the multiplier converges, and allows rows that depend on one another.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.qp import least_squares
from jaxik.qp.bounds import ActiveSet, Bounds, Subspace, clip
from jaxik.qp.least_squares import LeastSquares

_NEAR_TIE = 0.01  # of a step: a last pass also activates what it so nearly reached, which saves the caller a pass
_NO_MOTION = 1e-12  # a move below this crosses nothing. It keeps the derivative of a ratio finite


class Program(NamedTuple):
    """The problem of one step.

    Attributes:
        jacobian, residual, weight: J (m, n), r (m,) and the diagonal of W (m,).
        inequality: Which rows (m,) count only where `r + J dq` is positive.
        held: Which rows (m,) are constraints, `r + J dq = 0` or `<= 0`. Their weight is the root of a `penalty`.
        method: How the equations are solved, which may add a damping of its own. Not used with a `hessian`.
        hessian: H (n, n), the curvature that Gauss-Newton leaves out.
    """

    jacobian: Array
    residual: Array
    weight: Array
    damping: Array
    bounds: Bounds
    inequality: np.ndarray | bool = False
    held: Array | np.ndarray | bool = False
    method: LeastSquares = least_squares.by_columns
    hessian: Array | None = None


class Multipliers(NamedTuple):
    """The Lagrange multipliers, for half of the objective. An active inequality's is positive if it is needed.

    `rows` (m,) has one for every row: for one that is not held, it is `W^2 (r + J dq)`.
    """

    sides: Array
    cones: Array
    rows: Array


class Step(NamedTuple):
    """A step `dq` (n,), with its multipliers and the active set that it ends on."""

    dq: Array
    multipliers: Multipliers
    active: ActiveSet

    @staticmethod
    def zero(active: ActiveSet) -> "Step":
        """No step yet, from this active set."""
        multipliers = Multipliers(*(jnp.zeros(x.shape, active.sides.dtype) for x in active))
        return Step(jnp.zeros_like(active.sides), multipliers, active)

    def next(self) -> "Step":
        """The warm start for the program at the point that this step leads to."""
        return self._replace(dq=jnp.zeros_like(self.dq))


def penalty(stiffness: Array) -> Array:
    """The squared weight for held rows of unit length, beside an objective whose curvature is `stiffness`.

    Each pass cuts their error by this ratio. A higher one would lose the objective in the rounding of `A^T A`.
    """
    return stiffness * (3e3 if stiffness.dtype == np.float32 else 1e6)


def solve(program: Program, start: Step, passes: int = 1, *, clips: bool = False) -> Step:
    """The step after so many `passes` from `start`. Each changes the active set or improves the multipliers.

    A caller that solves a sequence of programs can take one pass of each. For `clips`, see `advance`.
    """

    def one_pass(_: Array, step: Step) -> Step:
        return advance(program, step, minimise(program, step), last=False)

    step = jax.lax.fori_loop(0, passes - 1, one_pass, start) if passes > 1 else start
    return advance(program, step, minimise(program, step), clips=clips)


def minimise(program: Program, step: Step) -> Step:
    """The minimum on the active set of `step`. An active bound keeps its coordinate where `step` has it.

    With `Z` for the `Subspace`, `c` for the part of `step.dq` outside it and `y` for the held rows' multipliers:

        dq = c + Z argmin |W (r + y / W^2 + J c) + W J Z x|^2 + x^T Z^T H Z x + damping |x|^2
        y  = W^2 (r + y / W^2 + J dq)

    The bounds' multipliers then cancel the gradient, `J^T y + H dq + damping dq / mobility^2`. A Hessian is taken with
    `c = 0`, as in a first pass.
    """
    bounds = program.bounds
    subspace = Subspace(bounds, step.active)
    weight = jnp.where(step.active.rows | np.logical_not(program.inequality), program.weight, 0)
    shifts = program.held & (weight != 0)
    shifted = program.residual + jnp.where(shifts, step.multipliers.rows / jnp.where(shifts, weight, 1) ** 2, 0)
    scaled = step.dq * bounds.inverse_mobility
    fixed = bounds.mobility * (scaled - subspace.projected(scaled))

    A = subspace.reduced(weight[:, None] * program.jacobian)
    b = weight * (shifted + lanes.dot(program.jacobian, fixed))
    if program.hessian is None:
        x = program.method(A, b, program.damping)
    else:
        x = least_squares.newton(A, b, program.damping, subspace.reduced(subspace.reduced(program.hessian).T))
    dq = fixed + subspace.expanded(x)

    rows = weight * (b + lanes.dot(A, x))
    gradient = lanes.dot(rows, program.jacobian) + program.damping * dq * bounds.inverse_mobility**2
    gradient += 0 if program.hessian is None else lanes.dot(program.hessian, dq)
    cones = subspace.cone_multipliers(gradient)
    sides = -step.active.sides * gradient.at[bounds.pairs].add(cones[:, None] * bounds.normals)
    return Step(dq, Multipliers(sides, cones, rows), step.active)


def advance(program: Program, step: Step, target: Step, *, last: bool = True, clips: bool = False) -> Step:
    """The move from `step` towards `target`, the result of `minimise`, and the active set after it.

    It stops at the first constraint in its way, which becomes active. With `clips` it is instead projected onto the
    box, as in Bertsekas's projected Newton method: that activates many bounds at once, but turns the step and so
    disturbs the held rows. An active constraint whose multiplier is not positive is released. That waits for the
    `last` pass or for a move that nothing blocks, so that the method cannot cycle.
    """
    bounds = program.bounds
    old = step.active
    move = (bounds.trusted(target.dq) if last else target.dq) - step.dq

    # The ratio test: the share of the move that each inactive constraint allows.
    watched = program.inequality & (program.held | (not last)) & (program.weight != 0) & ~old.rows
    gaps = jnp.where(move > 0, bounds.upper - step.dq, step.dq - bounds.lower)
    blocks, shares = zip(
        _ratio(gaps, abs(move), old.sides == 0),
        _ratio(-bounds.outward(step.dq), bounds.outward(move), ~old.cones),
        _ratio(-program.residual - lanes.dot(program.jacobian, step.dq), lanes.dot(program.jacobian, move), watched),
        strict=True,
    )
    share = jnp.concatenate(shares).min(initial=1)
    reached = share + _NEAR_TIE * last
    sides, cones, rows = (hit & (clips | (x <= reached)) for hit, x in zip(blocks, shares, strict=True))
    dq = clip(step.dq + (move if clips else share * move), bounds.lower, bounds.upper)

    stays = Multipliers(*((x > 0) | ((share < 1) & (not last)) for x in target.multipliers))
    active = ActiveSet(
        sides=jnp.where(sides, jnp.sign(move), jnp.where(stays.sides | (bounds.upper <= bounds.lower), old.sides, 0)),
        cones=cones | (old.cones & stays.cones),
        rows=rows | (old.rows & stays.rows),
    )
    forces = jnp.where(program.inequality & ~active.rows, 0, target.multipliers.rows)
    return Step(dq, target.multipliers._replace(rows=forces), active)


def _ratio(gap: Array, rate: Array, watched: Array) -> tuple[Array, Array]:
    """Which `watched` constraints a move at this `rate` would cross, and its share that they allow, `gap / rate`."""
    gap = jnp.maximum(gap, 0)
    blocks = watched & (rate > gap + _NO_MOTION)
    return blocks, jnp.where(blocks, gap / jnp.where(blocks, rate, 1), 1)
