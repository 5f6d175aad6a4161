"""What a tracker hands from step to step, and what it says about each."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.batches import Record
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array, OptionalField
from jaxik.solver.avoidance import contact_rows
from jaxik.solver.problem import Problem
from jaxik.solver.status import Status
from jaxik.spatial import Pose

_HELD, _ON_TARGET, _REITERATED, _EXCEEDED, _LIMITED, _UNSAFE, _SUBSTEPS = range(7)  # places in `TrackerInfo._flags`


@pytree
class TrackerState(Record):
    """All that a tracker remembers. Indexing it indexes the batch axes, such as the frames of a run.

    To close the loop on a measurement, pass on `dataclasses.replace(state, q=measured)`: feedback then removes the
    disturbance, which is not mistaken for a motion of the targets.

    Attributes:
        q: The configuration (..., nq).
        velocity: The mean velocity (..., nv) over the last step [rad/s or m/s]; zero after a reiteration's leap.
        memory: What is known of the last targets (..., k), in a layout of the tracker's own.
    """

    q: Array = data(None)
    velocity: Array = data(None)
    memory: Array = data(None)


@pytree
class TrackerInfo(Record):
    """How a step went. Indexing it indexes the batch axes.

    Attributes:
        errors: For each task (..., tasks, 2): the linear error [m] and the angular error [rad] at the step's end. For a
            velocity command, that is how far it fell short in this step. NaN where the pose was held.
        flags: The properties below in one integer (...), since each array adds to the cost of a call.
    """

    errors: Array = data(None, 2)
    _flags: Array = data()
    _clearance: OptionalField = data(default=None)

    @staticmethod
    def _packed(errors: Array, clearance: Array | None, *fields: Array | bool) -> TrackerInfo:
        """With the `fields` `held`, `on_target`, `reiterated`, `exceeded`, `limited`, `unsafe` and `substeps`."""
        flags = sum(jnp.asarray(x, jnp.int32) << place for place, x in enumerate(fields))
        return TrackerInfo(errors, jnp.asarray(flags), clearance)

    @property
    def held(self) -> Array:
        """Whether (...) the pose was held: an input was not finite, a gain was negative, or `dt` was not positive."""
        return self._flag(_HELD)

    @property
    def on_target(self) -> Array:
        """Whether (...) every task with a tolerance is within it."""
        return self._flag(_ON_TARGET)

    @property
    def reiterated(self) -> Array:
        """Whether (...) the step was solved to convergence, whatever the feedback and the rate limits."""
        return self._flag(_REITERATED)

    @property
    def exceeded(self) -> Array:
        """Whether (...) that reiteration broke a limit of velocity or acceleration."""
        return self._flag(_EXCEEDED)

    @property
    def limited(self) -> Array:
        """Whether (...) a limit of position, velocity or acceleration, or an `Avoid`, held a joint back."""
        return self._flag(_LIMITED)

    @property
    def unsafe(self) -> Array:
        """Whether (...) the margin of an `Avoid` is not kept, or the joints are no longer sure to brake in time."""
        return self._flag(_UNSAFE)

    @property
    def clearance(self) -> Array:
        """The least distance (...) [m] of any `Avoid` at the step's end: infinite with none, and NaN where held."""
        return jnp.where(self.held, jnp.nan, jnp.inf) if self._clearance is None else self._clearance

    @property
    def substeps(self) -> Array:
        """The number (...) of substeps taken."""
        return self._flags >> _SUBSTEPS

    @property
    def status(self) -> Array:
        """A `Status` (...): `INVALID` where held, `SUCCESS` where on target and safe, else `NOT_CONVERGED`."""
        moving = jnp.where(self.on_target & ~self.unsafe, int(Status.SUCCESS), int(Status.NOT_CONVERGED))
        return jnp.where(self.held, int(Status.INVALID), moving)

    def __repr__(self) -> str:
        if not hasattr(self._flags, "dtype"):  # JAX's stand-in leaves
            return "TrackerInfo(...)"
        names = "errors", "on_target", "limited", "reiterated", "exceeded", "held", "substeps"
        shown = names if self._clearance is None else (*names, "unsafe", "clearance")
        return f"TrackerInfo({', '.join(f'{name}={getattr(self, name)}' for name in shown)})"

    def _flag(self, place: int) -> Array:
        return self._flags & 2**place != 0


class Memory(NamedTuple):
    """`TrackerState.memory` for one problem, unpacked. A saved state depends on this layout.

    Residuals are kept in place of targets, so that the motion of anything a task depends on is fed forward alike.

    Attributes:
        fresh: 1 until the first step.
        q, base: The configuration, and the pose of the base (7,), at the last step's end.
        rows: The residual (m,) there; infinite where it is not known. An inequality that holds may have zero.
        shortfall: How far each term (terms,) then was from where the step should have brought it.
    """

    fresh: Array
    q: Array
    base: Array
    rows: Array
    shortfall: Array

    @staticmethod
    def of(problem: Problem, q: Array, base: Pose | None, value: Array, shortfall: Array, *, fresh: bool) -> Memory:
        """The memory of the rows' `value` at `q`."""
        base = base or Pose()
        rows = jnp.where((problem.weight != 0) & jnp.isfinite(value), value, jnp.inf)
        placed = jnp.concatenate([jnp.asarray(x, q.dtype) for x in (base.pos, base.quat)])
        return Memory(jnp.full(1, fresh, q.dtype), q, placed, rows, shortfall)

    @staticmethod
    def unpacked(problem: Problem, packed: Array) -> Memory:
        """The inverse of `packed`.

        A stored state may have more rows for an `Avoid` than it has now: one for each pair of a large body. It keeps
        its length, so that it can be a loop's carry. Those rows are unknown for a step, and the spare ones then -inf.
        """
        ends = np.cumsum([1, problem.model.nq, 7, len(problem.term), len(problem.task)])
        contacts = ends[2] + np.flatnonzero(contact_rows(problem))
        if len(contacts) and (spare := len(packed) - ends[-1]) > 0:
            first = contacts[0]
            known = packed[first] == -jnp.inf
            packed = jnp.concatenate([packed[:first], packed[first + spare :]])
            span = slice(first, contacts[-1] + 1)
            packed = packed.at[span].set(jnp.where(known, packed[span], jnp.inf))
        if len(packed) != ends[-1]:
            raise JaxikError(
                "this state was made for other tasks; call tracker.init(state.q, tasks) when their kinds change, or "
                "keep them all and switch one off with weight=0"
            )
        return Memory(*jnp.split(packed, ends[:-1]))

    def packed(self, problem: Problem, length: int) -> Array:
        """As one array of this `length`."""
        first = contact_rows(problem).argmax() if len(self.rows) else 0
        spare = jnp.full(length - sum(map(len, self)), -jnp.inf, self.rows.dtype)
        return jnp.concatenate(self._replace(rows=jnp.concatenate([self.rows[:first], spare, self.rows[first:]])))
