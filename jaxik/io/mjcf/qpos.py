"""Between a configuration and MuJoCo's `qpos`, which also holds the joints that follow others."""

import dataclasses

import numpy as np

from jaxik._core.arguments import as_array, library
from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik.io.source import XmlSource
from jaxik.model import Model
from jaxik.model.model import as_configuration


@dataclasses.dataclass(frozen=True)
class MjcfSource(XmlSource):
    """An MJCF, with the name of the joint that each entry of `qpos` belongs to."""

    qpos: tuple[str, ...] = ()


def to_qpos(model: Model, q: Array) -> Array:
    """MuJoCo's `qpos` (..., its nq) for the configurations `q` (..., nq) of a model that was loaded from MJCF."""
    tree = model.topology
    layout = _layout(model)
    q = as_configuration(model, q)
    drives = {joint.name: drive for frame, drive in tree.drives.items() if (joint := tree.links[frame].joint)}
    columns = [q[..., :0]]
    for name in dict.fromkeys(layout):
        if name not in drives:
            raise JaxikError(f'joint "{name}" is locked, so q lacks its value; convert with the model as it was loaded')
        slot, law = drives[name]
        columns.append(sum(term * q[..., slot.q.start : slot.q.stop] ** k for k, term in enumerate(map(float, law))))
    return library(q).concatenate(columns, -1)


def from_qpos(model: Model, qpos: Array) -> Array:
    """The configurations (..., nq) for MuJoCo's `qpos` (..., its nq). Joints that follow others are dropped."""
    layout = _layout(model)
    if added := [name for name in model.joints if name not in layout]:
        raise JaxikError(f'joint "{added[0]}" is not in the MJCF; convert with the model as it was loaded')
    index = [layout.index(name) + k for name, slot in model.topology.slots.items() for k in range(len(slot.q))]
    return as_array(qpos, (len(layout),), "qpos")[..., np.array(index, int)]


def _layout(model: Model) -> tuple[str, ...]:
    if not isinstance(source := model.topology.source, MjcfSource):
        raise JaxikError(f'model "{model.name}" was not loaded from MJCF, so it has no qpos')
    return source.qpos
