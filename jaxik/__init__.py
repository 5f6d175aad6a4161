"""Fast, differentiable kinematics in JAX."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from jaxik import io, robots
from jaxik._core.batches import broadcast
from jaxik._core.caching import keep_compiled
from jaxik._core.errors import FileError, JaxikError, JaxikWarning
from jaxik.calibration import Calibration, calibrate
from jaxik.dynamics import Payload, inverse_dynamics, mass_matrix
from jaxik.io import Setup, load, load_clip, load_setup, load_state, save, save_clip, save_state
from jaxik.kinematics import center_of_mass, difference, fk, integrate, jacobian, manipulability, reachable, sample
from jaxik.model import Clip, Joint, Link, Loop, Mimic, Model, Shape, Tendon
from jaxik.solver import DLS, SDLS, Solution, Status, cost, residuals, solve, solve_many, solve_nearest
from jaxik.solver.sharding import sharded
from jaxik.solver.streaming import solve_in_chunks
from jaxik.spatial import Pose, rotations
from jaxik.tasks import (
    Align,
    CenterOfMass,
    Distance,
    JointTarget,
    JointVelocity,
    Kin,
    LookAt,
    Pole,
    Posture,
    Reach,
    Residual,
    SupportPolygon,
    Task,
    Velocity,
)
from jaxik.tracking import Tracker, TrackerInfo, TrackerState

if TYPE_CHECKING:
    from jaxik import character, collision, rigs, trajectory, viz

__all__ = [
    "DLS",
    "SDLS",
    "Align",
    "Calibration",
    "CenterOfMass",
    "Clip",
    "Distance",
    "FileError",
    "JaxikError",
    "JaxikWarning",
    "Joint",
    "JointTarget",
    "JointVelocity",
    "Kin",
    "Link",
    "LookAt",
    "Loop",
    "Mimic",
    "Model",
    "Payload",
    "Pole",
    "Pose",
    "Posture",
    "Reach",
    "Residual",
    "Setup",
    "Shape",
    "Solution",
    "Status",
    "SupportPolygon",
    "Task",
    "Tendon",
    "Tracker",
    "TrackerInfo",
    "TrackerState",
    "Velocity",
    "broadcast",
    "calibrate",
    "center_of_mass",
    "character",
    "collision",
    "cost",
    "difference",
    "fk",
    "integrate",
    "inverse_dynamics",
    "io",
    "jacobian",
    "keep_compiled",
    "load",
    "load_clip",
    "load_setup",
    "load_state",
    "manipulability",
    "mass_matrix",
    "reachable",
    "residuals",
    "rigs",
    "robots",
    "rotations",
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
    "viz",
]


def __getattr__(name: str) -> ModuleType:
    """Import a larger module when it is first used, which keeps `import jaxik` quick."""
    if name in ("character", "collision", "rigs", "trajectory", "viz"):
        return importlib.import_module(f"jaxik.{name}")
    raise AttributeError(f"module 'jaxik' has no attribute {name!r}")
