"""Limits that are no box: the ranges of tendons, and the largest angles of ball joints."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik import Joint, Link, Tendon


def hand(*tendons, count=2):
    links = [Link("f0")]
    for i in range(1, count + 1):
        links.append(Link(f"f{i}", f"f{i - 1}", Joint(f"j{i}", axis=(0, 1, 0), lower=0, upper=1.5), (0.3, 0, 0)))
    return jk.Model.from_links([*links, Link("tip", links[-1].name, pos=(0.3, 0, 0))], tendons=tendons)


FINGER = hand(Tendon("curl", {"j1": 1, "j2": 1}, upper=1))
LEG = jk.Model.from_links([Link("a", None, Joint("hip", "ball", max_angle=0.5)), Link("tip", "a", pos=(0, 0, -0.4))])


def angle(q):
    return Rotation.from_quat(np.asarray(q, float), scalar_first=True).magnitude()


def test_a_solve_keeps_a_tendon_in_range():
    goals = jk.fk(FINGER, [[1, 1], [0.3, 0.4], [0.5, 0.5], [1.5, 0]], "tip").pos
    result = jk.solve(FINGER, jk.Reach("tip", goals))
    assert result.success.tolist() == [False, True, True, False]
    assert np.asarray(result.q, float).sum(-1).max() <= 1
    np.testing.assert_allclose(result.q[0], [1, 0], atol=2e-3)


def test_a_solve_keeps_a_ball_in_range():
    turns = np.array([np.pi / 2, 0.45, 0])
    result = jk.solve(LEG, jk.Reach("tip", 0.4 * np.stack([np.sin(turns), 0 * turns, -np.cos(turns)], -1)))
    assert result.success.tolist() == [False, True, True]
    assert angle(result.q[0]) > 0.499 and angle(result.q).max() <= 0.5


@pytest.mark.parametrize("name", ["tendons", "ball"])
def test_a_tracker_brakes_in_time_for_the_ranges(name):
    tendons = Tendon("a", {"j1": 1, "j2": -1}, upper=0.2), Tendon("b", {"j2": 1, "j3": 2}, 0.3, 2)
    model = LEG if name == "ball" else hand(*tendons, count=3)
    last = jk.fk(model, jk.sample(model, 0), "tip").pos
    goals = np.repeat([*np.random.default_rng(0).uniform(-1, 1, (10, 3)), *[last] * 6], 30, 0)
    tracker = jk.Tracker(model, max_velocity=5.0, max_acceleration=10.0)
    start = tracker.init(model.home, jk.Reach("tip", goals[0]))
    states, info = tracker.run(start, jk.Reach("tip", goals), 0.02)
    q = np.asarray(states.q, float)
    excess = angle(q) - 0.5 if name == "ball" else q @ np.array([[1, 0, 0], [-1, 1, -1], [0, 2, -2]]) - [0.2, 2, -0.3]
    assert -1e-3 < excess.max() < 1e-5 and info.errors[-1].max() < 1e-3
    assert abs(np.diff(states.velocity[1:], axis=0)).max() <= 10 * 0.02 * 1.001


def test_clip_gives_the_nearest_point_for_one_tendon():
    weights = np.array([1, -2, 0.5])
    model = hand(Tendon("t", zip(("j1", "j2", "j3"), weights, strict=True), 0.5, 1), count=3)
    q = np.random.default_rng(0).uniform(0, 1.5, (20, 3))
    clipped = np.asarray(model.clip(q), float)
    assert (clipped @ weights >= 0.5).all() and (clipped @ weights <= 1).all() and 0.5 <= model.home @ weights <= 1
    for start, found in zip(q, clipped, strict=True):
        limits = {"bounds": [(0, 1.5)] * 3, "constraints": optimize.LinearConstraint(weights, 0.5, 1), "tol": 1e-12}
        nearest = optimize.minimize(lambda x, start=start: ((x - start) ** 2).sum(), start, **limits).x
        np.testing.assert_allclose(found, nearest, atol=1e-4)


def test_tendons_that_share_joints_all_hold():
    model = hand(Tendon("a", {"j1": 1, "j2": -1}, upper=0.2), Tendon("b", {"j1": 1, "j2": -0.9}, lower=0.3))
    for q in model.clip(np.random.default_rng(0).uniform(-1, 2, (200, 2))), model.home[None], jk.sample(model, 0, 200):
        x, y = np.asarray(q, float).T
        assert (x - y).max() <= 0.2 + 1e-6 and (x - 0.9 * y).min() >= 0.3 - 1e-6


def test_samples_are_uniform_within_the_ranges():
    curl = np.asarray(jk.sample(FINGER, 0, 2000), float).sum(-1)
    assert curl.max() <= 1 and stats.kstest(curl, lambda x: x**2).pvalue > 0.01
    turn = angle(jk.sample(LEG, 0, 2000))
    assert turn.max() <= 0.5 and stats.kstest(turn, lambda x: (x - np.sin(x)) / (0.5 - np.sin(0.5))).pvalue > 0.01


def test_a_ball_is_clipped_about_its_own_axis():
    far = Rotation.from_rotvec([0, 1.2, 1.6]).as_quat(scalar_first=True)
    for q in LEG.clip(far), LEG.clip(-far), LEG.with_limits(home=far).home:
        np.testing.assert_allclose(Rotation.from_quat(q, scalar_first=True).as_rotvec(), [0, 0.3, 0.4], atol=1e-5)


def test_ranges_survive_edits():
    assert FINGER.lock({"j1": 0.25}).tendons == (Tendon("curl", {"j2": 1}, upper=0.75),)
    both = LEG.attach(FINGER, "tip", prefix="b_").with_frame("x", "tip").with_floating_base()
    assert both.tendons == (Tendon("b_curl", {"b_j1": 1, "b_j2": 1}, upper=1),)
    assert both.links[1].joint.max_angle == 0.5
    assert FINGER.with_limits(home=[1, 1]).home == pytest.approx([0.5, 0.5])
    with pytest.warns(jk.JaxikWarning, match="locked outside"):
        assert not FINGER.lock({"j1": 1, "j2": 1}).tendons
    with pytest.warns(jk.JaxikWarning, match='tendons "curl"'):
        FINGER.with_limits(lower=0.75)


def test_a_tendon_may_pull_on_a_mimic():
    follower = Joint("b", mimic=jk.Mimic("a", 1, 0, (1,)))
    links = [Link("x", None, Joint("a", lower=0, upper=3)), Link("y", "x", follower)]
    model = jk.Model.from_links(links, tendons=[Tendon("t", {"a": 1, "b": 1}, upper=3)])
    assert model.clip([2.5]) == pytest.approx(1, abs=1e-5)  # 2 a + a^2 = 3
    with pytest.raises(jk.JaxikError, match='tendon "t": no joint "c"'):
        jk.Model.from_links(links, tendons=[Tendon("t", {"c": 1}, upper=3)])
