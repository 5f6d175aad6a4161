"""Skins against the glTF specification's own formula, on the nodes' 4 x 4 matrices."""

import base64
import json

import numpy as np
import pytest
from rigs_on_file import world
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik.io.gltf import skins

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0.5]])


def by_the_specification(document):
    """The vertices of each primitive at the end of the first animation."""
    nodes = [dict(node) for node in document.json["nodes"]]
    animation = document.json["animations"][0]
    for channel in animation["channels"]:
        path = channel["target"]["path"]
        values = document.array(animation["samplers"][channel["sampler"]]["output"], 4 if path == "rotation" else 3)
        nodes[channel["target"]["node"]][path] = values[-1]
    parents = {child: i for i, node in enumerate(nodes) for child in node.get("children", ())}

    def matrix(i):
        own = np.eye(4)
        own[:3, :3] = Rotation.from_quat(nodes[i].get("rotation", [0, 0, 0, 1])).as_matrix() * nodes[i].get("scale", 1)
        own[:3, 3] = nodes[i].get("translation", 0)
        own = np.reshape(nodes[i]["matrix"], (4, 4)).T if "matrix" in nodes[i] else own
        return matrix(parents[i]) @ own if i in parents else own

    for i, node in enumerate(nodes):
        for primitive in document.json["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            points = np.pad(document.array(primitive["attributes"]["POSITION"], 3), ((0, 0), (0, 1)), constant_values=1)
            blended = matrix(i)[None]
            if "skin" in node:
                skin = document.json["skins"][node["skin"]]
                binds = document.array(skin["inverseBindMatrices"], 16).reshape(-1, 4, 4).mT
                joints, weights = (document.array(primitive["attributes"][x], 4) for x in ("JOINTS_0", "WEIGHTS_0"))
                matrices = np.array([matrix(joint) for joint in skin["joints"]]) @ binds
                blended = np.einsum("vk,vkij->vij", weights / weights.sum(1)[:, None], matrices[joints.astype(int)])
            yield (blended @ points[..., None])[:, :3, 0]


def check(path, **options):
    clip = jk.load_clip(path, **options)
    source = clip.model.topology.source
    poses = world(clip.model, np.asarray(clip.q[-1:], float))
    meshes = skins.read(source)
    assert meshes
    for mesh, expected in zip(meshes, by_the_specification(source.document), strict=True):
        placed = [(poses[bone][0] @ mesh.offsets[b]).apply(mesh.vertices) for b, bone in enumerate(mesh.bones)]
        expected = options["scale"] * expected[:, [0, 2, 1]] * [1, -1, 1] if options else expected
        found = np.einsum("vb,bvi->vi", mesh.weights, placed)
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.ptp(expected))
    return meshes


def puppet(path, **primitive):
    """A mirrored and scaled rig whose rest is not its bind pose, with a skin and with a prop that is stretched."""
    binds = np.tile(np.diag([3.0, 3, 3, 1]), (2, 1, 1))
    binds[1, :3] = Rotation.from_rotvec([0.3, 0.2, 1]).as_matrix() @ np.c_[3 * np.eye(3), [0, -1, 0]]
    weights = np.array([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0.2, 0.8, 0, 0], [0, 1, 0, 0]])
    turns = Rotation.from_rotvec([[0, 0, 0], [0.5, -1, 0.4]]).as_quat()
    arrays = [CORNERS, np.tile([0, 1, 0, 0], (4, 1)), weights, binds.mT.reshape(2, 16), np.c_[[0, 1]], turns]
    content = [np.asarray(x, "<f4").tobytes() for x in arrays]
    types = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
    attributes = {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}
    description = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": "data:;base64," + base64.b64encode(x).decode()} for x in content],
        "bufferViews": [{"buffer": i, "byteLength": len(x)} for i, x in enumerate(content)],
        "accessors": [
            {"bufferView": i, "componentType": 5126, "count": len(x), "type": types[x.shape[1]]}
            for i, x in enumerate(arrays)
        ],
        "materials": [{"pbrMetallicRoughness": {"baseColorFactor": [1, 0.5, 0, 1]}}],
        "meshes": [{"primitives": [{"attributes": attributes, "mode": 5, "material": 0} | primitive]}],
        "skins": [{"joints": [1, 2], "inverseBindMatrices": 3}],
        "nodes": [
            {"scale": [-0.1, 0.1, 0.1], "rotation": [0.6, 0, 0, 0.8], "children": [1]},
            {"name": "hip", "translation": [1, 2, 3], "children": [2]},
            {"name": "knee", "translation": [0, 2, 0], "rotation": [0, 0.6, 0, 0.8], "children": [3]},
            {"name": "prop", "mesh": 0, "translation": [1, 0, 0], "scale": [1, 2, 3]},
            {"mesh": 0, "skin": 0, "translation": [9, 9, 9]},
        ],
        "animations": [
            {
                "samplers": [{"input": 4, "output": 5}],
                "channels": [{"sampler": 0, "target": {"node": 2, "path": "rotation"}}],
            }
        ],
    }
    path.write_text(json.dumps(description))
    return path


@pytest.mark.parametrize("name", ["Fox", "CesiumMan", "RiggedFigure"])
def test_real_skins_follow_their_bones(shared, name):
    check(shared / "motion" / f"{name}.glb")


@pytest.mark.parametrize("options", [{}, {"scale": 0.01, "up": "y"}])
def test_scales_mirrors_and_props(tmp_path, options):
    prop, skin = check(puppet(tmp_path / "a.gltf"), **options)
    assert (prop.bones, skin.bones, skin.colour) == (("prop",), ("hip", "knee"), (1, 0.5, 0))
    assert skin.faces.tolist() == [[0, 1, 2], [1, 3, 2]]


@pytest.mark.parametrize(
    ("primitive", "message"),
    [
        ({"extensions": {"KHR_draco_mesh_compression": {}}}, "Draco"),
        ({"attributes": {"POSITION": 0, "JOINTS_0": 1}}, "WEIGHTS_0"),
        ({"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 5}}, "does not match"),
        ({"material": 3}, "materials"),
    ],
)
def test_a_mesh_that_cannot_be_read_says_why(tmp_path, primitive, message):
    with pytest.raises(jk.JaxikError, match=message):
        skins.read(jk.load(puppet(tmp_path / "a.gltf", **primitive)).topology.source)
