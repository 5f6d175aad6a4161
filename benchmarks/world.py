"""Meshes and clouds as obstacles, beside SciPy's k-d tree and coal.

    python benchmarks/world.py [--queries 5000]

The cloud is a depth image of 100,000 points with holes, and the mesh a torus of 40,000 triangles. Each line has the CPU
time of both sides, summed over all cores, and how far jaxik's distances lie above and below the peer's where the peer
finds no contact. It exits with 1 if any lies above by more than rounding.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import coal
import jax
import numpy as np
import trimesh
from common import ROOT
from scipy.spatial import KDTree

import jaxik as jk
from jaxik import collision, rotations

sys.path.append(str(ROOT))
from judges import surfaces

ROUNDING = 2e-6  # [m]
NEAR = 0.05  # [m], the cutoff of a solver


def least_seconds(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[float, Any]:
    times = []
    for _ in range(3):
        start = time.process_time()
        result = jax.block_until_ready(function(*args, **options))
        times.append(time.process_time() - start)
    return min(times), result


def compare(name: str, shape: jk.Shape, scene: collision.Scene, poses: jk.Pose, peer: Callable[[], Any]) -> float:
    """Print the times for one free shape, and give its greatest excess [m]."""
    model = jk.Model.from_links([jk.Link("body", None, jk.Joint("free", "free"), shapes=[shape])])
    arguments = model, np.hstack([poses.pos, poses.quat]), collision.Body.from_model(model), jax.device_put(scene)
    theirs, true = least_seconds(peer)
    ours, found = least_seconds(collision.clearance, *arguments)
    near, _ = least_seconds(collision.clearance, *arguments, cutoff=NEAR)
    excess = (np.asarray(found) - true)[(true > 0) & (found > 0)]
    ours, near, theirs = 1e6 * np.array([ours, near, theirs]) / len(true)
    print(
        f"{name:24}{ours:8.1f} us, {near:6.1f} with a cutoff; the peer {theirs:7.1f} us, {theirs / ours:5.1f} times as "
        f"long; from {1e6 * excess.min():.2f} to {1e6 * excess.max():.2f} um"
    )
    return excess.max()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--queries", type=int, default=5000)
    count = parser.parse_args().queries
    rng = np.random.default_rng(0)
    quat = rotations.normalize(rng.normal(size=(count, 4)))
    poses = jk.Pose(rng.uniform([0.1, -0.6, 0], [0.9, 0.6, 0.6], (count, 3)), quat)

    image = surfaces.depth_image(0)
    ours, cloud = least_seconds(lambda: jax.device_put(collision.points(image)))
    theirs, tree = least_seconds(lambda: KDTree(image[np.isfinite(image).all(1)], compact_nodes=False))
    print(f"A new cloud is on the device in {1e3 * ours:.0f} ms (limit 50); SciPy's tree takes {1e3 * theirs:.0f} ms")
    torus = trimesh.creation.torus(0.2, 0.05, 200, 100).apply_translation([0.5, 0, 0.3])
    ours, mesh = least_seconds(lambda: jax.device_put(collision.mesh(torus)))
    theirs, bvh = least_seconds(surfaces.for_coal, torus)
    print(f"A new mesh is on the device in {1e3 * ours:.0f} ms; coal's tree takes {1e3 * theirs:.0f} ms")

    def by_coal(solid: coal.CollisionGeometry) -> Callable[[], np.ndarray]:
        return lambda: surfaces.from_shapes(bvh, solid, poses)

    ball = jk.Shape("sphere", [0.03])
    size = np.array([0.06, 0.1, 0.2])
    cases = [
        ("sphere to cloud, SciPy", ball, cloud, lambda: tree.query(poses.pos)[0] - 0.035),
        ("sphere to mesh, coal", ball, mesh, by_coal(coal.Sphere(0.03))),
        ("capsule to mesh, coal", jk.Shape("capsule", [0.03, 0.2]), mesh, by_coal(coal.Capsule(0.03, 0.2))),
        ("box to mesh, coal", jk.Shape("box", size), mesh, by_coal(coal.Box(size))),
    ]
    return int(max(compare(name, shape, scene, poses, peer) for name, shape, scene, peer in cases) > ROUNDING)


if __name__ == "__main__":
    sys.exit(main())
