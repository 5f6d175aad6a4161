"""A million hard solves in float32, checked in float64: no `q` that is not finite, no broken limit, no false success.

    python benchmarks/robustness.py [TREES]

Each random tree has a size from 3 mm to 30 m, and every fourth stands a kilometre from the origin. Its 50,000 goals mix
ordinary poses with the all-zero pose, poses at the limits, half-turn errors, far goals, NaN and infinity.
"""

import sys
from collections import Counter
from pathlib import Path

import jax
import numpy as np

import jaxik as jk
from jaxik import rotations

sys.path.append(str(Path(__file__).resolve().parents[1]))
from judges.trees import KINDS, random_tree

GOALS = 50_000


def poses(model: jk.Model, q: np.ndarray) -> jk.Pose:
    with jax.enable_x64():
        return jax.tree.map(np.array, jk.fk(model, np.float64(q), "tip"))


def goals_for(model: jk.Model, scale: float, rng: np.random.Generator) -> jk.Pose:
    q, kind = np.array(jk.sample(model, int(rng.integers(2**31)), GOALS)), rng.integers(50, size=GOALS)
    q[kind == 0] = model.home
    q[kind == 1] = np.asarray(model.clip(100 * q[kind == 1]))
    goals = poses(model, q)
    half_turns = rotations.about(np.eye(3)[rng.integers(3, size=GOALS)], np.pi)
    goals.quat[kind == 2] = rotations.multiply(poses(model, model.home).quat, half_turns)[kind == 2]
    goals.pos[kind == 3] += 10 * scale
    goals.pos[kind == 4, 0], goals.pos[kind == 5, 1], goals.quat[kind == 6] = np.nan, np.inf, 0
    return goals


def faults(seed: int) -> int:
    rng = np.random.default_rng(seed)
    scale = 10 ** rng.uniform(-2.5, 1.5)
    model = random_tree(
        seed, rng.choice(KINDS, 7, p=[0.4, 0.1, 0.1, 0.04, 0.1, 0.1, 0.02, 0.04, 0.1]), scale, chain=True
    )
    if seed % 4 == 3:
        model = jk.Model.from_links([jk.Link("site", pos=(1000, 0, 0))]).attach(model, "site")
    goals = goals_for(model, scale, rng)
    result = jax.tree.map(np.asarray, jk.solve(model, jk.Reach("tip", pose=goals)))
    q, reached, claimed = np.float64(result.q), poses(model, result.q)[result.success], goals[result.success]
    angles = rotations.norm(rotations.log(rotations.multiply(rotations.inverse(reached.quat), claimed.quat)))
    false = (~((rotations.norm(reached.pos - claimed.pos) <= 1e-4) & (angles <= 1e-3))).sum()
    swings = model.topology.swings[0]
    cones = ((q[:, swings] / np.where(q[:, swings] < 0, model.lower[swings], model.upper[swings])) ** 2).sum(-1)
    broken = (~((q >= model.lower) & (q <= model.upper)).all(-1) | (cones > 1).any(-1) | ~np.isfinite(q).all(-1)).sum()
    statuses = ", ".join(f"{n} {jk.Status(s).name.lower()}" for s, n in sorted(Counter(result.status.tolist()).items()))
    print(f"tree {seed:2}, {scale:6.3f} m: {false} false, {broken} outside limits; {statuses}", flush=True)
    return int(false + broken)


if __name__ == "__main__":
    sys.exit(sum(map(faults, range(int(sys.argv[1]) if sys.argv[1:] else 20))) > 0)
