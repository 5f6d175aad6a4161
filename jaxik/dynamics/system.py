"""The system model: a model's bodies, inertias and joints, as the recursions read them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik.dynamics.algebra import Inertia, Transform, inertia_to_parent, product, spatial_inertia, times
from jaxik.dynamics.passes import inward
from jaxik.dynamics.payload import Payload
from jaxik.kinematics.chain import Chain, with_true_zeros
from jaxik.model import Model
from jaxik.model.model import has_variable_geometry, has_variable_inertias
from jaxik.spatial import rotations


class System(NamedTuple):
    """A tree of rigid bodies at one configuration. Its joints have n degrees of freedom, those of mimics among them.

    Attributes:
        chain: Its frames, which are the bodies, and their joints.
        parents: (bodies,) As `passes` numbers them.
        X: For each body, the transform from its parent.
        inertias: For each body, its inertia with that of all that is fixed to it. A fixed body has none left.
        bodies: (n,) For each degree of freedom, the index of the body that it moves.
        columns: (n,) The velocity coordinate that drives it.
        G: (n,) Its speed at unit speed of that coordinate.
        S: (n, 6) Its column of the joint's motion subspace, in the body's coordinates.
        armatures: (n,) The inertia of its motor.
    """

    chain: Chain
    parents: np.ndarray
    X: Transform
    inertias: Inertia
    bodies: np.ndarray
    columns: np.ndarray
    G: Array
    S: Array
    armatures: np.ndarray


def system_at(model: Model, q: Array, payloads: Sequence[Payload]) -> System:
    """The system of a model that carries `payloads`, at `q` (nq,)."""
    tree = model.topology
    chain = Chain(model, q, [*tree.drives, *_heavy(model), *(tree.index(payload.frame) for payload in payloads)])
    X = _transforms(chain)
    inertias = _lumped(chain, X, _inertias(chain, payloads))
    joints = [tree.links[frame].joint for frame in chain.frames]
    armatures = np.array([x for joint in joints if joint for x in joint.armature], q.dtype)
    bodies, columns, G, _, _ = chain.freedoms
    return System(chain, chain.parent_rows, X, inertias, bodies, columns, G, motion_subspace(chain), armatures)


def motion_subspace(chain: Chain) -> Array:
    """`S` (n, 6): `(0, a)` for a turn about the axis `a`, and `(R_J^T a, 0)` for a slide before the turn `R_J`."""
    bodies, _, _, slides, axes = chain.freedoms
    R_J = rotations.to_matrix(chain.motions().quat)[bodies]
    along = jax.vmap(times)(R_J.mT, axes)
    return jnp.concatenate([jnp.where(slides, along, 0), jnp.where(slides, 0, axes)], -1)


def _heavy(model: Model) -> list[int]:
    """The frames that a joint moves and that have inertia, or may have."""
    tree = model.topology
    mass, _, tensor = tree.inertias
    weighs = (mass > 0) | tensor.any((1, 2)) | has_variable_inertias(model)
    frames = [i for i in np.flatnonzero(weighs).tolist() if not tree.drives.keys().isdisjoint(tree.lineage([i]))]
    if not frames:
        raise JaxikError(
            f'model "{model.name}" has no inertias on any link that moves, and so no dynamics; '
            "give them by Link(mass=, com=, inertia=), model.with_inertias(...) or <inertial> in its file"
        )
    return frames


def _transforms(chain: Chain) -> Transform:
    """`X = X_J X_T`: the tree transform to each joint, and then the joint's own.

    As matrices, unlike quaternions, quarter turns and turns about an axis are mostly zeros, which fold away.
    """
    if has_variable_geometry(chain.model):
        R_T = rotations.to_matrix(chain.origins.quat)
    else:
        R_T = jnp.asarray(with_true_zeros(rotations.to_matrix(chain.model.geometry.quat[chain.frames]), chain.q.dtype))
    joints = chain.motions()
    R = jax.vmap(product)(R_T, rotations.to_matrix(joints.quat))
    return Transform(R, chain.origins.pos + jax.vmap(times)(R_T, joints.pos))


def _inertias(chain: Chain, payloads: Sequence[Payload]) -> Inertia:
    """Each link's inertia, with that of its payloads."""
    links = chain.model.inertias
    parameters = (jnp.asarray(x[chain.frames], chain.q.dtype) for x in (links.mass, links.com, links.inertia))
    inertias = jax.vmap(spatial_inertia)(*parameters)
    for payload in payloads:
        body = chain.rows[chain.tree.index(payload.frame)] - 1
        held = spatial_inertia(*map(jnp.asarray, (payload.mass, payload.com, payload.inertia)))
        inertias = Inertia(*(x.at[body].add(more) for x, more in zip(inertias, held, strict=True)))
    return inertias


def _lumped(chain: Chain, X: Transform, inertias: Inertia) -> Inertia:
    """The `inertias` with each fixed link's moved to the body that carries it, so that it costs nothing at run time."""

    def kept(keep: Array, inertia: Inertia) -> Inertia:
        return Inertia(*(jnp.where(keep, x, 0) for x in inertia))

    def handed_over(fixed: Array, X: Transform, inertia: Inertia) -> Inertia:
        return inertia_to_parent(X, kept(fixed, inertia))

    fixed = jnp.asarray(chain.kinds == "fixed")
    return jax.vmap(kept)(~fixed, inward(handed_over, inertias, chain.parent_rows, fixed, X))
