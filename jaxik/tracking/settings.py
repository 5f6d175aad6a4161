"""A tracker's gains and limits, checked."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxik._core.arguments import as_array, as_names
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import AnyArray, ArrayField
from jaxik.model import Model
from jaxik.model.model import topology_of
from jaxik.solver.damping import DLS, SDLS

MOST_SUBSTEPS = 1000
_REITERATE = ("never", "initial", "always")
_RATES = ("max_velocity", "max_acceleration")


@pytree
class Settings:
    """The fields of a `Tracker`, which describes them."""

    model: Model
    feedback: ArrayField = data(default=20.0, kw_only=True)
    max_velocity: Any = dataclasses.field(default=50.0, kw_only=True)
    max_acceleration: Any = dataclasses.field(default=None, kw_only=True)
    feedforward: bool = static(default=True, kw_only=True)
    substeps: int | str = static(default="auto", kw_only=True)
    min_substep: float = data(default=0.01, kw_only=True)
    max_substep: float = data(default=0.06, kw_only=True)
    reiterate: str = static(default="initial", kw_only=True)
    precision: float = data(default=1e-5, kw_only=True)
    iterations: float = data(default=100, kw_only=True)
    damping: DLS | SDLS | None = dataclasses.field(default=None, kw_only=True)
    damping_factor: float = static(default=1.0, kw_only=True)
    joints: Any = static(default=None, kw_only=True)
    backend: str = static(default="auto", kw_only=True)

    def _check(self) -> None:
        topology_of(self.model)
        values = self.__dict__
        for name in _RATES:
            values[name] = _rates(self.model, values[name], name)
        for name in "feedback", *_RATES:
            if isinstance(values[name], int | float | np.ndarray | np.generic) and not np.all(values[name] >= 0):
                raise JaxikError(f"{name} must be zero or more, not {values[name]}")
        if self.feedback is None:
            raise JaxikError("feedback must be a rate in 1/s; 0 opens the loop")
        if not isinstance(self.feedforward, bool):
            raise JaxikError("feedforward must be True or False; to give velocities yourself, pass them to step")
        if self.substeps != "auto" and not _within(self.substeps, int | np.integer, 1, MOST_SUBSTEPS):
            raise JaxikError(f'substeps must be "auto" or a whole number from 1 to 1,000, not {self.substeps!r}')
        if not (
            _within(self.min_substep, int | float, 1e-9) and _within(self.max_substep, int | float, self.min_substep)
        ):
            raise JaxikError("min_substep and max_substep must be plain, positive numbers of seconds, the lesser first")
        if not (
            _within(self.precision, int | float, 0) and _within(self.iterations, int | float | np.integer, 1, 10**6)
        ):
            raise JaxikError("precision must be a plain number, zero or more, and iterations one from 1 to a million")
        values["iterations"] = float(self.iterations)  # so that a whole tracker can be differentiated
        if self.reiterate not in _REITERATE:
            raise unknown("reiterate", self.reiterate, _REITERATE)
        if not isinstance(self.damping, DLS | SDLS | None):
            raise JaxikError(f"damping must be None, jaxik.DLS() or jaxik.SDLS(), not {self.damping!r}")
        if not _within(self.damping_factor, int | float, 1e-6, 1e6):
            raise JaxikError(f"damping_factor must be a plain, positive number, not {self.damping_factor!r}")
        if self.joints is not None:
            values["joints"] = as_names(self.joints)
            for joint in self.joints:
                self.model.topology.slot(joint)

    def _field_ranks(self) -> dict[str, int]:
        """Core ranks, for broadcasting."""
        return dict.fromkeys(_RATES, 1)


def _within(value: Any, kind: Any, least: float, most: float = np.inf) -> bool:
    return isinstance(value, kind) and least <= value <= most


def _rates(model: Model, value: Any, name: str) -> AnyArray | None:
    """A rate limit as one number, or an array that ends in an axis of nv or 1."""
    if isinstance(value, Mapping):
        return model.with_limits(max_velocity=np.inf).with_limits(max_velocity=value).max_velocity
    if value is None:
        return None
    value = as_array(value, (), name)
    if np.shape(value)[-1:] not in ((), (1,), (model.nv,)):
        raise JaxikError(
            f"{name} must be one number or have shape (..., {model.nv}), not {value.shape}; for one number per robot, "
            "give it the shape (..., 1)"
        )
    return value
