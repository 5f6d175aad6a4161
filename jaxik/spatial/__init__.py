"""Rotations, as wxyz quaternions, and rigid poses."""

from jaxik.spatial import rotations
from jaxik.spatial.pose import Pose

__all__ = ["Pose", "rotations"]
