"""BVH and glTF, against Blender's recordings, pybvh, and the formats' own definitions."""

import base64
import json
import shutil

import jax
import numpy as np
import pybvh
import pytest
from rigs_on_file import DATA, world
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation, Slerp

import jaxik as jk
from jaxik.io import files
from jaxik.io.gltf.document import Document

EXPORTS = DATA / "exports"
CAPTURES = ["walk.bvh", "run.bvh", "jump_turn.bvh", "hop.bvh", "CesiumMan.glb", "RiggedFigure.glb", "Fox.glb"]


def places(clip, names, q=None):
    poses = world(clip.model, clip.q if q is None else q)
    return np.stack([poses[name].pos for name in names], 1)


@pytest.mark.parametrize("name", CAPTURES)
def test_captures_match_their_truth(name, shared):
    truth = json.loads((shared / "motion/truth.json").read_text())["files"][name]
    clips = {
        a: jk.load_clip(shared / "motion" / name, animation=a) for a in {s.get("animation") for s in truth["samples"]}
    }
    assert len({clip.model for clip in clips.values()}) == 1
    for sample in truth["samples"]:
        clip = clips[sample.get("animation")]
        q = clip.q[sample["frame"]] if "frame" in sample else clip.sample(sample["time"])
        assert len(clip.model.joints) == truth["joint_count"]
        found = places(clip, sample["joints"], q[None])[0]
        np.testing.assert_allclose(found, list(sample["joints"].values()), rtol=0, atol=truth["tolerance"])


@pytest.mark.parametrize("name", sorted(p.name for p in EXPORTS.iterdir() if p.suffix in (".bvh", ".glb", ".gltf")))
def test_blender_exports_match_their_truth(name):
    truth = json.loads((EXPORTS / f"biped{'_scale001' * ('001' in name)}_truth.json").read_text())
    clip = jk.load_clip(EXPORTS / name, **({"scale": truth["root_scale"]} if name.endswith("bvh") else {"up": "y"}))
    names, frames = [bone["name"] for bone in truth["bones"]], truth["frames"]
    np.testing.assert_allclose(clip.times, [frame["time"] for frame in frames], atol=1e-5)
    np.testing.assert_allclose(places(clip, names), [frame["head"] for frame in frames], rtol=0, atol=1e-5)
    rest = places(clip, names, clip.model.home[None])[0]
    np.testing.assert_allclose(rest, [bone["rest_head"] for bone in truth["bones"]], rtol=0, atol=1e-5)
    assert clip.model.nq == 3 + 4 * len(names)  # position channels that never move add no freedom


@pytest.mark.parametrize("order", ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])
def test_every_channel_order_reads_and_writes(order, tmp_path):
    rows = np.random.default_rng(0).uniform(-180, 180, (6, 9))
    rows[:2, 4] = 90, -90  # gimbal lock
    turns = " ".join(f"{axis}rotation" for axis in order)
    (path := tmp_path / "a.bvh").write_text(
        f"HIERARCHY ROOT a b {{ OFFSET 9 9 9 CHANNELS 6 Zposition Xposition Yposition {turns} JOINT rig:c {{\n"
        "OFFSET 1 2 3 CHANNELS 3 Xrotation Yposition Zrotation End Site { OFFSET 0 1 0 } } }\n"
        "MOTION\nFrames: 6\nFrame Time: .5\n" + "\n".join(" ".join(map(str, row)) for row in rows)
    )
    root, child = Rotation.from_euler(order, rows[:, 3:6], True), Rotation.from_euler("XZ", rows[:, 6::2], True)
    tip = rows[:, [1, 2, 0]] + root.apply(
        np.outer(rows[:, 7], [0, 1, 0]) + np.array([1, 0, 3]) + child.apply([0, 1, 0])
    )
    np.testing.assert_allclose(places(jk.load_clip(path), ["rig:c_end"])[:, 0], tip, atol=1e-9)
    jk.save_clip(jk.load_clip(path), path)
    assert turns in path.read_text()
    np.testing.assert_allclose(places(jk.load_clip(path), ["rig:c_end"])[:, 0], tip, atol=1e-5)


@pytest.mark.parametrize("name", ["biped_zxy_root_only.bvh", "biped_scale001.glb", "humanoid"])
def test_written_files_read_back_here_and_in_pybvh(name, tmp_path):
    if name == "humanoid":
        figure = jk.robots.humanoid()
        clip = jk.Clip(figure, np.arange(4) / 30, figure.home + np.outer(np.arange(4) / 9, figure.upper < 9))
    else:
        clip = jk.load_clip(EXPORTS / name, scale=2, up="-x")
    wanted = places(clip, clip.model.frames)
    for suffix in ".glb", ".gltf", ".bvh":
        jk.save_clip(clip, path := tmp_path / f"out{suffix}", scale=0.5, up="y")
        again = jk.load_clip(path, scale=0.5, up="y")
        np.testing.assert_allclose(places(again, clip.model.frames), wanted, atol=2e-6)
        np.testing.assert_allclose(again.times, clip.times, atol=1e-6)
    if name != "biped_scale001.glb":  # pybvh takes position channels on the root alone
        theirs = pybvh.read_bvh_file(path, world_up="+y")
        np.testing.assert_allclose(theirs.joint_positions(), places(jk.load_clip(path), theirs.joint_names), atol=1e-6)


def test_a_changed_clip_keeps_its_mesh_skin_and_other_animations(tmp_path):
    clip = jk.load_clip(EXPORTS / "biped_scale001.gltf", up="y")
    lifted = clip.with_motion(clip.q + 0.25 * np.eye(clip.model.nq)[1])
    jk.save_clip(lifted, tmp_path / "one.glb")
    second = jk.load_clip(tmp_path / "one.glb", up="y")
    jk.save_clip(jk.Clip(second.model, clip.times, clip.q, "first"), path := tmp_path / "two.glb")
    for name, wanted in ("rigAction", lifted), ("first", clip):
        np.testing.assert_allclose(jk.load_clip(path, animation=name, up="y").q, wanted.q, atol=1e-6)
    before, after = Document(EXPORTS / "biped_scale001.gltf"), Document(path)
    for kind in "meshes", "skins", "materials", "nodes", "scenes":
        assert before.json.get(kind) == after.json.get(kind)
    vertices = before.json["meshes"][0]["primitives"][0]["attributes"]["POSITION"]
    assert np.array_equal(before.array(vertices, 3), after.array(vertices, 3))


def gltf(path, nodes, channels):
    """A file with one animation of (node, part, interpolation, times, values or a whole accessor)."""
    doc, buffer = {"asset": {"version": "2.0"}, "nodes": nodes, "accessors": [], "bufferViews": []}, bytearray()

    def view(array):
        doc["bufferViews"].append({"buffer": 0, "byteOffset": len(buffer), "byteLength": array.nbytes})
        buffer.extend(array.tobytes())
        return {"bufferView": len(doc["bufferViews"]) - 1}

    def accessor(values):
        if callable(values):
            doc["accessors"].append(values(view))
        else:
            values = np.float32(values).reshape(len(values), -1)
            kind = "SCALAR" if values.shape[1] == 1 else f"VEC{values.shape[1]}"
            doc["accessors"].append({"componentType": 5126, "count": len(values), "type": kind, **view(values)})
        return len(doc["accessors"]) - 1

    samplers = [{"interpolation": how, "input": accessor(t), "output": accessor(x)} for _, _, how, t, x in channels]
    targets = [{"sampler": i, "target": {"node": c[0], "path": c[1]}} for i, c in enumerate(channels)]
    doc["animations"] = [{"samplers": samplers, "channels": targets}]
    doc["buffers"] = [{"byteLength": len(buffer), "uri": "data:;base64," + base64.b64encode(buffer).decode()}]
    path.write_text(json.dumps(doc))
    return path


def test_step_linear_and_cubic_samplers_hold_between_each_others_keys(tmp_path):
    rng = np.random.default_rng(0)
    turns, spline, slide, steps = (
        rng.normal(size=(3, 4)),
        rng.normal(size=(3, 3, 4)),
        rng.normal(size=(2, 3, 3)),
        np.eye(3),
    )
    slide[:, 0], spline[:, 0] = slide[:, 2], spline[:, 2]
    nodes = [{"children": [1]}, {"children": [2], "rotation": [0.6, 0, 0, 0.8]}, {"translation": [0, 1, 0]}]
    channels = [
        (0, "rotation", "LINEAR", [0, 0.75, 2], turns),
        (0, "translation", "STEP", [0.25, 1, 2], steps),
        (1, "rotation", "CUBICSPLINE", [0, 1.25, 2], spline.reshape(9, 4)),
        (1, "translation", "CUBICSPLINE", [0.5, 1.5], slide.reshape(6, 3)),
    ]
    t = np.linspace(0, 2, 41)
    root = Slerp([0, 0.75, 2], Rotation.from_quat(turns))(t)
    child = Rotation.from_quat(CubicHermiteSpline([0, 1.25, 2], spline[:, 1], spline[:, 2])(t))
    offset = CubicHermiteSpline([0.5, 1.5], slide[:, 1], slide[:, 2])(np.clip(t, 0.5, 1.5))
    tip = steps[np.searchsorted([1, 2], t, "right")] + root.apply(offset + child.apply([0, 1, 0]))

    clip = jk.load_clip(gltf(tmp_path / "a.gltf", nodes, channels))
    jk.save_clip(clip, tmp_path / "b.glb")
    traced = np.asarray(jax.jit(jk.Clip.sample)(clip, t))
    for q in clip.sample(t), traced, jk.load_clip(tmp_path / "b.glb").sample(t):
        np.testing.assert_allclose(places(clip, ["node_2"], q)[:, 0], tip, atol=1e-5)


def test_sparse_and_normalised_accessors(tmp_path):
    def sparse(view):
        indices = {"componentType": 5125, **view(np.uint32([1]))}
        changes = {"count": 1, "indices": indices, "values": view(np.float32([1, 2, 3]))}
        return {"componentType": 5126, "count": 2, "type": "VEC3", "sparse": changes}

    def shorts(view):
        values = np.int16([0, 0, 0, 32767, 0, -32768, 0, 32767])
        return {"componentType": 5122, "count": 2, "type": "VEC4", "normalized": True, **view(values)}

    channels = [(0, "translation", "LINEAR", [0, 1], sparse), (0, "rotation", "LINEAR", [0, 1], shorts)]
    clip = jk.load_clip(gltf(tmp_path / "a.gltf", [{}], channels))
    np.testing.assert_allclose(clip.q, [[0, 0, 0, 1, 0, 0, 0], [1, 2, 3, 0.5**0.5, 0, -(0.5**0.5), 0]], atol=1e-12)


def test_joints_land_exactly_under_uneven_mirrored_and_animated_scales(tmp_path):
    turns, scales = Rotation.random(3, rng=0), np.array([[1, 1, 1], [2, 1, 0.5], [1, 3, 1]])
    mirror = np.diag([-2.0, 1, 3, 1])
    nodes = [{"children": [1], "matrix": mirror.ravel().tolist()}, {"children": [2], "translation": [1, 1, 1]}]
    nodes += [{"translation": [0, 1, 2]}]
    channels = [(1, "rotation", "LINEAR", [0, 1, 2], turns.as_quat()), (1, "scale", "LINEAR", [0, 1, 2], scales)]
    clip = jk.load_clip(gltf(tmp_path / "a.gltf", nodes, channels))
    jk.save_clip(clip, tmp_path / "b.gltf")
    for each in clip, jk.load_clip(tmp_path / "b.gltf"):
        wanted = (1 + turns.apply(scales * [0, 1, 2])) * [-2, 1, 3]
        np.testing.assert_allclose(places(each, ["node_2"])[:, 0], wanted, atol=1e-5)


@pytest.mark.parametrize("mirror", [[-2, 2, 2], [1, -1, -1], [-1, -1, -1]])
def test_a_mirrored_rig_is_rigid_and_exact_between_its_keys(mirror, tmp_path):
    first, second = Rotation.random(2, rng=1), Rotation.random(2, rng=2)
    nodes = [{"children": [1], "scale": mirror}, {"children": [2], "translation": [1, 2, 3], "scale": [1, 1, -1]}]
    nodes += [{"children": [3], "translation": [0, 1, 2]}, {"translation": [3, 1, 0]}]
    channels = [(node, "rotation", "LINEAR", [0, 1], x.as_quat()) for node, x in [(1, first), (2, second)]]
    t = np.linspace(0, 1, 7)
    inner = np.array([0, 1, 2]) + Slerp([0, 1], second)(t).apply([3, 1, 0])
    wanted = (np.array([1, 2, 3]) + Slerp([0, 1], first)(t).apply(inner * [1, 1, -1])) * mirror
    clip = jk.load_clip(gltf(tmp_path / "a.gltf", nodes, channels))
    for name in "b.glb", "b.bvh":
        jk.save_clip(clip, tmp_path / name)
        for each in clip, jk.load_clip(tmp_path / name):
            np.testing.assert_allclose(places(each, ["node_3"], each.sample(t))[:, 0], wanted, atol=1e-5)
    assert clip.model.nq == 7 + 4


def test_animation_pointers_move_nodes(tmp_path):
    channels = [(0, "rotation", "LINEAR", [0, 1], [[0, 0, 0, 1], [0.6, 0, 0, 0.8]])]
    channels += [(0, "translation", "STEP", [0, 1], [[0, 0, 0], [1, 2, 3]])]
    plain = jk.load_clip(path := gltf(tmp_path / "a.gltf", [{}], channels))
    document = json.loads(path.read_text()) | {"extensionsUsed": ["KHR_animation_pointer"]}
    for channel in document["animations"][0]["channels"]:
        pointer = {"pointer": f"/nodes/0/{channel['target']['path']}"}
        channel["target"] = {"path": "pointer", "extensions": {"KHR_animation_pointer": pointer}}
    path.write_text(json.dumps(document))
    clip = jk.load_clip(path)
    assert np.array_equal(clip.sample([0.5, 1]), plain.sample([0.5, 1]))
    jk.save_clip(jk.Clip(clip.model, clip.times, clip.q[::-1], clip.name), tmp_path / "b.glb")
    assert len(Document(tmp_path / "b.glb").json["animations"][0]["channels"]) == 2
    np.testing.assert_allclose(jk.load_clip(tmp_path / "b.glb").q, clip.q[::-1], atol=1e-7)
    path.write_text(json.dumps(document).replace("/translation", "/translation/1"))
    with pytest.warns(jk.JaxikWarning, match="/nodes/0/translation/1"):
        jk.load_clip(path)


@pytest.mark.parametrize("suffix", [".glb", ".bvh"])
def test_a_hinge_goes_the_long_way_between_keys_if_its_clip_does(suffix, tmp_path):
    follower = jk.Link("b", "a", jk.Joint("b", axis=(1, 0, 0), mimic=jk.Mimic("a", -3)), (1, 0, 0))
    model = jk.Model.from_links([jk.Link("a", None, jk.Joint("a")), follower, jk.Link("tip", "b", pos=(0, 1, 0))])
    clip = jk.Clip(model, [0, 1, 2, 3], [[0], [7], [7.5], [6]])
    jk.save_clip(clip, path := tmp_path / f"a{suffix}", up="y")
    again, t = jk.load_clip(path, up="y"), np.linspace(0, 3, 50)
    np.testing.assert_allclose(
        places(again, ["tip"], again.sample(t)), places(clip, ["tip"], clip.sample(t)), atol=1e-5
    )


@pytest.mark.parametrize("scale", [[[2, 2, 2]] * 3, [[-1, 1, 1]] * 3, [[1, 1, 1], [2, 1, 0.5], [1, 3, 1]]])
def test_scale_channels_stretch_the_joints_below(scale, tmp_path):
    nine = "CHANNELS 9 " + " ".join(axis + kind for kind in ("position", "rotation", "scale") for axis in "XYZ")
    pos, angles, bends = np.random.default_rng(0).uniform(-90, 90, (3, 3, 3))
    rows = np.hstack([pos, angles, scale, [[1, 2, 3]] * 3, bends, np.ones((3, 3))])
    (path := tmp_path / "a.bvh").write_text(
        f"HIERARCHY ROOT a {{ OFFSET 0 0 0 {nine} JOINT b {{ OFFSET 1 2 3 {nine} End Site {{ OFFSET 0 1 0 }} }} }}\n"
        "MOTION\nFrames: 3\nFrame Time: 1\n" + "\n".join(" ".join(map(str, row)) for row in rows)
    )
    inner = np.array([1, 2, 3]) + Rotation.from_euler("XYZ", bends, True).apply([0, 1, 0])
    wanted = pos + Rotation.from_euler("XYZ", angles, True).apply(inner * scale)
    jk.save_clip(jk.load_clip(path), tmp_path / "b.bvh")
    for name in "a.bvh", "b.bvh":
        np.testing.assert_allclose(places(jk.load_clip(tmp_path / name), ["b_end"])[:, 0], wanted, atol=1e-5)


@pytest.mark.parametrize("suffix", [".glb", ".bvh"])
def test_saving_any_joints_computes_nothing_on_a_device(suffix, tmp_path):
    kinds = "free", "planar", "swing", "prismatic", "ball", "continuous"
    links = [
        jk.Link(kind, ([None, *kinds])[i], jk.Joint(kind, kind, (1, 2, 3)), (0.1, 0.2, 0.3), (1, 2, 3, 4))
        for i, kind in enumerate(kinds)
    ]
    model = jk.Model.from_links([*links, jk.Link("tip", kinds[-1], pos=(1, 0, 0))])
    q = np.random.default_rng(0).uniform(0.1, 1, (3, model.nq))
    wanted = jk.fk(model, model.clip(q), "tip", backend="vmap").pos
    clip = jax.device_put(jk.Clip(model, [0, 1, 2], q))
    with jax.transfer_guard_host_to_device("disallow_explicit"):
        jk.save_clip(clip, path := tmp_path / f"a{suffix}", up="y")
    np.testing.assert_allclose(places(jk.load_clip(path, up="y"), ["tip"])[:, 0], wanted, atol=1e-5)


@pytest.mark.parametrize("suffix", [".glb", ".bvh"])
@pytest.mark.parametrize("limit", ["MAX_MOTION_BYTES", "MAX_CLIP_VALUES", "MAX_LINKS"])
def test_a_clip_too_large_to_load_is_not_saved(limit, suffix, tmp_path, monkeypatch):
    clip = jk.load_clip(EXPORTS / "biped.bvh")
    monkeypatch.setattr(files, limit, 5)
    with pytest.raises(jk.FileError, match="more than 5"):
        jk.save_clip(clip, tmp_path / f"a{suffix}")
    assert not list(tmp_path.iterdir())


def test_a_bvh_saved_again_reads_the_same(tmp_path):
    text = (EXPORTS / "biped.bvh").read_text().replace("\t", "  ").replace(" 0.", " +.").replace("Frames:", "frames :")
    (path := tmp_path / "BIPED.BVH").write_text(f"\n{text}\n\n", "utf-16", newline="\r")
    assert np.array_equal(jk.load_clip(path).q, jk.load_clip(EXPORTS / "biped.bvh").q)
    path.write_text(text.rsplit(" ", 4)[0])
    with pytest.raises(jk.FileError, match=rf"line {text.count(chr(10))}: this frame has \d+ numbers"):
        jk.load_clip(path)


def test_indices_may_be_written_with_a_point(tmp_path):
    shutil.copy(EXPORTS / "biped.bin", tmp_path)
    (tmp_path / "a.gltf").write_text(json.dumps(json.loads((EXPORTS / "biped.gltf").read_text(), parse_int=float)))
    assert np.array_equal(jk.load_clip(tmp_path / "a.gltf").q, jk.load_clip(EXPORTS / "biped.gltf").q)


def test_a_gltf_reads_buffers_from_its_own_folder_only(tmp_path):
    shutil.copy(EXPORTS / "biped.bin", tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/biped.bin").symlink_to(tmp_path / "biped.bin")  # as git-annex and download caches keep files
    linked = jk.load_clip(shutil.copy(EXPORTS / "biped.gltf", tmp_path / "inner"))
    assert np.array_equal(linked.q, jk.load_clip(EXPORTS / "biped.gltf").q)
    for uri in (
        "../biped.bin",
        "%2E%2E/biped.bin",
        f"{tmp_path}/biped.bin",
        (tmp_path / "biped.bin").as_uri(),
    ):
        (path := tmp_path / "inner/a.gltf").write_text((EXPORTS / "biped.gltf").read_text().replace("biped.bin", uri))
        with pytest.raises(jk.FileError, match="outside the file's folder"):
            jk.load_clip(path)


def test_a_clip_holds_loops_slices_and_resamples():
    clip = jk.Clip(jk.Model.from_dh(a=[1], alpha=0, d=0), [1, 2, 4], [[0], [1], [5]])
    assert clip.sample([0, 3, 9])[:, 0].tolist() == [0, 3, 5] and clip.sample(4.5, loop=True) == 0.5
    assert clip[1:].duration == 2 and clip.resample(1).q[:, 0].tolist() == [0, 1, 3, 5]
    assert jax.grad(lambda t: clip.sample(t)[0])(2.0) == 2
    with pytest.raises(jk.JaxikError, match="increase"):
        clip.with_motion(clip.q, [1, 1, 2])
