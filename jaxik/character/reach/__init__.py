"""Reaching and looking: two-bone IK, longer chains and gaze."""
