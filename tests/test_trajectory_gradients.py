"""Derivatives of verdicts, followed paths and plans, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import collision, lanes
from jaxik.collision import rows
from jaxik.trajectory import AnyOf, Moving, Straight, Trajectory, follow, optimize, plan, verify

ARM = jk.Model.from_dh(a=[0.4, 0.3, 0.2], alpha=0, d=0, lower=-2.8, upper=2.8, max_velocity=2.0)
BODY = collision.Body.from_shapes(ARM, {"tool": [jk.Shape("sphere", [0.04])]})


def agree(function, x, step):
    """Each result's gradient is within 2% of central differences, and every input matters."""
    function = jax.jit(function)
    steps = np.diag(step * np.maximum(abs(x), 1))
    slopes = np.transpose([(function(x + dx) - function(x - dx)) / (2 * dx.max()) for dx in steps])
    found = np.asarray(jax.jit(jax.jacrev(function))(x))
    assert (abs(slopes).max(0) > 1e-3).all()
    assert (np.linalg.norm(found - slopes, axis=1) <= 0.02 * np.linalg.norm(slopes, axis=1)).all(), (found, slopes)
    assert (np.linalg.norm(found - slopes, axis=0) <= 0.02 * np.linalg.norm(slopes, axis=0)).all(), (found, slopes)


def test_a_verdicts_clearance_changes_with_the_path_and_the_obstacle():
    def clearance(x):
        path = Trajectory.through(jnp.array([[-1.0, 0.2, 0.1], [0.0, x[0], 0.3], [1.0, 0.2, 0.1]]))
        return verify(ARM, path, BODY, collision.sphere(x[1], jnp.array([x[2], 0.4, 0.05]))).clearance[None]

    agree(clearance, np.array([0.5, 0.1, 1.0]), 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("redundant", [False, True])
def test_a_followed_path_changes_with_its_waypoints_and_limits(x64, redundant):
    start = np.array([-0.9, 1.4, -0.5])
    first = jk.fk(ARM, start, "tool")

    def outcome(x):
        pos = jnp.stack([first.pos, jnp.array([x[0], 0.1, 0]), jnp.array([0.5, x[1], 0])])
        seam = jk.Reach("tool", pos=pos, quat=None if redundant else first.quat)
        found = follow(ARM, start, seam, max_acceleration=x[2]).trajectory
        return jnp.array([*found.points[-1], found.length, found.duration])

    agree(outcome, np.array([0.65, 0.3, 3.0]), 0.001)


def elbow(weight, path):
    return weight * (path.points[:, 1] ** 2).mean()


def planned(x):
    """By the geometry, a joint limit that it runs along, the ends, an obstacle, a weight and other limits."""
    arm = ARM.with_geometry(jk.Pose(x[0] * ARM.geometry.pos, ARM.geometry.quat))
    arm = arm.with_limits(upper=jnp.array([2.8, 2.8, x[1]]))
    start, goal = jnp.array([-1.0, x[2], 0.1]), jnp.array([x[3], 0.3, 0.1])
    ball = collision.sphere(x[4], jnp.array([x[5], 0.05, 0]))
    own = jax.tree_util.Partial(elbow, x[6])
    return plan(arm, start, goal, BODY, ball, costs=own, starts=1, max_acceleration=x[7], margin=x[8], comfort=0.05)


def replanned(x):
    """By the start's velocity, the goal, an obstacle's place and time, and the limits on acceleration and jerk."""
    ball = Moving(collision.sphere(0.1), jnp.array([0, x[2]]), jnp.array([[1.1, 0.1, 0], [x[3], 0, 0]]))
    limits = {"max_acceleration": x[4], "max_jerk": x[5], "comfort": 0.05}
    velocity, goal = jnp.array([x[0], 0, 0]), jnp.array([x[1], 0.3, 0.1])
    return optimize(
        ARM, Trajectory.line(jnp.array([-1.0, 0.3, 0.1]), goal), BODY, ball, start_velocity=velocity, **limits
    )


def grasping(x):
    """By the grasp that is chosen, and the length of the approach to it."""
    grasps = jk.Reach("tool", pos=jnp.array([[2.0, 0, 0], [x[0], x[1], 0]]), quat=jk.rotations.about([0, 0, 1], x[2]))
    return plan(ARM, [-1.0, 0.8, 0.1], AnyOf(grasps), approach=Straight("tool", jnp.array([x[3], 0, 0])), spans=8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "x"),
    [
        (planned, [1.0, 0.3, 0.3, 1.0, 0.1, 0.95, 0.5, 8.0, 0.005]),
        (replanned, [0.8, 1.0, 1.0, 0.93, 6.0, 30.0]),
        (grasping, [0.6, 0.3, 0.7, 0.08]),
    ],
)
def test_a_plan_changes_with_all_that_it_depends_on(x64, call, x):
    def outcome(x):
        result = call(x)
        found = result.trajectory
        return jnp.where(
            result.success & result.converged, jnp.array([found.length, found.duration, *found.path(0.4)]), jnp.nan
        )

    agree(outcome, np.array(x), 1e-3)


SHAPES = [jk.Shape("box", [0.1, 0.14, 0.2]), jk.Shape("cylinder", [0.06, 0.15])]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.kind)
def test_a_hulls_contact_turns_as_its_curvature_says(x64, shape):
    """Against vertices, edges, faces and rims, of a ball, a box, a cylinder and a plane."""
    slides = [jk.Joint(f"slide{i}", "prismatic", axis) for i, axis in enumerate(np.eye(3))]
    turns = [jk.Joint(f"turn{i}", "revolute", axis) for i, axis in enumerate(np.eye(3))]
    names = [None, *"abcdef"]
    model = jk.Model.from_links([jk.Link(*x) for x in zip(names[1:], names, slides + turns, strict=False)])
    body = collision.Body.from_shapes(model, {"f": [shape]})
    solids = [collision.sphere(0.1), collision.box([0.2, 0.3, 0.1]), collision.cylinder(0.08, 0.2)]
    scene = collision.Scene.of([*solids, collision.plane(pos=[0, 0, -0.5])])

    def slope(q):
        return rows.linearised(model, q, body, lambda _: scene, q[:0], jnp.asarray(2.0))[1].sum(0)

    rng = np.random.default_rng(0)
    places = rng.normal(size=(40, 3))
    q = np.hstack([0.35 * places / np.linalg.norm(places, axis=1, keepdims=True), rng.uniform(-3, 3, (40, 3))])
    way = rng.normal(size=q.shape) * [0.1, 0.1, 0.1, 1, 1, 1]
    slopes = jax.jit(lambda q: jax.jvp(lambda q: lanes.apply(slope, q, rank=1), (q,), (way,)))
    differences = (slopes(q + 1e-3 * way)[0] - slopes(q - 1e-3 * way)[0]) / 2e-3
    errors = np.linalg.norm(slopes(q)[1] - differences, axis=1) / np.linalg.norm(differences, axis=1)
    assert np.quantile(errors, 0.9) < 0.02  # a few of the steps cross from one feature to another


@pytest.mark.slow
def test_a_plan_between_two_obstacles_by_a_cover_of_spheres_settles_and_differentiates_in_float32():
    row = [jk.Shape("sphere", [0.03], pos=[-0.02 * k, 0, 0]) for k in range(9)]
    body = collision.Body.from_shapes(ARM, {"tool": row})

    def outcome(x):
        scene = [collision.sphere(0.1, jnp.array([x[0], x[1], 0])), collision.sphere(0.1, jnp.array([x[0], -0.05, 0]))]
        result = plan(ARM, [-1.0, 0.6, 0.3], [1.0, 0.6, 0.3], body, scene, comfort=0.05, iterations=200)
        return jnp.where(result.success & result.converged, result.trajectory.length, jnp.nan)

    both = jax.jit(jax.value_and_grad(outcome))
    x = np.array([0.93, 0.06], np.float32)
    differences = np.array([both(x + dx)[0] - both(x - dx)[0] for dx in 2e-3 * np.eye(2, dtype=x.dtype)]) / 4e-3
    assert np.linalg.norm(both(x)[1] - differences) < 0.02 * np.linalg.norm(differences)
