import numpy as np
import pytest

import jaxik as jk
from jaxik import JaxikError, character
from jaxik.cli import main
from jaxik.spatial import rotations

pytest.importorskip("pinocchio")
from judges.retargeting import g1_path, judge


@pytest.mark.parametrize("name", ["walk", "hop"])
@pytest.mark.slow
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


def test_what_cannot_be_retargeted_is_refused():
    clip = character.walk(seconds=3)
    with pytest.raises(JaxikError, match="no pair of legs"):
        character.retarget(clip, jk.robots.ur5())
    with pytest.raises(JaxikError, match='did you mean "head"'):
        character.retarget(clip, clip.model, {"haed": "head"})
