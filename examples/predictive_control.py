"""Model-predictive control: a Panda plans again every 50 ms while a ball swings through its way."""

import matplotlib.pyplot as plt
import numpy as np

import jaxik as jk
from jaxik import collision, trajectory

TOOL, DOWN, PERIOD, RADIUS = "panda_hand_tcp", [0, 1, 0, 0], 0.05, 0.1
LIMITS = {"max_velocity": 1.0, "max_acceleration": 5.0, "max_jerk": 100.0}

arm = jk.robots.panda()
body = collision.Body.from_model(arm)
start, goal = jk.solve(arm, jk.Reach(TOOL, [[0.45, -0.45, 0.3], [0.45, 0.45, 0.3]], DOWN), arm.home).q


def ball_at(time):
    """Where the ball really is. The planner is told only its present place and velocity."""
    return np.stack(np.broadcast_arrays(0.62 + 0.15 * np.cos(2 * time), 0.0, 0.3), -1)


now, q, velocity, acceleration = 0.0, start, np.zeros(7), np.zeros(7)
motion, run = trajectory.Trajectory.line(start, goal), []
while motion.duration > 0.4:  # the last of it is simply run
    seen = ball_at(now)
    foreseen = trajectory.Moving(collision.sphere(RADIUS), [0, 0.5], [seen, seen + 500 * (seen - ball_at(now - 1e-3))])
    state = {"start_velocity": velocity, "start_acceleration": acceleration, "initial": motion}
    result = trajectory.plan(
        arm, q, goal, body, [collision.plane(), foreseen], margin=0.01, comfort=0.05, **state, **LIMITS
    )
    assert result.success, result
    motion = result.trajectory
    run.append([np.asarray(x[:-1]) for x in motion.sample(np.linspace(0, PERIOD, 51))[1:]])
    _, q, velocity, acceleration = motion.sample(PERIOD)
    now += PERIOD

run.append([x[50:] for x in motion.resample(1000)[1:]])
q, velocity, acceleration = map(np.concatenate, zip(*run, strict=True))
t = np.arange(len(q)) / 1000
gap = collision.clearance(arm, q, body, collision.sphere(RADIUS, ball_at(t)))
uses = [
    abs(x).max(1) / limit
    for x, limit in zip((velocity, acceleration, np.gradient(acceleration, t, axis=0)), LIMITS.values(), strict=True)
]
print(f"{len(run) - 1} plans; least clearance {1000 * gap.min():.0f} mm; limits used {np.max(uses, 1).round(2)}")
assert gap.min() > 0 and np.max(uses) <= 1

figure, (clear, used) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
clear.plot(t, 1000 * gap)
clear.set(title="Clearance", xlabel="time [s]", ylabel="[mm]", ylim=0)
used.plot(t, 100 * np.transpose(uses), label=["velocity", "acceleration", "jerk"])
used.set(title="The joint nearest to its limit, across all joins", xlabel="time [s]", ylabel="[%]", ylim=(0, 105))
used.legend()
figure.savefig("predictive_control.png", dpi=120)
