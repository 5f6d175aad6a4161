"""The quality of a clip that was retargeted onto the G1, as Pinocchio sees it."""

import importlib.metadata
from typing import NamedTuple

import numpy as np
import pinocchio

from jaxik.character import Retargeted

G1 = "cmeel.prefix/share/example-robot-data/robots/g1_description/urdf/g1_29dof_rev_1_0.urdf"


class Verdict(NamedTuple):
    """Of a retargeted clip. Heights and slides are those of the spheres at the corners of the soles."""

    beyond_limits: float  # [rad]
    speed: float  # the greatest share of a joint's velocity limit
    jump: float  # the greatest change of a joint between keys [rad]
    penetration: float  # [mm], at any key
    height: float  # [mm], of the highest corner in contact
    slide: float  # [mm/s], the mean in contact of the fastest corner
    worst_slide: float  # [mm/s], between any two keys in contact


def g1_path() -> str:
    return str(importlib.metadata.distribution("example-robot-data").locate_file(G1))


def judge(result: Retargeted) -> Verdict:
    model = pinocchio.buildModelFromUrdf(g1_path(), pinocchio.JointModelFreeFlyer())
    data, clip, ours = model.createData(), result.clip, np.asarray(result.clip.q, float)
    q = ours[:, [0, 1, 2, 4, 5, 6, 3, *(6 + clip.model.joints.index(name) for name in list(model.names)[2:])]]
    q[:, 3:7] /= np.linalg.norm(q[:, 3:7], axis=-1, keepdims=True)
    spheres = [
        shape for shape in clip.model.links[clip.model.frames.index(result.feet[0])].shapes if shape.kind == "sphere"
    ]
    corners = []
    for key in q:
        pinocchio.framesForwardKinematics(model, data, key)
        corners.append(
            [[data.oMf[model.getFrameId(foot)].act(np.array(s.pos)) for s in spheres] for foot in result.feet]
        )
    heights, dt = np.array(corners)[..., 2] - spheres[0].size[0], np.diff(clip.times)[:, None]
    speeds = np.linalg.norm(np.diff(corners, axis=0), axis=-1).max(-1) / dt
    slides, steps = speeds[result.contacts[1:] & result.contacts[:-1]], abs(np.diff(q[:, 7:], axis=0))
    beyond = np.maximum(model.lowerPositionLimit - q, q - model.upperPositionLimit)[:, 7:].max(initial=0)
    lengths = max(-heights.min(), 0), heights[result.contacts].max(), slides.mean(), slides.max()
    return Verdict(beyond, (steps / dt / model.velocityLimit[6:]).max(), steps.max(), *(1000 * x for x in lengths))
