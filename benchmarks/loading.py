"""How long files take to load, and whether that grows linearly with their size.

    python benchmarks/loading.py [CLIP ...]

It writes rigs of 100 to 1,600 joints and clips of 1,000 to 16,000 keys to a temporary folder, and times loading them
and any clips named. Each time is the least of three loads, after the imports.
"""

import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jaxik as jk


def rig(joints: int, kind: str) -> jk.Model:
    """A tree of limbs, each five joints long."""
    rng = np.random.default_rng(0)
    links = [jk.Link("root")]
    for i in range(joints):
        parent = links[-1 if i % 5 else rng.integers(len(links))].name
        joint = jk.Joint(f"joint{i}", kind, lower=-2, upper=2)
        links.append(jk.Link(f"bone{i}", parent, joint, rng.normal(size=3), rng.normal(size=4), 1.0))
    return jk.Model.from_links(links)


def clip(joints: int, keys: int) -> jk.Clip:
    q = np.random.default_rng(0).normal(size=(keys, 4 * joints))
    return jk.Clip(rig(joints, "ball"), np.arange(keys) / 30, q)


def report(what: str, load: Callable[[Path], object], path: Path, count: int, unit: str) -> None:
    seconds = min(timeit.repeat(lambda: load(path), number=1, repeat=3))
    print(f"{what:<32}{1e3 * seconds:9.1f} ms{1e6 * seconds / count:10.1f} us per {unit}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for joints in 100, 400, 1600:
            jk.save(rig(joints, "revolute"), path := Path(folder, "rig.urdf"))
            report(f"URDF, {joints} joints", jk.load, path, joints, "joint")
        for joints, keys in (100, 30), (400, 30), (1600, 30), (20, 1000), (20, 4000), (20, 16_000):
            for suffix in "bvh", "glb":
                jk.save_clip(clip(joints, keys), path := Path(folder, f"rig.{suffix}"))
                size = (joints, "joint") if keys == 30 else (keys, "key")
                report(f"{suffix.upper()}, {joints} joints, {keys} keys", jk.load_clip, path, *size)
    for path in map(Path, sys.argv[1:]):
        report(path.name, jk.load_clip, path, len(jk.load_clip(path).times), "key")


if __name__ == "__main__":
    main()
