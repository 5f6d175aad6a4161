"""A model from what MuJoCo compiled. Each joint's value is its `qpos`, whatever its `ref`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from jaxik.io import files, skeleton
from jaxik.io.mjcf.compiling import LEAST_MASS, Compiled, compiled
from jaxik.io.mjcf.qpos import MjcfSource
from jaxik.io.source import Options, XmlSource
from jaxik.model import Joint, Link, Loop, Mimic, Model, Shape
from jaxik.model.model import from_source
from jaxik.model.topology import Relations
from jaxik.spatial import Pose, rotations

# MuJoCo's enumerations, by value.
JOINT_KINDS = ("free", "ball", "prismatic", "revolute")
SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX = range(2, 7)
CONNECT, WELD, COUPLING = range(3)
SITE = 6


def read(robot: Any, path: files.PathLike, options: Options) -> Model:
    """The model of a <mujoco> element: bodies and sites are frames, and equalities are mimics and loops."""
    whole = compiled(robot, path)
    m = whole.model
    files.check_count(m.nbody + m.njnt + m.nsite, files.MAX_LINKS, "bodies, joints and sites")
    names = _Names(m)
    keyframes = {m.key(k).name or f"key_{k}": m.key_qpos[k] for k in range(m.nkey)}
    spans = list(map(slice, m.jnt_qposadr, [*m.jnt_qposadr[1:], m.nq]))
    joints = [_joint(m, j, names.joints[j], keyframes.get("home", m.qpos0)[spans[j]]) for j in range(m.njnt)]
    ignored = [
        f'the range of ball joint "{x.name}"' for j, x in enumerate(joints) if x.kind == "ball" and m.jnt_limited[j]
    ]

    extras = [
        Link(names.sites[s], names.bodies[m.site_bodyid[s]], None, m.site_pos[s], m.site_quat[s])
        for s in range(m.nsite)
    ]
    loops: list[Loop] = []
    for e in np.flatnonzero(m.eq_active0).tolist():
        if m.eq_type[e] in (CONNECT, WELD) and not _on_mocap(m, e):
            loop, anchors = _loop(m, e, names)
            loops = [*loops, loop]
            extras = extras + anchors
        elif m.eq_type[e] != COUPLING or (options.mimics and not _couple(m, e, joints)):
            ignored.append(f'the equality "{m.equality(e).name or e}"')
    if ignored:
        files.warn(
            path, f"jaxik cannot represent {', '.join(ignored[:6])}{', ...' * (len(ignored) > 6)}; it is ignored"
        )

    shapes: list[list[Shape]] = [[] for _ in range(m.nbody)]
    for geom in range(m.ngeom):
        shapes[m.geom_bodyid[geom]] += _shapes(whole, geom)
    links = [link for body in range(1, m.nbody) for link in _links(whole, body, names, joints, shapes[body])]
    if shapes[0] or not links or any(link.parent == names.bodies[0] for link in extras):
        links.append(Link(names.bodies[0], shapes=tuple(shapes[0])))

    layout = tuple(joint.name for joint in joints for _ in range(joint.nq))
    source = MjcfSource(**vars(XmlSource.of("mjcf", whole.text, path)), qpos=layout)
    keys = {
        key: {joint.name: qpos[span] for joint, span in zip(joints, spans, strict=True)}
        for key, qpos in keyframes.items()
    }
    name = robot.get("model") or "model"
    return from_source(source, links + extras, name, Relations(tuple(loops)), keys)


class _Names:
    """Names for everything. In MJCF they are optional, and a site may share a body's."""

    def __init__(self, m: Any) -> None:
        self.bodies = skeleton.distinct([m.body(i).name or f"body_{i}" for i in range(m.nbody)])
        self._taken = set(self.bodies)
        sites = [m.site(i).name or f"site_{i}" for i in range(m.nsite)]
        self.sites = [self.frame(f"{name}_site" if name in self._taken else name) for name in sites]
        self.joints = skeleton.distinct(
            [m.joint(j).name or f"{self.bodies[m.jnt_bodyid[j]]}_joint" for j in range(m.njnt)]
        )

    def frame(self, wanted: str) -> str:
        """A name for one more frame."""
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted


def _joint(m: Any, j: int, name: str, home: np.ndarray) -> Joint:
    kind = JOINT_KINDS[m.jnt_type[j]]
    if kind in ("free", "ball"):
        return Joint(name, kind, home=home)
    if not m.jnt_limited[j]:
        return Joint(name, "continuous" if kind == "revolute" else kind, m.jnt_axis[j], home=home)
    lower, upper = m.jnt_range[j]
    return Joint(name, kind, m.jnt_axis[j], lower, upper, home=home if lower <= home[0] <= upper else None)


def _links(whole: Compiled, body: int, names: _Names, joints: list[Joint], shapes: list[Shape]) -> Iterator[Link]:
    """A body's link, after one for each joint that is not its last or not at its origin."""
    m = whole.model
    parent = names.bodies[m.body_parentid[body]] if m.body_parentid[body] else None
    origin = Pose(m.body_pos[body], m.body_quat[body])
    own = range(m.body_jntadr[body], m.body_jntadr[body] + m.body_jntnum[body])
    carrier = None
    for j in own:
        joint = joints[j]
        pivot = m.jnt_pos[j]
        ref = m.qpos0[m.jnt_qposadr[j]]
        if joint.kind == "free":
            origin = Pose()
            pivot = np.zeros(3)
        elif joint.kind == "prismatic":
            origin = origin @ Pose(-ref * m.jnt_axis[j])
            pivot = np.zeros(3)
        else:
            origin = origin @ Pose(pivot, rotations.about(m.jnt_axis[j], 0.0 if joint.kind == "ball" else -ref))
        if j == own[-1] and not pivot.any():
            carrier = joint
        else:
            link = Link(names.frame(f"{joint.name}_frame"), parent, joint, origin.pos, origin.quat)
            parent = link.name
            origin = Pose(-pivot)
            yield link
    mass = whole.whole.body_mass[body]
    com = whole.whole.body_ipos[body]
    mass, com = (mass, com) if mass > 1e3 * LEAST_MASS else (0.0, (0, 0, 0))
    yield Link(names.bodies[body], parent, carrier, origin.pos, origin.quat, mass, com, tuple(shapes))


def _shapes(whole: Compiled, geom: int) -> list[Shape]:
    """The shape of a geom, if there is one: an ellipsoid becomes the capsule around it, and a plane is left out."""
    m = whole.model
    role = "collision" if m.geom_contype[geom] or m.geom_conaffinity[geom] else "visual"
    if found := whole.meshes.get(geom):
        mesh, file = found
        pose = (
            Pose(m.geom_pos[geom], m.geom_quat[geom])
            @ Pose(mesh.refpos * mesh.scale, rotations.normalize(mesh.refquat)).inverse()
        )
        return [Shape("mesh", mesh.scale, pose.pos, pose.quat, role, file)]
    if geom in whole.meshes and whole.whole is m:
        return []
    m = whole.whole
    size = m.geom_size[geom]
    pos = m.geom_pos[geom]
    quat = m.geom_quat[geom]
    if m.geom_type[geom] == ELLIPSOID:
        _, radius, reach = np.sort(size)
        quat = rotations.multiply(quat, rotations.between([0, 0, 1], np.eye(3)[size.argmax()]))
        return [Shape("capsule", (radius, 2 * (reach - radius)), pos, quat, role)]
    rod = (size[0], 2 * size[1])
    solids = {
        SPHERE: ("sphere", size[:1]),
        CAPSULE: ("capsule", rod),
        CYLINDER: ("cylinder", rod),
        BOX: ("box", 2 * size),
    }
    return [Shape(*solids[m.geom_type[geom]], pos, quat, role)] if m.geom_type[geom] in solids else []


def _on_mocap(m: Any, e: int) -> bool:
    """Whether an equality ties a body to a mocap body, which is a simulator's way of giving a goal, not a loop."""
    ends = [m.eq_obj1id[e], m.eq_obj2id[e]]
    return bool((m.body_mocapid[m.site_bodyid[ends] if m.eq_objtype[e] == SITE else ends] >= 0).any())


def _loop(m: Any, e: int, names: _Names) -> tuple[Loop, list[Link]]:
    """A connect or a weld, and the frames to add for it."""
    first = m.eq_obj1id[e]
    second = m.eq_obj2id[e]
    data = m.eq_data[e]
    weld = bool(m.eq_type[e] == WELD)
    if m.eq_objtype[e] == SITE:
        return Loop(names.sites[first], names.sites[second], weld), []
    name = m.equality(e).name or f"loop_{e}"
    a = Link(names.frame(f"{name}_a"), names.bodies[first], None, *((data[3:6], data[6:10]) if weld else (data[:3],)))
    b = Link(names.frame(f"{name}_b"), names.bodies[second], None, data[:3] if weld else data[3:6])
    return Loop(a.name, b.name, weld), [a, b]


def _couple(m: Any, e: int, joints: list[Joint]) -> bool:
    """Apply a joint equality to `joints`, and say whether that could be done."""
    follower = m.eq_obj1id[e]
    leader = m.eq_obj2id[e]
    law = Polynomial(m.eq_data[e, :5]) + m.qpos0[m.jnt_qposadr[follower]]
    if leader < 0:
        kind = "prismatic" if joints[follower].kind == "prismatic" else "revolute"
        joints[follower] = dataclasses.replace(joints[follower], kind=kind, lower=law(0), upper=law(0))
        return True
    composed: Any = law(Polynomial([-m.qpos0[m.jnt_qposadr[leader]], 1]))
    terms: list[float] = composed.coef.tolist()
    offset, multiplier, *higher = terms if len(terms) > 1 else [terms[0], 0.0]
    if joints[follower].mimic and multiplier and not any(higher):
        follower, leader = reversed((follower, leader))
        offset = -offset / multiplier
        multiplier = 1 / multiplier
    by_name = {joint.name: joint for joint in joints}
    source = joints[leader]
    while source.mimic:
        source = by_name[source.mimic.source]
    if joints[follower].mimic or source is joints[follower]:
        return False
    mimic = Mimic(joints[leader].name, multiplier, offset, tuple(higher))
    joints[follower] = dataclasses.replace(joints[follower], mimic=mimic)
    return True
