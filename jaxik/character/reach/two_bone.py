"""Closed-form IK for an arm or a leg."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import Array, ArrayField, ArrayLike, Field, OptionalField, Tolerance, ToleranceField
from jaxik.character.reach import goals, solutions, triangle
from jaxik.character.reach.goals import Goal
from jaxik.character.reach.solutions import TOLERANCE
from jaxik.character.skeleton import spaces
from jaxik.character.skeleton.bones import bone_index, check_lineage, own_turn, turned
from jaxik.character.skeleton.legs import SHORTEST_BONE
from jaxik.kinematics.batching import over_batch
from jaxik.kinematics.chain import Chain
from jaxik.kinematics.joints import BALLS
from jaxik.kinematics.keys import poses_of
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver import Solution, Status
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_axis

_KEEPS = ("component", "local")
_RIGHT_ANGLE = 1e-4  # as a cosine: a hinge this far askew moves the tip of a metre's limb by 0.1 mm


@pytree
class TwoBone:
    """Three joints of a model that are solved in closed form. Make it with `TwoBone.of`.

    >>> import jaxik as jk
    >>> body = jk.robots.humanoid()
    >>> arm = TwoBone.of(body, "left_upper_arm", "left_forearm", "left_hand")
    >>> bool(arm.solve(body.home, [0.35, 0.2, 1.2], keep="local").success)
    True
    """

    model: Model
    _bones: tuple[int, ...] = static()
    _hinge: ArrayField = data(3)

    @staticmethod
    @outside_jit("make it first; its solve and stretched may be traced")
    def of(
        model: Model,
        upper: str,
        middle: str,
        tip: str,
        *,
        q: ArrayLike | None = None,
        hinge: str | ArrayLike | None = None,
    ) -> TwoBone:
        """Find the bones by name, outside `jit`. Twist bones may lie between them.

        Args:
            q: Configurations (..., nq), such as a clip's, whose most bent one gives the hinge; by default `home`.
            hinge: Or the axis (3,), in the upper bone's frame, about which a straight limb bends.
        """
        roles = (upper, 3, "upper bone"), (middle, 1, "middle bone"), (tip, 0, "tip")
        bones = tuple(bone_index(model, *role) for role in roles)
        check_lineage(model.topology, *bones)
        q = as_configuration(model, model.home if q is None else q).reshape(-1, model.nq)
        joints = poses_of(model, q)[:, np.array(bones)]
        spans = np.diff(joints.pos[0], axis=0)
        lengths = np.linalg.norm(spans, axis=-1)
        if not lengths.min() > SHORTEST_BONE * lengths.max():
            raise JaxikError(f'"{(upper, middle)[lengths.argmin()]}" has no length; name joints that lie apart')
        axis = triangle.hinge_axis(model, bones, joints) if hinge is None else as_axis(hinge, "hinge axis")
        askew = abs(spans @ rotations.rotate(joints.quat[0, 0], axis) / lengths).max() > _RIGHT_ANGLE
        if askew and model.topology.kinds[bones[1]] not in BALLS:
            raise JaxikError(f'the hinge of "{middle}" is not at right angles to both bones; use a BoneChain')
        return TwoBone(model, bones, axis)

    def solve(
        self,
        q: ArrayLike,
        goal: Goal | Pose | ArrayLike,
        *,
        pole: ArrayLike | None = None,
        pole_direction: ArrayLike | None = None,
        twist: ArrayLike | None = None,
        soften: ArrayLike = 1.0,
        keep: str = "component",
        point: ArrayLike | None = None,
        alpha: ArrayLike | None = None,
        tolerance: ArrayLike = TOLERANCE,
        relaxed: ArrayLike | None = None,
    ) -> Solution:
        """Bring the tip to `goal`, over the animated `q` (..., nq). Too far a goal is pointed at.

        The closed form knows no limits: hinges are clipped to theirs afterwards, and the errors show what that cost.

        Args:
            pole, pole_direction: A point or a direction (..., 3) for the middle joint to face; by default the animated
                plane is kept.
            twist: A further roll (...) [rad] about the line to the goal.
            soften: The share of full reach from which the limb straightens softly; 0.97 suits legs.
            keep: Which rotation the tip keeps when the goal has none: "component" or "local".
            point: The effector (..., 3) in the tip's frame, such as a sole.
            alpha: The layer's weight (...). Errors and status are those of full weight.
            tolerance, relaxed: The errors of a success, and of `Status.RELAXED`, as for `jaxik.solve`.
        """
        if keep not in _KEEPS:
            raise unknown("rotation to keep", keep, _KEEPS)
        if pole is not None and pole_direction is not None:
            raise JaxikError("give either a pole or a pole_direction")
        goal = goals.as_goal(goal)
        if keep == "local" and point is not None and goal.quat is None:
            raise JaxikError('with keep="local" a point turns with the limb; name a frame there as the tip instead')
        options = _Options(pole, pole_direction, twist, soften, keep, point, alpha, tolerance, relaxed)
        return over_batch(_solve, self, as_configuration(self.model, q), goal, options)

    def stretched(self, q: ArrayLike, goal: Goal | Pose | ArrayLike, limit: ArrayLike = 1.2) -> TwoBone:
        """The limb with both bones lengthened, up to `limit` times, as far as `goal` is beyond its reach.

        Lengths are geometry, so solve with the result, and pose the character with its `model`.
        """
        arguments = as_configuration(self.model, q), goals.as_goal(goal), as_array(limit, (), "limit")
        factor = over_batch(_stretch, self, *arguments, rank=(None, 1, None, 0))
        tree = self.model.topology
        upper, _, tip = self._bones
        geometry = self.model.geometry
        chosen = np.isin(range(len(tree.frames)), list(set(tree.lineage([tip])) - set(tree.lineage([upper]))))
        longer = Pose(spaces.stretched(geometry.pos, chosen, factor), geometry.quat)
        return replace(self, model=self.model.with_geometry(longer))


@pytree
class _Options:
    pole: OptionalField = data(3)
    pole_direction: OptionalField = data(3)
    twist: OptionalField = data()
    soften: ArrayField = data()
    keep: str = static()
    point: OptionalField = data(3)
    alpha: OptionalField = data()
    tolerance: Field[Tolerance, ArrayLike] = data(tuples=True)
    relaxed: ToleranceField = data(tuples=True)


def _stretch(limb: TwoBone, q: Array, goal: Goal, limit: Array) -> Array:
    """`clip(distance to the goal / (a + b), 1, limit)`, for bones of the lengths `a` and `b`."""
    joints = Chain(limb.model, q, limb._bones).pose(list(limb._bones))
    goal, _ = goal._resolved(limb.model, q, joints[2])
    distance = rotations.norm(joints.pos[2] + goal._errors(joints[2])[0] - joints.pos[0])
    return jnp.clip(distance / rotations.norm(jnp.diff(joints.pos, axis=0)).sum(), 1, limit)


def _solve(limb: TwoBone, q: Array, goal: Goal, options: _Options) -> Solution:
    """Bend the limb so that its tip joint is at `pos - R point`, for the goal's position and rotation `R`."""
    model = limb.model
    bones = list(limb._bones)
    body = Chain(model, q, bones)
    joints = body.pose(bones)
    effector = Pose() if options.point is None else Pose(options.point)
    goal, valid = goal._resolved(model, q, joints[2] @ effector)
    quat = joints.quat[2] if goal.quat is None else goal.quat
    pos = (joints[2] @ effector).pos if goal.pos is None else goal.pos
    pole = options.pole_direction if options.pole is None else options.pole - joints.pos[0]
    bend = triangle.bend(
        joints.pos,
        rotations.rotate(joints.quat[0], limb._hinge),
        pos - rotations.rotate(quat, effector.pos),
        rigid=model.topology.kinds[bones[1]] not in BALLS,
        pole=pole,
        twist=options.twist,
        soften=options.soften,
    )
    turns: dict[int, Array] = {
        bones[0]: own_turn(joints.quat[0], bend.upper),
        bones[1]: own_turn(joints.quat[1], bend.lower, bend.upper),
    }
    if goal.quat is not None or options.keep == "component":
        whole = rotations.multiply(quat, rotations.inverse(joints.quat[2]))
        turns[bones[2]] = own_turn(joints.quat[2], whole, bend.lower)
    solved = turned(body, turns, within_limits=True)
    reached = Chain(model, solved, bones).pose(bones[2]) @ effector
    errors = rotations.norm(jnp.stack(goal._errors(reached)))
    return solutions.solution(
        model,
        q,
        solved,
        errors,
        int(Status.OUT_OF_REACH),
        valid=valid,
        tolerance=options.tolerance,
        relaxed=options.relaxed,
        alpha=options.alpha,
    )
