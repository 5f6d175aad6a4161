"""Set-up files and the reloader."""

import random
import shutil
import tomllib

import jax
import numpy as np
import pytest
from rigs_on_file import DATA, world
from test_io_bad_input import ROUNDS, damaged, misshapen, survives

import jaxik as jk
from jaxik.io.setups import toml

TEXT = (DATA / "setup.toml").read_text()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "odd").mkdir()
    shutil.copy(DATA / "odd/limits_unusual.urdf", tmp_path / "odd")
    return tmp_path / shutil.copy(DATA / "setup.toml", tmp_path)


def parts(setup):
    return setup.model, setup.tasks, setup.tracker, setup.feet


def same(a, b):
    (mine, structure), (theirs, other) = jax.tree.flatten(parts(a)), jax.tree.flatten(parts(b))
    return (
        structure == other and all(map(np.array_equal, mine, theirs)) and (a.chains, a.solver) == (b.chains, b.solver)
    )


def test_every_table_takes_effect():
    setup = jk.load_setup(DATA / "setup.toml")
    model, hand = setup.model, setup.tasks["hand"]
    assert (model.lower[1], model.upper[1], model.max_velocity[1], model.home[1]) == (-2, -0.9, 1.5, -1.2)
    np.testing.assert_allclose(world(model, np.zeros((1, 3)))["tool tip"].pos, [[0.51, 0, 0.3]])
    assert (hand.frame, hand.pos_mask, hand.tolerance) == ("tool tip", (False, True, True), (0.001, 0.01))
    assert setup.tasks["rest"].q.tolist() == [0.4, -1.5, 0]
    assert setup.solver == {"joints": ("knee", "two_turns"), "restarts": 8}
    tracker = setup.tracker
    assert (tracker.feedback, tracker.max_acceleration[1], tracker.substeps) == (10, 30, 2)
    assert tracker.model == model and tracker.damping.damping_max == 0.25
    assert (setup.feet.sole_offset, setup.feet.lock) == (0.01, False)
    assert jk.load(DATA / "setup.toml") == model


def test_a_set_up_round_trips_to_any_folder(path):
    setup, elsewhere = jk.load_setup(path), path.parent / "odd/moved.toml"
    setup.save(elsewhere)
    assert same(jk.load_setup(elsewhere), setup) and elsewhere.read_text().startswith("# Version 1")
    changed = setup.updated({"tasks": {"hand": {"pos": np.array([0.1, 0.2, 1 / 3])}, "rest": None}})
    changed.save(elsewhere)
    assert same(jk.load_setup(elsewhere), changed) and list(changed.tasks) == ["hand"] and not same(changed, setup)
    path.write_text(TEXT.replace(" = ", "\t=").replace("0.01", "+1e-2"), "utf-16", newline="\r\n")
    assert same(jk.load_setup(path), setup)


def test_a_generated_set_up_finds_the_limbs_and_holds_at_home(tmp_path):
    jk.Setup.generate(DATA / "exports/biped_scale001.bvh", scale=0.01).save(tmp_path / "biped.toml")
    setup = jk.load_setup(tmp_path / "biped.toml")
    assert setup.chains["foot_L_end"].joints == ("thigh_L", "shin_L", "foot_L") and len(setup.chains) == 3
    poses = world(setup.model, setup.model.home[None])
    for task in setup.tasks.values():
        np.testing.assert_allclose(task.pos, poses[task.frame].pos[0], atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[solver]", "[solvr]", 'solvr: no key "solvr"; did you mean "solver"'),
        ("weight = 1", "wieght = 1", 'tasks.hand.wieght: .*did you mean "weight"'),
        ("weight = 1", 'weight = "1"', "tasks.hand.weight: it must be a number"),
        ("weight = 1", "weight = 0,5", "decimals with a point"),
        ("[limits.knee]", "[limits.kne]", 'did you mean "knee"'),
        ("lower = -2", "lowr = -2", 'limits.knee.lowr: .*did you mean "lower"'),
        ('chain = "arm"', 'chain = "amr"', 'no chain "amr"; did you mean "arm"'),
        ('root = "b"', 'root = "bas"', 'chains.arm.root: no frame "bas"; did you mean "base"'),
        ('"Reach"', '"reach"', 'did you mean "Reach"'),
        ("pos = [0.2, 0.1, 0.35]", "pos = [0.2, 0.1]", "list of 3 finite numbers"),
        ("feedback", "feedbak", 'tracker.feedbak: .*did you mean "feedback"'),
        ("sole_offset", "sole_ofset", 'feet.sole_ofset: .*did you mean "sole_offset"'),
        ("version = 1", "version = 2", "later jaxik"),
    ],
)
def test_errors_name_the_line_the_key_and_the_nearest(old, new, message, path):
    path.write_text(TEXT.replace(old, new))
    with pytest.raises(jk.FileError, match=message) as caught:
        jk.load_setup(path)
    assert caught.value.line == 1 + TEXT.count("\n", 0, TEXT.index(old))


def test_the_reloader_follows_edits_without_compiling_and_outlives_a_broken_file(path):
    traces = []

    @jax.jit
    def read(model, tasks, tracker, feet):
        traces.append(1)
        return tasks["hand"].weight, model.lower[1], model.geometry.pos[2, 0], feet.sole_offset, tracker.feedback

    reloader = jk.io.Reloader(path)
    first = reloader.poll()
    assert first is reloader.poll() and read(*parts(first))[0] == 1
    path.write_text(
        edited := TEXT.replace("weight = 1", "weight = 2.5")
        .replace("= -2", "= -2.2")
        .replace("= 10", "= 12.5")
        .replace("0.01", "0.02")
    )
    np.testing.assert_allclose(read(*parts(good := reloader.poll())), [2.5, -2.2, 0.32, 0.02, 12.5], rtol=1e-6)
    assert len(traces) == 1

    for spoil in lambda: path.write_text(edited[:300] + "["), path.unlink:
        spoil()
        with pytest.warns(jk.JaxikWarning, match="last good settings"):
            assert reloader.poll() is good
        assert reloader.poll() is good and reloader.error  # and it has warned only once
    path.write_text(TEXT)
    assert same(reloader.poll(), first) and reloader.error is None
    urdf = path.parent / "odd/limits_unusual.urdf"
    urdf.write_text(urdf.read_text().replace('upper="-0.9"', 'upper="-0.75"'))
    assert reloader.poll().model.upper[1] == -0.75


def test_damaged_set_ups_load_or_are_refused(path):
    rng = random.Random(0)
    contents = [damaged(TEXT.encode(), rng) for _ in range(ROUNDS)]
    wrong = (misshapen(tomllib.loads(TEXT), rng) for _ in range(ROUNDS))
    contents += [toml.dumps(settings).encode() for settings in wrong if "None" not in repr(settings)]
    assert {survives(jk.load_setup, path, content) for content in contents} == {True, False}
