"""The model: one type for robots and rigs."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_names, expect, is_traced, library
from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import AnyArray, Array, ArrayLike
from jaxik.model import editing, limits, outline, ranges
from jaxik.model.editing import floats
from jaxik.model.inertias import Inertias
from jaxik.model.limits import EFFORT, HOME, LOWER, MOBILITY, RATES, UPPER, VELOCITY
from jaxik.model.parts import AS_DATA, KINDS, Link, Loop, Tendon
from jaxik.model.source import Source
from jaxik.model.topology import Relations, Topology, parents_first, read_only
from jaxik.spatial import Pose, rotations

Keyframes = tuple[tuple[str, tuple[tuple[str, tuple[float, ...]], ...]], ...]
JointValues = Mapping[str, ArrayLike | Pose]
Limit = ArrayLike | Mapping[str, ArrayLike]


@pytree
class Model:
    """A tree of frames joined by joints. It is immutable, compared by content, and a pytree.

    Structure, geometry and inertias are compiled in. Limits and `home` are data, as is geometry after `with_geometry`,
    and as are inertias after `with_inertias`.

    >>> from jaxik import Joint, Link
    >>> arm = Model.from_links([
    ...     Link("base"),
    ...     Link("upper", "base", Joint("shoulder", lower=-2, upper=2)),
    ...     Link("hand", "upper", Joint("elbow", lower=0.5, upper=2.5), pos=[0.4, 0, 0]),
    ... ])
    >>> arm.joints, arm.home.tolist()
    (('shoulder', 'elbow'), [0.0, 1.5])
    """

    _topology: Topology = static()
    _keyframes: Keyframes = static()
    _table: AnyArray = data(6, None)
    _geometry: Pose | None = None
    _inertias: Inertias | None = None

    @staticmethod
    def from_links(
        links: Iterable[Link],
        *,
        name: str = "model",
        loops: Iterable[Loop] = (),
        keyframes: Mapping[str, Mapping[str, ArrayLike]] | None = None,
        tendons: Iterable[Tendon] = (),
    ) -> Model:
        """Build a model.

        Args:
            links: In any order. It is kept if parents come first; joints follow it in `q`.
            loops: Closed loops, which the solver and the tracker keep closed.
            keyframes: Named configurations, each as `configuration` takes them.
            tendons: Limits that several joints share.
        """
        return from_source(Source(), links, name, Relations(tuple(loops), tuple(tendons)), keyframes)

    @staticmethod
    def from_dh(
        a: ArrayLike,
        alpha: ArrayLike,
        d: ArrayLike,
        theta: ArrayLike = 0.0,
        *,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        max_velocity: ArrayLike = np.inf,
        kinds: str | None = None,
        modified: bool = False,
        name: str = "model",
    ) -> Model:
        """Build a chain from Denavit-Hartenberg parameters, each (n,) [m or rad], standard or `modified` (Craig's).

        `kinds` has an "R" (revolute, the default) or a "P" (prismatic) for each joint. The joints are `joint1` to
        `jointN`. The frame `linkK` turns about, or slides along, its z axis; `tool` is the table's last frame.
        """
        columns = {"a": a, "alpha": alpha, "d": d, "theta": theta, "lower": lower, "upper": upper}
        refuse_traced((columns, max_velocity), "Model.from_dh", AS_DATA)
        return Model.from_links(editing.from_dh(columns | {"max_velocity": max_velocity}, kinds, modified), name=name)

    @property
    def topology(self) -> Topology:
        """The index tables that jaxik's own packages read. What is in them may change between releases."""
        return self._topology

    @property
    def name(self) -> str:
        """The model's name."""
        return self.topology.name

    @property
    def frames(self) -> tuple[str, ...]:
        """The names of all frames, parents first."""
        return self.topology.frames

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of the independent joints, in the order of `q`."""
        return tuple(self.topology.slots)

    @property
    def nq(self) -> int:
        """The length of a configuration."""
        return self.topology.nq

    @property
    def nv(self) -> int:
        """The length of a velocity, and the number of columns of a Jacobian."""
        return self.topology.nv

    @property
    def lower(self) -> AnyArray:
        """Lower bounds (..., nq) [rad or m], infinite where there is none."""
        return self._table[..., LOWER, :]

    @property
    def upper(self) -> AnyArray:
        """Upper bounds (..., nq) [rad or m], infinite where there is none."""
        return self._table[..., UPPER, :]

    @property
    def home(self) -> AnyArray:
        """A configuration (..., nq) within the limits, where a solve starts by default."""
        return self._table[..., HOME, :]

    @property
    def max_velocity(self) -> AnyArray:
        """Speed limits (..., nv) [rad/s or m/s], infinite where there is none."""
        return self._table[..., VELOCITY, : self.nv]

    @property
    def max_effort(self) -> AnyArray:
        """Torque and force limits (..., nv) [N m or N], infinite where there is none."""
        return self._table[..., EFFORT, : self.nv]

    @property
    def mobility(self) -> AnyArray:
        """Each velocity coordinate's share of motion (..., nv); see `Joint`."""
        return self._table[..., MOBILITY, : self.nv]

    @property
    def geometry(self) -> Pose:
        """The kinematic parameters: each frame's origin in its parent, as a pose of shape (..., frames)."""
        return Pose(*self.topology.origins) if self._geometry is None else self._geometry

    @property
    def inertias(self) -> Inertias:
        """The inertial parameters: each frame's mass, centre of mass and inertia tensor."""
        return Inertias(*self.topology.inertias) if self._inertias is None else self._inertias

    @property
    def tendons(self) -> tuple[Tendon, ...]:
        """The limits that several joints share."""
        return self.topology.tendons

    @property
    def loops(self) -> tuple[Loop, ...]:
        """The closed loops."""
        return self.topology.loops

    @property
    def keyframes(self) -> dict[str, AnyArray]:
        """Named configurations."""
        return {name: self.configuration(dict(values)) for name, values in self._keyframes}

    @property
    def links(self) -> tuple[Link, ...]:
        """The parts of one concrete model, from which `from_links` builds it with its geometry compiled in."""
        refuse_traced(self, "reading or changing a model's structure", AS_DATA)
        if self._batched:
            raise JaxikError("this is a batch of models; take one with jax.tree.map before reading its structure")
        links = list(self.topology.links)
        table = np.asarray(self._table, float)
        if self._geometry is not None:
            origins = jax.tree.map(np.asarray, self._geometry)
            links = [editing.placed(link, origin) for link, origin in zip(links, origins, strict=True)]
        if self._inertias is not None:
            mass, com, inertia = (np.asarray(x, float) for x in jax.tree.leaves(self._inertias))
            links = [
                dataclasses.replace(link, mass=mass[i], com=floats(com[i]), inertia=tuple(map(floats, inertia[i])))
                for i, link in enumerate(links)
            ]
        for joint, frame, q, v in self.topology.slots.values():
            plain = q[: KINDS[joint.kind][0]]
            bounded = joint.kind == "continuous" and np.isfinite(table[[LOWER, UPPER], q[0]]).any()
            limited = dataclasses.replace(
                joint,
                kind="revolute" if bounded else joint.kind,
                lower=floats(table[LOWER, plain]),
                upper=floats(table[UPPER, plain]),
                home=floats(table[HOME, q]),
                max_velocity=floats(table[VELOCITY, v]),
                mobility=floats(table[MOBILITY, v]),
                max_effort=floats(table[EFFORT, v]),
            )
            links[frame] = dataclasses.replace(links[frame], joint=limited)
        return tuple(links)

    def configuration(self, values: JointValues | None = None) -> AnyArray:
        """A configuration (..., nq) from values by joint name; the rest come from `home`, and nothing is clipped.

        A joint of one coordinate takes numbers (...), any other its coordinates (..., n). A free, ball or planar joint
        also takes a `Pose`.
        """
        expect(values := {} if values is None else values, Mapping, "values", "give them by joint name")
        parts = {name: joint_coordinates(self, name, value) for name, value in values.items()}
        shape = jax.lax.broadcast_shapes(*(np.shape(x)[:-1] for x in (self.home, *parts.values())))
        xp = library(self._table, parts)
        columns = [parts.get(name, self.home[..., s.q.start : s.q.stop]) for name, s in self.topology.slots.items()]
        return xp.concatenate([xp.broadcast_to(x, (*shape, x.shape[-1])) for x in columns or [self.home]], -1)

    def clip(self, q: ArrayLike) -> Array:
        """`q` (..., nq) brought within the box, the swing cones and the ranges of tendons and ball joints.

        Its quaternions get unit length.
        """
        x = jnp.asarray(as_configuration(self, q))
        bounds = limits.inward(jnp.asarray(self.lower, x.dtype), jnp.asarray(self.upper, x.dtype))
        x = limits.within(jnp, self.topology, *bounds, x)
        if not self.topology.spans:
            return x
        home = limits.within(jnp, self.topology, *bounds, jnp.asarray(self.home, x.dtype))
        return ranges.retreat(self.topology, jnp.broadcast_to(home, x.shape), x)

    def with_limits(
        self,
        lower: Limit | None = None,
        upper: Limit | None = None,
        *,
        max_velocity: Limit | None = None,
        mobility: Limit | None = None,
        home: Limit | None = None,
        max_effort: Limit | None = None,
    ) -> Model:
        """The same model with other limits, which compiles nothing. `home` is clipped to them.

        Each is an array shaped like the property of that name, one number for all, or values by joint name. They may
        be traced or batched.
        """
        given = [lower, upper, home, max_velocity, mobility, max_effort]
        xp = library(given, self._table)
        rows = list(xp.broadcast_arrays(*(self._row(xp, row, value) for row, value in enumerate(given))))
        rows[HOME] = limits.within(xp, self.topology, rows[LOWER], rows[UPPER], rows[HOME])
        if xp is jnp:
            return replace(self, _table=jnp.stack(rows, -2))
        for name, slot in self.topology.slots.items():
            if not (rows[LOWER][..., slot.q] <= rows[UPPER][..., slot.q]).all():
                raise JaxikError(f'the lower limit of joint "{name}" must not be above its upper limit, nor NaN')
            if not all((rows[row][..., slot.v] >= 0).all() for row in (VELOCITY, MOBILITY)):
                raise JaxikError(f'the velocity limit and mobility of joint "{name}" must not be negative, nor NaN')
            if not (rows[EFFORT][..., slot.v] >= 0).all():
                raise JaxikError(f'the effort limit of joint "{name}" must not be negative, nor NaN')
        limits.check_tendons(self.topology, rows[HOME])
        return replace(self, _table=read_only(np.stack(rows, -2)))

    def _row(self, xp: ModuleType, row: int, value: Limit | None) -> AnyArray:
        """One row of the table, changed as `with_limits` was told."""
        result = self._table[..., row, :]
        rate = row in RATES
        if value is None:
            return result
        if isinstance(value, Mapping):
            slots = [(self.topology.slot(name), x) for name, x in value.items()]
            spans = [(slot.v if rate else slot.q, x, slot.joint.nq == 1) for slot, x in slots]
        else:
            spans = [(range(self.nv if rate else self.nq), value, False)]
        for span, x, scalar in spans:
            core = () if scalar or np.ndim(x) == 0 else (len(span),)
            x = xp.asarray(as_array(x, core, "a limit"))
            index = np.clip(np.arange(self.nq) - span.start, 0, len(span) - 1)
            result = xp.where(
                *xp.broadcast_arrays(np.isin(range(self.nq), span), x[..., index] if core else x[..., None], result)
            )
        if row in (LOWER, UPPER):
            unbounded = np.isin(range(self.nq), self.topology.quaternions[0])
            result = xp.where(xp.broadcast_to(unbounded, result.shape), np.inf if row == UPPER else -np.inf, result)
        return result

    def with_geometry(self, geometry: Pose) -> Model:
        """The same robot with `geometry`, shaped like `model.geometry`, as data: it may be traced or batched.

        Its quaternions need not have unit length.
        """
        count = len(self.frames)
        if not isinstance(geometry, Pose):
            raise JaxikError("geometry must be a Pose shaped like model.geometry")
        as_array(geometry.pos, (count, 3), "geometry.pos")
        as_array(geometry.quat, (count, 4), "geometry.quat")
        return replace(self, _geometry=geometry)

    def with_inertias(
        self, mass: ArrayLike | None = None, com: ArrayLike | None = None, inertia: ArrayLike | None = None
    ) -> Model:
        """The same robot with its inertial parameters as data: they may be traced or batched.

        Each is shaped like that field of `model.inertias`, and None keeps it.
        """
        old = self.inertias
        count = len(self.frames)
        new = Inertias(
            old.mass if mass is None else as_array(mass, (count,), "mass") * 1.0,
            old.com if com is None else as_array(com, (count, 3), "com") * 1.0,
            old.inertia if inertia is None else as_array(inertia, (count, 3, 3), "inertia") * 1.0,
        )
        if not is_traced(new) and not (all(np.isfinite(x).all() for x in vars(new).values()) and (new.mass >= 0).all()):
            raise JaxikError("inertial parameters must be finite, and no mass negative")
        return replace(self, _inertias=new)

    def with_frame(self, name: str, parent: str, pose: Pose | None = None) -> Model:
        """The model with one more frame, such as a tool's, fixed at `pose` in the frame `parent`."""
        self.topology.index(parent)
        return rebuilt(self, [*self.links, editing.placed(Link(name, parent), pose or Pose())])

    def with_floating_base(self, joint: str = "floating_base") -> Model:
        """The model on a free joint of this name, which comes first in `q`."""
        return rebuilt(self, editing.floating(self.links, joint))

    def lock(self, joints: str | Sequence[str] | JointValues) -> Model:
        """The model with these joints, and their mimics, made fixed: at the values given, or at `home`."""
        names = as_names(joints)
        refuse_traced((self, joints), "Model.lock", "to hold a joint at a traced value, leave it out of solve's joints")
        for name in names:
            self.topology.slot(name)
        q = np.asarray(self.configuration(joints if isinstance(joints, Mapping) else None), float)
        tree = self.topology
        links = self.links
        values = editing.values_of(tree, names, q)
        relations = tree.relations._replace(tendons=editing.shortened(tree.tendons, values))
        source = tree.source.with_locked({name: floats(x) for name, x in values.items()})
        return from_source(source, editing.locked(tree, links, values), self.name, relations, _keyframes_of(self))

    def attach(self, other: Model, to: str | None = None, pose: Pose | None = None, *, prefix: str = "") -> Model:
        """One model of both, with `other` fixed at `pose` in the frame `to` (None is the world), its names prefixed."""
        if to is not None and to not in self.frames:
            raise unknown("frame", to, self.frames)
        links = editing.mounted(other.links, to, pose or Pose(), prefix)
        for mine, theirs in (self.frames, other.frames), (self.joints, other.joints):
            if shared := sorted(set(mine) & {prefix + name for name in theirs}):
                raise JaxikError(f'both models have a "{shared[0]}"; pass a prefix= that tells them apart')
        source = self.topology.source
        foreign = other.topology.source
        if (foreign.folder, foreign.packages) != (source.folder, source.packages):
            links = [editing.located(link, foreign) for link in links]
        keyframes = _keyframes_of(self)
        for key, values in other._keyframes:
            keyframes.setdefault(prefix + key, {}).update({prefix + joint: x for joint, x in values})
        relations = editing.joined(self.topology.relations, other.topology.relations, prefix)
        return from_source(source, [*self.links, *links], self.name, relations, keyframes)

    @property
    def _batched(self) -> bool:
        return self._table.ndim > 2 or len(self.geometry.shape) > 1 or bool(self.inertias.shape)

    def _field_ranks(self) -> dict[str, list[int]]:
        """Core ranks, for broadcasting: a geometry's axis of frames is no batch axis."""
        return {"_geometry": [] if self._geometry is None else [2, 2]}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model):
            return NotImplemented
        mine, structure = jax.tree.flatten(self)
        theirs, their_structure = jax.tree.flatten(other)
        return operator.eq(structure, their_structure) and all(map(np.array_equal, mine, theirs))

    def __hash__(self) -> int:
        return hash(self.topology)

    def _repr_html_(self) -> str:
        concrete = not is_traced(self) and not self._batched
        return outline.as_html(self.topology, self.links if concrete else None)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.frames)} frames, {len(self.joints)} joints, nq={self.nq}, nv={self.nv})"


def topology_of(model: Model) -> Topology:
    """The tree of what a caller gave as a model."""
    expect(model, Model, "the first argument", "see jaxik.load")
    return model.topology


def from_source(
    source: Source,
    links: Iterable[Link],
    name: str,
    relations: Relations | None = None,
    keyframes: Mapping[str, Mapping[str, ArrayLike]] | None = None,
) -> Model:
    """`from_links`, with a reader's record of the file, whose `repr` shows all its content."""
    ordered = parents_first(list(links))
    tree = Topology(ordered, relations or Relations(), name, source)
    frozen = tuple(
        (key, tuple((joint, floats(x)) for joint, x in values.items() if joint in tree.slots))
        for key, values in (keyframes or {}).items()
    )
    return Model(tree, frozen, limits.tabulate(tree, ordered))


def as_configuration(model: Model, q: ArrayLike, what: str = "q") -> AnyArray:
    """A caller's configurations (..., nq), as floats."""
    if isinstance(q, dict):
        raise JaxikError(f"{what} must be an array; make one from names with model.configuration({{...}})")
    q = as_array(q, (model.topology.nq,), f'{what} for model "{model.topology.name}"')
    return q * 1.0 if q.dtype.kind in "iub" else q


def joint_coordinates(model: Model, name: str, value: ArrayLike | Pose) -> AnyArray:
    """The coordinates (..., n) of one joint, from numbers or a `Pose`."""
    joint, frame, _, _ = model.topology.slot(name)
    xp = library(value)
    if not isinstance(value, Pose):
        if joint.nq == 1 and isinstance(value, tuple) and len(value) == 1:
            (value,) = value
        value = xp.asarray(as_array(value, (joint.nq,) if joint.nq > 1 else (), f'the value of joint "{name}"'))
        return value if joint.nq > 1 else value[..., None]
    pose = value[...]
    if joint.kind in ("free", "ball"):
        return xp.concatenate([pose.pos, pose.quat], -1)[..., -joint.nq :]
    if joint.kind != "planar":
        raise JaxikError(f'{joint.kind} joint "{name}" takes numbers, not a Pose')
    vectors = xp.stack([pose.pos, pose.pos, rotations.log(pose.quat)], -2)
    return (vectors * np.broadcast_to(model.topology.axes[frame], vectors.shape)).sum(-1)


def rebuilt(model: Model, links: Sequence[Link]) -> Model:
    """A model of these `links`, with the name, file, relations and keyframes of `model`."""
    return from_source(model.topology.source, links, model.name, model.topology.relations, _keyframes_of(model))


def _keyframes_of(model: Model) -> dict[str, dict[str, tuple[float, ...]]]:
    return {name: dict(values) for name, values in model._keyframes}


def has_variable_inertias(model: Model) -> bool:
    """Whether its inertial parameters are data, as after `with_inertias`, and not compiled in."""
    return model._inertias is not None


def has_variable_geometry(model: Model) -> bool:
    """Whether its frames' origins are data, as after `with_geometry`, and not compiled in."""
    return model._geometry is not None
