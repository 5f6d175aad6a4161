"""Compromises and priorities, against SciPy."""

import jax
import numpy as np
import pytest
from scipy.optimize import least_squares, minimize

import jaxik as jk
from jaxik.kinematics import hessian
from judges.trees import random_tree

PANDA, TOOL = jk.robots.panda(), "panda_hand_tcp"


def conflict(model, tip, other, seed, count):
    rng = np.random.default_rng(seed)
    first, second = jk.sample(model, seed, (2, count))
    goal = jk.fk(model, first, tip)
    return [
        jk.Reach(
            tip,
            pos=goal.pos + rng.normal(size=(count, 3)) * 0.3,
            quat=goal.quat,
            rot_weight=rng.uniform(0.1, 1, (count, 3)),
        ),
        jk.Reach(other, pos=jk.fk(model, second, other).pos, weight=rng.uniform(0.2, 2, count)),
        jk.Distance(tip, pos=goal.pos, radius=0.3, mode="outside"),
        jk.Posture(second, weight=rng.uniform(0.02, 0.3, count), priority=0),
    ]


def item(tasks, i):
    return jax.tree.map(lambda leaf: leaf[i], jk.broadcast(tasks))


def scipy_minimum(model, tasks, start):
    found = least_squares(
        lambda q: np.asarray(jk.residuals(model, q, tasks)),
        np.clip(start, model.lower, model.upper),
        bounds=(model.lower, model.upper),
        **dict.fromkeys(("xtol", "ftol", "gtol"), 1e-14),
    )
    return found.x, 2 * found.cost


@pytest.mark.parametrize("robot", ["panda", "random"])
def test_conflicts_end_at_scipys_minimum(robot, x64):
    kinds = ("revolute", "revolute", "prismatic", "continuous", "revolute", "mimic")
    model, tip, other = (
        (PANDA, TOOL, "panda_link4") if robot == "panda" else (random_tree(3, kinds, chain=True), "tip", "f3")
    )
    tasks = conflict(model, tip, other, 0, 16)
    result = jk.solve(model, tasks)
    assert np.isin(result.status, [jk.Status.COMPROMISE, jk.Status.OUT_OF_REACH]).all()
    costs = jk.cost(model, result.q, tasks)
    for i in range(16):
        q, cost = scipy_minimum(model, item(tasks, i), result.q[i])
        assert costs[i] <= cost + 1e-10
        np.testing.assert_allclose(result.q[i], q, atol=2e-4)
        assert costs[i] <= scipy_minimum(model, item(tasks, i), model.home)[1] * 1.001


@pytest.mark.slow
def test_float32_finds_the_same_compromise():
    tasks = jax.tree.map(np.float32, conflict(PANDA, TOOL, "panda_link4", 1, 200))
    single = jk.solve(PANDA, tasks, PANDA.home)
    assert (single.status != jk.Status.NOT_CONVERGED).all()
    with jax.enable_x64():
        tasks, start = jax.tree.map(np.float64, (tasks, np.asarray(single.q)))
        double = jk.solve(PANDA, tasks, start)
        np.testing.assert_allclose(jk.cost(PANDA, start, tasks), jk.cost(PANDA, double.q, tasks), rtol=1e-5)
        assert np.quantile(abs(start - double.q).max(-1), 0.95) < 1e-3


def test_weights_are_squared():
    slider = jk.Model.from_dh(0, 0, 0, kinds="P")
    tasks = [jk.Reach("tool", pos=[0, 0, 0]), jk.Reach("tool", pos=[0, 0, 1], weight=[0.5, 1, 0])]
    result = jk.solve(slider, tasks)
    np.testing.assert_allclose(result.q[:, 0], [0.2, 0.5, 0], atol=1e-5)
    assert result.status.tolist() == [jk.Status.COMPROMISE, jk.Status.COMPROMISE, jk.Status.SUCCESS]


def test_a_posture_is_the_constrained_minimum(x64):
    goals = jk.fk(PANDA, jk.sample(PANDA, 2, 300), TOOL)
    result = jk.solve(PANDA, [jk.Reach(TOOL, pose=goals, tolerance=1e-11), jk.Posture(PANDA.home)])
    assert result.success.all()
    for i in range(10):
        held = {"type": "eq", "fun": lambda q, i=i: np.asarray(jk.residuals(PANDA, q, jk.Reach(TOOL, pose=goals[i])))}
        bounds = list(zip(PANDA.lower, PANDA.upper, strict=True))
        found = minimize(
            lambda q: ((q - PANDA.home) ** 2).sum(), result.q[i], bounds=bounds, constraints=held, tol=1e-13
        )
        np.testing.assert_allclose(result.q[i], found.x, atol=1e-5)


def test_a_warm_posture_follows_a_goal_that_moved_within_tolerance():
    goals, shift = jk.fk(PANDA, jk.sample(PANDA, 2, 300), TOOL), np.float32([[6e-5, 0, 6e-5]])

    def solved(pos, q0):
        return jk.solve(PANDA, [jk.Reach(TOOL, pos, goals.quat), jk.Posture(PANDA.home)], q0)

    moved = solved(goals.pos + shift, solved(goals.pos, jk.sample(PANDA, 2, 300)).q)
    assert np.quantile(moved.errors[:, 0, 0], 0.95) < 1e-5


def test_a_posture_slides_along_a_sphere_that_it_must_stay_outside():
    q = jk.sample(PANDA, 4, 300)
    elbows = jk.fk(PANDA, np.stack([q, np.broadcast_to(PANDA.home, q.shape)]), "panda_link4").pos
    radius = np.linalg.norm(elbows[0] - elbows[1], axis=-1) / 2
    result = jk.solve(
        PANDA, [jk.Distance("panda_link4", elbows[1], radius=radius, mode="outside"), jk.Posture(PANDA.home)], q
    )
    assert result.success.mean() > 0.98
    gaps = np.linalg.norm(jk.fk(PANDA, result.q, "panda_link4").pos - elbows[1], axis=-1) - radius
    assert abs(gaps[result.success]).max() < 1e-4


@pytest.mark.parametrize("distance", [1, 4])
@pytest.mark.slow
def test_a_lower_priority_leaves_a_higher_ones_error(distance):
    first, second = (jk.fk(PANDA, q) for q in jk.sample(PANDA, 3, (2, 300)))
    high = jk.Reach(TOOL, pos=first.pos[:, PANDA.frames.index(TOOL)] * distance, tolerance=8e-6)
    low = jk.Reach("panda_link5", pose=second[:, PANDA.frames.index("panda_link5")], priority=1, weight=10.0)
    alone = jk.solve(PANDA, high)
    both = jk.solve(PANDA, [high, low, jk.Posture(PANDA.home)], alone.q)
    assert (both.errors[:, 0, 0] - alone.errors[:, 0, 0]).max() < 1e-5
    ratio = jk.cost(PANDA, both.q, low) / jk.cost(PANDA, alone.q, low)
    assert ratio.max() < 1.01 and ratio.mean() < 0.9


@pytest.mark.slow
def test_a_far_hand_never_moves_the_feet():
    body = jk.robots.humanoid()
    feet = [name for name in body.frames if name.endswith("_foot")]
    hand = next(name for name in body.frames if name.endswith("_hand"))
    tasks = [jk.Reach(foot, pose=jk.fk(body, body.home, foot)) for foot in feet]
    far = 5 * np.asarray(jk.fk(body, jk.sample(body, 0, 16), hand).pos) + [6, 0, 0]
    result = jk.solve(body, [*tasks, jk.Reach(hand, pos=far, priority=1)], body.home)
    assert len(feet) == 2 and result.errors[:, :2].max() < 1e-5
    before = np.linalg.norm(far - np.asarray(jk.fk(body, body.home, hand).pos), axis=-1)
    assert (result.errors[:, 2, 0] < before - 0.7).all()


def test_a_swing_slides_to_the_best_point_of_its_rim(x64):
    swing = jk.Joint("cone", "swing", (0, 1, 0), lower=(-0.2, -0.9), upper=(0.7, 0.3))
    bone = jk.Model.from_links([jk.Link("bone", joint=swing), jk.Link("tail", "bone", pos=(0, 1, 0))])
    goals = np.random.default_rng(0).normal(size=(20, 3)) * [2, 0.3, 2] + [0, 0.3, 0]
    goals = goals[np.arccos(goals[:, 1] / np.linalg.norm(goals, axis=-1)) > 1]
    circle = np.stack([f(np.linspace(0, 2 * np.pi, 20001)) for f in (np.cos, np.sin)], -1)
    rim = jk.fk(bone, circle * np.where(circle < 0, [0.2, 0.9], [0.7, 0.3]), "tail").pos
    best = np.linalg.norm(rim[None] - goals[:, None], axis=-1).min(1)
    np.testing.assert_allclose(jk.solve(bone, jk.Reach("tail", pos=goals)).errors[:, 0, 0], best, atol=1e-7)


@pytest.mark.parametrize("damping", [jk.DLS(), jk.SDLS()])
def test_itasc_dampings_reach_the_same_minima(damping):
    arm = jk.Model.from_dh(a=[0.4, 0.3, 0.2], alpha=0, d=0, lower=-2, upper=2)
    tasks = [
        jk.Reach("tool", pos=[[0.5, 0.3, 0], [2, 1, 0], [0.5, 0, 0]]),
        jk.Reach("link2", pos=[0, 1, 0], weight=[0, 0.5, 0]),
    ]
    result, default = (jk.solve(arm, tasks, np.zeros(3), damping=method) for method in (damping, None))
    assert result.status.tolist() == [jk.Status.SUCCESS, jk.Status.OUT_OF_REACH, jk.Status.SUCCESS]
    np.testing.assert_allclose(result.q[1], default.q[1], atol=1e-3)


def test_dls_meets_reachable_goals_with_its_defaults():
    goals = jk.Reach(TOOL, pose=jk.fk(PANDA, jk.sample(PANDA, 5, 1000), TOOL))
    assert jk.solve(PANDA, goals, damping=jk.DLS()).success.mean() >= 0.99


@pytest.mark.slow
def test_a_humanoid_with_three_levels_settles():
    body, rng = jk.robots.humanoid(), np.random.default_rng(0)
    feet, hands = (jk.fk(body, body.home, [f"left_{part}", f"right_{part}"]) for part in ("foot", "hand"))
    tasks = [
        jk.Reach("left_foot", pose=feet[0]),
        jk.Reach("right_foot", pose=feet[1]),
        jk.Reach("left_hand", hands.pos[:1] + rng.uniform(-1.5, 1.5, (2000, 3)), priority=1),
        jk.Reach("right_hand", hands.pos[1:] + rng.uniform(-0.6, 0.6, (2000, 3)), priority=2),
    ]
    result = jk.solve(body, tasks, body.home)
    assert (result.errors[:, 2, 0] > 0.01).mean() > 0.3 and result.errors[:, :2, 0].max() < 1e-4
    assert (result.status == jk.Status.NOT_CONVERGED).mean() < 0.005


@pytest.mark.parametrize("kinds", [("revolute", "prismatic", "ball", "continuous"), ("free", "planar", "revolute")])
@pytest.mark.slow
def test_the_kinematic_hessian_is_that_of_autodiff(kinds, x64):
    model = random_tree(0, kinds, chain=True)
    q, wrench = jk.sample(model, 0), np.random.default_rng(0).normal(size=6)

    def work(v):
        pose = jk.fk(model, jk.integrate(model, q, v), "tip", backend="vmap")
        turn = jk.rotations.multiply(pose.quat, jk.rotations.inverse(jk.fk(model, q, "tip").quat))
        return wrench[:3] @ pose.pos + wrench[3:] @ jk.rotations.log(turn)

    ours = hessian.under_wrench(model.topology, jk.jacobian(model, q, "tip"), wrench)
    np.testing.assert_allclose(ours, jax.jit(jax.hessian(work))(np.zeros(model.nv)), atol=1e-10)
