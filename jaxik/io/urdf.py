"""Reading URDF."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from jaxik._core.errors import FileError, JaxikError, quoted, unknown
from jaxik.io import files, xml
from jaxik.io.source import Options, XmlSource
from jaxik.model import Joint, Link, Mimic, Model, Shape
from jaxik.model.editing import floats
from jaxik.model.model import from_source
from jaxik.model.parts import SCALAR_KINDS, Floats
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
MOMENTS = {"ixx": (0, 0), "ixy": (0, 1), "ixz": (0, 2), "iyy": (1, 1), "iyz": (1, 2), "izz": (2, 2)}
# A <limit> has one number of each kind, so jaxik keeps those of a planar or floating joint in an element of its own.
VECTOR_LIMITS = "jaxik_limits"
VECTOR_FIELDS = {"lower": "lower", "upper": "upper", "velocity": "max_velocity", "effort": "max_effort"}
# What bears on kinematics, limits, inertia or collision and has no place in a model: paths from the root, and words.
UNUSED = {
    "joint/limit[@acceleration]": "acceleration limits",
    "joint/limit[@deceleration]": "deceleration limits",
    "joint/limit[@jerk]": "jerk limits",
    "joint[@type='planar']/mimic": "mimics on planar joints",
    "joint[@type='floating']/mimic": "mimics on floating joints",
    "joint[@type='spherical']/mimic": "mimics on spherical joints",
    "joint[@type='planar']/limit": "the <limit> of planar joints",
    "joint[@type='floating']/limit": "the <limit> of floating joints",
    "joint[@type='spherical']/limit": "the <limit> of spherical joints",
    "link/inertial[2]": "a link's second <inertial>",
    "link/self_collision_checking": "<self_collision_checking>",
    "gazebo/joint": "joints inside <gazebo>",
}
# Simulators' own elements under <robot> that close loops or filter collisions.
UNUSED_TAGS = (
    "constraint",
    "loop_joint",
    "loop",
    "drake:joint",
    "drake:ball_constraint",
    "drake:collision_filter_group",
)

Origin = tuple[Floats, Floats]


def read(robot: Element, source: XmlSource, path: files.PathLike, options: Options) -> Model:
    """The model of a <robot> element, with its joints in the file's order wherever that puts parents first."""
    with files.blame(path, xml.line(robot)):
        if robot.tag != "robot":
            raise JaxikError(f"a URDF starts with <robot> and an MJCF with <mujoco>, but this has <{robot.tag}>")
        if macro := next((child.tag for child in xml.tags(robot) if child.tag.startswith("xacro:")), None):
            raise JaxikError(f"<{macro}> is an unexpanded macro; end the file's name in .xacro to have it expanded")
        bodies = _by_name(robot, "link", path)
        joints = _by_name(robot, "joint", path)
        if not bodies:
            raise JaxikError("the robot has no <link>; it needs at least one")

    faults: dict[str, list[str]] = {}  # by what was left out, each place and cause
    carriers: dict[str, tuple[str | None, Joint | None, Origin]] = {}
    softer = []
    for name, element in joints.items():
        with files.blame(path, xml.line(element), f'joint "{name}"'):
            parent, child = (_end(element, role, bodies) for role in ("parent", "child"))
            if child in carriers and (rival := carriers[child][1]):
                raise JaxikError(f'link "{child}" is already the child of "{rival.name}"; URDF cannot close a loop')
            joint = _joint(element, joints if options.mimics else None, faults)
            soft = _softened(element, joint, faults)
            softer += [name] * (soft != joint)
            carriers[child] = parent, soft if options.soft_limits else joint, _origin(element)
    roots = [name for name in bodies if name not in carriers]
    if len(roots) > 1:
        message = f"the links {quoted(roots)} have no parent, but only one may; join or remove the others"
        raise FileError(message, path, xml.line(bodies[roots[1]]))

    links = []
    for name in [*roots, *carriers]:
        with files.blame(path, xml.line(bodies[name]), f'link "{name}"'):
            above, carrier, (pos, quat) = carriers.get(name, (None, None, _origin(None)))
            mass, com, inertia = _inertial(bodies[name], faults)
            links.append(Link(name, above, carrier, pos, quat, mass, com, _shapes(bodies[name], faults), inertia))
    if softer and not options.soft_limits:
        note = f"soft limits: {quoted(softer)} have narrower ones; --soft-limits or soft_limits=True takes them"
        source = dataclasses.replace(source, notes=(note,))
    with files.blame(path):
        model = from_source(source, links, robot.get("name") or Path(path).stem)
    files.warn_of(path, list(_remarks(robot, model, faults)))
    return model


def _remarks(robot: Element, model: Model, faults: Mapping[str, list[str]]) -> Iterator[str]:
    """All that the model does not have as the file says it."""
    for what, places in faults.items():
        yield f"{len(places)} {what} were left out, the first on {places[0]}"
    needy = [joint for joint in robot.iterfind("joint") if joint.get("type") in ("revolute", "prismatic")]
    independent = [joint for joint in needy if joint.attrib["name"] in model.topology.slots]
    if unbounded := [joint.attrib["name"] for joint in independent if _bounds(joint.find("limit")) is None]:
        yield f"the joints {quoted(unbounded)} have no lower and upper limit, so they are unbounded"
    unused = [(words, found) for where, words in UNUSED.items() if (found := robot.find(where)) is not None]
    unused += {child.tag: (f"<{child.tag}>", child) for child in reversed(robot) if child.tag in UNUSED_TAGS}.values()
    if unused:
        yield "jaxik does not use " + ", ".join(f"{words} (line {xml.line(found)})" for words, found in unused)


@contextlib.contextmanager
def _optional(faults: dict[str, list[str]], what: str, element: Element | None) -> Iterator[None]:
    """Note a fault in something that kinematics can do without, and go on."""
    try:
        yield
    except JaxikError as error:
        faults.setdefault(what, []).append(f"line {None if element is None else xml.line(element)}: {error}")


def _origin(element: Element | None) -> Origin:
    """The position and quaternion in an element's <origin>."""
    found = None if element is None else element.find("origin")
    rpy = _numbers(found, "rpy", 3, (0.0, 0.0, 0.0))
    quat = floats(rotations.from_rpy(rpy) if any(rpy) else rotations.IDENTITY)
    if found is not None and "quat_xyzw" in found.attrib:
        x, y, z, w = _numbers(found, "quat_xyzw", 4)
        quat = (w, x, y, z)
    return _numbers(found, "xyz", 3, (0.0, 0.0, 0.0)), quat


def _inertial(link: Element, faults: dict[str, list[str]]) -> tuple[float, Floats, np.ndarray]:
    """A <link>'s mass, centre of mass, and inertia R I R^T, where the file gives I in axes that are turned by R."""
    (mass,) = _numbers(link.find("inertial/mass"), "value", 1, (0.0,))
    inertia = np.zeros((3, 3))
    if (element := link.find("inertial/inertia")) is not None:
        with _optional(faults, "inertias", element), np.errstate(all="ignore"):
            given = np.zeros((3, 3))
            for name, (i, j) in MOMENTS.items():
                given[i, j] = given[j, i] = _numbers(element, name, 1, (0.0,))[0]
            turn = np.asarray(rotations.to_matrix(rotations.normalize(_origin(link.find("inertial"))[1])))
            if not np.isfinite(turned := turn @ given @ turn.T).all():
                raise JaxikError("it is not finite in the link's axes")
            inertia = turned
    return mass, _numbers(link.find("inertial/origin"), "xyz", 3, (0.0, 0.0, 0.0)), inertia


def _shapes(link: Element, faults: dict[str, list[str]]) -> list[Shape]:
    """A <link>'s solids. Faulty ones are skipped, and noted in `faults` where collision checks would miss them."""
    shapes = []
    for element in (child for child in link if child.tag in ("visual", "collision")):
        solids = [solid for geometry in element.iterfind("geometry") for solid in xml.tags(geometry)]
        for solid in solids or [element]:
            with _optional(faults if element.tag == "collision" else {}, "collision shapes", element):
                if not solids:
                    raise JaxikError("it has no <geometry>")
                shapes.append(_shape(element, solid))
    return shapes


def _numbers(
    element: Element | None, name: str, count: int, default: Floats | None = None, *, finite: bool = True
) -> Floats:
    """The numbers in an attribute; `default` where it, or the element, is absent or empty."""
    text = "" if element is None else element.get(name, "").strip()
    if element is None or (not text and default is not None):
        return default or ()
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


def _by_name(robot: Element, tag: str, path: files.PathLike) -> dict[str, Element]:
    found: dict[str, Element] = {}
    for element in robot.iterfind(tag):
        if not (name := element.get("name")):
            raise FileError(f"this <{tag}> needs a name", path, xml.line(element))
        if name in found:
            message = f'duplicate {tag} "{name}", also on line {xml.line(found[name])}; rename one'
            raise FileError(message, path, xml.line(element))
        found[name] = element
        files.check_count(len(found), files.MAX_LINKS, f"{tag}s")
    return found


def _end(joint: Element, role: str, bodies: Mapping[str, Element]) -> str:
    element = joint.find(role)
    if element is None or "link" not in element.attrib:
        raise JaxikError(f'it needs a <{role} link="...">')
    if (name := element.attrib["link"]) not in bodies:
        raise unknown("link", name, bodies)
    return name


def _joint(element: Element, sources: Mapping[str, Element] | None, faults: dict[str, list[str]]) -> Joint:
    """The joint of a <joint>, which may mimic one of `sources`."""
    name = element.attrib["name"]
    kind = JOINT_TYPES.get(element.get("type", "").strip())
    if kind is None:
        raise unknown("joint type", element.get("type", ""), JOINT_TYPES)
    if kind in ("fixed", "free", "ball"):
        return _with_vector_limits(element, Joint(name, kind))
    axis = _numbers(element.find("axis"), "xyz", 3, (1.0, 0.0, 0.0))
    if kind == "planar":
        return _with_vector_limits(element, Joint(name, kind, axis))

    limit = element.find("limit")
    lower, upper = (kind != "continuous" and _bounds(limit)) or (-math.inf, math.inf)
    velocity = _rate(limit, "velocity")
    effort = math.inf
    with _optional(faults, "effort limits", limit):
        effort = _rate(limit, "effort")
    return Joint(name, kind, axis, lower, upper, velocity, mimic=_mimic(element, sources), max_effort=effort)


def _bounds(limit: Element | None, names: tuple[str, str] = ("lower", "upper")) -> tuple[float, float] | None:
    """The range that an element gives, if any. Bullet's exporters write 0 to -1 for none."""
    if limit is None or not any(map(limit.get, names)):
        return None
    given = [_numbers(limit, name, 1, (0.0,), finite=False)[0] for name in names]
    lower, upper = (math.copysign(math.inf, bound) if abs(bound) >= NO_BOUND else bound for bound in given)
    return None if (lower, upper) == (0, -1) else (lower, upper)


def _rate(limit: Element | None, name: str) -> float:
    """A limit of velocity or effort. Exporters write 0 or -1 where none was given."""
    (value,) = _numbers(limit, name, 1, (0.0,), finite=False)
    return value if value > 0 else math.inf


def _softened(element: Element, joint: Joint, faults: dict[str, list[str]]) -> Joint:
    """The joint within both its own limits and its soft ones, as MoveIt takes them. Two zeros stand for none."""
    safety = element.find("safety_controller")
    with _optional(faults, "soft limits", safety):
        soft = _bounds(safety, ("soft_lower_limit", "soft_upper_limit"))
        if soft and any(soft) and joint.kind in ("revolute", "prismatic"):
            lower = max(soft[0], *joint.lower)
            upper = min(soft[1], *joint.upper)
            if lower > upper:
                raise JaxikError("they leave the joint no range")
            return dataclasses.replace(joint, lower=(lower,), upper=(upper,))
    return joint


def _with_vector_limits(element: Element, joint: Joint) -> Joint:
    """The joint with the limits for each of its coordinates that `save` wrote, if it did."""
    if (found := element.find(VECTOR_LIMITS)) is None:
        return joint
    if found.get("version") != "1":
        raise JaxikError(f'<{VECTOR_LIMITS}> is read in version="1"; a later version needs a later jaxik')
    defaults = {name: getattr(joint, field) for name, field in VECTOR_FIELDS.items()}
    lower, upper, velocity, effort = (_numbers(found, name, len(x), x, finite=False) for name, x in defaults.items())
    return Joint(joint.name, joint.kind, joint.axis, lower, upper, velocity, max_effort=effort)


def _mimic(joint: Element, sources: Mapping[str, Element] | None) -> Mimic | None:
    element = joint.find("mimic")
    if element is None or sources is None:
        return None
    source = element.get("joint", "")
    if source not in sources or sources[source].get("type") == "fixed":
        cause = f'"{source}" is fixed' if source in sources else f"there is {unknown('joint', source, sources)}"
        raise JaxikError(f"it is a mimic, but {cause} (to ignore all mimics, pass mimics=False or --no-mimics)")
    return Mimic(source, _numbers(element, "multiplier", 1, (1.0,))[0], _numbers(element, "offset", 1, (0.0,))[0])


def _shape(element: Element, solid: Element) -> Shape:
    if solid.tag == "mesh":
        if not solid.get("filename"):
            raise JaxikError("its <mesh> has no filename")
        uniform = len(solid.get("scale", "").split()) == 1
        scale = _numbers(solid, "scale", 1) * 3 if uniform else _numbers(solid, "scale", 3, (1.0, 1.0, 1.0))
        return Shape("mesh", scale, *_origin(element), element.tag, solid.get("filename"))
    kind = solid.tag.removeprefix("drake:")
    if kind not in SOLIDS:
        raise unknown("shape", solid.tag, [*SOLIDS, "mesh"])
    size = [x for name, count in SOLIDS[kind].items() for x in _numbers(solid, name, count)]
    if min(size) < 0:
        raise JaxikError(f"its <{solid.tag}> has a negative size")
    return Shape(kind, size, *_origin(element), element.tag)
