"""Fast, differentiable kinematics in JAX."""

from jaxik import collision, robots, trajectory
from jaxik.batches import broadcast
from jaxik.caching import keep_compiled
from jaxik.calibration import calibrate
from jaxik.errors import FileError, JaxikError, JaxikWarning
from jaxik.io import Setup, load, load_clip, load_setup, load_state, save, save_clip, save_state
from jaxik.kinematics import center_of_mass, difference, fk, integrate, jacobian, manipulability, reachable, sample
from jaxik.model import Clip, Joint, Link, Loop, Mimic, Model, Shape
from jaxik.sharding import sharded
from jaxik.solver import DLS, SDLS, Solution, Status, cost, residuals, solve, solve_many, solve_nearest
from jaxik.spatial import Pose
from jaxik.streaming import solve_in_chunks
from jaxik.tasks import (
    Align,
    CenterOfMass,
    Distance,
    JointTarget,
    JointVelocity,
    LookAt,
    Pole,
    Posture,
    Reach,
    Residual,
    Velocity,
)
from jaxik.tracking import Tracker, TrackerInfo, TrackerState

__all__ = [
    "DLS",
    "SDLS",
    "Align",
    "CenterOfMass",
    "Clip",
    "Distance",
    "FileError",
    "JaxikError",
    "JaxikWarning",
    "Joint",
    "JointTarget",
    "JointVelocity",
    "Link",
    "LookAt",
    "Loop",
    "Mimic",
    "Model",
    "Pole",
    "Pose",
    "Posture",
    "Reach",
    "Residual",
    "Setup",
    "Shape",
    "Solution",
    "Status",
    "Tracker",
    "TrackerInfo",
    "TrackerState",
    "Velocity",
    "broadcast",
    "calibrate",
    "center_of_mass",
    "collision",
    "cost",
    "difference",
    "fk",
    "integrate",
    "jacobian",
    "keep_compiled",
    "load",
    "load_clip",
    "load_setup",
    "load_state",
    "manipulability",
    "reachable",
    "residuals",
    "robots",
    "sample",
    "save",
    "save_clip",
    "save_state",
    "sharded",
    "solve",
    "solve_in_chunks",
    "solve_many",
    "solve_nearest",
    "trajectory",
]
