"""MJCF, which MuJoCo itself compiles, so that defaults, units and orientations mean what they do there."""

from jaxik.io.mjcf.qpos import from_qpos, to_qpos
from jaxik.io.mjcf.reading import read

__all__ = ["from_qpos", "read", "to_qpos"]
