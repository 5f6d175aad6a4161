"""The channels of an animation, and their values at any times."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxik._core.errors import JaxikError, unknown
from jaxik.io.gltf.document import Document, field, pick
from jaxik.model.clip import CUBIC, LINEAR, STEP
from jaxik.spatial import rotations

INTERPOLATIONS = {"LINEAR": LINEAR, "STEP": STEP, "CUBICSPLINE": CUBIC}
WIDTHS = {"translation": 3, "rotation": 4, "scale": 3}
# How far a written quaternion's curve may be from the clip's: a few roundings of the file's float32.
_CURVE_ERROR = 5e-7
# Each round at least cuts the worst stretch by a quarter. Only a curve through zero, which has no rotation, needs all.
_MOST_ROUNDS = 24


class Channel(NamedTuple):
    """Keyed `values` (keys, width), quaternions as wxyz; for a cubic also `slopes` (keys, 2, width), in and out."""

    kind: int
    times: np.ndarray
    values: np.ndarray
    slopes: np.ndarray | None = None

    def at(self, times: np.ndarray, side: Literal["left", "right"] = "right") -> tuple[np.ndarray, np.ndarray]:
        """The values at `times`, and for a cubic the slopes on that side of them. The end keys hold outside.

        Between the keys a and b, at the share u of the span, a cubic is Hermite's with the slopes m and n per span:
        a + m u + (3 (b - a) - 2 m - n) u^2 + (2 (a - b) + m + n) u^3.
        """
        key = np.searchsorted(self.times, times, side) - 1
        start = np.maximum(key, 0)
        end = np.minimum(key + 1, len(self.times) - 1)
        a = self.values[start]
        b = self.values[end]
        span = (self.times[end] - self.times[start])[:, None]
        u = (times - self.times[start])[:, None] / np.where(span > 0, span, np.inf)
        if self.slopes is not None:
            out = span * self.slopes[start, 1]
            into = span * self.slopes[end, 0]
            square = 3 * (b - a) - 2 * out - into
            cube = 2 * (a - b) + out + into
            slope = (out + u * (2 * square + 3 * u * cube)) / np.where(span > 0, span, 1)
            return a + u * (out + u * (square + u * cube)), slope
        if self.kind == STEP or not u.any():
            return a, np.zeros_like(a)
        return rotations.slerp(a, b, u[:, 0]) if a.shape[1] == 4 else a + u * (b - a), np.zeros_like(a)

    def control_points(self, times: np.ndarray) -> np.ndarray:
        """Bezier points (times, 3, width) before, at and after each of `times`, which must include all its keys.

        They are value - slope * step / 3, value, and value + slope * step / 3, for the step on that side.
        """
        value, after = self.at(times)
        thirds = np.diff(times, prepend=times[0], append=times[-1])[:, None] / 3
        before = self.at(times, "left")[1] if self.kind == CUBIC else after
        return np.stack([value - before * thirds[:-1], value, value + after * thirds[1:]], 1)

    def scaled(self, factors: np.ndarray) -> "Channel":
        """The channel times `factors` (width,)."""
        return self._replace(
            values=self.values * factors, slopes=None if self.slopes is None else self.slopes * factors
        )


def with_unit_keys(curve: Channel) -> Channel:
    """A cubic channel of the same rotations whose keys have unit length, as glTF demands.

    A clip has the keys of all channels, and at another's key a cubic p(t) is off the unit sphere. Leaving those keys
    out gives the file's own curve again. Where it does not, keys of n = p / |p| are added, with the slopes
    n' = (p' - n (n . p')) / |p|.
    """
    unit = abs(np.linalg.norm(curve.values, axis=1) - 1) < _CURVE_ERROR
    times = np.union1d(curve.times[unit], curve.times[[0, -1]])
    for _ in range(_MOST_ROUNDS):
        values, after = curve.at(times)
        slopes = np.stack([curve.at(times, "left")[1], after], 1)
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        values = rotations.normalize(values)
        radial = (slopes @ values[..., None]) * values[:, None] * ~np.isin(times, curve.times[unit])[:, None, None]
        fitted = Channel(CUBIC, times, values, (slopes - radial) / np.maximum(lengths, _CURVE_ERROR)[:, None])
        probes = (times[:-1, None] + np.diff(times)[:, None] * [0.25, 0.5, 0.75]).astype(np.float32).astype(float)
        probes = np.setdiff1d(np.union1d(probes, curve.times), times)
        errors = abs(rotations.normalize(fitted.at(probes)[0]) - rotations.normalize(curve.at(probes)[0])).max(1)
        if not (errors > _CURVE_ERROR).any():
            break
        worst_first = np.argsort(-errors)[: (errors > _CURVE_ERROR).sum()]
        _, one_a_span = np.unique(np.searchsorted(times, probes[worst_first]), return_index=True)
        times = np.union1d(times, probes[worst_first[one_a_span]])
    return fitted


def pointer(channel: dict[str, Any]) -> str:
    """What a channel moves by the extension KHR_animation_pointer, such as "/nodes/3/rotation"; else nothing."""
    extensions = field(field(channel, "target", dict), "extensions", dict, {})
    return field(field(extensions, "KHR_animation_pointer", dict, {}), "pointer", str, "")


def target(channel: dict[str, Any]) -> tuple[int, str] | None:
    """The node that a channel moves and which part of its transform; None if it does something else."""
    if match := re.fullmatch(rf"/nodes/([0-9]{{1,9}})/({'|'.join(WIDTHS)})", pointer(channel)):
        return int(match[1]), match[2]
    aim = field(channel, "target", dict)
    return (field(aim, "node", int), aim["path"]) if "node" in aim and field(aim, "path", str) in WIDTHS else None


def read(document: Document, animation: dict[str, Any], path: str | None = None) -> dict[tuple[int, str], Channel]:
    """An animation's channels by their `target`: all, or those on one part of the transform."""
    return {
        aim: _channel(document, pick(animation, "samplers", field(channel, "sampler", int)), WIDTHS[aim[1]])
        for channel in field(animation, "channels", list, [])
        if (aim := target(channel)) and path in (None, aim[1])
    }


def _channel(document: Document, sampler: dict[str, Any], width: int) -> Channel:
    if (name := field(sampler, "interpolation", str, "LINEAR")) not in INTERPOLATIONS:
        raise unknown("interpolation", name[:40], INTERPOLATIONS)
    kind = INTERPOLATIONS[name]
    keys = field(sampler, "input", int)
    output = field(sampler, "output", int)
    times = document.array(keys, 1)[:, 0]
    values = document.array(output, width)
    if len(values) != len(times) * (3 if kind == CUBIC else 1):
        raise JaxikError(f"accessor {output} has {len(values)} values, which do not fit {len(times)} {name} keys")
    if (np.diff(times) < 0).any():
        raise JaxikError(f"the times in accessor {keys} must increase")
    values = np.roll(values, 1, -1) if width == 4 else values
    slopes = values.reshape(-1, 3, width)[:, ::2] if kind == CUBIC else None
    values = values[1::3] if kind == CUBIC else values
    if width == 4 and not values.any(-1).all():
        raise JaxikError(f"accessor {output} holds a zero quaternion, which is no rotation")
    if kind == CUBIC:
        return Channel(kind, times, values, slopes)
    # Exporters mark what never moves as a step. As a line it is the same, and stays smooth if it is edited.
    kind = LINEAR if (values == values[0]).all() else kind
    return Channel(kind, times, rotations.normalize(values) if width == 4 else values)
