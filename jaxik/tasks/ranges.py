"""A model's limits that are no box, as inequalities. The solver adds them to every problem, above all priorities."""

import math

import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import pytree, static
from jaxik.model import Model, ranges
from jaxik.spatial import rotations
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term

# A range is narrowed by this much [rad or m], and may be missed by as much, so that a success is within the true one.
# It is half the default tolerance of a position, and some hundred times float32's rounding.
MARGIN = 5e-5


@pytree
class TendonRange(Task):
    """Keep the model's tendon number `index` in its range: lower - length(q) <= 0 and length(q) - upper <= 0."""

    index: int = static()

    def _terms(self, kin: Kin) -> list[Term]:
        span = kin.model.topology.spans[self.index]
        length = ranges.length(span, kin.q)
        if span.lower == span.upper:
            return [Term(jnp.stack([length - span.lower]), angular=span.angular)]
        margin = min(MARGIN, (span.upper - span.lower) / 2)
        sides = [(span.lower, -1), (span.upper, 1)]
        rows = [sign * (length - bound) + margin for bound, sign in sides if math.isfinite(bound)]
        return [Term(jnp.stack(rows), angular=span.angular, inequality=True)]


@pytree
class BallRange(Task):
    """Keep the turn of the model's limited ball joint number `index` in its range: |log(quat)| - max_angle <= 0."""

    index: int = static()

    def _terms(self, kin: Kin) -> list[Term]:
        coordinates, limit = kin.model.topology.caps[self.index]
        angle = rotations.norm(rotations.log(kin.q[coordinates]))
        return [Term(jnp.stack([angle - max(limit - MARGIN, 0)]), angular=True, inequality=True)]


def range_tasks(model: Model) -> list[Task]:
    """A task for each of the model's tendons and limited ball joints."""
    tree = model.topology
    tolerance = np.array(MARGIN)
    tendons = [TendonRange(i, priority=-math.inf, tolerance=tolerance) for i in range(len(tree.spans))]
    return [*tendons, *(BallRange(i, priority=-math.inf, tolerance=tolerance) for i in range(len(tree.caps)))]
