"""A rig: bones as a model, their chains, and the constraints on those."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, library
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import Array
from jaxik.kinematics import fk
from jaxik.model import Joint, Link, Model
from jaxik.model.model import as_configuration
from jaxik.rigs.bone import AXES, Bone
from jaxik.solver import Solution, solve
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Distance, JointTarget, Pole, Reach

_TOUCHING = 1e-4  # a head this near its parent's tail, as a share of that bone's length, is connected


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
        joints = bone.joints
        if len(joints) == 2:
            yield Link(f"{bone.name}.swing", parent, joints[0], origin.pos, origin.quat)
            parent = f"{bone.name}.swing"
            origin = Pose()
        yield Link(bone.name, parent, joints[-1] if joints else None, origin.pos, origin.quat)
        yield Link(f"{bone.name}.tail", bone.name, bone._slide, (0.0, bone.length, 0.0))

    def _bone(self, name: str) -> Bone:
        if name not in self.bones:
            raise unknown("bone", name, self.bones)
        return self.bones[name]

    def configuration(self, quats: Mapping[str, Array]) -> Array:
        """The configuration (..., nq) with these bones turned from rest by quaternions (..., 4) in their own axes.

        Rotation about a locked axis is dropped. Nothing is clipped, and the other bones are at rest.
        """
        return self.model.configuration(
            {joint: x for name, quat in quats.items() for joint, x in _coordinates(self._bone(name), quat).items()}
        )

    def poses(self, q: Array) -> BonePoses:
        """Where the bones are at `q` (..., nq)."""
        heads, tails = (fk(self.model, q, [name + end for name in self.bones]) for end in ("", ".tail"))
        return BonePoses(heads.pos, tails.pos, heads.quat)

    def local_quats(self, q: Array) -> Array:
        """Each bone's rotation from rest (..., bones, 4) in its own axes: the inverse of `configuration`."""
        q = jnp.asarray(as_configuration(self.model, q))
        quats = []
        for bone in self.bones.values():
            quat = jnp.broadcast_to(jnp.asarray([1, 0, 0, 0], q.dtype), (*q.shape[:-1], 4))
            for joint in bone.joints:
                quat = rotations.multiply(quat, _turn(joint, q[..., np.array(self.model.topology.slot(joint.name).q)]))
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

    def hold(self, quats: Mapping[str, Array], **options: Any) -> JointTarget:
        """Rotation control: the task that pulls these bones towards their rotations, given as for `configuration`."""
        bones = [(self._bone(name), quat) for name, quat in quats.items()]
        return JointTarget({joint: x for pair in bones for joint, x in _coordinates(*pair).items()}, **options)

    def drag(self, q: Array, bone: str, pos: Array, length: int = 0, **options: Any) -> Solution:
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
        self, pos: Array = None, quat: Array = None, *, influence: Array = None, q: Array = None, **options: Any
    ) -> Reach:
        """Copy pose: bring the effector to `pos` (..., 3) [m] and `quat` (..., 4) in the world, with `Reach`'s options.

        An `influence` (...) below 1 moves that target towards where the effector is with the chain at rest. The bones
        above the chain are then as in `q` (..., nq), or at rest too.
        """
        if influence is not None:
            if options.keys() & {"pose", "relative_to", "point"}:
                raise JaxikError("influence needs the tail's target in the world, as pos= and quat=")
            rest = self._rest(q)
            share = as_array(influence, (), "influence")
            if pos is not None:
                way = rotations.add(as_array(pos, (3,), "pos"), -rest.pos)
                xp = library(way, share)
                pos = rotations.add(rest.pos, xp.multiply(*xp.broadcast_arrays(way, xp.asarray(share)[..., None])))
            if quat is not None:
                quat = rotations.slerp(rest.quat, rotations.normalize(as_array(quat, (4,), "quat")), share)
        return Reach(self.tip, pos, quat, **options)

    def distance(self, pos: Array, radius: Array, mode: str = "inside", **options: Any) -> Distance:
        """Keep the effector "inside", "outside" or on the "surface" of a sphere of `radius` about `pos` (..., 3)."""
        return Distance(self.tip, pos, radius=radius, mode=mode, **options)

    def pole(self, pos: Array, angle: Array = 0.0, **options: Any) -> Pole:
        """Make the chain face the pole target `pos` (..., 3) [m], as `Pole` does. Its root must be free to roll."""
        return Pole(self.bones[0], self.tip, pos, angle=angle, **options)

    def aimed(self, q: Array, pos: Array, pole: Array, angle: Array = 0.0) -> Array:
        """`q` (..., nq) with the chain turned rigidly to point at `pos` and face `pole` (..., 3) [m], as far as its
        root's locks allow. A solve that starts there keeps a nearly straight knee bending the way it did.
        """
        model = self.rig.model
        root = self.rig.bones[self.bones[0]]
        base = fk(model, q, root.name)
        tip = fk(model, q, self.tip)
        back = base.inverse()
        line, wanted = (rotations.normalize(back.apply(x)) for x in (tip.pos, pos))
        swing = rotations.between(line, wanted)
        facing = rotations.rotate(swing, rotations.rotate(rotations.about((0, -1, 0), angle), AXES["x"]))
        start, end = (rotations.cross(wanted, x) for x in (facing, back.apply(pole)))
        start, end, wanted = jnp.broadcast_arrays(start, end, wanted)
        roll = jnp.arctan2((wanted * rotations.cross(start, end)).sum(-1), (start * end).sum(-1))
        turn = rotations.multiply(rotations.about(wanted, roll), swing)
        quat = rotations.multiply(self.rig.local_quats(q)[..., list(self.rig.bones).index(root.name), :], turn)
        own = [i for joint in root.joints for i in model.topology.slot(joint.name).q]
        turned, mask, q = jnp.broadcast_arrays(
            self.rig.configuration({root.name: quat}), np.isin(range(model.nq), own), jnp.asarray(q)
        )
        return jnp.where(mask & jnp.isfinite(turned), turned, q)

    def _rest(self, q: Array) -> Pose:
        rest = self.rig.bones[self.bones[-1]]._rest_tail
        above = self.rig.bones[self.bones[0]].parent
        if q is None or above is None:
            return rest
        return fk(self.rig.model, q, f"{above}.tail") @ (self.rig.bones[above]._rest_tail.inverse() @ rest)


def _turn(joint: Joint, values: Array) -> Array:
    """The quaternion (..., 4) of a joint's coordinates (..., n)."""
    if joint.kind == "swing":
        return rotations.exp(jnp.insert(values, 1, 0, axis=-1))
    return rotations.normalize(values) if joint.kind == "ball" else rotations.about(joint.axis, values[..., 0])


def _coordinates(bone: Bone, quat: Array) -> dict[str, Any]:
    """The values of a bone's joints for its rotation (..., 4) from rest, split into a swing and a twist about Y."""
    quat = rotations.normalize(as_array(quat, (4,), f'the rotation of bone "{bone.name}"'))
    xp = library(quat)

    def angle_about(axis: tuple[float, ...]) -> Array:
        w = quat[..., 0]
        along = quat[..., 1 + axis.index(1)]
        return 2 * xp.arctan2(xp.where(w < 0, -along, along), abs(w))

    swing = rotations.log(rotations.multiply(quat, rotations.about(AXES["y"], -angle_about(AXES["y"]))))
    others = {"ball": Pose(quat=quat), "swing": (swing[..., 0], swing[..., 2])}
    values = {}
    for joint in bone.joints:
        if joint.kind in others:
            values[joint.name] = others[joint.kind]
        elif len(bone.joints) == 2 and joint.axis != AXES["y"]:
            values[joint.name] = swing[..., joint.axis.index(1)]
        else:
            values[joint.name] = angle_about(joint.axis)
    return values
