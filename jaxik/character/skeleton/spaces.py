"""Spaces and layers.

*Local* poses are relative to the parent bone, *component* poses to the character's origin, as `fk` gives them, and
*world* poses add the character's placement and uniform scale.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_names, is_traced
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import AnyArray, Array, ArrayLike
from jaxik.kinematics import joints, space
from jaxik.kinematics.batching import over_batch
from jaxik.kinematics.chain import Chain, origins
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot

_SPACES = ("local", "component", "world")


def to_world(pose: Pose, placement: Pose | None = None, scale: ArrayLike = 1.0) -> Pose:
    """A component pose (...) in the world, for a character of this `placement` (...) and `scale` (...).

    It is `placement @ (scale pos, quat)`.
    """
    return (placement or Pose()) @ Pose(rotations.scale(pose.pos, as_array(scale, (), "scale")), pose.quat)


def to_component(pose: Pose, placement: Pose | None = None, scale: ArrayLike = 1.0) -> Pose:
    """The inverse of `to_world`."""
    own = (placement or Pose()).inverse() @ pose
    return Pose(rotations.scale(own.pos, 1 / as_array(scale, (), "scale")), own.quat)


def bone_poses(
    model: Model, q: ArrayLike, space: str = "component", *, placement: Pose | None = None, scale: ArrayLike = 1.0
) -> Pose:
    """The poses (..., frames) of all frames at `q` (..., nq), in the space "local", "component" or "world"."""
    poses = over_batch(_poses, model, as_configuration(model, q), static=(_is_local(space),))
    return to_world(poses, *_per_frame(placement, scale)) if space == "world" else poses


def configuration(
    model: Model, poses: Pose, space: str = "component", *, placement: Pose | None = None, scale: ArrayLike = 1.0
) -> Array:
    """The inverse of `bone_poses`. What a joint cannot do is left out, and a hinge comes back within half a turn."""
    if poses.shape[-1:] != (len(model.frames),):
        raise JaxikError(f"poses must have shape (..., {len(model.frames)}), one for each frame, not {poses.shape}")
    poses = to_component(poses, *_per_frame(placement, scale)) if space == "world" else poses[...]
    return over_batch(_configuration, model, poses.pos, poses.quat, rank=2, static=(_is_local(space),))


def placed(model: Model, q: ArrayLike, placement: Pose) -> AnyArray:
    """`q` (..., nq) with a `placement` (...) moved into its root's free joint, as for saving a clip that travels.

    For a joint whose origin is at `base`, its motion `M` becomes `base^-1 placement base M`.
    """
    tree = model.topology
    q = as_configuration(model, q)
    roots = [slot for slot in tree.slots.values() if sum(i in tree.drives for i in tree.lineage([slot.frame])) == 1]
    if any(slot.joint.kind != "free" for slot in roots):
        raise JaxikError(f'"{model.name}" is fixed to the world; give it a floating base')
    values: dict[str, AnyArray | Pose] = {
        name: q[..., np.array(slot.q) if len(slot.q) > 1 else slot.q[0]] for name, slot in tree.slots.items()
    }
    for slot in roots:
        base = functools.reduce(Pose.__matmul__, (model.geometry[..., i] for i in tree.lineage([slot.frame])))
        own = q[..., np.array(slot.q)]
        values[slot.joint.name] = base.inverse() @ placement @ base @ Pose(own[..., :3], own[..., 3:])
    return model.configuration(values)


def bone_mask(model: Model, branches: str | Sequence[str], without: str | Sequence[str] = ()) -> np.ndarray:
    """A weight (frames,) of 1 for these bones and all below them, but for the branches `without`; otherwise 0."""

    def below(names: str | Sequence[str]) -> np.ndarray:
        roots = [model.topology.index(name) for name in as_names(names)]
        return np.array([np.isin(roots, model.topology.lineage([i])).any() for i in range(len(model.frames))])

    return (below(branches) & ~below(without)).astype(float)


def blend(model: Model, q: ArrayLike, other: ArrayLike, alpha: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """`q` (..., nq) moved towards `other` by `alpha` (...), each local rotation along its short arc.

    0 gives `q` exactly and 1 gives `other`. `mask` (..., frames) has a further weight for each bone.

    >>> arm = Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> blend(arm, [0, 0], [1, 1], 0.5, bone_mask(arm, "link2")).tolist()
    [0.0, 0.5]
    """
    mask = None if mask is None else as_array(mask, (len(model.frames),), "a bone mask")
    q, other = (as_configuration(model, x) for x in (q, other))
    return over_batch(_blend, model, q, other, as_array(alpha, (), "alpha"), mask, rank=(None, 1, 1, 0, 1))


def scaled(model: Model, factor: ArrayLike, bone: str | None = None) -> Model:
    """The model with everything below `bone`, or all of it, uniformly larger by `factor` (...), which may be traced.

    The travel of free and sliding joints is in `q`, and stays as it is.
    """
    if not is_traced(factor := as_array(factor, (), "factor")) and not np.all(factor > 0):
        raise JaxikError("a scale must be above zero; a mirrored rig needs bones of its own")
    below = np.ones(len(model.frames), bool) if bone is None else bone_mask(model, bone)[model.topology.parents] > 0
    below &= (model.topology.parents >= 0) | (bone is None)
    return model.with_geometry(Pose(stretched(model.geometry.pos, below, factor), model.geometry.quat))


def stretched(offsets: Array, chosen: np.ndarray, factor: Array) -> Array:
    """`offsets` (..., frames, 3) with the `chosen` (frames,) ones longer by `factor` (...)."""
    return rotations.scale(offsets, 1 + rotations.scale(chosen.astype(np.float32), factor - 1))


def layered(model: Model, q: Array, other: Array, weights: Array) -> Array:
    """One configuration moved towards another by a weight: one number, or one for each frame.

    It is `integrate(q, weights difference(q, other))`.
    """
    tree = model.topology
    owners = np.array([slot.frame for slot in tree.slots.values() for _ in slot.v], int)
    weights = jnp.clip(jnp.broadcast_to(weights, (len(tree.frames),))[owners], 0, 1)
    between = space.integrate(tree, q, weights * space.difference(tree, q, other))
    own = weights[space.velocity_index(tree)]
    exact = jax.lax.stop_gradient(jnp.where(own == 0, q, other))
    # At either end the value is exact, while the derivative stays that of the arc.
    change = between - jax.lax.stop_gradient(between)
    at_end = (own == 0) | (own == 1)
    flipped = exact * between < 0  # the short arc may end at the negative of the other's quaternion
    return jnp.where(at_end, exact + jnp.where(flipped, -change, change), between)


def _blend(model: Model, q: Array, other: Array, alpha: Array, mask: Array | None) -> Array:
    return layered(model, q, other, alpha if mask is None else alpha * mask)


def _poses(local: bool, model: Model, q: Array) -> Pose:
    chain = Chain(model, q, range(len(model.frames)))
    return chain.local_poses() if local else chain.pose(chain.frames)


def _configuration(local: bool, model: Model, pos: Array, quat: Array) -> Array:
    """Each joint's coordinates, from its motion `origin^-1 T_parent^-1 T_frame`."""
    tree = model.topology
    poses = Pose(pos, rotations.normalize(quat))
    if not local:
        world = jax.tree.map(lambda x, one: jnp.concatenate([x, one[None].astype(x.dtype)]), poses, Pose())
        poses = world[tree.parents].inverse() @ poses
    motions = origins(model, pos.dtype).inverse() @ poses
    parts = [jnp.zeros(0, pos.dtype)]
    for slot in tree.slots.values():
        motion = motions[slot.frame]
        axes = tree.axes[slot.frame].astype(pos.dtype)
        sliding = {"prismatic": axes[2:], "planar": axes[:2], "free": np.eye(3, dtype=pos.dtype)}
        if slot.joint.kind in sliding:
            parts.append(dot(sliding[slot.joint.kind], motion.pos[None]))
        if slot.joint.kind != "prismatic":
            parts += joints.coordinates(tree, [slot], motion.quat)
    return jnp.concatenate(parts)


def _is_local(space: str) -> bool:
    if space not in _SPACES:
        raise unknown("space", space, _SPACES)
    return space == "local"


def _per_frame(placement: Pose | None, scale: ArrayLike) -> tuple[Pose, Array]:
    scale = as_array(scale, (), "scale")
    return (placement or Pose())[..., None], scale[..., None] if np.ndim(scale) else scale
