"""Files: one format per module, each building a `Model` or a `Clip`."""

from jaxik.io.clips import load_clip, save_clip
from jaxik.io.formats import load
from jaxik.io.srdf import read_srdf

__all__ = ["load", "load_clip", "read_srdf", "save_clip"]
