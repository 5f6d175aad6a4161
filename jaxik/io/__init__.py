"""Files: one format per module, each building a `Model` or a `Clip`."""

from jaxik.io.formats import load

__all__ = ["load"]
