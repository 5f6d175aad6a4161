"""Each task: its Jacobian against autodiff of its residual, and its meaning in the result of a solve."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik import lanes
from jaxik.solver.problem import Problem, prepared
from judges.trees import random_tree

PANDA, TOOL = jk.robots.panda(), "panda_hand_tcp"


def turn(quat):
    return Rotation.from_quat(np.array(quat), scalar_first=True)


def reads_everything(kin):
    return kin.pose("tip", "f2").quat[1:] * kin.q[:3] + kin.center_of_mass()


@pytest.mark.slow
def test_jacobians_equal_autodiff(x64):
    model, rng = random_tree(1, chain=True), np.random.default_rng(0)
    p, r, quat = rng.normal(size=3), rng.normal(size=3), rng.normal(size=4)
    ball = next(link.joint.name for link in model.links if link.joint and link.joint.kind == "ball")
    tasks = [
        jk.Reach("tip", p, quat, point=r, relative_to="f2", axes="frame"),
        jk.Reach("f5", p, quat, axes="target", pos_mask=[1, 0, 1], rot_mask=[0, 1, 0]),
        jk.Reach("f4", p),
        jk.Reach("f6", quat=quat),
        jk.Align("f3", p, axis=r),
        jk.LookAt("f3", p, point=r),
        jk.Distance("tip", radius=0.1, relative_to="f1"),
        jk.Pole("f1", "f6", p, angle=0.4),
        jk.CenterOfMass(p),
        jk.JointTarget({ball: quat}),
        jk.Posture(jk.sample(model, 1)),
        jk.Residual(reads_everything),
    ]
    q = jk.sample(model, 0)

    def analytic(q, tasks):
        problem = Problem(model, tasks, q)
        assert len(problem.active) == model.nv
        return problem.linearise(q).jacobian

    expected = jax.jacfwd(lambda v: jk.residuals(model, jk.integrate(model, q, v), tasks))(np.zeros(model.nv))
    np.testing.assert_allclose(lanes.apply(analytic, q, prepared(model, tasks, q.dtype)), expected, atol=1e-11)


def test_rot_mask_aligns_an_axis_as_in_genesis():
    targets = Rotation.from_euler("ZYZ", [[0, 90, 0], [40, 90, 170], [0, 180, 30], [20, 120, -90]], degrees=True)
    task = jk.Reach(TOOL, [0.5, 0.1, 0.4], targets.as_quat(scalar_first=True), rot_mask=[False, False, True])
    result = jk.solve(PANDA, task)
    reached = turn(jk.fk(PANDA, result.q, TOOL).quat)
    assert result.success.all() and (reached.inv() * targets).magnitude().max() > 1
    np.testing.assert_allclose(reached.apply([0, 0, 1]), targets.apply([0, 0, 1]), atol=1e-3)


@pytest.mark.parametrize("axes", ["world", "target", "frame"])
def test_per_axis_weights_scale_components_along_the_chosen_axes(axes):
    goal, q = jk.Pose([0.3, 0.2, 0.1], [0.5, 0.5, -0.5, 0.5]), np.float32(PANDA.home + 0.3)
    task = jk.Reach(TOOL, pose=goal, axes=axes, pos_weight=[1, 0, 2], rot_weight=[0, 3, 1], weight=2.0)
    tool = jk.fk(PANDA, q, TOOL)
    basis = {"world": Rotation.identity(), "target": turn(goal.quat), "frame": turn(tool.quat)}[axes].inv()
    errors = basis.apply([np.array(tool.pos) - goal.pos, (turn(tool.quat) * turn(goal.quat).inv()).as_rotvec()])
    np.testing.assert_allclose(jk.residuals(PANDA, q, task), errors.ravel() * [2, 0, 4, 0, 6, 2], atol=1e-5)


def test_the_cost_is_smooth_at_zero_error():
    q = np.float32(PANDA.home)
    task, J = jk.Reach(TOOL, pose=jk.fk(PANDA, q, TOOL)), np.asarray(jk.jacobian(PANDA, q, TOOL))
    np.testing.assert_allclose(jax.hessian(lambda q: jk.cost(PANDA, q, task))(q), 2 * J.T @ J, atol=1e-5)


def above(kin, height):
    return height - kin.pose("panda_link4").pos[2]


def test_several_tasks_hold_together():
    q = jk.sample(PANDA, 0, 50)
    tool, elbow = jk.fk(PANDA, q, TOOL), jk.fk(PANDA, q, "panda_link4").pos
    seen, radius = tool.apply([0, 0, 2.0]), np.linalg.norm(tool.pos, axis=-1)
    tasks = [
        jk.LookAt(TOOL, seen),
        jk.Distance(TOOL, [0, 0, 0], radius=radius),
        jk.Distance(TOOL, tool.pos, radius=0.2, mode="inside"),
        jk.Distance(
            "panda_link4", relative_to=TOOL, radius=np.linalg.norm(tool.pos - elbow, axis=-1) - 0.05, mode="outside"
        ),
        jk.Residual(above, elbow[:, 2] - 0.05, ranks=0, inequality=True),
    ]
    result = jk.solve(PANDA, tasks)
    found = jk.fk(PANDA, result.q, TOOL)
    assert result.success.all() and result.errors.shape == (50, 5, 2)
    sight = found.inverse().apply(seen)
    assert (np.arctan2(np.linalg.norm(sight[:, :2], axis=-1), sight[:, 2]) < 1e-3).all()
    np.testing.assert_allclose(np.linalg.norm(found.pos, axis=-1), radius, atol=1e-4)
    assert np.linalg.norm(found.pos - tool.pos, axis=-1).max() < 0.2001
    assert (jk.fk(PANDA, result.q, "panda_link4").pos[:, 2] > elbow[:, 2] - 0.0501).all()


def test_broadcast_lets_tasks_be_scanned():
    tasks = [
        jk.Reach(TOOL, np.linspace([0.3, 0, 0.3], [0.5, 0.2, 0.4], 5), weight=2.0),
        jk.JointTarget({"panda_joint3": 0.1}),
    ]
    scanned = jax.lax.map(lambda tasks: jk.cost(PANDA, PANDA.home, tasks), jk.broadcast(tasks))
    np.testing.assert_allclose(scanned, jk.cost(PANDA, PANDA.home, tasks), rtol=1e-6)
