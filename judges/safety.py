"""Random runs of a tracked arm among still obstacles, and coal's measure of their clearance, between steps too."""

import itertools
from typing import NamedTuple

import coal
import numpy as np

import jaxik as jk
from jaxik import collision, rotations

KINDS = ("sphere", "capsule", "box", "cylinder")


class Obstacles(NamedTuple):
    """For each run, one solid of each of `KINDS`: sizes (runs, 4, 3) [m], positions and quaternions. And a floor."""

    size: np.ndarray
    pos: np.ndarray
    quat: np.ndarray

    def scene(self) -> collision.Scene:
        """One for each run."""
        size, pos, quat = (x.swapaxes(0, 1) for x in self)
        return collision.Scene.of(
            [
                collision.sphere(size[0, :, 0] / 2, pos[0]),
                collision.capsule(size[1, :, 0] / 4, 2 * size[1, :, 1], pos[1], quat[1]),
                collision.box(2 * size[2], pos[2], quat[2]),
                collision.cylinder(size[3, :, 0] / 2, size[3, :, 1], pos[3], quat[3]),
                collision.plane(),
            ]
        )

    def for_coal(self, run: int) -> list[tuple[coal.CollisionGeometry, coal.Transform3s]]:
        """The same solids for one run."""
        a, b, c, d = self.size[run]
        solids = coal.Sphere(a[0] / 2), coal.Capsule(b[0] / 4, 2 * b[1]), coal.Box(2 * c), coal.Cylinder(d[0] / 2, d[1])
        places = map(coal.Transform3s, rotations.to_matrix(self.quat[run]), self.pos[run])
        return [*zip(solids, places, strict=True), (coal.Halfspace(np.eye(3)[2], 0), coal.Transform3s())]


class Runs(NamedTuple):
    """What differs between runs. `goals` (frames, runs, 3) leap about, and `dt` (frames,) varies."""

    obstacles: Obstacles
    q0: np.ndarray
    goals: np.ndarray
    dt: np.ndarray
    margin: np.ndarray
    feedback: np.ndarray
    acceleration: np.ndarray


def random_runs(model: jk.Model, body: collision.Body, tool: str, count: int, frames: int, seed: int) -> Runs:
    """Runs that start clear, with goals inside and behind obstacles, which range from 2 mm plates to 50 cm boxes."""
    rng = np.random.default_rng(seed)
    drawn = 12 * count  # most have a start that is not clear
    q0 = np.clip(model.home + rng.uniform(-1.5, 1.5, (drawn, model.nq)), model.lower, model.upper)
    tip = np.asarray(jk.fk(model, q0, tool).pos, float)
    size = rng.uniform(0.02, 0.25, (drawn, 4, 3))
    size[:, 2, 0] = np.where(rng.random(drawn) < 0.5, 0.001, size[:, 2, 0])
    pos = tip[:, None] + rotations.normalize(rng.normal(size=(drawn, 4, 3))) * rng.uniform(0.15, 0.6, (drawn, 4, 1))
    obstacles = Obstacles(size, pos, rotations.normalize(rng.normal(size=(drawn, 4, 4))))
    margin = rng.uniform(0, 0.03, drawn)
    clear = np.flatnonzero(np.asarray(collision.clearance(model, q0, body, obstacles.scene())) > margin + 1e-4)[:count]
    assert len(clear) == count
    behind = tip[clear] + (pos[clear] - tip[clear, None]).swapaxes(0, 1) * rng.uniform(1, 2, (4, count, 1))
    goals = behind[rng.permutation(4)[np.arange(frames) * 3 // frames]]
    rates = 10 ** rng.uniform(0.7, 2, count), 10 ** rng.uniform(0.3, 2, (count, model.nv))
    dt = rng.uniform(0.005, 0.04, frames)
    return Runs(Obstacles(*(x[clear] for x in obstacles)), q0[clear], goals, dt, margin[clear], *rates)


def clearances(model: jk.Model, body: collision.Body, obstacles: Obstacles, q: np.ndarray, between: int) -> np.ndarray:
    """The least distance (runs,) by coal along `q` (frames, runs, nq), at so many places in each step.

    The model's collision shapes must be spheres and capsules. A place is skipped only if two shapes have not moved far
    enough since they were last measured to come below the least distance so far.
    """
    shares = np.arange(between)[:, None, None] / between
    q = np.concatenate([(q[:-1, None] + shares * np.diff(q, axis=0)[:, None]).reshape(-1, *q.shape[1:]), q[-1:]])
    shapes = [(link.name, shape) for link in model.links for shape in link.shapes if shape.role == "collision"]
    names = [name for name, _ in shapes]
    solids = [{"sphere": coal.Sphere, "capsule": coal.Capsule}[shape.kind](*shape.size) for _, shape in shapes]
    halves = np.array([shape.size[1] / 2 if shape.kind == "capsule" else 0 for _, shape in shapes])
    offsets = jk.Pose(np.array([[s.pos for _, s in shapes]]), np.array([[s.quat for _, s in shapes]]))
    exposed = [i for i, name in enumerate(names) if (name, None) in body.checks]
    pairs = [(i, j) for i, a in enumerate(names) for j, b in enumerate(names) if (a, b) in body.checks]
    request = coal.DistanceRequest()
    request.gjk_tolerance = 1e-9

    def least_of(run: int) -> float:
        links = jk.fk(model, q[:, run], names)
        poses = jk.Pose(np.asarray(links.pos, float), rotations.normalize(np.asarray(links.quat, float))) @ offsets
        turns = rotations.to_matrix(poses.quat)
        shift, swing = (np.linalg.norm(np.diff(x, axis=0, prepend=x[:1]), axis=-1) for x in (poses.pos, turns[..., 2]))
        travelled = np.cumsum(shift + halves * swing, 0).T

        def placed(i: int, k: int) -> tuple[coal.CollisionGeometry, coal.Transform3s]:
            return solids[i], coal.Transform3s(turns[k, i], poses.pos[k, i])

        least = np.inf
        for i, other in [*itertools.product(exposed[::-1], obstacles.for_coal(run)), *pairs]:
            moved = travelled[i] + (travelled[other] if isinstance(other, int) else 0)
            k = 0
            while k < len(q):
                second = placed(other, k) if isinstance(other, int) else other
                distance = coal.distance(*placed(i, k), *second, request, coal.DistanceResult())
                least = min(least, distance)
                k = max(k + 1, int(moved.searchsorted(moved[k] + distance - least)))
        return least

    return np.array([least_of(run) for run in range(q.shape[1])])
