"""Flattening: interpreting a jaxpr over arrays of scalar nodes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jaxik.lanes import arrays, elementwise, linalg, structural
from jaxik.lanes.arrays import Stored, Value, nodes, rearranged
from jaxik.lanes.graph import Graph, Node, Unsupported

_UNROLLED = 2000  # a scan of fewer operations than this is unrolled
_UNTRIED = 10_000  # equations in a step, of which too few would fold away for a trial of unrolling to be worth its time
_TABLE = 256  # elements in a branch's result, beyond which it is worth asking whether it is only handed on
_UNBRANCHED = 48  # a branch of fewer costs less than the test that would skip it


def flatten(graph: Graph, jaxpr: Any) -> list[np.ndarray]:
    """The nodes of the results of a closed jaxpr, whose operands become `input` nodes."""
    operands = [
        Stored(i, arrays.dtype_name(aval.dtype), np.arange(aval.size).reshape(aval.shape))
        for i, aval in enumerate(jaxpr.in_avals)
    ]
    with np.errstate(all="ignore"):
        return [nodes(graph, value) for value in evaluate(graph, jaxpr, *operands)]


def evaluate(graph: Graph, closed: Any, *operands: Value) -> list[Value]:
    """The results of a jaxpr, closed or not.

    Most equations are arithmetic on scalars, and those are passed on as bare nodes: an array costs more than the work.
    """
    jaxpr = getattr(closed, "jaxpr", closed)
    literals, equations = _needed(jaxpr)
    values: dict[Any, Any] = {name: arrays.constant(graph, value, dtype) for name, value, dtype in literals}
    values.update(zip(map(id, jaxpr.invars), operands, strict=True))
    for variable, const in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        values[id(variable)] = arrays.constant(graph, const, variable.aval.dtype)

    def read(name: int) -> Value:
        value = values[name]
        return np.array(value, object) if type(value) is Node else value

    for equation, inputs, outputs, scalar in equations:
        params = equation.params
        if scalar:
            args = [x if type(x := values[name]) is Node else arrays.scalar(graph, x) for name in inputs]
            values[outputs[0]] = scalar(graph, *args, **params)
            continue
        name = equation.primitive.name
        if name == "select_n" and len({_identity(values[x]) for x in inputs[1:]}) == 1:
            results: Any = read(inputs[1])  # so a table that is only gated for its derivatives stays a table
        elif rule := elementwise.RULES.get(name):
            results = arrays.each(functools.partial(rule, graph, **params), *[nodes(graph, read(x)) for x in inputs])
        elif rule := structural.RULES.get(name) or RULES.get(name):
            results = rule(graph, equation.outvars[0].aval, *map(read, inputs), **params)
        else:
            raise Unsupported(f"it uses `{name}`")
        values.update(zip(outputs, results if equation.primitive.multiple_results else [results], strict=True))
    return [read(id(atom)) for atom in jaxpr.outvars]


class _Equation(NamedTuple):
    """An equation with the ids of its operands and results, and its rule if it is elementwise and on `scalar`s."""

    equation: Any
    inputs: list[int]
    outputs: list[int]
    scalar: Callable[..., Node] | None


@functools.lru_cache(4096)
def _needed(jaxpr: Any) -> tuple[list[Any], list[_Equation]]:
    """The literals and the equations that the results depend on."""
    if jaxpr.effects:
        raise Unsupported("it has side effects, such as printing")
    wanted = {id(atom): atom for atom in jaxpr.outvars}
    equations = []
    for equation in reversed(jaxpr.eqns):
        outputs = list(map(id, equation.outvars))
        if not wanted.keys().isdisjoint(outputs):
            inputs = list(map(id, equation.invars))
            wanted.update(zip(inputs, equation.invars, strict=True))
            scalar = None if equation.outvars[0].aval.shape else elementwise.RULES.get(equation.primitive.name)
            equations.append(_Equation(equation, inputs, outputs, scalar))
    literals: list[Any] = [atom for atom in wanted.values() if type(atom) is Literal]
    return [(id(x), np.asarray(x.val), x.aval.dtype) for x in literals], equations[::-1]


@functools.lru_cache(4096)
def _length(jaxpr: Any) -> int:
    """The number of equations, with those of inner jaxprs, and those of a scan for each of its steps."""
    return sum(1 + x.params.get("length", 1) * sum(map(_length, jaxprs_in_params(x.params))) for x in jaxpr.eqns)


def _identity(value: Value | Node) -> Any:
    """A key that only equal values have."""
    if isinstance(value, Stored):
        return value.operand, value.base, value.gate, value.shape, value.offsets.tobytes()
    return value if isinstance(value, Node) else tuple(value.flat)


def _scalars(graph: Graph, values: Sequence[Value]) -> list[Node]:
    return [node for value in values for node in nodes(graph, value).flat]


def _shaped(scalars: Sequence[Node], like: Sequence[Any]) -> list[Value]:
    source = iter(scalars)
    return [arrays.pack(list(itertools.islice(source, int(np.prod(x.shape)))), x.shape) for x in like]


def _loop(
    graph: Graph, test: Callable[..., Node], body: Callable[..., Any], state: Sequence[Value], *, counts: bool
) -> list[Value]:
    """If it `counts`, the first of `state` is a counter, which is all of it that the test reads."""
    first = [test(*state), *_scalars(graph, state)]
    with graph.inside(first, repeats=True) as region:
        region.counted = counts and graph.lockstep is not None and first[0].uniform and first[1].uniform
        after = body(*_shaped(graph.state(region)[1:], state))
        region.next = [test(*after), *_scalars(graph, after)]
    return _shaped(graph.results(region)[1:], state)


def _while(
    graph: Graph, out: Any, *args: Value, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
) -> list[Value]:
    if cond_jaxpr.out_avals[0].shape:
        raise Unsupported("it has a while loop under an inner vmap")
    end = cond_nconsts + body_nconsts
    return _loop(
        graph,
        lambda *state: _scalars(graph, evaluate(graph, cond_jaxpr, *args[:cond_nconsts], *state))[0],
        functools.partial(evaluate, graph, body_jaxpr, *args[cond_nconsts:end]),
        args[end:],
        counts=_counts(cond_jaxpr.jaxpr, cond_nconsts, body_jaxpr.jaxpr, body_nconsts),
    )


def _counts(test: Any, test_constants: int, body: Any, body_constants: int) -> bool:
    """Whether a loop only adds a number to its first state, and ends when that reaches a fixed bound."""
    if [equation.primitive.name for equation in test.eqns] != ["lt"] or test.outvars != test.eqns[0].outvars:
        return False
    counter, bound = test.eqns[0].invars
    fixed = type(bound) is Literal or any(bound is x for x in test.invars[:test_constants])
    steps = [x.invars for x in body.eqns if x.primitive.name == "add" and x.outvars[0] is body.outvars[0]]
    adds = any(old is body.invars[body_constants] and type(step) is Literal for old, step in steps)
    return fixed and adds and counter is test.invars[test_constants]


def _scan(graph: Graph, out: Any, *args: Value, jaxpr: Any, length: int, reverse: bool, **p: Any) -> list[Value]:
    fixed, carried = (p["num_consts"], p["num_carry"]) if "num_consts" in p else map(len, p["ft_in"].unpack()[:2])
    consts = args[:fixed]
    carry = args[fixed : fixed + carried]
    rows = args[fixed + carried :]

    def place(done: Node) -> Node:
        index = graph.subtract(graph.const(length - 1, "int32"), done) if reverse else done
        return graph.clamp(index, 0, length - 1)  # a lane that has finished still computes

    def step(done: Node, *carry: Value) -> list[Value]:
        index = place(done)
        return evaluate(graph, jaxpr, *consts, *carry, *(arrays.pick(graph, row, index) for row in rows))

    def counted(done: np.ndarray, *state: Value) -> list[Value]:
        results = step(done.item(), *state[:carried])
        stacks = _placed(graph, place(done.item()), results[carried:], state[carried:])
        return [arrays.pack([graph.add(done.item(), graph.const(1, "int32"))], ()), *results[:carried], *stacks]

    def unfinished(done: np.ndarray, *_: Value) -> Node:
        return graph.apply("less", done.item(), graph.const(length, "int32"))

    def as_loop() -> list[Value]:
        stacks = [arrays.constant(graph, np.zeros((length, *x.shape)), x.dtype) for x in jaxpr.out_avals[carried:]]
        state = [arrays.constant(graph, 0, "int32"), *args[fixed:][:carried], *stacks]
        return _loop(graph, unfinished, counted, state, counts=True)[1:]

    if length > 1 and _has(jaxpr.jaxpr, "while"):  # nothing would fold across steps, and each would copy the loop
        return as_loop()
    # Only lanes in lockstep can fill an array cheaply, and rows with constants in them are worth folding.
    fills = graph.lockstep is not None and bool(rows) and all(map(_is_data, rows))
    may_loop = length > 2 and (len(jaxpr.out_avals) == carried or fills) and not _updates_in_place(jaxpr.jaxpr)
    if may_loop and _length(jaxpr.jaxpr) > _UNTRIED:
        return as_loop()
    outputs = []
    for done in range(length):
        size = graph.size
        results = step(graph.const(done, "int32"), *carry)
        if may_loop and done < 2 and (graph.size - size) * length > _UNROLLED:
            return as_loop()
        carry = tuple(results[:carried])
        outputs.append(results[carried:])
    outputs = outputs[::-1] if reverse else outputs
    stacked = [
        arrays.pack(_scalars(graph, [output[i] for output in outputs]), (length, *aval.shape))
        for i, aval in enumerate(jaxpr.out_avals[carried:])
    ]
    return [*carry, *stacked]


def _is_data(value: Value) -> bool:
    """Whether it is an operand, or what another loop has filled."""
    return isinstance(value, Stored) or all(node.op == "result" for node in value.flat)


def _placed(graph: Graph, index: Node, rows: Sequence[Value], stacks: Sequence[Any]) -> list[Value]:
    """Each of `stacks`, with its row at `index`. Lanes in lockstep write only that row."""
    numbers = itertools.count()

    def column(new: Node, old: list[Node]) -> list[Node]:
        if graph.region.counted:
            number = next(numbers)
            return [graph.node("placed", new.dtype, (index, new), (number, len(old), k)) for k in range(len(old))]
        return [graph.where(graph.apply("equal", index, graph.const(k, "int32")), new, x) for k, x in enumerate(old)]

    def placed(row: Value, stack: np.ndarray) -> Value:
        columns = map(column, nodes(graph, row).flat, stack.reshape(len(stack), stack.size // len(stack)).T.tolist())
        return arrays.pack([node for nodes in zip(*columns, strict=True) for node in nodes], stack.shape)

    return list(map(placed, rows, stacks))


@functools.lru_cache(4096)
def _has(jaxpr: Any, name: str) -> bool:
    """Whether it uses this primitive, at any depth."""
    return any(x.primitive.name == name or any(_has(y, name) for y in jaxprs_in_params(x.params)) for x in jaxpr.eqns)


def _updates_in_place(jaxpr: Any) -> bool:
    """Whether it writes at an index, which costs nothing when unrolled and a whole array's worth in a loop.

    An inner scan decides that for itself.
    """
    return any(
        equation.primitive.name == "dynamic_update_slice"
        or (equation.primitive.name != "scan" and any(map(_updates_in_place, jaxprs_in_params(equation.params))))
        for equation in jaxpr.eqns
    )


def _cond(graph: Graph, out: Any, index: Value, *args: Value, branches: Sequence[Any], **p: Any) -> list[Value]:
    which = arrays.scalar(graph, index)
    avals = branches[0].out_avals
    if which.op == "const":
        return evaluate(graph, branches[min(max(int(which.value), 0), len(branches) - 1)], *args)
    small = []
    large = []
    tests = [graph.apply("equal", which, graph.const(i, which.dtype)) for i in range(len(branches))]
    tables = _handed_on(graph, tests, branches, args)

    def computed(branch: Any, known: Sequence[Value]) -> list[Node]:
        return _scalars(graph, [x for i, x in enumerate(evaluate(graph, branch, *known)) if i not in tables])

    for taken, branch in zip(tests, branches, strict=True):
        known = [_assuming({test: test is taken for test in tests}, arg) for arg in args]
        size = graph.size
        with graph.inside((), repeats=False) as region:
            region.next = [graph.const(False, "bool"), *computed(branch, known)]
        if graph.size - size < _UNBRANCHED + len(region.next) // 2:
            small.append((taken, computed(branch, known)))
        else:
            large.append((taken, region))
    results = small[0][1] if small else [graph.const(0, node.dtype) for node in large[0][1].next[1:]]
    for taken, scalars in small[1:]:
        results = [graph.where(taken, new, old) for new, old in zip(scalars, results, strict=True)]
    for taken, region in large:
        region.first = [taken, *results]
        region.id = graph.size + 1
        graph.size += 1
        results = graph.results(region)[1:]
    rest = iter(_shaped(results, [aval for i, aval in enumerate(avals) if i not in tables]))
    return [tables[i] if i in tables else next(rest) for i in range(len(avals))]


def _handed_on(graph: Graph, tests: list[Node], branches: Sequence[Any], args: Sequence[Value]) -> dict[int, Stored]:
    """The large results, by number, that are an operand in one branch and zeros in the others, as in reverse mode."""
    large = [i for i, aval in enumerate(branches[0].out_avals) if aval.size > _TABLE]
    if not large or not any(isinstance(arg, Stored) and arg.offsets.size > _TABLE for arg in args):
        return {}
    with graph.inside((), repeats=False):
        results = [evaluate(graph, branch, *args) for branch in branches]

    def is_zero(value: Value) -> bool:
        return not isinstance(value, Stored) and all(x.op == "const" and x.value == 0 for x in set(value.flat))

    tables = {}
    for i in large:
        given = [(test, own[i]) for test, own in zip(tests, results, strict=True) if not is_zero(own[i])]
        if len(given) == 1 and isinstance(table := given[0][1], Stored) and table.base is None and table.gate is None:
            tables[i] = dataclasses.replace(table, gate=given[0][0])
    return tables


def _assuming(outcomes: dict[Node, bool], value: Value) -> Value:
    """`value` where some tests have these outcomes.

    Reverse mode splits a branch in two, and the first half hands even its constants to the second as
    `where(taken, constant, 0)`. Left so, each fixed index would be a search of its array, and no zero would fold.
    """

    def decided(node: Node) -> Node:
        if node.op == "where":
            test, chosen, otherwise = node.args
        elif node.op == "result" and not node.value[0].repeats:
            branch, entry = node.value
            test = branch.first[0]
            chosen = branch.next[entry]
            otherwise = branch.first[entry]
        else:
            return node
        if test not in outcomes:
            return node
        outcome = chosen if outcomes[test] else otherwise
        return decided(outcome) if outcome.region.open else node

    if isinstance(value, Stored):
        return dataclasses.replace(value, gate=None) if value.gate is not None and outcomes.get(value.gate) else value
    return arrays.each(decided, value)


def _platform_index(graph: Graph, out: Any, *, platforms: Sequence[Any]) -> Value:
    """The default branch, where the only other is for Pallas kernels, as in `jnp.diag`."""
    if {name for names in platforms for name in names or ()} - {"mosaic"} or None not in platforms:
        raise Unsupported("it depends on the platform")
    return arrays.constant(graph, platforms.index(None), out.dtype)


def _linear_solve(graph: Graph, out: Any, *args: Value, const_lengths: Any, jaxprs: Any) -> list[Value]:
    start = const_lengths.matvec + const_lengths.vecmat
    return evaluate(graph, jaxprs.solve, *args[start : start + const_lengths.solve], *args[sum(const_lengths) :])


def _lanes(graph: Graph, out: Any, *args: Value, program: Any, **_: Any) -> list[Value]:
    """A batch inside one problem is unrolled."""
    cores = [aval.shape for aval in program.in_avals]
    avals = program.out_avals
    batch = out.shape[: out.ndim - avals[0].ndim]

    def item(position: tuple[int, ...], value: Value, core: tuple[int, ...]) -> Value:
        return rearranged(value, lambda x: np.broadcast_to(x, batch + core)[position])

    rows = [evaluate(graph, program.jaxpr, *map(functools.partial(item, at), args, cores)) for at in np.ndindex(batch)]
    return [arrays.pack(_scalars(graph, [row[i] for row in rows]), batch + aval.shape) for i, aval in enumerate(avals)]


def _linear_map(graph: Graph, out: Any, *args: Value, forward: Any, backward: Any) -> list[Value]:
    return evaluate(graph, forward, *args[: len(forward.in_avals)])


def _variants(graph: Graph, out: Any, *args: Value, kernel: Any, otherwise: Callable[..., Any]) -> list[Value]:
    key = (kernel, *map(_identity, args))
    if key not in graph.calls or not graph.calls[key][0].open:
        chosen = kernel if graph.fused else jax.make_jaxpr(otherwise)(*kernel.in_avals)
        graph.calls[key] = graph.region, evaluate(graph, chosen, *args)
    return list(graph.calls[key][1])


def _call(graph: Graph, out: Any, *args: Value, **params: Any) -> list[Value]:
    return evaluate(graph, params.get("jaxpr") or params["call_jaxpr"], *args)


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"), _call
    ),
    "eval_jaxpr": _call,
    "while": _while,
    "scan": _scan,
    "cond": _cond,
    "platform_index": _platform_index,
    "custom_linear_solve": _linear_solve,
    "cholesky": linalg.flatten_cholesky,
    "triangular_solve": linalg.flatten_triangular_solve,
    "is_positive": linalg.flatten_is_positive,
    "solve_positive": linalg.flatten_solve,
    "lanes": _lanes,
    "linear_map": _linear_map,
    "variants": _variants,
}
