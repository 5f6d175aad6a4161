"""Tasks on joint values."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array, as_names
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import Array, ArrayField, NamesField, OptionalField
from jaxik.kinematics import space
from jaxik.model import Model
from jaxik.model.model import joint_coordinates
from jaxik.spatial import Pose
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term


def _joint_terms(kin: Kin, goal: Array, joints: Iterable[str], weights: Array | None = None) -> list[Term]:
    """`r = difference(goal, q)` in these joints, for a `goal` (nq,): a term of lengths, and one of angles."""
    tree = kin.model.topology
    error = space.difference(tree, goal, kin.q)
    chosen = tree.coordinates(tree.slot(name).frame for name in joints)
    rows = {False: np.flatnonzero(chosen & tree.sliding), True: np.flatnonzero(chosen & ~tree.sliding)}
    return [Term(error[i], None if weights is None else weights[i], angular) for angular, i in rows.items() if len(i)]


@pytree
class JointTarget(Task):
    """Pull joints towards `values`, given by name as for `Model.configuration`: iTaSC's joint rotation.

    It pulls against the other tasks by weight, and has no tolerance unless given one. A ball joint's error is the
    rotation vector from the goal. For `broadcast`, give a joint of several coordinates a `Pose` or a tuple.
    """

    values: Mapping[str, Any]

    _preference: ClassVar[bool] = True

    def _check(self) -> None:
        super()._check()
        if not isinstance(self.values, Mapping):
            raise JaxikError("JointTarget takes values by joint name; for a whole configuration, use Posture")
        self.__dict__["values"] = {
            name: x if isinstance(x, Pose | tuple) else as_array(x, (), f'the value of joint "{name}"')
            for name, x in self.values.items()
        }

    def _field_ranks(self) -> dict[str, int]:
        return {"values": 0}

    def _for_model(self, model: Model) -> Task:
        goals = {name: joint_coordinates(model, name, _stacked(value)) for name, value in self.values.items()}
        return replace(self, values={name: tuple(jnp.unstack(goal, axis=-1)) for name, goal in goals.items()})

    def _terms(self, kin: Kin) -> list[Term]:
        goal = kin.q
        for name, value in self.values.items():
            goal = goal.at[np.array(kin.model.topology.slot(name).q)].set(jnp.stack(value).astype(goal.dtype))
        return _joint_terms(kin, goal, self.values)


def _stacked(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    return jnp.stack(jnp.broadcast_arrays(*value), -1) if len(value) > 1 else value[0]


@pytree
class Posture(Task):
    """Stay near the configuration `q` (..., nq), with the freedom that all other tasks leave.

    Attributes:
        joints: The names of the joints that count; by default all.
        joint_weight: A weight (..., nv) for each velocity coordinate.
    """

    q: ArrayField = data(None)
    joints: NamesField = static(default=None, kw_only=True)
    joint_weight: OptionalField = data(None, default=None, kw_only=True)
    priority: float = static(default=1000, kw_only=True)

    _preference: ClassVar[bool] = True

    def _check(self) -> None:
        super()._check()
        if self.joints is not None:
            self.__dict__["joints"] = as_names(self.joints)

    def _for_model(self, model: Model) -> Task:
        as_array(self.q, (model.nq,), "Posture's q")
        if self.joint_weight is not None:
            as_array(self.joint_weight, (model.nv,), "Posture's joint_weight")
        return self

    def _terms(self, kin: Kin) -> list[Term]:
        return _joint_terms(kin, self.q, kin.model.joints if self.joints is None else self.joints, self.joint_weight)
