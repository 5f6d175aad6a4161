"""The "native" back end: a graph printed as LLVM vector code, and called from XLA."""

from jaxik.lanes.native.calling import runner

__all__ = ["runner"]
