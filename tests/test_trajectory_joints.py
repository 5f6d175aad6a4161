"""Trajectories of ball, swing and free joints and of a differential drive, checked with SciPy and in closed form."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik import Status, collision
from jaxik.trajectory import Trajectory, follow, plan, verify


def pointer(kind, **limits):
    """A ball of 5 cm on a stick of 50 cm along z."""
    model = jk.Model.from_links(
        [jk.Link("stick", None, jk.Joint("joint", kind, **limits)), jk.Link("tip", "stick", pos=[0, 0, 0.5])]
    )
    return model, collision.Body.from_shapes(model, {"tip": [jk.Shape("sphere", [0.05])]})


def turned(q):
    return Rotation.from_quat(np.float64(q[..., -4:]), scalar_first=True)


def test_a_ball_joint_turns_the_short_way_within_its_limits():
    model, _ = pointer("ball")
    waypoints = Rotation.from_rotvec([[0, 0, 0], [1, 0.5, 0], [1, -1, 1.5], [0, 0, 3]]).as_quat(scalar_first=True)
    move = Trajectory.through(waypoints * [[1], [-1], [1], [-1]], model=model).timed([1.0, 2.0, 1.5], 4.0)
    _, q, velocity, acceleration = move.resample(500)
    assert (turned(np.asarray(move.path(np.linspace(0, 1, 4)))).inv() * turned(waypoints)).magnitude().max() < 1e-5
    steps = (turned(q[:-1]).inv() * turned(q[1:])).as_rotvec()
    np.testing.assert_allclose(500 * steps, (velocity[1:] + velocity[:-1]) / 2, atol=5e-3)
    np.testing.assert_allclose(np.linalg.norm(steps, axis=1).sum(), move.length, rtol=1e-2)
    assert move.length < 7 and 0.9 < (abs(velocity) / [1, 2, 1.5]).max() <= 1 and 3.6 < abs(acceleration).max() <= 4


@pytest.mark.slow
def test_a_free_body_goes_round_an_obstacle_to_a_pose():
    model, body = pointer("free")
    goal = jk.Reach("stick", pos=[1.0, 0, 0], quat=Rotation.from_rotvec([0, 0, 2.5]).as_quat(scalar_first=True))
    result = plan(model, model.home, goal, body, collision.sphere(0.2, [0.5, 0.02, 0.5]), max_velocity=1.0)
    _, q, velocity, acceleration = result.trajectory.resample(1000)
    tip = q[:, :3] + turned(q).apply([0, 0, 0.5])
    gap = np.linalg.norm(tip - [0.5, 0.02, 0.5], axis=1).min() - 0.25
    assert result.success and gap > 0 and abs(result.verdict.clearance - gap) < 6e-4
    assert abs(velocity).max() <= 1 and abs(acceleration).max() <= 10 and result.trajectory.length < 3
    np.testing.assert_allclose([*q[-1, :3], *turned(q[-1]).as_rotvec()], [1, 0, 0, 0, 0, 2.5], atol=1e-3)

    circle = [[0.3 * np.sin(a), 0.3 * np.cos(a) - 0.3, 0.5] for a in np.linspace(0, 2, 9)]
    drawn = follow(model, model.home, jk.Reach("tip", pos=circle), spans=32)
    q = np.asarray(drawn.trajectory.path(np.linspace(0, 1, 9)))
    assert drawn.success
    np.testing.assert_allclose(q[:, :3] + turned(q).apply([0, 0, 0.5]), circle, atol=1e-4)


@pytest.mark.slow
def test_a_swing_stays_in_its_cone():
    model, body = pointer("swing", lower=-0.8, upper=0.8)
    post = collision.sphere(0.2, [0.18, 0.0, 0.46])
    result = plan(model, [0.7, 0.3], [-0.7, 0.3], body, post)
    assert result.success and np.linalg.norm(result.trajectory.resample(1000).q, axis=1).max() <= 0.8001
    assert verify(model, Trajectory.line([0.0, 0.0], [0.7, 0.7])).status == Status.TASK_MISSED


@pytest.mark.slow
def test_a_differential_drive_does_not_slide():
    links = [
        jk.Link("base", None, jk.Joint("wheels", "planar")),
        jk.Link("mast", "base", jk.Joint("lift", "prismatic")),
    ]
    model = jk.Model.from_links(links)
    body = collision.Body.from_shapes(model, {"base": [jk.Shape("sphere", [0.3])]})
    goals = np.array([[0, 1, 0, 0.3], [3, 0, 0, 0], [-1, 0.3, 1.0, 0], [0, 0, 2, 0], [2.5, 1, -3, 0], [0, 0.1, 0, 0]])
    result = plan(
        model,
        np.zeros(4),
        goals,
        body,
        collision.box([0.5, 1, 1], [1.5, 0.1, 0]),
        max_velocity=1.0,
        differential_drive="wheels",
    )
    _, q, velocity, _ = result.trajectory.resample(200)
    sideways = velocity[..., 1] * np.cos(q[..., 2]) - velocity[..., 0] * np.sin(q[..., 2])
    assert result.success.all() and abs(sideways).max() < 0.02
    np.testing.assert_allclose(q[:, -1], goals, atol=1e-6)
    verdict = verify(model, Trajectory.line(np.zeros(4), goals[0]), differential_drive="wheels")
    assert str(verdict).startswith('the base would slide sideways: "wheels"')
