"""One iteration of each method for longer chains. All stay within the limits.

A chain here is a whole model whose frames form one line, with the goal in its own space.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik import lanes, qp
from jaxik._core.typing import Array
from jaxik.character.reach.goals import Goal
from jaxik.character.skeleton.legs import LEG_LENGTH
from jaxik.kinematics import joints, space
from jaxik.kinematics.chain import Chain
from jaxik.kinematics.joints import HINGES
from jaxik.model import Model, limits
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot, reject, unit

_LEVER = 0.1  # [m] that a radian of error counts as: the size of a hand, so that the default tolerances weigh alike
_CAP = 0.2  # [rad] in one step, within which the linearisation is good to a tenth of the motion
_NUDGE = 0.4  # [rad]: two steps' worth, which takes a straight chain well clear of its singular pose
# Lengths, as shares of the chain's, below which a direction comes from rounding: 8 and 80 eps of float32.
_NO_BONE = 1e-6
_NO_LEVER = 1e-5
_NO_MOTION = 1e-4  # likewise, for each of the three lengths in `J J^T e`
_GUARD = 1e-9  # keeps a divisor or a direction from being exactly zero
_ALONG_BONE = 0.9999  # the cosine, of 0.8 degrees, from which a hinge counts as a twist of its bone


class Aim(NamedTuple):
    """A chain, the effector's `point` in its last frame, its goal, its whole `length`, and the least `damping` [m]."""

    model: Model
    point: Array
    goal: Goal
    length: Array
    damping: Array

    def chain(self, q: Array) -> Chain:
        return Chain(self.model, q, [len(self.model.frames) - 1])

    def tip(self, chain: Chain) -> Pose:
        return chain.pose(len(self.model.frames) - 1) @ Pose(self.point)

    def clipped(self, q: Array) -> Array:
        return limits.within(jnp, self.model.topology, *space.bounds(self.model, q.dtype), q)

    def moved(self, q: Array, step: Array) -> Array:
        return self.clipped(space.integrate(self.model.topology, q, step))

    def weighted(self, linear: Array, angular: Array) -> Array:
        """The rows that the goal has, all in metres."""
        rows = (self.goal.pos, linear), (self.goal.quat, angular * _LEVER * self.length / LEG_LENGTH)
        return jnp.concatenate([row for wanted, row in rows if wanted is not None])

    def linearised(self, q: Array) -> tuple[Array, Array]:
        """The error (m,), and the Jacobian (m, nv)."""
        chain = self.chain(q)
        jacobian = chain.jacobian(len(self.model.frames) - 1, self.tip(chain).pos)
        return self.weighted(*self.goal._errors(self.tip(chain))), self.weighted(jacobian[:3], jacobian[3:])

    def bounds(self, q: Array) -> qp.Bounds:
        """What a step from `q` may do. For a slider, the chain's length counts as a radian."""
        tree = self.model.topology
        lower, upper = ((side - q)[space.position_index(tree)] for side in space.bounds(self.model, q.dtype))
        radius = _CAP * jnp.where(tree.sliding, self.length, 1)
        return qp.Bounds(lower, upper, jnp.asarray(self.model.mobility, q.dtype), radius)


def dls(aim: Aim, q: Array) -> Array:
    """Damped least squares within the limits, by two passes of `qp`. The damping is `least^2 + (|e| / 5)^2`."""
    error, jacobian = aim.linearised(q)
    damping = (aim.damping * aim.length / LEG_LENGTH) ** 2 + 0.04 * dot(error, error)
    bounds = aim.bounds(q)
    program = qp.Program(jacobian, -error, jnp.ones_like(error), damping, bounds, method=qp.by_rows)
    none = bounds.pressed(jnp.zeros_like(bounds.lower), jnp.zeros(len(error), bool))
    return aim.moved(q, qp.solve(program, qp.Step.zero(none), passes=2, clips=True).dq)


def transpose(aim: Aim, q: Array) -> Array:
    """Along `J^T e`, as far as brings the linearised tip nearest: by `(e . J J^T e) / |J J^T e|^2`."""
    error, jacobian = aim.linearised(q)
    bounds = aim.bounds(q)
    step = lanes.dot(error, jacobian) * bounds.mobility**2
    step = jnp.where(bounds.pressed(step, error > 0).sides == 0, step, 0)
    motion = lanes.dot(jacobian, step)
    step *= dot(error, motion) / (dot(motion, motion) + (_NO_MOTION * aim.length) ** 6 + _GUARD**2)
    return aim.moved(q, bounds.trusted(step))


def ccd(aim: Aim, q: Array) -> Array:
    """Cyclic coordinate descent: from the tip to the root, each joint brings the tip nearest to the goal."""
    chain = aim.chain(q)
    point = aim.point
    for frame in reversed(range(len(aim.model.frames))):
        q = _pointed(aim, q, frame, point[None], chain.pose(frame).inverse().apply(aim.goal._pose().pos)[None])
        point = _local(aim, q, frame).apply(point)
    return q


def fabrik(aim: Aim, q: Array) -> Array:
    """A backward and a forward pass on the joints' positions, then the least turn of each joint towards them.

    After Aristidou and Lasenby, "FABRIK", 2011.
    """
    tree = aim.model.topology
    chain = aim.chain(q)
    places = [frame for frame in range(len(tree.frames)) if _starts_bone(aim, frame)]
    start = [*chain.pose(places).pos, aim.tip(chain).pos]
    points = [*start[:-1], aim.goal._pose().pos]
    spans = [b - a for a, b in itertools.pairwise(start)]

    def pulled(fixed: Array, loose: Array, span: Array) -> Array:
        """The point on the line from `fixed` to `loose` that is a bone's length, `|span|`, from `fixed`."""
        least = _NO_BONE * aim.length
        return fixed + rotations.norm(span) * unit(loose - fixed, unit(span, span, least), least)

    for i in reversed(range(1, len(spans))):
        points[i] = pulled(points[i + 1], points[i], -spans[i])
    for i, span in enumerate(spans):
        points[i + 1] = pulled(points[i], points[i + 1], span)

    carrier = Pose(jnp.zeros(3, q.dtype), rotations.IDENTITY.astype(q.dtype))
    for frame in range(len(tree.frames)):
        later = sum(place <= frame for place in places)
        # A hinge may lie along its own bone, so it minds all the joints after it; any other joint, only the next.
        chosen = slice(later, None if tree.kinds[frame] in HINGES else later + 1)
        own = chain.pose(frame).inverse().apply(jnp.stack(start[chosen]))
        wanted = (carrier @ _local(aim, q, frame)).inverse().apply(jnp.stack(points[chosen]))
        q = _pointed(aim, q, frame, own, wanted)
        carrier = carrier @ _local(aim, q, frame)
    # Positions know nothing of hinges and limits. What those kept from the tip, the joints then make up in turn.
    return q if set(tree.kinds) <= {"ball", "fixed"} else ccd(aim, q)


def nudged(aim: Aim, q: Array) -> Array:
    """A straight chain with each later joint bent towards its further limit, and still aimed at the goal."""
    model = aim.model
    tree = aim.model.topology
    parts = []
    starts = [frame for frame in range(len(tree.frames)) if _starts_bone(aim, frame)] + [len(tree.frames)]
    for slot in tree.slots.values():
        if slot.joint.kind == "ball":
            below = [pos for pos in tree.origins[0][slot.frame + 1 :] if pos.any()]
            way = rotations.perpendicular(below[0] if below else aim.point + _GUARD)
        else:
            index = np.array(slot.q)
            way = jnp.where(q[index] - model.lower[index] > model.upper[index] - q[index], -1, 1)
        parts.append(way * (slot.frame >= starts[1] and slot.joint.kind != "prismatic"))
    q = aim.moved(q, _NUDGE * jnp.concatenate(parts).astype(q.dtype) * (model.mobility > 0))
    for frame in range(starts[1]) if aim.goal.pos is not None else ():
        chain = aim.chain(q)
        seen = chain.pose(frame).inverse().apply(jnp.stack([aim.tip(chain).pos, aim.goal._pose().pos]))
        q = _pointed(aim, q, frame, seen[:1], seen[1:])
    return q


def _starts_bone(aim: Aim, frame: int) -> bool:
    """Whether it is a joint at another place than the joint before it, and does more than twist its bone."""
    tree = aim.model.topology
    offsets = aim.model.topology.origins[0]
    before = [i for i in range(frame) if tree.kinds[i] != "fixed"]
    if tree.kinds[frame] == "fixed" or not before:
        return tree.kinds[frame] != "fixed"
    bone = offsets[frame + 1] if frame + 1 < len(offsets) else np.zeros(3)
    twists = tree.kinds[frame] in HINGES and abs(bone @ tree.axes[frame, 2]) > _ALONG_BONE * np.linalg.norm(bone)
    return bool(offsets[before[-1] + 1 : frame + 1].any()) and not twists


def _local(aim: Aim, q: Array, frame: int) -> Pose:
    return aim.chain(q).local_poses()[frame]


def _pointed(aim: Aim, q: Array, frame: int, points: Array, goals: Array) -> Array:
    """`q` with one joint moved, by its mobility, to bring `points` (n, 3) towards `goals`; both are in its frame.

    A slider moves by the mean of `(goal - point) . axis`. A hinge turns by `atan2(sum(p x g) . axis, sum(p . g))`, for
    the parts `p` and `g` at right angles to its axis, which is the least-squares angle. A ball or a swing takes the
    least turn from the first point to its goal.
    """
    tree = aim.model.topology
    if tree.kinds[frame] == "fixed":
        return q
    slot = tree.drives[frame][0]
    kind = tree.kinds[frame]
    axes = tree.axes[frame].astype(q.dtype)
    least = _NO_LEVER * aim.length
    own = slice(slot.q.start, slot.q.stop)
    if kind == "prismatic":
        step = dot((goals - points).mean(0), axes[2])[None]
    elif kind in HINGES:
        points = reject(points, axes[2:])
        goals = reject(goals, axes[2:])
        sine = dot(rotations.cross(points, goals).sum(0), axes[2])
        cosine = dot(points, goals).sum()
        on_axis = abs(sine) + abs(cosine) < least * aim.length
        step = jnp.arctan2(sine, jnp.where(on_axis, aim.length**2, cosine))[None]
    else:
        point = unit(points[0], axes[2], least)
        turn = rotations.between(point, unit(goals[0], point, least))
        step = rotations.log(turn) * (rotations.norm(points[0]) > least)
        if kind == "swing":
            axis = rotations.rotate(rotations.multiply(joints.rotation(tree, slot, q), turn), axes[2])
            step = dot(axes[:2], rotations.log(rotations.between(axes[2], axis))[None]) - q[own]
    whole = jnp.zeros(tree.nv, q.dtype).at[slot.v.start : slot.v.stop].set(step)
    mobility = aim.model.mobility
    return q.at[own].set(aim.moved(q, whole * mobility / jnp.maximum(mobility.max(), _GUARD))[own])


# Each with its default number of iterations. The transpose is slow near singular poses, and FABRIK makes two passes.
METHODS = {"dls": (dls, 32), "transpose": (transpose, 200), "ccd": (ccd, 32), "fabrik": (fabrik, 16)}
