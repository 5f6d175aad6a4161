"""Motions that a robot can run: jerk, effort and a tool's speed, against closed forms, toppra and Pinocchio."""

import importlib.metadata

import numpy as np
import pinocchio as pin
import pytest
import toppra

import jaxik as jk
from jaxik import Status
from jaxik.trajectory import Trajectory, costs, follow, plan, verify

ARM = jk.Model.from_dh(a=[0.4, 0.3, 0.2], alpha=0, d=0, lower=-2.8, upper=2.8, max_velocity=2.0)


def by_toppra(waypoints, *constraints):
    path = toppra.SplineInterpolator(np.linspace(0, 1, len(waypoints)), waypoints, bc_type="natural")
    grid = np.linspace(0, 1, 1001)
    method = toppra.algorithm.TOPPRA([*constraints], path, gridpoints=grid, parametrizer="ParametrizeConstAccel")
    return method.compute_trajectory(0, 0).duration


def rate_constraints(velocity, acceleration):
    kinds = toppra.constraint
    return kinds.JointVelocityConstraint(velocity), kinds.JointAccelerationConstraint(acceleration)


def random_paths(count):
    rng = np.random.default_rng(count)
    waypoints = rng.normal(size=(6, count, 4)).cumsum(1) * 2 / count**0.5
    return waypoints, rng.uniform(1, 3, (6, 4)), rng.uniform(2, 20, (6, 4))


@pytest.mark.parametrize("count", [4, 25])
def test_durations_are_within_five_percent_of_toppras(count):
    waypoints, velocity, acceleration = random_paths(count)
    ours = Trajectory.through(waypoints).timed(velocity, acceleration).duration
    theirs = [by_toppra(w, *rate_constraints(v, a)) for w, v, a in zip(waypoints, velocity, acceleration, strict=True)]
    np.testing.assert_allclose(ours, theirs, rtol=0.05)


def test_jerk_is_limited_and_the_other_limits_still_hold():
    waypoints, velocity, acceleration = random_paths(4)
    jerk = np.geomspace(10, 3000, 6)[:, None] * np.ones(4)
    timed = Trajectory.through(waypoints).timed(velocity, acceleration, jerk)
    _, q, v, a = timed.resample(1000)
    assert (abs(v) <= velocity[:, None]).all() and (abs(a) <= acceleration[:, None]).all()
    used = (abs(np.diff(a, axis=1, prepend=0, append=0)) * 1000 / jerk[:, None]).max((1, 2))
    assert (used <= 1.005).all() and np.median(used) > 0.9
    np.testing.assert_allclose(np.diff(q, axis=1) * 1000, (v[:, 1:] + v[:, :-1]) / 2, atol=0.005)
    np.testing.assert_allclose(np.diff(v, axis=1) * 1000, (a[:, 1:] + a[:, :-1]) / 2, atol=0.6)
    np.testing.assert_array_equal(q[:, [0, -1]], waypoints[:, [0, -1]].astype(np.float32))


def test_a_straight_move_is_the_optimal_s_curve():
    """With v = 2, a = 4 and j = 16: one that cruises, one that never reaches its acceleration, and none at all."""
    distance = np.array([3.0, 0.25, 0.0])
    move = Trajectory.line(np.zeros((3, 1)), distance[:, None]).timed(2.0, 4.0, 16.0)
    expected = np.array([3 / 2 + 2 / 4 + 4 / 16, 4 * (0.25 / 32) ** (1 / 3), 0])
    assert (expected <= move.duration).all() and (move.duration <= 1.02 * expected + 1e-5).all()
    np.testing.assert_allclose(move[0].sample(move[0].time_at(0.1)).q, [0.3], atol=1e-5)
    np.testing.assert_allclose(move[0].stretched(8.0).sample(4.0).q, [1.5], atol=2e-3)


@pytest.mark.slow
def test_the_verdict_names_the_rate_that_is_passed():
    line = Trajectory.line([0.0, 0.0, 0.0], [0.1, 1.0, 0.0])
    limits = {"max_velocity": 1.0, "max_acceleration": 4.0, "max_jerk": 50.0}
    smooth = line.timed(*limits.values())
    assert verify(ARM, smooth, **limits).success
    for path in smooth.stretched(0.97 * smooth.duration), line.timed(1.0, 4.0):
        verdict = verify(ARM, path, **limits)
        assert verdict.status == Status.RATE_LIMIT and '"joint2"' in str(verdict)


class TestEffort:
    START = np.array([0.0, -1.2, 1.0, 0.0, 0.5, 0.0])
    GOAL = np.array([2.0, -0.3, -0.5, 1.0, -0.5, 1.0])
    LIMIT = np.array([30.0, 110, 50, 12, 12, 12])

    @pytest.fixture(scope="class")
    @staticmethod
    def ur5():
        file = next(x.locate() for x in importlib.metadata.files("example-robot-data") if x.name == "ur5_robot.urdf")
        robot = pin.buildModelFromUrdf(str(file))
        hand = robot.frames[robot.getFrameId("tool0")]
        robot.appendBodyToJoint(hand.parentJoint, pin.Inertia(3.0, np.zeros(3), np.zeros((3, 3))), hand.placement)
        data = robot.createData()
        return jk.load(file), lambda q, v, a: pin.rnea(robot, data, *np.float64([q, v, a])).copy()

    def planned(self, model, mass, **more):
        payload = jk.Payload("tool0", mass)
        return plan(model, self.START, self.GOAL, max_acceleration=1e3, max_effort=self.LIMIT, payload=payload, **more)

    @pytest.mark.parametrize("jerk", [None, pytest.param(200.0, marks=pytest.mark.slow)])
    def test_torques_hold_between_samples_and_are_used(self, ur5, jerk):
        model, rnea = ur5
        result = self.planned(model, 3.0, max_jerk=jerk)
        used = abs(np.array(list(map(rnea, *result.trajectory.resample(4000)[1:])))) / self.LIMIT
        assert result.success and 0.97 < used.max() <= 1
        if jerk is None:
            torque = toppra.constraint.JointTorqueConstraint(rnea, np.c_[-self.LIMIT, self.LIMIT], np.zeros(6))
            rates = rate_constraints(np.asarray(model.max_velocity), np.full(6, 1e3))
            waypoints = np.float64(result.trajectory.path(np.linspace(0, 1, 25)))
            np.testing.assert_allclose(result.trajectory.duration, by_toppra(waypoints, torque, *rates), rtol=0.02)

    def test_a_load_that_is_too_heavy_fails_alone(self, ur5):
        model, _ = ur5
        result = self.planned(model, np.array([3.0, 30.0]))
        assert result.status.tolist() == [Status.SUCCESS, Status.EFFORT_LIMIT] and "more effort" in str(result[1])
        assert np.isfinite(result.trajectory.duration).all()
        verdict = verify(model, result.trajectory[0], max_effort=self.LIMIT, payload=jk.Payload("tool0", [3.0, 3.5]))
        assert verdict.status.tolist() == [Status.SUCCESS, Status.EFFORT_LIMIT]

    def test_the_cost_is_the_mean_square(self, ur5):
        model, rnea = ur5
        move = Trajectory.line(self.START, self.GOAL).timed(2.0, 5.0, 20.0)
        efforts = np.array(list(map(rnea, *move.resample(1000)[1:])))
        found = costs.torque(model, move, jk.Payload("tool0", 3.0))
        np.testing.assert_allclose(found, (efforts**2).sum(1).mean(), rtol=0.005)


def test_the_cost_of_jerk_is_that_of_a_cubic():
    path = Trajectory.through(random_paths(4)[0][0])
    acceleration = path.sample(np.linspace(0, 1, 301)).acceleration
    np.testing.assert_allclose(costs.jerk(path), ((np.diff(acceleration, axis=0) * 300) ** 2).sum(1).mean(), rtol=1e-3)


@pytest.mark.parametrize(("unevenness", "jerk"), [(1.5, None), (1, 500.0)])
@pytest.mark.slow
def test_a_seam_is_followed_at_a_steady_speed_or_says_that_it_cannot(unevenness, jerk):
    angles = 3 * np.linspace(0, 1, 33) ** unevenness
    seam = jk.Reach("tool", pos=np.c_[0.55 + 0.1 * np.cos(angles), 0.1 * np.sin(angles), 0 * angles], quat=[1, 0, 0, 0])
    result = follow(ARM, None, seam, speed=0.1, max_jerk=jerk)
    t, q, _, _ = result.trajectory.resample(200)
    speed = np.linalg.norm(np.diff(jk.fk(ARM, q, "tool").pos, axis=0), axis=1) * 200
    assert result.success and 3 < t[-1] < 3.2
    np.testing.assert_allclose(speed[(t[1:] > 0.15) & (t[1:] < t[-1] - 0.15)], 0.1, rtol=0.02)

    hasty = follow(ARM, None, seam, speed=2.0, max_jerk=jerk)
    assert hasty.status == Status.RATE_LIMIT and "cannot hold its speed" in str(hasty)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_jerk": 0.0}, "max_jerk must be above zero"),
        ({"max_effort": 1.0}, "has no mass"),
        ({"payload": jk.Payload("tool", 1.0)}, "only against max_effort"),
    ],
)
def test_bad_limits_are_explained(options, message):
    with pytest.raises(jk.JaxikError, match=message):
        plan(ARM, [0.0, 0.0, 0.0], [1.0, 0.0, 0.0], **options)
