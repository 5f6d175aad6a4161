"""The meshes that a glTF's bones carry, for showing them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik.io import scales
from jaxik.io.gltf.document import Document, field, pick, vector
from jaxik.io.gltf.reading import GltfSource
from jaxik.io.gltf.rig import Rig
from jaxik.spatial import Pose, rotations

_TRIANGLES, _STRIP, _FAN = range(4, 7)  # a primitive's modes; those below are points and lines


class SkinnedMesh(NamedTuple):
    """A mesh for linear blend skinning: a vertex `v` lies at `sum_b weights[v, b] (T_world_b @ offsets[b]).apply(v)`.

    Attributes:
        vertices, faces: (n, 3) in the model's units, and (m, 3).
        bones, offsets, weights: The names of the frames `b`, the mesh's pose (bones,) in each, and (n, bones).
        colour: Its material's linear red, green and blue; None if it has a texture, or no material.
    """

    vertices: np.ndarray
    faces: np.ndarray
    bones: tuple[str, ...]
    offsets: Pose
    weights: np.ndarray
    colour: tuple[float, ...] | None


def read(source: GltfSource) -> list[SkinnedMesh]:
    """Each primitive that has a skin or hangs on a bone, without its morph targets.

    The bones' scales at rest go into the vertices, which is exact if the bones that share a vertex scale it alike.
    """
    document = source.document
    rig = Rig(document)
    place = {node: i for i, node in enumerate(rig.nodes)}
    stretches = source.space.scale * _stretches(rig)
    meshes = []
    for number, node in enumerate(document.all("nodes")):
        if "mesh" not in node or not ("skin" in node or number in place):
            continue
        joints, inverse_binds = _binding(document, node, number)
        bones = np.array([place[joint] for joint in joints])
        affine = stretches[bones] @ inverse_binds[:, :3]
        turns, remainders = _polar(affine[..., :3])
        offsets = Pose(affine[..., 3], rotations.from_matrix(turns))
        for primitive in _surfaces(document, node):
            points = document.array(field(primitive["attributes"], "POSITION", int), 3)
            weights = _weights(document, primitive["attributes"] if "skin" in node else {}, len(points), len(bones))
            vertices = np.einsum("vij,vj->vi", np.tensordot(weights, remainders, 1), points)
            used = np.flatnonzero(weights.any(0))
            names = tuple(rig.bones[bone].name for bone in bones[used])
            faces = _faces(document, primitive, len(points))
            colour = _colour(document, primitive)
            meshes.append(SkinnedMesh(vertices, faces, names, offsets[used], weights[:, used], colour))
    return meshes


def _stretches(rig: Rig) -> np.ndarray:
    """What (bones, 3, 3) each bone's world matrix has beyond its rigid pose, at rest: `R^T A R S M`; see `scales`."""
    turns = rotations.to_matrix(rig.rest["rotation"])
    inherited = scales.stretches(rig.parents, rig.rest["rotation"], rig.rest["scale"])
    mirrors = rig.signs["translation"] * rig.signs["scale"]
    return (turns.mT @ inherited @ turns) * (rig.rest["scale"] * mirrors)[:, None]


def _polar(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rotations `R` and symmetric `P` (..., 3, 3) with `matrices = R P`. A mirror stays in `P`."""
    u, _, vt = np.linalg.svd(matrices)
    turns = u @ vt
    turns = turns * np.linalg.det(turns)[..., None, None]
    return turns, turns.mT @ matrices


def _binding(document: Document, node: dict[str, Any], number: int) -> tuple[list[int], np.ndarray]:
    """The nodes that move a node's mesh, and their inverse bind matrices (joints, 4, 4)."""
    skin = pick(document.json, "skins", node["skin"]) if "skin" in node else {"joints": [number]}
    joints = field(skin, "joints", list)
    matrices = np.tile(np.eye(4), (len(joints), 1, 1))
    if "inverseBindMatrices" in skin:
        matrices = document.array(field(skin, "inverseBindMatrices", int), 16).reshape(-1, 4, 4).mT
    if not 0 < len(joints) <= len(matrices):
        raise JaxikError(f"a skin has {len(joints)} joints and {len(matrices)} inverse bind matrices; export it again")
    return joints, matrices[: len(joints)]


def _surfaces(document: Document, node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for primitive in field(pick(document.json, "meshes", node["mesh"]), "primitives", list):
        field(primitive, "attributes", dict)
        if any("draco" in name for name in field(primitive, "extensions", dict, {})):
            raise JaxikError("a mesh is compressed with Draco; export the file without compression")
        if field(primitive, "mode", int, _TRIANGLES) >= _TRIANGLES:
            yield primitive


def _weights(document: Document, attributes: dict[str, Any], count: int, bones: int) -> np.ndarray:
    """The share (count, bones) of each bone in each vertex, from all sets of four."""
    weights = np.zeros((count, bones), np.float32)
    for name in (name for name in attributes if name.startswith("JOINTS_")):
        joints = document.array(field(attributes, name, int), 4).astype(int)
        shares = document.array(field(attributes, name.replace("JOINTS", "WEIGHTS"), int), 4)
        if not len(joints) == len(shares) == count or joints.min() < 0 or joints.max() >= bones:
            raise JaxikError(f"a mesh's {name} does not match its vertices or its skin; export it again")
        np.add.at(weights, (np.arange(count)[:, None], joints), shares)
    weights[weights.sum(1) <= 0, 0] = 1  # a vertex without weights follows the first bone
    return weights / weights.sum(1, keepdims=True)


def _faces(document: Document, primitive: dict[str, Any], count: int) -> np.ndarray:
    corners = np.arange(count)
    if "indices" in primitive:
        corners = document.array(field(primitive, "indices", int), 1)[:, 0].astype(int)
    if corners.min() < 0 or corners.max() >= count:
        raise JaxikError("a mesh's faces point outside its vertices; export it again")
    mode = field(primitive, "mode", int, _TRIANGLES)
    i = np.arange(len(corners) - 2)
    others = {_STRIP: (i, i + 1 + i % 2, i + 2 - i % 2), _FAN: (i + 1, i + 2, 0 * i)}
    return corners[np.column_stack(others.get(mode, (i[::3], i[::3] + 1, i[::3] + 2)))]


def _colour(document: Document, primitive: dict[str, Any]) -> tuple[float, ...] | None:
    if "material" not in primitive:
        return None
    surface = field(pick(document.json, "materials", primitive["material"]), "pbrMetallicRoughness", dict, {})
    return None if "baseColorTexture" in surface else tuple(vector(surface, "baseColorFactor", [1] * 4)[:3].clip(0, 1))
