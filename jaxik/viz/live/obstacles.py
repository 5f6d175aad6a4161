"""A scene's obstacles on the viewer's page, and the handle that moves one of them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxik.collision import Scene
from jaxik.spatial import Pose
from jaxik.viz import surfaces
from jaxik.viz.drawing import OBSTACLE
from jaxik.viz.live import page

_DARKEST = 0.4  # a cloud is not lit, so it is shaded by height instead


class Obstacles:
    """Shows all of a scene but its planes, which belong to the stage.

    Attributes:
        scene: With the obstacles where they have been dragged to.
        listed: The obstacles as they were at first.
    """

    def __init__(self, server: Any, scene: Scene) -> None:
        self.scene = scene
        self.listed = surfaces.obstacles(scene)
        self._server = server
        self._shown = {f"{x.number}: {x.kind}": x for x in self.listed if len(x.points)}
        self._nodes = {label: self._add(x) for label, x in self._shown.items()}
        self._handle: page.Handle | None = None
        self._label = ""  # of the one that has the handle

    @property
    def held(self) -> bool:
        """Whether one is being dragged."""
        return self._handle is not None and self._handle.held

    def add_controls(self, listen: page.Listen, size: float, moved: Callable[[Scene, Scene], None]) -> None:
        """Let the page choose an obstacle and move it, which calls `moved` with the scene before and after."""
        if not self._shown:
            return
        self._moved = moved
        with self._server.gui.add_folder("Obstacles"):
            self._chosen = self._server.gui.add_dropdown("Obstacle", list(self._shown))
            self._handle = page.Handle(self._server, listen, "/obstacle_handle", "Its centre", size, self._move)
        self._chosen.on_update(listen(lambda: self._choose(self._chosen.value)))
        self._clicks = {
            label: listen(functools.partial(self._choose, label))
            for label, obstacle in self._shown.items()
            if obstacle.kind != "points"  # the page cannot pick a cloud
        }
        for label, click in self._clicks.items():
            self._nodes[label].on_click(click)
        self._choose(self._chosen.value)

    def _add(self, obstacle: surfaces.Obstacle) -> Any:
        name = f"/obstacles/{obstacle.number}"
        if obstacle.kind == "points":
            look = {"point_size": 2 * obstacle.radius or surfaces.SPECK, "point_shape": "circle"}
            height = obstacle.pose.apply(obstacle.points)[:, 2]
            shade = np.interp(height, [height.min(), height.max()], [_DARKEST, 1])
            colours = np.outer(shade, page.colour(OBSTACLE)).astype(np.uint8)
            node = self._server.scene.add_point_cloud(name, obstacle.points, colours, precision="float32", **look)
        else:
            node = page.add_triangles(self._server, name, obstacle.points, OBSTACLE)
        page.place(node, obstacle.pose)
        return node

    def _choose(self, label: str) -> None:
        assert self._handle is not None  # only the controls call this
        node = self._nodes[label]
        points = self._shown[label].points.reshape(-1, 3)
        # A node that can be clicked would take the pointer from the handle inside it.
        if self._label in self._clicks:
            self._nodes[self._label].on_click(self._clicks[self._label])
        if label in self._clicks:
            node.remove_click_callback()
        self._label = label
        self._chosen.value = label
        # The origin of a scan or a cloud may be far from all of it, so the handle sits at its centre.
        self._T_obstacle_handle = Pose((points.min(0) + points.max(0)) / 2)
        self._handle.put(Pose(np.array(node.position), np.array(node.wxyz)) @ self._T_obstacle_handle)

    def _move(self, T_world_handle: Pose) -> None:
        pose = T_world_handle @ self._T_obstacle_handle.inverse()
        before = self.scene
        self.scene = before.with_pose(self._shown[self._label].number, pose)
        page.place(self._nodes[self._label], pose)
        self._moved(before, self.scene)
