"""Speed over cores, batch sizes and lengths of chain; and batched kinematics beside Pinocchio and frax.

python benchmarks/scaling.py [cores] [batches] [chains] [kinematics]
"""

import os
import sys
import time

import jax
import numpy as np
import pinocchio as pin
from common import ROUNDS, Judge, in_new_process, load, timed, typical

import jaxik as jk

TOOL = "panda_hand_tcp"
ON_CORES = """
import os
os.sched_setaffinity(0, {cores})
import jaxik as jk
from common import typical
arm = jk.robots.panda()
print(typical(jk.solve, arm, jk.Reach("panda_hand_tcp", pose=jk.fk(arm, jk.sample(arm, 0, 300_000), "panda_hand_tcp"))))
"""


def cores() -> None:
    """One core and two take turns, each in a new process, and each keeps its best time."""
    available = sorted(os.sched_getaffinity(0))
    rounds = [[in_new_process(ON_CORES.format(cores=available[:count]))[0] for count in (1, 2)] for _ in range(ROUNDS)]
    one, two = np.min(rounds, 0)
    print(f"300,000 Panda goals: {1e3 * one:.0f} ms on one core, {1e3 * two:.0f} ms on two: {one / two:.2f} times")


def batches() -> None:
    arm = jk.robots.panda()
    for count in 10**3, 10**4, 10**5, 10**6, 10**7:
        goals = jk.Reach(TOOL, pose=jk.fk(arm, jk.sample(arm, 0, count), TOOL))
        seconds = typical(jk.solve, arm, goals, repeats=max(1, min(30, 3_000_000 // count)))
        print(f"{count:>10,} Panda goals: {1e9 * seconds / count:5.0f} ns each")


def chains() -> None:
    for joints in 7, 20, 50, 100, 200:
        snake = jk.Model.from_dh(1.5 / joints, np.resize([np.pi / 2, -np.pi / 2], joints), 0, lower=-1.5, upper=1.5)
        goals = jk.Reach("tool", pose=jk.fk(snake, jk.sample(snake, 0, 10_000), "tool"))
        first, result = timed(jk.solve, snake, goals)
        each = typical(jk.solve, snake, goals, repeats=3) / 10_000
        print(
            f"{joints:3} joints: success {result.success.mean():.2%}, "
            f"{1e6 * each:6.2f} us a goal, first solve {first:.1f} s"
        )


def kinematics() -> None:
    from frax.robots.franka_panda import load_panda

    arm, count = load("panda").lock("panda_finger_joint1"), 100_000
    q, judge, peer = jk.sample(arm, 0, count), Judge("panda", arm), load_panda()
    ours = jax.jit(lambda q: (jk.fk(arm, q, TOOL), jk.jacobian(arm, q, TOOL)))
    theirs = jax.jit(jax.vmap(lambda q: (peer.ee_transform(q), peer.ee_jacobian(q))))
    frame, some = judge.robot.getFrameId(TOOL), judge.configurations(q[:20_000])
    start = time.perf_counter()
    for configuration in some:
        J = pin.computeFrameJacobian(judge.robot, judge.data, configuration, frame, pin.LOCAL_WORLD_ALIGNED)
        pin.updateFramePlacement(judge.robot, judge.data, frame)
    peers = {"Pinocchio": (time.perf_counter() - start) / len(some), "frax": typical(theirs, q) / count}
    np.testing.assert_allclose(ours(q)[1][len(some) - 1], J[:, :7], atol=1e-5)
    each = typical(ours, q, repeats=31) / count
    print(f"Tool pose and Jacobian, for each of {count:,} configurations: {1e9 * each:.0f} ns")
    for name, seconds in peers.items():
        print(f"  {name}: {1e9 * seconds:.0f} ns, {seconds / each:.0f} times as long")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cores, batches, chains, kinematics)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
