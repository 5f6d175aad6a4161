"""Animations, inline in a notebook or as GIF files."""

import base64
import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np

from jaxik._core import progress
from jaxik._core.derivatives import FOR_OUTPUT, outside_jit
from jaxik._core.errors import FileError, JaxikError, require
from jaxik._core.typing import ArrayLike
from jaxik.io import files
from jaxik.model import Model
from jaxik.viz.drawing import Picture

_FASTEST = 25  # pictures a second: enough to look smooth, and a whole number of a GIF's hundredths
_DPI = 80  # below matplotlib's 100, since a notebook holds every picture


@dataclasses.dataclass(frozen=True)
class Movie:
    """An animation, which a notebook plays. `gif` is the content of its file."""

    gif: bytes = dataclasses.field(repr=False)

    def save(self, path: files.PathLike) -> None:
        """Write it as a GIF."""
        if Path(path).suffix.lower() != ".gif":
            raise FileError("a movie is saved as a GIF; end the file's name in .gif", path)
        files.write(path, self.gif)

    def _repr_html_(self) -> str:
        return f'<img alt="animation" src="data:image/gif;base64,{base64.b64encode(self.gif).decode()}">'


@outside_jit(FOR_OUTPUT)
def animate(
    model: Model,
    q: ArrayLike,
    rate: float = 25.0,
    *,
    view: tuple[float, float] = (20, -60),
    size: tuple[int, int] = (480, 400),
    **options: Any,
) -> Movie:
    """Play the path `q` (n, nq), which has `rate` configurations a second. A GIF shows at most 25 of them.

    Args:
        view: The camera's elevation and azimuth, in degrees as in matplotlib.
        size: The width and height in pixels.
        options: Those of `draw`, less `poses` and `ax`. Goals of shape (n, ...) move along.
    """
    if not 0 < rate < np.inf:
        raise JaxikError(f"the rate must be a positive number of configurations a second, not {rate}")
    picture = Picture(model, q, **options)
    image = require("PIL.Image", "viz")
    figure = require("matplotlib.figure", "viz").Figure((size[0] / _DPI, size[1] / _DPI), dpi=_DPI)
    canvas = require("matplotlib.backends.backend_agg", "viz").FigureCanvasAgg(figure)
    ax = figure.add_axes((0, 0.05, 0.95, 0.95), projection="3d")
    picture.set_stage(ax)
    ax.view_init(*view)
    canvas.draw()
    stage = set(ax.get_children())
    backdrop = canvas.copy_from_bbox(figure.bbox)

    hundredths = round(100 / min(rate, _FASTEST)) or 1  # a GIF counts time in those
    pictures = []
    keys = np.arange(0, picture.count - 0.5, rate * hundredths / 100).round().astype(int)
    for key in progress.bar(keys, label="drawing", unit="picture"):
        canvas.restore_region(backdrop)
        picture.show(ax, [key], goals=key)
        for artist in sorted((x for x in ax.get_children() if x not in stage), key=lambda x: x.get_zorder()):
            if hasattr(artist, "do_3d_projection"):  # a line projects itself
                artist.do_3d_projection()
            ax.draw_artist(artist)
            artist.remove()
        pictures.append(image.fromarray(np.array(canvas.buffer_rgba())[..., :3]).quantize(method=image.FASTOCTREE))
    content = io.BytesIO()
    pictures[0].save(content, "GIF", save_all=True, append_images=pictures[1:], duration=10 * hundredths, loop=0)
    return Movie(content.getvalue())
