"""On seeded random robots and targets, no step of the tracker breaks a limit, in their order of precedence."""

import functools

import jax
import numpy as np
import pytest

import jaxik as jk
from judges.trees import random_tree

ROBOTS, FRAMES = 48, 480
KINDS = {
    "hinges": ("revolute", "revolute", "revolute", "prismatic", "continuous", "mimic"),
    "cones": ("swing", "ball", "revolute"),
}
cases = pytest.mark.parametrize("kinds", KINDS)


@functools.cache
def rollout(kinds, outside):
    """Robots of different geometry and gains chase goals that leap about, near and far, and then rest."""
    rng, model = np.random.default_rng(1), random_tree(1, KINDS[kinds], chain=True)
    geometry = model.geometry
    bodies = model.with_geometry(jk.Pose(rng.uniform(-0.3, 0.3, (ROBOTS, *geometry.pos.shape)), geometry.quat))
    speed, acceleration = rng.uniform(0.5, 3, (ROBOTS, model.nv)), 10 ** rng.uniform(0.5, 2, (ROBOTS, model.nv))
    feedback = 10 ** rng.uniform(0.5, 3, ROBOTS)
    tracker = jk.Tracker(
        bodies, feedback=feedback, max_velocity=speed, max_acceleration=acceleration, reiterate="never"
    )
    leaps = np.minimum(np.arange(FRAMES) // 20, 5)
    pos, quat = rng.normal(size=(6, ROBOTS, 3)) * rng.uniform(0.1, 2, (ROBOTS, 1)), rng.normal(size=(6, ROBOTS, 4))
    q0, dt = np.array(jk.sample(model, jax.random.key(0), (ROBOTS,))), rng.uniform(0.002, 0.08, FRAMES)
    if outside:
        q0[:, np.isfinite(model.lower)] *= 1.5
    state = tracker.init(q0, jk.Reach("tip", pos[0], quat[0]))
    states, info = tracker.run(state, jk.Reach("tip", pos[leaps], quat[leaps]), dt)
    assert not info.held.any() and info.limited.mean() > 0.3
    q = np.concatenate([q0[None], states.q])
    velocity = np.asarray(jk.difference(model, q[:-1], q[1:])) / dt[:, None, None]
    return model, q, velocity, dt[:, None, None], np.minimum(speed, model.max_velocity), acceleration


def excess(model, q):
    """How far `q` is beyond its box, and beyond its cone as a share of that."""
    box = np.maximum(model.lower - q, q - model.upper).max(-1)
    for index in model.topology.swings[0]:
        half = np.where(q[..., index] < 0, model.lower[index], model.upper[index])
        box = np.maximum(box, np.linalg.norm(q[..., index] / half, axis=-1) - 1 - 1e-6)
    return box


@cases
def test_no_step_breaks_a_limit(kinds):
    model, q, velocity, dt, speed, acceleration = rollout(kinds, outside=False)
    assert -1e-3 < excess(model, q).max() <= 0
    slack = 4e-7 * (kinds == "cones") / dt  # for measuring the difference of two quaternions
    assert (abs(velocity) <= speed + slack).all() and (abs(velocity) > 0.99 * speed).any()
    change = abs(np.diff(velocity, axis=0, prepend=0))
    broken = change > acceleration * dt + 2e-6 / 0.002
    assert not broken.any() and (change > 0.99 * acceleration * dt).any()


@cases
def test_returns_from_outside_the_limits_without_breaking_the_speed_limit(kinds):
    model, q, velocity, dt, speed, _ = rollout(kinds, outside=True)
    beyond = np.maximum(excess(model, q), 0)
    assert (beyond[0] > 0.1).mean() > 0.3 and not beyond[FRAMES // 2 :].any()
    assert (np.diff(beyond, axis=0) <= 1e-6).all() and (abs(velocity) <= speed + 4e-7 / dt).all()


@cases
def test_comes_to_rest_though_most_goals_are_out_of_reach(kinds):
    velocity = rollout(kinds, outside=False)[2][-20:]
    assert np.median(abs(velocity).max((0, 2))) < 0.02 and abs(np.diff(velocity, axis=0)).max() < 0.1


def test_position_comes_before_velocity_and_acceleration():
    model = jk.Model.from_dh(a=[1.0], alpha=0, d=0, lower=-1, upper=1, max_velocity=2.0)
    tracker, task = jk.Tracker(model, max_acceleration=4.0, reiterate="never"), jk.JointVelocity([9.0])
    # From rest; too fast to stop in time; and above the speed limit.
    state = tracker.init([[-1.0], [0.9], [-1.0]], task, velocity=[[0.0], [2.0], [5.0]])
    states, _ = tracker.run(state, task, np.full(200, 0.01))
    q, velocity = np.asarray(states.q[..., 0]), np.asarray(states.velocity[..., 0])
    assert (q <= 1).all() and (velocity <= 2).all() and q[-1] == pytest.approx([1, 1, 1], abs=1e-5)
    assert abs(np.diff(velocity[:, 0], prepend=0)).max() <= 0.04 + 1e-5
    assert (q[:, 0] > 0.999).argmax() * 0.01 == pytest.approx(1.5, abs=0.04)  # the least time that the limits allow
    assert np.diff(velocity[:, 1]).min() < -1 and velocity[0, 2] == pytest.approx(2, rel=1e-4)


def test_brakes_for_its_target_at_any_gain():
    model, task = jk.Model.from_dh(a=[1.0], alpha=0, d=0), jk.JointTarget({"joint1": 1.0})
    tracker = jk.Tracker(model, feedback=np.array([20, 1e3, 1e6]), max_acceleration=10.0, reiterate="never")
    q = tracker.run(tracker.init([0.0], task), task, np.full(300, 0.01))[0].q[..., 0]
    assert q.max() < 1.001 and q[-1].min() > 0.999


def test_a_swing_follows_a_goal_round_its_rim_within_its_acceleration():
    swing = jk.Joint("cone", "swing", (0, 0, 1), lower=-0.5, upper=0.5)
    bone = jk.Model.from_links([jk.Link("bone", joint=swing), jk.Link("tail", "bone", pos=(0, 0, 1))])
    rates, dt = np.array([0.2, 8.0]), 0.01  # [rad/s]; the second needs 32 rad/s^2 on the rim
    angles = np.arange(400)[:, None] * dt * rates
    goals = np.stack([np.cos(angles), np.sin(angles), np.ones_like(angles)], -1)
    tracker = jk.Tracker(bone, max_acceleration=10.0, reiterate="never")
    states, _ = tracker.run(tracker.init(np.zeros(2), jk.Reach("tail", goals[0])), jk.Reach("tail", goals), dt)
    assert abs(np.diff(states.velocity, axis=0, prepend=0)).max() <= 10 * dt + 1e-4
    assert np.linalg.norm(states.q, axis=-1).max() <= 0.5 + 1e-6
    tail = np.asarray(jk.fk(bone, states.q[200:, 0], "tail").pos)
    np.testing.assert_allclose(tail[:, :2], np.sin(0.5) * goals[200:, 0, :2], atol=0.005)
