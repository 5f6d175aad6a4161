"""The time of a warm replan: a Panda crosses its workspace past a moving ball, and plans again every 50 ms.

Each call of `plan` starts from the last plan's state, with that plan as its guess. It is timed as a user would call it,
from NumPy arrays, and under `jax.jit`.
"""

import time
from typing import Any

import jax
import numpy as np

import jaxik as jk
from jaxik import collision, trajectory

PERIOD = 0.05  # [s]
PLACES = [[0.55, 0, 0.7], [0.5, 0, -0.3]]  # of the ball, at first and after 3 s


def main() -> None:
    arm = jk.robots.panda()
    body = collision.Body.from_model(arm)
    floor = collision.plane()
    ends = jk.Reach("panda_hand_tcp", [[0.45, -0.45, 0.3], [0.45, 0.45, 0.3]], [0, 1, 0, 0])
    start, goal = np.asarray(jk.solve(arm, ends, arm.home).q)

    def replan(q: Any, velocity: Any, acceleration: Any, initial: Any, ball: Any) -> trajectory.Plan:
        state = {"start_velocity": velocity, "start_acceleration": acceleration, "initial": initial}
        limits = {"max_velocity": 1.0, "max_acceleration": 5.0, "max_jerk": 100.0}
        return trajectory.plan(arm, q, goal, body, [floor, ball], margin=0.01, **state, **limits)

    for label, call in ("plain call", replan), ("under jit", jax.jit(replan)):
        for _ in range(2):  # the first run compiles
            now, times = 0.0, []
            state, motion = (start, np.zeros(7), np.zeros(7)), trajectory.Trajectory.line(start, goal)
            while motion.duration > 0.4:
                ball = trajectory.Moving(collision.sphere(0.1), np.array([0, 3]) - now, PLACES)
                began = time.perf_counter()
                result = jax.block_until_ready(call(*state, motion, ball))
                times.append(1000 * (time.perf_counter() - began))
                assert result.success, result
                now, motion = now + PERIOD, result.trajectory
                state = jax.device_get(motion.sample(PERIOD)[1:])
        warm = times[1:]
        print(f"{label}: {len(warm)} replans, median {np.median(warm):.1f} ms, longest {max(warm):.1f} ms")


if __name__ == "__main__":
    main()
