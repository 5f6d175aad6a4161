"""Building a robot's collision model."""

import numpy as np
import pytest
import trimesh

import jaxik as jk
from jaxik.collision import Body
from jaxik.io import load_srdf
from jaxik.robots import panda

URDF = """<robot name="r"><link name="base"/>
<link name="arm">
<collision><origin xyz="0 0 1"/><geometry><mesh filename="{}" scale="2 1 1"/></geometry></collision></link>
<joint name="j" type="continuous"><parent link="base"/><child link="arm"/></joint></robot>"""
LINK = jk.Model.from_links([jk.Link("arm", None, jk.Joint("j"))])


def outside(body, points):
    """How far each point lies outside a body of spheres."""
    return (np.linalg.norm(points[:, None] - body._shapes[:, :3], axis=-1) - body._shapes[:, 6]).min(1)


def skin(body):
    """Points on the body's spheres."""
    directions = trimesh.creation.icosphere(2).vertices
    return (body._shapes[:, None, :3] + body._shapes[:, None, 6:] * directions).reshape(-1, 3)


def test_spheres_cover_a_mesh_in_a_package_within_the_error_reported(tmp_path):
    mesh, folder = trimesh.creation.torus(0.08, 0.03, 16, 8), tmp_path / "parts"
    (folder / "urdf").mkdir(parents=True)
    mesh.export(folder / "ring.stl")
    (folder / "urdf/r.urdf").write_text(URDF.format("package://parts/ring.stl"))
    body = Body.from_model(jk.load(folder / "urdf/r.urdf"), spheres=20)
    mesh.vertices = mesh.vertices * [2, 1, 1] + [0, 0, 1]
    assert len(body._shapes) <= 20
    assert outside(body, trimesh.sample.sample_surface(mesh, 5000, seed=0)[0]).max() < 1e-7
    points = skin(body)[::5]
    stands_out = trimesh.proximity.closest_point_naive(mesh, points)[1][outside(body, points) > -1e-9].max()
    assert stands_out <= body.fit_errors["arm"] < 0.035


def test_a_missing_or_broken_mesh_says_what_to_do(tmp_path):
    (tmp_path / "r.urdf").write_text(URDF.format("package://elsewhere/ring.stl"))
    model = jk.load(tmp_path / "r.urdf")
    with pytest.raises(jk.JaxikError, match="packages="):
        Body.from_model(model)
    with pytest.raises(jk.FileError, match="not there"):
        Body.from_model(model, packages={"elsewhere": tmp_path})
    (tmp_path / "ring.stl").write_text("nothing")
    with pytest.raises(jk.FileError, match=r"ring\.stl"):
        Body.from_model(model, packages={"elsewhere": tmp_path})


@pytest.mark.parametrize("size", [[0.1, 0.2, 0.06], [0.2, 0.2, 0.0]])
def test_spheres_cover_a_box(size):
    body = Body.from_shapes(LINK, {"arm": [jk.Shape("box", size)]})
    points = np.random.default_rng(0).uniform(-0.6, 0.6, (5000, 3)).clip(-0.5, 0.5) * size
    assert outside(body, points).max() < 1e-9
    stands_out = np.linalg.norm(np.maximum(abs(skin(body)) - np.array(size) / 2, 0), axis=-1).max()
    assert stands_out <= body.fit_errors["arm"] < 0.055


def test_a_cylinder_with_end_spheres_is_one_exact_capsule():
    ends = [jk.Shape("sphere", [0.1], [0, 0, z]) for z in (-0.05, 0.05)]
    body = Body.from_shapes(LINK, {"arm": [jk.Shape("cylinder", [0.1, 0.1]), *ends]})
    np.testing.assert_allclose(body._shapes, [[0, 0, -0.05, 0, 0, 0.05, 0.1]])
    assert body.fit_errors == {"arm": 0}


def test_sampling_ignores_neighbours_and_keeps_what_can_collide():
    checks = Body.from_model(panda()).checks
    assert ("panda_link1", "panda_link2") not in checks
    assert ("panda_link0", None) not in checks
    assert {("panda_link0", "panda_hand"), ("panda_link1", "panda_link7"), ("panda_hand", None)} <= set(checks)


def test_a_held_object_is_checked_against_all_but_the_hand():
    body = Body.from_model(panda()).holding(panda(), "panda_hand_tcp", jk.Shape("sphere", [0.04]), name="cup")
    assert {("cup", None), ("panda_link0", "cup"), ("panda_link5", "cup")} <= set(body.checks)
    assert ("panda_hand", "cup") not in body.checks
    assert ("cup", None) not in body.ignoring(("cup", None)).checks
    with pytest.raises(jk.JaxikError, match='did you mean "cup"'):
        body.ignoring(("cupp", None))


def test_an_srdf_gives_the_pairs_to_ignore(tmp_path):
    path = tmp_path / "panda.srdf"
    pair = '<disable_collisions link1="panda_hand" link2="{}" reason="Never"/>'
    path.write_text(
        f"\ufeff<robot><!-- a note -->{pair.format('panda_link0')}\r\n{pair.format('camera')}</robot>", "utf-8"
    )
    with pytest.warns(jk.JaxikWarning, match='no link "camera"'):
        checks = Body.from_model(panda(), ignore=load_srdf(path)).checks
    assert ("panda_link0", "panda_hand") not in checks
    assert ("panda_link1", "panda_link2") in checks
    with pytest.raises(jk.JaxikError, match="load_srdf"):
        Body.from_model(panda(), ignore=path)
    path.write_text('<robot>\n<disable_collisions link1="a"/></robot>')
    with pytest.raises(jk.FileError, match=r"line 2: .* link1 and link2"):
        load_srdf(path)
