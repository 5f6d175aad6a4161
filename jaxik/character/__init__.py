"""Game-style IK over an animation: feet on terrain, reaches, look-at and retargeting."""

from jaxik.character.blocking import blocked_reach
from jaxik.character.chains import BoneChain
from jaxik.character.feet import Feet, FeetState
from jaxik.character.gaze import Gaze
from jaxik.character.goals import Goal, fade, warning
from jaxik.character.legs import Leg, find_legs
from jaxik.character.linkage import Ball, Hinge
from jaxik.character.poses import blend, bone_mask, bone_poses, configuration, placed, scaled, to_component, to_world
from jaxik.character.retargeting import Retargeted, retarget
from jaxik.character.settings import FootSettings
from jaxik.character.together import Chains
from jaxik.character.two_bone import TwoBone
from jaxik.character.walker import FeetInfo
from jaxik.character.walking import walk

__all__ = [
    "Ball",
    "BoneChain",
    "Chains",
    "Feet",
    "FeetInfo",
    "FeetState",
    "FootSettings",
    "Gaze",
    "Goal",
    "Hinge",
    "Leg",
    "Retargeted",
    "TwoBone",
    "blend",
    "blocked_reach",
    "bone_mask",
    "bone_poses",
    "configuration",
    "fade",
    "find_legs",
    "placed",
    "retarget",
    "scaled",
    "to_component",
    "to_world",
    "walk",
    "warning",
]
