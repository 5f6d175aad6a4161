"""The quality of foot placement on four motion captures, with its limits.

Everything is measured in NumPy, from the returned configurations, against ground heights in closed form. Contacts are
labelled here, on the source clip.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxik as jk
from jaxik import rotations
from jaxik._core.typing import Array
from jaxik.character import Feet, FeetState, FootSettings, find_legs
from jaxik.collision import Terrain

CLIPS = {"walk": (0.0254 / 0.45, 1), "run": (0.01, 0), "jump_turn": (0.0254 / 0.45, 1), "hop": (1.0, 0)}
STAIRS = {"steps": (0.15, 0.60, 30, 15), "stairs": (0.17, 0.29, 45, 20)}  # rise, run, and the limit and goal of pop
TREADS, INF = 24, np.inf


class Quality(NamedTuple):
    """In millimetres, millimetres a second, and degrees per frame squared."""

    penetration: float
    hover: float
    slide: float
    drift: float
    pop: float


class Ground(NamedTuple):
    """A terrain, and its height at points (..., 3)."""

    name: str
    terrain: Terrain
    height: Callable[[np.ndarray], np.ndarray]


class Row(NamedTuple):
    """One line of a table."""

    label: str
    measured: Quality
    limit: Quality
    goal: float = INF

    @property
    def missed(self) -> list[str]:
        return [n for n, x, limit in zip(Quality._fields, self.measured, self.limit, strict=True) if not x <= limit]


class Case:
    """A clip at 60 Hz, in metres with z up."""

    def __init__(self, folder: Path, name: str) -> None:
        scale, first = CLIPS[name]
        self.name, self.full = name, jk.load_clip(folder / f"{name}.bvh", scale=scale, up="y")[first:]
        self.clip = self.full[::2]
        self.legs = find_legs(self.clip)
        self.dt = float(self.clip.times[1] - self.clip.times[0])
        balls, pelvis = self.joints(self.clip.q).pos[:, :, 3], self.clip.q[:, :2]
        self.speed = np.linalg.norm(np.gradient(pelvis, self.dt, axis=0), axis=-1).mean()
        slow = np.linalg.norm(np.gradient(balls, self.dt, axis=0), axis=-1) < max(0.3, self.speed / 4)
        self.contacts = slow & (balls[..., 2] < np.percentile(balls[..., 2], 5) + 0.06)
        for column in self.contacts.T:
            for start, stop in runs(~column):
                column[start:stop] = stop - start < 3 and start > 0 and stop < len(column)
            for start, stop in runs(column):
                column[start:stop] = stop - start >= 3
        self.feet = Feet.of(self.clip, self.legs, contacts=self.contacts)
        furthest = pelvis[np.linalg.norm(pelvis - pelvis[0], axis=-1).argmax()]
        self.start, self.forward = np.append(pelvis[0], 0), np.append(rotations.normalize(furthest - pelvis[0]), 0)
        self.source = self.measure(self.clip.q, None)

    def joints(self, q: np.ndarray) -> jk.Pose:
        """Hip, knee, ankle and ball (frames, legs, 4)."""
        poses = jax.tree.map(lambda x: np.asarray(x, float), jk.fk(self.clip.model, q, backend="vmap"))
        return poses[:, np.array([[self.clip.model.frames.index(b) for b in vars(leg).values()] for leg in self.legs])]

    def measure(self, q: np.ndarray, ground: Ground | None) -> Quality:
        """The quality of a motion on a ground, or on the clip's own floor."""
        joints = self.joints(q)
        balls = joints.pos[:, :, 3]
        soles = balls[:, :, None] + rotations.rotate(joints.quat[:, :, 2, None], self.feet.soles[None, :, :2])
        gaps = soles[..., 2] - ground.height(soles) if ground else self.feet.floor.inverse().apply(soles)[..., 2]
        speeds = np.linalg.norm(np.gradient(balls[..., :2], self.dt, axis=0), axis=-1)
        spans = [(leg, start, stop) for leg, column in enumerate(self.contacts.T) for start, stop in runs(column)]
        slide = np.concatenate([speeds[start + 1 : stop - 1, leg] for leg, start, stop in spans]).mean()
        drift = max(np.linalg.norm(balls[a:b, leg, :2] - balls[a, leg, :2], axis=-1).max() for leg, a, b in spans)
        thigh, shin = np.moveaxis(np.diff(joints.pos[:, :, :3], axis=2), 2, 0)
        knee = np.degrees(np.arctan2(np.linalg.norm(np.cross(thigh, shin), axis=-1), (thigh * shin).sum(-1)))
        lengths = max(-gaps.min(), 0), gaps.min(-1)[self.contacts].max(), slide, drift
        return Quality(*(1000 * x for x in lengths), abs(np.diff(knee, 2, axis=0)).max())

    def slope(self, degrees: float) -> Ground:
        """A plane that climbs along the path. Buried stairs give it the others' shape, and so their compiled code."""
        grade = np.tan(np.radians(degrees))
        plane = Terrain.plane([0, 0, 1] - grade * self.forward, self.start)
        name = f"slope {degrees:+.0f}" if degrees else "flat"
        terrain = plane | Terrain.stairs(steps=TREADS, pos=[0, 0, -100])
        return Ground(name, terrain, lambda p: grade * (p - self.start) @ self.forward)

    def stairs(self, name: str, way: int, offset: float) -> Ground:
        """A flight that begins a metre along the path, and `offset` of a tread further."""
        rise, run, first = way * STAIRS[name][0], STAIRS[name][1], 1 + offset * STAIRS[name][1]
        flight = Terrain.stairs(rise, run, TREADS, pos=self.start + first * self.forward, forward=self.forward, width=9)
        terrain = Terrain.plane(pos=[0, 0, min(rise * TREADS, 0)]) | flight

        def height(p: np.ndarray) -> np.ndarray:
            return rise * np.clip(np.floor(((p - self.start) @ self.forward - first) / run) + 1, 0, TREADS)

        return Ground(f"{name} {'up' if way > 0 else 'down'} {offset:g}", terrain, height)

    def grounds(self) -> Iterator[tuple[Ground, float, float]]:
        """Each ground, with the limit and the goal of pop."""
        yield self.slope(0), self.source.pop + 6, self.source.pop
        for degrees in (10, 20) if self.name == "run" else (10, 20, 30):
            yield from ((self.slope(way * degrees), 25, self.source.pop + 5) for way in (1, -1))
        for name in STAIRS if self.name == "walk" else ():
            yield from ((self.stairs(name, way, k / 4), *STAIRS[name][2:]) for way in (1, -1) for k in range(4))

    def whole(self) -> Iterator[Row]:
        for ground, pop, goal in self.grounds():
            measured = self.measure(self.feet.plant(ground.terrain)[0], ground)
            yield Row(f"{self.name}, {ground.name}", measured, Quality(5, 5, 10, 5, pop), goal)

    def unlocked(self) -> Row:
        feet, flat = Feet.of(self.clip, self.legs, FootSettings(lock=False), contacts=self.contacts), self.slope(0)
        limit = Quality(INF, INF, 1.1 * self.source.slide + 5, INF, INF)
        return Row(f"{self.name}, flat", self.measure(feet.plant(flat.terrain)[0], flat), limit)

    def play(self, ground: Ground, clip: jk.Clip | None = None, *, live: bool = False, **settings: bool) -> np.ndarray:
        """The clip frame by frame. `live` gives the step no time, only each frame's own contacts."""
        clip, feet = clip or self.clip, self.feet.with_settings(FootSettings(**settings))
        cues = (None, self.contacts) if live else (clip.times, None)
        return np.asarray(_play(feet, ground.terrain, clip.q, clip.times[1] - clip.times[0], *cues))

    def stepwise(self, *, live: bool = False) -> Iterator[Row]:
        limit = Quality(10, 15, self.source.slide / (1 if self.name == "run" else 2), INF, INF)
        for ground, *_ in self.grounds():
            yield Row(f"{self.name}, {ground.name}", self.measure(self.play(ground, live=live), ground), limit)

    def disagreement(self, ground: Ground) -> float:
        """How far apart [mm] the ankles get at 30, 60 and 120 Hz."""
        played = [self.play(ground, self.full[::skip])[:: 4 // skip] for skip in (1, 2, 4)]
        ankles = np.array([self.joints(q).pos[:, :, 2] for q in played])
        return 1000 * np.linalg.norm(ankles[:, None] - ankles[None], axis=-1).max()


@jax.jit
def _play(feet: Feet, terrain: Terrain, q: Array, dt: Array, times: Array, contacts: Array) -> Array:
    def step(state: FeetState, frame: tuple[Array, Array, Array]) -> tuple[FeetState, Array]:
        return feet.step(state, frame[0], terrain, dt, time=frame[1], contact=frame[2])[:2]

    return jax.lax.scan(step, feet.init(), (q, times, contacts))[1]


def runs(flags: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
