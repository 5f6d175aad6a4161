"""A clip into a glTF: the one that it came from, or a new one with only a skeleton."""

import contextlib
import copy
import mimetypes
from pathlib import Path
from typing import Any

import numpy as np

from jaxik._core.errors import JaxikError, quoted
from jaxik.io import files, skeleton
from jaxik.io.gltf import channels
from jaxik.io.gltf.document import FLOAT, TYPES, Document, field, packed, pick
from jaxik.io.gltf.reading import GltfSource, animations
from jaxik.io.gltf.rig import Rig
from jaxik.io.skeleton import Space
from jaxik.model import Model
from jaxik.model.clip import CUBIC, LINEAR, Clip, curves_of
from jaxik.model.topology import children_of
from jaxik.spatial import Pose, rotations


class _Draft:
    """A description, and the one buffer that all its data is gathered in."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.json = description
        self.buffer = bytearray()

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


def write(clip: Clip, path: files.PathLike, space: Space) -> None:
    """Write one self-contained file. The clip takes the place of the animation of its name, or else is added."""
    tree = clip.model.topology
    times = np.asarray(clip.times, float)
    times = times - min(times[0], 0)
    if (np.diff(times.astype(np.float32)) <= 0).any():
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
    keys = draft.accessor(times[:, None])
    steps = np.diff(times, prepend=times[0] - 1, append=times[-1] + 1)[:, None]
    for frame, node in nodes.items():
        kinds = np.full(7, LINEAR)
        if curves and frame in tree.drives:
            kinds = np.asarray(curves.kinds, int)[tree.drives[frame][0].q]
        pos_kind = kinds[0] if tree.kinds[frame] == "free" else LINEAR
        tracks = (
            ("translation", points.pos, pos_kind),
            ("rotation", np.roll(points.quat[:, :, frame], -1, -1), kinds[-1]),
        )
        for part, track, kind in tracks:
            before, at, after = np.moveaxis(track[:, :, frame] if part == "translation" else track, 1, 0)
            if kind == CUBIC:
                at = np.stack([3 * (at - before) / steps[:-1], at, 3 * (after - at) / steps[1:]], 1)
            values = skeleton.continuous(at) if part == "rotation" and kind != CUBIC else at.reshape(-1, at.shape[-1])
            sampler = {
                "input": keys,
                "output": draft.accessor(values),
                "interpolation": [*channels.INTERPOLATIONS][kind],
            }
            animation["channels"].append(
                {"sampler": len(animation["samplers"]), "target": {"node": node, "path": part}}
            )
            animation["samplers"].append(sampler)
    files.write(path, packed(draft.json, bytes(draft.buffer), Path(path).suffix.lower() == ".glb"))


def _control_points(clip: Clip, local: Pose) -> Pose:
    """The local poses (keys, 3, frames) before, at and after each key."""
    pos = local.pos[:, None].repeat(3, 1)
    quat = local.quat[:, None].repeat(3, 1)
    curves = curves_of(clip)
    if curves and curves.handles is not None:
        for _, frame, span, _ in clip.model.topology.slots.values():
            origin = clip.model.geometry.quat[frame]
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
                view = draft.view(document.resource(uri))
                image.update(
                    bufferView=view, mimeType=image.get("mimeType") or mimetypes.guess_type(uri)[0] or "image/png"
                )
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
        That animation, the node of each frame to animate, and `points` with the rig's scales taken out again.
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
    scale = rig.tracks(channels.read(document, animation, "scale"), "scale", np.asarray(clip.times, float))
    pos = points.pos.copy()
    stretches = rig.stretches(points.quat[:, 1, frames], scale)
    pos[:, :, frames] = np.einsum("tbij,tpbj->tpbi", np.linalg.pinv(stretches), pos[:, :, frames])

    kept = [c for c in field(animation, "channels", list, []) if (channels.target(c) or (0, "scale"))[1] == "scale"]
    animation["samplers"] = [pick(animation, "samplers", field(channel, "sampler", int)) for channel in kept]
    animation["channels"] = [channel | {"sampler": i} for i, channel in enumerate(kept)]
    nodes = {}
    for i, (frame, node) in enumerate(zip(frames, rig.nodes, strict=True)):
        if rig.bones[i].movable or not _at_rest(rig, i, pos[:, 1, frame], points.quat[:, 1, frame]):
            nodes[frame] = node
            if draft.json["nodes"][node].pop("matrix", None):  # an animated node may not have one
                draft.json["nodes"][node] |= _transform(*(part[i] for part in rig.rest.values()))
    return animation, nodes, Pose(pos, points.quat)


def _at_rest(rig: Rig, bone: int, pos: np.ndarray, quat: np.ndarray) -> bool:
    turned = rotations.multiply(rotations.inverse(rig.rest["rotation"][bone]), quat)[:, 1:]
    return np.allclose(pos, rig.rest["translation"][bone]) and np.allclose(turned, 0)


def _skeleton(model: Model, rest: Pose) -> _Draft:
    """A node for each frame, and a skin of them all, which makes importers build an armature."""
    parents = model.topology.parents.tolist()
    children = children_of(parents)
    nodes = [{"name": name, **_transform(pose.pos, pose.quat)} for name, pose in zip(model.frames, rest, strict=True)]
    nodes += [{"name": skeleton.distinct([*model.frames, "armature"])[-1]}]
    for node, own in zip(nodes, children, strict=True):
        node.update({"children": own} if own else {})
    scenes = [{"nodes": [len(parents)]}]
    draft = _Draft({"asset": {"version": "2.0", "generator": "jaxik"}, "scene": 0, "scenes": scenes, "nodes": nodes})
    unbind = np.array([pose.inverse().matrix().T.ravel() for pose in skeleton.world_poses(rest, parents)])
    draft.append("skins", {"joints": list(range(len(parents))), "inverseBindMatrices": draft.accessor(unbind)})
    return draft


def _transform(pos: np.ndarray, quat: np.ndarray, scale: Any = (1, 1, 1)) -> dict[str, Any]:
    return {"translation": pos.tolist(), "rotation": np.roll(quat, -1).tolist(), "scale": np.asarray(scale).tolist()}
