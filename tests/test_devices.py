"""Several devices, several processes, and lowering for accelerators."""

import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxik as jk
from jaxik import character, collision, lanes, trajectory

ARM = jk.Model.from_dh([0, 0.4, 0.3], [np.pi / 2, 0, 0], [0.2, 0, 0], lower=-2.5, upper=2.5, max_velocity=2)
SET_UP = """
import jax, numpy as np, jaxik as jk
arm = jk.Model.from_dh([0, 0.4, 0.3], [np.pi / 2, 0, 0], [0.2, 0, 0], lower=-2.5, upper=2.5)
pos = np.random.default_rng(0).uniform(-0.4, 0.5, (103, 3)).astype("float32")
"""


def start(script, devices, *args):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, "-c", SET_UP + script, *args], env=environment, stderr=subprocess.PIPE)


def finish(*processes):
    try:
        for process in processes:
            errors = process.communicate(timeout=300)[1]
            assert process.returncode == 0, errors.decode()[-3000:]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_four_devices_give_the_single_devices_answers():
    script = """
def q(solve, pos, **options):
    return solve(arm, jk.Reach("tool", pos=pos), **options).q

alone, spread = jk.solve, jk.sharded(jk.solve)
np.testing.assert_array_equal(q(spread, pos), q(alone, pos))
slopes = [jax.grad(lambda pos: (q(solve, pos) ** 2).sum())(pos) for solve in (alone, spread)]
np.testing.assert_array_equal(*slopes)
assert np.abs(slopes[0]).max() > 1
np.testing.assert_allclose(q(spread, pos[:9], backend="vmap"), q(alone, pos)[:9], atol=2e-3)

mesh = jax.make_mesh((4,), ("x",))
placed = jax.device_put(pos[:100], jax.NamedSharding(mesh, jax.P("x")))
own = jax.jit(jax.shard_map(lambda pos: q(alone, pos), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x")))
np.testing.assert_array_equal(own(placed), q(alone, pos)[:100])
assert len(own(placed).sharding.device_set) == 4
assert not any(word in own.lower(placed).compile().as_text() for word in ("all-gather", "all-reduce", "permute"))
np.testing.assert_array_equal(q(jk.sharded(jk.solve, mesh), placed), q(alone, pos)[:100])
np.testing.assert_array_equal(q(alone, placed), q(alone, pos)[:100])
np.testing.assert_array_equal(jk.sharded(jk.fk, mesh)(arm, pos, "tool").pos, jk.fk(arm, pos, "tool").pos)
"""
    finish(start(script, 4))


@pytest.mark.slow
def test_two_processes_give_the_single_devices_answers():
    script = """
import sys
from jax.experimental import multihost_utils
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
goals = jk.Reach("tool", pos=pos[:100])
together = jk.sharded(jk.solve)(arm, goals).q
assert together.addressable_shards[0].data.shape == (50, 3)
np.testing.assert_array_equal(multihost_utils.process_allgather(together, tiled=True), jk.solve(arm, goals).q)
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    finish(*(start(script, 1, address, str(rank)) for rank in range(2)))


@pytest.mark.slow
def test_rounds_give_the_answers_of_attempts_in_turn(x64):
    goals = jk.Reach("tool", pos=np.asarray(jk.fk(ARM, jk.sample(ARM, 0, 300), "tool").pos) * [[1, 1, 1.05]])
    in_turn, in_rounds = (jk.solve(ARM, goals, restarts=9, backend=backend) for backend in ("native", "vmap"))
    reached = np.asarray(in_turn.success)
    assert {1, 2, 3, 10} <= set(in_turn.attempts.tolist())
    np.testing.assert_array_equal(in_rounds.attempts, in_turn.attempts)
    np.testing.assert_array_equal(in_rounds.iterations[reached], in_turn.iterations[reached])
    np.testing.assert_allclose(in_rounds.q[reached], in_turn.q[reached], atol=1e-7)
    np.testing.assert_allclose(in_rounds.errors, in_turn.errors, atol=1e-7)


def kinematics(q):
    heavy = jk.Model.from_links([*ARM.links, jk.Link("load", "tool", jk.Joint("wrist", "ball"), mass=1.0)])
    p = jk.sample(heavy, 0, len(q))
    measures = jk.jacobian(ARM, q, "tool"), jk.manipulability(ARM, q, "tool"), jk.reachable(ARM, "tool", q)
    moves = jk.integrate(heavy, p, jk.difference(heavy, p, heavy.home)), heavy.clip(p), jk.center_of_mass(heavy, p)
    return jk.fk(ARM, q).matrix(), measures, moves, jk.cost(ARM, q, jk.Reach("tool", pos=q))


def solving(q):
    return jax.value_and_grad(lambda pos: jk.solve(ARM, [jk.Reach("tool", pos=pos), jk.Posture(q)]).q.sum())(q)


def choosing(q):
    goal = jk.Reach("tool", pos=q)
    return jk.solve_many(ARM, goal, 2, attempts=4, backend="vmap"), jk.solve(ARM, goal, damping=jk.SDLS())


def tracking(q):
    tracker, goal = jk.Tracker(ARM), jk.Reach("tool", pos=q)
    return tracker.step(tracker.init(q, goal), goal, 0.01)


def planning():
    body = collision.Body.from_shapes(ARM, {"tool": [jk.Shape("sphere", [0.04])]})

    def function(q):
        scene, goals = [collision.box([0.1, 0.1, 0.1], pos=q[0])], jk.Reach("tool", pos=q)
        plan, followed = trajectory.plan(ARM, q[1], q[2], body, scene), trajectory.follow(ARM, q[1], goals)
        avoiding = jk.solve(ARM, [goals, collision.Avoid(body, scene)], backend="vmap")
        return plan, plan.trajectory.sample(0.1), followed, avoiding, collision.distances(ARM, q, body, scene)

    return function


def animating():
    clip = character.walk(seconds=2)
    body, feet, terrain = clip.model, character.Feet.of(clip), collision.Terrain.stairs(rise=0.1, run=0.4, steps=2)
    arm = character.TwoBone.of(body, "left_upper_arm", "left_forearm", "left_hand")
    tools = arm, character.Gaze.of(body, {"head": 1}), character.BoneChain.of(body, "torso", "right_hand")

    def function(goals):
        stepped = feet.step(feet.init(4), body.home, terrain, 0.01, time=goals[:, 0])
        return stepped, [tool.solve(body.home, goals) for tool in tools], terrain.raycast(goals, [0, 0, -1], 1.0)

    return function


@pytest.mark.parametrize("part", [kinematics, solving, choosing, tracking, planning, animating])
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*an exported program must run without jaxik")
def test_lowers_for_accelerators_in_full_precision(part):
    function = jax.jit(part() if part in (planning, animating) else part)
    text = exported(function)
    assert not re.search(r"custom_call @(jaxik|\w*callback)", text)
    assert not imprecise_products(text)


def exported(function):
    return jax.export.export(function, platforms=["cuda", "tpu"])(np.zeros((4, 3), np.float32)).mlir_module()


def imprecise_products(text):
    return [line for line in text.splitlines() if "stablehlo.dot" in line and "xf32" in line and "HIGHEST" not in line]


def test_a_product_of_default_precision_would_be_noticed():
    assert imprecise_products(exported(jax.jit(lambda q: q @ q.T)))
    assert not imprecise_products(exported(jax.jit(lambda q: lanes.dot(q, q.T))))
