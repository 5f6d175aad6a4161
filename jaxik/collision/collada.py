"""Robots whose COLLADA meshes lie on their sides.

jaxik reads such a file as ROS does, which ignores its up axis. Some robots, such as the iCub, were written for readers
that turn it to z, and their thighs then stick out ahead and their feet to the side.
"""

import contextlib
import dataclasses
import re
import warnings

import numpy as np

from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik.collision.meshes import mesh_of
from jaxik.model import Link, Model, Shape
from jaxik.model.source import Source
from jaxik.spatial import Pose, rotations

_Y_UP = re.compile(rb"<up_axis>\s*Y_UP")
_HEADER = 16_384  # bytes, within which a file's asset element ends
_Y_TO_Z = rotations.about([1, 0, 0], np.pi / 2)
_NEARER = 0.5  # of the distance from meshes to their centres of mass, under which the turned ones are plainly meant


def righted_shapes(model: Model, source: Source | None = None) -> list[tuple[Shape, ...]]:
    """Each link's shapes, with the y-up meshes turned to z if that puts them around their links' centres of mass."""
    links = model.topology.links
    source = source or model.topology.source
    y_up = {shape for link in links for shape in link.shapes if _has_y_up(shape, source)}
    as_read, turned = sum((_offsets(x, shape, source) for x in links for shape in y_up & {*x.shapes}), np.zeros(2))
    if not turned < _NEARER * as_read:
        return [link.shapes for link in links]
    message = f'the COLLADA meshes of "{model.name}" fit its links only with their up axis turned to z'
    warnings.warn(f"{message}, so they are taken so; ROS does not", JaxikWarning, stacklevel=1)
    return [tuple(_turned(shape) if shape in y_up else shape for shape in link.shapes) for link in links]


def _has_y_up(shape: Shape, source: Source) -> bool:
    """Whether it is such a mesh. One that is scaled unevenly is left alone: a turn would not commute with that."""
    if shape.mesh and shape.mesh.lower().endswith(".dae") and np.ptp(shape.size) == 0:
        with contextlib.suppress(JaxikError, OSError), source.locate(shape.mesh).open("rb") as file:
            return bool(_Y_UP.search(file.read(_HEADER)))
    return False


def _offsets(link: Link, shape: Shape, source: Source) -> np.ndarray:
    """How far (2,) [m] a mesh's middle is from the centre of mass, as read and turned; zero if that is not known."""
    if link.mass > 0:
        with contextlib.suppress(JaxikError, ImportError):
            points = mesh_of(shape, source.locate).reshape(-1, 3)
            middle = (points.min(0) + points.max(0)) / 2
            middles = np.array([Pose(x.pos, x.quat).apply(middle) for x in (shape, _turned(shape))])
            return np.linalg.norm(middles - link.com, axis=-1)
    return np.zeros(2)


def _turned(shape: Shape) -> Shape:
    return dataclasses.replace(shape, quat=tuple(rotations.multiply(shape.quat, _Y_TO_Z).tolist()))
