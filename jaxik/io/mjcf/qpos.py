"""Between a configuration and MuJoCo's `qpos`, which also holds the joints that follow others."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

from jaxik._core.arguments import as_array, library
from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.io.source import XmlSource
from jaxik.model import Model
from jaxik.model.model import as_configuration
from jaxik.model.parts import Floats
from jaxik.model.ranges import polynomial


@dataclasses.dataclass(frozen=True)
class MjcfSource(XmlSource):
    """An MJCF.

    Attributes:
        qpos: The name of the joint that each entry of `qpos` belongs to.
        locked: The joints that were locked since, with their values.
    """

    qpos: tuple[str, ...] = ()
    locked: tuple[tuple[str, Floats], ...] = ()

    def with_locked(self, values: Mapping[str, Floats]) -> Self:
        return dataclasses.replace(self, locked=tuple(sorted([*self.locked, *values.items()])))


def to_qpos(model: Model, q: ArrayLike) -> AnyArray:
    """MuJoCo's `qpos` (..., its nq) for the configurations `q` (..., nq) of a model that was loaded from MJCF.

    A joint that follows another has its polynomial's value, and a locked joint the value that it was locked at.
    """
    tree = model.topology
    source = _source(model)
    xp = library(q)
    x = xp.asarray(as_configuration(model, q))
    locked = dict(source.locked)
    columns = [x[..., :0]]
    for name in dict.fromkeys(source.qpos):
        if name in locked:
            columns.append(xp.broadcast_to(xp.asarray(locked[name], x.dtype), (*x.shape[:-1], len(locked[name]))))
        else:
            slot, law = tree.drives[tree.joint_frames[name]]
            columns.append(polynomial(law, x[..., slot.q.start : slot.q.stop]))
    return xp.concatenate(columns, -1)


def from_qpos(model: Model, qpos: ArrayLike) -> AnyArray:
    """The configurations (..., nq) for MuJoCo's `qpos` (..., its nq), less the joints that follow or are locked."""
    layout = _source(model).qpos
    if added := [name for name in model.joints if name not in layout]:
        raise JaxikError(f'joint "{added[0]}" is not in the MJCF; convert with the model as it was loaded')
    index = [layout.index(name) + k for name, slot in model.topology.slots.items() for k in range(len(slot.q))]
    return as_array(qpos, (len(layout),), "qpos")[..., np.array(index, int)]


def _source(model: Model) -> MjcfSource:
    if not isinstance(source := model.topology.source, MjcfSource):
        raise JaxikError(f'model "{model.name}" was not loaded from MJCF, so it has no qpos')
    return source
