"""Robots whose COLLADA meshes lie on their sides.

jaxik reads such a file as ROS does, which ignores its up axis. Some robots, such as the iCub, were written for readers
that turn it to z, and their thighs then stick out ahead and their feet to the side.
"""

import contextlib
import dataclasses
import functools
import re

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik.character.retargeting.surfaces import solids
from jaxik.collision.meshes import mesh_of
from jaxik.model import Model, Shape
from jaxik.model.model import rebuilt
from jaxik.spatial import Pose, rotations

_Y_UP = re.compile(rb"<up_axis>\s*Y_UP")
_HEADER = 16_384  # bytes, within which a file's asset element ends
_Y_TO_Z = rotations.about([1, 0, 0], np.pi / 2)
_NEARER = 0.5  # of the distance from meshes to their centres of mass, under which the turned ones are plainly meant


@functools.lru_cache(4)
def righted(model: Model) -> Model | None:
    """The model with its y-up meshes turned to z, if that puts them around their links' centres of mass; else None."""
    distances = np.zeros(2)
    for link in (link for link in model.links if link.mass > 0):
        for shape in (shape for shape in solids(link.shapes) if _has_y_up(model, shape)):
            with contextlib.suppress(JaxikError, ImportError):
                points = mesh_of(shape, model.topology.source.locate).reshape(-1, 3)
                middle = (points.min(0) + points.max(0)) / 2
                distances += [
                    rotations.norm(Pose(x.pos, x.quat).apply(middle) - np.array(link.com))
                    for x in (shape, _turned(shape))
                ]
    if not distances[1] < _NEARER * distances[0]:
        return None
    shapes = [tuple(_turned(x) if _has_y_up(model, x) else x for x in link.shapes) for link in model.links]
    return rebuilt(model, [dataclasses.replace(x, shapes=own) for x, own in zip(model.links, shapes, strict=True)])


def _has_y_up(model: Model, shape: Shape) -> bool:
    """Whether it is such a mesh. One that is scaled unevenly is left alone: a turn would not commute with that."""
    if shape.mesh and shape.mesh.lower().endswith(".dae") and np.ptp(shape.size) == 0:
        with contextlib.suppress(JaxikError, OSError), model.topology.source.locate(shape.mesh).open("rb") as file:
            return bool(_Y_UP.search(file.read(_HEADER)))
    return False


def _turned(shape: Shape) -> Shape:
    return dataclasses.replace(shape, quat=tuple(rotations.multiply(shape.quat, _Y_TO_Z).tolist()))
