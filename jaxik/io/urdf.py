"""Reading URDF."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxik._core.errors import FileError, JaxikError, quoted, unknown
from jaxik.io import files
from jaxik.io.source import XmlSource
from jaxik.model import Joint, Link, Mimic, Model, Shape
from jaxik.model.model import from_source
from jaxik.model.parts import SCALAR_KINDS
from jaxik.spatial import rotations

# From URDF's joint types to kinds of joint. "spherical" is an extension that several simulators read.
JOINT_TYPES = {kind: kind for kind in ("fixed", *SCALAR_KINDS, "planar")} | {"floating": "free", "spherical": "ball"}
# For each solid but a mesh: the attributes that make up its size, and how many numbers each has.
SOLIDS = {
    "sphere": {"radius": 1},
    "cylinder": {"radius": 1, "length": 1},
    "capsule": {"radius": 1, "length": 1},
    "box": {"size": 3},
}
# URDF has no infinity, so by custom this stands for it.
NO_BOUND = 1e16


def read(robot: Any, source: XmlSource, path: files.PathLike, *, mimics: bool = True) -> Model:
    """The model of a <robot> element, with its joints in the file's order wherever that puts parents first."""
    with files.blame(path, robot.line):
        if robot.tag != "robot":
            raise JaxikError(f"a URDF starts with <robot> and an MJCF with <mujoco>, but this has <{robot.tag}>")
        if macro := next((child.tag for child in robot if str(child.tag).startswith("xacro:")), None):
            raise JaxikError(f"<{macro}> is an unexpanded macro; end the file's name in .xacro to have it expanded")
        bodies = _by_name(robot, "link", path)
        joints = _by_name(robot, "joint", path)
        if not bodies:
            raise JaxikError("the robot has no <link>; it needs at least one")

    carriers: dict[str, tuple[str | None, Joint | None, tuple[Any, ...]]] = {}
    for name, element in joints.items():
        with files.blame(path, element.line, f'joint "{name}"'):
            parent, child = (_end(element, role, bodies) for role in ("parent", "child"))
            if child in carriers and (rival := carriers[child][1]):
                raise JaxikError(f'link "{child}" is already the child of "{rival.name}"; URDF cannot close a loop')
            carriers[child] = parent, _joint(element, joints if mimics else None), _origin(element)
    roots = [name for name in bodies if name not in carriers]
    if len(roots) > 1:
        message = f"the links {quoted(roots)} have no parent, but only one may; join or remove the others"
        raise FileError(message, path, bodies[roots[1]].line)

    links = []
    faults: list[str] = []
    for name in [*roots, *carriers]:
        with files.blame(path, bodies[name].line, f'link "{name}"'):
            above, joint, (pos, quat) = carriers.get(name, (None, None, _origin(None)))
            mass, com = _inertial(bodies[name])
            shapes = tuple(_shapes(bodies[name], faults))
            links.append(Link(name, above, joint, pos, quat, mass, com, shapes))
    with files.blame(path):
        model = from_source(source, links, robot.get("name") or Path(path).stem)
    if faults:
        files.warn(path, f"{len(faults)} collision shapes were left out; the first is on {faults[0]}")
    if unbounded := [name for name, element in joints.items() if _lacks_bounds(element, mimics)]:
        files.warn(path, f"the joints {quoted(unbounded)} have no lower and upper limit, so they are unbounded")
    return model


def _origin(element: Any) -> tuple[Any, Any]:
    """The position and quaternion in an element's <origin>."""
    found = None if element is None else element.find("origin")
    rpy = _numbers(found, "rpy", 3, (0.0, 0.0, 0.0))
    quat = rotations.from_rpy(rpy) if any(rpy) else rotations.IDENTITY
    if found is not None and "quat_xyzw" in found.attrib:
        x, y, z, w = _numbers(found, "quat_xyzw", 4)
        quat = (w, x, y, z)
    return _numbers(found, "xyz", 3, (0.0, 0.0, 0.0)), quat


def _inertial(link: Any) -> tuple[float, tuple[float, ...]]:
    """A <link>'s mass and centre of mass."""
    (mass,) = _numbers(link.find("inertial/mass"), "value", 1, (0.0,))
    return mass, _numbers(link.find("inertial/origin"), "xyz", 3, (0.0, 0.0, 0.0))


def _shapes(link: Any, faults: list[str]) -> Iterator[Shape]:
    """A <link>'s solids. Faulty ones are skipped, and noted in `faults` where collision checks would miss them."""
    for element in link:
        if element.tag in ("visual", "collision"):
            try:
                yield _shape(element)
            except JaxikError as error:
                if element.tag == "collision":
                    faults.append(f"line {element.line}: {error}")


def _numbers(element: Any, name: str, count: int, default: Any = None, *, finite: bool = True) -> tuple[float, ...]:
    """The numbers in an attribute; `default` where it, or the element, is absent or empty."""
    text = "" if element is None else element.get(name, "").strip()
    if not text and default is not None:
        return default
    about = f'<{element.tag} {name}="{text:.80}">'
    if "${" in text or "$(" in text:
        raise JaxikError(f"{about} holds a xacro expression; end the file's name in .xacro to have it expanded")
    try:
        values = tuple(map(files.number, text.split()))
    except JaxikError as error:
        raise JaxikError(f"in {about}, {error}") from None
    if len(values) != count:
        raise JaxikError(f"{about} needs {count} number{'s' * (count > 1)}, not {len(values)}")
    if any(math.isnan(x) or (finite and math.isinf(x)) for x in values):
        raise JaxikError(f"{about} must be finite")
    return values


def _by_name(robot: Any, tag: str, path: files.PathLike) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for element in robot.iterfind(tag):
        if not (name := element.get("name")):
            raise FileError(f"this <{tag}> needs a name", path, element.line)
        if name in found:
            raise FileError(
                f'duplicate {tag} "{name}", also on line {found[name].line}; rename one', path, element.line
            )
        found[name] = element
        files.check_count(len(found), files.MAX_LINKS, f"{tag}s")
    return found


def _end(joint: Any, role: str, bodies: dict[str, Any]) -> str:
    element = joint.find(role)
    if element is None or "link" not in element.attrib:
        raise JaxikError(f'it needs a <{role} link="...">')
    if element.get("link") not in bodies:
        raise unknown("link", element.get("link"), bodies)
    return element.get("link")


def _joint(element: Any, sources: dict[str, Any] | None) -> Joint:
    """The joint of a <joint>, which may mimic one of `sources`."""
    name = element.get("name")
    kind = JOINT_TYPES.get(element.get("type", "").strip())
    if kind is None:
        raise unknown("joint type", element.get("type", ""), JOINT_TYPES)
    if kind in ("fixed", "free", "ball"):
        return Joint(name, kind)
    axis = _numbers(element.find("axis"), "xyz", 3, (1.0, 0.0, 0.0))
    if kind == "planar":
        return Joint(name, kind, axis)

    limit = element.find("limit")
    (velocity,) = _numbers(limit, "velocity", 1, (0.0,), finite=False)
    bounds: Any = (-math.inf, math.inf)
    if kind != "continuous" and _has_bounds(limit):
        bounds = [_numbers(limit, side, 1, (0.0,), finite=False)[0] for side in ("lower", "upper")]
        bounds = [math.copysign(math.inf, bound) if abs(bound) >= NO_BOUND else bound for bound in bounds]
    # Exporters write a velocity of 0 or -1 where none was given.
    return Joint(
        name, kind, axis, bounds[0], bounds[1], velocity if velocity > 0 else math.inf, mimic=_mimic(element, sources)
    )


def _mimic(joint: Any, sources: dict[str, Any] | None) -> Mimic | None:
    element = joint.find("mimic")
    if element is None or sources is None:
        return None
    source = element.get("joint", "")
    if source not in sources or sources[source].get("type") == "fixed":
        cause = f'"{source}" is fixed' if source in sources else f"there is {unknown('joint', source, sources)}"
        raise JaxikError(f"it is a mimic, but {cause} (to ignore all mimics, pass mimics=False or --no-mimics)")
    return Mimic(source, _numbers(element, "multiplier", 1, (1.0,))[0], _numbers(element, "offset", 1, (0.0,))[0])


def _has_bounds(limit: Any) -> bool:
    return limit is not None and bool(limit.get("lower") or limit.get("upper"))


def _lacks_bounds(joint: Any, mimics: bool) -> bool:
    follows = mimics and joint.find("mimic") is not None
    return joint.get("type") in ("revolute", "prismatic") and not follows and not _has_bounds(joint.find("limit"))


def _shape(element: Any) -> Shape:
    solid = next((child for child in element.iterfind("geometry/*") if isinstance(child.tag, str)), None)
    if solid is None:
        raise JaxikError("it has no <geometry>")
    if solid.tag == "mesh":
        if not solid.get("filename"):
            raise JaxikError("its <mesh> has no filename")
        uniform = len(solid.get("scale", "").split()) == 1
        scale = _numbers(solid, "scale", 1) * 3 if uniform else _numbers(solid, "scale", 3, (1.0, 1.0, 1.0))
        return Shape("mesh", scale, *_origin(element), element.tag, solid.get("filename"))
    if solid.tag not in SOLIDS:
        raise unknown("shape", solid.tag, [*SOLIDS, "mesh"])
    size = [x for name, count in SOLIDS[solid.tag].items() for x in _numbers(solid, name, count)]
    if min(size) < 0:
        raise JaxikError(f"its <{solid.tag}> has a negative size")
    return Shape(solid.tag, size, *_origin(element), element.tag)
