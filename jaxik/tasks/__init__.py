"""Tasks: what is asked of a configuration, one residual to a module."""

from jaxik.tasks.align import Align, LookAt
from jaxik.tasks.distance import Distance
from jaxik.tasks.joints import JointTarget, Posture
from jaxik.tasks.kin import Kin
from jaxik.tasks.mass import CenterOfMass
from jaxik.tasks.pole import Pole
from jaxik.tasks.reach import Reach
from jaxik.tasks.residual import Residual
from jaxik.tasks.support import SupportPolygon
from jaxik.tasks.task import Task, Term
from jaxik.tasks.velocity import JointVelocity, Velocity

__all__ = [
    "Align",
    "CenterOfMass",
    "Distance",
    "JointTarget",
    "JointVelocity",
    "Kin",
    "LookAt",
    "Pole",
    "Posture",
    "Reach",
    "Residual",
    "SupportPolygon",
    "Task",
    "Term",
    "Velocity",
]
