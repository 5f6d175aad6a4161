"""Collision-free IK, with no start given, for the hand's pose at the goal of every planning problem.

    python benchmarks/collision_ik.py PROBLEMS.json

Each claimed success is checked again in float64 by Pinocchio and coal: pose, limits and clearance.
"""

import time
from pathlib import Path
from typing import Any

import coal
import jax
import numpy as np
import pinocchio as pin
import planning

import jaxik as jk
from jaxik import collision, rotations

HAND = "panda_hand"


class Referee:
    """The same robot in Pinocchio."""

    def __init__(self, urdf: Path, srdf: Path) -> None:
        self.model = pin.buildModelFromUrdf(str(urdf))
        self.shapes = pin.buildGeomFromUrdf(self.model, str(urdf), pin.GeometryType.COLLISION)
        self.shapes.addAllCollisionPairs()
        pin.removeCollisionPairs(self.model, self.shapes, str(srdf))
        self.data, self.placed = self.model.createData(), self.shapes.createData()

    def hand(self, q: np.ndarray) -> pin.SE3:
        """The hand's pose."""
        pin.framesForwardKinematics(self.model, self.data, q)
        return self.data.oMf[self.model.getFrameId(HAND)].copy()

    def free(self, q: np.ndarray, obstacles: list[dict[str, Any]]) -> bool:
        """Whether nothing collides."""
        if pin.computeCollisions(self.model, self.data, self.shapes, self.placed, q, False):
            return False
        for entry in obstacles:
            solid = coal.Box(*entry["size"]) if "size" in entry else coal.Cylinder(entry["radius"], entry["height"])
            where = coal.Transform3s(rotations.to_matrix(rotations.normalize(entry["quat"])), np.array(entry["pos"]))
            for shape, T in zip(self.shapes.geometryObjects, self.placed.oMg, strict=True):
                pair = shape.geometry, coal.Transform3s(T.rotation, T.translation), solid, where
                if coal.collide(*pair, coal.CollisionRequest(), coal.CollisionResult()):
                    return False
        return True

    def accepts(self, q: np.ndarray, problem: dict[str, Any]) -> bool:
        """Whether `q` is within limits, free, and puts the hand within 0.1 mm and 1 mrad of the goal's pose."""
        error = self.hand(problem["goal"]).inverse() * self.hand(q)
        near = np.linalg.norm(error.translation) <= 1e-4 and np.linalg.norm(pin.log3(error.rotation)) <= 1e-3
        within = (self.model.lowerPositionLimit <= q).all() and (q <= self.model.upperPositionLimit).all()
        return bool(near and within and self.free(q, problem["obstacles"]))


def main() -> None:
    options = planning.arguments(__doc__).parse_args()
    model, body, problems = planning.load(options)
    referee = Referee(options.urdf, options.srdf)
    problems = [problem for problem in problems if referee.free(problem["goal"], problem["obstacles"])]
    goals = jk.Pose.from_matrix(np.array([referee.hand(problem["goal"]).homogeneous for problem in problems]))
    scenes = jax.tree.map(lambda *leaves: np.stack(leaves), *(problem["scene"] for problem in problems))
    print(f"{len(problems)} goals are known to have a free solution")

    reach = jk.Reach(HAND, pose=goals)
    for name, tasks in ("without Avoid", [reach]), ("with Avoid", [reach, collision.Avoid(body, scenes)]):
        seconds = []
        for _ in range(4):
            began = time.perf_counter()
            result = jax.block_until_ready(jk.solve(model, tasks, seed=options.seed))
            seconds.append(time.perf_counter() - began)
        right = np.array(list(map(referee.accepts, np.asarray(result.q, float), problems)))
        claimed = np.asarray(result.success)
        print(
            f"{name:14} {claimed.sum()} successes, of which {(claimed & right).sum()} are confirmed and free; "
            f"{1e6 * min(seconds[1:]) / len(problems):.0f} us a goal in one batch, first call {seconds[0]:.1f} s"
        )


if __name__ == "__main__":
    main()
