"""Planning, following and verdicts on a planar arm, checked by closed forms in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxik as jk
from jaxik import Status, collision
from jaxik.trajectory import AnyOf, Moving, Straight, Trajectory, costs, follow, optimize, plan, planner, verify

LENGTHS, RADIUS = np.array([0.4, 0.3, 0.2]), 0.02
ARM = jk.Model.from_dh(a=LENGTHS, alpha=0, d=0, lower=-2.8, upper=2.8, max_velocity=2.0)
BALL = [jk.Shape("sphere", [RADIUS])]
BODY = collision.Body.from_shapes(ARM, {"link3": BALL, "tool": BALL}, ignore=[])
START, GOAL = np.array([-1.0, 0.2, 0.1]), np.array([1.0, -0.2, -0.1])


def joints_of(q):
    """The positions (..., 2, 2) of the wrist and the tool."""
    angles = np.cumsum(np.asarray(q, float), -1)
    return np.cumsum(LENGTHS[:, None] * np.stack([np.cos(angles), np.sin(angles)], -1), -2)[..., 1:, :]


def scene_of(discs):
    """Balls in the arm's plane, from rows (..., k, 3) of x, y and radius."""
    return collision.Scene.of(collision.sphere(d[..., 2], d * [1, 1, 0]) for d in np.moveaxis(discs, -2, 0))


def gap(q, discs):
    """The least clearance of configurations (m, 3). The wrist and the tool stay 0.16 m apart."""
    return min((np.linalg.norm(joints_of(q)[..., None, :] - discs[:, :2], axis=-1) - discs[:, 2] - RADIUS).min(), 0.16)


def dense(trajectory):
    return np.asarray(trajectory.path(np.linspace(0, 1, 20001)))


def test_the_verdict_finds_what_lies_between_samples():
    """A speck is put within a millimetre either side of the surface that the tool sweeps."""
    rng = np.random.default_rng(0)
    paths = Trajectory(rng.uniform(-2.5, 2.5, (40, 5, 3)))
    q, at = dense(paths), rng.integers(100, 19900, 40)
    here, ahead = (joints_of(q[np.arange(40), at + k])[:, 1] for k in (0, 1))
    normal = (ahead - here)[:, ::-1] * [1, -1] / np.linalg.norm(ahead - here, axis=-1, keepdims=True)
    discs = np.pad(here + normal * (RADIUS + rng.uniform(-1e-3, 1e-3, (40, 1))), ((0, 0), (0, 1)))[:, None]
    verdict, truth = verify(ARM, paths, BODY, scene_of(discs)), np.array(list(map(gap, q, discs)))
    assert 8 < (truth > 0).sum() < 32
    assert (truth[np.asarray(verdict.success)] > 0).all()
    assert verdict.success[truth > 2e-5].all()
    assert (truth >= verdict.clearance - 5.01e-4).all()
    seen = [gap(q[i, None, round(20000 * float(s))], discs[i]) for i, s in enumerate(verdict.progress)]
    np.testing.assert_allclose(seen, verdict.clearance, atol=3e-4)
    assert sum(gap(path[::200], disc) > 0 for path, disc in zip(q, discs, strict=True)) > (truth > 0).sum()


def test_the_verdict_holds_for_sliding_planar_and_mimic_joints():
    joints = [
        jk.Joint("base", "planar"),
        jk.Joint("lift", "prismatic", [1, 0, 1]),
        jk.Joint("turn", axis=[0, 1, 0]),
        jk.Joint("twin", mimic=jk.Mimic("turn", -3.0, 0.2, (0.5,))),
    ]
    links = [jk.Link(f"f{i}", f"f{i - 1}" if i else None, joint, [0.1, 0, 0.1]) for i, joint in enumerate(joints)]
    model, ball = jk.Model.from_links(links), [jk.Shape("sphere", [0.01], [0.3, 0, 0])]
    body = collision.Body.from_shapes(model, {"f0": ball, "f3": ball}, ignore=[])
    paths = Trajectory(np.random.default_rng(1).uniform(-3, 3, (30, 5, 5)))
    poses = jax.tree.map(np.asarray, jk.fk(model, dense(paths), ["f0", "f3"]))
    centres = poses.apply([0.3, 0, 0])
    specks = centres[:, 7777, 1] + [0, 0, 0.012]
    own = np.linalg.norm(centres[:, :, 0] - centres[:, :, 1], axis=-1).min(1) - 0.02
    truth = np.minimum(np.linalg.norm(centres - specks[:, None, None], axis=-1).min((1, 2)) - 0.01, own)
    np.testing.assert_allclose(verify(model, paths, body, collision.sphere(0.0, specks)).clearance, truth, atol=5.1e-4)


@pytest.fixture(scope="module")
def batch():
    """Twelve cluttered problems that can be solved, then five that cannot."""
    rng = np.random.default_rng(2)
    starts, goals = np.tile(START, (17, 1)), np.tile(GOAL, (17, 1))
    discs = rng.uniform([0.55, -0.3, 0.05], [0.9, 0.3, 0.14], (17, 4, 3))
    discs[12, 0], discs[13, 1] = [*joints_of(START)[1], 0.01], [*joints_of(GOAL)[1], 0.01]
    goals[14, 2], starts[15, 0] = 3.0, np.nan
    discs[16, :, :2], discs[16, :, 2] = [[0.15, 0], [0.6, 0], [-0.15, 0], [-0.6, 0]], [0.3, 0.4, 0.3, 0.4]
    return plan(ARM, starts, goals, BODY, scene_of(discs), margin=0.005, rounds=3), discs


def test_plans_keep_their_ends_limits_and_margin(batch):
    plans, discs = batch
    assert plans.success[:12].all()
    _, q, velocity, acceleration = plans.trajectory[:12].resample(2000)
    np.testing.assert_allclose(q[:, [0, -1]], np.broadcast_to([START, GOAL], (12, 2, 3)), atol=1e-6)
    assert abs(q).max() <= 2.8 and abs(velocity).max() <= 2 and abs(acceleration).max() <= 10
    truth = np.array(list(map(gap, q, discs)))
    assert truth.min() >= 0.005
    np.testing.assert_allclose(plans.verdict.clearance[:12], truth, atol=5e-4)
    assert all(gap(np.linspace(START, GOAL, 200), disc) < 0 for disc in discs[:12])
    assert np.median(plans.trajectory.length[:12]) < 2.5 * np.linalg.norm(GOAL - START)


def test_failures_say_where_and_why(batch):
    plans, _ = batch
    expected = ["START_COLLIDES", "GOAL_COLLIDES", "JOINT_LIMIT", "INVALID", "COLLISION"]
    assert [Status(code).name for code in plans.status[12:].tolist()] == expected
    assert str(plans[12]).startswith('the start collides: "tool" is 30.00 mm inside obstacle 0, at 0.00 s')
    assert "obstacle 1" in str(plans[13]) and "100% of the way" in str(plans[13])
    assert '"joint3"' in str(plans[14])
    assert plans.iterations[12:16].tolist() == [0] * 4 and plans.rounds[16] == 3
    assert "12 success" in str(plans)


@pytest.mark.slow
def test_a_task_goal_by_a_via_point_with_the_tool_held_level_and_a_cost_of_ones_own():
    def elbow(weight, trajectory):
        return weight * (trajectory.points[:, 1] ** 2).mean()

    start, via, discs = np.array([-1.2, 0.8, 0.4]), np.array([-1.0, 2.0, -1.0]), np.array([[0.85, 0.15, 0.1]])
    level, goal = jk.Align("tool", [1, 0, 0], axis=[1, 0, 0]), jk.Reach("tool", pos=[[0.5, 0.5, 0]] * 2 + [[2, 0, 0]])
    options = {"via": [via], "hold": level, "optimizer": optax.adam(0.03)}

    def planned(weight):
        return plan(ARM, start, goal, BODY, scene_of(discs), costs=[jax.tree_util.Partial(elbow, weight)], **options)

    plans = planned(0.0)
    assert plans.status.tolist() == [Status.SUCCESS, Status.SUCCESS, Status.OUT_OF_REACH]
    q = dense(plans.trajectory[0])
    np.testing.assert_allclose(q[[0, 10000]], [start, via], atol=1e-5)
    assert np.linalg.norm(joints_of(q[-1])[1] - 0.5) < 1e-4
    assert abs(q.sum(1)).max() < 1e-3
    assert gap(q, discs) > 0
    assert elbow(1, planned(3.0).trajectory[0]) < 0.9 * elbow(1, plans.trajectory[0])


def test_following_keeps_to_the_line_and_refuses_to_jump():
    start, arm = np.array([-1.0, 1.2, 0.3]), ARM.with_limits(-2.0, 2.0)
    first = np.array([*joints_of(start)[1], 0])

    def along(*corners):
        return follow(arm, start, jk.Reach("tool", pos=[first, *corners], quat=[np.cos(0.25), 0, 0, np.sin(0.25)]))

    result = along(first + np.array([0, 0.3, 0]), first + np.array([-0.1, 0.3, 0]))
    assert result.success
    offset = joints_of(dense(result.trajectory))[:, 1] - first[:2]
    expected = np.stack([np.interp(np.linspace(0, 2, 20001), [0, 1, 2], y) for y in ([0, 0, -0.1], [0, 0.3, 0.3])], -1)
    np.testing.assert_allclose(offset, expected, atol=1e-3)
    np.testing.assert_allclose(offset[::10000], expected[::10000], atol=1e-4)
    failure = along(first + np.array([0, 0.1, 0]), [2.0, 0, 0])
    assert failure.status in (Status.TASK_MISSED, Status.JUMP) and 0.5 < failure.verdict.progress < 0.6
    assert along(first, [np.nan, 0, 0]).status == Status.INVALID


def test_the_public_costs_drive_an_optax_loop():
    discs, line, optimizer = np.array([[0.95, 0.02, 0.1]]), Trajectory.line(START, GOAL, 12), optax.adam(0.02)

    def path(inner):
        return Trajectory(line.points.at[1:-1].set(inner))

    def cost(inner):
        near = costs.proximity(ARM, path(inner), BODY, scene_of(discs), within=0.05)
        return (
            costs.stretching(path(inner))
            + 1e-3 * costs.bending(path(inner))
            + costs.limits(ARM, path(inner))
            + 3e3 * near
        )

    def step(_, carry):
        change, state = optimizer.update(jax.grad(cost)(carry[0]), carry[1])
        return carry[0] + change, state

    inner, _ = jax.lax.fori_loop(0, 300, step, (line.points[1:-1], optimizer.init(line.points[1:-1])))
    assert gap(dense(line), discs) < 0 < gap(dense(path(inner)), discs)


def test_avoid_makes_a_success_free_and_a_blocked_goal_a_miss():
    rng = np.random.default_rng(3)
    goals = np.pad(rng.uniform(0.2, 0.5, (50, 2)), ((0, 0), (0, 1)))
    reach = jk.Reach("tool", pos=goals)
    # An obstacle sits where the wrist would go unasked; the last one is on the goal itself.
    discs = np.concatenate([joints_of(jk.solve(ARM, reach).q)[:, :1], np.full((50, 1, 1), 0.06)], -1)
    discs[-1, 0, :2] = goals[-1, :2]
    result = jk.solve(ARM, [reach, collision.Avoid(BODY, scene_of(discs), margin=0.01)])
    assert result.success.tolist() == [True] * 49 + [False]
    assert np.linalg.norm(joints_of(result.q)[:-1, 1] - goals[:-1, :2], axis=-1).max() < 1e-4
    assert min(map(gap, np.asarray(result.q)[:, None], discs)) >= 0.01


def test_a_tracker_stops_short_of_an_obstacle_that_its_target_passes_through():
    discs, tracker = np.array([[0.6, 0.02, 0.1]]), jk.Tracker(ARM)
    avoid, start = collision.Avoid(BODY, scene_of(discs), margin=0.01), np.array([-1.2, 0.8, 0.9])
    targets = np.linspace([*joints_of(start)[1], 0], [0.6, 0, 0], 100)

    def step(state, target):
        state, _ = tracker.step(state, [jk.Reach("tool", pos=target), avoid], 0.02)
        return state, state.q

    _, q = jax.lax.scan(step, tracker.init(start, [jk.Reach("tool", pos=targets[0]), avoid]), targets)
    assert 0.0099 < gap(q, discs) < 0.012


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plan(ARM, START[:2], GOAL), "start for model"),
        (lambda: plan(ARM, START, jk.Pose()), "jaxik.Reach"),
        (lambda: plan(ARM, START, GOAL, scene=collision.plane()), "needs a body"),
        (lambda: plan(ARM, START, GOAL, starts=0), "at least 1"),
        (lambda: plan(ARM, START, GOAL, max_acceleration=-1), "above zero"),
        (lambda: plan(ARM, START, GOAL, optimizer=optax.adam), "optax optimiser"),
        (lambda: plan(ARM, START, GOAL, joints=["joint9"]), "did you mean"),
        (lambda: plan(ARM, START, GOAL, hold=jk.Posture(START)), "no tolerance"),
        (lambda: plan(ARM.with_floating_base(), jnp.zeros(10), jnp.zeros(10), start_velocity=[0] * 9), "model.lock"),
        (lambda: plan(ARM, START, GOAL, start_velocity=[0, 0]), "start_velocity"),
        (lambda: plan(ARM, START, GOAL, initial=np.zeros((5, 3))), "must be a Trajectory"),
        (lambda: plan(ARM, START, GOAL, differential_drive="joint1"), "planar joint"),
        (lambda: plan(ARM, START, GOAL, approach=[0, 0, 0.1]), "trajectory.Straight"),
        (lambda: AnyOf(jk.Reach("tool", pos=[0, 0, 0])), "one batch axis"),
        (lambda: Moving(collision.sphere(0.1), [1, 0], np.zeros((2, 3))), "each later than"),
        (lambda: Moving(collision.sphere(0.1), [0, 1], np.zeros((3, 3))), "one for each of its times"),
        (lambda: optimize(ARM, Trajectory.line(START, GOAL), at={2.0: jk.Posture(START)}), "from 0 to 1"),
        (lambda: optimize(ARM, Trajectory.line(START, GOAL), duration="fast"), '"shortest"'),
        (lambda: follow(ARM, START, jk.Reach("tool", pos=[0, 0, 0])), "two or more waypoints"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(jk.JaxikError, match=message):
        call()


@pytest.mark.slow
def test_a_plan_goes_round_a_wall_that_is_thinner_than_its_samples():
    body = collision.Body.from_shapes(ARM, {"tool": [jk.Shape("sphere", [0.01])]})
    wall = collision.box([0.3, 0.002, 1], pos=[0.85, 0.0123, 0])
    for seed in range(6):
        result = plan(ARM, [-1, 0.1, 0.1], [1, 0.1, 0.1], body, wall, seed=seed)
        x, y = joints_of(dense(result.trajectory))[:, 1].T
        assert result.success and x[abs(y - 0.0123) < 0.001].max() < 0.69


@pytest.mark.slow
def test_the_best_grasp_is_approached_in_a_straight_line_and_taking_hold_compiles_nothing(monkeypatch):
    """Of 40 ways to face a can, one side is walled off, and one is made dear."""
    can, angles = np.array([0.6, 0.2, 0]), np.linspace(-np.pi, np.pi, 40, endpoint=False)
    facing = np.stack([np.cos(angles), np.sin(angles), 0 * angles], -1)
    grasps = jk.Reach("tool", can - 0.04 * facing, jk.rotations.about([0, 0, 1], angles))
    scene = collision.Scene.of([collision.sphere(0.03, can).named("can"), collision.sphere(0.05, [0.45, 0.12, 0])])
    carrying = BODY.allowing(("tool", "can")).holding(ARM, "tool", jk.Shape("sphere", [0.03], [0.04, 0, 0]))

    def grasp(body, scene, cost):
        return plan(ARM, START, AnyOf(grasps, cost), body, scene, approach=Straight("tool", [0.06, 0, 0]), spans=12)

    first = grasp(carrying.without("held"), scene, 0 * angles)
    q = np.asarray(first.trajectory.path(np.linspace(0.5, 1, 101)))
    along = joints_of(q)[:, 1] - can[:2]
    way = facing[first.choice, :2]
    assert first.success and gap(dense(first.trajectory), np.array([[0.45, 0.12, 0.05]])) > 0
    np.testing.assert_allclose(along[[0, -1]], [-0.1 * way, -0.04 * way], atol=1e-3)
    assert abs(along @ [way[1], -way[0]]).max() < 1e-3 and np.ptp(q.sum(1)) < 8e-3

    traced = []
    monkeypatch.setattr(planner, "_plan_one", lambda *arguments: traced.append(arguments))
    assert grasp(carrying, scene, 0 * angles).status == Status.OUT_OF_REACH
    other = BODY.allowing(("tool", "can")).holding(ARM, "tool", jk.Shape("sphere", [0.02], [0.04, 0, 0]))
    second = grasp(other, scene.without("can"), 10.0 * (np.arange(40) == int(first.choice)))
    assert second.success and second.choice != first.choice and not traced


@pytest.mark.slow
def test_a_batch_under_vmap_is_the_batch_that_threads_plan(batch):
    """That is how an accelerator takes it."""
    plans, discs = batch
    together = jax.vmap(lambda scene: plan(ARM, START, GOAL, BODY, scene, margin=0.005, rounds=3))(scene_of(discs[:4]))
    assert together.success.all()
    assert min(map(gap, dense(together.trajectory), discs)) >= 0.005
    np.testing.assert_allclose(np.median(together.trajectory.length / plans.trajectory[:4].length), 1, rtol=0.02)
