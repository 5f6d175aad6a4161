"""Smooth trajectories: planning them around obstacles, following paths, timing them, and judging them."""

from jaxik.trajectory import costs
from jaxik.trajectory.following import follow
from jaxik.trajectory.planner import Plan, plan
from jaxik.trajectory.trajectory import Samples, Trajectory
from jaxik.trajectory.verdict import Verdict, verify

__all__ = ["Plan", "Samples", "Trajectory", "Verdict", "costs", "follow", "plan", "verify"]
