"""A procedural walk, so that nothing needs a file."""

import numpy as np

from jaxik import robots
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError
from jaxik.character.skeleton.smoothing import smoothstep
from jaxik.kinematics import fk
from jaxik.model.clip import Clip
from jaxik.spatial import Pose

# The gait is a drawing of a walk: its numbers are there to look right, and are no measurements of people.
_STANCE = 0.6  # of a cycle
_CYCLE = 1.1  # [s]
_USUAL_SPEED = 0.8  # [m/s], for which the amplitudes are given; they grow with the speed, up to `_MOST_VIGOUR` times
_MOST_VIGOUR = 1.2
_BOB = 0.012  # [m] of the pelvis, twice a cycle, and highest in the middle of each stance
_CROUCH = 0.042  # [m], which lets the legs span a stride; it grows with the stride's square
_BEHIND = 0.03  # of a stride, by which a footprint lies behind the body at the middle of its stance
_LIFT = 0.05  # [m] of the ball at the middle of a swing
_HEEL_RAISE = 0.6  # [rad] of the foot's pitch, which rises and falls between these phases:
_HEEL_OFF = 0.38
_HEEL_HIGHEST = 0.65
_HEEL_LEVEL = 0.95
_ARM_SWING = 0.35  # [rad]
_ELBOW_BEND = 0.45  # [rad]
_ELBOW_SHARE = 0.4  # of the arm's swing
_FASTEST = 1.5  # [m/s], a brisk walk; faster would need a shorter cycle
_MOST_KEYS = 10**7  # which take 3 GB


@outside_jit("make the clip first; its sample takes a traced time")
def walk(seconds: float = 6.0, speed: float = 0.8, rate: float = 60.0) -> Clip:
    """The built-in humanoid walking along +x on z = 0 at `speed` [m/s], with `rate` keys a second.

    >>> walk(seconds=2).q.shape
    (121, 40)
    """
    if not (0 <= speed <= _FASTEST and 1 <= seconds * rate < _MOST_KEYS and rate > 0):
        raise JaxikError(f"a walk needs a speed from 0 to {_FASTEST} m/s, and a length of at least two keys")
    model = robots.humanoid()
    times = np.arange(round(seconds * rate) + 1) / rate
    rest = fk(model, model.home, ["pelvis", "left_thigh", "left_shin", "left_foot", "left_toe"], backend="vmap").pos
    base, hip, knee, ankle, ball = np.asarray(rest, float) @ [1, 0, 1j]  # the sagittal plane, as complex numbers
    stride = speed * _CYCLE
    bone = abs(knee - hip)
    vigour = min(speed / _USUAL_SPEED, _MOST_VIGOUR)
    bob = _BOB * vigour * np.cos(4 * np.pi * (times / _CYCLE - _STANCE / 2))
    body = speed * times + 1j * (bob - _CROUCH * (speed / _USUAL_SPEED) ** 2)
    values: dict[str, Pose | np.ndarray] = {}
    values["floating_base"] = Pose(np.stack([body.real, 0 * times, (base + body).imag], -1))
    for side, start in ("left", 0.0), ("right", 0.5):
        cycle, phase = np.divmod(times / _CYCLE + start, 1)
        swing = np.clip((phase - _STANCE) / (1 - _STANCE), 0, 1)
        strides = cycle - start + _STANCE / 2 - _BEHIND + smoothstep(swing)
        foot = ball + stride * strides + 1j * _LIFT * np.sin(np.pi * swing) ** 2
        raised = smoothstep((phase - _HEEL_OFF) / (_HEEL_HIGHEST - _HEEL_OFF))
        lowered = smoothstep((phase - _HEEL_HIGHEST) / (_HEEL_LEVEL - _HEEL_HIGHEST))
        pitch = _HEEL_RAISE * vigour * raised * (1 - lowered)
        # Thigh and shin are equally long, so each leaves the line from hip to ankle by acos(span / 2 bone).
        span = foot + (ankle - ball) * np.exp(-1j * pitch) - hip - body
        half = np.arccos(np.minimum(abs(span) / (2 * bone), 1))
        lean = np.angle(span * 1j)
        arm = _ARM_SWING * vigour * np.cos(2 * np.pi * phase)
        angles = {
            "hip_pitch": -lean - half,
            "knee": 2 * half,
            "ankle_pitch": pitch + lean - half,
            "toe": -pitch * (1 - smoothstep(3 * swing)),  # flat on the floor, then straight within a third of the swing
            "shoulder_pitch": arm,
            "elbow": _ELBOW_SHARE * arm - _ELBOW_BEND,
        }
        values |= {f"{side}_{joint}": angle for joint, angle in angles.items()}
    return Clip(model, times, model.configuration(values), "walk")
