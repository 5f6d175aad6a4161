"""The goals that can be dragged on the viewer's page, and which frames get one by default."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from jaxik._core.pytrees import replace
from jaxik._core.typing import ArrayLike
from jaxik.model import Model
from jaxik.spatial import Pose, rotations
from jaxik.tasks import Reach, Task, protocol
from jaxik.viz.live import page
from jaxik.viz.live.figure import Figure

_LIMB = 3  # the coordinates that make a branch a limb: enough to place a point
_POSABLE = 6  # and those that let it hold an orientation too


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


def holding(figure: Figure, frames: Sequence[str], q: ArrayLike) -> list[Task]:
    """Tasks that keep `frames` where they are at `q`: in orientation too, if they have the joints for it."""
    tree = figure.model.topology
    poses = figure.poses(q)
    tasks: list[Task] = []
    for name in frames:
        pose = poses[tree.index(name)]
        freedom = tree.coordinates(tree.lineage([tree.index(name)])).sum()
        tasks.append(Reach(name, pose.pos, pose.quat if freedom >= _POSABLE else None))
    return tasks


class Targets:
    """A handle for each of the `tasks` that has a goal in the world. A drag replaces that task, and calls `moved`.

    Attributes:
        frames: Those that the handles pull.
    """

    def __init__(
        self, figure: Figure, listen: page.Listen, tasks: list[Task], poses: Pose, moved: Callable[[], None]
    ) -> None:
        self.frames = []
        self._tree = figure.model.topology
        self._tasks = tasks
        self._moved = moved
        self._handles = {}
        size = figure.size / 5
        for i, task in enumerate(tasks):
            pos = getattr(task, "pos", None)
            quat = getattr(task, "quat", None)
            if (pos is None and quat is None) or getattr(task, "relative_to", None):
                continue
            frame = getattr(task, "frame", None)
            self.frames += [frame] if frame else []
            label = frame or protocol.label(task)
            dragged = functools.partial(self._dragged, i)
            freedom = {"shifts": pos is not None, "turns": quat is not None}
            self._handles[i] = page.Handle(figure.server, listen, f"/targets/{i}", label, size, dragged, **freedom)
            pos = poses.pos[self._tree.index(str(frame))] if pos is None else np.asarray(pos)
            self._handles[i].put(Pose(pos) if quat is None else Pose(pos, rotations.normalize(np.asarray(quat, float))))

    @property
    def held(self) -> bool:
        """Whether one is being dragged."""
        return any(handle.held for handle in self._handles.values())

    def take_along(self, poses: Pose) -> None:
        """Put the goal of each `Reach` where its frame is at `poses`."""
        for i, handle in self._handles.items():
            if isinstance(task := self._tasks[i], Reach):
                pose = poses[self._tree.index(task.frame)]
                pose = pose if task.point is None else pose @ Pose(np.asarray(task.point))
                handle.put(pose)
                self._aim(i, pose)

    def _dragged(self, i: int, goal: Pose) -> None:
        self._aim(i, goal)
        self._moved()

    def _aim(self, i: int, goal: Pose) -> None:
        task = self._tasks[i]
        fields = [name for name in ("pos", "quat") if getattr(task, name, None) is not None]
        self._tasks[i] = replace(task, **{name: np.array(getattr(goal, name), float) for name in fields})
