"""The fused kernels of all platforms, checked on a CPU: their answers, their memory, and what guards them."""

import ctypes
import functools
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import collision, lanes
from jaxik.lanes import choice, graph, inspection
from jaxik.lanes.backends import tpu, trial, xla
from jaxik.lanes.backends.cpu import calling as cpu
from jaxik.lanes.backends.cpu import layouts
from jaxik.lanes.backends.cuda import calling as cuda
from jaxik.lanes.backends.cuda import emulation
from judges.workloads import ARM, TOOL, WORKLOADS

SMALL = jk.Model.from_dh([0, 0.4, 0.3], [np.pi / 2, 0, 0], [0.2, 0, 0], lower=-2.5, upper=2.5)
SLOW = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def nothing_warned_of(monkeypatch):
    monkeypatch.setattr(choice, "_warned", set())


def assert_equal(ours, theirs):
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def lowered(function, platform, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,))


@pytest.mark.parametrize("name", ["panda", "tracker", "kinematics", *map(SLOW, ["humanoid", "gradient", "clearance"])])
def test_cuda_gives_the_bits_of_the_cpu(name):
    workload = WORKLOADS[name]()
    inputs = workload.inputs(emulation.THREADS + 45)
    expected = jax.device_get(jax.jit(functools.partial(workload.run, "native"))(inputs))
    function = inspection.emulated(functools.partial(workload.run, "native"), "cuda")
    for count in 0, 1, 7, emulation.THREADS + 45:
        first = functools.partial(jax.tree.map, lambda x, count=count: x[:count])
        assert_equal(function(first(inputs)), first(expected))


@pytest.mark.parametrize("name", ["kinematics", *map(SLOW, ["panda", "humanoid", "tracker", "gradient", "clearance"])])
def test_a_tpu_gives_the_answers_of_the_cpu(name, monkeypatch):
    def only_the_search(program, roles):
        return (tpu.INTERPRETED if program.name == "search" else cpu.BACKEND).build(program, roles)

    if name == "humanoid":  # its search meets these goals, and the interpreter would compile the descent for minutes
        monkeypatch.setitem(inspection._STAND_INS, "tpu", tpu.INTERPRETED._replace(build=only_the_search))
    workload = WORKLOADS[name]()
    function = functools.partial(workload.run, "native")
    inputs = workload.inputs(33)
    ours = inspection.emulated(function, "tpu")(inputs)
    if workload.model:  # rounding may lead a search to another solution
        assert ours[1].all()
        np.testing.assert_allclose(jk.fk(workload.model, ours[0], workload.frames).pos, inputs.pos, atol=1e-4)
    else:
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-3), ours, jax.jit(function)(inputs))
    assert "tpu_custom_call" in lowered(function, "tpu", inputs).as_text()


@pytest.mark.parametrize("count", [1, 5, 300])
def test_spare_threads_change_no_answer(count, x64):
    """Goals out of reach use all their attempts, and others need a few. It also runs CUDA in float64."""
    pos = np.asarray(jk.fk(SMALL, jk.sample(SMALL, 0, 300), "tool").pos) * [[1, 1, 1.05]]
    solve = jax.jit(lambda pos, restarts: jk.solve(SMALL, jk.Reach("tool", pos=pos), restarts=restarts))
    restarts = np.resize([128, 40, 0, 3], 300)
    expected = jax.device_get(solve(pos, restarts))
    assert {1, 2, 4, 41, 129} <= set(expected.attempts.tolist())
    rows = np.argsort(-expected.attempts)[:: 300 // count]
    assert_equal(
        inspection.emulated(solve, "cuda")(pos[rows], restarts[rows]), jax.tree.map(lambda x: x[rows], expected)
    )


@pytest.mark.parametrize(("platform", "call"), [("cuda", cuda.CUSTOM_CALL), ("tpu", "tpu_custom_call")])
def test_a_solve_takes_the_kernel_of_an_absent_platform_by_default(platform, call):
    def solve(pos):
        return jk.solve(SMALL, jk.Reach("tool", pos=pos)).q

    mesh = jax.make_mesh((1,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
    nested = jax.shard_map(jax.vmap(jax.vmap(solve)), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    pos = np.random.default_rng(0).uniform(0.1, 0.4, (3, 4, 3)).astype(np.float32)
    calls = re.findall(r'custom_call @"?([^"(]+)', lowered(nested, platform, pos).as_text())
    assert calls.count(call) == 2
    np.testing.assert_allclose(inspection.emulated(nested, platform)(pos), solve(pos), atol=1e-3)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_spare_lanes_get_no_copies_of_a_large_grid(platform):
    body = collision.Body.from_shapes(SMALL, {"tool": [jk.Shape("sphere", [0.04])]})

    def solve(pos, values):
        return jk.solve(SMALL, [jk.Reach("tool", pos=pos), collision.Avoid(body, collision.grid(values, 0.02))]).q

    grids = jax.ShapeDtypeStruct((2, 128, 128, 128), np.float32)
    with warnings.catch_warnings(record=True, action="always") as seen:
        text = lowered(jax.vmap(solve), platform, np.zeros((2, 3), np.float32), grids).as_text()
    sizes = [np.prod(list(map(int, shape.split("x")))) for shape in re.findall(r"tensor<([\dx]+)xf32", text)]
    assert 2 * 128**3 <= max(sizes) <= 4 * 128**3
    assert {"table" in str(warning.message) for warning in seen} == ({True} if platform == "tpu" else set())


BLOCKS = collision.Body.from_shapes(
    SMALL, {frame: [jk.Shape("box", [0.1, 0.05, 0.05])] for frame in (SMALL.frames[1], "tool")}, ignore=[]
)
POSTS = [collision.plane(pos=[0, 0, -0.1]), collision.cylinder(0.05, 1.0, [0.4, 0.15, 0.3])]


def avoiding(goals):
    """Steps of a tracker that the post holds off from its goals."""
    tracker = jk.Tracker(SMALL, feedback=100.0, max_acceleration=50.0, reiterate="never", backend="native")
    tasks = [jk.Reach("tool", goals[None]), collision.Avoid(BLOCKS, POSTS, 0.01)]
    start = tracker.init([-0.1, 0.9, -1.8], [jk.Reach("tool", goals), tasks[1]])
    states, info = tracker.run(start, tasks, np.full(20, 0.02))
    return states.q, info.clearance


@pytest.mark.slow
def test_a_tracker_avoids_obstacles_in_the_kernels_of_both_accelerators():
    goals = np.random.default_rng(0).normal([0.4, 0.15, 0.25], 0.02, (9, 3)).astype(np.float32)
    q, clearance = inspection.emulated(avoiding, "cuda")(goals)
    assert_equal((q, clearance), jax.jit(avoiding)(goals))
    assert clearance.min() >= 0.01 and np.median(clearance[-1]) < 0.011
    assert "tpu_custom_call" in lowered(avoiding, "tpu", goals).as_text()


@pytest.mark.slow
def test_meshes_clouds_and_crowds_run_in_cudas_kernel_and_a_tpu_says_why_not():
    rng = np.random.default_rng(0)
    crowd = [collision.sphere(0.02, pos) for pos in rng.uniform(-1, 1, (40, 3))]
    sheet = collision.mesh((rng.uniform(-1, 1, (9, 3)), np.arange(9).reshape(3, 3)))
    scene = collision.Scene.of([*crowd, sheet, collision.points(rng.uniform(-1, 1, (500, 3)))])
    q = np.asarray(jk.sample(SMALL, 0, 50))

    def distances(q, scene):
        return collision.distances(SMALL, q, BLOCKS, scene, cutoff=0.1)

    assert_equal(inspection.emulated(distances, "cuda")(q, scene), jax.jit(distances)(q, scene))
    with pytest.warns(jk.JaxikWarning, match="looks up a table of more than|share more than"):
        lowered(distances, "tpu", q, scene)


def test_a_users_matrix_product_has_full_precision():
    task = jk.Residual(lambda kin: np.ones((2, 3), np.float32) @ kin.pose("tool").pos)
    text = lowered(lambda q: jk.cost(SMALL, q, task, backend="vmap"), "cuda", np.zeros((4, 3), np.float32)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot" in line]
    assert products and all("HIGHEST" in line for line in products)


def test_only_a_large_batch_warns_that_it_has_no_kernel_and_only_once():
    lanes.apply(jnp.sort, np.zeros((5, 3)), rank=1)
    with pytest.warns(jk.JaxikWarning, match="sort runs under vmap.*slower.*`sort`"):
        lanes.apply(jnp.sort, np.zeros((5000, 3)), rank=1)
    lanes.apply(jnp.sort, np.zeros((6000, 3)), rank=1)


def test_a_program_that_is_too_long_for_a_kernel_warns_even_for_one_problem(monkeypatch):
    monkeypatch.setattr(graph, "MAX_NODES", 500)
    with pytest.warns(jk.JaxikWarning, match="runs under vmap.*more than 500 scalar operations"):
        assert lanes.apply(lambda x: (x * x).sum(), np.ones(400), rank=1) == 400


def test_the_trials_answer_is_that_of_vmap():
    random = np.random.default_rng(1)
    shared, own = (random.integers(9, size=shape).astype(np.float32) for shape in (8, (50, 8)))
    turns = random.integers(9, size=50, dtype=np.int32)
    assert_equal(trial.expected(shared, own, turns), jax.vmap(trial.problem, (None, 0, 0))(shared, own, turns))


@pytest.mark.parametrize("backend", [cpu.BACKEND, emulation.BACKEND, tpu.INTERPRETED, xla.vmapped(1)])
def test_each_kernel_passes_the_trial(backend):
    assert trial.fault(backend, jax.devices()[0]) is None


def off_by_one(program, roles):
    runner = xla.vmapped(1).build(program, roles)
    return lambda *args: [x.at[-1].set(x[0]) for x in runner(*args)]


def broken(program, roles):
    raise RuntimeError("no such driver")


@pytest.mark.parametrize(("build", "reason"), [(off_by_one, "wrong answer"), (broken, "no such driver")])
def test_a_kernel_that_fails_its_trial_is_not_used(build, reason, monkeypatch):
    monkeypatch.setattr(cpu, "BACKEND", cpu.BACKEND._replace(build=build))
    monkeypatch.setattr(choice, "kernel_backend", functools.cache(choice.kernel_backend.__wrapped__))
    with pytest.warns(jk.JaxikWarning, match=f"under vmap.*{reason}"):
        assert_equal(lanes.apply(lambda x: x + 1, np.arange(3), rank=0), np.arange(1, 4))
    assert_equal(lanes.apply(lambda x: x + 2, np.arange(3), rank=0), np.arange(2, 5))
    with pytest.raises(jk.JaxikError, match=reason):
        lanes.apply(lambda x: x + 3, np.arange(3), rank=0, backend="native")


def test_the_fence_catches_a_kernel_that_leaves_its_buffers_or_skips_a_result():
    x = np.ones((5, 3), np.float32)
    (kernel,) = inspection.kernels(lambda x: lanes.apply(jnp.sum, x, rank=1), x, platform="cuda")

    def run(count, rows):
        return emulation.run(kernel.ir, 1, [jax.ShapeDtypeStruct((5, 1), x.dtype)], np.array([count], np.int32), rows)

    assert_equal(run(5, x), [np.full((5, 1), 3)])
    with pytest.raises(emulation.KernelFault, match="3 accesses"):
        run(5, x[:4])
    with pytest.raises(emulation.KernelFault, match="exactly once"):
        run(4, x)


def test_kernels_can_be_dumped(tmp_path):
    for platform in "cpu", "cuda":
        inspection.dump(tmp_path, lambda q: jk.fk(ARM, q, TOOL), np.zeros((2, 7)), platform=platform)
    assert {path.name for path in tmp_path.iterdir()} == {"0_fk.ll", "0_fk.o", "0_fk.ptx"}
    # An operation with no rounding mode may be fused by ptxas, and then the bits would differ from the CPU's.
    assert set(re.findall(r"\b(?:add|sub|mul)(\.rn)?\.f32", (tmp_path / "0_fk.ptx").read_text())) == {".rn"}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_layouts_are_those_of_xlas_header(tmp_path):
    structures = [x for x in vars(layouts).values() if isinstance(x, type) and issubclass(x, ctypes.Structure)]
    checks = [
        f'_Static_assert(offsetof(XLA_FFI_{x.__name__}, {field}) == {getattr(x, field).offset}, "{field}");'
        for x in structures
        for field, _ in x._fields_
        if x not in (layouts.Job, layouts.Claim) and not field.startswith("unused")
    ]
    assert len(checks) > 50
    if "XLA_FFI_Extension_Base" not in Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text():
        checks.insert(0, "#define XLA_FFI_Extension_Base XLA_FFI_InternalExtension")  # its later name
    (tmp_path / "layouts.c").write_text("\n".join(['#include "xla/ffi/api/c_api.h"', *checks]))
    subprocess.run(["cc", "-fsyntax-only", "-I", jax.ffi.include_dir(), tmp_path / "layouts.c"], check=True)
