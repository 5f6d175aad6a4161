"""Files: one format per module, each building a `Model` or a `Clip`."""

from jaxik.io.formats import load
from jaxik.io.srdf import read_srdf

__all__ = ["load", "read_srdf"]
