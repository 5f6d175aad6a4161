"""Robots among meshes, clouds and terrain: their distances, IK, tracking and planning."""

from typing import NamedTuple

import coal
import jax
import numpy as np
import pytest
import trimesh

import jaxik as jk
from jaxik import collision, lanes
from jaxik.collision import Avoid, Body, Scene, Terrain
from jaxik.spatial import rotations
from jaxik.tracking.loop import repeat
from judges import surfaces

RADIUS, LENGTH = 0.03, 0.3
ROD = jk.Model.from_links(
    [jk.Link("rod", None, jk.Joint("rod", "free"), shapes=[jk.Shape("capsule", [RADIUS, LENGTH])])]
)
ROD_BODY = Body.from_model(ROD)
SIZE = np.array([0.06, 0.1, 0.2])
BRICK = jk.Model.from_links([jk.Link("brick", None, jk.Joint("brick", "free"), shapes=[jk.Shape("box", SIZE)])])
BRICK_BODY = Body.from_model(BRICK)
TORUS = trimesh.creation.torus(0.4, 0.2, 16, 12)
BOWL = trimesh.Trimesh(TORUS.vertices, TORUS.faces[TORUS.triangles_center[:, 2] < 0.1])


def rods(count):
    """Their poses, and the same as configurations. A quarter stand upright, and a quarter lie level."""
    rng = np.random.default_rng(0)
    quat = rotations.normalize(rng.normal(size=(count, 4)))
    quat[::4], quat[1::4] = [1, 0, 0, 0], [0.5, 0.5, 0.5, 0.5]
    poses = jk.Pose(rng.uniform(-0.6, 0.6, (count, 3)), quat)
    return poses, np.hstack([poses.pos, quat])


def from_cloud(cloud, poses):
    """A rod's distances, by trying all points."""
    local = poses[:, None].inverse().apply(cloud[None, np.isfinite(cloud).all(1)])
    local[..., 2] = np.maximum(abs(local[..., 2]) - LENGTH / 2, 0)
    return np.linalg.norm(local, axis=-1).min(1) - RADIUS


def test_capsules_agree_with_coal_and_have_their_depth_in_a_solid():
    poses, q = rods(200)
    found = collision.clearance(ROD, q, ROD_BODY, collision.mesh(TORUS), backend="native")
    by_coal = surfaces.from_capsules(surfaces.for_coal(TORUS), RADIUS, LENGTH, poses)
    beads = poses[:, None].apply(np.linspace([0, 0, -LENGTH / 2], [0, 0, LENGTH / 2], 12)[None]).reshape(-1, 3)
    inside = abs(surfaces.winding(TORUS.triangles, beads)) > 0.5
    depths = np.zeros(len(beads))
    depths[inside] = surfaces.unsigned(TORUS.triangles, beads[inside])
    depth = depths.reshape(200, 12).max(1)
    assert (depth > 0).sum() > 30 and ((by_coal > 0) & (depth > 0)).any() and (depth == 0).sum() > 100
    expected = np.where(depth > 0, -depth - RADIUS, by_coal)
    np.testing.assert_allclose(found, expected, atol=2e-6)


def test_capsules_agree_with_coal_on_a_sheet_and_with_brute_force_in_a_cloud():
    poses, q = rods(200)
    cloud = surfaces.depth_image(0, 50, 80)
    scene = [collision.mesh(BOWL), collision.points(cloud, 0.01)]
    to_sheet = surfaces.from_capsules(surfaces.for_coal(BOWL), RADIUS, LENGTH, poses)
    to_cloud = from_cloud(cloud, poses) - 0.01
    assert (to_cloud < to_sheet).sum() > 20 and (to_sheet == -RADIUS).sum() > 20
    for cutoff in np.inf, 0.02, -0.01:
        found = collision.clearance(ROD, q, ROD_BODY, scene, cutoff=cutoff)
        np.testing.assert_allclose(found, np.minimum(np.minimum(to_sheet, to_cloud), cutoff), atol=2e-6)


def test_hulls_agree_with_coal_and_are_in_collision_inside_a_solid():
    poses, q = rods(400)
    floor = trimesh.Trimesh([[-20, -20, -0.6], [20, -20, -0.6], [0, 20, -0.7]], [[0, 1, 2]])
    both = trimesh.util.concatenate([TORUS, floor])
    found = np.asarray(collision.clearance(BRICK, q, BRICK_BODY, collision.mesh(both), backend="native"))
    true = surfaces.from_shapes(surfaces.for_coal(both), coal.Box(*SIZE), poses)
    inside = abs(surfaces.winding(TORUS.triangles, poses.pos)) > 0.5
    free = (true > 0) & ~inside
    assert free.sum() > 100 and (inside & (true > 0)).any() and (found[~free] < 0).all()
    assert (found - true)[free].max() < 2e-6 and (found - true)[free].min() > -1e-4


@pytest.mark.slow
def test_hulls_agree_with_brute_force_in_a_cloud_and_a_little_way_into_it():
    poses, q = rods(2000)
    cloud = surfaces.depth_image(0, 50, 80)
    beyond = abs(poses[:, None].inverse().apply(cloud[None, np.isfinite(cloud).all(1)])) - SIZE / 2
    true = (np.linalg.norm(np.maximum(beyond, 0), axis=-1) + np.minimum(beyond.max(-1), 0)).min(1) - 0.005
    shallow = true > -0.01
    assert (shallow & (true < -0.005)).sum() > 5 and (~shallow).sum() > 50
    for cutoff in np.inf, 0.02:
        found = np.asarray(collision.clearance(BRICK, q, BRICK_BODY, collision.points(cloud), cutoff=cutoff))
        excess = found - np.minimum(true, cutoff)
        assert abs(excess[shallow]).max() < 5e-6
        assert (found[~shallow] < -0.01).all()


@pytest.mark.slow
@pytest.mark.parametrize("model", [ROD, BRICK], ids=["rod", "brick"])
def test_gradients_by_the_robot_and_the_obstacles_agree_with_differences(model, x64):
    q, body = rods(100)[1], Body.from_model(model)
    scene = Scene.of([collision.mesh(TORUS), collision.points(surfaces.depth_image(0, 50, 80))])

    def total(x):
        moved = scene.with_pose(scene.capacity, jk.Pose(x[:3], rotations.exp(x[3:6])))
        moved = moved.with_pose(scene.capacity + 1, jk.Pose(x[6:9]))
        return collision.clearance(model, jk.integrate(model, q, x[9:]), body, moved, backend="native").sum()

    x = np.random.default_rng(1).uniform(-0.1, 0.1, 15)
    both = jax.jit(jax.value_and_grad(total))
    differences = [(both(x + step)[0] - both(x - step)[0]) / 2e-7 for step in 1e-7 * np.eye(15)]
    np.testing.assert_allclose(both(x)[1], differences, atol=1e-4)


# A gantry carries an upright rod. A wall at x = 0 reaches from the ground to z = 0.3, and to 0.5 on each side.
AXES = [
    jk.Link(name, parent, jk.Joint(name, "prismatic", axis, lower=-1, upper=1, max_velocity=2))
    for name, parent, axis in zip("xyz", [None, *"xy"], np.eye(3), strict=True)
]
GANTRY = jk.Model.from_links([*AXES, jk.Link("rod", "z", shapes=ROD.links[0].shapes)])
GANTRY_BODY = Body.from_model(GANTRY)
WALL = trimesh.Trimesh([[0, -0.5, -2], [0, 0.5, -2], [0, 0.5, 0.3], [0, -0.5, 0.3]], [[0, 1, 2], [0, 2, 3]])
MARGIN = 0.01


def wall(kind):
    """The scene, and an independent measure of the rod's distance to it."""
    if kind == "cloud":
        cloud = trimesh.sample.sample_surface(WALL, 20_000, seed=0)[0]
        cloud[::7] = np.nan
        return collision.points(cloud), lambda q: from_cloud(cloud, jk.Pose(np.asarray(q, float))) - 0.005
    tree = surfaces.for_coal(WALL)
    scene = collision.mesh(WALL) if kind == "mesh" else Terrain.mesh(WALL.vertices, WALL.faces)
    return scene, lambda q: surfaces.from_capsules(tree, RADIUS, LENGTH, jk.Pose(q, np.tile([1, 0, 0, 0], (len(q), 1))))


@pytest.mark.parametrize("kind", ["terrain", pytest.param("cloud", marks=pytest.mark.slow)])
def test_ik_keeps_the_margin_and_meets_the_goals_that_do(kind):
    scene, measure = wall(kind)
    goals = np.random.default_rng(0).uniform([-0.1, -0.6, 0], [0.1, 0.6, 0.6], (60, 3))
    result = jk.solve(GANTRY, [jk.Reach("rod", goals), Avoid(GANTRY_BODY, scene, MARGIN)], backend="native")
    free = measure(goals) > MARGIN
    assert 10 < free.sum() < 50 and (result.success == free).all()
    assert MARGIN <= measure(result.q)[~free].min() < MARGIN + 1e-3


@pytest.mark.slow
def test_a_tracker_brakes_before_a_wall_of_no_thickness_and_slides_along_it():
    scene, measure = wall("mesh")
    tracker = jk.Tracker(GANTRY, feedback=50.0, max_acceleration=10.0, reiterate="never", backend="native")
    avoid = Avoid(GANTRY_BODY, scene, MARGIN)
    goals = np.linspace([0.5, -0.2, 0], [0.5, 0.2, 0], 80)
    start = tracker.init([-0.5, -0.2, 0], [jk.Reach("rod", goals[0]), avoid])
    states, info = tracker.run(start, [jk.Reach("rod", goals), avoid], 0.02)
    true = measure(states.q)
    assert (states.q[:, 0] < 0).all() and MARGIN <= true.min() < MARGIN + 1e-3 and not info.unsafe.any()
    np.testing.assert_allclose(info.clearance, true, atol=2e-6)
    assert states.q[-1, 1] > 0.15


class Turn(NamedTuple):
    x: float
    running: bool


def test_the_trackers_loop_carries_no_derivatives_of_a_large_table_that_stays_the_same():
    def power(table, x):
        def turn(now):
            following = now.x * x * table[now.x.astype(np.int32)]
            return Turn(following, following < 100)

        return repeat(turn, Turn(x, x > 0)).x  # 2 leads to 8 and then 128: x^3 table[2] table[8]

    table = np.arange(1e6, dtype=np.float32)
    slope = jax.grad(lambda x, table: lanes.apply(power, table, x, rank=(1, 0), backend="native"))(2.0, table)
    assert slope == 3 * 2**2 * 16


def test_reverse_mode_hands_a_large_table_through_a_branch_unread():
    """As the gradient of a solve does with its scene. Read whole, this one would not fit a kernel."""

    def power(table, x):
        cube = jax.checkpoint(lambda x: x**3 * table[(100 * x).astype(np.int32)])
        return jax.grad(lambda x: jax.lax.cond(x > 0, cube, lambda x: -x, x))(x)

    table, x = np.arange(1e6, dtype=np.float32), np.array([-1, 0.5, 2], np.float32)
    np.testing.assert_allclose(lanes.apply(power, table, x, rank=(1, 0), backend="native"), [-1, 37.5, 2400])


@pytest.mark.slow
def test_a_plan_goes_round_a_wall():
    scene, measure = wall("cloud")
    plan = jk.trajectory.plan(GANTRY, [-0.4, 0, 0.2], [0.4, 0, 0.2], GANTRY_BODY, scene, margin=MARGIN)
    assert plan.success and measure(plan.trajectory.path(np.linspace(0, 1, 300))).min() >= MARGIN
