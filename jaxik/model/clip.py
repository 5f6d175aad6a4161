"""An animation: a model and its configurations over time."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from jaxik._core.arguments import as_array, library
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import AnyArray, Array, ArrayField, ArrayLike, OptionalField
from jaxik.model.model import Model
from jaxik.spatial import rotations

LINEAR, STEP, CUBIC = range(3)


@pytree
class Curves:
    """How each coordinate passes between keys, where some do not go straight.

    Attributes:
        kinds: `LINEAR`, `STEP` or `CUBIC` (nq,).
        handles: Bezier control points (keys, 3, nq) before, at and after each key, less its `q`; None if nothing is
            cubic. The one at the key is not zero where a quaternion's curve leaves the unit sphere.
    """

    kinds: ArrayField = data(None, whole=True)
    handles: OptionalField = data(None, 3, None, default=None)


@pytree
class Clip:
    """Configurations `q` (keys, nq) of a model at increasing `times` (keys,) [s].

    `jk.fk(clip.model, clip.q)` gives the pose of every frame at every key.

    >>> arm = Model.from_dh(a=[0.4, 0.3], alpha=0, d=0)
    >>> Clip(arm, times=[0, 2], q=[[0, 0], [1, -1]]).sample(0.5).tolist()
    [0.25, -0.25]
    """

    model: Model
    times: ArrayField = data(None)
    q: ArrayField = data(None, None)
    name: str = static(default="clip")
    _curves: Curves | None = None

    def _check(self) -> None:
        """Refuse keys that do not fit together."""
        keys = self.times.shape[-1]
        wanted = self.model.nq
        if keys == 0 or self.q.shape[-2:] != (keys, wanted):
            raise JaxikError(f"a clip needs a time, and a q of shape (times, nq) = {keys, wanted}, not {self.q.shape}")
        if isinstance(self.times, np.ndarray) and not (
            np.isfinite(self.times).all() and (np.diff(self.times) > 0).all()
        ):
            raise JaxikError("a clip's times must be finite and increase from key to key")
        if self._curves and self._curves.handles is not None and self._curves.handles.shape[-3] != keys:
            raise JaxikError("this clip's curves belong to its old keys; change it with clip.with_motion(q, times)")

    @property
    def duration(self) -> Array:
        """The time [s] from the first key to the last."""
        return self.times[..., -1] - self.times[..., 0]

    def with_motion(self, q: ArrayLike, times: ArrayLike | None = None) -> Clip:
        """The clip with other configurations, and other `times` if given, joined by straight lines and short arcs."""
        return Clip(self.model, self.times if times is None else times, q, self.name)

    @outside_jit("use clip.sample(times), which may all be traced")
    def resample(self, rate: float) -> Clip:
        """The clip at `rate` keys a second, from its first key up to its last."""
        if not 0 < rate < np.inf:
            raise JaxikError(f"the rate must be a positive number of keys a second, not {rate}")
        steps = int(float(self.duration) * rate + 0.01)  # a file's rounded times must not cost it its last key
        times = float(self.times[0]) + np.arange(1 + steps) / rate
        return self.with_motion(self.sample(times), times)

    def __getitem__(self, keys: slice) -> Clip:
        """Some of the keys: `clip[1::2]` drops a leading T-pose and halves the rate."""
        if not isinstance(keys, slice):
            raise JaxikError("index a clip with a slice of its keys; clip.q[k] is one configuration")
        return self.with_motion(self.q[..., keys, :], self.times[..., keys])

    def sample(self, time: ArrayLike, *, loop: bool = False) -> Array:
        """The configuration (..., nq) at `time` (...) [s], interpolated as the clip's file says.

        Outside its times the clip holds its first or last key, or with `loop` repeats. `time` may be traced.

        At the share u of the way from key a to key b, a line is a + u (b - a), or the short arc for a quaternion.
        A cubic is Bezier's, (1 - u)^3 a + 3 (1 - u)^2 u a' + 3 (1 - u) u^2 b' + u^3 b, normalised for a quaternion.
        """
        if self.q.ndim > 2 or self.times.ndim > 1:
            raise JaxikError("this is a batch of clips; sample it under jax.vmap")
        time = as_array(time, (), "time")
        xp = library(time, self.times, self.q)
        time = xp.asarray(time)
        times = xp.asarray(self.times)
        q = xp.asarray(self.q)
        if len(times) == 1:
            return xp.broadcast_to(q[0], (*time.shape, self.model.nq))
        if loop:
            time = times[0] + (time - times[0]) % self.duration
        key = xp.clip(xp.searchsorted(times, time, side="right") - 1, 0, len(times) - 2)
        u = ((time - times[key]) / (times[key + 1] - times[key]))[..., None]
        u = xp.where(u < 0, 0, xp.where(u > 1, 1, u))  # clip would halve the derivative at a key
        start = q[key]
        end = q[key + 1]
        quats = self.model.topology.quaternions[0]
        result = self._with_quats(xp, start + u * (end - start), rotations.slerp(start[..., quats], end[..., quats], u))
        if self._curves is None:
            return result

        kinds = xp.broadcast_to(self._curves.kinds, result.shape)
        if self._curves.handles is not None:
            handles = xp.asarray(self._curves.handles)
            a = start + handles[key, 1]
            b = start + handles[key, 2]
            c = end + handles[key + 1, 0]
            d = end + handles[key + 1, 1]
            cubic = (1 - u) ** 3 * a + 3 * (1 - u) ** 2 * u * b + 3 * (1 - u) * u**2 * c + u**3 * d
            cubic = xp.where(kinds == CUBIC, cubic, result)
            result = self._with_quats(xp, cubic, rotations.normalize(cubic[..., quats]))
        return xp.where(kinds == STEP, xp.where(u < 1, start, end), result)

    def _with_quats(self, xp: ModuleType, q: Array, quats: AnyArray) -> Array:
        """`q` (..., nq) with its quaternions taken from `quats` (..., k, 4)."""
        index = self.model.topology.quaternions[0].ravel()
        order = np.arange(self.model.nq)
        order[index] = len(order) + np.arange(len(index))
        return xp.concatenate([q, quats.reshape(*q.shape[:-1], len(index))], -1)[..., order]

    def __repr__(self) -> str:
        return f"Clip({self.name!r}, {self.times.shape[-1]} keys, {self.model!r})"


def curves_of(clip: Clip) -> Curves | None:
    """How the clip passes between its keys; None if all of it goes straight."""
    return clip._curves
