"""Random arms of each family that has a closed form, and EAIK's branches for any arm of revolute joints."""

from collections.abc import Sequence

import numpy as np
from eaik.IK_HP import HPRobot

import jaxik as jk

# For each family, the runs of neighbouring axes that meet in a point, and those that are parallel. The first is 0.
FAMILIES = {
    "spherical wrist": ([(3, 4, 5)], []),
    "spherical wrist, two axes that meet": ([(0, 1), (3, 4, 5)], []),
    "spherical wrist, two parallel axes": ([(3, 4, 5)], [(1, 2)]),
    "spherical base": ([(0, 1, 2)], []),
    "three parallel axes": ([], [(1, 2, 3)]),
    "three parallel axes, two that meet": ([(4, 5)], [(1, 2, 3)]),
    "three parallel axes, nearer the tip": ([], [(2, 3, 4)]),
}


def random_arm(seed: int, family: str | None, joints: int = 6, off: float = 0.0) -> jk.Model:
    """An arm without limits, of about a metre, whose axes are then each moved and tilted by about `off` [m, rad]."""
    random = np.random.default_rng(seed)
    directions = random.normal(size=(joints, 3))
    steps = random.uniform(-0.3, 0.3, (joints + 1, 3))
    meeting, parallel = FAMILIES[family] if family else ([], [])
    for _, *others in meeting:
        steps[others] = 0
    for first, *others in parallel:
        directions[others] = directions[first]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    directions += off * random.normal(size=directions.shape)
    steps += off * random.normal(size=steps.shape)

    links = [jk.Link("base")]
    for i, (direction, step) in enumerate(zip(directions, steps, strict=False)):
        links.append(jk.Link(f"link{i}", links[-1].name, jk.Joint(f"joint{i}", "continuous", axis=direction), step))
    return jk.Model.from_links([*links, jk.Link("tool", links[-1].name, pos=steps[-1])])


class Eaik:
    """EAIK's solver for one `frame` of a model whose joints all lie in one chain before it."""

    def __init__(self, model: jk.Model, frame: str) -> None:
        matrices = {None: np.eye(4)}
        directions = []
        points = [np.zeros(3)]
        for link in model.links:
            matrix = matrices[link.name] = matrices[link.parent] @ jk.Pose(link.pos, link.quat).matrix()
            if link.joint and link.joint.name in model.joints:
                directions.append(matrix[:3, :3] @ link.joint.axis)
                points.append(matrix[:3, 3])
        self.robot = HPRobot(np.array(directions), np.diff([*points, matrices[frame][:3, 3]], axis=0))
        self._undone = np.eye(4)
        self._undone[:3, :3] = matrices[frame][:3, :3].T

    def goals(self, matrices: np.ndarray) -> list[np.ndarray]:
        """Poses (count, 4, 4) of the frame as EAIK takes them: turned so that the frame is upright at zero."""
        return list(np.asarray(matrices, float) @ self._undone)

    def branches(self, matrices: np.ndarray) -> Sequence[np.ndarray]:
        """For each pose, the exact solutions (solutions, 6). They ignore the joints' limits.

        Each is checked by its pose, since for some families EAIK marks exact solutions as approximate.
        """
        exact = []
        for goal in self.goals(matrices):
            found = [q for q in self.robot.IK(goal).Q if abs(self.robot.fwdKin(q) - goal).max() < 1e-6]
            exact.append(np.reshape(found, (-1, 6)))
        return exact
