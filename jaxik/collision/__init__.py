"""Distances between a robot, obstacles and itself, and the tasks built on them."""

from jaxik.collision.avoid import Avoid
from jaxik.collision.body import Body
from jaxik.collision.obstacles import Scene, box, capsule, cylinder, grid, mesh, plane, points, sphere
from jaxik.collision.queries import Contact, clearance, contact, distances
from jaxik.collision.terrain import Hit, Terrain

__all__ = [
    "Avoid",
    "Body",
    "Contact",
    "Hit",
    "Scene",
    "Terrain",
    "box",
    "capsule",
    "clearance",
    "contact",
    "cylinder",
    "distances",
    "grid",
    "mesh",
    "plane",
    "points",
    "sphere",
]
