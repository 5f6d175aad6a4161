"""Whether a tracker keeps the margin of `Avoid`, in random runs among still obstacles.

    python benchmarks/safety.py [--runs 10000]

Goals leap inside and behind the obstacles, at random gains, limits and lengths of step. Coal measures the clearance, at
the steps and between them. Half of the runs have a limit of acceleration. It exits with 1 if any run breaks a limit.
"""

import argparse
import sys
import time

import jax
import numpy as np
from common import timed

import jaxik as jk
from jaxik import collision
from judges import safety

TOOL = "tool0"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--between", type=int, default=4, help="places in each step that coal measures")
    options = parser.parse_args()
    arm = jk.robots.ur5()
    body = collision.Body.from_model(arm)
    broken = 0
    for seed, braking in enumerate((True, False)):
        runs = safety.random_runs(arm, body, TOOL, options.runs // 2, options.frames, seed)
        acceleration = runs.acceleration if braking else None
        tracker = jk.Tracker(arm, feedback=runs.feedback, max_acceleration=acceleration, reiterate="never")
        avoid = collision.Avoid(body, runs.obstacles.scene(), runs.margin)
        start = tracker.init(runs.q0, [jk.Reach(TOOL, runs.goals[0]), avoid])
        arguments = start, [jk.Reach(TOOL, runs.goals), avoid], runs.dt
        began = time.perf_counter()
        compiled = jax.jit(jk.Tracker.run).lower(tracker, *arguments).compile()
        compiling = time.perf_counter() - began
        seconds, (states, info) = timed(compiled, tracker, *arguments)

        q = np.concatenate([runs.q0[None], states.q])
        spare = safety.clearances(arm, body, runs.obstacles, q, options.between) - runs.margin
        change = abs(np.diff(states.velocity, axis=0, prepend=0)) / runs.dt[:, None, None]
        jerked = (change > 1.001 * runs.acceleration + 1e-3).any((0, 2)) & braking
        broken += (spare < 0).sum() + jerked.sum()
        print(
            f"{len(spare)} runs {'with' if braking else 'without'} max_acceleration: {(spare < 0).sum()} broke the "
            f"margin, {jerked.sum()} the acceleration; {(spare < 1e-3).sum()} came within 1 mm of the margin, the "
            f"nearest to {1e6 * spare.min():.1f} um; {1e6 * seconds / info.errors[..., 0, 0].size:.0f} us a step, "
            f"{compiling:.0f} s to compile; mean last error {info.errors[-1, :, 0, 0].mean():.3f} m"
        )
        if hasattr(info, "unsafe"):  # earlier versions are measured too
            print(f"  {info.unsafe.any(0).sum()} runs were called unsafe")
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
