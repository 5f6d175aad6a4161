"""What is kept between runs is never stale and is repaired, and a long compile says so."""

import functools
import gc
import io
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import lanes
from jaxik._core import caching, recipes, waiting
from jaxik.kinematics import chain, functions
from jaxik.lanes import mapping, program
from jaxik.lanes.backends.cpu import calling, kernel, stages
from jaxik.lanes.backends.cuda import calling as cuda
from jaxik.lanes.backends.interface import Role
from jaxik.lanes.program import Program

RUN = """
import functools, json, sys
import jax
import jaxik as jk
from jaxik.lanes import program
from jaxik.lanes.backends.llvm import phases

events, flatten, trace = [], phases.flatten, program.trace
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
phases.flatten = lambda *args: events.append("flatten") or flatten(*args)
program.trace = functools.partial(lambda *args: events.append("trace") or trace(*args))
jax.numpy.ones(2) + 1  # JAX has compiled something already
jk.keep_compiled(sys.argv[1])
x = jk.fk(jk.Model.from_dh(a=[0.5, 0.25], alpha=0, d=0), [[0.0, 0.0]] * 100, "tool").pos.tolist()[0][0]
print(json.dumps([x, *map(events.count, ("cache_hits", "cache_misses", "flatten", "trace"))]))
"""


def run(cache, tree=Path(jk.__file__).parents[1]):
    """In a new process, where a warning is an error: the answer, JAX's hits and misses, and kernels made and traced."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    command = [sys.executable, "-B", "-W", "error", "-c", RUN, str(cache)]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=tree)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def entries(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.name != "checked"]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    cache = tmp_path_factory.mktemp("first") / "new"
    x, hits, programs, kernels, traced = run(cache)
    assert (x, hits, traced) == (0.75, 0, 1) and programs > 0 and kernels > 0
    return cache, programs, kernels


@pytest.mark.slow
def test_a_second_run_traces_and_compiles_nothing(first_run):
    cache, programs, _ = first_run
    before = {path: path.stat().st_mtime_ns for path in entries(cache)}
    assert run(cache) == [0.75, programs, 0, 0, 0]
    assert {path: path.stat().st_mtime_ns for path in entries(cache)} == before


@pytest.mark.slow
def test_truncated_entries_are_replaced_without_a_warning(first_run, tmp_path):
    cache, programs, kernels = first_run
    cache = shutil.copytree(cache, tmp_path / "cache")
    for i, path in enumerate(entries(cache)):
        os.truncate(path, path.stat().st_size // 2 if i else 0)
    (cache / "my-cache").write_text("not JAX's")
    assert run(cache) == [0.75, 0, programs, kernels, 1]
    assert run(cache) == [0.75, programs, 0, 0, 0]
    assert (cache / "my-cache").exists()


@pytest.mark.parametrize(
    ("file", "edit"),
    [
        ("lanes/backends/elementary.py", "_FUNCTIONS['sin'] = lambda x: x + 0.5"),
        ("kinematics/chain.py", "Chain.motions = lambda self: Pose(self.q[0] + jnp.ones(3), jnp.eye(4)[0])"),
    ],
    ids=["the compiler", "the mathematics"],
)
@pytest.mark.slow
def test_a_changed_jaxik_takes_no_old_kernel(first_run, tmp_path, file, edit):
    copy = shutil.copytree(Path(jk.__file__).parent, tmp_path / "jaxik")
    with open(copy / file, "a") as source:
        print(edit, file=source)
    kept = run(shutil.copytree(first_run[0], tmp_path / "cache"), tmp_path)[0]
    assert kept == run(tmp_path / "empty", tmp_path)[0] != 0.75


@pytest.fixture
def keeping(tmp_path):
    """Kernels are kept in `tmp_path`, and JAX's own programs are not."""
    names = "jax_compilation_cache_dir", "jax_enable_compilation_cache"
    before = [jax.config.values[name] for name in names]
    for name, value in zip(names, (str(tmp_path), False), strict=True):
        jax.config.update(name, value)
    yield tmp_path
    for name, value in zip(names, before, strict=True):
        jax.config.update(name, value)


def test_a_changed_residual_or_closure_takes_no_old_kernel(keeping):
    slide = jk.Model.from_dh(a=[1.0], alpha=0, d=0)

    def solved(source, offset):
        function = eval(f"lambda offset: lambda kin: {source}")(np.array([offset]))  # one name, file and line for all
        return float(jk.solve(slide, jk.Residual(function, tolerance=1e-5), np.zeros(1)).q[0])

    assert solved("kin.q - offset", 0.25) == pytest.approx(0.25, abs=1e-4)
    first = entries(keeping)
    assert solved("kin.q - offset", 0.25) == pytest.approx(0.25, abs=1e-4)
    assert entries(keeping) == first != []
    assert solved("kin.q + offset", 0.25) == pytest.approx(-0.25, abs=1e-4)
    assert solved("kin.q - offset", 0.5) == pytest.approx(0.5, abs=1e-4)


def test_only_jaxiks_own_code_on_plain_data_has_a_recipe(keeping):
    @jax.tree_util.register_static
    class Mine:
        pass

    def recipe(*args):
        return recipes.recipe(functions._fk, jax.tree.structure(args))

    def arm(length):
        return jk.Model.from_dh(a=[length], alpha=0, d=0)

    reach = jk.Reach("tool", [0, 0, 0])
    known = [recipe(arm(1)), recipe(arm(1 + 1e-12)), recipe(arm(1), reach), recipe(arm(1), [reach])]
    known += [recipe(arm(1), jk.Reach("tool", [0, 0, 0], priority=1)), recipe(arm(1), jk.Reach("base", [0, 0, 0]))]
    with jax.enable_x64():
        known.append(recipe(arm(1)))
    assert None not in known and len(set(known)) == len(known) and recipe(arm(1)) == known[0]

    disguised = functools.wraps(functions._fk)(lambda kin: kin.q)
    for foreign in jk.Residual(disguised), jk.Residual(jnp.sin), jk.Residual(jk.rotations.exp), Mine():
        assert recipe(arm(1), foreign) is None


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (chain, "_ZERO_FLOAT32", 0.1),
        (chain, "origins", lambda *_: None),
        (chain.Chain, "pose", lambda *_: None),
        (recipes, "_SOURCE_AT_IMPORT", "before an edit"),
    ],
)
def test_a_jaxik_that_is_changed_while_it_runs_has_other_recipes(keeping, monkeypatch, owner, name, value):
    before = recipes.recipe(functions._fk)
    monkeypatch.setattr(owner, name, value)
    assert recipes.recipe(functions._fk) != before


def test_a_recalled_program_is_traced_only_for_what_was_not_kept(keeping, monkeypatch):
    arm = jk.Model.from_dh(a=[0.75], alpha=0, d=0)
    q = np.linspace(0, 1, 5, dtype=np.float32)[:, None]
    traced = []
    trace = program.trace
    monkeypatch.setattr(program, "trace", functools.partial(lambda *args: traced.append(args) or trace(*args)))

    def x(q, backend="native"):
        return (
            lanes.apply(functions._fk, arm, q, rank=1, static=(arm.frames.index("tool"),), backend=backend)
            .pos[..., 0]
            .sum()
        )

    def anew(function):
        mapping._slot.cache_clear()
        traced.clear()
        return function(q), len(traced)

    for function, expected, programs in [
        (x, 0.75 * np.cos(q).sum(), 1),
        (x, 0.75 * np.cos(q).sum(), 0),
        (jax.grad(x), -0.75 * np.sin(q), 3),
        (jax.grad(x), -0.75 * np.sin(q), 0),
        (functools.partial(x, backend="vmap"), 0.75 * np.cos(q).sum(), 1),
    ]:
        assert anew(function) == (pytest.approx(expected, abs=1e-6), programs)


def test_an_operand_that_is_not_read_has_no_part_in_a_derivative():
    def doubled(x, unread):
        return lanes.apply(lambda x, _: 2 * x, x, unread, rank=0)

    assert str(jax.make_jaxpr(jax.grad(doubled, 1))(1.0, 1.0)).count("lanes") == 1
    assert jax.grad(doubled, (0, 1))(1.0, 1.0) == (2, 0)


def test_a_kernel_with_few_registers_gives_the_same_bits(monkeypatch):
    def function(x):
        products = jnp.sin(x)[:, None] * jnp.cos(x)[None]
        return jax.lax.while_loop(lambda y: abs(y).sum() < 50, lambda y: y + products @ y[::-1] ** 2 + x, x)

    x = np.random.default_rng(0).uniform(0.1, 1, size=(50, 7)).astype(np.float32)
    results = []
    for held, long in (100, 10**9), (0.1, 10**9), (0.2, 0):
        monkeypatch.setattr(kernel, "_HELD", held)
        monkeypatch.setattr(calling, "_LONG", long)
        results.append(lanes.apply(lambda x: function(x), x, rank=1, backend="native"))
        np.testing.assert_array_equal(results[-1], results[0])
    np.testing.assert_allclose(results[0], jax.vmap(function)(x), rtol=1e-4)


def test_programs_that_differ_in_any_detail_have_other_fingerprints():
    table = np.arange(2000.0, dtype=np.float32)  # longer than NumPy prints
    other = np.where(table == 1000, 0, table)
    variants = [
        lambda x, y: x - y,
        lambda x, y: y - x,
        lambda x, y: (x, y),
        lambda x, y: (y, x),
        lambda x, y: x * np.float32(0.1),
        lambda x, y: x * np.nextafter(np.float32(0.1), 1),
        lambda x, y: x.sum(0),
        lambda x, y: x.sum(1),
        lambda x, y: x.astype(jnp.int32),
        lambda x, y: x.astype(jnp.uint32),
        lambda x, y: jnp.asarray(table) * x[0, 0],
        lambda x, y: jnp.asarray(other) * x[0, 0],
        lambda x, y: x.at[y.astype(int)].get(mode="fill", fill_value=1),
        lambda x, y: x.at[y.astype(int)].get(mode="fill", fill_value=2),
        lambda x, y: x.at[y.astype(int)].get(mode="clip"),
        lambda x, y: jax.lax.fori_loop(0, 3, lambda i, x: x * y, x),
        lambda x, y: jax.lax.fori_loop(0, 3, lambda i, x: x + y, x),
        lambda x, y: lanes.apply(lambda x: jnp.sin(x), x, rank=1),
        lambda x, y: lanes.apply(lambda x: jnp.cos(x), x, rank=1),
        lambda x, y: jax.nn.relu(x),
    ]

    def fingerprints():
        x = np.ones((2, 2), np.float32)
        return [Program(jax.make_jaxpr(lambda *x, f=f: f(*x))(x, x), "same").fingerprint for f in variants]

    assert len(set(fingerprints())) == len(variants)
    assert fingerprints() == fingerprints()


def test_a_kernel_is_kept_for_its_roles_and_its_platform(keeping):
    def source(*roles):
        return cuda.source(Program(jax.make_jaxpr(jnp.subtract)(1.0, 1.0), "difference"), roles)

    assert source(Role.OWN, Role.SHARED) == source(Role.OWN, Role.SHARED) != source(Role.SHARED, Role.OWN)
    assert len(entries(keeping)) == 2
    x = np.arange(3.0)
    for a, b in (x, 1.0), (1.0, x):
        np.testing.assert_array_equal(lanes.apply(jnp.subtract, a, b, rank=0, backend="native"), a - b)


def test_an_entry_under_another_name_is_not_loaded(keeping):
    assert caching.kept(lambda: "a", lambda: 1) == caching.kept(lambda: "a", lambda: 2) == 1
    (first,) = entries(keeping)
    caching.kept(lambda: "b", lambda: 3)
    shutil.copy(first, *set(entries(keeping)) - {first})
    assert caching.kept(lambda: "b", lambda: 4) == 4


def test_a_kernel_compiled_in_parts_gives_the_same_bits(monkeypatch):
    table = np.arange(9.0, dtype=np.float32)

    def function(x):
        for _ in range(20):
            x = jnp.sin(x) + jnp.asarray(table)[abs(x).astype(int)] / 2
        return x

    x = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    results = []
    for cores, offset in (1, 1), (5, 2):  # an offset for each, since an equal kernel would not be compiled again
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        monkeypatch.setattr(calling, "_PART", 1000)
        results.append(lanes.apply(lambda x, offset=offset: (function(x), x + offset), x, rank=1, backend="native")[0])
        assert len(list(calling._registered.values())[-1]) == cores
    np.testing.assert_array_equal(*results)


def test_a_kernel_with_a_thousand_calls_between_its_parts_loads(monkeypatch):
    def function(x):
        for _ in range(600):
            x = x * 0.5 + jnp.sqrt(abs(x))
        return x

    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(stages, "_PIECE", 1)
    found = lanes.apply(function, np.linspace(1, 9, 50, dtype=np.float32), rank=0, backend="native")
    np.testing.assert_allclose(found, 4, rtol=1e-6)  # the fixed point
    assert list(calling._registered.values())[-1][0].count(b"\0jaxik_") > 1000


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "ours", "patience", "said"),
    [
        (Terminal, True, 0, True),
        (Terminal, True, 60, False),
        (Terminal, False, 0, False),
        (io.StringIO, True, 0, False),
    ],
    ids=["long", "short", "not jaxik's", "a log"],
)
def test_a_long_compile_says_so_where_it_is_watched(monkeypatch, stream, ours, patience, said):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(waiting, "PATIENCE", patience)
    monkeypatch.setattr(waiting, "_wait", waiting._Wait())

    @jax.jit
    def slow(x):
        x = lanes.apply(lambda x: x + 1, x, rank=0) if ours else x + 1
        time.sleep(0.4)  # the caller's own part of the compile counts too
        return x

    slow(np.zeros(3))
    text = sys.stderr.getvalue()
    assert ("jaxik is compiling" in text) == said == bool(text)
    assert not text.split("\r")[-1] and waiting._wait.notice is None


@pytest.mark.parametrize("collecting", [True, False])
def test_a_compile_that_fails_leaves_no_notice_and_the_collector_as_it_was(monkeypatch, collecting):
    monkeypatch.setattr(sys, "stderr", Terminal())
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(ZeroDivisionError):
            jax.jit(lambda x: lanes.apply(lambda x: 1 // 0, x))(1.0)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
    assert waiting._wait.notice is None and waiting._wait.depth == 0


def test_reverse_mode_through_a_branch_keeps_indices_constant():
    order = np.random.default_rng(0).permutation(60)

    def function(x):
        def shuffled(x):
            return jnp.sin(x[order])[order].sum()

        return jax.lax.cond(x[0] > 0, jax.checkpoint(shuffled), jnp.sum, x)

    x = np.random.default_rng(1).normal(size=(8, 60)).astype(np.float32)
    gradient = Program(jax.make_jaxpr(jax.grad(function))(x[0]), "gradient")
    assert calling.Phases(gradient, (Role.OWN,)).schedule.size < 60 * 60  # a search of the array for each index
    expected = np.where(x[:, :1] > 0, np.cos(x), 1)
    np.testing.assert_allclose(lanes.apply(jax.grad(function), x, rank=1, backend="native"), expected, atol=1e-6)
