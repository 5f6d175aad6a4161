"""The live viewer: a page in the browser, and the loop behind it."""

from __future__ import annotations

import atexit
import collections
import contextlib
import io
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxik._core import display
from jaxik._core.arguments import as_names, expect
from jaxik._core.derivatives import FOR_OUTPUT, refuse_traced
from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik._core.typing import ArrayLike
from jaxik.character import Retargeted
from jaxik.character.feet import sample_terrains
from jaxik.character.skeleton.legs import find_up
from jaxik.collision import Avoid, Body, Scene, Terrain
from jaxik.io import Reloader, Setup
from jaxik.model import Clip, Model
from jaxik.solver.problem import checked
from jaxik.tasks import Task
from jaxik.tracking import Tracker
from jaxik.viz.live import page
from jaxik.viz.live.beside import Beside
from jaxik.viz.live.figure import Figure
from jaxik.viz.live.obstacles import Obstacles
from jaxik.viz.live.playback import Playback
from jaxik.viz.live.posing import Posing
from jaxik.viz.live.stage import Stage
from jaxik.viz.live.targets import holding, limb_ends

_RATE = 60  # [Hz], a screen's
_LONGEST_STEP = 0.1  # [s], so that a pause, such as a compile, does not end in a leap
_RELOAD_EVERY = 0.25  # [s], which feels immediate after saving a file
_MARGIN = 0.005  # [m] that a `body` keeps: enough to see


class Viewer:
    """A page on which a model follows dragged targets, or a clip plays. `run` serves it; in a notebook, `start` does.

    Args:
        subject: A `Model`, a `Clip`, a `Retargeted`, a `Setup`, or a `Reloader`, whose file is then followed.
        tasks: What the model tracks; each goal in the world can be dragged. By default a set-up's, or see `frames`.
        frames: The frames that get a target where they are; by default the end of each limb.
        q: The configuration (nq,) to start from.
        scene: Obstacles to show, and to drag; by default those of an `Avoid` among the tasks.
        body: Adds an `Avoid` of the scene, by 5 mm, to the tasks. With any `Avoid`, the nearest contacts are shown.
        plan: Start with the planner switched on: the model then goes to its targets by `trajectory.plan`.
        source: For a `Retargeted`, the clip that it was made from, which plays beside it.
        terrain: Ground to show, and to place a clip's feet on: a `Terrain` or a mesh's file. For a clip also "flat",
            "slope", "stairs", "steps" or "uneven".
        host: The address to listen on. The page asks for no password, so by default only this computer can open it.
        port: If it is taken, the next free one is used, with a warning.

    Attributes:
        server: The `viser.ViserServer`, for additions of your own.
    """

    def __init__(
        self,
        subject: Model | Clip | Retargeted | Setup | Reloader,
        tasks: Task | Iterable[Task] | None = None,
        *,
        frames: str | Sequence[str] | None = None,
        q: ArrayLike | None = None,
        scene: Scene | Iterable[Scene] | None = None,
        body: Body | None = None,
        plan: bool = False,
        source: Clip | None = None,
        terrain: Terrain | str | None = None,
        host: str = "127.0.0.1",
        port: int = 8080,
    ) -> None:
        if not isinstance(subject, Model | Clip | Retargeted | Setup | Reloader):
            kinds = "a Model, Clip, Retargeted, Setup or Reloader"
            raise JaxikError(f"a viewer shows {kinds}, not {subject!r:.60}; see jaxik.load")
        refuse_traced((subject, tasks, q, scene, body, source, terrain), "a viewer", FOR_OUTPUT)
        if source is not None:
            expect(source, Clip, "source", "pass the clip that was retargeted")
            expect(subject, Retargeted, "what plays beside a source", "pass the result of character.retarget")
        self._retargeted = subject if isinstance(subject, Retargeted) else None
        subject = subject.clip if isinstance(subject, Retargeted) else subject
        if isinstance(subject, Clip) and (plan or body is not None):
            raise JaxikError("a clip plays as it is, so it takes no body and no plan; view its model to pose it")
        if isinstance(terrain, str) and terrain not in sample_terrains.KINDS:
            terrain = sample_terrains.from_file(terrain)
        if isinstance(terrain, str) and not isinstance(subject, Clip):
            raise JaxikError(f'the terrain "{terrain}" is laid along a clip\'s way, so it needs a clip')
        self._reloader = subject if isinstance(subject, Reloader) else None
        self._subject = subject.setup if isinstance(subject, Reloader) else subject
        self._tasks = None if tasks is None else checked(self._model, tasks)
        self._frames = None if frames is None else as_names(frames)
        avoided = (task.scene for task in self._tasks or () if isinstance(task, Avoid))
        self._scene = Scene.of(next(avoided, None) if scene is None else scene)
        self._body = body
        self._plan = plan
        self._source = source
        self._terrain = terrain
        self._actions = collections.deque[Callable[[], None]]()
        self._closed = threading.Event()
        self._polled = time.monotonic()
        self._thread = threading.Thread(target=self.run, daemon=True)
        self._latest = self._subject
        self._refusal: JaxikError | None = None
        self.server = page.serve(host, port)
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
        refuse_traced(dt, "a viewer", FOR_OUTPUT)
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
        server = self.server
        page.clear(server, self._subject.name if isinstance(self._subject, Clip) else self._model.name)
        self._error = server.gui.add_html(page.note("Compiling..."))
        server.flush()
        figure = Figure(server, "/robot", self._model)
        beside = Beside(figure, self._retargeted, self._source) if self._retargeted and self._source else None
        if missing := figure.missing + (beside.figure.missing if beside else []):
            server.gui.add_html(page.remark(f"{len(missing)} meshes are not shown. The first: {missing[0]}"))
        self._obstacles = Obstacles(server, self._scene)
        self._controls: Posing | Playback
        if isinstance(self._subject, Clip):
            self._controls = Playback(figure, self._obstacles, self._listen, self._subject, self._terrain, beside)
            stage = self._controls.stage
        else:
            self._controls = self._posing(figure, q)
            points = figure.poses(self.q).pos[None]
            up = find_up(self._model, points) if self._model.topology.source.skeleton_up else np.eye(3)[2]
            assert not isinstance(self._terrain, str)  # only a clip has one by name
            stage = Stage(server, figure.size, points, up, self._obstacles.listed, self._terrain)
        if self._retargeted:
            server.gui.add_html(page.remark(self._retargeted.report))
        if aim:
            stage.aim_camera(abreast=beside is not None)
        self._actions.clear()
        self._controls.step(1 / _RATE)
        self._error.content = ""

    def _posing(self, figure: Figure, q: ArrayLike | None) -> Posing:
        model = self._model
        setup = self._subject if isinstance(self._subject, Setup) else None
        q = model.clip(model.home if q is None else q)
        if q.ndim != 1:
            raise JaxikError(f"a viewer shows one configuration, not a batch of shape {q.shape}")
        tasks = self._tasks
        if tasks is None and setup and setup.tasks and self._frames is None:
            tasks = tuple(setup.tasks.values())
        elif tasks is None:
            tasks = tuple(holding(figure, limb_ends(model) if self._frames is None else self._frames, q))
        if self._body is not None:
            tasks = (*tasks, Avoid(self._body, self._scene, _MARGIN))
        # Without feed-forward, the feedback alone sets how closely a drag is followed.
        tracker = Tracker(model, feedforward=False, reiterate="never", joints=setup and setup.solver.get("joints"))
        tracker = setup.tracker if setup and "tracker" in setup.settings else tracker
        solver = setup.solver if setup else {}
        return Posing(figure, self._obstacles, self._listen, q, tasks, tracker, solver, self._plan)

    def _reload(self, reloader: Reloader) -> None:
        seen = self._latest
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", JaxikWarning)  # the page shows it
            self._latest = latest = reloader.poll()
        if latest is not seen:
            self._refusal = self._adopt(latest)
        error = reloader.error or self._refusal
        message = f"{error} (the last good settings stay in force)"
        self._error.content = page.remark(message, alarming=True) if error else ""
        self._polled = time.monotonic()

    def _adopt(self, setup: Setup) -> JaxikError | None:
        """Show another set-up. If it does not suit the viewer's own frames or tasks, stay as before and say why."""
        old = self._subject
        q = self.q
        self._scene = self._obstacles.scene
        self._tasks = None if self._tasks is None else tuple(self.tasks[: len(self._tasks)])
        same = (self._model.joints, self._model.nq) == (setup.model.joints, setup.model.nq)
        try:
            self._subject = setup
            self._build(q if same else None)
        except JaxikError as error:
            self._subject = old
            self._build(q)
            return error
        return None
