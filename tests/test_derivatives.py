"""Every public callable has a right derivative, or says clearly that it has none."""

import ast
import functools
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import surface
from probes import ARM, BODY, BONES, FACES, LIMB, PROBES, VERTICES, Q, hand, shaped

import jaxik as jk
from jaxik import character, collision, rigs
from jaxik.collision import Body, Terrain
from jaxik.trajectory import Trajectory

MOST = 64  # inputs of a probe, and arrays that it returns
BOX = jk.Shape("box", [0.1, 0.1, 0.1])
CLIP = jk.Clip(ARM, [0, 1], [Q, -Q])


def arm(x):
    return shaped(lambda value: x * value, ARM)


def walking(x):
    clip = character.walk(seconds=1, rate=10)
    return clip.with_motion(x * clip.q)


def viz():
    pytest.importorskip("matplotlib", reason="needs the extra `viz`")
    return jk.viz


def viewer(*args, **options):
    pytest.importorskip("viser", reason="needs the extra `viewer`")
    return jk.viz.Viewer(*args, port=0, **options)


def chain(**limits):
    return character.BoneChain.of(LIMB, "hip", "foot", limits=limits)


# Calls that must refuse a traced `x`, which is 1. Some of these callables have a probe too, for their other inputs.
REFUSED = {
    "Joint": lambda x: jk.Joint("a", upper=x),
    "Link": lambda x: jk.Link("a", pos=[x, 0, 0]),
    "Mimic": lambda x: jk.Mimic("a", x),
    "Shape": lambda x: jk.Shape("sphere", [x]),
    "Tendon": lambda x: jk.Tendon("a", {"b": x}),
    "Model.attach": lambda x: ARM.attach(ARM, pose=jk.Pose([x, 0, 0]), prefix="b"),
    "Model.from_dh": lambda x: jk.Model.from_dh([x], 0, 0),
    "Model.from_links": lambda x: jk.Model.from_links(ARM.links, keyframes={"a": {"elbow": x}}),
    "Model.lock": lambda x: ARM.lock({"elbow": x}),
    "Model.with_floating_base": lambda x: arm(x).with_floating_base(),
    "Model.with_frame": lambda x: ARM.with_frame("a", "tool", jk.Pose([x, 0, 0])),
    "Solution.report": lambda x: jk.Solution(x * Q, 0, np.zeros((1, 2)), 1, 1).report(ARM, jk.Posture(Q)),
    "calibrate": lambda x: jk.calibrate(ARM, [Q], "tool", [[1, 0, 0]], noise=x),
    "save": lambda x: jk.save(arm(x), "arm.urdf"),
    "save_clip": lambda x: jk.save_clip(CLIP.with_motion(x * CLIP.q), "clip.bvh"),
    "load_clip": lambda x: (jk.save_clip(CLIP, "clip.bvh"), jk.load_clip("clip.bvh", scale=x)),
    "save_state": lambda x: jk.save_state(jk.TrackerState(x * Q, Q, Q), "state.npz"),
    "Setup.generate": lambda x: jk.Setup.generate("ur5", scale=x),
    "Setup.updated": lambda x: jk.Setup.generate("ur5").updated({"tracker": {"feedback": x}}),
    "rigs.Bone": lambda x: rigs.Bone("a", length=x),
    "rigs.Bone.with_twist": lambda x: BONES[0].with_twist("a", at=x / 2),
    "collision.Terrain.mesh": lambda x: Terrain.mesh(x * VERTICES, FACES),
    "collision.grid": lambda x: collision.grid(x * np.ones((2, 2, 2)), 0.1, unknown="free"),
    "collision.mesh": lambda x: collision.mesh((x * VERTICES, FACES)),
    "collision.points": lambda x: collision.points(x * VERTICES),
    "trajectory.Trajectory.resample": Trajectory([Q, -Q]).resample,
    "character.Ball": lambda x: chain(knee=character.Ball(cone=x)),
    "character.Hinge": lambda x: chain(knee=character.Hinge([0, 1, 0], 0, x)),
    "character.Feet.of": lambda x: character.Feet.of(walking(x)),
    "character.Gaze.of": lambda x: character.Gaze.of(LIMB, {"foot": x}, forward=[x, 0, 0]),
    "character.Hand.of": lambda x: character.Hand.of(shaped(lambda value: x * value, hand())),
    "character.TwoBone.of": lambda x: character.TwoBone.of(LIMB, "hip", "knee", "foot", q=x * LIMB.home),
    "character.find_legs": lambda x: character.find_legs(walking(x)),
    "character.fit_skeleton": lambda x: character.fit_skeleton({"a": x * VERTICES, "b": VERTICES}, {"b": "a"}, 30),
    "character.walk": lambda x: character.walk(speed=x),
    "viz.Viewer": lambda x: viewer(ARM, q=x * Q),
    "viz.Viewer.step": lambda x: (pytest.importorskip("viser"), jk.viz.Viewer.step(None, x)),
    "viz.animate": lambda x: viz().animate(ARM, x * CLIP.q),
    "viz.draw": lambda x: viz().draw(ARM, x * Q),
    "viz.plot_contacts": lambda x: viz().plot_contacts(SimpleNamespace(contact=np.eye(2), status=np.eye(2)), x * Q),
    "viz.plot_errors": lambda x: viz().plot_errors(x * np.ones((3, 1, 2))),
    "viz.plot_joints": lambda x: viz().plot_joints(ARM, x * CLIP.q),
    "viz.plot_reach": lambda x: viz().plot_reach(ARM, "tool", offset=x, cells=2),
}

# What these choose by `x` is piecewise constant. They need its value, which `jax.grad` has and `jax.jit` has not.
REFUSED_IN_JIT = {
    "Clip.resample": CLIP.resample,
    "collision.Body.from_model": lambda x: Body.from_model(
        jk.Model.from_links([jk.Link("a", shapes=[BOX])]), tolerance=x
    ),
    "collision.Body.from_shapes": lambda x: Body.from_shapes(ARM, {"tool": BOX}, tolerance=x),
    "collision.Body.holding": lambda x: BODY.holding(ARM, "tool", BOX, tolerance=x),
}

# The tests elsewhere that check a derivative, or its refusal.
TIED = {
    "test_gradients.py::test_every_input": "solve",
    "test_tracking.py::test_derivatives_of_a_rollout_match_finite_differences": "Tracker.run",
    "test_dynamics.py::test_derivatives_by_everything": "inverse_dynamics mass_matrix Payload",
    "test_character_feet.py::test_gradients_match_finite_differences": """
        character.Feet.plant character.Feet.step character.Feet.travel character.Feet.with_settings
        character.FootSettings""",
    "test_character_retargeting.py::test_a_run_has_the_derivative_of_finite_differences": "character.Retargeter.run",
    "test_character_retargeting.py::test_what_has_no_derivative_says_so": "character.Retargeter.of character.retarget",
    "test_character_retargeting.py::test_an_arm_without_a_wrist_bends_its_elbow_live_and_under_a_task_of_the_users": """
        character.Retargeter.init character.Retargeter.step""",
    "test_trajectory_gradients.py::test_a_verdicts_clearance_changes_with_the_path_and_the_obstacle": """
        trajectory.verify""",
    "test_trajectory_gradients.py::test_a_followed_path_changes_with_its_waypoints_and_limits": "trajectory.follow",
    "test_trajectory_gradients.py::test_a_plan_changes_with_all_that_it_depends_on": """
        trajectory.plan trajectory.optimize trajectory.AnyOf trajectory.Moving trajectory.Straight""",
}

TAKE_NO_FLOATS = """
    SDLS Loop keep_compiled load load_setup load_state robots.humanoid robots.panda robots.ur5 rigs.Rig
    rigs.Rig.chain io.Reloader io.Reloader.poll io.load_srdf io.load_targets io.Srdf.joints io.Srdf.configuration
    collision.Body.allowing collision.Body.ignoring character.Leg character.Feet.init character.bone_mask
    Calibration.report Setup.save io.save_motion viz.Movie.save viz.Viewer.__enter__ viz.Viewer.close viz.Viewer.run
    viz.Viewer.start collision.Body.without collision.Scene.without
"""
GIVE_NO_FLOATS = "reachable character.BoneChain.reachable character.warning"


def named(name):
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), jk)


def test_every_public_callable_is_accounted_for():
    checked = [*(probe.names for probe in PROBES), *REFUSED, *REFUSED_IN_JIT, *TIED.values()]
    listed = " ".join([*checked, TAKE_NO_FLOATS, GIVE_NO_FLOATS]).split()
    public = {name.removeprefix("jaxik."): own for name, own in surface.current().items() if name.startswith("jaxik.")}
    assert not [name for name in listed if name not in public]
    known = [named(name) for name in listed]
    # Classes without parameters are results, or are made by their own methods.
    calls = [name for name, own in public.items() if callable(x := named(name)) and (own or not isinstance(x, type))]
    errors = "FileError", "JaxikError", "JaxikWarning"
    missing = [name for name in calls if named(name) not in known and name not in errors and "__len__" not in name]
    assert not missing, "give each a probe in probes.py, or a line in one of this file's tables"


@pytest.mark.parametrize("test", TIED)
def test_the_tests_that_are_relied_on_exist(test):
    file, name = test.split("::")
    nodes = ast.walk(ast.parse(Path(__file__).with_name(file).read_text()))
    assert any(isinstance(node, ast.FunctionDef) and node.name == name for node in nodes)


@pytest.mark.parametrize(
    "probe", [pytest.param(x, id=x.function.__name__, marks=[pytest.mark.slow] * x.slow) for x in PROBES]
)
def test_derivatives_match_central_differences(probe, x64):
    """Of each float output by each input, along random directions. Reverse mode transposes forward mode's rules."""
    inputs, outputs = [], []

    def projected(t):
        rng = np.random.default_rng(0)

        def d(value):
            inputs.append(value)
            return np.asarray(value, float) + t[len(inputs) - 1] * rng.uniform(-1, 1, np.shape(value))

        sums = []
        for path, x in jax.tree.leaves_with_path(probe.function(d)):
            if jnp.issubdtype(jnp.result_type(x), jnp.floating):
                outputs.append(jax.tree_util.keystr(path))
                sums.append((jnp.where(jnp.isinf(x), 0, x) * rng.normal(size=np.shape(x))).sum())
        assert len(inputs) <= MOST
        return jnp.pad(jnp.stack(sums), (0, MOST - len(sums)))

    @jax.jit
    def run(t, cotangent):
        values, pull_back = jax.vjp(projected, t)
        return values, *pull_back(cotangent)

    units, zero = np.eye(MOST), np.zeros(MOST)
    run(zero, zero)
    found = np.array([run(zero, unit)[1] for unit in units[: len(outputs)]])[:, : len(inputs)]
    ends = np.array([[run(h * unit, zero)[0] for unit in units[: len(inputs)]] for h in (-probe.step, probe.step)])
    expected = (ends[1] - ends[0]).T[: len(outputs)] / (2 * probe.step)
    assert abs(expected).max() > 1e-3
    wrong = np.argwhere(~(abs(found - expected) <= probe.rtol * abs(expected) + 1e-6))
    assert not [f"output {outputs[i]} by {inputs[j]}: {found[i, j]}, not {expected[i, j]}" for i, j in wrong]


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * ("character." in x)) for x in REFUSED])
def test_what_has_no_derivative_says_so(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jk.JaxikError, match=r"cannot be traced or differentiated; \w+"):
        jax.jvp(REFUSED[name], [1.0], [1.0])


@pytest.mark.parametrize("name", REFUSED_IN_JIT)
def test_what_cannot_be_compiled_says_so(name):
    with pytest.raises(jk.JaxikError, match=r"outside jit, and cannot be traced or differentiated; \w+"):
        jax.eval_shape(REFUSED_IN_JIT[name], 1.0)


def test_a_traced_value_that_is_only_passed_on_keeps_its_derivative():
    def cone(x):
        return character.Gaze.of(LIMB, "foot", forward="x", cone=2 * x).cone

    assert jax.jit(jax.grad(cone))(1.0) == 2
