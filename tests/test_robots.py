"""The built-in robots, against their published descriptions."""

import numpy as np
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
    for limit in "lower", "upper", "max_velocity":
        np.testing.assert_allclose(getattr(arm, limit), getattr(published, limit)[: arm.nq])


def test_the_humanoid_stands_on_the_floor_in_balance():
    figure = jk.robots.humanoid()
    poses = world(figure, figure.home[None])
    soles = np.array([poses[f"{side}_{part}"].pos[0] for side in ("left", "right") for part in ("heel", "toe_tip")])
    centre = sum(link.mass * poses[link.name].apply(link.com)[0] for link in figure.links) / 70
    np.testing.assert_allclose(soles[:, 2], 0, atol=1e-12)
    assert soles[0, 0] < centre[0] < soles[1, 0] and abs(centre[1]) < 1e-12
