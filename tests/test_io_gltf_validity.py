"""Written glTF, against the Khronos validator. `npm install --prefix tests` provides it."""

import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from test_io_clips import EXPORTS, gltf

import jaxik as jk
from jaxik.io.gltf.document import Document

TESTS = Path(__file__).parent


@pytest.fixture(scope="module")
def errors():
    """A function from files to the validator's errors in each."""
    if not (shutil.which("node") and (TESTS / "node_modules/gltf-validator").is_dir()):
        pytest.skip("needs Node.js, and  npm install --prefix tests")

    def run(paths):
        reports = json.loads(subprocess.check_output(["node", TESTS / "validate_gltf.js", *paths]))
        found = {
            path.name: [x for x in report if x["severity"] == 0] for path, report in zip(paths, reports, strict=True)
        }
        return {name: [f"{x['code']} at {x.get('pointer')}" for x in each] for name, each in found.items() if each}

    return run


def saved(clips, folder):
    paths = [folder / f"saved_{i}{suffix}" for i in range(len(clips)) for suffix in (".glb", ".gltf")]
    for i, path in enumerate(paths):
        jk.save_clip(clips[i // 2], path)
    return paths


def cubic(path, length):
    """A file whose cubic rotation has keys of this length, and other keys than its translation."""
    spline = np.random.default_rng(0).normal(size=(3, 3, 4))
    spline[:, 1] = Rotation.random(3, rng=0).as_quat() * length
    channels = [(0, "rotation", "CUBICSPLINE", [0, 1.25, 2], spline.reshape(9, 4))]
    return gltf(path, [{}], [*channels, (0, "translation", "LINEAR", [0.3, 0.7, 2.5], np.eye(3))])


def test_the_validator_finds_keys_that_are_not_unit_quaternions(errors, tmp_path):
    jk.save_clip(jk.load_clip(cubic(tmp_path / "a.gltf", 1)), path := tmp_path / "b.glb")
    key = Document(path).array(Document(path).json["animations"][0]["samplers"][1]["output"], 4)[1]
    path.write_bytes(path.read_bytes().replace(np.float32(key).tobytes(), np.float32(2 * key).tobytes()))
    assert "NON_NORMALIZED_QUATERNION" in errors([path])["b.glb"][0]


def test_clips_of_robots_and_rigs_are_valid(errors, tmp_path):
    figure, arm = jk.robots.humanoid(), jk.robots.ur5()
    clips = [
        jk.Clip(figure, [-1, 0.5], [figure.home, figure.home + 0.3]),
        jk.Clip(arm, [0, 1], [arm.home, arm.home + 5]),
    ]
    clips += [jk.Clip(arm, [0], [arm.home])]
    clips += [jk.load_clip(EXPORTS / name, up="y") for name in ("biped.bvh", "biped.glb", "biped_scale001.gltf")]
    clips += [jk.Clip(clips[-1].model, [0], clips[-1].q[:1], "another")]
    assert not errors(saved(clips, tmp_path))


def test_cubic_rotations_are_written_with_unit_keys(errors, tmp_path):
    clips = [jk.load_clip(cubic(tmp_path / "a.gltf", length)) for length in (1, np.array([[0.5], [1], [3]]))]
    paths = saved(clips, tmp_path)
    t = np.linspace(0, 2.5, 200)
    for clip, path in zip(clips, paths[::2], strict=True):
        np.testing.assert_allclose(jk.load_clip(path).sample(t), clip.sample(t), atol=2e-6)
    assert np.array_equal(jk.load_clip(paths[0]).times, clips[0].times)
    assert not errors(paths)


def test_images_are_taken_in_with_their_true_types(errors, tmp_path):
    document = json.loads((EXPORTS / "biped.gltf").read_text())
    for name, kind in ("a.webp", "WEBP"), ("b.png", "JPEG"), ("c", "PNG"):
        Image.new("RGB", (2, 2)).save(content := io.BytesIO(), kind)
        (tmp_path / name).write_bytes(content.getvalue())
    (tmp_path / "d.ktx2").write_bytes(b"\xabKTX 20\xbb\r\n\x1a\n" + bytes(68))
    images = [{"uri": name} for name in ("a.webp", "b.png", "c", "d.ktx2")]
    textures = [{"source": 2, "extensions": {"EXT_texture_webp": {"source": 0}}}]
    shutil.copy(EXPORTS / "biped.bin", tmp_path)
    for count in 4, 3:  # the validator does not know KTX2
        more = {"images": images[:count], "textures": textures, "extensionsUsed": ["EXT_texture_webp"]}
        (tmp_path / "a.gltf").write_text(json.dumps(document | more))
        paths = saved([jk.load_clip(tmp_path / "a.gltf")], tmp_path)
        types = [image["mimeType"] for image in Document(paths[0]).json["images"]]
        assert types == ["image/webp", "image/jpeg", "image/png", "image/ktx2"][:count]
    assert not errors(paths)


@pytest.mark.parametrize("name", ["CesiumMan.glb", "RiggedFigure.glb", "Fox.glb"])
def test_published_characters_gain_no_errors(name, errors, shared, tmp_path):
    """RiggedFigure has some of its own, in the weights of its skin."""
    found = errors([path := shared / "motion" / name, *saved([jk.load_clip(path)], tmp_path)])
    assert found.get("saved_0.glb") == found.get("saved_0.gltf") == found.get(name)
