"""A traced function of one problem, and the programs of its derivatives."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import jaxpr_as_fun

from jaxik._core.caching import kept
from jaxik._core.recipes import recipe
from jaxik._core.typing import Array
from jaxik._core.waiting import building
from jaxik.lanes.fingerprint import fingerprint

_FOLDED = 4096  # a constant with more non-zero elements than this is passed as an operand
_FACTS = "fingerprint", "reads", "passed"  # the properties that would need a program's jaxpr, and so are kept with it


class _Outline(NamedTuple):
    """A jaxpr that may not have been traced yet."""

    in_avals: list[Any]
    out_avals: list[Any]
    trace: Callable[[], Any]


class Program:
    """A closed jaxpr for one problem, with what has been derived from it.

    `tangent(operands, results, operand_changes)`, if given, replaces autodiff: it returns the changes of the results
    that are floats. An operand that does not change has None. `deal` is the flat form of `apply`'s: its rule, and the
    operands that it deals.
    """

    def __init__(self, jaxpr: Any, name: str) -> None:
        self._jaxpr = jaxpr
        self.in_avals = jaxpr.in_avals
        self.out_avals = jaxpr.out_avals
        self.name = name
        self.tangent: Any = None
        self.deal: Any = None
        self.recipe: str | None = None
        self.derived: dict[Any, Any] = {}
        self.derivative_of: tuple[Program, tuple[bool, ...]] | None = None  # with `changing`, after plain autodiff

    @staticmethod
    def of(
        function: Callable[..., Any], avals: Sequence[Any], name: str, recipe: str | None
    ) -> tuple[Program, list[Array], Any]:
        """What `trace` gives, with a program for the jaxpr.

        If an earlier run has followed the same `recipe`, tracing waits until the jaxpr is needed. To run a kept kernel,
        it never is.
        """
        x64 = jax.enable_x64(jax.config.values["jax_enable_x64"])
        traced = functools.cache(x64(functools.partial(trace, function, avals)))

        def summary() -> bytes:
            jaxpr, constants, outputs = traced()
            results = [(x.shape, x.dtype, x.weak_type) for x in jaxpr.out_avals]
            facts = {fact: getattr(Program(jaxpr, name), fact) for fact in _FACTS}
            return b"" if constants else pickle.dumps((facts, results, outputs))

        if found := recipe and kept(lambda: recipe, summary):
            facts, results, outputs = pickle.loads(found)
            in_avals = [ShapedArray(x.shape, x.dtype) for x in avals]
            out_avals = [ShapedArray(shape, dtype, weak) for shape, dtype, weak in results]
            program = Program(_Outline(in_avals, out_avals, lambda: traced()[0]), name)
            vars(program).update(facts, recipe=recipe)
            return program, [], outputs
        jaxpr, constants, outputs = traced()
        return Program(jaxpr, name), constants, outputs

    @property
    def jaxpr(self) -> Any:
        """The closed jaxpr."""
        return self._jaxpr.trace() if isinstance(self._jaxpr, _Outline) else self._jaxpr

    @functools.cached_property
    def fingerprint(self) -> str:
        """The name under which its kernels are kept."""
        return fingerprint(self.jaxpr)

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Array) -> list[Array]:
        return jaxpr_as_fun(self.jaxpr)(*operands)

    @functools.cached_property
    def reads(self) -> list[bool]:
        """Which operands it mentions at all."""
        opened = self.jaxpr.jaxpr
        mentioned = {id(x) for atoms in (opened.outvars, *(equation.invars for equation in opened.eqns)) for x in atoms}
        return [id(x) in mentioned for x in opened.invars]

    @functools.cached_property
    def passed(self) -> list[int]:
        """For each result that is an operand, unchanged, that operand's index."""
        opened = self.jaxpr.jaxpr
        return [i for result in opened.outvars for i, operand in enumerate(opened.invars) if operand is result]

    @functools.cached_property
    def floating(self) -> list[bool]:
        """Which results have derivatives."""
        return [jnp.issubdtype(aval.dtype, jnp.floating) for aval in self.out_avals]

    def linearized(self, changing: tuple[bool, ...]) -> tuple[Program, list[Array]]:
        """The program from operands, results and the changes of the `changing` operands to those of the results."""
        inputs = self.in_avals
        outputs = self.out_avals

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
        linear.derivative_of = None if self.tangent else (self, changing)
        return linear, constants

    def transposed(self, linear: tuple[bool, ...], present: tuple[bool, ...]) -> tuple[Program, list[Array]]:
        """The program from the other operands and the `present` cotangents to those of the `linear` operands."""
        inputs = self.in_avals
        outputs = self.out_avals
        count = linear.count(False)

        def pull_back(*args: Array) -> list[Array]:
            zeros = [jnp.zeros(aval.shape, aval.dtype) for aval in select(linear, inputs)]
            operands = merge(linear, zeros, args[:count])
            if not self.derivative_of:
                return _pulled_back(self, operands, linear, present, args[count:])
            # Going back to the function spares the derivative of its derivative, with every kernel in it run twice.
            primal, changing = self.derivative_of
            changes = linear[len(primal.in_avals) + len(primal.out_avals) :]
            moving = merge(changing, changes, [False] * len(changing))
            pulled = merge(primal.floating, present, [False] * len(primal.out_avals))
            return _pulled_back(primal, operands[: len(changing)], moving, pulled, args[count:])

        avals = [*select(linear, inputs, False), *select(present, outputs)]
        return self._derive("transpose", (linear, present), pull_back, avals)

    def _derive(self, kind: str, key: Any, function: Any, avals: Sequence[Any]) -> tuple[Program, list[Array]]:
        if (kind, key) not in self.derived:
            steps = self.recipe and recipe(self.recipe, kind, key)
            self.derived[kind, key] = Program.of(function, avals, f"{kind}({self.name})", steps)[:2]
        return self.derived[kind, key]


def _pulled_back(
    program: Program,
    operands: Sequence[Array],
    moving: Sequence[bool],
    present: Sequence[bool],
    cotangents: Sequence[Array],
) -> list[Array]:
    """The cotangents of the `moving` operands, from those of the `present` results."""

    def function(*values: Array) -> list[Array]:
        return select(present, program(*merge(moving, values, select(moving, operands, False))))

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
