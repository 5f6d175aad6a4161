"""The source of a retargeted clip, beside the robot on the viewer's page."""

import jax
import numpy as np

from jaxik._core.typing import AnyArray
from jaxik.character import Retargeted
from jaxik.character.skeleton.legs import find_up
from jaxik.model import Clip
from jaxik.spatial import Pose, rotations
from jaxik.viz.drawing import OBSTACLE
from jaxik.viz.live.figure import Figure

_APART = 0.55  # of the robot's extent, which leaves room for both figures' arms


class Beside:
    """The `source` at the robot's size, on its floor and with its heading, a little to one side.

    Attributes:
        points: Where its frames (keys, frames, 3) go, at the keys of the result.
    """

    def __init__(self, robot: Figure, result: Retargeted, source: Clip) -> None:
        self._result = result
        self._source = jax.device_get(source)
        bones = [source.model.topology.index(bone) for bone in result.names]
        frames = [robot.model.topology.index(frame) for frame in result.names.values()]
        self.figure = Figure(robot.server, "/source", source.model, OBSTACLE, result.scale)
        own = self.figure.poses(self._source.sample(result.source_times)).pos
        theirs = robot.poses(result.clip.q).pos
        up = find_up(robot.model, theirs)
        upright = Pose(quat=rotations.between(find_up(source.model, own), up))
        own = upright.apply(own)
        fitted = _fitted(own[:, bones].reshape(-1, 3), theirs[:, frames].reshape(-1, 3), up)
        way = (theirs[-1] - theirs[0]).mean(0)
        across = np.cross(up, way)
        side = rotations.normalize(across) if np.linalg.norm(across) > robot.size / 2 else _widest(theirs[0], up)
        floor = np.median((own @ up).min(1))
        self._placement = Pose(_APART * robot.size * side - floor * up) @ fitted @ upright
        self.points = (self._placement @ upright.inverse()).apply(own)

    def show(self, time: float) -> None:
        """The source's pose that the robot plays at `time` [s]."""
        shown = np.interp(time, self._result.clip.times, self._result.source_times)
        self.figure.show(self._placement @ self.figure.poses(self._source.sample(shown)))


def _fitted(points: AnyArray, goals: AnyArray, up: np.ndarray) -> Pose:
    """The turn about `up` and the level shift that bring points (n, 3) nearest to their goals.

    For level and centred `a` and `b`, the angle is `atan2(sum up . (a x b), sum a . b)`.
    """
    points, goals = (x - np.outer(x @ up, up) for x in (points, goals))
    a, b = (x - x.mean(0) for x in (points, goals))
    turn = rotations.exp(up * np.arctan2(np.cross(a, b).sum(0) @ up, (a * b).sum()))
    return Pose(goals.mean(0) - rotations.rotate(turn, points.mean(0)), turn)


def _widest(points: AnyArray, up: np.ndarray) -> np.ndarray:
    """The level direction in which points (n, 3) spread most: for a standing figure, from side to side."""
    level = points - np.outer(points @ up, up)
    return np.linalg.svd(level - level.mean(0), full_matrices=False)[2][0]
