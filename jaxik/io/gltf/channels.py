"""The channels of an animation, and their values at any times."""

from typing import Any, NamedTuple

import numpy as np

from jaxik._core.errors import JaxikError, unknown
from jaxik.io.gltf.document import Document, field, pick
from jaxik.model.clip import CUBIC, LINEAR, STEP
from jaxik.spatial import rotations

INTERPOLATIONS = {"LINEAR": LINEAR, "STEP": STEP, "CUBICSPLINE": CUBIC}
WIDTHS = {"translation": 3, "rotation": 4, "scale": 3}


class Channel(NamedTuple):
    """Keyed `values` (keys, width), quaternions as wxyz; for a cubic also `slopes` (keys, 2, width), in and out."""

    kind: int
    times: np.ndarray
    values: np.ndarray
    slopes: Any = None

    def at(self, times: np.ndarray, side: Any = "right") -> tuple[np.ndarray, np.ndarray]:
        """The values at `times`, and for a cubic the slopes on that side of them. The end keys hold outside."""
        key = np.searchsorted(self.times, times, side) - 1
        start = np.maximum(key, 0)
        end = np.minimum(key + 1, len(self.times) - 1)
        a = self.values[start]
        b = self.values[end]
        span = (self.times[end] - self.times[start])[:, None]
        u = (times - self.times[start])[:, None] / np.where(span > 0, span, np.inf)
        if self.kind == CUBIC:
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
        """Bezier points (times, 3, width) before, at and after each of `times`, which must include all its keys."""
        value, after = self.at(times)
        thirds = np.diff(times, prepend=times[0], append=times[-1])[:, None] / 3
        before = self.at(times, "left")[1] if self.kind == CUBIC else after
        return np.stack([value - before * thirds[:-1], value, value + after * thirds[1:]], 1)


def target(channel: Any) -> tuple[int, str] | None:
    """The node that a channel moves and which part of its transform; None if it does something else."""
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
    values, slopes = (values[1::3], values.reshape(-1, 3, width)[:, ::2]) if kind == CUBIC else (values, None)
    if width == 4 and not values.any(-1).all():
        raise JaxikError(f"accessor {output} holds a zero quaternion, which is no rotation")
    if kind == CUBIC:
        return Channel(kind, times, values, slopes)
    # Exporters mark what never moves as a step. As a line it is the same, and stays smooth if it is edited.
    kind = LINEAR if (values == values[0]).all() else kind
    return Channel(kind, times, rotations.normalize(values) if width == 4 else values)
