"""Poses, Jacobians and the centre of mass from a configuration, and the space of configurations itself."""

from jaxik.kinematics.functions import (
    center_of_mass,
    difference,
    fk,
    integrate,
    jacobian,
    manipulability,
    reachable,
    sample,
)

__all__ = ["center_of_mass", "difference", "fk", "integrate", "jacobian", "manipulability", "reachable", "sample"]
