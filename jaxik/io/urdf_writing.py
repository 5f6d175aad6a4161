"""Writing URDF, by changing only what differs in the file that the model came from, if there is one."""

import dataclasses
import hashlib
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxik._core.errors import JaxikError, JaxikWarning, quoted
from jaxik.io import files, urdf, xml
from jaxik.io.euler import euler_angles
from jaxik.io.naming import distinct
from jaxik.io.source import Options, XmlSource
from jaxik.model import Joint, Link, Model, Shape
from jaxik.model.parts import SCALAR_KINDS, Floats
from jaxik.model.source import Source
from jaxik.spatial import Pose

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LEAST_RATE = 1e-12  # stands for a velocity or effort limit of zero, since in a file 0 means no limit


def write(model: Model, path: files.PathLike) -> None:
    """Write a model. Where it came from a URDF, materials, transmissions and all the rest are kept."""
    source = model.topology.source
    robot = Element("robot")
    before = {}
    notices = []
    if isinstance(source, XmlSource) and source.format == "urdf":
        robot = xml.parse(source.text, path)
        notices = [f"<!--{comment}-->" for comment in robot.preamble]
        with warnings.catch_warnings(action="ignore", category=JaxikWarning):
            options = Options(mimics=any(link.joint and link.joint.mimic for link in model.links))
            before = {link.name: link for link in urdf.read(robot, source, path, options).links}
    robot.set("name", model.name)
    bodies = {element.get("name"): element for element in robot.iterfind("link")}
    carriers = {child.get("link"): joint for joint in robot.iterfind("joint") for child in joint.findall("child")[:1]}

    meshes: dict[str, str] = {}
    for link in _expressible(model):
        if link.name in bodies:
            _weigh(bodies[link.name], link, before[link.name])
        else:
            _weigh(body := ElementTree.SubElement(robot, "link", name=link.name), link, Link(link.name))
            _fill(body, link, meshes)
        if link.joint:
            element = carriers[link.name] if link.name in carriers else ElementTree.SubElement(robot, "joint")
            _update(element, link, link.joint, before[link.name] if link.name in carriers else None)
    folder = Path(os.path.abspath(path)).parent
    if isinstance(source, XmlSource):
        _rebase(robot, source, folder)
    ElementTree.indent(robot)
    text = ElementTree.tostring(robot, "unicode")
    if illegal := _NOT_XML.search(text):
        raise JaxikError(f"a name holds the character {illegal[0]!a}, which XML forbids; rename it")
    content = "\n".join(['<?xml version="1.0" encoding="utf-8"?>', *notices, text, ""]).encode(errors="replace")
    files.check_count(len(content), files.MAX_DESCRIPTION_BYTES, "bytes")
    with warnings.catch_warnings(action="ignore", category=JaxikWarning):  # write nothing that could not be read
        urdf.read(xml.parse(text, path), XmlSource("urdf", text), path, Options())
    files.warn_of(path, list(_losses(model)))
    for name, mesh in meshes.items():
        files.write(folder / name, mesh)
    files.write(path, content)


def _losses(model: Model) -> Iterator[str]:
    """What the model has and its file will not."""
    joints = [link.joint for link in model.links if link.joint]
    if balls := [joint.name for joint in joints if joint.kind == "ball"]:
        yield f"URDF has no ball joint, so {quoted(balls)} each become three hinges, about x, y and z"
    if model.loops:
        yield "URDF cannot close a loop, so the model's loops are left open"
    lost = {
        "the largest angles of": [joint.name for joint in joints if joint.max_angle < math.inf],
        "the armatures of": [joint.name for joint in joints if any(joint.armature)],
        "the tendons": [tendon.name for tendon in model.tendons],
    }
    yield from (f"{what} {quoted(names)} are left out" for what, names in lost.items() if names)
    if model.topology.filters:
        yield "which pairs of links collide is left out"


def _expressible(model: Model) -> list[Link]:
    """The links under one root, every other on a named joint of a kind that URDF has."""
    links = list(model.links)
    root, *others = [link for link in links if link.parent is None]
    if others or root.joint or any(root.pos) or any(root.quat[1:]):
        world = distinct([*model.frames, "world"])[-1]
        links = [Link(world), *(dataclasses.replace(link, parent=link.parent or world) for link in links)]
    links = [part for link in links for part in _hinged(link)]
    taken = [link.joint.name for link in links if link.joint]
    names = iter(distinct(taken + [f"{k.name}_joint" for k in links if k.parent and not k.joint])[len(taken) :])
    return [k if k.joint or not k.parent else dataclasses.replace(k, joint=Joint(next(names), "fixed")) for k in links]


def _hinged(link: Link) -> list[Link]:
    """The link itself, or if it is on a ball joint, three links on hinges."""
    if not (ball := link.joint) or ball.kind != "ball":
        return [link]
    x, y, z = (
        Joint(f"{ball.name}_{name}", "continuous", axis, max_velocity=velocity, max_effort=effort)
        for name, axis, velocity, effort in zip("xyz", np.eye(3), ball.max_velocity, ball.max_effort, strict=True)
    )
    first = Link(f"{link.name}_x", link.parent, x, link.pos, link.quat)
    second = Link(f"{link.name}_y", f"{link.name}_x", y)
    last = Link(link.name, second.name, z, mass=link.mass, com=link.com, shapes=link.shapes, inertia=link.inertia)
    return [first, second, last]


def _update(element: Element, link: Link, joint: Joint, before: Link | None) -> None:
    """Make a <joint> say `link`'s joint and origin, leaving as they are the parts that said so `before`."""
    if joint.kind == "swing" or (joint.mimic and joint.mimic.higher):
        what = "a swing" if joint.kind == "swing" else "a mimic that is not linear"
        raise JaxikError(f'joint "{joint.name}" is {what}, which URDF cannot express; lock it, or build it of hinges')
    old = before.joint if before else None
    element.set("name", joint.name)
    if not old or old.kind != joint.kind:
        element.set("type", "floating" if joint.kind == "free" else joint.kind)
    _child(element, "parent").set("link", link.parent or "")
    _child(element, "child").set("link", link.name)
    if not before or not np.allclose([*link.pos, *link.quat], [*before.pos, *before.quat], rtol=0, atol=1e-15):
        _place(element, link.pos, link.quat)
    if joint.kind not in ("fixed", "free") and (not old or old.axis != joint.axis):
        _child(element, "axis").set("xyz", _text(joint.axis))
    if joint.kind in SCALAR_KINDS and (not old or _limits(old) != _limits(joint)):
        _child(element, "limit").attrib |= _limits(joint)
    element[:] = [child for child in element if child.tag != urdf.VECTOR_LIMITS]
    vectors = {name: getattr(joint, field) for name, field in urdf.VECTOR_FIELDS.items()}
    if joint.nv > 1 and (finite := {name: _text(x) for name, x in vectors.items() if np.isfinite(x).any()}):
        ElementTree.SubElement(element, urdf.VECTOR_LIMITS, {"version": "1"} | finite)
    if mimic := joint.mimic:
        if not old or old.mimic != mimic:
            terms = {"multiplier": _text([mimic.multiplier]), "offset": _text([mimic.offset])}
            _child(element, "mimic").attrib = {"joint": mimic.source} | terms
    elif joint.kind != "fixed" or (old and old.mimic):
        element[:] = [child for child in element if child.tag != "mimic"]


def _limits(joint: Joint) -> dict[str, str]:
    bounds = {"lower": _text([max(*joint.lower, -urdf.NO_BOUND)]), "upper": _text([min(*joint.upper, urdf.NO_BOUND)])}
    rates = {"velocity": joint.max_velocity[0], "effort": joint.max_effort[0]}
    texts = {name: _text([max(x, _LEAST_RATE) if math.isfinite(x) else 0]) for name, x in rates.items()}
    return ({} if joint.kind == "continuous" else bounds) | texts


def _weigh(element: Element, link: Link, before: Link) -> None:
    """Make a <link> say `link`'s mass and inertia, unless it said so `before`."""
    if (link.mass, link.com, link.inertia) != (before.mass, before.com, before.inertia):
        inertial = _child(element, "inertial")
        _child(inertial, "origin").attrib = {"xyz": _text(link.com)}
        _child(inertial, "mass").attrib = {"value": _text([link.mass])}
        _child(inertial, "inertia").attrib = {
            name: _text([link.inertia[i][j]]) for name, (i, j) in urdf.MOMENTS.items()
        }


def _fill(element: Element, link: Link, meshes: dict[str, str]) -> None:
    """Give a <link> the shapes of `link`. A mesh without a file gets one in `meshes`, named after its content."""
    for shape in (part for whole in link.shapes for part in _solids(whole)):
        holder = ElementTree.SubElement(element, shape.role)
        sizes = iter(shape.size)
        _place(holder, shape.pos, shape.quat)
        if shape.kind == "mesh":
            attributes = {"filename": shape.mesh or "", "scale": _text(sizes)}
            if shape.faces:
                lines = [f"v {_text(vertex)}\n" for vertex in shape.vertices]
                obj = "".join(lines + [f"f {a + 1} {b + 1} {c + 1}\n" for a, b, c in shape.faces])
                attributes["filename"] = f"mesh_{hashlib.sha256(obj.encode()).hexdigest()[:12]}.obj"
                meshes[attributes["filename"]] = obj
        else:
            attributes = {name: _text(next(sizes) for _ in range(n)) for name, n in urdf.SOLIDS[shape.kind].items()}
        ElementTree.SubElement(ElementTree.SubElement(holder, "geometry"), shape.kind, attributes)


def _solids(shape: Shape) -> Iterator[Shape]:
    """A shape in the solids that every URDF reader knows: a capsule is a cylinder and two spheres."""
    yield dataclasses.replace(shape, kind="cylinder") if shape.kind == "capsule" else shape
    for side in (-0.5, 0.5) if shape.kind == "capsule" else ():
        centre = Pose(shape.pos, shape.quat).apply([0, 0, side * shape.size[1]])
        yield Shape("sphere", shape.size[:1], centre, role=shape.role)


def _rebase(robot: Element, source: Source, folder: Path) -> None:
    """Keep relative paths to meshes and textures true when the file goes to another folder."""
    for element in (*robot.iter("mesh"), *robot.iter("texture")) if Path(source.folder) != folder else ():
        name = element.get("filename", "").replace("\\", "/")
        if name and not re.match(r"/|\w+:|\$", name) and os.path.exists(found := source.locate(name)):
            element.set("filename", Path(os.path.relpath(found, folder)).as_posix())


def _place(element: Element, pos: Floats, quat: Floats) -> None:
    yaw, pitch, roll = euler_angles(np.array([quat]), [2, 1, 0])[:, 0]
    _child(element, "origin").attrib = {"xyz": _text(pos), "rpy": _text(np.round([roll, pitch, yaw], 15))}


def _child(element: Element, tag: str) -> Element:
    found = element.find(tag)
    return ElementTree.SubElement(element, tag) if found is None else found


def _text(numbers: Iterable[float]) -> str:
    return " ".join(repr(float(x) + 0.0).removesuffix(".0") for x in numbers)
