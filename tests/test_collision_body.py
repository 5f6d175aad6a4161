"""Building a robot's collision model."""

import numpy as np
import pytest
import trimesh

import jaxik as jk
from jaxik import collision
from jaxik.collision import Body
from jaxik.io import load_srdf
from jaxik.robots import panda

URDF = """<robot name="r"><link name="base"/>
<link name="arm">
<collision><origin xyz="0 0 1"/><geometry><mesh filename="{}" scale="2 1 1"/></geometry></collision></link>
<joint name="j" type="continuous"><parent link="base"/><child link="arm"/></joint></robot>"""
LINK = jk.Model.from_links([jk.Link("arm", None, jk.Joint("j"))])


def outside_balls(body, points):
    """How far each point lies outside the spheres that fields see."""
    return (np.linalg.norm(points[:, None] - body._balls[:, :3], axis=-1) - body._balls[:, 3]).min(1)


def outside(model, body, points):
    """And outside the body itself."""
    return np.asarray(collision.clearance(model, [0.0], body, collision.sphere(0.0, points)))


def test_hulls_and_spheres_cover_a_mesh_in_a_package_within_the_error_reported(tmp_path):
    mesh, folder = trimesh.creation.torus(0.08, 0.03, 16, 8), tmp_path / "parts"
    (folder / "urdf").mkdir(parents=True)
    mesh.export(folder / "ring.stl")
    (folder / "urdf/r.urdf").write_text(URDF.format("package://parts/ring.stl"))
    model = jk.load(folder / "urdf/r.urdf")
    body = Body.from_model(model, spheres=32)
    mesh.vertices = mesh.vertices * [2, 1, 1] + [0, 0, 1]
    assert len(body._shapes) <= 8 and len(body._balls) <= 32
    skin = np.concatenate([mesh.vertices, trimesh.sample.sample_surface(mesh, 1872, seed=0)[0]])
    assert outside_balls(body, skin).max() < 1e-7 and outside(model, body, skin).max() < 1e-6
    points = np.random.default_rng(0).uniform(*mesh.bounds, (2000, 3))
    covered = outside(model, body, points) < 0
    within = np.asarray(collision.mesh(mesh).distance(points)) < 0
    assert covered[within].all() and covered.sum() < 1.25 * within.sum()
    stands_out = trimesh.proximity.closest_point_naive(mesh, points[covered & ~within])[1].max()
    assert stands_out <= body.fit_errors["arm"] < 0.035


@pytest.mark.parametrize("corners", [[[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0]], [[0, 0, 0], [0.1, 0, 0], [0.05, 0, 0]]])
def test_a_mesh_without_volume_is_kept(corners):
    body = Body.from_shapes(LINK, {"arm": [jk.Shape("mesh", [1, 1, 1], vertices=corners, faces=[[0, 1, 2]])]})
    assert outside(LINK, body, [[0.05, 0, 0.2], [0.3, 0, 0]]) == pytest.approx(0.2, abs=1e-5)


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
def test_a_box_stays_a_box_and_spheres_cover_it(size):
    body = Body.from_shapes(LINK, {"arm": [jk.Shape("box", size)]})
    points = np.random.default_rng(0).uniform(-0.2, 0.2, (2000, 3))
    beyond = abs(points) - np.array(size) / 2
    expected = np.linalg.norm(np.maximum(beyond, 0), axis=-1)
    np.testing.assert_allclose(np.maximum(outside(LINK, body, points), 0), expected, atol=2e-6)
    assert outside_balls(body, points.clip(-np.array(size) / 2, np.array(size) / 2)).max() < 1e-9
    assert body.fit_errors == {"arm": 0}


def test_a_cylinder_with_end_spheres_is_one_exact_capsule():
    ends = [jk.Shape("sphere", [0.1], [0, 0, z]) for z in (-0.05, 0.05)]
    body = Body.from_shapes(LINK, {"arm": [jk.Shape("cylinder", [0.1, 0.1]), *ends]})
    np.testing.assert_allclose(body._shapes[:, :7], [[0, 0, -0.05, 0, 0, 0.05, 0.1]])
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
