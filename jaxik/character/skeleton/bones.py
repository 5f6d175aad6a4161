"""Bones: reading their poses from a configuration, and writing turns back into it.

A bone turns on a ball or free joint, or on up to three hinges that meet at its origin, as a robot's hip does.
"""

import itertools
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, Array
from jaxik.kinematics import space
from jaxik.kinematics.chain import Chain
from jaxik.kinematics.joints import BALLS, HINGES
from jaxik.model import Model
from jaxik.model.topology import Topology
from jaxik.spatial import rotations
from jaxik.spatial.vectors import dot, safe_sqrt, signed_angle

# Hinges meet, and are at right angles, to within the rounding of a file's numbers: in metres, and as a cosine.
_SAME_PLACE = 1e-9
_RIGHT_ANGLE = 1e-6


def joints_of(tree: Topology, bone: int) -> list[int]:
    """The frames whose joints turn a bone, parents first; none if it is fixed, slides or mimics."""
    if tree.kinds[bone] in BALLS:
        return [bone]
    frames: list[int] = []
    while bone >= 0 and len(frames) < 3 and tree.kinds[bone] in HINGES and tree.drives[bone][0].frame == bone:
        frames.insert(0, bone)
        parent = int(tree.parents[bone])
        axis = rotations.rotate(tree.origins[1][bone], tree.axes[bone, 2])
        apart = abs(tree.origins[0][bone]).max() > _SAME_PLACE
        oblique = parent >= 0 and abs(axis @ tree.axes[parent, 2]) > _RIGHT_ANGLE
        if apart or oblique or (tree.parents == parent).sum() > 1:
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


def check_lineage(tree: Topology, *bones: int) -> None:
    """Check that each bone carries the next."""
    for parent, child in itertools.pairwise(bones):
        if parent == child or parent not in tree.lineage([child]):
            raise JaxikError(
                f'"{tree.frames[child]}" is not below "{tree.frames[parent]}"; name bones from the root on'
            )


def turned(
    body: Chain, turns: Mapping[int, Array], shifts: Mapping[int, Array] | None = None, *, within_limits: bool = False
) -> Array:
    """`body.q` with bones turned by quaternions, and free ones shifted, in their own axes; descendants follow."""
    tree = body.tree
    q = body.q
    index: list[int] = []
    values = []
    for bone, turn in turns.items():
        frames = joints_of(tree, bone)
        if tree.kinds[bone] in BALLS:
            index += tree.drives[bone][0].q[-4:]
            values.append(rotations.multiply(q[index[-4] : index[-1] + 1], turn))
        elif frames:
            index += [tree.drives[frame][0].q[0] for frame in frames]
            own = np.array(index[-len(frames) :])
            lower, upper = space.bounds(body.model, q.dtype)
            angles = q[own] + _hinge_angles(body, frames, turn)
            values.append(jnp.clip(angles, lower[own], upper[own]) if within_limits else angles)
    for bone, shift in (shifts or {}).items():
        start = tree.drives[bone][0].q[0]
        index += range(start, start + 3)
        quat = rotations.normalize(q[start + 3 : start + 7])
        values.append(q[start : start + 3] + rotations.rotate(quat, shift))
    order = np.arange(len(q))
    order[index] = len(q) + np.arange(len(index))
    return jnp.concatenate([q, *values])[order]


def _hinge_angles(body: Chain, frames: list[int], turn: Array) -> Array:
    """The changes of these hinges that make `turn`, or come near it: Davenport's angles about their axes.

    They solve `turn = R(first, a) R(second, b) R(third, c)`. The first hinge cannot change how far the third axis is
    from its own, so that fixes `b`, of which the nearer solution is taken. Then `a` carries the third axis to where
    `turn` takes it, and `c` is the twist that is left.
    """
    own = body.tree.axes[frames, 2].astype(body.q.dtype)
    if len(frames) == 1:
        return rotations.twist_angle(turn, own[0])[None]
    quats = body.pose(frames).quat
    in_last = rotations.multiply(rotations.inverse(quats[-1]), quats)
    first, second, *rest = rotations.rotate(in_last, own)
    third = rest[0] if rest else rotations.cross(first, second)
    goal = rotations.rotate(turn, third)
    apart = signed_angle(second, third, first)
    cosine = dot(first, goal)
    b = apart - jnp.where(apart < 0, -1, 1) * jnp.arctan2(safe_sqrt(1 - cosine * cosine), cosine)
    a = signed_angle(first, rotations.rotate(rotations.about(second, b), third), goal)
    done = rotations.multiply(rotations.about(first, a), rotations.about(second, b))
    c = rotations.twist_angle(rotations.multiply(rotations.inverse(done), turn), third)
    return jnp.stack([a, b, c])[: len(frames)]


def own_turn(quat: Array, turn: Array, inherited: AnyArray = rotations.IDENTITY) -> Array:
    """In the axes of a bone at `quat`: what is left of its outer `turn` once its parent has made `inherited`.

    It is `quat^-1 (inherited^-1 turn) quat`.
    """
    left = rotations.multiply(rotations.inverse(inherited), turn)
    return jnp.concatenate([left[..., :1], rotations.rotate(rotations.inverse(quat), left[..., 1:])], -1)
