"""Fast, differentiable kinematics in JAX."""

from jaxik import robots
from jaxik.errors import FileError, JaxikError, JaxikWarning
from jaxik.io import load
from jaxik.kinematics import center_of_mass, difference, fk, integrate, jacobian, manipulability, sample
from jaxik.model import Joint, Link, Loop, Mimic, Model, Shape
from jaxik.pytrees import broadcast
from jaxik.spatial import Pose

__all__ = [
    "FileError",
    "JaxikError",
    "JaxikWarning",
    "Joint",
    "Link",
    "Loop",
    "Mimic",
    "Model",
    "Pose",
    "Shape",
    "broadcast",
    "center_of_mass",
    "difference",
    "fk",
    "integrate",
    "jacobian",
    "load",
    "manipulability",
    "robots",
    "sample",
]
