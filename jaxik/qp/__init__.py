"""The constrained least-squares step, which every solver in jaxik takes. It knows matrices, and no robots.

    minimise    |W (r + J dq)|^2 + dq^T H dq + damping |dq / mobility|^2
    subject to  lower <= dq <= upper, the cones, and the held rows

`solve` finds it by a primal active-set method (Nocedal and Wright, "Numerical Optimization", 16.5). A pass has two
stages: `minimise` treats the active constraints as equalities, and `advance` goes as far towards that minimum as the
others allow. `null_space` solves the same optimality conditions exactly, for derivatives.
"""

from jaxik.qp import banded, null_space
from jaxik.qp.active_set import Multipliers, Program, Step, advance, minimise, penalty, solve
from jaxik.qp.bounds import ActiveSet, Bounds, Subspace, clip
from jaxik.qp.least_squares import GAIN, LeastSquares, by_columns, by_rows, dls, sdls

__all__ = [
    "GAIN",
    "ActiveSet",
    "Bounds",
    "LeastSquares",
    "Multipliers",
    "Program",
    "Step",
    "Subspace",
    "advance",
    "banded",
    "by_columns",
    "by_rows",
    "clip",
    "dls",
    "minimise",
    "null_space",
    "penalty",
    "sdls",
    "solve",
]
