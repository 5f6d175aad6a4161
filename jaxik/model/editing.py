"""Changes to a list of links, from which `Model`'s methods make new models."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik._core.typing import ArrayLike
from jaxik.model.parts import AS_DATA, Floats, Joint, Link, Loop, Shape, Tendon
from jaxik.model.ranges import polynomial
from jaxik.model.source import Source
from jaxik.model.topology import Relations, Topology
from jaxik.spatial import Pose, rotations


def floats(values: ArrayLike) -> Floats:
    """Numbers as a part keeps them."""
    refuse_traced(values, "a frame's origin or a keyframe", AS_DATA)
    return tuple(np.ravel(values).tolist())


def placed(link: Link, origin: Pose) -> Link:
    """`link` with another origin."""
    return replace(link, pos=floats(origin.pos), quat=floats(origin.quat))


def values_of(tree: Topology, joints: Sequence[str], q: np.ndarray) -> dict[str, np.ndarray]:
    """The coordinates at `q` (nq,) of `joints`, and of the joints that mimic them."""
    drives = {name: tree.drives[frame] for name, frame in tree.joint_frames.items() if frame in tree.drives}
    return {name: polynomial(law, q[slot.q]) for name, (slot, law) in drives.items() if slot.joint.name in joints}


def locked(tree: Topology, links: Sequence[Link], values: Mapping[str, np.ndarray]) -> list[Link]:
    """`links` with some joints fixed at these `values`."""
    result = list(links)
    for frame, link in enumerate(links):
        if link.joint and link.joint.name in values:
            moved = Pose(link.pos, link.quat) @ motion(link.joint.kind, tree.axes[frame], values[link.joint.name])
            result[frame] = replace(placed(link, moved), joint=Joint(link.joint.name, "fixed"))
    return result


def shortened(tendons: Sequence[Tendon], values: Mapping[str, np.ndarray]) -> tuple[Tendon, ...]:
    """The tendons over the joints that still move, with the share of those fixed at `values` taken off their ranges."""
    result = []
    for tendon in tendons:
        taken = sum(x * values[name].item() for name, x in tendon.joints if name in values)
        if moving := [(name, x) for name, x in tendon.joints if name not in values and x]:
            result.append(Tendon(tendon.name, moving, tendon.lower - taken, tendon.upper - taken))
        elif not tendon.lower - 1e-6 <= taken <= tendon.upper + 1e-6:  # beyond float32's rounding
            warnings.warn(f'tendon "{tendon.name}" is locked outside its range', JaxikWarning, stacklevel=3)
    return tuple(result)


def motion(kind: str, axes: np.ndarray, value: np.ndarray) -> Pose:
    """The pose (...) that a joint with these `axes` (3, 3) adds to its link's origin at `value` (..., n); see `Joint`.

    It is computed with NumPy, in float64 whatever JAX's device has.
    """
    match kind:
        case "prismatic":
            return Pose(value * axes[2])
        case "planar":
            return Pose(value[..., :2] @ axes[:2], rotations.about(axes[2], value[..., 2]))
        case "swing":
            return Pose(quat=rotations.exp(value @ axes[:2]))
        case "ball":
            return Pose(quat=rotations.normalize(value))
        case "free":
            return Pose(value[..., :3], rotations.normalize(value[..., 3:]))
    return Pose(quat=rotations.about(axes[2], value[..., 0]))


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


def joined(mine: Relations, theirs: Relations, prefix: str) -> Relations:
    """The relations of two models, with the names of the second prefixed."""
    loops = [Loop(prefix + loop.frame, prefix + loop.other, loop.weld) for loop in theirs.loops]
    tendons = [
        Tendon(prefix + tendon.name, [(prefix + name, x) for name, x in tendon.joints], tendon.lower, tendon.upper)
        for tendon in theirs.tendons
    ]
    filters = [each.prefixed(prefix) for each in theirs.filters]
    return Relations((*mine.loops, *loops), (*mine.tendons, *tendons), (*mine.filters, *filters))


def located(link: Link, source: Source) -> Link:
    """`link` with the whole path of each mesh, so that they are found from a model of another file too."""

    def absolute(shape: Shape) -> Shape:
        with contextlib.suppress(JaxikError):  # a package that is not found now may be given later
            return replace(shape, mesh=source.locate(shape.mesh).as_posix()) if shape.mesh else shape
        return shape

    return replace(link, shapes=tuple(map(absolute, link.shapes)))


def from_dh(columns: Mapping[str, ArrayLike], kinds: str | None, modified: bool) -> list[Link]:
    """The links `base`, `link1` to `linkN` and `tool` of a table of Denavit-Hartenberg parameters.

    A row is Rz(theta) Tz(d) Tx(a) Rx(alpha), or if `modified`, Rx(alpha) Tx(a) Rz(theta) Tz(d).
    """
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
