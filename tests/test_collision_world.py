"""Meshes, clouds and terrain as obstacles."""

import jax
import numpy as np
import pytest
import trimesh
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import jaxik as jk
from jaxik import collision
from jaxik.collision import Scene, Terrain
from jaxik.collision.rays import _ASKEW
from jaxik.spatial import rotations
from jaxik.viz.surfaces import of_scene
from judges import surfaces

POSE = jk.Pose([0.1, -0.2, 0.3], rotations.exp([0.3, -0.5, 0.8]))
POINTS = np.random.default_rng(0).uniform(-0.7, 0.7, (300, 3))
TORUS = trimesh.creation.torus(0.4, 0.2, 16, 12)
CUBE = np.array(trimesh.creation.box([0.8, 0.8, 0.8]).triangles)
distance = jax.jit(Scene.distance)


def soup(triangles):
    """As from an STL file, where no corner is shared."""
    return collision.mesh((np.reshape(triangles, (-1, 3)), np.arange(np.size(triangles) // 3).reshape(-1, 3)))


def test_a_closed_concave_mesh_is_solid_from_any_source(tmp_path):
    expected = surfaces.signed(TORUS.triangles, POSE.inverse().apply(POINTS))
    assert (expected < 0).sum() > 10
    TORUS.export(tmp_path / "torus.stl")
    for source in TORUS, trimesh.Scene(TORUS), (TORUS.vertices, TORUS.faces), tmp_path / "torus.stl":
        found = distance(collision.mesh(source, POSE.pos, POSE.quat), POINTS)
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_an_open_mesh_is_a_sheet():
    bowl = TORUS.triangles[TORUS.triangles_center[:, 2] < 0.1]
    np.testing.assert_allclose(distance(soup(bowl), POINTS), surfaces.unsigned(bowl, POINTS), atol=1e-6)


@pytest.mark.parametrize(
    ("triangles", "solid"),
    [
        (CUBE[:, ::-1], CUBE),
        (np.where(np.arange(12)[:, None, None] % 3, CUBE, CUBE[:, ::-1]), CUBE),
        (CUBE + np.random.default_rng(0).normal(0, 1e-12, CUBE.shape), CUBE),
        (np.r_[CUBE, CUBE], CUBE),
        (np.r_[CUBE, [[*CUBE[0, :2], [-0.7, 0, 0]]], CUBE[:2, [0, 0, 1]]], CUBE),
        (np.r_[CUBE, CUBE + 0.25], None),
        (np.r_[CUBE / 2 - [0.2, 0, 0], CUBE / 2 + [0.2, 0, 0]], None),
        (np.r_[CUBE, CUBE[:, ::-1] / 2], None),
    ],
    ids=["inside out", "wound at random", "unwelded", "doubled", "with a fin", "overlapping", "stacked", "hollow"],
)
def test_untidy_meshes_still_have_their_inside(triangles, solid):
    inside = abs(surfaces.winding(triangles if solid is None else solid, POINTS)) > 0.5
    proper = triangles[(triangles[:, 0] != triangles[:, 1]).any(-1)]
    assert inside.sum() > 5
    expected = np.where(inside, -1, 1) * surfaces.unsigned(proper, POINTS)
    np.testing.assert_allclose(distance(soup(triangles), POINTS), expected, atol=1e-6)


def test_no_edge_or_corner_confuses_inside_and_outside():
    """The points lie where the ray that tells the two apart runs through an edge or a corner."""
    rng = np.random.default_rng(1)
    a, b, _ = TORUS.triangles[rng.integers(len(TORUS.faces), size=300)].swapaxes(0, 1)
    points = a + rng.choice([0, 0.5, 0.3], (300, 1)) * (b - a) - rng.uniform(0.01, 0.3, (300, 1)) * np.array(_ASKEW)
    found = distance(collision.mesh(TORUS), points)
    np.testing.assert_allclose(found, surfaces.signed(TORUS.triangles, points), atol=1e-6)


@pytest.mark.parametrize("width", [1e-2, 1e-4, 1e-6, 1e-8, 0])
def test_slivers_keep_their_digits(width):
    """A strip has a closed form. The far triangle gives the mesh some area."""
    strip = np.array([[[0, 0, 0], [1, 0, 0], [1, width, 0]], [[1, width, 0], [0, width, 0], [0, 0, 0]]])
    local = POINTS * [1.5, width + 1e-5, 1e-4] + [0.5, width / 2, 0]
    expected = np.linalg.norm(local - np.clip(local, 0, [1, width, 0]), axis=-1)
    scene = soup(POSE.apply(np.r_[strip, [np.eye(3) + 1]]))
    np.testing.assert_allclose(distance(scene, POSE.apply(local)), expected, atol=1e-6)


def test_clouds_with_holes_agree_with_brute_force_and_compile_once(caplog):
    def check(cloud, radius):
        found = collision.points(cloud, radius).distance(POINTS)
        expected = cdist(POINTS, cloud[np.isfinite(cloud).all(1)]).min(1) - radius
        np.testing.assert_allclose(found, expected, atol=1e-6)

    check(surfaces.depth_image(0), 0.005)
    sparse = np.full((100_000, 3), np.inf)
    sparse[7] = 0.1
    with jax.log_compiles():
        check(surfaces.depth_image(1)[:70_000], 0.02)
        check(np.nan_to_num(surfaces.depth_image(2)), 0.0)
        check(sparse, 0.005)
    assert not caplog.records


def test_gradients_agree_with_differences(x64):
    cloud = TORUS.vertices + np.array([0, 0, 0.5])

    def total(x):
        pose = jk.Pose(x[:3], rotations.exp(x[3:6]))
        scene = Scene.of([collision.mesh(TORUS, pose.pos, pose.quat), collision.points(cloud, x[6])])
        return scene.with_pose(scene.capacity + 1, pose).distance(POINTS.copy() + x[None, 7:]).sum()

    x = np.array([0.1, 0, -0.1, 0.2, 0.3, -0.1, 0.02, 0, 0, 0])
    both = jax.jit(jax.value_and_grad(total))
    differences = [(both(x + step)[0] - both(x - step)[0]) / 2e-7 for step in 1e-7 * np.eye(10)]
    np.testing.assert_allclose(both(x)[1], differences, atol=1e-5)


def test_gradients_are_finite_at_contact_and_a_bad_point_spoils_only_itself():
    scene = Scene.of([soup(np.r_[CUBE, CUBE[:1, [0, 0, 1]], CUBE[:1, [0, 0, 0]]]), collision.points([[1, 1, 1]], 0.1)])
    points = np.array([CUBE[0, 0], CUBE[0, :2].mean(0), CUBE[0].mean(0), [0, 0, 0], [1, 1, 1], [np.nan, 0, 0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(scene.distance)))(points)
    np.testing.assert_allclose(values, [0, 0, 0, -0.4, -0.1, np.nan], atol=1e-6)
    assert np.isfinite(gradients[:-1]).all()


def test_a_terrain_is_a_scene_also_inside_jit():
    terrain = Terrain.plane(pos=[0, 0, -0.5]) | Terrain.mesh(TORUS.vertices, TORUS.faces, solid=True)
    terrain |= Terrain.stairs(0.2, 0.3, 2, width=0.4, landing=0.5, layer=2)
    local = POSE.inverse().apply(POINTS)
    steps = [
        trimesh.creation.box(bounds=x) for x in ([[0, -0.2, 0], [0.8, 0.2, 0.2]], [[0.3, -0.2, 0.2], [0.8, 0.2, 0.4]])
    ]
    expected = np.min([local[:, 2] + 0.5, *(surfaces.signed(x.triangles, local) for x in (TORUS, *steps))], 0)
    np.testing.assert_allclose(distance(Scene.of(terrain.moved(POSE)), POINTS), expected, atol=1e-6)
    traced = jax.jit(lambda terrain, pose: Scene.of(terrain.moved(pose)).distance(POINTS))
    np.testing.assert_allclose(traced(terrain, POSE), expected, atol=1e-6)


def test_a_height_field_is_never_farther_than_it_is_and_at_most_a_millimetre_nearer():
    heights = np.random.default_rng(1).uniform(-0.15, 0.15, (2, 5, 4))
    points = POINTS * [0.6, 0.6, 0.3]
    found = distance(Scene.of(Terrain.height_field(heights[:, None], [0.3, 0.4], pos=[-0.6, -0.6, 0])), points)
    for field, own in zip(heights, found, strict=True):
        surface = RegularGridInterpolator((np.linspace(-0.6, 0.6, 5), np.linspace(-0.6, 0.6, 4)), field)
        places = np.stack(np.meshgrid(*[np.linspace(-0.6, 0.6, 241)] * 2), -1).reshape(-1, 2)
        nearest = KDTree(np.column_stack([places, surface(places)]), compact_nodes=False).query(points)[1]
        around = np.stack(np.meshgrid(*[np.linspace(-0.005, 0.005, 41)] * 2), -1).reshape(-1, 2)
        near = np.clip(places[nearest, None] + around, -0.6, 0.6)
        true = np.linalg.norm(np.dstack([near, surface(near)]) - points[:, None], axis=-1).min(1)
        true *= np.sign(points[:, 2] - surface(points[:, :2]))
        true = np.maximum(true, abs(points[:, :2]).max(1) - 0.6)  # from within, a side may be nearer
        assert (true < -0.01).sum() > 50 and (own <= true + 2e-5).all() and (own > true - 1e-3).all()


def test_a_height_field_is_solid_beneath_and_ends_at_its_sides():
    def beside(heights):
        field = Terrain.height_field(heights, 1.0)
        return Scene.of(field).distance([[-0.5, 0.5, -3], [0.9, 0.5, -3], [0.5, 0.5, 1]])

    np.testing.assert_allclose(jax.jit(beside)(np.zeros((2, 2))), [0.5, -0.1, 1], atol=1e-5)
    assert np.isnan(jax.jit(beside)(np.array([[0, np.nan], [0, 0]]))).all()


def test_an_unknown_voxel_is_never_farther_than_its_cube():
    values = np.ones((5, 5, 5))
    values[2, 2, 2] = np.nan
    samples = 0.1 * np.argwhere(values == 1)
    true = collision.box([0.1, 0.1, 0.1], [0.2, 0.2, 0.2]).distance(samples)
    excess = collision.grid(values, 0.1, unknown="occupied").distance(samples) - true
    assert excess.min() > -0.04 and excess.max() < 1e-6


def test_meshes_and_clouds_are_drawn_where_they_are():
    scene = Scene.of([collision.mesh(TORUS, [2, 0, 0]), collision.points(surfaces.depth_image(0))])
    corners = of_scene(scene, np.array([[-9, -9, -9], [9, 9, 9]]))[1].reshape(-1, 3)
    assert abs(scene.distance(corners[::17])).max() < 0.03
    np.testing.assert_allclose([corners[:, 0].min(), corners[:, 0].max()], [0.25, 2.6], atol=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: collision.points([]), "empty"),
        (lambda: collision.points(np.full((5, 3), np.nan)), "none of this cloud's 5 points"),
        (lambda: collision.points(np.zeros((4, 5, 3))), "reshape an image"),
        (lambda: collision.points("cloud.pcd"), "array of numbers"),
        (lambda: collision.points(POINTS, -1), "not be negative"),
        (lambda: collision.points(POINTS * 1e9), "in metres"),
        (lambda: collision.points(np.broadcast_to(0.0, (10**9, 3))), "thin the cloud"),
        (lambda: jax.jit(collision.points)(POINTS), "outside jit"),
        (lambda: collision.mesh("no such.stl"), "no such mesh"),
        (lambda: collision.mesh(__file__), "cannot read"),
        (lambda: collision.mesh(trimesh.Trimesh()), "empty"),
        (lambda: collision.mesh(([], [])), "empty"),
        (lambda: collision.mesh(POINTS), "a file, a trimesh or"),
        (lambda: collision.mesh((np.eye(3), [[0, 1, 3]])), "from 0 to 2"),
        (lambda: collision.mesh((np.eye(4, 3), [[0, 1, 2, 3]])), "integer faces"),
        (lambda: collision.mesh((np.eye(3) * np.nan, [[0, 1, 2]])), "finite"),
        (lambda: collision.mesh((np.eye(3), [[0, 1, 1]])), "any area"),
        (lambda: collision.mesh((np.eye(3) * 1e9, [[0, 1, 2]])), "in metres"),
        (lambda: collision.mesh((np.eye(3), np.broadcast_to([0, 1, 2], (10**9, 3)))), "simplify the mesh"),
        (lambda: jax.jit(lambda x: collision.mesh((x, [[0, 1, 2]])))(np.eye(3)), "outside jit"),
        (lambda: Scene.of(Terrain.height_field(np.zeros((1100, 1100)), 0.1)), "crop the height field"),
    ],
)
def test_bad_obstacles_are_refused(build, message):
    with pytest.raises(jk.JaxikError, match=message):
        build()
