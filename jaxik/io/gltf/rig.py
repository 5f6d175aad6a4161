"""The nodes that make up a skeleton."""

from typing import Any

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik.io import files, scales
from jaxik.io.gltf import channels
from jaxik.io.gltf.document import Document, field, pick, vector
from jaxik.io.naming import distinct
from jaxik.io.skeleton import Bone
from jaxik.model.topology import children_of
from jaxik.spatial import rotations


class Rig:
    """The skins' joints and the animated nodes, with their ancestors and descendants, depth first.

    Attributes:
        nodes: The index of each bone's node.
        rest: Their own transforms (bones, width), by the name of each part, with the mirrors taken out.
        signs: The factors (bones, width) that take the mirrors out of each part, or put them back.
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
        names = distinct([field(nodes[node], "name", str, "") or f"node_{node}" for node in self.nodes])
        self.bones = [Bone(*bone) for bone in zip(names, self.parents, [n in movable for n in self.nodes], strict=True)]
        transforms = [_transform(nodes[node], name) for node, name in zip(self.nodes, names, strict=True)]
        given = dict(zip(channels.WIDTHS, map(np.array, zip(*transforms, strict=True)), strict=True))
        self.signs = scales.mirror_signs(self.parents, given["scale"])
        self.rest = {part: values * self.signs[part] for part, values in given.items()}
        self._document = document
        self._position = position

    def keyed(self, animation: dict[str, Any], path: str | None = None) -> dict[tuple[int, str], channels.Channel]:
        """An animation's channels, or those on one part of the transform, with the mirrors taken out."""
        return {
            (node, part): channel.scaled(self.signs[part][self._position[node]])
            for (node, part), channel in channels.read(self._document, animation, path).items()
        }

    def tracks(self, animation: dict[tuple[int, str], channels.Channel], path: str, times: np.ndarray) -> np.ndarray:
        """One part of the bones' transforms (times, bones, width)."""
        result = np.tile(self.rest[path], (len(times), 1, 1))
        for i, node in enumerate(self.nodes):
            if channel := animation.get((node, path)):
                result[:, i] = channel.at(times)[0]
        return result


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
    """A node's translation, wxyz quaternion and scale. A matrix is T R S, with all of S negative if it mirrors."""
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
