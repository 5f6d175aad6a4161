"""Plain data: the frames, joints, limits, geometry, shapes and loops of a robot or a rig."""

from jaxik.model.clip import Clip
from jaxik.model.model import Model
from jaxik.model.parts import Joint, Link, Loop, Mimic, Shape, Tendon

__all__ = ["Clip", "Joint", "Link", "Loop", "Mimic", "Model", "Shape", "Tendon"]
