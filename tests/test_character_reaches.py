import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import JaxikError, Joint, Link, Model, Pose, Status, character, collision
from jaxik.character import Ball, BoneChain, Chains, Gaze, Goal, Hinge, TwoBone
from jaxik.spatial import rotations

N, A, B = 32, 0.45, 0.40
RIG = Model.from_links(
    [
        Link("root", joint=Joint("root", "free")),
        Link("upper", "root", Joint("upper", "ball"), pos=[0, 0.1, 0], quat=rotations.exp([0.2, 0, 0.1])),
        Link("twist", "upper", Joint("twist", "ball"), pos=[0, 0, -0.2]),
        Link("middle", "twist", Joint("middle", "ball"), pos=[0, 0, 0.2 - A]),
        Link("tip", "middle", Joint("tip", "ball"), pos=[0, 0, -B]),
        Link("other", "root", Joint("other", "ball"), pos=[0, -0.1, 0]),
    ]
)
LIMB = TwoBone.of(RIG, "upper", "middle", "tip", hinge="y")
UPPER, MIDDLE, TIP = 1, 3, 4
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def animated(bend=None):
    bend = rng.uniform(0.3, 2.4, N) if bend is None else np.full(N, bend)
    turns = {name: rotations.exp(rng.normal(0, 0.5, (N, 3))) for name in ("upper", "tip", "other")}
    root = Pose(rng.uniform(-0.3, 0.3, (N, 3)), rotations.exp(rng.normal(0, 1, (N, 3))))
    return RIG.configuration({"root": root, "middle": rotations.about([0, 1, 0], bend), **turns})


def at(q, model=RIG):
    return jax.tree.map(lambda x: np.asarray(x, float), jk.fk(model, q))


def around(q, low, high):
    return at(q).pos[:, UPPER] + rotations.normalize(rng.normal(size=(N, 3))) * rng.uniform(low, high, (N, 1))


def angle(a, b):
    return np.degrees(np.linalg.norm(rotations.log(rotations.multiply(rotations.inverse(a), b)), axis=-1))


def two_bone(q, goal, pole=None, twist=0.0, soften=1.0):
    return LIMB.solve(q, goal, pole_direction=np.zeros((N, 3)) if pole is None else pole, twist=twist, soften=soften)


def test_spaces_convert_both_ways():
    q, placement = animated(), Pose([1, 2, 3], rotations.exp([0, 0, 1.0]))
    world = character.bone_poses(RIG, q, "world", placement=placement, scale=2.0)
    np.testing.assert_allclose(world.pos, placement.apply(2 * at(q).pos), atol=1e-5)
    np.testing.assert_allclose(
        character.configuration(RIG, world, "world", placement=placement, scale=2.0), q, atol=1e-5
    )
    local = character.bone_poses(RIG, q, "local")
    np.testing.assert_allclose(local.quat[:, TIP], q[:, 19:23], atol=1e-6)
    np.testing.assert_allclose(character.configuration(RIG, local, "local"), q, atol=1e-5)


def test_blending_is_exact_at_its_ends_and_takes_the_short_arc():
    q, other = animated().astype("float32"), animated().astype("float32")
    other[:, 7:11] *= -1
    mask = character.bone_mask(RIG, "root", without="other")
    none, half, whole = np.asarray(character.blend(RIG, q, other, np.array([[0], [0.5], [1]]), mask))
    assert (none == q).all() and (whole[:, :23] == other[:, :23]).all() and (half[:, 23:] == q[:, 23:]).all()
    np.testing.assert_allclose(angle(q[:, 7:11], half[:, 7:11]), angle(q[:, 7:11], other[:, 7:11]) / 2, atol=1e-3)


@pytest.mark.parametrize("bend", [None, 0.0, np.pi])
def test_two_bone_is_exact_and_never_reverses(bend, monkeypatch):
    monkeypatch.setitem(globals(), "N", 4000)  # rounding shows in few
    q = animated(bend)
    goal = around(q, 0.06, 0.849)
    solution = two_bone(q, goal)
    before, after = at(q), at(solution.q)
    assert solution.success.all() and abs(after.pos[:, TIP] - goal).max() < 1e-4
    assert angle(before.quat[:, TIP], after.quat[:, TIP]).max() < 0.01
    thigh, shin = np.moveaxis(np.diff(after.pos[:, [UPPER, MIDDLE, TIP]], axis=1), 1, 0)
    np.testing.assert_allclose(np.linalg.norm([thigh, shin], axis=-1).T, [[A, B]] * N, atol=1e-5)
    assert ((np.cross(thigh, shin) * rotations.rotate(after.quat[:, UPPER], [0, 1, 0])).sum(-1) > 0).all()
    for soften in 1.0, 0.97:
        assert abs(at(two_bone(q, before.pos[:, TIP], soften=soften).q).pos - before.pos).max() < 1e-4


def test_two_bone_pole_twist_softening_and_far_goals():
    q, pole = animated(), rng.normal(size=(N, 3))
    goal, start = around(q, 0.3, 0.7), at(q).pos[:, UPPER]
    line = rotations.normalize(goal - start)

    def flat(v):
        return rotations.normalize(v - line * (v * line).sum(-1, keepdims=True))

    facing = flat(at(two_bone(q, goal, pole, twist=0.4).q).pos[:, MIDDLE] - start)
    np.testing.assert_allclose(facing, rotations.rotate(rotations.about(line, 0.4), flat(pole)), atol=1e-4)
    q = animated(1.0)
    start, distance = at(q).pos[:, UPPER], np.linspace(0.83, 1.2, N)[:, None]
    soft, room = two_bone(q, start + line * distance, soften=0.97), 0.03 * (A + B)
    expected = A + B - room * np.exp(-(distance - 0.97 * (A + B)) / room)
    np.testing.assert_allclose(at(soft.q).pos[:, TIP], start + line * expected, atol=1e-4)
    assert soft.status[-1] == Status.OUT_OF_REACH and character.warning(soft).tolist()[:: N - 1] == [False, True]


def test_stretch_and_scaled_rigs():
    q = animated()
    goal = around(q, 0.5, 1.3)
    limb = LIMB.stretched(q, goal)
    solution = limb.solve(q, goal)
    distance = np.linalg.norm(goal - at(q).pos[:, UPPER], axis=-1)
    np.testing.assert_allclose(solution.errors[:, 0, 0], np.maximum(distance - 1.2 * (A + B), 0), atol=1e-4)
    q[:, :3], size = 0, np.resize([0.5, 2.0], N)
    goal = around(q, 0.2, 0.8)
    model = character.scaled(RIG, size)
    larger = jax.tree.unflatten(jax.tree.structure(limb), [*jax.tree.leaves(model), LIMB._hinge])
    np.testing.assert_allclose(larger.solve(q, size[:, None] * goal).q, two_bone(q, goal).q, atol=1e-4)


def test_two_bone_gradients_are_right_and_finite_where_it_is_degenerate(x64):
    def knee(goal, q, pole):
        return (LIMB.solve(q, goal, pole=pole, soften=0.97).q * np.linspace(-1, 1, RIG.nq)).sum()

    q = np.concatenate([animated()[:3], animated(0.0)[:3], animated(np.pi)[:1], animated()[:3]])
    start, tip = np.asarray(jk.fk(RIG, q, ["upper", "tip"], backend="vmap").pos).transpose(1, 0, 2)
    goal = start + (tip - start) * np.array([0.8, 0.9, 0.7, 1, 2, 0.5, 1, 0, -1, 0.02])[:, None]
    goal[:3] += 0.05
    pole = np.concatenate([start[:3] + 1, tip[3:]])
    slopes = jax.jit(jax.vmap(jax.value_and_grad(knee, (0, 1, 2))))
    values, gradients = slopes(goal, q, pole)
    assert all(np.isfinite(x).all() for x in (values, *gradients))
    step = 1e-6 * rng.normal(size=goal.shape)
    change = (slopes(goal + step, q, pole)[0] - slopes(goal - step, q, pole)[0]) / 2
    np.testing.assert_allclose((gradients[0] * step).sum(-1)[:3], change[:3], rtol=1e-5)


def test_two_bone_on_hinges_with_goals_relative_to_a_bone():
    body = jk.robots.humanoid()
    wanted = body.home + np.concatenate([np.zeros((N, 7)), rng.uniform(-0.25, 0.25, (N, 33))], -1)
    poses, q = jk.fk(body, wanted, ["pelvis", "left_hand", "left_forearm"]), wanted.copy()
    q[:, 26:33] = body.home[26:33]
    goal = poses[:, 0].inverse() @ poses[:, 1]
    goal = Goal(goal.pos.at[0].set(np.nan), goal.quat, relative_to="pelvis")
    solution = TwoBone.of(body, "left_upper_arm", "left_forearm", "left_hand").solve(q, goal, pole=poses.pos[:, 2])
    np.testing.assert_allclose(solution.q[1:], wanted[1:], atol=1e-3)
    assert solution.status[0] == Status.INVALID and (solution.q[0] == q[0].astype("float32")).all()


def test_the_ray_from_the_eye_hits_the_point():
    eye, q = np.array([0.08, 0.03, 0.1]), animated()
    gaze = Gaze.of(RIG, {"tip": 0.5, "middle": 0.5, "upper": 1}, eye=eye)
    head = at(q)[:, TIP]
    goal = head.apply(eye + np.array([3, 0, 0]) + rng.uniform(-1.5, 1.5, (N, 3)))
    goal[:4] = head[:4].apply(np.array([eye / 2, [0, 0, 0], eye - [2, 0, 0], eye + np.array([0, 3, 0])]))
    goal[4] = head[4].apply(eye + np.array([2, 0, 0]))
    solution = gaze.solve(q, goal)
    after = at(solution.q)[:, TIP]
    seen = after.inverse().apply(goal) - eye
    assert np.degrees(np.arctan2(np.hypot(*seen[4:, 1:].T), seen[4:, 0])).max() < 0.01 and solution.success[4:].all()
    assert (solution.status[:4] == Status.OUT_OF_REACH).all()
    np.testing.assert_allclose(np.asarray(solution.q)[[0, 1, 2, 4]], q[[0, 1, 2, 4]], atol=1e-4)
    assert 10 < np.degrees(solution.errors[3, 0, 1]) < 30  # a quarter turn, less the cone
    side, up = rotations.rotate(after.quat, [0, 1, 0]), rotations.rotate(head.quat, [0, 0, 1])
    assert abs((side * up).sum(-1)[4:]).max() < 1e-3


def test_gaze_gradients_are_finite_where_it_is_degenerate():
    gaze, head = Gaze.of(RIG, "other"), np.array([0, -0.1, 0])
    slopes = jax.jit(jax.vmap(jax.grad(lambda goal: gaze.solve(RIG.home, goal).q[-1])))
    found = slopes(head + np.array([[2.0, 0, 0], [0, 0, 0], [0, 0, 1], [-1, 0, 0]]))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[0], [0, 0.25, 0], atol=1e-5)


@pytest.mark.parametrize("method", ["dls", "transpose", "ccd", "fabrik"])
def test_chains_reach_within_limits(method, monkeypatch):
    monkeypatch.setitem(globals(), "N", 2000)
    limits = {"upper": Ball(1.0, (-0.5, 0.5)), "twist": Hinge([0, 0, 1], 0, 0), "middle": Hinge([0, 1, 0], 0, 2.6)}
    chain = BoneChain.of(RIG, "upper", "tip", method=method, limits=limits, relaxed=0.05)
    swing = rotations.exp(rng.uniform(-0.55, 0.55, (N, 3)) * [1, 1, 0])
    goal = at(RIG.configuration({"upper": swing, "middle": rotations.about([0, 1, 0], rng.uniform(0.6, 2, N))})).pos[
        :, TIP
    ]
    start, tip = at(np.tile(RIG.home, (N, 1))).pos[0, [UPPER, TIP]]
    goal[:4] = start + np.outer([0.8, 2, -0.9, np.nan], tip - start)  # on its line, too far, beyond the cone, invalid
    solution = chain.solve(RIG.home, goal)
    q, status = np.asarray(solution.q), np.asarray(solution.status)
    error = np.linalg.norm(at(q).pos[:, TIP] - goal, axis=-1)
    assert status[0] == Status.SUCCESS and status[1] == Status.OUT_OF_REACH and status[3] == Status.INVALID
    assert status[2] in (Status.SINGULAR, Status.NOT_CONVERGED) and (q[3] == RIG.home).all()
    assert np.mean(error[4:] < 0.002) > 0.9 and ((error < 0.002) == solution.success).all()
    knee = rotations.log(q[:, 15:19])
    assert (knee[:, 1] >= 0).all() and (knee[:, 1] <= 2.6).all() and not knee[:, ::2].any()
    assert np.arccos(rotations.rotate(q[:, 7:11], [0, 0, 1])[:, 2].clip(-1, 1)).max() < 1 + 1e-5


@pytest.mark.parametrize("method", ["dls", "ccd"])
def test_restarts_free_a_chain_that_stalls_on_tight_limits(method):
    """Each hinge has less than half a turn, and the goals are those of poses within that, so all can be met."""
    limits = {"upper": Hinge([0, 1, 0], -0.3, 2.6), "twist": Hinge([0, 1, 0], -1.4, 1.4)}
    limits["middle"] = Hinge([0, 1, 0], -2.4, 0.5)
    angles = {name: rng.uniform(hinge.lower, hinge.upper, 500) for name, hinge in limits.items()}
    goal = at(RIG.configuration({name: rotations.about([0, 1, 0], x) for name, x in angles.items()})).pos[:, TIP]
    goal[:3] = [[0, 0.1, -2], [np.nan, 0, 0], [0, 0.6, 0]]  # too far, invalid, and off the plane of the hinges
    q = RIG.configuration({"middle": rotations.about([0, 1, 0], 0.4), "tip": rotations.exp([0.3, 0.2, 0.1])})
    options = {"method": method, "limits": limits, "iterations": 300}  # so that a miss is a stall, and not slowness
    once, again = (BoneChain.of(RIG, "upper", "tip", restarts=count, **options) for count in (None, 16))
    first, solution = jax.device_get((once.solve(q, goal), again.solve(q, goal)))
    error = np.linalg.norm(at(solution.q).pos[:, TIP] - goal, axis=-1)
    assert first.success[3:].mean() < 0.8 and solution.success[3:].mean() > 0.98
    assert ((error < 0.002) == solution.success).all() and not (solution.errors > first.errors).any()
    assert solution.attempts[:3].tolist() == [1, 1, 17] and (solution.status[:2] == first.status[:2]).all()
    np.testing.assert_allclose(solution.q[first.success], first.q[first.success], atol=1e-5)
    assert (solution.attempts[first.success] == 1).all() and (solution.iterations >= first.iterations).all()
    for name, hinge in limits.items():
        turn = rotations.log(solution.q[:, RIG.topology.slot(name).q])
        assert hinge.lower - 1e-6 <= turn[:, 1].min() and turn[:, 1].max() <= hinge.upper + 1e-6
    assert abs(solution.q[:, 19:] - q[None, 19:]).max() < 1e-6  # the tip's own turn cannot help, and so it stays

    def solve(restarts, goal):
        return BoneChain.of(RIG, "upper", "tip", restarts=restarts, **options).solve(q, goal).q

    hardest = 3 + solution.attempts[3:].argmax()
    none, some = jax.jit(jax.vmap(solve, (0, None)))(np.array([0, 16]), goal[hardest])
    np.testing.assert_allclose([none, some], [first.q[hardest], solution.q[hardest]], atol=1e-4)


def test_a_restarted_chain_has_the_gradient_of_its_iterations(x64):
    arm = Model.from_dh(a=[0.4, 0.3], alpha=0, d=0, lower=[-0.2, -2.5], upper=[2, 2.5])
    chain, goal = BoneChain.of(arm, "link1", "tool", restarts=8), np.array([0.5, 0.05, 0])
    slopes = jax.jit(jax.value_and_grad(lambda goal: ((s := chain.solve([0, 1.0], goal)).q[1], s), has_aux=True))
    (elbow, solution), gradient = slopes(goal)
    assert solution.success and solution.attempts > 1 and elbow < 0
    step = 1e-6 * np.array([1, -2, 0])
    np.testing.assert_allclose(gradient @ step, (slopes(goal + step)[0][0] - slopes(goal - step)[0][0]) / 2, rtol=1e-4)


def test_fabrik_keeps_roll_and_has_the_gradient_of_its_iterations(x64):
    chain, q = BoneChain.of(RIG, "middle", "tip", method="fabrik", point=[0, 0, -0.3]), animated()[0]
    poses = jk.fk(RIG, q, ["middle", "tip"], backend="vmap")
    goal, weights = np.asarray(poses[1].apply([0.05, 0.05, -0.2])), np.linspace(-1, 1, RIG.nq)
    slopes = jax.jit(jax.value_and_grad(lambda goal: ((s := chain.solve(q, goal)).q @ weights, s), has_aux=True))
    (_, solution), gradient = slopes(goal)
    turn = rotations.log(rotations.multiply(rotations.inverse(q[15:19]), np.asarray(solution.q[15:19])))
    assert solution.success and abs(turn[2]) < 0.02 * np.linalg.norm(turn)
    step = 1e-6 * np.array([1, -2, 0.5])
    np.testing.assert_allclose(gradient @ step, (slopes(goal + step)[0][0] - slopes(goal - step)[0][0]) / 2, rtol=1e-4)


def test_a_six_joint_arm_tracks_a_moving_disc():
    arm = jk.robots.ur5()
    chain, q = BoneChain.of(arm, arm.frames[0], "tool0"), np.array([0, -1.2, 1.5, -1.9, -1.57, 0], "float32")
    start, turn = jk.fk(arm, q, "tool0"), np.linspace(0, 2 * np.pi, 120)
    path = np.asarray(start.pos) + 0.15 * np.stack([np.cos(turn) - 1, np.sin(turn), np.sin(2 * turn) / 2], -1)
    tracked = np.array([q := chain.solve(q, Pose(pos, start.quat)).q for pos in path])
    tool = at(tracked, arm)[:, arm.frames.index("tool0")]
    assert np.linalg.norm(tool.pos - path, axis=-1).max() < 0.002 and angle(tool.quat, np.array(start.quat)).max() < 1


def test_shared_chains_by_weight_and_by_priority():
    arm = Model.from_dh(a=[0.5, 0.5], alpha=0, d=0)
    chains = [BoneChain.of(arm, "link1", "link2"), BoneChain.of(arm, "link1", "link2")]
    goals = [0.5, 0, 0], [0, 0.5, 0]
    weighted = Chains.of(chains).solve([0.3, 0], goals, [1.0, 0.7])
    np.testing.assert_allclose(weighted.q[0], np.arctan(0.7**2), atol=1e-3)
    ranked = Chains.of(chains, [1, 0]).solve([0.3, 0], goals)
    assert ranked.errors[1, 0] < 0.002 and not ranked.success
    alpha = character.fade(1.0, ranked, dt=0.1)
    np.testing.assert_allclose(alpha, 0.5, atol=1e-6)


def test_goals_smooth_alike_at_any_rate_and_sit_on_surfaces():
    start, end = Goal([0, 0, 0], [1, 0, 0, 0]), Goal([1, 0, 0], rotations.exp([0, 0, 1.0]))
    twice = start.towards(end, 0.05).towards(end, 0.05)
    np.testing.assert_allclose([twice.pos[0], rotations.log(twice.quat)[2]], 0.5, atol=1e-5)
    goal, hit = Goal.on_surface(collision.Terrain.boxes([1, 1, 1]), [2, 0.1, 0], [-1, 0, 0])
    assert hit.hit
    np.testing.assert_allclose(goal.moved([0, 0, 0.1]).pos, [0.52, 0.1, 0.1], atol=1e-6)


def test_a_punch_stops_at_a_thin_moving_block():
    time, held, reach = np.arange(90) / 60, np.float32(0), []
    place = np.stack([0.4 + 0 * time, np.where(time < 1, 0.3 - 0.3 * time, 2), 0 * time], -1)
    for pos in place:
        held, goal = character.blocked_reach(
            held, [0, 0, 0], [0.7, 0, 0], collision.box([0.004, 0.2, 0.2], pos), 1 / 60
        )
        reach.append(float(goal[0]))
    aside = np.maximum(place[:60, 1] - 0.1, 0)
    expected = np.where(aside < 0.05, 0.398 - np.sqrt(np.maximum(0.05**2 - aside**2, 0)), 0.7)
    clear = abs(aside - 0.05) > 1e-3
    np.testing.assert_allclose(np.array(reach[:60])[clear], expected[clear], atol=2e-4)
    np.testing.assert_allclose(0.7 - np.array(reach[62::3]), 0.352 * 0.5 ** np.arange(1, 11), atol=1e-4)
    slope = jax.grad(
        lambda x: character.blocked_reach(0.0, [0, 0, 0], [1, 0, 0], collision.sphere(0.1, [x, 0, 0]), 0.1)[1][0]
    )
    np.testing.assert_allclose(slope(jnp.float32(0.5)), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: TwoBone.of(RIG, "upper", "midle", "tip"), 'did you mean "middle"'),
        (lambda: TwoBone.of(RIG, "upper", "other", "tip"), '"other" is not below "upper"'),
        (lambda: TwoBone.of(jk.robots.humanoid(), "left_shin", "left_foot", "left_toe"), "use a BoneChain"),
        (lambda: BoneChain.of(RIG, "upper", "tip", method="ccd").solve(RIG.home, Pose()), "positions only"),
        (lambda: BoneChain.of(RIG, "upper", "tip", limits={"other": Ball()}), "no bone of the chain"),
        (lambda: BoneChain.of(RIG, "upper", "tip", restarts=-1), "restarts must be a whole number"),
        (lambda: BoneChain.of(RIG, "upper", "tip", restarts="auto"), "restarts must be an array of numbers"),
        (lambda: character.scaled(RIG, -1), "mirrored"),
    ],
)
def test_bad_chains_are_refused(build, message):
    with pytest.raises(JaxikError, match=message):
        build()
