"""Game-style IK over an animation: feet on terrain, reaches, look-at and retargeting."""

from jaxik.character.feet.placement import Feet, FeetState
from jaxik.character.feet.records import FeetInfo
from jaxik.character.feet.settings import FootSettings
from jaxik.character.reach.blocking import blocked_reach
from jaxik.character.reach.bone_chain import BoneChain
from jaxik.character.reach.coupled_chains import Chains
from jaxik.character.reach.gaze import Gaze
from jaxik.character.reach.goals import Goal
from jaxik.character.reach.linkage import Ball, Hinge
from jaxik.character.reach.solutions import fade, warning
from jaxik.character.reach.two_bone import TwoBone
from jaxik.character.retargeting.hands import Hand
from jaxik.character.retargeting.retarget import retarget
from jaxik.character.retargeting.retargeter import Retargeted, Retargeter
from jaxik.character.skeleton.legs import Leg, find_legs
from jaxik.character.skeleton.points import fit_skeleton
from jaxik.character.skeleton.spaces import (
    blend,
    bone_mask,
    bone_poses,
    configuration,
    placed,
    scaled,
    to_component,
    to_world,
)
from jaxik.character.skeleton.walk_cycle import walk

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
    "Hand",
    "Hinge",
    "Leg",
    "Retargeted",
    "Retargeter",
    "TwoBone",
    "blend",
    "blocked_reach",
    "bone_mask",
    "bone_poses",
    "configuration",
    "fade",
    "find_legs",
    "fit_skeleton",
    "placed",
    "retarget",
    "scaled",
    "to_component",
    "to_world",
    "walk",
    "warning",
]
