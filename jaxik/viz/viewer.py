"""The live viewer: a page in the browser, and the loop behind it."""

from __future__ import annotations

import atexit
import collections
import contextlib
import io
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxik._core import display
from jaxik._core.arguments import as_names
from jaxik._core.errors import JaxikError, JaxikWarning, require
from jaxik._core.typing import ArrayLike
from jaxik.character.feet import sample_terrains
from jaxik.character.skeleton.legs import find_up
from jaxik.collision import Scene, Terrain
from jaxik.io import Reloader, Setup
from jaxik.model import Clip, Model
from jaxik.solver.problem import checked
from jaxik.tasks import Task
from jaxik.tracking import Tracker
from jaxik.viz.playback import Playback
from jaxik.viz.posing import Posing, holding, limb_ends, note
from jaxik.viz.stage import Stage

_RATE = 60  # [Hz], a screen's
_LONGEST_STEP = 0.1  # [s], so that a pause, such as a compile, does not end in a leap
_RELOAD_EVERY = 0.25  # [s], which feels immediate after saving a file
# viser's number boxes rewrite "-0" as "0", so that typing -0.5 would give 0.5. This keeps a negative zero from them.
# A script does not run when it is added to a page, but an image's handler does. The style widens a slider's box.
_NUMBER_BOXES = r"""
<img hidden src="data:," onerror="window.jaxikMinus ??= !window.addEventListener('input', event => {
    if (event.target.inputMode && /^-0*\.?0*$/.test(event.target.value)) event.stopPropagation()
}, true)">
<style>.mantine-NumberInput-root[style*="3rem"] { min-width: 3.8rem }</style>
"""


class Viewer:
    """A page on which a model follows dragged targets, or a clip plays. `run` serves it; in a notebook, `start` does.

    Args:
        subject: A `Model`, a `Clip`, a `Setup`, or a `Reloader`, whose file is then followed.
        tasks: What the model tracks; each goal in the world can be dragged. By default a set-up's, or see `frames`.
        frames: The frames that get a target where they are; by default the end of each limb.
        q: The configuration (nq,) to start from.
        scene: Obstacles to show. To keep clear of them, add an `Avoid` to the tasks.
        terrain: Ground to show, and to place a clip's feet on: a `Terrain` or a mesh's file. For a clip also "flat",
            "slope", "stairs", "steps" or "uneven".
        host: The address to listen on. The page asks for no password, so by default only this computer can open it.
        port: If it is taken, the next free one is used, with a warning.

    Attributes:
        server: The `viser.ViserServer`, for additions of your own.
    """

    def __init__(
        self,
        subject: Model | Clip | Setup | Reloader,
        tasks: Task | Iterable[Task] | None = None,
        *,
        frames: str | Sequence[str] | None = None,
        q: ArrayLike | None = None,
        scene: Scene | Iterable[Scene] | None = None,
        terrain: Terrain | str | None = None,
        host: str = "127.0.0.1",
        port: int = 8080,
    ) -> None:
        if not isinstance(subject, Model | Clip | Setup | Reloader):
            raise JaxikError(f"a viewer shows a Model, Clip, Setup or Reloader, not {subject!r:.60}; see jaxik.load")
        if isinstance(terrain, str) and terrain not in sample_terrains.KINDS:
            terrain = sample_terrains.from_file(terrain)
        if isinstance(terrain, str) and not isinstance(subject, Clip):
            raise JaxikError(f'the terrain "{terrain}" is laid along a clip\'s way, so it needs a clip')
        self._reloader = subject if isinstance(subject, Reloader) else None
        self._subject = subject.setup if isinstance(subject, Reloader) else subject
        self._tasks = None if tasks is None else checked(self._model, tasks)
        self._frames = None if frames is None else as_names(frames)
        self._scene = Scene.of(scene)
        self._terrain = terrain
        self._actions = collections.deque[Callable[[], None]]()
        self._closed = threading.Event()
        self._polled = time.monotonic()
        self._thread = threading.Thread(target=self.run, daemon=True)
        self._latest = self._subject
        self._refusal: JaxikError | None = None
        self.server = _serve(host, port)
        try:
            if port not in (0, self.server.get_port()):
                warnings.warn(f"port {port} is taken, so the page is at {self.url}", JaxikWarning, stacklevel=2)
            self._build(q, aim=True)
        except BaseException:
            self.close()
            raise

    @property
    def _model(self) -> Model:
        return self._subject if isinstance(self._subject, Model) else self._subject.model

    @property
    def url(self) -> str:
        """Where to open the page."""
        host = self.server.get_host()
        return f"http://{f'[{host}]' if ':' in host else host}:{self.server.get_port()}"

    @property
    def q(self) -> np.ndarray:
        """The configuration (nq,) that is shown."""
        return np.array(self._controls.q)

    @property
    def tasks(self) -> list[Task]:
        """The tasks, with their goals where they have been dragged to."""
        return list(self._controls.tasks) if isinstance(self._controls, Posing) else []

    def step(self, dt: float) -> None:
        """Take in what was done on the page and to the set-up's file, and go on for `dt` [s]."""
        if self._reloader and time.monotonic() > self._polled + _RELOAD_EVERY:
            self._reload(self._reloader)
        while self._actions:
            self._actions.popleft()()
        self._controls.step(dt)

    def run(self) -> None:
        """Step in real time, until `close` or an interruption."""
        last = time.monotonic()
        while not self._closed.wait(max(last + 1 / _RATE - time.monotonic(), 0.001)):
            before = last
            last = time.monotonic()
            self.step(min(last - before, _LONGEST_STEP))

    def start(self) -> Viewer:
        """`run` in the background. A notebook shows the result as the page itself."""
        if self._thread.ident is None:
            self._thread.start()
            atexit.register(self.close)  # a thread that is cut off inside JAX aborts the process
        return self

    def close(self) -> None:
        """Stop, and free the port."""
        if not self._closed.is_set():
            self._closed.set()
            atexit.unregister(self.close)
            if self._thread.is_alive():
                self._thread.join()
            with contextlib.redirect_stdout(io.StringIO()):  # viser announces it
                self.server.stop()

    def __enter__(self) -> Viewer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        return f'<iframe src="{display.text(self.url)}" width="100%" height="520" style="border:0"></iframe>'

    def _listen(self, action: Callable[[], None]) -> Callable[[Any], Any]:
        """A callback that leaves `action` to the loop, so that only one thread ever changes anything."""

        async def callback(event: Any) -> None:
            if event.client is not None:  # else it is the echo of the viewer's own change
                self._actions.append(action)

        return callback

    def _build(self, q: ArrayLike | None, aim: bool = False) -> None:
        subject = self._subject
        gui = self.server.gui
        model = self._model
        self.server.scene.reset()
        gui.reset()
        gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        gui.main_panel.dock_right()
        gui.set_panel_label(model.name)
        gui.add_html(_NUMBER_BOXES)
        self._error = gui.add_html(note("Compiling..."))
        self.server.flush()
        stage = Stage(self.server, model)
        if stage.missing:
            gui.add_html(
                note(display.text(f"{len(stage.missing)} meshes are not shown. The first: {stage.missing[0]}"))
            )
        self._controls: Posing | Playback
        if isinstance(subject, Clip):
            self._controls = playback = Playback(stage, self._listen, subject, self._terrain)
            stage.surround(playback.points, playback.up, self._scene, playback.terrain, aim)
        else:
            q = model.clip(model.home if q is None else q)
            setup = subject if isinstance(subject, Setup) else None
            if q.ndim != 1:
                raise JaxikError(f"a viewer shows one configuration, not a batch of shape {q.shape}")
            tasks = self._tasks
            if tasks is None and setup and setup.tasks and self._frames is None:
                tasks = tuple(setup.tasks.values())
            elif tasks is None:
                tasks = tuple(holding(stage, limb_ends(model) if self._frames is None else self._frames, q))
            # Without feed-forward, the feedback alone sets how closely a drag is followed.
            tracker = Tracker(model, feedforward=False, reiterate="never", joints=setup and setup.solver.get("joints"))
            tracker = setup.tracker if setup and "tracker" in setup.settings else tracker
            self._controls = Posing(stage, self._listen, q, tasks, tracker, setup.solver if setup else {})
            points = stage.poses(q).pos
            up = find_up(model, points[None]) if model.topology.source.skeleton_up else np.eye(3)[2]
            assert not isinstance(self._terrain, str)  # only a clip has one by name
            stage.surround(points[None], up, self._scene, self._terrain, aim)
        self._actions.clear()
        self._controls.step(1 / _RATE)
        self._error.content = ""

    def _reload(self, reloader: Reloader) -> None:
        seen = self._latest
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", JaxikWarning)  # the page shows it
            self._latest = latest = reloader.poll()
        if latest is not seen:
            self._refusal = self._adopt(latest)
        error = reloader.error or self._refusal
        message = f"{error} (the last good settings stay in force)"
        self._error.content = note(f'<b style="color:#c2185b">{display.text(message)}</b>') if error else ""
        self._polled = time.monotonic()

    def _adopt(self, setup: Setup) -> JaxikError | None:
        """Show another set-up. If it does not suit the viewer's own frames or tasks, stay as before and say why."""
        old = self._subject
        q = self.q
        same = (self._model.joints, self._model.nq) == (setup.model.joints, setup.model.nq)
        try:
            self._subject = setup
            self._build(q if same else None)
        except JaxikError as error:
            self._subject = old
            self._build(q)
            return error
        return None


def _serve(host: str, port: int) -> Any:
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
