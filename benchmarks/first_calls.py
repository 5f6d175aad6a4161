"""How long a first call takes, beside the first release.

    python benchmarks/first_calls.py [--rounds 3] [CASE ...]

Each time is that of one call in a new process, after the imports and with the model loaded and the goals made. It is
taken for the release, for this tree, and for this tree after `keep_compiled` on a folder that an earlier process
filled. The three take turns, and each keeps its best time. CPU seconds count all threads, and suffer less from a busy
machine.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import ROOT, in_new_process, load, released

import jaxik as jk

GOALS = 1000
LIMBS = ["left_ankle_roll_link", "right_ankle_roll_link", "left_rubber_hand", "right_rubber_hand"]

Call = Callable[[], Any]


def goals_of(model: jk.Model, frames: list[str]) -> jk.Pose:
    """The poses (GOALS, frames) of joint values from the middle half of each range, made without a fused kernel."""
    lower, upper = np.where(np.isfinite(model.lower), [model.lower, model.upper], model.home)
    q = lower + (upper - lower) * np.random.default_rng(0).uniform(0.25, 0.75, (GOALS, model.nq))
    return jax.device_get(jk.fk(model, q, frames, backend="vmap"))


def reach(model: jk.Model, frames: list[str], goals: jk.Pose) -> jax.Array:
    return jk.solve(model, [jk.Reach(frame, pose=goals[:, i]) for i, frame in enumerate(frames)]).q


def panda() -> Call:
    """Panda, one pose"""
    arm = load("panda")
    return lambda: jk.solve(arm, jk.Reach("panda_hand_tcp", pos=[0.4, 0.1, 0.3], quat=[0, 1, 0, 0])).q


def g1() -> Call:
    """G1, four poses"""
    body = load("g1_29dof_rev_1_0", floating_base=True)
    goals = goals_of(body, LIMBS)
    return lambda: reach(body, LIMBS, goals)


def g1_gradient() -> Call:
    """Its gradient by the goals"""
    body = load("g1_29dof_rev_1_0", floating_base=True)
    goals = goals_of(body, LIMBS)
    return lambda: jax.jit(jax.grad(lambda goals: (reach(body, LIMBS, goals) ** 2).sum()))(goals)


def feet_gradient() -> Call:
    """Gradient through `Feet.plant`"""
    feet = jk.character.Feet.of(jk.character.walk(seconds=2))

    def loss(x: jax.Array) -> jax.Array:
        slope, height, alpha = x
        return (feet.plant(jk.collision.Terrain.plane([-slope, 0, 1], [0, 0, height]), alpha=alpha)[0] ** 2).sum()

    return lambda: jax.jit(jax.grad(loss))(np.array([0.2, 0.03, 0.8], np.float32))


def chain() -> Call:
    """A chain of 200 joints"""
    snake = jk.Model.from_dh(1.5 / 200, np.resize([np.pi / 2, -np.pi / 2], 200), 0, lower=-1.5, upper=1.5)
    goals = goals_of(snake, ["tool"])
    return lambda: reach(snake, ["tool"], goals)


CASES = {case.__name__: case for case in (panda, g1, g1_gradient, feet_gradient, chain)}


def first_call(name: str, cache: str | None) -> None:
    """Print the seconds on the clock, and on the CPU, that this process takes for a case."""
    if cache:
        jk.keep_compiled(cache)
    call = CASES[name]()
    clock = time.perf_counter()
    cpu = time.process_time()
    jax.block_until_ready(call())
    print(time.perf_counter() - clock, time.process_time() - cpu)


def measured(name: str, tree: Path, cache: Path | None = None) -> list[float]:
    """What `first_call` prints in a new process, with the jaxik of `tree`."""
    code = f"from first_calls import first_call; first_call({name!r}, {cache and str(cache)!r})"
    return in_new_process(code, tree=tree)


def compare(name: str, release: Path, cache: Path, rounds: int) -> None:
    measured(name, ROOT, cache)
    times = [[measured(name, release), measured(name, ROOT), measured(name, ROOT, cache)] for _ in range(rounds)]
    print(CASES[name].__doc__)
    for unit, (before, cold, kept) in zip(("clock", "CPU"), np.min(times, 0).T, strict=True):
        print(
            f"  {unit:5}  release {before:5.1f} s   now {cold:5.2f} s, {cold / before:.2f} of that   "
            f"kept {kept:5.2f} s, {kept / cold:.2f} of now and {kept / before:.2f} of the release",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no case {', '.join(sorted(unknown))}; there are {', '.join(CASES)}")
    with released() as release:
        for name in args.cases or CASES:
            compare(name, release, release / "cache", args.rounds)


if __name__ == "__main__":
    main()
