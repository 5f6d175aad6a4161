"""How a URDF or MJCF file is to be read, and what a model remembers of it for writing it back."""

import dataclasses
import os
from collections.abc import Mapping
from typing import NamedTuple

from jaxik.io.files import PathLike
from jaxik.model.source import Source


class Options(NamedTuple):
    """The choices of `load` that a reader needs."""

    mimics: bool = True
    soft_limits: bool = False
    couple_tendons: bool = False


@dataclasses.dataclass(frozen=True)
class XmlSource(Source):
    """A robot's file: its `format` ("urdf" or "mjcf") and its `text`.

    Attributes:
        notes: What the file offers that only an option takes, for `jaxik info`.
    """

    format: str
    text: str
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(format: str, text: str, path: PathLike, packages: Mapping[str, PathLike] | None = None) -> "XmlSource":
        """The record of the file at `path`, which stays true when the working folder changes."""
        folders = tuple(sorted((name, os.path.abspath(folder)) for name, folder in (packages or {}).items()))
        return XmlSource(format, text, folder=os.path.dirname(os.path.abspath(path)), packages=folders)
