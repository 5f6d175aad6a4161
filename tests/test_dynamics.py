"""Dynamics against Pinocchio, MuJoCo, d'Alembert's principle by finite differences, and closed forms."""

import dataclasses

import jax
import mujoco
import numpy as np
import pytest
from test_io_mjcf import posed
from test_io_urdf import quietly, robot

import jaxik as jk
from jaxik.lanes import inspection
from jaxik.spatial import rotations
from judges.dynamics import Pinocchio, with_random_inertias
from judges.trees import random_tree

BAR = jk.Model.from_links([jk.Link("bar", None, jk.Joint("pivot", axis=[0, -1, 0]), mass=2, com=[0.5, 0, 0])])
MJCF = """<mujoco><option gravity="1 -2 -9"/>
<default><joint armature=".02"/><geom contype="0" type="box" size=".1 .05 .2" pos=".1 0 .05" euler="10 20 30"/>
</default>
<worldbody><body pos="0 0 1"><joint type="free"/><geom/>
  <body pos=".2 .1 0" euler="30 0 50"><joint type="ball" pos=".1 0 0"/><geom/>
    <body pos="0 .3 0" euler="0 40 0"><geom/>
      <body pos=".1 0 .2"><joint type="slide" axis="1 2 3"/><joint axis="0 1 1" pos="0 .1 0" ref="20"/><geom/></body>
    </body>
  </body>
  <body pos="-.2 0 0"><joint/><geom/></body>
</body></worldbody></mujoco>"""


def states(model, *shape):
    v, a = np.random.default_rng(0).normal(size=(2, *shape, model.nv))
    return np.asarray(jk.sample(model, 0, shape)), v, a


@pytest.mark.parametrize(
    ("name", "floating", "dtype"),
    [
        ("panda", False, np.float32),
        ("solo12", True, np.float64),
        pytest.param("g1_29dof_rev_1_0", True, np.float32, marks=pytest.mark.slow),
    ],
)
def test_agrees_with_pinocchio(name, floating, dtype, x64):
    model = quietly(robot(name), floating_base=floating)
    q, v, a = (x.astype(dtype) for x in states(model, 20))
    if floating:
        q[:, :3] += 1e4  # which costs no precision
    judge = Pinocchio(robot(name), model)
    tau, M = map(np.array, zip(*map(judge.dynamics, q, v, a), strict=True))
    ours = jk.inverse_dynamics(model, q, v, a, backend="native"), jk.mass_matrix(model, q, backend="native")
    for got, wanted in zip(ours, (tau, M), strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(got, wanted, rtol=0, atol=20 * np.finfo(dtype).eps * abs(wanted).max())
    assert (ours[1] == ours[1].mT).all()


def test_agrees_with_mujoco(tmp_path, x64):
    (tmp_path / "tree.xml").write_text(MJCF)
    model, m = jk.load(tmp_path / "tree.xml"), mujoco.MjModel.from_xml_string(MJCF)
    q, v, a = states(model)
    d = posed(m, model, q)
    d.qvel, d.qacc = v, a
    mujoco.mj_inverse(m, d)
    np.testing.assert_allclose(jk.inverse_dynamics(model, q, v, a, gravity=m.opt.gravity), d.qfrc_inverse, atol=1e-10)
    momentum = np.zeros(m.nv)
    mujoco.mj_mulM(m, d, momentum, v)
    np.testing.assert_allclose(jk.mass_matrix(model, q) @ v, momentum, atol=1e-10)


def curved_tree(seed):
    """Every kind of joint, and a cubic mimic whose source is among its ancestors."""
    links = random_tree(seed, chain=seed == 1).links
    source = next(link for link in links if link.joint and link.joint.kind == "continuous")
    joint = jk.Joint("curve", "prismatic", [1, 2, 0], mimic=jk.Mimic(source.joint.name, 0.3, 0.1, (0.05, -0.02)))
    curve = jk.Link("slider", source.name, joint, [0.1, 0.2, 0], mass=0.7, com=[0, 0.1, 0.1])
    return with_random_inertias(jk.Model.from_links([*links, curve]), seed)


def by_dalembert(model, q, v, a, gravity):
    """Torques and the mass matrix from poses alone: each link's force, weighed by its virtual displacements."""
    h, inertias = 1e-4, model.inertias
    times = h * np.array([[-1], [0], [1]])
    steps = np.concatenate([times * v + times**2 / 2 * a, h * np.eye(model.nv), -h * np.eye(model.nv)])
    poses = jax.tree.map(np.asarray, jk.fk(model, jk.integrate(model, q, steps)))
    # A link's coordinates: its centre, its turn since now in its own axes, and later those of its motor.
    turns = rotations.log(rotations.multiply(rotations.inverse(poses.quat[1]), poses.quat))
    joints = {link.joint.name: link.joint for link in model.links if link.joint}
    motors = []
    for joint in (joint for joint in joints.values() if joint.nv):
        source, laws = joint, []
        while source.mimic:
            laws.append(np.polynomial.Polynomial([source.mimic.offset, source.mimic.multiplier, *source.mimic.higher]))
            source = joints[source.mimic.source]
        slot = model.topology.slot(source.name)
        x = steps[:, slot.v] + q[slot.q[0]]
        for law in reversed(laws):
            x = law(x)
        motors.append(x)

    def rates(x):
        return (x[2] - x[0]) / (2 * h), (x[2] - 2 * x[1] + x[0]) / h**2, np.subtract(*np.split(x[3:], 2)) / (2 * h)

    (_, acceleration, Jc), (w, alpha, Jw) = rates(poses.apply(inertias.com)), rates(turns)
    _, qdd, G = rates(np.concatenate(motors, -1))
    armatures = np.concatenate([joint.armature for joint in joints.values()])
    force = inertias.mass[:, None] * (acceleration - gravity)
    spin = np.einsum("bij,bj->bi", inertias.inertia, w)
    moment = np.einsum("bij,bj->bi", inertias.inertia, alpha) + np.cross(w, spin)
    tau = np.einsum("nbi,bi->n", Jc, force) + np.einsum("nbi,bi->n", Jw, moment) + G @ (armatures * qdd)
    M = np.einsum("nbi,b,mbi->nm", Jc, inertias.mass, Jc) + np.einsum("nbi,bij,mbj->nm", Jw, inertias.inertia, Jw)
    return tau, M + G * armatures @ G.T


@pytest.mark.parametrize(("seed", "backend"), [(0, "native"), (1, "vmap")])
@pytest.mark.slow
def test_every_kind_of_joint_obeys_dalembert(seed, backend, x64):
    model, gravity = curved_tree(seed), np.array([1, -2, -9.0])
    q, v, a = states(model)
    tau, M = by_dalembert(model, q, v, a, gravity)
    np.testing.assert_allclose(jk.inverse_dynamics(model, q, v, a, gravity=gravity, backend=backend), tau, atol=1e-4)
    np.testing.assert_allclose(jk.mass_matrix(model, q, backend=backend), M, atol=1e-6)


def test_a_payload_is_a_fixed_link(x64):
    arm, com, inertia = jk.robots.ur5(), [0.1, 0, 0.2], np.array([[3, 1, 0], [1, 3, 0], [0, 0, 4]]) / 100
    extra = [jk.Link("box", "tool0", mass=3, com=com, inertia=inertia), jk.Link("cable", "forearm_link", mass=1)]
    laden = jk.Model.from_links([*arm.links, *extra])
    payload = [jk.Payload("tool0", 3, com, inertia), jk.Payload("forearm_link", 1)]
    q, v, a = states(arm)
    np.testing.assert_allclose(jk.inverse_dynamics(arm, q, v, a, payload=payload), jk.inverse_dynamics(laden, q, v, a))
    np.testing.assert_allclose(jk.mass_matrix(arm, q, payload=payload), jk.mass_matrix(laden, q))


def test_batches_broadcast_and_bad_values_spoil_their_own_item():
    masses, angles, g = np.array([[0], [4]]), np.array([0, 1, 2.0]), np.array([9.81, 1.62, 0])
    payload, gravity = jk.Payload("bar", masses, [1, 0, 0]), np.outer(g, [0, 0, -1])
    tau = jk.inverse_dynamics(BAR, angles[:, None], a=[3], gravity=gravity, payload=payload)
    np.testing.assert_allclose(tau[..., 0], (0.5 + masses) * 3 + (1 + masses) * g * np.cos(angles), rtol=1e-6)
    # Neither result depends on the value that is bad.
    assert np.isnan(jk.inverse_dynamics(BAR, [0.0], [[1], [np.inf]])).tolist() == [[False], [True]]
    np.testing.assert_array_equal(jk.mass_matrix(BAR, [[np.nan], [0]]).ravel(), [np.nan, 0.5])


@pytest.mark.parametrize("at_rest", [False, True])
@pytest.mark.slow
def test_derivatives_by_everything(at_rest, x64):
    kinds = ("free", "swing", "revolute", "fixed")
    model, rng = with_random_inertias(random_tree(2, kinds, chain=True), 0), np.random.default_rng(1)
    q, v, a = states(model)
    weights = rng.normal(size=(2, model.nv))
    load = (np.array(1.5), np.array([0.1, 0, 0.2]), np.eye(3) / 10)
    start = (np.array(model.home) if at_rest else q, v, a, np.array([0, 1, -9.0]), model.inertias, model.geometry, load)

    @jax.jit
    def loss(values):
        q, v, a, gravity, inertias, geometry, load = values
        changed = model.with_inertias(inertias.mass, inertias.com, inertias.inertia).with_geometry(geometry)
        payload = jk.Payload("tip", *load)
        tau = jk.inverse_dynamics(changed, q, v, a, gravity=gravity, payload=payload, backend="native")
        return weights[0] @ (tau + jk.mass_matrix(changed, q, payload=payload, backend="native") @ weights[1])

    leaves, structure = jax.tree.flatten(start)
    for k, slope in enumerate(jax.tree.leaves(jax.jit(jax.grad(loss))(start))):
        step = 1e-6 * rng.normal(size=slope.shape)
        up, down = (loss(structure.unflatten([*leaves[:k], leaves[k] + x, *leaves[k + 1 :]])) for x in (step, -step))
        assert up != down and float((slope * step).sum()) == pytest.approx(float(up - down) / 2, rel=1e-5)


def test_derivatives_of_a_pendulum():
    def torque(x):
        return jk.inverse_dynamics(BAR.with_inertias(x[1:]), x[:1], a=np.ones(1))[0]  # m (1 / 4 + 9.81 cos(q) / 2)

    x, (sine, cosine) = np.array([0.3, 2]), 9.81 / 2 * np.array([np.sin(0.3), np.cos(0.3)])
    gradient, hessian = jax.jit(lambda x: (jax.grad(torque)(x), jax.hessian(torque)(x)))(x)
    np.testing.assert_allclose(gradient, [-2 * sine, 0.25 + cosine], rtol=1e-5)
    np.testing.assert_allclose(hessian, [[-2 * cosine, -sine], [-sine, 0]], rtol=1e-5)


@pytest.mark.slow
def test_the_cuda_kernels():
    arm = jk.robots.ur5()

    def both(q, v, a):
        return jk.inverse_dynamics(arm, q, v, a), jk.mass_matrix(arm, q)

    inspection.verify(both, *states(arm, 5), platform="cuda")


def test_mistakes_name_their_cure():
    massless = jk.Model.from_dh(a=[0.4], alpha=0, d=0)
    heavy_base = jk.Model.from_links([dataclasses.replace(massless.links[0], mass=1), *massless.links[1:]])
    for message, call in [
        ("no inertias.*with_inertias", lambda: jk.inverse_dynamics(massless, [0], [0], [0])),
        ("no inertias on any link that moves", lambda: jk.mass_matrix(heavy_base, [0])),
        ("no inertias", lambda: jk.mass_matrix(BAR.lock("pivot"), [])),
        ("first argument must be a Model", lambda: jk.mass_matrix([0], BAR)),
        (r"a for model.*\(\.\.\., 1\)", lambda: jk.inverse_dynamics(BAR, [0], [0], [0, 0])),
        (r"gravity must have shape \(\.\.\., 3\)", lambda: jk.inverse_dynamics(BAR, [0], gravity=9.81)),
        ("do not broadcast", lambda: jk.inverse_dynamics(BAR, np.zeros((2, 1)), np.zeros((3, 1)))),
        (r"write jaxik.Payload\(frame, mass\)", lambda: jk.inverse_dynamics(BAR, [0], payload=2.0)),
        ('did you mean "bar"', lambda: jk.mass_matrix(BAR, [0], payload=jk.Payload("baar", 1))),
        (r"write Payload\(frame, mass\)", lambda: jk.Payload(1, "bar")),
        ("negative", lambda: jk.Payload("bar", -1)),
        ("finite", lambda: jk.Payload("bar", np.nan)),
    ]:
        with pytest.raises(jk.JaxikError, match=message):
            call()
    looped = jk.Model.from_links([*BAR.links, jk.Link("post")], loops=[jk.Loop("bar", "post")])
    with pytest.warns(jk.JaxikWarning, match="closed loops"):
        jk.mass_matrix(looped, [0])
