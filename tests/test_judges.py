"""The judge of motions in the hard-use benchmarks finds each kind of fault, and none in a sound motion."""

import dataclasses

import numpy as np
import pytest

import jaxik as jk
from jaxik.trajectory import Trajectory
from judges.motions import Demands, faults
from judges.twin import Twin, placement

# A ball of 2 kg and 10 cm is lifted by a metre, at up to 1 m/s and 2 m/s^2.
BALL = jk.Shape("sphere", [0.1])
LIFT = jk.Model.from_links([jk.Link("ball", None, jk.Joint("lift", "prismatic", upper=1), mass=2, shapes=[BALL])])
LINE = Trajectory.line([0.0], [1.0])
MOVE = LINE.timed(1.0, 2.0)
BESIDE = jk.Shape("box", [0.2, 0.2, 0.002], [0.25, 0, 0.5])
SOUND = Demands(
    np.zeros(1), np.ones(1), 1.0, 2.0, effort=24.0, checks=[("ball", None)], obstacles=[BESIDE], margin=0.049
)


def crossing(times):
    return [[placement([-0.4 * t, 0, 0], [1, 0, 0, 0]) for t in times]]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"velocity": 0.99}, ["velocity limit"]),
        ({"acceleration": 1.98}, ["acceleration limit"]),
        ({"jerk": 100.0}, ["jerk limit"]),
        ({"effort": 23.0}, ["effort limit"]),
        ({"margin": 0.051}, ["margin"]),
        ({"carried": crossing}, ["margin"]),
        ({"end": np.array([0.9999])}, ["wrong end"]),
        ({"start_velocity": np.array([0.01])}, ["jump in velocity"]),
    ],
)
def test_a_broken_demand_is_found(changes, expected):
    assert faults(LIFT, Twin(LIFT), MOVE, SOUND._replace(**changes)) == expected


def test_a_passed_limit_a_jump_in_speed_and_nan_are_found():
    assert faults(LIFT.with_limits(upper=0.999), Twin(LIFT), MOVE, SOUND) == ["position limit"]
    assert "wrong velocities" in faults(LIFT, Twin(LIFT), LINE, SOUND)
    assert faults(LIFT, Twin(LIFT), dataclasses.replace(MOVE, points=np.nan * MOVE.points), SOUND) == ["not finite"]
