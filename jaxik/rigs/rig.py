"""A rig: bones as a model, their chains, and the constraints on those."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import AnyArray, Array, ArrayLike
from jaxik.kinematics import fk, joints
from jaxik.model import Joint, Link, Model
from jaxik.model.model import as_configuration
from jaxik.model.topology import Slot
from jaxik.rigs.bone import AXES, Bone
from jaxik.solver import Solution, solve
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import signed_angle
from jaxik.tasks import Distance, JointTarget, Pole, Reach

_TOUCHING = 1e-4  # a head this near its parent's tail, as a share of that bone's length, is on it but for rounding


class BonePoses(NamedTuple):
    """Every bone's `head` and `tail` (..., bones, 3) [m] and orientation `quat` (..., bones, 4), in the world."""

    head: Array
    tail: Array
    quat: Array


class Rig:
    """Bones, and the ordinary `model` that they make.

    The model has a frame `NAME` at each bone's head and `NAME.tail` at its tail, both with the bone's axes. Its joints
    are `NAME`, and where a bone needs them, `NAME.twist` and `NAME.stretch`. `model.home` is the rest pose.

    Attributes:
        bones: The bones by name, in the order given.

    >>> rig = Rig([Bone("arm", tail=(0, 0.3, 0)), Bone("forearm", "arm", head=(0, 0.3, 0), length=0.3, lock="xy")])
    >>> bool(rig.drag(rig.model.home, "forearm", [0.2, 0.3, 0.1]).success)
    True
    """

    def __init__(self, bones: Iterable[Bone], name: str = "rig") -> None:
        listed = list(bones)
        self.bones = {bone.name: bone for bone in listed}
        for bone in listed:
            if bone.parent is not None and bone.parent not in self.bones:
                raise JaxikError(f'the parent of bone "{bone.name}": {unknown("bone", bone.parent, self.bones)}')
        self.model = Model.from_links([link for bone in listed for link in self._links(bone)], name=name)

    def __repr__(self) -> str:
        return f"Rig({self.model.name!r}, {len(self.bones)} bones)"

    def _links(self, bone: Bone) -> Iterator[Link]:
        # A child hangs from its parent's tail, so that it follows a stretch.
        parent = None if bone.parent is None else f"{bone.parent}.tail"
        origin = bone.rest if bone.parent is None else self.bones[bone.parent]._rest_tail.inverse() @ bone.rest
        turning = bone.joints
        if len(turning) == 2:
            yield Link(f"{bone.name}.swing", parent, turning[0], origin.pos, origin.quat)
            parent = f"{bone.name}.swing"
            origin = Pose()
        yield Link(bone.name, parent, turning[-1] if turning else None, origin.pos, origin.quat)
        yield Link(f"{bone.name}.tail", bone.name, bone._slide, (0.0, bone.length, 0.0))

    def _bone(self, name: str) -> Bone:
        if name not in self.bones:
            raise unknown("bone", name, self.bones)
        return self.bones[name]

    def configuration(self, quats: Mapping[str, ArrayLike]) -> AnyArray:
        """The configuration (..., nq) with these bones turned from rest by quaternions (..., 4) in their own axes.

        Rotation about a locked axis is dropped. Nothing is clipped, and the other bones are at rest.
        """
        return self.model.configuration(
            {joint.name: x if joint.nq > 1 else x[..., 0] for joint, x in self._coordinates(quats)}
        )

    def _slots(self, bone: Bone) -> list[Slot]:
        return [self.model.topology.slot(joint.name) for joint in bone.joints]

    def _coordinates(self, quats: Mapping[str, ArrayLike]) -> Iterator[tuple[Joint, Array]]:
        """Each joint of these bones, with its coordinates (..., n) for their rotations."""
        for name, given in quats.items():
            slots = self._slots(self._bone(name))
            quat = rotations.normalize(as_array(given, (4,), f'the rotation of bone "{name}"'))
            values = joints.coordinates(self.model.topology, slots, quat)
            yield from zip((slot.joint for slot in slots), values, strict=True)

    def poses(self, q: ArrayLike) -> BonePoses:
        """Where the bones are at `q` (..., nq)."""
        heads, tails = (fk(self.model, q, [name + end for name in self.bones]) for end in ("", ".tail"))
        return BonePoses(heads.pos, tails.pos, heads.quat)

    def local_quats(self, q: ArrayLike) -> Array:
        """Each bone's rotation from rest (..., bones, 4) in its own axes: the inverse of `configuration`."""
        q = jnp.asarray(as_configuration(self.model, q))
        quats = []
        for bone in self.bones.values():
            quat = jnp.broadcast_to(jnp.asarray([1, 0, 0, 0], q.dtype), (*q.shape[:-1], 4))
            for slot in self._slots(bone):
                quat = rotations.multiply(quat, joints.rotation(self.model.topology, slot, q))
            quats.append(quat)
        return jnp.stack(quats, -2)

    def chain(self, bone: str, length: int = 0, *, use_tail: bool = True) -> RigChain:
        """The chain that ends at `bone`'s tail, or without `use_tail` at its parent's: `length` bones, or all for 0."""
        last = self._bone(bone).name if use_tail else self._bone(bone).parent
        if last is None:
            raise JaxikError(f'bone "{bone}" has no parent, so without its tail no chain is left; pass use_tail=True')
        if length < 0:
            raise JaxikError(f"a chain's length counts bones, or is 0 for all of them; it cannot be {length}")
        names: list[str] = []
        while last is not None and len(names) < (length or math.inf):
            names.insert(0, last)
            last = self.bones[last].parent
        return RigChain(self, tuple(names))

    def hold(self, quats: Mapping[str, ArrayLike], **options: Any) -> JointTarget:
        """Rotation control: the task that pulls these bones towards their rotations, given as for `configuration`."""
        # A task can tell its batch axes from a joint's own only in a pose or a tuple.
        values: dict[str, Pose | Array | tuple[Array, Array]] = {}
        for joint, x in self._coordinates(quats):
            if joint.kind == "ball":
                values[joint.name] = Pose(quat=x)
            else:
                values[joint.name] = (x[..., 0], x[..., 1]) if joint.kind == "swing" else x[..., 0]
        return JointTarget(values, **options)

    def drag(self, q: ArrayLike, bone: str, pos: ArrayLike, length: int = 0, **options: Any) -> Solution:
        """Auto IK: from `q` (..., nq), move `bone`'s tail to `pos` (..., 3) [m]; the bones connected above it follow.

        `length` bounds the number of bones that move, unless it is 0. `options` go to `solve`.
        """
        names = self.chain(bone, length).bones
        first = max((i for i, name in enumerate(names) if i and not self._connected(self.bones[name])), default=0)
        chain = RigChain(self, names[first:])
        return solve(self.model, chain.reach(pos), q, joints=chain.joints, **options)

    def _connected(self, bone: Bone) -> bool:
        parent = self._bone(str(bone.parent))
        touching = math.dist(bone.head, parent._rest_tail.pos) <= _TOUCHING * parent.length
        return touching if bone.connected is None else bone.connected


@dataclasses.dataclass(frozen=True)
class RigChain:
    """The `bones` that a constraint may move, root first. Its methods make tasks on the last one's tail.

    Give `solve` those tasks and `joints=chain.joints`; for several chains at once, add their `joints` together.
    """

    rig: Rig
    bones: tuple[str, ...]

    @property
    def tip(self) -> str:
        """The effector's frame."""
        return f"{self.bones[-1]}.tail"

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of its joints."""
        bones = map(self.rig.bones.__getitem__, self.bones)
        return tuple(joint.name for bone in bones for joint in (*bone.joints, bone._slide) if joint)

    def reach(
        self,
        pos: ArrayLike | None = None,
        quat: ArrayLike | None = None,
        *,
        influence: ArrayLike | None = None,
        q: ArrayLike | None = None,
        **options: Any,
    ) -> Reach:
        """Copy pose: bring the effector to `pos` (..., 3) [m] and `quat` (..., 4) in the world, with `Reach`'s options.

        An `influence` (...) below 1 moves that target towards where the effector is with the chain at rest. The bones
        above the chain are then as in `q` (..., nq), or at rest too. The target is `rest + influence (pos - rest)`, and
        likewise along the short arc for the rotation.
        """
        if influence is not None:
            if options.keys() & {"pose", "relative_to", "point"}:
                raise JaxikError("influence needs the tail's target in the world, as pos= and quat=")
            rest = self._rest(q)
            share = as_array(influence, (), "influence")
            if pos is not None:
                way = rotations.add(as_array(pos, (3,), "pos"), -rest.pos)
                pos = rotations.add(rest.pos, rotations.scale(way, share))
            if quat is not None:
                quat = rotations.slerp(rest.quat, rotations.normalize(as_array(quat, (4,), "quat")), share)
        return Reach(self.tip, pos, quat, **options)

    def distance(self, pos: ArrayLike, radius: ArrayLike, mode: str = "inside", **options: Any) -> Distance:
        """Keep the effector "inside", "outside" or on the "surface" of a sphere of `radius` about `pos` (..., 3)."""
        return Distance(self.tip, pos, radius=radius, mode=mode, **options)

    def pole(self, pos: ArrayLike, angle: ArrayLike = 0.0, **options: Any) -> Pole:
        """Make the chain face the pole target `pos` (..., 3) [m], as `Pole` does. Its root must be free to roll."""
        return Pole(self.bones[0], self.tip, pos, angle=angle, **options)

    def aimed(self, q: ArrayLike, pos: ArrayLike, pole: ArrayLike, angle: ArrayLike = 0.0) -> Array:
        """`q` (..., nq) with the chain turned rigidly to point at `pos` and face `pole` (..., 3) [m], as far as its
        root's locks allow. A solve that starts there keeps a nearly straight knee bending the way it did.

        The root takes the least swing from its tip to `pos`, and then rolls about that line as `Pole` asks.
        """
        model = self.rig.model
        root = self.rig.bones[self.bones[0]]
        base = fk(model, q, root.name)
        tip = fk(model, q, self.tip)
        back = base.inverse()
        line, wanted = (rotations.normalize(back.apply(x)) for x in (tip.pos, pos))
        swing = rotations.between(line, wanted)
        facing = rotations.rotate(swing, rotations.rotate(rotations.about((0, -1, 0), angle), AXES["x"]))
        roll = signed_angle(*jnp.broadcast_arrays(wanted, facing, back.apply(pole)))
        turn = rotations.multiply(rotations.about(wanted, roll), swing)
        current = self.rig.local_quats(q)[..., list(self.rig.bones).index(root.name), :]
        turned = self.rig.configuration({root.name: rotations.multiply(current, turn)})
        own = np.isin(range(model.nq), [i for slot in self.rig._slots(root) for i in slot.q])
        turned, mask, start = jnp.broadcast_arrays(turned, own, jnp.asarray(q))
        return jnp.where(mask & jnp.isfinite(turned), turned, start)

    def _rest(self, q: ArrayLike | None) -> Pose:
        rest = self.rig.bones[self.bones[-1]]._rest_tail
        above = self.rig.bones[self.bones[0]].parent
        if q is None or above is None:
            return rest
        return fk(self.rig.model, q, f"{above}.tail") @ (self.rig.bones[above]._rest_tail.inverse() @ rest)
