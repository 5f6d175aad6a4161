"""The part of a model that is compiled in: its checked structure, and the index tables that follow from it."""

import dataclasses
import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyadd
from numpy.typing import ArrayLike

from jaxik._core.errors import JaxikError, quoted, unknown
from jaxik.model.contacts import ContactFilter
from jaxik.model.parts import KINDS, SCALAR_KINDS, Floats, Joint, Link, Loop, Mimic, Tendon
from jaxik.model.source import Source

_HIGHEST_DEGREE = 64  # of a mimic's polynomial, which multiplies along a chain of them


class Slot(NamedTuple):
    """Where an independent joint sits: its link's index, and its coordinates in `q` and in a velocity."""

    joint: Joint
    frame: int
    q: range
    v: range


class Span(NamedTuple):
    """A tendon in terms of `q`: its length is the sum of `laws`, each an index in `q` and a polynomial of that."""

    name: str
    laws: tuple[tuple[int, Floats], ...]
    lower: float
    upper: float
    angular: bool


class Relations(NamedTuple):
    """What a model says of several links or joints at once."""

    loops: tuple[Loop, ...] = ()
    tendons: tuple[Tendon, ...] = ()
    filters: tuple[ContactFilter, ...] = ()


class Topology:
    """Links in an order with parents first, compared by content. Its joints carry no box limits: those are data.

    Index tables are int32, since JAX remembers an int64 array's type from one setting of `enable_x64` to the next.
    """

    def __init__(self, links: Sequence[Link], relations: Relations, name: str, source: Source) -> None:
        self.links = tuple(dataclasses.replace(link, joint=_bare(link.joint)) if link.joint else link for link in links)
        self.relations = relations
        self.loops, self.tendons, self.filters = relations
        self.name = name
        self.source = source
        self.frames = tuple(link.name for link in links)
        self._index = {frame: i for i, frame in enumerate(self.frames)}
        self.joint_frames = {link.joint.name: i for i, link in enumerate(links) if link.joint}
        self.parents = np.array([-1 if link.parent is None else self._index[link.parent] for link in links], np.int32)
        self.kinds = np.array([link.joint.kind if link.joint else "fixed" for link in links])
        self.slots: dict[str, Slot] = {}
        self.nq = self.nv = 0
        for i, joint in enumerate(link.joint for link in self.links):
            if joint and joint.kind != "fixed" and not joint.mimic:
                q = range(self.nq, self.nq + joint.nq)
                v = range(self.nv, self.nv + joint.nv)
                self.slots[joint.name] = Slot(joint, i, q, v)
                self.nq = q.stop
                self.nv = v.stop
        self.drives = self._drives()
        self.spans = self._spans()
        for loop in self.loops:
            self.index(loop.frame)
            self.index(loop.other)

    @cached_property
    def digest(self) -> bytes:
        """A hash of all its content, which is the same in every process."""
        return hashlib.sha256(repr((self.links, self.relations, self.name, self.source)).encode()).digest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topology) and self.digest == other.digest

    def __repr__(self) -> str:
        return f"<topology {self.name!r}>"

    def index(self, frame: str) -> int:
        """The position of a frame in `frames`."""
        if not isinstance(frame, str) or frame not in self._index:
            raise unknown("frame", frame, self.frames)
        return self._index[frame]

    def slot(self, joint: str) -> Slot:
        """Where the independent joint of this name sits."""
        if joint in self.slots:
            return self.slots[joint]
        if joint in self.joint_frames and (own := self.links[self.joint_frames[joint]].joint):
            why = f'mimics "{own.mimic.source}"; name that one' if own.mimic else "is fixed; name a joint that moves"
            raise JaxikError(f'joint "{joint}" {why}')
        raise unknown("joint", joint, self.slots)

    def lineage(self, frames: Iterable[int]) -> list[int]:
        """These frames and all their ancestors, parents first."""
        found: set[int] = set()
        for frame in frames:
            while frame >= 0 and frame not in found:
                found.add(frame)
                frame = int(self.parents[frame])
        return sorted(found)

    def coordinates(self, frames: Iterable[int]) -> np.ndarray:
        """A mask (nv,) of the velocity coordinates that drive the joints of these frames."""
        mask = np.zeros(self.nv, bool)
        for frame in frames:
            if frame in self.drives:
                mask[self.drives[frame][0].v] = True
        return mask

    def _drives(self) -> dict[int, tuple[Slot, tuple[float, ...]]]:
        """For each moving frame, the independent joint that drives it, and the polynomial between the two."""
        joints = {link.joint.name: link.joint for link in self.links if link.joint}
        known: dict[str, tuple[Slot, tuple[float, ...]]] = {name: (s, (0.0, 1.0)) for name, s in self.slots.items()}
        for joint in joints.values():
            chain: dict[str, Mimic] = {}
            while joint.name not in known and (mimic := joint.mimic):
                chain[joint.name] = mimic
                if mimic.source not in joints:
                    missing = unknown("joint", mimic.source, joints)
                    raise JaxikError(f'joint "{joint.name}" is a mimic, but there is {missing}')
                if mimic.source in chain:
                    raise JaxikError(f"the mimic joints {quoted([*chain])} form a cycle; make one of them independent")
                if joints[mimic.source].kind not in SCALAR_KINDS:
                    raise JaxikError(f'joint "{joint.name}" cannot mimic "{mimic.source}", which has no single value')
                joint = joints[mimic.source]
            for name, mimic in reversed(chain.items()):
                slot, law = known[mimic.source]
                known[name] = slot, _composed(name, mimic, law)
        return {frame: known[name] for name, frame in self.joint_frames.items() if name in known}

    def _spans(self) -> list[Span]:
        """The tendons that have a bound, with each joint replaced by its polynomial of an independent one."""
        frames = self.joint_frames
        spans = []
        for tendon in self.tendons:
            laws: dict[int, np.ndarray] = {}
            for name, coefficient in tendon.joints:
                if name not in frames:
                    raise JaxikError(f'tendon "{tendon.name}": {unknown("joint", name, frames)}')
                if self.kinds[frames[name]] not in SCALAR_KINDS:
                    raise JaxikError(f'tendon "{tendon.name}" cannot pull on "{name}", which has no single value')
                slot, law = self.drives[frames[name]]
                laws[slot.q[0]] = polyadd(laws.get(slot.q[0], [0.0]), coefficient * np.array(law))
            terms = tuple((index, (*law.tolist(), 0.0)[: max(2, len(law))]) for index, law in sorted(laws.items()))
            angular = all(self.kinds[frames[name]] != "prismatic" for name, _ in tendon.joints)
            if math.isfinite(tendon.lower) or math.isfinite(tendon.upper):
                spans.append(Span(tendon.name, terms, tendon.lower, tendon.upper, angular))
        return spans

    @cached_property
    def tendon_groups(self) -> list[list[Span]]:
        """The `spans`, in groups that share no coordinate with each other."""
        groups: list[list[Span]] = []
        for span in self.spans:
            own = dict(span.laws)
            joined = [group for group in groups if any(index in own for other in group for index, _ in other.laws)]
            groups = [group for group in groups if group not in joined]
            groups.append([*(other for group in joined for other in group), span])
        return groups

    @cached_property
    def caps(self) -> list[tuple[np.ndarray, float]]:
        """For each ball joint that cannot take every rotation: its indices (4,) in `q`, and its largest angle."""
        slots = [slot for slot in self.slots.values() if slot.joint.max_angle < math.pi]
        return [(np.array(slot.q, np.int32), slot.joint.max_angle) for slot in slots]

    @cached_property
    def children(self) -> list[list[int]]:
        """The children of each frame, and last, at index -1, the roots."""
        return children_of(self.parents.tolist())

    @cached_property
    def plain(self) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates that are no quaternion: their indices in `q`, and in a velocity."""
        pairs = [(s.q[k], s.v[k]) for s in self.slots.values() for k in range(KINDS[s.joint.kind][0])]
        q, v = np.array(pairs, np.int32).reshape(-1, 2).T
        return q, v

    @cached_property
    def quaternions(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of each quaternion in `q` (k, 4), and of its angular velocity (k, 3)."""
        slots = [slot for slot in self.slots.values() if KINDS[slot.joint.kind][1]]
        q = [slot.q[-4:] for slot in slots]
        v = [slot.v[-3:] for slot in slots]
        return np.array(q, np.int32).reshape(-1, 4), np.array(v, np.int32).reshape(-1, 3)

    @cached_property
    def swings(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices (k, 2) of each swing in `q`, and in a velocity."""
        slots = [slot for slot in self.slots.values() if slot.joint.kind == "swing"]
        q = [slot.q for slot in slots]
        v = [slot.v for slot in slots]
        return np.array(q, np.int32).reshape(-1, 2), np.array(v, np.int32).reshape(-1, 2)

    @cached_property
    def sliding(self) -> np.ndarray:
        """A mask (nv,) of the velocity coordinates that are lengths, not angles."""
        lengths = {"prismatic": 1, "planar": 2, "free": 3}
        return np.array([k < lengths.get(s.joint.kind, 0) for s in self.slots.values() for k in range(len(s.v))], bool)

    @cached_property
    def circular(self) -> np.ndarray:
        """A mask (nq,) of the angles for which a whole turn changes no pose, not even a mimic's."""
        mask = np.zeros(self.nq, bool)
        for slot in self.slots.values():
            mask[slot.q[-1]] = slot.joint.kind in ("revolute", "continuous", "planar")
        for frame, (slot, law) in self.drives.items():
            if frame != slot.frame and (self.kinds[frame] == "prismatic" or len(law) > 2 or law[1] % 1):
                mask[slot.q[-1]] = False
        return mask

    @cached_property
    def axes(self) -> np.ndarray:
        """For each frame (frames, 3, 3): the two axes normal to its joint's axis, then that axis."""
        axis = np.array([link.joint.axis if link.joint else (0.0, 0.0, 1.0) for link in self.links])
        first = np.eye(3)[np.where(abs(axis).argmax(-1) == 0, 1, 0)]
        first = first - axis * (first * axis).sum(-1, keepdims=True)
        first /= np.linalg.norm(first, axis=-1, keepdims=True)
        second = np.cross(axis, first)
        second *= np.where(np.take_along_axis(second, abs(second).argmax(-1)[:, None], -1) < 0, -1, 1)
        return np.stack([first, second, axis], 1) + 0.0

    @cached_property
    def origins(self) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's position (frames, 3) and quaternion (frames, 4) in its parent."""
        return read_only([link.pos for link in self.links]), read_only([link.quat for link in self.links])

    @cached_property
    def inertias(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each frame's mass (frames,), centre of mass (frames, 3) and inertia (frames, 3, 3)."""
        mass = read_only([link.mass for link in self.links])
        return mass, read_only([link.com for link in self.links]), read_only([link.inertia for link in self.links])


def read_only(values: ArrayLike) -> np.ndarray:
    """A float64 array that cannot be written to, since models are shared and hashed."""
    array = np.array(values, float)
    array.flags.writeable = False
    return array


def children_of(parents: Sequence[int]) -> list[list[int]]:
    """The children of each node, and last, at index -1, the roots."""
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for node, parent in enumerate(parents):
        children[parent].append(node)
    return children


def parents_first(links: Sequence[Link]) -> list[Link]:
    """Check that `links` form trees, and order them: as given if parents already come first, else depth first."""
    if not links:
        raise JaxikError("a model needs at least one link")
    for kind, names in ("link", [k.name for k in links]), ("joint", [k.joint.name for k in links if k.joint]):
        for name, count in Counter(names).items():
            if count > 1:
                raise JaxikError(f'duplicate {kind} "{name}": {count} {kind}s have that name; rename all but one')
    position = {link.name: i for i, link in enumerate(links)}
    children: dict[str | None, list[Link]] = {}
    for link in links:
        if link.parent is not None and link.parent not in position:
            raise JaxikError(
                f'link "{link.name}" needs its parent, but there is {unknown("link", link.parent, position)}'
            )
        children.setdefault(link.parent, []).append(link)
    if all(link.parent is None or position[link.parent] < i for i, link in enumerate(links)):
        return list(links)
    ordered = []
    stack = children.get(None, [])[::-1]
    while stack:
        ordered.append(stack.pop())
        stack += children.get(ordered[-1].name, [])[::-1]
    if adrift := sorted(set(position) - {link.name for link in ordered}):
        raise JaxikError(f"the links {quoted(adrift)} hang on a cycle and reach no root; remove a joint among them")
    return ordered


def _composed(name: str, mimic: Mimic, law: tuple[float, ...]) -> tuple[float, ...]:
    """The polynomial of a joint that mimics one with this `law`: mimic(law(x)), by Horner's rule."""
    if (len(mimic.higher) + 1) * (len(law) - 1) > _HIGHEST_DEGREE:
        raise JaxikError(f'joint "{name}" is a mimic of degree above {_HIGHEST_DEGREE}; let it follow a joint directly')
    terms = np.zeros(1)
    with np.errstate(all="ignore"):
        for coefficient in reversed([mimic.offset, mimic.multiplier, *mimic.higher]):
            terms = np.convolve(terms, law)
            terms[0] += coefficient
    if not np.isfinite(terms).all():
        raise JaxikError(f'the multipliers of the mimics that lead to joint "{name}" overflow; make them smaller')
    return tuple(terms[: max(2, len(np.trim_zeros(terms, "b")))].tolist())


def _bare(joint: Joint) -> Joint:
    """The joint without what the model's table of limits holds for it."""
    if joint.mimic:
        return joint
    return Joint(
        joint.name, joint.kind, joint.axis, reserve=joint.reserve, armature=joint.armature, max_angle=joint.max_angle
    )
