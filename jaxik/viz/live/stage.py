"""What surrounds a figure on the viewer's page and stays put: the ground, planes, and the first view of the camera."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxik._core.typing import AnyArray
from jaxik.collision import Terrain
from jaxik.spatial import rotations
from jaxik.viz import surfaces
from jaxik.viz.live import page

_PLANES = "#a9a69c"
_GROUND = "#94805f"
_SEE_THROUGH = 0.25  # the opacity of ground that a figure passes through


class Stage:
    """The surroundings of a figure of this `size`, whose frames go to `points` (keys, frames, 3)."""

    def __init__(
        self,
        server: Any,
        size: float,
        points: AnyArray,
        up: np.ndarray,
        obstacles: Sequence[surfaces.Obstacle],
        terrain: Terrain | None,
    ) -> None:
        self._server = server
        self._size = size
        self._up = up
        self._way = (points[-1] - points[0]).mean(0)
        points = points.reshape(-1, 3)
        bounds = np.stack([points.min(0) - size, points.max(0) + size])
        near = [x.pose.apply(x.points).reshape(-1, 3).clip(*bounds) for x in obstacles]
        seen = np.concatenate([points, *near])
        self._middle = (seen.min(0) + seen.max(0)) / 2
        self._extent = max(float(np.linalg.norm(np.ptp(seen, axis=0))), size)
        corners = np.array(list(itertools.product(*bounds.T)))
        floors, ground = surfaces.of_terrain(terrain, bounds, corners) if terrain else (surfaces.NOTHING,) * 2
        planes = np.concatenate([surfaces.planes(obstacles, bounds), floors])
        self._ground = page.add_triangles(server, "/ground", ground, _GROUND) if len(ground) else None
        if len(planes):
            page.add_triangles(server, "/planes", planes, _PLANES, cast_shadow=False)
        elif not len(ground):
            cell = 10 ** np.floor(np.log10(size / 3))
            width = float(np.ceil(4 * self._extent))
            sizes = {"cell_size": cell, "section_size": 10 * cell, "fade_distance": 20 * self._extent}
            pose = {"wxyz": rotations.between([0, 0, 1], up), "position": up * min(0, (points @ up).min())}
            server.scene.add_grid("/grid", width, width, **sizes, **pose)

    def aim_camera(self, abreast: bool) -> None:
        """Take in the figure's whole way, and the obstacles near it. Two that walk `abreast` are seen from ahead."""
        up = self._up
        side = rotations.rotate(rotations.between([0, 0, 1], up), [0.8, -0.8, 0])
        if np.linalg.norm(across := np.cross(self._way, up)) > self._size / 2:  # a walk is seen best from beside it
            side = 0.9 * rotations.normalize(0.4 * across + self._way if abreast else across - 0.3 * self._way)
        self._server.scene.set_up_direction(tuple(up))
        camera = self._server.initial_camera
        camera.up = up
        camera.look_at = self._middle
        camera.far = 100 * self._extent
        camera.position = self._middle + self._extent * (side + 0.45 * up)

    def fade_ground(self, faded: bool) -> None:
        """Make the ground see-through, or solid again."""
        if self._ground is not None:
            self._ground.opacity = _SEE_THROUGH if faded else None
