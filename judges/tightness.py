"""Grasps and poses of real robots, and coal's word on whether their meshes touch or clear one another."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import coal
import numpy as np
import pinocchio as pin

import jaxik as jk
from jaxik import collision, rotations

CLEAR = 0.005  # [m]
CAN = (0.025, 0.12)  # [m], its radius and height
CAN_AT = np.array([0.5, 0.0, 0.26])
SHELF = np.array([0.4, 0.6, 0.02])
SHELF_AT = np.array([0.6, 0.0, 0.19])

Solid = tuple[coal.CollisionGeometry, coal.Transform3s]


class Tally(NamedTuple):
    """How many configurations `clear` by 5 mm, and are `accepted`; how many are `touching`, and are `missed`."""

    clear: int
    accepted: int
    touching: int
    missed: int


class Meshes:
    """A URDF's own collision shapes, placed by Pinocchio, for the checks of a body."""

    def __init__(self, urdf: Path, model: jk.Model, body: collision.Body) -> None:
        self.robot = pin.buildModelFromUrdf(str(urdf))
        folders = [str(folder) for folder in urdf.parents]
        self.shapes = pin.buildGeomFromUrdf(self.robot, str(urdf), pin.GeometryType.COLLISION, package_dirs=folders)
        self.model = model
        links = [self.robot.frames[shape.parentFrame].name for shape in self.shapes.geometryObjects]
        self.exposed = [i for i, link in enumerate(links) if (link, None) in body.checks]
        checks = set(body.checks)
        self.pairs = [(i, j) for i, a in enumerate(links) for j, b in enumerate(links) if (a, b) in checks]

    def within(self, q: np.ndarray, obstacles: list[Solid], margins: tuple[float, ...]) -> list[bool]:
        """For each margin [m], whether any check comes that near. Joints that the model lacks copy its last."""
        values = dict(zip(self.model.joints, q, strict=True))
        placed = self.shapes.createData()
        own = np.array([values.get(name, q[-1]) for name in self.robot.names[1:]], float)
        pin.updateGeometryPlacements(self.robot, self.robot.createData(), self.shapes, placed, own)
        solids = [
            (shape.geometry, coal.Transform3s(T.rotation, T.translation))
            for shape, T in zip(self.shapes.geometryObjects, placed.oMg, strict=True)
        ]
        pairs = [*itertools.product([solids[i] for i in self.exposed], obstacles)]
        pairs += [(solids[i], solids[j]) for i, j in self.pairs]

        def near(margin: float) -> bool:
            request = coal.CollisionRequest()
            request.security_margin = margin
            return any(coal.collide(*a, *b, request, coal.CollisionResult()) for a, b in pairs)

        return list(map(near, margins))

    def tally(self, q: np.ndarray, obstacles: list[Solid], accepted: Any) -> Tally:
        """The judgement of those of `q` (n, nq) that a body has `accepted` (n,)."""
        touching, near = np.array([self.within(x, obstacles, (0, CLEAR)) for x in q]).T
        return Tally(*(int(x.sum()) for x in (~near, ~near & accepted, touching, touching & accepted)))


def shelf() -> tuple[collision.Scene, list[Solid]]:
    """A can of 50 mm on a shelf, for jaxik and for coal."""
    ours = collision.Scene.of([collision.cylinder(*CAN, CAN_AT), collision.box(SHELF, SHELF_AT)])
    return ours, [(coal.Cylinder(*CAN), coal.Transform3s(CAN_AT)), (coal.Box(SHELF), coal.Transform3s(SHELF_AT))]


def grasps(panda: jk.Model, count: int, seed: int) -> np.ndarray:
    """Configurations (n, 8) with the open fingers around the can: from the side to the top, and off centre."""
    rng = np.random.default_rng(seed)
    yaw, pitch = rng.uniform([-1.5, np.pi / 2], [1.5, np.pi], (count, 2)).T
    quat = rotations.multiply(rotations.about([0, 0, 1], yaw), rotations.about([0, 1, 0], pitch))
    pos = CAN_AT + rng.uniform([-0.012, -0.012, -0.02], [0.012, 0.012, 0.06], (count, 3))
    found = jk.solve(panda, jk.Reach("panda_hand_tcp", pos, quat))
    q = np.array(found.q)[np.asarray(found.success)]
    q[:, -1] = 0.04
    return q


def poses(model: jk.Model, count: int, seed: int) -> np.ndarray:
    """Configurations (count, nq) that lie anywhere on the way from home to uniform joint values."""
    rng = np.random.default_rng(seed)
    far = rng.uniform(model.lower, model.upper, (count, model.nq))
    return model.home + rng.random((count, 1)) * (far - model.home)
