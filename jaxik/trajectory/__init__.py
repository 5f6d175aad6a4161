"""Smooth trajectories: optimising, planning around obstacles, following paths, timing and judging."""

from jaxik.collision.moving import Moving
from jaxik.trajectory import costs
from jaxik.trajectory.following import follow
from jaxik.trajectory.goal_configurations import AnyOf
from jaxik.trajectory.optimization import optimize
from jaxik.trajectory.planner import plan
from jaxik.trajectory.plans import Plan
from jaxik.trajectory.straight import Straight
from jaxik.trajectory.trajectory import Samples, Trajectory
from jaxik.trajectory.verdict import Verdict, verify

__all__ = [
    "AnyOf",
    "Moving",
    "Plan",
    "Samples",
    "Straight",
    "Trajectory",
    "Verdict",
    "costs",
    "follow",
    "optimize",
    "plan",
    "verify",
]
