"""Grasp a can by the best of 200 grasps, carry it over a wall, and plot the motion in pick_and_place.png."""

import matplotlib.pyplot as plt
import numpy as np

import jaxik as jk
from jaxik import collision, rotations, trajectory

TOOL, PICK, PLACE = "panda_hand_tcp", np.array([0.5, -0.3, 0.062]), np.array([0.5, 0.3, 0.062])
TILTED, GRIP = rotations.about([0, 1, 0], 2.6), np.array([0, 0, 0.04])

arm = jk.robots.panda()
wall = collision.box([0.5, 0.04, 0.3], pos=[0.55, 0, 0.15])
scene = collision.Scene.of([collision.plane(), wall, collision.cylinder(0.02, 0.12, pos=PICK).named("can")])
in_hand = jk.Pose(GRIP, TILTED).inverse()
can = jk.Shape("cylinder", [0.02, 0.12], pos=in_hand.pos, quat=in_hand.quat)
carrying = collision.Body.from_model(arm).allowing(("panda_hand", "can")).holding(arm, TOOL, can, name="held")


def move(start, centre, body, scene):
    """Lift the hand, and bring it straight in to the can's place, from whichever side is best."""
    sides = rotations.about([0, 0, 1], np.linspace(-np.pi, np.pi, 200))
    grasps = trajectory.AnyOf(jk.Reach(TOOL, centre + GRIP, rotations.multiply(sides, TILTED)))
    lift = trajectory.Straight(TOOL, [0, 0, 0.08], axes="world")
    reach_in = trajectory.Straight(TOOL, [0, 0, 0.08])
    result = trajectory.plan(arm, start, grasps, body, scene, retreat=lift, approach=reach_in, spans=12)
    print(f"grasp {result.choice}: {result}")
    assert result.success
    return result.trajectory


# Taking hold changes only data, so the second move compiles nothing.
pick = move(arm.home, PICK, carrying.without("held"), scene)
place = move(pick.path(1.0), PLACE, carrying, scene.without("can"))

figure, (side, speed) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
side.fill([-0.02, 0.02, 0.02, -0.02], [0, 0, 0.3, 0.3], color="0.7", label="wall")
for label, motion, began in ("pick", pick, 0), ("place", place, pick.duration):
    t, q, velocity, _ = motion.resample(200)
    side.plot(*np.asarray(jk.fk(arm, q, TOOL).pos)[:, 1:].T, ".-", markevery=20, label=label)
    speed.plot(began + t, 100 * abs(velocity) / arm.max_velocity)
side.set(title="The tool's path from the front, every 0.1 s", xlabel="y [m]", ylabel="z [m]", aspect="equal", ylim=0)
side.legend(fontsize="small")
speed.set(title="Each joint's speed", xlabel="time [s]", ylabel="[% of its limit]", ylim=(0, 105))
figure.savefig("pick_and_place.png", dpi=120)
