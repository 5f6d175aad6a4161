"""The viewer's controls for posing: targets to drag, the tracker's settings, and a slider for each joint."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxik._core import display
from jaxik._core.pytrees import replace
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.model import Model
from jaxik.model.parts import KINDS
from jaxik.solver import Status, solve
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Reach, Task, protocol
from jaxik.tracking import Tracker, TrackerState
from jaxik.viz.stage import Stage

Listen = Callable[[Callable[[], None]], Callable[[Any], Any]]
_LIMB = 3  # the coordinates that make a branch a limb: enough to place a point
_POSABLE = 6  # and those that let it hold an orientation too
_RESTING = 1e-3  # [rad/s], too slow to see
_UNCHANGED = 1e-6  # [rad or m] of motion, which is not worth a message to the page
_RESTARTS = 128  # as in a solve that is given no start


def limb_ends(model: Model) -> list[str]:
    """The frames worth dragging: the end of each limb. A gripper's fingers do not count as limbs."""
    tree = model.topology
    children = [own[::-1] for own in tree.children]
    freedom, depth = np.zeros((2, len(children)), int)
    for frame in reversed(range(len(tree.frames))):
        freedom[frame] = tree.coordinates([frame]).sum() + freedom[children[frame]].max(initial=0)
        depth[frame] = 1 + depth[children[frame]].max(initial=0)
    ends = []
    stack = [-1]
    while stack:
        frame = stack.pop()
        moving = [child for child in children[frame] if freedom[child]]
        carried = tree.coordinates(tree.lineage([frame])).sum() >= _LIMB
        if limbs := [child for child in moving if freedom[child] >= _LIMB or len(moving) == 1 or not carried]:
            stack += limbs
        elif frame >= 0:
            while fixed := [child for child in children[frame] if not freedom[child]]:
                frame = max(fixed, key=depth.__getitem__)
            ends.append(tree.frames[frame])
    return ends


def holding(stage: Stage, frames: Sequence[str], q: ArrayLike) -> list[Task]:
    """Tasks that keep `frames` where they are at `q`: in orientation too, if they have the joints for it."""
    tree = stage.model.topology
    poses = stage.poses(q)
    tasks = []
    for name in frames:
        pose = poses[tree.index(name)]
        freedom = tree.coordinates(tree.lineage([tree.index(name)])).sum()
        tasks.append(Reach(name, pose.pos, pose.quat if freedom >= _POSABLE else None))
    return list(tasks)


class Posing:
    """A tracker that follows the page's targets. `listen(action)` is a callback that has the viewer do `action`."""

    def __init__(
        self,
        stage: Stage,
        listen: Listen,
        q: AnyArray,
        tasks: Sequence[Task],
        tracker: Tracker,
        solver: Mapping[str, Any],
    ) -> None:
        self.stage = stage
        self.model = stage.model
        self.tasks = list(tasks)
        self.tracker = tracker
        self.solver = solver
        self.q = np.array(q, float)
        self._shown = np.full(len(q), np.nan)
        self._state: TrackerState | None = None
        self._handles: dict[int, tuple[Any, Any]] = {}  # by task: its arrows, and its numbers in the panel
        gui = stage.server.gui
        self._status = gui.add_html("")
        if tasks:
            with gui.add_folder("Targets"):
                self._add_targets(listen)
                gui.add_button("Solve with restarts").on_click(listen(self._solve))
            with gui.add_folder("Tracker"):
                self._add_setting(listen, "feedback", "Feedback [1/s]")
                self._add_setting(listen, "max_velocity", "Max velocity [rad/s]")
        with gui.add_folder("Joints", expand_by_default=self.model.nv <= 12):
            self._sliders = {name: self._add_sliders(listen, name) for name in self.model.joints}

    def step(self, dt: float) -> None:
        """Follow the targets for `dt` [s]."""
        if self.tasks:
            state = self._state or self.tracker.init(self.q, self.tasks)
            self._state, info = jax.device_get(self.tracker.step(state, self.tasks, dt))
            self.q = np.array(self._state.q, float)
            resting = abs(self._state.velocity).max(initial=0) < _RESTING
            stopped = "stopped at a limit" if info.limited else "stopped short"
            word = (
                "invalid target" if info.held else "on target" if info.on_target else stopped if resting else "moving"
            )
            rows = [
                (getattr(task, "frame", protocol.label(task)), *(f"{1e3 * x:.1f}" for x in error))
                for task, error in zip(self.tasks, info.errors, strict=True)
            ]
            self._status.content = note(display.table(word, ("task", "mm", "mrad"), rows))
        if not np.allclose(self.q, self._shown, 0, _UNCHANGED):
            self._shown = self.q.copy()
            self.stage.show(self.stage.poses(self.q))
            for name, sliders in self._sliders.items():
                for slider, value in zip(sliders, self._values(name), strict=True):
                    slider.value = round(float(np.clip(value, slider.min, slider.max)), 3)

    def _add_targets(self, listen: Listen) -> None:
        server = self.stage.server
        poses = self.stage.poses(self.q)
        for i, task in enumerate(self.tasks):
            pos = getattr(task, "pos", None)
            quat = getattr(task, "quat", None)
            if (pos is None and quat is None) or getattr(task, "relative_to", None):
                continue
            frame = getattr(task, "frame", None)
            handle = server.scene.add_transform_controls(
                f"/targets/{i}",
                scale=self.stage.size / 5,
                disable_axes=pos is None,
                disable_sliders=pos is None,
                disable_rotations=quat is None,
                depth_test=False,
                position=poses.pos[self.model.topology.index(str(frame))] if pos is None else np.asarray(pos),
                wxyz=(1, 0, 0, 0) if quat is None else rotations.normalize(np.asarray(quat, float)),
            )
            box = server.gui.add_vector3(
                frame or protocol.label(task), _tidy(handle.position), step=0.01, disabled=pos is None
            )
            self._handles[i] = handle, box
            handle.on_update(listen(functools.partial(self._moved, i, typed=False)))
            box.on_update(listen(functools.partial(self._moved, i, typed=True)))

    def _moved(self, i: int, *, typed: bool) -> None:
        handle, box = self._handles[i]
        self._aim(i, Pose(box.value if typed else handle.position, handle.wxyz), move_handle=typed)

    def _aim(self, i: int, goal: Pose, move_handle: bool) -> None:
        task = self.tasks[i]
        handle, box = self._handles[i]
        fields = [name for name in ("pos", "quat") if getattr(task, name, None) is not None]
        self.tasks[i] = replace(task, **{name: np.array(getattr(goal, name), float) for name in fields})
        if move_handle:
            handle.position = goal.pos
            handle.wxyz = goal.quat
        box.value = _tidy(goal.pos)

    def _add_setting(self, listen: Listen, name: str, label: str) -> None:
        value = getattr(self.tracker, name)
        value = float(np.min(100 if value is None else value, initial=1000))
        slider = self.stage.server.gui.add_slider(label, 0, max(100, value), 0.1, value)

        def change() -> None:
            self.tracker = replace(self.tracker, **{name: float(slider.value)})

        slider.on_update(listen(change))

    def _add_sliders(self, listen: Listen, name: str) -> list[Any]:
        """One for each coordinate; a quaternion has those of its rotation vector."""
        joint, _, q, v = self.model.topology.slot(name)
        sliders = []
        for k, value in enumerate(self._values(name).tolist()):
            span = abs(value) + 2 * self.stage.size if self.model.topology.sliding[v[k]] else max(np.pi, abs(value))
            lower = float(self.model.lower[q[k]])
            upper = float(self.model.upper[q[k]])
            lower = lower if lower > -np.inf else min(-span, upper)
            upper = upper if upper < np.inf else max(span, lower)
            label = name if joint.nv == 1 else f"{name} {k}"
            start = min(max(value, lower), upper)
            sliders.append(self.stage.server.gui.add_slider(label, lower, upper, 0.001, start, marks=()))
            sliders[-1].on_update(listen(functools.partial(self._slide, name, k)))
        return sliders

    def _values(self, name: str) -> np.ndarray:
        joint, _, q, _ = self.model.topology.slot(name)
        return np.r_[self.q[q[:-4]], rotations.log(self.q[q[-4:]])] if KINDS[joint.kind][1] else self.q[q]

    def _slide(self, name: str, k: int) -> None:
        """Set a joint by hand, and take the targets along so that they do not pull it back."""
        joint, _, q, _ = self.model.topology.slot(name)
        values = self._values(name)
        values[k] = self._sliders[name][k].value
        self.q[q] = np.r_[values[:-3], rotations.exp(values[-3:])] if KINDS[joint.kind][1] else values
        self.q = np.array(self.model.clip(self.q), float)
        self._state = None
        poses = self.stage.poses(self.q)
        for i in self._handles:
            if isinstance(task := self.tasks[i], Reach):
                pose = poses[self.model.topology.index(task.frame)]
                self._aim(i, pose if task.point is None else pose @ Pose(np.asarray(task.point)), True)

    def _solve(self) -> None:
        """Leap to a solution on any branch, as a tracker never does."""
        options = {"joints": self.tracker.joints, **self.solver}
        options["restarts"] = _RESTARTS if options.get("restarts", "auto") == "auto" else options["restarts"]
        result = solve(self.model, self.tasks, self.q, **options)
        if result.status != Status.INVALID:
            self.q = np.array(result.q, float)
            self._state = None


def _tidy(pos: ArrayLike) -> tuple[float, ...]:
    return tuple((np.round(np.asarray(pos, float), 4) + 0.0).tolist())


def note(content: str) -> str:
    """HTML, set to suit the viewer's panel."""
    return f'<div style="font-size:0.8em;padding:0 0.9em 0.6em;overflow-x:auto">{content}</div>'
