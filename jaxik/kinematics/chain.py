"""The kinematics of one configuration: poses down the tree, and the twists of its joints."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.arguments import library
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, Array
from jaxik.model import Model
from jaxik.model.model import has_variable_geometry, has_variable_inertias
from jaxik.model.parts import SCALAR_KINDS
from jaxik.spatial import Pose, rotations

# An entry of the geometry below this is a zero that a file or a conversion has rounded, such as cos(pi / 2). Each
# bound lies under what its precision resolves beside an entry of 1, or at a few eps of it.
_ZERO_FLOAT32 = 1e-9
_ZERO_FLOAT64 = 1e-15


class Freedoms(NamedTuple):
    """The degrees of freedom of some joints, parents first. A mimic joint has its own.

    Attributes:
        rows: (n,) The position of each one's frame among the chain's.
        columns: (n,) The velocity coordinate that drives it.
        rates: (n,) Its speed at unit speed of that coordinate: 1, or the slope of a mimic's polynomial.
        slides: (n, 1) Whether it slides along its axis, or else turns about it.
        axes: (n, 3) That axis: for a turn in the frame's own axes, for a slide in those before the joint turns.
    """

    rows: np.ndarray
    columns: np.ndarray
    rates: Array
    slides: np.ndarray
    axes: Array


class Chain:
    """The world poses and Jacobians of some frames, given by index, and of their ancestors, at `q` (nq,)."""

    def __init__(self, model: Model, q: Array, frames: Iterable[int]) -> None:
        self.model = model
        self.tree = model.topology
        self.q = q
        self.frames = np.array(self.tree.lineage(frames), int)
        self.kinds = self.tree.kinds[self.frames]
        self.axes = self.tree.axes[self.frames].astype(q.dtype)
        # Row 0 of the tables of poses is the world, which a parent of -1 finds at the end of `rows`.
        self.rows = np.zeros(len(self.tree.frames) + 1, int)
        self.rows[self.frames] = 1 + np.arange(len(self.frames))
        self.parent_rows = self.rows[self.tree.parents[self.frames]]
        self.origins = origins(model, q.dtype)[self.frames]

    def pose(self, frames: int | list[int] | np.ndarray) -> Pose:
        """The world pose of a frame, or the poses of several."""
        return self._world[self.rows[frames]]

    def local_poses(self) -> Pose:
        """The pose of each of `self.frames` in its parent: its origin, then its joint's motion."""
        return self.origins @ self.motions()

    def jacobian(self, frame: int, p_world: Array) -> Array:
        """The Jacobian (6, nv) of the point `p_world`, carried by `frame`: linear rows, then angular, in world axes.

        A joint at `p_j` with the twist `(v, w)` has the column `(v + w x (p_world - p_j), w)`.
        """
        carriers, columns, linear, angular = self._twists
        own = np.flatnonzero(np.isin(carriers, self.tree.lineage([frame])))
        arms = p_world[None] - self.pose(carriers[own]).pos
        twists = jnp.concatenate([linear[own] + rotations.cross(angular[own], arms), angular[own]], -1)
        return self._in_columns(twists, columns[own])

    def relative_jacobian(self, wrench: Array, own: np.ndarray, others: list[np.ndarray], other: Array) -> Array:
        """The rates (k, nv) at which the joints work against wrenches (k, 6) between pairs of frames.

        A wrench is taken about the world's origin. It acts on the frame `own` (k,), and against the frame `other` (k,),
        which is one of its `others`, or against the world if there are none. A joint that carries both does no work.
        """
        if not len(own):
            return jnp.zeros((0, self.tree.nv), wrench.dtype)
        twists, columns, carried = self._about_origin()
        possible = np.array([np.isin(range(len(carried)), frames) for frames in others]).reshape(len(own), -1)
        always = np.array([carried[frames].all(0) & bool(len(frames)) for frames in others]).reshape(carried[own].shape)
        sometimes = possible[:, None] & carried.T[None] & ~always[..., None]
        frames = np.flatnonzero(sometimes.any((0, 1)))
        against = always | (sometimes[..., frames] & (other[:, None] == frames[None])[:, None]).any(-1)
        signs = carried[own].astype(wrench.dtype) - against.astype(wrench.dtype)
        rows, joints = np.nonzero(sometimes.any(-1) | (carried[own] != always))
        work = signs[rows, joints] * (wrench[rows] * twists[joints]).sum(-1)
        return self._in_columns(jnp.zeros(signs.shape[::-1], wrench.dtype).at[joints, rows].set(work), columns)

    def work(self, wrench: Array, frames: np.ndarray, signs: Array) -> Array:
        """The same where any wrench may act on any of the `frames` (n,), with the `signs` (k, n)."""
        twists, columns, carried = self._about_origin()
        shares = lanes.dot(signs, carried[frames].astype(signs.dtype))
        return self._in_columns((shares * lanes.dot(wrench, twists.T)).T, columns)

    def _about_origin(self) -> tuple[Array, np.ndarray, np.ndarray]:
        """The joints' twists (m, 6) about the world's origin, their columns, and which (frames, m) each carries."""
        carriers, columns, linear, angular = self._twists
        twists = jnp.concatenate([linear + rotations.cross(self.pose(carriers).pos, angular), angular], -1)
        carried = np.zeros((len(self.tree.frames), len(carriers)), bool)
        carried[self.frames] = [np.isin(carriers, self.tree.lineage([frame])) for frame in self.frames]
        return twists, columns, carried

    def center_of_mass(self) -> Array:
        """The centre of mass (3,) in the world, `sum(m c) / sum(m)`. The chain must hold all of `massive(model)`."""
        return self._moments.sum(0)

    def center_of_mass_jacobian(self) -> Array:
        """Its Jacobian (3, nv): each joint moves the mass that it carries as one rigid body.

        A joint at `p_j` with the twist `(v, w)`, under the share `s` of all mass whose centre is `c`, has the column
        `s (v + w x (c - p_j))`.
        """
        carriers, columns, linear, angular = self._twists
        carried = np.array([np.isin(carriers, self.tree.lineage([frame])) for frame in self.frames]).T
        fractions = self._mass_fractions[None]
        share = library(fractions).where(carried, fractions, 0).sum(1, keepdims=True).astype(self.q.dtype)
        moments = jnp.where(carried[:, :, None], self._moments[None], 0).sum(1)
        velocities = share * linear + rotations.cross(angular, moments - share * self.pose(carriers).pos)
        return self._in_columns(velocities, columns)

    def _in_columns(self, twists: Array, columns: np.ndarray) -> Array:
        """The matrix (k, nv) of `twists` (n, k). A mimic joint's twist adds to the column of its source."""
        return jnp.zeros((self.tree.nv, twists.shape[1]), twists.dtype).at[columns].add(twists).T

    @cached_property
    def _mass_fractions(self) -> AnyArray:
        masses = self.model.inertias.mass[self.frames]
        return masses / masses.sum()

    @cached_property
    def _moments(self) -> Array:
        """Each frame's first moment of mass (frames, 3) in the world, divided by the whole mass."""
        centres = self.pose(self.frames).apply(self.model.inertias.com[self.frames])
        return self._mass_fractions[:, None].astype(self.q.dtype) * centres

    @cached_property
    def _world(self) -> Pose:
        local = self.local_poses()
        table = _compose_down(jnp.concatenate([local.pos, local.quat], -1), self.parent_rows.astype(np.int32))
        return Pose(table[:, :3], table[:, 3:])

    def _coordinates(self, *kinds: str) -> tuple[np.ndarray, np.ndarray]:
        """Which of the frames have a joint of these kinds, and the indices in `q` of the joint that drives each."""
        rows = np.flatnonzero(np.isin(self.kinds, kinds))
        return rows, np.array([self.tree.drives[frame][0].q for frame in self.frames[rows]], int)

    @cached_property
    def _scalar_joints(self) -> tuple[np.ndarray, Array, Array]:
        """The frames with a joint of one coordinate: their rows, values `p(x)` and rates `p'(x)`, by Horner's rule.

        `x` is the coordinate that drives a joint, and `p` its mimic polynomial, or `p(x) = x` if it is independent.
        """
        rows, index = self._coordinates(*SCALAR_KINDS)
        polynomials = [self.tree.drives[frame][1] for frame in self.frames[rows]]
        degree = max(map(len, polynomials), default=2)
        padded = [(*polynomial, *[0] * (degree - len(polynomial))) for polynomial in polynomials]
        terms = np.array(padded, self.q.dtype).reshape(-1, degree).T
        source = self.q[index.reshape(-1)]
        value = terms[-1]
        rate = np.zeros_like(terms[-1])
        for term in terms[-2::-1]:
            following = value * source + term
            rate = rate * source + value
            value = following
        return rows, value, rate

    def motions(self) -> Pose:
        """What each joint adds to its frame's origin."""
        count = len(self.frames)
        q = self.q
        rows, values, _ = self._scalar_joints
        value = jnp.zeros(count, q.dtype).at[rows].set(values)
        sliding = self.kinds == "prismatic"
        pos = jnp.where(sliding, value, 0)[:, None] * self.axes[:, 2]
        quat = rotations.about(self.axes[:, 2], jnp.where(sliding, 0, value))
        for kind in sorted({"planar", "swing", "ball", "free"} & set(self.kinds)):
            rows, index = self._coordinates(kind)
            if kind == "planar":
                pos = pos.at[rows].set(self._in_plane(rows, q[index[:, :2]]))
                quat = quat.at[rows].set(rotations.about(self.axes[rows, 2], q[index[:, 2]]))
            elif kind == "swing":
                quat = quat.at[rows].set(rotations.exp(self._in_plane(rows, q[index])))
            else:
                quat = quat.at[rows].set(rotations.normalize(q[index[:, -4:]]))
                pos = pos.at[rows].set(q[index[:, :3]]) if kind == "free" else pos
        return Pose(pos, quat)

    def _in_plane(self, rows: np.ndarray, coordinates: Array) -> Array:
        """The vectors (n, 3) with these `coordinates` (n, 2) along the two axes normal to each joint's own."""
        return (coordinates[:, :, None] * self.axes[rows, :2]).sum(1)

    @cached_property
    def freedoms(self) -> Freedoms:
        """How the joints of `self.frames` can move at `q`."""
        freedoms = [
            (row, k, slides, axis)
            for row, kind in enumerate(self.kinds)
            for k, (slides, axis) in enumerate(_motion_subspace(kind, self.axes[row]))
        ]
        rows = np.array([row for row, _, _, _ in freedoms], int)
        columns = np.array([self.tree.drives[self.frames[row]][0].v[k] for row, k, _, _ in freedoms], int)
        slides = np.array([slides for _, _, slides, _ in freedoms], bool)[:, None]
        axes = jnp.asarray(np.reshape([axis for _, _, _, axis in freedoms], (-1, 3)), self.q.dtype)

        scalar_rows, _, slopes = self._scalar_joints
        rates = jnp.ones(len(self.frames), self.q.dtype).at[scalar_rows].set(slopes)[rows]
        if len(swings := np.flatnonzero(self.kinds[rows] == "swing")):
            # A swing's coordinates are a rotation vector. Their rates give the angular velocity 2 conj(quat) quat'.
            swing_rows, index = self._coordinates("swing")
            rotvecs = jnp.repeat(self._in_plane(swing_rows, self.q[index]), 2, 0)
            turn, change = jax.jvp(rotations.exp, (rotvecs,), (axes[swings],))
            axes = axes.at[swings].set(2 * rotations.multiply(rotations.inverse(turn), change)[:, 1:])
        return Freedoms(rows, columns, rates, slides, axes)

    @cached_property
    def _twists(self) -> tuple[np.ndarray, np.ndarray, Array, Array]:
        """For each degree of freedom: its frame, its column, and its world twist `(v, w)` at that frame's origin.

        The twist is `(R a, 0)` for sliding along the axis `a`, and `(0, R a)` for turning about it.
        """
        rows, columns, rates, slides, axes = self.freedoms
        carriers = self.frames[rows]

        # A planar or free joint slides along the axes that it has before it turns.
        quats = self.pose(carriers).quat
        if len(early := np.flatnonzero(slides[:, 0] & (self.kinds[rows] != "prismatic"))):
            parents = self._world.quat[self.parent_rows[rows[early]]]
            quats = quats.at[early].set(rotations.multiply(parents, self.origins.quat[rows[early]]))
        axes = rotations.rotate(quats, axes * rates[:, None])
        return carriers, columns, jnp.where(slides, axes, 0), jnp.where(slides, 0, axes)


def _motion_subspace(kind: str, axes: np.ndarray) -> list[tuple[bool, np.ndarray]]:
    """For each velocity coordinate of a joint: whether it slides, and its axis."""
    turns = [(False, axis) for axis in np.eye(3)]
    slides = [(True, axis) for axis in np.eye(3)]
    return {
        "fixed": [],
        "prismatic": [(True, axes[2])],
        "planar": [(True, axes[0]), (True, axes[1]), (False, axes[2])],
        "swing": [(False, axes[0]), (False, axes[1])],
        "ball": turns,
        "free": slides + turns,
    }.get(kind, [(False, axes[2])])


@jit
def _compose_down(local: Array, parent_rows: Array) -> Array:
    """World poses (1 + n, 7), the world's own first, from poses in the parent (n, 7): `T_w_i = T_w_parent T_parent_i`.

    A scan keeps the traced program small at any size of tree; `lanes` unrolls it.
    """

    def place(world: Array, link: tuple[Array, Array, Array]) -> tuple[Array, None]:
        row, parent_row, own = link
        parent = jax.lax.dynamic_index_in_dim(world, parent_row, keepdims=False, allow_negative_indices=False)
        pose = Pose(parent[:3], parent[3:]) @ Pose(own[:3], own[3:])
        placed = jnp.concatenate([pose.pos, pose.quat])
        return jax.lax.dynamic_update_index_in_dim(world, placed, row, 0, allow_negative_indices=False), None

    world = np.tile(np.array([0, 0, 0, 1, 0, 0, 0], local.dtype), (1 + len(local), 1))
    rows = jnp.asarray(np.arange(1, 1 + len(local), dtype=np.int32))
    return jax.lax.scan(place, jnp.asarray(world), (rows, parent_rows, local), unroll=False)[0]


def origins(model: Model, dtype: np.dtype) -> Pose:
    """The model's geometry in `dtype`. Constants that only rounding keeps from zero become zero, and fold away."""
    geometry = model.geometry
    if has_variable_geometry(model):
        return Pose(jnp.asarray(geometry.pos, dtype), rotations.normalize(jnp.asarray(geometry.quat, dtype)))
    return Pose(with_true_zeros(geometry.pos, dtype), with_true_zeros(geometry.quat, dtype))


def with_true_zeros(constants: AnyArray, dtype: np.dtype) -> np.ndarray:
    """Constants of the geometry in `dtype`, with a zero for each that only rounding keeps from it."""
    noise = _ZERO_FLOAT32 if dtype == np.float32 else _ZERO_FLOAT64
    return np.where(np.abs(constants) < noise, 0, constants).astype(dtype)


def massive(model: Model) -> list[int]:
    """The frames that have mass, or may have."""
    frames = [i for i, link in enumerate(model.topology.links) if link.mass > 0 or has_variable_inertias(model)]
    if not frames:
        raise JaxikError(f'model "{model.name}" has no mass, and so no centre of mass; give its links masses')
    return frames
