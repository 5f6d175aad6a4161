"""Look-at, spread over a chain of bones."""

from __future__ import annotations

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from jaxik._core.arguments import is_traced
from jaxik._core.batches import batch_shape, core_ranks
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, ArrayField, ArrayLike, Field, OptionalField, Tolerance
from jaxik.character.reach import goals, solutions
from jaxik.character.reach.goals import Goal
from jaxik.character.reach.solutions import TOLERANCE
from jaxik.character.skeleton import anatomy
from jaxik.character.skeleton.bones import bone_index, check_lineage, own_turn, turned
from jaxik.character.skeleton.smoothing import smoothstep
from jaxik.kinematics.batching import over_batch
from jaxik.kinematics.chain import Chain
from jaxik.kinematics.keys import poses_of
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver import Solution, Status
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_axis
from jaxik.spatial.vectors import angle_between, dot, reject, safe_sqrt, signed_angle, unit

_CONE = math.radians(70)  # about as far as a person turns the head
_PARALLEL = 0.999  # the cosine from which `up` is too near `forward` to fix a roll
# A goal must lie beyond the eye by more than rounding, as a factor and in metres, for a ray from the eye to meet it.
_BEYOND_EYE = 1.0001
_GUARD = 1e-6
_NARROWEST_FADE = 1e-3  # [rad], which keeps a cone of pi from dividing by zero
_MOST_LEAN = 0.9  # keeps the arcsine from 1, where its slope is infinite
_UP_FADE = 0.1  # the sine, of 6 degrees, within which a gaze along the reference keeps its animated roll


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
    shares: ArrayField = data(None)
    forward: ArrayField = data(3)
    up: ArrayField = data(3)
    eye: ArrayField = data(3)
    cone: ArrayField = data()

    @staticmethod
    @outside_jit("make it first; its solve may be traced")
    def of(
        model: Model,
        bones: str | Mapping[str, float],
        *,
        forward: str | ArrayLike = "auto",
        up: str | ArrayLike = "z",
        eye: ArrayLike = (0.0, 0.0, 0.0),
        cone: ArrayLike = _CONE,
    ) -> Gaze:
        """Find the bones by name, outside `jit`.

        Args:
            bones: One bone, or from the head down, the share that each takes of the turn that remains.
            forward, up, eye: The head's axes, such as "-y" or a vector, and the eye's place (3,), in its frame. By
                default a biped's face points as its body does at home, and "z" then stands for the way up. Any other
                bone, such as a hand, looks along x, as do those of a traced model or a batch of models.
            cone: How far [rad] the gaze may leave the animated one. Behind the back it fades out; pi turns both off.
        """
        shares = {bones: 1.0} if isinstance(bones, str) else dict(bones)
        if not shares or not all(0 <= share <= 1 for share in shares.values()):
            raise JaxikError("a gaze needs at least one bone, and shares from 0 to 1")
        indices = tuple(bone_index(model, name, 1, "bone") for name in shares)
        check_lineage(model.topology, *indices[::-1])
        if isinstance(forward, str) and forward == "auto":
            forward, up = _face(model, indices[0], up)
        forward = as_axis(forward, "forward axis")
        up = as_axis(up, "up axis")
        if abs(forward @ up) > _PARALLEL:
            raise JaxikError("a gaze's forward and up axes must differ")
        up = rotations.normalize(up - forward * (up @ forward))
        return Gaze(model, indices, list(shares.values()), forward, up, eye, cone)

    def solve(
        self,
        q: ArrayLike,
        goal: Goal | ArrayLike,
        *,
        up: ArrayLike | None = None,
        twist: ArrayLike = 0.0,
        alpha: ArrayLike | None = None,
        tolerance: ArrayLike = TOLERANCE[1],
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
        return over_batch(_solve, self, as_configuration(self.model, q), goal, _Options(up, twist, alpha, tolerance))


def _face(model: Model, head: int, up: str | ArrayLike) -> tuple[str | ArrayLike, str | ArrayLike]:
    """The forward and up axes of a bone in a biped's trunk or head; or else x, and the `up` that was given."""
    if is_traced(model) or batch_shape(jax.tree.leaves(model), core_ranks(model)):
        return "x", up
    with jax.ensure_compile_time_eval():
        try:
            roles, upright = anatomy.of_model(model)
        except JaxikError:
            return "x", up
        rest = poses_of(model, model.home)
    limbs = {roles.get(f"{side}_{limb[0]}") for side in anatomy.SIDES for limb in anatomy.LIMBS.values()}
    if limbs & set(model.topology.lineage([head])):
        return "x", up
    forward, _, found = rotations.to_matrix(rotations.multiply(upright, rest.quat[head]))
    if isinstance(up, str) and up == "z":
        return forward, found
    return (forward if abs(forward @ as_axis(up, "up axis")) < _PARALLEL else "x"), up


@pytree
class _Options:
    up: OptionalField = data(3)
    twist: ArrayField = data()
    alpha: OptionalField = data()
    tolerance: Field[Tolerance, ArrayLike] = data(tuples=True)


def _solve(gaze: Gaze, start: Array, goal: Goal, options: _Options) -> Solution:
    """From the head down, each bone takes `exp(share log(turn))` of the turn that would put the ray on the goal."""
    model = gaze.model
    head = gaze._bones[0]

    def sight(body: Chain) -> tuple[Array, Array, Array]:
        pose = body.pose(head)
        return pose.apply(gaze.eye), rotations.rotate(pose.quat, gaze.forward), rotations.rotate(pose.quat, gaze.up)

    body = Chain(model, start, [head])
    eye, forward, up = sight(body)
    goal, valid = goal._resolved(model, start, Pose(eye, body.pose(head).quat))
    point = goal._pose().pos
    reference = up if options.up is None else unit(options.up, up)
    clear = rotations.norm(point - body.pose(head).pos) > _BEYOND_EYE * rotations.norm(gaze.eye) + _GUARD
    target, weight = _within_cone(eye, forward, up, point, gaze.cone)

    q = start
    for bone, share in zip(gaze._bones, gaze.shares, strict=True):
        body = Chain(model, q, [head])
        joint = body.pose(bone)
        eye, forward, up = sight(body)
        turn = _aim(eye - joint.pos, forward, up, target - joint.pos, reference, options.twist)
        turn = rotations.exp(share * weight * clear * rotations.log(turn))
        q = turned(body, {bone: own_turn(joint.quat, turn)}, within_limits=True)

    q = jnp.where(clear, q, start)
    eye, forward, _ = sight(Chain(model, q, [head]))
    missed = jnp.where(clear, angle_between(forward, unit(point - eye, -forward)), jnp.pi)
    errors = jnp.stack([0.0, missed]).astype(q.dtype)
    failure = int(Status.OUT_OF_REACH)
    return solutions.solution(
        model, start, q, errors, failure, valid=valid, tolerance=options.tolerance, alpha=options.alpha
    )


def _within_cone(eye: Array, forward: Array, up: Array, goal: Array, cone: Array) -> tuple[Array, Array]:
    """The nearest point to `goal` that the cone allows, and a weight that is 0 straight behind, where sides swap."""
    line = unit(goal - eye, forward)
    angle = angle_between(forward, line)
    axis = unit(rotations.cross(forward, line), up)
    back = rotations.about(axis, jnp.minimum(cone - angle, 0))
    behind = jnp.maximum(cone, jnp.pi / 2)
    nearest = eye + rotations.rotate(back, goal - eye)
    return nearest, 1 - smoothstep((angle - behind) / jnp.maximum(jnp.pi - behind, _NARROWEST_FADE))


def _aim(eye: Array, forward: Array, up: Array, goal: Array, reference: Array, twist: Array) -> Array:
    """The turn about the origin after which the ray from `eye` passes through `goal`.

    The point of the ray that is as far from the origin as the goal, `|eye + t forward| = |goal|`, swings onto it. A
    roll about that line then brings the head's side axis to right angles with `reference`.
    """
    along = dot(eye, forward)
    seen = eye + forward * (safe_sqrt(dot(goal, goal) - dot(eye, eye) + along * along) - along)
    line = unit(goal, forward)
    swing = rotations.between(unit(seen, forward), line)
    # Rolling about the line to the goal keeps it hit. Level the head's side axis, which may lean along that line.
    side = rotations.rotate(swing, rotations.cross(forward, up))
    flat = reject(reference, line)
    along_line = -dot(side, line) * dot(reference, line)
    lean = along_line / jnp.maximum(rotations.norm(reject(side, line)) * rotations.norm(flat), _GUARD)
    level = signed_angle(line, side, rotations.cross(line, flat)) - jnp.arcsin(jnp.clip(lean, -_MOST_LEAN, _MOST_LEAN))
    roll = level * smoothstep(rotations.norm(flat) / _UP_FADE) + twist
    return rotations.multiply(rotations.about(line, roll), swing)
