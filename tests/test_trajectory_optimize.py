"""The local optimiser, against closed forms and SciPy; and motions that start moving or pass moving obstacles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from scipy.interpolate import BSpline

import jaxik as jk
from jaxik import Status, collision, qp
from jaxik.trajectory import Moving, Trajectory, costs, follow, optimize, plan, verify

LENGTHS = np.array([0.4, 0.3, 0.2])
ARM = jk.Model.from_dh(a=LENGTHS, alpha=0, d=0, lower=-2.8, upper=2.8, max_velocity=2.0)
BODY = collision.Body.from_shapes(ARM, {"tool": [jk.Shape("sphere", [0.04])]})
START, GOAL = np.array([-1.0, 0.5, 0.3]), np.array([0.8, 0.5, 0.3])


def tool(q):
    angles = np.cumsum(np.asarray(q, float), -1)
    return np.stack([np.cos(angles) @ LENGTHS, np.sin(angles) @ LENGTHS], -1)


@pytest.mark.parametrize(("count", "size"), [(9, 2), (5, 13)])
def test_a_banded_solve_is_the_dense_one(count, size):
    rng = np.random.default_rng(size)
    near = np.subtract.outer(*[np.arange(count * size) // size] * 2)
    root = rng.normal(size=near.shape) * ((near >= 0) & (near < 4))
    matrix = root @ root.T + np.eye(len(root))
    blocks = np.pad(matrix.reshape(count, size, count, size), ((0, 4), (0, 0), (0, 0), (0, 0)))
    band = jnp.array([[blocks[i + d, :, i] for d in range(4)] for i in range(count)])
    b, free = rng.normal(size=(2, count, size)), rng.random((count, size)) < 0.8
    x = np.asarray(jax.jit(qp.banded.solve)(band, b, free))
    np.testing.assert_allclose(
        x[:, free], np.linalg.solve(matrix[free.ravel()][:, free.ravel()], b[:, free].T).T, atol=1e-4
    )
    assert not x[:, ~free].any()
    np.testing.assert_allclose(jax.jit(qp.banded.times)(band, b[0]).ravel(), matrix @ b[0].ravel(), atol=1e-4)


def test_it_reaches_the_constrained_optimum_that_scipy_finds(x64):
    """With a task on the way, one at the end, a preference, a cost of one's own, and a joint against its limit."""
    spans, via, end = 8, [0.58, 0.1], [0.2, 0.6]
    knots = (np.arange(spans + 7) - 3) / spans

    def curve(points):
        return BSpline(knots, [2 * points[0] - points[1], *points, 2 * points[-1] - points[-2]], 3)

    def cost(x):
        points = np.r_[[START], x.reshape(spans, 3)]
        length = np.sqrt(spans * (np.diff(points, axis=0) ** 2).sum() + 0.01)
        bending = 0.002 * spans**3 * (np.diff(points, 2, axis=0) ** 2).sum() / length
        posture = (0.5**2 * curve(points)(np.linspace(0, 1, 25))[:, 0] ** 2).sum() / 24
        return length + bending + posture + 0.2 * (points[:, 2] ** 2).mean()

    def misses(x):
        return (tool(curve(np.r_[[START], x.reshape(spans, 3)])([0.4, 1])) - [via, end]).ravel()

    line = Trajectory.line(START, GOAL, spans + 1)
    options = {"constraints": {"type": "eq", "fun": misses}, "bounds": [(-1.25, 1.25)] * (3 * spans), "tol": 1e-13}
    theirs = scipy.optimize.minimize(
        cost, np.ravel(line.points[1:]), method="SLSQP", options={"maxiter": 999}, **options
    )
    at = {
        0.4: jk.Reach("tool", pos=[*via, 0]),
        1: jk.Reach("tool", pos=[*end, 0]),
        (0, 1): jk.JointTarget({"joint1": 0.0}, weight=0.5),
    }
    wrist = [lambda path: 0.2 * (path.points[:, 2] ** 2).mean()]
    ours = optimize(ARM.with_limits(-1.25, 1.25), line, at=at, costs=wrist, spans=spans)
    assert theirs.success and np.isclose(theirs.x, 1.25).any()
    assert ours.success and ours.converged
    np.testing.assert_allclose(ours.trajectory.points[1:].ravel(), theirs.x, atol=1e-4)


@pytest.mark.slow
def test_the_shortest_duration_is_near_the_s_curves_and_a_given_one_is_kept_or_refused():
    line, limits = Trajectory.line(START, GOAL), {"max_acceleration": 4.0, "max_jerk": 16.0}
    fastest = optimize(ARM, line, duration="shortest", **limits)
    least = 1.8 / 2 + 2 / 4 + 4 / 16
    assert fastest.success and fastest.converged and least <= fastest.trajectory.duration <= 1.05 * least
    given = optimize(ARM, line, duration=np.array([3.0, 1.0]), **limits)
    assert given.status.tolist() == [Status.SUCCESS, Status.RATE_LIMIT]
    np.testing.assert_allclose(given.trajectory.duration, [3, 1], rtol=1e-6)


@pytest.mark.slow
def test_a_motion_keeps_its_torques_and_a_cost_sees_its_timing():
    arm = jk.Model.from_links([jk.Link("bar", None, jk.Joint("pivot"), mass=2, com=[0.5, 0, 0])])
    swing = Trajectory.line([0.0], [1.0])
    limited = optimize(arm, swing, duration="shortest", max_acceleration=100.0, max_effort=2.0)
    assert limited.success and 0.97 * 4 < abs(limited.trajectory.resample(2000).acceleration).max() <= 4
    assert 1 <= limited.trajectory.duration < 1.12
    gentle = optimize(arm, swing, duration="shortest", costs=[lambda motion: 5 * costs.torque(arm, motion)])
    # The least of 5 T + 5 mean((0.5 a)^2), for a cubic's mean(a^2) = 12 / T^4, is at T^5 = 12.
    np.testing.assert_allclose(gentle.trajectory.duration, 12**0.2, rtol=0.03)


@pytest.mark.slow
def test_replanning_in_motion_passes_a_moving_ball_and_keeps_every_limit_across_each_join():
    limits = {"max_acceleration": 6.0, "max_jerk": 80.0}
    times, places = np.array([0, 0.5, 3]), np.array([[1.2, 0.1, 0], [0.82, 0.1, 0], [0.8, 0.1, 0]])
    state, motion, now, run = (START, np.zeros(3), np.zeros(3)), Trajectory.line(START, GOAL), 0.0, []
    while True:
        # The ball is only seen after the robot has set off.
        ball = Moving(collision.sphere(0.08), times - now, np.add(places, [0, 0, now < 0.15]))
        q, v, a = state
        result = plan(ARM, q, GOAL, BODY, ball, start_velocity=v, start_acceleration=a, initial=motion, **limits)
        assert result.success
        motion = result.trajectory
        if motion.duration < 0.4:
            break
        run.append([np.asarray(x) for x in motion.sample(np.arange(101) / 1000)[1:]])
        state, now = [x[-1] for x in run[-1]], now + 0.1
    q, v, a = (np.concatenate([*(part[k][:-1] for part in run), motion.resample(1000)[k + 1]]) for k in range(3))
    t = np.arange(len(q)) / 1000
    centres = np.stack([np.interp(t, times, x) for x in places.T[:2]], -1)
    assert (
        np.linalg.norm(tool(q) - centres, axis=1).min()
        > 0.12
        > np.linalg.norm(tool(np.linspace(START, GOAL)) - centres[700], axis=1).min()
    )
    assert abs(np.diff(q, axis=0)).max() <= 2e-3 and abs(np.diff(v, axis=0)).max() <= 6e-3
    assert abs(np.diff(a, axis=0)).max() <= 80e-3 * 1.01 and abs(v[200]).max() > 0.5

    # Nothing is left of a trajectory that has been run to its end.
    rest = {"start_velocity": np.zeros(3), "start_acceleration": np.zeros(3)}
    assert plan(ARM, GOAL + 0.05 * np.sign(q[-1] - q[-50]), START, BODY, ball, initial=motion, **rest, **limits).success
    np.testing.assert_allclose([q[-1], v[-1]], [GOAL, [0, 0, 0]], atol=1e-5)


@pytest.mark.slow
def test_the_verdict_on_moving_obstacles_finds_what_happens_between_samples():
    """A fast speck, or the tip of a spinning bar, crosses the tool's way at about the time that the tool does."""
    rng = np.random.default_rng(0)
    move = Trajectory.line(START, GOAL).timed(2.0, 5.0)
    t = np.linspace(0, float(move.duration), 100_001)
    path = np.pad(tool(move.sample(t).q), ((0, 0), (0, 1)))
    when = rng.uniform(0.3, 1.0, 16)
    there = path[np.searchsorted(t, when + rng.uniform(-0.06, 0.06, 16))]
    times, lift = when[:, None] + [-0.1, 0.1], np.array([[0, 0, -2.0], [0, 0, 2.0]])
    turns = jk.rotations.exp(np.array([[0, -1.5, 0], [0, 1.5, 0]]))
    centres = there[:, None] - [1, 0, 0] + 0 * lift
    share = np.clip((t - times[:, :1]) / 0.2, 0, 1)[..., None]
    angle = 3 * share - 1.5
    cases = [
        (
            Moving(collision.sphere(0.001), times, there[:, None] + lift),
            there[:, None] + lift[0] + share * (lift[1] - lift[0]),
        ),
        (
            Moving(collision.sphere(0.001, [1, 0, 0]), times, centres, turns),
            centres[:, :1] + np.concatenate([np.cos(angle), 0 * angle, -np.sin(angle)], -1),
        ),
    ]
    for obstacle, speck in cases:
        truth = np.linalg.norm(speck - path, axis=-1).min(1) - 0.041
        verdict = verify(ARM, move, BODY, obstacle)
        assert 2 < (truth > 0).sum() < 14 and (np.asarray(verdict.success) == (truth > 0)).all()
        np.testing.assert_allclose(verdict.clearance, truth, atol=6e-4)


@pytest.mark.slow
def test_following_spends_redundancy_before_a_limit_is_in_the_way():
    """Moving as little as it can at each step, the arm runs into its limits at 57% of the way."""
    limits, start, end = np.array([2.0, 1.5, 1.8]), np.array([-1.9, 0.2, 1.3]), np.array([-0.4, -0.62])
    arm, line = ARM.with_limits(-limits, limits), np.linspace(tool(start), end, 129)
    greedy = [start]
    for target in line[1:]:
        greedy.append(jk.solve(arm, jk.Reach("tool", pos=[*target, 0]), greedy[-1], restarts=0).q)
    assert abs(tool(greedy) - line).max() > 2e-3 or abs(np.diff(greedy, axis=0)).max() > 0.2
    result = follow(arm, start, jk.Reach("tool", pos=np.pad(line[[0, -1]], ((0, 0), (0, 1)))))
    q = np.asarray(result.trajectory.path(np.linspace(0, 1, 129)))
    assert result.success and (abs(q) <= limits).all() and abs(np.diff(q, axis=0)).max() < 0.1
    np.testing.assert_allclose(tool(q), line, atol=1e-4)
