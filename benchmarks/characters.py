"""The speed of the character tools, warm and on the CPU, and the quality of retargeting onto the G1.

    python benchmarks/characters.py [FOLDER]        the folder of walk.bvh and hop.bvh

Times are medians of whole calls, with arguments already on the device. Pinocchio judges the retargeted motion.
"""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxik as jk
from jaxik.character import BoneChain, Feet, retarget, walk
from jaxik.collision import Terrain

sys.path.append(str(Path(__file__).resolve().parents[1]))
from judges.retargeting import Verdict, g1_path, judge

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "motion"


def median_ms(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> float:
    jax.block_until_ready(function(*calls[0]))
    times = []
    for arguments in calls:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def chains() -> None:
    arm, rng = jk.robots.ur5(), np.random.default_rng(0)
    chain = BoneChain.of(arm, arm.frames[0], "tool0")
    starts = np.float32(np.array([0, -1.2, 1.5, -1.9, -1.57, 0]) + rng.uniform(-0.5, 0.5, (200, 12, 6)))
    goals = jax.device_get(jk.fk(arm, starts + np.float32(rng.uniform(-0.3, 0.3, starts.shape)), "tool0"))
    solve, whole = jax.jit(lambda q, goal: chain.solve(q, goal).q), chain.solve(starts, goals)
    batches = [jax.device_put((q, goal)) for q, goal in zip(starts, goals, strict=True)]
    singles = [([jax.device_put((q[k], goal[k])) for k in range(12)],) for q, goal in zip(starts, goals, strict=True)]
    one, together = median_ms(solve, [calls[0] for (calls,) in singles]), median_ms(solve, batches)
    apart = median_ms(lambda calls: [solve(*call) for call in calls], singles)
    print(f"A six-joint solve of a full pose (UR5, joints up to 0.3 rad away): {one:.3f} ms (limit 0.18),", end=" ")
    print(f"{whole.iterations.mean():.1f} iterations, {whole.success.mean():.1%} success")
    print(f"12 chains: {together:.3f} ms in one call, {apart:.3f} ms in 12: {apart / together:.1f} times (limit 2.3)")


def crowd(clip: jk.Clip) -> None:
    feet, way = Feet.of(clip), (clip.q[-1, :3] - clip.q[0, :3]) * [1, 1, 0]
    stairs = Terrain.plane() | Terrain.stairs(steps=16, pos=clip.q[0, :3] * [1, 1, 0] + way / 4, forward=way)
    step = jax.jit(lambda state, q, now: feet.step(state, q, stairs, 1 / 60, time=now)[:2])
    state, calls = feet.init(20), []
    for keys in np.arange(len(clip.times) - 100)[:, None] + 5 * np.arange(20):
        calls.append((state, *jax.device_put((clip.q[keys], clip.times[keys]))))
        state, _ = step(*calls[-1])
    print(f"Feet for 20 characters on 16 stairs: {median_ms(step, calls):.3f} ms a frame (limit 1)")


def mesh() -> None:
    x, y = np.meshgrid(*[np.linspace(0, 30, 225)] * 2, indexing="ij")
    k = (225 * np.arange(224)[:, None] + np.arange(224)).ravel()
    faces = np.concatenate([np.stack([k, k + 225, k + 226], -1), np.stack([k, k + 226, k + 1], -1)])
    start = time.perf_counter()
    terrain = Terrain.mesh(np.stack([x, y, np.sin(x) * np.cos(y)], -1).reshape(-1, 3), faces)
    built, rng = time.perf_counter() - start, np.random.default_rng(0)
    rays = (
        rng.uniform([2, 2, 2], [28, 28, 3], (100_000, 3)),
        rng.uniform([-0.4, -0.4, -1], [0.4, 0.4, -1], (100_000, 3)),
    )
    each = median_ms(Terrain.raycast, [jax.device_put((terrain, *rays))] * 5) / 100
    print(f"A mesh of {len(faces):,} triangles: built in {built:.2f} s, {each:.2f} us a ray in a batch of 100,000")


def main(folder: Path) -> None:
    chains()
    crowd(jk.load_clip(folder / "walk.bvh", scale=0.0254 / 0.45, up="y")[1::2] if folder.is_dir() else walk())
    mesh()
    g1 = jk.load(g1_path(), floating_base=True)
    print(
        "\nOn the G1, at 120 Hz without collisions; limits: nothing beyond, speed 1, 5 mm, 10 mm/s, 20 times real time"
    )
    print(f"{'':6}" + "".join(f"{name:>14}" for name in (*Verdict._fields, "x real time")))
    for name in ("walk", "hop") if folder.is_dir() else ():
        clip = jk.load_clip(folder / f"{name}.bvh")[1:]
        faster = 1000 * clip.duration / median_ms(functools.partial(retarget, clip, g1, collisions=False), [()] * 3)
        print(f"{name:6}" + "".join(f"{x:14.2f}" for x in (*judge(retarget(clip, g1, collisions=False)), faster)))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER)
