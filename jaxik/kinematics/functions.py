"""The public kinematics: each function checks its arguments and maps one configuration's mathematics over a batch."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxik._core.arguments import as_array
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.random import as_seed, is_key
from jaxik._core.typing import Array, ArrayLike
from jaxik.kinematics import extent, space
from jaxik.kinematics.batching import over_batch
from jaxik.kinematics.chain import Chain, massive
from jaxik.model import Model, limits, ranges
from jaxik.model.model import as_configuration, topology_of
from jaxik.spatial import Pose, rotations

_ROWS = {"all": slice(0, 6), "linear": slice(0, 3), "angular": slice(3, 6)}
_REACH_MARGIN = 16  # [eps] of the coordinates: room for rounding, since a verdict of "unreachable" must be certain


def fk(model: Model, q: ArrayLike, frame: str | Sequence[str] | None = None, *, backend: str = "auto") -> Pose:
    """World poses at the configurations `q` (..., nq).

    One name gives a pose of shape (...), several give (..., names), and None gives all of `model.frames`.

    >>> import jaxik as jk
    >>> arm = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> fk(arm, [0.0, np.pi / 2], "tool").pos.round(3)[:2]
    Array([0.4, 0.3], dtype=float32)
    """
    index = topology_of(model).index
    frame = model.frames if frame is None else frame
    frames = tuple(map(index, frame)) if isinstance(frame, Iterable) and not isinstance(frame, str) else index(frame)
    return over_batch(_fk, model, as_configuration(model, q), static=(frames,), backend=backend)


def jacobian(
    model: Model,
    q: ArrayLike,
    frame: str,
    point: ArrayLike | None = None,
    *,
    axes: str = "world",
    backend: str = "auto",
) -> Array:
    """The Jacobian (..., 6, nv) of a frame: linear rows, then angular.

    Args:
        point: The point (..., 3) [m] of the frame, in its own axes, whose velocity is meant; by default its origin.
        axes: "world", or "local" for the frame's own.
    """
    if axes not in ("world", "local"):
        raise unknown("axes", axes, ("world", "local"))
    static = (topology_of(model).index(frame), axes == "local")
    return over_batch(_jacobian, model, as_configuration(model, q), _point(point), static=static, backend=backend)


def manipulability(
    model: Model, q: ArrayLike, frame: str, point: ArrayLike | None = None, *, rows: str = "all", backend: str = "auto"
) -> Array:
    """Yoshikawa's measure (...): the product of the singular values of the frame's Jacobian.

    `rows` is "all", "linear" or "angular". Only the joints that move the frame count, so a chain with fewer joints than
    rows has a measure too. At a singular pose it is zero, with a finite gradient.
    """
    if rows not in _ROWS:
        raise unknown("rows", rows, _ROWS)
    static = (topology_of(model).index(frame), rows)
    return over_batch(_manipulability, model, as_configuration(model, q), _point(point), static=static, backend=backend)


def reachable(
    model: Model, frame: str, pos: ArrayLike, point: ArrayLike | None = None, *, backend: str = "auto"
) -> Array:
    """Whether (...) the frame's `point` might reach `pos` (..., 3) [m], judged by the lengths of its links alone.

    False is certain. True is not, since it ignores angles' limits: only a solve can tell.
    """
    static = (topology_of(model).index(frame),)
    return over_batch(_reachable, model, as_array(pos, (3,), "pos"), _point(point), static=static, backend=backend)


def center_of_mass(model: Model, q: ArrayLike, *, backend: str = "auto") -> Array:
    """The centre of mass (..., 3) [m] of all links, the fixed ones too, in the world."""
    return over_batch(_center_of_mass, model, as_configuration(model, q), backend=backend)


def integrate(model: Model, q: ArrayLike, v: ArrayLike) -> Array:
    """The configuration (..., nq) reached from `q` at the velocity `v` (..., nv) in unit time. Nothing is clipped."""
    return over_batch(_integrate, model, as_configuration(model, q), as_array(v, (model.nv,), "v"), backend="vmap")


def difference(model: Model, q0: ArrayLike, q1: ArrayLike) -> Array:
    """The velocity (..., nv) that takes `q0` to `q1` in unit time. Quaternions go the short way; angles never wrap."""
    return over_batch(_difference, model, as_configuration(model, q0), as_configuration(model, q1), backend="vmap")


def sample(model: Model, key: Array | int, shape: int | Sequence[int] = (), *, dtype: DTypeLike = float) -> Array:
    """Configurations (*shape, nq) drawn uniformly within the limits, from a JAX random key or an integer seed.

    An unbounded angle covers a whole turn, an unbounded length 1 m either side of `home`, and a quaternion all
    rotations. A swing falls in each quarter of its cone equally often.
    """
    if np.size(shape) and (np.asarray(shape).dtype.kind not in "iu" or np.min(shape) < 0):
        raise JaxikError(f"shape must be a whole number of samples, or a tuple of them, not {shape!r}")
    if np.ndim(seed := as_seed(key)):
        raise JaxikError("sample takes one key or seed; ask for a batch with shape=")
    key = key if is_key(key) else jax.random.key(seed)
    tree = topology_of(model)
    sizes = (*np.ravel(shape).tolist(), tree.nv * ranges.candidates(tree))
    return over_batch(_sample, model, jax.random.uniform(key, sizes, jnp.result_type(dtype)), backend="vmap")


def _point(point: ArrayLike | None) -> Array | None:
    return None if point is None else as_array(point, (3,), "point")


def _fk(frames: int | tuple[int, ...], model: Model, q: Array) -> Pose:
    index = np.array(frames, int)
    return Chain(model, q, index.ravel()).pose(index)


def _jacobian(frame: int, local: bool, model: Model, q: Array, point: Array | None) -> Array:
    chain = Chain(model, q, [frame])
    pose = chain.pose(frame)
    J = chain.jacobian(frame, pose.pos if point is None else pose.apply(point))
    if not local:
        return J
    return rotations.rotate(rotations.inverse(pose.quat), J.T.reshape(-1, 2, 3)).reshape(-1, 6).T


def _manipulability(frame: int, rows: str, model: Model, q: Array, point: Array | None) -> Array:
    """`sqrt(det(J J^T))`: the volume spanned by the rows of `J`, or by its columns if they are fewer.

    Gram-Schmidt keeps it accurate near a singular pose, where the determinant would lose half the digits.
    """
    tree = model.topology
    columns = np.flatnonzero(tree.coordinates(tree.lineage([frame])))
    J = _jacobian(frame, False, model, q, point)[_ROWS[rows], columns]
    vectors = J if J.shape[0] <= J.shape[1] else J.T
    volume = jnp.asarray(len(vectors) > 0, q.dtype)
    while len(vectors):
        length = rotations.norm(vectors[0])
        unit = vectors[:1] / jnp.maximum(length, jnp.finfo(q.dtype).eps)
        volume = volume * length
        vectors = vectors[1:] - unit * (vectors[1:] * unit).sum(-1, keepdims=True)
    return volume


def _reachable(frame: int, model: Model, goal: Array, point: Array | None) -> Array:
    chain = Chain(model, jnp.asarray(model.home, goal.dtype), [frame])
    p_world = chain.pose(frame).pos if point is None else chain.pose(frame).apply(point)
    rounding = _REACH_MARGIN * jnp.finfo(goal.dtype).eps * (abs(goal).max() + extent.size(model, [frame], goal.dtype))
    outside = extent.outside_shell(chain, frame, p_world, goal, np.ones(model.nv, bool), rounding)
    return jnp.isfinite(goal).all() & ~outside


def _center_of_mass(model: Model, q: Array) -> Array:
    return Chain(model, q, massive(model)).center_of_mass()


def _integrate(model: Model, q: Array, v: Array) -> Array:
    return space.integrate(model.topology, q, v)


def _difference(model: Model, q0: Array, q1: Array) -> Array:
    return space.difference(model.topology, q0, q1)


def _sample(model: Model, u: Array) -> Array:
    lower, upper = space.bounds(model, u.dtype)
    box = space.sampling_box(model, lower, upper, jnp.asarray(model.home, u.dtype), space.OPEN_TRAVEL)
    tree = model.topology
    if not (tree.spans or tree.caps):
        return limits.project(jnp, tree, lower, upper, space.from_unit_cube(tree, *box, u))
    candidates = jax.vmap(lambda u: space.from_unit_cube(tree, *box, u))(u.reshape(-1, tree.nv))
    return model.clip(ranges.chosen(tree, candidates))
