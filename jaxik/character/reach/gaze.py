"""Look-at, spread over a chain of bones."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array
from jaxik.character.reach import goals
from jaxik.character.reach.goals import TOLERANCE, Goal
from jaxik.character.skeleton.bones import Posed, bone_index, descends, own_turn
from jaxik.character.skeleton.smoothing import ease
from jaxik.character.skeleton.vectors import across, angle_about, dot, root, unit
from jaxik.lanes import batched
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver import Solution, Status
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_axis

_CONE = math.radians(70)


@pytree
class Gaze:
    """Bones that turn an eye to a point. Make it with `Gaze.of`.

    >>> import jaxik as jk
    >>> body = jk.robots.humanoid()
    >>> gaze = Gaze.of(body, {"head": 0.5, "torso": 1}, eye=[0.09, 0, 0.15])
    >>> bool(gaze.solve(body.home, [2, 1, 1.2]).success)
    True
    """

    model: Model
    _bones: tuple[int, ...] = static()
    shares: Array = data(None)
    forward: Array = data(3)
    up: Array = data(3)
    eye: Array = data(3)
    cone: Array = data()

    @staticmethod
    def of(
        model: Model,
        bones: str | Mapping[str, float],
        *,
        forward: Array = "x",
        up: Array = "z",
        eye: Array = (0.0, 0.0, 0.0),
        cone: Array = _CONE,
    ) -> Gaze:
        """Find the bones by name, outside `jit`.

        Args:
            bones: One bone, or from the head down, the share that each takes of the turn that remains.
            forward, up, eye: The head's axes, such as "-y" or a vector, and the eye's place (3,), in its frame.
            cone: How far [rad] the gaze may leave the animated one. Behind the back it fades out; pi turns both off.
        """
        shares = {bones: 1.0} if isinstance(bones, str) else dict(bones)
        if not shares or not all(0 <= share <= 1 for share in shares.values()):
            raise JaxikError("a gaze needs at least one bone, and shares from 0 to 1")
        indices = tuple(bone_index(model, name, 1, "bone") for name in shares)
        descends(model.topology, *indices[::-1])
        forward = as_axis(forward, "forward axis")
        up = as_axis(up, "up axis")
        if abs(forward @ up) > 0.999:
            raise JaxikError("a gaze's forward and up axes must differ")
        return Gaze(model, indices, list(shares.values()), forward, rotations.normalize(across(up, forward)), eye, cone)

    def solve(
        self,
        q: Array,
        goal: Goal | Array,
        *,
        up: Array = None,
        twist: Array = 0.0,
        alpha: Array = None,
        tolerance: Array = TOLERANCE[1],
    ) -> Solution:
        """Turn the ray from the eye onto the point `goal`, over the animated `q` (..., nq).

        The error is the angle that is left. A goal nearer than the eye leaves the pose, as `OUT_OF_REACH`.

        Args:
            up: The direction (..., 3) towards which the head's up axis is held; by default its animated one.
            twist: A further roll (...) [rad] about the line of sight.
            alpha: The layer's weight (...).
        """
        goal = goals.as_goal(goal)
        if goal.pos is None:
            raise JaxikError("a gaze needs a point to look at")
        return _solve(self, goal, _Options(up, twist, alpha, tolerance), as_configuration(self.model, q))


@pytree
class _Options:
    up: Array = data(3)
    twist: Array = data()
    alpha: Array = data()
    tolerance: Any = data(tuples=True)


@batched()
def _solve(gaze: Gaze, goal: Goal, options: _Options, start: Array) -> Solution:
    model = gaze.model
    head = gaze._bones[0]

    def sight(body: Posed) -> tuple[Array, Array, Array]:
        pose = body.pose(head)
        return pose.apply(gaze.eye), rotations.rotate(pose.quat, gaze.forward), rotations.rotate(pose.quat, gaze.up)

    body = Posed(model, start, [head])
    eye, forward, up = sight(body)
    goal, valid = goal._resolved(model, start, Pose(eye, body.pose(head).quat))
    reference = up if options.up is None else unit(options.up, up)
    clear = rotations.norm(goal.pos - body.pose(head).pos) > 1.0001 * rotations.norm(gaze.eye) + 1e-6
    target, weight = _within_cone(eye, forward, up, goal.pos, gaze.cone)

    q = start
    for bone, share in zip(gaze._bones, gaze.shares, strict=True):
        body = Posed(model, q, [head])
        joint = body.pose(bone)
        eye, forward, up = sight(body)
        turn = _aim(eye - joint.pos, forward, up, target - joint.pos, reference, options.twist)
        turn = rotations.exp(share * weight * clear * rotations.log(turn))
        q = body.turned({bone: own_turn(joint.quat, turn)}, within_limits=True)

    q = jnp.where(clear, q, start)
    eye, forward, _ = sight(Posed(model, q, [head]))
    errors = jnp.stack([0.0, jnp.where(clear, _apart(forward, unit(goal.pos - eye, -forward)), jnp.pi)])
    ending = {"valid": valid, "tolerance": options.tolerance, "relaxed": None, "alpha": options.alpha}
    return goals.verdict(model, start, q, errors.astype(q.dtype), int(Status.OUT_OF_REACH), **ending)


def _apart(a: Array, b: Array) -> Array:
    return 2 * jnp.arctan2(rotations.norm(a - b), rotations.norm(a + b))


def _within_cone(eye: Array, forward: Array, up: Array, goal: Array, cone: Array) -> tuple[Array, Array]:
    """The nearest point to `goal` that the cone allows, and a weight that is 0 straight behind, where sides swap."""
    line = unit(goal - eye, forward)
    angle = _apart(forward, line)
    axis = unit(rotations.cross(forward, line), up)
    back = rotations.about(axis, jnp.minimum(cone - angle, 0))
    behind = jnp.maximum(cone, jnp.pi / 2)
    return eye + rotations.rotate(back, goal - eye), 1 - ease((angle - behind) / jnp.maximum(jnp.pi - behind, 1e-3))


def _aim(eye: Array, forward: Array, up: Array, goal: Array, reference: Array, twist: Array) -> Array:
    """The turn about the origin after which the ray from `eye` passes through `goal`."""
    along = dot(eye, forward)
    seen = eye + forward * (root(dot(goal, goal) - dot(eye, eye) + along * along) - along)
    line = unit(goal, forward)
    swing = rotations.between(unit(seen, forward), line)
    # Rolling about the line to the goal keeps it hit. Level the head's side axis, which may lean along that line.
    side = rotations.rotate(swing, rotations.cross(forward, up))
    flat = across(reference, line)
    lean = (
        -dot(side, line)
        * dot(reference, line)
        / jnp.maximum(rotations.norm(across(side, line)) * rotations.norm(flat), 1e-6)
    )
    level = angle_about(line, side, rotations.cross(line, flat)) - jnp.arcsin(jnp.clip(lean, -0.9, 0.9))
    return rotations.multiply(rotations.about(line, level * ease(rotations.norm(flat) / 0.1) + twist), swing)
