"""The spline, against SciPy, and its timing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import jaxik as jk
from jaxik.trajectory import Trajectory

WAYPOINTS = np.random.default_rng(0).normal(size=(20, 9, 3)).cumsum(1) * [1, 0.3, 0]
PATHS = Trajectory.through(WAYPOINTS)


def test_the_path_is_the_natural_spline_through_its_waypoints():
    s, expected = np.linspace(0, 1, 2001), CubicSpline(np.linspace(0, 1, 9), WAYPOINTS, axis=1, bc_type="natural")
    np.testing.assert_allclose(PATHS.path(s), expected(s), atol=1e-5)
    np.testing.assert_allclose(PATHS.length, np.linalg.norm(np.diff(expected(s), axis=1), axis=-1).sum(1), rtol=5e-3)


def test_limits_hold_at_every_instant_and_are_used():
    rng = np.random.default_rng(1)
    velocity, acceleration = rng.uniform(0.5, 3, (20, 3)), rng.uniform(1, 20, (20, 3))
    timed = PATHS.timed(velocity, acceleration)
    t, q, v, a = timed.resample(500)
    use = np.maximum(abs(v) / velocity[:, None], abs(a) / acceleration[:, None]).max(-1)
    assert use.max() <= 1
    assert np.median(use[t < np.asarray(timed.duration)[:, None]]) > 0.95
    np.testing.assert_array_equal(q[:, [0, -1]], WAYPOINTS[:, [0, -1]].astype(np.float32))
    assert not v[:, [0, -1]].any()
    # Velocity and acceleration are the true derivatives, so the limits bind the motion itself.
    np.testing.assert_allclose(np.diff(q, axis=1) * 500, (v[:, 1:] + v[:, :-1]) / 2, atol=0.01)
    assert (abs(np.diff(v, axis=1)) * 500 <= 1.01 * acceleration[:, None]).all()
    np.testing.assert_allclose(np.cumsum(a, 1) / 500, v, atol=0.35)


@pytest.mark.parametrize(("distance", "expected"), [(3.0, 3 / 2 + 2 / 4), (0.25, 2 * np.sqrt(0.25 / 4)), (0.0, 0.0)])
def test_a_straight_move_takes_the_closed_form_time(distance, expected):
    move = Trajectory.line([0.0, 1.0], [distance, 1.0]).timed([2.0, np.inf], 4.0)
    assert expected <= move.duration <= 1.005 * expected + 1e-5
    np.testing.assert_allclose(move.sample(move.time_at(0.25)).q, [distance / 4, 1], atol=1e-5)
    np.testing.assert_allclose(move.stretched(8.0).sample(4.0).q, [distance / 2, 1], atol=1e-4)


def test_duration_can_be_differentiated():
    def duration(goal):
        return Trajectory.line(jnp.zeros(2), goal).timed([2.0, np.inf], 4.0).duration

    np.testing.assert_allclose(jax.jit(jax.grad(duration))(jnp.array([3.0, 0.0])), [0.5, 0], atol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PATHS.timed(0.0, 1.0), "above zero"),
        (lambda: PATHS.timed([1, 2], 1.0), r"shape \(..., 3\)"),
        (lambda: PATHS.resample(0), "rate above zero"),
        (lambda: Trajectory([[0.0, 1.0]]), "at least two points"),
        (lambda: jax.jit(lambda path: path.resample(10))(PATHS), r"use \.sample"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(jk.JaxikError, match=message):
        call()
