"""Kinematics on trees with every kind of joint, against plain matrices and autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik.spatial import rotations
from judges.trees import random_tree


def by_matrices(model, q):
    """Every frame's world matrix, from the documented meaning of each joint."""
    sizes = np.cumsum([link.joint.nq for link in model.links if link.joint and link.joint.name in model.joints])
    values, world = dict(zip(model.joints, np.split(np.array(q), sizes[:-1]), strict=True)), {None: np.eye(4)}

    def matrix(pos=(0, 0, 0), turn=Rotation.identity()):  # noqa: B008
        return np.block([[turn.as_matrix(), np.reshape(pos, (3, 1))], [np.zeros(3), 1]])

    for i, link in enumerate(model.links):
        joint, motion = link.joint, np.eye(4)
        if joint and joint.kind != "fixed":
            if joint.mimic:
                values[joint.name] = joint.mimic.offset + joint.mimic.multiplier * values[joint.mimic.source]
            x, axis, plane = values[joint.name], np.array(joint.axis), model.topology.axes[i, :2]
            np.testing.assert_allclose(np.vstack([plane, axis]) @ np.vstack([plane, axis]).T, np.eye(3), atol=1e-14)
            motion = {
                "prismatic": lambda x=x, axis=axis: matrix(x * axis),
                "planar": lambda x=x, axis=axis, plane=plane: matrix(x[:2] @ plane, Rotation.from_rotvec(x[2] * axis)),
                "swing": lambda x=x, plane=plane: matrix(turn=Rotation.from_rotvec(x @ plane)),
                "ball": lambda x=x: matrix(turn=Rotation.from_quat(x, scalar_first=True)),
                "free": lambda x=x: matrix(x[:3], Rotation.from_quat(x[3:], scalar_first=True)),
            }.get(joint.kind, lambda x=x, axis=axis: matrix(turn=Rotation.from_rotvec(x * axis)))()
        world[link.name] = (
            world[link.parent] @ matrix(link.pos, Rotation.from_quat(link.quat, scalar_first=True)) @ motion
        )
    return np.array([world[frame] for frame in model.frames])


@pytest.mark.parametrize(("seed", "backend"), [(0, "native"), (1, "native"), (0, "vmap"), (2, "lanes")])
def test_poses_jacobians_and_centre_of_mass(seed, backend, x64):
    model, point = random_tree(seed, chain=seed == 1), np.array([0.1, -0.2, 0.3])
    q = jk.sample(model, seed)
    expected = by_matrices(model, q)
    np.testing.assert_allclose(jk.fk(model, q, backend=backend).matrix(), expected, atol=1e-13)
    centres = [T[:3] @ [*link.com, 1] for T, link in zip(expected, model.links, strict=True)]
    centre = np.average(centres, 0, [link.mass for link in model.links])
    np.testing.assert_allclose(jk.center_of_mass(model, q, backend=backend), centre, atol=1e-13)

    def moved(v):
        pose = jk.fk(model, jk.integrate(model, q, v), "tip")
        turn = rotations.multiply(pose.quat, rotations.inverse(jax.lax.stop_gradient(pose.quat)))
        return jnp.concatenate([pose.apply(point), rotations.log(turn)])

    J = jk.jacobian(model, q, "tip", point, backend=backend)
    np.testing.assert_allclose(J, jax.jit(jax.jacfwd(moved))(np.zeros(model.nv)), atol=1e-13)
    if seed == 1:
        local = np.kron(np.eye(2), expected[-1, :3, :3].T) @ J
        np.testing.assert_allclose(jk.jacobian(model, q, "tip", point, axes="local"), local, atol=1e-13)
        np.testing.assert_allclose(jk.manipulability(model, q, "tip", point), np.linalg.svd(J)[1].prod())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_derivatives_of_every_function(dtype, x64):
    model = random_tree(4, ("revolute", "swing", "prismatic", "ball"), chain=True)

    def everything(q):
        parts = jk.fk(model, q, "tip").pos, jk.jacobian(model, q, "tip")[0], jk.center_of_mass(model, q)
        away = jk.difference(model, model.home.astype(q.dtype), jk.integrate(model, q, q[: model.nv]))
        return sum((part**2).sum() for part in (*parts, away)) + jk.manipulability(model, q, "tip", rows="linear")

    q, h = np.asarray(jk.sample(model, 0)), 1e-4
    value, steps = jax.jit(jax.vmap(everything)), h * np.eye(model.nq)
    slope = (value(q + steps) - value(q - steps)) / (2 * h)
    bend = (value(q + steps) - 2 * everything(q) + value(q - steps)) / h**2
    gradient, hessian = jax.jit(lambda q: (jax.grad(everything)(q), jax.hessian(everything)(q)))(q.astype(dtype))
    assert gradient.dtype == hessian.dtype == dtype
    np.testing.assert_allclose(gradient, slope, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(np.diag(hessian), bend, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_difference_undoes_integrate_and_samples_keep_the_limits():
    model = random_tree(0)
    q0, q1 = jk.sample(model, jax.random.key(0), (2, 500))
    back = jk.integrate(model, q0, jk.difference(model, q0, q1))
    np.testing.assert_allclose(jk.fk(model, back).matrix(), jk.fk(model, q1).matrix(), atol=1e-5)
    np.testing.assert_allclose(model.clip(q0), q0, atol=1e-6)
    bounded = np.isfinite(model.lower)
    assert (np.ptp(np.asarray(q0), axis=0)[bounded] > 0.8 * (model.upper - model.lower)[bounded]).all()


def test_manipulability_and_reach_of_two_links():
    arm = jk.Model.from_dh([0.4, 0.3], 0, 0)
    np.testing.assert_allclose(jk.manipulability(arm, [0.2, 1.0], "tool", rows="linear"), 0.12 * np.sin(1), rtol=1e-5)
    assert np.isfinite(jax.grad(lambda q: jk.manipulability(arm, q, "tool", rows="linear"))(jnp.zeros(2))).all()
    goals = [[0.7, 0, 0], [0, 0.701, 0], [0.05, 0, 0], [0, -0.11, 0], [np.nan, 0, 0]]
    assert jk.reachable(arm, "tool", goals).tolist() == [True, False, False, True, False]
    panda = jk.robots.panda()
    assert jk.reachable(panda, "panda_hand", jk.fk(panda, jk.sample(panda, 0, 5000), "panda_hand").pos).all()
