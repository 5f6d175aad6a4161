"""The viewer's controls for planning a move to the targets, and playing it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxik import trajectory
from jaxik._core.errors import JaxikError
from jaxik.collision import Avoid
from jaxik.tasks import Task
from jaxik.viz.drawing import CONTACT, TARGET
from jaxik.viz.live import page
from jaxik.viz.live.figure import Figure

_RATE = 120  # [Hz] of the samples that are played
_TRACE = np.linspace(0, 1, 65)  # the progress at which the path is drawn
_PAUSE = 0.4  # [s] without a change before a plan is made, so that a number can be typed to its end


class Planning:
    """Plans once a target or an obstacle has come to rest, draws the ways of the `frames`, and plays a success."""

    def __init__(self, figure: Figure, listen: page.Listen, frames: Sequence[str], on: bool) -> None:
        server = figure.server
        self._figure = figure
        self._frames = np.array([figure.model.topology.index(frame) for frame in frames], int)
        self._trace = page.add_lines(server, "/plan", np.zeros((1, 2, 3)), page.colour(CONTACT), 3)
        with server.gui.add_folder("Planner"):
            self._on = server.gui.add_checkbox("Plan moves", on)
            self._again = server.gui.add_button("Play again")
            self._words = server.gui.add_html("")
        self._on.on_update(listen(self.forget))
        self._again.on_click(listen(self._rewind))
        self.forget()

    @property
    def on(self) -> bool:
        """Whether the robot moves by plans, and not by the tracker."""
        return bool(self._on.value)

    def forget(self) -> None:
        """Drop the last plan, since the robot was moved in another way. The next starts from where it is."""
        self._start: np.ndarray | None = None
        self._path: np.ndarray | None = None
        self._time = 0.0
        self._wait: float | None = None
        self._trace.visible = False
        self._again.disabled = True
        self._words.content = page.remark("Move a target, and let go of it.") if self.on else ""

    def ask(self, *, anew: bool) -> None:
        """Plan soon: `anew` from where the robot is, or else the last move again from its start."""
        self._start = None if anew else self._start
        self._path = None
        self._wait = _PAUSE

    def step(
        self, dt: float, q: np.ndarray, tasks: Sequence[Task], joints: Sequence[str] | None, held: bool
    ) -> np.ndarray:
        """The configuration `dt` [s] after `q`. Nothing is planned while a handle is `held`."""
        if self._wait is not None and not held:
            self._wait -= dt
            if self._wait <= 0:
                self._wait = None
                self._start = q if self._start is None else self._start
                self._plan(self._start, tasks, joints)
        if self._path is None:
            return q
        q = self._path[min(round(self._time * _RATE), len(self._path) - 1)]
        self._time += dt
        return q

    def _rewind(self) -> None:
        self._time = 0.0

    def _plan(self, start: np.ndarray, tasks: Sequence[Task], joints: Sequence[str] | None) -> None:
        avoid = next((task for task in tasks if isinstance(task, Avoid)), None)
        world: dict[str, Any] = {"body": avoid.body, "scene": avoid.scene, "margin": avoid.margin} if avoid else {}
        goal = [task for task in tasks if task is not avoid]
        self._again.disabled = True
        self._words.content = page.remark("Planning. The first plan compiles, which takes a while.")
        self._figure.server.flush()
        try:
            plan = trajectory.plan(self._figure.model, start, goal, joints=joints, **world)
        except JaxikError as error:
            self._words.content = page.remark(error, alarming=True)
            return
        success = bool(plan.success)
        points = self._figure.poses(plan.trajectory.path(_TRACE)).pos[:, self._frames]
        self._trace.points = np.stack([points[:-1], points[1:]], -2).reshape(-1, 2, 3).astype(np.float32)
        self._trace.colors = np.array(page.colour(CONTACT if success else TARGET), np.uint8)
        self._trace.visible = bool(np.isfinite(points).all())
        words = f"{plan}\nThe move takes {plan.trajectory.duration:.2f} s." if success else plan
        self._words.content = page.remark(words, alarming=not success)
        if success:
            self._path = np.asarray(plan.trajectory.resample(_RATE).q, float)
            self._again.disabled = False
            self._rewind()
