"""SRDF, MoveIt's companion to a URDF: which links need no collision check, groups of joints, and named states."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from jaxik._core.errors import FileError, JaxikError, JaxikWarning, quoted, unknown
from jaxik._core.typing import AnyArray
from jaxik.io import files, robot_files, xml
from jaxik.io.source import XmlSource
from jaxik.model import Model
from jaxik.model.contacts import ContactFilter, IgnoredPairs
from jaxik.model.parts import Floats
from jaxik.model.topology import Topology

# What bears on kinematics, inertia or collision and is not read. The last two are Pinocchio's and Tesseract's.
_UNUSED = ("link_sphere_approximation", "joint_property", "rotor_params", "collision_margins")


class Group(NamedTuple):
    """A group as its file lists it. Each of `chains` is a base link and a tip link, and `groups` are subgroups."""

    joints: tuple[str, ...]
    links: tuple[str, ...]
    chains: tuple[tuple[str, str], ...]
    groups: tuple[str, ...]


class Srdf(IgnoredPairs):
    """The list of the pairs of links whose collisions an SRDF disables, with the rest of that file.

    Pass it itself, or a sum of it and other lists, as `Body.from_model(model, ignore=...)`: a copy of its pairs lacks
    the links whose collisions are disabled by default.

    Attributes:
        groups: By name.
        states: By group and then by name, the numbers [rad or m] for each joint.
        end_effectors: By name, the link that each is mounted on.
        passive_joints: Those that no motor drives.
    """

    def __init__(self, robot: Element) -> None:
        disabled = _pairs(robot, "disable_collisions", "link1", "link2")
        never = set(map(frozenset, disabled))
        enabled = [x for x in _pairs(robot, "enable_collisions", "link1", "link2") if frozenset(x) not in never]
        isolated = _names(robot, "disable_default_collisions", "link")
        super().__init__(disabled, ContactFilter(enabled=tuple(enabled), isolated=isolated))
        self.groups = {
            _attribute(group, "name"): Group(
                _names(group, "joint"),
                _names(group, "link"),
                _pairs(group, "chain", "base_link", "tip_link"),
                _names(group, "group"),
            )
            for group in robot.iterfind("group")
        }
        self.states: dict[str, dict[str, dict[str, Floats]]] = {}
        for state in robot.iterfind("group_state"):
            values = {_attribute(joint, "name"): _value(joint) for joint in state.iterfind("joint")}
            self.states.setdefault(_attribute(state, "group"), {})[_attribute(state, "name")] = values
        self.end_effectors = dict(_pairs(robot, "end_effector", "name", "parent_link"))
        self.passive_joints = _names(robot, "passive_joint") + _names(robot, "group/passive_joint")
        self._virtual = _names(robot, "virtual_joint")

    def joints(self, model: Model, group: str) -> tuple[str, ...]:
        """The model's joints that move a group, for `solve(..., joints=)`: not the fixed, mimic or passive ones.

        As in MoveIt, a link stands for the joint that carries it, and a chain for all between its two links.
        """
        tree = model.topology
        frames = tree.joint_frames
        members: set[int] = set()
        for part in self._parts(group):
            members |= {tree.index(link) for link in part.links}
            for base, tip in part.chains:
                members |= set(tree.lineage([tree.index(base)])) ^ set(tree.lineage([tree.index(tip)]))
            for name in part.joints:
                if name not in frames and name not in self._virtual:
                    raise JaxikError(f'group "{group}": {unknown("joint", name, frames)}')
                members |= {frames[own]} if (own := name if name in frames else _floating(tree)) else set()
        moving = [name for name, slot in tree.slots.items() if slot.frame in members]
        return tuple(name for name in moving if name not in self.passive_joints)

    def configuration(self, model: Model, state: str, group: str | None = None) -> AnyArray:
        """The configuration (nq,) of a named state, with the other joints at `home`.

        Without a `group`, the states of that name in all groups are taken together. Seven numbers for a joint that the
        model lacks are the pose of its floating base, if it has one. Other such joints get a warning.
        """
        if group is not None and group not in self.states:
            raise unknown("group with states", group, self.states)
        searched = list(self.states.values()) if group is None else [self.states[group]]
        if not any(state in states for states in searched):
            raise unknown("state", state, [name for states in searched for name in states])
        values: dict[str, Floats] = {}
        for joint, value in (item for states in searched for item in states.get(state, {}).items()):
            if values.setdefault(joint, value) != value:
                raise JaxikError(f'the states "{state}" of several groups disagree on joint "{joint}"; pass group=')

        tree = model.topology
        known = {link.joint.name for link in tree.links if link.joint}
        base = _floating(tree)
        values = {base if base and name not in known and len(x) == 7 else name: x for name, x in values.items()}
        if strangers := [name for name in values if name not in known]:
            message = f'state "{state}" also sets {quoted(strangers)}, which model "{model.name}" does not have'
            warnings.warn(message, JaxikWarning, stacklevel=2)
        return model.configuration({name: _ordered(tree, name, x) for name, x in values.items() if name in tree.slots})

    def _parts(self, group: str) -> Iterator[Group]:
        """A group and its subgroups, each once."""
        names = [group]
        for name in names:
            if name not in self.groups:
                raise unknown("group", name, self.groups)
            names += [inner for inner in dict.fromkeys(self.groups[name].groups) if inner not in names]
            yield self.groups[name]


def load_srdf(
    path: files.PathLike,
    *,
    args: Mapping[str, object] | None = None,
    packages: Mapping[str, files.PathLike] | None = None,
) -> Srdf:
    """An SRDF, or a `.srdf.xacro` with `args` and `packages` as for `load`.

    As in MoveIt, a pair's `disable_collisions` wins over its `enable_collisions`, and that over a link's
    `disable_default_collisions`.
    """
    with files.blame(path):
        _, robot = robot_files.parsed(path, XmlSource.of("srdf", files.read_text(path), path, packages), args or {})
    if robot.tag != "robot" or robot.find("link") is not None:
        raise _fault(robot, "this is no SRDF, which is a <robot> that lists <group> and <disable_collisions>")
    for element in robot.iter():
        if str(element.tag).startswith("xacro:") or any("${" in x or "$(" in x for x in element.attrib.values()):
            raise _fault(element, f"<{element.tag}> is not expanded; end the file's name in .xacro")
    srdf = Srdf(robot)
    remarks = [f"jaxik does not use <{tag}>" for tag in _UNUSED if robot.find(tag) is not None]
    for name, kind in _pairs(robot, "virtual_joint", "name", "type"):
        cure = "load the model with floating_base=True" if kind == "floating" else "attach the model to such a joint"
        remarks += [f'the {kind} virtual joint "{name}" moves no model by itself ({cure})'] * (kind != "fixed")
    files.warn_of(path, remarks)
    return srdf


def _floating(tree: Topology) -> str | None:
    """The free joint that a model stands on, if it does."""
    return next((name for name, s in tree.slots.items() if s.joint.kind == "free" and tree.parents[s.frame] < 0), None)


def _ordered(tree: Topology, name: str, values: Floats) -> Floats:
    """A joint's numbers as jaxik orders them. An SRDF puts a quaternion's w last."""
    joint = tree.slots[name].joint
    if len(values) != joint.nq:
        raise JaxikError(f'the state gives {len(values)} numbers for {joint.kind} joint "{name}", which has {joint.nq}')
    return (*values[:-4], values[-1], *values[-4:-1]) if joint.nq > joint.nv else values


def _pairs(parent: Element, tag: str, first: str, second: str) -> tuple[tuple[str, str], ...]:
    """Two attributes of each child with this tag."""
    for element in parent.iterfind(tag):
        if not (element.get(first) and element.get(second)):
            raise _fault(element, f"<{tag}> needs both {first} and {second}")
    return tuple(zip(_names(parent, tag, first), _names(parent, tag, second), strict=True))


def _names(parent: Element, tag: str, attribute: str = "name") -> tuple[str, ...]:
    return tuple(_attribute(element, attribute) for element in parent.iterfind(tag))


def _attribute(element: Element, name: str) -> str:
    if not (value := element.get(name, "").strip()):
        raise _fault(element, f'<{element.tag}> needs {name}="..."')
    return value


def _value(joint: Element) -> Floats:
    words = _attribute(joint, "value").split()
    try:
        values = tuple(map(files.number, words))
    except JaxikError as error:
        raise _fault(joint, str(error)) from None
    if not all(map(math.isfinite, values)):
        raise _fault(joint, "a joint's value must be finite")
    return values


def _fault(element: Element, message: str) -> FileError:
    return FileError(message, xml.path(element), xml.line(element))
