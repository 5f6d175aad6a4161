"""A model on the viewer's page: its shapes, its skin, or else its skeleton."""

from typing import Any

import jax
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import ArrayLike
from jaxik.io.gltf import GltfSource, skins
from jaxik.kinematics import fk
from jaxik.model import Model
from jaxik.spatial import Pose
from jaxik.viz import surfaces
from jaxik.viz.drawing import ROBOT
from jaxik.viz.live import page

_GAMMA = 2.2  # from a material's linear colour to the screen's


class Figure:
    """A model under the node `name`, drawn `scale` times as large as it is.

    Attributes:
        size: Its extent at home, as drawn.
        missing: Why some meshes are not shown.
    """

    def __init__(self, server: Any, name: str, model: Model, code: str = ROBOT, scale: float = 1.0) -> None:
        self.server = server
        self.model = model
        self._scale = scale
        points = self.poses(model.home).pos
        self.size = float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0
        shapes = surfaces.skin(model, "visual")
        self.missing = list(shapes.missing)
        self._root = server.scene.add_frame(name, show_axes=False)
        self._parts = {
            frame: page.add_triangles(server, f"{name}/{frame}", scale * part, code)
            for frame, part in shapes.parts.items()
        }
        self._skins = []
        try:
            source = model.topology.source
            meshes = skins.read(source) if isinstance(source, GltfSource) else []
            self._skins = [self._add_skin(f"{name}/skin{i}", mesh, code) for i, mesh in enumerate(meshes)]
        except JaxikError as error:
            self.missing.append(str(error))
        self._bones = None
        if not shapes.whole and not self._skins:
            segments = surfaces.bones(model, points)
            width = self.size / 70
            self._bones = server.scene.add_line_segments(f"{name}/bones", segments, page.colour(code), thickness=width)

    def poses(self, q: ArrayLike) -> Pose:
        """All frames at `q`, as drawn, in NumPy arrays."""
        poses = jax.device_get(fk(self.model, np.asarray(q, float)))
        return Pose(self._scale * poses.pos, poses.quat)

    def show(self, poses: Pose) -> None:
        """Move the frames to `poses`."""
        with self.server.atomic():
            for frame, part in self._parts.items():
                page.place(part, poses[frame])
            for bones, frames, offsets in self._skins:
                for bone, pose in zip(bones, poses[frames] @ offsets, strict=True):
                    page.place(bone, pose)
            if self._bones is not None:
                self._bones.points = surfaces.bones(self.model, poses.pos).astype(np.float32)

    def hide(self, hidden: bool) -> None:
        """Take it off the page, or put it back."""
        self._root.visible = not hidden

    def _add_skin(self, name: str, mesh: skins.SkinnedMesh, code: str) -> tuple[Any, np.ndarray, Pose]:
        """The page's bones for a mesh, the frames that they follow, and their poses in those."""
        frames = np.array([self.model.topology.index(bone) for bone in mesh.bones])
        # The page takes the four largest weights of a vertex as they are, so those must sum to one.
        weights = mesh.weights.copy()
        np.put_along_axis(weights, weights.argsort(1)[:, :-4], 0, 1)
        node = self.server.scene.add_mesh_skinned(
            name,
            self._scale * mesh.vertices,
            mesh.faces,
            bone_wxyzs=np.tile([1.0, 0, 0, 0], (len(frames), 1)),
            bone_positions=np.zeros((len(frames), 3)),
            skin_weights=weights / weights.sum(1, keepdims=True),
            color=page.colour(code) if mesh.colour is None else np.power(mesh.colour, 1 / _GAMMA),
            side="double",
        )
        return node.bones, frames, Pose(self._scale * mesh.offsets.pos, mesh.offsets.quat)
