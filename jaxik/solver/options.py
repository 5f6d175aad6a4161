"""The settings of a solve."""

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import Array, OptionalField, ToleranceField
from jaxik.solver.damping import DLS, SDLS

_RESTARTS = 128  # which meet all but one in 100,000 of a Panda's reachable goals
_LEAST_RESTARTS = 7  # after which the least error tells a goal that is far out of reach from one that was missed
_STEPS = 300  # of which under one in 200 descents of a humanoid with three priorities needs more
MOST_RESTARTS = 2**30  # so that the numbers of attempts fit in 32 bits


@pytree
class Options:
    """See `solve`. None is a default, which is then compiled in and costs a call nothing."""

    warm: bool = static(default=False)  # whether the start is the user's own
    thorough: bool = static(default=False)  # whether to go on past the tolerances
    wraps: bool = static(default=False)  # whether a warm start, too, may turn an angle once round
    closed_form: bool = static(default=False)  # whether the search starts from one
    joints: tuple[str, ...] | None = static(default=None)
    restarts: OptionalField = data(default=None)
    seed: OptionalField = data(default=None)
    iterations: OptionalField = data(default=None)
    precision: OptionalField = data(default=None)
    relaxed: ToleranceField = data(default=None, tuples=True)
    damping: DLS | SDLS | None = None

    def _check(self) -> None:
        if not isinstance(self.damping, DLS | SDLS | None):
            raise JaxikError(f"damping must be None, jaxik.DLS() or jaxik.SDLS(), not {self.damping!r}")
        for name in "restarts", "iterations", "precision":
            if isinstance(value := getattr(self, name), int | float) and not value >= 0:
                raise JaxikError(f"{name} must be zero or more, not {value}")

    @property
    def most_restarts(self) -> Array:
        """How many attempts may follow the first."""
        restarts = (0 if self.warm else _RESTARTS) if self.restarts is None else self.restarts
        return jnp.clip(jnp.asarray(restarts).astype("int32"), 0, MOST_RESTARTS)

    @property
    def least_restarts(self) -> Array:
        """How many are made on a goal that is not met, however hopeless: all that the user asked for."""
        if self.restarts is not None or self.warm:
            return self.most_restarts
        return jnp.int32(0 if self.closed_form else _LEAST_RESTARTS)

    @property
    def most_steps(self) -> Array:
        """How many steps one descent may take."""
        return jnp.asarray(_STEPS if self.iterations is None else self.iterations).astype("int32")

    def least_step(self, dtype: np.dtype) -> Array:
        """The step [rad] below which a descent has settled."""
        default = 2e-6 if dtype == "float32" else 1e-12  # safely above the rounding of an angle
        return jnp.asarray(default if self.precision is None else self.precision, dtype)
