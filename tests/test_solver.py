"""`solve`: answers, statuses, batching and what compiles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik.lanes.backends.cpu import calling
from judges.trees import KINDS, random_tree

PANDA, TOOL = jk.robots.panda(), "panda_hand_tcp"
PLANAR = jk.Model.from_dh(a=[0.4, 0.3, 0.2], alpha=0, d=0, lower=-2.5, upper=2.5)


def goals(count, seed=0):
    return jax.tree.map(np.array, jk.fk(PANDA, jk.sample(PANDA, seed, count), TOOL))


def errors_in_float64(model, q, frame, goal):
    with jax.enable_x64():
        reached = jax.tree.map(np.asarray, jk.fk(model, np.float64(q), frame))
    turns = [Rotation.from_quat(np.array(pose.quat), scalar_first=True) for pose in (reached, goal)]
    return np.linalg.norm(reached.pos - np.asarray(goal.pos), axis=-1), (turns[0].inv() * turns[1]).magnitude()


def test_success_survives_a_check_in_float64():
    goal = goals(20_000)
    result = jk.solve(PANDA, jk.Reach(TOOL, pose=goal))
    q, success = np.float64(result.q), np.asarray(result.success)
    distance, angle = errors_in_float64(PANDA, q, TOOL, goal)
    assert success.mean() >= 0.9995
    assert distance[success].max() <= 1e-4 and angle[success].max() <= 1e-3
    assert (q >= PANDA.lower[None]).all() and (q <= PANDA.upper[None]).all()
    np.testing.assert_allclose(result.errors[:, 0], np.stack([distance, angle], -1), atol=2e-6)


def test_an_answer_does_not_depend_on_its_batch():
    goal = goals(300)
    whole = jk.solve(PANDA, jk.Reach(TOOL, pose=goal)).q
    hardest = int(jk.solve(PANDA, jk.Reach(TOOL, pose=goal)).attempts.argmax())
    np.testing.assert_array_equal(jk.solve(PANDA, jk.Reach(TOOL, pose=goal[hardest])).q, whole[hardest])
    nested = jax.vmap(jax.vmap(lambda pose: jk.solve(PANDA, jk.Reach(TOOL, pose=pose)).q))
    np.testing.assert_array_equal(nested(jax.tree.map(lambda x: x.reshape(20, 15, -1), goal)).reshape(300, 7), whole)
    assert not np.array_equal(jk.solve(PANDA, jk.Reach(TOOL, pose=goal), seed=1).q, whole)
    assert jk.solve(PANDA, jk.Reach(TOOL, pose=goal[:0])).q.shape == (0, 7)


def test_data_compiles_nothing(caplog):
    def run(number, count):
        model = jk.robots.panda().with_limits(upper={"panda_joint1": number})
        task = jk.Reach(TOOL, pose=goal[:count], point=[0, 0, number / 100], weight=number, tolerance=number * 1e-3)
        return jk.solve(model, task, seed=int(number))

    def compiles(number, count):
        caplog.clear()
        with jax.log_compiles():
            assert run(number, count).success.any()
        return any("Compiling" in message and "solved" in message for message in caplog.messages)

    goal = goals(300)
    run(1.0, 9)
    assert not compiles(2.0, 9)
    kernels = len(calling._registered)
    run(2.0, 100)
    assert len(calling._registered) == kernels
    assert compiles(2.0, 11)  # the control: XLA does compile for a new batch size, and the log shows it


def test_a_bad_item_spares_its_neighbours():
    clean, goal = jk.solve(PANDA, jk.Reach(TOOL, pose=goals(300))), goals(300)
    goal.pos[0, 1], goal.pos[1, 2], goal.quat[2], goal.quat[3, 0], goal.pos[4] = np.nan, np.inf, 0, np.nan, 5
    goal.quat[5] *= -4
    result = jk.solve(PANDA, jk.Reach(TOOL, pose=goal))
    assert result.status[:6].tolist() == [jk.Status.INVALID] * 4 + [jk.Status.OUT_OF_REACH, jk.Status.SUCCESS]
    np.testing.assert_allclose(result.q[:4], np.tile(PANDA.home, (4, 1)), atol=1e-6)
    np.testing.assert_array_equal(result.q[6:], clean.q[6:])


def test_a_start_keeps_its_branch_and_is_brought_inside():
    q = np.array(jk.sample(PANDA, 0, 300))
    q0 = q + np.random.default_rng(0).normal(size=q.shape).astype(q.dtype) * 0.05
    q0[0], q0[1, 3] = np.nan, 9
    result = jk.solve(PANDA, jk.Reach(TOOL, pose=goals(300)), q0)
    assert result.status[0] == jk.Status.INVALID and np.isfinite(result.q).all()
    assert result.q[1, 3] <= PANDA.upper[3] and (result.attempts == 1).all()
    assert result.success.mean() > 0.95 and abs(result.q - q)[2:].max() < 0.7


def test_statuses_and_the_report():
    def outcome(pos, **options):
        task = jk.Reach("tool", pos=pos, tolerance=options.pop("tolerance", 1e-4))
        result = jk.solve(PLANAR, task, np.zeros(3), **({"iterations": 300, "relaxed": 0.05} | options))
        return jk.Status(int(result.status)), result.report(PLANAR, task)

    assert outcome([0.6, 0, 0])[0] == jk.Status.SUCCESS  # a straight chain bends to a goal on its own axis
    assert outcome([0.92, 0, 0])[0] == jk.Status.RELAXED
    assert outcome([0.1, 0.6, 0], iterations=1)[0] == jk.Status.NOT_CONVERGED
    status, report = outcome([0.31, 0.43, 0], tolerance=1e-9)
    assert status == jk.Status.IMPRECISE and "float64" in report
    status, report = outcome([-2, 0.01, 0])
    assert status == jk.Status.OUT_OF_REACH
    assert 'Reach("tool"), misses by' in report and "joint1 (upper)" in report and "restarts=" in report
    flat = jk.Reach("tool", pos=[0.5, 0, 0.2])
    assert jk.solve(PLANAR, flat, np.zeros(3)).status == jk.Status.SINGULAR


def test_float32_admits_defeat_far_from_the_origin():
    far = jk.Model.from_links([jk.Link("site", pos=(3000, 0, 0))]).attach(PLANAR, "site")
    result = jk.solve(far, jk.Reach("tool", pos=[3000.5, 0.2, 0]))
    assert result.status == jk.Status.IMPRECISE and result.errors.max() < 5e-3


def second_joint(kin, goal):
    return kin.q[1] - goal


def test_joints_that_no_task_depends_on_never_move():
    twins = PANDA.attach(PANDA, prefix="other_")
    tasks = [
        jk.Reach("panda_link5", pos=[3, 0, 0]),
        jk.Reach("other_" + TOOL, pos=[np.nan, 0, 0], weight=0.0),
        jk.Residual(second_joint, 0.3),
    ]
    result = jk.solve(twins, tasks, joints=[name for name in twins.joints if name != "panda_joint3"])
    assert result.attempts > 100 and result.status == jk.Status.OUT_OF_REACH
    np.testing.assert_array_equal(np.delete(result.q, [0, 1, 3]), np.delete(np.float32(twins.home), [0, 1, 3]))


def height(kin, goal):
    return jnp.tanh(kin.pose("f1").pos[2] - goal)


@pytest.mark.parametrize(
    ("seed", "kinds"), [(0, ("ball", "prismatic", "mimic", "swing")), (1, ("free", "continuous", "planar"))]
)
@pytest.mark.slow
def test_the_three_back_ends_agree(seed, kinds, x64):
    model = random_tree(seed, ("revolute", "fixed", *kinds), chain=True)
    q = jk.sample(model, seed, 6)
    tasks = [
        jk.Reach("tip", pos=jk.fk(model, q, "tip").pos),
        jk.Residual(height, jk.fk(model, q, "f1").pos[:, 2], ranks=0),
    ]
    q0 = jk.integrate(model, q, np.full(model.nv, 0.1))
    native, *others = (jk.solve(model, tasks, q0, backend=backend) for backend in ("native", "lanes", "vmap"))
    assert native.success.all()
    for other in others:
        np.testing.assert_allclose(other.q, native.q, atol=1e-8)
        np.testing.assert_array_equal(other.status, native.status)


@pytest.mark.parametrize(("seed", "scale"), [(0, 1e-2), (1, 1.0), (2, 30.0)])
@pytest.mark.slow
def test_random_trees_at_any_scale(seed, scale):
    model = random_tree(
        seed, [kind for kind in KINDS if seed == 1 or kind not in ("free", "planar")], scale, chain=True
    )
    goal = jk.fk(model, jk.sample(model, seed, 2000), "tip")
    result = jk.solve(model, jk.Reach("tip", pose=goal, tolerance=(1e-4 * scale, 1e-3)))
    distance, angle = errors_in_float64(model, result.q, "tip", goal)
    success = np.asarray(result.success)
    assert success.mean() > 0.995 and distance[success].max() <= 1e-4 * scale and angle[success].max() <= 1e-3
    np.testing.assert_allclose(model.clip(result.q), result.q, atol=1e-6 * max(1, scale))


def test_a_loop_stays_closed():
    other = jk.Model.from_dh(a=[0.4, 0.4], alpha=0, d=0)
    linkage = PLANAR.attach(other, pose=jk.Pose([0.5, 0, 0]), prefix="b_")
    linkage = jk.Model.from_links(linkage.links, loops=[jk.Loop("link3", "b_tool")])
    result = jk.solve(linkage, jk.Reach("tool", pos=[[0.3, 0.6, 0], [-3, 0, 0]]))
    ends = jk.fk(linkage, result.q, ["link3", "b_tool"]).pos
    assert result.success.tolist() == [True, False] and abs(ends[:, 0] - ends[:, 1]).max() < 1e-4


def ur_branches(T, d=(0.089159, 0, 0, 0.10915, 0.09465, 0.0823), a=(-0.425, -0.39225)):
    """The UR5's closed-form solutions (Hawkins, 2013) for a flange pose in its Denavit-Hartenberg frames."""

    def link(theta, d, a, alpha):
        c, s, ca, sa = np.cos(theta), np.sin(theta), np.cos(alpha), np.sin(alpha)
        return np.array([[c, -s * ca, s * sa, a * c], [s, c * ca, -c * sa, a * s], [0, sa, ca, d], [0, 0, 0, 1]])

    wrist = T[:3, 3] - d[5] * T[:3, 2]
    for shoulder in 1, -1:
        q1 = np.arctan2(wrist[1], wrist[0]) + np.pi / 2 + shoulder * np.arccos(min(1, d[3] / np.hypot(*wrist[:2])))
        x, y, z = np.array([np.sin(q1), -np.cos(q1), 0]) @ T[:3, :3]
        for flip in 1, -1:
            q5, q6 = flip * np.arccos(np.clip(z, -1, 1)), np.arctan2(-flip * y, flip * x)
            T14 = (
                np.linalg.inv(link(q1, d[0], 0, np.pi / 2))
                @ T
                @ np.linalg.inv(link(q5, d[4], 0, -np.pi / 2) @ link(q6, d[5], 0, 0))
            )
            cosine = (T14[0, 3] ** 2 + T14[1, 3] ** 2 - a[0] ** 2 - a[1] ** 2) / (2 * a[0] * a[1])
            for q3 in (np.arccos(cosine), -np.arccos(cosine)) if abs(cosine) <= 1 else ():
                q2 = np.arctan2(T14[1, 3], T14[0, 3]) - np.arctan2(a[1] * np.sin(q3), a[0] + a[1] * np.cos(q3))
                yield q1, q2, q3, np.arctan2(T14[1, 0], T14[0, 0]) - q2 - q3, q5, q6


def test_solve_many_finds_the_ur5s_analytic_branches():
    turn = np.array([2, 2, 1, 2, 2, 2]) * np.pi
    a, alpha = [0, -0.425, -0.39225, 0, 0, 0], np.array([1, 0, 0, 1, -1, 0]) * np.pi / 2
    ur5 = jk.Model.from_dh(a, alpha, [0.089159, 0, 0, 0.10915, 0.09465, 0.0823], lower=-turn, upper=turn)
    goal = jk.fk(ur5, jk.sample(ur5, 0, 400), "tool")
    result = jax.tree.map(np.asarray, jk.solve_many(ur5, jk.Reach("tool", pose=goal), 8))
    complete = []
    for T, found in zip(np.float64(goal.matrix()), result, strict=True):
        gaps = np.array(list(ur_branches(T)))[:, None] - found.q[found.success]
        complete.append((abs((gaps + np.pi) % (2 * np.pi) - np.pi).max(-1).min(-1) < 0.05).all())
    assert np.mean(complete) >= 0.99
    assert set(result.status.flat) == {jk.Status.SUCCESS, jk.Status.EXHAUSTED}


@pytest.mark.slow
def test_solve_nearest_is_as_near_as_any_known_solution():
    q = np.array(jk.sample(PLANAR, 0, 40))
    reference = q + np.random.default_rng(0).normal(size=q.shape).astype(q.dtype)
    result = jk.solve_nearest(PLANAR, jk.Reach("tool", pos=jk.fk(PLANAR, q, "tool").pos), reference)
    assert result.success.all() and result.errors.shape == (40, 1, 2)
    assert (np.linalg.norm(result.q - reference, axis=-1) <= np.linalg.norm(q - reference, axis=-1) + 1e-3).all()


def test_mistakes_are_named():
    for call, message in [
        (lambda: jk.solve(PANDA, jk.Reach("panda_hnd", pos=[0, 0, 0])), 'did you mean "panda_hand"'),
        (lambda: jk.Reach(TOOL, pos=[0, 0]), r"\(\.\.\., 3\)"),
        (lambda: jk.Reach(TOOL), "no goal"),
        (lambda: jk.solve(PANDA, jk.Reach(TOOL, pos=np.zeros((4, 3))), np.zeros((5, 7))), "do not broadcast"),
        (
            lambda: jk.solve(PANDA, jk.Reach(TOOL, pos=[0, 0, 0]), np.zeros(9)),
            r'q0 for model "panda" must have shape \(\.\.\., 7\)',
        ),
        (lambda: jk.solve(PANDA, [jk.Pose()]), "list of tasks"),
        (lambda: jk.solve(PANDA, jk.JointTarget({"panda_joint9": 0})), "did you mean"),
    ]:
        with pytest.raises(jk.JaxikError, match=message):
            call()


def test_nothing_to_do_is_no_error():
    assert jk.solve(PLANAR, []).success
    np.testing.assert_allclose(jk.solve(PLANAR, jk.Posture([3, 1, 0])).q, [2.5, 1, 0], atol=1e-5)
    assert jk.solve(PLANAR, jk.Reach("base", pos=[[0, 0, 0], [1, 0, 0]])).status.tolist() == [0, jk.Status.OUT_OF_REACH]
