"""Rigs as animators describe them: bones in, an ordinary `Model` and ordinary tasks out."""

from jaxik.rigs.bone import Bone
from jaxik.rigs.rig import BonePoses, Rig, RigChain

__all__ = ["Bone", "BonePoses", "Rig", "RigChain"]
