import dataclasses
import functools
import json

import jax
import numpy as np
import pytest

import jaxik as jk
from jaxik import JaxikError, Pose, Status, character
from jaxik.character import Feet, FootSettings, Leg, TwoBone
from jaxik.cli import main
from jaxik.collision import Terrain
from jaxik.spatial import rotations
from judges.feet import CLIPS, TREADS, Case

case = functools.cache(Case)
DT, LOW = 1 / 60, Terrain.stairs(steps=TREADS, pos=[0, 0, -100])


@pytest.fixture
def walk(shared):
    return case(shared / "motion", "walk")


def misses(rows):
    return [(row.label, row.missed, row.measured) for row in rows if row.missed]


@pytest.mark.parametrize(
    ("name", "contacts", "slide", "drift", "pop"),
    [("walk", 8, 59, 26, 10.8), ("run", 2, 337, 46, 12.1), ("jump_turn", 28, 48, 41, 5.6), ("hop", 22, 63, 91, 12.7)],
)
@pytest.mark.slow
def test_whole_clips_meet_the_limits(shared, name, contacts, slide, drift, pop):
    clip = case(shared / "motion", name)
    assert (np.diff(clip.contacts.astype(int), axis=0, prepend=0) > 0).sum() == contacts
    np.testing.assert_allclose(clip.source[2:], [slide, drift, pop], atol=0.5)
    assert np.mean(Feet.of(clip.clip).contacts == clip.contacts) > 0.98  # its own thresholds scale with the legs
    assert not misses(clip.whole())


@pytest.mark.parametrize("name", CLIPS)
def test_frame_by_frame_meets_the_limits(shared, name):
    assert not misses(case(shared / "motion", name).stepwise())


@pytest.mark.slow
def test_frame_rates_agree_and_prediction_lessens_pop(walk):
    for way in 1, -1:
        stairs = walk.stairs("stairs", way, 0.25)
        ahead, blind = (walk.measure(walk.play(stairs, predict=on), stairs).pop for on in (True, False))
        assert ahead < blind and walk.disagreement(stairs) < 15


def test_alpha_scale_alignment_and_missing_ground(walk):
    slope, stairs = walk.slope(30), walk.stairs("stairs", 1, 0)
    assert (walk.feet.plant(slope.terrain, alpha=0.0)[0] == walk.clip.q.astype("float32")).all()
    level, tilted = (walk.joints(walk.feet.plant(g.terrain)[0]).quat[:, :, 2] for g in (walk.slope(0), slope))
    turns = rotations.log(rotations.multiply(tilted, rotations.inverse(level)))
    np.testing.assert_allclose(np.degrees(np.linalg.norm(turns, axis=-1)), 15 + 15 * np.tanh(1), atol=0.1)

    flight = {"pos": 2 * (walk.start + walk.forward), "forward": walk.forward, "width": 18}
    larger = Terrain.plane() | Terrain.stairs(0.34, 0.58, TREADS, **flight)
    np.testing.assert_allclose(walk.feet.plant(larger, scale=2.0)[0], walk.feet.plant(stairs.terrain)[0], atol=1e-4)

    q, info = walk.feet.with_settings(FootSettings(mask=2)).plant(slope.terrain)
    assert not info.found.any() and (q == walk.clip.q.astype("float32")).all()


@pytest.mark.slow
def test_a_crowd_on_moving_ground_with_turns_falls_and_bad_input(walk):
    """Four characters: one stands on a moving platform, one walks a curve, one falls, and one gets a NaN."""
    feet, still = walk.feet.with_settings(FootSettings(trace_interval=2)), int(walk.contacts.all(-1).argmax())
    step, state, infos = jax.jit(Feet.step), feet.init(4), []
    for k in range(150):
        keys, rise = np.array([still, k, k, k]), np.array([0.001 * k, 0, 0, 0])
        shift = Pose(np.outer(rise, [0.5, 0, 1]))
        turn = Pose(quat=rotations.about([0, 0, 1], np.array([0, 0.002 * k, 0, 0])))
        q, time = walk.clip.q[keys], walk.clip.times[keys]
        q[3, 9] = np.nan if k == 40 else q[3, 9]
        inputs = {"time": time, "placement": turn, "grounded": np.array([True, True, k < 30, True])}
        state, placed, info = step(feet, state, q, (Terrain.plane() | LOW).moved(shift), DT, **inputs)
        infos.append(jax.device_get(info))
        world = turn.apply(walk.joints(placed[[0, 1, 2, 2],]).pos[:, 0, 3]) if k == 149 else None
    info = jax.tree.map(lambda *x: np.stack(x), *infos)
    balls = info.joints[..., 3, :]
    np.testing.assert_allclose(world[:2], balls[-1, :2, 0], atol=1e-4)
    np.testing.assert_allclose(balls[-1, 0] - balls[0, 0], [[0.0745, 0, 0.149]] * 2, atol=0.005)
    locked = info.locked[1:, 1] & info.locked[:-1, 1]
    assert locked.mean() > 0.4 and abs(np.diff(balls[:, 1, :, :2], axis=0))[locked].max() < 0.001
    assert np.linalg.norm(np.diff(balls[:, 1], axis=0), axis=-1).max() < 0.06
    np.testing.assert_allclose(info.alpha[[29, 35, 41], 2], [1, 0.5, 0.25], atol=1e-3)
    assert (info.status[40, 3] == Status.INVALID).all() and (np.delete(info.status, 40, 0) == Status.SUCCESS).all()
    assert (np.diff(info.phase[:, 1], axis=0) < 0).sum() == (np.diff(walk.contacts[:150].astype(int), axis=0) > 0).sum()


@pytest.mark.parametrize("whole", [True, False], ids=["plant", "step"])
@pytest.mark.slow
def test_gradients_match_finite_differences(x64, whole):
    """By the ground's slopes and height, the weight, the scale and a setting, over a stride with swings and stances."""
    clip = character.walk(seconds=1.2, rate=30)
    feet, weights = Feet.of(clip), np.random.default_rng(0).normal(size=clip.q.shape)

    def loss(x):
        ahead, aside, height, alpha, scale, clearance = x
        terrain = Terrain.plane([-ahead, -aside, 1], [0, 0, height])
        tuned = feet.with_settings(FootSettings(clearance=clearance))

        def step(state, key):
            return tuned.step(state, key[0], terrain, 1 / 30, time=key[1], alpha=alpha, scale=scale)[:2]

        if whole:
            return (tuned.plant(terrain, alpha=alpha, scale=scale)[0] * weights).sum()
        return (jax.lax.scan(step, tuned.init(), (clip.q, clip.times))[1] * weights).sum()

    x, slopes = np.array([0.2, -0.1, 0.03, 0.8, 1.1, 0.04]), jax.jit(jax.value_and_grad(loss))
    differences = [(slopes(x + step)[0] - slopes(x - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    assert np.abs(differences).min() > 1e-3
    np.testing.assert_allclose(slopes(x)[1], differences, rtol=1e-5)


@pytest.mark.slow
def test_the_command_walks_a_fox_up_a_slope(shared, tmp_path, capsys):
    source, result = shared / "motion" / "Fox.glb", tmp_path / "fox.glb"
    arguments = ["feet", str(source), "--animation", "Walk", "--seconds", "3", "--terrain", "slope", "-o", str(result)]
    assert main(arguments) == 0
    said = capsys.readouterr().err
    assert said.count("\nleg ") == 4 and "assumed centimetres" in said and "up is y" in said
    clip = jk.load_clip(result, animation="Walk", scale=0.01, up="y")
    paws = np.asarray(jk.fk(clip.model, clip.q, ["b_LeftFoot02_018", "b_RightFoot02_022"], backend="vmap").pos)
    way = np.linalg.norm(paws[-1, 0, :2] - paws[0, 0, :2])
    over = paws[..., 2] + paws[..., 1] * np.tan(np.radians(20))
    assert way > 2.5 and abs(over[:60].min() - over[-60:].min()) < 0.005


def test_legs_are_found_without_names(shared):
    figure = jk.load_clip(shared / "motion" / "RiggedFigure.glb")
    assert set(character.find_legs(figure)) == {Leg(*(f"node_{i + k}" for k in range(4))) for i in (3, 7)}


def test_the_procedural_walk_has_planted_feet():
    clip = character.walk(seconds=3)
    feet = Feet.of(clip)
    balls = np.asarray(jk.fk(clip.model, clip.q, backend="vmap").pos)[:, clip.model.frames.index("left_toe")]
    assert 0.5 < feet.contacts.mean() < 0.7 and abs(balls[feet.contacts[:, 0], 2] - 0.03).max() < 0.006
    np.testing.assert_allclose(feet.soles[0, 1], [0, 0, -0.03], atol=0.002)
    assert (clip.q >= clip.model.lower).all() and (clip.q <= clip.model.upper).all()


def test_a_chain_under_uneven_scale_is_refused(tmp_path):
    nodes = [{"name": name, "translation": [0, -1, 0.1 * i], "children": [i + 1]} for i, name in enumerate("abc")]
    nodes[0]["scale"] = [1, 2, 1]
    document = {"asset": {"version": "2.0"}, "nodes": [*nodes, {"name": "d", "translation": [0, -1, 0]}]}
    (tmp_path / "rig.gltf").write_text(json.dumps({**document, "skins": [{"joints": [0, 1, 2, 3]}]}))
    with pytest.raises(JaxikError, match='mirrored scale of "a"'):
        TwoBone.of(jk.load_clip(tmp_path / "rig.gltf").model, "b", "c", "d")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda clip: Feet.of(clip, [Leg("left_thigh", "left_shn", "left_foot")]), 'did you mean "left_shin"'),
        (lambda clip: Feet.of(clip, contacts=np.ones((3, 2))), "shape \\(keys, legs\\)"),
        (lambda clip: Feet.of(clip[:1]), "at least two keys"),
        (lambda clip: Feet.of(clip).plant(None), "must be a Terrain"),
        (lambda clip: dataclasses.replace(FootSettings(), soften=1.5), "soften must be finite, from 0 to 1"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(JaxikError, match=message):
        build(character.walk(seconds=3))
