"""The collision shape that the built-in robots are made of."""

from collections.abc import Sequence

import numpy as np

from jaxik.model import Shape
from jaxik.spatial import rotations


def capsule(start: Sequence[float], end: Sequence[float], radius: float) -> Shape:
    """The capsule around the segment between two different points (3,) [m]: z turned onto end - start."""
    span = np.subtract(end, start)
    length = float(np.linalg.norm(span))
    return Shape("capsule", (radius, length), np.add(start, end) / 2, rotations.between([0, 0, 1], span / length))


def weighed(shapes: Sequence[Shape], mass: float, com: Sequence[float]) -> np.ndarray:
    """The inertia (3, 3) about `com` of spheres and capsules of one density, with `mass` in all.

    A capsule of radius r is a cylinder of length h and mass c, and two hemispheres of mass s in all. Its moments are
    (c / 2 + 2 s / 5) r^2 along its axis, and c (r^2 / 4 + h^2 / 12) + s (2 r^2 / 5 + h^2 / 4 + 3 h r / 8) across. At an
    offset d from `com` it adds (c + s) (|d|^2 I - d d^T).
    """
    inertia = np.zeros((3, 3))
    volume = 0.0
    for shape in shapes:
        r = shape.size[0]
        h = shape.size[1] if shape.kind == "capsule" else 0.0
        c = np.pi * r**2 * h
        s = 4 / 3 * np.pi * r**3
        along = (c / 2 + 2 * s / 5) * r**2
        across = c * (r**2 / 4 + h**2 / 12) + s * (2 * r**2 / 5 + h**2 / 4 + 3 * h * r / 8)
        axis = np.asarray(rotations.rotate(shape.quat, [0, 0, 1]))
        d = np.subtract(shape.pos, com)
        inertia += across * np.eye(3) + (along - across) * np.outer(axis, axis)
        inertia += (c + s) * (d @ d * np.eye(3) - np.outer(d, d))
        volume += c + s
    return inertia * mass / volume
