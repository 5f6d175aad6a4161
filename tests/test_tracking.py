"""The tracker on an arm: decay, feed-forward, commands, priorities, runs, bad input and saved states."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik import collision

ARM, TOOL = jk.robots.panda(), "panda_hand_tcp"
Q0 = ARM.configuration(dict(zip(ARM.joints, [0, -0.3, 0, -2, 0, 1.8, 0.8], strict=False)))
START = jax.tree.map(np.asarray, jk.fk(ARM, Q0, TOOL))
PLANAR = jk.Model.from_dh(a=[1.0, 0.8], alpha=0, d=0)
FRAMES, DT = 48, 0.01
TIMES = DT * np.arange(1, FRAMES + 1)
TWIST = np.array([0.1, 0.2, -0.1, 0.3, 0.0, -0.4])


def tracker(model=ARM, **settings):
    return jk.Tracker(model, **{"reiterate": "never"} | settings)


def gliding(times):
    """The poses that `TWIST` leads to."""
    turns = Rotation.from_rotvec(np.outer(times, TWIST[3:])) * Rotation.from_quat(START.quat, scalar_first=True)
    return jk.Pose(START.pos + np.outer(times, TWIST[:3]), turns.as_quat(scalar_first=True))


def follow(goals, dt=DT, first=START, reset=False, **settings):
    """A run along `goals` (FRAMES,). All such runs share one compiled program."""
    arm = tracker(**settings)
    state = arm.init(Q0, jk.Reach(TOOL, pose=first))
    return arm.run(state, jk.Reach(TOOL, pose=goals), np.full(FRAMES, dt), reset=np.full(FRAMES, reset))


def still(pose):
    return pose[None][np.zeros(FRAMES, int)]


def tip(q):
    """The planar arm's tool, in closed form."""
    angles = np.cumsum(np.asarray(q, float), -1)
    return np.stack([np.cos(angles) @ [1, 0.8], np.sin(angles) @ [1, 0.8], 0 * angles[..., 0]], -1)


@pytest.mark.parametrize("hertz", [24, 1000])
@pytest.mark.parametrize("feedback", [1.0, 5.0, 20.0, 100.0])
def test_the_error_decays_at_the_feedback_rate(feedback, hertz):
    goal = gliding([0.02])[0]
    states, info = follow(still(goal), 1 / hertz, goal, feedback=feedback)
    steps = int(np.clip(3 * hertz / feedback, 1, FRAMES))
    distance = np.linalg.norm(jk.fk(ARM, states.q[steps - 1], TOOL).pos - goal.pos)
    rates = np.log(0.02 * np.linalg.norm(TWIST.reshape(2, 3), axis=-1) / [distance, info.errors[steps - 1, 0, 1]])
    assert not info.limited.any()
    np.testing.assert_allclose(rates * hertz / steps, feedback, rtol=0.02)


def test_any_gain_is_stable_and_zero_opens_the_loop():
    goal = gliding([0.1])[0]
    assert follow(still(goal), 1 / 24, goal, feedback=np.inf)[1].on_target.all()
    np.testing.assert_allclose(follow(still(goal), 1 / 24, goal, feedback=0.0)[0].q[-1], Q0, atol=1e-5)


def test_estimated_feed_forward_follows_without_feedback_at_uneven_steps():
    dt = np.random.default_rng(0).uniform(0.001, 0.03, FRAMES)
    goals = gliding(np.cumsum(dt))
    states, info = follow(goals, dt, feedback=0.0)
    assert (info.status == jk.Status.SUCCESS).all()
    np.testing.assert_allclose(jk.fk(ARM, states.q, TOOL).matrix(), goals.matrix(), atol=1e-4)
    np.testing.assert_allclose(np.diff(states.q, axis=0), states.velocity[1:] * dt[1:, None], atol=1e-6)


def test_a_reset_keeps_a_new_goal_from_being_read_as_a_velocity():
    goal = gliding([0.02])[0]
    leap, eased = (follow(still(goal), reset=(np.arange(FRAMES) == 0) & reset)[1] for reset in (False, True))
    assert leap.on_target[0]
    assert eased.errors[0, 0, 1] == pytest.approx(0.02 * 0.5 * np.exp(-20 * DT), rel=1e-2)


def test_bad_frames_hold_the_pose_and_leave_no_trace():
    goals, dt = gliding(TIMES), np.full(FRAMES, DT)
    goals.pos[10, 1], goals.pos[15, 0], goals.quat[20], dt[25], dt[30], dt[35] = np.nan, np.inf, 0, 0, -DT, np.nan
    states, info = follow(goals, dt)
    bad = np.isin(range(FRAMES), [10, 15, 20, 25, 30, 35])
    np.testing.assert_array_equal(info.status, np.where(bad, jk.Status.INVALID, jk.Status.SUCCESS))
    np.testing.assert_array_equal(states.q[bad], states.q[np.roll(bad, -1)])
    assert not states.velocity[10].any() and np.isfinite(states.velocity).all()


def test_automatic_substeps_stay_between_their_bounds():
    dt = np.geomspace(1e-3, 0.5, FRAMES)
    calm, busy = (follow(goals, dt)[1].substeps for goals in (still(START), gliding(np.arange(FRAMES) % 2)))
    np.testing.assert_array_equal(calm, np.ceil(dt / 0.06))
    assert (busy >= calm).all() and (busy > calm).any() and ((dt / busy >= 0.01) | (busy == 1)).all()


def test_a_run_resumes_exactly_from_any_saved_state(tmp_path):
    goals, arm = gliding(np.arange(1, 2 * FRAMES) * DT / 2), tracker()
    states, _ = follow(goals[:FRAMES])
    jk.save_state(states, tmp_path / "cache.npz")
    loaded = jk.load_state(tmp_path / "cache.npz")
    for k in 0, 17, FRAMES - 2:
        tasks = jk.Reach(TOOL, pose=goals[k + 1 : k + 1 + FRAMES])
        resumed, _ = arm.run(loaded[k], tasks, np.full(FRAMES, DT), reset=np.zeros(FRAMES, bool))
        jax.tree.map(np.testing.assert_array_equal, resumed[: FRAMES - k - 1], states[k + 1 :])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"jaxik_tracker_state": 2}, "format version 2"),
        ({"q": np.array([print])}, "no whole tracker state"),
        ({"q": np.zeros((3, 2))}, "do not fit"),
        (None, "no whole tracker state"),
    ],
)
def test_other_files_are_refused(tmp_path, changes, message):
    path = tmp_path / "state.npz"
    jk.save_state(jk.TrackerState(np.zeros(2), np.zeros(2), np.zeros(9)), path)
    if changes is None:
        path.write_bytes(path.read_bytes()[:-40])
    else:
        with np.load(path) as saved:
            arrays = dict(saved) | changes
        np.savez(path, **arrays)
    with pytest.raises(jk.FileError, match=message):
        jk.load_state(path)


def test_a_disturbance_is_removed_by_feedback_not_fed_forward():
    arm, tasks = tracker(), jk.Reach(TOOL, pose=still(START))
    state = arm.init(Q0, jk.Reach(TOOL, pose=START))
    pushed = dataclasses.replace(state, q=state.q.at[0].add(0.01))
    info = arm.run(pushed, tasks, np.full(FRAMES, DT), reset=np.zeros(FRAMES, bool))[1]
    np.testing.assert_allclose(info.errors[:10, 0, 1], 0.01 * np.exp(-20 * TIMES[:10]), rtol=1e-2)


def test_without_an_estimate_only_a_given_velocity_is_fed_forward():
    arm, given = tracker(feedforward=False), np.stack([TWIST, 0 * TWIST])
    state = arm.init(Q0, jk.Reach(TOOL, pose=START))
    info = arm.run(state, jk.Reach(TOOL, pose=gliding(TIMES)[:, None]), DT, velocities=given[None])[1]
    assert info.on_target[:, 0].all()
    lag = np.linalg.norm(TWIST.reshape(2, 3), axis=-1) * DT / np.expm1(20 * DT)
    np.testing.assert_allclose(info.errors[-1, 1, 0], lag, rtol=1e-2)


def test_a_moving_base_is_fed_forward():
    q0, arm = np.array([0.3, 1.5]), tracker(PLANAR, feedback=0.0)
    turns = Rotation.from_rotvec(np.outer(TIMES, [0, 0, 1]))
    base, task = jk.Pose(np.outer(TIMES, [0.3, -0.2, 0]), turns.as_quat(scalar_first=True)), jk.Reach("tool", tip(q0))
    states, _ = arm.run(arm.init(q0, task), task, DT, base=base)
    assert abs(base.pos + turns.apply(tip(states.q)) - tip(q0)).max() < 1e-4 and abs(states.q[-1] - q0).max() > 0.2


def test_velocity_commands_need_no_goal():
    arm = tracker(feedback=0.0)
    task = jk.Velocity(TOOL, TWIST[:3], TWIST[3:], axes="frame")
    states, info = arm.run(arm.init(Q0, task), task, np.full(FRAMES, DT))
    generator = np.zeros((4, 4))
    generator[:3, :3], generator[:3, 3] = np.cross(np.eye(3), TWIST[3:]), TWIST[:3]
    screw = jax.scipy.linalg.expm(generator * TIMES[-1])
    np.testing.assert_allclose(jk.fk(ARM, states.q[-1], TOOL).matrix(), START.matrix() @ np.array(screw), atol=1e-4)
    assert info.on_target.all()
    with pytest.raises(jk.JaxikError, match="pass it to a Tracker"):
        jk.solve(ARM, task)


def test_a_joint_command_is_served_before_a_lower_one():
    arm, q0 = tracker(PLANAR), np.array([0.3, 1.5])
    tasks = [jk.JointVelocity([0.5, 9.0], joints="joint1"), jk.Velocity("tool", angular=[0, 0, 0.2], priority=1)]
    states, _ = arm.run(arm.init(q0, tasks), tasks, np.full(FRAMES, DT))
    np.testing.assert_allclose(states.velocity, np.tile([0.5, -0.3], (FRAMES, 1)), atol=1e-3)


def test_settles_where_solve_does_and_a_lower_priority_never_disturbs():
    def tasks(pos):
        return [jk.Reach(TOOL, pos), jk.Reach(TOOL, pos + np.array([0, 0.05, 0]), weight=0.5), jk.Posture(Q0 + 0.3)]

    arm, goals = tracker(), START.pos + np.outer(np.minimum(np.arange(300), 60), [0.001, 0.002, 0])
    states, _ = arm.run(arm.init(Q0, tasks(goals[0])), tasks(goals), DT)
    # Weights of 1 and 0.5 split the gap 1 : 4.
    expected = goals + np.outer(-np.expm1(-20 * DT * np.arange(1, 301)), [0, 0.01, 0])
    np.testing.assert_allclose(jk.fk(ARM, states.q, TOOL).pos, expected, atol=2e-4)
    jacobian = np.asarray(jk.jacobian(ARM, states.q[-1], TOOL)[:3, :7], float)
    pull = (Q0 + 0.3 - states.q[-1])[:7]
    assert abs(pull - np.linalg.pinv(jacobian) @ jacobian @ pull).max() < 5e-3


def test_reiteration_alone_breaks_the_rate_limits_and_says_so():
    arm, goals = jk.Tracker(PLANAR, max_velocity=1.0), np.array([[0.2, 1.0, 0], [1.2, 0, 0], [1.2, 0, 0]])
    # The second robot starts straight, with its target on its own axis.
    state = arm.init([[0.3, 1.5], [0, 0]], jk.Reach("tool", goals[:2]))
    states, info = arm.run(state, jk.Reach("tool", np.stack([goals[:2], goals[1:]])), DT)
    np.testing.assert_allclose(tip(states.q[0]), goals[:2], atol=1e-4)
    assert info.reiterated.tolist() == info.exceeded.tolist() == [[True, True], [False, False]]
    assert abs(states.q[1] - states.q[0]).max() <= DT and info.limited[1].tolist() == [True, False]


def test_a_reserve_joint_moves_only_while_it_is_needed():
    links = [
        jk.Link("upper", None, jk.Joint("shoulder")),
        jk.Link("lower", "upper", jk.Joint("elbow"), pos=[1, 0, 0]),
        jk.Link("tool", "lower", jk.Joint("stretch", "prismatic", [1, 0, 0], 0, 1, reserve=True), pos=[0.8, 0, 0]),
    ]
    model = jk.Model.from_links(links).with_limits(home=0.0)
    reach = 1.7 - 0.5 * np.cos(np.linspace(0, 2 * np.pi, 400))
    arm, goals = jk.Tracker(model), np.outer(reach, [0.6, 0.8, 0])
    states, info = arm.run(arm.init([0.3, 1.5, 0], jk.Reach("tool", goals[0])), jk.Reach("tool", goals), DT)
    assert info.errors.max() < 1e-3
    assert states.q[:, 2].max() == pytest.approx(0.4, abs=0.02) and states.q[reach < 1.5, 2].max() < 5e-3


def test_a_loop_stays_closed():
    links = [
        jk.Link("ground"),
        jk.Link("crank", "ground", jk.Joint("a")),
        jk.Link("coupler", "crank", jk.Joint("b"), pos=[0, 1, 0]),
        jk.Link("end", "coupler", pos=[2, 0, 0]),
        jk.Link("rocker", "ground", jk.Joint("c"), pos=[2, 0, 0]),
        jk.Link("pin", "rocker", pos=[0, 1, 0]),
    ]
    arm = tracker(jk.Model.from_links(links, loops=[jk.Loop("end", "pin")]), max_velocity=1.0)
    tasks = jk.JointTarget({"a": 3 * TIMES})
    states, _ = arm.run(arm.init(np.zeros(3), jk.JointTarget({"a": 0.0})), tasks, DT)
    np.testing.assert_allclose(states.q, np.outer(TIMES, [1, -1, 1]), atol=1e-4)  # a parallelogram, at full speed


@pytest.mark.slow
def test_slides_round_an_obstacle_that_its_target_passes_through():
    body = collision.Body.from_shapes(PLANAR, {"tool": [jk.Shape("sphere", [0.05])]})
    avoid = collision.Avoid(body, collision.sphere(0.15, pos=[1.1, 0, 0]), 0.02)
    goals = np.linspace([1.2, 0.6, 0], [1.2, -0.6, 0], 200)
    arm = jk.Tracker(PLANAR)
    states, info = arm.run(
        arm.init([0, 1.5], [jk.Reach("tool", goals[0]), avoid]), [jk.Reach("tool", goals), avoid], DT
    )
    clearance = np.linalg.norm(tip(states.q) - [1.1, 0, 0], axis=-1) - 0.2
    assert 0.02 <= clearance.min() < 0.021 and info.errors[:, 0, 0].max() == pytest.approx(0.12, abs=0.01)
    assert info.errors[-1, 0, 0] < 1e-3


@pytest.mark.slow
def test_derivatives_of_a_rollout_match_finite_differences(x64):
    times, geometry = TIMES[:12] * 3, PLANAR.geometry
    path = tip([0.3, 1.5]) + np.outer(np.sin(4 * times), [0.1, 0.2, 0]) + [0.05, 0, 0]
    path[5] = np.nan

    def loss(x):
        shift, feedback, speed, weight, length = x
        model = PLANAR.with_geometry(jk.Pose(geometry.pos * length, geometry.quat))
        arm = tracker(model, feedback=feedback, max_velocity=speed)

        def tasks(pos):
            return [jk.Reach("tool", pos + shift * np.eye(3)[:1]), jk.JointTarget({"joint2": 1.0}, weight=weight)]

        states, _ = arm.run(arm.init([0.3, 1.5], tasks(path[:1]))[0], tasks(path), 0.03)
        return (states.q**2).sum()

    x, run = np.array([0.02, 8.0, 0.7, 0.3, 1.0]), jax.jit(jax.value_and_grad(loss))
    expected = [(run(x + step)[0] - run(x - step)[0]) / 2e-7 for step in 1e-7 * np.eye(5)]
    assert abs(np.array(expected)).min() > 1e-3
    np.testing.assert_allclose(run(x)[1], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feedback": -1}, "feedback must be zero or more"),
        ({"max_velocity": np.ones(3)}, r"shape \(..., 1\)"),
        ({"max_acceleration": {"panda_jiont1": 1}}, 'did you mean "panda_joint1"'),
        ({"substeps": 0}, "substeps must be"),
        ({"min_substep": 0.1}, "the lesser first"),
        ({"reiterate": "alway"}, 'did you mean "always"'),
        ({"damping": "DLS"}, "damping must be"),
        ({"feedforward": TWIST}, "pass them to step"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(jk.JaxikError, match=message):
        jk.Tracker(ARM, **settings)


def test_bad_arguments_are_explained():
    arm, task = tracker(), jk.Reach(TOOL, pose=START)
    state = arm.init(Q0, task)
    mistakes = {
        "made for other tasks": lambda: arm.step(state, jk.Reach(TOOL, START.pos), DT),
        "state must be a TrackerState": lambda: arm.step(Q0, task, DT),
        "was not made for": lambda: tracker(PLANAR).step(state, task, DT),
        r"must have shape \(..., 6\)": lambda: arm.step(state, task, DT, velocities=TWIST[:3]),
        "for each of the 1 tasks": lambda: arm.step(state, [task], DT, velocities=TWIST),
        "there is none": lambda: arm.run(state, task, DT),
        "3 and 48 frames": lambda: arm.run(state, jk.Reach(TOOL, pose=gliding(TIMES)), np.full(3, DT)),
        "not a tuple": lambda: tuple(state),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((jk.JaxikError, TypeError), match=message):
            mistake()


def test_numeric_settings_are_data():
    arm = jk.Model.from_dh([0.4, 0.3], 0, 0)
    other = jk.Tracker(arm, feedback=3.0, min_substep=0.002, max_substep=0.1, precision=1e-3, iterations=7)
    assert jax.tree.structure(other) == jax.tree.structure(jk.Tracker(arm))
