"""Fast batching: write a function for one problem, and run it at the speed of a hand-written kernel.

`apply` traces the function, flattens it to scalar operations, and runs those with one problem to a lane, as one fused
kernel for the CPU, CUDA or a TPU. Its meaning is always that of `jax.vmap`, which is also the fallback. Nothing here
knows about kinematics.
"""

from jaxik.lanes import lowering as lowering  # registers the primitive's rules
from jaxik.lanes.adjoint import linear_map
from jaxik.lanes.choice import BACKENDS
from jaxik.lanes.dealing import Deal, Lanes
from jaxik.lanes.dependence import dependence
from jaxik.lanes.linalg import dot, is_positive, solve_positive, svd
from jaxik.lanes.loops import at, count, when, when_any
from jaxik.lanes.mapping import apply
from jaxik.lanes.variants import by_backend
from jaxik.lanes.wrappers import batched, kernel, on_cpu

__all__ = [
    "BACKENDS",
    "Deal",
    "Lanes",
    "apply",
    "at",
    "batched",
    "by_backend",
    "count",
    "dependence",
    "dot",
    "is_positive",
    "kernel",
    "linear_map",
    "on_cpu",
    "solve_positive",
    "svd",
    "when",
    "when_any",
]
