"""What the viewer's page shows in three dimensions: the robot and its surroundings."""

import itertools
from typing import Any

import jax
import numpy as np

from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.collision import Scene, Terrain
from jaxik.kinematics import fk
from jaxik.model import Model
from jaxik.spatial import Pose, rotations
from jaxik.viz import surfaces
from jaxik.viz.drawing import OBSTACLE, ROBOT

_PLANES = "#a9a69c"
_GROUND = "#94805f"
_SEE_THROUGH = 0.25  # the opacity of ground that a figure passes through


def colour(code: str) -> tuple[int, ...]:
    """The red, green and blue of "#rrggbb"."""
    return tuple(bytes.fromhex(code[1:]))


class Stage:
    """A model on a viser server. Nodes are named by number, so that no name from a file is read as a path.

    Attributes:
        size: The model's extent at home, in its own units.
        missing: Why some meshes are not shown.
    """

    def __init__(self, server: Any, model: Model) -> None:
        self.server = server
        self.model = model
        skin = surfaces.skin(model, "visual")
        points = self.poses(model.home).pos
        self.size = float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0
        self.missing = skin.missing
        self._parts = {frame: self._mesh(f"/robot/{frame}", part, ROBOT) for frame, part in skin.parts.items()}
        self._bones = None
        self._ground: Any = None
        if not skin.whole:
            segments = surfaces.bones(model, points)
            width = self.size / 70
            self._bones = server.scene.add_line_segments("/bones", segments, colour(ROBOT), thickness=width)

    def poses(self, q: ArrayLike) -> Pose:
        """All frames at `q`, as NumPy arrays."""
        return jax.device_get(fk(self.model, np.asarray(q, float)))

    def show(self, poses: Pose) -> None:
        """Move the robot's frames to `poses`."""
        with self.server.atomic():
            for frame, part in self._parts.items():
                part.position = poses.pos[frame]
                part.wxyz = poses.quat[frame]
            if self._bones is not None:
                self._bones.points = surfaces.bones(self.model, poses.pos).astype(np.float32)

    def fade_ground(self, faded: bool) -> None:
        """Make the ground see-through, or solid again."""
        if self._ground is not None:
            self._ground.opacity = _SEE_THROUGH if faded else None

    def surround(self, points: AnyArray, up: np.ndarray, scene: Scene, terrain: Terrain | None, aim: bool) -> None:
        """Add the ground and the obstacles. With `aim`, turn the camera to the frames' `points` (keys, frames, 3)."""
        upright = rotations.between([0, 0, 1], up)
        way = (points[-1] - points[0]).mean(0)
        points = points.reshape(-1, 3)
        side = rotations.rotate(upright, [0.8, -0.8, 0])
        if np.linalg.norm(across := np.cross(way, up)) > self.size / 2:  # a walk is seen best from beside its way
            side = 0.9 * rotations.normalize(across - 0.3 * way)
        bounds = np.stack([points.min(0) - self.size, points.max(0) + self.size])
        middle = bounds.mean(0)
        extent = max(float(np.linalg.norm(np.ptp(points, axis=0))), self.size)
        if aim:
            self.server.scene.set_up_direction(tuple(up))
            camera = self.server.initial_camera
            camera.up = up
            camera.look_at = middle
            camera.far = 100 * extent
            camera.position = middle + extent * (side + 0.45 * up)
        walls, obstacles = surfaces.of_scene(scene, bounds)
        corners = np.array(list(itertools.product(*bounds.T)))
        floors, ground = surfaces.of_terrain(terrain, bounds, corners) if terrain else (surfaces.NOTHING,) * 2
        planes = np.concatenate([walls, floors])
        if len(obstacles):
            self._mesh("/obstacles", obstacles, OBSTACLE)
        if len(ground):
            self._ground = self._mesh("/ground", ground, _GROUND)
        if len(planes):
            self._mesh("/planes", planes, _PLANES).cast_shadow = False
        elif not len(ground):
            cell = 10 ** np.floor(np.log10(self.size / 3))
            width = float(np.ceil(4 * extent))
            sizes = {"cell_size": cell, "section_size": 10 * cell, "fade_distance": 20 * extent}
            pose = {"wxyz": upright, "position": up * min(0, (points @ up).min())}
            self.server.scene.add_grid("/grid", width, width, **sizes, **pose)

    def _mesh(self, name: str, triangles: np.ndarray, code: str) -> Any:
        vertices = triangles.reshape(-1, 3)
        faces = np.arange(3 * len(triangles)).reshape(-1, 3)
        return self.server.scene.add_mesh_simple(name, vertices, faces, color=colour(code), side="double")
