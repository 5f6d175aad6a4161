"""Derivatives of verdicts, followed paths and plans, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import collision
from jaxik.trajectory import Trajectory, follow, verify

ARM = jk.Model.from_dh(a=[0.4, 0.3, 0.2], alpha=0, d=0, lower=-2.8, upper=2.8, max_velocity=2.0)
BODY = collision.Body.from_shapes(ARM, {"tool": [jk.Shape("sphere", [0.04])]})


def agree(function, x, step):
    """Each result's gradient is within 2% of central differences, and every input matters."""
    function = jax.jit(function)
    slopes = np.transpose([(function(x + dx) - function(x - dx)) / (2 * step) for dx in step * np.eye(len(x))])
    found = np.asarray(jax.jit(jax.jacrev(function))(x))
    assert (abs(slopes).max(0) > 1e-2).all()
    assert (np.linalg.norm(found - slopes, axis=1) <= 0.02 * np.linalg.norm(slopes, axis=1)).all(), (found, slopes)


def test_a_verdicts_clearance_changes_with_the_path_and_the_obstacle():
    def clearance(x):
        path = Trajectory.through(jnp.array([[-1.0, 0.2, 0.1], [0.0, x[0], 0.3], [1.0, 0.2, 0.1]]))
        return verify(ARM, path, BODY, collision.sphere(x[1], jnp.array([x[2], 0.4, 0.05]))).clearance[None]

    agree(clearance, np.array([0.5, 0.1, 1.0]), 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("redundant", [False, True])
def test_a_followed_path_changes_with_its_waypoints_and_limits(x64, redundant):
    start = np.array([-0.9, 1.4, -0.5])
    first = jk.fk(ARM, start, "tool")

    def outcome(x):
        pos = jnp.stack([first.pos, jnp.array([x[0], 0.1, 0]), jnp.array([0.5, x[1], 0])])
        seam = jk.Reach("tool", pos=pos, quat=None if redundant else first.quat)
        found = follow(ARM, start, seam, max_acceleration=x[2]).trajectory
        return jnp.array([*found.points[-1], found.length, found.duration])

    agree(outcome, np.array([0.65, 0.3, 3.0]), 0.001)
