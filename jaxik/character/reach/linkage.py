"""The joints of one chain as a small model of their own, in which ball joints may have an animator's limits."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array, ArrayLike
from jaxik.kinematics import joints
from jaxik.kinematics.joints import BALLS
from jaxik.model import Joint, Link, Model
from jaxik.model.topology import Slot
from jaxik.spatial import Pose, rotations


@dataclasses.dataclass(frozen=True)
class Hinge:
    """Lets a bone turn only about `axis` (3,), in its own frame, from `lower` to `upper` [rad] of its rest pose."""

    axis: ArrayLike
    lower: float = -math.inf
    upper: float = math.inf
    mobility: float = 1.0


@dataclasses.dataclass(frozen=True)
class Ball:
    """Lets a bone swing within a cone, and twist about `axis` (3,), which by default points at the next joint.

    `cone` [rad] is a half angle, or ((lower, lower), (upper, upper)) about the two other axes, as for a swing `Joint`.
    `twist` is a range [rad].
    """

    cone: float | Sequence[Sequence[float]] = math.inf
    twist: tuple[float, float] = (-math.inf, math.inf)
    axis: ArrayLike | None = None
    mobility: float = 1.0


def limited(links: list[Link], limits: Mapping[str, Hinge | Ball]) -> list[Link]:
    """`links`, parents first, with these limits in place of their ball joints, and free joints turning only."""
    result = []
    for link in links:
        joint = link.joint
        limit = limits.get(link.name)
        if limit and not (joint and joint.kind in BALLS):
            raise JaxikError(f'"{link.name}" is no ball joint; change its limits with model.with_limits')
        if not joint or joint.kind not in BALLS:
            result.append(link)
        elif isinstance(limit, Hinge):
            hinge = Joint(joint.name, "revolute", limit.axis, limit.lower, limit.upper, mobility=limit.mobility)
            result.append(dataclasses.replace(link, joint=hinge))
        elif isinstance(limit, Ball):
            below = [other.pos for other in links if other.parent == link.name and any(other.pos)]
            if limit.axis is None and not below:
                raise JaxikError(f'no bone of the chain shows where "{link.name}" points; give its Ball an axis')
            axis = below[0] if limit.axis is None else limit.axis
            name = f"{link.name} (swing)"
            cone = np.asarray(limit.cone)
            lower, upper = cone if cone.ndim else (-cone, cone)
            swing = Joint(name, "swing", axis, lower, upper, mobility=limit.mobility)
            twist = Joint(joint.name, "revolute", axis, *limit.twist, mobility=limit.mobility)
            result += [Link(name, link.parent, swing, link.pos, link.quat), Link(link.name, name, twist)]
        else:
            ball = Joint(joint.name, "ball", mobility=joint.mobility[-3:], max_angle=joint.max_angle)
            result.append(dataclasses.replace(link, joint=ball))
    return result


def to_chain(model: Model, chain: Model, q: Array) -> tuple[Array, Array | None]:
    """The configuration of `chain` for one of `model`, and its frames' offsets (frames, 3) if free joints move them."""
    parts: dict[str, Array] = {}
    offsets = None
    for slot, own in _matching_joints(model, chain):
        values = q[slot.q.start : slot.q.stop]
        if slot.joint.kind == "free":
            first = own[0].frame
            offsets = jnp.asarray(chain.geometry.pos, q.dtype) if offsets is None else offsets
            offsets = offsets.at[first].add(rotations.rotate(chain.geometry.quat[first], values[:3]))
        split = joints.coordinates(chain.topology, own, values[-4:]) if slot.joint.kind in BALLS else [values]
        parts |= {part.joint.name: x for part, x in zip(own, split, strict=True)}
    return jnp.concatenate([parts[name] for name in chain.joints]), offsets


def from_chain(model: Model, chain: Model, q: Array, chain_q: Array) -> Array:
    """`q` of `model` with the joints of `chain` at `chain_q`."""
    for slot, own in _matching_joints(model, chain):
        values = chain_q[own[-1].q.start : own[-1].q.stop]
        if slot.joint.kind in BALLS and own[-1].joint.kind not in BALLS:
            turns = [joints.rotation(chain.topology, part, chain_q) for part in own]
            values = functools.reduce(rotations.multiply, turns)
        q = q.at[slot.q.stop - len(values) : slot.q.stop].set(values)
    return q


def with_offsets(chain: Model, offsets: Array | None) -> Model:
    """`chain` with the offsets that `to_chain` gave."""
    return chain if offsets is None else chain.with_geometry(Pose(offsets, chain.geometry.quat))


def _matching_joints(model: Model, chain: Model) -> Iterator[tuple[Slot, list[Slot]]]:
    """Each joint of `model` that `chain` has, with those that stand for it there: itself, or a swing and a twist."""
    slots = chain.topology.slots
    for name, own in slots.items():
        if name in model.topology.slots:
            swing = slots.get(f"{chain.frames[own.frame]} (swing)")
            yield model.topology.slots[name], [swing, own] if swing else [own]
