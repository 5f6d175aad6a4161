"""Arrays of integers work wherever lists do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import character, collision, trajectory

ARM = jk.Model.from_dh(a=[2, 1], alpha=0, d=0, lower=-3, upper=3, max_velocity=2)
FIGURE = jk.robots.humanoid()
TRACKER = jk.Tracker(ARM)
CALLS = {
    "Reach": lambda a: jk.solve(ARM, jk.Reach("tool", a([2, 1, 0]), a([1, 0, 0, 1])), a([0, 1])).q,
    "tasks": lambda a: jk.cost(
        ARM,
        a([0, 1]),
        [
            jk.Reach("tool", a([2, 1, 0]), pos_weight=a([1, 2, 3]), weight=a(2)),
            jk.Align("tool", a([0, 2, 0]), axis=a([1, 0, 0])),
            jk.LookAt("tool", a([0, 5, 0])),
            jk.Distance("tool", a([0, 1, 0]), radius=a(1)),
            jk.Posture(a([1, 1])),
            jk.JointTarget({"joint1": a(1)}),
        ],
    ),
    "Pose": lambda a: (jk.Pose(a([1, 2, 3]), a([0, 1, 0, 0])).inverse() @ jk.Pose(a([0, 0, 1]))).apply(a([1, 1, 1])),
    "rotations": lambda a: jk.rotations.slerp(jk.rotations.about(a([0, 0, 1]), a(1)), a([1, 0, 0, 0]), a(0)),
    "kinematics": lambda a: (
        jk.jacobian(ARM, a([0, 1]), "tool", a([1, 0, 0])),
        jk.integrate(ARM, a([0, 1]), a([1, 1])),
    ),
    "limits": lambda a: ARM.with_limits(a([-1, -1]), a([1, 1]), max_velocity=a(1)).clip(a([2, 0])),
    "configuration": lambda a: ARM.configuration({"joint1": a([1, 2])}),
    "Clip": lambda a: jk.Clip(ARM, a([0, 2]), a([[0, 0], [1, 3]])).sample(a([1, 2])),
    "Tracker": lambda a: TRACKER.step(TRACKER.init(a([0, 1]), jk.Posture(a([1, 1]))), jk.Posture(a([1, 1])), a(1))[0].q,
    "Terrain": lambda a: collision.Terrain.boxes(a([2, 2, 2]), a([0, 0, 1])).raycast(a([0, 0, 5]), a([0, 0, -1])),
    "Trajectory": lambda a: trajectory.Trajectory.through(a([[0, 0], [1, 2], [2, 1]])).points,
    "Gaze": lambda a: character.Gaze.of(FIGURE, "head", forward=a([1, 0, 0])).solve(FIGURE.home, a([2, 1, 1])).q,
}


@pytest.mark.parametrize("name", CALLS)
def test_arrays_of_integers_give_what_lists_give(name):
    wanted = jax.tree.leaves(CALLS[name](lambda x: x))
    for convert in np.array, jnp.array:
        for found, each in zip(jax.tree.leaves(CALLS[name](convert)), wanted, strict=True):
            np.testing.assert_allclose(found, each, atol=1e-4)
