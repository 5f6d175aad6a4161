import numpy as np
import pytest

import jaxik as jk
from jaxik import JaxikError, character
from judges.points import PARENTS, judge, points_of, spoilt

pytest.importorskip("scipy")


def test_a_skeleton_from_noisy_points(shared):
    truth = points_of(jk.load_clip(shared / "motion" / "walk.bvh", scale=0.0254 / 0.45)[1::4])
    seen = spoilt(truth, seed=1)
    clip = character.fit_skeleton(dict(zip(PARENTS, seen.swapaxes(0, 1), strict=True)), PARENTS, 30, up="y")
    error, in_gaps, acceleration = judge(points_of(clip), truth, seen)
    assert error < 12 and in_gaps < 30 and acceleration < 2
    names = list(PARENTS)
    for link in clip.model.links[1:]:
        length = np.linalg.norm(truth[:, names.index(link.name)] - truth[:, names.index(link.parent)], axis=-1).mean()
        assert abs(np.linalg.norm(link.pos) - length) < 0.008


@pytest.mark.parametrize(
    ("parents", "message"),
    [({"b": "a"}, "just one has no parent"), ({"b": "c", "c": "b"}, "cycle"), ({"b": "a", "c": "d"}, 'no point "d"')],
)
def test_points_that_are_no_tree_are_refused(parents, message):
    with pytest.raises(JaxikError, match=message):
        character.fit_skeleton(dict.fromkeys("abc", np.zeros((20, 3))), parents, 30)


def test_a_point_that_is_never_seen_is_refused():
    with pytest.raises(JaxikError, match='"b" is seen at fewer'):
        character.fit_skeleton({"a": np.zeros((20, 3)), "b": np.full((20, 3), np.nan)}, {"b": "a"}, 30)


def test_points_that_stand_still_far_from_the_origin_are_fitted_through_a_gap():
    names = "abcdefghij"
    truth = np.tile(100 + np.random.default_rng(6).normal(size=(10, 3)), (60, 1, 1))
    seen = np.where(np.arange(60)[:, None, None] < 45, truth, np.nan)
    parents = dict(zip(names[1:], "abacadbfg", strict=True))
    clip = character.fit_skeleton(dict(zip(names, seen.swapaxes(0, 1), strict=True)), parents, 30)
    np.testing.assert_allclose(clip.q[:, :3], truth[:, 0], rtol=0, atol=1e-5)


def test_a_long_gap_at_the_end_does_not_spoil_the_keys_that_were_seen():
    parents = {"pelvis": None, "torso": "pelvis", "head": "torso"}
    for side in "left", "right":
        parents |= {f"{side}_thigh": "pelvis", f"{side}_shin": f"{side}_thigh", f"{side}_foot": f"{side}_shin"}
    walk = character.walk(seconds=2, rate=30)
    truth = np.asarray(jk.fk(walk.model, walk.q, list(parents), backend="vmap").pos)
    seen = truth + np.random.default_rng(0).normal(0, 0.003, truth.shape)
    seen[40:] = np.nan
    clip = character.fit_skeleton(dict(zip(parents, seen.swapaxes(0, 1), strict=True)), parents, 30)
    found = np.asarray(jk.fk(clip.model, clip.q, list(parents), backend="vmap").pos)
    assert np.linalg.norm(found - truth, axis=-1)[:40].mean() < 0.005
