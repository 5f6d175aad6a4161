"""Which elements of its arguments a function really reads."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxik._core.typing import Array
from jaxik.lanes.backends.elementary import ElementaryGraph
from jaxik.lanes.flatten import flatten
from jaxik.lanes.graph import Unsupported
from jaxik.lanes.program import trace
from jaxik.lanes.schedule import Schedule


def dependence(function: Callable[..., Any], *args: Array) -> list[np.ndarray]:
    """For each of the arrays `args`, a mask of the elements that can affect the result; all, where that is unknown."""
    masks = [np.zeros(arg.shape, bool) for arg in args]
    try:
        results = flatten(ElementaryGraph(), trace(function, [jax.typeof(arg) for arg in args])[0])
    except Unsupported:
        return [~mask for mask in masks]
    for node in Schedule(node for result in results for node in result.flat).uses:
        if node.op == "input" and node.value[0] < len(args):
            masks[node.value[0]].flat[node.value[1]] = True
        elif node.op == "lookup" and node.value in range(len(args)):
            masks[node.value][...] = True
    return masks
