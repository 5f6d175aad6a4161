"""Evaluating one task: what it reads, its rows, and their Jacobian."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.kinematics import hessian, space
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.model.model import has_variable_geometry
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Kin, Task, protocol
from jaxik.tasks.kin import Survey


class TaskLinearisation(NamedTuple):
    """A task's `residual` (k,) and `jacobian` (k, nv), and `hessian(y)`, the kinematic part (nv, nv) of `(y . r)''`."""

    residual: Array
    jacobian: Array
    hessian: Callable[[Array], Array]


class TaskJacobian:
    """One task on one model.

    Attributes:
        terms: Its terms at a stand-in configuration: their shapes, kinds and weights are the true ones.
        frames, massive: The frames whose poses it reads, and those whose masses it does.
        contacts: Its `Contacts` at the stand-in, if it is a task that has them.
    """

    def __init__(self, model: Model, task: Task, q: Array) -> None:
        self.model = model
        self.task = task
        self.q = q
        self._survey = Survey(model, q)
        self.terms = protocol.terms(task, self._survey)
        self.contacts = protocol.contacts(task, self._survey)
        self.frames = self._survey.frames
        self.massive = self._survey.massive

    def residual(self, chain: Chain) -> Array:
        """The rows (k,) at the chain's configuration."""
        return self._rows(*self._inputs(chain))

    def linearise(self, chain: Chain) -> TaskLinearisation:
        """The rows and their derivatives, by the chain rule `J = sum over frames of (dr / dtwist) J_frame`.

        Autodiff sees only the residual, as a function of the twists of its frames. That takes far fewer operations
        than differentiating through the tree. The Hessian is that of the frames' poses under the wrenches
        `y . dr / dtwist`, without the residual's own curvature.
        """
        if self.contacts is not None:
            return self._by_contacts(chain)
        q, pos, quat, center = self._inputs(chain)
        tree = chain.tree
        parts = [chain.jacobian(frame, pos[i]) for i, frame in enumerate(self.frames)]
        parts += [chain.center_of_mass_jacobian()] if self.massive else []
        direct = np.flatnonzero(self._direct)
        moves = jnp.concatenate([*parts, np.eye(tree.nv, dtype=q.dtype)[direct]])

        def rows(change: Array) -> Array:
            twists, shift, step = jnp.split(change, np.cumsum([6 * len(pos), 3 * bool(self.massive)]))
            twists = twists.reshape(-1, 6)
            turns = jnp.concatenate([jnp.ones((len(pos), 1), q.dtype), twists[:, 3:] / 2], -1)
            moved = space.integrate(tree, q, jnp.zeros(tree.nv, q.dtype).at[direct].set(step)) if len(direct) else q
            return self._rows(
                moved, pos + twists[:, :3], rotations.multiply(turns, quat), center + shift if self.massive else center
            )

        zero = jnp.zeros(len(moves), q.dtype)
        along = jax.vmap(lambda change: jax.jvp(rows, (zero,), (change,)), out_axes=(None, 1))
        residual, slopes = along(jnp.eye(len(moves), dtype=q.dtype))

        def curvature(multipliers: Array) -> Array:
            wrenches = lanes.dot(multipliers, slopes)[: 6 * len(pos)].reshape(-1, 6)
            wrenches = jnp.where(jnp.isnan(wrenches), 0, wrenches)  # a removed row may hold anything
            total = jnp.zeros((tree.nv, tree.nv), q.dtype)
            for jacobian, wrench in zip(parts, wrenches, strict=False):
                total += hessian.under_wrench(tree, jnp.where(self.coordinates[None], jacobian, 0), wrench)
            return total

        return TaskLinearisation(residual, jnp.where(self.coordinates[None], lanes.dot(slopes, moves), 0), curvature)

    def _by_contacts(self, chain: Chain) -> TaskLinearisation:
        """The same for a task that gives the wrenches itself, in work that grows only with its rows."""
        found = protocol.contacts(self.task, self._kin(*self._inputs(chain)))
        assert found is not None
        frames = found.frames
        others = [frames[mask] for mask in found.candidates]
        chosen = found.candidates & (found.other[:, None] == np.arange(len(frames))[None])
        chosen = jnp.where(found.candidates.sum(1, keepdims=True) > 1, chosen, found.candidates)
        other = jnp.where(chosen, frames[None], 0).sum(1)
        jacobian = chain.relative_jacobian(found.wrench, frames[found.own], others, other)

        def curvature(multipliers: Array) -> Array:
            sides = np.eye(len(frames), dtype=multipliers.dtype)[found.own] - chosen.astype(multipliers.dtype)
            wrenches = lanes.dot(sides.T, multipliers[:, None] * found.wrench)
            total = jnp.zeros((chain.tree.nv,) * 2, multipliers.dtype)
            for frame, wrench in zip(frames, jnp.where(jnp.isnan(wrenches), 0, wrenches), strict=True):
                origin = chain.pose(frame).pos
                wrench = wrench.at[3:].add(rotations.cross(wrench[:3], origin))
                total += hessian.under_wrench(chain.tree, chain.jacobian(frame, origin), wrench)
            return total

        return TaskLinearisation(found.value.astype(chain.q.dtype), jacobian, curvature)

    @functools.cached_property
    def coordinates(self) -> np.ndarray:
        """A mask (nv,) of the velocity coordinates that the rows depend on."""
        tree = self.model.topology
        mask = self._direct | tree.coordinates(tree.lineage(self.massive))
        for frame, base in self._survey.asked:
            # Joints that carry both frames leave the one as it is seen from the other.
            joints = set(tree.lineage([frame])) ^ set(tree.lineage([] if base is None else [base]))
            if base is None:
                joints -= self._irrelevant(frame)
            mask = mask | tree.coordinates(joints)
        return mask

    def _irrelevant(self, frame: int) -> set[int]:
        """The joints above a frame that cannot change what is read of it."""
        tree = self.model.topology
        _, pos, quat, _ = self._reads
        lineage = tree.lineage([frame])[::-1]
        row = self.frames.index(frame)
        if not pos[row].any():
            return {joint for joint in lineage if tree.kinds[joint] == "prismatic" or not quat[row].any()}
        pivots: set[int] = set()
        for joint in () if quat[row].any() else lineage:
            if tree.kinds[joint] in ("prismatic", "planar", "free"):
                break
            pivots.add(joint)
            if has_variable_geometry(self.model) or any(tree.links[joint].pos):
                break
        return pivots

    @functools.cached_property
    def _reads(self) -> list[np.ndarray]:
        count = len(self.frames)
        dtype = self.q.dtype
        shapes = (count, 3), (count, 4), 3
        if self.contacts is not None:
            return [np.zeros(self.q.shape, bool), *(np.ones(shape, bool) for shape in shapes)]
        return lanes.dependence(self._rows, self.q, *(jnp.zeros(shape, dtype) for shape in shapes))

    @functools.cached_property
    def _direct(self) -> np.ndarray:
        """The velocity coordinates that it reads through `kin.q`."""
        tree = self.model.topology
        mask = np.zeros(tree.nv, bool)
        mask[tree.plain[1]] = self._reads[0][tree.plain[0]]
        mask[tree.quaternions[1]] = self._reads[0][tree.quaternions[0]].any(-1, keepdims=True)
        return mask

    def _inputs(self, chain: Chain) -> tuple[Array, Array, Array, Array]:
        poses = chain.pose(np.array(self.frames, int))
        return chain.q, poses.pos, poses.quat, chain.center_of_mass() if self.massive else jnp.zeros(3, chain.q.dtype)

    def _kin(self, q: Array, pos: Array, quat: Array, center: Array) -> Kin:
        return Kin(self.model, q, {frame: Pose(pos[i], quat[i]) for i, frame in enumerate(self.frames)}, center)

    def _rows(self, q: Array, pos: Array, quat: Array, center: Array) -> Array:
        kin = self._kin(q, pos, quat, center)
        return jnp.concatenate(
            [jnp.zeros(0, q.dtype), *(term.value.astype(q.dtype) for term in protocol.terms(self.task, kin))]
        )
