"""The joints of one chain as a small model of their own, in which ball joints may have an animator's limits."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik.character.skeleton.bones import BALLS
from jaxik.character.skeleton.vectors import dot, twist_angle
from jaxik.model import Joint, Link, Model
from jaxik.spatial import Pose, rotations


@dataclasses.dataclass(frozen=True)
class Hinge:
    """Lets a bone turn only about `axis` (3,), in its own frame, from `lower` to `upper` [rad] of its rest pose."""

    axis: Any
    lower: float = -math.inf
    upper: float = math.inf
    mobility: float = 1.0


@dataclasses.dataclass(frozen=True)
class Ball:
    """Lets a bone swing within a cone, and twist about `axis` (3,), which by default points at the next joint.

    `cone` [rad] is a half angle, or ((lower, lower), (upper, upper)) about the two other axes, as for a swing `Joint`.
    `twist` is a range [rad].
    """

    cone: Any = math.inf
    twist: tuple[float, float] = (-math.inf, math.inf)
    axis: Any = None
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
            lower, upper = limit.cone if np.ndim(limit.cone) else (-limit.cone, limit.cone)
            swing = Joint(name, "swing", axis, lower, upper, mobility=limit.mobility)
            twist = Joint(joint.name, "revolute", axis, *limit.twist, mobility=limit.mobility)
            result += [Link(name, link.parent, swing, link.pos, link.quat), Link(link.name, name, twist)]
        else:
            ball = Joint(joint.name, "ball", mobility=joint.mobility[-3:], max_angle=joint.max_angle)
            result.append(dataclasses.replace(link, joint=ball))
    return result


def entered(model: Model, small: Model, q: Array) -> tuple[Array, Array]:
    """The configuration of `small` for one of `model`, and its frames' offsets (frames, 3) if free joints move them."""
    parts = {}
    offsets = None
    for name, slot, own, swing in _joints(model, small):
        values = q[slot.q.start : slot.q.stop]
        axes = small.topology.axes[own.frame].astype(q.dtype)
        if slot.joint.kind == "free" != own.joint.kind:
            first = (swing or own).frame
            offsets = jnp.asarray(small.geometry.pos, q.dtype) if offsets is None else offsets
            offsets = offsets.at[first].add(rotations.rotate(small.geometry.quat[first], values[:3]))
        if slot.joint.kind not in BALLS or own.joint.kind in BALLS:
            parts[name] = values[-len(own.q) :]
            continue
        parts[name] = twist_angle(values[-4:], axes[2])[None]
        if swing:
            rest = rotations.multiply(values[-4:], rotations.about(axes[2], -parts[name][0]))
            parts[swing.joint.name] = dot(axes[:2], rotations.log(rest)[None])
    return jnp.concatenate([parts[name] for name in small.joints]), offsets


def left(model: Model, small: Model, q: Array, own_q: Array) -> Array:
    """`q` of `model` with the joints of `small` at `own_q`."""
    for _, slot, own, swing in _joints(model, small):
        values = own_q[own.q.start : own.q.stop]
        axes = small.topology.axes[own.frame].astype(q.dtype)
        if slot.joint.kind in BALLS and own.joint.kind not in BALLS:
            values = rotations.about(axes[2], values[0])
            if swing:
                values = rotations.multiply(rotations.exp(dot(axes[:2].T, own_q[np.array(swing.q)][None])), values)
        q = q.at[slot.q.stop - len(values) : slot.q.stop].set(values)
    return q


def with_offsets(small: Model, offsets: Array) -> Model:
    """`small` with the offsets that `entered` gave."""
    return small if offsets is None else small.with_geometry(Pose(offsets, small.geometry.quat))


def _joints(model: Model, small: Model) -> list[tuple[str, Any, Any, Any]]:
    """For each joint of both: its name, its slots in `model` and in `small`, and that of its swing, if it has one."""
    slots = small.topology.slots
    frames = small.frames
    shared = [(name, own) for name, own in slots.items() if name in model.topology.slots]
    return [(name, model.topology.slots[name], own, slots.get(f"{frames[own.frame]} (swing)")) for name, own in shared]
