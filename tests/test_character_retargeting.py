from pathlib import Path

import jax
import numpy as np
import pytest

import jaxik as jk
from jaxik import JaxikError, JaxikWarning, character, collision
from jaxik.character.retargeting import footing
from jaxik.character.skeleton import anatomy
from jaxik.cli import main
from jaxik.collision.collada import righted_shapes
from jaxik.kinematics.keys import poses_of
from jaxik.spatial import rotations

pytest.importorskip("pinocchio")
mujoco = pytest.importorskip("mujoco")
from judges import imitation  # noqa: E402
from judges.points import PARENTS, points_of, spoilt  # noqa: E402
from judges.retargeting import g1_path, judge  # noqa: E402

BODY = jk.robots.humanoid()
WALK = character.walk(seconds=2)


@pytest.fixture(scope="module")
def onto_body():
    return character.Retargeter.of(WALK, BODY, collisions=False)


def points(clip, *names):
    return poses_of(clip.model, clip.q).pos[:, [clip.model.frames.index(name) for name in names]].swapaxes(0, 1)


def degrees(a, b):
    return np.degrees(np.arccos((rotations.normalize(a) * rotations.normalize(b)).sum(-1).clip(-1, 1)))


@pytest.mark.slow
def test_a_clip_is_the_same_alone_and_among_more_than_fit_side_by_side(onto_body):
    clips = [WALK[: 40 + 4 * i] for i in range(18)]
    alone = onto_body.run(clips[0])
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(listen := lambda event, *_, **__: compiled.append(event))
    results = onto_body.run(clips)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled and [len(result.clip.times) for result in results] == [len(clip.times) for clip in clips]
    np.testing.assert_allclose(results[0].clip.q, alone.clip.q, atol=1e-3)
    assert abs(results[-1].clip.q - clips[-1].q)[:, 7:].mean() < 0.03


def test_a_rest_pose_may_have_other_axes_than_its_motion(shared, onto_body):
    result = onto_body.run(jk.load_clip(shared / "faults" / "retarget" / "rest_y_motion_z.bvh"))
    pelvis, head = points(result.clip, "pelvis", "head")
    assert degrees(head - pelvis, [0, 0, 1]).max() < 3


@pytest.mark.parametrize(
    ("joints", "lowest", "height", "supports"),
    [
        ({"knee": 2.2}, "left_shin", 0.085, {"left_knee", "right_knee"}),
        ({"hip_pitch": -2.0, "knee": 0.6}, "left_thigh", 0.15, {"seat"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is retargeted poorly")
def test_knees_and_seat_bear_on_the_floor(onto_body, joints, lowest, height, supports):
    """The person's joint stays further from the floor than the robot's skin is thick."""
    down = np.array(BODY.configuration({f"{s}_{name}": x for name, x in joints.items() for s in anatomy.SIDES}))
    down[2] += height - jk.fk(BODY, down, lowest).pos[2]
    clip = jk.Clip(BODY, [0, 1, 2.5, 3], np.stack([BODY.home, BODY.home, down, down])).resample(30)
    dips = poses_of(BODY, clip.q).pos[..., 2].min(1).clip(max=0)
    clip = clip.with_motion(clip.q - np.outer(dips, np.arange(BODY.nq) == 2))
    result = onto_body.run(clip, contacts=np.tile(clip.times[:, None] < 1, 2))
    assert {name for name, flags in result.supports.items() if flags[-1]} == supports
    poses = poses_of(BODY, result.clip.q[-1])
    gaps = []
    for name in ("pelvis", "left_thigh") if "seat" in supports else ("left_shin",):
        (shape,) = BODY.links[BODY.frames.index(name)].shapes
        ends = (poses[BODY.frames.index(name)] @ jk.Pose(shape.pos, shape.quat)).apply(
            [[0, 0, -0.5], [0, 0, 0.5]] * np.array(shape.size[1])
        )
        gaps.append(ends[:, 2].min() - shape.size[0])
    assert abs(min(gaps)) < 0.02


def test_only_what_is_too_fast_is_slowed():
    retargeter = character.Retargeter.of(WALK, BODY, collisions=False, max_velocity=3.0)
    bent = BODY.configuration({"left_elbow": -2.0})
    clip = jk.Clip(BODY, [0, 1, 1.2, 2], np.stack([BODY.home, BODY.home, bent, bent])).resample(50)
    with pytest.warns(JaxikWarning, match="too fast"):
        assert list(retargeter.run(clip).report.at_speed) == ["left_elbow"]
    result = retargeter.run(clip, slow=True)
    pace = np.diff(result.source_times) / np.diff(result.clip.times)
    pace = pace[:-1]  # the last key shows whatever is left of the source
    assert np.allclose(pace[:35], 1) and np.allclose(pace[-24:], 1) and 0.25 < pace.min() < 3 / 8
    elbow = 6 + BODY.joints.index("left_elbow")
    assert abs(result.clip.q - clip.sample(result.source_times))[:, elbow].max() < 0.05


def test_a_foot_pivots_on_its_toes_when_the_person_turns_on_it(onto_body):
    turned = BODY.configuration({"left_hip_yaw": 0.7, "left_hip_pitch": -0.3, "left_knee": 0.6})
    bent = BODY.configuration({"left_hip_pitch": -0.3, "left_knee": 0.6})
    clip = jk.Clip(BODY, [0, 0.5, 1, 2.5], np.stack([bent, bent, turned, turned])).resample(50)
    result = onto_body.run(clip, contacts=np.ones((len(clip.times), 2), bool))
    assert abs(result.clip.q[-1] - turned)[6 + BODY.joints.index("left_hip_yaw")] < 0.15
    assert result.contacts[[0, -1]].all() and result.contacts[:, 1].all() and not result.contacts[50, 0]
    assert result.supports["left_foot"].all()


@pytest.mark.filterwarnings("ignore:.*is retargeted poorly")
def test_the_floor_does_not_give_way_to_slow_legs_or_stiff_hips():
    def heights(retargeter, clip):
        poses = poses_of(BODY, retargeter.run(clip).clip.q)
        feet = poses[:, np.array([BODY.frames.index(f"{side}_foot") for side in anatomy.SIDES]), None]
        return feet.apply(footing.own_corners(retargeter._target))[..., 2]

    assert heights(character.Retargeter.of(WALK, BODY, collisions=False, max_velocity=0.3), WALK).min() > -1e-6
    yaws = BODY.configuration({"left_hip_yaw": 0.3, "right_hip_yaw": -0.3}) - BODY.home
    stiff = BODY.with_limits(np.where(yaws, -0.05, BODY.lower), np.where(yaws, 0.05, BODY.upper))
    splayed = jk.Clip(BODY, [0, 1], np.stack([BODY.home + 2 * yaws] * 2)).resample(30)
    assert abs(heights(character.Retargeter.of(WALK, stiff, collisions=False), splayed)[-1]).max() < 0.002


def test_feet_that_the_person_has_together_do_not_stand_on_each_other(onto_body):
    together = BODY.configuration({"left_hip_roll": -0.09, "right_hip_roll": 0.09})
    clip = jk.Clip(BODY, [0, 1], np.stack([together] * 2)).resample(30)
    width = np.ptp(onto_body._target.soles[0, :, 1])
    theirs, ours = (
        rotations.norm(np.subtract(*points(x, "left_foot", "right_foot"))) for x in (clip, onto_body.run(clip).clip)
    )
    assert theirs.max() < width < ours.min()


def test_what_has_no_derivative_says_so(onto_body):
    with pytest.raises(JaxikError, match="outside jit"):
        jax.jit(lambda: onto_body.run(WALK).clip.q)()
    with pytest.raises(JaxikError, match="outside jit and vmap"):
        jax.vmap(lambda q: onto_body.run(WALK.with_motion(q)).clip.q)(WALK.q[None])
    with pytest.raises(JaxikError, match="no derivative by a clip's model or times"):
        jax.grad(lambda pace: onto_body.run(WALK.with_motion(WALK.q, pace * WALK.times)).clip.q.sum())(1.0)
    with pytest.raises(JaxikError, match="no derivative by the robot"):
        jax.grad(lambda speed: character.retarget(WALK, BODY, max_velocity=speed).clip.q.sum())(9.0)


@pytest.mark.slow
def test_a_run_has_the_derivative_of_finite_differences(x64):
    """The change tilts the clip's floor, and bends the ankles that its soles are calibrated on.

    The left arm starts clear of the body, and comes to press on it.
    """
    retargeter = character.Retargeter.of(WALK, BODY)
    clip = WALK[::3]
    inwards = np.arange(BODY.nq) == 6 + BODY.joints.index("left_shoulder_roll")
    clip = clip.with_motion(clip.q + np.outer(np.linspace(0.2, -0.9, len(clip.times)), inwards))
    change = np.sin(np.arange(len(clip.times))[:, None] / 9 + np.arange(BODY.nq)[None])
    clip = clip.with_motion(clip.q + 0.01 * change)  # off the exact ties of a made-up walk, where there is no slope

    def played(share):
        bow = jk.JointTarget({"waist_pitch": 0.2 + share}, weight=3.0)
        result = retargeter.run(clip.with_motion(clip.q + share * change), bow)
        return result.clip.q, result.report.directions["left_shin"]

    (q, _), slopes = jax.jvp(played, [0.0], [1.0])
    gaps = np.hstack([collision.distances(BODY, q, body) for body in retargeter._target.bodies]).min(1)
    assert (gaps > 0.005).sum() > 3 and (gaps < 0.003 * retargeter._target.length).sum() > 3
    for slope, after, before in zip(slopes, played(1e-7), played(-1e-7), strict=True):
        assert abs(slope).max() > 0.01
        np.testing.assert_allclose(slope, (after - before) / 2e-7, atol=1e-5)


def test_points_are_a_source(shared, onto_body):
    capture = jk.load_clip(shared / "motion" / "walk.bvh", scale=0.0254 / 0.45)[1::4]
    seen = dict(zip(PARENTS, spoilt(points_of(capture), seed=2).swapaxes(0, 1), strict=True))
    hip, knee = points(onto_body.run(character.fit_skeleton(seen, PARENTS, 30, up="y")).clip, "left_thigh", "left_shin")
    their_hip, their_knee = points(capture, "LeftUpLeg", "LeftLeg")
    assert degrees(knee - hip, (their_knee - their_hip)[:, [0, 2, 1]] * [1, -1, 1]).mean() < 8


def test_a_folder_is_played_past_a_bad_file(tmp_path, capsys):
    (tmp_path / "in" / "more").mkdir(parents=True)
    (tmp_path / "in" / "bad.bvh").write_text("HIERARCHY")
    jk.save_clip(WALK, tmp_path / "in" / "more" / "walk.bvh")
    assert main(["retarget", str(tmp_path / "in"), "humanoid", "--no-collisions", "-o", str(tmp_path / "out")]) == 1
    said = capsys.readouterr().err
    assert "bad.bvh" in said and "played 1 of 2" in said
    with np.load(tmp_path / "out" / "more" / "walk.npz") as stored:
        assert stored["jaxik_motion"] == 1 and stored["qpos"].shape == WALK.q.shape


@pytest.mark.parametrize(
    ("path", "parts"),
    [
        ("talos_data/robots/talos_reduced.urdf", ("leg_left_4_link", "arm_left_4_link", "arm_left_6_link")),
        ("icub_description/robots/icub_reduced.urdf", ("l_lower_leg", "l_elbow_1", "l_wrist_1")),
        ("romeo_description/urdf/romeo_small.urdf", ("LKneePitchLink", "LElbowRollLink", "LWristYawLink")),
    ],
)
def test_the_parts_of_other_robots_are_found(path, parts):
    robot = jk.load(Path(g1_path()).parents[2] / path)
    roles = anatomy.of_model(robot).roles
    assert tuple(robot.frames[roles[f"left_{part}"]] for part in ("knee", "elbow", "wrist")) == parts


def test_the_icubs_meshes_are_turned_onto_its_bones():
    folder = Path(g1_path()).parents[2]
    with pytest.warns(JaxikWarning, match="up axis turned to z"):
        icub = character.Retargeter.of(
            WALK, jk.load(folder / "icub_description/robots/icub_reduced.urdf"), collisions=False
        )
    length, width, _ = np.ptp(icub._target.soles[0], axis=0)
    assert length > 2 * width
    for path in "romeo_description/urdf/romeo_small.urdf", "tiago_description/robots/tiago_no_hand.urdf":
        robot = jk.load(folder / path)
        assert righted_shapes(robot) == [link.shapes for link in robot.links]


def test_a_gaze_finds_the_face(shared):
    man = jk.load(shared / "motion" / "CesiumMan.glb")
    gaze = character.Gaze.of(man, "Skeleton_neck_joint_2")
    head = poses_of(man, man.home).quat[man.frames.index("Skeleton_neck_joint_2")]
    np.testing.assert_allclose(rotations.rotate(head, [gaze.forward, gaze.up]), [[0, 0, 1], [0, 1, 0]], atol=0.02)
    traced = jax.jit(lambda: character.Gaze.of(man, "Skeleton_neck_joint_2").forward)()
    np.testing.assert_allclose(traced, gaze.forward, atol=1e-6)
    for bone, options in ("Skeleton_arm_joint_R__3_", {}), ("Skeleton_neck_joint_2", {"forward": "x"}):
        gaze = character.Gaze.of(man, bone, **options)
        np.testing.assert_array_equal([gaze.forward, gaze.up], [[1, 0, 0], [0, 0, 1]])


@pytest.mark.parametrize("name", ["walk", "hop"])
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is retargeted poorly")
def test_captures_on_the_g1(shared, tmp_path, name):
    path = shared / "motion" / f"{name}.bvh"
    clip = jk.load_clip(path)[int(name == "walk") :]
    result = character.retarget(clip, jk.load(g1_path()))
    verdict = judge(result)
    assert verdict.beyond_limits == 0 and verdict.speed <= 1 and verdict.jump <= 15 / 120
    assert max(verdict.penetration, verdict.height) < 5 and verdict.worst_slide < 10 and result.contacts.mean() > 0.4

    def forearms(motion, names, turn):
        points = np.asarray(jk.fk(motion.model, motion.q, backend="vmap").pos)
        elbow, wrist = (points[:, motion.model.frames.index(name)] for name in names)
        return rotations.normalize(rotations.rotate(turn, wrist - elbow))

    bones = ["LeftForeArm", "LeftHand"] if name == "walk" else ["LeftElbow", "LeftWrist"]
    theirs = forearms(clip, bones, rotations.about([1, 0, 0], np.pi / 2))
    ours = forearms(result.clip, ["left_elbow_link", "left_wrist_roll_link"], rotations.IDENTITY)
    assert np.degrees(np.arccos((ours * theirs).sum(-1).clip(-1, 1))).mean() < 5
    if name == "walk":
        assert main(["retarget", str(path), g1_path(), "-o", str(tmp_path / "walk.csv")]) == 0
        table = np.loadtxt(tmp_path / "walk.csv", delimiter=",", skiprows=1)
        np.testing.assert_allclose(table[:, 1:], result.clip.q, atol=1e-3)


@pytest.mark.slow
def test_captures_are_fit_to_train_on(shared, tmp_path):
    robot = jk.load(g1_path())
    firsts = {"walk": 1, "run": 0, "cartwheel": 0, "hop": 0, "jump_turn": 1}
    clips = [jk.load_clip(shared / "motion" / f"{name}.bvh")[first:].resample(50) for name, first in firsts.items()]
    with pytest.warns(JaxikWarning, match='"run" is retargeted poorly: it is too fast'):
        results = character.Retargeter.of(clips[0], robot).run(clips)
    verdicts = [
        imitation.judge(imitation.qpos_of(result.clip), imitation.person(clip, clip.times), 15)
        for clip, result in zip(clips, results, strict=True)
    ]
    for verdict in verdicts:
        assert verdict.depth < 0.01 and abs(verdict.knee - verdict.their_knee) < 10 and verdict.speed <= 1
    walk, run, cartwheel, _, _ = verdicts
    assert walk.slide < 5 and run.pelvis > 0.7 and 0 < cartwheel.hands < 1
    assert results[2].supports["left_hand"].any() and results[2].supports["right_hand"].any()

    jk.io.save_motion(results[2], tmp_path / "cartwheel.npz")
    stored = dict(np.load(tmp_path / "cartwheel.npz"))
    model = imitation.g1()
    data = mujoco.MjData(model)
    assert stored["joint_names"][1:].tolist() == [model.joint(i).name for i in range(1, model.njnt)]
    velocity = np.zeros(model.nv)
    for key in range(1, len(stored["qpos"]) - 1, 10):
        data.qpos = stored["qpos"][key]
        mujoco.mj_kinematics(model, data)
        np.testing.assert_allclose(
            [data.body(x).xpos for x in stored["body_names"]], stored["body_pos"][key], atol=1e-5
        )
        mujoco.mj_differentiatePos(model, velocity, 2 / stored["fps"], *stored["qpos"][[key - 1, key + 1]])
        np.testing.assert_allclose(stored["qvel"][key], velocity, atol=0.02)


@pytest.mark.slow
def test_an_arm_without_a_wrist_bends_its_elbow_live_and_under_a_task_of_the_users(shared):
    folder = shared / "faults" / "retarget"
    clip = jk.load_clip(folder / "elbow_curl.bvh")
    retargeter = character.Retargeter.of(clip, jk.load(folder / "no_wrists.urdf"), collisions=False)
    elbow, torso = (6 + retargeter.robot.joints.index(name) for name in ("left_elbow", "torso"))
    twist = jk.JointTarget({"torso": 0.3}, weight=30.0)
    state = retargeter.init(clip.q[0], twist)
    keys = []
    for q in clip.q:
        state, found = retargeter.step(state, q, 1 / 30, twist)
        keys.append(found)
    keys = np.array(keys)
    np.testing.assert_allclose(-np.degrees(keys[[0, -1], elbow]), [6, 86], atol=3)
    np.testing.assert_allclose(keys[:, torso], 0.3, atol=0.01)

    def bend(share):
        return retargeter.step(state, clip.q[-1] + share * (clip.q[-2] - clip.q[-1]), 1 / 30, twist)[1][elbow]

    slope = bend(1.5) - bend(0.5)
    assert slope > 0.01 and abs(jax.jvp(bend, [1.0], [1.0])[1] / slope - 1) < 0.05
    held, same = retargeter.step(state, np.nan * clip.q[0], 1 / 30, twist)
    np.testing.assert_array_equal(same, keys[-1])
    assert all(map(np.array_equal, jax.tree.leaves(held), jax.tree.leaves(state)))


@pytest.mark.slow
def test_a_capture_plays_on_a_rig_and_saves_as_gltf(shared, tmp_path):
    clip = jk.load_clip(shared / "motion" / "walk.bvh")[1:241:4]
    jk.save_clip(character.retarget(clip, jk.load(shared / "motion" / "CesiumMan.glb")).clip, tmp_path / "man.glb")
    hip, knee, toe = points(
        jk.load_clip(tmp_path / "man.glb", animation="walk"), "leg_joint_L_1", "leg_joint_L_2", "leg_joint_L_5"
    )
    their_hip, their_knee = points(clip, "LeftUpLeg", "LeftLeg")
    assert degrees(knee - hip, their_knee - their_hip).mean() < 5 and 0 < toe[:, 1].min() < 0.03


def test_what_cannot_be_retargeted_is_refused():
    clip = character.walk(seconds=3)
    with pytest.raises(JaxikError, match="no pair of legs"):
        character.retarget(clip, jk.robots.ur5())
    with pytest.raises(JaxikError, match='did you mean "head"'):
        character.retarget(clip, clip.model, {"haed": "head"})
