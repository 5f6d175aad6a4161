"""Solve a large batch of full-pose goals on the built-in Panda, and print success, error and speed."""

import argparse
import time

import jax
import numpy as np

from jaxik import robots
from jaxik.cli import options
from jaxik.kinematics import fk
from jaxik.solver import solve
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Reach
from jaxik.tasks.task import DEFAULT_TOLERANCE

TOOL = "panda_hand_tcp"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--goals", type=options.count, default=100_000, metavar="N", help="default: 100,000")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="chooses the goals")


def run(arguments: argparse.Namespace) -> None:
    arm = robots.panda()
    count = arguments.goals
    device = jax.devices()[0].device_kind
    print(f"Solving {count:,} full-pose goals for the Panda's tool on the {device}, within joint limits.", flush=True)
    goals = _tool(np.random.default_rng(arguments.seed % 2**32).uniform(arm.lower, arm.upper, (count, arm.nq)))
    task = jax.device_put(Reach(TOOL, pose=goals))
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(solve(arm, [task]))
        seconds.append(time.perf_counter() - start)

    q = np.asarray(result.q, float)
    miss = goals.inverse() @ _tool(q)
    metres = rotations.norm(miss.pos)
    radians = rotations.norm(rotations.log(miss.quat))
    inside = np.all([arm.lower <= q, q <= arm.upper], (0, 2))
    good = np.asarray(result.success) & inside & (metres <= DEFAULT_TOLERANCE[0]) & (radians <= DEFAULT_TOLERANCE[1])
    print(f"\n  success  {good.mean():.3%} ({good.sum():,} within 0.1 mm and 1 mrad, checked in float64)")
    for label, summary in (("error", np.median), ("", np.max)) if good.any() else ():
        errors = f"{1e3 * summary(metres[good]):.4f} mm, {1e3 * summary(radians[good]):.4f} mrad"
        print(f"  {label:<9}{errors} ({'median' if label else 'worst'} of those)")
    print(f"  speed    {1e6 * seconds[1] / count:.3g} us a goal: {count / seconds[1]:,.0f} goals a second")
    print(f"           {seconds[1]:.3g} s for the batch, and {seconds[0]:.3g} s the first time, with compiling")


def _tool(q: np.ndarray) -> Pose:
    """The tool's poses, in float64, and so on the CPU: a TPU has no such type."""
    with jax.enable_x64(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        return jax.device_get(fk(robots.panda(), q, TOOL))
