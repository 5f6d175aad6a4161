"""The viewer's controls for playing a clip, with its feet placed on terrain or its source beside it."""

import jax
import numpy as np

from jaxik._core.typing import AnyArray
from jaxik.character import Feet
from jaxik.character.feet.sample_terrains import course
from jaxik.character.skeleton.legs import find_up
from jaxik.collision import Terrain
from jaxik.model import Clip
from jaxik.spatial import Pose
from jaxik.viz.drawing import CONTACT, TARGET, sole_rays
from jaxik.viz.live import page
from jaxik.viz.live.beside import Beside
from jaxik.viz.live.figure import Figure
from jaxik.viz.live.obstacles import Obstacles
from jaxik.viz.live.stage import Stage

_NUDGE = 1e-6  # [s], too little to see


class Playback:
    """Plays a clip in a loop.

    Attributes:
        q: The configuration shown.
        stage: What surrounds the clip.
    """

    def __init__(
        self,
        figure: Figure,
        obstacles: Obstacles,
        listen: page.Listen,
        clip: Clip,
        terrain: Terrain | str | None,
        beside: Beside | None,
    ) -> None:
        self.q = np.asarray(clip.q[0])
        self._figure = figure
        self._beside = beside
        self._clip = jax.device_get(clip)
        self._planted = self._clip
        self._feet = None
        self._velocity = np.zeros(3)
        points: AnyArray = figure.poses(clip.q).pos
        up = find_up(clip.model, points)
        if terrain is not None:
            feet = Feet.of(clip)
            terrain = course(terrain, feet, float(feet.size)) if isinstance(terrain, str) else terrain
            q, self._feet = jax.device_get(feet.plant(terrain))
            self._planted = self._clip.with_motion(q)
            self._velocity = np.asarray(feet.velocity)
            points = figure.poses(q).pos + np.asarray(feet.travel(clip.times).pos)[:, None]
            self._rays = page.add_lines(figure.server, "/rays", *self._ray_lines(0), 1.5)
        points = np.concatenate([points, beside.points], 1) if beside else points
        self.stage = Stage(figure.server, figure.size, points, up, obstacles.listed, terrain)
        gui = figure.server.gui
        self._time = 0.0
        self._shown = (-1.0, False)
        with gui.add_folder("Clip"):
            self._playing = gui.add_checkbox("Play", True)
            self._slider = gui.add_slider("Time [s]", 0, max(float(clip.duration), 0.01), 0.01, 0, marks=())
            self._speed = gui.add_slider("Speed", 0.05, 2, 0.05, 1)
            self._placing = gui.add_checkbox("Place feet", terrain is not None, visible=terrain is not None)
        self._slider.on_update(listen(self._scrub))

    def step(self, dt: float) -> None:
        """Play on for `dt` [s]."""
        if self._playing.value:
            self._time = (self._time + dt * self._speed.value) % self._slider.max
            self._slider.value = min(round(self._time, 2), self._slider.max)
        if self._shown == (self._time, self._placing.value):
            return
        self._shown = (self._time, self._placing.value)
        time = self._clip.times[0] + self._time
        self.q = (self._planted if self._placing.value else self._clip).sample(time)
        self._figure.show(Pose(self._velocity * self._time) @ self._figure.poses(self.q))
        if self._beside:
            self._beside.show(time)
        if self._feet is not None:
            self._rays.points, self._rays.colors = self._ray_lines(abs(self._clip.times - time).argmin())
            self._rays.visible = self._placing.value
            self.stage.fade_ground(not self._placing.value)

    def _scrub(self) -> None:
        self._time = self._slider.value
        # A time of the playing clip may still be on its way to the page, and viser sends only what has changed.
        self._slider.value = self._time + _NUDGE
        self._slider.value = self._time
        self._playing.value = False

    def _ray_lines(self, key: int) -> tuple[np.ndarray, np.ndarray]:
        assert self._feet is not None
        rays = sole_rays(self._feet[key])
        contact = self._feet.contact[key]
        colours = np.where(contact[:, None, None, None], page.colour(CONTACT), page.colour(TARGET)) + 0 * rays
        return rays.reshape(-1, 2, 3).astype(np.float32), colours.reshape(-1, 2, 3).astype(np.uint8)
