"""Fast batching: write a function for one problem, and run it at the speed of a hand-written kernel.

`apply` traces the function, flattens it to scalar operations, and runs those with one problem to a vector lane: as
LLVM code on a CPU ("native"), or as XLA operations on an accelerator ("lanes"). Its meaning is always that of
`jax.vmap`, which is also the fallback. Nothing here knows about kinematics.
"""

from jaxik.lanes.adjoint import linear_map
from jaxik.lanes.dependence import dependence
from jaxik.lanes.linalg import dot, solve_positive, svd
from jaxik.lanes.mapping import Batch, apply
from jaxik.lanes.wrappers import batched, kernel

__all__ = ["Batch", "apply", "batched", "dependence", "dot", "kernel", "linear_map", "solve_positive", "svd"]
