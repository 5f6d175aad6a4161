"""Bones: reading their poses from a configuration, and writing turns back into it.

A bone turns on a ball or free joint, or on up to three hinges that meet at its origin, as a robot's hip does.
"""

import itertools
from collections.abc import Iterable, Mapping

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik.character.skeleton.vectors import angle_about, dot, root, twist_angle
from jaxik.kinematics import space
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.model.topology import Topology
from jaxik.spatial import Pose, rotations

HINGES = ("revolute", "continuous")
BALLS = ("ball", "free")


def joints_of(tree: Topology, bone: int) -> list[int]:
    """The frames whose joints turn a bone, parents first; none if it is fixed, slides or mimics."""
    if tree.kinds[bone] in BALLS:
        return [bone]
    frames: list[int] = []
    while bone >= 0 and len(frames) < 3 and tree.kinds[bone] in HINGES and tree.drives[bone][0].frame == bone:
        frames.insert(0, bone)
        parent = int(tree.parents[bone])
        crossed = parent >= 0 and abs(
            rotations.rotate(tree.origins[1][bone], tree.axes[bone, 2]) @ tree.axes[parent, 2]
        )
        if abs(tree.origins[0][bone]).max() > 1e-9 or crossed > 1e-6 or (tree.parents == parent).sum() > 1:
            break
        bone = parent
    return frames


def bone_index(model: Model, name: str, freedom: int, role: str) -> int:
    """The frame of this name, which must turn about at least `freedom` axes and carry no uneven scale."""
    tree = model.topology
    bone = tree.index(name)
    has = 3 if tree.kinds[bone] in BALLS else len(joints_of(tree, bone))
    if has < freedom:
        raise JaxikError(
            f'the {role} "{name}" turns about {has} axes at its origin, and needs {freedom}; '
            "name another bone, or use a BoneChain, which takes any joints"
        )
    refuse_uneven_scale(tree, bone)
    return bone


def refuse_uneven_scale(tree: Topology, bone: int) -> None:
    """Under non-uniform or mirrored scale a turn would shear the mesh, so that no rigid solve is right."""
    for frame in tree.lineage([bone]):
        if tree.frames[frame] in tree.source.uneven:
            raise JaxikError(
                f'bone "{tree.frames[bone]}" is under the non-uniform or mirrored scale of "{tree.frames[frame]}"; '
                "apply that scale in your editor and export again"
            )


def descends(tree: Topology, *bones: int) -> None:
    """Check that each bone carries the next."""
    for parent, child in itertools.pairwise(bones):
        if parent == child or parent not in tree.lineage([child]):
            raise JaxikError(
                f'"{tree.frames[child]}" is not below "{tree.frames[parent]}"; name bones from the root on'
            )


class Posed:
    """Some bones of a model at one configuration `q` (nq,), in component space."""

    def __init__(self, model: Model, q: Array, bones: Iterable[int]) -> None:
        self.tree = model.topology
        self.q = q
        self.chain = Chain(model, q, bones)

    def pose(self, bones: int | list[int] | np.ndarray) -> Pose:
        """The pose of a bone, or the poses of several."""
        return self.chain.pose(bones)

    def turned(
        self, turns: Mapping[int, Array], shifts: Mapping[int, Array] | None = None, *, within_limits: bool = False
    ) -> Array:
        """`q` with bones turned by quaternions, and free ones shifted, in their own axes; descendants follow."""
        index: list[int] = []
        values = []
        for bone, turn in turns.items():
            frames = joints_of(self.tree, bone)
            if self.tree.kinds[bone] in BALLS:
                index += self.tree.drives[bone][0].q[-4:]
                values.append(rotations.multiply(self.q[index[-4] : index[-1] + 1], turn))
            elif frames:
                index += [self.tree.drives[frame][0].q[0] for frame in frames]
                own = np.array(index[-len(frames) :])
                lower, upper = space.bounds(self.chain.model, self.q.dtype)
                angles = self.q[own] + self._hinge_angles(frames, turn)
                values.append(jnp.clip(angles, lower[own], upper[own]) if within_limits else angles)
        for bone, shift in (shifts or {}).items():
            start = self.tree.drives[bone][0].q[0]
            index += range(start, start + 3)
            quat = rotations.normalize(self.q[start + 3 : start + 7])
            values.append(self.q[start : start + 3] + rotations.rotate(quat, shift))
        order = np.arange(len(self.q))
        order[index] = len(self.q) + np.arange(len(index))
        return jnp.concatenate([self.q, *values])[order]

    def _hinge_angles(self, frames: list[int], turn: Array) -> Array:
        """The changes of these hinges that make `turn`, or come near it: Davenport's angles about their axes."""
        own = self.tree.axes[frames, 2].astype(self.q.dtype)
        if len(frames) == 1:
            return twist_angle(turn, own[0])[None]
        quats = self.pose(frames).quat
        first, second, *rest = rotations.rotate(rotations.multiply(rotations.inverse(quats[-1]), quats), own)
        third = rest[0] if rest else rotations.cross(first, second)
        goal = rotations.rotate(turn, third)
        apart = angle_about(second, third, first)
        cosine = dot(first, goal)
        b = apart - jnp.where(apart < 0, -1, 1) * jnp.arctan2(root(1 - cosine * cosine), cosine)
        a = angle_about(first, rotations.rotate(rotations.about(second, b), third), goal)
        done = rotations.multiply(rotations.about(first, a), rotations.about(second, b))
        return jnp.stack([a, b, twist_angle(rotations.multiply(rotations.inverse(done), turn), third)])[: len(frames)]


def own_turn(quat: Array, turn: Array, inherited: Array = rotations.IDENTITY) -> Array:
    """In the axes of a bone at `quat`: what is left of its outer `turn` once its parent has made `inherited`."""
    left = rotations.multiply(rotations.inverse(inherited), turn)
    return jnp.concatenate([left[..., :1], rotations.rotate(rotations.inverse(quat), left[..., 1:])], -1)
