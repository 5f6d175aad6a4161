"""The public dynamics: each function checks its arguments and maps one state's mathematics over a batch."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxik._core.arguments import as_array, expect
from jaxik._core.errors import JaxikWarning
from jaxik._core.typing import Array, ArrayLike
from jaxik.dynamics.composite import joint_space_inertia
from jaxik.dynamics.newton_euler import joint_forces
from jaxik.dynamics.payload import Payload
from jaxik.kinematics.batching import over_batch
from jaxik.model import Model
from jaxik.model.model import as_configuration, topology_of

GRAVITY = (0.0, 0.0, -9.81)  # [m/s^2]


def inverse_dynamics(
    model: Model,
    q: ArrayLike,
    v: ArrayLike | None = None,
    a: ArrayLike | None = None,
    *,
    gravity: ArrayLike = GRAVITY,
    payload: Payload | Sequence[Payload] | None = None,
    backend: str = "auto",
) -> Array:
    """The torques and forces (..., nv) [N m or N] that a motion takes: `M(q) a + C(q, v) v + g(q)`.

    Their product with `v` is the power. Armatures count; friction, springs and contacts do not. An item whose state,
    gravity or payload is not finite gives NaN.

    Args:
        q: The configurations (..., nq).
        v: The velocities (..., nv); None is zero.
        a: The rates (..., nv) of `v`; None is zero.
        gravity: Its acceleration (..., 3) [m/s^2] in the world.
        payload: What the robot carries: one `Payload`, or several.

    >>> import jaxik as jk
    >>> bar = jk.Model.from_links([jk.Link("bar", None, jk.Joint("pivot", axis=[0, -1, 0]), mass=2, com=[0.5, 0, 0])])
    >>> round(inverse_dynamics(bar, [0.0], [0.0], [2.0]).item(), 2)
    10.81
    """
    _check(model)
    rates = (
        None if x is None else as_array(x, (model.nv,), f'{what} for model "{model.name}"')
        for what, x in (("v", v), ("a", a))
    )
    values = (as_configuration(model, q), *rates, as_array(gravity, (3,), "gravity"), as_payloads(model, payload))
    return over_batch(_inverse_dynamics, model, *values, backend=backend)


def mass_matrix(
    model: Model, q: ArrayLike, *, payload: Payload | Sequence[Payload] | None = None, backend: str = "auto"
) -> Array:
    """The symmetric matrix `M` (..., nv, nv) at `q` (..., nq), for which the kinetic energy is `v^T M v / 2`.

    Armatures and the `payload` count. It is singular where some velocity moves no mass. An item whose `q` or payload is
    not finite gives NaN.
    """
    _check(model)
    return over_batch(_mass_matrix, model, as_configuration(model, q), as_payloads(model, payload), backend=backend)


def _check(model: Model) -> None:
    if topology_of(model).loops:
        warnings.warn(
            f'model "{model.name}" has closed loops, whose forces are left out: these are the dynamics of its tree',
            JaxikWarning,
            stacklevel=3,
        )


def as_payloads(model: Model, payload: Any) -> tuple[Payload, ...]:
    """The checked payloads for a caller's argument."""
    payloads = () if payload is None else tuple(payload) if isinstance(payload, list | tuple) else (payload,)
    for each in payloads:
        expect(each, Payload, "payload", "write jaxik.Payload(frame, mass)")
        model.topology.index(each.frame)
    return payloads


def _inverse_dynamics(
    model: Model, q: Array, v: Array | None, a: Array | None, gravity: Array, payloads: tuple[Payload, ...]
) -> Array:
    zero = jnp.zeros(model.nv, q.dtype)
    tau = joint_forces(model, q, zero if v is None else v, zero if a is None else a, gravity, payloads)
    return _nan_unless_finite(tau, q, v, a, gravity, payloads)


def _mass_matrix(model: Model, q: Array, payloads: tuple[Payload, ...]) -> Array:
    return _nan_unless_finite(joint_space_inertia(model, q, payloads), q, payloads)


def _nan_unless_finite(result: Array, *inputs: Any) -> Array:
    """A kernel never reads what the result does not depend on, such as a base's position, and so would hide a NaN."""
    finite = jnp.isfinite(jnp.concatenate([x.ravel() for x in jax.tree.leaves(inputs)])).all()
    return jnp.where(finite, result, jnp.nan)
