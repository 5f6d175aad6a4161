"""A clip into a glTF: the one that it came from, or a new one with only a skeleton."""

import contextlib
import copy
import mimetypes
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxik._core.errors import JaxikError, quoted
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.io import files, scales, skeleton
from jaxik.io.gltf import channels
from jaxik.io.gltf.document import FLOAT, TYPES, Document, field, packed, pick
from jaxik.io.gltf.reading import GltfSource, animations
from jaxik.io.gltf.rig import Rig
from jaxik.io.naming import distinct
from jaxik.io.space import Space
from jaxik.model import Model
from jaxik.model.clip import CUBIC, LINEAR, Clip, curves_of
from jaxik.model.topology import children_of
from jaxik.spatial import Pose, rotations

# How the images that glTF and its extensions allow begin. Their names may mislead, and Python knows not all of them.
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/webp": rb"RIFF....WEBP",
    "image/ktx2": rb"\xabKTX 20",
    "image/avif": rb"....ftypavi[fs]",
    "image/vnd-ms.dds": rb"DDS ",
}


class _Draft:
    """A description, and the one buffer that all its data is gathered in."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.json = description
        self.buffer = bytearray()
        self._inputs: dict[bytes, int] = {}

    def append(self, kind: str, item: dict[str, Any]) -> int:
        self.json[kind] = [*field(self.json, kind, list, []), item]
        return len(self.json[kind]) - 1

    def store(self, content: bytes) -> int:
        """Add bytes to the buffer, and give their offset."""
        self.buffer += bytes(-len(self.buffer) % 4) + content
        return len(self.buffer) - len(content)

    def view(self, content: bytes) -> int:
        return self.append("bufferViews", {"buffer": 0, "byteOffset": self.store(content), "byteLength": len(content)})

    def accessor(self, values: np.ndarray) -> int:
        values = values.astype("<f4")
        accessor = {"componentType": FLOAT, "count": len(values), "type": TYPES[values.shape[1]]}
        bounds = {"min": values.min(0).tolist(), "max": values.max(0).tolist()} if values.shape[1] == 1 else {}
        return self.append("accessors", {"bufferView": self.view(values.tobytes()), **accessor, **bounds})

    def sampler(self, channel: channels.Channel) -> dict[str, Any]:
        """Store a channel, with its quaternions as xyzw. Channels with the same times share them."""
        if (key := channel.times.tobytes()) not in self._inputs:
            self._inputs[key] = self.accessor(channel.times[:, None])
        values = channel.values
        if channel.slopes is not None:
            values = np.stack([channel.slopes[:, 0], values, channel.slopes[:, 1]], 1).reshape(-1, values.shape[1])
        output = self.accessor(np.roll(values, -1, 1) if values.shape[1] == 4 else values)
        return {"input": self._inputs[key], "output": output, "interpolation": [*channels.INTERPOLATIONS][channel.kind]}


def write(clip: Clip, path: files.PathLike, space: Space) -> None:
    """Write one self-contained file. The clip takes the place of the animation of its name, or else is added."""
    tree = clip.model.topology
    clip = skeleton.finely_keyed(clip, evenly=False)
    times = np.asarray(clip.times, float)
    times = (times - min(times[0], 0)).astype(np.float32).astype(float)
    skeleton.check_size(3 * len(times), len(tree.frames) + 1)  # as the reader counts, with the armature's node
    if not (np.diff(times) > 0).all() or not np.isfinite(times).all():
        raise JaxikError("glTF's float32 cannot tell these times apart; start them from zero")
    rest, local = skeleton.local_poses(clip.model, clip.q)
    parents = tree.parents.tolist()
    points = space.left(_control_points(clip, local), parents)
    if isinstance(tree.source, GltfSource):
        draft = _copied(tree.source.document, path)
        animation, nodes, points = _emptied(draft, tree.source.document, clip, points)
    else:
        draft = _skeleton(clip.model, space.left(rest, parents))
        animation = {"name": clip.name, "channels": [], "samplers": []}
        nodes = dict(enumerate(range(len(parents))))
        draft.append("animations", animation)

    curves = curves_of(clip)
    for frame, node in nodes.items():
        kinds = np.full(7, LINEAR)
        if curves and frame in tree.drives and len(times) > 1:
            kinds = np.asarray(curves.kinds, int)[tree.drives[frame][0].q]
        tracks = {
            "translation": _channel(
                kinds[0] if tree.kinds[frame] == "free" else LINEAR, times, points.pos[:, :, frame]
            ),
            "rotation": _channel(kinds[-1], times, points.quat[:, :, frame]),
        }
        for part, channel in tracks.items():
            target = {"node": node, "path": part}
            animation["channels"].append({"sampler": len(animation["samplers"]), "target": target})
            animation["samplers"].append(draft.sampler(channel))
    content = packed(draft.json, bytes(draft.buffer), Path(path).suffix.lower() == ".glb")
    files.check_count(len(content), files.MAX_MOTION_BYTES, "bytes")
    files.write(path, content)


def _channel(kind: int, times: np.ndarray, points: AnyArray) -> channels.Channel:
    """The channel of Bezier `points` (keys, 3, width). A cubic's slope is 3 (handle - key) / step, to each side."""
    before, at, after = np.moveaxis(np.asarray(points), 1, 0)
    turns = at.shape[1] == 4
    if kind != CUBIC:
        return channels.Channel(kind, times, skeleton.continuous(rotations.normalize(at)) if turns else at)
    steps = np.diff(times, prepend=times[0] - 1, append=times[-1] + 1)[:, None]
    slopes = np.stack([3 * (at - before) / steps[:-1], 3 * (after - at) / steps[1:]], 1)
    curve = channels.Channel(CUBIC, times, at, slopes)
    return channels.with_unit_keys(curve) if turns else curve


def _control_points(clip: Clip, local: Pose) -> Pose:
    """The local poses (keys, 3, frames) before, at and after each key."""
    pos = local.pos[:, None].repeat(3, 1)
    quat = local.quat[:, None].repeat(3, 1)
    curves = curves_of(clip)
    if curves and curves.handles is not None:
        origins = skeleton.origins(clip.model)
        for _, frame, span, _ in clip.model.topology.slots.values():
            origin = origins.quat[frame]
            handles = np.asarray(curves.handles, float)[..., span]
            quat[:, :, frame] += rotations.multiply(origin, handles[..., -4:])
            pos[:, :, frame] += rotations.rotate(origin, handles[..., :3]) if len(span) == 7 else 0
    return Pose(pos, quat)


def _copied(document: Document, path: files.PathLike) -> _Draft:
    """All of a document, with its buffers joined and its images taken in, so that it can go to any folder."""
    draft = _Draft(copy.deepcopy(document.json))
    starts = [draft.store(buffer) for buffer in document.buffers]
    for view in field(draft.json, "bufferViews", list, []):
        if any("meshopt" in name for name in field(view, "extensions", dict, {})):
            raise JaxikError("the clip's file is compressed with meshopt; export that without compression")
        pick(draft.json, "buffers", index := field(view, "buffer", int))
        view.update(buffer=0, byteOffset=starts[index] + field(view, "byteOffset", int, 0))
    missing = []
    for image in field(draft.json, "images", list, []):
        if (uri := field(image, "uri", str, "")) and not uri.startswith("data:"):
            with contextlib.suppress(JaxikError):
                content = document.resource(uri)
                known = (name for name, start in _IMAGE_TYPES.items() if re.match(start, content, re.DOTALL))
                kind = next(known, None) or image.get("mimeType") or mimetypes.guess_type(uri)[0]
                image.update(bufferView=draft.view(content), mimeType=kind or "application/octet-stream")
                del image["uri"]
            missing += [uri] if "uri" in image else []
    if missing:
        files.warn(path, f"the images {quoted(missing)} were not in the clip's folder, so they are only linked")
    return draft


def _emptied(
    draft: _Draft, document: Document, clip: Clip, points: Pose
) -> tuple[dict[str, Any], dict[int, int], Pose]:
    """Clear the clip's animation of what the clip replaces; scales and morph weights stay.

    Returns:
        That animation, the node of each frame to animate, and `points` under the file's scales and mirrors.
    """
    rig = Rig(document)
    tree = clip.model.topology
    names = animations(document)
    frames = [tree.index(bone.name) for bone in rig.bones]
    if [tree.parents[frame] for frame in frames] != [-1 if p < 0 else frames[p] for p in rig.parents]:
        raise JaxikError(
            "the model's tree is no longer that of its file; rebuild it with Model.from_links(model.links)"
        )
    index = names.index(clip.name) if clip.name in names else draft.append("animations", {"name": clip.name})
    animation = draft.json["animations"][index]
    scale = rig.tracks(rig.keyed(animation, "scale"), "scale", np.asarray(clip.times, float))
    pos = np.array(points.pos)
    quat = np.array(points.quat)
    stretches = scales.stretches(rig.parents, quat[:, 1, frames], scale)
    pos[:, :, frames] = np.einsum("tbij,tpbj->tpbi", np.linalg.pinv(stretches), pos[:, :, frames])

    kept = [c for c in field(animation, "channels", list, []) if (channels.target(c) or (0, "scale"))[1] == "scale"]
    animation["samplers"] = [pick(animation, "samplers", field(channel, "sampler", int)) for channel in kept]
    animation["channels"] = [channel | {"sampler": i} for i, channel in enumerate(kept)]
    nodes = {}
    for i, (frame, node) in enumerate(zip(frames, rig.nodes, strict=True)):
        if rig.bones[i].movable or not _at_rest(rig, i, pos[:, 1, frame], quat[:, 1, frame]):
            nodes[frame] = node
            if draft.json["nodes"][node].pop("matrix", None):  # an animated node may not have one
                draft.json["nodes"][node] |= _transform(*(x[i] * rig.signs[part][i] for part, x in rig.rest.items()))
    pos[:, :, frames] *= rig.signs["translation"]
    quat[:, :, frames] *= rig.signs["rotation"]
    return animation, nodes, Pose(pos, quat)


def _at_rest(rig: Rig, bone: int, pos: np.ndarray, quat: np.ndarray) -> bool:
    turned = rotations.multiply(rotations.inverse(rig.rest["rotation"][bone]), quat)[:, 1:]
    return np.allclose(pos, rig.rest["translation"][bone]) and np.allclose(turned, 0)


def _skeleton(model: Model, rest: Pose) -> _Draft:
    """A node for each frame, and a skin of them all, which makes importers build an armature."""
    parents = model.topology.parents.tolist()
    children = children_of(parents)
    nodes = [{"name": name, **_transform(pose.pos, pose.quat)} for name, pose in zip(model.frames, rest, strict=True)]
    nodes += [{"name": distinct([*model.frames, "armature"])[-1]}]
    for node, own in zip(nodes, children, strict=True):
        node.update({"children": own} if own else {})
    scenes = [{"nodes": [len(parents)]}]
    draft = _Draft({"asset": {"version": "2.0", "generator": "jaxik"}, "scene": 0, "scenes": scenes, "nodes": nodes})
    unbind = np.array([pose.inverse().matrix().T.ravel() for pose in skeleton.world_poses(rest, parents)])
    draft.append("skins", {"joints": list(range(len(parents))), "inverseBindMatrices": draft.accessor(unbind)})
    return draft


def _transform(pos: AnyArray, quat: AnyArray, scale: ArrayLike = (1, 1, 1)) -> dict[str, Any]:
    return {"translation": pos.tolist(), "rotation": np.roll(quat, -1).tolist(), "scale": np.asarray(scale).tolist()}
