"""Check the fused kernels on JAX's default device against "vmap", and time them beside "lanes" and "vmap".

    ./dev accelerator [WORKLOAD ...] [--counts N ...] [--backends NAME ...]

It needs JAX and llvmlite, and no network. A time is the median of five warm calls, with the inputs on the device.

Rounding may take a search to another solution, so a solve is judged in float64 on the CPU: no success may be false, and
it must meet as many goals as "vmap" does, to 0.1%. Other results must be within 1e-3 of vmap's, in 99.9% of rows.
It exits with 1 if a check fails.

The aims on an H100: 1,000 Panda goals in 0.2 ms, a million in 1.5 ms, and 100,000 G1 goals in 10 ms.
"""

import argparse
import functools
import sys
import time
from typing import Any

import jax
import numpy as np

import jaxik as jk
from jaxik.spatial import rotations
from judges.workloads import WORKLOADS, Workload, poses

COUNTS = {"panda": [1, 1000, 1_000_000], "humanoid": [100_000]}
OTHER_COUNTS = [10_001]
CHECKED = 20_000  # rows that are judged, from both ends of a batch
# "lanes" gives XLA each scalar operation, and beyond the Panda's solve that takes many minutes to compile.
REPLAYED = ("panda", "tracker", "kinematics")


def measure(workload: Workload, backend: str, inputs: Any) -> tuple[Any, float, float]:
    """The result, and the seconds of a warm call and of the first."""
    function = jax.jit(functools.partial(workload.run, backend))
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        result = jax.block_until_ready(function(inputs))
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds[1:])), seconds[0]


def fault(workload: Workload, inputs: Any, ours: Any, theirs: Any) -> str | None:
    """How our result falls short of vmap's."""
    inputs, ours, theirs = jax.tree.map(_ends, (inputs, ours, theirs))
    if workload.model is None:
        pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)
        same = np.all([np.isclose(a, b, 1e-3, 1e-3).reshape(len(a), -1).all(1) for a, b in pairs], 0)
        return None if same.mean() >= 0.999 else f"{(~same).sum():,} rows differ"
    q, claimed = ours
    miss = jax.tree.map(np.float64, inputs).inverse() @ poses(workload.model, q, workload.frames)
    near = (rotations.norm(miss.pos) <= 1e-4) & (rotations.norm(rotations.log(miss.quat)) <= 1e-3)
    inside = (q >= workload.model.lower) & (q <= workload.model.upper)
    if false := (claimed & ~(near.all(1) & inside.all(1))).sum():
        return f"{false:,} false successes"
    return None if claimed.mean() >= theirs[1].mean() - 1e-3 else f"only {claimed.mean():.2%} succeed"


def _ends(rows: jax.Array) -> np.ndarray:
    x = np.asarray(rows)
    return x if len(x) <= CHECKED else np.concatenate([x[: CHECKED // 2], x[-CHECKED // 2 :]])


def compare(workload: Workload, count: int, backends: list[str]) -> bool:
    print(f"\n{workload.name}: {count:,} problems", flush=True)
    inputs = jax.device_put(workload.inputs(count))
    theirs, slowest, first = measure(workload, "vmap", inputs)
    print(f"  vmap    {1e3 * slowest:10.3f} ms, first call {first:5.1f} s", flush=True)
    right = True
    for backend in backends:
        try:
            ours, seconds, first = measure(workload, backend, inputs)
        except jk.JaxikError as error:
            print(f"  {backend:<8}FAILED: {error}")
            right = False
            continue
        problem = fault(workload, inputs, ours, theirs)
        verdict = f"FAILED: {problem}" if problem else "right"
        ratio = f"{slowest / seconds:.1f} times vmap"
        print(f"  {backend:<8}{1e3 * seconds:10.3f} ms, first call {first:5.1f} s; {ratio}; {verdict}", flush=True)
        right &= not problem
    return right


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--counts", nargs="+", type=int)
    parser.add_argument("--backends", nargs="+", choices=["native", "lanes"])
    given = parser.parse_args()
    if strange := set(given.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(strange)}; choose from {', '.join(WORKLOADS)}")
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    verdicts = []
    for name in given.workloads or WORKLOADS:
        workload = WORKLOADS[name]()
        backends = given.backends or ["native", *["lanes"] * (name in REPLAYED)]
        verdicts += [compare(workload, count, backends) for count in given.counts or COUNTS.get(name, OTHER_COUNTS)]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
