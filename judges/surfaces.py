"""Distances to triangles and clouds, by other libraries in float64; and things to measure."""

import coal
import numpy as np
import trimesh

import jaxik as jk


def unsigned(triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The distance from each of `points` (n, 3) to the nearest of `triangles` (m, 3, 3), by trying all in trimesh.

    Its tolerances are absolute, so it works in millimetres.
    """
    triangles = 1000 * np.asarray(triangles, float)
    found = []
    for point in 1000 * np.asarray(points, float):
        nearest = trimesh.triangles.closest_point(triangles, np.tile(point, (len(triangles), 1)))
        found.append(np.linalg.norm(nearest - point, axis=1).min())
    return np.array(found) / 1000


def winding(triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How often the triangles wind about each point: their solid angles (Van Oosterom and Strackee) over 4 pi."""
    a, b, c = np.moveaxis(triangles[None] - points[:, None, None], 2, 0)
    la, lb, lc = (np.linalg.norm(x, axis=-1) for x in (a, b, c))
    below = la * lb * lc + np.vecdot(a, b) * lc + np.vecdot(b, c) * la + np.vecdot(c, a) * lb
    return np.arctan2(np.vecdot(a, np.cross(b, c)), below).sum(1) / (2 * np.pi)


def signed(triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`unsigned`, but negative within a closed mesh."""
    return np.where(abs(winding(triangles, points)) > 0.5, -1, 1) * unsigned(triangles, points)


def for_coal(mesh: trimesh.Trimesh) -> coal.CollisionGeometry:
    """Coal's tree over the mesh's triangles, which has no inside."""
    tree = coal.BVHModelOBBRSS()
    tree.beginModel(len(mesh.faces), len(mesh.vertices))
    tree.addVertices(np.array(mesh.vertices))
    tree.addTriangles(np.array(mesh.faces))
    tree.endModel()
    return tree


def from_shapes(tree: coal.CollisionGeometry, shape: coal.CollisionGeometry, poses: jk.Pose) -> np.ndarray:
    """Coal's distance (n,) to a shape at each of `poses` (n,). In an overlap it stops at the first triangle."""
    request = coal.DistanceRequest()
    request.gjk_tolerance = 1e-9
    turns = jk.rotations.to_matrix(jk.rotations.normalize(np.asarray(poses.quat, float)))
    places = map(coal.Transform3s, turns, np.asarray(poses.pos, float))
    still = coal.Transform3s()
    return np.array([coal.distance(tree, still, shape, place, request, coal.DistanceResult()) for place in places])


def from_capsules(tree: coal.CollisionGeometry, radius: float, length: float, poses: jk.Pose) -> np.ndarray:
    """The same for a capsule along z, by its axis, so that it holds in an overlap too."""
    return np.maximum(from_shapes(tree, coal.Capsule(0, length), poses), 0) - radius


def depth_image(seed: int, rows: int = 250, columns: int = 400) -> np.ndarray:
    """Points (rows * columns, 3) in float32, seen from above: a table with a crate and a dome, noise, and NaN holes."""
    rng = np.random.default_rng(seed)
    x, y = np.meshgrid(np.linspace(0.25, 0.95, rows), np.linspace(-0.6, 0.6, columns), indexing="ij")
    crate, dome = rng.uniform([0.45, -0.3], [0.7, 0.3], (2, 2))
    z = np.where((abs(x - crate[0]) < 0.08) & (abs(y - crate[1]) < 0.1), 0.25, 0)
    z = np.maximum(z, np.sqrt(np.maximum(0.15**2 - (x - dome[0]) ** 2 - (y - dome[1]) ** 2, 0)))
    points = np.stack([x, y, z + rng.normal(0, 0.001, z.shape)], -1)
    points[(rng.random(z.shape) < 0.05) | (np.hypot(x - 0.8, y - 0.4) < 0.08)] = np.nan
    return points.reshape(-1, 3).astype(np.float32)
