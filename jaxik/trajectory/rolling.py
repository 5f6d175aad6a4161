"""A base on two driven wheels, which can turn on the spot and drive along its heading, but not slide sideways."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import Array
from jaxik.model import Model
from jaxik.spatial import rotations
from jaxik.trajectory import spline
from jaxik.trajectory.spline import Spline

_SLIP = 0.01  # of the base's highest speed along a path, that may be sideways
_STILL = 1e-3  # [m] along a whole path, by which a base that only turns may slide
_CHECKS = 8  # samples on each span
_TURNING = 5  # the part of a leg's spans in which a first guess turns on the spot, at each end


class Base(NamedTuple):
    """A planar joint, whose x, y and heading start at the coordinate `first` of `q`. It drives along its own x axis."""

    first: int

    @staticmethod
    def of(model: Model, joint: str) -> "Base":
        """The base that is the model's joint of this name."""
        slot = model.topology.slot(joint)
        if slot.joint.kind != "planar":
            raise JaxikError(f'differential_drive takes the name of a planar joint, but "{joint}" is {slot.joint.kind}')
        return Base(slot.q[0])

    def sideways(self, q: Array, slope: Array) -> Array:
        """Its speed (...) across its heading: `y' cos(heading) - x' sin(heading)`."""
        heading = q[..., self.first + 2]
        return slope[..., self.first + 1] * jnp.cos(heading) - slope[..., self.first] * jnp.sin(heading)

    def excess(self, path: Spline) -> Array:
        """By how much (m,) it slides more than it may, at even samples of a path."""
        s = path.grid(_CHECKS)
        slope = path.at(s, 1)
        fastest = rotations.norm(slope[:, self.first : self.first + 2]).max()
        return abs(self.sideways(path.at(s), slope)) - _SLIP * fastest - _STILL

    def steered(self, leg: Array) -> Array:
        """The control points `leg` (n, nq), with the base turning to face its way, driving it, and turning at the end.

        It drives forwards or backwards, whichever takes less turning.
        """
        turning = max((len(leg) - 1) // _TURNING, 1)
        way = spline.resample(leg[:, self.first : self.first + 2], len(leg) - 2 * turning)
        steps = jnp.asarray(jnp.gradient(way, axis=0))
        ends = leg[np.array([0, -1]), self.first + 2]
        heading = jnp.unwrap(jnp.arctan2(steps[:, 1], steps[:, 0]))
        heading += np.pi * jnp.round((ends - heading[np.array([0, -1])]).mean() / np.pi)
        first, last = (jnp.linspace(ends[k], heading[k], turning, endpoint=False) for k in (0, -1))
        route = jnp.column_stack(
            [jnp.pad(way, ((turning, turning), (0, 0)), "edge"), jnp.concatenate([first, heading, last[::-1]])]
        )
        return jnp.where(abs(steps).sum() > _STILL, leg.at[:, self.first : self.first + 3].set(route), leg)
