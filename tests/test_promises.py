"""Programs keep working, and stored files keep opening. Never write the samples in `data/stored` anew."""

import numpy as np
import pytest
import surface
from rigs_on_file import DATA

import jaxik as jk
from jaxik import cli, collision

STORED = DATA / "stored"
ARM = jk.Model.from_dh(a=[0.4, 0.3, 0.2], alpha=0, d=0, lower=-2.8, upper=2.8)


def test_all_that_was_offered_still_is():
    assert not surface.broken(surface.pinned(), surface.current())


def test_all_that_is_offered_is_pinned():
    assert surface.current() == surface.pinned(), "make it private, or pin it with  python tests/surface.py"


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("a b=1 * c=2 d=3", True),
        ("a b=1 d=3 * c=2", True),
        ("a b=1 c=2", True),
        ("a b=1", False),
        ("a b=0 * c=2", False),
        ("a d=3 b=1 * c=2", False),
        ("a * b=1 c=2", False),
        ("a b=1 * c=2 d", False),
    ],
)
def test_a_break_is_told_from_an_addition(new, kept):
    assert surface.keeps(["a", "b=1", "*", "c=2"], new.split()) == kept


def tasks_at(time):
    pos = np.stack([0.6 + 0 * time, 0.3 * time - 0.1, 0 * time], -1)
    return [jk.Reach("tool", pos), jk.Posture(np.array([-0.5, 1.0, 0.5]))]


def test_tracker_states_of_version_1_run_on():
    """The sample is a run of 20 steps of 0.01 s towards `tasks_at`, which it had not yet caught up with."""
    states = jk.load_state(STORED / "tracker_state_1.npz")
    tracker = jk.Tracker(ARM, feedback=5.0, max_acceleration=50.0, reiterate="never")
    resumed, info = tracker.run(states[9], tasks_at(np.arange(11, 21) / 100), 0.01)
    assert states.shape == (20,) and not info.held.any()
    np.testing.assert_allclose(resumed.q, states.q[10:], atol=1e-3)


def test_a_set_up_of_version_1_opens_whole():
    setup = jk.load_setup(STORED / "setup_1.toml")
    model, tasks = setup.model, setup.tasks
    kinds = jk.Reach, jk.Align, jk.LookAt, jk.Pole, jk.Distance, jk.CenterOfMass, jk.JointTarget, jk.Posture
    assert tuple(map(type, tasks.values())) == kinds and setup.solver == {"restarts": 8, "seed": 1}
    assert (tasks["draw"].frame, tasks["draw"].tolerance, tasks["apart"].mode) == ("pen", (0.001, 0.01), "outside")
    assert (tasks["elbow"].frame, tasks["elbow"].tip, tasks["rest"].priority) == ("left_upper_arm", "pen", 0)
    hip = next(link.joint for link in model.links if link.joint and link.joint.name == "left_hip_yaw")
    assert hip.lower + hip.upper + hip.max_velocity + hip.mobility + hip.home == (-1, 1, 3, 0.5, 0.1)
    np.testing.assert_allclose(model.geometry[model.frames.index("pen")].pos, [0, 0, -0.1])
    assert (setup.tracker.feedback, setup.tracker.reiterate, setup.feet.sole_offset) == (10, "never", 0.01)


def test_result_tables_keep_their_columns(tmp_path):
    jk.save(ARM, tmp_path / "arm.urdf")
    command = ["solve", str(tmp_path / "arm.urdf"), "--frame", "tool", "--targets", str(STORED / "goals.csv")]
    for name in "joints.csv", "joints.npy":
        assert cli.main([*command, "--start", "0.1", "0.2", "0.3", "-o", str(tmp_path / name)]) == 1
    now, then = (np.genfromtxt(x / "joints.csv", None, delimiter=",", names=True) for x in (tmp_path, STORED))
    assert now.dtype.names == then.dtype.names and (now[["name", "status"]] == then[["name", "status"]]).all()
    np.testing.assert_allclose(np.load(tmp_path / "joints.npy"), np.load(STORED / "joints.npy"), atol=2e-2)


def snake_tracker():
    """A tracker, and its tasks at any times, for a body of 78 pairs."""
    snake = jk.Model.from_dh(a=[0.1] * 13, alpha=0, d=0)
    body = collision.Body.from_shapes(
        snake, {f"link{i + 1}": [jk.Shape("sphere", [0.02])] for i in range(13)}, ignore=[]
    )

    def tasks(t):
        goal = jk.Reach("tool", pos=np.stack([1 + 0 * t, 0.6 - t, 0 * t], -1))
        return [collision.Avoid(body, collision.sphere(0.1, [0, 2, 0])), goal]

    return jk.Tracker(snake, feedback=5.0, reiterate="never"), tasks


@pytest.mark.slow
def test_a_stored_state_with_a_row_for_each_of_many_pairs_runs_on():
    states = jk.load_state(STORED / "tracker_state_1_pairs.npz")
    tracker, tasks = snake_tracker()
    assert tracker.init(states.q[9], tasks(np.zeros(()))).memory.size < states.memory[9].size
    resumed, info = tracker.run(states[9], tasks(np.arange(11, 21) / 100), 0.01)
    assert not info.held.any()
    np.testing.assert_allclose(resumed.q, states.q[10:], atol=2e-4)
