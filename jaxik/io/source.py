"""What a model remembers of a URDF or MJCF file, for writing it back."""

import dataclasses
import os
from collections.abc import Mapping

from jaxik.io.files import PathLike
from jaxik.model.source import Source


@dataclasses.dataclass(frozen=True)
class XmlSource(Source):
    """A robot's file: its `format` ("urdf" or "mjcf") and its `text`."""

    format: str
    text: str

    @staticmethod
    def of(format: str, text: str, path: PathLike, packages: Mapping[str, PathLike] | None = None) -> "XmlSource":
        """The record of the file at `path`, which stays true when the working folder changes."""
        folders = tuple(sorted((name, os.path.abspath(folder)) for name, folder in (packages or {}).items()))
        return XmlSource(format, text, folder=os.path.dirname(os.path.abspath(path)), packages=folders)
