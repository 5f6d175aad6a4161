"""The built-in humanoid climbs stairs, watching a lamp and holding a hand out to it. Writes character.png."""

import numpy as np

from jaxik import character, viz
from jaxik.collision import Terrain

clip = character.walk(seconds=6)
body, lamp = clip.model, [5.5, 0.6, 2.4]
stairs = Terrain.plane() | Terrain.stairs(rise=0.15, run=0.44, steps=7, pos=[1, 0, 0], width=1.5, landing=2)

# The layers come in this order: feet, reaches, look-at. Each takes the whole clip as a batch.
q, feet = character.Feet.of(clip).plant(stairs)
arm = character.TwoBone.of(body, "left_upper_arm", "left_forearm", "left_hand")
q = arm.solve(q, lamp, soften=0.9, keep="local", alpha=np.clip(clip.times - 3, 0, 1)).q
look = character.Gaze.of(body, {"head": 0.7, "torso": 1}, eye=[0.09, 0, 0.15]).solve(q, lamp)

print(f"The pelvis drops by up to {feet.drop.max():.2f} m; the lamp is seen {look.success.mean():.0%} of the time.")
viz.draw(body, look.q, terrain=stairs, trace=["left_toe", "right_toe"]).figure.savefig("character.png")
