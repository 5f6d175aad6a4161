"""iTaSC's ways to damp a step."""

import functools

import jax.numpy as jnp

from jaxik import qp
from jaxik._core.pytrees import data, pytree
from jaxik._core.typing import Array, ArrayField
from jaxik.solver.problem import Problem


@pytree
class DLS:
    """iTaSC's damped least squares, which damps only the singular values below `damping_epsilon`.

    Both settings (...) are fractions of the rig's size. In `solve`, the damping also fades with the error, or it would
    never arrive near a singular pose. It needs a singular value decomposition, so it is slower than the default.
    """

    damping_max: ArrayField = data(default=0.5)
    damping_epsilon: ArrayField = data(default=0.15)


@pytree
class SDLS:
    """Selectively damped least squares (Buss and Kim, 2005), as in iTaSC. It has no settings.

    It shortens the step along directions in which the joints mostly undo one another. It needs a singular value
    decomposition, so it is slower than the default.
    """


def least_squares(method: DLS | SDLS, problem: Problem, most: Array | float = jnp.inf) -> qp.LeastSquares:
    """How `method` solves a problem's weighted rows. DLS adds no more damping than `most`."""
    if isinstance(method, SDLS):
        return functools.partial(qp.sdls, groups=problem.task[problem.term])
    most = jnp.minimum((method.damping_max * problem.size) ** 2, most)
    return functools.partial(qp.dls, most=most, threshold=method.damping_epsilon * problem.size)
