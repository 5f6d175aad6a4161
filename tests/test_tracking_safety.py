"""`Avoid` as a hard limit of the tracker, by closed forms and by coal."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rigs_on_file import DATA

import jaxik as jk
from jaxik import collision
from jaxik.collision import sweeps
from judges import safety
from judges.trees import random_tree

# A ball of 1 cm whose configuration is its position.
GANTRY = jk.Model.from_links(
    [
        jk.Link("rail", None, jk.Joint("x", "prismatic", (1, 0, 0), lower=-2, upper=2)),
        jk.Link("tool", "rail", jk.Joint("y", "prismatic", (0, 1, 0), lower=-2, upper=2)),
    ]
)
BALL = collision.Body.from_shapes(GANTRY, {"tool": [jk.Shape("sphere", [0.01])]})
BRAKING = jk.Tracker(GANTRY, max_acceleration=5.0, reiterate="never")
DT = 0.02


def along(q, parts=20):
    """The configurations (..., nq) at the steps of a run and between them."""
    return np.linspace(q[:-1], q[1:], parts)


def wall(x):
    """A plate of 2 mm whose near side is at `x`."""
    return collision.box([0.002, 9, 9], np.multiply.outer(np.add(x, 0.001), [1, 0, 0]))


def run(tracker, q0, goal, scenes, velocity=None, frames=100, **options):
    """Three runs towards still goals. `scenes(time)` has the obstacles."""
    times = DT * np.arange(frames + 1)[:, None]

    def tasks(time):
        return [jk.Reach("tool", goal), collision.Avoid(BALL, scenes(time), 0.02, **options)]

    state = tracker.init(q0, tasks(times[0]), velocity=np.zeros((3, 2)) if velocity is None else velocity)
    states, info = tracker.run(state, tasks(times[1:]), DT)
    return np.concatenate([state.q[None], states.q]), np.asarray(states.velocity), info


def test_a_ur5_brakes_for_a_ball_and_slides_round_it():
    arm, centre = jk.robots.ur5(), [0.452, 0.0386, 0.3104]
    body = collision.Body.from_shapes(arm, {"tool0": [jk.Shape("sphere", [0.05])]})
    tasks = [jk.Reach("tool0", [0.4195, 0.4193, 0.3004]), collision.Avoid(body, collision.sphere(0.1, centre), 0.02)]
    tracker = jk.Tracker(arm, max_acceleration=10.0, reiterate="never")
    states, info = tracker.run(tracker.init([-0.8, -1.3, 1.6, -1.87, -1.57, 0], tasks), tasks, np.full(250, DT))
    clearance = np.linalg.norm(jk.fk(arm, along(states.q), "tool0").pos - np.array([[centre]]), axis=-1) - 0.15
    assert 0.02 <= clearance.min() < 0.021 and not info.unsafe.any() and info.on_target[-1]
    assert abs(np.diff(states.velocity, axis=0)).max() <= 10.001 * DT
    np.testing.assert_allclose(info.clearance[1:], clearance[-1], atol=1e-6)


@pytest.mark.slow
def test_a_step_does_not_tunnel_through_a_plate_unless_avoid_is_soft():
    tracker = jk.Tracker(GANTRY, feedback=1e3, reiterate="never")
    options = {"weight": np.array([1.0, 1, 0]), "tolerance": np.array([1e-4, np.inf, 1e-4])}
    q, _, info = run(tracker, np.zeros(2), [0.9, 0.3, 0], lambda t: wall(0.4 + 0 * t), frames=10, **options)
    assert q[:, 0, 0].max() <= 0.37 and q[-1, 0] == pytest.approx([0.37, 0.3], abs=1e-3) and info.limited[0, 0]
    assert q[-1, 1:, 0] == pytest.approx(0.9, abs=1e-3) and not info.unsafe.any()
    assert info.clearance[-1] == pytest.approx([0.02, 0.488, np.inf], abs=1e-3)


@pytest.mark.slow
def test_info_says_when_the_margin_cannot_be_kept():
    """At 5 m/s^2, a stop from 1.8 m/s takes 32 cm of the 37 there are, and one from 2.1 m/s takes 44."""
    q0, velocity = [[0, 0], [0, 0], [0.385, 0]], [[1.8, 0], [2.1, 0], [0, 0]]
    q, speed, info = run(
        BRAKING, q0, [0.9, 0, 0], lambda t: collision.plane([-1, 0, 0], [0.4, 0, 0] + 0 * t[..., None]), velocity
    )
    assert info.unsafe[0].tolist() == [False, True, True] and not info.unsafe[:, 0].any() and not info.unsafe[-1].any()
    assert q[:, 0, 0].max() <= 0.37 < q[:, 1, 0].max() < 0.442 and q[:, 2, 0].max() <= 0.385 + 1e-6
    assert (info.unsafe >= (q[1:, :, 0] > 0.37)).all() and (info.status[info.unsafe] != jk.Status.SUCCESS).all()
    assert abs(np.diff(speed, axis=0)).max() <= 5.001 * DT
    np.testing.assert_allclose(info.clearance, 0.39 - q[1:, :, 0], atol=1e-6)


def test_backs_away_in_time_from_what_approaches():
    """The last wall would need 90 cm to be outrun."""
    speeds = np.array([0.2, 0.9, 3.0])

    def scenes(time):
        return collision.plane([-1, 0, 0], np.multiply.outer(np.maximum(0.4 - speeds * time, -1), [1, 0, 0]))

    q, speed, info = run(BRAKING, np.zeros((3, 2)), [0, 0, 0], scenes, frames=60)
    gaps = np.maximum(0.4 - speeds * DT * np.arange(61)[:, None], -1) - q[..., 0] - 0.01
    assert gaps[:, :2].min() >= 0.02 and gaps[-1, :2].max() < 0.2 and not info.unsafe[:, :2].any()
    assert 0 < info.unsafe[:, 2].argmax() < (gaps[1:, 2] < 0.02).argmax()  # the warning comes first
    assert abs(np.diff(speed, axis=0)).max() <= 5.001 * DT


def test_an_avoid_with_nothing_to_check_holds_nothing_back():
    tasks = [jk.Reach("tool", [0.9, 0, 0]), collision.Avoid(BALL.ignoring(("tool", None)), wall(0.4), 0.02)]
    tracker = jk.Tracker(GANTRY)
    _, info = tracker.step(tracker.init(np.zeros(2), tasks), tasks, DT)
    assert info.status == jk.Status.SUCCESS and info.clearance == np.inf and jk.solve(GANTRY, tasks).success


def test_a_state_of_version_1_with_avoid_runs_on():
    """The sample is 10 steps from the origin towards this goal, by a version that kept no distances in its state."""
    tasks = [jk.Reach("tool", [0.9, 0, 0]), collision.Avoid(BALL, wall(0.4), 0.02)]
    states, info = BRAKING.run(jk.load_state(DATA / "stored/tracker_state_1_avoid.npz"), tasks, np.full(60, DT))
    assert 0.369 < states.q[:, 0].max() <= 0.37 and not info.unsafe.any() and not info.held.any()


@pytest.mark.slow
def test_derivatives_through_the_guard_match_finite_differences(x64):
    def loss(x):
        tracker = jk.Tracker(GANTRY, max_acceleration=x[0], reiterate="never")
        ball = collision.sphere(0.1, jnp.stack([x[1], 0.03, 0]))
        tasks = [jk.Reach("tool", [0.9, 0, 0]), collision.Avoid(BALL, ball, x[2])]
        states, info = tracker.run(tracker.init(np.zeros(2), tasks, velocity=[1.0, 0.27]), tasks, np.full(10, DT))
        return states.q.sum() + info.clearance.sum()

    x, both = np.array([5.0, 0.3, 0.02]), jax.jit(jax.value_and_grad(loss))
    expected = [(both(x + step)[0] - both(x - step)[0]) / 2e-7 for step in 1e-7 * np.eye(3)]
    assert abs(np.array(expected)).min() > 1e-4
    np.testing.assert_allclose(both(x)[1], expected, rtol=1e-3)


@pytest.mark.slow
def test_random_runs_keep_their_margin_by_coal():
    arm = jk.robots.ur5()
    body = collision.Body.from_model(arm)
    runs = safety.random_runs(arm, body, "tool0", 40, 60, seed=5)
    tracker = jk.Tracker(arm, feedback=runs.feedback, max_acceleration=runs.acceleration, reiterate="never")
    avoid = collision.Avoid(body, runs.obstacles.scene(), runs.margin)
    state = tracker.init(runs.q0, [jk.Reach("tool0", runs.goals[0]), avoid])
    states, info = tracker.run(state, [jk.Reach("tool0", runs.goals), avoid], runs.dt)
    spare = safety.clearances(arm, body, runs.obstacles, np.concatenate([runs.q0[None], states.q]), 2) - runs.margin
    assert spare.min() >= 0 and np.median(spare) < 1e-3 and not info.unsafe.any()


@pytest.mark.slow
def test_a_snake_of_boxes_that_coils_up_keeps_its_margin_and_comes_to_rest():
    """Its 78 pairs share rows, and the flat sides of its links lie against one another."""
    rng, names = np.random.default_rng(0), [f"link{i}" for i in range(14)]
    shapes = [jk.Shape("box", [0.04, 0.04, 0.06], [0, 0, 0.05])]
    links = [
        jk.Link(name, parent, jk.Joint(name, axis=np.eye(3)[i % 2], lower=-1.2, upper=1.2), [0, 0, 0.1], shapes=shapes)
        for i, (name, parent) in enumerate(zip(names, [None, *names], strict=False))
    ]
    snake = jk.Model.from_links(links)
    body = collision.Body.from_model(snake, ignore=list(itertools.pairwise(names)))
    inside = jk.Reach("link13", rng.normal([0, 0, 0.05], 0.005, (16, 3)), relative_to="link2")
    tasks = [inside, collision.Avoid(body, margin=0.005)]
    tracker = jk.Tracker(snake, feedback=30.0, max_velocity=5.0, reiterate="never")
    start = tracker.init(rng.uniform(0, 0.4, (16, 14)), tasks)
    states, info = tracker.run(start, [jk.Reach("link13", inside.pos[None], relative_to="link2"), tasks[1]], [DT] * 100)
    clearance = collision.clearance(snake, along(np.concatenate([start.q[None], states.q])), body, cutoff=0.01)
    assert clearance.min() >= 0.005 and (info.clearance[-1] < 0.006).all() and not info.unsafe.any()
    assert np.median(abs(states.velocity[-10:]).max((0, 2))) < 0.05


def test_no_distance_changes_faster_or_bends_more_than_its_bounds(x64):
    """On a tree with every kind of joint, past a ball that is small enough to bend the distances sharply."""
    rng, model = np.random.default_rng(0), random_tree(3, ("free", "revolute", "ball", "swing", "prismatic", "planar"))
    shapes = {frame: [jk.Shape("sphere", [0.02], rng.uniform(-0.2, 0.2, 3))] for frame in model.frames[-4:]}
    body, scene = collision.Body.from_shapes(model, shapes, ignore=[]), collision.Scene.of(collision.sphere(0.01))
    q = np.asarray(jk.sample(model, jax.random.key(0), (300,)))
    way = rng.normal(size=(300, model.nv)) * (rng.random((300, model.nv)) < 0.15)
    places = np.linspace(0, 1, 101)[:, None, None]
    found = np.asarray(collision.distances(model, jk.integrate(model, q, places * way), body, scene))
    motion = jax.jit(jax.vmap(lambda *x: sweeps.straight_motion(model, body, scene, *x)))(q, way, found.min(0))
    slopes = abs(np.diff(found, axis=0)).max(0) * 100 - 1e-10
    bends = np.diff(found, 2, axis=0).max(0) * 100**2 - 1e-8
    assert 0.5 < (slopes / motion.speed).max() <= 1 and 0.5 < (bends / motion.bend).max() <= 1.001
