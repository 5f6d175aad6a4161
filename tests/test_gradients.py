"""Derivatives of `solve` against central differences. One batch holds many cases, so that they share a compile."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import Joint, Link, Pose, Status

TIGHT = 1e-13
TOOL = "tool"


def arm(count):
    """A skew arm, with no singular pose near those used here."""
    axes = [(0, 0, 1), (0, 1, 0), (0.2, 1, 0), (1, 0.3, 0.4), (0, 0.5, 1)]
    links = [Link("base")]
    for i, axis in enumerate(axes[:count]):
        joint = Joint(f"j{i}", axis=axis, lower=-2.5, upper=2.5)
        links.append(Link(f"link{i}", links[-1].name, joint, pos=[0.25 * (i > 0), 0.03 * i, 0.1]))
    return jk.Model.from_links([*links, Link(TOOL, links[-1].name, pos=[0.2, 0.1, 0.05])])


def cases(usual, **special):
    """The inputs of one case for each name, stacked. Each has the `usual` inputs but for those that it gives."""
    return {key: np.array([case.get(key, x) for case in special.values()], float) for key, x in usual.items()}


def outputs(solution):
    return jnp.concatenate([solution.q, solution.errors.reshape(*solution.status.shape, -1)], -1)


def differences(solve, inputs, key, direction, h):
    """Central differences of the fourth order."""
    at = [np.asarray(outputs(solve({**inputs, key: inputs[key] + k * h * direction}))) for k in (-2, -1, 1, 2)]
    return (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / (12 * h)


def assert_gradients(solve, inputs, keys=None, h=1e-3):
    """For each input and case, reverse mode agrees with differences along a random direction. Gives the gradients."""
    rng, (values, pull_back) = np.random.default_rng(0), jax.vjp(lambda x: outputs(solve(x)), inputs)
    cotangent = rng.normal(size=values.shape)
    (gradients,) = pull_back(cotangent)
    for key in keys or inputs:
        direction = rng.uniform(-1, 1, inputs[key].shape)
        expected = differences(solve, inputs, key, direction, h)
        found = np.reshape(gradients[key] * direction, (len(values), -1)).sum(-1)
        error = abs(found - (expected * cotangent).sum(-1))
        assert (error <= 1e-5 * np.maximum(np.linalg.norm(expected, axis=-1), 1e-2)).all(), (key, error, found)
    return gradients


class TestOneLevel:
    """A UR5, whose solution is unique on its branch."""

    model = jk.robots.ur5()
    tool = model.frames[-1]
    q = np.array([0.3, -1.1, 1.4, -0.7, 1.0, 0.4])
    goal = jk.fk(model, q, tool)
    usual = {  # noqa: RUF012
        "pos": goal.pos,
        "quat": goal.quat,
        "point": np.zeros(3),
        "weight": 1.0,
        "rot_weight": [0.5, 0.4, 0.6],
        "lower": model.lower,
        "upper": model.upper,
        "origins": model.geometry.pos,
        "turns": model.geometry.quat,
        "q0": q + 0.4,
    }

    @staticmethod
    @jax.jit
    def solve(x):
        self = TestOneLevel
        model = self.model.with_geometry(Pose(x["origins"], x["turns"])).with_limits(x["lower"], x["upper"])
        settings = {key: x[key] for key in ("point", "weight", "rot_weight")}
        return jk.solve(model, jk.Reach(self.tool, x["pos"], x["quat"], tolerance=TIGHT, **settings), x["q0"])

    def inputs(self):
        return cases(
            self.usual,
            cold={},
            warm={"q0": self.q},
            upper_limit={"upper": np.where(np.arange(6) == 2, 1.2, self.model.upper)},
            lower_limit={"lower": np.where(np.arange(6) == 4, 1.3, self.model.lower)},
            out_of_reach={"pos": 1.8 * np.asarray(self.goal.pos)},
        )

    def test_every_input(self, x64):
        inputs = self.inputs()
        assert self.solve(inputs).status.tolist() == [Status.SUCCESS] * 2 + [Status.OUT_OF_REACH] * 3
        gradients = assert_gradients(self.solve, inputs)
        assert abs(gradients["upper"][2, 2]) > 0.01
        assert abs(gradients["lower"][3, 4]) > 0.01

    def test_bad_items_give_zero_and_spare_the_rest(self, x64):
        good, bad = self.inputs(), self.inputs()
        bad["pos"][1, 0], bad["quat"][2], bad["origins"][3, 2] = np.nan, 0, np.inf

        def gradients(inputs):
            values, pull_back = jax.vjp(lambda x: outputs(self.solve(x)), inputs)
            return pull_back(np.ones(values.shape))[0]

        for found, expected in zip(*map(jax.tree.leaves, (gradients(bad), gradients(good))), strict=True):
            np.testing.assert_array_equal(found[1:4], 0)
            np.testing.assert_array_equal(found[::4], expected[::4])

    def test_singular_poses_have_finite_gradients(self, x64):
        singular = np.array([np.zeros(6), *(np.where(np.arange(6) == k, x, self.q) for k in (2, 4) for x in (0, 1e-9))])
        goals = jk.fk(self.model, singular, self.tool)
        inputs = {**cases(self.usual, **dict.fromkeys("abcde", {})), "pos": goals.pos, "quat": goals.quat}  # noqa: RUF024
        values, pull_back = jax.vjp(
            lambda x: outputs(self.solve(x)), jax.tree.map(np.array, {**inputs, "q0": singular})
        )
        np.testing.assert_allclose(values[:, :6], singular, atol=1e-12)
        gradient = pull_back(np.ones(values.shape))[0]["pos"]
        assert ((abs(gradient).max(-1) > 0.01) & (abs(gradient).max(-1) < 1e3)).all()


@pytest.mark.slow
class TestPriorities:
    """Five joints: a goal and a sphere to stay in, then a posture."""

    model = arm(5)

    @staticmethod
    @jax.jit
    def solve(x):
        tasks = [
            jk.Reach(TOOL, x["pos"], tolerance=TIGHT),
            jk.Distance("link3", x["centre"], radius=x["radius"], mode="inside", tolerance=TIGHT),
            jk.Posture(x["posture"], joint_weight=x["joint_weight"]),
        ]
        return jk.solve(TestPriorities.model.with_limits(upper=x["upper"]), tasks, x["q0"], iterations=2000)

    def test_every_input(self, x64):
        posture = np.array([0.2, -0.5, 0.9, 0.3, 0.4])
        usual = {"pos": [0.8, 0.5, 0.2], "centre": [0.6, 0.2, 0.6], "radius": 0.6, "posture": posture}
        usual |= {"joint_weight": [1, 0.8, 1.2, 0.9, 1.1], "upper": self.model.upper, "q0": posture}
        inputs = cases(usual, cold={}, warm={}, inequality={"radius": 0.23}, limit={"upper": [2, 2, 2, 2, 1.1]})
        inputs["q0"][1] = self.solve(inputs).q[0]
        assert self.solve(inputs).success.all()
        gradients = assert_gradients(self.solve, inputs)
        assert (abs(gradients["radius"]) > 0.01).tolist() == [False, False, True, False]
        assert (abs(gradients["upper"][:, 4]) > 0.01).tolist() == [False, False, False, True]


@pytest.mark.slow
def test_three_levels_and_a_conflict_at_the_top(x64):
    @jax.jit
    def solve(x):
        heights = [jk.Residual(height, x["heights"][:, i], ranks=[0], weight=x["weights"][:, i]) for i in range(2)]
        side = jk.Reach(TOOL, x["pos"], pos_mask=(False, True, False), priority=1, tolerance=TIGHT)
        return jk.solve(arm(3), [*heights, side, jk.Posture(x["posture"])], x["posture"], iterations=2000)

    usual = {"heights": [0.2, 0.4], "weights": [1, 0.7], "pos": [0, 0.4, 0], "posture": [0.2, -0.5, 0.9]}
    inputs = cases(usual, first={}, second={"posture": [0.1, 0.6, -0.8]})
    assert (solve(inputs).status == Status.COMPROMISE).all()
    assert_gradients(solve, inputs)


def height(kin, goal):
    return kin.pose(TOOL).pos[2] - goal


@pytest.mark.slow
def test_a_posture_below_a_goal_out_of_reach(x64):
    # At full stretch the rows have no multipliers. The spin about the line to the goal is left for the posture.
    links = [Link("base"), Link("upper", "base", Joint("shoulder", "ball"))]
    links += [Link("lower", "upper", Joint("elbow", axis=(0, 1, 0)), pos=[0.4, 0.1, 0.1])]
    model = jk.Model.from_links([*links, Link(TOOL, "lower", pos=[0.3, 0.1, -0.1])])
    posture, goal = np.array([0.9, 0.3, -0.2, 0.25, 0.7]), np.array([0.9, 0.5, 0.4])
    posture[:4] /= np.linalg.norm(posture[:4])

    def closed_form(goal):
        elbow = np.arctan2(-0.1, 0.3) - np.arctan2(0.1, 0.4)
        tool = jk.fk(model, jnp.append(posture[:4], elbow), TOOL).pos
        turn = jk.rotations.between(tool / jnp.linalg.norm(tool), goal / jnp.linalg.norm(goal))
        return jnp.append(jk.rotations.multiply(turn, posture[:4]), elbow)

    def solve(goal):
        return jk.solve(model, [jk.Reach(TOOL, goal), jk.Posture(posture)], start).q

    start, expected = closed_form(goal), jax.jacfwd(jax.jit(closed_form))(goal)
    np.testing.assert_allclose(jax.jacfwd(solve)(goal), expected, atol=1e-5 * abs(expected).max())


@pytest.mark.slow
def test_free_ball_and_swing_joints_and_closed_over_values(x64):
    links = [Link("base", joint=Joint("root", "free")), Link("upper", "base", Joint("hip", "ball"), pos=[0.2, 0, 0.1])]
    links += [Link("lower", "upper", Joint("knee", "swing", lower=-1, upper=1), pos=[0, 0.1, 0.4])]
    model = jk.Model.from_links([*links, Link(TOOL, "lower", pos=[0.1, 0, 0.4])])

    @jax.jit
    @jax.vmap
    def solve(x):
        def apart(kin):
            return x["gain"] * (kin.pose(TOOL, relative_to="upper").pos - x["offset"])

        tasks = [jk.Reach(TOOL, x["pos"], x["quat"]), jk.Residual(apart), jk.Posture(x["rest"], priority=0, weight=0.5)]
        return jk.solve(model.with_limits(upper={"knee": x["cone"]}), tasks, model.home, iterations=2000)

    usual = {"pos": [0.6, 0.2, 0.7], "quat": [0.9, 0.2, 0.3, 0.1], "rest": model.home, "cone": [1, 1]}
    inputs = cases(usual | {"gain": 2.0, "offset": [0.3, -0.1, 0.7]}, inside={}, on_the_rim={"cone": [0.2, 0.3]})
    gradients = assert_gradients(solve, inputs, h=5e-3)  # on the rim, the solver settles only to about 1e-8
    assert (abs(gradients["cone"]).min(-1) > 0.01).tolist() == [False, True]
    assert (abs(gradients["gain"]) > 1e-3).all()


class TestRedundant:
    """A Panda with no preference."""

    model = jk.robots.panda().with_limits(mobility=np.array([1, 0.5, 1, 1, 0.3, 1, 1]))
    tool = "panda_hand_tcp"

    @staticmethod
    def solve(x, tolerance=TIGHT):
        task = jk.Reach(TestRedundant.tool, x["pos"], x["quat"], tolerance=tolerance)
        return jk.solve(TestRedundant.model, task, x["q0"], iterations=x["iterations"], backend="native")

    def inputs(self):
        """Goals away from limits and singular poses, and their solutions."""
        share = np.random.default_rng(1).uniform(0.1, 0.9, (200, 7))
        q = self.model.lower + share * (self.model.upper - self.model.lower)
        q = q[np.linalg.svd(jk.jacobian(self.model, q, self.tool), compute_uv=False)[:, -1] > 0.03]
        goal = jk.fk(self.model, q, self.tool)
        return {"pos": np.array(goal.pos), "quat": np.array(goal.quat), "q0": q, "iterations": np.full(len(q), 300.0)}

    def test_the_derivative_is_that_of_solving_again_from_the_answer(self, x64):
        assert_gradients(self.solve, self.inputs(), ["pos", "quat", "q0"], h=1e-5)

    def test_an_unconverged_item_gives_zero(self, x64):
        inputs = self.inputs()
        inputs["pos"][0] += 0.05
        inputs["iterations"][0] = 1
        values, pull_back = jax.vjp(lambda x: outputs(self.solve(x)), inputs)
        assert self.solve(inputs).status[0] == Status.NOT_CONVERGED
        assert (pull_back(np.ones(values.shape))[0]["pos"] == 0).all(-1).tolist() == [True] + [False] * (
            len(values) - 1
        )

    def test_float32_agrees_with_float64(self):
        with jax.enable_x64():
            inputs = self.inputs()
            cotangent = np.random.default_rng(2).normal(size=(len(inputs["q0"]), 9))
            exact = np.array(jax.vjp(lambda x: outputs(self.solve(x)), inputs)[1](cotangent)[0]["pos"])
        found = jax.grad(lambda pos: (outputs(self.solve({**inputs, "pos": pos}, None)) * cotangent).sum())(
            inputs["pos"]
        )
        assert found.dtype == np.float32
        assert (np.linalg.norm(np.array(found) - exact, axis=-1) < 1e-3 * np.linalg.norm(exact, axis=-1)).all()


def test_second_derivatives_through_a_scan(x64):
    def elbow(goal):
        def step(q, goal):
            return jk.solve(arm(3), jk.Reach(TOOL, goal, tolerance=TIGHT), q, iterations=2000).q, None

        return jnp.sin(jax.lax.scan(step, np.array([0.2, -0.5, 0.9]), goal[None])[0]).sum()

    goals = np.array([[0.5, 0.3, 0.3], [0.9, 0.5, 0.6]])  # within reach, and beyond it
    gradient = jax.jit(jax.vmap(jax.grad(elbow)))
    steps = [[gradient(goals + k * 1e-3 * axis) for k in (-2, -1, 1, 2)] for axis in np.eye(3)]
    expected = np.stack([(a - 8 * b + 8 * c - d) / 12e-3 for a, b, c, d in steps], -1)
    found = jax.jit(jax.vmap(jax.hessian(elbow)))(goals)
    assert (abs(found - expected).max((1, 2)) < 1e-5 * abs(expected).max((1, 2))).all()


def test_a_shared_parameter_is_spared_by_missing_goals(x64):
    model, start = arm(3), np.array([0.2, -0.5, 0.9])
    goals = np.array([[0.5, 0.3, 0.3], [np.nan, 0, 0]])

    def total(point):
        hidden = jk.Reach("link2", np.full(3, np.nan), np.zeros(4), point=point, weight=0.0)
        return jk.solve(model, [jk.Reach(TOOL, goals, point=point, tolerance=TIGHT), hidden], start, backend="native").q

    q, pull_back = jax.vjp(total, np.zeros(3))
    turn = jk.fk(model, q[0], TOOL).matrix()[:3, :3]
    expected = -np.linalg.solve(jk.jacobian(model, q[0], TOOL)[:3], turn).sum(0)
    np.testing.assert_allclose(pull_back(np.ones((2, 3)))[0], expected, rtol=1e-8)


@pytest.mark.slow
def test_a_box_on_a_link_rolls_round_the_ball_that_it_avoids(x64):
    """The goal is missed, with a face, an edge and a corner against the ball."""
    ur5 = jk.robots.ur5()
    body = jk.collision.Body.from_shapes(ur5, {"tool0": [jk.Shape("box", [0.1, 0.14, 0.2])]})
    goal = np.array([0.45, 0.1, 0.3])
    reach = jk.Reach("tool0", goal, [0.1, 1, 0.3, 0.2], tolerance=1e-10)

    @jax.jit
    def solve(ball, q0):
        avoid = jk.collision.Avoid(body, jk.collision.sphere(0.1, ball), 0.01, tolerance=1e-10)
        return jk.solve(ur5, [reach, avoid], q0, iterations=2000).q

    balls = goal + np.array([[0.1, 0.02, -0.03], [0.1, 0.11, 0.02], [0.09, 0.1, -0.13]])
    q = solve(balls, np.tile(jk.solve(ur5, reach).q, (3, 1)))
    way = np.random.default_rng(0).normal(size=balls.shape)
    expected = (solve(balls + 1e-3 * way, q) - solve(balls - 1e-3 * way, q)) / 2e-3
    found = jax.jvp(lambda balls: solve(balls, q), (balls,), (way,))[1]
    assert (np.linalg.norm(found - expected, axis=1) < 0.005 * np.linalg.norm(expected, axis=1)).all()
