"""`lanes` against its oracle, `jax.vmap`."""

import concurrent.futures
import dataclasses
import functools
import gc
import itertools
import logging
import subprocess
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxik as jk
from jaxik import lanes
from jaxik._core import compiled
from jaxik.lanes import choice, inspection, mapping, primitive
from jaxik.lanes.backends.cpu import calling, kernel
from jaxik.lanes.backends.interface import Role
from jaxik.lanes.backends.llvm import compiler
from jaxik.lanes.backends.llvm.phases import Phases
from jaxik.lanes.program import Program

TABLE = np.linspace(0, 1, 40).reshape(20, 2) ** 2


def elementary(x, y):
    unary = [jnp.sin, jnp.cos, jnp.tanh, jnp.exp, jnp.arctan, jnp.sign, jnp.floor, jnp.round, lax.round, jax.nn.sigmoid]
    binary = [jnp.arctan2, jnp.maximum, jnp.minimum, jnp.hypot, jnp.fmod, lambda a, b: abs(a) ** b, jnp.logaddexp]
    slopes = [jax.jvp(f, (jnp.tanh(x) / 2,), (y,))[1] for f in (jnp.tanh, jnp.arcsin, lambda v: jnp.polyval(y, v))]
    return (
        slopes,
        jnp.log2(abs(x)),
        [f(3 * x) for f in unary],
        [f(x, y) for f in binary],
        x**-3,
        jnp.sin(100 * x),
        jnp.sqrt(x),
    )


def integers(x, y):
    a, b = (100 * x).astype(jnp.int32), (3 * y).astype(jnp.int32)
    hashed = a.astype(jnp.uint32) * jnp.uint32(2654435761)
    return a // b, a % b, a << b, a >> b, hashed >> 7 ^ hashed, abs(a), (a > b) ^ (x > 0), ~b


def structure(x, y):
    grid = jnp.outer(x, y)
    padded = lax.pad(grid, 7.0, [(1, -1, 1), (0, 2, 0)])
    moved = grid.T[::-1, ::2], jnp.tile(x, 2), jnp.split(y, [1]), jnp.roll(x, 1), padded, jnp.tril(grid), jnp.diag(grid)
    return moved, grid.argmax(0), x.argmin(), (x > 0).argmax(), grid.prod(1), jnp.cumsum(y), lanes.dot(grid, x)


def indexing(x, y):
    i, j = (abs(x[:2]) * 3).astype(jnp.int32)
    table = jnp.asarray(TABLE, x.dtype)
    reads = y[i], (2 * y)[j], table[3 * i], jnp.take(y, i + j), lax.dynamic_slice(y, (i,), (2,))
    return reads, y.at[i].add(x[0]), y.at[jnp.array([0, 0, 9])].add(x[:3]), lax.dynamic_update_slice(y, x[:2], (j,))


def control(x, y):
    def halve(state):
        value, turns = state
        inner = lax.while_loop(lambda v: v < 1, lambda v: 2 * v + 0.1, abs(value[0]) / 8)
        value = lax.cond(turns % 2 == 0, lambda v: jnp.sin(v) * v / 2, lambda v: v / (1 + inner), value)
        return value[::-1], turns + 1

    value, turns = lax.while_loop(lambda state: abs(state[0]).max() > abs(y[0]) / 4 + 0.01, halve, (x, 0))
    total = lax.fori_loop(0, 50, lambda i, total: total + jnp.cos(i * y + value).sum(), y[1])
    switched = lax.switch(turns % 3, [jnp.sin, jnp.cos, lambda v: v + y], x)
    return value, turns, total, switched, lax.scan(lambda c, v: (c + v, c * v), y[0], x, reverse=True)


def linear(x, y):
    matrix = jnp.outer(x, x) + jnp.diag(1 + y * y)
    return lanes.solve_positive(matrix, y), jax.grad(lambda m: lanes.solve_positive(m * matrix, x).sum())(2.0)


def factors(x, y):
    L = jnp.linalg.cholesky(jnp.outer(x, x) + jnp.diag(1 + y * y))
    ways = itertools.product([False, True], repeat=4)
    solved = [
        lax.linalg.triangular_solve(
            L if lower else L.T, jnp.outer(x, y), left_side=left, lower=lower, transpose_a=turned, unit_diagonal=unit
        )
        for left, lower, turned, unit in ways
    ]
    return L, solved, jnp.isnan(jnp.linalg.cholesky(jnp.diag(x))).any()


def handing_on(x, y):
    """States that inner loops and branches may work on in place, beside those that are read again or change places."""

    def dear(v):
        return jnp.sin(v) + jnp.cos(3 * v) / 4

    def outer(i, state):
        a, b, c = state
        inner = lanes.count(0, i, lambda j, v: lanes.when(v[0] > y[1], dear, v) - 0.3, a)
        twice = lanes.count(0, 2, lambda j, total: total + lanes.count(0, 2, lambda k, v: dear(v), b), c)
        swapped = lanes.when(inner[1] > 0, lambda v: (lanes.when(y[2] > 0, dear, v[1]), dear(v[0])), (inner, twice))
        return lanes.when(y[i] > 0, dear, swapped[0]), swapped[1], lanes.when(y[0] > 0, dear, b) + a / 2

    return lanes.count(0, 4, outer, (x, y, x * y))


def inputs(count, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=(2, count, 4)).astype(dtype)


def assert_same(actual, expected, tolerance=2e-5):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def on(platform, function, *args, rank=1):
    """`function` over a batch, by a platform's fused kernel."""
    return inspection.emulated(lambda *args: lanes.apply(function, *args, rank=rank, backend="native"), platform)(*args)


@pytest.mark.parametrize("function", [elementary, integers, structure, indexing, control, linear, factors, handing_on])
def test_agrees_with_vmap(function):
    x, y = inputs(37)
    expected = jax.jit(jax.vmap(function))(x, y)
    assert_same(lanes.apply(function, x, y, rank=1, backend="lanes"), expected)
    assert_same(on("cpu", function, x, y), expected)
    assert_same(on("cuda", function, x, y), on("cpu", function, x, y), 0)
    assert_same(on("tpu", function, x, y), expected)


def tables(x, table):
    """Counted loops, some under a branch or in a loop that lanes leave apart, that read and fill arrays."""

    def row(total, bounds):
        def add(i, state):
            return state + lanes.at(table, i)[0] * lanes.at(jnp.sin(x), i % 4) + lanes.at(TABLE, i)[1].astype(x.dtype)

        found = lax.cond(total > x[0], lambda: lanes.count(bounds[0], bounds[1], add, total), lambda: total + 1)
        return found / 2, (found * x[:2], found > 1, x[:0])

    def turn(state):
        total, (stacked, flags, _) = lax.scan(
            row, state[1], np.array([[0, 3], [2, 2], [5, 9], [1, 2], [0, 7]], np.int32)
        )
        return state[0] + 1, total + stacked[2, 1] * flags[3] / 9

    own = lanes.count(0, (3 * abs(x[1])).astype(jnp.int32), lambda i, total: total + lanes.at(table, i)[1], x[2])
    stacks = lax.scan(row, x[3], np.array([[0, 2], [1, 6], [3, 4]], np.int32), reverse=True)
    return own, stacks, lax.while_loop(lambda state: state[0] < 4 * x[2], turn, (0, x[1]))


@pytest.mark.parametrize("shared", [True, False])
def test_loops_over_tables_on_every_platform(shared):
    x, table = inputs(53)[0], np.random.default_rng(1).normal(size=(9, 2) if shared else (53, 9, 2)).astype(np.float32)
    expected = jax.jit(jax.vmap(tables, (0, None if shared else 0)))(x, table)
    for platform in "cpu", "cuda", "tpu":
        assert_same(on(platform, tables, x, table, rank=(1, 2)), expected)


def test_bytes_wrap_or_are_refused_where_a_platform_has_none():
    def function(x):
        return (100 * x).astype(jnp.int32).astype(jnp.int8)

    x, _ = inputs(37)
    for platform in "cpu", "cuda":
        assert_same(on(platform, function, x), function(jnp.asarray(x)))
    with pytest.raises(jk.JaxikError, match="computes in int8"):
        on("tpu", function, x)


@pytest.mark.parametrize("count", [0, 1, 257, 1031])
def test_every_size_of_batch_on_every_platform(count):
    """The last two are larger than the emulated grid, and the last than a TPU's tile."""
    x, y = inputs(count)
    expected = on("cpu", control, x, y)
    assert_same(on("cuda", control, x, y), expected, 0)
    assert_same(on("tpu", control, x, y), expected, 1e-4)  # it rounds each product, here in a sum of 200


@pytest.mark.parametrize("function", [elementary, indexing, control])
def test_float64_with_a_shared_operand(function, x64):
    x, y = inputs(21, np.float64)
    expected = jax.jit(jax.vmap(function, (0, None)))(x, y[0])
    for platform in "cpu", "cuda":
        assert_same(on(platform, function, x, y[0]), expected, 1e-13)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_values_that_are_not_finite(platform):
    special = np.array([np.nan, np.inf, -np.inf, 0.0, 1.5, -2.0], np.float32)

    def function(x, y):
        return jnp.maximum(x, y), jnp.minimum(x, 1.0), jnp.arctan2(x, y), jnp.sin(x), jnp.isfinite(x), x.astype(int)

    x, y = np.broadcast_arrays(special[:, None], special)
    assert_same(on(platform, function, x, y, rank=0), jax.jit(function)(x, y))


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    steps = [
        lambda a, b, c: a * b + c,
        lambda a, b, c: -a - 0.5 * b,
        lambda a, b, c: a / (1 + b * b),
        lambda a, b, c: jnp.where(a > b, c, -c),
        lambda a, b, c: jnp.sin(a) * jnp.array([0, 1, -1, 0.5]),
        lambda a, b, c: jnp.clip(a, -1, abs(b))[::-1],
        lambda a, b, c: lax.cond(a[0] > 0, lambda: jnp.cos(b) * c, lambda: jnp.sin(c) - b),
        lambda a, b, c: lax.while_loop(lambda s: abs(s[0]).sum() > 0.5, lambda s: (s[0] / 2, s[2], s[1]), (a, b, c))[1],
    ]

    def function(x, y):
        rng, values = np.random.default_rng(seed), [x, y]
        for _ in range(30):
            values.append(steps[rng.integers(len(steps))](*(values[i] for i in rng.integers(len(values), size=3))))
        return values[-12:]

    x, y = inputs(50, seed=seed)
    ours = on("cpu", function, x, y)
    assert_same(ours, jax.jit(jax.vmap(function))(x, y), 1e-4)
    assert_same(on("cuda", function, x, y), ours, 0)
    if seed < 3:
        assert_same(on("tpu", function, x, y), ours, 1e-4)


def test_any_batch_size_and_any_thread_gives_the_same_bits():
    x, y = inputs(3001)
    whole = lanes.apply(control, x, y, rank=1)
    kernels = len(calling._registered)

    def matches(count):
        part = lanes.apply(control, x[:count], y[:count], rank=1)
        return all(jax.tree.leaves(jax.tree.map(lambda a, b: np.array_equal(a, np.asarray(b)[:count]), part, whole)))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(matches, [0, 1, 7, 9, 3001] * 10))
    assert len(calling._registered) == kernels
    assert_same(lanes.apply(control, x[5], y[5], rank=1), jax.tree.map(lambda leaf: leaf[5], whole), 0)


@pytest.mark.parametrize("width", [4, 8, 16])
def test_vector_widths(width, monkeypatch):
    target = dataclasses.replace(compiler.host(), bits=32 * width)
    monkeypatch.setattr(compiler, "host", lambda: target)
    x, y = inputs(45)
    result = lanes.apply(lambda x, y: (control(x, y), indexing(x, y)), x, y, rank=1, backend="native")
    assert_same(result, (lanes.apply(control, x, y, rank=1), lanes.apply(indexing, x, y, rank=1)), 1e-6)


@pytest.mark.parametrize(
    ("target", "machine"),
    [
        (compiler.Target("aarch64-unknown-linux-gnu", "generic", "+neon", 128), 183),
        (compiler.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 512), 62),
    ],
)
def test_compiles_for_other_processors(target, machine):
    program = Program(jax.make_jaxpr(lambda x, y: (control(x, y), integers(x, y)))(*inputs(1)[:, 0]), "both")
    code = compiler.compiled(str(kernel.module(Phases(program, (Role.OWN, Role.OWN)), target)), target)
    assert code[:4] == b"\x7fELF" and code[18] == machine


def smooth(x, y):
    return jnp.sin(x * y).sum() * x


def test_transformations():
    x, y = inputs(3)

    def total(f):
        return lambda x, y: (f(x, y) ** 2).sum()

    def ours(x, y):
        return lanes.apply(smooth, x, y, rank=1, backend="native")

    def through_scan(f):
        return lambda x, y: lax.scan(lambda c, _: (f(c, y), None), x, length=2)[0].sum()

    oracle = jnp.vectorize(smooth, signature="(n),(n)->(n)")
    with jax.numpy_rank_promotion("allow"):
        for transform in (
            lambda f: jax.grad(total(f), (0, 1)),
            lambda f: jax.hessian(total(f), 1),
            lambda f: jax.jacrev(jax.jacrev(f)),
            lambda f: jax.hessian(through_scan(f), 1),
            lambda f: jax.vmap(jax.vmap(lambda a, b: f(x * a, b * y[0]), (0, None)), (None, 0)),
        ):
            assert_same(jax.jit(transform(ours))(x, y[0]), jax.jit(transform(oracle))(x, y[0]), 2e-4)


def test_nested_vmap_is_one_call_and_closures_differentiate():
    x, y = inputs(6)
    nested = jax.vmap(jax.vmap(lambda x, y: lanes.apply(smooth, x, y), (0, None)), (None, 0))
    assert jax.jit(nested).lower(x, y).as_text().count("custom_call") == 1
    slope = jax.grad(lambda k: lanes.apply(lambda x: k * x, x, rank=1).sum())(2.0)
    np.testing.assert_allclose(slope, x.sum(), rtol=1e-5)


def test_what_cannot_be_flattened_falls_back_or_says_why(caplog):
    x, _ = inputs(5)
    with caplog.at_level(logging.INFO, "jaxik"):
        assert_same(lanes.apply(jnp.sort, x, rank=1), np.sort(x))
    assert "sort" in caplog.text
    with pytest.raises(jk.JaxikError, match="`sort`"):
        lanes.apply(jnp.sort, x, rank=1, backend="native")


def test_runs_without_llvmlite():
    script = """
import sys, warnings
sys.modules["llvmlite"] = None
import jaxik as jk
arm = jk.Model.from_dh([1, 1], 0, 0)
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    print(jk.fk(arm, [0, 0], "tool").pos[0], jk.jacobian(arm, [0, 0], "tool")[1, 0], len(seen), seen[0].message)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.startswith("2.0 2.0 1 ") and "pip install llvmlite" in output


@pytest.mark.parametrize("shape", [(1, 3), (6, 7), (9, 5)])
def test_singular_values_are_those_of_lapack(shape):
    matrices = np.random.default_rng(0).normal(size=(40, *shape)).astype(np.float32)
    matrices[0], matrices[1, :, 0], matrices[2, -1], matrices[3] = 0, 0, matrices[2, 0], 1e-12 * matrices[3]
    left, values, right = map(np.asarray, lanes.apply(lanes.svd, matrices, rank=2, backend="native"))
    expected = np.linalg.svd(matrices.astype(float), compute_uv=False)
    assert (abs(-np.sort(-values) - expected) <= 1e-5 * expected[:, :1]).all()
    np.testing.assert_allclose(left * values[:, None] @ right, matrices, atol=1e-5)
    for gram in left.mT @ left, right @ right.mT:
        assert abs(gram[4:] - np.eye(min(shape))).max() < 1e-5


def test_programs_that_are_no_longer_used_are_let_go(monkeypatch):
    monkeypatch.setattr(compiled, "_functions", [])  # what other tests compiled may stay
    monkeypatch.setattr(compiled, "MOST_PROGRAMS", 4)
    for module, name in (mapping, "_slot"), (primitive, "_compiled"):
        monkeypatch.setattr(module, name, functools.lru_cache(2)(getattr(module, name).__wrapped__))
    x, seen = inputs(3)[0], weakref.WeakSet()
    monkeypatch.setattr(mapping, "bind", lambda program, *rest: seen.add(program) or primitive.bind(program, *rest))

    def scaled(factor, x):
        return lanes.apply(jnp.multiply, x, static=(factor,), rank=1, backend="native")

    for function in scaled, compiled.jit(scaled, static_argnums=0):
        for factor in range(12):
            assert_same(function(factor, x), factor * x)
    gc.collect()
    assert 0 < len(seen) <= 6


def test_past_the_memory_for_kernels_new_programs_run_under_vmap(monkeypatch):
    x, y = inputs(3)
    known = lanes.apply(smooth, x, y, rank=1)
    monkeypatch.setattr(calling, "_MOST_BYTES", 0)
    monkeypatch.setattr(choice, "_warned", set())
    assert_same(lanes.apply(smooth, x[:2], y[:2], rank=1, backend="native"), known[:2], 0)
    with pytest.warns(jk.JaxikWarning, match="run under vmap"):
        assert_same(lanes.apply(lambda x: 1.2345 * x, x, rank=1), 1.2345 * x)
