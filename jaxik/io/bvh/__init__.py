"""Reading and writing BVH."""

from jaxik.io.bvh.reading import BvhSource, read
from jaxik.io.bvh.writing import write

__all__ = ["BvhSource", "read", "write"]
