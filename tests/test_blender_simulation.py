"""Every simulation run recorded from Blender meets what tests/data/blender/README.md asks of it.

The measures are taken from the replay's printed form with SciPy's rotations, so they share no code with jaxik.
"""

import itertools
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from test_blender_animation import FOLDER, local_turns, offset, turn

from judges import blender

RUNS = {
    f"{path.stem}/{run['name']}": run
    for path in sorted(FOLDER.glob("*.json"))
    for run in json.loads(path.read_text())["runs"]
    if run["solver"]["mode"] == "SIMULATION"
}
TESTED = set()


def named(*prefixes, compare="measure"):
    names = [name for name, run in RUNS.items() if run["compare"] == compare and name.startswith(prefixes)]
    assert names
    TESTED.update(names)
    return pytest.mark.parametrize("name", names)


def played(name, **solver):
    """Our frames, and the distance to the target in each."""
    run = RUNS[name] | {"solver": RUNS[name]["solver"] | solver}
    frames = blender.replay(run)
    return frames, np.array([np.linalg.norm(offset(run, frame, k)) for k, frame in enumerate(frames)])


def recorded(name, measure="target_distance"):
    return np.array([frame[measure][0] for frame in RUNS[name]["frames"]])


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@named("distance")
def test_a_distance_is_met_and_no_more(name):
    run, (frames, e) = RUNS[name], played(name)
    (c,) = run["constraints"]
    if name.endswith("already"):
        assert max(abs(local_turns(run, frame)).max() for frame in frames) < 1e-5
        return
    excess = e[-1] - c["distance"]
    assert {"inside": excess, "outside": -excess, "surface": abs(excess)}[c["mode"]] < 1e-3
    assert e[-1] == pytest.approx(c["distance"], rel=0.05)


@named("sim_step/decay")
def test_the_error_decays_at_the_feedback_rate(name):
    feedback, e = RUNS[name]["solver"]["feedback"], played(name)[1]
    if feedback > 1:
        assert np.log(e[0] / e[4]) * 24 / 4 == pytest.approx(feedback, rel=0.02)
    else:
        assert np.ptp(e) < 0.01 * e[0]


@named("sim_reiteration")
def test_reiteration_converges_when_it_should(name):
    precision, e = RUNS[name]["solver"]["precision"], played(name)[1]
    if "never" in name:
        assert e[0] > 0.1 and e[-1] < (0.1 if name.endswith("slow") else 0.005)
    elif name.endswith("initial_slow"):
        assert e[0] < precision and e.max() > 0.1
    else:
        assert e.max() < precision


@named("sim_circle", "sim_step", compare="baseline")
def test_tracks_at_least_as_closely(name):
    (frames, e), theirs = played(name), recorded(name)
    assert rms(e) <= rms(theirs) / (30 if name == "sim_circle/feedback_20" else 1) and e.max() <= theirs.max()
    if goals := RUNS[name]["constraints"][0]["target_quat"]:
        angles = (turn(goals).inv() * turn([frame["quat"][-1] for frame in frames])).magnitude()
        theirs = recorded(name, "target_angle")
        assert rms(angles) <= rms(theirs) and angles.max() <= theirs.max()


@named("sim_max_velocity", compare="baseline")
def test_the_speed_limit_holds(name):
    run = RUNS[name]
    turns = [Rotation.from_rotvec(local_turns(run, frame)) for frame in played(name)[0]]
    speeds = np.array([(a.inv() * b).magnitude() for a, b in itertools.pairwise(turns)]) * 24
    allowed = run["solver"]["velocity_max"] * np.sqrt([3 - sum(bone["lock"]) for bone in run["bones"]])
    assert (speeds <= allowed * 1.001).all() and speeds.max() > 0.99


@named("sim_max_velocity", compare="baseline")
def test_lags_no_more_at_blenders_own_peak_speed(name):
    peak = max(frame["peak_joint_speed"] or 0 for frame in RUNS[name]["frames"])
    assert rms(played(name, velocity_max=peak)[1]) <= rms(recorded(name))


def test_every_run_has_its_test():
    assert set(RUNS) == TESTED
