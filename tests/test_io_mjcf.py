"""MJCF, against MuJoCo."""

import contextlib
import warnings

import jax
import mujoco
import numpy as np
import pytest
from rigs_on_file import hastily, world

import jaxik as jk
from jaxik.spatial import rotations

MODELS = {  # with what loading each remarks on
    "franka_emika_panda/panda.xml": "",
    "shadow_hand/right_hand.xml": '"rh_FFJ2 . rh_FFJ1".* share a tendon',
    "robotiq_2f85/2f85.xml": "centre of mass, are wrong$",
    "agility_cassie/cassie.xml": "",
    "hello_robot_stretch/stretch.xml": "centre of mass, are wrong$",
    "unitree_g1/g1.xml": "",
    "dm_control_humanoid/humanoid.xml": 'does not use the planes "floor"$',
}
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


def quietly(path, **options):
    with warnings.catch_warnings(action="ignore", category=jk.JaxikWarning):
        return jk.load(path, **options)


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


def compare_inertias(model, m):
    """Twice the kinetic energy, summed over the links and the armatures, is v M v for MuJoCo's mass matrix."""
    d = mujoco.MjData(m)
    d.qvel = np.random.default_rng(0).normal(size=m.nv)
    mujoco.mj_forward(m, d)
    mujoco.mj_energyVel(m, d)
    links = {link.name: link for link in model.links}
    joints = {link.joint.name: link.joint for link in model.links if link.joint}
    order = dict.fromkeys(model.topology.source.qpos)
    energy = np.concatenate([joints[name].armature for name in order]) @ d.qvel**2
    for body in range(1, m.nbody):
        link, twist = links[m.body(body).name or f"body_{body}"], np.zeros(6)
        mujoco.mj_objectVelocity(m, d, mujoco.mjtObj.mjOBJ_XBODY, body, twist, True)
        spin, velocity = twist[:3], twist[3:] + np.cross(twist[:3], link.com)
        energy += link.mass * velocity @ velocity + spin @ link.inertia @ spin
    assert energy / 2 == pytest.approx(d.energy[1], rel=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_poses_and_jacobians_agree_with_mujoco(name, shared, x64):
    path = shared / "models/mjcf" / name
    with pytest.warns(jk.JaxikWarning, match=MODELS[name]) if MODELS[name] else contextlib.nullcontext():
        model = jk.load(path)
    if "wrong" not in MODELS[name]:
        compare_inertias(model, meshless(path))
    compare(model, meshless(path))


@pytest.mark.parametrize("name", list(MODELS)[2:4])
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
    compare_inertias(model, m)


def test_qpos_survives_locking(tmp_path):
    (path := tmp_path / "machine.xml").write_text(MACHINE)
    model = jk.load(path)
    values = {"slide": 0.4, "body_2_joint": [0.6, 0, 0.8, 0]}
    locked = model.lock({"slide": 0.4}).with_frame("x", "cart").lock({"body_2_joint": [0.6, 0, 0.8, 0]})
    turns = {"turn": np.array([0.1, 0.2, 0.3])}
    qpos = jk.io.to_qpos(locked, locked.configuration(turns))
    np.testing.assert_allclose(qpos, jk.io.to_qpos(model, model.configuration(values | turns)), atol=1e-12)
    np.testing.assert_allclose(jk.io.from_qpos(locked, qpos), locked.configuration(turns))
    np.testing.assert_allclose(jax.jit(jk.io.to_qpos)(locked, locked.configuration(turns)), qpos, atol=1e-6)


@pytest.mark.parametrize("use", ['<include file="part.xml"/>', '<asset><model file="part.xml"/></asset>'])
def test_a_fault_is_placed_in_the_file_that_has_it(use, tmp_path):
    (tmp_path / "top.xml").write_text(f"<mujoco>\n{use}</mujoco>")
    (tmp_path / "part.xml").write_text("<mujoco><worldbody>\n\n<body><site/></body>\n<bdy/></worldbody></mujoco>")
    with pytest.raises(jk.FileError, match=r"part\.xml, line 4.*bdy"):
        jk.load(tmp_path / "top.xml")
