"""Game-style IK over an animation: feet on terrain, reaches, look-at and retargeting."""

from jaxik.character.settings import FootSettings

__all__ = ["FootSettings"]
