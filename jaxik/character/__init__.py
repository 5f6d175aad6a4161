"""Game-style IK over an animation: feet on terrain, reaches, look-at and retargeting."""

from jaxik.character.feet import Feet, FeetState
from jaxik.character.legs import Leg, find_legs
from jaxik.character.settings import FootSettings
from jaxik.character.walker import FeetInfo
from jaxik.character.walking import walk

__all__ = ["Feet", "FeetInfo", "FeetState", "FootSettings", "Leg", "find_legs", "walk"]
