"""The `jaxik` command, and solving in chunks. All batches are of the Panda and of one size, to compile once."""

import csv
import io
import signal
import subprocess
import sys

import numpy as np
import pytest
from rigs_on_file import DATA, world

import jaxik as jk
from jaxik import cli
from jaxik._core import progress
from jaxik.io import results

ARM, TOOL, CHUNK = jk.robots.panda(), "panda_hand_tcp", 8
GOALS = world(ARM, np.random.default_rng(0).uniform(ARM.lower, ARM.upper, (21, 7)))[TOOL]
SOLVE = ["solve", "panda", "--frame", TOOL, "--chunk", str(CHUNK)]


@pytest.fixture
def table(tmp_path):
    rows = [["=1+1" if i == 0 else f'goal, "{i}"', *pose.pos, *pose.quat] for i, pose in enumerate(GOALS)]
    rows[3][1], rows[4][1] = 5.0, np.nan
    with open(tmp_path / "goals.csv", "w", newline="") as file:
        csv.writer(file).writerows([["name", "x", "y", "z", "qw", "qx", "qy", "qz"], *rows])
    return str(tmp_path / "goals.csv")


def test_solve_writes_joint_values_and_a_status_for_each_row(table, capsys):
    assert cli.main([*SOLVE, "--targets", table]) == 1
    out, err = capsys.readouterr()
    rows = list(csv.DictReader(io.StringIO(out)))
    assert [row["status"] for row in rows] == ["success"] * 3 + ["out_of_reach", "invalid"] + ["success"] * 16
    assert err == "21 goals: 19 success, 1 out of reach, 1 invalid\n"
    assert [row["name"] for row in rows[:2]] == ["'=1+1", 'goal, "1"']
    q = np.array([[float(row[joint]) for joint in ARM.joints] for row in rows])
    assert np.linalg.norm(world(ARM, q)[TOOL].pos - GOALS.pos, axis=1)[5:].max() < 1e-4


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
def test_an_interrupted_solve_keeps_its_rows_and_goes_on(suffix, table, tmp_path, monkeypatch, capsys):
    whole, output, append, firsts = tmp_path / f"whole{suffix}", tmp_path / f"out{suffix}", results.Draft.append, []
    cli.main([*SOLVE, "--targets", table, "-o", str(whole)])

    def interrupted_once(draft, result):
        firsts.append(draft.counts.sum())
        if len(firsts) == 2:
            raise KeyboardInterrupt
        append(draft, result)

    monkeypatch.setattr(results.Draft, "append", interrupted_once)
    output.write_text("old")
    assert cli.main([*SOLVE, "--targets", table, "-o", str(output)]) == 130
    (partial,) = tmp_path.glob("out.partial-*")
    assert "8 rows are kept" in capsys.readouterr().err and output.read_text() == "old"
    assert suffix == ".csv" or np.load(partial).shape == (8, 10)
    partial.write_bytes(partial.read_bytes()[:-5])  # as if the power had failed

    cli.main([*SOLVE, "--targets", table, "-o", str(output), "--seed", "1"])  # another problem starts afresh
    cli.main([*SOLVE, "--targets", table, "-o", str(output)])
    assert firsts == [0, 8, 0, 8, 16, 7, 15] and output.read_bytes() == whole.read_bytes() and not partial.exists()


def test_a_second_run_may_not_write_to_the_same_file(table, tmp_path, monkeypatch, capsys):
    command = [*SOLVE, "--targets", table, "-o", str(tmp_path / "out.csv")]
    append, statuses = results.Draft.append, []

    def with_a_rival(draft, result):
        append(draft, result)
        statuses.append(cli.main(command))

    monkeypatch.setattr(results.Draft, "append", with_a_rival)
    assert cli.main(command) == 1 and statuses == [2, 2, 2]
    assert "another run is writing this file" in capsys.readouterr().err
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + len(GOALS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["goals.csv", "out.csv"]


ENDLESS = """
import signal, sys, threading, jax, jaxik.cli.solve

def endless(*args, **options):
    spin = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 2, jax.numpy.sin, x)).lower(0.5).compile()
    threading.Timer(0.5, print, ["solving"], {"flush": True}).start()
    yield jax.device_get(spin(0.5))

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
jaxik.cli.solve.solve_in_chunks = endless
sys.exit(jaxik.cli.main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_ends_a_run_whose_kernel_never_does(table, tmp_path):
    command = [sys.executable, "-c", ENDLESS, *SOLVE, "--targets", table, "-o", str(tmp_path / "out.csv")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert run.stdout.readline() == "solving\n"
            run.send_signal(signal.SIGINT)
            assert (run.wait(60), run.stderr.read()) == (130, "jaxik: interrupted\n")
        finally:
            run.kill()
    assert [path.name for path in tmp_path.iterdir()] == ["goals.csv"]


def test_names_come_out_as_they_went_in(tmp_path):
    names = [
        "\u0645\u06cc\u200c\u0631\u0648\u062f",
        "A\N{NO-BREAK SPACE}B",
        "two\nlines",
        "#1",
        "a\tb",
        "007",
        "x;y",
        "é",
    ]
    with open(tmp_path / "goals.csv", "w", newline="", encoding="utf-8") as file:
        rows = [[name, *pose.pos, *pose.quat] for name, pose in zip(names, GOALS, strict=False)]
        csv.writer(file).writerows([["name", "x", "y", "z", "qw", "qx", "qy", "qz"], *rows])
    assert cli.main([*SOLVE, "--targets", str(tmp_path / "goals.csv"), "-o", str(tmp_path / "out.csv")]) == 0
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        assert [row["name"] for row in csv.DictReader(file)] == names


def test_a_table_of_positions_keeps_the_orientation_of_its_set_up(capsys):
    faults = DATA / "faults"
    assert cli.main(["solve", str(faults / "pointing_down.toml"), "--targets", str(faults / "positions_only.csv")]) == 0
    q = np.array(capsys.readouterr().out.split("\n")[1].split(",")[:6], float)
    tool = world(jk.robots.ur5(), q[None])["tool0"].matrix()[0]
    np.testing.assert_allclose(tool, jk.Pose([0.45, 0.1, 0.2], [0, 1, 0, 0]).matrix(), atol=1e-3)


def test_a_set_up_drives_a_solve(table, tmp_path, capsys):
    path = tmp_path / "arm.toml"
    assert cli.main(["setup", "panda", "-o", str(path)]) == 0
    jk.load_setup(path).updated({"limits": {"panda_joint1": {"lower": 0.5}}}).save(path)
    assert cli.main(["setup", "panda", "-o", str(path)]) == 2
    cli.main(["solve", str(path), "--targets", table, "--chunk", str(CHUNK), "-o", str(tmp_path / "q.npy")])
    rows = np.load(tmp_path / "q.npy")
    assert rows[:, 0].min() >= 0.5 and (rows[:, 7] == jk.Status.SUCCESS).sum() > 10


def test_one_goal_is_solved(capsys):
    assert cli.main([*SOLVE, "--pos", "0.4,-1e-1,0.3", "--quat", "1", "-0e0", "0", "0", "--quat-order", "xyzw"]) == 0
    q = np.array(capsys.readouterr().out.split("\n")[1].split(",")[:7], float)
    np.testing.assert_allclose(
        world(ARM, q[None])[TOOL].matrix()[0], jk.Pose([0.4, -0.1, 0.3], [0, 1, 0, 0]).matrix(), atol=1e-3
    )


def test_chunks_give_the_answers_of_one_batch_from_a_mapped_file(tmp_path):
    np.save(tmp_path / "pos.npy", GOALS.pos)
    task = jk.Reach(TOOL, np.load(tmp_path / "pos.npy", mmap_mode="r"), GOALS.quat)
    parts = list(jk.solve_in_chunks(ARM, task, chunk=CHUNK, skip=2))
    assert [len(part.q) for part in parts] == [8, 8, 3]
    assert np.array_equal(
        np.concatenate([part.q for part in parts])[-CHUNK:], jk.solve(ARM, jk.Reach(TOOL, pose=GOALS[-CHUNK:])).q
    )


def test_the_demo_reports_what_it_checked(capsys):
    assert cli.main(["demo", "-n", str(CHUNK)]) == 0
    assert "100.000% (8 within 0.1 mm" in capsys.readouterr().out


def test_info_shows_the_tree_limits_and_animations(capsys):
    assert (
        cli.main(["info", str(DATA / "odd/limits_incomplete.urdf")])
        == cli.main(["info", str(DATA / "exports/biped.glb")])
        == 0
    )
    out, err = capsys.readouterr()
    assert "0.5 to 1.5" in out and "+- thigh_L" in out and "animation: rigAction, 8 keys" in out
    assert err.startswith("jaxik: warning: ") and "unbounded" in err


def test_info_mentions_soft_limits_until_they_are_taken(capsys):
    for option, limits, mentioned in ([], "-3 to 3", True), (["--soft-limits"], "-2.5 to 2.5", False):
        assert cli.main(["info", str(DATA / "faults/soft_limits.urdf"), *option]) == 0
        out = capsys.readouterr().out
        assert limits in out and ("--soft-limits" in out) == mentioned


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "absent.urdf"], "absent.urdf: no such file"),
        (["info", str(DATA)], "is a directory"),
        (["info", str(DATA / "odd/bad_truncated.urdf")], "line 8"),
        (["info", str(DATA / "odd/expected.json")], "convert it"),
        (["solve", "panda", "--pos", "0", "0", "1"], "--frame"),
        (["solve", "panda", "--frame", "panda_hnd", "--pos", "0", "0", "1"], 'did you mean "panda_hand"'),
        ([*SOLVE, "--pos", "0,4", "0,1", "0,3"], "takes 3 numbers"),
        ([*SOLVE, "--pos", "0", "0", "1", "-o", "absent/q.csv"], "no such file"),
        (SOLVE, "there is no goal"),
    ],
)
def test_bad_input_gives_a_message_and_a_status(arguments, message, capsys):
    assert cli.main(arguments) == 2
    assert message in capsys.readouterr().err


def test_the_command_runs_as_a_program_without_a_traceback():
    run = subprocess.run([sys.executable, "-m", "jaxik", "info", "absent.urdf"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (2, "jaxik: absent.urdf: no such file or directory\n")


def test_names_are_printed_in_any_encoding(tmp_path, monkeypatch):
    jk.save(jk.Model.from_links([jk.Link("Zoë", None, jk.Joint("j"))]), path := tmp_path / "a.urdf")
    for command, name in ("info", b"Zo\\xeb"), ("setup", "Zoë".encode()):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
        assert cli.main([command, str(path)]) == 0 and name in written.getvalue()


def test_the_progress_bar_is_drawn_only_where_it_is_watched(monkeypatch):
    for watched in False, True:
        monkeypatch.setattr(sys.stderr, "isatty", lambda watched=watched: watched)
        with progress.bar(total=3) as bar:
            assert bar.disable != watched
