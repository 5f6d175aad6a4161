"""A model from what MuJoCo compiled. Each joint's value is its `qpos`, whatever its `ref`."""

import dataclasses
import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from jaxik._core.errors import quoted
from jaxik.io import files
from jaxik.io.mjcf import actuators, constraints, geoms, unused
from jaxik.io.mjcf.actuators import Actuator
from jaxik.io.mjcf.compiling import Compiled, MjModel, compiled
from jaxik.io.mjcf.including import LEAST_MASS
from jaxik.io.mjcf.names import Names
from jaxik.io.mjcf.qpos import MjcfSource
from jaxik.io.source import Options, XmlSource
from jaxik.model import Joint, Link, Model, Shape
from jaxik.model.editing import floats
from jaxik.model.model import from_source
from jaxik.model.topology import Relations
from jaxik.spatial import Pose, rotations

JOINT_KINDS = ("free", "ball", "prismatic", "revolute")  # in the order of MuJoCo's `mjtJoint`


@np.errstate(all="ignore")  # the parts of a model check that their numbers are finite
def read(robot: Element, path: files.PathLike, options: Options) -> Model:
    """The model of a <mujoco> element: bodies and sites are frames, and equalities are mimics and loops."""
    whole = compiled(robot, path)
    m = whole.model
    files.check_count(m.nbody + m.njnt + m.nsite, files.MAX_LINKS, "bodies, joints and sites")
    names = Names(m)
    keyframes = {m.key(k).name or f"key_{k}": m.key_qpos[k] for k in range(m.nkey)}
    spans = list(map(slice, m.jnt_qposadr, [*m.jnt_qposadr[1:], m.nq]))
    joints = [_joint(m, j, names.joints[j], keyframes.get("home", m.qpos0)[spans[j]]) for j in range(m.njnt)]
    relations, anchors, loose = _constrain(whole, names, joints, options)
    motors = list(actuators.read(m))
    shared = _share_tendons(m, motors, joints, options)
    efforts = actuators.efforts(m, motors, joints)
    armatures = actuators.armatures(m, motors)
    joints = [_driven(joint, efforts[m.dof_jntid == j], armatures[m.dof_jntid == j]) for j, joint in enumerate(joints)]

    shapes, shapeless = _shapes(whole, names)
    sites = [
        Link(names.sites[s], names.bodies[m.site_bodyid[s]], None, m.site_pos[s], m.site_quat[s])
        for s in range(m.nsite)
    ]
    links = [link for body in range(1, m.nbody) for link in _links(m, body, names, joints, shapes[body])]
    if shapes[0] or not links or any(link.parent == names.bodies[0] for link in sites + anchors):
        links.append(Link(names.bodies[0], shapes=shapes[0]))

    layout = tuple(joint.name for joint in joints for _ in range(joint.nq))
    source = MjcfSource(**vars(XmlSource.of("mjcf", whole.text, path)), qpos=layout)
    keys = {
        key: {joint.name: qpos[span] for joint, span in zip(joints, spans, strict=True)}
        for key, qpos in keyframes.items()
    }
    model = from_source(source, links + sites + anchors, robot.get("model") or "model", relations, keys)
    left = {"the equalities": loose, **shapeless}
    left |= unused.found(m, names, joints, motors, efforts, whole.disabled)
    listed = [f"{what} {quoted(parts)}" for what, parts in left.items() if parts]
    files.warn_of(path, [*whole.remarks, *shared, *[f"jaxik does not use {', nor '.join(listed)}"] * bool(listed)])
    return model


def _joint(m: MjModel, j: int, name: str, home: np.ndarray) -> Joint:
    kind = JOINT_KINDS[m.jnt_type[j]]
    lower, upper = m.jnt_range[j]
    if kind in ("free", "ball"):
        return Joint(name, kind, home=home, max_angle=upper if kind == "ball" and m.jnt_limited[j] else math.inf)
    if not m.jnt_limited[j]:
        return Joint(name, "continuous" if kind == "revolute" else kind, m.jnt_axis[j], home=home)
    return Joint(name, kind, m.jnt_axis[j], lower, upper, home=home if lower <= home[0] <= upper else None)


def _driven(joint: Joint, efforts: np.ndarray, armatures: np.ndarray) -> Joint:
    """The joint with its `armatures` (nv,), and with as much of its `efforts` (nv, 2) as it has both ways."""
    both_ways = np.minimum(-efforts[:, 0], efforts[:, 1]).clip(0)
    return dataclasses.replace(joint, max_effort=floats(both_ways), armature=floats(armatures))


def _constrain(
    whole: Compiled, names: Names, joints: list[Joint], options: Options
) -> tuple[Relations, list[Link], list[str]]:
    """Make mimics of `joints`. Give the other relations, the frames that loops add, and the equalities left out."""
    m = whole.model
    loops = []
    anchors = []
    tendons = constraints.ranges(m, names)
    loose = []
    for e in [] if whole.disabled & {"equality", "constraint"} else np.flatnonzero(m.eq_active0).tolist():
        kind = m.eq_type[e]
        if kind in (constraints.COUPLING, constraints.TENDON) and not options.mimics:
            continue
        if kind in (constraints.CONNECT, constraints.WELD) and not constraints.on_mocap(m, e):
            loop, ends = constraints.loop(m, e, names)
            loops.append(loop)
            anchors += ends
        elif kind == constraints.TENDON and (tie := constraints.tie(m, e, names)):
            tendons.append(tie)
        elif kind != constraints.COUPLING or not constraints.couple(m, e, joints):
            loose.append(m.equality(e).name or f"equality_{e}")
    return Relations(tuple(loops), tuple(tendons), geoms.filters(m, names)), anchors, loose


def _share_tendons(m: MjModel, motors: list[Actuator], joints: list[Joint], options: Options) -> list[str]:
    """Couple the `joints` that only one tendon drives, if asked to. Else give a remark on them."""
    groups = constraints.underactuated(actuators.transmissions(m, motors), joints)
    for terms in groups if options.couple_tendons else ():
        constraints.share(m, terms, joints)
    if not groups or options.couple_tendons or not options.mimics:
        return []
    shared = quoted([" + ".join(joints[j].name for j in terms) for terms in groups])
    cure = "couple_tendons=True or --couple-tendons makes them move together"
    return [f"the joints {shared} share a tendon's actuator, but are independent here ({cure})"]


def _shapes(whole: Compiled, names: Names) -> tuple[list[list[Shape]], dict[str, list[str]]]:
    """The shapes of each body, and by what they are, the geoms that have none though they collide."""
    m = whole.model
    shapes: list[list[Shape]] = [[] for _ in range(m.nbody)]
    shapeless: dict[str, list[str]] = {}
    for geom, collides in enumerate(geoms.colliding(m)):
        if shape := geoms.shape(whole, geom, "collision" if collides else "visual"):
            shapes[m.geom_bodyid[geom]].append(shape)
        elif collides:
            what = whole.shapeless.get(geom, "the planes")
            shapeless.setdefault(what, []).append(names.geoms[geom])
    return shapes, shapeless


def _links(m: MjModel, body: int, names: Names, joints: list[Joint], shapes: list[Shape]) -> Iterator[Link]:
    """A body's link, after one for each joint that is not its last or not at its origin.

    Its inertia is R diag(moments) R^T, for the principal moments and the rotation R of their axes.
    """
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
    axes = rotations.to_matrix(m.body_iquat[body])
    inertia = axes @ np.diag(m.body_inertia[body]) @ axes.T
    weighs = m.body_mass[body] > 1e3 * LEAST_MASS  # `settotalmass` may have scaled the mass that stands for none
    mass, com, inertia = (m.body_mass[body], m.body_ipos[body], inertia) if weighs else (0.0, np.zeros(3), np.zeros(3))
    yield Link(names.bodies[body], parent, carrier, origin.pos, origin.quat, mass, com, shapes, inertia)
