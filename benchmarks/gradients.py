"""What a gradient adds to a solve.

    python benchmarks/gradients.py [--goals 10000] [--posture] [--humanoid]

It solves full-pose Panda goals, made from uniform joint values, from a cold start. It times the solve alone, and the
value and gradient, by the goals, of a loss on the answer. Each time is the least of 20 calls, taken in turn. The
gradient is checked against the pseudo-inverse of the Jacobian in float64.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxik as jk


def timed(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function(*args))
    return time.perf_counter() - start


def compare(name: str, solve: Callable[[jk.Pose], jk.Solution], goals: jk.Pose) -> tuple[jk.Solution, jk.Pose]:
    """Print the times, and give the solution and the gradient of half its squared length."""
    alone = jax.jit(solve)
    both = jax.jit(jax.value_and_grad(lambda goals: (solve(goals).q ** 2).sum() / 2))
    compiles = [timed(function, goals) for function in (alone, both)]
    first, second = np.min([[timed(function, goals) for function in (alone, both)] for _ in range(20)], 0)
    solution = alone(goals)
    print(f"{name}: {len(solution.q):,} problems, {solution.success.mean():.2%} solved")
    print(f"  solve               {1e3 * first:9.2f} ms   first call {compiles[0]:5.1f} s")
    print(
        f"  value and gradient  {1e3 * second:9.2f} ms   first call {compiles[1]:5.1f} s   {second / first:.2f} times"
    )
    return solution, both(goals)[1]


def check(arm: jk.Model, tool: str, solution: jk.Solution, gradient: np.ndarray) -> None:
    """Compare the gradient by position with the least-motion one, on the joints that are off their limits."""
    q = np.asarray(solution.q, float)
    free = (q > arm.lower + 2e-6) & (q < arm.upper - 2e-6)  # limits are rounded inward by about half that
    with jax.enable_x64():
        jacobian = np.asarray(jk.jacobian(jax.tree.map(np.array, arm), q, tool)) * free[:, None]
    expected = np.einsum("nj,nji->ni", q, np.linalg.pinv(jacobian))[:, :3]
    errors = np.linalg.norm(gradient - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    regular = np.asarray(solution.success) & (np.linalg.svd(jacobian, compute_uv=False)[:, -1] > 0.02)
    print(f"  relative error of the gradient, on the {regular.mean():.0%} of poses with no singular value below 0.02:")
    print(f"  median {np.median(errors[regular]):.1e}, worst {errors[regular].max():.1e}")
    print(f"  finite for {np.isfinite(gradient).all(-1).mean():.2%} of all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--goals", type=int, default=10_000)
    parser.add_argument("--posture", action="store_true", help="also time a Panda with a posture at a lower priority")
    parser.add_argument("--humanoid", action="store_true", help="also time a humanoid with goals for hands and feet")
    args = parser.parse_args()

    arm, tool = jk.robots.panda(), "panda_hand_tcp"
    goals = jk.fk(arm, jk.sample(arm, jax.random.key(0), (args.goals,)), tool)
    solution, gradient = compare("Panda", lambda goals: jk.solve(arm, jk.Reach(tool, pose=goals)), goals)
    check(arm, tool, solution, np.asarray(gradient.pos))
    if args.posture:
        compare(
            "With a posture", lambda goals: jk.solve(arm, [jk.Reach(tool, pose=goals), jk.Posture(arm.home)]), goals
        )
    if args.humanoid:
        body = jk.robots.humanoid()
        ends = [f"{side}_{end}" for side in ("left", "right") for end in ("hand", "foot")]
        moves = 0.3 * jax.random.normal(jax.random.key(1), (args.goals, body.nv))
        goals = jk.fk(body, body.clip(jk.integrate(body, body.home, moves)), ends)
        compare("Humanoid", lambda x: jk.solve(body, [jk.Reach(f, pose=x[:, i]) for i, f in enumerate(ends)]), goals)


if __name__ == "__main__":
    main()
