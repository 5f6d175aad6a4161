"""Every animation run recorded from Blender meets what tests/data/blender/README.md asks of it.

The measures are taken from the replay's printed form with SciPy's rotations, so they share no code with jaxik.
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from judges import blender

FOLDER = Path(__file__).parent / "data" / "blender"
RUNS = {
    f"{path.stem}/{run['name']}": run
    for path in sorted(FOLDER.glob("*.json"))
    for run in json.loads(path.read_text())["runs"]
    if run["solver"]["mode"] == "ANIMATION"
}


def named(*prefixes, compare="measure"):
    names = [name for name, run in RUNS.items() if run["compare"] == compare and name.startswith(prefixes or "")]
    assert names
    return pytest.mark.parametrize("name", names)


def frames(name):
    """The run, and for each frame its number, our pose and Blender's."""
    run = RUNS[name]
    pairs = zip(blender.replay(run), run["frames"], strict=True)
    return run, [(k, ours, theirs) for k, (ours, theirs) in enumerate(pairs)]


def turn(quat):
    return Rotation.from_quat(quat, scalar_first=True)


def local_turns(run, frame):
    """Each bone's rotation vector from rest."""
    bones = zip(run["bones"], frame["quat"], strict=True)
    moved = {None: Rotation.identity()} | {b["name"]: turn(quat) * turn(b["rest_quat"]).inv() for b, quat in bones}
    return np.array(
        [
            ((moved[bone["parent"]] * turn(bone["rest_quat"])).inv() * turn(quat)).as_rotvec()
            for bone, quat in zip(run["bones"], frame["quat"], strict=True)
        ]
    )


def lengths(frame):
    return np.linalg.norm(np.subtract(frame["tail"], frame["head"]), axis=-1)


def offset(run, frame, k, constraint=0):
    """The vector from a constraint's effector to its target."""
    c = run["constraints"][constraint]
    assert c["use_tail"]
    return np.subtract(c["target_position"][k], frame["tail"][[b["name"] for b in run["bones"]].index(c["bone"])])


def residual(run, frame, k):
    """The root of the cost, for what the baseline runs use: whole positions, a sphere's surface, and held hinges."""
    rows = []
    for i, c in enumerate(run["constraints"]):
        assert c.get("mode") == "surface" or (all(c["position_axes"]) and not any(c["orientation_axes"]))
        rows.append(c["weight"] * (np.linalg.norm(offset(run, frame, k, i)) - c.get("distance", 0)))
    for bone, vector in zip(run["bones"], local_turns(run, frame), strict=True):
        rows.extend((bone["rotation_weight"] or 0) * (vector - turn(bone["start_quat"]).as_rotvec()))
    return np.linalg.norm(rows)


def assert_same_pose(ours, theirs, tolerance):
    for end in "head", "tail":
        assert np.linalg.norm(np.subtract(ours[end], theirs[end]), axis=-1).max() < tolerance
    assert (turn(ours["quat"]).inv() * turn(theirs["quat"])).magnitude().max() < tolerance


@named(compare="pose")
def test_arrives_at_the_same_pose(name):
    for _, ours, theirs in frames(name)[1]:
        assert_same_pose(ours, theirs, 3e-3 if name == "hinge_reach/dls" else 1e-3)


@named(compare="baseline")
def test_does_at_least_as_well_within_the_limits(name):
    run, poses = frames(name)
    for k, ours, theirs in poses:
        assert residual(run, ours, k) <= residual(run, theirs, k) + 1e-4
        np.testing.assert_allclose(lengths(ours), [bone["length"] for bone in run["bones"]], atol=1e-5)
        for bone, vector in zip(run["bones"], local_turns(run, ours), strict=True):
            assert abs(vector[bone["lock"]]).max(initial=0) < 1e-5
            limited = [(x, *limit) for x, limit in zip(vector, bone["limit"], strict=True) if limit]
            assert all(lower - 1e-5 <= x <= upper + 1e-5 for x, lower, upper in limited)
            if len(limited) == 2:
                assert sum((x / (upper if x > 0 else lower)) ** 2 for x, lower, upper in limited) < 1 + 1e-5
        if name.startswith("pole_target"):
            assert_same_pose(ours, theirs, 1e-3)


@named("copy_pose/x_only")
def test_a_mask_drops_components(name):
    run, poses = frames(name)
    (c,) = run["constraints"]
    for k, ours, _ in poses:
        axes = turn(ours["quat"][-1] if c["axis_frame"] == "bone" else (c["target_quat"] or {k: [1, 0, 0, 0]})[k])
        x, y, _ = abs(axes.inv().apply(offset(run, ours, k)))
        assert x < 1e-3 and y > 0.3


@named("out_of_reach")
def test_a_chain_straightens_towards_a_far_target(name):
    run, poses = frames(name)
    for k, ours, _ in poses:
        distance = np.linalg.norm(np.subtract(run["constraints"][0]["target_position"][k], run["bones"][0]["head"]))
        gap = distance - sum(bone["length"] for bone in run["bones"])
        assert np.linalg.norm(offset(run, ours, k)) == pytest.approx(gap, abs=1e-3)


@named("tree")
def test_a_tree_reaches_both_targets(name):
    run, poses = frames(name)
    assert max(np.linalg.norm(offset(run, ours, k, i)) for k, ours, _ in poses for i in range(2)) < 1e-3


@named("stiffness")
def test_stiffness_shares_out_the_motion(name):
    run, poses = frames(name)
    for _, ours, theirs in poses:
        np.testing.assert_allclose(local_turns(run, ours), turn(theirs["local_quat"]).as_rotvec(), atol=1e-3, rtol=0)


@named("stretch")
def test_stretch_is_shared_as_its_fourth_power(name):
    for _, ours, theirs in frames(name)[1]:
        np.testing.assert_allclose(lengths(ours), lengths(theirs), atol=1e-3, rtol=0)


def test_every_measure_has_its_test():
    covered = ("copy_pose/x_only", "out_of_reach", "tree", "stiffness", "stretch")
    assert all(name.startswith(covered) for name, run in RUNS.items() if run["compare"] == "measure")


def test_the_script_prints_every_run(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["replay_blender.py", str(FOLDER / "stiffness.json")])
    runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "replay_blender.py"), run_name="__main__")
    printed = json.loads(capsys.readouterr().out)
    assert list(printed) == ["stiffness_0.0", "stiffness_0.5", "stiffness_0.9"]
    assert {key: np.shape(x) for key, x in printed["stiffness_0.5"][0].items()} == {
        "head": (3, 3),
        "tail": (3, 3),
        "quat": (3, 4),
    }
