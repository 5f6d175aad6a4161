"""The costs and constraints at one sample of a trajectory, each with its Gauss-Newton model. `lanes` runs them.

A constraint `r = 0` or `r <= 0` with the multiplier `y` costs `penalty |r + y / penalty|^2 / 2`, as far as that is
violated. This is the augmented Lagrangian (Nocedal and Wright, "Numerical Optimization", 17.3), as in `qp`: its
minimum keeps the constraint once `y` has become the force `penalty (r + y / penalty)`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.collision import Body, Scene, rows
from jaxik.collision.moving import Moving, scene_at
from jaxik.dynamics import Payload
from jaxik.dynamics.algebra import mirrored
from jaxik.dynamics.functions import GRAVITY
from jaxik.dynamics.newton_euler import joint_forces
from jaxik.model import Model
from jaxik.solver.problem import Problem
from jaxik.tasks import Task
from jaxik.trajectory import barrier, quaternions, rolling
from jaxik.trajectory.holding import BETWEEN
from jaxik.trajectory.sampling import Local

_INTRUSION = 9.6  # [rad]: twice the cost of having none of the comfort, all along a path
_COMFORT = 0.02  # [m], for which a penalty on distances is the same as one on tasks


class Weights(NamedTuple):
    """How a sample counts.

    Attributes:
        share: Its part of the whole way, which weighs a cost.
        inset: From 0 to 1: how much of the usual room it leaves inside a tolerance. An end that is given has none.
        progress: Where it lies, from 0 to 1.
    """

    share: Array
    inset: Array
    progress: Array


class Term(NamedTuple):
    """A sample's model, the `multipliers` to use next, and their `change`, in the constraints' metres or radians."""

    local: Local
    multipliers: Array
    change: Array


def clearance(
    model: Model,
    body: Body,
    scene: Scene,
    moving: tuple[Moving, ...],
    levels: Array,
    duration: Array,
    z: Array,
    weights: Weights,
    multipliers: Array,
    penalty: Array,
) -> Term:
    """For each distance `d`: the constraint `d >= floor`, and a Huber cost on `(margin + comfort - d) / comfort`.

    The constraints share one multiplier (1,), that of the nearest. The farther ones thus keep a little more room.
    `levels` (3,) has the margin, the floor and the comfort. The `duration` (1 or 0,) tells where obstacles have moved.
    """
    margin, floor, comfort = levels
    stiffness = penalty * (_COMFORT / comfort) ** 2

    def world(duration: Array) -> Scene:
        return scene_at(scene, moving, weights.progress * duration.sum())

    q = z[0]
    cutoff = jnp.maximum(margin + comfort, floor + multipliers[0] / stiffness)
    distance, jacobian, by_duration = rows.linearised(model, _unit(model, q), body, world, duration, cutoff)
    jacobian = -jnp.concatenate([_by_coordinates(model, q, jacobian), by_duration], 1)

    depth = jnp.maximum(margin + comfort - distance, 0) / comfort
    weight = _INTRUSION * weights.share
    slope = jnp.minimum(depth, 1)
    soft = weight * slope * (depth - slope / 2)
    soft_stiffness = jnp.where(depth > 0, weight / comfort**2 / jnp.maximum(depth, 1), 0)
    excess = jnp.maximum(floor - distance + multipliers / stiffness, 0)
    force = stiffness * excess
    cost = soft + force * excess / 2
    curvature = soft_stiffness + jnp.where(excess > 0, stiffness, 0)
    local = _gauss_newton(cost.sum(), jacobian, weight * slope / comfort + force, curvature)
    return Term(local, force.max()[None], abs(force.max() - multipliers[0]) / stiffness)


def tasks(
    exact: bool,
    model: Model,
    tasks: tuple[Task, ...],
    duration: Array,
    z: Array,
    weights: Weights,
    multipliers: Array,
    penalty: Array,
) -> Term:
    """Tasks with a tolerance as constraints, and the others as the cost `share |W r|^2`.

    A tolerance is freedom for the path: the error `e` counts only beyond a ball of the radius `band`, as
    `(1 - band / |e|) e`. That is stiff across the ball's surface, and little along it. A tight one may be met
    `exact`ly. Along a whole stretch a spline could do that only by contortions, so there a spring draws `e` to zero.
    """
    q = _unit(model, z[0])
    problem = Problem(model, tasks, q, active=np.arange(model.nv))
    linear = problem.linearise(q)
    jacobian = _by_coordinates(model, z[0], linear.jacobian)
    term = problem.term

    hard = problem.tolerance < jnp.inf
    tolerance = jnp.where(hard & ~problem.inequalities, problem.tolerance, 0)
    loose = tolerance > 4 * BETWEEN
    band = jnp.where(loose, tolerance - weights.inset * (tolerance / 2 + BETWEEN), (not exact) * tolerance / 2)
    scaled_penalty = penalty * problem.scale**2
    stiffness = jnp.where(hard[term], scaled_penalty, 2 * weights.share * problem.weight**2)
    shift = multipliers / scaled_penalty + weights.inset * BETWEEN * problem.inequality
    error = problem.violation(linear.rows.residual + jnp.where(hard[term] & (problem.weight != 0), shift, 0))

    squared = problem.sum_by_term(error**2)
    outside = squared > band**2
    squared = jnp.where(outside & (band > 0), squared, 1)
    beyond = jnp.where(outside | (band == 0), 1 - band / jnp.sqrt(squared), 0)[term]
    force = stiffness * beyond * error
    counts = (error > 0) | ~problem.inequality
    normals = lanes.dot((np.arange(len(band))[:, None] == term[None]) * error[None], jacobian)
    firmness = jnp.where(outside, band / squared**1.5, 0) * stiffness[np.searchsorted(term, range(len(band)))]

    residual = linear.rows.residual
    spring = jnp.where(((band > 0) & ~loose)[term], stiffness, 0)
    cost = (force * beyond * error + spring * residual**2).sum() / 2
    jacobian = jnp.pad(jnp.concatenate([jacobian, normals]), ((0, 0), (0, len(duration))))
    curvature = jnp.concatenate([jnp.where(counts, stiffness * beyond, 0) + spring, firmness])
    local = _gauss_newton(cost, jacobian, jnp.pad(force + spring * residual, (0, len(band))), curvature)
    following = jnp.where(hard[term], force, 0)
    return Term(local, following, (abs(following - multipliers) / scaled_penalty).max(initial=0))


def slip(base: rolling.Base, spans: int, duration: Array, z: Array, stiffness: Array) -> Local:
    """A spring against the way that a wheeled base slides sideways along a span, for `z` (2, nq): `q` and its slope."""
    error, jacobian = jax.value_and_grad(lambda z: base.sideways(*z) / spans)(z)
    jacobian = jnp.pad(jacobian.reshape(1, -1), ((0, 0), (0, len(duration))))
    return _gauss_newton(stiffness * error**2 / 2, jacobian, (stiffness * error)[None], stiffness[None])


def effort(model: Model, payloads: tuple[Payload, ...], limit: Array, duration: Array, z: Array) -> Local:
    """The `barrier` on the joints' efforts, for `z` (3, nq): `q` and its two derivatives by progress."""

    def uses(x: Array) -> tuple[Array, Array]:
        q, slope, bend = x[:-1].reshape(z.shape)
        needed = joint_forces(model, q, slope / x[-1], bend / x[-1] ** 2, jnp.asarray(GRAVITY, z.dtype), payloads)
        return (needed * (1 / limit),) * 2

    jacobian, use = jax.jacfwd(uses, has_aux=True)(jnp.concatenate([z.ravel(), duration]))
    cost, slope, curvature = barrier.on_share(use)
    return _gauss_newton(cost.sum(), jacobian, slope, curvature)


def _gauss_newton(cost: Array, jacobian: Array, force: Array, curvature: Array) -> Local:
    """`J^T force` and `J^T diag(curvature) J`, of which only one triangle is worked out."""
    hessian = lanes.dot(jacobian.T, curvature[:, None] * jacobian)
    return Local(cost, lanes.dot(force, jacobian), mirrored(hessian))


def _unit(model: Model, q: Array) -> Array:
    return quaternions.unit(quaternions.places_in(model), q)


def _by_coordinates(model: Model, q: Array, jacobian: Array) -> Array:
    """A Jacobian (m, nv) by the velocity, as one (m, nq) by the coordinates."""
    if model.nq == model.nv:
        return jacobian
    return lanes.dot(jacobian, jax.jacfwd(quaternions.velocity, 2)(quaternions.places_in(model), q, q))
