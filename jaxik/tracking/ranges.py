"""Braking in time for the ranges of tendons and ball joints, under a limit of acceleration.

A step's inequalities see only to its own end. As for a swing, what must also hold is that braking in a straight line
would end within the range. After a travel `t` in one step from `q`, the joints that share a range stop at

    stop(t) = q + t (1 + max|t / (a dt^2)| / 2).
"""

import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import Array
from jaxik.kinematics import space
from jaxik.model import limits, ranges
from jaxik.model.topology import Span, Topology
from jaxik.qp import clip
from jaxik.spatial import rotations
from jaxik.tracking.bounds import HUGE, StepBounds

SLACK = 2e-6  # [rad or m] by which float32 may round a stop that was put on a bound to its outside
_HALVINGS = 4  # of a bisection whose every result is safe, so that more would only be a little smoother


def has_ranges(tree: Topology) -> bool:
    """Whether there is any range to brake for."""
    return bool(_tendon_groups(tree) or tree.caps)


def holds(bounds: StepBounds, q: Array, slack: float) -> Array:
    """Whether `q` is within all limits of position: the box, the cones and the ranges."""
    tree = bounds.tree
    verdicts = [(abs(limits.project(jnp, tree, bounds.floor, bounds.ceiling, q) - q) <= slack).all()]
    verdicts += [ranges.holds(span, q, slack) for span in tree.spans if span.lower < span.upper]
    verdicts += [rotations.norm(rotations.log(q[index])) <= angle + slack for index, angle in tree.caps]
    return jnp.stack(verdicts).all()


def stoppable(bounds: StepBounds, acceleration: Array, travel: Array) -> Array:
    """A travel (nv,) near this one that keeps the rate limits, and whose stop is within all ranges.

    It is first moved until its stop is on the boundary. The travel that brakes now always has its stop inside, so if
    it must be, it is then moved towards that. Joints that start outside, or too fast to stop, are left to the step.
    """
    change = jnp.maximum(acceleration * bounds.dt**2, 1 / HUGE)
    coasting = bounds.velocity * bounds.dt
    stops = _Stops(bounds, change)
    braking = coasting * (1 - 1 / jnp.maximum(stops.steps(coasting), 1))

    wanted = clip(stops.on_boundary(travel), coasting - change, coasting + change)
    wanted = jnp.where(stops.movable, clip(wanted, -bounds.farthest, bounds.farthest), travel)
    share = stops.inside(wanted).astype(travel.dtype)
    for halving in range(1, 1 + _HALVINGS):
        further = jnp.minimum(share + 0.5**halving, 1)
        share = jnp.where(stops.inside(braking + further * (wanted - braking)), further, share)
    needed = ~stops.inside(travel) & stops.inside(braking, 2 * SLACK) & ~bounds.free
    return jnp.where(needed, braking + share * (wanted - braking), travel)


class _Stops:
    """Where travels (nv,) from a step's start come to rest, if they may differ by `change` (nv,) from step to step.

    Attributes:
        movable: The coordinates (nv,) that the tracker may move.
    """

    def __init__(self, bounds: StepBounds, change: Array) -> None:
        tree = bounds.tree
        self._bounds = bounds
        self._change = change
        self._tendons = _tendon_groups(tree)
        columns = space.velocity_index(tree)
        self._groups = [columns[ranges.coordinates(group)] for group in self._tendons]
        self._groups += [columns[index[0]] + np.arange(3) for index, _ in tree.caps]
        active = bounds.limits.problem.active
        self.movable = jnp.zeros(tree.nv, bool).at[active].set(bounds.limits.full_mobility > 0)

    def steps(self, travel: Array) -> Array:
        """For each coordinate (nv,), the steps that its group needs to stop."""
        return self._spread([abs(travel / self._change)[columns].max() for columns in self._groups], 0.0)

    def inside(self, travel: Array, slack: float = SLACK) -> Array:
        """For each coordinate (nv,), whether its group stops within its ranges, and its joints' own limits."""
        bounds = self._bounds
        stop = self._stop(travel)
        boxed = (stop >= bounds.floor - slack) & (stop <= bounds.ceiling + slack)
        verdicts = [
            jnp.stack([ranges.holds(span, stop, slack) for span in group if span.lower < span.upper]).all()
            & boxed[ranges.coordinates(group)].all()
            for group in self._tendons
        ]
        verdicts += [rotations.norm(rotations.log(stop[index])) <= angle + slack for index, angle in bounds.tree.caps]
        return self._spread(verdicts, True)

    def on_boundary(self, travel: Array) -> Array:
        """The travel whose stop is this one's, drawn into the ranges: 2 d / (1 + sqrt(1 + 2 steps(d))) for a way d."""
        bounds = self._bounds
        drawn = limits.within(jnp, bounds.tree, bounds.floor, bounds.ceiling, self._stop(travel))
        way = space.difference(bounds.tree, bounds.start, drawn)
        return way * 2 / (1 + jnp.sqrt(1 + 2 * self.steps(way)))

    def _stop(self, travel: Array) -> Array:
        return space.integrate(self._bounds.tree, self._bounds.start, travel * (1 + self.steps(travel) / 2))

    def _spread(self, values: list[Array], other: float) -> Array:
        """Each group's value at its coordinates (nv,), and `other` at the rest."""
        result = jnp.full(self._bounds.tree.nv, other, values[0].dtype)
        for columns, value in zip(self._groups, values, strict=True):
            result = result.at[columns].set(value)
        return result


def _tendon_groups(tree: Topology) -> list[list[Span]]:
    """Those that hold more than equalities, which need no braking."""
    return [group for group in tree.tendon_groups if any(span.lower < span.upper for span in group)]
