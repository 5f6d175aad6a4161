"""Following a set-up file while a program runs."""

import contextlib
import os
import warnings
from pathlib import Path

from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik.io import files
from jaxik.io.setups import sections
from jaxik.io.setups.setup import Setup, parsed
from jaxik.io.setups.toml import Table


class Reloader:
    """Picks up edits to a set-up file, and to its model's file, whenever it is polled. It starts no thread.

    Changed numbers compile nothing, so long as the set-up's parts are passed to jitted functions as arguments.

    Attributes:
        setup: The last good set-up. It is the same object until the file changes.
        error: What is wrong with the file now, or None.
    """

    def __init__(self, path: files.PathLike) -> None:
        self._path = Path(os.path.abspath(path))
        self.setup: Setup = parsed(files.read_text(path), path)
        self.error: JaxikError | None = None
        self._seen: object = self.setup.text, self._model_stamp()

    def poll(self) -> Setup:
        """The current set-up. A broken or missing file gives one warning, and leaves the last good one in force."""
        before = self._seen
        self._seen = None
        try:
            self._seen = seen = files.read_text(self._path), self._model_stamp()
            if seen != before:
                self.setup = parsed(seen[0], self._path)
                self.error = None
        except JaxikError as error:
            repeated = str(error) == str(self.error)
            self.error = error
            if not repeated:
                warnings.warn(f"{error} (the last good settings stay in force)", JaxikWarning, stacklevel=2)
        return self.setup

    def _model_stamp(self) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            if path := sections.model_file(Table(self.setup.settings["model"], self._path, ""), self._path.parent):
                return path.stat().st_mtime_ns, path.stat().st_size
        return None
