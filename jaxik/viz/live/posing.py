"""Posing a model in the viewer: it follows the page's targets by a tracker, or goes to them by plans."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxik._core import display
from jaxik._core.pytrees import replace
from jaxik._core.typing import AnyArray
from jaxik.collision import Avoid, Scene
from jaxik.solver import Status, solve
from jaxik.tasks import Task, protocol
from jaxik.tracking import Tracker, TrackerState
from jaxik.viz.live import page
from jaxik.viz.live.clearance import Clearance
from jaxik.viz.live.figure import Figure
from jaxik.viz.live.obstacles import Obstacles
from jaxik.viz.live.planning import Planning
from jaxik.viz.live.sliders import Sliders
from jaxik.viz.live.targets import Targets

_RESTING = 1e-3  # [rad/s], too slow to see
_UNCHANGED = 1e-6  # [rad or m] of motion, which is not worth a message to the page
_RESTARTS = 128  # as in a solve that is given no start


class Posing:
    """Holds the configuration `q` and the `tasks`, and lets the page's controls change them."""

    def __init__(
        self,
        figure: Figure,
        obstacles: Obstacles,
        listen: page.Listen,
        q: AnyArray,
        tasks: Sequence[Task],
        tracker: Tracker,
        solver: Mapping[str, Any],
        plan: bool,
    ) -> None:
        self.q = np.array(q, float)
        self.tasks = list(tasks)
        self._figure = figure
        self._obstacles = obstacles
        self._tracker = tracker
        self._solver = solver
        self._shown = np.full(len(q), np.nan)
        self._state: TrackerState | None = None
        gui = figure.server.gui
        self._status = gui.add_html("")
        with gui.add_folder("Targets", visible=bool(tasks)):
            self._targets = Targets(figure, listen, self.tasks, figure.poses(q), self._target_moved)
            gui.add_button("Solve with restarts").on_click(listen(self._solve))
        obstacles.add_controls(listen, figure.size / 5, self._obstacle_moved)
        self._clearance = self._avoid and Clearance(figure, listen, self._avoid.body)
        self._planning = Planning(figure, listen, self._targets.frames, plan)
        with gui.add_folder("Tracker", visible=bool(tasks)):
            self._add_setting(listen, "feedback", "Feedback [1/s]")
            self._add_setting(listen, "max_velocity", "Max speed [rad/s]")
        self._sliders = Sliders(figure, listen, self.q, self._joint_moved)
        if plan:
            self._planning.ask(anew=True)

    @property
    def _avoid(self) -> Avoid | None:
        return next((task for task in self.tasks if isinstance(task, Avoid)), None)

    def step(self, dt: float) -> None:
        """Go on towards the targets for `dt` [s]."""
        if self._planning.on:
            held = self._targets.held or self._obstacles.held
            self.q = self._planning.step(dt, self.q, self.tasks, self._tracker.joints, held)
            self._state = None
            self._status.content = ""
        elif self.tasks:
            self._track(dt)
        if not np.allclose(self.q, self._shown, 0, _UNCHANGED):
            self._shown = self.q.copy()
            poses = self._figure.poses(self.q)
            self._figure.show(poses)
            self._sliders.show(self.q)
            if self._clearance and self._avoid:
                self._clearance.show(self.q, poses, Scene.of(self._avoid.scene))

    def _track(self, dt: float) -> None:
        state = self._state or self._tracker.init(self.q, self.tasks)
        self._state, info = jax.device_get(self._tracker.step(state, self.tasks, dt))
        self.q = np.array(self._state.q, float)
        resting = abs(self._state.velocity).max(initial=0) < _RESTING
        stopped = "stopped at a limit" if info.limited else "stopped short"
        word = "invalid target" if info.held else "on target" if info.on_target else stopped if resting else "moving"
        rows = [
            (getattr(task, "frame", protocol.label(task)), *(f"{1e3 * x:.1f}" for x in error))
            for task, error in zip(self.tasks, info.errors, strict=True)
        ]
        self._status.content = page.note(display.table(word, ("task", "mm", "mrad"), rows))

    def _add_setting(self, listen: page.Listen, name: str, label: str) -> None:
        value = getattr(self._tracker, name)
        value = float(np.min(100 if value is None else value, initial=1000))
        slider = self._figure.server.gui.add_slider(label, 0, max(100, value), 0.1, value)

        def change() -> None:
            self._tracker = replace(self._tracker, **{name: float(slider.value)})

        slider.on_update(listen(change))

    def _target_moved(self) -> None:
        self._planning.ask(anew=True)

    def _obstacle_moved(self, before: Scene, after: Scene) -> None:
        """Move it for each `Avoid` of the scene that is shown."""
        for i, task in enumerate(self.tasks):
            if isinstance(task, Avoid) and _same(Scene.of(task.scene), before):
                self.tasks[i] = replace(task, scene=after)
        self._shown[:] = np.nan
        self._planning.ask(anew=False)

    def _joint_moved(self, q: np.ndarray) -> None:
        """Set a joint by hand, and take the targets along so that they do not pull it back."""
        self._leap(q)
        self._targets.take_along(self._figure.poses(q))

    def _solve(self) -> None:
        """Leap to a solution on any branch, as a tracker never does."""
        options = {"joints": self._tracker.joints, **self._solver}
        options["restarts"] = _RESTARTS if options.get("restarts", "auto") == "auto" else options["restarts"]
        result = solve(self._figure.model, self.tasks, self.q, **options)
        if result.status != Status.INVALID:
            self._leap(result.q)

    def _leap(self, q: AnyArray) -> None:
        self.q = np.array(q, float)
        self._state = None
        self._planning.forget()


def _same(scene: Scene, other: Scene) -> bool:
    leaves, others = map(jax.tree.leaves, (scene, other))
    return len(leaves) == len(others) and all(map(np.array_equal, leaves, others))
