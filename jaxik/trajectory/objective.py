"""What the optimiser minimises for one trajectory: smoothness, and the `terms` at its samples."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes, qp
from jaxik._core.batches import take
from jaxik._core.typing import Array
from jaxik.collision.clusters import clustered
from jaxik.kinematics import space
from jaxik.solver.problem import Problem, prepared
from jaxik.tasks import Task
from jaxik.trajectory import quaternions, terms
from jaxik.trajectory.costs import PER_SPAN
from jaxik.trajectory.rate_limits import RateLimits
from jaxik.trajectory.rolling import Base
from jaxik.trajectory.sampling import Local, Quadratic, Sampling, Variables, total
from jaxik.trajectory.smoothness import Smoothness
from jaxik.trajectory.specification import Specification
from jaxik.trajectory.spline import Spline, midpoints
from jaxik.trajectory.trajectory import Trajectory

_HASTE = 5.0  # [rad] of length that a second of a motion's duration is worth
_NOISE = 0.02  # of a limit on acceleration or jerk, that the rounding of a motion's control points may take
_NEAR_ENDS = np.array([0, 1, 2, 4]) / 12  # further samples of clearance, in spans from each end, where it is tightest
_FIRMER = 1.5  # the power of the penalty that float64 can afford on exact tasks, whose multipliers then converge sooner
_ROLLING = 30.0  # times the penalty on a task, for a base's slip


class Evaluation(NamedTuple):
    """The objective's model at a point, and what the constraints there ask for.

    Attributes:
        multipliers: The next ones, for each kind of term.
        change: How far [m or rad] they would move any constraint. It is zero if none is active.
        dense: The Hessian of the user's costs by the flattened variables, or None.
    """

    quadratic: Quadratic
    multipliers: tuple[Array, ...]
    change: Array
    dense: Array | None


class _Kind(NamedTuple):
    """Terms of one kind: `evaluate(duration, samples, multipliers, penalty)`, and how many multipliers each sample has.

    If those are `exact`, a derivative follows them too.
    """

    sampling: Sampling
    evaluate: Callable[..., terms.Term]
    rows: int
    exact: bool = False


class Objective:
    """A `Specification` as a function of the `Variables`.

    A motion's rows are its spline's bend and all but its last control point, which repeats the one before, so that it
    ends at rest. Its first three follow from its start and its duration.

    Attributes:
        constrained: Whether the penalty counts even where nothing is touched.
    """

    def __init__(self, spec: Specification) -> None:
        rules = spec.rules
        self.spec = spec
        self.dtype = spec.comfort.dtype
        self.timed = spec.launch is not None
        self.count = spec.spans + 1
        self.places = quaternions.places_in(rules.model)
        self.lower, self.upper = (bound[None] for bound in space.bounds(rules.model, self.dtype))
        # A motion's speed is limited, and tasks along the way set its pace themselves.
        paced = self.timed or (spec.legs == 1 and any(x.progress[0] < 1 for x in spec.requirements))
        even = rules.body is not None and not paced
        self.smoothness = Smoothness(self._differences, spec.spans, spec.legs, self.places, rules.model.nq, even)
        self.rates = RateLimits(self.spline, self.count, rules.model, spec.limits, self.dtype) if self.timed else None
        self.shortest = self._shortest() if self.timed else 0

        along = midpoints(spec.spans * PER_SPAN)
        self.kinds = [self._requirement(x.tasks, np.array(x.progress), x.exact) for x in spec.requirements]
        if rules.holds:
            self.kinds.append(self._requirement(rules.hold, along, exact=False))
        if rules.base is not None:
            self.kinds.append(self._slip(rules.base, along))
        self.constrained = bool(self.kinds)
        if rules.body is not None:
            ends = _NEAR_ENDS / spec.spans
            self.kinds.append(self._clearance(np.sort(np.concatenate([along, ends, 1 - ends]))))
        self.efforts = self._sampling(np.r_[0, along, 1], 3) if self.timed and spec.limits.effort is not None else None

    def spline(self, rows: Any) -> Spline:
        """The spline that these rows (n, columns) stand for."""
        if not self.timed:
            return Spline(rows)
        return Spline(rows[np.minimum(np.arange(1, self.count + 1), self.count - 1)], rows[0])

    def trajectory(self, x: Variables) -> Trajectory:
        """A motion with its timing, or a path that takes one second."""
        points, bend = self.spline(x.rows)
        rates = jnp.broadcast_to(1 / x.duration, 2) if self.timed else jnp.ones(2, self.dtype)
        return Trajectory(points, rates, bend=bend, quaternions=self.places)

    def no_multipliers(self) -> tuple[Array, ...]:
        """Those to start from."""
        return tuple(jnp.zeros((kind.sampling.count, kind.rows), self.dtype) for kind in self.kinds)

    def blank(self, x: Variables) -> Evaluation:
        """Zeros in the shape of what `evaluate` gives."""
        zero = jnp.zeros((), self.dtype)
        quadratic = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(self.smoothness.quadratic, x))
        dense = jnp.zeros((x.rows.size + len(x.duration),) * 2, self.dtype) if self.spec.costs else None
        return Evaluation(quadratic, self.no_multipliers(), zero, dense)

    def placed(self, x: Variables) -> Variables:
        """`x` within the joint limits, and with the rows that its ends fix. What is on a limit moves with that limit.

        A span of `h` seconds that starts with `q`, `v` and `a` has the bend `a h^2`, and the control points
        `q - a h^2 / 6` and `q + v h + a h^2 / 3`.
        """
        spec = self.spec
        rows = jnp.where(x.rows <= self.lower, self.lower, jnp.where(x.rows >= self.upper, self.upper, x.rows))
        rows = rows if spec.end is None else rows.at[-1].set(spec.end)
        if spec.launch is None:
            return Variables(rows if spec.start is None else rows.at[0].set(spec.start), x.duration)
        assert spec.start is not None
        given = spec.launch.duration
        duration = jnp.maximum(x.duration, self.shortest) if given is None else given[None]
        h = duration / spec.spans
        bend = self._start_acceleration(h) * h**2
        first = jnp.stack([bend, spec.start - bend / 6, spec.start + spec.launch.velocity * h + bend / 3])
        return Variables(rows.at[:3].set(first), duration)

    def free(self, x: Variables, gradient: Variables | None = None) -> Variables:
        """Which variables may move: not the ends, nor those on a limit, unless a `gradient` draws them off it."""
        spec = self.spec
        inner = np.ones((self.count, 1), bool)
        inner[: 3 if self.timed else spec.start is not None] = False
        inner[-1] = spec.end is None
        lengthens = jnp.full(x.duration.shape, spec.launch is None or spec.launch.duration is None)
        lower = self.lower - x.rows
        upper = self.upper - x.rows
        if gradient is None:
            return Variables((lower < 0) & inner & (upper > 0), lengthens & (x.duration > self.shortest))
        pressed = ((lower >= 0) & (gradient.rows >= 0)) | ((upper <= 0) & (gradient.rows <= 0))
        return Variables(~pressed & inner, lengthens & ((x.duration > self.shortest) | (gradient.duration < 0)))

    def evaluate(self, x: Variables, multipliers: Sequence[Array], penalty: Array, *, bends: bool = True) -> Evaluation:
        """The model at `x`, which is `placed`. Without `bends`, the user's costs give no Hessian."""
        nq = x.rows.shape[1]
        parts = [self.smoothness.quadratic(x)]
        found = []
        for kind, own in zip(self.kinds, multipliers, strict=True):
            found.append(kind.evaluate(x.duration, kind.sampling.read(x.rows), own, penalty))
            parts.append(kind.sampling.quadratic(found[-1].local, nq))
        if self.efforts is not None:
            parts.append(self.efforts.quadratic(self._effort(x.duration, self.efforts.read(x.rows)), nq))
        quadratic = total(parts) if self.rates is None else self._in_time(x, total([*parts, self.rates.quadratic(x)]))
        change = jnp.concatenate([jnp.zeros(1, self.dtype), *(term.change for term in found)]).max()
        quadratic, dense = self._with_costs(x, quadratic, bends) if self.spec.costs else (quadratic, None)
        return Evaluation(quadratic, tuple(term.multipliers for term in found), change, dense)

    def _shortest(self) -> Array:
        """The least duration. Over spans of `h` seconds, rounding by `e` is an acceleration of `4 e / h^2` at most."""
        start, limits = jax.lax.stop_gradient((jnp.asarray(self.spec.start), self.spec.limits))
        assert limits.acceleration is not None
        noise = jnp.finfo(self.dtype).eps * jnp.maximum(abs(start), 1) / _NOISE
        h = jnp.sqrt(2 * noise / limits.acceleration)
        return self.spec.spans * (h if limits.jerk is None else jnp.maximum(h, jnp.cbrt(4 * noise / limits.jerk))).max()

    def _start_acceleration(self, h: Array) -> Array:
        """Without a limit on jerk, acceleration may jump. It does where it would carry a joint past its speed limit."""
        spec = self.spec
        assert spec.launch is not None
        if spec.limits.jerk is not None:
            return spec.launch.acceleration
        most = spec.limits.speeds(spec.rules.model)
        lower, upper = (jnp.where(most < jnp.inf, side * most - spec.launch.velocity, side * 1e9) for side in (-1, 1))
        return qp.clip(spec.launch.acceleration, jnp.minimum(2 * lower / h, 0), jnp.maximum(2 * upper / h, 0))

    def _in_time(self, x: Variables, q: Quadratic) -> Quadratic:
        """The model with the cost of time, and with the first rows following the duration at the rates `c`."""
        c = jax.jvp(self.placed, (x,), (Variables(jnp.zeros_like(x.rows), jnp.ones_like(x.duration)),))[1].rows
        bent = qp.banded.times(q.band, c)
        slope = q.gradient.duration + _HASTE + (c * q.gradient.rows).sum()
        corner = q.corner + (c * (bent + 2 * q.border[0])).sum()
        cost = q.cost + _HASTE * x.duration[0]
        return Quadratic(cost, Variables(q.gradient.rows, slope), q.band, q.border + bent[None], corner)

    def _with_costs(self, x: Variables, quadratic: Quadratic, bends: bool) -> tuple[Quadratic, Array | None]:
        """The user's costs may couple any two points, so their Hessian is dense."""

        def cost(flat: Array) -> Array:
            rows, duration = x.shaped(flat)
            moved = self.placed(x._replace(duration=duration)).rows - self.placed(x).rows if self.timed else 0
            trajectory = self.trajectory(Variables(rows + moved, duration))
            return jnp.stack([jnp.asarray(own(trajectory), self.dtype).reshape(()) for own in self.spec.costs]).sum()

        flat = x.flat()
        value, slopes = jax.value_and_grad(cost)(flat)
        gradient = jax.tree.map(jnp.add, quadratic.gradient, x.shaped(slopes))
        dense = jnp.nan_to_num(jax.hessian(cost)(flat), posinf=0, neginf=0) if bends else None
        return quadratic._replace(cost=quadratic.cost + value, gradient=gradient), dense

    def _differences(self, order: int) -> Sampling:
        """The first or second differences of the control points."""

        def read(rows: np.ndarray) -> np.ndarray:
            return np.diff(self.spline(rows).points, order, axis=0)[:, None]

        return Sampling(read, np.arange(self.count - order) + self.timed, self.count)

    def _sampling(self, s: np.ndarray, orders: int = 1) -> Sampling:
        def read(rows: np.ndarray) -> np.ndarray:
            return np.stack([self.spline(rows).at(s, order) for order in range(orders)], 1)

        span = np.minimum(np.floor(s * self.spec.spans), self.spec.spans - 1)
        return Sampling(read, span - 1 + self.timed, self.count)

    def _weights(self, s: np.ndarray, share: float) -> terms.Weights:
        spec = self.spec
        given = np.minimum(np.where(spec.start is None, 1, s), np.where(spec.end is None, 1, 1 - s))
        inset = np.minimum(given * spec.spans / 2, 1) ** 2
        return terms.Weights(*(jnp.asarray(x, self.dtype) for x in (share, inset, s)))

    def _requirement(self, tasks: tuple[Task, ...], s: np.ndarray, exact: bool) -> _Kind:
        model = self.spec.rules.model
        tasks = prepared(model, tasks, self.dtype)
        firmer = exact and self.dtype == np.float64
        weights = self._weights(s, 1 if len(s) == 1 else (s[-1] - s[0]) / (len(s) - 1))

        def evaluate(duration: Array, z: Array, multipliers: Array, penalty: Array) -> terms.Term:
            arguments = model, tasks, duration, z, weights, multipliers, penalty**_FIRMER if firmer else penalty
            return lanes.apply(terms.tasks, *arguments, rank=(None, None, 1, 2, 0, 1, 0), static=(exact,))

        rows = len(Problem(model, take(tasks, 0, s.shape), jnp.zeros(model.nq, self.dtype)).term)
        return _Kind(self._sampling(s), evaluate, rows, exact)

    def _clearance(self, s: np.ndarray) -> _Kind:
        spec = self.spec
        rules = spec.rules
        assert rules.body is not None
        margin = rules.margin + spec.padding
        levels = jnp.stack([margin, margin + spec.spare, spec.comfort])
        world = rules.model, rules.body, rules.scene if rules.moving else clustered(rules.scene), rules.moving, levels
        weights = self._weights(s, (spec.legs + self.timed * _HASTE / 2) / (spec.spans * PER_SPAN))

        def evaluate(duration: Array, z: Array, multipliers: Array, penalty: Array) -> terms.Term:
            arguments = *world, duration, z, weights, multipliers, penalty
            return lanes.apply(terms.clearance, *arguments, rank=(None, None, None, None, 1, 1, 2, 0, 1, 0))

        return _Kind(self._sampling(s), evaluate, 1, exact=True)

    def _slip(self, base: Base, s: np.ndarray) -> _Kind:
        def evaluate(duration: Array, z: Array, multipliers: Array, penalty: Array) -> terms.Term:
            one = functools.partial(terms.slip, base, self.spec.spans, duration)
            return terms.Term(jax.vmap(one, (0, None))(z, _ROLLING * penalty), multipliers, multipliers.sum(1))

        return _Kind(self._sampling(s, 2), evaluate, 0)

    def _effort(self, duration: Array, z: Array) -> Local:
        model = self.spec.rules.model
        limits = self.spec.limits
        arguments = model, limits.payloads, limits.efforts(model), duration, z
        return lanes.apply(terms.effort, *arguments, rank=(None, None, 1, 1, 2))
