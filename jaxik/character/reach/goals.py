"""Goals for a tip, and the spaces that they may be given in."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from jaxik._core.arguments import as_array
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import Array, ArrayLike, OptionalField
from jaxik.character.skeleton import spaces
from jaxik.character.skeleton.smoothing import decay
from jaxik.collision.terrain import Hit, Terrain
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.spatial import Pose, rotations
from jaxik.spatial.pose import ORIGIN, UNTURNED


@pytree
class Goal:
    """A position `pos` (..., 3), a rotation `quat` (..., 4) or both, for a tip, in component space.

    Attributes:
        relative_to: A bone in whose animated frame the goal is given instead.
        additive: The goal is a change to the animated tip instead, along and about the component axes.

    >>> controller = Pose([1, 0, 1], [0, 0, 0, 1])
    >>> Goal([0.1, 0, 0]).on(controller).from_world(Pose([0.4, 0, 0]), scale=0.5).pos.tolist()
    [1.0, 0.0, 2.0]
    """

    pos: OptionalField = data(3, default=None)
    quat: OptionalField = data(4, default=None)
    relative_to: str | None = static(default=None, kw_only=True)
    additive: bool = static(default=False, kw_only=True)

    def _check(self) -> None:
        if self.pos is None and self.quat is None:
            raise JaxikError("a Goal needs a position, a rotation or both")
        if self.additive and self.relative_to:
            raise JaxikError("a Goal is either relative to a bone or a change to the tip, not both")

    @staticmethod
    def on_surface(
        terrain: Terrain,
        origin: ArrayLike,
        direction: ArrayLike,
        *,
        length: ArrayLike = 2.0,
        gap: ArrayLike = 0.02,
        mask: ArrayLike = -1,
    ) -> tuple[Goal, Hit]:
        """The world goal `gap` [m] off the surface that a ray meets, and the hit; on a miss, near the ray's end."""
        hit = terrain.raycast(origin, direction, length, mask)
        return Goal(rotations.add(hit.point, rotations.scale(hit.normal, gap))), hit

    def on(self, carrier: Pose) -> Goal:
        """This goal, given in the frame of a moving object, in the space where that object is at `carrier`."""
        return self._with(carrier @ self._pose())

    def from_world(self, placement: Pose, scale: ArrayLike = 1.0) -> Goal:
        """This world goal in the component space of a character, at its placement of the same frame."""
        return self._with(spaces.to_component(self._pose(), placement, scale))

    def moved(self, pos: ArrayLike = (0.0, 0.0, 0.0), quat: ArrayLike = (1.0, 0.0, 0.0, 0.0)) -> Goal:
        """This goal after a change along and about the axes that it is given in."""
        own = self._pose()
        return self._with(Pose(rotations.add(own.pos, pos), rotations.multiply(quat, own.quat)))

    def towards(self, other: Goal, dt: ArrayLike, half_life: ArrayLike = 0.1) -> Goal:
        """This goal after following `other` for `dt` [s]: smoothing, at any frame rate alike.

        It goes the share `1 - 2^(-dt / half_life)` of the way.
        """
        if len({jax.tree.structure(self), jax.tree.structure(other)}) > 1:
            raise JaxikError("a goal can follow only one with the same parts, given in the same space")
        own = self._pose()
        end = other._pose()
        share = 1 - decay(as_array(half_life, (), "half_life"), as_array(dt, (), "dt"))
        pos = rotations.add(own.pos, rotations.scale(rotations.add(end.pos, -own.pos), share))
        return self._with(Pose(pos, rotations.slerp(own.quat, end.quat, share)))

    def _resolved(self, model: Model, q: Array, tip: Pose) -> tuple[Goal, Array]:
        """For one problem: the goal in component space, and whether it is usable. If not, it is the animated `tip`."""
        own = self._pose()
        valid = jnp.isfinite(own.pos).all() & jnp.isfinite(own.quat).all() & (own.quat != 0).any()
        own = Pose(jnp.where(valid, own.pos, 0), rotations.normalize(jnp.where(valid, own.quat, 1)))
        if self.relative_to:
            bone = model.topology.index(self.relative_to)
            own = Chain(model, q, [bone]).pose(bone) @ own
        elif self.additive:
            own = Pose(tip.pos + own.pos, rotations.multiply(own.quat, tip.quat))
        own = jax.tree.map(lambda x, animated: jnp.where(valid, x, animated).astype(q.dtype), own, tip)
        return replace(self._with(own), relative_to=None, additive=False), valid & jnp.isfinite(q).all()

    def _errors(self, tip: Pose) -> tuple[Array, Array]:
        """For one resolved goal: the way (3,) from `tip` to it, and the rotation vector (3,); zero where it is free.

        They are `pos - tip.pos` and `log(quat tip.quat^-1)`.
        """
        zeros = jnp.zeros_like(tip.pos)
        turn = None if self.quat is None else rotations.multiply(self.quat, rotations.inverse(tip.quat))
        return zeros if self.pos is None else self.pos - tip.pos, zeros if turn is None else rotations.log(turn)

    def _pose(self) -> Pose:
        return Pose(ORIGIN if self.pos is None else self.pos, UNTURNED if self.quat is None else self.quat)

    def _with(self, pose: Pose) -> Goal:
        return replace(self, pos=None if self.pos is None else pose.pos, quat=None if self.quat is None else pose.quat)


def as_goal(goal: Goal | Pose | ArrayLike) -> Goal:
    """A goal from a `Goal`, a `Pose` or a position."""
    if isinstance(goal, Goal):
        return goal
    return Goal(goal.pos, goal.quat) if isinstance(goal, Pose) else Goal(goal)
