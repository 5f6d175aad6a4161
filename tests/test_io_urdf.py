"""URDF and xacro, against Pinocchio and against recorded poses."""

import functools
import importlib.metadata
import json
import subprocess
import sys
import warnings
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pinocchio as pin
import pytest
from rigs_on_file import DATA, hastily, world

import jaxik as jk
from jaxik.collision.meshes import mesh_of, read_mesh
from jaxik.spatial import rotations

ODD = json.loads((DATA / "odd/expected.json").read_text())
ROBOTS = {
    f"{file.parents[1].name}/{file.name}": Path(file.locate()).resolve()
    for file in importlib.metadata.files("example-robot-data")
    if file.suffix == ".urdf" and b"<link" in file.read_binary()
}


def quietly(path, **options):
    with warnings.catch_warnings(action="ignore", category=jk.JaxikWarning):
        return jk.load(path, **options)


def robot(name):
    return next(path for key, path in ROBOTS.items() if key.endswith(f"/{name}.urdf"))


@functools.cache
def published(name):
    return quietly(ROBOTS[name], mimics="psyonic" not in name)  # that file's mimics name joints that it lacks


def pinocchio(path, model, q, frames):
    """Pinocchio's matrices of all frames, and its Jacobians of `frames` in the model's columns."""
    theirs = pin.buildModelFromUrdf(str(path))
    joints = {link.joint.name: link.joint for link in model.links if link.joint}

    def value(joint):
        if not joint.mimic:
            column = model.joints.index(joint.name)
            return q[column], np.eye(model.nv)[column]
        x, rate = value(joints[joint.mimic.source])
        return joint.mimic.multiplier * x + joint.mimic.offset, joint.mimic.multiplier * rate

    values, rates = zip(*(value(joints[name]) for name in theirs.names[1:]), strict=True) if theirs.nv else ((), ())
    data, rates = theirs.createData(), np.reshape(rates, (theirs.nv, model.nv))
    pin.computeJointJacobians(theirs, data, pin.integrate(theirs, pin.neutral(theirs), np.array(values)))
    pin.updateFramePlacements(theirs, data)
    index = {frame: theirs.getFrameId(frame, pin.BODY) for frame in model.frames}
    if not theirs.nv:  # Pinocchio crashes on an empty Jacobian
        return np.array([data.oMf[i].homogeneous for i in index.values()]), np.zeros((len(frames), 6, 0))
    jacobians = [pin.getFrameJacobian(theirs, data, index[f], pin.LOCAL_WORLD_ALIGNED).reshape(6, -1) for f in frames]
    return np.array([data.oMf[i].homogeneous for i in index.values()]), np.array(jacobians) @ rates


def test_all_the_published_robots_are_found():
    assert len(ROBOTS) == 68


@pytest.mark.parametrize("name", ROBOTS)
def test_poses_and_jacobians_agree_with_pinocchio(name, x64):
    model = published(name)
    q = np.random.default_rng(0).uniform(
        np.maximum(model.lower, -3), np.maximum(np.minimum(model.upper, 3), model.lower)
    )
    q = q.astype(np.float32)
    tip = model.frames[
        max(range(len(model.frames)), key=lambda i: model.topology.coordinates(model.topology.lineage([i])).sum())
    ]
    matrices, (jacobian,) = pinocchio(ROBOTS[name], model, q.astype(float), [tip])

    def both(q):
        return jk.fk(model, q, backend="vmap"), jk.jacobian(model, q, tip, backend="vmap")

    results = hastily(lambda q: (both(q), both(q.astype(float))), q)
    for (poses, J), dtype, tolerance in zip(results, (np.float32, np.float64), (1e-5, 1e-9), strict=True):
        assert J.dtype == poses.pos.dtype == dtype
        np.testing.assert_allclose(jax.tree.map(np.asarray, poses).matrix(), matrices, rtol=0, atol=tolerance)
        np.testing.assert_allclose(J, jacobian, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", [name for name, path in ROBOTS.items() if b"<mimic" in path.read_bytes()])
def test_the_limits_of_published_mimics_cost_their_sources_no_range(name):
    model, free = published(name), quietly(ROBOTS[name], mimics=False)
    columns = [free.joints.index(joint) for joint in model.joints]
    np.testing.assert_allclose([model.lower, model.upper], [free.lower[columns], free.upper[columns]], rtol=1e-12)


@pytest.mark.parametrize("name", [name for name, case in ODD.items() if case["loads"]])
def test_odd_files_load_with_the_recorded_poses(name, tmp_path):
    model = quietly(DATA / "odd" / name)
    jk.save(model, tmp_path / "again.urdf")
    assert quietly(tmp_path / "again.urdf").links == model.links

    def value(x):
        if not isinstance(x, dict):
            return x
        return jk.Pose(x["position"], x["quaternion"]) if "quaternion" in x else [*x["position"][:2], x["angle"]]

    cases = ODD[name]["cases"]
    assert set(model.joints) == set(cases[0]["joints"]) and set(model.frames) == set(cases[0]["links"])
    q = np.array([model.configuration({joint: value(x) for joint, x in case["joints"].items()}) for case in cases])
    for frame, poses in world(model, q).items():
        wanted = jk.Pose(*([case["links"][frame][key] for case in cases] for key in ("position", "quaternion")))
        np.testing.assert_allclose(poses.matrix(), wanted.matrix(), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", [name for name, case in ODD.items() if not case["loads"]])
def test_bad_files_are_refused_with_their_cause(name):
    with pytest.raises(jk.FileError) as caught:
        jk.load(DATA / "odd" / name)
    assert name in str(caught.value)
    for words in ODD[name]["message_contains"]:
        assert words in str(caught.value).replace(name, "")


def test_limits_mean_what_exporters_mean():
    with pytest.warns(jk.JaxikWarning, match='"no_bounds", "no_limit".*unbounded'):
        assert jk.load(DATA / "odd/limits_incomplete.urdf").upper.tolist() == [np.inf, 1.5, np.inf]
    assert jk.load(DATA / "odd/limits_unusual.urdf").max_velocity.tolist() == [2, 2, np.inf]
    assert jk.load(DATA / "odd/continuous_with_bounds.urdf").upper.tolist() == [np.inf, np.inf]
    assert len(jk.load(DATA / "odd/bad_mimic_unknown.urdf", mimics=False).joints) == 2


def test_a_floating_base_comes_first_and_a_file_loads_equal_twice():
    model = jk.load(robot("panda"), floating_base=True)
    assert (model.joints[0], model.nq, model.nv) == ("floating_base", 15, 14)
    assert model == jk.load(robot("panda"), floating_base=True) and hash(model) == hash(
        jk.load(robot("panda"), floating_base=True)
    )


def test_faulty_shapes_do_not_stop_a_load(tmp_path):
    (path := tmp_path / "a.urdf").write_text("""<robot><link name="a">
        <visual><geometry><box size="1 2"/></geometry></visual><visual/>
        <collision><origin xyz="0 0 1"/><geometry><!-- rod --><cylinder length="2" radius="0.5"/></geometry></collision>
        <collision><geometry><sphere radius="big"/></geometry></collision></link></robot>""")
    with pytest.warns(jk.JaxikWarning, match="line 4"):
        assert jk.load(path).links[0].shapes == (jk.Shape("cylinder", (0.5, 2), (0, 0, 1)),)


def test_meshes_are_found_from_the_files_place():
    model = jk.load(robot("panda"))
    meshes = [shape.mesh for link in model.links for shape in link.shapes if shape.mesh]
    assert meshes and all(model.topology.source.locate(mesh).is_file() for mesh in meshes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_saved_again_reads_the_same(encoding, tmp_path):
    original = DATA / "odd/latin1_names.urdf"
    text = "\n" + original.read_text("latin-1").replace('xyz="0 0.1 0.3"', "xyz = ' +0\t1E-1\n .30 '")
    assert "1E-1" in text
    (path := tmp_path / "ARM.URDF").write_text(text, encoding, newline="\r\n")
    assert jk.load(path).links == jk.load(original).links


def test_xacro_takes_arguments_and_finds_packages(tmp_path):
    assert "tool" not in jk.load(DATA / "odd/macro_arm.urdf.xacro", args={"with_tool": False}).frames
    with pytest.raises(jk.FileError, match='did you mean "with_tool"'):
        jk.load(DATA / "odd/macro_arm.urdf.xacro", args={"with_tol": False})
    (folder := tmp_path / "checkout/urdf").mkdir(parents=True)
    (folder / "arm.xacro").write_text(
        '<robot><link name="base2"/><joint name="j" type="fixed"><parent link="base"/><child link="base2"/>'
        "</joint></robot>"
    )
    top = DATA / "odd/bad_missing_package.urdf.xacro"
    assert jk.load(top, packages={"absent_description": folder.parent}).frames == ("base", "base2")
    (folder.parent / "package.xml").write_text("<package><name>absent_description</name></package>")
    (folder / "top.xacro").write_text(top.read_text())
    assert jk.load(folder / "top.xacro").frames == ("base", "base2")


def test_writing_changes_what_changed_and_keeps_the_rest(tmp_path):
    model = jk.load(robot("panda"))
    noise = np.random.default_rng(1).normal(0, 0.01, (2, len(model.frames), 3)) * (model.topology.parents >= 0)[:, None]
    model = model.with_geometry(model.geometry @ jk.Pose(noise[0], rotations.exp(noise[1])))
    model = model.with_limits(upper={"panda_joint1": 1.0}).lock({"panda_joint3": 0.3})
    model = model.with_frame('<a "tool"> & more', "panda_hand", jk.Pose([0, 0.1, 0.2]))
    jk.save(model, path := tmp_path / "changed.urdf")

    q = np.clip(np.linspace(-1, 1, model.nq), model.lower, model.upper)
    ours = np.array([pose.matrix()[0] for pose in world(model, q[None]).values()])
    np.testing.assert_allclose(pinocchio(path, model, q, ["panda_hand"])[0], ours, rtol=0, atol=1e-12)
    again = jk.load(path)
    assert (again.joints, again.upper.tolist()) == (model.joints, model.upper.tolist())
    before, after = (ElementTree.parse(file).getroot() for file in (robot("panda"), path))
    for tag in "inertia", "mesh", "dynamics", "safety_controller":
        assert [e.attrib for e in before.iter(tag)] == [e.attrib for e in after.iter(tag)] != []
    assert "autogenerated" in robot("panda").read_text() and "autogenerated" in path.read_text()


@pytest.mark.parametrize("pitch", [0.4, np.pi / 2, -np.pi / 2 + 1e-9])
def test_a_model_built_in_code_is_written_for_other_readers(pitch, tmp_path):
    mount = jk.Pose([0.1, 0, 1], rotations.from_rpy([0.3, pitch, -2]))
    model = jk.robots.ur5().attach(jk.robots.ur5(), None, mount, prefix="b_")
    jk.save(model, path := tmp_path / "two.urdf")
    ours = np.array([pose.matrix()[0] for pose in world(model, model.home[None]).values()])
    np.testing.assert_allclose(pinocchio(path, model, model.home, ["tool0"])[0], ours, rtol=0, atol=1e-12)
    again = jk.load(path)
    assert again.lower.tolist() == model.lower.tolist() and again.max_velocity.tolist() == model.max_velocity.tolist()
    assert [link.mass for link in again.links[1:]] == [link.mass for link in model.links]


def test_what_urdf_cannot_say_is_announced(tmp_path):
    with pytest.warns(jk.JaxikWarning, match="three hinges"):
        jk.save(jk.load(DATA / "exports/biped.bvh"), tmp_path / "rig.urdf")
    assert pin.buildModelFromUrdf(str(tmp_path / "rig.urdf")).nv == jk.load(DATA / "exports/biped.bvh").nv
    with pytest.raises(jk.FileError, match="swing"):
        jk.save(jk.Model.from_links([jk.Link("a", None, jk.Joint("j", "swing"))]), tmp_path / "swing.urdf")


def arm(tmp_path, joint="", link="", kind="revolute", rest=""):
    (path := tmp_path / "arm.urdf").write_text(f"""<robot name="r"><link name="base"/><link name="arm">{link}</link>
        <joint name="j" type="{kind}"><parent link="base"/><child link="arm"/>{joint}</joint>{rest}</robot>""")
    return path


@pytest.mark.parametrize("name", ROBOTS)
def test_inertias_and_efforts_agree_with_pinocchio(name):
    model, theirs = published(name), pin.buildModelFromUrdf(str(ROBOTS[name]))
    totals = [pin.Inertia.Zero() for _ in theirs.inertias]
    for link in model.links:
        frame = theirs.frames[theirs.getFrameId(link.name, pin.BODY)]
        own = pin.Inertia.Zero()  # its constructor refuses the unphysical inertias that its parser reads
        own.mass, own.lever, own.inertia = link.mass, np.array(link.com), np.array(link.inertia)
        totals[frame.parentJoint] += frame.placement.act(own)
    for ours, wanted in zip(totals[1:], theirs.inertias.tolist()[1:], strict=True):
        np.testing.assert_allclose(ours.matrix(), wanted.matrix(), atol=1e-10)
    efforts = theirs.effortLimit[[theirs.joints[theirs.getJointId(joint)].idx_v for joint in model.joints]]
    assert model.max_effort.tolist() == np.where(efforts > 0, efforts, np.inf).tolist()


def test_changed_inertias_and_efforts_are_saved(tmp_path):
    inertial = '<inertial><origin rpy="0 0 1.5707963267948966"/><mass value="2"/><inertia ixx="1" iyy="2"/></inertial>'
    model = jk.load(arm(tmp_path, '<limit lower="0" upper="1" effort="3"/>', inertial))
    np.testing.assert_allclose(model.links[1].inertia, np.diag([2, 1, 0]), atol=1e-12)
    changed = model.with_inertias([1, 4], inertia=2 * model.inertias.inertia).with_limits(max_effort=0)
    jk.save(changed, tmp_path / "again.urdf")
    again = jk.load(tmp_path / "again.urdf")
    assert [(k.mass, k.inertia) for k in again.links] == [(k.mass, k.inertia) for k in changed.links]
    assert again.max_effort < 1e-9


def test_soft_limits_are_taken_by_an_option():
    path = DATA / "faults/soft_limits.urdf"
    assert (jk.load(path).upper, jk.load(path, soft_limits=True).upper) == (3, 2.5)


def test_dashes_in_comments_are_read_as_ros_reads_them(tmp_path):
    text = (DATA / "faults/dashes_in_comment.urdf").read_text() + "<!---->\n<!-- a --->"
    for name in "a.urdf", "a.urdf.xacro":
        (tmp_path / name).write_text(text)
        jk.save(jk.load(tmp_path / name), tmp_path / "again.urdf")
        assert ElementTree.parse(tmp_path / "again.urdf").find("joint").get("name") == "j"


def test_zero_to_minus_one_is_no_limit(tmp_path):
    with pytest.warns(jk.JaxikWarning, match="unbounded"):
        model = jk.load(arm(tmp_path, '<limit lower="0" upper="-1" effort="0" velocity="0"/>'))
    assert np.isinf([model.lower, model.upper, model.max_effort]).all()


def test_all_that_is_not_used_is_named_in_one_warning(tmp_path):
    limit = '<limit lower="0" upper="1" effort="much" jerk="3"/>'
    path = arm(
        tmp_path, limit, '<inertial><inertia ixx="nan"/></inertial>', rest="<gazebo><joint/></gazebo><constraint/>"
    )
    with pytest.warns(jk.JaxikWarning, match="effort limits.*inertias.*jerk limits.*<gazebo>.*<constraint>") as caught:
        jk.load(path)
    assert len(caught) == 1


def test_the_limits_of_planar_and_free_joints_survive_a_save(tmp_path):
    model = jk.load(DATA / "odd/planar_floating.urdf")
    model = model.with_limits({"drive": [-1, -2, -np.inf]}, 5, max_velocity={"drive": [1, 2, 3]}, max_effort=9)
    jk.save(model, path := tmp_path / "a.urdf")
    assert jk.load(path).links == model.links and pin.buildModelFromUrdf(str(path)).nv == model.nv


@pytest.mark.parametrize(
    ("urdf", "package", "searched"),
    [
        ("ws/src/cell/urdf", "ws/src/vendor/arms/arm-main", False),
        ("repository/cell/urdf", "repository/arm_v2", False),
        ("repository/cell/urdf", "parts/parts", False),
        ("cell/urdf", "elsewhere/group/arm", True),
    ],
)
def test_packages_are_found_by_their_declared_names(urdf, package, searched, tmp_path, monkeypatch):
    for folder, name in (tmp_path / urdf / "..", "cell"), (tmp_path / package, "parts"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.xml").write_text(f"<package><!-- <name>old</name> --><name>{name}</name></package>")
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path / "elsewhere") * searched)
    source = jk.load(arm(tmp_path / urdf, kind="fixed")).topology.source
    for name in "a b.stl", "c%20d.stl":
        (tmp_path / package / name).touch()
    assert source.locate("package://parts/a%20b.stl") == tmp_path / package / "a b.stl"
    assert source.locate("package://parts/c%20d.stl") == tmp_path / package / "c%20d.stl"
    assert source.locate((tmp_path / package / "a b.stl").as_uri()).is_file()


def test_a_collada_mesh_has_its_unit_and_is_found_after_attaching(tmp_path):
    model = jk.robots.ur5().attach(jk.load(DATA / "faults/millimetre_mesh.urdf"), "tool0")
    assert mesh_of(model.links[-1].shapes[0], model.topology.source.locate).max() == pytest.approx(0.1)
    moved = '<node id="m"><translate>200 0 0</translate><instance_geometry url="#g"/></node></visual_scene>'
    (tmp_path / "two.dae").write_text((DATA / "faults/millimetres.dae").read_text().replace("</visual_scene>", moved))
    assert read_mesh(tmp_path / "two.dae").max() == pytest.approx(0.3)


def test_collada_is_read_with_the_mesh_extra_alone():
    absent = "import sys; sys.modules.update(dict.fromkeys(['PIL', 'lxml', 'networkx', 'rtree', 'shapely']))"
    read = "from pathlib import Path; from jaxik.collision.meshes import *; print(read_mesh(Path(sys.argv[1])).max())"
    command = [sys.executable, "-c", f"{absent}; {read}", DATA / "faults/millimetres.dae"]
    assert float(subprocess.check_output(command)) == pytest.approx(0.1)
