"""The wait for a first call: keeping Python's garbage collector out of it, and saying that it goes on.

JAX announces the start and end of each stage of a compile (tracing, lowering, and XLA's own), and stages nest. A wait
is a run of outermost stages on one thread with no real pause between them. It is jaxik's once it has built a kernel.
"""

import contextlib
import gc
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax

from jaxik._core import progress

PATIENCE = 3.0  # [s] after which a wait is announced
_PAUSE = 0.25  # [s] between two stages that ends a wait
_TICK = 0.5  # [s] between updates of the notice
_STAGE = "/jax/core/compile/"
_NOTICE = "jaxik is compiling, {:.0f} s so far; keep_compiled() shortens this in later runs"


class _Notice(threading.Thread):
    """A line that counts the seconds `since` a wait began, from `PATIENCE` on, and goes when it is dismissed."""

    def __init__(self, since: float) -> None:
        super().__init__(daemon=True)
        self._since = since
        self._dismissed = threading.Event()
        self.start()

    def run(self) -> None:
        if not self._dismissed.wait(max(self._since + PATIENCE - time.monotonic(), _TICK / 10)):
            with progress.line(self._text()) as line:
                while not self._dismissed.wait(_TICK):
                    line.set_description_str(self._text())

    def dismiss(self) -> None:
        self._dismissed.set()
        self.join()

    def _text(self) -> str:
        return _NOTICE.format(time.monotonic() - self._since)


class _Wait(threading.local):
    """A thread's present or last wait."""

    depth = 0
    since = 0.0
    ended = -_PAUSE
    ours = False
    notice: _Notice | None = None

    def begin_stage(self) -> None:
        self.depth += 1
        if self.depth == 1:
            if time.monotonic() - self.ended > _PAUSE:
                self.since = time.monotonic()
                self.ours = False
            self.watch()

    def end_stage(self) -> None:
        self.depth = max(self.depth - 1, 0)
        if not self.depth:
            notice = self.notice
            self.notice = None
            if notice:
                notice.dismiss()
            self.ended = time.monotonic()

    def watch(self) -> None:
        if self.ours and not self.notice and progress.watched():
            self.notice = _Notice(self.since)


_wait = _Wait()


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Around jaxik's own part of a compile.

    That makes millions of objects which all live to its end, so the collector rests: its searches took a tenth.
    """
    collecting = gc.isenabled()
    gc.disable()
    _wait.begin_stage()
    try:
        _wait.ours = True
        _wait.watch()
        yield
    finally:
        if collecting:
            gc.enable()
        _wait.end_stage()


def _on_start(event: str, value: float, **_: Any) -> None:
    if event.startswith(_STAGE):
        _wait.begin_stage()


def _on_end(event: str, duration_secs: float, **_: Any) -> None:
    if event.startswith(_STAGE):
        _wait.end_stage()


jax.monitoring.register_scalar_listener(_on_start)
jax.monitoring.register_event_duration_secs_listener(_on_end)
