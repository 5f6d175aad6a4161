"""Writing URDF, by changing only what differs in the file that the model came from, if there is one."""

import dataclasses
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jaxik._core.errors import JaxikError, JaxikWarning, quoted
from jaxik.io import files, skeleton, urdf, xml
from jaxik.io.source import XmlSource
from jaxik.model import Joint, Link, Model, Shape
from jaxik.model.parts import SCALAR_KINDS
from jaxik.spatial import Pose

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(model: Model, path: files.PathLike) -> None:
    """Write a model. Where it came from a URDF, inertias, materials, transmissions and all the rest are kept."""
    source = model.topology.source
    robot = ElementTree.Element("robot")
    before = {}
    notices = []
    if isinstance(source, XmlSource) and source.format == "urdf":
        robot = xml.parse(source.text, path)
        notices = [f"<!--{comment}-->" for comment in getattr(robot, "preamble", ())]
        with warnings.catch_warnings(action="ignore", category=JaxikWarning):
            mimics = any(link.joint and link.joint.mimic for link in model.links)
            before = {link.name: link for link in urdf.read(robot, source, path, mimics=mimics).links}
    robot.set("name", model.name)
    bodies = {element.get("name"): element for element in robot.iterfind("link")}
    carriers = {child.get("link"): joint for joint in robot.iterfind("joint") for child in joint.findall("child")[:1]}

    for link in _expressible(model, path):
        if link.name not in bodies:
            _fill(ElementTree.SubElement(robot, "link", name=link.name), link)
        if link.joint:
            element = carriers[link.name] if link.name in carriers else ElementTree.SubElement(robot, "joint")
            _update(element, link, link.joint, before[link.name] if link.name in carriers else None)
    if isinstance(source, XmlSource):
        _rebase(robot, Path(source.folder), Path(os.path.abspath(path)).parent)
    ElementTree.indent(robot)
    text = ElementTree.tostring(robot, "unicode")
    if illegal := _NOT_XML.search(text):
        raise JaxikError(f"a name holds the character {illegal[0]!a}, which XML forbids; rename it")
    files.write(path, "\n".join(['<?xml version="1.0" encoding="utf-8"?>', *notices, text, ""]))


def _expressible(model: Model, path: files.PathLike) -> list[Link]:
    """The links under one root, every other on a named joint of a kind that URDF has."""
    links = list(model.links)
    root, *others = [link for link in links if link.parent is None]
    if others or root.joint or any(root.pos) or any(root.quat[1:]):
        world = skeleton.distinct([*model.frames, "world"])[-1]
        links = [Link(world), *(dataclasses.replace(link, parent=link.parent or world) for link in links)]
    if balls := [link.joint.name for link in links if link.joint and link.joint.kind == "ball"]:
        files.warn(path, f"URDF has no ball joint, so {quoted(balls)} each become three hinges, about x, y and z")
        links = [part for link in links for part in _hinged(link)]
    if model.loops:
        files.warn(path, "URDF cannot close a loop, so the model's loops are left open")
    taken = [link.joint.name for link in links if link.joint]
    names = iter(
        skeleton.distinct(taken + [f"{k.name}_joint" for k in links if k.parent and not k.joint])[len(taken) :]
    )
    return [k if k.joint or not k.parent else dataclasses.replace(k, joint=Joint(next(names), "fixed")) for k in links]


def _hinged(link: Link) -> list[Link]:
    if not link.joint or link.joint.kind != "ball":
        return [link]
    x, y, z = (
        Joint(f"{link.joint.name}_{name}", "continuous", axis) for name, axis in zip("xyz", np.eye(3), strict=True)
    )
    first = Link(f"{link.name}_x", link.parent, x, link.pos, link.quat)
    second = Link(f"{link.name}_y", f"{link.name}_x", y)
    return [first, second, Link(link.name, second.name, z, mass=link.mass, com=link.com, shapes=link.shapes)]


def _update(element: Any, link: Link, joint: Joint, before: Link | None) -> None:
    """Make a <joint> say `link`'s joint and origin, leaving as they are the parts that said so `before`."""
    if joint.kind == "swing" or (joint.mimic and joint.mimic.higher):
        what = "a swing" if joint.kind == "swing" else "a mimic that is not linear"
        raise JaxikError(f'joint "{joint.name}" is {what}, which URDF cannot express; lock it, or build it of hinges')
    old = before.joint if before else None
    element.set("name", joint.name)
    if not old or old.kind != joint.kind:
        element.set("type", "floating" if joint.kind == "free" else joint.kind)
    _child(element, "parent").set("link", link.parent)
    _child(element, "child").set("link", link.name)
    if not before or not np.allclose([*link.pos, *link.quat], [*before.pos, *before.quat], rtol=0, atol=1e-15):
        _place(element, link.pos, link.quat)
    if joint.kind not in ("fixed", "free") and (not old or old.axis != joint.axis):
        _child(element, "axis").set("xyz", _text(joint.axis))
    if joint.kind in SCALAR_KINDS and (not old or _limits(old) != _limits(joint)):
        limit = _child(element, "limit")
        limit.attrib = {"effort": "0"} | limit.attrib | _limits(joint)
    if mimic := joint.mimic:
        if not old or old.mimic != mimic:
            terms = {"multiplier": _text([mimic.multiplier]), "offset": _text([mimic.offset])}
            _child(element, "mimic").attrib = {"joint": mimic.source} | terms
    elif joint.kind != "fixed" or (old and old.mimic):
        element[:] = [child for child in element if child.tag != "mimic"]


def _limits(joint: Joint) -> dict[str, str]:
    bounds = {"lower": _text([max(*joint.lower, -urdf.NO_BOUND)]), "upper": _text([min(*joint.upper, urdf.NO_BOUND)])}
    velocity = _text(joint.max_velocity if math.isfinite(joint.max_velocity[0]) else [0])
    return ({} if joint.kind == "continuous" else bounds) | {"velocity": velocity}


def _fill(element: Any, link: Link) -> None:
    if link.mass:
        inertial = ElementTree.SubElement(element, "inertial")
        ElementTree.SubElement(inertial, "origin", xyz=_text(link.com))
        ElementTree.SubElement(inertial, "mass", value=_text([link.mass]))
        inertial.append(ElementTree.Comment(" The inertia is not known. "))
        ElementTree.SubElement(inertial, "inertia", dict.fromkeys(("ixx", "ixy", "ixz", "iyy", "iyz", "izz"), "0"))
    for shape in (part for whole in link.shapes for part in _solids(whole)):
        holder = ElementTree.SubElement(element, shape.role)
        sizes = iter(shape.size)
        _place(holder, shape.pos, shape.quat)
        if shape.kind == "mesh":
            attributes = {"filename": shape.mesh or "", "scale": _text(sizes)}
        else:
            attributes = {name: _text(next(sizes) for _ in range(n)) for name, n in urdf.SOLIDS[shape.kind].items()}
        ElementTree.SubElement(ElementTree.SubElement(holder, "geometry"), shape.kind, attributes)


def _solids(shape: Shape) -> Iterator[Shape]:
    """A shape in the solids that every URDF reader knows: a capsule is a cylinder and two spheres."""
    yield dataclasses.replace(shape, kind="cylinder") if shape.kind == "capsule" else shape
    for side in (-0.5, 0.5) if shape.kind == "capsule" else ():
        centre = Pose(shape.pos, shape.quat).apply([0, 0, side * shape.size[1]])
        yield Shape("sphere", shape.size[:1], centre, role=shape.role)


def _rebase(robot: Any, old: Path, new: Path) -> None:
    """Keep relative paths to meshes and textures true when the file goes to another folder."""
    for element in (*robot.iter("mesh"), *robot.iter("texture")) if old != new else ():
        name = element.get("filename", "").replace("\\", "/")
        if name and not re.match(r"/|\w+:|\$", name) and (old / name).exists():
            element.set("filename", Path(os.path.relpath(old / name, new)).as_posix())


def _place(element: Any, pos: Any, quat: Any) -> None:
    yaw, pitch, roll = skeleton.euler_angles(np.array([quat]), [2, 1, 0])[:, 0]
    _child(element, "origin").attrib = {"xyz": _text(pos), "rpy": _text(np.round([roll, pitch, yaw], 15))}


def _child(element: Any, tag: str) -> Any:
    found = element.find(tag)
    return ElementTree.SubElement(element, tag) if found is None else found


def _text(numbers: Iterable[float]) -> str:
    return " ".join(repr(float(x) + 0.0).removesuffix(".0") for x in numbers)
