"""A traced function of one problem, and the programs of its derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxik._core.typing import Array
from jaxik._core.waiting import building

_FOLDED = 4096  # a constant with more non-zero elements than this is passed as an operand


class Program:
    """A closed jaxpr for one problem, with what has been derived from it.

    `tangent(operands, results, operand_changes)`, if given, replaces autodiff: it returns the changes of the results
    that are floats. An operand that does not change has None. `deal` is the flat form of `apply`'s: its rule, and the
    operands that it deals.
    """

    def __init__(self, jaxpr: Any, name: str, tangent: Any = None, deal: Any = None) -> None:
        self.jaxpr = jaxpr
        self.name = name
        self.tangent = tangent
        self.deal = deal
        self.derived: dict[Any, Any] = {}
        self.derivative_of: tuple[Any, tuple[bool, ...]] | None = None  # the jaxpr and `changing`, after plain autodiff

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Array) -> list[Array]:
        return jaxpr_as_fun(self.jaxpr)(*operands)

    @functools.cached_property
    def floating(self) -> list[bool]:
        """Which results have derivatives."""
        return _floating(self.jaxpr)

    def linearized(self, changing: tuple[bool, ...]) -> tuple[Program, list[Array]]:
        """The program from operands, results and the changes of the `changing` operands to those of the results."""
        inputs = self.jaxpr.in_avals
        outputs = self.jaxpr.out_avals

        def changes(*args: Array) -> list[Array]:
            operands = args[: len(inputs)]
            results = args[len(inputs) :][: len(outputs)]
            given = args[len(inputs) + len(outputs) :]
            if self.tangent:
                return self.tangent(operands, results, merge(changing, given, [None] * changing.count(False)))

            def function(*moving: Array) -> list[Array]:
                return select(self.floating, self(*merge(changing, moving, select(changing, operands, False))))

            return jax.jvp(function, select(changing, operands), list(given))[1]

        linear, constants = self._derive("jvp", changing, changes, [*inputs, *outputs, *select(changing, inputs)])
        linear.derivative_of = None if self.tangent else (self.jaxpr, changing)
        return linear, constants

    def transposed(self, linear: tuple[bool, ...], present: tuple[bool, ...]) -> tuple[Program, list[Array]]:
        """The program from the other operands and the `present` cotangents to those of the `linear` operands."""
        inputs = self.jaxpr.in_avals
        outputs = self.jaxpr.out_avals
        count = linear.count(False)

        def pull_back(*args: Array) -> list[Array]:
            zeros = [jnp.zeros(aval.shape, aval.dtype) for aval in select(linear, inputs)]
            operands = merge(linear, zeros, args[:count])
            if not self.derivative_of:
                return _pulled_back(self.jaxpr, operands, linear, present, args[count:])
            # Going back to the function spares the derivative of its derivative, with every kernel in it run twice.
            jaxpr, changing = self.derivative_of
            changes = linear[len(jaxpr.in_avals) + len(jaxpr.out_avals) :]
            moving = merge(changing, changes, [False] * len(changing))
            pulled = merge(_floating(jaxpr), present, [False] * len(jaxpr.out_avals))
            return _pulled_back(jaxpr, operands[: len(changing)], moving, pulled, args[count:])

        avals = [*select(linear, inputs, False), *select(present, outputs)]
        return self._derive("transpose", (linear, present), pull_back, avals)

    def _derive(self, kind: str, key: Any, function: Any, avals: Sequence[Any]) -> tuple[Program, list[Array]]:
        if (kind, key) not in self.derived:
            jaxpr, constants, _ = trace(function, avals)
            self.derived[kind, key] = Program(jaxpr, f"{kind}({self.name})"), constants
        return self.derived[kind, key]


def _floating(jaxpr: Any) -> list[bool]:
    return [jnp.issubdtype(aval.dtype, jnp.floating) for aval in jaxpr.out_avals]


def _pulled_back(
    jaxpr: Any, operands: Sequence[Array], moving: Sequence[bool], present: Sequence[bool], cotangents: Sequence[Array]
) -> list[Array]:
    """The cotangents of the `moving` operands, from those of the `present` results."""

    def function(*values: Array) -> list[Array]:
        return select(present, jaxpr_as_fun(jaxpr)(*merge(moving, values, select(moving, operands, False))))

    return list(jax.vjp(function, *select(moving, operands))[1](list(cotangents)))


@building()
def trace(function: Callable[..., Any], avals: Sequence[Any]) -> tuple[Any, list[Array], Any]:
    """The closed jaxpr of `function`, the constants that it takes as last operands, and the structure of its results.

    Traced and large constants become operands. The rest stay inside, where they fold. Matrix products get full
    precision, which accelerators do not give by default.
    """
    specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    with jax.default_matmul_precision("highest"):
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*specs)
    lifted = [isinstance(x, jax.core.Tracer) or _is_table(x) for x in closed.consts]
    constants = select(lifted, closed.consts)
    if constants:
        opened = closed.jaxpr
        inside = select(lifted, closed.consts, False)

        def with_constants(*args: Array) -> list[Array]:
            return jax.core.eval_jaxpr(opened, merge(lifted, args[len(specs) :], inside), *args[: len(specs)])

        closed = jax.make_jaxpr(with_constants)(*specs, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in constants))
    return closed, constants, jax.tree.structure(shapes)


def _is_table(constant: Array) -> bool:
    size = np.size(constant)
    return size > _FOLDED and (size > 100 * _FOLDED or bool(np.count_nonzero(np.asarray(constant)) > _FOLDED))


def select(mask: Sequence[bool], items: Sequence[Any], wanted: bool = True) -> list[Any]:
    """The items where `mask` is `wanted`."""
    return [item for flag, item in zip(mask, items, strict=True) if flag == wanted]


def merge(mask: Sequence[bool], chosen: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """The inverse of `select`."""
    sources = iter(others), iter(chosen)
    return [next(sources[flag]) for flag in mask]
