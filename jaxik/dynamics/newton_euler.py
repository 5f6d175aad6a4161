"""Inverse dynamics of one state, by the recursive Newton-Euler algorithm in body coordinates."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxik._core.typing import Array
from jaxik.dynamics import algebra
from jaxik.dynamics.algebra import Inertia, Transform
from jaxik.dynamics.passes import inward, outward
from jaxik.dynamics.payload import Payload
from jaxik.dynamics.system import System, motion_subspace, system_at
from jaxik.kinematics import space
from jaxik.kinematics.chain import Chain
from jaxik.model import Model


def joint_forces(model: Model, q: Array, v: Array, a: Array, gravity: Array, payloads: Sequence[Payload] = ()) -> Array:
    """The forces `tau` (nv,) that give the acceleration `a` at `q` and `v`.

    outward   v_i = X_i v_parent + v_J
              a_i = X_i a_parent + a_J + v_i x v_J       the world has a_0 = -gravity
              f_i = I_i a_i + v_i x* I_i v_i
    inward    f_parent += X_i^T f_i
              tau = G^T (S^T f + armature qdd)           by virtual work, a mimic's force falls on its source
    """
    system = system_at(model, q, payloads)
    v_J, a_J, qdd = _joint_motions(system, v, a)
    world = (jnp.zeros(6, q.dtype), jnp.concatenate([-gravity, jnp.zeros(3, q.dtype)]))
    velocities, accelerations = outward(_body_motion, world, system.parents, system.X, v_J, a_J)
    net_forces = jax.vmap(_net_force)(system.inertias, velocities, accelerations)
    f = inward(algebra.force_to_parent, net_forces, system.parents, system.X)
    tau = (system.S * f[system.bodies]).sum(-1) + system.armatures * qdd
    return jnp.zeros_like(v).at[system.columns].add(system.G * tau)


def _joint_motions(system: System, v: Array, a: Array) -> tuple[Array, Array, Array]:
    """Each joint's velocity `v_J = S qd` and its rate `a_J = S qdd + c_J`, both (bodies, 6); and `qdd` (n,).

    Here `qd = G v`. Differentiating by time gives the velocity products of every joint whose `S` or `G` changes with
    `q`: a swing, a planar or free joint, and a mimic that is not linear.
    """
    chain = system.chain

    def velocities(step: Array, v: Array) -> tuple[Array, Array]:
        moved = Chain(chain.model, space.integrate(chain.tree, chain.q, step), chain.frames)
        qd = moved.freedoms.rates * v[system.columns]
        v_J = jnp.zeros((len(system.parents), 6), v.dtype).at[system.bodies].add(motion_subspace(moved) * qd[:, None])
        return v_J, qd

    (v_J, _), (a_J, qdd) = jax.jvp(velocities, (jnp.zeros_like(v), v), (v, a))
    return v_J, a_J, qdd


def _body_motion(parent: tuple[Array, Array], X: Transform, v_J: Array, a_J: Array) -> tuple[Array, Array]:
    v_parent, a_parent = parent
    carried = algebra.motion_to_child(X, v_parent)
    v = carried + v_J
    a = algebra.motion_to_child(X, a_parent) + a_J + algebra.cross_motion(carried, v_J)  # v_J x v_J is zero
    return v, a


def _net_force(inertia: Inertia, v: Array, a: Array) -> Array:
    return algebra.inertia_times(inertia, a) + algebra.cross_force(v, algebra.inertia_times(inertia, v))
