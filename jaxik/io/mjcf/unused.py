"""What an MJCF says of kinematics, limits, inertia or collision that has no place in a model."""

import numpy as np

from jaxik.io.mjcf import constraints
from jaxik.io.mjcf.actuators import Actuator
from jaxik.io.mjcf.compiling import MjModel
from jaxik.io.mjcf.names import Names
from jaxik.model import Joint

# The flags of <option> whose disabling a simulation obeys. A model keeps its limits and shapes all the same.
_FLAGS = ("constraint", "limit", "contact", "filterparent", "clampctrl", "actuation")
# Files round a servo's range and its joint's differently, so less than this [rad or m] is no difference.
_ROUNDING = 0.01


def found(
    m: MjModel, names: Names, joints: list[Joint], actuators: list[Actuator], efforts: np.ndarray, disabled: set[str]
) -> dict[str, list[str]]:
    """The names of such parts, by what they are.

    Args:
        efforts: The range of each generalised force (MuJoCo's nv, 2).
        disabled: The flags that the file switches off.
    """
    fixed = constraints.fixed_tendons(m)
    limited = [each for each in actuators if np.isfinite(each.force).any()]
    heavy = {each.tendon for each in actuators if each.armature} | set(np.flatnonzero(m.tendon_armature))
    return {
        "the range of the spatial tendons": [
            name for t, name in enumerate(names.tendons) if m.tendon_limited[t] and t not in fixed
        ],
        "the armature of the tendons": [name for t, name in enumerate(names.tendons) if t in heavy],
        "the force limit of the actuators": [x.name for x in limited if x.joint is None and x.tendon not in fixed],
        "the larger of the two effort limits of": list(
            dict.fromkeys(names.joints[j] for j in m.dof_jntid[~np.isclose(-efforts[:, 0], efforts[:, 1])])
        ),
        "the control range, which is narrower than their joints', of": [
            each.name for each in actuators if each.joint is not None and _narrows(each, joints[each.joint])
        ],
        "the deformable bodies": [f"flex_{f}" for f in range(m.nflex)],
        "the disabling of": [flag for flag in _FLAGS if flag in disabled],
    }


def _narrows(servo: Actuator, joint: Joint) -> bool:
    """Whether a position servo cannot be sent everywhere in its joint's range."""
    if joint.nq > 1 or not servo.gear[0]:
        return False
    low, high = np.sort(servo.setpoints / servo.gear[0])
    return bool(low > joint.lower[0] + _ROUNDING or high < joint.upper[0] - _ROUNDING)
