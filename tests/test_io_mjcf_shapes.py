"""MJCF's meshes and its rules for contacts, against MuJoCo."""

import itertools

import mujoco
import numpy as np
import pytest
import trimesh
from rigs_on_file import DATA, world
from scipy.spatial import KDTree
from test_io_mjcf import compare, compare_inertias

import jaxik as jk
from jaxik.collision import Body
from jaxik.collision.meshes import mesh_of

WEDGE = trimesh.convex.convex_hull([[0, 0, 0.1], [0.3, 0, 0], [0, 0.2, 0], [0.1, 0.1, 0.4]])
BODY = (
    '<worldbody><body name="a"><joint/><geom type="mesh" mesh="wedge" pos="1 0 0" euler="0 20 0"/></body></worldbody>'
)


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        WEDGE.export(folder / name) if text is None else (folder / name).write_text(f"<mujoco>{text}</mujoco>")
    return folder / "top.xml"


def compare_meshes(model, m):
    """The vertices of the last geom lie where MuJoCo has them."""
    d = mujoco.MjData(m)
    mujoco.mj_forward(m, d)
    theirs = d.geom_xpos[-1] + m.mesh_vert @ d.geom_xmat[-1].reshape(3, 3).T
    link = next(link for link in model.links if link.shapes)
    pose = world(model, model.home[None])[link.name][0] @ jk.Pose(link.shapes[0].pos, link.shapes[0].quat)
    ours = pose.apply(mesh_of(link.shapes[0], model.topology.source.locate).reshape(-1, 3))
    assert KDTree(ours).query(theirs)[0].max() < 1e-6 and KDTree(theirs).query(ours)[0].max() < 1e-6


@pytest.mark.parametrize("weighed", [True, False])
@pytest.mark.parametrize(
    ("attributes", "kept"),
    [
        ('scale="2 2 2" refpos=".1 .2 .3" refquat="1 .2 .3 .4"', True),
        ('scale="1 -2 3" refpos=".1 .2 .3"', True),
        ('scale="1 2 3" refpos=".1 .2 .3" refquat="1 1 0 0"', True),
        ('scale="1 2 3" refpos=".1 .2 .3" refquat="1 .2 .3 .4"', False),
    ],
)
def test_a_mesh_lies_where_mujoco_puts_it(attributes, kept, weighed, tmp_path):
    body = BODY if weighed else BODY.replace("<joint/>", '<joint/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>')
    text = f'<compiler meshdir="parts"/><asset><mesh file="wedge.stl" {attributes}/></asset>{body}'
    model = jk.load(path := write(tmp_path, {"top.xml": text, "parts/wedge.stl": None}))
    compare_meshes(model, m := mujoco.MjModel.from_xml_path(str(path)))
    compare_inertias(model, m)
    assert model.links[0].shapes[0].mesh == ("parts/wedge.stl" if kept else None)


@pytest.mark.parametrize("source", ['vertex="0 0 0  .2 0 0  0 .2 0  0 0 .2"', 'builtin="sphere" params="1"'])
def test_a_mesh_without_a_file_is_a_shape(source, tmp_path):
    if "builtin" in source and not hasattr(mujoco.MjsMesh, "make_sphere"):
        pytest.skip("this MuJoCo has no built-in meshes")
    path = write(tmp_path, {"top.xml": f'<asset><mesh name="wedge" {source} scale="1 2 .5"/></asset>{BODY}'})
    compare_meshes(model := jk.load(path), m := mujoco.MjModel.from_xml_path(str(path)))
    compare_inertias(model, m)
    assert Body.from_model(model, spheres=2).checks == (("a", None),)


PART = f'<asset><mesh file="wedge.stl"/></asset>{BODY}'
ATTACHING = """<compiler meshdir="other"/><asset><model name="part" file="sub/part.xml"/></asset>
    <worldbody><body name="base" pos="0 1 0"><attach model="part" body="a" prefix="p_"/></body></worldbody>"""
LAYOUTS = {
    "included": {"top.xml": '<include file="sub/part.xml"/>', "sub/part.xml": PART, "sub/wedge.stl": None},
    "included, at the top": {"top.xml": '<include file="sub/part.xml"/>', "sub/part.xml": PART, "wedge.stl": None},
    "attached": {
        "top.xml": ATTACHING,
        "sub/part.xml": '<compiler assetdir="meshes"/><include file="inner.xml"/>',
        "sub/inner.xml": PART,
        "sub/meshes/wedge.stl": None,
    },
    "stripped": {
        "top.xml": '<compiler strippath="true" meshdir="m"/>' + PART.replace("wedge.stl", "C:\\cad\\wedge.stl"),
        "m/wedge.stl": None,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_meshes_are_found_where_mujoco_finds_them_and_missed_aloud(layout, tmp_path):
    model = jk.load(path := write(tmp_path, LAYOUTS[layout]))
    compare_meshes(model, m := mujoco.MjModel.from_xml_path(str(path)))
    compare_inertias(model, m)
    next(tmp_path.rglob("*.stl")).unlink()
    with pytest.warns(jk.JaxikWarning, match=r"wedge\.stl are missing, so the masses of .(p_)?a"):
        assert jk.load(path).frames == model.frames


def test_no_texture_is_needed(tmp_path):
    part = """<asset><texture name="t" file="absent.png" type="2d"/><material name="m" texture="t"/></asset>
        <worldbody><body name="a"><light texture="t"/><joint/><geom size="1" material="m"/></body></worldbody>"""
    assert jk.load(write(tmp_path, {"top.xml": ATTACHING, "sub/part.xml": part})).frames == ("base", "p_a")


def test_a_free_joint_aligns_its_body_with_the_mass_of_its_mesh(tmp_path, x64):
    text = PART.replace("<joint/>", '<freejoint align="true"/><site name="s" pos="0 1 0"/>')
    model = jk.load(path := write(tmp_path, {"top.xml": text, "wedge.stl": None}))
    compare(model, m := mujoco.MjModel.from_xml_path(str(path)))
    compare_meshes(model, m)
    compare_inertias(model, m)
    (tmp_path / "wedge.stl").unlink()
    with pytest.warns(jk.JaxikWarning, match="frames that are aligned"):
        jk.load(path)


def test_inertias_efforts_and_an_inline_mesh_are_saved_as_urdf(tmp_path):
    mesh = '<asset><mesh name="wedge" vertex="0 0 0  .2 0 0  0 .3 0  0 0 .4"/></asset>'
    body = BODY.replace("<joint/>", '<joint actuatorfrcrange="-3 3"/>')
    model = jk.load(path := write(tmp_path, {"top.xml": mesh + body}))
    jk.save(model, tmp_path / "a.urdf")
    compare_meshes(again := jk.load(tmp_path / "a.urdf"), mujoco.MjModel.from_xml_path(str(path)))
    assert again.links[-1].inertia == model.links[-1].inertia and again.max_effort.tolist() == [3]


def pairs(body):
    return {frozenset(check) for check in body.checks if check[1]}


def test_pairs_and_exclusions_reach_the_body():
    assert pairs(Body.from_model(jk.load(DATA / "faults/pair_only.xml"))) == {frozenset("ac")}
    excluded = jk.load(DATA / "faults/excluded_pair.xml")
    assert not pairs(Body.from_model(excluded)) and frozenset("ac") not in pairs(Body.from_model(excluded, ignore=[]))
    both = jk.Model.from_links([jk.Link("base")]).attach(excluded.lock("j1"), "base", prefix="x")
    assert pairs(Body.from_model(both, ignore=[])) == {frozenset(["xa", "xb"]), frozenset(["xb", "xc"])}


@pytest.mark.parametrize("seed", range(5))
def test_the_checked_pairs_are_those_in_which_mujoco_finds_contacts(seed, tmp_path):
    rng = np.random.default_rng(seed)
    masks = rng.choice([0, 0, 1, 2, 4, 6], (6, 2, 2))
    geom = '<geom name="g{}{}" size="1" contype="{}" conaffinity="{}"/>'
    bodies = [
        f'<body name="{b}" pos="{b / 10} 0 0"><joint/>{"".join(geom.format(b, g, *masks[b, g]) for g in (0, 1))}</body>'
        for b in range(6)
    ]
    some = rng.permutation(list(itertools.combinations(range(6), 2)))
    rules = [f'<exclude body1="{a}" body2="{b}"/>' for a, b in some[:4]]
    rules += [f'<pair geom1="g{a}0" geom2="g{b}1"/>' for a, b in some[3:6]]
    path = write(tmp_path, {"top.xml": f"<worldbody>{''.join(bodies)}</worldbody><contact>{''.join(rules)}</contact>"})
    d = mujoco.MjData(m := mujoco.MjModel.from_xml_path(str(path)))
    mujoco.mj_forward(m, d)
    touching = {frozenset(m.body(b).name for b in m.geom_bodyid[ends]) for ends in d.contact.geom}
    assert pairs(Body.from_model(jk.load(path), ignore=[])) == touching
