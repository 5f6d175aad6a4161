"""Closed forms: every branch against EAIK, their numbers, singular poses, and giving up on hopeless goals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from judges.arms import FAMILIES, Eaik, random_arm

UR5 = jk.robots.ur5()
PANDA = jk.robots.panda()
HAND = "panda_hand_tcp"


def poses(model, q, frame="tool"):
    with jax.enable_x64():
        return jax.device_get(jk.fk(model, np.float64(q), frame, backend="vmap"))


def angles(count, joints=6, seed=0):
    return np.random.default_rng(seed).uniform(-np.pi, np.pi, (count, joints))


def gap(a, b):
    """The greatest difference of a joint, whole turns aside."""
    return abs((np.asarray(a) - np.asarray(b) + np.pi) % (2 * np.pi) - np.pi).max(-1)


def single(goal):
    return jax.tree.map(np.float32, goal)


def box(count, half):
    random = np.random.default_rng(1)
    quat = random.normal(size=(count, 4))
    return jk.Pose(random.uniform(-half, half, (count, 3)), quat / np.linalg.norm(quat, axis=1)[:, None])


def missing(found, wanted):
    """How many of the `wanted` solutions of each goal are not among those `found`."""
    q = np.where(np.asarray(found.success)[..., None], found.q, np.nan)
    return sum(not (gap(ours, one) < 0.06).any() for ours, theirs in zip(q, wanted, strict=True) for one in theirs)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_every_branch_that_eaik_finds_is_found(family):
    model = random_arm(10 + list(FAMILIES).index(family), family)
    q = angles(200)
    goal = poses(model, q)
    found = jk.solve_many(model, jk.Reach("tool", pose=single(goal)), 8)
    theirs = Eaik(model, "tool").branches(goal.matrix())
    total = sum(map(len, theirs))
    assert found.branch is not None and total >= 2 * len(q)
    assert missing(found, theirs) <= 0.002 * total
    assert missing(found, q[:, None]) == 0

    success = np.asarray(found.success)
    error = np.linalg.norm(poses(model, found.q).pos - goal.pos[:, None], axis=-1)
    assert error[success].max() <= 1e-4
    assert success.sum() <= 1.02 * total


@pytest.mark.parametrize("family", ["spherical wrist, two parallel axes", "three parallel axes, two that meet"])
@pytest.mark.slow
def test_an_arm_that_is_slightly_off_starts_from_the_closed_form(family):
    model = random_arm(3, family, off=3e-4)
    goal = jk.Reach("tool", pose=single(poses(model, angles(2000))))
    result = jk.solve(model, goal)
    assert result.success.mean() > 0.999
    assert np.median(result.iterations) <= 2 < np.median(jk.solve(model, goal, model.home, restarts=128).iterations)


def test_seven_joints_need_no_steps_and_other_arms_still_solve():
    goal = single(poses(PANDA, jk.sample(PANDA, 0, 2000), HAND))
    result = jk.solve(PANDA, jk.Reach(HAND, pose=goal))
    assert result.success.all() and (result.iterations == 0).mean() > 0.95

    plain = random_arm(0, None)
    result = jk.solve(plain, jk.Reach("tool", pose=single(poses(plain, angles(2000)))))
    assert result.success.mean() > 0.999 and result.iterations.min() > 0


@pytest.mark.slow
def test_a_branch_keeps_its_number_along_a_motion():
    q = np.array([0.3, -1.2, 1.4, -0.9, 1.1, 0.2]) + np.linspace(0, 0.3, 20)[:, None]
    task = jk.Reach("tool0", pose=single(poses(UR5, q, "tool0")))
    every = jk.solve_many(UR5, task, 8)
    assert every.success.all()
    np.testing.assert_array_equal(every.branch, np.tile(np.arange(8), (20, 1)))
    assert gap(every.q[1:], every.q[:-1]).max() < 0.15

    number = gap(every.q[0], q[0]).argmin()
    again = jk.solve_many(UR5, task, 1, branch=number)[..., 0]
    assert again.success.all() and (again.branch == number).all()
    assert gap(again.q, q).max() < 2e-3
    assert (jk.solve_many(UR5, task, 1, branch=8).status == jk.Status.INVALID).all()


def test_a_branch_needs_a_closed_form():
    with pytest.raises(jk.JaxikError, match="lock a seventh joint"):
        jk.solve_many(PANDA, jk.Reach(HAND, pos=[0.4, 0, 0.4], quat=[0, 1, 0, 0]), 1, branch=0)


@pytest.mark.parametrize("joint", [2, 4], ids=["straight elbow", "aligned wrist"])
def test_no_branch_is_doubled_or_hidden_near_a_singularity(joint):
    q = angles(20, seed=joint)
    q[:, joint] = np.geomspace(1e-6, 1e-2, 20)
    goal = poses(UR5, q, "tool0")
    found = jk.solve_many(UR5, jk.Reach("tool0", pose=single(goal)), 8)
    assert found.success[:, 0].all()
    for solutions, success, theirs in zip(
        found.q, found.success, Eaik(UR5, "tool0").branches(goal.matrix()), strict=True
    ):
        ours = np.asarray(solutions)[np.asarray(success)]
        assert (gap(ours[:, None], ours[None])[np.triu_indices(len(ours), 1)] > 0.05).all()
        regular = theirs[abs(np.sin(theirs[:, 4])) > 0.05]
        assert all((gap(ours, one) < 0.06).any() for one in regular)


def test_out_of_reach_is_a_proof_and_gives_the_best_failure():
    goal = box(200, 0.9)
    task = jk.Reach("tool0", pose=single(goal))
    found = jk.solve_many(UR5, task, 8)[..., 0]
    exists = np.array([len(theirs) > 0 for theirs in Eaik(UR5, "tool0").branches(goal.matrix())])
    assert 0.2 < exists.mean() < 0.8
    np.testing.assert_array_equal(found.success, exists)
    assert (found.status[~exists] == jk.Status.OUT_OF_REACH).all()
    distance = np.linalg.norm(poses(UR5, found.q, "tool0").pos - goal.pos, axis=-1)
    np.testing.assert_allclose(found.errors[:, 0, 0], distance, atol=1e-5)


def test_giving_up_early_loses_no_goal_and_little_error():
    task = jk.Reach(HAND, pose=single(box(1000, 0.8)))
    brief = jk.solve(PANDA, task)
    patient = jk.solve(PANDA, task, restarts=128)
    assert 0.2 < patient.success.mean() < 0.8
    np.testing.assert_array_equal(brief.success, patient.success)

    failed = ~np.asarray(patient.success)
    assert (patient.attempts[failed] == 129).all() and np.median(brief.attempts[failed]) < 10
    ours, best = (np.linalg.norm(result.errors[failed, 0], axis=-1) for result in (brief, patient))
    assert (ours < 1.1 * best + 1e-3).mean() > 0.97


@pytest.mark.slow
def test_the_nearest_solution_does_not_leap_at_a_singular_pose_or_on_a_limit():
    q = angles(300)
    q[:200, 4] = 0
    q[100:, 5] = UR5.upper[5]
    near = np.float32(np.clip(q + 0.01 * angles(300, seed=1), UR5.lower, UR5.upper))
    found = jk.solve_nearest(UR5, jk.Reach("tool0", pose=single(poses(UR5, q, "tool0"))), near)
    assert found.success.all() and abs(found.q - near).max() < 0.2


def test_the_nearest_solution_is_no_further_than_a_known_one():
    q = np.asarray(jk.sample(PANDA, 2, 200))
    near = np.clip(q + np.random.default_rng(0).normal(size=q.shape) * 0.3, PANDA.lower[None], PANDA.upper[None])
    found = jk.solve_nearest(PANDA, jk.Reach(HAND, pose=single(poses(PANDA, q, HAND))), np.float32(near))
    assert found.success.all()
    assert (np.linalg.norm(found.q - near, axis=-1) <= np.linalg.norm(q - near, axis=-1) + 1e-2).mean() >= 0.99


@pytest.mark.slow
def test_each_branch_has_its_own_derivative(x64):
    goal = poses(UR5, [0.3, -1.2, 1.4, -0.9, 1.1, 0.2], "tool0")

    def branches(pos):
        return jk.solve_many(UR5, jk.Reach("tool0", pos=pos, quat=goal.quat), 8).q

    direction = np.array([0.3, -0.5, 0.8])
    _, slope = jax.jvp(branches, (jnp.asarray(goal.pos),), (direction,))
    differences = (branches(goal.pos + 1e-6 * direction) - branches(goal.pos - 1e-6 * direction)) / 2e-6
    assert abs(differences).max(-1).min() > 0.1
    np.testing.assert_allclose(slope, differences, atol=1e-5)
