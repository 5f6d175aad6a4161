"""Fast, differentiable kinematics in JAX."""

from jaxik import robots
from jaxik.errors import FileError, JaxikError, JaxikWarning
from jaxik.io import load, load_clip, save, save_clip
from jaxik.kinematics import center_of_mass, difference, fk, integrate, jacobian, manipulability, sample
from jaxik.model import Clip, Joint, Link, Loop, Mimic, Model, Shape
from jaxik.pytrees import broadcast
from jaxik.spatial import Pose

__all__ = [
    "Clip",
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
    "load_clip",
    "manipulability",
    "robots",
    "sample",
    "save",
    "save_clip",
]
