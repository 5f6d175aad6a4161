"""Carry a can over a wall, upright, and plot the path and its clearance in pick_and_place.png."""

import matplotlib.pyplot as plt
import numpy as np

import jaxik as jk
from jaxik import collision, trajectory

TOOL, DOWN, LIFT = "panda_hand_tcp", [0, 1, 0, 0], np.array([0, 0, 0.06])
PICK, PLACE = np.array([0.5, -0.3, 0.09]), np.array([0.5, 0.3, 0.09])

arm = jk.robots.panda()
can = jk.Shape("capsule", [0.03, 0.05], pos=[0, 0, 0.03])
body = collision.Body.from_model(arm).holding(arm, TOOL, can, name="can")
scene = collision.Scene.of([collision.plane(), collision.box([0.5, 0.04, 0.3], pos=[0.55, 0, 0.15])])

# Lift the can, carry it across and set it down, in one motion that passes above both places without stopping.
grasp = jk.solve(arm, jk.Reach(TOOL, PICK, DOWN))
result = trajectory.plan(
    arm,
    grasp.q,
    jk.Reach(TOOL, PLACE, DOWN),
    body,
    scene,
    via=[jk.Reach(TOOL, PICK + LIFT, DOWN), jk.Reach(TOOL, PLACE + LIFT, DOWN)],
    hold=jk.Align(TOOL, [0, 0, -1], tolerance=0.02),
    spans=16,
)
print(result)
assert grasp.success and result.success

t, q, velocity, _ = result.trajectory.resample(200)
tool = np.asarray(jk.fk(arm, q, TOOL).pos)
figure, (side, gap, speed) = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
side.fill([-0.02, 0.02, 0.02, -0.02], [0, 0, 0.3, 0.3], color="0.7", label="wall")
side.plot(tool[:, 1], tool[:, 2], label="tool")
side.plot(tool[::20, 1], tool[::20, 2], ".", color="C0", label="every 0.1 s")
side.set(title="Path, seen from the front", xlabel="y [m]", ylabel="z [m]", aspect="equal", ylim=(0, 0.5))
side.legend(loc="upper center", ncols=3, fontsize="small")
gap.plot(t, 1000 * collision.clearance(arm, q, body, scene))
gap.plot(result.verdict.time, 1000 * result.verdict.clearance, "o", label="least, by the verdict")
gap.set(title="Clearance", xlabel="time [s]", ylabel="[mm]", ylim=0)
gap.legend(fontsize="small")
speed.plot(t, 100 * abs(velocity) / arm.max_velocity)
speed.set(title="Each joint's speed", xlabel="time [s]", ylabel="[% of its limit]", ylim=(0, 105))
figure.savefig("pick_and_place.png", dpi=120)
