import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxik as jk
from jaxik import Pose
from jaxik.spatial import rotations

pytestmark = pytest.mark.usefixtures("x64")

UR5, TOOL = jk.robots.ur5(), "tool0"


def noisy(rng, pose, metres, radians):
    shape = (*pose.shape, 3)
    return pose @ Pose(metres * rng.normal(size=shape), rotations.exp(radians * rng.normal(size=shape)))


def experiment(seed, base=None, tool=None):
    """A UR5 built 2 mm and 0.5 degrees wrong on every axis, and 100 poses of it, of which the first five are wild."""
    rng = np.random.default_rng(seed)
    geometry = noisy(rng, UR5.geometry, 2e-3, np.radians(0.5))
    built, q = UR5.with_geometry(geometry), rng.uniform(-np.pi, np.pi, (100, 6))

    def truth(q):
        return (base or Pose()) @ jax.tree.map(np.array, jk.fk(built, q, TOOL)) @ (tool or Pose())

    wild = np.where(np.arange(100) < 5, 200, 1)[:, None]
    return q, noisy(rng, truth(q), 1e-4 * wild, 1e-3 * wild), truth


def unseen_error(model, truth):
    q = np.random.default_rng(99).uniform(-np.pi, np.pi, (500, 6))
    return np.sqrt(((np.array(jk.fk(model, q, TOOL).pos) - truth(q).pos) ** 2).sum(-1).mean())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("poses", [True, False])
def test_a_ur5_predicts_unseen_poses_to_a_tenth_of_a_millimetre(seed, poses):
    q, measured, truth = experiment(seed)
    result = jk.calibrate(UR5, q, TOOL, measured if poses else measured.pos)
    assert result.converged
    assert unseen_error(result.model, truth) < 1e-4 < 3e-3 < unseen_error(UR5, truth)
    assert np.flatnonzero(result.outliers).tolist() == [0, 1, 2, 3, 4]
    assert result.noise[0] == pytest.approx(1e-4, rel=0.25)
    assert result.rms[0] < 2e-4 < 3e-3 < result.rms_before[0]


def test_the_loss_is_what_withstands_outliers():
    q, measured, truth = experiment(0)
    huber, squared = (jk.calibrate(UR5, q, TOOL, measured, loss=loss).model for loss in ("huber", "squared"))
    assert unseen_error(huber, truth) < 2e-4 < 5e-4 < unseen_error(squared, truth)


@pytest.mark.parametrize("turn", [[0, 0, 0, 1], [0.3, -0.8, 0.1, 0.5]])
def test_the_instrument_and_the_marker_may_be_anywhere(turn):
    base, tool = Pose([3, -2, 1], rotations.normalize(turn)), Pose([0.05, 0.1, 0.2], [0, 1, 0, 0])
    q, measured, truth = experiment(3, base, tool)
    measured.pos[0] = 1e4
    assert unseen_error(jk.calibrate(UR5, q, TOOL, measured, noise=(1e-4, 1e-3)).model, truth) < 1e-4


def test_it_names_what_the_data_cannot_determine():
    q, measured, truth = experiment(4, tool=Pose([0.05, 0.1, 0.2]))
    # A complete, minimal model has four parameters for each revolute joint, and six more; three without rotations.
    assert len(jk.calibrate(UR5, q, TOOL, measured).changes) == 30
    result = jk.calibrate(UR5, q, TOOL, measured.pos)
    assert len(result.changes) == 27
    assert {"tool.rx", "tool.ry", "tool.rz", "shoulder_pan_joint.offset"} <= set(result.undetermined)
    assert "tool.rx" in result.report().split("cannot determine")[1]

    q[:, 2] = 1.0
    changes = jk.calibrate(UR5, q, TOOL, noisy(np.random.default_rng(0), truth(q), 1e-4, 1e-3)).changes
    assert len(changes) == 26


def test_offsets_come_back_within_their_deviations():
    rng = np.random.default_rng(5)
    q, offsets = rng.uniform(-3, 3, (100, 6)), rng.normal(0, 0.01, 6)
    measured = noisy(rng, jax.tree.map(np.array, jk.fk(UR5, q + offsets, TOOL)), 1e-4, 1e-3)
    measured.pos[7], measured.quat[8], q[9, 0] = np.nan, 0, np.nan
    result = jk.calibrate(UR5, q, TOOL, measured, fit="offsets")
    assert list(result.changes) == [f"{joint}.offset" for joint in UR5.joints]
    scores = (np.array([*result.changes.values()]) - offsets) / np.array([*result.deviations.values()])
    assert 0.3 < np.sqrt((scores**2).mean()) < 2
    assert np.flatnonzero(np.isnan(result.errors[:, 0])).tolist() == [7, 8, 9]
    assert "3 more are missing" in result.report()


def test_a_tight_prior_keeps_the_model():
    q, measured, _ = experiment(0)
    result = jk.calibrate(UR5, q, TOOL, measured, fit="offsets", prior=1e-7, noise=1e-2)
    assert len(result.undetermined) == 6
    np.testing.assert_allclose(result.model.geometry.quat, UR5.geometry.quat, atol=1e-15)


def test_several_markers_without_noise():
    model = jk.Model.from_dh(a=[0.4, 0.1], alpha=[1.0, 0.3], d=0.1, kinds="RP")
    model = model.with_frame("marker", "link1", Pose([0.2, 0.1, 0]))
    rng, frames = np.random.default_rng(6), ["tool", "marker"]
    built, q = model.with_geometry(noisy(rng, model.geometry, 2e-3, 0.01)), rng.uniform(-1, 1, (2, 30, 2))
    result = jk.calibrate(model, q[0], frames, jk.fk(built, q[0], frames).pos)
    assert result.errors.shape == (30, 2, 2)
    np.testing.assert_allclose(jk.fk(result.model, q[1], frames).pos, jk.fk(built, q[1], frames).pos, atol=1e-8)


def test_pinocchio_reads_the_result_from_urdf(tmp_path):
    pin = pytest.importorskip("pinocchio")
    q, measured, truth = experiment(0, base=Pose([1, 2, 0]))
    jk.save(jk.calibrate(UR5, q, TOOL, measured).model, path := tmp_path / "calibrated.urdf")
    robot = pin.buildModelFromUrdf(str(path))
    pin.framesForwardKinematics(robot, state := robot.createData(), q[0])
    np.testing.assert_allclose(state.oMf[robot.getFrameId(TOOL)].translation, truth(q).pos[0], atol=2e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fit": "origin"}, 'did you mean "origins"'),
        ({"fit": []}, "nothing to fit"),
        ({"loss": "l2"}, 'no loss "l2"'),
        ({"frame": "wrist_3_link", "fit": "tool"}, "with_frame"),
        ({"measured": np.zeros((99, 3))}, r"shape \(100,\)"),
        ({"measured": np.full((100, 3), np.nan)}, "no measurement is usable"),
        ({"prior": (0.01, 0)}, "prior must be a positive"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(jk.JaxikError, match=message):
        jk.calibrate(UR5, **{"q": np.zeros((100, 6)), "frame": TOOL, "measured": np.zeros((100, 3)), **change})


@pytest.mark.slow
def test_the_default_device_needs_no_float64():
    """A second CPU device plays the TPU: it is the default, it holds the inputs, and it compiles nothing in float64."""
    script = """
import jax, numpy as np, pytest, jaxik as jk
from jax._src import compiler

tpu, compiled = jax.devices()[1], compiler.compile_or_get_cached
jax.config.update("jax_default_device", tpu)

def refusing(backend, module, devices, *rest):
    if tpu in devices and "f64>" in str(module):
        raise TypeError("no float64 here")
    return compiled(backend, module, devices, *rest)

compiler.compile_or_get_cached = refusing
drawn, built = (jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0, theta=[0, zero]) for zero in (0, 0.01))
q = jk.sample(drawn, 0, 20)
with pytest.raises(TypeError, match="no float64 here"), jax.enable_x64():
    jk.fk(built, np.float64(q), "tool")
model, q, measured = jax.device_put((drawn.with_geometry(drawn.geometry), q, jk.fk(built, q, "tool")), tpu)
result = jk.calibrate(model, q, "tool", measured, fit="offsets")
assert result.changes["joint2.offset"] == pytest.approx(0.01, abs=1e-6)
assert jk.fk(result.model, q, "tool").pos.devices() == {tpu}
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_process_without_the_cpu_is_told_the_cure(monkeypatch):
    def absent(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    q, measured, _ = experiment(0)
    monkeypatch.setattr(jax, "local_devices", absent)
    with pytest.raises(jk.JaxikError, match="JAX_PLATFORMS"):
        jk.calibrate(UR5, q, TOOL, measured)
