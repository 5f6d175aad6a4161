"""What the `hard_*` scripts share: nasty inputs, and running cases that each name the faults that they find."""

import argparse
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import trimesh
from common import ROOT

import jaxik as jk
from jaxik import collision

sys.path.append(str(ROOT))
from judges.twin import placement

# A case takes random numbers and a size. For each problem it gives the outcome, and what is wrong with it.
Findings = Iterator[tuple[str, Sequence[str]]]
Case = Callable[[np.random.Generator, int], Findings]

SPOILT = 2  # the first so many items of a batch are not finite


def main(description: str | None, cases: dict[Case, int]) -> None:
    """Run the cases, each at a multiple of its size, and exit with 1 if any finds a fault."""
    named = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=named, default=named, metavar="CASE", help=", ".join(named))
    parser.add_argument("--size", type=float, default=1.0, help="a factor on the number of problems")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    faulty = False
    for name in options.only:
        began = time.perf_counter()
        count = max(round(options.size * cases[named[name]]), SPOILT + 1)
        outcomes: Counter[str] = Counter()
        culprits = defaultdict(list)
        for number, (outcome, faults) in enumerate(named[name](np.random.default_rng(options.seed), count)):
            outcomes[outcome] += 1
            for fault in faults:
                culprits[fault].append(number)
        tally = ", ".join(f"{n} {outcome}" for outcome, n in outcomes.most_common())
        print(f"{name}: {tally}; {time.perf_counter() - began:.0f} s", flush=True)
        for fault, numbers in culprits.items():
            print(f"  FAULT, {fault}: {len(numbers)} problems, first {numbers[:8]}", flush=True)
        faulty |= bool(culprits)
    sys.exit(faulty)


def outcome(status: Any) -> str:
    return jk.Status(int(status)).name.lower()


def found(**faults: Any) -> list[str]:
    """The names of those that hold."""
    return [name.replace("_", " ") for name, holds in faults.items() if holds]


def spoilt(values: np.ndarray) -> np.ndarray:
    """A batch (n, ..., k) with NaN in its first item, and infinity in its second."""
    values = np.array(values, float)
    values[0, ..., 0] = np.nan
    values[1, ..., 1] = np.inf
    return values


def nasty_configurations(model: jk.Model, rng: np.random.Generator, count: int) -> np.ndarray:
    """Half are anywhere. The rest have joints on a limit, or at or near a quarter turn, where arms are singular."""
    q = np.array(jk.sample(model, int(rng.integers(2**31)), count), float)
    kind = rng.integers(6, size=(count, 1))
    some = rng.random(q.shape) < rng.uniform(0.2, 1, (count, 1))
    some[:, model.topology.quaternions[0]] = False
    square = np.pi / 2 * np.round(q / (np.pi / 2))
    nudge = rng.normal(size=q.shape) * 10 ** rng.uniform(-7, -2, (count, 1))
    limit = np.where(rng.random(q.shape) < 0.5, model.lower, model.upper)
    for number, values in enumerate([square, square + nudge, limit]):
        q = np.where(some & (kind == number) & np.isfinite(values), values, q)
    return np.clip(q, model.lower, model.upper)


def clutter(rng: np.random.Generator, near: np.ndarray) -> list[jk.Shape]:
    """A plate of 2 mm, a wire, a ball and a drum, scattered about the point `near`."""
    sizes = {
        "box": [0.002, *rng.uniform(0.05, 0.5, 2)],
        "capsule": [0.001, rng.uniform(0.1, 1)],
        "sphere": [10 ** rng.uniform(-3, -0.8)],
        "cylinder": rng.uniform(0.01, 0.2, 2),
    }
    return [jk.Shape(kind, size, near + rng.normal(0, 0.2, 3), rng.normal(size=4)) for kind, size in sizes.items()]


def scene_of(shapes: Sequence[jk.Shape]) -> collision.Scene:
    def solid(shape: jk.Shape) -> collision.Scene:
        size = [shape.size] if shape.kind == "box" else shape.size
        return getattr(collision, shape.kind)(*size, *[shape.pos, shape.quat][: 1 if shape.kind == "sphere" else 2])

    return collision.Scene.of(map(solid, shapes))


def mesh_of(boxes: Sequence[jk.Shape]) -> collision.Scene:
    """One mesh of boxes, which may overlap."""
    parts = [trimesh.creation.box(box.size, placement(box.pos, box.quat).homogeneous) for box in boxes]
    return collision.mesh(trimesh.util.concatenate(parts))
