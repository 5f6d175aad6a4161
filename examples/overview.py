"""Make the README's picture, overview.png: a map of reach, a planned move, and feet on stairs."""

import matplotlib.pyplot as plt
import numpy as np

import jaxik as jk
from jaxik import character, collision, trajectory, viz

arm, tool = jk.robots.panda(), "panda_hand_tcp"
figure = plt.figure(figsize=(13, 4), layout="constrained")
axes = [figure.add_subplot(1, 3, i + 1, projection="3d" if i else None) for i in range(3)]

viz.plot_reach(arm, tool, quat=[0, 1, 0, 0], cells=150, ax=axes[0])
axes[0].set(title="22,500 solves, with the tool pointing down", ylim=(-0.5, 1.0))

scene = [collision.plane(), collision.box([0.35, 0.06, 0.4], pos=[0.52, 0, 0.2])]
start, end = jk.solve(arm, jk.Reach(tool, pos=[[0.45, -0.35, 0.12], [0.45, 0.35, 0.12]], quat=[0, 1, 0, 0])).q
plan = trajectory.plan(arm, start, end, collision.Body.from_model(arm), scene)
assert plan.success
viz.draw(arm, plan.trajectory.path(np.linspace(0, 1, 61)), scene=scene, trace=tool, poses=3, ax=axes[1])
axes[1].view_init(20, 15)
axes[1].set_title("A planned move")

clip = character.walk(seconds=3.6)
stairs = collision.Terrain.plane() | collision.Terrain.stairs(0.13, 0.3, 5, pos=[0.8, 0, 0], width=1.0)
q, _ = character.Feet.of(clip).plant(stairs)
viz.draw(clip.model, q, terrain=stairs, poses=4, ax=axes[2])
axes[2].view_init(12, -110)
axes[2].set_title("A flat walk, placed on stairs")

for ax in axes[1:]:
    ax.set_axis_off()
    ax.set_box_aspect(ax.get_box_aspect(), zoom=1.2)
figure.savefig("overview.png", dpi=100, bbox_inches="tight")
