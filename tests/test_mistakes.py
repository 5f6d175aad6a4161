"""What a newcomer tries works, or says how to put it right."""

import jax
import numpy as np
import pytest

import jaxik as jk

ARM = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
FAILED = jk.Solution(np.zeros(2), np.int32(jk.Status.OUT_OF_REACH), np.ones((1, 2)), np.int32(1), np.int32(1))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: bool(FAILED), r"test its \.success"),
        (lambda: jk.fk(ARM, FAILED), r"not a Solution; pass its \.q"),
        (lambda: jk.Reach("tool", jk.Pose()), r"pass its \.pos or \.quat"),
        (lambda: jk.fk(ARM.home, ARM), "must be a Model"),
        (lambda: jk.fk(ARM, ARM.home, 3), 'no frame "3"'),
        (lambda: jk.Pose(np.zeros((4, 3)))["tool"], "indexed by number"),
        (lambda: jk.sample(ARM, np.random.default_rng(0)), "a seed must be"),
        (lambda: jk.sample(ARM, [0, 1]), "one key or seed"),
        (lambda: jk.sample(ARM, 0, 1e3), "whole number"),
        (lambda: ARM.configuration([1, 2]), "by joint name"),
        (lambda: jk.rotations.rotate([0, 0, 1], [1, 0, 0, 0]), r"rotate's quat must have shape \(\.\.\., 4\)"),
        (lambda: jk.solve(ARM, jk.Residual(lambda q: q[0])), r"kin\.q"),
        (lambda: jk.trajectory.verify(ARM, np.zeros((5, 2))), r"Trajectory\.through"),
        (lambda: jk.trajectory.plan(ARM, [0, 0], [1, 1], seed=[1, 2]), "one seed"),
        (lambda: jk.character.retarget(ARM, jk.Clip(ARM, [0.0], [[0, 0]])), "the clip first"),
    ],
)
def test_a_mistake_names_its_cure(mistake, message):
    with pytest.raises(jk.JaxikError, match=message):
        mistake()


def test_both_kinds_of_random_key_are_one_seed():
    far = jk.Reach("tool", [-0.5, 0, 0])
    old, new = (jk.solve(ARM, far, seed=make(7)) for make in (jax.random.PRNGKey, jax.random.key))
    assert old.shape == () and old.success and (old.q == new.q).all()


def test_a_typed_quaternion_need_not_have_unit_length():
    np.testing.assert_allclose(jk.Pose(quat=[1, 0, 0, 1]).apply([1, 0, 0]), [0, 1, 0], atol=1e-12)


def test_results_print_in_words():
    assert str(FAILED) == "Solution: out of reach, at q = [0. 0.]"
    assert str(FAILED[None]) == "Solution of shape (1,): 1 out of reach"


def test_no_problems_give_no_verdicts():
    assert jk.trajectory.verify(ARM, jk.trajectory.Trajectory(np.zeros((0, 5, 2)))).status.shape == (0,)
