"""The nodes that make up a skeleton, and how their scales fold into rigid poses."""

from typing import Any

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik.io import files, skeleton
from jaxik.io.gltf import channels
from jaxik.io.gltf.document import Document, field, pick, vector
from jaxik.io.skeleton import Bone
from jaxik.model.topology import children_of
from jaxik.spatial import rotations


class Rig:
    """The skins' joints and the animated nodes, with their ancestors and descendants, depth first.

    Attributes:
        nodes: The index of each bone's node.
        rest: Their own transforms (bones, width), by the name of each part.
    """

    def __init__(self, document: Document) -> None:
        nodes = document.all("nodes")
        files.check_count(len(nodes), files.MAX_LINKS, "nodes")
        if not nodes:
            raise JaxikError("there are no nodes, and so no skeleton")
        parents, order = _hierarchy(document)
        joints = [joint for skin in document.all("skins") for joint in field(skin, "joints", list)]
        aims = [channels.target(c) for each in document.all("animations") for c in field(each, "channels", list, [])]
        joints += [aim[0] for aim in aims if aim]
        for joint in joints:
            pick(document.json, "nodes", joint)
        movable = set(joints or order)
        below = set(movable)
        above = set(movable)
        for node in order:
            below.update([node] if parents[node] in below else [])
        for node in reversed(order):
            above.update([parents[node]] if node in above else [])

        self.nodes = [node for node in order if node in below or node in above]
        position = {node: i for i, node in enumerate(self.nodes)}
        self.parents = [position.get(parents[node], -1) for node in self.nodes]
        names = skeleton.distinct([field(nodes[node], "name", str, "") or f"node_{node}" for node in self.nodes])
        self.bones = [Bone(*bone) for bone in zip(names, self.parents, [n in movable for n in self.nodes], strict=True)]
        transforms = [_transform(nodes[node], name) for node, name in zip(self.nodes, names, strict=True)]
        self.rest = dict(zip(channels.WIDTHS, map(np.array, zip(*transforms, strict=True)), strict=True))

    def tracks(self, animation: dict[tuple[int, str], channels.Channel], path: str, times: np.ndarray) -> np.ndarray:
        """One part of the bones' transforms (times, bones, width)."""
        result = np.tile(self.rest[path], (len(times), 1, 1))
        for i, node in enumerate(self.nodes):
            if channel := animation.get((node, path)):
                result[:, i] = channel.at(times)[0]
        return result

    def stretches(self, quat: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The matrices (..., bones, 3, 3) by which its ancestors' scales stretch each bone's translation.

        A node's world matrix is then a rigid pose times a stretch, so joints land exactly under any scales.
        """
        turns = rotations.to_matrix(rotations.normalize(quat))
        own = np.broadcast_to(np.eye(3), (*turns.shape[:-3], len(self.parents) + 1, 3, 3)).copy()
        for i, parent in enumerate(self.parents):
            turn = turns[..., i, :, :]
            own[..., i, :, :] = (turn.mT @ own[..., parent, :, :] @ turn) * scale[..., i, None, :]
        return own[..., self.parents, :, :]


def _hierarchy(document: Document) -> tuple[list[int], list[int]]:
    """Each node's parent, and all nodes depth first."""
    nodes = document.all("nodes")
    parents = [-1] * len(nodes)
    for i, node in enumerate(nodes):
        for child in field(node, "children", list, []):
            pick(document.json, "nodes", child)
            if parents[child] >= 0:
                raise JaxikError(f"node {child} is a child of both node {parents[child]} and node {i}")
            parents[child] = i
    order = []
    stack = children_of(parents)[-1][::-1]
    while stack:
        order.append(stack.pop())
        stack += field(nodes[order[-1]], "children", list, [])[::-1]
    if len(order) < len(nodes):
        raise JaxikError(f"node {min(set(range(len(nodes))) - set(order))} hangs on a cycle of nodes")
    return parents, order


def _transform(node: dict[str, Any], name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A node's translation, wxyz quaternion and scale."""
    try:
        if "matrix" not in node:
            quat = np.roll(vector(node, "rotation", [0, 0, 0, 1]), 1)
            if np.linalg.norm(quat) < 1e-30:
                raise JaxikError("its quaternion is zero, which is no rotation")
            return vector(node, "translation", [0, 0, 0]), rotations.normalize(quat), vector(node, "scale", [1, 1, 1])
        matrix = vector(node, "matrix", [0] * 16).reshape(4, 4).T
    except JaxikError as error:
        raise JaxikError(f'node "{name}": {error}') from None
    scale = np.linalg.norm(matrix[:3, :3], axis=0) * (-1 if np.linalg.det(matrix[:3, :3]) < 0 else 1)
    quat = rotations.from_matrix(matrix[:3, :3] / scale) if scale.all() else rotations.IDENTITY
    return matrix[:3, 3], quat, scale
