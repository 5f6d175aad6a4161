"""The viewer's sliders for the joints."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxik.model.parts import KINDS
from jaxik.spatial import rotations
from jaxik.viz.live import page
from jaxik.viz.live.figure import Figure

_FEW = 12  # sliders, which fit the panel unfolded


class Sliders:
    """One for each coordinate; a quaternion has those of its rotation vector. Each calls `moved` with the new `q`."""

    def __init__(self, figure: Figure, listen: page.Listen, q: np.ndarray, moved: Callable[[np.ndarray], None]) -> None:
        self._figure = figure
        self._model = figure.model
        self._q = q
        self._moved = moved
        with figure.server.gui.add_folder("Joints", expand_by_default=self._model.nv <= _FEW):
            self._sliders = {name: self._add(listen, name) for name in self._model.joints}

    def show(self, q: np.ndarray) -> None:
        """Set them to `q`."""
        self._q = q
        for name, sliders in self._sliders.items():
            for slider, value in zip(sliders, self._values(name), strict=True):
                slider.value = round(float(np.clip(value, slider.min, slider.max)), 3)

    def _add(self, listen: page.Listen, name: str) -> list[Any]:
        model = self._model
        joint, _, q, v = model.topology.slot(name)
        sliders = []
        for k, value in enumerate(self._values(name).tolist()):
            span = abs(value) + 2 * self._figure.size if model.topology.sliding[v[k]] else max(np.pi, abs(value))
            lower = float(model.lower[q[k]])
            upper = float(model.upper[q[k]])
            lower = lower if lower > -np.inf else min(-span, upper)
            upper = upper if upper < np.inf else max(span, lower)
            label = name if joint.nv == 1 else f"{name} {k}"
            start = min(max(value, lower), upper)
            sliders.append(self._figure.server.gui.add_slider(label, lower, upper, 0.001, start, marks=()))
            sliders[-1].on_update(listen(functools.partial(self._slide, name, k)))
        return sliders

    def _values(self, name: str) -> np.ndarray:
        joint, _, q, _ = self._model.topology.slot(name)
        return np.r_[self._q[q[:-4]], rotations.log(self._q[q[-4:]])] if KINDS[joint.kind][1] else self._q[q]

    def _slide(self, name: str, k: int) -> None:
        joint, _, own, _ = self._model.topology.slot(name)
        values = self._values(name)
        values[k] = self._sliders[name][k].value
        q = self._q.copy()
        q[own] = np.r_[values[:-3], rotations.exp(values[-3:])] if KINDS[joint.kind][1] else values
        self._q = np.array(self._model.clip(q), float)
        self._moved(self._q)
