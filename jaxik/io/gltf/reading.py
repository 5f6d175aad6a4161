"""A clip from a glTF."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from jaxik._core.errors import JaxikError, quoted, unknown
from jaxik.io import files, scales, skeleton
from jaxik.io.gltf import channels
from jaxik.io.gltf.document import Document, field
from jaxik.io.gltf.rig import Rig
from jaxik.io.naming import distinct
from jaxik.io.space import Space
from jaxik.model import Model
from jaxik.model.clip import CUBIC, LINEAR, Clip, Curves
from jaxik.model.source import Source
from jaxik.spatial import Pose, rotations


@dataclasses.dataclass(frozen=True)
class GltfSource(Source):
    """What writing a clip back needs: the whole file, and how it was loaded."""

    document: Document
    space: Space


def animations(document: Document) -> list[str]:
    """The names of a file's animations; one without a name is `animation_<index>`."""
    names = [field(each, "name", str, "") or f"animation_{i}" for i, each in enumerate(document.all("animations"))]
    return distinct(names)


def read(path: files.PathLike, space: Space, animation: str | int | None) -> Clip:
    """One animation, keyed at all the times that any of its channels is. Without any, one key of the rest pose."""
    document = Document(path)
    rig = Rig(document)
    names = animations(document)
    if isinstance(animation, str) and animation not in names:
        raise unknown("animation", animation, names)
    index = names.index(animation) if isinstance(animation, str) else animation or 0
    if animation is not None and index not in range(len(names)):
        raise JaxikError(f"there is no animation {index}; the file has {len(names)}, counted from 0")
    chosen = document.all("animations")[index] if names else {}
    keyed = rig.keyed(chosen)
    others = [channels.pointer(each) for each in field(chosen, "channels", list, []) if not channels.target(each)]
    if moving := [x for x in others if re.match(r"/nodes/\w+/(translation|rotation|scale|(global)?[mM]atrix)", x)]:
        files.warn(
            path, f"the channels for {quoted(moving)} are not used; animate a whole translation, rotation or scale"
        )
    times = np.unique(np.concatenate([channel.times for channel in keyed.values()] or [np.zeros(1)]))
    skeleton.check_size(3 * len(times), len(rig.nodes))

    # Each key has three Bezier points if any channel is cubic. What follows is linear, and treats them alike.
    cubic = {aim: channel for aim, channel in keyed.items() if channel.kind == CUBIC and aim[1] != "scale"}
    pos, quat, scale = (rig.tracks(keyed, part, times) for part in channels.WIDTHS)
    stretches = scales.stretches(rig.parents, quat, scale)
    points = {"translation": pos, "rotation": skeleton.continuous(quat)}
    points = {part: x[:, None].repeat(3 if cubic else 1, 1) for part, x in points.items()}
    for (node, part), channel in cubic.items():
        points[part][:, :, rig.nodes.index(node)] = channel.control_points(times)
    local = Pose(np.einsum("tbij,tpbj->tpbi", stretches, points["translation"]), points["rotation"])

    at_rest = scales.stretches(rig.parents, rig.rest["rotation"], rig.rest["scale"])
    rest = Pose(np.einsum("bij,bj->bi", at_rest, rig.rest["translation"]), rig.rest["rotation"])
    travel = _travel(document, rig) * abs(at_rest).max((1, 2)) * space.scale
    rest = space.entered(rest, rig.parents)
    local = space.entered(local, rig.parents)
    uneven = scales.uneven([bone.name for bone in rig.bones], rig.rest["scale"])
    source = GltfSource(document, space, skeleton_up=space.customary_up, uneven=uneven)
    model, controls = skeleton.build(rig.bones, rest, local, travel, source)

    q = controls[:, controls.shape[1] // 2].copy()
    quats = model.topology.quaternions[0]
    q[:, quats] = rotations.normalize(q[:, quats])
    kinds = _kinds(model, rig, keyed)
    curves = Curves(kinds, controls - q[:, None] if cubic else None) if (kinds != LINEAR).any() else None
    return Clip(model, times, q, names[index] if names else Path(path).stem, curves)


def _travel(document: Document, rig: Rig) -> np.ndarray:
    """How far each bone's translation varies over all animations."""
    lowest, highest = np.full((2, len(rig.nodes), 3), [[[np.inf]], [[-np.inf]]])
    files.check_count(len(document.all("animations")), files.MAX_INCLUDES, "animations")
    for animation in document.all("animations") or [{}]:
        keyed = rig.keyed(animation, "translation")
        low, high = np.array([rig.rest["translation"]] * 2)
        for i, node in enumerate(rig.nodes if keyed else ()):
            if channel := keyed.get((node, "translation")):
                low[i] = channel.values.min(0)
                high[i] = channel.values.max(0)
        lowest = np.minimum(lowest, low)
        highest = np.maximum(highest, high)
    return (highest - lowest).max(-1)


def _kinds(model: Model, rig: Rig, keyed: dict[tuple[int, str], channels.Channel]) -> np.ndarray:
    """The interpolation of each coordinate."""
    kinds = np.full(model.nq, LINEAR)
    for slot in model.topology.slots.values():
        for part, span in ("translation", slot.q[:-4]), ("rotation", slot.q[-4:]):
            if channel := keyed.get((rig.nodes[slot.frame], part)):
                kinds[span] = channel.kind
    return kinds
