"""The robot's collision body on the viewer's page, and its nearest contacts."""

import contextlib
import functools

import jax
import numpy as np
from scipy.spatial import KDTree

from jaxik import collision
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray
from jaxik.collision.body import allowed_to
from jaxik.collision.meshes import subdivided
from jaxik.spatial import Pose
from jaxik.viz import surfaces
from jaxik.viz.drawing import CONTACT, TARGET
from jaxik.viz.live import page
from jaxik.viz.live.figure import Figure

_BODY = "#8f9aa6"
_SAMPLES = 2048  # on a link, between which the gap is drawn: about a thirtieth of its length apart
_CELLS = 32  # along a link, of which each holds at most one sample

_distance_and_slope = jit(jax.value_and_grad(collision.Scene.distance, 1))


class Clearance:
    """Names the nearest contact with the scene and that with the robot itself, and draws a line across each gap.

    A line joins samples of the body's pieces, which a checkbox shows in place of the figure.
    """

    def __init__(self, figure: Figure, listen: page.Listen, body: collision.Body) -> None:
        server = figure.server
        self._figure = figure
        self._body = body
        with_scene = [check for check in body.checks if check[1] is None]
        with_itself = [check for check in body.checks if check[1] is not None]
        self._bodies = [half for half in (body.ignoring(*with_itself), body.ignoring(*with_scene)) if half.checks]
        parts = surfaces.of_body(body)
        self._frames = {link: figure.model.topology.index(frame) for link, (frame, _) in parts.items()}
        self._samples = functools.cache(lambda link: _sampled(parts[link][1]))
        self._root = server.scene.add_frame("/shapes", show_axes=False, visible=False)
        self._nodes = {
            link: page.add_triangles(server, f"/shapes/{i}", part, _BODY, opacity=0.7)
            for i, (link, (_, part)) in enumerate(parts.items())
        }
        self._gaps = page.add_lines(server, "/gaps", np.zeros((1, 2, 3)), page.colour(CONTACT), 5)
        with server.gui.add_folder("Collision"):
            self._words = server.gui.add_html("")
            self._showing = server.gui.add_checkbox("Show body", False)
        self._showing.on_update(listen(self._switch))

    def show(self, q: np.ndarray, poses: Pose, scene: collision.Scene) -> None:
        """Measure at `q`, where the frames are at `poses`."""
        model = self._figure.model
        placed = {link: poses[frame] for link, frame in self._frames.items()}
        contacts = [jax.device_get(collision.contact(model, q, body, scene)) for body in self._bodies]
        contacts = [contact for contact in contacts if np.isfinite(contact.distance)]
        tints: dict[str, tuple[int, ...]] = {}
        gaps = []
        colours = []
        for contact in sorted(contacts, key=lambda contact: -contact.distance):
            links = [link for link in contact.checks[contact.index] if link is not None]
            colour = page.colour(CONTACT if contact.distance >= 0 else TARGET)
            tints |= dict.fromkeys(links, colour)
            ends = [placed[link].apply(self._samples(link)) for link in links]
            gaps.append(_between(*ends) if len(ends) == 2 else _to_scene(ends[0], self._avoided(links[0], scene)))
            colours.append([colour, colour])
        with self._figure.server.atomic():
            self._words.content = "".join(page.remark(x, alarming=x.distance < 0) for x in contacts)
            for link, node in self._nodes.items():
                page.place(node, placed[link])
                node.color = tints.get(link, page.colour(_BODY))
            self._gaps.points = np.array(gaps, np.float32).reshape(-1, 2, 3)
            self._gaps.colors = np.array(colours, np.uint8).reshape(-1, 2, 3)

    def _avoided(self, link: str, scene: collision.Scene) -> collision.Scene:
        """The obstacles that a link may not touch."""
        for name in allowed_to(self._body, link):
            with contextlib.suppress(JaxikError):  # of a name that the scene lacks, the distances have warned
                scene = scene.without(name)
        return scene

    def _switch(self) -> None:
        self._root.visible = self._showing.value
        self._figure.hide(self._showing.value)


def _sampled(triangles: np.ndarray) -> np.ndarray:
    """Points (_SAMPLES, 3) spread over a surface."""
    cell = np.ptp(triangles, axis=(0, 1)).max() / _CELLS or 1.0
    points = subdivided(triangles, cell).reshape(-1, 3)
    kept = np.unique(np.rint(points / cell), axis=0, return_index=True)[1]
    return np.resize(np.random.default_rng(0).permutation(points[kept]), (_SAMPLES, 3))


def _between(points: AnyArray, others: AnyArray) -> np.ndarray:
    """The nearest two (2, 3) of two sets of points."""
    distances, nearest = KDTree(others).query(points)
    return np.stack([points[distances.argmin()], others[nearest[distances.argmin()]]])


def _to_scene(points: AnyArray, scene: collision.Scene) -> np.ndarray:
    """The point `p` that is nearest to a scene, and the scene's own, `p - d(p) grad d(p)`."""
    point = points[np.asarray(scene.distance(points)).argmin()]
    distance, slope = jax.device_get(_distance_and_slope(scene, point))
    return np.stack([point, point - distance * slope])
