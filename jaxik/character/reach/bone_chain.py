"""A chain of any length, solved by one of four iterative methods."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core import random
from jaxik._core.arguments import as_array, is_traced
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError, JaxikWarning, unknown
from jaxik._core.pytrees import choose, data, pytree, replace, static
from jaxik._core.typing import Array, ArrayField, ArrayLike, Field, OptionalField, Tolerance, ToleranceField
from jaxik.character.reach import goals, linkage, solutions
from jaxik.character.reach.goals import Goal
from jaxik.character.reach.iterations import METHODS, Aim, nudged
from jaxik.character.reach.linkage import Ball, Hinge
from jaxik.character.reach.solutions import TOLERANCE
from jaxik.character.skeleton.bones import joints_of, refuse_uneven_scale
from jaxik.kinematics import space
from jaxik.kinematics.batching import over_batch
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.solver import Solution, Status
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot

_STATIONARY = 1e-3  # the cosine between the error and every motion of the tip, below which steps make no headway
_NO_EFFECT = 1e-5  # of the chain's length, 80 eps of float32: a shorter column of the Jacobian is rounding
_SPREAD = 0.5  # of the way to a random pose, for each restart
_CLEARLY_BETTER = 0.95  # a miss replaces an earlier one only below this share of it, so that like poses do not flicker

# The configuration of the chain's own joints, its frames' offsets, the goal in its space, and the effector.
_Inputs: TypeAlias = tuple[Array, Array | None, Goal, Array]


class _Iterate(NamedTuple):
    """A configuration, its `errors` (2,) in metres and radians, and the length of its weighted error."""

    q: Array
    errors: Array
    merit: Array


@pytree
class BoneChain:
    """The bones from a root to a tip, and how to solve them. Make it with `BoneChain.of`.

    >>> import jaxik as jk
    >>> body = jk.robots.humanoid()
    >>> arm = BoneChain.of(body, "left_upper_arm", "left_hand", method="ccd", point=[0, 0, -0.1])
    >>> bool(arm.solve(body.home, [0.35, 0.3, 1.1]).success)
    True
    """

    model: Model
    _own: Model
    method: str = static()
    point: ArrayField = data(3)
    iterations: ArrayField = data()
    damping: ArrayField = data()
    tolerance: Field[Tolerance, ArrayLike] = data(tuples=True)
    relaxed: ToleranceField = data(tuples=True)
    radius: OptionalField = data()
    restarts: OptionalField = data(default=None)

    @staticmethod
    @outside_jit("give its limits as plain numbers; jaxik.solve takes traced ones")
    def of(
        model: Model,
        root: str,
        tip: str,
        *,
        method: str = "dls",
        limits: Mapping[str, Hinge | Ball] | None = None,
        point: ArrayLike = (0.0, 0.0, 0.0),
        iterations: ArrayLike | None = None,
        damping: ArrayLike = 0.01,
        tolerance: ArrayLike = TOLERANCE,
        relaxed: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        restarts: ArrayLike | None = None,
    ) -> BoneChain:
        """Find the bones by name, outside `jit`. The joints of both `root` and `tip` belong to the chain.

        Args:
            method: "dls", "transpose", "ccd" or "fabrik". The last two solve positions only.
            limits: A `Hinge` or a `Ball` for bones whose joint is a plain ball, as a clip's are. Other joints keep
                the model's limits and mobility.
            point: The effector (3,) in the tip's frame.
            iterations: The most for one attempt; by default 32, 200, 32 and 16.
            damping: Of "dls" [m], for a chain 0.85 m long. It grows with the chain, and with the error.
            tolerance, relaxed: The errors of a success, and of `Status.RELAXED`, as for `jaxik.solve`.
            radius: The reach [m] from the first joint; by default the sum of the lengths.
            restarts: How many other starts may be tried for a goal that is within reach and is missed from `q`. They
                are the same at every call. By default there are none, since a restart can change the pose at a leap.
        """
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if restarts is not None and not is_traced(restarts):
            count = np.asarray(as_array(restarts, (), "restarts"))
            if not (np.isfinite(count) & (count >= 0) & (count == np.floor(count))).all():
                raise JaxikError(f"restarts must be a whole number, zero or more, not {restarts!r}")
        tree = model.topology
        first = model.topology.index(root)
        last = model.topology.index(tip)
        if first not in (line := tree.lineage([last])):
            raise JaxikError(f'"{tip}" is not below "{root}"; name bones from the root on')
        refuse_uneven_scale(tree, last)
        every = model.links
        links = [dataclasses.replace(every[i], shapes=()) for i in line if i >= min(joints_of(tree, first) or [first])]
        for name in limits or ():
            if name not in (names := [link.name for link in links]):
                raise unknown("bone of the chain", name, names)
        if odd := [link.name for link in links if link.joint and (link.joint.mimic or link.joint.kind == "planar")]:
            raise JaxikError(f'a chain cannot hold the mimic or planar joint of "{odd[0]}"; use jaxik.solve')
        own = Model.from_links(linkage.limited([dataclasses.replace(links[0], parent=None), *links[1:]], limits or {}))
        if not own.nv:
            raise JaxikError(f'no joint moves from "{root}" to "{tip}"; name a root further up')
        if pulling := [tendon.name for tendon in model.tendons if set(own.joints) & dict(tendon.joints).keys()]:
            message = f'a chain does not keep the range of tendon "{pulling[0]}"; jaxik.solve does'
            warnings.warn(message, JaxikWarning, stacklevel=3)
        iterations = METHODS[method][1] if iterations is None else iterations
        return BoneChain(model, own, method, point, iterations, damping, tolerance, relaxed, radius, restarts)

    def solve(self, q: ArrayLike, goal: Goal | Pose | ArrayLike, *, alpha: ArrayLike | None = None) -> Solution:
        """The best pose for `goal` within the limits, from `q` (..., nq): the animation, or the last frame's answer.

        `alpha` (...) is the layer's weight. Derivatives are those of the iterations, with respect to `q`, the goal, the
        point and the damping.
        """
        goal = goals.as_goal(goal)
        if goal.quat is not None and self.method in ("ccd", "fabrik"):
            raise JaxikError(f'"{self.method}" solves positions only; leave out the rotation, or use "dls"')
        alpha = None if alpha is None else as_array(alpha, (), "alpha")
        return over_batch(_solve, self, as_configuration(self.model, q), goal, alpha, rank=(None, 1, None, 0))

    def reachable(self, q: ArrayLike, goal: Goal | Pose | ArrayLike) -> Array:
        """Whether (...) the goal lies in the shell about the first joint. Limits may still keep the tip from it."""
        return over_batch(_reachable, self, as_configuration(self.model, q), goals.as_goal(goal))


def _posed(chain: BoneChain, goal: Goal, q: Array) -> tuple[Array, Array | None, Goal, Array]:
    """The chain's own configuration and offsets, the goal in its own space, and whether the input is usable."""
    tree = chain.model.topology
    tip = tree.index(chain._own.frames[-1])
    parent = int(tree.parents[tree.index(next(name for name in chain._own.frames if name in tree.frames))])
    body = Chain(chain.model, q, [tip])
    goal, valid = goal._resolved(chain.model, q, body.pose(tip) @ Pose(chain.point))
    return *linkage.to_chain(chain.model, chain._own, q), goal.on(body.pose(parent).inverse()), valid


def _shell(chain: BoneChain, own: Model, start: Array, goal: Goal) -> tuple[Array, Array]:
    """The chain's length, and whether the goal is within its reach.

    For bones of the lengths `l`, that is the shell about the first joint from `2 max(l) - sum(l)` to `sum(l)`.
    """
    moving = np.flatnonzero(own.topology.kinds != "fixed")
    placed = Chain(own, start, [len(own.frames) - 1])
    points = jnp.concatenate([placed.pose(moving).pos, placed.pose(len(own.frames) - 1).apply(chain.point)[None]])
    lengths = rotations.norm(jnp.diff(points, axis=0))
    length = jnp.where(lengths.sum() > 0, lengths.sum(), 1)
    if goal.pos is None or (own.topology.sliding.any() and chain.radius is None):
        return length, jnp.bool_(True)
    distance = rotations.norm(goal.pos - points[0])
    outer = lengths.sum() if chain.radius is None else chain.radius
    return length, (distance <= outer) & (distance >= 2 * lengths.max() - lengths.sum())


def _reachable(chain: BoneChain, q: Array, goal: Goal) -> Array:
    start, offsets, goal, valid = _posed(chain, goal, q)
    return valid & _shell(chain, linkage.with_offsets(chain._own, offsets), start, goal)[1]


def _solve(chain: BoneChain, q: Array, goal: Goal, alpha: Array | None) -> Solution:
    start, offsets, goal, valid = _posed(chain, goal, q)
    bare = replace(chain, model=None, point=None)
    inputs = start, offsets, goal, chain.point
    best, errors, failure, steps, attempts = lanes.apply(_iterate, bare, inputs, tangent=_tangent)
    solved = linkage.from_chain(chain.model, chain._own, q, best)
    return solutions.solution(
        chain.model,
        q,
        solved,
        errors,
        failure,
        valid=valid,
        tolerance=chain.tolerance,
        relaxed=chain.relaxed,
        alpha=alpha,
        iterations=steps,
        attempts=attempts,
    )


def _iterate(chain: BoneChain, inputs: _Inputs) -> tuple[Array, Array, Array, Array, Array]:
    """The best configuration of the chain's own joints, its errors (2,), why it failed if so, and the effort spent."""
    start, offsets, goal, point = inputs
    own = linkage.with_offsets(chain._own, offsets)
    length, within = _shell(replace(chain, point=point), own, start, goal)
    aim = Aim(own, point, goal, length, chain.damping)
    start = aim.clipped(start)
    if chain.restarts is None:
        best, steps = _attempt(chain, aim, start, within)
        attempts = jnp.int32(1)
    else:
        best, steps, attempts = _with_restarts(chain, aim, start, within, chain.restarts)
    failure = jnp.where(_stationary(aim, best.q), int(Status.SINGULAR), int(Status.NOT_CONVERGED))
    return best.q, best.errors, jnp.where(within, failure, int(Status.OUT_OF_REACH)), steps, attempts


def _measured(aim: Aim, q: Array) -> _Iterate:
    errors = aim.goal._errors(aim.tip(aim.chain(q)))
    return _Iterate(q, rotations.norm(jnp.stack(errors)), rotations.norm(aim.weighted(*errors)))


def _stationary(aim: Aim, q: Array) -> Array:
    """Whether the gradient vanishes, `|J^T e| < tiny length |e|`, as for a straight chain with its goal on its line."""
    error, jacobian = aim.linearised(q)
    gradient = lanes.dot(error, jacobian) * aim.model.mobility
    return rotations.norm(gradient) < _STATIONARY * aim.length * rotations.norm(error)


def _attempt(chain: BoneChain, aim: Aim, start: Array, within: Array) -> tuple[_Iterate, Array]:
    """The best iterate from `start`, and the number of steps. It aims for half the tolerance."""

    def going(state: tuple[Array, Array, _Iterate]) -> Array:
        steps, _, best = state
        return (best.errors > solutions.bounds(chain.tolerance) / 2).any() & (steps < chain.iterations)

    def step(state: tuple[Array, Array, _Iterate]) -> tuple[Array, Array, _Iterate]:
        steps, q, best = state
        new = _measured(aim, METHODS[chain.method][0](aim, q))
        return steps + 1, new.q, choose(new.merit < best.merit, new, best)

    best = _measured(aim, start)
    q = jnp.where(within & _stationary(aim, start), nudged(aim, start), start)
    steps, _, best = jax.lax.while_loop(going, step, (jnp.int32(0), q, best))
    return best, steps


def _with_restarts(
    chain: BoneChain, aim: Aim, start: Array, within: Array, restarts: Array
) -> tuple[_Iterate, Array, Array]:
    """The first attempt that meets the tolerance, or else the best; and the numbers of steps and of attempts."""

    def missed(iterate: _Iterate) -> Array:
        return (iterate.errors > solutions.bounds(chain.tolerance)).any()

    def going(state: tuple[_Iterate, Array, Array]) -> Array:
        best, _, attempts = state
        return (attempts == 0) | (within & missed(best) & (attempts <= restarts))

    def attempt(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        best, steps, number = state
        new, taken = _attempt(chain, aim, jnp.where(number == 0, start, _restart(aim, start, number)), within)
        better = (number == 0) | (new.merit < _CLEARLY_BETTER * best.merit) | (~missed(new) & jnp.isfinite(new.merit))
        return choose(better, new, best), steps + taken, number + 1

    return jax.lax.while_loop(going, attempt, (_measured(aim, start), jnp.int32(0), jnp.int32(0)))


def _restart(aim: Aim, start: Array, number: Array) -> Array:
    """The start of attempt `number`: `start + spread (drawn - start)`, for a pose drawn evenly within the limits.

    The spread grows with the number, so that poses near the animation are tried first. A coordinate whose column of the
    Jacobian is zero stays, such as a wrist when only its place is asked for, or a joint without mobility.
    """
    model = aim.model
    tree = model.topology
    box = space.sampling_box(model, *space.bounds(model, start.dtype), start, aim.length / 2)
    drawn = space.from_unit_cube(tree, *box, random.low_discrepancy(0, number, tree.nv, start.dtype))
    _, jacobian = aim.linearised(drawn)
    moves = (rotations.norm(jacobian.T) > _NO_EFFECT * aim.length) & (model.mobility > 0)
    spread = jnp.minimum(_SPREAD * number.astype(start.dtype), 1)
    return aim.clipped(space.integrate(tree, start, spread * moves * space.difference(tree, start, drawn)))


def _tangent(
    args: tuple[BoneChain, _Inputs], result: tuple[Array, ...], changes: tuple[BoneChain, _Inputs]
) -> tuple[Array, ...]:
    """The derivative of `_iterate` through its matrix, since a loop of unknown length runs only forwards."""
    leaves, structure = jax.tree.flatten((args[0].damping, args[1]))

    def iterated(leaves: list[Array]) -> tuple[Array, Array]:
        damping, inputs = jax.tree.unflatten(structure, leaves)
        return _iterate(replace(args[0], damping=damping), inputs)[:2]

    matrices = jax.jacfwd(iterated)(leaves)

    def change(row: list[Array]) -> Array:
        pairs = zip(row, jax.tree.leaves((changes[0].damping, changes[1])), strict=True)
        return jnp.asarray(sum(dot(matrix.reshape(len(matrix), -1), x.reshape(1, -1)) for matrix, x in pairs))

    return *map(change, matrices), *result[2:]
