"""Set-up files and the reloader."""

import random
import shutil
import tomllib

import jax
import numpy as np
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st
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


def test_comments_survive_changes(path):
    path.write_text(TEXT.replace("weight = 1", "# how much it counts\nweight = 1  # tuned"))
    changes = {"tasks": {"hand": {"weight": 2, "tolerance": None}}, "limits": {"two_turns": {"max_effort": 3}}}
    jk.load_setup(path).updated(changes).save(moved := path.parent / "odd/moved.toml")
    assert (
        moved.read_text().startswith("# Version 1") and "# how much it counts\nweight = 2  # tuned" in moved.read_text()
    )
    setup = jk.load_setup(moved)
    assert setup.tasks["hand"].tolerance is None and setup.model.max_effort[2] == 3


LAYOUTS = [
    "",
    "[a.a]\na = 1\n[b]\na = { a = 1 }\n[a.b]\nb = 2",
    "a.a.a = 1\nb = 2\na.b = 3",
    "a = { a = { b = 1 }, b.a = 2 }\n[b]\na.a = 1 # one\nb = 2",
    "[a.b.a]\na = 1\n[a]\na = 1",
]
LEAVES = st.none() | st.integers(0, 3) | st.text(max_size=3) | st.lists(st.floats(allow_nan=False), max_size=2)
TABLES = lambda values: st.dictionaries(st.sampled_from(["a", "b", 'c. "d']), values)  # noqa: E731


def merged(old, changes):
    new = {
        k: merged(old[k] if isinstance(old.get(k), dict) else {}, x) for k, x in changes.items() if isinstance(x, dict)
    }
    return {key: value for key, value in (old | changes | new).items() if value is not None}


def filled(table):
    """Without empty tables, which mean nothing in a set-up."""
    inner = {key: filled(x) if isinstance(x, dict) else x for key, x in table.items()}
    return {key: x for key, x in inner.items() if x != {}}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(LAYOUTS), TABLES(st.recursive(LEAVES, TABLES, max_leaves=5)))
@pytest.mark.slow
def test_an_edit_means_the_same_in_every_layout(text, changes):
    assert filled(tomllib.loads(toml.edited(text, changes))) == filled(merged(tomllib.loads(text), changes))


RIG = f"""version = 1
model.file = "{(DATA / "exports/biped.bvh").as_posix()}"
chains.plain.tip = "foot_R"
[chains.leg]
root = "thigh_L"
tip = "foot_L"
method = "ccd"
point = [0, 0.05, 0]
iterations = 50
restarts = 2
tolerance = 0.002
limits.shin_L = {{ type = "Hinge", axis = [1, 0, 0], lower = 0, upper = 2.5 }}
limits.thigh_L = {{ type = "Ball", cone = [[-1, -0.5], [1, 0.5]], twist = [-0.2, 0.2] }}
"""


def test_a_chain_with_a_method_is_a_bone_chain(path):
    path.write_text(RIG)
    setup = jk.load_setup(path)
    limits = {"shin_L": jk.character.Hinge([1, 0, 0], 0, 2.5)}
    limits["thigh_L"] = jk.character.Ball(((-1, -0.5), (1, 0.5)), (-0.2, 0.2))
    options = {"point": [0, 0.05, 0], "iterations": 50, "restarts": 2, "tolerance": 0.002, "limits": limits}
    wanted = jk.character.BoneChain.of(setup.model, "thigh_L", "foot_L", method="ccd", **options)
    assert list(setup.bone_chains) == ["leg"] and list(setup.chains) == ["plain", "leg"]
    jax.tree.map(np.testing.assert_array_equal, setup.bone_chains["leg"], wanted)
    for old, new, message in [
        ('"ccd"', '"cdc"', 'line 7: chains.leg.method: no method "cdc"'),
        ('method = "ccd"', "", "line 8: chains.leg.point: it has an effect only with a method"),
        ("axis = [1, 0, 0], ", "", "line 12: chains.leg.limits.shin_L.axis: this key is missing"),
        ("limits.shin_L", "limits.shin_R", 'chains.leg: no bone of the chain "shin_R"'),
    ]:
        path.write_text(RIG.replace(old, new))
        with pytest.raises(jk.FileError, match=message):
            jk.load_setup(path)
    rng = random.Random(0)
    wrong = (misshapen(tomllib.loads(RIG), rng) for _ in range(ROUNDS))
    assert False in {survives(jk.load_setup, path, tomlkit.dumps(x).encode()) for x in wrong if "None" not in repr(x)}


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
    contents += [tomlkit.dumps(settings).encode() for settings in wrong if "None" not in repr(settings)]
    assert {survives(jk.load_setup, path, content) for content in contents} == {True, False}
