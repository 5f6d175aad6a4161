"""The viewer's server, and the parts of its page that several controls share."""

import functools
import socket
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxik._core import display
from jaxik._core.errors import JaxikError, require
from jaxik._core.typing import ArrayLike
from jaxik.spatial import Pose
from jaxik.viz.drawing import TARGET

# `listen(action)` is a callback for the page that has the viewer's loop do `action`.
Listen = Callable[[Callable[[], None]], Callable[[Any], Any]]

# viser's number boxes rewrite "-0" as "0", so that typing -0.5 would give 0.5. This keeps a negative zero from them.
# A script does not run when it is added to a page, but an image's handler does. The style widens a slider's box.
_NUMBER_BOXES = r"""
<img hidden src="data:," onerror="window.jaxikMinus ??= !window.addEventListener('input', event => {
    if (event.target.inputMode && /^-0*\.?0*$/.test(event.target.value)) event.stopPropagation()
}, true)">
<style>.mantine-NumberInput-root[style*="3rem"] { min-width: 3.8rem }</style>
"""


def serve(host: str, port: int) -> Any:
    """A viser server. Its own thread would retry a bad address for ever, so that is checked first."""
    viser = require("viser", "viewer")
    try:
        if not 0 <= port < 2**16:
            raise OSError(0, "a port is a number up to 65535")
        socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise JaxikError(f'cannot listen on "{host}", port {port}: {error.strerror}') from error
    with require("rich", "viewer").get_console().capture():  # it prints a banner whatever it is told
        return viser.ViserServer(host, port, verbose=False)


def clear(server: Any, title: str) -> None:
    """Empty the scene and the panel."""
    server.scene.reset()
    server.gui.reset()
    server.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
    server.gui.main_panel.dock_right()
    server.gui.set_panel_label(title)
    server.gui.add_html(_NUMBER_BOXES)


def note(content: str) -> str:
    """HTML, set to suit the panel."""
    return f'<div style="font-size:0.8em;padding:0 0.9em 0.6em;overflow-x:auto">{content}</div>'


def remark(text: object, alarming: bool = False) -> str:
    """A `note` of plain text."""
    escaped = display.text(str(text)).replace("\n", "<br>")
    return note(f'<b style="color:{TARGET}">{escaped}</b>' if alarming else escaped)


def colour(code: str) -> tuple[int, ...]:
    """The red, green and blue of "#rrggbb"."""
    return tuple(bytes.fromhex(code[1:]))


def add_triangles(server: Any, name: str, triangles: np.ndarray, code: str, **options: Any) -> Any:
    """A node of the scene for triangles (n, 3, 3). Name it by number, so that no name from a file is read as a path."""
    vertices = triangles.reshape(-1, 3)
    faces = np.arange(len(vertices)).reshape(-1, 3)
    return server.scene.add_mesh_simple(name, vertices, faces, color=colour(code), side="double", **options)


def add_lines(server: Any, name: str, segments: np.ndarray, colours: Any, pixels: float) -> Any:
    """A node for segments (n, 2, 3), equally thick at any distance."""
    return server.scene.add_line_segments(name, segments, colours, thickness=pixels, thickness_units="screen")


def place(node: Any, pose: Pose) -> None:
    """Move a node, or a bone."""
    node.position = pose.pos
    node.wxyz = pose.quat


class Handle:
    """A pose that is dragged by arrows and rings, or typed into the panel. Either calls `moved` with it.

    Attributes:
        held: Whether it is being dragged.
    """

    def __init__(
        self,
        server: Any,
        listen: Listen,
        name: str,
        label: str,
        size: float,
        moved: Callable[[Pose], None],
        *,
        shifts: bool = True,
        turns: bool = True,
    ) -> None:
        self.held = False
        self._moved = moved
        off = {"disable_axes": not shifts, "disable_sliders": not shifts, "disable_rotations": not turns}
        self._arrows = server.scene.add_transform_controls(name, scale=size, depth_test=False, **off)
        self._box = server.gui.add_vector3(label, (0, 0, 0), step=0.01, disabled=not shifts)

        async def dragged(event: Any) -> None:
            await listen(functools.partial(self._dragged, event.phase))(event)

        self._arrows.on_update(dragged)
        self._box.on_update(listen(self._typed))

    def put(self, pose: Pose) -> None:
        """Show it at `pose`."""
        place(self._arrows, pose)
        self._box.value = _tidy(pose.pos)

    def _dragged(self, phase: str) -> None:
        self.held = phase != "end"
        self._box.value = _tidy(self._arrows.position)
        self._moved(Pose(np.array(self._arrows.position), np.array(self._arrows.wxyz)))

    def _typed(self) -> None:
        self._arrows.position = self._box.value
        self._moved(Pose(np.array(self._box.value, float), np.array(self._arrows.wxyz)))


def _tidy(pos: ArrayLike) -> tuple[float, ...]:
    return tuple((np.round(np.asarray(pos, float), 4) + 0.0).tolist())
