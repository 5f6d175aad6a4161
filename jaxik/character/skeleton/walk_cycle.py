"""A procedural walk, so that nothing needs a file."""

import numpy as np

from jaxik import robots
from jaxik._core.errors import JaxikError
from jaxik.character.skeleton.smoothing import ease
from jaxik.kinematics import fk
from jaxik.model.clip import Clip
from jaxik.spatial import Pose

_STANCE = 0.6  # of a cycle
_CYCLE = 1.1  # [s]


def walk(seconds: float = 6.0, speed: float = 0.8, rate: float = 60.0) -> Clip:
    """The built-in humanoid walking along +x on z = 0 at `speed` [m/s], with `rate` keys a second.

    >>> walk(seconds=2).q.shape
    (121, 40)
    """
    if not (0 <= speed <= 1.5 and 1 <= seconds * rate < 1e7 and rate > 0):
        raise JaxikError("a walk needs a speed from 0 to 1.5 m/s, and a length of at least two keys")
    model = robots.humanoid()
    times = np.arange(round(seconds * rate) + 1) / rate
    rest = fk(model, model.home, ["pelvis", "left_thigh", "left_shin", "left_foot", "left_toe"], backend="vmap").pos
    base, hip, knee, ankle, ball = np.asarray(rest, float) @ [1, 0, 1j]  # the sagittal plane, as complex numbers
    stride = speed * _CYCLE
    bone = abs(knee - hip)
    vigour = min(speed / 0.8, 1.2)
    bob = 0.012 * vigour * np.cos(4 * np.pi * (times / _CYCLE - 0.3))
    body = speed * times + 1j * (bob - 0.042 * (speed / 0.8) ** 2)
    values = {"floating_base": Pose(np.stack([body.real, 0 * times, (base + body).imag], -1))}
    for side, start in ("left", 0.0), ("right", 0.5):
        cycle, phase = np.divmod(times / _CYCLE + start, 1)
        swing = np.clip((phase - _STANCE) / (1 - _STANCE), 0, 1)
        foot = ball + stride * (cycle - start + _STANCE / 2 - 0.03 + ease(swing)) + 0.05j * np.sin(np.pi * swing) ** 2
        pitch = 0.6 * vigour * ease((phase - 0.38) / 0.27) * (1 - ease((phase - 0.65) / 0.3))
        span = foot + (ankle - ball) * np.exp(-1j * pitch) - hip - body
        half = np.arccos(np.minimum(abs(span) / (2 * bone), 1))
        lean = np.angle(span * 1j)
        arm = 0.35 * vigour * np.cos(2 * np.pi * phase)
        angles = {"hip_pitch": -lean - half, "knee": 2 * half, "ankle_pitch": pitch + lean - half}
        angles |= {"toe": -pitch * (1 - ease(3 * swing)), "shoulder_pitch": arm, "elbow": 0.4 * arm - 0.45}
        values |= {f"{side}_{joint}": angle for joint, angle in angles.items()}
    return Clip(model, times, model.configuration(values), "walk")
