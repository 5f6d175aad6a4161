"""Robots built in code, so that nothing needs a download. Their collision shapes are coarse capsules."""

from jaxik.robots.arms import panda, ur5
from jaxik.robots.figure import humanoid

__all__ = ["humanoid", "panda", "ur5"]
