"""Torques and the mass matrix, in the words of Featherstone's Rigid Body Dynamics Algorithms."""

from jaxik.dynamics.functions import inverse_dynamics, mass_matrix
from jaxik.dynamics.payload import Payload

__all__ = ["Payload", "inverse_dynamics", "mass_matrix"]
