"""Ready-made ground for a clip, as the command and the viewer offer it."""

from pathlib import Path

import numpy as np

from jaxik._core.errors import FileError, JaxikError, unknown
from jaxik.character.feet.placement import Feet
from jaxik.collision import Terrain
from jaxik.collision.meshes import read_mesh
from jaxik.kinematics import fk
from jaxik.spatial import rotations

_FLIGHTS = {
    "stairs": (0.17, 0.29),
    "steps": (0.15, 0.6),
}  # rise and run [m]: a building's, and one tread to each footstep
_SLOPE = np.radians(20)  # a steep path, on which feet and pelvis must visibly adapt
KINDS = ("flat", "slope", *_FLIGHTS, "uneven")
_SPARE = 3  # [m] of ground beyond the clip's path, so that no ray and no view reaches its edge
_MOST_STEPS = 10_000  # more than these come from a wrong unit
# Uneven ground: two waves of unrelated lengths, so that it does not visibly repeat, sampled 0.1 m apart.
_SAMPLES_PER_METRE = 10
_MOST_SAMPLES = 2000
_WAVE_HEIGHT = 0.09  # [m]; trough to crest, the ground varies by three times this


def check_kind(kind: str) -> None:
    """Refuse what is neither one of `KINDS` nor the name of a file."""
    if kind not in KINDS and not Path(kind).suffix:
        raise unknown("terrain", kind, KINDS)


def from_file(path: str) -> Terrain:
    """The terrain in a mesh's file."""
    check_kind(path)
    if not Path(path).is_file():
        raise FileError(f"there is no such file; name a mesh, or one of {', '.join(KINDS)}", path)
    corners = read_mesh(Path(path)).reshape(-1, 3)
    return Terrain.mesh(corners, np.arange(len(corners)).reshape(-1, 3))


def course(
    kind: str,
    feet: Feet,
    metre: float,
    *,
    down: bool = False,
    angle: float = _SLOPE,
    rise: float | None = None,
    run: float | None = None,
    approach: float = 1.0,
) -> Terrain:
    """Ground of this kind, from where the clip's first hip starts towards where that gets furthest.

    Lengths are given in metres, of which one is `metre` of the clip's units. `approach` is the way to the first step.
    """
    if kind not in KINDS:
        return from_file(kind)
    up = feet.up
    size = float(feet.size)
    way = -1 if down else 1
    path = feet.travel(feet.clip.times).pos + np.asarray(fk(feet.clip.model, feet.clip.q, feet.legs[0].hip).pos)
    path = path - np.outer(path @ up, up)
    start = path[0]
    reach = np.linalg.norm(path - path[0], axis=-1)
    forward = rotations.normalize(path[reach.argmax()] - start) if reach.max() else rotations.perpendicular(up)
    extent = reach.max() + _SPARE * size
    if kind in _FLIGHTS:
        rise = way * (rise or _FLIGHTS[kind][0]) * metre
        run = (run or _FLIGHTS[kind][1]) * metre
        if (steps := int(extent / run) + 1) > _MOST_STEPS:
            raise JaxikError(f"that makes {steps} steps; check the run, and the clip's scale")
        pos = start + forward * approach * metre
        landing = 2 * extent + abs(approach) * metre
        flight = Terrain.stairs(rise, run, steps, pos=pos, forward=forward, up=up, width=2 * extent, landing=landing)
        return flight | Terrain.plane(up, up * min(rise * steps, 0))
    if kind == "uneven":
        ticks = np.linspace(-extent, extent, min(int(2 * _SAMPLES_PER_METRE * extent / size), _MOST_SAMPLES)) / size
        x, y = np.meshgrid(ticks, ticks, indexing="ij")
        waves = np.sin(1.7 * x) * np.cos(1.1 * y) + np.sin(3.1 * x + 2.3 * y) / 2
        heights = waves * (rise * metre / 3 if rise else _WAVE_HEIGHT * size)
        corner = start - extent * (forward + np.cross(up, forward))
        return Terrain.height_field(heights, 2 * extent / (len(x) - 1), pos=corner, forward=forward, up=up)
    return Terrain.plane(up - forward * (kind == "slope") * way * np.tan(angle), start)
