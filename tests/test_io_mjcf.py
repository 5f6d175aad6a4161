"""MJCF, against MuJoCo."""

import warnings

import mujoco
import numpy as np
import pytest
import trimesh
from rigs_on_file import hastily, world

import jaxik as jk
from jaxik.spatial import rotations

MODELS = [
    "franka_emika_panda/panda.xml",
    "shadow_hand/right_hand.xml",
    "robotiq_2f85/2f85.xml",
    "agility_cassie/cassie.xml",
    "hello_robot_stretch/stretch.xml",
    "unitree_g1/g1.xml",
    "dm_control_humanoid/humanoid.xml",
]
MACHINE = """<mujoco model="machine">
  <default><geom size="0.02"/></default>
  <worldbody>
    <site name="mark" pos="1 0 0"/>
    <body name="cart" pos="0 0 1" euler="10 20 30">
      <joint name="slide" type="slide" axis="1 1 0" ref="0.2" range="-1 1"/>
      <joint name="turn" axis="0 1 0" pos="0.1 0 0.2" ref="30"/>
      <geom type="box" size="0.1 0.2 0.3"/>
      <body pos="0.3 0 0">
        <joint type="ball" pos="0 0.1 0"/><geom type="capsule" fromto="0 0 0 0.4 0 0"/>
        <body name="hand" pos="0.4 0 0">
          <joint name="wrist" ref="20"/><geom contype="0" conaffinity="0"/><site name="hand" euler="0 90 0"/>
        </body>
      </body>
    </body>
    <body name="load" pos="0.5 0.1 1" euler="0 0 40"><freejoint/><geom/></body>
  </worldbody>
  <equality>
    <joint joint1="wrist" joint2="slide" polycoef="0.1 2 0.5 0 0.3"/>
    <weld name="grip" body1="hand" body2="load" anchor="0.1 0.2 0"/>
    <connect site1="mark" site2="hand" active="false"/>
  </equality>
  <keyframe><key name="up" qpos="0.5 1 1 0 0 0 0 0 0 2 1 0 0 0"/></keyframe>
</mujoco>"""


def meshless(path):
    spec = mujoco.MjSpec.from_file(str(path))
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for part in [*(geom for geom in spec.geoms if geom.meshname), *spec.meshes, *spec.textures]:
        spec.delete(part)
    spec.compiler.boundmass = spec.compiler.boundinertia = 1e-9
    return spec.compile()


def posed(m, model, q):
    d = mujoco.MjData(m)
    d.qpos = jk.io.to_qpos(model, np.asarray(q, float))
    mujoco.mj_fwdPosition(m, d)
    return d


def quietly(path):
    with warnings.catch_warnings(action="ignore", category=jk.JaxikWarning):
        return jk.load(path)


def compare(model, m):
    q = model.home + np.random.default_rng(0).uniform(-0.5, 0.5, model.nq)
    quats = model.topology.quaternions[0]
    q[quats] = rotations.normalize(q[quats])
    d = posed(m, model, q)
    assert np.array_equal(jk.io.from_qpos(model, d.qpos), q)
    bodies = [m.body(b).name or f"body_{b}" for b in range(m.nbody)]
    sites = [m.site(s).name + "_site" * (m.site(s).name in bodies) for s in range(m.nsite)]
    tips = [1 + int(np.argmax([len(model.topology.lineage([model.frames.index(b)])) for b in bodies[1:]])), m.nbody - 1]

    def ours(q):
        poses = jk.fk(model, q, bodies[1:] + sites, backend="vmap").matrix()
        return poses, [jk.jacobian(model, q, bodies[tip], backend="vmap") for tip in tips]

    poses, jacobians = hastily(ours, q)
    np.testing.assert_allclose(poses[:, :3, 3], [*d.xpos[1:], *d.site_xpos], rtol=0, atol=1e-9)
    np.testing.assert_allclose(poses[:, :3, :3].reshape(-1, 9), [*d.xmat[1:], *d.site_xmat], rtol=0, atol=1e-9)

    rates = np.zeros((m.nv, model.nv))  # of MuJoCo's coordinates; five points are exact for its quartic couplings
    for slot in model.topology.slots.values():
        for k, column in enumerate(slot.v):
            if len(slot.q) > 1:
                owner = np.flatnonzero(m.jnt_qposadr == model.topology.source.qpos.index(slot.joint.name))[0]
                rates[m.jnt_dofadr[owner] + k, column] = 1
                continue
            a, b, c, e = jk.io.to_qpos(model, q + np.outer([-2, -1, 1, 2], np.eye(model.nq)[slot.q[0]]))
            rates[m.jnt_dofadr, column] = ((a - 8 * b + 8 * c - e) / 12)[m.jnt_qposadr]
    for tip, J in zip(tips, jacobians, strict=True):
        theirs = np.zeros((6, m.nv))
        mujoco.mj_jacBody(m, d, theirs[:3], theirs[3:], tip)
        np.testing.assert_allclose(J, theirs @ rates, rtol=0, atol=1e-9)
    coupling = (d.efc_type == mujoco.mjtConstraint.mjCNSTR_EQUALITY).nonzero()[0]
    coupling = coupling[m.eq_type[d.efc_id[coupling]] == mujoco.mjtEq.mjEQ_JOINT]
    assert len(coupling) == len(model.topology.drives) - len(model.joints)
    np.testing.assert_allclose(d.efc_pos[coupling], 0, atol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_poses_and_jacobians_agree_with_mujoco(name, shared, x64):
    path = shared / "models/mjcf" / name
    if "stretch" in name or "2f85" in name:
        with pytest.warns(jk.JaxikWarning, match="centre of mass, are wrong"):
            model = jk.load(path)
    else:
        model = jk.load(path)
        assert sum(link.mass for link in model.links) == pytest.approx(meshless(path).body_mass.sum())
    compare(model, meshless(path))


@pytest.mark.parametrize("name", MODELS[2:4])
def test_a_solve_closes_the_loops(name, shared):
    model, m = quietly(path := shared / "models/mjcf" / name), meshless(path)
    bend = {"left_driver_joint": 0.6} if "2f85" in name else {"left-knee": -1.5, "right-foot": -1.2}

    def gap(q):
        d = posed(m, model, q)
        return np.linalg.norm(d.efc_pos[: 3 * len(model.loops)].reshape(-1, 3), axis=1).max()

    result = jk.solve(model, [jk.JointTarget(bend, tolerance=1e-3)])
    assert gap(model.configuration(bend)) > 0.01
    assert result.success and gap(result.q) < 1e-4


def test_every_feature_in_one_machine(tmp_path, x64):
    (path := tmp_path / "machine.xml").write_text(MACHINE)
    model, m = jk.load(path), mujoco.MjModel.from_xml_string(MACHINE)
    compare(model, m)
    assert model.joints == ("slide", "turn", "body_2_joint", "load_joint")
    assert model.keyframes["up"][:2].tolist() == [0.5, 1] and model.home[:2] == pytest.approx([0.2, np.pi / 6])
    shapes = [(s.kind, s.size, s.role) for link in model.links for s in link.shapes]
    assert shapes[:2] == [("box", (0.2, 0.4, 0.6), "collision"), ("capsule", (0.02, 0.4), "collision")]
    assert shapes[2][2] == "visual" and model.loops == (jk.Loop("grip_a", "grip_b", weld=True),)

    free = jk.load(path, mimics=False)
    poses = world(free, jk.io.from_qpos(free, m.qpos0)[None])
    np.testing.assert_allclose(poses["grip_a"].matrix(), poses["grip_b"].matrix(), atol=1e-12)
    with pytest.raises(jk.JaxikError, match='"turn" is locked'):
        jk.io.to_qpos(model.lock("turn"), model.lock("turn").home)


def test_meshes_give_masses_and_shapes_where_they_are_present(tmp_path):
    (tmp_path / "parts").mkdir()
    trimesh.creation.box((0.1, 0.2, 0.3)).apply_translation((0, 0, 1)).export(tmp_path / "parts/brick.stl")
    (path := tmp_path / "brick.xml").write_text("""<mujoco><compiler meshdir="parts"/>
        <asset><mesh file="brick.stl" scale="2 2 2"/></asset>
        <worldbody><body name="a"><joint/><geom type="mesh" mesh="brick" pos="1 0 0"/></body></worldbody></mujoco>""")
    (link,) = (model := jk.load(path)).links
    assert link.mass == pytest.approx(48) and link.com == pytest.approx((1, 0, 2), abs=1e-6)
    assert link.shapes == (jk.Shape("mesh", (2, 2, 2), (1, 0, 0), mesh="parts/brick.stl"),)
    assert model.topology.source.locate(link.shapes[0].mesh).is_file()


def test_a_fault_is_placed_in_the_file_that_has_it(tmp_path):
    (tmp_path / "top.xml").write_text('<mujoco>\n<include file="part.xml"/></mujoco>')
    (tmp_path / "part.xml").write_text("<mujoco><worldbody>\n\n<body><site/></body>\n<bdy/></worldbody></mujoco>")
    with pytest.raises(jk.FileError, match=r"part\.xml, line 4.*bdy"):
        jk.load(tmp_path / "top.xml")
