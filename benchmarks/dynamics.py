"""Inverse dynamics and the mass matrix in a batch, beside Pinocchio.

    python benchmarks/dynamics.py [--states 10000] [--robots panda ur5_robot g1_29dof_rev_1_0] [--gradient]

States are uniform within the joint limits, with normal velocities and accelerations. jaxik takes them as one batch in
float32, on all cores; put `taskset -c 0` in front for one. Pinocchio works in float64, and is called from Python for
each state; its `rneaInParallel`, a loop in C++ on the same cores, is timed too. Contenders take turns, and each keeps
its best time. The error is the worst of any state, relative to that state's largest entry by Pinocchio.
"""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pinocchio as pin
from common import ROUNDS, load, robot_file, timed

import jaxik as jk

sys.path.append(str(Path(__file__).resolve().parents[1]))
from judges.dynamics import Pinocchio

FLOATING = ("g1", "talos", "solo", "anymal", "go")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def race(name: str, count: int, ours: Callable[[], Any], peers: dict[str, Callable[[], Any]]) -> Any:
    """Print each contender's time for one state, and give jaxik's result."""
    first, result = timed(ours)
    rounds = [[min(timed(ours)[0] for _ in range(5)), *(timed(f)[0] for f in peers.values())] for _ in range(ROUNDS)]
    own, *theirs = 1e9 * np.min(rounds, 0) / count
    print(f"  {name:18}{own:9.0f} ns   first call {first:.1f} s")
    for peer, time in zip(peers, theirs, strict=True):
        print(f"    {peer:24}{time:9.0f} ns {time / own:6.1f} times as long")
    return result


def each(function: Callable[..., Any], judge: Pinocchio, states: list[tuple[np.ndarray, ...]]) -> Callable[[], None]:
    def loop() -> None:
        robot, data = judge.robot, judge.data
        for state in states:
            function(robot, data, *state)

    return loop


def compare(name: str, count: int, gradient: bool) -> None:
    model = load(name, mimics=False)  # so that both have the same coordinates
    model = model.with_floating_base() if name.startswith(FLOATING) else model
    judge = Pinocchio(robot_file(name), model)
    q = jk.sample(model, 0, count)
    v, a = jax.random.normal(jax.random.key(1), (2, count, model.nv))
    plain = list(zip(*map(np.asarray, (q, v, a)), strict=True))
    states = [judge.state(*state)[:3] for state in plain]
    columns = [np.array(x).T for x in zip(*states, strict=True)]
    pool = pin.ModelPool(judge.robot, CORES)
    print(f"{name}: {model.nv} degrees of freedom, {count:,} states, {CORES} cores")

    peers = {"rnea": each(pin.rnea, judge, states), "rneaInParallel": lambda: pin.rneaInParallel(CORES, pool, *columns)}
    tau = race("inverse_dynamics", count, lambda: jk.inverse_dynamics(model, q, v, a), peers)
    peers = {"crba": each(pin.crba, judge, [state[:1] for state in states])}
    M = race("mass_matrix", count, lambda: jk.mass_matrix(model, q), peers)
    if gradient:
        slope = jax.jit(jax.grad(lambda *state: (jk.inverse_dynamics(model, *state) ** 2).sum(), (0, 1, 2)))
        peers = {"computeRNEADerivatives": each(pin.computeRNEADerivatives, judge, states)}
        race("grad of |tau|^2", count, lambda: slope(q, v, a), peers)

    errors = [
        [abs(x - y).max() / abs(y).max() for x, y in zip(ours, judge.dynamics(*state), strict=True)]
        for state, *ours in zip(plain, np.asarray(tau), np.asarray(M), strict=True)
    ]
    print("  worst error: {:.1e} of the torques, {:.1e} of the mass matrix".format(*np.max(errors, 0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--states", type=int, default=10_000)
    parser.add_argument("--robots", nargs="+", default=["panda", "ur5_robot", "g1_29dof_rev_1_0"])
    parser.add_argument("--gradient", action="store_true", help="also time a gradient, beside Pinocchio's Jacobians")
    args = parser.parse_args()
    for name in args.robots:
        compare(name, args.states, args.gradient)


if __name__ == "__main__":
    main()
