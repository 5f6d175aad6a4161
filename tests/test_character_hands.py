from pathlib import Path

import numpy as np
import pytest

import jaxik as jk
from jaxik import character
from jaxik.kinematics.keys import poses_of
from jaxik.spatial import rotations

pytest.importorskip("pinocchio")
from judges.hands import RELAXED, landmarks, pinch
from judges.retargeting import g1_path


@pytest.mark.slow
@pytest.mark.parametrize(("name", "thickness"), [("shadow", 0.016), ("allegro", 0.024)])
def test_pinches_close_and_fingers_curl(shared, name, thickness):
    if name == "shadow":
        model = jk.load(shared / "models" / "mjcf" / "shadow_hand" / "right_hand.xml", couple_tendons=True)
        fingers = tuple(f"rh_{finger}distal" for finger in ("th", "ff", "mf", "rf", "lf"))
    else:
        model = jk.load(Path(g1_path()).parents[2] / "allegro_hand_description" / "urdf" / "allegro_right_hand.urdf")
        fingers = ("link_15.0", "link_3.0", "link_7.0", "link_11.0")
    hand = character.Hand.of(model)
    assert hand.fingers == fingers
    count = len(fingers) - 1
    curled = np.array([RELAXED[0], *[[0, 0.9, 0.8, 0.6]] * 4])
    poses = np.array([landmarks(x) for x in [*map(pinch, range(1, count + 1)), 0 * RELAXED, curled]])
    seen = 1000 * rotations.rotate(rotations.exp([1.0, -2.0, 0.5]), poses) + 70  # in another pose and unit
    placed = poses_of(model, hand.solve(seen).q)[:, [model.frames.index(finger) for finger in fingers]]
    tips = placed.apply(hand.tips)
    gaps = np.linalg.norm(tips[:count, 1:] - tips[:count, :1], axis=-1)
    assert abs(gaps.diagonal() - thickness).max() < 0.002 and gaps[~np.eye(count, dtype=bool)].min() > 0.05
    turns = rotations.log(rotations.multiply(placed.quat[-1], rotations.inverse(placed.quat[-2])))
    np.testing.assert_allclose(rotations.norm(turns)[1:], 0.9 + 0.8 + 0.6, atol=0.25)


def test_an_arm_is_no_hand():
    with pytest.raises(jk.JaxikError, match="must be one hand"):
        character.Hand.of(jk.robots.ur5())
