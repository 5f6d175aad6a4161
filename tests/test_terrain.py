import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from jaxik import JaxikError, Pose
from jaxik.collision import Terrain
from jaxik.spatial import rotations

DOWN = np.array([0.0, 0.0, -1.0])


def random_rays(count=400, spread=1.5):
    rng = np.random.default_rng(0)
    origin = rng.uniform(-spread, spread, (count, 3))
    return origin, rotations.normalize(rng.uniform(-0.6, 0.6, (count, 3)) - origin)


def lattice(heights, spacing):
    nx, ny = heights.shape
    x, y = np.meshgrid(np.arange(nx) * spacing, np.arange(ny) * spacing, indexing="ij")
    k = (np.arange(nx - 1)[:, None] * ny + np.arange(ny - 1)).ravel()
    faces = np.concatenate([np.stack([k, k + ny, k + ny + 1], -1), np.stack([k, k + ny + 1, k + 1], -1)])
    return np.stack([x, y, heights], -1).reshape(-1, 3), faces


def test_boxes_and_their_meshes_agree_with_mujoco():
    mujoco, trimesh = pytest.importorskip("mujoco"), pytest.importorskip("trimesh")
    size, pose = np.array([1.0, 0.8, 1.4]), Pose([0.1, 0, -0.1], rotations.exp([0.3, -0.5, 0.8]))
    origin, direction = random_rays()
    matrix, kind = rotations.to_matrix(pose.quat).ravel(), mujoco.mjtGeom.mjGEOM_BOX
    rays = zip(origin, direction, strict=True)
    expected = np.array([mujoco.mju_rayGeom(pose.pos, matrix, size / 2, o, d, kind) for o, d in rays])
    inside = (abs(pose.inverse().apply(origin)) < size / 2).all(-1)
    cube = trimesh.creation.box(size).subdivide()
    box, mesh = (
        terrain.raycast(origin, direction)
        for terrain in (
            Terrain.boxes(size, pose.pos, pose.quat),
            Terrain.mesh(cube.vertices, cube.faces, pose.pos, pose.quat, solid=True),
        )
    )
    assert inside.sum() > 5 and (expected < 0).sum() > 5
    for hit in box, mesh:
        np.testing.assert_array_equal(hit.hit, expected >= 0)
        np.testing.assert_array_equal(hit.inside, inside)
        np.testing.assert_allclose(hit.distance, np.where(inside, 0, np.where(expected < 0, 1000, expected)), atol=2e-5)
    np.testing.assert_allclose(box.normal, mesh.normal, atol=1e-5)


def test_a_height_field_agrees_with_marching():
    heights = np.random.default_rng(1).uniform(-0.3, 0.3, (9, 7))
    surface = RegularGridInterpolator((np.arange(9) * 0.25 - 1, np.arange(7) * 0.3 - 1), heights, bounds_error=False)
    origin, direction = random_rays()
    hit = Terrain.height_field(heights, [0.25, 0.3], pos=[-1, -1, 0]).raycast(origin, direction, 4.0)
    t = np.linspace(0, 4, 8001)
    points = origin[:, None] + t[None, :, None] * direction[:, None]
    over = points[..., 2] - surface(points[..., :2])
    crossing, inside = (over[:, :-1] > 0) & (over[:, 1:] <= 0), over[:, 0] < 0
    expected = np.where(inside, 0, np.where(crossing.any(-1), t[crossing.argmax(-1)], 4))
    np.testing.assert_array_equal(hit.inside, inside)
    assert np.mean(abs(hit.distance - expected) < 1e-3) > 0.995  # marching itself can step over a graze
    assert 0.2 < np.mean(hit.hit & ~hit.inside) < 0.9


def test_a_large_mesh_leaks_at_no_edge_or_corner():
    rng = np.random.default_rng(2)
    vertices, faces = lattice(rng.uniform(0, 0.01, (225, 225)), 0.1)
    assert len(faces) > 100_000
    corners = vertices[faces[rng.integers(len(faces), size=400)]]
    corners = corners[(abs(corners[..., :2] - 11.2) < 11).all((1, 2))]
    goal = np.concatenate([corners[:, 0], (corners[:, 0] + corners[:, 1]) / 2, (corners[:, 0] + corners[:, 2]) / 2])
    offset = rng.uniform(-1, 1, goal.shape) * [1, 1, 0] * rng.integers(2, size=(len(goal), 1)) + [0, 0, 2]
    hit = Terrain.mesh(vertices, faces).raycast(goal + offset, -offset)
    np.testing.assert_allclose(hit.point, goal, atol=2e-5)


def test_layers_misses_and_bad_rays():
    grass = Terrain.height_field(np.full((2, 2), 0.9), 4.0, pos=[-2, -2, 0], layer=4)
    terrain = grass | Terrain.plane() | Terrain.stairs(0.2, 0.3, 2, pos=[1, 0, 0], layer=2)
    origin = np.array([[1.4, 0, 1]] * 4 + [[np.nan, 0, 1], [1.4, 0, 1]])
    hit = terrain.raycast(origin, DOWN, np.array([2, 2, 2, 2, 2, 0.5]), np.array([7, 3, 1, 8, 7, 3]))
    np.testing.assert_allclose(hit.distance, [0.1, 0.6, 1, 2, 0, 0.5], atol=1e-6)
    assert hit.layer.tolist() == [4, 2, 1, 0, 0, 0] and hit.part.tolist() == [3, 2, 0, -1, -1, -1]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(hit))


def test_stairs_lead_down_with_any_up():
    stairs = Terrain.stairs(-0.2, 0.3, 3, forward=[0, 0, 1], up=[0, 1, 0])
    hit = stairs.raycast([[0, 1, z] for z in (-0.1, 0.1, 0.4, 0.7)], [0, -1, 0], 3.0)
    np.testing.assert_allclose(hit.point[:3, 1], [0, -0.2, -0.4], atol=1e-6)
    assert not hit.hit[3]


def test_gradients_are_those_of_the_surface():
    heights = jnp.array([[0.0, 0.2], [0.4, 1.0]])

    def height(place, heights, lift):
        terrain = Terrain.height_field(heights, 1.0) | Terrain.boxes([1, 1, 1]).moved(Pose(jnp.array([3, 0, lift])))
        return terrain.raycast(jnp.append(place, 2.0), DOWN).point[2]

    slopes = jax.jit(jax.vmap(jax.grad(height, (0, 1, 2)), (0, None, None)))
    by_place, by_heights, by_lift = slopes(jnp.array([[0.25, 0.5], [3, 0], [9, 9]]), heights, 0.0)
    np.testing.assert_allclose(by_place, [[0.6, 0.3], [0, 0], [0, 0]], atol=1e-6)
    np.testing.assert_allclose(by_heights[0], [[0.375, 0.375], [0.125, 0.125]], atol=1e-6)
    np.testing.assert_allclose(by_lift, [0, 1, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Terrain.plane([0, 0, 0]), "normal is zero"),
        (lambda: Terrain.boxes([1, -1, 1]), "above zero"),
        (lambda: Terrain.height_field([[0.0, np.nan], [0, 0]], 1), "finite"),
        (lambda: Terrain.mesh(np.eye(3), [[0, 1, 3]]), "from 0 to 2"),
        (lambda: Terrain.stairs(forward=[0, 0, 1]), "across up"),
    ],
)
def test_bad_terrain_is_refused(build, message):
    with pytest.raises(JaxikError, match=message):
        build()
