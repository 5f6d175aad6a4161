"""Changes to a list of links, from which `Model`'s methods make new models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.polynomial.polynomial import polyval

from jaxik._core.errors import JaxikError
from jaxik.model.parts import Joint, Link
from jaxik.model.topology import Topology
from jaxik.spatial import Pose, rotations


def placed(link: Link, origin: Pose) -> Link:
    """`link` with another origin."""
    return replace(link, pos=origin.pos, quat=origin.quat)


def locked(tree: Topology, links: Sequence[Link], joints: Sequence[str], q: np.ndarray) -> list[Link]:
    """`links` with `joints`, and the joints that mimic them, fixed at their values in `q`."""
    result = list(links)
    for frame, (slot, law) in tree.drives.items():
        link = links[frame]
        if link.joint and slot.joint.name in joints:
            moved = Pose(link.pos, link.quat) @ _motion(link.joint.kind, tree.axes[frame], polyval(q[slot.q], law))
            result[frame] = replace(placed(link, moved), joint=Joint(link.joint.name, "fixed"))
    return result


def _motion(kind: str, axes: np.ndarray, value: np.ndarray) -> Pose:
    match kind:
        case "prismatic":
            return Pose(value * axes[2])
        case "planar":
            return Pose(value[:2] @ axes[:2], rotations.about(axes[2], value[2]))
        case "swing":
            return Pose(quat=rotations.exp(value @ axes[:2]))
        case "ball":
            return Pose(quat=rotations.normalize(value))
        case "free":
            return Pose(value[:3], rotations.normalize(value[3:]))
    return Pose(quat=rotations.about(axes[2], value[0]))


def floating(links: Sequence[Link], joint: str) -> list[Link]:
    """`links` on a free joint: the root's own if it is the only one and rests at the origin, else a new link's."""
    root, *others = [link for link in links if link.parent is None]
    if not others and root.joint and root.joint.kind == "free":
        raise JaxikError(f'the base already floats, on joint "{root.joint.name}"')
    free = Joint(joint, "free")
    if not others and root.joint is None and not any(root.pos) and not any(root.quat[1:]):
        return [replace(root, joint=free), *links[1:]]
    return [Link(joint, joint=free), *(replace(link, parent=link.parent or joint) for link in links)]


def mounted(links: Sequence[Link], parent: str | None, origin: Pose, prefix: str) -> list[Link]:
    """`links` renamed with `prefix`, with their world at `origin` in the link `parent`."""
    result = []
    for link in links:
        joint = link.joint and replace(link.joint, name=prefix + link.joint.name)
        if joint and joint.mimic:
            joint = replace(joint, mimic=replace(joint.mimic, source=prefix + joint.mimic.source))
        link = replace(link, name=prefix + link.name, joint=joint)
        if link.parent is None:
            result.append(replace(placed(link, origin @ Pose(link.pos, link.quat)), parent=parent))
        else:
            result.append(replace(link, parent=prefix + link.parent))
    return result


def from_dh(columns: Mapping[str, object], kinds: str | None, modified: bool) -> list[Link]:
    """The links `base`, `link1` to `linkN` and `tool` of a table of Denavit-Hartenberg parameters."""
    try:
        table = np.broadcast_arrays(*(np.atleast_1d(np.asarray(column, float)) for column in columns.values()))
    except ValueError:
        raise JaxikError(f"give {', '.join(columns)} one number for each joint, or one for all") from None
    kinds = "R" * len(table[0]) if kinds is None else kinds.upper()
    if len(kinds) != len(table[0]) or set(kinds) - set("RP"):
        raise JaxikError(f'kinds needs an "R" or a "P" for each of the {len(table[0])} joints, not "{kinds}"')
    links = [Link("base")]
    behind = Pose()
    for i, (kind, a, alpha, d, theta, *limits) in enumerate(zip(kinds, *table, strict=True), 1):
        along_x = Pose([a, 0, 0], rotations.about([1, 0, 0], alpha))
        along_z = Pose([0, 0, d], rotations.about([0, 0, 1], theta))
        origin, behind = (along_x @ along_z, behind) if modified else (behind @ along_z, along_x)
        joint = Joint(f"joint{i}", "revolute" if kind == "R" else "prismatic", (0, 0, 1), *limits)
        links.append(placed(Link(f"link{i}", links[-1].name, joint), origin))
    return [*links, placed(Link("tool", links[-1].name), behind)]
