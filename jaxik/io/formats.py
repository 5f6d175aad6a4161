"""Loading and saving, with the format chosen by a file's suffix."""

from jaxik.io import files, urdf
from jaxik.io.source import Source
from jaxik.model import Model


def load(
    path: files.PathLike,
    floating_base: bool = False,
    *,
    mimics: bool = True,
    args: dict | None = None,
    packages: dict | None = None,
) -> Model:
    """The robot in a file."""
    model = urdf.read(Source.of("urdf", files.read_text(path), path, packages), path, mimics=mimics)
    return model.with_floating_base() if floating_base else model
