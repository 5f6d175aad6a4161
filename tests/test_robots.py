"""The built-in robots, against their published descriptions."""

import mujoco
import numpy as np
import pinocchio as pin
import pytest
from rigs_on_file import world
from test_io_urdf import pinocchio, robot

import jaxik as jk


@pytest.mark.parametrize(("name", "file"), [("panda", "panda"), ("ur5", "ur5_robot")])
def test_an_arm_matches_its_urdf(name, file):
    arm, published = getattr(jk.robots, name)(), jk.load(robot(file))
    q = np.random.default_rng(0).uniform(published.lower, published.upper)
    theirs = dict(zip(published.frames, pinocchio(robot(file), published, q, [arm.frames[-1]])[0], strict=True))
    for frame, pose in world(arm, q[None, : arm.nq]).items():
        np.testing.assert_allclose(pose.matrix()[0], theirs[frame], atol=1e-9)
    assert arm.joints == published.joints[: arm.nq]
    for limit in "lower", "upper", "max_velocity", "max_effort":
        np.testing.assert_allclose(getattr(arm, limit), getattr(published, limit)[: arm.nq])


def test_the_humanoid_stands_on_the_floor_in_balance():
    figure = jk.robots.humanoid()
    poses = world(figure, figure.home[None])
    soles = np.array([poses[f"{side}_{part}"].pos[0] for side in ("left", "right") for part in ("heel", "toe_tip")])
    centre = sum(link.mass * poses[link.name].apply(link.com)[0] for link in figure.links) / 70
    np.testing.assert_allclose(soles[:, 2], 0, atol=1e-12)
    assert soles[0, 0] < centre[0] < soles[1, 0] and abs(centre[1]) < 1e-12


@pytest.mark.parametrize(("name", "file"), [("panda", "panda"), ("ur5", "ur5_robot")])
def test_a_saved_arm_has_the_published_dynamics(name, file, tmp_path):
    jk.save(arm := getattr(jk.robots, name)(), tmp_path / "arm.urdf")
    ours, theirs = (pin.buildModelFromUrdf(str(path)) for path in (tmp_path / "arm.urdf", robot(file)))
    motion = np.random.default_rng(0).normal(size=(3, arm.nq))
    wanted = pin.rnea(theirs, theirs.createData(), *np.pad(motion, [(0, 0), (0, theirs.nq - arm.nq)]))
    np.testing.assert_allclose(pin.rnea(ours, ours.createData(), *motion), wanted[: arm.nq], atol=1e-6)
    assert ours.effortLimit.tolist() == theirs.effortLimit[: arm.nq].tolist()


def test_the_humanoids_inertias_are_those_of_its_capsules():
    figure = jk.robots.humanoid()
    for link in (link for link in figure.links if link.mass):
        body = (spec := mujoco.MjSpec()).worldbody.add_body()
        for shape in link.shapes:
            kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}")
            body.add_geom(type=kind, size=[shape.size[0], shape.size[-1] / 2, 0], pos=shape.pos, quat=shape.quat)
        solid = spec.compile().body(1)
        axes, d = jk.rotations.to_matrix(solid.iquat), solid.ipos - link.com
        per_kilogram = axes @ np.diag(solid.inertia / solid.mass) @ axes.T + d @ d * np.eye(3) - np.outer(d, d)
        np.testing.assert_allclose(link.inertia, link.mass * per_kilogram, atol=1e-7)
    assert np.isinf(figure.max_effort[:6]).all() and (figure.max_effort[6:] < 300).all()
