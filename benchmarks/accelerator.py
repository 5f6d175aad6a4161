"""Speed and accuracy of Panda IK on JAX's default device. It needs only jaxik's core dependencies, less llvmlite.

    python benchmarks/accelerator.py [GOALS ...]

Answers are judged on the host, by 4x4 products in float64. It exits with 1 if a claimed success is false, if under
99.9% succeed, or if forward kinematics is off by more than 0.01 mm, as it would be with reduced-precision products.
"""

import sys
import time

import jax
import numpy as np

import jaxik as jk

ARM, TOOL = jk.robots.panda(), "panda_hand_tcp"


def matrices(q: np.ndarray) -> np.ndarray:
    """The tool's poses (count, 4, 4). The Panda is one chain whose joints all turn about z."""
    result, angles = np.eye(4), iter(np.asarray(q, float).T)
    for link in ARM.links[: ARM.frames.index(TOOL) + 1]:
        result = result @ jk.Pose(link.pos, link.quat).matrix()
        if link.joint and link.joint.kind != "fixed":
            angle, turn = next(angles), np.tile(np.eye(4), (len(q), 1, 1))
            turn[:, 0, 0], turn[:, 0, 1], turn[:, 1, 0], turn[:, 1, 1] = (
                np.cos(angle),
                -np.sin(angle),
                np.sin(angle),
                np.cos(angle),
            )
            result = result @ turn
    return result


def run(count: int) -> bool:
    truth = np.random.default_rng(0).uniform(ARM.lower, ARM.upper, (count, ARM.nq))
    goals = matrices(truth)
    drift = np.abs(np.asarray(jk.fk(ARM, truth, TOOL).pos) - goals[:, :3, 3]).max()
    solve, poses, times = (
        jax.jit(lambda pose: jk.solve(ARM, jk.Reach(TOOL, pose=pose))),
        jax.device_put(jk.Pose.from_matrix(goals)),
        [],
    )
    for _ in range(6):
        start = time.perf_counter()
        result = jax.block_until_ready(solve(poses))
        times.append(time.perf_counter() - start)
    q, claimed = np.asarray(result.q, float), np.asarray(result.success)
    gaps = matrices(q) - goals
    angles = 2 * np.arcsin(np.minimum(1, np.linalg.norm(gaps[:, :3, :3], axis=(1, 2)) / 8**0.5))
    right = (
        (np.linalg.norm(gaps[:, :3, 3], axis=1) <= 1e-4)
        & (angles <= 1e-3)
        & ((q >= ARM.lower) & (q <= ARM.upper)).all(1)
    )
    false = (claimed & ~right).sum()
    print(
        f"{count:>10,} goals: {1e3 * np.median(times[1:]):8.2f} ms, first call {times[0]:.1f} s; "
        f"success {claimed.mean():.3%}, {false} false; forward kinematics within {1e3 * drift:.4f} mm"
    )
    return false == 0 and claimed.mean() >= 0.999 and drift < 1e-5


if __name__ == "__main__":
    print(jax.devices()[0].device_kind)
    verdicts = [run(int(count)) for count in sys.argv[1:] or (1000, 1_000_000)]
    sys.exit(not all(verdicts))
