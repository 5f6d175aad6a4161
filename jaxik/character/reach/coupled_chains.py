"""Several chains that share bones, solved as one problem."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp

from jaxik import lanes
from jaxik._core.arguments import as_array, as_pair
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import cast, data, float_dtype, pytree, replace, static
from jaxik._core.typing import Array, ArrayField, ArrayLike, ToleranceField
from jaxik.character.reach import linkage
from jaxik.character.reach.bone_chain import BoneChain
from jaxik.character.reach.goals import Goal, as_goal
from jaxik.character.skeleton import spaces
from jaxik.kinematics.chain import Chain
from jaxik.model import Link, Model
from jaxik.model.model import as_configuration
from jaxik.solver import Solution, Status, solve
from jaxik.spatial import Pose
from jaxik.tasks import Reach


@pytree
class Chains:
    """Chains of one model that `jaxik.solve` solves together. Make it with `Chains.of`.

    Each keeps its limits, point and tolerance; its method and restarts play no part.
    """

    model: Model
    _own: Model
    _tips: tuple[str, ...] = static()
    _joints: tuple[str, ...] = static()
    priorities: tuple[int, ...] = static()
    _points: ArrayField = data(None, 3)
    _tolerances: ArrayField = data(None, 2)
    relaxed: ToleranceField = data(tuples=True)

    @staticmethod
    def of(
        chains: Sequence[BoneChain], priorities: Sequence[int] | None = None, *, relaxed: ArrayLike | None = None
    ) -> Chains:
        """Join chains, outside `jit`.

        Args:
            priorities: A rank for each: a larger number uses only the freedom that the smaller ones leave. Planted
                feet should come first. Within a rank, weights settle conflicts.
            relaxed: The errors of `Status.RELAXED`, as for `jaxik.solve`.
        """
        priorities = (0,) * len(chains) if priorities is None else tuple(priorities)
        if not chains or len(priorities) != len(chains):
            raise JaxikError("Chains needs at least one chain, and a priority for each if for any")
        model = chains[0].model
        tips = tuple(chain._own.frames[-1] for chain in chains)
        if any(chain.model != model for chain in chains):
            raise JaxikError("chains that are solved together must be of one model")
        every = model.links
        tree = model.topology
        changed: dict[str, Link] = {}
        for chain in chains:
            first, *rest = chain._own.links
            parent = every[tree.index(next(name for name in chain._own.frames if name in tree.frames))].parent
            for link in dataclasses.replace(first, parent=parent), *rest:
                if changed.setdefault(link.name, link) != link:
                    raise JaxikError(f'two chains give "{link.name}" different limits; give both the same')
        carriers = {
            every[i].name: dataclasses.replace(every[i], shapes=()) for i in tree.lineage(map(tree.index, tips))
        }
        own = Model.from_links((carriers | changed).values())
        joints = tuple(dict.fromkeys(name for chain in chains for name in chain._own.joints))
        points = [chain.point for chain in chains]
        tolerances = [as_pair(chain.tolerance) for chain in chains]
        return Chains(model, own, tips, joints, priorities, points, tolerances, relaxed)

    def solve(
        self,
        q: ArrayLike,
        goals: Sequence[Goal | Pose | ArrayLike],
        weights: ArrayLike | None = None,
        *,
        alpha: ArrayLike | None = None,
    ) -> Solution:
        """The best pose from `q` (..., nq) for a goal for each chain, with an entry of `errors` for each.

        `weights` (..., chains) are factors on the errors, such as 1 for a hand and 0.7 for the head.
        """
        if len(goals) != len(self._tips):
            raise JaxikError(f"these {len(self._tips)} chains need a goal each, not {len(goals)}")
        weights = None if weights is None else as_array(weights, (len(goals),), "weights")
        alpha = None if alpha is None else as_array(alpha, (), "alpha")
        q = as_configuration(self.model, q)
        return _solve(self, tuple(map(as_goal, goals)), weights, alpha, q)


@jit
def _solve(chains: Chains, goals: tuple[Goal, ...], weights: Array | None, alpha: Array | None, q: Array) -> Solution:
    chains, goals, weights, alpha, q = cast((chains, goals, weights, alpha, q), float_dtype(q))
    start, offsets, goals, valid = lanes.apply(_to_chains, chains, goals, q, rank=1)
    tasks = [
        Reach(
            tip,
            goal.pos,
            goal.quat,
            point=chains._points[..., i, :],
            weight=None if weights is None else weights[..., i],
            priority=chains.priorities[i],
            tolerance=tuple(jnp.unstack(chains._tolerances[..., i, :], axis=-1)),
        )
        for i, (tip, goal) in enumerate(zip(chains._tips, goals, strict=True))
    ]
    own = solve(linkage.with_offsets(chains._own, offsets), tasks, start, joints=chains._joints, relaxed=chains.relaxed)
    return lanes.apply(_from_chains, chains, own, q, valid, alpha, rank=(None, None, 1, 0, 0))


def _to_chains(chains: Chains, goals: tuple[Goal, ...], q: Array) -> tuple[Array, Array | None, list[Goal], Array]:
    tips = [chains.model.topology.index(tip) for tip in chains._tips]
    animated = Chain(chains.model, q, tips).pose(tips) @ Pose(chains._points)
    resolved = [goal._resolved(chains.model, q, tip) for goal, tip in zip(goals, animated, strict=True)]
    valid = jnp.stack([valid for _, valid in resolved]).all()
    return *linkage.to_chain(chains.model, chains._own, q), [goal for goal, _ in resolved], valid


def _from_chains(chains: Chains, own: Solution, q: Array, valid: Array, alpha: Array | None) -> Solution:
    solved = linkage.from_chain(chains.model, chains._own, q, own.q)
    valid = valid & (own.status != int(Status.INVALID))
    solved = solved if alpha is None else spaces.layered(chains.model, q, solved, alpha)
    status = jnp.where(valid, own.status, int(Status.INVALID))
    errors = jnp.where(valid, own.errors, jnp.nan)
    return replace(own, q=jnp.where(valid, solved, q), status=status, errors=errors)
