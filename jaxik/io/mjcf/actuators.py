"""What a model's actuators say of its joints: their effort limits, and the inertia of their motors."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxik.io.mjcf import constraints
from jaxik.io.mjcf.compiling import MjModel
from jaxik.model import Joint

# MuJoCo's `mjtTrn`, `mjtGain`, `mjtBias` and `mjtDyn`, by value.
ON_JOINT = (0, 1)
ON_TENDON = 3
FIXED_GAIN = 0
NO_BIAS, AFFINE_BIAS = range(2)
FOLLOWS_CONTROL = (0, 2, 3)  # no dynamics, or a filter

UNLIMITED = np.array([-math.inf, math.inf])


class Actuator(NamedTuple):
    """One actuator.

    Attributes:
        joint, tendon: The index of the one that it acts on, if on either.
        gear: (6,), of which a joint takes one for each velocity coordinate and a tendon the first.
        force: The range (2,) of its force before the gear.
        setpoints: The range (2,) of the lengths that it can be sent to, if it is a position servo.
        armature: The inertia of its rotor before the gear.
    """

    name: str
    joint: int | None
    tendon: int | None
    gear: np.ndarray
    force: np.ndarray
    setpoints: np.ndarray
    armature: float


def read(m: MjModel) -> Iterator[Actuator]:
    """The actuators that are not in a disabled group. A motor's force is gain * control, within `forcerange`."""
    each = range(len(m.actuator_trntype))
    # Where MuJoCo lets an actuator have several controls and outputs, it says where they start.
    for a, control, output in zip(
        each, getattr(m, "actuator_ctrladr", each), getattr(m, "actuator_outadr", each), strict=True
    ):
        if 0 <= m.actuator_group[a] <= 30 and m.opt.disableactuator >> int(m.actuator_group[a]) & 1:
            continue
        gain = m.actuator_gainprm[a, 0]
        linear = m.actuator_gaintype[a] == FIXED_GAIN and m.actuator_dyntype[a] in FOLLOWS_CONTROL
        controls = m.actuator_ctrlrange[control] if linear and m.actuator_ctrllimited[control] else UNLIMITED
        force = _scaled(gain, controls) if linear and m.actuator_biastype[a] == NO_BIAS else UNLIMITED
        bias, stiffness = m.actuator_biasprm[a, :2]
        servo = linear and m.actuator_biastype[a] == AFFINE_BIAS and stiffness < 0
        target = int(m.actuator_trnid[a, 0])
        yield Actuator(
            m.actuator(a).name or f"actuator_{a}",
            target if m.actuator_trntype[a] in ON_JOINT else None,
            target if m.actuator_trntype[a] == ON_TENDON else None,
            m.actuator_gear[output],
            force.clip(*m.actuator_forcerange[a]) if m.actuator_forcelimited[a] else force,
            (_scaled(gain, controls) + bias) / -stiffness if servo else UNLIMITED,
            m.actuator_armature[a] if hasattr(m, "actuator_armature") else 0.0,
        )


def transmissions(m: MjModel, actuators: list[Actuator]) -> list[dict[int, float]]:
    """The joints' coefficients in each joint and fixed tendon that has an actuator."""
    joints = {each.joint for each in actuators if each.joint is not None}
    tendons = {each.tendon for each in actuators}
    return [{j: 1.0} for j in joints] + [x for t, x in constraints.fixed_tendons(m).items() if t in tendons]


def efforts(m: MjModel, actuators: list[Actuator], joints: list[Joint]) -> np.ndarray:
    """The least and the largest generalised force (MuJoCo's nv, 2) on each coordinate; unlimited where none is given.

    It is the sum of gear * force over a joint's actuators, and of coefficient * pull over its fixed tendons, within the
    `actuatorfrcrange` of each. An independent joint also has multiplier * force of the joints that follow it.
    """
    total = np.zeros((m.nv, 2))
    for each in actuators:
        if each.joint is not None:
            count = joints[each.joint].nv
            total[m.jnt_dofadr[each.joint] :][:count] += [_scaled(gear, each.force) for gear in each.gear[:count]]
    for tendon, terms in constraints.fixed_tendons(m).items():
        pull = sum((_scaled(each.gear[0], each.force) for each in actuators if each.tendon == tendon), np.zeros(2))
        pull = pull.clip(*m.tendon_actfrcrange[tendon]) if m.tendon_actfrclimited[tendon] else pull
        for j, coefficient in terms.items():
            total[m.jnt_dofadr[j]] += _scaled(coefficient, pull)
    stated = np.where(m.jnt_actfrclimited[:, None], m.jnt_actfrcrange, UNLIMITED)[m.dof_jntid]
    total = np.where(total.any(1, keepdims=True), total.clip(stated[:, :1], stated[:, 1:]), 0)
    for j, (leader, ratio) in enumerate(constraints.leaders(joints, range(m.njnt))):
        if leader != j:
            total[m.jnt_dofadr[leader]] += _scaled(ratio, total[m.jnt_dofadr[j]])
    return np.where(total.any(1, keepdims=True), total, stated)


def armatures(m: MjModel, actuators: list[Actuator]) -> np.ndarray:
    """The inertia (MuJoCo's nv,) that each coordinate feels of its motors: its own armature + gear^2 * a rotor's."""
    total = m.dof_armature.copy()
    for each in actuators:
        if each.joint is not None:
            total[m.dof_jntid == each.joint] += each.gear[0] ** 2 * each.armature
    return total


def _scaled(factor: float, bounds: np.ndarray) -> np.ndarray:
    """The range (2,) of factor * x, for x within `bounds`, which may be infinite."""
    return np.sort(factor * bounds) if factor else np.zeros(2)
